import os
import shutil
import threading
from errno import ENOSPC
from types import SimpleNamespace

import numpy as np
import pytest

from sonograde.adapters.recording import mcap_file, writer
from sonograde.adapters.recording.mcap_file import McapFile
from sonograde.adapters.recording.reader import Recording
from sonograde.models.errors import InputError
from sonograde.streamer.events import Frame, Mark, Pose, Target, Targets
from sonograde.streamer.results import Grade
from support.recordings import flushed, numbered_frame
from support.service import wait_for

TARGETS = Targets(arrival=0, targets=(Target("A", (0, 20, 0)),))
CORE = Mark(arrival=0, what="core", target="A")
REGISTRATION = Pose(arrival=0, device="MRToUS", time=0, matrix=np.eye(4))


@pytest.fixture
def disk(monkeypatch):
    """Writes wait while `running` is clear, and the free space is what the test says."""
    disk = SimpleNamespace(running=threading.Event(), free=10**12)
    disk.running.set()
    write = McapFile._write
    monkeypatch.setattr(McapFile, "_write", lambda *arguments: disk.running.wait() and write(*arguments))
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: disk)
    monkeypatch.setattr(writer, "QUEUE_BYTES", 1 << 20)
    yield disk
    disk.running.set()


def give(recorder, numbers, shape=(32, 64)):
    for number in numbers:
        grade = Grade(target="A", time=number, status="filling")
        recorder.took(numbered_frame(number, shape), [grade])


def opened(folder):
    (path,) = folder.iterdir()
    recording = Recording(path)
    events = list(recording.events())
    frames = [event.index for event in events if isinstance(event, Frame)]
    return recording, frames, [event for event in events if not isinstance(event, Frame)]


def test_a_slow_disk_sheds_frames_but_no_grade_and_then_resumes(start, folder, disk):
    recorder = start()
    disk.running.clear()
    give(recorder, range(30), (64, 512))
    health = recorder.health()
    assert (health.state, "too slow" in health.reason) == ("shedding", True)
    disk.running.set()
    wait_for(lambda: recorder.health().reason is None)
    give(recorder, range(30, 35))
    recorder.close(30)
    recording, frames, _ = opened(folder)
    assert 0 < health.shed < 30
    assert frames == [*range(30 - health.shed), *range(30, 35)]
    assert [(loss.cause, loss.count) for loss in recording.losses] == [("slow_disk", health.shed)]
    assert [grade.time for grade in recording.results()] == list(range(35))


def test_a_blocked_disk_keeps_memory_bounded_and_targets_and_marks_survive(start, folder, disk):
    recorder = start(registration="MRToUS")
    disk.running.clear()
    give(recorder, range(2000))
    for _ in range(15_000):  # a sender that repeats itself
        recorder.took(TARGETS, [])
        recorder.took(REGISTRATION, [])
    recorder.took(CORE, [])
    give(recorder, range(2000, 4000))
    assert len(recorder._writer._queue) + len(recorder._writer._overflow) < 200
    shed = recorder.health().shed
    disk.running.set()
    recorder.close(30)
    recording, frames, others = opened(folder)
    assert [type(event) for event in others] == [Targets, Pose, Mark]
    assert len(frames) + len(others) + shed == 4000 + 30_001
    assert sum(loss.count for loss in recording.losses) == shed


def test_closing_does_not_wait_for_a_blocked_disk(start, folder, disk, caplog):
    recorder = start()
    flushed(recorder, lambda: give(recorder, [0]))
    disk.running.clear()
    give(recorder, [1])
    recorder.close(0.1)
    assert "did not take the end of the recording" in caplog.text
    recording, frames, _ = opened(folder)
    assert (frames, recording.losses[0].cause) == ([0], "cut")


def test_a_disk_that_falls_behind_is_reported_before_anything_is_lost(start, disk, monkeypatch):
    monkeypatch.setattr(writer, "_LATE_S", 0.01)
    recorder = start()
    disk.running.clear()
    give(recorder, [0])
    assert "falling behind" in wait_for(lambda: recorder.health().reason)
    assert (recorder.health().state, recorder.health().shed) == ("recording", 0)


def test_recording_stops_at_the_reserve_and_resumes_in_the_same_file(start, folder, disk):
    recorder = start(reserve_gb=2)
    flushed(recorder, lambda: give(recorder, [0]))
    disk.free = 1.9e9
    wait_for(lambda: recorder.health().state == "stopped")
    assert "reserve of 2 GB" in recorder.health().reason
    give(recorder, range(1, 20))
    recorder.took(CORE, [])
    give(recorder, range(20, 40))
    wait_for(lambda: recorder.health().shed == 39 and opened(folder)[2] == [CORE])
    disk.free = 3e9
    wait_for(lambda: recorder.health().state == "recording")
    give(recorder, [40])
    recorder.close(30)
    recording, frames, others = opened(folder)
    assert (frames, others) == ([0, 40], [CORE])
    assert {loss.cause for loss in recording.losses} == {"full_disk"}
    assert sum(loss.count for loss in recording.losses) == 39


def test_a_case_that_begins_below_the_reserve_gets_a_file_for_its_targets_and_marks(
    start, folder, disk, caplog
):
    disk.free = 1e9
    recorder = start(reserve_gb=2)
    assert "will not hold a procedure" in caplog.text
    assert recorder.health().state == "stopped"
    recorder.took(TARGETS, [])
    give(recorder, range(5))
    recorder.took(CORE, [])
    wait_for(lambda: recorder.health().shed == 5 and recorder.health().written_bytes)
    wait_for(lambda: opened(folder)[1:] == ([], [TARGETS, CORE]))
    disk.free = 3e9
    wait_for(lambda: recorder.health().state == "recording")
    give(recorder, [5])
    recorder.close(30)
    assert opened(folder)[1:] == ([5], [TARGETS, CORE])


def no_space(*_):
    raise OSError(ENOSPC, "No space left on device")


def test_a_disk_too_full_for_even_an_empty_file_does_not_stop_start_up(start, folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(mcap_file, "_owner_only", no_space)
        recorder = start()
        recorder.took(TARGETS, [])
        wait_for(lambda: recorder.health().state == "stopped")
    give(recorder, [0])
    recorder.close(30)
    assert opened(folder)[1:] == ([0], [TARGETS])


def test_a_case_of_which_the_disk_took_nothing_is_logged_as_lost(start, folder, monkeypatch, caplog):
    monkeypatch.setattr(McapFile, "_write", no_space)
    recorder = start()
    give(recorder, [0])
    recorder.close(30)
    assert "A case was not recorded" in caplog.text and "can be opened" not in caplog.text
    assert list(folder.iterdir()) == []


def test_a_disk_with_room_gets_no_warning(start, disk, caplog):
    start()
    assert caplog.text == ""


def test_a_write_that_the_system_refuses_leaves_a_sound_file_and_resumes(start, folder):
    resource = pytest.importorskip("resource")
    recorder = start()
    flushed(recorder, lambda: give(recorder, [0], (512, 1024)))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 19, limits[1]))
    try:
        give(recorder, [1], (512, 1024))
        wait_for(lambda: recorder.health().state == "stopped")
        recorder.took(CORE, [])
        wait_for(lambda: opened(folder)[2] == [CORE])
        assert recorder.health().state == "stopped"  # although the mark still fitted
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    give(recorder, [2], (512, 1024))
    wait_for(lambda: recorder.health().state == "recording")
    recorder.close(30)
    recording, frames, others = opened(folder)
    assert (frames, others) == ([0, 2], [CORE])
    assert [(loss.cause, loss.count) for loss in recording.losses] == [("disk_error", 1)]


def test_a_folder_that_cannot_be_made_stops_start_up(start, folder):
    folder.write_text("a file is in the way")
    with pytest.raises(InputError, match=r"Cannot record to .* Set `recordings`"):
        start()


def test_what_is_written_is_soon_synced_and_a_slow_sync_holds_up_no_write(start, folder, monkeypatch):
    synced, go_on = [], threading.Event()
    monkeypatch.setattr(writer, "SYNC_S", 0.01)
    monkeypatch.setattr(os, "fsync", lambda file: (synced.append(os.fstat(file.fileno())), go_on.wait(60)))
    recorder = start()
    give(recorder, range(3))
    wait_for(lambda: synced)
    flushed(recorder, lambda: give(recorder, range(3, 6)))
    recorder.close(30)
    go_on.set()
    (whole,) = (path.stat() for path in folder.iterdir())
    wait_for(lambda: any((each.st_ino, each.st_size) == (whole.st_ino, whole.st_size) for each in synced))
    assert opened(folder)[1] == list(range(6))
