"""The RF stream: each frame joins the hold, and a full, steady hold gives grades and maps."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.rf.assessment import LEAVES_IMAGE, GradedStrip, NeedleRois, StripGrader, needle_rois
from sonograde.models.rf.hold import FullWindow, HoldTracker
from sonograde.models.rf.layout import FrameLayout, signal_of
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.pooling import PooledSpectra
from sonograde.models.rf.resampling import FrameStamp
from sonograde.models.rf.ring import slots_for
from sonograde.models.rf.signal_checks import unusable_values
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.streamer.limits import MAX_RING_BYTES
from sonograde.streamer.results import Grade, Map, Needle, PlacedTarget, Strip
from sonograde.streamer.rf.maps import BMODE, TISSUE_MAPS, MapMaker
from sonograde.streamer.rf.settings import check_settings, layout_of, orientation_problem, wrong_samples
from sonograde.streamer.rf.states import TRANSITIONS, state_after, unusable_rate
from sonograde.streamer.rf.warm import made_up_hold
from sonograde.streamer.settings import RfSettings
from sonograde.streamer.stream import PLANE_TOLERANCE_MM, Condition, MapJob, PlacedFrame, Stream
from sonograde.streamer.transforms import to_plane

_NO_MODEL = Condition("no_model", "The hold is steady. A grade needs a model, and the site has none.", 1.0)
_CATCHING_UP = Condition("no_signal", "The service is catching up with the frames. Keep holding still.", 1.0)
_NOTHING_TO_SEE = ("no_signal", "bad_signal")
_REPLAY_SPEED = 1.5
"""Frames whose clock runs this many times faster than they arrive come from a replay, and no scanner."""

_GradeFields = dict[str, Any]


@dataclass(frozen=True, eq=False)
class _Setup:
    """All that lasts for as long as the frames keep their layout."""

    layout: FrameLayout
    hold: HoldTracker
    grader: StripGrader
    maps: MapMaker


@dataclass(frozen=True, eq=False)
class _Needles:
    """Where the needle's path through each target lies in the image."""

    inputs: object
    """All that this was worked out from. It is kept until that changes."""
    rois: NeedleRois
    problems: list[Condition | None]
    """For each target, why it has no strip."""
    places: list[_GradeFields]
    """For each target, its `plane_offset_mm` and its `needle`."""


class RfStream(Stream):
    """Grades the targets of one case. `Stream` describes each of its public methods."""

    def __init__(self, settings: RfSettings, model: RfModel | None, training: bool = False) -> None:
        """For `training`, each strip has the spectra of every recipe, and the series."""
        check_settings(settings, model)
        self._settings, self._model, self._training = settings, model, training
        self._firing_time: float | None = None
        self._setup: _Setup | None = None
        self._state = Condition("no_signal", "No frames have come yet.")
        """The hold's state, as `states.py` defines it."""
        self._newest: tuple[PlacedFrame, Array] | None = None
        """The last frame that was used, as it came and as arranged."""
        self._time: float | None = None
        self._clocks: deque[tuple[float, float]] = deque(maxlen=WINDOW)
        """The newest frames' arrivals, and their times on the scanner's clock."""
        self._needles: _Needles | None = None
        self._bmode_version = self._tissue_version = 0
        """The version numbers of the B-mode and of the tissue maps. Each rises when its maps are outdated."""
        self._job: MapJob | None = None
        self._readings: dict[PlacedTarget, Grade] = {}

    def change_model(self, model: RfModel) -> bool:
        """Keep the running hold only if both models measure the same features."""
        if self._model is None or self._model.features != model.features:
            return False
        self._model = model
        self._tissue_version += 1
        self._renew()
        return True

    @property
    def condition(self) -> Condition:
        if self._newest is None or self._state.status in _NOTHING_TO_SEE:
            return self._state
        placed, is_full = self._newest[0], self._state.status == "ok"
        if placed.plane_to_world is None:
            return Condition("tracking_lost", placed.tracking_problem)
        if is_full and placed.frame.late and not self._is_replay:
            return _CATCHING_UP
        return _NO_MODEL if is_full and not self._model else self._state

    def take(self, placed: PlacedFrame) -> str | None:
        self._time, layout = placed.time, layout_of(placed.frame, self._settings, placed.geometry)
        if problem := orientation_problem(placed.frame, self._settings):
            self.interrupt(Condition("bad_signal", problem))
            return "geometry"
        if not self._setup or self._setup.layout != layout:
            if refusal := self._set_up(layout):
                self.interrupt(Condition("bad_signal", refusal[1]))
                return refusal[0]
            assert self._setup
        layout, hold = self._setup.layout, self._setup.hold
        if unusable := unusable_values(placed.frame.pixels, layout.signal):
            self.interrupt(Condition("bad_signal", unusable[1]))
            return unusable[0]
        frame = layout.arrange(placed.frame.pixels)
        if hold.is_repeat(frame):
            if hold.frozen:  # the picture stays, where it was taken
                self._state = TRANSITIONS["frozen"]
                self._renew()
            return "repeated"

        stamp = FrameStamp(placed.clock_s, placed.stamped, placed.frame.index)
        event = hold.add(frame, placed.time, stamp, placed.stepped, placed.plane_to_world)
        before = self._state if self._newest else TRANSITIONS["calm"]
        refused = unusable_rate(hold, placed, self._settings.frame_rate_hz)
        self._state = refused or state_after(before, event, hold, placed.clock_s)
        self._firing_time = self._firing_time if hold.firing_time is None else hold.firing_time
        self._clocks.append((placed.frame.arrival, placed.clock_s))
        self._newest = placed, frame
        self._renew()
        return None

    def interrupt(self, condition: Condition) -> None:
        if self._setup:
            self._setup.hold.interrupt()
        self._newest, self._state = None, condition
        self._renew()

    def readings(self, targets: Sequence[PlacedTarget]) -> Sequence[Grade]:
        if new := [target for target in targets if target not in self._readings]:
            angles = [self._angle_deg(each) for each in new]
            for target, angle, fields in zip(new, angles, self._grade_fields(new, angles), strict=True):
                self._readings[target] = Grade(
                    target=target.name,
                    time=self._time,
                    needle_angle_deg=angle,
                    firing_time=self._firing_time,
                    **fields,
                )
        self._readings = {target: self._readings[target] for target in targets}
        if self._setup:
            self._setup.grader.keep_only((each.serial, self._angle_deg(each)) for each in targets)
        return list(self._readings.values())

    def showing(self) -> Mapping[str, int]:
        if self._pose is None:
            return {}
        graded = TISSUE_MAPS if self._model and self._full_window else ()
        return {BMODE: self._bmode_version} | dict.fromkeys(graded, self._tissue_version)

    def job(self) -> MapJob | None:
        if self._job is None and self._pose is not None:
            assert self._setup and self._newest
            self._job = _map_job(self._setup, *self._newest, self._pose, self._full_window, self._model)
            if guide_mm := self._settings.needle_guide_mm:
                (guide,) = _needles_through(
                    self._pose, np.array([guide_mm]), [self._settings.needle_angle_deg]
                )
                self._job = replace(self._job, guide=guide)
        return self._job

    @property
    def _pose(self) -> Floats | None:
        """The newest frame's plane in the world, while there is a frame to show."""
        return self._newest[0].plane_to_world if self._newest else None

    @property
    def _is_replay(self) -> bool:
        """Whether frames outrun real time. The grades of such a replay should not depend on the load."""
        (first_arrival, first_s), (arrival, clock_s) = self._clocks[0], self._clocks[-1]
        return clock_s - first_s > _REPLAY_SPEED * (arrival - first_arrival)

    @property
    def _full_window(self) -> FullWindow | None:
        return self._setup.hold.full if self._setup and self.condition.status in ("ok", "no_model") else None

    def _angle_deg(self, target: PlacedTarget) -> float:
        return self._settings.needle_angle_deg if target.needle_angle_deg is None else target.needle_angle_deg

    def _set_up(self, layout: FrameLayout) -> tuple[str, str] | None:
        """Prepare for frames of a new layout, or return a drop reason and why they cannot be used."""
        if problem := layout.problem():
            return "malformed", problem
        if self._model and self._model.features.signal != layout.signal:
            return "malformed", wrong_samples(self._model, layout.signal)
        grid = layout.grid
        slots = slots_for(grid.lines * grid.samples * grid.parts * layout.stored.itemsize, MAX_RING_BYTES)
        if slots is None:
            return "too_large", f"100 such frames need over {MAX_RING_BYTES >> 30} GiB. Send smaller ones."
        keep_frames = self._training or not self._model or self._model.features.recipe != "aligned"
        hold = HoldTracker(layout, self._settings.frame_rate_hz, slots, keep_frames, PLANE_TOLERANCE_MM)
        self._setup = _Setup(layout, hold, StripGrader(self._training), MapMaker(layout))
        self._bmode_version += 1
        return None

    def _renew(self) -> None:
        """Forget the readings and the map job, which the newest frame or state has outdated."""
        self._job, self._readings = None, {}
        self._bmode_version += self._pose is None
        self._tissue_version += self._full_window is None

    def _grade_fields(
        self, targets: Sequence[PlacedTarget], angles_deg: Sequence[float]
    ) -> list[_GradeFields]:
        """Return the fields of each target's `Grade` that depend on the hold."""
        condition, pose, full, setup = self.condition, self._pose, self._full_window, self._setup
        if pose is None or not setup:
            return [_status_fields(condition)] * len(targets)
        inputs = (targets, setup.hold.grid, pose.tobytes())
        if not self._needles or self._needles.inputs != inputs:
            given_mm = np.array([target.position_mm for target in targets])
            in_image = np.array([[target.source == "guide"] for target in targets])
            places_mm = np.where(in_image, given_mm, to_plane(pose, given_mm))
            away_mm = abs(places_mm[:, 2])
            in_plane = away_mm <= PLANE_TOLERANCE_MM
            rois = needle_rois(setup.hold.grid, places_mm[:, :2], np.array(angles_deg, float), in_plane)
            problems = list(map(_why_no_strip, away_mm.tolist(), rois.has_strip))
            self._needles = _Needles(inputs, rois, problems, _place_fields(pose, places_mm, angles_deg))
        problems, places = self._needles.problems, self._needles.places
        if condition.status in _NOTHING_TO_SEE:
            return [
                _status_fields(condition) | {"plane_offset_mm": each["plane_offset_mm"]} for each in places
            ]
        if not full:
            return [
                _status_fields(problem or condition) | place
                for problem, place in zip(problems, places, strict=True)
            ]
        placed = zip(targets, angles_deg, problems, strict=True)
        keys = [(target.serial, angle) for target, angle, problem in placed if not problem]
        strips = iter(setup.grader.grade(keys, self._needles.rois, full, self._model))
        return [
            (_status_fields(problem) if problem else _strip_fields(next(strips), full, self._model)) | place
            for problem, place in zip(problems, places, strict=True)
        ]


def _needles_through(pose: Floats, places_mm: Floats, angles_deg: Sequence[float]) -> list[Needle]:
    """Return the needles' paths in the world, through (N, 2) places in the image plane."""
    axes, angles = pose[:3, :2].T, np.radians(angles_deg)
    centres = places_mm @ axes + pose[:3, 3]
    directions = np.column_stack([np.sin(angles), np.cos(angles)]) @ axes
    return [
        Needle(tuple(centre), tuple(direction))
        for centre, direction in zip(centres.tolist(), directions.tolist(), strict=True)
    ]


def _place_fields(pose: Floats, places_mm: Floats, angles_deg: Sequence[float]) -> list[_GradeFields]:
    """Return each target's `plane_offset_mm` and, if it is in the plane, its `needle`."""
    needles = _needles_through(pose, places_mm[:, :2], angles_deg)
    return [
        {"plane_offset_mm": offset_mm, "needle": needle if abs(offset_mm) <= PLANE_TOLERANCE_MM else None}
        for offset_mm, needle in zip(places_mm[:, 2].tolist(), needles, strict=True)
    ]


def _why_no_strip(away_mm: float, has_strip: bool) -> Condition | None:
    if away_mm > PLANE_TOLERANCE_MM:
        reason = f"The target is {away_mm:.1f} mm from the image plane. Turn the probe towards it."
        return Condition("out_of_plane", reason)
    return None if has_strip else Condition(LEAVES_IMAGE.status, LEAVES_IMAGE.reason)


def _status_fields(condition: Condition) -> _GradeFields:
    return {"status": condition.status, "reason": condition.reason, "progress": condition.progress}


def _strip_fields(strip: GradedStrip, full: FullWindow, model: RfModel | None) -> _GradeFields:
    """Return the fields of a grade that rests on a full window: its measures, and the model's verdict."""
    measured = {
        "progress": 1.0,
        "spectrum": strip.mean_spectrum,
        "motion_mm": strip.conditions["motion_mm"],
        "snr_db": strip.conditions["snr_db"],
        "strip": Strip(
            spectra={str(recipe): spectra for recipe, spectra in strip.spectra.items()},
            conditions={str(name): value for name, value in strip.conditions.items()},
            start_time=full.start_time,
            bridged=full.bridged,
            series=strip.series,
        ),
    }
    if not (model and strip.assessment):
        return measured | _status_fields(_NO_MODEL)
    core, refusal = strip.assessment.core, strip.assessment.refusal
    assessed = measured | {"model": model.identity, "simulated": model.simulated, "rois": core and core.rois}
    if refusal:
        return assessed | {"status": refusal.status, "reason": refusal.reason}
    assert core
    scores = {"score": core.score, "aggressive_score": core.aggressive_score, "counts": core.counts}
    return assessed | scores | {"status": "ok", "grade": core.grade}


def warm(settings: RfSettings, model: RfModel | None) -> None:
    """Compile or load every kernel, for both types that frames can be kept in.

    Raises InputError if the model has a researcher's own network, and that is too slow on this machine.
    """
    if model and model.classifier.network.is_own:
        model.classifier.network.check_speed(settings.frame_rate_hz)
    for dtype in (np.int16, np.float32):
        signal = model.features.signal if model else signal_of(settings.samples or "real")
        tiny, frames, targets = made_up_hold(settings.frame_rate_hz, signal, dtype)
        stream = RfStream(tiny, model)
        for placed in frames:
            stream.take(placed)
        stream.readings(targets)
        if job := stream.job():
            job.run()
    pooled = PooledSpectra((0, 0))  # a model refuses the made-up hold, so that is never pooled
    pooled.add(pooled.spectra.copy(), (0, 0))


def _map_job(
    setup: _Setup,
    placed: PlacedFrame,
    frame: Array,
    pose: Floats,
    full: FullWindow | None,
    model: RfModel | None,
) -> MapJob:
    """Return the job that makes a frame's picture and, with a full window and a model, its tissue maps."""
    maps, ring = setup.maps, setup.hold.ring

    def run() -> list[Map]:
        # The picture goes first, since it leaves a core to links that are still sending the grades.
        picture = maps.picture(placed.frame.pixels, frame, placed.time, pose)
        if full and model:
            return [*maps.tissue(full.window, model, placed.time, pose), picture]
        maps.prepare()
        return [picture]

    return MapJob(run=run, intact=lambda: not (full and model) or ring.still_holds(full.written))
