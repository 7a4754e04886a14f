"""Turns the bins of a cine into each cell's time-intensity curve."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from sonograde.models.arrays import Array, Bools, Floats, Ints
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.grey_scale import GreyScale
from sonograde.models.dce.grid import blur, gaussian, known_mean, shifted
from sonograde.models.dce.registration import BinAlignment
from sonograde.models.dce.shared_terms import SecondPass, SharedTerms, convolution_matrix
from sonograde.models.kernels.compilation import kernel

UNKNOWN = -32768
"""The int16 that stands for NaN."""
STEPS_PER_GREY = 64
"""Levels are held as int16, which halves the memory that a bolus takes."""
_SECONDS_PER_BIN, _PER_SECOND = CONFIG.bin_s, round(1 / CONFIG.bin_s)
"""Kernels can read a module's constants, and not the fields of the config."""
_CELLS_AT_ONCE = 1 << 17
"""Bins are aligned in groups of about this many cells, which stay in the processor's cache."""
_GATHERED_CELLS = 32
"""Curves are gathered in groups of this many cells, whose levels in a bin fill one cache line."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Cine:
    """One plane's contrast panel in bins of 0.2 s and cells of about 0.5 mm, as the screen showed it."""

    times_s: Floats
    """(T,) the mean time of each bin's frames, or of the bin itself where it has none."""
    present: Bools
    """(T,) the bins that showed the plane. In the others, nothing below means anything."""
    levels: Array
    """(T, rows, columns) int16: the cells' mean luma, times STEPS_PER_GREY."""
    alignments: tuple[BinAlignment, ...]
    """Where the live registration found the tissue in each present bin."""
    pose_offsets: Floats
    """(present bins, 2): the offsets, in cells, that the probe's pose explains."""
    fan: Bools
    """(rows, columns): the cells that show tissue."""
    bmode: Floats | None
    """(rows, columns): the B-mode panel's mean before the contrast, at an offset of 0."""
    grey_scale: GreyScale
    step_mm: tuple[float, float]
    """The height and width of a cell."""
    db_per_grey: float

    def luma(self, bins: int | slice, box: tuple[slice, slice] = np.s_[:, :]) -> Floats:
        """Return the float32 luma of a box of cells in one bin or a run of them, with NaN outside the fan."""
        luma = self.levels[bins, *box].astype(np.float32)
        luma *= self._luma_per_step[box]
        return luma

    @cached_property
    def _luma_per_step(self) -> Floats:
        return np.where(self.fan, f32(1 / STEPS_PER_GREY), f32(np.nan))


@dataclass(frozen=True, kw_only=True, eq=False)
class TimeIntensityCurves:
    """The curves of a box of a cine's cells, registered and blurred."""

    times_s: Floats
    rises: Array
    """(T, rows, columns) int16: luma above the baseline, times STEPS_PER_GREY."""
    baseline: Floats
    """(rows, columns) luma. NaN where a cell has no curve."""
    in_baseline: Bools
    grey_scale: GreyScale
    db_per_grey: float

    def levels_db(self, cells: Ints, shared: SharedTerms) -> Floats:
        """Return the (N, T) float32 curves of some cells, in dB above their baseline.

        Cells are numbered row by row. The screen's grey scale, changes of gain and bursts are undone. A
        correction that is not linear is computed on each second's mean and added to the bins, since applying
        it to noisy bins would bias them.
        """
        curves, baseline = _curves_of(self.rises, cells), self.baseline.ravel()[cells, None]
        means, grey_of = _second_means(curves), self.grey_scale.grey_of
        correction = grey_of(means + baseline) - grey_of(baseline) - means
        # Near black, the correction would turn compression's ripples beside the fan into a bolus.
        correction[means.max(axis=1) * self.db_per_grey < CONFIG.min_rise_db] = 0
        _add_between(curves, correction)
        curves *= f32(self.db_per_grey)
        if shared.terms:
            gain_db, survival = shared.gain_db(self.times_s), shared.survival(self.times_s)
            curves -= (gain_db - gain_db[self.in_baseline].mean()).astype(np.float32)
            burst = np.flatnonzero(survival < 0.99)
            bubbles = np.maximum(10 ** (curves[:, burst] / 10) - 1, 0)
            curves[:, burst] += 10 * np.log10((1 + bubbles / survival[burst]) / (1 + bubbles))
            curves[:, survival < CONFIG.min_survival] = np.nan
        return curves


def aligned_curves(
    cine: Cine, path: Floats, in_baseline: Bools, box: tuple[slice, slice], usable: Bools | None = None
) -> TimeIntensityCurves:
    """Return the curves of a box of cells from the baseline on, given the tissue's (present bins, 2) offsets.

    `in_baseline` is (T,). `usable` has the box's shape, and leaves cells out so that they spoil no neighbour.
    """
    if cine.levels.shape != (len(cine.times_s), *cine.fan.shape) or len(path) != cine.present.sum():
        raise ValueError("A cine's levels, times, fan and path must agree in shape.")
    first, shape = int(np.argmax(in_baseline)), cine.fan[box].shape
    corners = np.full((len(cine.times_s), 2), np.nan)
    corners[cine.present] = np.round(path, 3) + np.array([box[0].start, box[1].start])
    baseline = _mean_luma(cine, in_baseline, corners, shape)
    if usable is not None:
        baseline[~usable] = np.nan
    # Averaging over a cell has done part of the blurring.
    down, across = (
        gaussian(math.sqrt(max((CONFIG.blur_mm / step) ** 2 - 1 / 12, 0))) for step in cine.step_mm
    )
    rises = np.empty((len(corners) - first, *shape), np.int16)
    at_once = -(-_CELLS_AT_ONCE // baseline.size)
    for start in range(0, len(rises), at_once):
        bins = slice(first + start, first + start + at_once)
        luma = _aligned_luma(cine, bins, corners, shape)
        luma -= baseline
        steps = blur(luma, down, across)
        steps *= STEPS_PER_GREY
        rises[start : start + at_once] = np.fmax(np.rint(steps, out=steps), UNKNOWN, out=steps)
    return TimeIntensityCurves(
        times_s=cine.times_s[first:],
        rises=rises,
        baseline=blur(baseline, down, across),
        in_baseline=in_baseline[first:],
        grey_scale=cine.grey_scale,
        db_per_grey=cine.db_per_grey,
    )


def calcified(cine: Cine, path: Floats, in_baseline: Bools) -> Bools:
    """Return the (rows, columns) cells in or beside small regions that were bright before any bubble came."""
    corners = np.full((len(cine.times_s), 2), np.nan)
    corners[cine.present] = np.round(path, 3)
    level_db = _mean_luma(cine, in_baseline, corners, cine.fan.shape) * f32(cine.db_per_grey)
    known = level_db[np.isfinite(level_db)]
    usual_db = float(np.median(known)) if len(known) else math.inf
    around_db = blur(level_db, *(gaussian(CONFIG.calcification_surround_mm / step) for step in cine.step_mm))
    spots = (
        (level_db > usual_db + CONFIG.calcification_db)
        & (level_db > around_db + CONFIG.calcification_contrast_db)
    ).astype(np.float32)
    square = np.ones(3, np.float32)
    return blur(spots, square, square) > 0


def without_second_pass(curves_db: Floats, second_pass: SecondPass | None) -> Floats:
    """Return the first pass of (N, T) curves in dB. Each curve's own past says how much of it has
    recirculated."""
    if second_pass is None:
        return curves_db
    intensity = np.exp(_second_means(curves_db) * f32(math.log(10) / 10))
    count, triangle = intensity.shape[1], 1 - abs(np.arange(1 - _PER_SECOND, _PER_SECOND)) / _PER_SECOND
    weights = np.convolve(second_pass.weights((count + 2) * _PER_SECOND, CONFIG.bin_s), triangle, "same")
    returned = np.eye(count) - np.linalg.inv(
        np.eye(count) + convolution_matrix(weights[::_PER_SECOND][:count])
    )
    returned[abs(returned) < 1e-9] = 0  # denormal numbers are slow
    peaks = (intensity[:, :-2] * intensity[:, 1:-1] * intensity[:, 2:]).argmax(axis=1) + 1
    begun = second_pass.begun((np.arange(count) - peaks[:, None]).astype(np.float32))
    first_share = 1 - begun * ((intensity - 1) @ returned.astype(np.float32)) / intensity
    kept_share = (first_share + f32(CONFIG.second_pass_margin)).clip(f32(CONFIG.min_first_pass_share), 1)
    first = curves_db.copy()
    _add_between(first, 10 * np.log10(kept_share))
    return first


def _aligned_luma(cine: Cine, bins: slice, corners: Floats, shape: tuple[int, ...]) -> Floats:
    """Return the (bins, *shape) luma of a box, whose first cell lies at one of (T, 2) corners in each bin."""
    # Only the cells that the box passes over are converted, since a target's box is a small part of the grid.
    top, left = (max(math.floor(each), 0) for each in np.fmin.reduce(corners))
    bottom, right = (max(math.ceil(each), 0) for each in np.fmax.reduce(corners) + shape)
    return shifted(cine.luma(bins, np.s_[top:bottom, left:right]), corners[bins] - (top, left), shape)


def _mean_luma(cine: Cine, bins: Bools, corners: Floats, shape: tuple[int, ...]) -> Floats:
    """Average a box over one unbroken run of the bins. A cell that none of them shows is NaN."""
    first = int(bins.argmax())
    luma = _aligned_luma(cine, slice(first, first + bins.sum()), corners, shape)
    return known_mean(luma, 0).astype(np.float32)


def _curves_of(rises: Array, cells: Ints) -> Floats:
    """Return the (N, T) float32 curves, in grey levels, of some cells of int16 (T, rows, columns)."""
    if len(cells) and not 0 <= cells.min() <= cells.max() < rises[0].size:
        raise IndexError("A cell lies outside the grid.")
    curves = np.empty((len(cells), len(rises)), np.float32)
    block = np.empty((_GATHERED_CELLS, len(rises)), np.int16)
    _gather(rises.reshape(len(rises), -1), cells.astype(np.uint64), block, curves)
    return curves


@kernel
def _gather(bins: Array, cells: Ints, block: Array, curves: Floats) -> None:
    for first in range(0, len(cells), _GATHERED_CELLS):
        count = u64(min(_GATHERED_CELLS, len(cells) - first))
        for time in range(len(bins)):
            for i in range(count):
                block[i, time] = bins[time, cells[u64(first) + i]]
        for i in range(count):
            for time in range(len(bins)):
                steps = block[i, time]
                level = f32(steps) * f32(1 / STEPS_PER_GREY)
                curves[u64(first) + i, time] = level if steps != UNKNOWN else f32(np.nan)


def _second_means(curves: Floats) -> Floats:
    """Return the (N, seconds) means of each second's bins, interpolated across the seconds that have none."""
    means = np.empty((len(curves), -(-curves.shape[1] // _PER_SECOND)), np.float32)
    _average_seconds(curves, means)
    return means


@kernel
def _average_seconds(curves: Floats, means: Floats) -> None:
    bins = curves.shape[1]
    for cell in range(len(curves)):
        last, before = -1, f32(0)
        for second in range(means.shape[1]):
            total = count = f32(0)
            for i in range(u64(second * _PER_SECOND), u64(min((second + 1) * _PER_SECOND, bins))):
                level = curves[cell, i]
                total += level if level == level else f32(0)
                count += f32(level == level)
            means[cell, second] = before
            if count:
                mean = means[cell, second] = total / count
                for missing in range(last + 1, second):
                    means[cell, missing] = before + (mean - before) * f32(missing - last) / f32(second - last)
                last, before = second, mean


@kernel
def _add_between(curves: Floats, seconds: Floats) -> None:
    """Add to each bin the line between the values of the two nearest seconds."""
    bins, middle, last = curves.shape[1], _PER_SECOND // 2, seconds.shape[1] - 1
    for cell in range(len(curves)):
        for i in range(min(middle, bins)):
            curves[cell, i] += seconds[cell, 0]
        for second in range(last + 1):
            start, now = second * _PER_SECOND + middle, seconds[cell, second]
            slope = (seconds[cell, min(second + 1, last)] - now) * f32(_SECONDS_PER_BIN)
            for i in range(min(_PER_SECOND, bins - start)):
                curves[cell, u64(start + i)] += now + slope * f32(i)
