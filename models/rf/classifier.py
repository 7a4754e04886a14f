"""The ROI classifier: the spectra of N ROIs in, the probabilities of four tissue classes out.

    spectra (N, 50) ─ Scaling ─ Network ─ TissueMixture ─ posteriors (N, 4)
                         └─ distance from the training spectra ─┘

The network and the mixture are those of Azizi et al. 2016, section 2.3. The scaling and the familiarity test
are ours. Familiarity is judged before the network, which saturates and would map a far outlier into an
ordinary class. So a researcher's own graph can take the place of the deep belief network (`network.py`). It
gets the spectra unscaled, or each ROI's displacement over the window, and the spectra still decide what is
familiar.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sonograde.models.arrays import Bools, Floats
from sonograde.models.kernels.compilation import kernel
from sonograde.models.rf.network import Network
from sonograde.models.rf.spectra_kernel import BINS

_RANGE = np.float32(np.log(1e10))
"""Bins more than 100 dB under an ROI's peak hold only rounding error, and are raised to that level."""


def spectral_shapes(spectra: Floats, blur: Floats, floor: float) -> Floats:
    """Return the shapes of (N, 50) magnitude spectra: their smoothed logarithms, as (N, 50) float32. A row
    is NaN where the spectrum is not finite.

    `blur`, (50, 50) float32, first shares each bin's power (a row) among the bins. A spectrum in µm has a
    `floor` of power, under which noise hardly shows. One in the scanner's units has a `floor` of 0, and
    its own mean is taken from its logarithm, so that neither gain nor depth changes it.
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
    """Turns spectra into the network's input, and judges their familiarity. Its arrays are float32."""

    blur: Floats
    floor: Floats
    """(1,): the floor of power. `spectral_shapes` explains it and `blur`."""
    mean: Floats
    spread: Floats
    """(50,): the standard deviation of each bin over the training shapes, whose mean is `mean`."""
    prototypes: Floats
    """(K, 50): typical training shapes."""

    def apply(self, spectra: Floats) -> tuple[Floats, Floats]:
        """Return the network's input (N, 50), and each shape's distance (N,) from the nearest prototype.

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
    """Turn log power into log magnitude less its mean, in place."""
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
    """Standardise `shapes` in place and fill `distances`. `products` is `shapes @ prototypes.T`."""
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


@dataclass(frozen=True, eq=False)
class TissueMixture:
    """Four Gaussians, in the order of `grading.CLASSES`, in the plane of the latent features' first two
    principal components. The arrays are float64."""

    centre: Floats
    axes: Floats
    """(K, 2): `(latent - centre) @ axes` is a point in that plane, the paper's eigen space."""
    weights: Floats
    means: Floats
    covariances: Floats
    """(4, 2, 2), beside `weights` (4,) and `means` (4, 2)."""

    def project(self, latent: Floats) -> Floats:
        """Return the (N, 2) points in the eigen space of (N, K) latent features."""
        points: Floats = (latent - self.centre) @ self.axes
        return points

    def posteriors(self, latent: Floats, known: Bools) -> Floats:
        """Return (N, 4) float32 class probabilities of (N, K) features, with NaN where not `known`."""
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


@dataclass(frozen=True, eq=False)
class Classifier:
    """The whole classifier. Grading, maps and the choice of thresholds use only its methods."""

    scaling: Scaling
    network: Network
    mixture: TissueMixture

    def __post_init__(self) -> None:
        if not self.network.width == len(self.mixture.centre) == len(self.mixture.axes):
            raise ValueError(f"the mixture's `centre` and `axes` do not fit {self.network.width} features")

    def posteriors(self, spectra: Floats, max_distance: float, series: Floats | None = None) -> Floats:
        """Return the (N, 4) float32 class probabilities of (N, 50) spectra. A row is NaN if its spectrum
        is unknown, or lies `max_distance` or more from every prototype. `series`, (N, 100), is needed only
        by a network that takes it.

        >>> from sonograde.models.folder import PHANTOM_MODELS, read_folder
        >>> from sonograde.models.rf.model import RfModel
        >>> model = RfModel(read_folder(PHANTOM_MODELS / "rf"))
        >>> spectra = np.stack([model.examples[0], np.full(50, np.nan, np.float32)])
        >>> model.classifier.posteriors(spectra, max_distance=np.inf).sum(axis=1).round(3).tolist()
        [1.0, nan]
        """
        latent, distances = self._latent(spectra, series)
        return self.mixture.posteriors(latent, distances < max_distance)

    def distances(self, spectra: Floats) -> Floats:
        """Return how far each of (N, 50) spectra lies from the training spectra, as (N,)."""
        return self.scaling.apply(spectra)[1]

    def eigen_points(self, spectra: Floats, series: Floats | None = None) -> Floats:
        """Return the (N, 2) points in the eigen space of (N, 50) known spectra."""
        return self.mixture.project(self._latent(spectra, series)[0])

    def _latent(self, spectra: Floats, series: Floats | None) -> tuple[Floats, Floats]:
        """Return the ROIs' features and distances. An ROI whose features are not finite is unknown."""
        scaled, distances = self.scaling.apply(spectra)
        if not self.network.is_own:
            return self.network.latent(scaled), distances
        inputs = series if self.network.takes == "series" else spectra
        if inputs is None:
            raise ValueError("the network takes each ROI's series, and none was given")
        latent, known = np.zeros((len(inputs), self.network.width), np.float32), np.isfinite(distances)
        if known.any():
            latent[known] = self.network.latent(inputs[known].astype(np.float32))
        distances[~np.isfinite(latent).all(axis=1)] = np.inf
        return latent, distances
