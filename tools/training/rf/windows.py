"""Runs one file through the live engine, and takes the window of each core that the sheet names in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast, get_args

import numpy as np

from sonograde.adapters.files.source import FileSource
from sonograde.adapters.files.targets import with_targets
from sonograde.models.errors import InputError
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.grading import CORE_ROIS
from sonograde.models.rf.spectra_kernel import BINS, WINDOW
from sonograde.models.rf.window import Measure, Recipe
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Drop, End, Event, Frame, ModelChange, Resume
from sonograde.streamer.findings import flagged
from sonograde.streamer.results import Core, Findings, Grade, Scene
from sonograde.streamer.rf.settings import layout_of
from sonograde.streamer.settings import RfSettings
from sonograde.tools.training.extraction import ExtractionJob, Features, added_name

_UNKNOWN = np.full((CORE_ROIS, BINS), np.nan, np.float32)
_AFTER_A_RESTART = ("moving", "filling")
"""The statuses that lost frames can cause. The tissue moves on during a gap, and so seems to have jumped."""


@dataclass(frozen=True)
class CoreLocation:
    """Where a row of the sheet says its core is: at a recorded target, or at a position in the image."""

    target: str | None
    core: int | None
    position_mm: tuple[float, float] | None

    def is_marked_in(self, source: FileSource) -> bool:
        return source.recorded and self.target is not None


@dataclass(frozen=True)
class Unusable:
    """Why a row has no score, as the `status` and `reason` of scores.csv."""

    status: str
    reason: str


@dataclass(frozen=True, eq=False)
class CoreWindow:
    hold: Grade
    """The reading of the window, which has its `strip`."""
    shape: tuple[int, ...]
    """The shape of the window's frames."""


def read_windows(job: ExtractionJob) -> Features:
    """Return arrays with one row for each `CoreLocation` of the job's request.

    `status` is empty where a window was found.
    """
    places = cast(tuple[CoreLocation, ...], job.request)
    source = job.open("rf")
    reading = WindowCollector(source, Engine(source.site, {}, training=True))
    for event in events_for(source, places):
        reading.push(event)
    assert source.site.rf
    rows = [_row(reading.window_of(place), source.site.rf) for place in places]
    stream = {"signal": reading.signal, "frame_rate_hz": source.site.rf.frame_rate_hz}
    return {name: np.array([(row | stream)[name] for row in rows]) for name in rows[0] | stream}


def events_for(source: FileSource, places: Sequence[CoreLocation]) -> Iterator[Event]:
    """Yield the file's events, with a target added at each place that needs one, and then an End."""
    added = {
        added_name(place.position_mm): place.position_mm
        for place in places
        if place.position_mm and not place.is_marked_in(source)
    }
    arrival = 0.0
    for event in with_targets(source.events(), source.site, added):
        arrival = event.arrival
        if isinstance(event, Frame) and event.late:  # lateness matters only in the live service
            yield replace(event, late=False)
        elif not isinstance(event, ModelChange):
            yield event
    yield End(arrival=arrival)


class _LostFrames:
    """Counts a stream's lost frames: those that the service dropped, or else the gaps in their times."""

    def __init__(self, rate_hz: float) -> None:
        self._rate_hz = rate_hz
        self._totals = [0]
        """How many were lost in all, at the start and then by the time of each frame that came."""
        self._dropped, self._time = 0, 0.0

    def take(self, event: Frame | Drop) -> None:
        if isinstance(event, Drop):
            self._dropped += event.count
            return
        gap_s = event.time - self._time if self._time else 0
        # A longer gap is a frozen scanner, or a step of its clock.
        missing = round(gap_s * self._rate_hz) - 1 if 0 < gap_s <= CONFIG.hold.longest_gap_s else 0
        self._totals.append(self._totals[-1] + max(self._dropped, missing))
        self._dropped, self._time = 0, event.time

    def in_newest_window(self) -> int:
        """Return how many were lost among the newest 100 frames that came, or after them."""
        return self._totals[-1] + self._dropped - self._totals[-WINDOW:][0]

    def in_best_window(self) -> int:
        """Return the fewest that were lost among any 100 frames that came one after another."""
        spans = zip(self._totals[1:], self._totals[WINDOW:], strict=False)
        return min((last - first for first, last in spans), default=self.in_newest_window())


class WindowCollector:
    """Feeds an engine, and keeps the windows and core marks that it reports."""

    def __init__(self, source: FileSource, engine: Engine) -> None:
        assert source.site.rf
        self._source, self._settings, self._engine = source, source.site.rf, engine
        self._frame: Frame | None = None
        self._shapes: dict[float | None, tuple[int, ...]] = {}
        """The size of the frames, by the time of each full window."""
        self._names: dict[str, None] = {}
        """The name of every target so far, in order."""
        self._cores: tuple[Core, ...] = ()
        self._before_restart: dict[int, Core] = {}
        """The cores by id. A restart restores the service's own record, whose holds lack their spectra."""
        self._last: dict[str, Grade] = {}
        """Each target's last full window or, if a model graded any, the last of those."""
        self._nearest: dict[str, Grade] = {}
        """Each target's grade that came nearest to a window, which says why it got no further."""
        self._lost = _LostFrames(self._settings.frame_rate_hz)
        self._lost_before: dict[int, int] = {}
        """How many frames were lost just before each core was marked, by the core's id."""

    @property
    def signal(self) -> str:
        return layout_of(self._frame, self._settings, None).signal if self._frame else ""

    def push(self, event: Event) -> None:
        if isinstance(event, Frame | Drop) and event.device == self._settings.device:
            self._lost.take(event)
            if isinstance(event, Frame):
                self._frame = event
        elif isinstance(event, Resume):
            self._before_restart = {core.id: core for core in self._cores} | self._before_restart
        for result in self._engine.push(event):
            match result:
                case Scene():
                    self._names |= dict.fromkeys(target.name for target in result.targets)
                case Findings():
                    self._cores = result.cores
                    for core in result.cores:
                        self._lost_before.setdefault(core.id, self._lost.in_newest_window())
                    # A mark that is moved after a restart loses its hold, also if it is moved back.
                    names = {(core.id, core.target.name) for core in result.cores}
                    self._before_restart = {
                        key: core
                        for key, core in self._before_restart.items()
                        if (key, core.target.name) in names
                    }
                case Grade(target=name):
                    if name not in self._nearest or _closeness(result) >= _closeness(self._nearest[name]):
                        self._nearest[name] = result
                    if result.strip and self._frame:
                        self._shapes[result.time] = self._frame.pixels.shape
                        if result.grade or not self._last.get(name, result).grade:
                            self._last[name] = result

    def window_of(self, place: CoreLocation) -> tuple[str, CoreWindow] | Unusable:
        """Return the target's name as the file spells it and the core's window, or why there is none."""
        if marked := place.is_marked_in(self._source):
            given = str(place.target)
        elif place.position_mm:
            given = added_name(place.position_mm)
        else:
            return Unusable("no_target", "Only a recording holds targets. Give this row `x_mm` and `y_mm`.")
        alike = [name for name in self._names if name.casefold() == given.casefold()]
        name = given if given in alike or len(alike) != 1 else alike[0]
        if name not in self._names and not marked:
            return Unusable("tracking_lost", "No frame of the file has a valid pose.")
        if name not in self._names:
            held = ", ".join(self._names) or "none"
            return Unusable(
                "no_target", f"The recording has no target named {name}. Its targets are: {held}."
            )
        cores, number = [core for core in self._cores if core.target.name == name], place.core or 1
        if marked and number > len(cores):
            return Unusable(
                "no_core", f"The recording has {len(cores)} core marks on {name}, so no core {number}."
            )
        core = cores[number - 1] if marked else None
        if hold := self._hold_of(core) if core else self._last.get(name):
            return name, CoreWindow(hold, self._shapes[hold.time])
        return self._why_no_window(name, core)

    def _why_no_window(self, name: str, core: Core | None) -> Unusable:
        """Explain why a target has no window for this marked core or, without a mark, none at all."""
        if name not in self._nearest:
            raise InputError("The file holds no RF frames.")
        shown: Core | Grade
        if core and name in self._last:
            shown, status, what = core, "no_window", f"No hold of its own on {name} lasted until this core."
        else:
            shown = nearest = self._nearest[name]
            status = nearest.status
            what = f"No full steady window of 100 frames; the best reached {nearest.progress:.0%}."
        lost = self._lost_before[core.id] if core else self._lost.in_best_window()
        if shown.status in _AFTER_A_RESTART and lost > (most := CONFIG.features.max_bridged_frames):
            where = "just before the core" if core else "even in the best stretch"
            return Unusable(
                "filling" if status == "moving" else status,
                f"{what} {lost} frames were lost {where}, and a window bridges {most}. Check the link and "
                "the computer's load or, if this was a replay, play it more slowly.",
            )
        return Unusable(status, f"{what} {shown.reason or ''}".strip())

    def _hold_of(self, core: Core) -> Grade | None:
        hold = self._before_restart.get(core.id, core).hold
        return flagged(hold, after_core=core.target.cores > 0) if hold and hold.strip else None


def _closeness(grade: Grade) -> tuple[bool, bool, float]:
    """Rank grades by how well they explain a missing window.

    Every fault is followed by `filling`, and every stream begins and ends with `no_signal`, so any other
    status says more.
    """
    return grade.status not in ("filling", "no_signal"), grade.status == "filling", grade.progress


def _row(found: tuple[str, CoreWindow] | Unusable, settings: RfSettings) -> dict[str, object]:
    if isinstance(found, Unusable):
        empty = {"name": "", "time": np.nan, "flags": "", "assumed_size": ""}
        return (
            empty
            | dict.fromkeys(get_args(Recipe), _UNKNOWN)
            | dict.fromkeys(get_args(Measure), np.nan)
            | {"series": np.full((CORE_ROIS, WINDOW), np.nan, np.float32)}
            | vars(found)
        )
    name, window = found
    hold = window.hold
    assert hold.strip
    sized = window.shape[:2] in (settings.shape, *(geometry.shape for geometry in settings.geometry))
    return {
        "name": name,
        "time": hold.time,
        "flags": " ".join(hold.flags or ()),
        "assumed_size": "" if sized else " × ".join(map(str, window.shape)),
        **hold.strip.spectra,
        **hold.strip.conditions,
        "series": hold.strip.series,
        "status": "",
        "reason": "",
    }
