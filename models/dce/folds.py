"""One fold of a contrast evaluation. Every choice in it is made on its training patients alone."""

from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from sonograde.models.arrays import Floats, Ints
from sonograde.models.dce.classifier import Classification, PixelClassifier, fit_classifier
from sonograde.models.dce.pixels import Pixels
from sonograde.models.dce.search import Criterion, Names, candidates, rank_sets
from sonograde.models.errors import InputError
from sonograde.models.metrics import roc_curve

PAPER_SET = ("r", "mu", "kappa", "pt")
PAPER_CONFIDENCE = 0.5
MAX_TRAINING_PIXELS = 60_000
"""This many pixels are ample for a few Gaussians, and keep a fold's cost from growing with the cohort."""
LEAST_PIXELS = 20
"""A class needs this many pixels for each of its components, to estimate a covariance."""


@dataclass(frozen=True)
class Recipe:
    """How a classifier is trained. The defaults are the paper's."""

    parameters: Names = PAPER_SET
    search: Criterion | None = None
    """If this is given, the best set by this criterion replaces `parameters`."""
    components: int = 1
    min_confidence: float = PAPER_CONFIDENCE
    seed: int = 0


@dataclass(frozen=True, eq=False)
class FittedSet:
    """A classifier with the names of the parameters that it takes."""

    parameters: Names
    classifier: PixelClassifier

    def judge(self, pixels: Pixels) -> Classification:
        """Classify these pixels by the classifier's own parameters."""
        return self.classifier.judge(pixels.of(self.parameters).astype(float))


@dataclass(frozen=True, eq=False)
class FoldResult:
    """The results of one fold's comparisons on its held-out pixels.

    Counts are (patients, 2 truths, 2 calls), with a row for each patient who was tested.
    """

    searched: dict[Criterion, tuple[Names, Ints]]
    """The set that each criterion chose, and its counts."""
    by_threshold: dict[str, Ints]
    by_mixture: dict[str, Ints]


def fit(training: Pixels, recipe: Recipe) -> FittedSet:
    """Train a classifier on these pixels, after searching for its parameters if the recipe says so."""
    names = recipe.parameters
    if recipe.search:
        names = rank_sets(training, searchable(training)).best(recipe.search)
    return _fit_set(training, names, recipe)


def run_fold(training: Pixels, testing: Pixels, recipe: Recipe) -> FoldResult:
    """Score both searches and each single parameter on one fold, with the recipe's mixtures."""
    tested, patient = np.unique(testing.patient, return_inverse=True)
    testing, patients = replace(testing, patient=patient), len(tested)

    def counts(names: Names) -> Ints:
        return testing.counts(_fit_set(training, names, recipe).judge(testing).malignancy, patients)

    singles = searchable(training)
    ranking = rank_sets(training, singles)
    best = {criterion: ranking.best(criterion) for criterion in get_args(Criterion)}
    return FoldResult(
        {criterion: (names, counts(names)) for criterion, names in best.items()},
        {name: testing.counts(call_by_threshold(training, testing, name), patients) for name in singles},
        {name: counts((name,)) for name in singles},
    )


def call_by_threshold(training: Pixels, testing: Pixels, name: str) -> Floats:
    """Call each testing pixel 1 (malignant) or 0 by one parameter, as (N,), with NaN where it is unknown.

    The threshold, and the side of it, are those with the greatest sensitivity plus specificity in training
    (Youden's index).
    """
    known = training.known([name])
    false, true, thresholds = roc_curve(training.malignant[known], training.of([name])[0, known])
    best = np.argmax(np.abs(true - false))
    values = testing.of([name])[0]
    return np.where(np.isfinite(values), (values >= thresholds[best]) == (true[best] >= false[best]), np.nan)


def searchable(training: Pixels) -> Names:
    """Return the parameters that a search may use. Raises InputError if too few pixels have them all."""
    names = candidates(training) or PAPER_SET
    _check_pixels(training, names, LEAST_PIXELS)
    return names


def _fit_set(training: Pixels, names: Names, recipe: Recipe) -> FittedSet:
    _check_pixels(training, names, LEAST_PIXELS * recipe.components)
    known = training.known(names)
    values, malignant = training.of(names)[:, known], training.malignant[known]
    return FittedSet(names, fit_classifier(values, malignant, recipe.components, recipe.seed))


def _check_pixels(training: Pixels, names: Names, least: int) -> None:
    benign, malignant = np.bincount(training.malignant[training.known(names)], minlength=2)
    if min(benign, malignant) < least:
        raise InputError(
            f"With a patient left out, {benign} benign and {malignant} malignant pixels have all of "
            f"{', '.join(names)}, and each class needs {least}. Add patients, or draw larger regions."
        )
