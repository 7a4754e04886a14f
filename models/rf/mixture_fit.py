"""Finding the eigen space, and fitting the four Gaussians in it by EM from a start that pathology gives."""

import warnings
from dataclasses import replace

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.rf.mixture import Mixture

_EIGENVALUE_FLOOR = 1e-4
"""Relative to the largest. Whitening would otherwise blow up an axis that holds only rounding."""
_MAX_ITERATIONS, _TOLERANCE = 100, 1e-3


def eigen_space(latent: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """The centre (6,) and axes (6, 2) of `Mixture`, from (N, 6) features and the weight of each.

    The eigenvectors are taken before whitening: after it all eigenvalues are 1, and any plane would do.
    """
    values, vectors = np.linalg.eigh(np.cov(latent, rowvar=False, aweights=weights))
    values, vectors = values[:-3:-1], vectors[:, :-3:-1]
    signs = np.sign(vectors[abs(vectors).argmax(axis=0), [0, 1]])
    scales = np.sqrt(np.maximum(values, max(_EIGENVALUE_FLOOR * values[0], 1e-12)))
    return np.average(latent.astype(float), axis=0, weights=weights), np.ascontiguousarray(
        vectors * signs / scales
    )


def k_means(points: Floats, count: int, random: np.random.Generator) -> tuple[Floats, Ints]:
    """Centres, and each point's cluster."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # noise-free data has equal points
        search = KMeans(count, n_init=1, max_iter=15, random_state=random.integers(1 << 31))
        found = search.fit(points.astype(float))  # it would convert float32 anew for each centre
    return found.cluster_centers_.astype(points.dtype), found.labels_


def two_clusters(points: Floats, votes: Bools, random: np.random.Generator) -> Floats:
    """Their centres (2, 2), first that of the cluster with more of the `votes`, or else more points."""
    centres, clusters = k_means(points, 2, random)
    tally = np.bincount(clusters[votes] if votes.any() else clusters, minlength=2)
    return centres[np.argsort(-tally, kind="stable")]


def run_em(start: Mixture, latent: Floats, allowed: Bools, variance_floor: float) -> Mixture:
    """`allowed` (N, 4) says which components may claim each ROI."""
    mixture, points = start, start.project(latent)
    everyone, before = np.ones(len(latent), bool), np.zeros(allowed.shape)
    for _ in range(_MAX_ITERATIONS):
        shares = mixture.posteriors(latent, everyone).astype(np.float64) * allowed
        shares /= shares.sum(axis=1, keepdims=True)
        if abs(shares - before).mean() < _TOLERANCE / 10:
            break
        before, totals = shares, shares.sum(axis=0)
        means = shares.T @ points / totals[:, None]
        offsets = points - means[:, None]
        covariances = (offsets * shares.T[..., None]).mT @ offsets / totals[:, None, None]
        covariances += variance_floor * np.eye(2)
        mixture = replace(mixture, weights=totals / len(points), means=means, covariances=covariances)
    return mixture


def keeps_its_meaning(mixture: Mixture, latent: Floats, grades: Ints) -> bool:
    """Whether the components still are what they are named, given the grade of each ROI's core.

    G3 and G4 must each be commoner in cancerous cores than in benign ones, and G4's part of the two must
    be greater in high-grade cores than in low-grade ones.
    """
    posteriors = mixture.posteriors(latent, np.ones(len(latent), bool))[:, 2:]
    benign, low, high = (posteriors[grades == grade].mean(axis=0) for grade in range(3))
    cancerous = posteriors[grades > 0].mean(axis=0)
    return bool((cancerous > benign).all() and high[1] / high.sum() > low[1] / low.sum())


def nearest_centre(mixture: Mixture) -> Mixture:
    """Equal weights and one round covariance, under which the likeliest component is the nearest."""
    variance = mixture.weights @ np.trace(mixture.covariances, axis1=1, axis2=2) / 2
    return replace(mixture, weights=np.full(4, 0.25), covariances=np.tile(variance * np.eye(2), (4, 1, 1)))
