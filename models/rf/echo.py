"""Whether there is an echo to grade: a probe in the air, clipping, and shadows."""

from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Array, Bools, Floats, Ints
from sonograde.models.kernel import kernel
from sonograde.models.rf.rois import Rois
from sonograde.models.rf.spectra_kernel import WINDOW

_SAMPLED_LINES = 16
_CLIPPED_SHARE = 0.03
_LEAST_SAMPLES = 4
_SHADOW_DB = -20
_NOISE_BINS = (34, 49)
_NOISE_FROM_BIN = np.sqrt(WINDOW * 4 / np.pi)
"""White noise's standard deviation over the mean magnitude that it leaves in a bin."""


@dataclass(frozen=True, eq=False)
class Echo:
    """One frame, with what its ROIs are measured against."""

    frame: Array
    parts: int
    rails: tuple[float, float]
    """Values at or beyond these count as clipped."""
    power: Floats
    """(lines, depths) on an even grid over the frame."""

    def unusable(self, rois: Rois, spectra: Floats) -> Bools:
        """(rois.count,) true for a sliver, and where clipped, far darker than its depth, or mostly noise."""
        # The upper quartile across the lines, which a shadow on half of them leaves alone.
        quartile = 3 * len(self.power) // 4
        by_depth = np.partition(self.power, quartile, axis=0)[quartile]
        unusable = np.empty(rois.count, bool)
        _judge(self.frame, self.parts, rois.runs, *self.rails, by_depth, spectra, unusable)
        return unusable


@kernel
def _judge(
    frame: Array,
    parts: int,
    runs: Ints,
    low: float,
    high: float,
    usual: Floats,
    spectra: Floats,
    unusable: Bools,
) -> None:
    width, numbers = frame.shape[1], frame.reshape(-1)
    sums = np.zeros((len(unusable), 5))
    for run in range(len(runs)):
        start, stop, roi = runs[run, 0], runs[run, 1], runs[run, 2]
        plain = squared = clipped = 0.0
        for at in range(np.uint64(start), np.uint64(stop)):
            value = np.float64(numbers[at])
            plain, squared = plain + value, squared + value * value
            clipped += 1.0 if value <= low or value >= high else 0.0
        expected = usual[start % width * len(usual) // width] * (stop - start)
        for column, amount in enumerate((float(stop - start), plain, squared, expected, clipped)):
            sums[roi, column] += amount
    for roi in range(len(unusable)):
        size, plain, squared, expected, clipped = (
            sums[roi, 0],
            sums[roi, 1],
            sums[roi, 2],
            sums[roi, 3],
            sums[roi, 4],
        )
        floor = 0.0
        for column in range(_NOISE_BINS[0], _NOISE_BINS[1]):
            floor += spectra[roi, column] / (_NOISE_BINS[1] - _NOISE_BINS[0])
        noise = size * (_NOISE_FROM_BIN * floor) ** 2 / parts
        energy = squared - plain * plain / size if parts == 1 else squared
        dark = energy <= max(expected * 10 ** (_SHADOW_DB / 10), 2 * noise)
        unusable[roi] = dark or size < _LEAST_SAMPLES * parts or clipped > max(_CLIPPED_SHARE * size, 2)


@kernel
def survey(frame: Array, low: float, high: float) -> tuple[float, bool]:
    """From a few lines: the share of samples at the rails, and whether the probe is in the air.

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
    return clipped / (lines * width), lines >= 4 and near > 30 * far and _power(shared) / lines > 0.7 * near


@kernel
def _power(values: Array) -> float:
    summed = np.float32(0)
    for at in range(len(values)):
        summed += np.float32(values[at]) ** 2
    return float(summed / len(values))


def is_white(frame: Array, parts: int) -> bool:
    """Beyond the near field no sample resembles its neighbours, as those of any echo would."""
    step = -(-len(frame) // _SAMPLED_LINES)
    deep = frame[step // 2 :: step, frame.shape[1] // 8 * 2 :].astype(float)
    samples = (deep - deep.mean()).view(complex if parts == 2 else float)
    energy = abs(np.vdot(samples, samples))
    return all(abs(np.vdot(samples[:, lag:], samples[:, :-lag])) < 0.15 * energy for lag in (1, 2))
