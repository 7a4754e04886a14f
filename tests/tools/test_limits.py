"""Input past each stated limit, sent to a service that has little memory and time to spare."""

from contextlib import ExitStack

import msgpack
import numpy as np
import psutil
import pytest
import zmq

from sonograde.adapters.client import open_receiver
from sonograde.streamer.limits import MAX_CLIENTS, MAX_FRAME_BYTES, MAX_METADATA_BYTES, MAX_TARGETS
from sonograde.tools.local_service import LocalService
from support import igtl
from support.igtl import Peer
from support.links import first

pytestmark = pytest.mark.skipif(not hasattr(psutil, "RLIMIT_DATA"), reason="needs limits on another process")

SITE = """
recordings = false
[rf]
geometry = { kind = "linear", width_mm = 38, depth_mm = [0, 55] }
"""
SMALL = np.ones((4, 64), np.int16)
LONG = "x" * (MAX_METADATA_BYTES + 1)


def cap(service, spare_bytes):
    process = psutil.Process(service.process.pid)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + spare_bytes, psutil.RLIM_INFINITY))
    process.rlimit(psutil.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + 6, psutil.RLIM_INFINITY))


def header(device, shape):
    return msgpack.packb({"type": "frame", "device": device, "time": 1, "shape": shape, "dtype": "|u1"})


def refusals(health):
    dropped = (device["dropped"] for device in health["devices"].values())
    return sum(each.get(reason, 0) for each in dropped for reason in ("too_large", "refused"))


def test_each_refusal_is_made_under_a_cap_on_memory_and_time(tmp_path):
    names = [f"T{number}" for number in range(MAX_TARGETS + 1)]
    over_igtl = [
        igtl.header("IMAGE", "Message", 1 << 40),
        igtl.image("Side", np.ones((1, 20000), np.uint8)),
        igtl.image("Metadata", SMALL, metadata={"key": LONG}),
        igtl.image("Name", SMALL, metadata={"IGTL_DEVICE_NAME": "n" * 129}),
        igtl.tracked_frame(SMALL, 1, {"Field": LONG}, device="Xml"),
        igtl.points(names, [(0, 9, 0)] * len(names)),
    ]
    over_zmq = [
        [header("Shape", [1 << 30, 1 << 30]), b""],
        [header("Frame", [8192, 8193]), bytes(MAX_FRAME_BYTES + 8192)],
        [header("RF", [4096, 8192]), bytes(4096 * 8192)],  # 100 of these are too many for the ring
        [header(LONG, [2, 2]), bytes(4)],
    ]
    with ExitStack() as stack:
        service = stack.enter_context(LocalService(tmp_path, SITE))
        viewer = stack.enter_context(open_receiver(service.results_url("zmq")))
        sender = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.PUSH))
        sender.connect(f"tcp://127.0.0.1:{service.frames_port}")
        cap(service, 200 << 20)
        for raw in over_igtl:
            with Peer.connect(service.igtl_port) as peer:
                peer.send(raw)
                peer.socket.shutdown(1)
                peer.read_to_end()
        for parts in over_zmq:
            sender.send_multipart(parts)
        first(viewer, "health", lambda health: refusals(health) == len(over_igtl) + len(over_zmq))

        cap(service, 800 << 20)  # each client's threads reserve their stacks
        for _ in range(MAX_CLIENTS + 1):
            stack.enter_context(Peer.connect(service.igtl_port))
        first(viewer, "health", lambda health: "too_many_clients" in str(health["devices"]))
        assert service.stop() == 0
    assert "Traceback" not in "".join(service.log)
