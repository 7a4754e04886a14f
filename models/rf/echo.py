"""Whether there is an echo to grade: a probe in the air, clipping, shadows, and pictures given as RF."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sonograde.models.arrays import Array, Bools, Floats, Ints
from sonograde.models.kernels.compilation import kernel
from sonograde.models.rf.runs import SampleRuns

_SAMPLED_LINES = 16
_CLIPPED_SHARE = 0.03
_LEAST_SAMPLES = 4
_SHADOW_DB = -20
"""Under the upper quartile at the same depth, which a shadow on half of the lines leaves alone."""
_DEPTH_BANDS = 16


@dataclass(frozen=True, eq=False)
class EchoLevels:
    """How strong one frame's echo is."""

    frame: Array
    """(lines, numbers)."""
    clip_limits: tuple[float, float]
    """Values at or beyond these count as clipped."""
    has_offset: bool
    """Real RF may lie on a constant, which is no echo."""

    def of(self, runs: SampleRuns) -> tuple[Floats, Bools]:
        """Each ROI's root mean square, and whether it is usable: no sliver, not clipped and in no shadow."""
        if len(runs.runs) and runs.runs[:, 1].max() > self.frame.size:
            raise ValueError("the ROIs reach beyond the frame")
        count, total, squares, usual, clipped = _roi_sums(
            self.frame, runs.runs, runs.count, *self.clip_limits, self._usual
        )
        energy = squares - self.has_offset * total**2 / count.clip(1)
        usable = (count >= _LEAST_SAMPLES) & (energy > usual * 10 ** (_SHADOW_DB / 10))
        usable &= clipped <= np.maximum(_CLIPPED_SHARE * count, 2)
        return np.sqrt(abs(energy) / count.clip(1)), usable

    @cached_property
    def _usual(self) -> Floats:
        """The power of the tissue in each band of depth."""
        lines = _some_lines(self.frame)
        bands = min(_DEPTH_BANDS, lines.shape[1] // 8)
        blocks = lines[:, : lines.shape[1] // bands * bands].reshape(len(lines), bands, -1)
        power = np.square(blocks - self.has_offset * blocks.mean(axis=2, keepdims=True)).mean(axis=2)
        return np.asarray(np.sort(power, axis=0)[3 * len(power) // 4], float)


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
def survey(frame: Array, low: float, high: float) -> tuple[float, bool, float]:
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


def is_white(frame: Array, parts: int) -> bool:
    """Beyond the near field no sample resembles its neighbours, as those of any echo would."""
    deep = _some_lines(frame)[:, frame.shape[1] // 8 * 2 :]
    samples = (deep - deep.mean()).view(np.complex64 if parts == 2 else np.float32)
    return bool((abs(_correlations(samples, 2)) < 0.15).all())


def is_picture(frame: Array) -> bool:
    """Whether (rows, columns) without negative values are grey levels, and not RF on an offset.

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
    """Of samples that lie 1 to `lags` apart."""
    energy = abs(np.vdot(lines, lines)) or 1.0
    return np.array([np.vdot(lines[:, lag:], lines[:, :-lag]) for lag in range(1, lags + 1)]) / energy
