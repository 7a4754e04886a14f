"""Two ways from a cohort to a classifier: the paper's, and ours with the same network and mixture."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from sonograde.models.arrays import Floats
from sonograde.models.rf.belief import Batch, BeliefNetwork
from sonograde.models.rf.classifier import Classifier
from sonograde.models.rf.cohort import Cohort
from sonograde.models.rf.labels import PATTERNS_OF_ISUP, mixed, relabel, varied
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

_PROTOTYPES, _PROTOTYPE_SAMPLE = 64, 4000

# Our recipe's settings.
_COPIES = 6
"""Of each ROI: itself, itself with frames bridged, and each of those varied twice."""
_ROUNDS, _EPOCHS_A_ROUND, _LEAST_STEPS_A_ROUND = 4, 8, 150
_BATCH, _RATE, _DECAY = 128, 0.015, 0.05
_SOFT_LABELS = (0.9 * np.eye(3) + 0.1 / 3).astype(np.float32)
_VARIANCE_FLOOR = 0.05

_GAUSSIAN = np.exp(-0.5 * (np.subtract.outer(np.arange(BINS), np.arange(BINS)) / 2) ** 2).round(9)
_FLOOR = 3e-4
"""Every bin gets this share of the ROI's whole power. Far below it, a clean signal shows only the errors of
interpolation and rounding, which the logarithm would make as large as any feature of the tissue."""
OWN_BLUR = (_GAUSSIAN / _GAUSSIAN.sum(axis=0) + _FLOOR).astype(np.float32)
"""A Gaussian of two bins. A peak's power then counts the same whether it falls on a bin or between two."""


@dataclass(frozen=True, eq=False)
class Fit:
    classifier: Classifier
    meaningful: bool
    """False if EM lost the components' meaning. The mixture is then the one that pathology started."""


def fit_classifier(cohort: Cohort, *, paper: bool, seed: int) -> Fit:
    """The cohort must hold every grade."""
    # Threads would reorder sums, and the same seed would give another model.
    with threadpool_limits(1):
        return (_paper_recipe if paper else _own_recipe)(cohort, np.random.default_rng(seed))


def _paper_recipe(cohort: Cohort, random: np.random.Generator) -> Fit:
    """Azizi et al. 2016, section 2.3, with its settings."""
    spectra, cores = cohort.known_rois()
    isup, grades = cohort.isup[cores], cohort.grades[cores]
    scaling, inputs = fit_scaling(spectra, np.eye(BINS, dtype=np.float32), random)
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


def _own_recipe(cohort: Cohort, random: np.random.Generator) -> Fit:
    """Learn benign, G3 and G4 from ROIs that are relabelled within what each core's pathology allows."""
    spectra, cores = cohort.known_rois()
    grades, allowed = cohort.grades[cores], PATTERNS_OF_ISUP[cohort.isup[cores]]
    # The familiarity threshold admits bridged windows, so the network must have learnt them.
    measured = [spectra, cohort.bridged_rois()]
    copies = [*measured, *(varied(each, random) for each in measured * (_COPIES // 2 - 1))]
    scaling, inputs = fit_scaling(np.concatenate(copies), OWN_BLUR, random)
    belief = BeliefNetwork(3, random)
    belief.pretrain(inputs[: len(spectra)], epochs=5, batch=32, rate=0.005)
    labels, steps = grades, max(_EPOCHS_A_ROUND * len(spectra) // _BATCH, _LEAST_STEPS_A_ROUND)
    for _ in range(_ROUNDS):
        batches = _batches(inputs, _SOFT_LABELS[np.tile(labels, _COPIES)], _BATCH, steps, random)
        rates = np.linspace(_RATE, 0, steps, endpoint=False)
        belief.adapt((mixed(*batch, random) for batch in batches), rates, _DECAY)
        probabilities = belief.probabilities(inputs).reshape(_COPIES, -1, 3).mean(axis=0)
        labels = relabel(probabilities, allowed, cores, grades)

    network = belief.export()
    latent = network.latent(inputs)
    labels, grades = np.tile(labels, _COPIES), np.tile(grades, _COPIES)
    normal = np.tile(cohort.normal[cores], _COPIES)
    centre, axes = eigen_space(latent)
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


def fit_scaling(spectra: Floats, blur: Floats, random: np.random.Generator) -> tuple[Scaling, Floats]:
    """The scaling, and the spectra as it gives them to the network."""
    shapes = spectral_shapes(spectra, blur)
    sample = random.permutation(shapes)[:_PROTOTYPE_SAMPLE]
    prototypes, _ = k_means(sample, min(_PROTOTYPES, len(sample) // 4), random)
    spread = np.maximum(shapes.std(axis=0), np.float32(1e-3))
    scaling = Scaling(blur, shapes.mean(axis=0), spread, prototypes)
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
