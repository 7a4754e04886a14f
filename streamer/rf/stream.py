"""The RF stream: each frame joins the hold, and a full, steady hold gives grades and maps."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.errors import InputError
from sonograde.models.rf.baseband import SIGNAL_NAMES, Signal
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.streamer.limits import MAX_RING_BYTES
from sonograde.streamer.results import Grade, Map, PlacedTarget
from sonograde.streamer.rf.grades import NO_MODEL, GradeFields, StripGrader, status_fields
from sonograde.streamer.rf.hold import FullWindow, HoldMonitor
from sonograde.streamer.rf.layout import FrameLayout, layout_of, signal_of
from sonograde.streamer.rf.maps import BMODE, TISSUE_MAPS, MapMaker
from sonograde.streamer.rf.needle_rois import NeedleRois, needle_rois
from sonograde.streamer.rf.quality import FROZEN, unusable_values
from sonograde.streamer.rf.ring import slots_for
from sonograde.streamer.rf.warm import rehearse
from sonograde.streamer.settings import RfSettings
from sonograde.streamer.stream import Condition, MapJob, PlacedFrame, Stream

_CATCHING_UP = Condition("no_signal", "The service is catching up with the frames. Keep holding still.", 1.0)
_NOTHING_TO_SEE = ("no_signal", "bad_signal")
_SPED_UP = 1.5


@dataclass(frozen=True, eq=False)
class _Setup:
    """All that lasts for as long as the frames keep their form."""

    layout: FrameLayout
    hold: HoldMonitor
    grader: StripGrader
    maps: MapMaker


class RfStream(Stream):
    def __init__(self, settings: RfSettings, model: RfModel | None, training: bool = False) -> None:
        """For `training`, each strip has the spectra of every recipe."""
        _check(settings, model)
        self._settings, self._model, self._training = settings, model, training
        self._firing_time: float | None = None
        self._setup: _Setup | None = None
        self._stopped: Condition | None = Condition("no_signal", "No frames have come yet.")
        self._newest: tuple[PlacedFrame, Array] | None = None
        """The last frame that was used, as it came and as arranged."""
        self._time: float | None = None
        self._clocks: deque[tuple[float, float]] = deque(maxlen=WINDOW)
        """The newest frames' arrivals, and their times on the scanner's clock."""
        self._needles: tuple[object, NeedleRois] | None = None
        """The targets' ROIs, after all that they depend on."""
        self._pictures = self._windows = 0
        """These two count the times that the B-mode, and the tissue maps, have turned false."""
        self._job: MapJob | None = None
        self._readings: dict[PlacedTarget, Grade] = {}

    def change_model(self, model: RfModel) -> bool:
        """Keep the running hold only if both models measure the same features."""
        if self._model is None or self._model.features != model.features:
            return False
        self._model = model
        self._windows += 1
        self._renew()
        return True

    @property
    def condition(self) -> Condition:
        if self._stopped:
            return self._stopped
        assert self._setup and self._newest
        hold, shot = self._setup.hold, self._newest[0]
        if hold.condition.status in _NOTHING_TO_SEE:
            return hold.condition
        if shot.plane_to_world is None:
            return Condition("tracking_lost", shot.tracking_problem)
        if hold.full and shot.frame.late and not self._sped_up:
            return _CATCHING_UP
        return NO_MODEL if hold.full and not self._model else hold.condition

    def take(self, shot: PlacedFrame) -> str | None:
        self._time, layout = shot.time, layout_of(shot.frame, self._settings, shot.geometry)
        if not self._setup or self._setup.layout != layout:
            if refusal := self._set_up(layout):
                self.interrupt(Condition("bad_signal", refusal[1]))
                return refusal[0]
            assert self._setup
        layout, hold = self._setup.layout, self._setup.hold
        if unusable := unusable_values(shot.frame.pixels, layout.signal):
            self.interrupt(Condition("bad_signal", unusable[1]))
            return unusable[0]
        frame = layout.arrange(shot.frame.pixels)
        if hold.is_repeat(frame):
            if hold.condition is FROZEN:  # the picture stays, where it was taken
                self._renew()
            return "repeated"
        hold.take(shot, frame)
        self._firing_time = self._firing_time if hold.firing_time is None else hold.firing_time
        self._clocks.append((shot.frame.arrival, shot.clock_s))
        self._newest, self._stopped = (shot, frame), None
        self._renew()
        return None

    def interrupt(self, condition: Condition) -> None:
        if self._setup:
            self._setup.hold.interrupt(condition)
        self._newest, self._stopped = None, condition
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
        return {BMODE: self._pictures} | dict.fromkeys(graded, self._windows)

    def job(self) -> MapJob | None:
        if self._job is None and self._pose is not None:
            assert self._setup and self._newest
            self._job = _map_job(self._setup, *self._newest, self._pose, self._full_window, self._model)
        return self._job

    @property
    def _pose(self) -> Floats | None:
        """Of the newest frame, while there is one to show."""
        return self._newest[0].plane_to_world if self._newest else None

    @property
    def _sped_up(self) -> bool:
        """No scanner outruns real time. So this is a replay, whose grades should not depend on the load."""
        (first_arrival, first_s), (arrival, clock_s) = self._clocks[0], self._clocks[-1]
        return clock_s - first_s > _SPED_UP * (arrival - first_arrival)

    @property
    def _full_window(self) -> FullWindow | None:
        return self._setup.hold.full if self._setup and self.condition.status in ("ok", "no_model") else None

    def _angle_deg(self, target: PlacedTarget) -> float:
        return self._settings.needle_angle_deg if target.needle_angle_deg is None else target.needle_angle_deg

    def _set_up(self, layout: FrameLayout) -> tuple[str, str] | None:
        """Returns a drop reason and its explanation if such frames cannot be used."""
        if problem := layout.problem():
            return "malformed", problem
        if self._model and self._model.features.signal != layout.signal:
            return "malformed", _wrong_samples(self._model, layout.signal)
        grid = layout.grid
        slots = slots_for(grid.lines * grid.samples * grid.parts * layout.stored.itemsize)
        if slots is None:
            return "too_large", f"100 such frames need over {MAX_RING_BYTES >> 30} GiB. Send smaller ones."
        keep_frames = not self._model or self._model.features.recipe != "aligned"
        hold = HoldMonitor(layout, self._settings.frame_rate_hz, slots, keep_frames)
        self._setup = _Setup(layout, hold, StripGrader(self._training), MapMaker(layout))
        self._pictures += 1
        return None

    def _renew(self) -> None:
        self._job, self._readings = None, {}
        self._pictures += self._pose is None
        self._windows += self._full_window is None

    def _grade_fields(
        self, targets: Sequence[PlacedTarget], angles_deg: Sequence[float]
    ) -> list[GradeFields]:
        condition, pose, full, setup = self.condition, self._pose, self._full_window, self._setup
        if pose is None or not setup or condition.status in _NOTHING_TO_SEE:
            return [status_fields(condition)] * len(targets)
        scene = (targets, setup.hold.grid, pose.tobytes())
        if not self._needles or self._needles[0] != scene:
            self._needles = scene, needle_rois(targets, angles_deg, setup.hold.grid, pose)
        needles = self._needles[1]
        if not full:
            return [status_fields(problem or condition) for problem in needles.problems]
        placed = zip(targets, angles_deg, needles.problems, strict=True)
        keys = [(target.serial, angle) for target, angle, problem in placed if not problem]
        graded = setup.grader.grade(keys, needles, full, self._model)
        return [status_fields(problem) if problem else next(graded) for problem in needles.problems]


def warm(settings: RfSettings, model: RfModel | None) -> None:
    """Compile or load every kernel, for both types that frames can be kept in."""
    for dtype in (np.int16, np.float32):
        signal = model.features.signal if model else signal_of(settings.samples or "real")
        rehearsal, shots, targets = rehearse(settings.frame_rate_hz, signal, dtype)
        stream = RfStream(rehearsal, model)
        for shot in shots:
            stream.take(shot)
        stream.readings(targets)
        if job := stream.job():
            job.run()


def _map_job(
    setup: _Setup,
    shot: PlacedFrame,
    frame: Array,
    pose: Floats,
    full: FullWindow | None,
    model: RfModel | None,
) -> MapJob:
    maps, ring = setup.maps, setup.hold.ring

    def run() -> list[Map]:
        # The picture goes first, since it leaves a core to links that are still sending the grades.
        picture = maps.picture(shot.frame.pixels, frame, shot.time, pose)
        if full and model:
            return [*maps.tissue(full.window, model, shot.time, pose), picture]
        maps.prepare()
        return [picture]

    return MapJob(run=run, intact=lambda: not (full and model) or ring.still_holds(full.written))


def _check(settings: RfSettings, model: RfModel | None) -> None:
    if settings.samples == "bmode":
        if missing := [
            name for name in ("spacing_mm", "dynamic_range_db") if getattr(settings, name) is None
        ]:
            raise InputError(f"B-mode pictures need `{'` and `'.join(missing)}` in the site file's [rf].")
    elif not settings.geometry:
        raise InputError(
            "RF frames do not say where their samples lie. Add `geometry` to the site file's [rf], such as "
            '{ kind = "convex", radius_mm = [10, 60], angle_deg = [-70, 70] } or '
            '{ kind = "linear", width_mm = 38, depth_mm = [0, 55] }. '
            'For B-mode pictures, add `samples = "bmode"` and `spacing_mm` instead.'
        )
    shapes = [geometry.shape for geometry in settings.geometry]
    if len(set(shapes)) < len(shapes):
        raise InputError(
            "Two entries of [rf] `geometry` would hold for the same frames. "
            "Give each its own `shape = [lines, samples]`."
        )
    if model and model.thresholds.tells == "nothing":
        raise InputError(
            "The RF model found cancer no better than chance in held-out patients, so it gives no grades. "
            "Leave out [rf] `model`, check the sheet, and train again with more patients."
        )
    if model and not math.isclose(model.features.frame_rate_hz, settings.frame_rate_hz, rel_tol=1e-3):
        raise InputError(
            f"The RF model was trained at {model.features.frame_rate_hz:g} frames a second, and [rf] "
            f"`frame_rate_hz` is {settings.frame_rate_hz:g}. Set it to match, or train a model at that rate."
        )
    if model and settings.samples and model.features.signal != signal_of(settings.samples):
        raise InputError(_wrong_samples(model, signal_of(settings.samples)))


def _wrong_samples(model: RfModel, given: Signal) -> str:
    return (
        f"The RF model was trained on {SIGNAL_NAMES[model.features.signal]}, not {SIGNAL_NAMES[given]}. "
        "Check [rf] `samples`, or train another model."
    )
