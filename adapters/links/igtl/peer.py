"""One OpenIGTLink connection of the service, with a thread that reads it and one that writes to it.

Reading never waits for writing, so a peer that never reads still has all its frames taken. No messages are
queued for a peer, only the names of the devices that are due, so a slow one skips to the newest of each.
"""

import socket
import threading
import time
from collections.abc import Callable, Iterable

from sonograde.adapters.links.igtl import devices
from sonograde.adapters.links.igtl.framing import Framer, FramingLost, IgtlMessage
from sonograde.adapters.links.igtl.inputs import events_from, is_keep_alive
from sonograde.adapters.links.igtl.outputs import Outputs
from sonograde.adapters.links.igtl.zoom import ZoomTransform
from sonograde.adapters.links.tcp import hang_up
from sonograde.adapters.links.wire import RefusedMessage, tag_with_connection
from sonograde.streamer.events import Event, Frame, Pose

STALL_S = 10.0
"""A peer that takes longer over one message is cut off."""

_CLOSED = "the peer closed the connection"
_SEND_BUFFER_BYTES = 256 << 10
"""The send buffer is kept small, since what waits in it for a slow viewer is old by the time it is read."""


class Peer:
    def __init__(
        self,
        connection: socket.socket,
        link: str,
        submit: Callable[[Event], None],
        outputs: Outputs | None,
        on_change: Callable[[], None],
    ) -> None:
        """Without `outputs` the peer is only a source. `on_change` is called when it freezes, resumes or
        leaves.
        """
        self._connection = connection
        self._link = link
        self._submit = submit
        self._outputs = outputs
        self._on_change = on_change
        self._version = 1
        self._zoom = ZoomTransform()
        self._message_began: float | None = None
        self._keep_alives = 0
        self._due = set(devices.OUTPUTS)
        self._finishing = False
        self._wake = threading.Condition()
        self._reader = threading.Thread(target=self._read, name=f"{link} reader", daemon=True)
        self._writer = threading.Thread(target=self._write, name=f"{link} writer", daemon=True)
        self.is_source = outputs is None
        self.closed = threading.Event()
        self.close_reason = _CLOSED

    @property
    def frozen(self) -> bool:
        """Whether a source sends only keep-alives. Two must come, since Slicer's greeting looks like one."""
        return self.is_source and self._keep_alives > 1

    def start(self) -> None:
        self._writer.start()
        self._reader.start()

    def mark_due(self, names: Iterable[str]) -> None:
        """Have the newest message of each of these devices sent."""
        with self._wake:
            self._due.update(names)
            self._wake.notify()

    def cut_if_stalled(self) -> None:
        began = self._message_began
        if began is not None and time.perf_counter() - began > STALL_S:
            self.close_reason = f"the peer stalled for {STALL_S:g} s"
            hang_up(self._connection)

    def finish(self, deadline: float = 0) -> None:
        """Send what is still due until the deadline, then end the connection."""
        with self._wake:
            self._finishing = True
            self._wake.notify()
        self._writer.join(max(0, deadline - time.perf_counter()))
        hang_up(self._connection)

    def _read(self) -> None:
        framer = Framer()
        try:
            while self._read_some(framer):
                pass
        except FramingLost as refusal:
            self.close_reason = refusal.detail
            self._submit(refusal.as_drop(time.perf_counter(), self._link))
        finally:
            self.finish()
            self._writer.join()
            self._connection.close()
            self.closed.set()
            self._on_change()

    def _read_some(self, framer: Framer) -> bool:
        # A whole body arrives in one call, outside the GIL. A header's first bytes return at once,
        # so that half a header is seen to stall.
        mid_message = framer.mid_message
        try:
            count = self._connection.recv_into(framer.space, 0, socket.MSG_WAITALL if mid_message else 0)
        except OSError as error:
            count = 0
            if self.close_reason == _CLOSED:  # or else this is how Windows reports our own hang-up
                self.close_reason = error.strerror or str(error)
        arrival = time.perf_counter()
        if not count:
            if mid_message:
                raise FramingLost(
                    "truncated", f"{self.close_reason} in the middle of a message", framer.device
                )
            return False
        try:
            if message := framer.filled(count):
                self._take(message, arrival)
        except FramingLost:
            raise
        except RefusedMessage as refusal:
            self._submit(refusal.as_drop(arrival, self._link))
        self._message_began = (self._message_began or arrival) if framer.mid_message else None
        return True

    def _take(self, message: IgtlMessage, arrival: float) -> None:
        self._version = max(self._version, message.version)
        was_frozen = self.frozen
        events = events_from(message, arrival, self._link)
        if events and isinstance(events[-1], Frame | Pose):
            self.is_source |= isinstance(events[-1], Frame)
            self._keep_alives = 0
        elif is_keep_alive(message):
            self._keep_alives += 1
        if self.frozen != was_frozen:
            self._on_change()
        for event in events:
            self._submit(tag_with_connection(self._zoom.follow(event), self._connection.fileno()))

    def _write(self) -> None:
        if self._outputs is None:
            return
        try:
            self._connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
            while due := self._next_round():
                for device in due:
                    if message := self._outputs.message(device, self._version):
                        self._connection.sendall(message)
        except OSError:
            return  # the reader finds out for itself, once it has taken all that the peer sent
        except Exception:
            hang_up(self._connection)  # a viewer must not sit on a connection that will never update it
            raise

    def _next_round(self) -> list[str]:
        """Wait for devices to be due and return them, most urgent first. Return none once finishing."""
        with self._wake:
            self._wake.wait_for(lambda: self._due or self._finishing)
            due, self._due = self._due, set()
        return [device for device in devices.OUTPUTS if device in due]
