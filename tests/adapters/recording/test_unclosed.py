import os
import socket
import time

import pytest
from mcap.reader import make_reader

from sonograde.adapters.recording import chunks, unclosed
from sonograde.adapters.recording.mcap_file import McapFile
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.recording.recorder import Recorder
from sonograde.adapters.site import Site
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import End, Mark, Resume, Target, TargetEdit, Targets
from sonograde.streamer.results import Scene
from support.recordings import flushed, numbered_frame
from support.room import SCANNER


class Run:
    """One run of a service, without its sockets and threads."""

    def __init__(self, folder, **settings):
        site = Site(recordings=folder, reserve_gb=0, rf=SCANNER.settings(), **settings)
        self.engine = Engine(site, {})
        self.recorder = Recorder(site, {}, self.engine)
        self.resumed = self.recorder.resuming()
        self.results = [result for event in self.resumed for result in self.push(event)]

    def push(self, event):
        case, results = self.engine.case, self.engine.push(event)
        self.recorder.took(event, results, self.engine.carry_over() if self.engine.case != case else None)
        return results

    def write(self, event):
        flushed(self.recorder, lambda: self.push(event))

    def names(self):
        self.recorder.close(30)
        scenes = [result for result in self.results if isinstance(result, Scene)]
        return [target.name for target in scenes[-1].targets] if scenes else None


def killed(folder, **settings):
    """The file that a kill would leave, after a list and two edits. Returns it, and its size after each."""
    run, sizes = Run(folder, **settings), []
    edits = [TargetEdit(arrival=1, name=name, position_mm=(0, 9, 0)) for name in "BC"]
    for event in [Targets(arrival=0, targets=(Target("A", (0, 20, 0)),)), *edits]:
        run.write(event)
        sizes.append(run.recorder.health().written_bytes)
    path = folder / run.recorder.health().file
    left = path.read_bytes()[: sizes[-1]]
    run.recorder.close(30)
    path.write_bytes(left)
    return path, sizes


def test_a_file_cut_anywhere_goes_on_from_its_last_whole_write_and_ends_whole(folder):
    path, sizes = killed(folder)
    whole = path.read_bytes()
    for size in (sizes[2], sizes[2] - 1, sizes[2] - 500, sizes[1] + 20, sizes[1]):
        path.write_bytes(whole[:size])
        assert Run(folder).names() == (["A", "B", "C"] if size > sizes[2] - 10 else ["A", "B"])
        recording = Recording(path)
        assert len(list(recording.entries(Resume))) == 1
        assert (recording.losses, list(folder.iterdir())) == ([], [path])
        with path.open("rb") as file:
            assert (
                len(list(make_reader(file, validate_crcs=True).iter_messages(topics=["/events/resume"]))) == 1
            )
    assert Run(folder).names() is None  # it has been closed now


def test_only_the_end_of_a_large_file_is_read(folder, monkeypatch):
    run = Run(folder)
    run.push(Targets(arrival=0, targets=(Target("A", (0, 20, 0)),)))
    for number in range(0, 1200, 20):  # a frame a second, of a device that nothing judges
        run.push(numbered_frame(number, (256, 512), "Other"))
    monkeypatch.setattr(McapFile, "_summary", lambda _: b"")
    monkeypatch.setattr(
        "sonograde.adapters.recording.case_file.CaseFile.close", lambda self, _: self._file.close()
    )
    run.recorder.close(30)
    (path,) = folder.iterdir()
    starts, find = [], chunks.find
    monkeypatch.setattr(unclosed, "_FIRST_TAIL_BYTES", 1 << 20)
    monkeypatch.setattr(chunks, "find", lambda file, at=0: (starts.append(at), find(file, at))[1])
    size = path.stat().st_size
    assert Run(folder).names() == ["A"]
    assert starts[0] == 0 and min(starts[1:]) > size / 2  # the first is for the opening


@pytest.mark.parametrize("age_s", [590, 610, -3600])
def test_only_a_case_under_ten_minutes_old_is_resumed(folder, monkeypatch, age_s):
    path, _ = killed(folder)
    before, later = path.read_bytes(), time.time() + age_s
    os.utime(path, (later, later))  # as a copy would: the entries' own times count
    monkeypatch.setattr(time, "time", lambda: later)
    run = Run(folder)
    assert run.names() == (["A", "B", "C"] if age_s == 590 else None)
    assert age_s == 590 or path.read_bytes() == before


@pytest.mark.parametrize("other", ["scanner", "machine", "settings", "later case"])
def test_a_case_that_may_be_another_patients_is_not_resumed(folder, monkeypatch, other):
    path, _ = killed(folder)
    settings = {"scanner": {"scanner": "room-3"}, "settings": {"registration": "MRToUS"}}.get(other, {})
    if other == "machine":
        monkeypatch.setattr(socket, "gethostname", lambda: "next door")
    if other == "later case":
        os.utime(path, (time.time() - 5,) * 2)
        between = Run(folder, registration="MRToUS")
        between.push(Mark(arrival=0, what="bolus"))
        between.push(End(arrival=1))
        between.recorder.close(30)
    assert Run(folder, **settings).names() is None


def test_a_case_that_ended_on_a_full_disk_is_not_resumed(folder, monkeypatch):
    run = Run(folder)
    run.write(Targets(arrival=0, targets=(Target("A", (0, 20, 0)),)))
    with monkeypatch.context() as patch:
        patch.setattr(McapFile, "_write", lambda *_: os.write(-1, b""))
        run.push(Mark(arrival=1, what="case"))
        run.recorder.close(30)
    assert Run(folder).names() is None


def test_a_start_that_fails_leaves_the_case_for_the_next(folder):
    killed(folder)
    site = Site(recordings=folder, reserve_gb=0, rf=SCANNER.settings())
    Recorder(site, {}, Engine(site, {})).close(30)
    assert Run(folder).names() == ["A", "B", "C"]


def test_a_file_that_is_no_recording_does_not_stop_start_up(folder, caplog):
    folder.mkdir()
    (folder / "odd.mcap").write_bytes(b"\x89MCAP0\r\n and no more")
    assert Run(folder).names() is None
    assert "cannot be resumed" in caplog.text
