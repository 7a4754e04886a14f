"""The connections to one bound socket, and the limits on them that libzmq does not keep or report.

libzmq limits each part but not their number, and holds all the parts of a message until the last has
come. Nor does it say why a connection has ended. Its monitor does name each connection's handle, so a
duplicate of that is kept here, to ask the system. Nothing is ever read from it or written to it.
"""

import selectors
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sonograde.adapters.links.address import parse_address
from sonograde.streamer.events import Drop, Event, LinkChange
from sonograde.streamer.limits import MAX_CLIENTS

WATCH_S = 0.05
"""How often peers are checked for a message without end."""
_HEARTBEAT_BYTES_PER_S = 256
"""This rate is allowed on top of a port's limit, since heartbeats add bytes but end no message."""

_BYTES_RECEIVED = struct.Struct("128xQ")  # in Linux's struct tcp_info
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # or a peer that is blocked in sending would not notice


@dataclass
class _WatchedConnection:
    duplicate: socket.socket
    handshake_done: bool = False
    finished_bytes: int | None = 0
    """The bytes received when a message last ended, or None until the system has been asked."""
    finished_at: float = field(default_factory=time.perf_counter)


class Port:
    """Counts the peers of one libzmq socket, and cuts off those that pass its limits."""

    def __init__(
        self, endpoint: str, part_limit: str, max_message_bytes: int, submit: Callable[[Event], None]
    ) -> None:
        self.endpoint = endpoint
        self.name = endpoint.replace("tcp://", "zmq://")
        self.peers = 0
        self._part_limit, self._max_message_bytes = part_limit, max_message_bytes
        self._submit = submit
        self._connections: dict[int, _WatchedConnection] = {}
        self._lock = threading.Lock()

    def accepted(self, handle: int) -> None:
        self.peers += 1
        self.report()
        duplicate = _duplicate_socket(handle, parse_address(self.endpoint).port)
        # Peers that never finish their handshake must not use up our file handles.
        if duplicate and self.peers > 2 * MAX_CLIENTS:
            with duplicate:
                self._cut(
                    duplicate, "too_many_clients", f"a peer was cut off: the limit is {MAX_CLIENTS} clients"
                )
        elif duplicate:
            with self._lock:
                self._connections[handle] = _WatchedConnection(duplicate)

    def handshake_succeeded(self) -> None:
        """Mark the newest waiting connection's handshake as done.

        libzmq does not say which connection it was. A wrong guess only miscounts a drop.
        """
        if waiting := [each for each in self._connections.values() if not each.handshake_done]:
            waiting[-1].handshake_done = True

    def disconnected(self, handle: int) -> None:
        with self._lock:
            connection = self._connections.pop(handle, None)
        if connection:
            with connection.duplicate:
                # If the peer's end is still open, libzmq hung up, which it does for too large a part.
                if connection.handshake_done and _is_open(connection.duplicate):
                    self.drop("too_large", f"a peer was cut off for a part over {self._part_limit}")
        self.peers -= 1
        self.report()

    def message_ended(self, handle: int) -> None:
        if connection := self._connections.get(handle):
            connection.finished_bytes = None

    def cut_endless(self, messages_wait: Callable[[], object]) -> None:
        """Cut off each peer whose unfinished message is over the limit. Call it on the reading thread."""
        with self._lock:
            for connection in self._connections.values():
                received = _bytes_received(connection.duplicate)
                now = time.perf_counter()
                allowed = self._max_message_bytes + _HEARTBEAT_BYTES_PER_S * (now - connection.finished_at)
                if connection.finished_bytes is None:
                    connection.finished_bytes, connection.finished_at = received, now
                elif received - connection.finished_bytes > allowed and not messages_wait():
                    connection.handshake_done, connection.finished_bytes = False, None  # counted only once
                    detail = f"a peer was cut off for a message over {self._max_message_bytes >> 20} MiB"
                    self._cut(connection.duplicate, "too_large", detail)

    def is_backed_up(self) -> bool:
        """Whether any peer has left so much unread that the system takes no more for it."""
        with self._lock, selectors.DefaultSelector() as selector:
            for connection in self._connections.values():
                selector.register(connection.duplicate, selectors.EVENT_WRITE)
            return bool(self._connections) and len(selector.select(0)) < len(self._connections)

    def drop(self, reason: str, detail: str = "") -> None:
        """Report a refusal to the engine as a `Drop`. This closes no connection."""
        self._submit(Drop(arrival=time.perf_counter(), device=self.name, reason=reason, detail=detail))

    def report(self) -> None:
        """Tell the engine how many peers the port has."""
        self._submit(
            LinkChange(
                arrival=time.perf_counter(),
                link=self.name,
                state="connected" if self.peers else "listening",
                peers=self.peers,
            )
        )

    def close(self) -> None:
        with self._lock:
            while self._connections:
                self._connections.popitem()[1].duplicate.close()

    def _cut(self, duplicate: socket.socket, reason: str, detail: str) -> None:
        # On Windows libzmq aborts the process if it meets a shut socket, so there the handshake times out.
        if sys.platform != "win32":
            with suppress(OSError):  # it has left already
                duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                duplicate.shutdown(socket.SHUT_RDWR)
        self.drop(reason, detail)


def _duplicate_socket(handle: int, port: int) -> socket.socket | None:
    """Duplicate a connection's handle, or return None if libzmq has closed it and the number is reused.

    That cannot happen to a peer that is admitted, since its handshake waits for this thread.
    """
    with suppress(OSError):
        copy = socket.dup(handle)
        try:
            duplicate = socket.socket(fileno=copy)
        except OSError:
            socket.close(copy)
            raise
        if duplicate.family in (socket.AF_INET, socket.AF_INET6) and duplicate.getsockname()[1] == port:
            duplicate.setblocking(False)
            return duplicate
        duplicate.close()
    return None


def _is_open(duplicate: socket.socket) -> bool:
    try:
        return bool(duplicate.recv(1, socket.MSG_PEEK))
    except OSError as error:
        return isinstance(error, BlockingIOError)


def _bytes_received(duplicate: socket.socket) -> int:
    if sys.platform != "linux":  # no other system tells Python
        return 0
    info = duplicate.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
    return int(_BYTES_RECEIVED.unpack(info)[0])
