"""Measures the mean time-intensity curve of a region, and fits it as a single cell's curve is fitted."""

import math
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.dce.analysis import BolusCurves, RejectedBolus, fit_curve, preview_box
from sonograde.models.dce.bolus import TimedCine
from sonograde.models.dce.targets import BOX_CELLS, Measurement

_LEAST_SHARE = 0.8
"""A bin is left out if fewer of the region's cells than this are known in it. Those that saturate are the
brightest, so the mean of the others would flatten the peak."""
_CELLS_AT_ONCE = 1024
"""Curves are summed in groups of this many, which bounds the memory that they take."""


@dataclass(frozen=True, kw_only=True, eq=False)
class MeanCurve:
    """The mean curve of a region. Each array is (T,), without the missing bins."""

    times_s: Floats
    """The time of each bin, from the contrast's arrival in the plane."""
    measured_db: Floats
    fitted_db: Floats | None
    """The fitted first pass, if the curve has a fit."""
    fit_end_s: float | None
    parameters: dict[str, float]
    """Those of the maps' parameters that one curve gives, if it has a fit."""
    cells: int
    """How many of the region's cells show tissue, and so were averaged."""


def inside_outline(outline: Floats, shape: tuple[int, ...]) -> Bools:
    """Return the cells of a grid whose centres lie inside a polygon of (N, 2) columns and rows.

    Where the outline crosses itself, the even-odd rule applies.

    >>> int(inside_outline(np.array([[0.5, 0.5], [3.5, 0.5], [3.5, 2.5], [0.5, 2.5]]), (5, 5)).sum())
    6
    """
    rows, columns = np.arange(shape[0]), np.arange(shape[1])
    inside = np.zeros(shape, bool)
    for (x0, y0), (x1, y1) in zip(outline, np.roll(outline, 1, axis=0), strict=True):
        if len(crossed := rows[(y0 > rows) != (y1 > rows)]):
            inside[crossed] ^= columns < (x0 + (crossed - y0) / (y1 - y0) * (x1 - x0))[:, None]
    return inside


def mean_curve(measurement: Measurement, region: Bools) -> MeanCurve | None:
    """Return the mean curve of the (rows, columns) cells of `region`, or None if none of them has a curve.

    The mean is of linear intensity, each cell's in units of its own baseline, because that is what is
    proportional to the bubbles' concentration.
    """
    if isinstance(measurement, RejectedBolus) or not region.any():
        return None
    if isinstance(measurement, TimedCine):
        rows, columns = (
            slice(max(int(each.min()) - BOX_CELLS, 0), int(each.max()) + BOX_CELLS + 1)
            for each in np.nonzero(region)
        )
        bolus = preview_box(measurement.cine, measurement.timing, (rows, columns))
        region = region[rows, columns]
    else:
        bolus = measurement.bolus
    cells = np.flatnonzero(region & np.isfinite(bolus.curves.baseline))
    if not len(cells):
        return None
    measured_db = _mean_db(bolus, cells)
    if not (known := np.isfinite(measured_db)).any():
        return None
    parameters, fit = fit_curve(bolus, measured_db)
    return MeanCurve(
        times_s=bolus.times_s[known],
        measured_db=measured_db[known],
        fitted_db=fit[0][known] if fit else None,
        fit_end_s=fit[1] if fit else None,
        parameters={name: value for name, value in parameters.items() if fit and math.isfinite(value)},
        cells=len(cells),
    )


def _mean_db(bolus: BolusCurves, cells: Ints) -> Floats:
    """Return the (T,) float32 mean intensity of some cells, in dB above the baseline."""
    counts, intensity, level_db = np.zeros((3, len(bolus.times_s)))
    for first in range(0, len(cells), _CELLS_AT_ONCE):
        curves_db = bolus.curves.levels_db(cells[first : first + _CELLS_AT_ONCE], bolus.shared)
        counts += np.isfinite(curves_db).sum(axis=0)
        intensity += np.nansum(10 ** (curves_db / 10), axis=0)
        level_db += np.nansum(curves_db, axis=0)
    counts[counts < _LEAST_SHARE * len(cells)] = np.nan
    mean_db: Floats = 10 * np.log10(intensity / counts)
    # The cells' baselines are means in dB, and speckle lifts a mean of intensities above those.
    if (before := bolus.curves.in_baseline & np.isfinite(counts)).any():
        mean_db -= (mean_db - level_db / counts)[before].mean()
    return mean_db.astype(np.float32)
