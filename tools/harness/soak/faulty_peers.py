"""Simulates clients that stall or send damaged messages, to the soak's own service on loopback."""

import socket
import struct
from contextlib import ExitStack

import numpy as np
import zmq

from sonograde.adapters.links.igtl.framing import HEADER
from sonograde.adapters.links.igtl.sending import message_for
from sonograde.streamer.events import Frame, Pose, Target, Targets
from sonograde.tools.harness.local_service import LocalService

_FRAME = message_for(Frame(arrival=0, device="Faulty", time=1, pixels=np.ones((64, 256), np.int16)))

# What each OpenIGTLink peer sends. It then stays connected without reading, or dies.
_SENDS = {
    "never reads": b"",
    "half a header": _FRAME[:30],
    "half a frame": _FRAME[:9000],
    "bad CRC": _FRAME[:-1] + b"\x55",
    "huge size": HEADER.pack(1, b"IMAGE", b"Faulty", 0, 1 << 50, 0),
    "not OpenIGTLink": bytes(range(256)),
    "NaN pose": message_for(Pose(arrival=0, device="Faulty", time=1, matrix=np.full((4, 4), np.nan))),
    "NaN target": message_for(Targets(arrival=0, targets=(Target("Faulty", (np.nan, 0, 0)),))),
}
FAULTS = (*_SENDS, "not msgpack")


class FaultyPeers(ExitStack):
    """A context manager that keeps the stalled clients' connections open."""

    def __init__(self, service: LocalService) -> None:
        super().__init__()
        self._service = service

    def send_fault(self, fault: str, die: bool) -> None:
        if fault in _SENDS:
            self._over_igtl(_SENDS[fault], die)
        else:
            self._over_zmq()

    def _over_igtl(self, data: bytes, die: bool) -> None:
        peer = self.enter_context(socket.create_connection(("127.0.0.1", self._service.igtl_port), timeout=5))
        peer.sendall(data)
        if die:
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # a reset
            peer.close()

    def _over_zmq(self) -> None:
        with zmq.Context() as context, context.socket(zmq.PUSH) as peer:
            peer.linger = 1000
            peer.connect(f"tcp://127.0.0.1:{self._service.frames_port}")
            peer.send_multipart([b"\xc1 no header", b"no pixels"])
