"""Two ways from a cohort to a classifier: the paper's, and ours with the same network and mixture."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from sonograde.models.arrays import Floats
from sonograde.models.rf.belief import Batch, BeliefNetwork
from sonograde.models.rf.classifier import Classifier
from sonograde.models.rf.cohort import Cohort
from sonograde.models.rf.grading import CORE_ROIS
from sonograde.models.rf.labels import (
    at_other_heart_rates,
    cancerous_roi_counts,
    relabel,
    with_more_noise,
)
from sonograde.models.rf.mixture import Mixture
from sonograde.models.rf.mixture_fit import (
    eigen_space,
    k_means,
    keeps_its_meaning,
    nearest_centre,
    run_em,
    two_clusters,
)
from sonograde.models.rf.scaling import Scaling, spectral_shapes
from sonograde.models.rf.spectra_kernel import BINS
from sonograde.models.rf.window import Recipe

_PROTOTYPES, _PROTOTYPE_SAMPLE = 64, 4000

# Our recipe's settings.
_COPIES = 6
"""Of each ROI: itself, three times at another heart rate, and twice at another heart rate with more noise."""
_ROUNDS, _EPOCHS_A_ROUND, _LEAST_STEPS_A_ROUND = 4, 8, 300
_BATCH, _RATE, _DECAY = 128, 0.015, 0.05
_SOFT_LABELS = (0.9 * np.eye(3) + 0.1 / 3).astype(np.float32)
_VARIANCE_FLOOR = 0.05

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
    classifier: Classifier
    meaningful: bool
    """False if EM lost the components' meaning. The mixture is then the one that pathology started."""


def fit_classifier(cohort: Cohort, recipe: Recipe, *, paper: bool, seed: int) -> Fit:
    """The cohort holds spectra of this recipe, and every grade. The paper's way is for `plain` ones."""
    random = np.random.default_rng(seed)
    # Threads would reorder sums, and the same seed would give another model.
    with threadpool_limits(1):
        return _paper_recipe(cohort, random) if paper else _own_recipe(cohort, recipe, random)


def _paper_recipe(cohort: Cohort, random: np.random.Generator) -> Fit:
    """Azizi et al. 2016, section 2.3, with its settings."""
    spectra, cores = cohort.known_rois()
    isup, grades = cohort.isup[cores], cohort.grades[cores]
    scaling, inputs = _fit_scaling(spectra, np.eye(BINS, dtype=np.float32), 0, random)
    belief = BeliefNetwork(2, random)
    belief.pretrain(inputs, epochs=100, batch=5, rate=0.001)
    wanted = np.eye(2, dtype=np.float32)[np.minimum(grades, 1)]
    belief.descend(_batches(inputs, wanted, 10, 70 * (len(inputs) // 10), random), rate=0.01)

    network = belief.export()
    latent = network.latent(inputs)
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
    start = Mixture(centre, axes, weights / weights.sum(), np.array(means), covariances)
    mixture = run_em(start, latent, np.ones((len(latent), 4), bool), variance_floor=1e-6)
    meaningful = keeps_its_meaning(mixture, latent, grades)
    return Fit(Classifier(scaling, network, nearest_centre(mixture if meaningful else start)), meaningful)


def _own_recipe(cohort: Cohort, recipe: Recipe, random: np.random.Generator) -> Fit:
    """Learn benign, G3 and G4 from ROIs that are relabelled within what each core's pathology allows."""
    spectra, cores = cohort.known_rois()
    grades = cohort.grades[cores]
    varied = [at_other_heart_rates(spectra, random) for _ in range(_COPIES - 1)]
    copies = [spectra, *varied[:3], *(with_more_noise(each, random) for each in varied[3:])]
    scaling, inputs = own_scaling(np.concatenate(copies), recipe, random)
    belief = BeliefNetwork(3, random)
    belief.pretrain(inputs[: len(spectra)], epochs=5, batch=32, rate=0.005)

    # At first it is not known which ROIs hold a core's cancer, so each gets its share.
    shares = (np.mean(cancerous_roi_counts(cohort.cancer_mm), axis=0) / CORE_ROIS)[cores, None].astype(
        np.float32
    )
    wanted = shares * _SOFT_LABELS[grades] + (1 - shares) * _SOFT_LABELS[0]
    steps = max(_EPOCHS_A_ROUND * len(spectra) // _BATCH, _LEAST_STEPS_A_ROUND)
    for _ in range(_ROUNDS):
        batches = _batches(inputs, np.tile(wanted, (_COPIES, 1)), _BATCH, steps, random)
        rates = np.linspace(_RATE, 0, steps, endpoint=False)
        belief.adapt(batches, rates, _DECAY)
        probabilities = belief.probabilities(inputs).reshape(_COPIES, -1, 3).mean(axis=0)
        labels = relabel(probabilities, cores, cohort.isup, cohort.cancer_mm)
        wanted = _SOFT_LABELS[labels]

    network = belief.export()
    latent = network.latent(inputs)
    labels, grades = np.tile(labels, _COPIES), np.tile(grades, _COPIES)
    normal = np.tile(cohort.normal[cores], _COPIES)
    # Each class counts alike, or both axes would go to the benign tissue, which is nine tenths of all.
    centre, axes = eigen_space(latent, 1 / np.bincount(labels)[labels])
    points = (latent - centre) @ axes
    means = [
        *two_clusters(points[grades == 0], normal[grades == 0], random),
        *(points[labels == label].mean(axis=0) for label in (1, 2)),
    ]
    start = Mixture(centre, axes, np.full(4, 0.25), np.array(means), np.tile(0.2 * np.eye(2), (4, 1, 1)))
    # Benign and other tissue share the first label, and EM parts them.
    mixture = run_em(start, latent, labels[:, None] == [0, 0, 1, 2], _VARIANCE_FLOOR)
    meaningful = keeps_its_meaning(mixture, latent, grades)
    return Fit(Classifier(scaling, network, mixture if meaningful else start), meaningful)


def own_scaling(spectra: Floats, recipe: Recipe, random: np.random.Generator) -> tuple[Scaling, Floats]:
    """Our recipe's scaling, and the spectra as it gives them to the network."""
    if recipe != "aligned":
        return _fit_scaling(spectra, _BLUR + np.float32(_PLAIN_FLOOR_SHARE), 0, random)
    peaks = (np.square(spectra) @ _BLUR).max(axis=1)
    return _fit_scaling(spectra, _BLUR, _FLOOR_OVER_PEAK * float(np.median(peaks)), random)


def _fit_scaling(
    spectra: Floats, blur: Floats, floor: float, random: np.random.Generator
) -> tuple[Scaling, Floats]:
    shapes = spectral_shapes(spectra, blur, floor)
    # Unusual shapes are drawn more often, or the few cancerous ROIs would have no prototype near them.
    odds = np.square(shapes - shapes.mean(axis=0), dtype=float).sum(axis=1) + 1e-9
    sample = shapes[random.choice(len(shapes), min(len(shapes), _PROTOTYPE_SAMPLE), p=odds / odds.sum())]
    prototypes, _ = k_means(sample, min(_PROTOTYPES, len(sample) // 4), random)
    spread = shapes.std(axis=0)
    spread = np.maximum(spread, _LEAST_SPREAD_SHARE * spread.max() if floor else np.float32(1e-3))
    scaling = Scaling(blur, np.array([floor], np.float32), shapes.mean(axis=0), spread, prototypes)
    return scaling, scaling.apply(spectra)[0]


def _batches(
    inputs: Floats, wanted: Floats, size: int, count: int, random: np.random.Generator
) -> Iterator[Batch]:
    """`count` batches, in epochs that are each shuffled anew."""
    size = min(size, len(inputs))
    for step in range(count):
        start = step % (len(inputs) // size) * size
        if start == 0:
            order = random.permutation(len(inputs))
            inputs, wanted = inputs[order], wanted[order]
        yield inputs[start : start + size], wanted[start : start + size]
