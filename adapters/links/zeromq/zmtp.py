"""The frames port without CURVE: the PULL side of ZMTP 3 (ZeroMQ RFC 23 and 37), read by our own threads.

libzmq is not used here because it keeps every part of a message until the last has come, and has no limit on
their number. Measured: 2 MiB of empty parts made it hold 66 MiB, whatever its `maxmsgsize` and high-water
mark. So any local program could use up the memory. Here a message's parts and bytes are counted as they
come. With CURVE only the holder of a key can send, and libzmq reads the port.
"""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from sonograde.adapters.links.address import parse_address
from sonograde.adapters.links.tcp import hang_up, listen, set_tcp_options
from sonograde.adapters.links.wire import RefusedMessage, tag_with_connection
from sonograde.adapters.links.zeromq.messages import event_from
from sonograde.streamer.events import Drop, Event, LinkChange
from sonograde.streamer.limits import MAX_CLIENTS, MAX_FRAME_BYTES

log = logging.getLogger(__name__)

MAX_PARTS = 1024
MAX_MULTIPART_BYTES = MAX_FRAME_BYTES * 3 // 2
"""A sender is cut off if all the parts of one message come to more than this."""

_MECHANISM = b"NULL".ljust(20, b"\0")
_GREETING = b"\xff" + bytes(7) + b"\x01\x7f\x03\x01" + _MECHANISM + bytes(32)
_MORE, _LONG, _COMMAND = 1, 2, 4
"""The flags that begin each part."""
_HANDSHAKE_S = 5.0
_READ_AHEAD_BYTES = 8192
_ACCEPT_S = 0.2


class ZmtpPullPort:
    """Accepts PUSH senders, and reads each on a thread of its own."""

    def __init__(self, endpoint: str, submit: Callable[[Event], None]) -> None:
        self._name = endpoint.replace("tcp://", "zmq://")
        self._submit = submit
        self._listener = listen(parse_address(endpoint), "ZeroMQ")
        self._listener.settimeout(_ACCEPT_S)
        self._senders: set[socket.socket] = set()
        self._lock = threading.Lock()
        self._closed = False
        self._report()

    def accept_senders(self) -> None:
        """Accept senders until the port is closed."""
        while not self._closed:
            try:
                connection, _ = self._listener.accept()
            except TimeoutError:
                pass
            except OSError:  # closed, or out of file handles for now
                time.sleep(_ACCEPT_S)
            else:
                self._admit(connection)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for each in (self._listener, *self._senders):
                hang_up(each)
        self._listener.close()

    def _admit(self, connection: socket.socket) -> None:
        with self._lock:
            if self._closed:
                connection.close()
                return
            if len(self._senders) >= MAX_CLIENTS:
                connection.close()
                self._drop("too_many_clients", f"a peer was refused: the limit is {MAX_CLIENTS} clients")
                return
            self._senders.add(connection)
            self._report()
        threading.Thread(target=self._receive, args=(connection,), name="zmq frames", daemon=True).start()

    def _receive(self, connection: socket.socket) -> None:
        try:
            sender = _ZmtpConnection(connection)
            sender.handshake()
            for parts in sender.messages():
                self._take(parts, connection.fileno())
                del parts  # frees the frame's memory while we wait for the next
        except RefusedMessage as refusal:
            self._drop(refusal.reason, refusal.detail)
        except (EOFError, OSError):
            pass  # the sender has left
        finally:
            with self._lock:
                self._senders.discard(connection)
                connection.close()
                self._report()

    def _take(self, parts: list[memoryview], handle: int) -> None:
        try:
            self._submit(tag_with_connection(event_from(parts, time.perf_counter(), self._name), handle))
        except Exception:
            log.exception("A message on %s could not be read", self._name)
            self._drop("internal_error")

    def _drop(self, reason: str, detail: str = "") -> None:
        self._submit(Drop(arrival=time.perf_counter(), device=self._name, reason=reason, detail=detail))

    def _report(self) -> None:
        if not self._closed:
            peers, now = len(self._senders), time.perf_counter()
            self._submit(
                LinkChange(
                    arrival=now, link=self._name, state="connected" if peers else "listening", peers=peers
                )
            )


class _ZmtpConnection:
    """One sender. Its methods raise EOFError when it has left, and RefusedMessage to cut it off."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = set_tcp_options(connection)
        self._read_ahead = memoryview(b"")

    def handshake(self) -> None:
        refusal = RefusedMessage("not_allowed", "a handshake failed; a peer must be PUSH, and use no CURVE")
        self._connection.settimeout(_HANDSHAKE_S)
        self._connection.sendall(_GREETING)
        if self._read(1)[0] != _GREETING[0]:
            raise refusal
        try:
            greeting = self._read(len(_GREETING) - 1)
        except (EOFError, ConnectionError):  # a peer with CURVE hangs up as soon as it has read ours
            raise refusal from None
        if greeting[9] < 3 or greeting[11:31] != _MECHANISM:
            raise refusal
        self._send_command(b"\5READY\x0bSocket-Type\0\0\0\4PULL")
        flags, size = self._read_head()
        if not flags & _COMMAND or size > _READ_AHEAD_BYTES:
            raise refusal
        if b"\x0bsocket-type\0\0\0\4push" not in bytes(self._read(size)).lower():
            raise refusal
        self._connection.settimeout(None)

    def messages(self) -> Iterator[list[memoryview]]:
        """Yield at most three parts of each message, which are enough to refuse a longer one."""
        while True:
            yield self._read_message()

    def _read_message(self) -> list[memoryview]:
        parts: list[memoryview] = []
        count = total = 0
        while True:
            flags, size = self._read_head()
            if size > MAX_FRAME_BYTES:
                raise RefusedMessage(
                    "too_large", f"a peer was cut off for a part over {MAX_FRAME_BYTES >> 20} MiB"
                )
            if flags & _COMMAND:
                self._answer(self._read(size))
                continue
            count, total = count + 1, total + size
            if count > MAX_PARTS or total > MAX_MULTIPART_BYTES:
                limits = f"{MAX_MULTIPART_BYTES >> 20} MiB or {MAX_PARTS} parts"
                raise RefusedMessage("too_large", f"a peer was cut off for a message over {limits}")
            parts[2:] = [self._read(size)]
            if not flags & _MORE:
                return parts

    def _answer(self, command: memoryview) -> None:
        """Answer a heartbeat's PING with its context, or the sender would hang up."""
        if bytes(command[:5]) == b"\4PING":
            with suppress(OSError):  # it has left, and what it sent before can still be read
                self._send_command(b"\4PONG" + command[7:23])

    def _send_command(self, command: bytes) -> None:
        self._connection.sendall(bytes([_COMMAND, len(command)]) + command)

    def _read_head(self) -> tuple[int, int]:
        flags = self._read(1)[0]
        return flags, int.from_bytes(self._read(8 if flags & _LONG else 1))

    def _read(self, size: int) -> memoryview:
        """Read `size` bytes. Small parts share one system call; pixels go straight to their own buffer."""
        if size and not self._read_ahead and size <= _READ_AHEAD_BYTES:
            self._read_ahead = memoryview(self._connection.recv(_READ_AHEAD_BYTES))
        head, self._read_ahead = self._read_ahead[:size], self._read_ahead[size:]
        if len(head) == size <= 8:  # a part's flags or length
            return head
        data = np.empty(size, np.uint8).data
        filled = len(head)
        data[:filled] = head
        flags = socket.MSG_WAITALL if self._connection.gettimeout() is None else 0
        while filled < size:
            if not (count := self._connection.recv_into(data[filled:], 0, flags)):
                raise EOFError
            filled += count
        return data
