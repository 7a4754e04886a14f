"""Each target's perfusion reading, from the cells around it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sonograde.models.arrays import Bools, Floats
from sonograde.models.dce.analysis import (
    Analysis,
    Bolus,
    Unexplained,
    cell_parameters,
    fitted_curve,
    preview_box,
)
from sonograde.models.dce.model import DceModel
from sonograde.models.dce.parameters import SPOT_MM
from sonograde.models.dce.uncertainty import intervals, is_settled
from sonograde.streamer.dce.bolus import Passing, Snapshot
from sonograde.streamer.events import Point
from sonograde.streamer.results import BolusStatus, Curve, Perfusion, PlacedTarget
from sonograde.streamer.stream import PLANE_TOLERANCE_MM, Condition
from sonograde.streamer.transforms import to_plane

PASSING = "The contrast is passing. Hold the probe still."
NO_MODEL = "There is no contrast model, so there are parameters and no score."
_OUT_OF_PLANE = "The target is not in the plane of the contrast picture."
_UNREAD = Condition("filling", "The bolus is over, and this target is yet to be read.", 1.0)
_BOX_CELLS = 3
"""To each side of a target: its spot, and the cells that are blurred into it."""


@dataclass(frozen=True)
class Source:
    snapshot: Snapshot | None
    model: DceModel | None
    in_view: bool
    """If not, only the targets that were in this bolus may read it, and only once it is final."""
    most_readings: int


@dataclass
class _Kept:
    reading: Perfusion
    bolus: int | None = None
    source: tuple[Snapshot, DceModel | None] | None = None
    """What the reading was measured from."""
    finished: Perfusion | None = None
    """The target's latest final reading."""


@dataclass(frozen=True, eq=False)
class Spot:
    """The cells that stand for a target."""

    box: tuple[slice, slice]
    cells: Bools
    """Those of the box within SPOT_MM of the target's own."""
    own: tuple[int, int]
    """The target's cell in the box."""


class Readings:
    def __init__(self, tracked: bool, verified: bool) -> None:
        """`verified` says that a pose or a B-mode panel would show the probe leaving its plane."""
        self._tracked, self._flags = tracked, None if verified else ("plane_unverified",)
        self._kept: dict[int, _Kept] = {}
        self._statuses: dict[int, BolusStatus] = {}
        """The last that was known of each bolus."""

    def of(
        self,
        targets: Sequence[PlacedTarget],
        source: Source,
        condition: Condition,
        status: BolusStatus,
        time: float | None,
    ) -> list[Perfusion]:
        """A target with nothing to read keeps its last final reading, or else gets the stream's condition."""
        if condition.status in ("ok", "no_model"):
            condition = _UNREAD
        self._statuses[status.number] = status

        def without_evidence(target: PlacedTarget) -> Perfusion:
            return Perfusion(
                target=target.name,
                time=time,
                status=condition.status,
                reason=condition.reason,
                progress=condition.progress,
                bolus=status,
                flags=self._flags,
            )

        self._kept = {
            each.serial: self._kept.get(each.serial) or _Kept(without_evidence(each)) for each in targets
        }
        snapshot, due = source.snapshot, []
        said = condition.status, condition.reason, condition.progress, status
        for target in targets:
            kept = self._kept[target.serial]
            if snapshot and (source.in_view or (snapshot.final and kept.bolus == snapshot.number)):
                if kept.source != (snapshot, source.model):
                    due.append(target)
                continue
            kept.source, old = None, kept.reading
            if kept.finished:
                kept.reading = kept.finished
            elif old.parameters or (old.status, old.reason, old.progress, old.bolus) != said:
                kept.reading = without_evidence(target)
        if snapshot:
            for target in sorted(due, key=self._measured_at)[: source.most_readings]:
                self._renew(target, snapshot, source.model)
        return [self._kept[target.serial].reading for target in targets]

    def _measured_at(self, target: PlacedTarget) -> float:
        source = self._kept[target.serial].source
        return source[0].time if source else -math.inf

    def _renew(self, target: PlacedTarget, snapshot: Snapshot, model: DceModel | None) -> None:
        kept = self._kept[target.serial]
        same = kept.source and (kept.source[0].evidence, kept.source[1]) == (snapshot.evidence, model)
        reading = (
            kept.reading if same and kept.reading is not kept.finished else _read(target, snapshot, model)
        )
        status = self._statuses.get(snapshot.number)
        if status and snapshot.final and not status.ended:  # the next mark ended it, between two readings
            status = replace(status, state="complete" if snapshot.passed else "interrupted", ended=True)
        kept.reading = replace(
            reading,
            time=snapshot.time,
            progress=snapshot.progress,
            final=snapshot.final,
            bolus=status,
            flags=self._flags,
            curve=curve_at(snapshot, target.position_mm) if snapshot.final else None,
        )
        kept.bolus, kept.source = snapshot.number, (snapshot, model)
        failed = snapshot.final and reading.parameters is None and self._tracked
        if kept.finished and (failed or reading.status == "out_of_plane"):
            kept.reading = kept.finished
        elif snapshot.final and reading.status != "out_of_plane":
            kept.finished = kept.reading


def spot_at(cell_to_world: Floats, shape: tuple[int, ...], world_mm: Point | None) -> Spot | None:
    """None for a place that is not on this grid of cells."""
    if world_mm is None:
        return None
    column, row, distance_mm = to_plane(cell_to_world, world_mm)
    if not (
        abs(distance_mm) <= PLANE_TOLERANCE_MM and -1 < row < shape[0] + 0.5 and -1 < column < shape[1] + 0.5
    ):
        return None
    row, column = min(max(round(row), 0), shape[0] - 1), min(max(round(column), 0), shape[1] - 1)
    top, left = max(row - _BOX_CELLS, 0), max(column - _BOX_CELLS, 0)
    bottom, right = min(row + _BOX_CELLS + 1, shape[0]), min(column + _BOX_CELLS + 1, shape[1])
    across_mm, down_mm = np.linalg.norm(cell_to_world[:3, :2], axis=0).round(3)
    apart_mm = np.hypot(
        (np.arange(top, bottom)[:, None] - row) * down_mm, (np.arange(left, right) - column) * across_mm
    )
    return Spot((slice(top, bottom), slice(left, right)), apart_mm <= SPOT_MM, (row - top, column - left))


def curve_at(snapshot: Snapshot, world_mm: Point | None) -> Curve | None:
    evidence, spot = snapshot.evidence, spot_at(snapshot.cell_to_world, snapshot.shape, world_mm)
    if spot is None or isinstance(evidence, Unexplained):
        return None
    if isinstance(evidence, Passing):
        return _curve(preview_box(evidence.cine, evidence.timing, spot.box), *spot.own)
    return _curve(evidence.bolus, spot.box[0].start + spot.own[0], spot.box[1].start + spot.own[1])


def _curve(bolus: Bolus, row: int, column: int) -> Curve | None:
    measured, fit = fitted_curve(bolus, row * bolus.curves.baseline.shape[1] + column)
    known = ~np.isnan(measured)
    if not known.any():
        return None
    return Curve(
        times_s=bolus.times_s[known],
        measured_db=measured[known],
        fitted_db=fit[0][known] if fit else None,
        fit_end_s=fit[1] if fit else None,
    )


def _read(target: PlacedTarget, snapshot: Snapshot, model: DceModel | None) -> Perfusion:
    evidence, spot = snapshot.evidence, spot_at(snapshot.cell_to_world, snapshot.shape, target.position_mm)
    reading = Perfusion(target=target.name, time=snapshot.time, status="bad_signal")
    if spot is None:
        return replace(reading, status="out_of_plane", reason=_OUT_OF_PLANE)
    if isinstance(evidence, Unexplained):
        return replace(reading, reason=evidence.reason)
    if isinstance(evidence, Passing):
        found = cell_parameters(
            preview_box(evidence.cine, evidence.timing, spot.box), np.flatnonzero(spot.cells)
        )
        parameters = _medians(found)
        return replace(
            reading, status="filling", reason=PASSING, parameters=parameters if "pi" in parameters else None
        )
    return _measured(reading, evidence, spot, model)


def _measured(reading: Perfusion, analysis: Analysis, spot: Spot, model: DceModel | None) -> Perfusion:
    cells = {name: values[spot.box][spot.cells] for name, values in analysis.maps.items()}
    parameters = _medians(cells)
    if "int" not in parameters or analysis.covariance is None:
        if np.isnan(analysis.bolus.curves.baseline[spot.box][spot.cells]).all():
            reason = "No tissue can be read here: it is outside the fan, under text, calcified or unchanging."
        elif not analysis.risen[spot.box][spot.cells].any():
            reason = "Too little contrast reached the target."
        elif "r2" not in parameters:
            reason = "The bolus ended, was interrupted or saturated the picture before it had passed here."
        else:
            reason = "The curve at the target does not have the shape of a bolus."
        return replace(reading, reason=reason)
    # The spot's cells are blurred into each other, so together they are hardly surer than the typical one.
    covariances = analysis.covariance[spot.box][spot.cells][np.isfinite(cells["int"])]
    covariance = covariances[np.argsort(covariances[:, 3, 3])[len(covariances) // 2]]
    reading = replace(reading, parameters=parameters, intervals=intervals(parameters, covariance) or None)
    if model is None:
        return replace(reading, status="no_model", reason=NO_MODEL)
    reading = replace(reading, model=model.identity, simulated=model.simulated)
    if missing := [name for name in (*model.parameters, "kappa") if name not in parameters]:
        names = ", ".join(dict.fromkeys(missing))
        return replace(reading, reason=f"A score needs {names}, which this bolus did not give at the target.")
    return _classified(reading, cells, covariance, model)


def _classified(
    reading: Perfusion, cells: Mapping[str, Floats], covariance: Floats, model: DceModel
) -> Perfusion:
    medians = {name: np.array([(reading.parameters or {}).get(name, math.nan)]) for name in cells}
    score, confidence = (float(each[0]) for each in model.classify(medians))
    if math.isnan(confidence):
        return replace(
            reading, status="unfamiliar", reason="The curve is unlike any that the model has seen."
        )
    around = model.classify(cells)[0]
    if math.isnan(score):
        reason = "The curve lies between the two classes, under the model's confidence threshold."
    elif not is_settled(model.classifier, model.parameters, medians, covariance[None])[0]:
        reason = "The curve was not measured closely enough to settle its class."
    elif (around < 0.5 if score > 0.5 else around > 0.5).any():
        reason = "The target lies on a border between the two classes. Read the map around it."
    else:
        return replace(reading, status="ok", score=score, confidence=confidence)
    return replace(reading, status="unfamiliar", reason=reason, confidence=confidence)


def _medians(cells: Mapping[str, Floats]) -> dict[str, float]:
    """Of each parameter that most of the cells have."""
    medians = {}
    for name, values in cells.items():
        known = sorted(value for value in values.tolist() if not math.isnan(value))
        if 2 * len(known) > len(values):
            medians[name] = (known[len(known) // 2] + known[(len(known) - 1) // 2]) / 2
    return medians
