"""The eigen space of the latent features, and the four Gaussians that lie in it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sonograde.models.arrays import Bools, Floats
from sonograde.models.kernels.compilation import kernel


@dataclass(frozen=True, eq=False)
class Mixture:
    """All float64. The components are in the order of `grading.CLASSES`."""

    centre: Floats
    axes: Floats
    """`(latent - centre) @ axes` is the whitened eigen space: (6,) and (6, 2)."""
    weights: Floats
    means: Floats
    covariances: Floats
    """(4,), (4, 2) and (4, 2, 2)."""

    def project(self, latent: Floats) -> Floats:
        points: Floats = (latent - self.centre) @ self.axes
        return points

    def posteriors(self, latent: Floats, known: Bools) -> Floats:
        """(N, 6) float32 to (N, 4) float32, with NaN rows where not `known`."""
        posteriors = np.empty((len(latent), len(self.weights)), np.float32)
        _posteriors(latent, known, self.centre, self.axes, self.means, *self._gaussians, posteriors)
        return posteriors

    @cached_property
    def _gaussians(self) -> tuple[Floats, Floats]:
        log_peaks = np.log(self.weights) - np.log(np.linalg.det(self.covariances)) / 2
        return np.linalg.inv(self.covariances), log_peaks


@kernel
def _posteriors(
    latent: Floats,
    known: Bools,
    centre: Floats,
    axes: Floats,
    means: Floats,
    precisions: Floats,
    log_peaks: Floats,
    posteriors: Floats,
) -> None:
    logs = np.empty(len(means))
    for roi in range(len(latent)):
        x = y = 0.0
        for unit in range(len(centre)):
            x += (latent[roi, unit] - centre[unit]) * axes[unit, 0]
            y += (latent[roi, unit] - centre[unit]) * axes[unit, 1]
        top = -np.inf
        for part in range(len(means)):
            dx, dy = x - means[part, 0], y - means[part, 1]
            form = precisions[part, 0, 0] * dx * dx + precisions[part, 1, 1] * dy * dy
            logs[part] = log_peaks[part] - form / 2 - precisions[part, 0, 1] * dx * dy
            top = max(top, logs[part])
        total = 0.0
        for part in range(len(means)):
            logs[part] = np.exp(max(logs[part] - top, -60.0))
            total += logs[part]
        for part in range(len(means)):
            posteriors[roi, part] = logs[part] / total if known[roi] else np.nan
