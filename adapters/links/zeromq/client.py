"""ZeroMQ clients of the service: one that sends events, and one that reads results."""

import time
from pathlib import Path

import zmq

from sonograde.adapters.links.address import Address
from sonograde.adapters.links.wire import CLIENT_TIMEOUT_S, Received, Receiver
from sonograde.adapters.links.zeromq import curve
from sonograde.adapters.links.zeromq.access import Socket
from sonograde.adapters.links.zeromq.messages import parts_for_event, read_result
from sonograde.models.errors import InputError
from sonograde.streamer.events import Event

_SEND_TIMEOUT_MS = round(1000 * 2 * CLIENT_TIMEOUT_S)


def connect(kind: int, address: Address, keys: Path | None, timeout_s: float) -> Socket:
    """Return a socket whose handshake is done, in a context of its own. End it with `disconnect`."""
    server = curve.read_public(keys / curve.SERVER_PUBLIC) if keys else None
    pair = curve.read_pair(keys / curve.CLIENT_SECRET) if keys else None
    socket: Socket = zmq.Context().socket(kind)
    socket.ipv6 = ":" in address.host
    socket.sndhwm = 16
    if kind == zmq.SUB:
        socket.subscribe(b"")
    if server and pair:
        socket.curve_serverkey = server
        socket.curve_publickey, socket.curve_secretkey = pair
    with socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED) as monitor:
        try:
            socket.connect(f"tcp://{address}")
            answered = bool(monitor.poll(round(1000 * timeout_s)))
        except zmq.ZMQError:
            answered = False
        socket.disable_monitor()
    if not answered:
        disconnect(socket)
        port = "results" if kind == zmq.SUB else "frames"
        raise InputError(
            f"Nothing answers at zmq://{address}. Start the service and check that this is its `{port}` "
            "port; if it uses CURVE, give `--keys` the folder that `sonograde keys` made."
        )
    return socket


def disconnect(socket: Socket, linger_ms: int = 0) -> None:
    socket.close(linger_ms)
    socket.context.term()


class ZmqSender:
    """Sends events to the service's `frames` port, as a scanner, tracker or viewer would."""

    def __init__(self, address: Address, keys: Path | None = None) -> None:
        self._socket = connect(zmq.PUSH, address, keys, CLIENT_TIMEOUT_S)
        self._socket.sndtimeo = self._linger_ms = _SEND_TIMEOUT_MS
        self._stopped_message = f"zmq://{address} stopped taking messages. See the service's log for why."

    def send(self, event: Event) -> None:
        try:
            if parts := parts_for_event(event):
                self._socket.send_multipart(parts)
        except zmq.Again as error:
            self._linger_ms = 0
            raise InputError(self._stopped_message) from error

    def close(self) -> None:
        began = time.perf_counter()
        disconnect(self._socket, self._linger_ms)
        if 0 < self._linger_ms <= 1000 * (time.perf_counter() - began) + 1:
            raise InputError(self._stopped_message)


class ZmqReceiver(Receiver):
    """Subscribes to every result on the service's `results` port."""

    def __init__(
        self, address: Address, keys: Path | None = None, timeout_s: float = CLIENT_TIMEOUT_S
    ) -> None:
        self._socket = connect(zmq.SUB, address, keys, timeout_s)

    def receive(self, timeout_s: float) -> Received | None:
        if not self._socket.poll(round(1000 * timeout_s)):
            return None
        parts = self._socket.recv_multipart()
        return read_result(parts, time.perf_counter())

    def close(self) -> None:
        disconnect(self._socket)
