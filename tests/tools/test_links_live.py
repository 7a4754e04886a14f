"""Independent peers against the running service."""

import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyigtl
import pytest

from sonograde.adapters.links.client import open_receiver, open_sender
from sonograde.streamer.events import Mark, Target, Targets
from sonograde.tools.harness.local_service import LocalService, free_ports
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient
from support import igtl
from support.igtl import Peer
from support.links import examples, first, streaming
from support.service import missing, wait_for

pytestmark = pytest.mark.seconds(15)

EXAMPLES = Path("/usr/share/doc/openigtlink-examples/examples")
SCANNER = RfScanner.sector(16)
HOLD = Hold(RfPatient(1, (Lesion(0, 15, "4+4", 8),)), SCANNER, drift_mm=0)
TARGETS = Targets(arrival=0, targets=(Target("T1", (0, 15, 0)),))
SITE = f"""
scanner = "phantom"
recordings = false
[rf]
model = "phantom:"
geometry = {{ kind = "convex", radius_mm = [10, 50], angle_deg = {list(SCANNER.geometry.angle_deg)} }}
[[igtl]]
connect = "127.0.0.1:%d"
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    (port,) = free_ports(1)
    with LocalService(tmp_path_factory.mktemp("live"), SITE % port) as service:
        service.source_port = port
        yield service
    assert not any("Traceback" in line for line in service.log)


@contextmanager
def scanning(service):
    """A healthy scanner, held on T1 in a new case."""
    with open_sender(service.frames_url("igtl")) as sender:
        sender.send(Mark(arrival=0, what="case"))
        sender.send(TARGETS)
        with streaming(sender.send, HOLD.events(3600, start=1)):
            yield


@contextmanager
def health_of(service):
    """Gives a function that waits until a device's account meets a condition."""
    with open_receiver(service.results_url("zmq")) as receiver:
        yield lambda name, condition: first(
            receiver,
            "health",
            lambda health: name in health["devices"] and condition(health["devices"][name]),
        )


def test_slicer_sets_targets_mri_and_marks_with_standard_messages(service):
    def say(command):
        slicer.send(igtl.string("SonogradeCommand", command, metadata={"MRMLNodeName": "Text"}))

    with Peer.connect(service.igtl_port) as slicer, scanning(service):
        slicer.send(igtl.status(metadata={"dummy": "dummy"}))
        slicer.until_result("grade", lambda grade: grade["status"] == "filling")
        slicer.send(igtl.points(["Läsion"], [(0, 15, 0)], ["Selected"], metadata={"Status": "OK"}))
        say("mri Läsion low")
        grade = slicer.until_result("grade", lambda grade: "combined_grade" in grade)
        assert (grade["target"], grade["combined_grade"], grade["simulated"]) == ("Läsion", "benign", True)
        shown = slicer.until("SonogradeTargets", lambda points: grade["grade"] in points.names[0])
        assert shown.header_version == 2 and shown.names[0].endswith("[simulated]")
        slicer.send(shown.pack())  # an echo must not rename the target
        say("core Läsion")
        slicer.until_result("grade", lambda grade: "pre_core" in grade and grade["target"] == "Läsion")


@pytest.mark.parametrize("version", [1, 2])
def test_a_case_mark_clears_slicers_points(service, version):
    options = {"metadata": {"MRMLNodeName": "F"}} if version == 2 else {}
    with Peer.connect(service.igtl_port) as slicer:
        slicer.send(igtl.points(["last patient"], [(0, 15, 0)], **options))
        slicer.until(
            "SonogradeTargets", lambda points: "last patient" in "".join(igtl.visible_labels(points))
        )
        slicer.send(igtl.string("SonogradeCommand", "case", **options))
        cleared = slicer.until("SonogradeTargets", lambda points: not igtl.visible_labels(points))
        assert cleared.header_version == version


def test_pyigtls_client_sends_frames_and_targets_and_reads_the_results(service):
    def graded():
        state = client.wait_for_message("Sonograde", 60)
        return any(result.get("grade") and result["target"] == "py" for result in igtl.results_in(state))

    client = pyigtl.OpenIGTLinkClient("127.0.0.1", service.igtl_port)
    try:
        client.send_message(pyigtl.PointMessage([(0, 15, 0)], ["py"], device_name="F"))
        frames = (
            pyigtl.ImageMessage(pixels[None], None, None, 1 + time, "RF")
            for time, pixels in HOLD.frames(3600)
        )
        with streaming(lambda frame: client.send_message(frame, wait=False), frames, rate_hz=30):
            wait_for(graded)
            wait_for(lambda: client.wait_for_message("SonogradeRF", 60).image.any())
    finally:
        client.stop()


def test_pyigtls_server_is_a_source(service, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # it would take over Ctrl-C
    server = pyigtl.OpenIGTLinkServer(service.source_port, local_server=True)
    try:
        for time in range(1, 21):
            server.send_message(
                pyigtl.ImageMessage(np.ones((1, 4, 6), "u1"), None, None, time, "FromServer"), False
            )
        with health_of(service) as account:
            account("FromServer", lambda device: device["received"] == 20)
        assert server.get_latest_messages() == []
    finally:
        server.stop()


def test_the_sender_in_the_docs_gets_a_grade(service, tmp_path):
    times, frames = zip(*HOLD.frames(5.5), strict=True)
    np.savez(tmp_path / "hold.npz", frames=frames, times=np.add(times, 9000))
    addresses = [f"tcp://127.0.0.1:{port}" for port in (service.frames_port, service.results_port)]
    # Five times as fast, and on the axis of this narrow fan.
    script = (
        examples("zeromq", "python")[0]
        .replace("[2, 15, 0]", "[0, 15, 0]")
        .replace("start + seconds - time.monotonic()", "0.01")
    )
    command = [sys.executable, "-c", script, tmp_path / "hold.npz", *addresses]
    assert subprocess.check_output(command, text=True, timeout=120).startswith("left apex ok ")


@pytest.fixture(scope="module")
def cpp(tmp_path_factory):
    """Debian's example clients of the reference library, compiled."""
    if not (EXAMPLES.is_dir() and shutil.which("g++")):
        missing("needs g++ and Debian's openigtlink-examples and libopenigtlink-dev")
    folder = tmp_path_factory.mktemp("cpp")
    for name in ("ImagerClient", "TrackerClient", "TrackerClient2", "PointClient", "ReceiveClient"):
        (source,) = EXAMPLES.glob(f"*/{name}.cxx")
        options = ["-w", "-I/usr/include/openigtlink", "-lOpenIGTLink", "-o", folder / name]
        subprocess.run(["g++", source, *options], check=True)
    return folder


@contextmanager
def running(program, service, *arguments):
    command = [program, "127.0.0.1", str(service.igtl_port), *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_reference_librarys_clients_send_images_poses_and_points(service, cpp):
    with health_of(service) as account:
        with running(cpp / "ImagerClient", service, "200", EXAMPLES / "Imager/img") as imager:
            imager.communicate()
        account("ImagerClient", lambda device: device["dropped"] == {"unknown_device": 100})
        received = 0
        for tracker in ("TrackerClient", "TrackerClient2"):
            with running(cpp / tracker, service, "100"):
                health = account("Tracker", lambda device, least=received + 25: device["received"] > least)
            device = health.fields["devices"]["Tracker"]
            assert list(device["dropped"]) == ["unknown_device"]
            received = device["received"]
    with Peer.connect(service.igtl_port) as viewer, running(cpp / "PointClient", service):
        shown = viewer.until("SonogradeTargets", lambda points: len(points.names) == 3)
    assert shown.names[2].startswith("POINT_2: ") and shown.positions[2] == (70, 80, 90)


def test_the_reference_librarys_receiver_accepts_every_output(service, cpp):
    # It prints a message's content only if the CRC is right.
    wanted = {"SonogradeBMode", "SonogradeRF", '"status":"ok"', "/20) [simulated]", "The model is simulated"}
    with scanning(service), running(cpp / "ReceiveClient", service) as receiver:
        for line in receiver.stderr:
            if not (wanted := {words for words in wanted if words not in line}):
                break
    assert not wanted
