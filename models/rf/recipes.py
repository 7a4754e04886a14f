"""Two ways from a cohort to a classifier: the paper's, and ours with the same network and mixture."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.rf.belief import Batch, BeliefNetwork
from sonograde.models.rf.classifier import Classifier
from sonograde.models.rf.cohort import Cohort
from sonograde.models.rf.mixture import Mixture
from sonograde.models.rf.mixture_fit import (
    eigen_space,
    k_means,
    keeps_its_meaning,
    nearest_centre,
    run_em,
    two_clusters,
)
from sonograde.models.rf.scaling import BINS, Scaling, spectral_shapes

_PROTOTYPES, _PROTOTYPE_SAMPLE = 64, 4000
_COPIES, _MAX_STRETCH, _BLUR_BINS = 6, 1.15, 2.0
_ROUNDS, _BATCH, _EPOCHS_A_ROUND, _LEAST_STEPS_A_ROUND = 4, 128, 8, 150
_RATE, _DECAY, _SMOOTHING, _FLOOR, _PRE = 0.02, 0.05, 0.1, 0.02, 5
_LEAST_CANCEROUS = 5

_WEIGHTS = np.exp(-0.5 * (np.subtract.outer(np.arange(BINS), np.arange(BINS)) / _BLUR_BINS) ** 2).round(9)
OWN_BLUR = (_WEIGHTS / _WEIGHTS.sum(axis=0)).astype(np.float32)

_PATTERNS_OF_ISUP = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1], [1, 1, 1], [1, 0, 1], [1, 0, 1]], bool)
"""Whether a core of each grade group may hold benign, G3 and G4 tissue. G4 includes pattern 5."""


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
    copies = [spectra, *(stretched(spectra, random) for _ in range(_COPIES - 1))]
    scaling, inputs = fit_scaling(np.concatenate(copies), OWN_BLUR, random)
    belief = BeliefNetwork(3, random)
    belief.pretrain(inputs[: len(spectra)], epochs=_PRE, batch=32, rate=0.005)
    labels, allowed = cohort.grades[cores], _PATTERNS_OF_ISUP[cohort.isup[cores]]
    steps = max(_EPOCHS_A_ROUND * len(spectra) // _BATCH, _LEAST_STEPS_A_ROUND)
    softened = (np.eye(3) * (1 - _SMOOTHING) + _SMOOTHING / 3).astype(np.float32)
    for _ in range(_ROUNDS):
        batches = _batches(inputs, np.tile(softened[labels], (_COPIES, 1)), _BATCH, steps, random)
        belief.adapt(batches, np.linspace(_RATE, 0, steps, endpoint=False), _DECAY)
        probabilities = belief.probabilities(inputs).reshape(_COPIES, -1, 3).mean(axis=0)
        labels = relabel(probabilities, allowed, cores, cohort.grades[cores])

    network = belief.export()
    latent = network.latent(inputs)
    labels, allowed, cores = (np.concatenate([each] * _COPIES) for each in (labels, allowed, cores))
    centre, axes = eigen_space(latent)
    points = (latent - centre) @ axes
    benign = cohort.isup[cores] == 0
    means = [
        *two_clusters(points[benign], cohort.normal[cores][benign], random),
        *(points[labels == label].mean(axis=0) for label in (1, 2)),
    ]
    start = Mixture(centre, axes, np.full(4, 0.25), np.array(means), np.tile(0.2 * np.eye(2), (4, 1, 1)))
    mixture = run_em(start, latent, np.eye(3, dtype=bool)[labels][:, [0, 0, 1, 2]], variance_floor=_FLOOR)
    meaningful = keeps_its_meaning(mixture, latent, cohort.grades[cores])
    return Fit(Classifier(scaling, network, mixture if meaningful else start), meaningful)


def relabel(probabilities: Floats, allowed: Bools, cores: Ints, grades: Ints) -> Ints:
    """Each ROI's likeliest allowed class of benign, G3 and G4. `cores` is sorted.

    A cancerous core keeps its main pattern in the few ROIs that most resemble it, whatever they look like.
    """
    labels: Ints = (probabilities * allowed).argmax(axis=1)
    order = np.lexsort((-probabilities[np.arange(len(cores)), grades], cores))
    kept = order[np.arange(len(cores)) - np.searchsorted(cores, cores) < _LEAST_CANCEROUS]
    labels[kept] = grades[kept]
    return labels


def stretched(spectra: Floats, random: np.random.Generator) -> Floats:
    """Each spectrum with its frequencies scaled a little, as another heart rate would give it."""
    factors = _MAX_STRETCH ** random.uniform(-1, 1, (len(spectra), 1))
    places = (np.arange(1, BINS + 1) * factors - 1).clip(0, BINS - 1)
    below = np.minimum(places.astype(int), BINS - 2)
    lower, upper = (np.take_along_axis(spectra, below + step, axis=1) for step in (0, 1))
    return (lower + (places - below) * (upper - lower)).astype(np.float32)


def fit_scaling(spectra: Floats, blur: Floats, random: np.random.Generator) -> tuple[Scaling, Floats]:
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
