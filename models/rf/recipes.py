"""From a cohort to an ROI classifier, in the paper's way or in ours.

Both train the same network, find the plane of its latent features' two principal components, and fit four
Gaussians in it by EM from a start that pathology gives. The EM is written here because pathology limits which
components may claim an ROI, and scikit-learn's mixture takes no such constraint.

A researcher's own network comes trained, and gets only the mixture.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from threadpoolctl import ThreadpoolController

from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.errors import InputError
from sonograde.models.rf.belief_network import BeliefNetwork
from sonograde.models.rf.classifier import Classifier, Scaling, TissueMixture, spectral_shapes
from sonograde.models.rf.cohort import (
    Cohort,
    at_other_heart_rates,
    cancerous_roi_counts,
    relabel,
    with_more_noise,
)
from sonograde.models.rf.grading import CORE_ROIS
from sonograde.models.rf.network import Network
from sonograde.models.rf.spectra_kernel import BINS
from sonograde.models.rf.window import Recipe

# Noise-free data gives k-means equal points, and a regression need not converge to rank ROIs. The filter is
# set once, since fits run on threads, and each one's `catch_warnings` would undo the others'.
warnings.filterwarnings("ignore", category=ConvergenceWarning)

_THREAD_POOLS = ThreadpoolController()
"""The pools of BLAS and OpenMP. Finding them takes 5 ms, so it is done once."""

PROTOTYPES = 64
"""The number of k-means centres that stand for the training spectra in the familiarity test."""
_PROTOTYPE_SAMPLE = 4000
"""The most spectra that k-means is given, which bounds its time on a large cohort."""
_ROIS_A_RUN = 1024

# Our recipe's settings.
_COPIES, _NOISY_COPIES = 6, 2
"""Each ROI is shown as itself, three times at another heart rate, and twice more with noise as well."""
_ROUNDS = 4
"""The number of times that the network is trained and the ROIs are then relabelled."""
_EPOCHS_A_ROUND = 8
_LEAST_STEPS_A_ROUND = 300
_BATCH, _RATE, _DECAY = 128, 0.015, 0.05
"""The batch size, first learning rate and weight decay of AdamW."""
_SOFT_LABELS = (0.9 * np.eye(3) + 0.1 / 3).astype(np.float32)
"""Labels are smoothed by a tenth, since some of them are wrong."""
_VARIANCE_FLOOR = 0.05
"""This is added to each Gaussian's variance in the whitened plane, so that none collapses."""

_GAUSSIAN = np.exp(-0.5 * (np.subtract.outer(np.arange(BINS), np.arange(BINS)) / 2) ** 2).round(9)
_BLUR = (_GAUSSIAN / _GAUSSIAN.sum(axis=0)).astype(np.float32)
"""A Gaussian of two bins. A peak's power then counts the same whether it falls on a bin or between two."""
_FLOOR_OVER_PEAK = 4.0
"""The floor of `aligned` spectra, over the peak power of the median ROI. That ROI moves with its
surroundings, so whatever lies far under its peak is noise."""
_LEAST_SPREAD_SHARE = 0.5
"""No bin of an `aligned` spectrum is magnified beyond this share of the widest bin's spread."""
_PLAIN_FLOOR_SHARE = 3e-4
"""Every bin of a `plain` spectrum gets this share of the ROI's whole power. Far below it, a clean signal
shows only the errors of interpolation and rounding, which the logarithm would make as large as a feature."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A trained classifier."""

    classifier: Classifier
    meaningful: bool
    """False if EM lost the components' meaning. The mixture is then the one that pathology started."""


def fit_classifier(
    cohort: Cohort,
    recipe: Recipe,
    *,
    paper: bool,
    seed: int,
    network: Network | None = None,
    prototypes: int = PROTOTYPES,
) -> Fit:
    """Train a classifier on a cohort that holds every grade, in spectra of `recipe`. With `paper` it is
    trained as in Azizi et al. 2016, which takes `plain` spectra. The same seed gives the same model.

    A given `network` takes the place of the deep belief network, and is not trained. The number of
    `prototypes` changes only the test of familiarity, so one is enough where that is not used.
    """
    random = np.random.default_rng(seed)
    # Threads would reorder sums, and the same seed would give another model.
    with _THREAD_POOLS.limit(limits=1):
        if network:
            return _fit_around(network, with_latent(cohort, network), recipe, prototypes, random)
        if paper:
            return _train_as_paper(cohort, prototypes, random)
        return _train_with_relabelling(cohort, recipe, prototypes, random)


def _train_as_paper(cohort: Cohort, prototypes: int, random: np.random.Generator) -> Fit:
    """Train as in Azizi et al. 2016, section 2.3, with its settings. Every ROI has its core's label."""
    spectra, cores = cohort.known_rois()
    isup, grades = cohort.isup[cores], cohort.grades[cores]
    scaling, inputs = _fit_scaling(spectra, np.eye(BINS, dtype=np.float32), 0, prototypes, random)
    belief = BeliefNetwork(2, random)
    belief.pretrain(inputs, epochs=100, batch=5, rate=0.001)
    wanted = np.eye(2, dtype=np.float32)[np.minimum(grades, 1)]
    belief.descend(inputs, wanted, _batches(len(inputs), 10, 70 * (len(inputs) // 10), random), rate=0.01)

    network = belief.export()
    latent = _latent(network, inputs)
    centre, axes = eigen_space(latent)
    points = (latent - centre) @ axes
    # Without 4+4 cores, 4+3 ones stand in for them.
    g4 = isup >= min(isup.max(), 4)
    means = [
        *two_clusters(points[isup == 0], cohort.normal[cores][isup == 0], random),
        points[(isup > 0) & ~g4].mean(axis=0),
        two_clusters(points[g4], g4[g4], random)[0],
    ]
    weights = random.random(4)
    covariances = np.tile(np.cov(points, rowvar=False) + 1e-6 * np.eye(2), (4, 1, 1))
    start = TissueMixture(centre, axes, weights / weights.sum(), np.array(means), covariances)
    mixture = run_em(start, latent, np.ones((len(latent), 4), bool), variance_floor=1e-6)
    meaningful = keeps_its_meaning(mixture, latent, grades)
    return Fit(Classifier(scaling, network, nearest_centre(mixture if meaningful else start)), meaningful)


def _train_with_relabelling(
    cohort: Cohort, recipe: Recipe, prototypes: int, random: np.random.Generator
) -> Fit:
    """Learn benign, G3 and G4 from ROIs that are relabelled within what each core's pathology allows."""
    spectra, cores = cohort.known_rois()
    grades = cohort.grades[cores]
    scaling, inputs = own_scaling(_augmented(spectra, random), recipe, prototypes, random)
    belief = BeliefNetwork(3, random)
    belief.pretrain(inputs[: len(spectra)], epochs=5, batch=32, rate=0.005)

    # At first it is not known which ROIs hold a core's cancer, so each gets its share.
    shares = (np.mean(cancerous_roi_counts(cohort.cancer_mm), axis=0) / CORE_ROIS)[cores, None].astype(
        np.float32
    )
    wanted = shares * _SOFT_LABELS[grades] + (1 - shares) * _SOFT_LABELS[0]
    steps = max(_EPOCHS_A_ROUND * len(spectra) // _BATCH, _LEAST_STEPS_A_ROUND)
    for _ in range(_ROUNDS):
        batches = _batches(len(inputs), _BATCH, steps, random)
        belief.adapt(inputs, np.tile(wanted, (_COPIES, 1)), batches, _RATE, _DECAY)
        probabilities = belief.probabilities(inputs).reshape(_COPIES, -1, 3).mean(axis=0)
        labels = relabel(probabilities, cores, cohort.isup, cohort.cancer_mm)
        wanted = _SOFT_LABELS[labels]

    labels, grades = np.tile(labels, _COPIES), np.tile(grades, _COPIES)
    normal = np.tile(cohort.normal[cores], _COPIES)
    network = belief.export()
    return _fit_mixture(scaling, network, _latent(network, inputs), labels, grades, normal, random)


def _augmented(spectra: Floats, random: np.random.Generator) -> Floats:
    """Return `_COPIES` copies of (N, 50) spectra, one after another. The first is the spectra themselves."""
    copies = np.stack([spectra, *(at_other_heart_rates(spectra, random) for _ in range(_COPIES - 1))])
    for copy in copies[-_NOISY_COPIES:]:
        copy[:] = with_more_noise(copy, random)
    return copies.reshape(-1, BINS)


def with_latent(cohort: Cohort, network: Network | None) -> Cohort:
    """Add the features of a researcher's network, so that it runs once for any number of fits."""
    if network is None or cohort.latent is not None:
        return cohort
    inputs, known = cohort.series if network.takes == "series" else cohort.spectra, cohort.known
    assert inputs is not None
    latent = np.full((*known.shape, network.width), np.nan, np.float32)
    latent[known] = _latent(network, inputs[known])
    return replace(cohort, latent=latent)


def _latent(network: Network, inputs: Floats) -> Floats:
    """Run a network on a few ROIs at a time, since onnxruntime keeps the memory of its largest run."""
    starts = range(0, len(inputs), _ROIS_A_RUN)
    return np.concatenate([network.latent(inputs[start : start + _ROIS_A_RUN]) for start in starts])


def _fit_around(
    network: Network, cohort: Cohort, recipe: Recipe, prototypes: int, random: np.random.Generator
) -> Fit:
    """Fit the mixture to a trained network. A linear model of its features relabels the ROIs."""
    spectra, cores = cohort.known_rois()
    assert cohort.latent is not None
    latent = cohort.latent[cohort.known]
    if broken := int((~np.isfinite(latent)).any(axis=1).sum()):
        raise InputError(
            f"The network gives NaN or infinity for {broken} of {len(latent)} training ROIs. Check it on the "
            "rois.csv of `sonograde measure`."
        )
    features, grades = scale(latent.astype(float)), cohort.grades[cores]
    labels = grades
    for _ in range(_ROUNDS):
        regression = LogisticRegression().fit(features, labels)
        labels = relabel(regression.predict_proba(features), cores, cohort.isup, cohort.cancer_mm)
    scaling, _ = own_scaling(spectra, recipe, prototypes, random)
    return _fit_mixture(scaling, network, latent, labels, grades, cohort.normal[cores], random)


def _fit_mixture(
    scaling: Scaling,
    network: Network,
    latent: Floats,
    labels: Ints,
    grades: Ints,
    normal: Bools,
    random: np.random.Generator,
) -> Fit:
    """Complete a classifier around any trained network, by fitting the mixture to its latent features.

    `latent`, (N, K), has the features of N ROIs. The rest are (N,): `labels` is each ROI's class (0
    benign, 1 G3, 2 G4), and `grades` and `normal` are those of its core, as in `Cohort`.
    """
    # Each class counts alike, or both axes would go to the benign tissue, which is nine tenths of all.
    centre, axes = eigen_space(latent, 1 / np.bincount(labels)[labels])
    points = (latent - centre) @ axes
    means = [
        *two_clusters(points[grades == 0], normal[grades == 0], random),
        *(points[labels == label].mean(axis=0) for label in (1, 2)),
    ]
    start = TissueMixture(
        centre, axes, np.full(4, 0.25), np.array(means), np.tile(0.2 * np.eye(2), (4, 1, 1))
    )
    # Benign and other tissue share the first label, and EM parts them.
    mixture = run_em(start, latent, labels[:, None] == [0, 0, 1, 2], _VARIANCE_FLOOR)
    meaningful = keeps_its_meaning(mixture, latent, grades)
    return Fit(Classifier(scaling, network, mixture if meaningful else start), meaningful)


def own_scaling(
    spectra: Floats, recipe: Recipe, prototypes: int, random: np.random.Generator
) -> tuple[Scaling, Floats]:
    """Fit our scaling to (N, 50) spectra. Return it, and the (N, 50) inputs that it gives the network."""
    if recipe != "aligned":
        return _fit_scaling(spectra, _BLUR + np.float32(_PLAIN_FLOOR_SHARE), 0, prototypes, random)
    peaks = (np.square(spectra) @ _BLUR).max(axis=1)
    return _fit_scaling(spectra, _BLUR, _FLOOR_OVER_PEAK * float(np.median(peaks)), prototypes, random)


def _fit_scaling(
    spectra: Floats, blur: Floats, floor: float, prototypes: int, random: np.random.Generator
) -> tuple[Scaling, Floats]:
    shapes = spectral_shapes(spectra, blur, floor)
    mean = shapes.mean(axis=0)
    offsets = shapes - mean
    # Unusual shapes are drawn more often, or the few cancerous ROIs would have no prototype near them.
    odds = np.einsum("ij,ij->i", offsets, offsets, dtype=float) + 1e-9
    sample = shapes[random.choice(len(shapes), min(len(shapes), _PROTOTYPE_SAMPLE), p=odds / odds.sum())]
    centres, _ = k_means(sample, min(prototypes, len(sample) // 4), random)
    spread = np.sqrt(np.einsum("ij,ij->j", offsets, offsets) / len(offsets))
    spread = np.maximum(spread, _LEAST_SPREAD_SHARE * spread.max() if floor else np.float32(1e-3))
    scaling = Scaling(blur, np.array([floor], np.float32), mean, spread, centres)
    return scaling, np.divide(offsets, spread, out=offsets)


def _batches(count: int, size: int, steps: int, random: np.random.Generator) -> Ints:
    """Return which of `count` inputs each step takes, as (steps, size). Each epoch is shuffled anew."""
    size, order, epochs = min(size, count), np.arange(count), []
    for _ in range(0, steps, count // size):
        order = order[random.permutation(count)]
        epochs.append(order[: count - count % size])
    return np.concatenate(epochs).reshape(-1, size)[:steps]


_EIGENVALUE_FLOOR = 1e-4
"""The least eigenvalue, as a share of the largest. Whitening would otherwise magnify mere rounding."""
_MAX_ITERATIONS = 100
_TOLERANCE = 1e-4
"""EM ends once an iteration changes the ROIs' shares by less than this, on average."""


def eigen_space(latent: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Return a mixture's centre (K,) and axes (K, 2), by weighted PCA of (N, K) latent features.

    scikit-learn's PCA takes no weights. The eigenvectors are taken before whitening: after it all
    eigenvalues are 1, and any plane would do.
    """
    values, vectors = np.linalg.eigh(np.cov(latent, rowvar=False, aweights=weights))
    values, vectors = values[:-3:-1], vectors[:, :-3:-1]
    signs = np.sign(vectors[abs(vectors).argmax(axis=0), [0, 1]])
    scales = np.sqrt(np.maximum(values, max(_EIGENVALUE_FLOOR * values[0], 1e-12)))
    return np.average(latent.astype(float), axis=0, weights=weights), np.ascontiguousarray(
        vectors * signs / scales
    )


def k_means(points: Floats, count: int, random: np.random.Generator) -> tuple[Floats, Ints]:
    """Return the `count` centres of (N, D) points, and each point's cluster (N,)."""
    search = KMeans(count, n_init=1, max_iter=15, random_state=random.integers(1 << 31))
    found = search.fit(points.astype(float))  # it would convert float32 anew for each centre
    return found.cluster_centers_.astype(points.dtype), found.labels_


def two_clusters(points: Floats, votes: Bools, random: np.random.Generator) -> Floats:
    """Return the centres (2, 2) of two clusters: first the one with more `votes`, or else more points."""
    centres, clusters = k_means(points, 2, random)
    tally = np.bincount(clusters[votes] if votes.any() else clusters, minlength=2)
    return centres[np.argsort(-tally, kind="stable")]


def run_em(start: TissueMixture, latent: Floats, allowed: Bools, variance_floor: float) -> TissueMixture:
    """Fit a mixture to (N, K) features by EM. `allowed` (N, 4) says which components may claim each ROI."""
    # Components come first in these arrays, since numpy sums over a short last axis slowly.
    mixture, points, allowed = start, start.project(latent).T.copy(), allowed.T.copy()
    everyone, before = np.ones(len(latent), bool), np.zeros(allowed.shape)
    for _ in range(_MAX_ITERATIONS):
        shares = mixture.posteriors(latent, everyone).T.astype(float, order="C") * allowed
        shares /= shares.sum(axis=0)
        if abs(shares - before).mean() < _TOLERANCE:
            break
        before, totals = shares, shares.sum(axis=1)
        means = shares @ points.T / totals[:, None]
        squares = shares @ (points[:, None] * points).reshape(4, -1).T / totals[:, None]
        covariances = squares.reshape(-1, 2, 2) - means[:, None] * means[..., None]
        covariances += variance_floor * np.eye(2)
        mixture = replace(mixture, weights=totals / len(latent), means=means, covariances=covariances)
    return mixture


def keeps_its_meaning(mixture: TissueMixture, latent: Floats, grades: Ints) -> bool:
    """Whether the components still are what they are named, given the grade of each ROI's core.

    G3 and G4 must each be commoner in cancerous cores than in benign ones, and G4's part of the two must
    be greater in high-grade cores than in low-grade ones.
    """
    posteriors = mixture.posteriors(latent, np.ones(len(latent), bool))[:, 2:]
    benign, low, high = (posteriors[grades == grade].mean(axis=0) for grade in range(3))
    cancerous = posteriors[grades > 0].mean(axis=0)
    return bool((cancerous > benign).all() and high[1] / high.sum() > low[1] / low.sum())


def nearest_centre(mixture: TissueMixture) -> TissueMixture:
    """Return the mixture with equal weights and one round covariance, so that the nearest mean wins."""
    variance = mixture.weights @ np.trace(mixture.covariances, axis1=1, axis2=2) / 2
    return replace(mixture, weights=np.full(4, 0.25), covariances=np.tile(variance * np.eye(2), (4, 1, 1)))
