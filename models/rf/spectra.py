"""ROI spectra: the mean, over an ROI's samples, of the magnitude of their transform over time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from sonograde.models.arrays import Array, Floats, Ints
from sonograde.models.cores import CORES, share_out
from sonograde.models.kernel import kernel
from sonograde.models.rf.lanes import TAPS
from sonograde.models.rf.spectra_kernel import BINS, MIN_WIDTH, TAP_ONE, WINDOW, sum_magnitudes

_NUMBERS_A_THREAD = 1 << 13
_SHIFT_STEPS = 1024


@dataclass(frozen=True, eq=False)
class Rois:
    """Which numbers of a frame belong to which ROI. An I/Q sample is two numbers."""

    runs: Ints
    """(N, 3) int64: start, stop and ROI of each unbroken stretch of a line, as flat indices."""
    count: int
    _insides: dict[int, "Rois"] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def sizes(self) -> Floats:
        """(count,) how many numbers each ROI holds."""
        lengths = self.runs[:, 1] - self.runs[:, 0]
        return np.bincount(self.runs[:, 2], lengths, self.count).astype(float)

    def on_all_cores(self, work: Callable[["Rois"], Floats]) -> Floats:
        """`work` gives a row for each ROI of its share, and must spend its time outside the GIL."""
        if CORES == 1 or self.sizes.sum() < 2 * _NUMBERS_A_THREAD:
            return work(self)
        shares, places = self._shares
        return np.concatenate(share_out(work, shares)).take(places, axis=0)

    @cached_property
    def _shares(self) -> tuple[list["Rois"], Ints]:
        """Equal shares, cut between lines so that reads stay long, and each ROI's place among them."""
        first_seen = np.zeros(self.count, np.int64)
        first_seen[self.runs[::-1, 2]] = self.runs[::-1, 0]
        order = first_seen.argsort(kind="stable")
        places, whole = order.argsort(), self.sizes.sum()
        count = min(CORES, int(whole) // _NUMBERS_A_THREAD)
        cuts = np.searchsorted(self.sizes[order].cumsum(), whole * np.arange(1, count) / count).tolist()
        shares, place = [], places[self.runs[:, 2]]
        for first, stop in pairwise([0, *cuts, self.count]):
            own = np.flatnonzero((first <= place) & (place < stop))
            runs = self.runs.take(own, axis=0)
            runs[:, 2] = place[own] - first
            shares.append(Rois(runs, stop - first))
        return shares, places

    def inside(self, width: int, margin: int) -> "Rois":
        """Without the `margin` numbers at each end of a line."""
        if margin not in self._insides:
            line_starts = self.runs[:, :1] // width * width
            runs = self.runs.copy()
            runs[:, :2] = np.clip(runs[:, :2] - line_starts, margin, width - margin) + line_starts
            kept = (runs[:, 0] < runs[:, 1]) & (width - 2 * margin >= MIN_WIDTH)
            self._insides[margin] = Rois(runs[kept], self.count)
        return self._insides[margin]


@dataclass(frozen=True, eq=False)
class Window:
    """100 frames, read where they lie."""

    samples: Array
    """Flat. I/Q is interleaved."""
    frames: Ints
    """(100,) int64: where each frame starts, oldest first."""
    width: int
    """Numbers in a line; at least 16."""
    parts: int
    """Numbers in a sample: 1 for real RF, 2 for I/Q."""


@dataclass(frozen=True, eq=False)
class Drift:
    """Motion at constant speed along each line, to be undone before the transform."""

    rates: Floats
    """(lines, 2) float64: samples a frame away from the probe, and radians a frame of I/Q phase."""
    carrier: float
    """The echoes' centre frequency in radians a sample."""


NO_DRIFT = Drift(np.zeros((0, 2)), 0.0)


def roi_spectra(frames: ArrayLike, rois: ArrayLike) -> Floats:
    """The ROI mean of `abs(rfft(frames, axis=0))[1:] / 100`, as (rois.max() + 1, 50) float32.

    `frames` is (100, lines, samples). If it is complex, each positive and negative frequency are
    averaged. `rois` is (lines, samples) of integers, -1 for none. An ROI without samples is NaN.
    """
    frames, rois = np.asarray(frames), np.asarray(rois)
    if frames.ndim != 3 or frames.shape != (WINDOW, *rois.shape) or rois.dtype.kind not in "iu":
        raise ValueError(
            f"roi_spectra needs frames of (100, lines, samples) and integer rois of (lines, samples), "
            f"not {frames.shape} and {rois.dtype} {rois.shape}"
        )
    parts = 2 if frames.dtype.kind == "c" else 1
    usable = frames.dtype.newbyteorder("=") if frames.dtype.char not in "e?" else np.dtype(np.float32)
    numbers = np.ascontiguousarray(frames, usable).reshape(WINDOW, rois.size)
    numbers = numbers.view(numbers.real.dtype)
    if numbers.shape[1] < MIN_WIDTH:
        numbers = np.pad(numbers, ((0, 0), (0, MIN_WIDTH)))
    width = numbers.shape[1]
    window = Window(numbers.ravel(), np.arange(WINDOW) * width, width, parts)
    return _as_runs(rois.ravel(), parts).on_all_cores(partial(window_spectra, window))


def window_spectra(window: Window, rois: Rois, drift: Drift = NO_DRIFT) -> Floats:
    """(rois.count, 50) float32.

    Undoing drift leaves out the few samples at each end of a line that it would carry past the end.
    """
    taps, samples = _shift_filters(round(drift.carrier, 1), window.parts), read_only(window.samples)
    margin, scale = 0, WINDOW
    if len(drift.rates):
        furthest = float(abs(drift.rates[:, 0]).max()) * (WINDOW - 1) / 2
        margin, scale = (math.ceil(furthest) + TAPS // 2) * window.parts, WINDOW * TAP_ONE
        rois = rois.inside(window.width, margin)
    spectra = np.zeros((rois.count, BINS), np.float32)
    if len(rois.runs):
        sum_magnitudes(
            samples, window.frames, window.width, margin, window.parts, rois.runs, drift.rates, taps, spectra
        )
    spectra /= np.where(rois.sizes > 0, scale * rois.sizes, np.nan).astype(np.float32)[:, None]
    return spectra


def read_only(array: Array) -> Array:
    """A view that cannot be written to. numba would compile a kernel once for each kind."""
    view = array.view()
    view.flags.writeable = False
    return view


def _as_runs(labels: Ints, parts: int) -> Rois:
    runs = np.empty((len(labels), 3), np.int64)
    runs = runs[: _find_runs(read_only(labels.astype(np.int64, copy=False)), parts, runs)]
    return Rois(runs, int(runs[:, 2].max(initial=-1)) + 1)


@kernel
def _find_runs(labels: Ints, parts: int, runs: Ints) -> int:
    count = start = 0
    for stop in range(1, len(labels) + 1):
        if stop == len(labels) or labels[stop] != labels[stop - 1]:
            runs[count, 0], runs[count, 1], runs[count, 2] = start * parts, stop * parts, labels[start]
            count, start = count + int(labels[start] >= 0), stop
    return count


@lru_cache
def _shift_filters(carrier: float, parts: int) -> Ints:
    """(steps + 1, TAPS) int16: least-squares interpolators for a Gaussian band around the carrier.

    Fitting the band, rather than all frequencies, is what lets so short a filter keep its gain at every
    shift. A gain that varied with the shift would show as a peak in the spectrum.
    """
    spread = max(0.22 * carrier, 0.5 if parts == 2 else 0.1)

    def correlation(lag: Floats) -> Floats:
        band: Floats = np.exp(-0.5 * (spread * lag) ** 2) * np.cos(carrier * lag)
        return band + 1e-5 * np.sinc(lag) + 100  # a little noise, and an ADC's offset

    places = np.arange(TAPS, dtype=float) + 1 - TAPS // 2
    wanted = correlation(places[:, None] - np.linspace(0, 1, _SHIFT_STEPS + 1))
    taps = np.linalg.solve(correlation(places[:, None] - places), wanted).T
    # Rounding the running sum keeps the total exact, so that an offset passes unchanged.
    rounded: Floats = np.diff(np.rint(TAP_ONE * taps.cumsum(axis=1)), axis=1, prepend=0)
    return rounded.astype(np.int16, order="C")
