"""Decides where each curve's fit ends, and samples the stretch of it that is compared with its neighbours.

Curves are (N, T) float32 in dB above baseline, with one value for each bin and NaN where a bin is missing.
"""

import math
import statistics
from dataclasses import dataclass

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from sonograde.models.arrays import Array, Bools, Floats, Ints
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.grid import gaussian
from sonograde.models.kernels.compilation import inline, kernel

_SMOOTHING = gaussian(CONFIG.smoothing_s / CONFIG.bin_s)
_TAPS = len(_SMOOTHING)
LOOK_AHEAD = _TAPS // 2
"""Smoothing a bin needs this many later bins."""
_MIN_RISE_DB, _FALL_DB = CONFIG.min_rise_db, CONFIG.fall_db
"""Kernels can read a module's constants, and not the fields of the config."""
_LONG_GAP = round(1.5 / CONFIG.bin_s)
"""A gap of up to this many bins, 1.5 s, is bridged at no cost, since the smoothing spans it."""
_MOST_IN_GAPS = 0.4
"""A window is unknown if more of it than this lies in gaps of over `_LONG_GAP` bins."""
_LEAST_STEP_DB = 4.0
"""A smaller jump may be speckle, and is never taken for text."""
_STEP_SHARE = 0.85
"""A curve that makes this share of its rise within a second is text being typed."""
_CHUNK = 64
"""A curve is smoothed in pieces of this many bins, so that nothing beyond its fit's end is computed."""


@dataclass(frozen=True, eq=False)
class FitEnds:
    """Where the fit of each curve ends. Every field is (N,)."""

    counts: Ints
    """Bins to fit, from the first. 0 where the curve has not risen, has only stepped, or is full of gaps."""
    closed: Bools
    """Whether the rule ended the fit, and not the end of the data."""
    peak_db: Floats
    peak: Ints
    """The bin of the smoothed curve's peak."""
    onset: Ints
    """The bin at which the smoothed curve reached 5% of its peak, in linear intensity."""


def find_ends(curves: Floats, after_peak_s: float, complete: bool) -> FitEnds:
    """End each fit where its smoothed curve has fallen by `CONFIG.fall_db`, or `after_peak_s` after its peak.

    The rule is our own, and uses only a curve's past. Unless the curves are `complete`, their last bins are
    not yet judged.
    """
    count = len(curves)
    counts, peak, onset = np.zeros((3, count), np.int64)
    ends = FitEnds(counts, np.zeros(count, bool), np.zeros(count), peak, onset)
    _find_ends(
        curves,
        round(after_peak_s / CONFIG.bin_s),
        0 if complete else LOOK_AHEAD,
        np.empty(curves.shape[1], np.int32),
        (ends.counts, ends.closed, ends.peak_db, ends.peak, ends.onset),
    )
    return ends


@kernel
def _find_ends(
    curves: Floats,
    after_peak: int,
    unsettled: int,
    in_gaps: Array,
    found: tuple[Ints, Bools, Floats, Ints, Ints],
) -> None:
    counts, closed, peak_db, peaks, onset = found
    bins, reach = curves.shape[1], LOOK_AHEAD
    padded, smooth = np.zeros(bins + 2 * reach + _CHUNK, np.float32), np.empty(bins + _CHUNK, np.float32)
    curve = padded[reach:]
    for cell in range(len(curves)):
        length = _bridge(curves[cell], curve, in_gaps)
        if length <= reach:
            continue
        for i in range(reach):
            padded[reach - 1 - i], padded[reach + length + i] = curve[i], curve[length - 1 - i]
        top, peak, end = -np.inf, 0, length - 1
        for now in range(length - unsettled):
            if now % _CHUNK == 0:
                _smooth(padded, now, smooth)
            if smooth[now] > top:
                top, peak = smooth[now], now
            elif top >= _MIN_RISE_DB and (smooth[now] <= top - _FALL_DB or now - peak >= after_peak):
                end, closed[cell] = now, True
                break
        start, five_percent = peak, 10 * math.log10(1 + 0.05 * (10 ** (top / 10) - 1))
        while start > 0 and smooth[start - 1] > five_percent:
            start -= 1
        peak_db[cell], peaks[cell], onset[cell] = top, peak, start
        seen = in_gaps[end] - in_gaps[max(start - 1, 0)] <= _MOST_IN_GAPS * (end - start)
        if top >= _MIN_RISE_DB and seen and not _is_step(padded, smooth, peak):
            counts[cell] = end + 1


@inline
def _is_step(padded: Floats, smooth: Floats, peak: int) -> bool:
    """Return whether nearly the whole rise came within a second, which is text appearing and no bolus."""
    middle = peak
    while middle > 0 and smooth[middle - 1] > smooth[peak] / 2:
        middle -= 1
    jump = f32(0)
    for i in range(middle + LOOK_AHEAD + 1, middle + LOOK_AHEAD + 4):
        jump += padded[u64(i)] - padded[u64(i - 5)]
    return bool(jump / 3 > max(_STEP_SHARE * smooth[peak], _LEAST_STEP_DB))


@inline
def _smooth(padded: Floats, first: int, smooth: Floats) -> None:
    """Smooth the chunk of bins from `first` on."""
    for i in range(u64(_CHUNK)):
        total = f32(0)
        for step in range(_TAPS):
            total += _SMOOTHING[step] * padded[u64(first) + i + u64(step)]
        smooth[u64(first) + i] = total


@kernel
def _bridge(given: Floats, curve: Floats, in_gaps: Array) -> int:
    """Copy a curve with lines drawn across its gaps, and count in `in_gaps` the bins of long gaps so far.

    Returns the length up to the last known bin.
    """
    total = f32(0)
    for i in range(len(given)):
        curve[i], in_gaps[i] = given[i], 0
        total += given[i]
    if total == total:
        return len(given)
    last, before, lost = -1, f32(0), 0
    for i in range(len(given)):
        if curve[i] == curve[i]:
            for missing in range(last + 1, i):
                curve[missing] = before + (curve[i] - before) * f32(missing - last) / f32(i - last)
                lost += i - last > _LONG_GAP
                in_gaps[missing] = lost
            last, before, in_gaps[i] = i, curve[i], lost
    return last + 1


def aligned_halves(curves: Floats, starts: Floats) -> Floats:
    """Sample each curve twice, once a second for `CONFIG.correlation_s`, as (2, N, samples) in dB.

    `starts` is (N,), in bins. The first copy is drawn from the even bins alone and the second from the odd,
    so that they share the perfusion and not the speckle. A sample is NaN beyond its curve's end, or once too
    much of the curve has lain in long gaps.
    """
    if starts.shape != (len(curves),) or (starts < 0).any():
        raise ValueError("Each curve needs a start of 0 or more.")
    halves = np.full((2, len(curves), round(CONFIG.correlation_s)), np.nan, np.float32)
    _sample_halves(curves, starts, 1 / CONFIG.bin_s, np.empty(curves.shape[1], np.int32), halves)
    return halves


def speckle_variance(curves: Floats) -> float:
    """Return the speckle's variance, in dB², in the mean of a curve's two halves. It is the median over the
    curves."""
    halves = aligned_halves(curves, np.zeros(len(curves)))
    apart = (halves[0] - halves[1]) / 2
    counts = (~np.isnan(apart)).sum(axis=1)
    variances = np.nansum(apart**2, axis=1)[counts > 0] / counts[counts > 0]
    return statistics.median(variances.tolist()) if len(variances) else 0.0


@kernel
def _sample_halves(curves: Floats, starts: Floats, stride: float, in_gaps: Array, halves: Floats) -> None:
    padded = np.zeros(curves.shape[1] + 4, np.float32)
    curve, most_in_gaps = padded[4:], _MOST_IN_GAPS * stride * halves.shape[2]
    for cell in range(len(curves)):
        if np.isnan(starts[cell]):
            continue
        length = _bridge(curves[cell], curve, in_gaps)
        for sample in range(halves.shape[2]):
            at = starts[cell] + sample * stride
            if at + 4 >= length or in_gaps[int(at)] - in_gaps[int(starts[cell])] > most_in_gaps:
                break
            for half in range(2):
                place = (at + 4 - half) / 2
                part, j = f32(place - int(place)), u64(2 * int(place) + half - 2)
                a, b, c, d = padded[j], padded[j + u64(2)], padded[j + u64(4)], padded[j + u64(6)]
                halves[half, cell, sample] = (a + b + b + c + part * (d + c - b - a)) * f32(0.25)
