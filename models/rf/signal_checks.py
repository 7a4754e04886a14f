"""Whether there is an echo to grade.

`unusable_values` and `SignalCheck` judge whole frames: a freeze, clipping, a probe in the air, or pictures
given as RF. `EchoLevels` judges each ROI: clipping and shadows. The tests are ours; the papers have none.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from sonograde.models.arrays import Array, Bools, Floats, Ints
from sonograde.models.kernels.compilation import kernel
from sonograde.models.rf.baseband import Signal
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.layout import ADD_BMODE
from sonograde.models.rf.runs import SampleRuns

_SAMPLED_LINES = 16
"""Tests of a whole frame read only this many of its lines, so that they cost little."""
_LEAST_SAMPLES = 4
"""An ROI with fewer numbers is a sliver, whose level means nothing."""
_DEPTH_BANDS = 16
"""The number of bands of depth in which the tissue's usual power is measured."""


@dataclass(frozen=True, eq=False)
class EchoLevels:
    """How strong one frame's echo is."""

    frame: Array
    """The arranged frame, as (lines, numbers)."""
    clip_limits: tuple[float, float]
    """Values at or beyond these count as clipped."""
    has_offset: bool
    """Real RF may lie on a constant, which is no echo."""

    def of(self, runs: SampleRuns) -> tuple[Floats, Bools]:
        """Return each ROI's root mean square, and whether it is usable: no sliver, unclipped and
        unshadowed."""
        if len(runs.runs) and runs.runs[:, 1].max() > self.frame.size:
            raise ValueError("the ROIs reach beyond the frame")
        count, total, squares, usual, clipped = _roi_sums(
            self.frame, runs.runs, runs.count, *self.clip_limits, self._usual
        )
        energy = squares - self.has_offset * total**2 / count.clip(1)
        usable = (count >= _LEAST_SAMPLES) & (energy > usual * 10 ** (CONFIG.features.shadow_db / 10))
        usable &= clipped <= np.maximum(CONFIG.features.max_roi_clipped_share * count, 2)
        return np.sqrt(abs(energy) / count.clip(1)), usable

    @cached_property
    def _usual(self) -> Floats:
        """The power of the tissue in each band of depth."""
        lines = _some_lines(self.frame)
        bands = min(_DEPTH_BANDS, lines.shape[1] // 8)
        blocks = lines[:, : lines.shape[1] // bands * bands].reshape(len(lines), bands, -1)
        if self.has_offset:
            blocks -= blocks.mean(axis=2, keepdims=True)
        energy = np.sort(np.vecdot(blocks, blocks), axis=0)[3 * len(blocks) // 4]
        return np.asarray(energy / blocks.shape[2], float)


@kernel
def _roi_sums(frame: Array, runs: Ints, count: int, low: float, high: float, usual: Floats) -> Floats:
    """(5, count): each ROI's numbers, their sum and sum of squares, the usual such sum, and those clipped."""
    width, numbers = frame.shape[1], frame.reshape(-1)
    sums = np.zeros((5, count))
    for run in range(len(runs)):
        start, stop, roi = runs[run, 0], runs[run, 1], runs[run, 2]
        plain = squared = clipped = 0.0
        for at in range(np.uint64(start), np.uint64(stop)):
            value = np.float64(numbers[at])
            plain, squared = plain + value, squared + value * value
            clipped += 1.0 if value <= low or value >= high else 0.0
        expected = usual[start % width * len(usual) // width] * (stop - start)
        for row, amount in enumerate((float(stop - start), plain, squared, expected, clipped)):
            sums[row, roi] += amount
    return sums


@kernel
def _frame_statistics(frame: Array, low: float, high: float) -> tuple[float, bool, float]:
    """From a few lines: the share of samples at the clip limits, whether the probe is in the air, and the
    power of the deeper half.

    In air the lens rings: the same echo on every line, dying away with depth.
    """
    width, step = frame.shape[1], -(-len(frame) // _SAMPLED_LINES)
    quarter, lines, clipped = width // 4, 0, 0
    shared, near, far = np.zeros(quarter, np.float32), 0.0, 0.0
    for line in range(step // 2, len(frame), step):
        lines += 1
        for at in range(width):
            value = np.float32(frame[line, at])
            clipped += 1 if (value <= np.float32(low)) | (value >= np.float32(high)) else 0
        for at in range(quarter):
            shared[at] += frame[line, at]
        near += _power(frame[line, :quarter])
        far += _power(frame[line, 2 * quarter :])
    ringing = lines >= 4 and near > 30 * far and _power(shared) / lines > 0.7 * near
    return clipped / (lines * width), ringing, far / lines


@kernel
def _power(values: Array) -> float:
    summed = np.float32(0)
    for at in range(len(values)):
        summed += np.float32(values[at]) ** 2
    return float(summed / len(values))


def _is_white_noise(frame: Array, parts: int) -> bool:
    """Return whether, beyond the near field, no sample resembles its neighbours as an echo's would."""
    deep = _some_lines(frame)[:, frame.shape[1] // 8 * 2 :]
    samples = (deep - deep.mean()).view(np.complex64 if parts == 2 else np.float32)
    return bool((abs(_correlations(samples, 2)) < 0.15).all())


def is_picture(frame: Array) -> bool:
    """Return whether (rows, columns) without negative values are grey levels, and not RF on an offset.

    Neighbouring pixels are alike, and no distance makes them opposite, as half a cycle does in RF.
    """
    lines = _some_lines(frame)
    with np.errstate(all="ignore"):
        correlations = _correlations(
            lines - lines.mean(axis=1, keepdims=True), min(16, frame.shape[1] // 4 + 1)
        )
    return bool(correlations[0] > 0.3 and correlations.min() > -0.2)


def _some_lines(frame: Array) -> Floats:
    step = -(-len(frame) // _SAMPLED_LINES)
    return frame[step // 2 :: step].astype(np.float32)


def _correlations(lines: Array, lags: int) -> Array:
    """Return the correlations of samples that lie 1 to `lags` apart along the lines."""
    energy = abs(np.vdot(lines, lines)) or 1.0
    return np.array([np.vdot(lines[:, lag:], lines[:, :-lag]) for lag in range(1, lags + 1)]) / energy


_LARGEST_VALUE = 1e12
"""Beyond this, squares overflow float32."""
_GREY_LEVELS = (-8, 263)
"""Grey levels run from 0 to 255, and a resampled picture may overshoot that by a little."""
_LEAST_CLIPPED_RANGE = 100
"""Whole numbers over a narrower range pile up at its ends without any clipping."""

_NOT_FINITE = "not_finite", "Frames hold NaN, infinite or absurdly large values. Check the sender."
_NOT_GREY = "out_of_range", "Frames hold values outside 0 to 255. Send grey levels, or check [rf] `samples`."
_PICTURE = "malformed", f"Frames hold pictures, and not RF. {ADD_BMODE}"


def unusable_values(pixels: Array, signal: Signal) -> tuple[str, str] | None:
    """Return a drop reason and its explanation if a frame, as it was sent, cannot hold this signal."""
    if pixels.dtype.kind == "f" and not -_LARGEST_VALUE < pixels.min() <= pixels.max() < _LARGEST_VALUE:
        return _NOT_FINITE
    if signal == "bmode":
        return (
            None
            if _GREY_LEVELS[0] <= int(pixels.min()) <= int(pixels.max()) <= _GREY_LEVELS[1]
            else _NOT_GREY
        )
    return _PICTURE if pixels[:: 1 + len(pixels) // 16].min() >= 0 and is_picture(pixels) else None


class SignalCheck:
    """Judges the arranged frames of one layout, in order."""

    def __init__(self, signal: Signal, whole_numbers: bool) -> None:
        self._signal, self._whole_numbers = signal, whole_numbers
        self._last: Array | None = None
        self._differences = (0.0, 0.0)
        self._repeats = 0
        self._power = self._tissue_power = 0.0
        self._followed_s: float | None = None

    @property
    def frozen(self) -> bool:
        """Whether the last frame has been repeated more often than a window can bridge."""
        return self._repeats > CONFIG.features.max_bridged_frames

    def forget(self) -> None:
        """Compare the next frame with none before it."""
        self._last, self._repeats, self._followed_s = None, 0, None

    def is_repeat(self, frame: Array) -> bool:
        """Whether the scanner has sent its last frame again.

        Without noise, two frames on either side of the pulse's turning point can be equal too. The
        differences between the frames before them then run down as 2, 1, 0.
        """
        last, self._last, some = self._last, frame, slice(None, None, 1 + len(frame) // 8)
        if last is None:
            return False
        difference = float(np.linalg.norm(np.subtract(frame[some], last[some], dtype=np.float32)))
        earlier, later = self._differences
        repeated = (
            not difference and np.array_equal(frame, last) and not 0.4 * earlier < later < 0.7 * earlier
        )
        self._repeats = self._repeats + 1 if repeated else 0
        self._differences = self._differences if repeated else (later, difference)
        return repeated

    def judge(self, frame: Array) -> EchoLevels | Literal["no_contact", "saturated"]:
        """Return a frame's echo levels, or why it shows no tissue to follow."""
        low, high = float(frame.min()), float(frame.max())
        limits = (-np.inf, high) if self._signal == "bmode" else (low, high)
        if self._whole_numbers and self._signal != "bmode" and high - low < _LEAST_CLIPPED_RANGE:
            limits = (-np.inf, np.inf)
        clipped_share, ringing, self._power = _frame_statistics(frame, *limits)
        if low == high or (ringing and self._signal != "bmode"):
            self._last = None
            return "no_contact"
        if clipped_share > CONFIG.hold.max_frame_clipped_share:
            self._last = None
            return "saturated"
        return EchoLevels(frame, limits, has_offset=self._signal == "real")

    def followed(self, clock_s: float) -> None:
        """Note that the speckle of the frame that was judged last could be followed."""
        self._tissue_power, self._followed_s = self._power, clock_s

    def is_noise(self, frame: Array, clock_s: float) -> bool:
        """Whether the frame that was judged last, whose speckle could not be followed, has no echo at all."""
        self._followed_s = clock_s if self._followed_s is None else self._followed_s
        return (
            self._power < self._tissue_power * 10 ** (CONFIG.hold.no_contact_db / 10)
            or clock_s - self._followed_s > CONFIG.hold.longest_sweep_s
            or _is_white_noise(frame, 2 if self._signal == "iq" else 1)
        )
