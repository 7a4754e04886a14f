"""Each stated limit and fault, against one real service with little memory to spare, while it grades."""

import itertools
import socket
import struct
import sys
from contextlib import ExitStack
from dataclasses import replace

import msgpack
import numpy as np
import psutil
import pytest
import zmq
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from sonograde.adapters.links.client import open_sender
from sonograde.adapters.site import Site, site_text
from sonograde.models.folder import PHANTOM_MODELS
from sonograde.streamer.events import Frame, Pose, Target, Targets
from sonograde.streamer.limits import MAX_CLIENTS, MAX_FRAME_BYTES, MAX_METADATA_BYTES, MAX_TARGETS
from sonograde.tools.harness.local_service import LocalService
from sonograde.tools.harness.viewer import Viewer
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.rf import Hold
from sonograde.tools.simulator.rf_patient import RfPatient
from support import igtl
from support.console import pull
from support.igtl import Peer
from support.links import streaming
from support.room import LESION, SCANNER, TRACKED

pytestmark = [
    pytest.mark.seconds(25),
    pytest.mark.skipif(not hasattr(psutil, "RLIMIT_DATA"), reason="needs limits on another process"),
]

# Only frames from a link meet the bug, and not those of the warm-up.
WITH_A_BUG = """
from sonograde.streamer.dce.stream import DceStream
from sonograde.tools.cli import main

DceStream.take = lambda self, shot, take=DceStream.take: 1 / 0 if shot.frame.link else take(self, shot)
main()
"""
HOLD = Hold(RfPatient(1), SCANNER, drift_mm=0)
TOO_MANY_FOR_THE_RING = (4096, 8192)
SMALL = np.ones((16, 512), np.int16)
LONG = "x" * (MAX_METADATA_BYTES + 1)
NAN = float("nan")
ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))


class Clinic:
    """The service, a tracked scanner that is held on a target, and a viewer on each link."""

    def __init__(self, service, stack):
        self.service, self.process = service, psutil.Process(service.process.pid)
        self.viewers = [stack.enter_context(Viewer(service.results_url(link))) for link in ("zmq", "igtl")]
        self.context = zmq.Context()
        stack.callback(self.context.destroy, 0)

    def cap(self, spare_bytes):
        """Past this much more memory, or 20 s more of CPU time, the service dies or fails."""
        process, unlimited = self.process, psutil.RLIM_INFINITY
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + spare_bytes, unlimited))
        process.rlimit(psutil.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + 20, unlimited))

    def scan(self, change=lambda event: event, start=None):
        """A context, in which a newly connected scanner sends poses and frames, each through `change`."""

        def send(frame):
            # It outruns real time only while the service keeps up, or frames would be dropped as late.
            self.viewers[0].wait(lambda: self.grade().get("time", 0) > frame.time - 1, 1 / SCANNER.rate_hz)
            sender.send(change(Pose(arrival=0, device="Probe", time=frame.time, matrix=np.eye(4))))
            sender.send(change(frame))

        stack = ExitStack()
        sender = stack.enter_context(open_sender(self.service.frames_url("igtl")))
        sender.send(Targets(arrival=0, targets=(Target("T", LESION),)))
        start = start or self.grade().get("time", 0) + 100
        stack.enter_context(streaming(send, HOLD.events(3600, start), rate_hz=200))
        return stack

    def grade(self, viewer=None):
        return (viewer or self.viewers[0]).latest.get(("grade", "T"), {})

    def until(self, condition):
        for viewer in self.viewers:
            assert viewer.wait(lambda viewer=viewer: condition(self.grade(viewer)), 60), self.grade(viewer)

    def goes_on_grading(self):
        due = self.grade().get("time", 0) + 0.5
        self.until(lambda grade: grade.get("status") == "ok" and grade["time"] >= due)

    def dropped(self, device):
        return self.viewers[0].account(device)["dropped"]

    def counts(self, *refusals):
        """Waits until `health` has each (device, reason), exactly as often as it is listed."""

        def agrees():
            return all(self.dropped(each[0]).get(each[1]) == refusals.count(each) for each in refusals)

        assert self.viewers[0].wait(agrees, 60), {name: self.dropped(name) for name, _ in refusals}

    def connect(self, kind, **options):
        peer = self.context.socket(kind)
        for name, value in {"linger": 0, **options}.items():
            setattr(peer, name, value)
        port = self.service.frames_port if kind == zmq.PUSH else self.service.results_port
        peer.connect(f"tcp://127.0.0.1:{port}")
        return peer


@pytest.fixture(scope="module")
def _clinic(tmp_path_factory):
    rf = SCANNER.settings(model=PHANTOM_MODELS / "rf", **TRACKED)
    sizes = (HOLD.frame(0).shape, TOO_MANY_FOR_THE_RING)
    rf = rf.model_copy(
        update={"geometry": tuple(rf.geometry[0].model_copy(update={"shape": s}) for s in sizes)}
    )
    site = Site(scanner="phantom", recordings=False, rf=rf, dce=DceScanner(96, 64).settings(**TRACKED))
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                "sonograde.tools.harness.local_service.SONOGRADE", (sys.executable, "-c", WITH_A_BUG)
            )
            folder = tmp_path_factory.mktemp("faults")
            service = stack.enter_context(LocalService(folder, site_text(site), console_port=0))
        yield Clinic(service, stack)
        assert service.stop() == 0
    assert "".join(service.log).count("Traceback") == "".join(service.log).count("ZeroDivisionError")


@pytest.fixture
def clinic(_clinic):
    _clinic.cap(600 << 20)  # each client's threads reserve their stacks
    return _clinic


def header(device, shape):
    return msgpack.packb({"type": "frame", "device": device, "time": 1, "shape": shape, "dtype": "|u1"})


def test_input_past_each_limit_is_refused_and_grades_go_on(clinic):
    zmq_link = clinic.service.frames_url("zmq")
    bomb = f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><a>&e10;</a>'
    names = [f"T{number}" for number in range(MAX_TARGETS)]
    over_igtl = {
        ("Message", "too_large"): igtl.header("IMAGE", "Message", 1 << 40),
        ("Side", "too_large"): igtl.image("Side", np.ones((1, 20000), np.uint8)),
        ("Metadata", "too_large"): igtl.image("Metadata", SMALL, metadata={"key": LONG}, crc=0),
        ("Name", "too_large"): igtl.image("Name", SMALL, metadata={"IGTL_DEVICE_NAME": "n" * 129}),
        ("Xml", "too_large"): igtl.tracked_frame(SMALL, 1, {"Field": LONG}, device="Xml"),
        ("Entities", "malformed"): igtl.tracked_frame(SMALL, 1, {}, device="Entities", xml=bomb),
        ("Points", "too_large"): igtl.message("POINT", "Points", bytes(136 * 5000)),
    }
    over_zmq = [
        (("Shape", "too_large"), [header("Shape", [1 << 30, 1 << 30]), b""]),
        (("n" * 128, "too_large"), [header("n" * 129, [2, 2]), bytes(4)]),
        ((zmq_link, "too_large"), [header(LONG, [2, 2]), bytes(4)]),
        ((zmq_link, "too_large"), [header("Frame", [8192, 8193]), bytes(MAX_FRAME_BYTES + 8192)]),
        ((zmq_link, "too_large"), [header("Cine", [1024, 1024]), *[bytes(1 << 20)] * 2000]),
    ]
    with clinic.scan(), ExitStack() as stack:
        clinic.goes_on_grading()
        clinic.cap(250 << 20)
        for raw in over_igtl.values():
            with Peer.connect(clinic.service.igtl_port) as peer:
                peer.send(raw)
                peer.socket.shutdown(socket.SHUT_WR)
                peer.read_to_end()
            clinic.goes_on_grading()
        for _, parts in over_zmq:
            stack.enter_context(clinic.connect(zmq.PUSH)).send_multipart(parts, copy=False)
            clinic.goes_on_grading()
        peer = stack.enter_context(Peer.connect(clinic.service.igtl_port))
        peer.send(igtl.points(["T", *names], [LESION] * (MAX_TARGETS + 1)))
        peer.until("SonogradeStatus", lambda status: f"limit of {MAX_TARGETS}" in status.text)
        clinic.counts(*over_igtl, *(refusal for refusal, _ in over_zmq))
        clinic.goes_on_grading()


def test_one_client_too_many_is_refused_on_each_port_and_grades_go_on(clinic):
    service = clinic.service
    ports = [service.frames_url("igtl"), service.frames_url("zmq"), service.results_url("zmq")]
    with clinic.scan(), ExitStack() as stack:
        clinic.goes_on_grading()
        clinic.cap(1 << 30)
        for _ in range(MAX_CLIENTS + 1):
            stack.enter_context(Peer.connect(service.igtl_port))
            stack.enter_context(clinic.connect(zmq.PUSH))
            stack.enter_context(clinic.connect(zmq.SUB))
            page = stack.enter_context(connect(f"ws://127.0.0.1:{service.console_port}/stream", proxy=None))
        with pytest.raises(ConnectionClosedError, match=f"{MAX_CLIENTS} viewers"):
            pull(page)
        assert clinic.viewers[0].wait(lambda: all("too_many_clients" in clinic.dropped(p) for p in ports), 60)
        clinic.goes_on_grading()
    viewer = clinic.viewers[0]
    assert viewer.wait(
        lambda: all(n["peers"] <= 1 for n in viewer.latest["health", ""]["links"].values()), 60
    )


def test_grades_go_on_during_each_fault_of_another_peer(clinic):
    service, frame = clinic.service, igtl.image("Dying", SMALL, 1)
    over_igtl = [
        b"",  # never reads
        frame[:20],
        igtl.image("Stalling", SMALL, 1)[:500],
        igtl.image("BadCrc", SMALL, 1, crc=1),
        igtl.header("IMAGE", "Huge", 1 << 60),
        b"\xff" * 100,
        igtl.message("UNHEARD_OF", "New", bytes(1000)),
        igtl.points(["T", "U"], [LESION, (NAN, 0, 0)]),
    ]
    targets = [{"name": "T", "position_mm": LESION}, {"name": "U", "position_mm": [NAN] * 3}]
    ports = (service.frames_port, service.results_port, service.console_port)
    with clinic.scan(), ExitStack() as stack:  # those that stall stay connected
        clinic.goes_on_grading()
        refused = clinic.dropped("targets").get("refused", 0)
        for raw in over_igtl:
            stack.enter_context(Peer.connect(service.igtl_port)).send(raw)
            clinic.goes_on_grading()
        with Peer.connect(service.igtl_port) as dying:
            dying.send(frame[:500])
            dying.until("Sonograde")
            dying.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        stack.enter_context(clinic.connect(zmq.SUB, subscribe=b"", rcvhwm=1))  # never reads
        sender = stack.enter_context(clinic.connect(zmq.PUSH))
        for raw in (b"\xc1", msgpack.packb({"type": "targets", "targets": targets})):
            sender.send(raw)
            clinic.goes_on_grading()
        for port, raw in itertools.product(ports, (b"\xff\0\0", bytes(100))):
            stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(raw)
            clinic.goes_on_grading()
        counted = [("BadCrc", "bad_crc"), ("Huge", "too_large"), ("Dying", "truncated")]
        clinic.counts(*counted, *[("targets", "refused")] * (refused + 2))
        clinic.goes_on_grading()


def frames(change):
    return lambda event: replace(event, pixels=change(event.pixels)) if isinstance(event, Frame) else event


SCANNER_FAULTS = {
    "NaN frames": (frames(lambda pixels: pixels * np.float32(NAN)), "bad_signal", "NaN"),
    "NaN poses": (
        lambda event: replace(event, matrix=np.full((4, 4), NAN)) if isinstance(event, Pose) else event,
        "tracking_lost",
        "",
    ),
    "new settings": (frames(lambda pixels: pixels[:, :-100]), "bad_signal", "geometry"),
    "too fast": (lambda event: replace(event, time=event.time / 100), "bad_signal", "2000"),
}


@pytest.mark.parametrize("fault", SCANNER_FAULTS)
def test_a_scanner_that_restarts_with_a_fault_has_no_grade_until_it_is_mended(clinic, fault):
    change, status, words = SCANNER_FAULTS[fault]
    with clinic.scan(change, start=1):
        clinic.until(lambda grade: grade.get("status") == status and words in grade["reason"])
    with clinic.scan():
        clinic.goes_on_grading()


def test_frames_too_large_for_the_ring_are_refused_and_the_next_hold_is_graded(clinic):
    with clinic.connect(zmq.PUSH) as sender:
        sender.send_multipart([header("RF", TOO_MANY_FOR_THE_RING), bytes(np.prod(TOO_MANY_FOR_THE_RING))])
        clinic.counts(("RF", "too_large"))
    with clinic.scan():
        clinic.goes_on_grading()


def test_an_exception_in_one_pipeline_shows_in_the_status_and_the_other_grades_on(clinic):
    picture = np.zeros((64, 96), np.uint8)
    with clinic.scan(), Peer.connect(clinic.service.igtl_port) as peer:
        clinic.goes_on_grading()
        start = clinic.grade()["time"]
        for number in range(3):
            peer.send(igtl.image("Contrast", picture, start + number / 5))
            clinic.goes_on_grading()
        status = peer.until("SonogradeStatus", lambda status: "The dce pipeline failed" in status.text)
        assert status.code != 1
        clinic.counts(*[("Contrast", "internal_error")] * 3)
        clinic.goes_on_grading()
