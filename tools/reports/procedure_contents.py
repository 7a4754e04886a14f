"""Collects what a procedure's report shows from its recording: findings, maps, places, marks and problems."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import get_args

from sonograde.adapters.export.record import SpatialRecord
from sonograde.adapters.recording.entries import Entry
from sonograde.adapters.recording.findings import WallClock, read_record
from sonograde.adapters.recording.reader import Recording
from sonograde.models.folder import ModelFolder
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.streamer.events import (
    CoreEdit,
    Event,
    Frame,
    LinkChange,
    Mark,
    ModelChange,
    Resume,
    Tick,
)
from sonograde.streamer.results import Curve, Findings, Grade, Guide, Health, Map, Perfusion, Result

_MAX_NOTES = 200
"""A report lists at most this many marks, and this many warnings."""
_SAME_MOMENT_S = 3.0
"""A contrast map belongs to a reading if their times differ by less than this."""
_MAP_DELAY = timedelta(seconds=10)
"""A map is recorded within this time of the readings that go with it."""
_SHOWN = ("rf.bmode", "rf.malignancy", "dce.picture", "dce.malignancy", "dce.pi")


@dataclass
class RecordedReading:
    """One reading of the findings as it was recorded, with its time of day and its maps."""

    reading: Grade | Perfusion
    clock: datetime
    maps: dict[str, Map] = field(default_factory=dict)

    @property
    def curve(self) -> Curve | None:
        return self.reading.curve if isinstance(self.reading, Perfusion) else None


class ProcedureContents:
    """Reads a recording, and keeps only what the report needs."""

    def __init__(self, recording: Recording) -> None:
        case = read_record(recording)
        self.findings, self.marked_at, self.label = case.findings, case.marked_at, case.label
        self.record = SpatialRecord(recording.site, recording.methods)
        self.started = self.ended = recording.opening.started
        self.models: list[tuple[datetime, ModelFolder]] = [
            (self.started, folder) for folder in recording.folders.values()
        ]
        self.marks: list[tuple[datetime, Mark | CoreEdit]] = []
        self.restarts: list[tuple[datetime, float]] = []
        """When the case was resumed, and after how many seconds."""
        self.warnings: dict[str, datetime] = {}
        """Each warning, with the time when it first showed."""
        self.frames: Counter[str] = Counter()
        self.dropped: dict[str, Counter[str]] = {}
        """The number of dropped frames, by device and reason."""
        self._clock = WallClock(recording.opening)
        self._window_s = WINDOW / recording.site.rf.frame_rate_hz if recording.site.rf else 0.0
        self._wanted = {_identity(reading) for reading in _readings(self.findings)}
        self._moments: dict[Hashable, RecordedReading] = {}
        self._newest_maps: dict[str, Map] = {}
        # The service counts from its start, so what an earlier case dropped is taken off.
        self._dropped_before: dict[str, Counter[str]] | None = {} if recording.opening.case == 1 else None
        for entry in recording.within_case(*get_args(Event), Result):
            self._take(entry)
        self.record.take(self.findings)  # which a checkpoint may have saved from damage

    def moment(self, reading: Grade | Perfusion) -> RecordedReading | None:
        """Return the recorded form of a reading, or None if it fell into a gap of the recording."""
        return self._moments.get(_identity(reading))

    def _take(self, entry: Entry) -> None:
        self._clock.follow(entry)
        now = self._clock.now
        if isinstance(entry, Event) and not isinstance(entry, Tick | LinkChange):
            self.ended = max(self.ended, now)
        if isinstance(entry, Event):
            self.record.follow(entry)
        elif isinstance(entry, Result):
            self.record.take(entry)
        if isinstance(entry, Guide):  # a core with no target has this reading
            entry = entry.grade
        match entry:
            case Frame():
                self.frames[entry.device] += 1
            case Mark() | CoreEdit() if len(self.marks) < _MAX_NOTES:
                self.marks.append((now, entry))
            case Resume():
                self.restarts.append((now, entry.down_s))
                self._newest_maps, self._dropped_before = {}, {}
            case ModelChange():
                self.models.append((now, entry.folder))
            case Grade() | Perfusion():
                if (key := _identity(entry)) in self._wanted and key not in self._moments:
                    self._moments[key] = RecordedReading(entry, now)
                    for each in self._newest_maps.values():
                        self._attach_map(each, self._moments[key])
            case Map(blank=None | False) if entry.name in _SHOWN:
                self._newest_maps[entry.name] = entry
                for moment in self._moments.values():
                    if now - moment.clock < _MAP_DELAY:
                        self._attach_map(entry, moment)
            case Health():
                self._take_health(entry)

    def _attach_map(self, new: Map, moment: RecordedReading) -> None:
        """Give a map to a reading if it is of the same window or bolus. A final map is never replaced."""
        age_s = (moment.reading.time or 0) - new.time
        if isinstance(moment.reading, Grade):
            fits = new.name.startswith("rf.") and 0 <= age_s < self._window_s
        else:
            fits = new.name.startswith("dce.") and abs(age_s) < _SAME_MOMENT_S
        if fits and not (new.name in moment.maps and moment.maps[new.name].final):
            moment.maps[new.name] = new

    def _take_health(self, health: Health) -> None:
        totals = {name: Counter(device.dropped) for name, device in health.devices.items()}
        before = totals if self._dropped_before is None else self._dropped_before
        for name, total in totals.items():
            if new := total - before.get(name, Counter()):
                self.dropped[name] = self.dropped.get(name, Counter()) + new
        self._dropped_before = totals
        silences = {each.reason for each in health.streams.values() if each.status == "no_signal"}
        for problem in health.problems:
            if problem not in silences:
                self._warn(problem)
            elif self.frames:  # a silent stream is normal before the first frame
                self._warn("Frames stopped for the first time, as they do when the scanner is frozen.")

    def _warn(self, text: str) -> None:
        if len(self.warnings) < _MAX_NOTES:
            self.warnings.setdefault(text, self._clock.now)


def _readings(findings: Findings) -> list[Grade | Perfusion]:
    of_cores = [core.hold for core in findings.cores]
    of_targets = [each for found in findings.targets for each in (found.grade, found.last, *found.perfusions)]
    return [reading for reading in (*of_cores, *of_targets) if reading]


def _identity(reading: Grade | Perfusion) -> Hashable:
    """Identify a reading by its values, since a target may be renamed and a scanner's time may repeat."""
    if isinstance(reading, Grade):
        return reading.time, None if reading.spectrum is None else reading.spectrum.tobytes()
    return reading.time, reading.final, tuple(sorted((reading.parameters or {}).items()))
