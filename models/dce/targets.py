"""Scores an analysed bolus: as maps, and at a biopsy target from the cells around it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from sonograde.models.arrays import Bools, Floats
from sonograde.models.dce.analysis import (
    BolusAnalysis,
    RejectedBolus,
    cell_parameters,
    fit_curve,
    preview_box,
)
from sonograde.models.dce.bolus import TimedCine
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.grid import masked
from sonograde.models.dce.model import DceModel
from sonograde.models.dce.uncertainty import intervals, is_settled

Measurement = TimedCine | BolusAnalysis | RejectedBolus
"""What is known of a bolus: its cine while it is passing, and then the outcome of its analysis."""

PASSING = "The contrast is passing. Hold the probe still."
NO_MODEL = "There is no contrast model, so there are parameters and no score."
BOX_CELLS = 3
"""A target's box reaches this far to each side, to hold its cells and those that are blurred into them."""


@dataclass(frozen=True, eq=False)
class TargetCells:
    """The cells that stand for a target."""

    box: tuple[slice, slice]
    """The rows and columns of the grid around the target."""
    cells: Bools
    """Which cells of the box lie within `CONFIG.target_radius_mm` of the target's own."""
    own: tuple[int, int]
    """The row and column of the target's own cell in the box."""


@dataclass(frozen=True, kw_only=True)
class TargetValues:
    """What a bolus shows at a target. Unless the status is `ok`, the reason says why there is no score."""

    status: Literal["ok", "filling", "no_model", "unfamiliar", "bad_signal"] = "bad_signal"
    reason: str | None = None
    parameters: dict[str, float] | None = None
    """The median of each parameter that most of the target's cells have, in the units of its map."""
    intervals: dict[str, tuple[float, float]] | None = None
    """The 90% intervals of `mu`, `kappa` and `pt`."""
    score: float | None = None
    """The probability of malignancy, with equal priors."""
    confidence: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class TargetCurve:
    """The time-intensity curve of a target's own cell. Each array is (T,), without the missing bins."""

    times_s: Floats
    """The time of each bin, from the contrast's arrival in the plane."""
    measured_db: Floats
    fitted_db: Floats | None
    """The fitted first pass, if the curve has a fit."""
    fit_end_s: float | None


def malignancy_maps(analysis: BolusAnalysis, model: DceModel) -> tuple[Floats, Floats]:
    """Return the malignancy and the confidence as float32 (rows, columns), with NaN for an uncertain class.

    Provisional maps get neither, because a second pass or the gain could still reverse any pixel's class.
    """
    if analysis.covariance is None:
        unknown = np.full(analysis.risen.shape, np.nan, np.float32)
        return unknown, unknown
    malignancy, confidence = model.classify(analysis.maps)
    settled = is_settled(model.classifier, model.parameters, analysis.maps, analysis.covariance)
    return masked(malignancy, settled), confidence


def target_cells(
    row: float, column: float, shape: tuple[int, ...], step_mm: tuple[float, float]
) -> TargetCells | None:
    """Return the cells for a target at this place on a grid of `shape`, or None if it is off the grid.

    `step_mm` is the height and width of a cell.

    >>> int(target_cells(10.2, 7.9, (40, 40), (0.5, 0.5)).cells.sum())
    9
    """
    if not (-1 < row < shape[0] + 0.5 and -1 < column < shape[1] + 0.5):
        return None
    row, column = min(max(round(row), 0), shape[0] - 1), min(max(round(column), 0), shape[1] - 1)
    top, left = max(row - BOX_CELLS, 0), max(column - BOX_CELLS, 0)
    bottom, right = min(row + BOX_CELLS + 1, shape[0]), min(column + BOX_CELLS + 1, shape[1])
    apart_mm = np.hypot(
        (np.arange(top, bottom)[:, None] - row) * step_mm[0], (np.arange(left, right) - column) * step_mm[1]
    )
    box = slice(top, bottom), slice(left, right)
    return TargetCells(box, apart_mm <= CONFIG.target_radius_mm, (row - top, column - left))


def read_target(measurement: Measurement, target: TargetCells, model: DceModel | None) -> TargetValues:
    """Return a target's parameters and, once the bolus has been analysed, the model's score for them."""
    if isinstance(measurement, RejectedBolus):
        return TargetValues(reason=measurement.reason)
    if isinstance(measurement, TimedCine):
        curves = preview_box(measurement.cine, measurement.timing, target.box)
        medians = _medians(cell_parameters(curves, np.flatnonzero(target.cells)))
        return TargetValues(status="filling", reason=PASSING, parameters=medians if "pi" in medians else None)
    cells = {name: values[target.box][target.cells] for name, values in measurement.maps.items()}
    medians = _medians(cells)
    if "int" not in medians or measurement.covariance is None:
        return TargetValues(reason=_why_unmeasured(measurement, target, has_fit="r2" in medians))
    # The cells are blurred into each other, so together they are hardly more certain than the median one.
    covariances = measurement.covariance[target.box][target.cells][np.isfinite(cells["int"])]
    covariance = covariances[np.argsort(covariances[:, 3, 3])[len(covariances) // 2]]
    values = TargetValues(parameters=medians, intervals=intervals(medians, covariance) or None)
    if model is None:
        return replace(values, status="no_model", reason=NO_MODEL)
    if missing := [name for name in (*model.parameters, "kappa") if name not in medians]:
        names = ", ".join(dict.fromkeys(missing))
        return replace(values, reason=f"A score needs {names}, which this bolus did not give at the target.")
    return _classified(values, cells, covariance, model)


def target_curve(measurement: Measurement, target: TargetCells) -> TargetCurve | None:
    """Return the curve of the target's own cell, or None if it has none."""
    if isinstance(measurement, RejectedBolus):
        return None
    row, column = target.own
    if isinstance(measurement, TimedCine):
        bolus = preview_box(measurement.cine, measurement.timing, target.box)
    else:
        bolus, row, column = measurement.bolus, target.box[0].start + row, target.box[1].start + column
    [measured] = bolus.curves.levels_db(
        np.array([row * bolus.curves.baseline.shape[1] + column]), bolus.shared
    )
    _, fit = fit_curve(bolus, measured)
    known = ~np.isnan(measured)
    if not known.any():
        return None
    return TargetCurve(
        times_s=bolus.times_s[known],
        measured_db=measured[known],
        fitted_db=fit[0][known] if fit else None,
        fit_end_s=fit[1] if fit else None,
    )


def _why_unmeasured(analysis: BolusAnalysis, target: TargetCells, has_fit: bool) -> str:
    if np.isnan(analysis.bolus.curves.baseline[target.box][target.cells]).all():
        return "No tissue can be read here: it is outside the fan, under text, calcified or unchanging."
    if not analysis.risen[target.box][target.cells].any():
        return "Too little contrast reached the target."
    if not has_fit:
        return "The bolus ended, was interrupted or saturated the picture before it had passed here."
    return "The curve at the target does not have the shape of a bolus."


def _classified(
    values: TargetValues, cells: Mapping[str, Floats], covariance: Floats, model: DceModel
) -> TargetValues:
    """Add the score of the medians, if their class is certain and none of the cells has the other class."""
    medians = {name: np.array([(values.parameters or {}).get(name, math.nan)]) for name in cells}
    score, confidence = (float(each[0]) for each in model.classify(medians))
    if math.isnan(confidence):
        return replace(values, status="unfamiliar", reason="The curve is unlike any that the model has seen.")
    around = model.classify(cells)[0]
    if math.isnan(score):
        reason = "The curve lies between the two classes, under the model's confidence threshold."
    elif not is_settled(model.classifier, model.parameters, medians, covariance[None])[0]:
        reason = "The curve was not measured closely enough to settle its class."
    elif (around < 0.5 if score > 0.5 else around > 0.5).any():
        reason = "The target lies on a border between the two classes. Read the map around it."
    else:
        return replace(values, status="ok", score=score, confidence=confidence)
    return replace(values, status="unfamiliar", reason=reason, confidence=confidence)


def _medians(cells: Mapping[str, Floats]) -> dict[str, float]:
    """Return the median of each parameter that most of the cells have."""
    medians = {}
    for name, values in cells.items():
        known = sorted(value for value in values.tolist() if not math.isnan(value))
        if 2 * len(known) > len(values):
            medians[name] = (known[len(known) // 2] + known[(len(known) - 1) // 2]) / 2
    return medians
