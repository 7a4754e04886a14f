"""One file through the live engine, to the windows of the cores that the sheet names in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast, get_args

import numpy as np

from sonograde.adapters.files.source import Source
from sonograde.adapters.files.targets import with_targets
from sonograde.models.errors import InputError
from sonograde.models.rf.grading import CORE_ROIS
from sonograde.models.rf.spectra_kernel import BINS
from sonograde.models.rf.window import Measure, Recipe
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import End, Event, Frame, Mark, ModelChange
from sonograde.streamer.results import Grade, Result, Scene
from sonograde.streamer.rf.layout import layout_of
from sonograde.streamer.settings import RfSettings
from sonograde.tools.training.extraction import Features, Job
from sonograde.tools.training.rf_marks import CoreLog, Window

_UNKNOWN = np.full((CORE_ROIS, BINS), np.nan, np.float32)


@dataclass(frozen=True)
class Place:
    """How a row of the sheet names its core."""

    target: str | None
    core: int | None
    position_mm: tuple[float, float] | None

    def is_marked_in(self, source: Source) -> bool:
        return source.recorded and self.target is not None

    @property
    def added_name(self) -> str:
        """Of the target that is added at its position."""
        return "x = {:g}, y = {:g} mm".format(*self.position_mm or (np.nan, np.nan))


@dataclass(frozen=True)
class Unusable:
    status: str
    reason: str


def read_windows(job: Job) -> Features:
    """Arrays with a row for each `Place` of the job's request. `status` is empty where there is a window."""
    places = cast(tuple[Place, ...], job.request)
    source = job.open("rf")
    reading = _Reading(source, places)
    for event in events_for(source, places):
        reading.push(event)
    assert source.site.rf
    rows = [_row(reading.window_of(place), source.site.rf) for place in places]
    stream = {"signal": reading.signal, "frame_rate_hz": source.site.rf.frame_rate_hz}
    return {name: np.array([(row | stream)[name] for row in rows]) for name in rows[0] | stream}


def events_for(source: Source, places: Sequence[Place]) -> Iterator[Event]:
    """The file's events, with a target at each place that needs one, and with an End."""
    added = {
        place.added_name: place.position_mm
        for place in places
        if place.position_mm and not place.is_marked_in(source)
    }
    arrival = 0.0
    for event in with_targets(source.events(), source.site, added):
        arrival = event.arrival
        if isinstance(event, Frame) and event.late:  # too late for the room, but as good as any here
            yield replace(event, late=False)
        elif not isinstance(event, ModelChange):
            yield event
    yield End(arrival=arrival)


class _Reading:
    """An engine with no model, and what it has said of the file so far."""

    def __init__(self, source: Source, places: Sequence[Place]) -> None:
        assert source.site.rf
        self._source, self._settings = source, source.site.rf
        self._engine = Engine(source.site, {}, training=True)
        self._wanted = {self._name(place).casefold() for place in places}
        self._log = CoreLog()
        self._frame: Frame | None = None
        self._serials: dict[str, int] = {}
        self._nearest: dict[str, Grade] = {}
        """Each target's grade that came nearest to a window, which says why it got no further."""

    @property
    def signal(self) -> str:
        return layout_of(self._frame, self._settings, None).signal if self._frame else ""

    def push(self, event: Event) -> None:
        if isinstance(event, Frame) and event.device == self._settings.device:
            self._frame = event
        results = self._engine.push(event)
        for scene in results:
            if isinstance(scene, Scene):
                self._serials |= {target.name: target.serial for target in scene.targets}
        grades = [grade for grade in _grades(results) if grade.target in self._serials]
        for grade in grades:
            if grade.time is not None and self._frame:
                steady = any(other.strip for other in grades if other.time == grade.time)
                self._log.advance(grade.time, self._frame.pixels, steady)
            name = grade.target
            if name not in self._nearest or _nearness(grade) >= _nearness(self._nearest[name]):
                self._nearest[name] = grade
            if grade.strip and grade.time is not None and self._frame and name.casefold() in self._wanted:
                shape = self._frame.pixels.shape
                window = Window(self._serials[name], grade.time, self._log.clock_s, grade.strip, shape)
                self._log.add(name, window)
        if isinstance(event, Mark) and event.what == "core" and event.target in self._serials:
            self._log.mark(event.target, self._serials[event.target], event.time)

    def window_of(self, place: Place) -> tuple[str, Window] | Unusable:
        """The target's name as the file spells it, and the core's window."""
        marked, given = place.is_marked_in(self._source), self._name(place)
        if not marked and place.position_mm is None:
            return Unusable("no_target", "Only a recording holds targets. Give this row `x_mm` and `y_mm`.")
        alike = [name for name in self._serials if name.casefold() == given.casefold()]
        name = given if given in alike or len(alike) != 1 else alike[0]
        if name not in self._serials and not marked:
            return Unusable("tracking_lost", "No frame of the file has a valid pose.")
        if name not in self._serials:
            held = ", ".join(self._serials) or "none"
            return Unusable(
                "no_target", f"The recording has no target named {name}. Its targets are: {held}."
            )
        core, marks = place.core or 1, self._log.marks_on(name)
        if marked and core > marks:
            return Unusable("no_core", f"The recording has {marks} core marks on {name}, so no core {core}.")
        if window := self._log.window_of(name, core) if marked else self._log.last(name):
            if marked and core == 1:
                # The engine flags from the mark's arrival on, but this window ends before the first needle.
                flags = tuple(flag for flag in window.strip.flags if flag != "after_core")
                window = replace(window, strip=replace(window.strip, flags=flags))
            return name, window
        if self._log.last(name):
            when = "after any earlier core, and before this one's mark and firing"
            return Unusable("no_window", f"The probe was not held steady on {name} for 100 frames {when}.")
        if name not in self._nearest:
            raise InputError("The file holds no RF frames.")
        nearest = self._nearest[name]
        reason = (
            f"No full steady window of 100 frames; the best reached {nearest.progress:.0%}. {nearest.reason}"
        )
        return Unusable(nearest.status, reason)

    def _name(self, place: Place) -> str:
        return str(place.target) if place.is_marked_in(self._source) else place.added_name


def _grades(results: Sequence[Result]) -> list[Grade]:
    return [result for result in results if isinstance(result, Grade)]


def _nearness(grade: Grade) -> tuple[bool, bool, float]:
    """A hold is `filling` after any fault, and a stream `no_signal` at either end: other causes say more."""
    return grade.status not in ("filling", "no_signal"), grade.status == "filling", grade.progress


def _row(found: tuple[str, Window] | Unusable, settings: RfSettings) -> dict[str, object]:
    if isinstance(found, Unusable):
        empty = {"name": "", "time": np.nan, "flags": "", "assumed_size": ""}
        return (
            empty
            | dict.fromkeys(get_args(Recipe), _UNKNOWN)
            | dict.fromkeys(get_args(Measure), np.nan)
            | vars(found)
        )
    name, window = found
    sized = window.shape[:2] in (settings.shape, *(geometry.shape for geometry in settings.geometry))
    return {
        "name": name,
        "time": window.time,
        "flags": " ".join(window.strip.flags),
        "assumed_size": "" if sized else " × ".join(map(str, window.shape)),
        **window.strip.spectra,
        **window.strip.conditions,
        "status": "",
        "reason": "",
    }
