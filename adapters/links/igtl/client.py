"""OpenIGTLink clients of the service: one that sends events, and one that reads results."""

import json
import socket
import threading
import time
from collections import deque
from contextlib import suppress

from sonograde.adapters.links.address import Address
from sonograde.adapters.links.igtl import devices
from sonograde.adapters.links.igtl.content import read_points, read_status, read_string
from sonograde.adapters.links.igtl.framing import Framer, IgtlMessage
from sonograde.adapters.links.igtl.images import read_image
from sonograde.adapters.links.igtl.sending import message_for
from sonograde.adapters.links.tcp import hang_up, set_tcp_options
from sonograde.adapters.links.wire import CLIENT_TIMEOUT_S, Received, Receiver
from sonograde.models.errors import InputError
from sonograde.streamer.events import Event

_CLOSE_TIMEOUT_S = 3.0
"""How long a sender waits for its peer to read the last messages."""


def connect(address: Address, timeout_s: float) -> socket.socket:
    """Connect to an OpenIGTLink server, retrying for `timeout_s` since it may still be starting."""
    deadline = time.perf_counter() + timeout_s
    while True:
        try:
            return set_tcp_options(socket.create_connection(address, max(timeout_s, 1)))
        except OSError as error:
            if time.perf_counter() >= deadline:
                raise InputError(
                    f"Nothing answers at igtl://{address}: {error.strerror or error}. "
                    "Start the other side, or check the address."
                ) from error
        time.sleep(0.1)


def read_message(connection: socket.socket, framer: Framer, deadline: float) -> IgtlMessage | None:
    """Return the next message, or None at the deadline. Raises EOFError when the peer has left."""
    while (left_s := deadline - time.perf_counter()) > 0:
        connection.settimeout(left_s)
        try:
            count = connection.recv_into(framer.space)
        except TimeoutError:
            break
        except ConnectionError:
            count = 0
        if not count:
            raise EOFError
        if message := framer.filled(count):
            return message
    return None


class SendOnlyConnection:
    """A connection that we send on, and whose input we discard.

    Closing a socket that has unread input resets it, and a reset throws away our last frames.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        connection.settimeout(2 * CLIENT_TIMEOUT_S)
        self.version = 1
        """The header version of the peer's first message."""
        self.has_received = threading.Event()
        self._reader = threading.Thread(target=self._discard_input, name="igtl sender", daemon=True)
        self._reader.start()

    def send(self, message: bytes) -> None:
        self._connection.sendall(message)

    def close(self, timeout_s: float = _CLOSE_TIMEOUT_S) -> None:
        """Stop sending, and wait for the peer to hang up once it has read everything."""
        hang_up(self._connection, socket.SHUT_WR)
        self._reader.join(timeout_s)
        hang_up(self._connection)
        self._connection.close()

    def _discard_input(self) -> None:
        buffer = bytearray(1 << 20)
        with suppress(OSError):
            while True:
                with suppress(TimeoutError):
                    if not self._connection.recv_into(buffer):
                        return
                    if not self.has_received.is_set():
                        self.version = 2 if buffer.startswith(b"\0\2") else 1
                        self.has_received.set()


class IgtlSender:
    """Sends events to the service, as a scanner, tracker or viewer would."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._connection = SendOnlyConnection(connect(address, CLIENT_TIMEOUT_S))

    def send(self, event: Event) -> None:
        try:
            if message := message_for(event):
                self._connection.send(message)
        except OSError as error:
            raise InputError(
                f"igtl://{self._address} stopped taking messages: {error.strerror or error}. "
                "See the service's log for why."
            ) from error

    def close(self) -> None:
        self._connection.close()


class IgtlReceiver(Receiver):
    """Reads results: those of the state string one by one, images as `map`, the POINT lists, and `status`."""

    def __init__(self, address: Address) -> None:
        self._connection = connect(address, CLIENT_TIMEOUT_S)
        self._framer = Framer()
        self._waiting: deque[Received] = deque()

    def receive(self, timeout_s: float) -> Received | None:
        """Return the next result, or None if none came in time or the service has hung up."""
        deadline = time.perf_counter() + timeout_s
        with suppress(EOFError):
            while not self._waiting and (message := read_message(self._connection, self._framer, deadline)):
                self._waiting.extend(_results_in(message, time.perf_counter()))
        return self._waiting.popleft() if self._waiting else None

    def close(self) -> None:
        self._connection.close()


def _results_in(message: IgtlMessage, arrival: float) -> list[Received]:
    if message.device == devices.STATE:
        return [Received(arrival, fields) for fields in json.loads(read_string(message.content))["results"]]
    if message.device in (devices.TARGETS, devices.SUGGESTED):
        points = [marker._asdict() for marker in read_points(message.content) if marker.rgba[3]]
        kind = "points" if message.device == devices.TARGETS else "suggested_points"
        return [Received(arrival, {"type": kind, "points": points})]
    if message.device == devices.STATUS:
        code, text = read_status(message.content)
        return [Received(arrival, {"type": "status", "code": code, "text": text})]
    if message.device in devices.IMAGES and (image := read_image(message, arrival, "")).matrix is not None:
        name, matrix = devices.IMAGES[message.device], image.matrix.ravel().tolist()
        fields = {"type": "map", "name": name, "time": image.time, "index_to_world": matrix}
        return [Received(arrival, fields, image.pixels)]
    return []
