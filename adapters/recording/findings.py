"""A recording's record of findings.

A recording of format version 1 has none. It holds the readings and the marks, and those are given to the
same record that the engine keeps, so that one rule serves old and new alike.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import takewhile

from sonograde.adapters.recording.entries import Checkpoint, Entry, NextCase, Opening
from sonograde.adapters.recording.reader import Recording
from sonograde.streamer.events import Event, Frame, Mark, Point, Resume, Target, TargetEdit
from sonograde.streamer.findings import FindingsRecord
from sonograde.streamer.results import BolusStatus, Findings, Grade, Perfusion, PlacedTarget, Scene
from sonograde.streamer.settings import Settings
from sonograde.streamer.targets import RefusedError, TargetBook

_LONGEST_CASE_S = 1e8
_FAR_AWAY = (0.0, 0.0, 1e4)


class WallClock:
    """The time of day as a recording is read. The events' own clock may start again at a restart."""

    def __init__(self, opening: Opening) -> None:
        self.now = self._started = opening.started
        self._origin = opening.arrival

    def follow(self, entry: Entry) -> None:
        if isinstance(entry, Resume):
            self._origin += entry.arrival - entry.last_arrival - entry.down_s
        if isinstance(entry, Event):
            elapsed_s = min(max(entry.arrival - self._origin, 0), _LONGEST_CASE_S)
            self.now = self._started + timedelta(seconds=elapsed_s)


@dataclass(frozen=True)
class CaseRecord:
    findings: Findings
    marked_at: dict[int, datetime]
    """When each core's mark came, by the core's id."""


def read_record(recording: Recording, with_holds: bool = True) -> CaseRecord:
    """The record as it last stood. Without `with_holds`, an old recording's frames are not read, which is
    far quicker, and its cores' holds must not be used."""
    if recording.opening.format_version == 1:
        entries = _derived(recording, with_holds)
    else:  # a checkpoint repeats the record, and outlives damage and a full disk
        entries = _within_case(recording, Mark, Resume, Findings, Checkpoint)
    clock, findings = WallClock(recording.opening), Findings(case=recording.opening.case)
    marked_at: dict[int, datetime] = {}
    for entry in entries:
        clock.follow(entry)
        if isinstance(entry, Findings | Checkpoint):
            findings = entry if isinstance(entry, Findings) else entry.snapshot.findings
            marked_at = {core.id: clock.now for core in findings.cores} | marked_at
    return CaseRecord(findings, marked_at)


def _within_case(recording: Recording, *kinds: type) -> Iterator[Entry]:
    return takewhile(lambda entry: not isinstance(entry, NextCase), recording.entries(NextCase, *kinds))


def _derived(recording: Recording, with_holds: bool) -> Iterator[Entry]:
    """Each mark and the record after it, and then the record at the end."""
    record, case, arrival = FindingsRecord(recording.site), recording.opening.case, 0.0
    scenes, boluses = _Identities(), _BolusNumbers()
    firings = _FiringDetector(recording.site) if with_holds and recording.site.rf else None
    targets: dict[str, PlacedTarget] = {}
    for entry in _within_case(recording, Scene, Mark, *([Frame, Grade, Perfusion] if with_holds else [])):
        match entry:
            case Frame():
                arrival = entry.arrival
                if firings:
                    firings.take(entry)
            case Scene():
                record.follow(scenes.identify(entry))
            case Mark(what="core"):
                with suppress(RefusedError):
                    record.mark(entry)
                yield from (entry, record.findings(case))
            case Grade() if entry.target in targets:
                grade = replace(
                    entry, firing_time=firings.time if firings else None, last=None, pre_core=None
                )
                after_contrast = "after_contrast" in (entry.flags or ())
                record.take_grade(grade, targets[entry.target], arrival, after_contrast)
            case Perfusion() if entry.target in targets:
                record.take_perfusion(boluses.number(entry), targets[entry.target])
        if isinstance(entry, Scene | Mark):
            targets = {target.name: target for target in record.targets}
    yield record.findings(case)


class _Identities:
    """Gives an old scene's targets their ids, by taking each scene for a list."""

    def __init__(self) -> None:
        self._book = TargetBook(registration=None)
        self._positions: dict[str, Point] = {}

    def identify(self, scene: Scene) -> tuple[PlacedTarget, ...]:
        self._positions |= {each.name: each.position_mm for each in scene.targets if each.position_mm}
        with suppress(RefusedError):
            self._book.replace_all(
                tuple(
                    Target(
                        each.name, self._positions.get(each.name, _FAR_AWAY), each.mri, each.needle_angle_deg
                    )
                    for each in scene.targets
                )
            )
        unplaced = {each.name for each in scene.targets if each.position_mm is None}
        return tuple(
            replace(each, position_mm=None) if each.name in unplaced else each for each in self._book.placed
        )


class _BolusNumbers:
    """Numbers old contrast readings. A new bolus shows in the progress of its readings falling back."""

    _SETBACK = 0.1
    """Targets are read in turns, so their progress differs a little within one bolus."""

    def __init__(self) -> None:
        self._number, self._progress = 1, 0.0
        self._finals: dict[float | None, int] = {}

    def number(self, reading: Perfusion) -> Perfusion:
        if reading.parameters and not reading.final:
            self._number += reading.progress < self._progress - self._SETBACK
            self._progress = reading.progress
        number = self._finals.setdefault(reading.time, self._number) if reading.final else self._number
        return replace(
            reading, bolus=BolusStatus(state="complete" if reading.final else "running", number=number)
        )


class _FiringDetector:
    """Finds the firings that old grades do not tell of, by showing the frames to today's RF stream."""

    def __init__(self, site: Settings) -> None:
        from sonograde.streamer.engine import Engine  # its kernels are slow to import

        assert site.rf
        untracked = site.rf.model_copy(update={"pose": None, "calibration": None})
        self._engine = Engine(Settings(rf=untracked), {}, contain_faults=True)
        self._has_target = False
        self.time: float | None = None

    def take(self, frame: Frame) -> None:
        if not self._has_target:  # a target out of the plane is told of firings, and costs nothing
            self._engine.push(TargetEdit(arrival=frame.arrival, name="firings", position_mm=_FAR_AWAY))
            self._has_target = True
        for result in self._engine.push(frame):
            if isinstance(result, Grade) and result.firing_time is not None:
                self.time = result.firing_time
