"""The RF stream: each frame joins the hold, and a full, steady hold gives grades and maps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.errors import InputError
from sonograde.models.rf.model import RfModel
from sonograde.streamer.limits import MAX_RING_BYTES
from sonograde.streamer.results import Grade, Map, PlacedTarget
from sonograde.streamer.rf.geometry import Fan
from sonograde.streamer.rf.grades import NO_MODEL, Sights, grade_targets, ungraded
from sonograde.streamer.rf.hold import Hold
from sonograde.streamer.rf.layout import FrameLayout
from sonograde.streamer.rf.maps import BMODE, TISSUE_MAPS, Painter
from sonograde.streamer.rf.quality import NOT_FINITE, rails_of
from sonograde.streamer.rf.ring import Ring, slots_for
from sonograde.streamer.rf.warm import rehearse
from sonograde.streamer.settings import Geometry, RfSettings
from sonograde.streamer.stream import Condition, MapJob, Shot

MAX_DRIFT_MM = 0.2
"""In one window, without a model. A model brings its own limit."""


@dataclass(frozen=True, eq=False)
class _Setup:
    """All that lasts for as long as the frames keep their form."""

    layout: FrameLayout
    geometry: Geometry
    hold: Hold
    painter: Painter


class RfStream:
    def __init__(self, settings: RfSettings, model: RfModel | None, remove_drift: bool = False) -> None:
        """`remove_drift` is for making training features; a model states its own."""
        _check(settings, model)
        self._settings, self._model, self._remove_drift = settings, model, remove_drift
        self._setup: _Setup | None = None
        self._stopped: Condition | None = Condition("no_signal", "No frames have come yet.")
        self._shot: Shot | None = None
        self._frame: Array | None = None
        self._sights = Sights()
        self._pictures = self._windows = 0
        """These two count the times that the B-mode, and the tissue maps, have turned false."""
        self._job: MapJob | None = None
        self._readings: dict[PlacedTarget, Grade] = {}

    @property
    def model(self) -> RfModel | None:
        return self._model

    @model.setter
    def model(self, model: RfModel | None) -> None:
        self._model = model
        if self._setup and (evidence := self._setup.hold.evidence) and evidence.drift_mm > self._max_drift_mm:
            self._setup.hold.withhold()
        self._windows += 1
        self._renew()

    @property
    def condition(self) -> Condition:
        if self._stopped:
            return self._stopped
        assert self._setup and self._shot
        condition = self._setup.hold.condition
        if self._shot.plane_to_world is None and condition.status not in ("no_signal", "bad_signal"):
            return Condition("tracking_lost", self._shot.tracking_problem)
        return NO_MODEL if condition.status == "ok" and not self._model else condition

    def take(self, shot: Shot) -> str | None:
        layout = FrameLayout.of(shot.frame, self._settings)
        geometry = shot.geometry or self._settings.geometry[0]
        if not self._setup or (self._setup.layout, self._setup.geometry) != (layout, geometry):
            if refusal := self._set_up(layout, geometry):
                self.interrupt(Condition("bad_signal", refusal[1]))
                return refusal[0]
            assert self._setup
        hold = self._setup.hold
        rails = rails_of(shot.frame.pixels)
        if rails is None:
            self.interrupt(NOT_FINITE)
            return "not_finite"
        frame = layout.arrange(shot.frame.pixels)
        if hold.is_repeat(frame):
            if hold.condition.status == "no_signal":
                self._shot = shot
                self._stop(hold.condition)
            return "repeated"
        remove_drift = self._model.features.remove_drift if self._model else self._remove_drift
        hold.take(shot, frame, rails, self._max_drift_mm, remove_drift)
        self._shot, self._frame, self._stopped = shot, frame, None
        self._pictures += shot.plane_to_world is None
        self._windows += shot.plane_to_world is None or hold.evidence is None
        self._renew()
        return None

    def interrupt(self, condition: Condition) -> None:
        if self._setup:
            self._setup.hold.interrupt(condition)
        self._stop(condition)

    def end(self) -> None:
        """Every RF result is complete when it is given."""

    def readings(self, targets: Sequence[PlacedTarget]) -> Sequence[Grade]:
        if new := [target for target in targets if target not in self._readings]:
            self._readings.update(zip(new, self._read(new), strict=True))
        self._readings = {target: self._readings[target] for target in targets}
        return [self._readings[target] for target in targets]

    def showing(self) -> Mapping[str, int]:
        if self._pose is None or not self._setup:
            return {}
        graded = self._model and self._setup.hold.evidence
        return {BMODE: self._pictures} | dict.fromkeys(TISSUE_MAPS if graded else (), self._windows)

    def job(self) -> MapJob | None:
        if self._job is None and self._pose is not None:
            assert self._setup and self._shot and self._frame is not None
            self._job = _map_job(self._setup, self._frame, self._shot.time, self._pose, self._model)
        return self._job

    @property
    def _pose(self) -> Floats | None:
        """Of the newest frame, while there is one to show."""
        return self._shot.plane_to_world if self._shot and not self._stopped else None

    @property
    def _max_drift_mm(self) -> float:
        return self._model.features.max_drift_mm if self._model else MAX_DRIFT_MM

    def _set_up(self, layout: FrameLayout, geometry: Geometry) -> tuple[str, str] | None:
        """Returns a drop reason and its explanation if such frames cannot be used."""
        if problem := layout.problem():
            return "malformed", problem
        if self._model and self._model.features.iq != (layout.parts == 2):
            return "malformed", _wrong_samples(self._model)
        slots = slots_for(layout.lines * layout.width * layout.stored.itemsize)
        if slots is None:
            return "too_large", f"100 such frames need over {MAX_RING_BYTES >> 30} GiB. Send smaller ones."
        fan = Fan(geometry, layout.lines, layout.width // layout.parts, layout.parts)
        ring = Ring(layout.lines, layout.width, layout.parts, layout.stored, slots)
        self._setup = _Setup(layout, geometry, Hold(fan, ring, self._settings.frame_rate_hz), Painter(fan))
        self._pictures += 1
        return None

    def _stop(self, condition: Condition) -> None:
        self._stopped, self._frame = condition, None
        self._pictures += 1
        self._windows += 1
        self._renew()

    def _renew(self) -> None:
        self._job, self._readings = None, {}

    def _read(self, targets: Sequence[PlacedTarget]) -> list[Grade]:
        usual = self._settings.needle_angle_deg
        angles = [usual if each.needle_angle_deg is None else each.needle_angle_deg for each in targets]
        condition, pose, time = self.condition, self._pose, self._shot.time if self._shot else None
        if pose is None or time is None or not self._setup or condition.status == "bad_signal":
            return [
                ungraded(each.name, angle, time, condition)
                for each, angle in zip(targets, angles, strict=True)
            ]
        hold = self._setup.hold
        aims = self._sights.aim(targets, angles, hold.fan, pose)
        if hold.evidence:
            return grade_targets(aims, hold.evidence, self._model, time)
        return [ungraded(aim.target.name, aim.angle_deg, time, aim.problem or condition) for aim in aims]


def warm(settings: RfSettings, model: RfModel | None) -> None:
    """Compile or load every kernel, for both types that a ring can hold."""
    for dtype in (np.int16, np.float32):
        rehearsal, shots, targets = rehearse(settings, dtype, iq=bool(model and model.features.iq))
        stream = RfStream(rehearsal, model)
        for shot in shots:
            stream.take(shot)
        stream.readings(targets)
        if job := stream.job():
            job.run()


def _map_job(setup: _Setup, frame: Array, time: float, pose: Floats, model: RfModel | None) -> MapJob:
    painter, ring, evidence = setup.painter, setup.hold.ring, setup.hold.evidence

    def run() -> list[Map]:
        tissue = painter.tissue(evidence, model, time, pose) if evidence and model else []
        return [*tissue, painter.picture(frame, time, pose)]

    return MapJob(run=run, intact=lambda: not (evidence and model) or ring.still_holds(evidence.written))


def _check(settings: RfSettings, model: RfModel | None) -> None:
    if not settings.geometry:
        raise InputError(
            "RF frames do not say where their samples lie. Add `geometry` to the site file's [rf], such as "
            '{ kind = "convex", radius_mm = [10, 60], angle_deg = [-70, 70] } or '
            '{ kind = "linear", width_mm = 38, depth_mm = [0, 55] }.'
        )
    shapes = [geometry.shape for geometry in settings.geometry]
    if len(set(shapes)) < len(shapes):
        raise InputError(
            "Two entries of [rf] `geometry` would hold for the same frames. "
            "Give each its own `shape = [lines, samples]`."
        )
    if model and not math.isclose(model.features.frame_rate_hz, settings.frame_rate_hz, rel_tol=1e-3):
        raise InputError(
            f"The RF model was trained at {model.features.frame_rate_hz:g} frames a second, and [rf] "
            f"`frame_rate_hz` is {settings.frame_rate_hz:g}. Set it to match, or train a model at that rate."
        )
    if model and settings.samples and model.features.iq != (settings.samples != "real"):
        raise InputError(_wrong_samples(model))


def _wrong_samples(model: RfModel) -> str:
    trained, given = ("I/Q", "real RF") if model.features.iq else ("real RF", "I/Q")
    return (
        f"The RF model was trained on {trained}, not {given}. Check [rf] `samples`, or train another model."
    )
