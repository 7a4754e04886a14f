"""From a bolus's curves to its parameters. Maps and target readings both come from here."""

import math
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Bools, Floats
from sonograde.models.dce import parameters as fixed
from sonograde.models.dce.curves import (
    LOOK_AHEAD,
    Ends,
    Truncation,
    aligned_halves,
    find_ends,
    gather,
    plane_arrival,
    plane_truncation,
    speckle_variance,
)
from sonograde.models.dce.fit import LdrwFit, fit_until
from sonograde.models.dce.perfusion import curve_parameters, fitted_db
from sonograde.models.dce.similarity import ring_similarity

MAPS = (*fixed.PARAMETERS, "r2")
_CELLS_AT_ONCE = 2048
_SURVEYED_CELLS, _SURVEYED_BINS = 100, 150
_SAMPLES = round(fixed.CORRELATION_S)
_FREQUENCIES = int(fixed.COHERENCE_HZ * fixed.CORRELATION_S)
_SPECTRUM_GAIN = _SAMPLES * (1 - math.pi / 4)
"""The variance of the magnitude spectrum of unit white noise, which is Rayleigh distributed."""
_PAST_PEAK_S = 2.0
"""Until a curve has been seen to fall for this long, its fit says little about the peak."""


@dataclass(frozen=True)
class Plane:
    """What the whole plane decides for each of its pixels. It is fixed once the truncation is decided."""

    arrival_s: float
    truncation: Truncation
    speckle_db2: float


def survey(clocks_s: Floats, blocks_db: Floats, rise_db: Floats, seen: Bools, complete: bool) -> Plane:
    """`blocks_db` (T, blocks) is a coarse copy of `rise_db` (T, rows, columns)."""
    peaks_db = np.nanmax(blocks_db, axis=0)
    mean_db = blocks_db[:, peaks_db >= min(fixed.MIN_RISE_DB, peaks_db.max())].mean(axis=1)
    cells = np.flatnonzero(seen)
    sample = cells[:: max(len(cells) // _SURVEYED_CELLS, 1)].copy()
    speckle_db2 = speckle_variance(rise_db[:_SURVEYED_BINS].reshape(-1, seen.size), sample)
    return Plane(plane_arrival(clocks_s, mean_db), plane_truncation(mean_db, complete), speckle_db2)


@dataclass(frozen=True, kw_only=True, eq=False)
class Wash:
    """A bolus as far as it has come."""

    times_s: Floats
    """(T,) of each bin, from the plane's contrast arrival."""
    rise_db: Floats
    """(T, rows, columns) float32 above baseline, and NaN where a bin or a cell was left out."""
    grey: Floats
    """(rows, columns) B-mode level."""
    step_mm: tuple[float, float]
    """Down and across."""
    plane: Plane
    complete: bool
    """No more bins will come, so a parameter whose window is still open is unknown."""


@dataclass(frozen=True, eq=False)
class Measured:
    values: dict[str, Floats]
    """Each of MAPS, float32."""
    risen: Bools
    ended: Bools
    """The rule has ended the pixel's fit, as far as the plane is known yet."""
    closed: Bools
    """The pixel's own windows have closed, so it is frozen."""
    plane: Plane
    compared: Floats
    """(2, rows, columns, 52): the two halves of each pixel's window, and their spectra."""


def measure(
    wash: Wash, wanted: Bools, corner: tuple[int, int] = (0, 0), earlier: Measured | None = None
) -> Measured:
    """The parameters of the `wanted` cells, a mask whose first cell is at `corner` of the grid.

    An `earlier` result for the same cells saves measuring its frozen pixels again, and changes nothing.
    """
    if earlier and earlier.plane is wash.plane:
        values = {name: value.copy() for name, value in earlier.values.items()}
        risen, ended, closed = np.array([earlier.risen, earlier.ended, earlier.closed])
        compared = earlier.compared.copy()
    else:
        values = dict(zip(MAPS, np.full((len(MAPS), *wanted.shape), np.nan, np.float32), strict=True))
        risen, ended, closed = np.zeros((3, *wanted.shape), bool)
        compared = np.full((2, *wanted.shape, _SAMPLES + _FREQUENCIES), np.nan, np.float32)
    ring = wash.rise_db.reshape(len(wash.times_s), -1)
    all_rows, all_columns = np.nonzero(wanted & ~closed)
    for first in range(0, len(all_rows), _CELLS_AT_ONCE):
        rows, columns = all_rows[first : first + _CELLS_AT_ONCE], all_columns[first : first + _CELLS_AT_ONCE]
        cells = (rows + corner[0]) * wash.grey.shape[1] + columns + corner[1]
        curves = gather(ring, cells)
        ends, fit, found = _fit(wash, curves)
        windows = aligned_halves(curves, np.interp(found["at"], wash.times_s, np.arange(len(wash.times_s))))
        whole = ~np.isnan(windows[0, :, -1])
        if not wash.complete:
            _extend(windows, fit, found, ~whole)
        for name, value in (found | {"grey": wash.grey.ravel()[cells]}).items():
            values[name][rows, columns] = value
        compared[:, rows, columns, :_SAMPLES] = windows
        compared[:, rows, columns, _SAMPLES:] = np.abs(np.fft.rfft(windows)[..., 1 : _FREQUENCIES + 1])
        risen[rows, columns] = ends.peak_db >= fixed.MIN_RISE_DB
        ended[rows, columns] = ends.closed
        closed[rows, columns] = ends.closed & wash.plane.truncation.decided & (whole | np.isnan(found["at"]))
    for name, (one, other), gain in (
        ("r", compared[..., :_SAMPLES], 1.0),
        ("rho", compared[..., _SAMPLES:], _SPECTRUM_GAIN),
    ):
        values[name] = ring_similarity(one, wash.step_mm, other, gain * wash.plane.speckle_db2)
    return Measured(values, risen, ended, closed, wash.plane, compared)


def fitted_curve(wash: Wash, curve: Floats) -> tuple[Floats, float] | None:
    """One curve's fit in dB at every bin, and the time at which it ends; None where it has no fit."""
    ends, fit, found = _fit(wash, curve[None].astype(np.float32))
    if np.isnan(found["pt"][0]):
        return None
    return fitted_db(fit, wash.times_s)[0], float(wash.times_s[ends.counts[0] - 1])


def _fit(wash: Wash, curves: Floats) -> tuple[Ends, LdrwFit, dict[str, Floats]]:
    ends = find_ends(curves, wash.plane.truncation, wash.complete)
    end_s = wash.times_s[ends.counts - 1]
    falling = ends.closed if wash.complete else ends.closed | (ends.peak < ends.counts - LOOK_AHEAD - 1)
    fit = fit_until(wash.times_s, curves, ends.counts * falling)
    with np.errstate(all="ignore"):  # a failed fit can hold any number
        found = curve_parameters(fit)
    found["int"] = end_s - found["pt"]
    good = (fit.r2 >= fixed.MIN_R2) & (found["int"] > np.where(ends.closed, 0, _PAST_PEAK_S))
    good &= found["pi"] < 10 ** (ends.peak_db / 10 + 1)
    found = {name: np.where(good, value, np.nan) for name, value in found.items()}
    # A curve with no skew fits well, but at any large μ.
    for name in ("mu", "kappa", "lambda"):
        found[name][~(fit.mu <= fixed.WINDOW_S)] = np.nan
    if not wash.complete:
        rising = ~good & ~ends.closed & (ends.counts > 0)
        found["pi"][rising] = 10 ** (ends.peak_db[rising] / 10) - 1
        found["at"][rising] = wash.times_s[ends.onset[rising]]
    return ends, fit, found | {"r2": fit.r2}


def _extend(windows: Floats, fit: LdrwFit, found: dict[str, Floats], short: Bools) -> None:
    """For a provisional similarity, let the fit stand in for the part of a window that is yet to come."""
    cells = np.flatnonzero(short & ~np.isnan(found["pt"]))
    fits = LdrwFit(fit.alpha[cells], fit.mu[cells], fit.kappa[cells], fit.t0[cells], fit.r2[cells])
    expected = fitted_db(fits, found["at"][cells, None] + np.arange(_SAMPLES))
    windows[:, cells] = np.where(np.isnan(windows[:, cells]), expected, windows[:, cells])
