"""ROI spectra: the mean, over an ROI's samples, of the magnitude of their transform over time."""

import math
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from sonograde.models.arrays import Array, Floats, Ints, read_only
from sonograde.models.kernels.simd import TAPS
from sonograde.models.rf.runs import SampleRuns
from sonograde.models.rf.spectra_kernel import BINS, MIN_WIDTH, TAP_ONE, WINDOW, mean_magnitudes

_SHIFT_STEPS = 1024
"""Drift is undone in steps of one over this of a sample."""


@dataclass(frozen=True, eq=False)
class Window:
    """The samples of 100 frames, which are read in place."""

    samples: Array
    """The flat buffer that holds the frames. I/Q is interleaved."""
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
    """Return the ROI mean of `abs(rfft(frames, axis=0))[1:] / 100`, as (rois.max() + 1, 50) float32.

    `frames` is (100, lines, samples). If it is complex, each positive and negative frequency are
    averaged. `rois` is (lines, samples) of integers, -1 for none. An ROI without samples is NaN.
    Bin k is the frequency k / 100 of the frame rate, in the frames' own units. These are the features of
    Azizi et al. 2016.

    >>> frames = np.cos(2 * np.pi * 6 * np.arange(100) / 100)[:, None, None] * np.ones((2, 16))
    >>> spectra = roi_spectra(frames, np.zeros((2, 16), int))
    >>> spectra.shape, int(spectra.argmax()) + 1, round(float(spectra.max()), 3)
    ((1, 50), 6, 0.5)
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
    return SampleRuns.labelled(rois, parts).on_all_cores(partial(window_spectra, window))


def window_spectra(window: Window, rois: SampleRuns, drift: Drift = NO_DRIFT) -> Floats:
    """Return the (rois.count, 50) float32 spectra that `roi_spectra` defines, with `drift` undone first.

    Undoing drift leaves out the few samples at each end of a line that it would carry past the end.
    """
    taps, samples = _shift_filters(round(drift.carrier, 1), window.parts), read_only(window.samples)
    margin = 0
    if len(drift.rates):
        furthest = float(abs(drift.rates[:, 0]).max()) * (WINDOW - 1) / 2
        margin = (math.ceil(furthest) + TAPS // 2) * window.parts
        rois = rois.inside(window.width, margin)
    if not len(rois.runs):
        return np.full((rois.count, BINS), np.nan, np.float32)
    return mean_magnitudes(
        samples, window.frames, window.width, margin, window.parts, rois.runs, drift.rates, taps, rois.sizes
    )


@lru_cache
def _shift_filters(carrier: float, parts: int) -> Ints:
    """(steps + 1, TAPS) int16: least-squares interpolators for a Gaussian band around the carrier.

    Fitting the band, rather than all frequencies, is what lets so short a filter keep its gain at every
    shift. A gain that varied with the shift would show as a peak in the spectrum.
    """
    spread = max(0.22 * carrier, 0.5 if parts == 2 else 0.1)

    def correlation(lag: Floats) -> Floats:
        band: Floats = np.exp(-0.5 * (spread * lag) ** 2) * np.cos(carrier * lag)
        noise: Floats = 1e-5 * np.sinc(lag).astype(float)  # long double on Windows, once nibabel is imported
        return band + noise + 100  # with a little noise, and an ADC's offset

    places = np.arange(TAPS, dtype=float) + 1 - TAPS // 2
    wanted = correlation(places[:, None] - np.linspace(0, 1, _SHIFT_STEPS + 1))
    taps = np.linalg.solve(correlation(places[:, None] - places), wanted).T
    # Rounding the running sum keeps the total exact, so that an offset passes unchanged.
    rounded: Floats = np.diff(np.rint(TAP_ONE * taps.cumsum(axis=1)), axis=1, prepend=0)
    return rounded.astype(np.int16, order="C")
