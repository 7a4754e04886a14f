"""From a frame of real RF, I/Q or B-mode to one form: the complex echo on a coarse grid.

RF holds many more numbers than its band needs. Each line is transformed, the band around the carrier is
kept under a Hann window, and a shorter inverse transform gives the baseband. A picture has no carrier, but
its speckle is a band of spatial frequencies too, whose phase moves with the tissue (Fleet and Jepson, 1990).
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from scipy import fft

from sonograde.models.arrays import Array, Bools, Floats, read_only
from sonograde.models.kernels.compilation import kernel
from sonograde.models.kernels.parallel import equal_shares, share_out
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.geometry import SampleGrid

Signal = Literal["real", "iq", "bmode"]
SIGNAL_NAMES = {"real": "real RF", "iq": "I/Q", "bmode": "B-mode"}

_LEAST_SAMPLES = 64
"""The fewest baseband samples kept of a line, so that a shallow image can still be registered."""
_LEAST_SHARED_NUMBERS = 100_000
"""Handing less than this to another core saves no time: an idle core can take 0.2 ms to wake."""
_TEXTURE_SAMPLES = 4
"""Speckle is the amplitude over its mean within this many samples on either side."""


@dataclass(frozen=True, eq=False)
class Echo:
    """One frame on the baseband's grid. The arrays are (lines, samples)."""

    baseband: Array
    """The complex echo with its carrier removed, as complex64."""
    speckle: Floats
    """The amplitude over its local mean, less 1, as float32. It holds neither gain nor anatomy."""
    carrier: float
    """The frequency that was removed, in cycles per mm of depth."""
    blank: Bools | None = None
    """Where a picture is black, as it is outside the fan."""


class Demodulator:
    """Turns frames of one size into `Echo`s. A frame is (lines, numbers): RF, interleaved I and Q, or a
    picture's amplitudes."""

    def __init__(self, grid: SampleGrid, signal: Signal) -> None:
        self.grid, self.signal = grid, signal
        self.line_step = max(
            min(int(CONFIG.features.max_line_spacing_mm / grid.line_mm(0.5)), grid.lines // 8), 1
        )
        self._length = fft.next_fast_len(grid.samples, real=True)
        needed = fft.next_fast_len(
            max(math.ceil(self._length * grid.sample_mm / CONFIG.features.baseband_sample_mm), _LEAST_SAMPLES)
        )
        self._kept = self._length if signal == "bmode" else min(needed, self._length)
        self.sample_step = self._length / self._kept
        self.sample_mm = grid.sample_mm * self.sample_step
        self.shape = (
            grid.lines // self.line_step,
            int((grid.samples - 1) / self.sample_step) + 1,
        )
        self._bins_per_cycle = self._length * grid.sample_mm

    def across(self, lines: Floats) -> Floats:
        """Convert the baseband's line numbers to shares of the way across the image."""
        return np.asarray(((lines + 0.5) * self.line_step - 0.5) / (self.grid.lines - 1))

    def down(self, samples: Floats) -> Floats:
        """Convert the baseband's sample numbers to shares of the way down a line."""
        return np.asarray(samples * self.sample_step / (self.grid.samples - 1))

    def radians_per_mm(self, carrier: float) -> float:
        """Return how far the phase falls as tissue moves away, for a carrier in cycles per mm."""
        return 2 * math.pi * (carrier + CONFIG.features.iq_carrier_cycles_per_mm * (self.signal == "iq"))

    def __call__(self, frame: Array, carrier: float | None = None) -> Echo:
        """Demodulate a frame at `carrier`, in cycles per mm, or else at the frame's own. Frames that are
        to be compared must share their carrier."""
        if len(frame) != self.grid.lines or frame.shape[1] != self.grid.samples * self.grid.parts:
            raise ValueError(f"a frame of {frame.shape} does not fit the demodulator's grid")
        if carrier is None:
            carrier = self._find_carrier(self._transform(frame, slice(0, self.shape[0])))
        bins, weights = _band(self.signal, self._length, self._kept, round(carrier * self._bins_per_cycle))
        baseband, speckle = np.empty(self.shape, np.complex64), np.empty(self.shape, np.float32)
        blank = np.empty(self.shape, bool) if self.signal == "bmode" else None

        def demodulate(lines: slice) -> None:
            band = _take_band(self._transform(frame, lines), bins, weights)
            baseband[lines] = fft.ifft(band, overwrite_x=True)[:, : self.shape[1]]
            if blank is None:
                amplitude = abs(baseband[lines])
            else:
                amplitude = self._averaged(frame, lines, centred=False)
                blank[lines] = amplitude == 0
            _speckle(amplitude, speckle[lines])

        share_out(demodulate, equal_shares(self.shape[0], 1 + _LEAST_SHARED_NUMBERS // frame.shape[1]))
        return Echo(baseband, speckle, carrier, blank)

    def _averaged(self, frame: Array, lines: slice, centred: bool) -> Floats:
        """Return these lines of the baseband's grid as float32, each the mean of a group of the frame's."""
        groups = frame[lines.start * self.line_step : lines.stop * self.line_step]
        return _average_lines(read_only(groups), self.line_step, centred)

    def _transform(self, frame: Array, lines: slice) -> Array:
        """Return the Fourier transforms of these lines along their depth."""
        if self.signal == "iq":
            return np.asarray(fft.fft(self._averaged(frame, lines, False).view(np.complex64), self._length))
        return np.asarray(fft.rfft(self._averaged(frame, lines, centred=True), self._length))

    def _find_carrier(self, transform: Array) -> float:
        """Return the centroid of the squared power spectrum, which white noise hardly moves."""
        if self.signal == "bmode":
            centre = min(
                CONFIG.features.picture_carrier_cycles_per_mm * self._bins_per_cycle, self._length / 4
            )
        else:
            power = np.square(abs(transform), dtype=float).mean(axis=0)
            # The median of each few bins drops the narrow peaks of an offset or of interference.
            groups = len(power) // 8
            power = np.median(power[: 8 * groups].reshape(groups, 8), axis=1)
            phasors = np.exp(2j * np.pi * (8 * np.arange(groups) + 3.5) / self._length)
            centre = (
                float(np.angle(np.square(power / (power.max() or 1)) @ phasors)) * self._length / (2 * np.pi)
            )
        return float((round(centre) if self.signal == "iq" else max(round(centre), 2)) / self._bins_per_cycle)


@lru_cache(maxsize=16)
def _band(signal: Signal, length: int, kept: int, centre: int) -> tuple[Array, Floats]:
    """Return the bins that make up the baseband's transform, in its order, and their weights."""
    offsets = fft.fftfreq(kept, 1 / kept).round().astype(int)
    bins = centre + offsets
    if signal == "iq":
        return bins % length, (np.cos(np.pi * offsets / kept) ** 2).astype(np.float32)
    # A real signal's band ends at 0 and at half its sampling rate.
    below, above = min(kept / 2, centre), max(min(kept / 2, length / 2 - centre + 1), 1)
    weights = np.cos(np.pi / 2 * np.clip(offsets / np.where(offsets < 0, below, above), -1, 1)) ** 2
    return bins.clip(0, length // 2), weights.astype(np.float32)


@kernel
def _average_lines(frame: Array, step: int, centred: bool) -> Floats:
    """Return the mean of every `step` lines. If `centred`, each such line then loses its own mean."""
    lines = np.zeros((len(frame) // step, frame.shape[1]), np.float32)
    for line in range(len(lines)):
        out, total = lines[line], np.float32(0)
        for source in range(line * step, (line + 1) * step):
            for at in range(len(out)):
                out[at] += np.float32(frame[source, at])
        for at in range(len(out)):
            total += out[at]
        offset = total / np.float32(len(out)) if centred else np.float32(0)
        for at in range(len(out)):
            out[at] = (out[at] - offset) / np.float32(step)
    return lines


@kernel
def _take_band(transform: Array, bins: Array, weights: Floats) -> Array:
    """Return `transform[:, bins] * weights`."""
    band = np.empty((len(transform), len(bins)), np.complex64)
    for line in range(len(transform)):
        for at in range(len(bins)):
            band[line, at] = transform[line, np.uint64(bins[at])] * weights[at]
    return band


@kernel
def _speckle(amplitude: Floats, speckle: Floats) -> None:
    """Fill `speckle`, as `Echo` defines it, from (lines, samples) amplitudes."""
    lines, samples = amplitude.shape
    reach = _TEXTURE_SAMPLES
    padded = np.empty(samples + 2 * reach, np.float32)
    for line in range(lines):
        row, out = amplitude[line], speckle[line]
        for at in range(samples):
            padded[at + reach] = row[at]
        for at in range(reach):
            padded[at], padded[samples + reach + at] = row[0], row[samples - 1]
        for at in range(samples):
            total = np.float32(0)
            for step in range(2 * _TEXTURE_SAMPLES + 1):
                total += padded[at + step]
            # Detail as fine as the samples cannot be interpolated, and would mislead the registration.
            near = padded[at + reach - 1] + np.float32(2) * row[at] + padded[at + reach + 1]
            out[at] = near * np.float32((2 * reach + 1) / 4) / total - np.float32(1) if total > 0 else 0
