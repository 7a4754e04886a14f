"""The real service, recording."""

import random
import time
from itertools import islice

import psutil
import pytest

from sonograde.adapters.links.client import open_receiver, open_sender
from sonograde.adapters.recording.check import check_recording
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import site_text
from sonograde.streamer.events import Frame, Target, Targets
from sonograde.streamer.results import Grade, Health, Map
from sonograde.tools.harness.local_service import LocalService
from sonograde.tools.simulator.rf import Hold
from sonograde.tools.simulator.rf_patient import RfPatient
from support.commands import run
from support.recordings import SMALL, retrained
from support.service import wait_for

pytestmark = pytest.mark.seconds(20)


def site_in(folder, **changes):
    return SMALL.site(folder / "recordings").model_copy(update={"reserve_gb": 0} | changes)


def received(receiver, matches):
    """Reads without pausing, or the sender would be silent for long enough to end the hold."""
    return next(got for got in receiver.results(60) if matches(got.fields))


def test_a_loaded_procedure_passes_the_check_and_fails_it_with_a_retrained_model(tmp_path):
    site = site_in(tmp_path)
    events = list(SMALL.events(1000))
    frames = sum(isinstance(event, Frame) for event in events)
    with (
        LocalService(tmp_path, site_text(site)) as service,
        open_receiver(service.results_url("zmq")) as receiver,
        open_sender(service.frames_url("zmq")) as sender,
    ):
        # As fast as the engine takes them, which leaves no time for most maps.
        for number, event in enumerate(events):
            sender.send(event)
            if number % 40 == 39 and isinstance(event, Frame) and event.device == "RF":
                received(receiver, lambda fields, sent=event: fields.get("time", 0) >= sent.time)
        received(
            receiver,
            lambda fields: sum(each["received"] for each in fields.get("devices", {}).values()) >= frames,
        )
    (path,) = site.recordings.iterdir()
    recording = Recording(path)
    results = list(recording.results())
    health = [result for result in results if isinstance(result, Health)][-1]
    assert recording.losses == []
    assert 0 < health.streams["rf"].maps_made < health.devices["RF"].used / 2
    assert any(isinstance(result, Grade) and result.status == "ok" for result in results)
    assert {result.name[:3] for result in results if isinstance(result, Map)} == {"rf.", "dce"}

    passed = run("analyze", path, "--check").stderr
    assert "Check passed" in passed
    assert "unverifiable" not in passed
    other = site_in(tmp_path, rf=site.rf.model_copy(update={"model": retrained(tmp_path / "new").path}))
    (tmp_path / "other.toml").write_text(site_text(other))
    failed = run("analyze", path, "--check", "--site", tmp_path / "other.toml", status=1).stderr
    assert "Check failed" in failed
    assert "score" in failed


@pytest.mark.parametrize("seed", [0, 1])
def test_a_killed_service_leaves_a_file_that_opens_with_all_but_its_last_moments(tmp_path, seed):
    """The file is watched, not the clock, so that a busy machine cannot fail this."""
    chance = random.Random(seed)
    site = site_in(tmp_path, dce=None)
    frames = Hold(RfPatient(1), SMALL.rf).events(3000, 1000)
    with (
        LocalService(tmp_path, site_text(site)) as service,
        open_receiver(service.results_url("zmq")) as receiver,
        open_sender(service.frames_url("zmq")) as sender,
    ):
        sender.send(Targets(arrival=0, targets=(Target("A", (0, 20, 0)),)))
        for frame in islice(frames, safe := chance.randrange(20, 120)):
            sender.send(frame)
        received(receiver, lambda fields: fields.get("time", 0) >= frame.time)
        health = received(receiver, lambda fields: fields.get("recording", {}).get("written_bytes")).fields
        path = site.recordings / health["recording"]["file"]
        wait_for(lambda: Recording(path).frame_count == safe)  # unprompted by any later frame
        kill_at = time.monotonic() + chance.uniform(0.1, 0.7)
        while time.monotonic() < kill_at:
            sender.send(next(frames))
            time.sleep(0.002)
        service.process.kill()
    recording = Recording(path)
    numbers = [round(20 * (event.time - 1000)) for event in recording.events() if isinstance(event, Frame)]
    assert numbers == list(range(max(len(numbers), safe)))
    assert [loss.cause for loss in recording.losses] == ["cut"]
    assert check_recording(recording).passed


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs a limit on another process's files")
def test_a_disk_that_refuses_data_shows_in_health_costs_no_grade_and_is_used_again(tmp_path):
    site = site_in(tmp_path, dce=None)
    frames = Hold(RfPatient(1), SMALL.rf, drift_mm=0).events(3000, 1000)

    def stream_until(matches):
        def send_one():
            sender.send(next(frames))
            return any(matches(got.fields) for got in receiver.results(0.02))

        wait_for(send_one)

    with (
        LocalService(tmp_path, site_text(site)) as service,
        open_receiver(service.results_url("zmq")) as receiver,
        open_sender(service.frames_url("zmq")) as sender,
    ):
        process = psutil.Process(service.process.pid)
        limits = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (1 << 20, limits[1]))
        sender.send(Targets(arrival=0, targets=(Target("A", (0, 20, 0)),)))
        stream_until(
            lambda fields: any("Recording has stopped" in text for text in fields.get("problems", ()))
        )
        stream_until(lambda fields: fields.get("status") == "ok")
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
        stream_until(lambda fields: fields.get("recording", {}).get("state") == "recording")
    outcome = check_recording(Recording(*site.recordings.iterdir()))
    assert outcome.passed, outcome.summary()
    assert outcome.unverifiable
    assert {loss.cause for loss in outcome.losses} == {"disk_error"}
