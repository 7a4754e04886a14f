"""Turns the bins of a cine into each cell's time-intensity curve."""

import math
from dataclasses import dataclass

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from sonograde.models.arrays import Array, Bools, Floats, Ints
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.grey_scale import GreyScale
from sonograde.models.dce.grid import blur, gaussian, shifted
from sonograde.models.dce.registration import BinAlignment
from sonograde.models.dce.shared_terms import SecondPass, SharedTerms, convolution_matrix
from sonograde.models.kernels.compilation import kernel

UNKNOWN = -32768
"""The int16 that stands for NaN."""
STEPS_PER_GREY = 64
"""Levels are held as int16, which halves the memory that a bolus takes."""
_SECONDS_PER_BIN, _PER_SECOND = CONFIG.bin_s, round(1 / CONFIG.bin_s)
"""Kernels can read a module's constants, and not the fields of the config."""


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
        curves, baseline, table = (
            gather(self.rises, cells),
            self.baseline.ravel()[cells, None],
            self.grey_scale.grey,
        )
        means = _second_means(curves)
        correction = _look_up(table, means + baseline) - _look_up(table, baseline) - means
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
    baseline = _mean_aligned(cine.levels, cine.fan, np.where(in_baseline[:, None], corners, np.nan), *shape)
    if usable is not None:
        baseline[~usable] = np.nan
    # Averaging over a cell has done part of the blurring.
    down, across = (
        gaussian(math.sqrt(max((CONFIG.blur_mm / step) ** 2 - 1 / 12, 0))) for step in cine.step_mm
    )
    return TimeIntensityCurves(
        times_s=cine.times_s[first:],
        rises=_rises(cine.levels[first:], cine.fan, corners[first:], baseline, down, across),
        baseline=blur(baseline, down, across),
        in_baseline=in_baseline[first:],
        grey_scale=cine.grey_scale,
        db_per_grey=cine.db_per_grey,
    )


def calcified(cine: Cine, path: Floats, in_baseline: Bools) -> Bools:
    """Return the (rows, columns) cells in or beside small regions that were bright before any bubble came."""
    corners = np.full((len(cine.times_s), 2), np.nan)
    corners[cine.present] = np.round(path, 3)
    corners[~in_baseline] = np.nan
    level_db = _mean_aligned(cine.levels, cine.fan, corners, *cine.fan.shape) * f32(cine.db_per_grey)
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
    first = curves_db.copy()
    _add_between(
        first,
        10
        * np.log10((first_share + f32(CONFIG.second_pass_margin)).clip(f32(CONFIG.min_first_pass_share), 1)),
    )
    return first


def cells_of(cine: Cine, number: int) -> Floats:
    """Return one bin's luma as float32 (rows, columns), with NaN outside the fan."""
    return _aligned(cine.levels[number], cine.fan, 0.0, 0.0, *cine.fan.shape)


@kernel
def _aligned(levels: Array, fan: Bools, top: float, left: float, rows: int, columns: int) -> Floats:
    """Return the interpolated luma of a box whose first cell lies at (top, left), with NaN beyond the fan."""
    first_row, first_column = math.floor(top), math.floor(left)
    whole = top == first_row and left == first_column
    patch = np.full((rows + (not whole), columns + (not whole)), np.nan, np.float32)
    start, stop = max(first_column, 0), min(first_column + patch.shape[1], levels.shape[1])
    for row in range(max(first_row, 0), min(first_row + len(patch), len(levels)) if start < stop else 0):
        source, inside = levels[row, start:stop], fan[row, start:stop].view(np.uint8)
        line = patch[row - first_row, start - first_column :]
        for i in range(u64(len(source))):
            level = f32(source[i]) * f32(1 / STEPS_PER_GREY)
            line[i] = level if inside[i] else f32(np.nan)
    if whole:
        return patch
    moved, box = shifted(patch, top - first_row, left - first_column), np.empty((rows, columns), np.float32)
    for row in range(rows):
        for i in range(u64(columns)):
            box[row, i] = moved[row, i]
    return box


@kernel
def _mean_aligned(levels: Array, fan: Bools, corners: Floats, rows: int, columns: int) -> Floats:
    """Average a box over the bins whose corner is not NaN. A cell that none of them shows is NaN."""
    total, count = np.zeros(rows * columns, np.float32), np.zeros(rows * columns, np.float32)
    for number in range(len(levels)):
        if not np.isnan(corners[number, 0]):
            cells = _aligned(
                levels[number], fan, corners[number, 0], corners[number, 1], rows, columns
            ).ravel()
            for i in range(len(cells)):
                total[i] += cells[i] if cells[i] == cells[i] else f32(0)
                count[i] += f32(cells[i] == cells[i])
    return (total / count).reshape(rows, columns)


@kernel
def _rises(
    levels: Array, fan: Bools, corners: Floats, baseline: Floats, down: Floats, across: Floats
) -> Array:
    """Return each bin's registered and blurred luma above the baseline, as int16 (T, rows, columns)."""
    rows, columns = baseline.shape
    rises = np.empty((len(levels), rows, columns), np.int16)
    for number in range(len(levels)):
        packed = rises[number].ravel()
        if np.isnan(corners[number, 0]):
            packed[:] = UNKNOWN
            continue
        cells = _aligned(levels[number], fan, corners[number, 0], corners[number, 1], rows, columns)
        above, before = cells.ravel(), baseline.ravel()
        for i in range(len(above)):
            above[i] -= before[i]
        rise = blur(cells, down, across).ravel()
        for i in range(len(rise)):
            steps = np.rint(rise[i] * f32(STEPS_PER_GREY))
            packed[i] = np.int32(steps if steps == steps else f32(UNKNOWN))
    return rises


def gather(rises: Array, cells: Ints) -> Floats:
    """Return the (N, T) float32 curves, in grey levels, of some cells of int16 (T, rows, columns)."""
    if len(cells) and not 0 <= cells.min() <= cells.max() < rises[0].size:
        raise IndexError("A cell lies outside the grid.")
    return _gather(rises.reshape(len(rises), -1), np.array(cells, np.int64))


@kernel
def _gather(bins: Array, cells: Ints) -> Floats:
    """Transpose the cells in groups that fill one cache line."""
    curves, block = np.empty((len(cells), len(bins)), np.float32), np.empty((32, len(bins)), np.int16)
    for first in range(0, len(cells), 32):
        some = cells[first : first + 32]
        for time in range(len(bins)):
            for i in range(len(some)):
                block[i, time] = bins[time, u64(some[i])]
        packed, levels = block.ravel(), curves[first : first + 32].ravel()
        for i in range(len(levels)):
            levels[i] = f32(packed[i]) * f32(1 / STEPS_PER_GREY) if packed[i] != UNKNOWN else f32(np.nan)
    return curves


@kernel
def _second_means(curves: Floats) -> Floats:
    """Return the (N, seconds) means of each second's bins, interpolated across the seconds that have none."""
    bins = curves.shape[1]
    means = np.zeros((len(curves), (bins + _PER_SECOND - 1) // _PER_SECOND), np.float32)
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
    return means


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


@kernel
def _look_up(table: Floats, levels: Floats) -> Floats:
    """Look levels up in a table of 256 entries, with interpolation. NaN stays NaN."""
    found = np.empty_like(levels)
    given, new = levels.ravel(), found.ravel()
    for i in range(len(given)):
        level = min(max(given[i], f32(0)), f32(254.999)) if given[i] == given[i] else f32(0)
        below = u64(level)
        new[i] = (
            table[below] + (level - f32(below)) * (table[below + u64(1)] - table[below]) + f32(0) * given[i]
        )
    return found
