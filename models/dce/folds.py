"""One fold of a contrast evaluation. Every choice in it is made on its training patients alone."""

from dataclasses import dataclass, field
from typing import get_args

import numpy as np

from sonograde.models.arrays import Floats, Ints
from sonograde.models.dce.classifier import PixelClassifier, Verdict, fit_classifier
from sonograde.models.dce.pixels import Pixels
from sonograde.models.dce.search import Criterion, Names, candidates, rank_sets
from sonograde.models.errors import InputError
from sonograde.models.metrics import roc_curve

PAPER_SET = ("r", "mu", "kappa", "pt")
PAPER_CONFIDENCE = 0.5
MAX_TRAINING_PIXELS = 60_000
"""Ample for a few Gaussians, and it keeps a fold's cost from growing with the cohort."""
LEAST_PIXELS = 20
"""Of each class, for each of its components."""


@dataclass(frozen=True)
class Recipe:
    parameters: Names = PAPER_SET
    search: Criterion | None = None
    """Replaces `parameters` by the best set."""
    components: int = 1
    min_confidence: float = PAPER_CONFIDENCE
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Fitted:
    parameters: Names
    classifier: PixelClassifier

    def judge(self, pixels: Pixels) -> Verdict:
        return self.classifier.judge(pixels.of(self.parameters).astype(float))


@dataclass(frozen=True, eq=False)
class Fold:
    """Counts are (patients, 2 truths, 2 calls), and zero but for the patients that were tested."""

    fitted: Fitted
    verdict: Verdict
    searched: dict[Criterion, tuple[Names, Ints]] = field(default_factory=dict)
    by_threshold: dict[str, Ints] = field(default_factory=dict)
    by_mixture: dict[str, Ints] = field(default_factory=dict)


def fit(training: Pixels, recipe: Recipe) -> Fitted:
    names = recipe.parameters
    if recipe.search:
        names = rank_sets(training, searchable(training)).best(recipe.search)
    return _fit_set(training, names, recipe)


def run_fold(training: Pixels, testing: Pixels, recipe: Recipe, patients: int, compare: bool) -> Fold:
    """`compare` adds both searches and each single parameter to the recipe's own classifier."""
    if not compare:
        fitted = fit(training, recipe)
        return Fold(fitted, fitted.judge(testing))

    def counts(names: Names) -> Ints:
        return testing.counts(_fit_set(training, names, recipe).judge(testing).malignancy, patients)

    singles = searchable(training)
    ranking = rank_sets(training, singles)
    best = {criterion: ranking.best(criterion) for criterion in get_args(Criterion)}
    fitted = _fit_set(training, best[recipe.search] if recipe.search else recipe.parameters, recipe)
    return Fold(
        fitted,
        fitted.judge(testing),
        {criterion: (names, counts(names)) for criterion, names in best.items()},
        {name: testing.counts(call_by_threshold(training, testing, name), patients) for name in singles},
        {name: counts((name,)) for name in singles},
    )


def call_by_threshold(training: Pixels, testing: Pixels, name: str) -> Floats:
    """1 or 0 by the threshold, and side of it, with the greatest sensitivity plus specificity in training."""
    known = training.known([name])
    false, true, thresholds = roc_curve(training.malignant[known], training.of([name])[0, known])
    best = np.argmax(np.abs(true - false))
    values = testing.of([name])[0]
    return np.where(np.isfinite(values), (values >= thresholds[best]) == (true[best] >= false[best]), np.nan)


def searchable(training: Pixels) -> Names:
    names = candidates(training) or PAPER_SET
    _check_pixels(training, names, LEAST_PIXELS)
    return names


def _fit_set(training: Pixels, names: Names, recipe: Recipe) -> Fitted:
    _check_pixels(training, names, LEAST_PIXELS * recipe.components)
    known = training.known(names)
    values, malignant = training.of(names)[:, known], training.malignant[known]
    return Fitted(names, fit_classifier(values, malignant, recipe.components, recipe.seed))


def _check_pixels(training: Pixels, names: Names, least: int) -> None:
    benign, malignant = np.bincount(training.malignant[training.known(names)], minlength=2)
    if min(benign, malignant) < least:
        raise InputError(
            f"With a patient left out, {benign} benign and {malignant} malignant pixels have all of "
            f"{', '.join(names)}, and each class needs {least}. Add patients, or draw larger regions."
        )
