"""From an ROI's spectrum to the network's input, and how far that lies from anything seen in training.

The log less its own mean is the spectrum's shape, which neither gain nor depth changes. Familiarity is
judged on the shape, since the network saturates and would map a far outlier into an ordinary class.
"""

from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.kernel import kernel

BINS = 50
_RANGE = np.float32(np.log(1e5))
"""Bins more than 100 dB under an ROI's peak hold only rounding error, and are raised to that level."""


def spectral_shapes(spectra: Floats) -> Floats:
    """(N, 50) magnitudes to (N, 50) float32. A row is NaN where the spectrum is not finite, or all zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        shapes: Floats = np.log(spectra, dtype=np.float32, order="C")
    _centre(shapes)
    return shapes


@dataclass(frozen=True, eq=False)
class Scaling:
    """All float32."""

    mean: Floats
    spread: Floats
    """(50,) each, over the training shapes."""
    prototypes: Floats
    """(50, K): typical training shapes, one a column."""

    def apply(self, shapes: Floats) -> tuple[Floats, Floats]:
        """The network's input (N, 50), and each shape's distance (N,) from the nearest prototype.

        An unknown shape has an infinite distance.
        """
        inputs, distances = np.empty_like(shapes), np.empty(len(shapes), np.float32)
        _apply(shapes, self.mean, self.spread, self.prototypes, inputs, distances)
        return inputs, distances


@kernel
def _centre(logs: Floats) -> None:
    for row in logs:
        peak = row[0]
        for value in row:
            peak = max(peak, value)
        floor, total = peak - _RANGE, np.float32(0)
        for index in range(len(row)):
            row[index] = floor if row[index] < floor else row[index]
            total += row[index]
        mean = total / np.float32(len(row)) if np.isfinite(total) else np.float32(np.nan)
        for index in range(len(row)):
            row[index] -= mean


@kernel
def _apply(
    shapes: Floats, mean: Floats, spread: Floats, prototypes: Floats, inputs: Floats, distances: Floats
) -> None:
    squares = np.empty(prototypes.shape[1], np.float32)
    for roi in range(len(shapes)):
        shape = shapes[roi]
        if np.isnan(shape[0]):
            inputs[roi] = 0
            distances[roi] = np.inf
            continue
        for index in range(BINS):
            inputs[roi, index] = (shape[index] - mean[index]) / spread[index]
        for which in range(len(squares)):
            total = np.float32(0)
            for index in range(BINS):
                total += (shape[index] - prototypes[index, which]) ** 2
            squares[which] = total
        distances[roi] = np.sqrt(squares.min())
