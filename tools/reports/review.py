"""A procedure as its recording tells it: what was read at each target and core, and what went wrong."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from sonograde.adapters.recording.entries import Entry, NextCase
from sonograde.adapters.recording.reader import Recording
from sonograde.models.folder import ModelFolder
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.streamer.events import Event, Frame, LinkChange, Mark, ModelChange, Point, Tick
from sonograde.streamer.results import Grade, Health, Map, Perfusion, PlacedTarget, Scene
from sonograde.streamer.targets import MOVED_MM

_LOOK_BACK = 200
"""Grades kept for a core mark that names an earlier time."""
_MAX_NOTES = 200
_SAME_MOMENT_S = 3.0
_SHOWN = ("rf.bmode", "rf.malignancy", "dce.picture", "dce.malignancy", "dce.pi")


@dataclass(frozen=True)
class Hold:
    """A target's reading from a full steady window."""

    grade: Grade
    clock: datetime
    maps: dict[str, Map]
    """The newest of this hold. All of the hold's readings share the one dictionary."""


@dataclass(frozen=True)
class Core:
    clock: datetime
    label: str | None
    hold: Hold | None
    """The last one before the mark, and after the core before."""
    status: Grade | None
    """What the target showed at the mark."""


@dataclass
class Spot:
    """A target in one place. One that is moved loses its readings, and so becomes another spot."""

    target: PlacedTarget
    anchor: Point | None
    cores: list[Core] = field(default_factory=list)
    holds: deque[Hold] = field(default_factory=lambda: deque(maxlen=_LOOK_BACK))
    """Since the last core."""
    hold_maps: dict[str, Map] = field(default_factory=dict)
    held_since: float = 0.0
    cored_at: float = -math.inf
    """These two are the scanner's times, in the present hold."""
    status: Grade | None = None
    furthest: Grade | None = None
    """The reading that came nearest to a grade."""
    perfusion: Perfusion | None = None
    perfusion_clock: datetime | None = None
    perfusion_maps: dict[str, Map] = field(default_factory=dict)
    fate: str | None = None

    @property
    def has_findings(self) -> bool:
        return bool(self.cores or self.holds or (self.perfusion and self.perfusion.parameters))


class Review:
    def __init__(self, recording: Recording) -> None:
        self.started = self.ended = recording.opening.started
        self.spots: list[Spot] = []
        self.models: list[tuple[datetime, ModelFolder]] = [
            (self.started, folder) for folder in recording.folders.values()
        ]
        self.marks: list[tuple[datetime, Mark]] = []
        self.warnings: dict[str, datetime] = {}
        """Each with when it first showed."""
        self.frames: Counter[str] = Counter()
        self._origin = recording.opening.arrival
        self._window_s = WINDOW / recording.site.rf.frame_rate_hz if recording.site.rf else 0.0
        self._now = self.started
        self._current: dict[str, Spot] = {}
        self._contrast_maps: dict[str, Map] = {}
        self._healths: list[Health] = []
        self._first_case = recording.opening.case == 1
        over = False
        for entry in recording.entries():
            over = over or isinstance(entry, NextCase)
            if not over:
                self._take(entry)
        self.spots = [spot for spot in self.spots if spot.has_findings or not spot.fate]

    @property
    def dropped(self) -> dict[str, Counter[str]]:
        """By device and reason. The service counts from its start, so an earlier case's are taken off."""
        if not self._healths:
            return {}
        before = {} if self._first_case else self._healths[0].devices
        counts = {
            name: Counter(device.dropped) - Counter(before[name].dropped if name in before else {})
            for name, device in self._healths[-1].devices.items()
        }
        return {name: reasons for name, reasons in counts.items() if reasons}

    def _take(self, entry: Entry) -> None:
        if isinstance(entry, Event):
            self._now = self.started + timedelta(seconds=min(max(entry.arrival - self._origin, 0), 1e8))
            if not isinstance(entry, Tick | LinkChange):
                self.ended = max(self.ended, self._now)
        match entry:
            case Frame():
                self.frames[entry.device] += 1
            case Mark():
                self._take_mark(entry)
            case ModelChange():
                self.models.append((self._now, entry.folder))
            case Scene():
                self._take_scene(entry)
            case Grade() if entry.target in self._current:
                self._take_grade(self._current[entry.target], entry)
            case Perfusion() if entry.target in self._current:
                self._take_perfusion(self._current[entry.target], entry)
            case Map() if entry.name in _SHOWN:
                self._take_map(entry)
            case Health():
                self._healths[1:] = [entry]
                silences = {each.reason for each in entry.streams.values() if each.status == "no_signal"}
                for problem in entry.problems:
                    if problem not in silences:
                        self._warn(problem)
                    elif self.frames:  # before the first frame, silence is no news
                        self._warn(
                            "Frames stopped for the first time, as they do when the scanner is frozen."
                        )

    def _warn(self, text: str) -> None:
        if len(self.warnings) < _MAX_NOTES:
            self.warnings.setdefault(text, self._now)

    def _take_mark(self, mark: Mark) -> None:
        if len(self.marks) < _MAX_NOTES:
            self.marks.append((self._now, mark))
        if mark.what != "core":
            return
        spot = self._current.get(mark.target or "")
        if spot is None:
            self._warn(
                f"A core was marked for {mark.target or 'no target'}, which was not among the targets."
            )
            return
        earlier = (
            hold for hold in reversed(spot.holds) if not mark.time or (hold.grade.time or 0) <= mark.time
        )
        hold = next(earlier, None)
        spot.cores.append(
            Core(self._now, mark.label, hold and replace(hold, maps=dict(hold.maps)), spot.status)
        )
        spot.holds.clear()
        spot.cored_at = (spot.status and spot.status.time) or -math.inf

    def _take_scene(self, scene: Scene) -> None:
        before, self._current = self._current, {}
        for target in scene.targets:
            spot, position = before.pop(target.name, None), target.position_mm
            if spot and spot.anchor and position and math.dist(spot.anchor, position) > MOVED_MM:
                spot.fate = f"moved at {self._now:%H:%M:%S}"
                spot = None
            if spot is None:
                spot = Spot(target, position)
                self.spots.append(spot)
            spot.target, spot.anchor = target, spot.anchor or position
            self._current[target.name] = spot
        for spot in before.values():
            spot.fate = f"removed at {self._now:%H:%M:%S}"

    def _take_grade(self, spot: Spot, grade: Grade) -> None:
        if grade.spectrum is not None:
            if spot.status is None or spot.status.spectrum is None:
                spot.hold_maps, spot.held_since, spot.cored_at = {}, grade.time or 0.0, -math.inf
            spans_core = (grade.time or 0) - spot.cored_at < self._window_s
            worse = grade.status != "ok" and spot.holds and spot.holds[-1].grade.status == "ok"
            if not (spans_core or worse):
                spot.holds.append(Hold(grade, self._now, spot.hold_maps))
        spot.status = grade
        if spot.furthest is None or _nearness(grade) >= _nearness(spot.furthest):
            spot.furthest = grade

    def _take_perfusion(self, spot: Spot, reading: Perfusion) -> None:
        old = spot.perfusion
        if old is None or _worth(reading) >= _worth(old):
            if old is None or (reading.time, reading.final) != (old.time, old.final):
                spot.perfusion_clock, spot.perfusion_maps = self._now, dict(self._contrast_maps)
            spot.perfusion = reading

    def _take_map(self, new: Map) -> None:
        """A map goes only with the readings of its own hold or bolus."""
        if new.blank:
            self._contrast_maps.pop(new.name, None)
        elif new.name.startswith("rf."):
            for spot in self._current.values():
                if spot.status and spot.status.spectrum is not None and new.time >= spot.held_since:
                    spot.hold_maps[new.name] = new
        else:
            self._contrast_maps[new.name] = new
            for spot in self._current.values():
                shown = spot.perfusion_maps.get(new.name)
                reading = spot.perfusion
                if (
                    reading
                    and abs(new.time - (reading.time or 0)) < _SAME_MOMENT_S
                    and not (shown and shown.final)
                ):
                    spot.perfusion_maps[new.name] = new


def _nearness(grade: Grade) -> tuple[float, bool]:
    return grade.progress, grade.status != "no_signal"


def _worth(reading: Perfusion) -> tuple[bool, bool, bool]:
    return bool(reading.parameters), reading.final, reading.status != "no_signal"
