"""The contrast classifier: one Gaussian mixture a class, with equal priors (Wildeboer et al., 2017)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sonograde.models.arrays import Bools, Floats

SCALE_PERCENTILE = 90
"""Each parameter is divided by this percentile of its training values, as in the paper."""
VARIANCE_FLOOR = 1e-4
"""Added to each scaled variance, since a parameter such as `int` may be nearly constant."""
FAMILIAR_SHARE = 0.999
"""This share of the training pixels lies within a classifier's `reach`."""
LEAST_REACH = 25.0
"""Five standard deviations, squared: a small, tidy cohort must not make ordinary pixels unknown."""


@dataclass(frozen=True, eq=False)
class ClassMixture:
    """The Gaussian mixture of one class, over the scaled parameters."""

    weights: Floats
    """(components,)"""
    means: Floats
    """(components, parameters)"""
    covariances: Floats
    """(components, parameters, parameters)"""

    @cached_property
    def _whiteners(self) -> Floats:
        return np.linalg.inv(np.linalg.cholesky(self.covariances))

    def measure(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the (N,) log density of (parameters, N) points, and their squared Mahalanobis distance to
        the nearest component."""
        whitened = self._whiteners @ (points - self.means[:, :, None])
        distances = np.einsum("kpn,kpn->kn", whitened, whitened)
        peaks = (
            np.log(self.weights)
            + np.log(np.diagonal(self._whiteners, axis1=1, axis2=2)).sum(axis=1)
            - len(points) / 2 * np.log(2 * np.pi)
        )
        return np.logaddexp.reduce(peaks[:, None] - distances / 2, axis=0), distances.min(axis=0)


@dataclass(frozen=True, eq=False)
class Classification:
    """The class of N pixels. Each field is (N,), and NaN where a parameter is unknown or the pixel is far
    from both classes."""

    malignancy: Floats
    log_density: Floats
    """The log density under the likelier class, which is the paper's absolute probability."""

    @property
    def confidence(self) -> Floats:
        """The paper's confidence, 2 pA / (pA + pB) - 1 for the likelier class A."""
        return np.abs(2 * self.malignancy - 1)


@dataclass(frozen=True, eq=False)
class PixelClassifier:
    """Tells benign from malignant pixels by the likelihood ratio of two mixtures."""

    scale: Floats
    """(parameters,): each one's 90th percentile in training."""
    benign: ClassMixture
    malignant: ClassMixture
    reach: float
    """A pixel whose squared distance from every component is greater than this is unknown."""

    def log_odds(self, values: Floats) -> Floats:
        """Return the (N,) log odds of malignancy for (parameters, N) values, however unfamiliar they are."""
        points = values / self.scale[:, None]
        odds: Floats = self.malignant.measure(points)[0] - self.benign.measure(points)[0]
        return odds

    def judge(self, values: Floats) -> Classification:
        """Classify (parameters, N) values in their own units."""
        known = np.flatnonzero(np.isfinite(values).all(axis=0))
        points = values[:, known] / self.scale[:, None]
        benign, from_benign = self.benign.measure(points)
        malignant, from_malignant = self.malignant.measure(points)
        familiar = np.minimum(from_benign, from_malignant) <= self.reach
        benign, malignant = benign[familiar], malignant[familiar]
        malignancy, log_density = np.full((2, values.shape[1]), np.nan)
        malignancy[known[familiar]] = (1 + np.tanh((malignant - benign) / 2)) / 2
        log_density[known[familiar]] = np.maximum(benign, malignant)
        return Classification(malignancy, log_density)


def scale_of(values: Floats) -> Floats:
    """Return the (parameters,) divisors that bring (parameters, N) values to a common scale."""
    scale: Floats = np.percentile(np.abs(values), SCALE_PERCENTILE, axis=1)
    return np.where(scale > 0, scale, 1.0)


def fit_classifier(values: Floats, malignant: Bools, components: int = 1, seed: int = 0) -> PixelClassifier:
    """Fit a mixture to each class of finite (parameters, N) values, whose labels are the (N,) `malignant`.

    Each class needs more pixels than it has components.

    >>> malignant = np.arange(400) >= 200
    >>> values = np.random.default_rng(0).normal([20, 0.5], [2, 0.1], (400, 2)).T
    >>> values[0, malignant] -= 10
    >>> classifier = fit_classifier(values, malignant)
    >>> classifier.judge(np.array([[20, 10], [0.5, 0.5]])).malignancy.round(2).tolist()
    [0.0, 1.0]
    """
    scale = scale_of(values).astype(float)
    points = values / scale[:, None]
    benign, cancer = (_fit_mixture(points[:, own], components, seed) for own in (~malignant, malignant))
    nearest = np.minimum(benign.measure(points)[1], cancer.measure(points)[1])
    return PixelClassifier(
        scale, benign, cancer, max(float(np.quantile(nearest, FAMILIAR_SHARE)), LEAST_REACH)
    )


def _fit_mixture(points: Floats, components: int, seed: int) -> ClassMixture:
    if components == 1:
        covariance = np.cov(points, bias=True) + VARIANCE_FLOOR * np.eye(len(points))
        return ClassMixture(np.ones(1), points.mean(axis=1)[None], covariance[None])
    from sklearn.mixture import GaussianMixture

    fitted = GaussianMixture(components, reg_covar=VARIANCE_FLOOR, random_state=seed).fit(points.T)
    return ClassMixture(fitted.weights_, fitted.means_, fitted.covariances_)
