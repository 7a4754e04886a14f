"""OpenIGTLink clients of the service: one that sends events, and one that reads results."""

import json
import socket
import threading
import time
from collections import deque
from contextlib import suppress

from sonograde.adapters.links.address import Address
from sonograde.adapters.links.igtl import devices
from sonograde.adapters.links.igtl.framing import Framer, Message
from sonograde.adapters.links.igtl.images import read_image
from sonograde.adapters.links.igtl.sending import message_for
from sonograde.adapters.links.igtl.small import read_points, read_status, read_string
from sonograde.adapters.links.igtl.sockets import connect, hang_up, read_message
from sonograde.adapters.links.wire import PATIENCE_S, Received, Receiver
from sonograde.models.errors import InputError
from sonograde.streamer.events import Event

_PARTING_S = 3.0


class Feed:
    """A connection that we send on, and whose input we discard.

    Closing a socket that has unread input resets it, and a reset throws away our last frames.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        connection.settimeout(2 * PATIENCE_S)
        self.version = 1
        """The header version of the peer's first message."""
        self.heard = threading.Event()
        self._reader = threading.Thread(target=self._discard_input, name="igtl feed", daemon=True)
        self._reader.start()

    def send(self, message: bytes) -> None:
        self._connection.sendall(message)

    def close(self, patience_s: float = _PARTING_S) -> None:
        """Says that we have finished, and waits for the peer to hang up once it has read everything."""
        hang_up(self._connection, socket.SHUT_WR)
        self._reader.join(patience_s)
        hang_up(self._connection)
        self._connection.close()

    def _discard_input(self) -> None:
        scrap = bytearray(1 << 20)
        with suppress(OSError):
            while True:
                with suppress(TimeoutError):
                    if not self._connection.recv_into(scrap):
                        return
                    if not self.heard.is_set():
                        self.version = 2 if scrap.startswith(b"\0\2") else 1
                        self.heard.set()


class IgtlSender:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._feed = Feed(connect(address, PATIENCE_S))

    def send(self, event: Event) -> None:
        try:
            if message := message_for(event):
                self._feed.send(message)
        except OSError as error:
            raise InputError(
                f"igtl://{self._address} stopped taking messages: {error.strerror or error}. "
                "See the service's log for why."
            ) from error

    def close(self) -> None:
        self._feed.close()


class IgtlReceiver(Receiver):
    """Gives the state string's results one by one, images as `map`, and the rest as `points` and `status`."""

    def __init__(self, address: Address) -> None:
        self._connection = connect(address, PATIENCE_S)
        self._framer = Framer()
        self._waiting: deque[Received] = deque()

    def receive(self, timeout_s: float) -> Received | None:
        """None also once the service has hung up."""
        deadline = time.perf_counter() + timeout_s
        with suppress(EOFError):
            while not self._waiting and (message := read_message(self._connection, self._framer, deadline)):
                self._waiting.extend(_results_in(message, time.perf_counter()))
        return self._waiting.popleft() if self._waiting else None

    def close(self) -> None:
        self._connection.close()


def _results_in(message: Message, arrival: float) -> list[Received]:
    if message.device == devices.STATE:
        return [Received(arrival, fields) for fields in json.loads(read_string(message.content))["results"]]
    if message.device == devices.TARGETS:
        points = [marker._asdict() for marker in read_points(message.content) if marker.rgba[3]]
        return [Received(arrival, {"type": "points", "points": points})]
    if message.device == devices.STATUS:
        code, text = read_status(message.content)
        return [Received(arrival, {"type": "status", "code": code, "text": text})]
    if message.device in devices.IMAGES and (image := read_image(message, arrival, "")).matrix is not None:
        name, matrix = devices.IMAGES[message.device], image.matrix.ravel().tolist()
        fields = {"type": "map", "name": name, "time": image.time, "index_to_world": matrix}
        return [Received(arrival, fields, image.pixels)]
    return []
