"""From an ROI's spectrum to the network's input, and how far that lies from anything seen in training.

The input is a logarithm of the spectrum, its shape. Familiarity is judged on the shape, since the network
saturates and would map a far outlier into an ordinary class.
"""

from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.kernels.compilation import kernel
from sonograde.models.rf.spectra_kernel import BINS

_RANGE = np.float32(np.log(1e10))
"""Bins more than 100 dB under an ROI's peak hold only rounding error, and are raised to that level."""


def spectral_shapes(spectra: Floats, blur: Floats, floor: float) -> Floats:
    """(N, 50) magnitudes to (N, 50) float32. A row is NaN where the spectrum is not finite.

    `blur`, (50, 50) float32, first shares each bin's power (a row) among the bins. A spectrum in µm has a
    `floor` of power, under which noise hardly shows. One in the scanner's units has a `floor` of 0, and its
    own mean is taken from its logarithm, so that neither gain nor depth changes it.
    """
    with np.errstate(all="ignore"):
        shapes: Floats = np.square(spectra, dtype=np.float32) @ blur
        if floor:
            return np.asarray(np.log1p(shapes / np.float32(floor)) / np.float32(2))
        np.log(shapes, out=shapes)
    _centre(shapes)
    return shapes


@dataclass(frozen=True, eq=False)
class Scaling:
    """All float32."""

    blur: Floats
    floor: Floats
    """(1,). These two are as in `spectral_shapes`."""
    mean: Floats
    spread: Floats
    """(50,) each, over the training shapes."""
    prototypes: Floats
    """(K, 50): typical training shapes."""

    def apply(self, spectra: Floats) -> tuple[Floats, Floats]:
        """The network's input (N, 50), and each shape's distance (N,) from the nearest prototype.

        An unknown spectrum has an infinite distance.
        """
        shapes, distances = (
            spectral_shapes(spectra, self.blur, self.floor[0]),
            np.empty(len(spectra), np.float32),
        )
        _standardise(shapes, self.mean, self.spread, self.prototypes, shapes @ self.prototypes.T, distances)
        return shapes, distances


@kernel
def _centre(logs: Floats) -> None:
    """From log power to log magnitude less its mean."""
    for roi in range(len(logs)):
        peak = logs[roi, 0]
        for index in range(BINS):
            peak = max(peak, logs[roi, index])
        floor, total = peak - _RANGE, np.float32(0)
        for index in range(BINS):
            logs[roi, index] = floor if logs[roi, index] < floor else logs[roi, index]
            total += logs[roi, index]
        mean = total / np.float32(BINS) if np.isfinite(total) else np.float32(np.nan)
        for index in range(BINS):
            logs[roi, index] = (logs[roi, index] - mean) / np.float32(2)


@kernel
def _standardise(
    shapes: Floats, mean: Floats, spread: Floats, prototypes: Floats, products: Floats, distances: Floats
) -> None:
    """In place. `products` (N, K) holds each shape's dot product with each prototype."""
    norms = np.zeros(len(prototypes), np.float32)
    for which in range(len(prototypes)):
        for index in range(BINS):
            norms[which] += prototypes[which, index] ** 2
    for roi in range(len(shapes)):
        known, least, own = np.isfinite(shapes[roi, 0]), np.float32(np.inf), np.float32(0)
        for which in range(len(norms)):
            least = min(least, norms[which] - np.float32(2) * products[roi, which])
        for index in range(BINS):
            own += shapes[roi, index] ** 2
        for index in range(BINS):
            shapes[roi, index] = (
                (shapes[roi, index] - mean[index]) / spread[index] if known else np.float32(0)
            )
        distances[roi] = np.sqrt(abs(least + own)) if known else np.inf
