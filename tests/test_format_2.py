"""A recording of format version 2, which every later release must open. It is never made again."""

from pathlib import Path

from sonograde.adapters.files.case_record import read_record
from sonograde.adapters.recording.entries import Gap
from sonograde.adapters.recording.reader import Recording
from sonograde.streamer.engine import Engine
from sonograde.streamer.results import Findings
from sonograde.tools.offline import run_offline

FOLDER = Path(__file__).parent / "fixtures" / "format-2"


def summary(findings):
    return findings.case, [(core.target.name, core.target.mri, core.hold.grade) for core in findings.cores]


def test_the_recording_opens_whole():
    recording = Recording(FOLDER / "case.mcap")
    kinds = {type(entry).__name__ for entry in recording.entries()}
    assert (recording.opening.format_version, recording.losses) == (2, [])
    assert kinds >= {"CaseNumber", "Checkpoint", "CoreEdit", "Findings", "Resume", "Closing"}
    assert [gap.cause for gap in recording.entries(Gap)] == ["no_tissue"]
    assert summary(read_record(recording).findings) == (2, [("T1", "low", "benign")])


def test_a_replay_goes_on_from_the_restart_with_the_same_core():
    recording = Recording(FOLDER / "case.mcap")
    results = run_offline(Engine(recording.site, recording.folders), recording.events())
    *_, last = (each for each in results if isinstance(each, Findings))
    assert summary(last) == (2, [("T1", "low", "benign")])
