"""Labels for training a contrast classifier, and its accuracy on pixels that it was not trained on.

As in Wildeboer et al. 2017, each figure is computed for each prostate and then averaged over prostates.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from scipy import ndimage

from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.dce.classifier import Classification
from sonograde.models.dce.exclusion import keeping, over_patients
from sonograde.models.dce.folds import FittedSet, FoldResult, searchable
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.models.dce.pixels import MEASURES, Pixels
from sonograde.models.dce.search import Criterion, all_sets, rank_sets
from sonograde.models.dce.uncertainty import is_settled
from sonograde.models.metrics import RATES, Spread, auc, beats_chance, spread

CORE_RADIUS_MM = 2.0
"""A core's label is given to the tissue this near its target. A needle seldom lands nearer, and the cancer in
a positive core is typically 3 mm long, so a longer strip would mostly hold benign tissue."""
_LISTED_SETS = 5
"""A report lists this many of the best parameter sets."""


def core_disc(shape: tuple[int, ...], centre: tuple[float, float], step_mm: tuple[float, float]) -> Bools:
    """Mark the pixels of a (rows, columns) map that get a biopsy core's label.

    `centre` is the target's row and column, and `step_mm` the distance between rows and between columns.

    >>> int(core_disc((9, 9), centre=(4, 4), step_mm=(1.0, 1.0)).sum())
    13
    """
    rows, columns = np.indices(shape)
    distance_mm = np.hypot((rows - centre[0]) * step_mm[0], (columns - centre[1]) * step_mm[1])
    inside: Bools = distance_mm <= CORE_RADIUS_MM
    return inside


def number_regions(benign: Bools, malignant: Bools) -> Ints:
    """Number the connected regions of two (rows, columns) masks from 1, the benign first. The rest is 0."""
    benign_numbers, count = ndimage.label(benign, np.ones((3, 3)))
    malignant_numbers = ndimage.label(malignant, np.ones((3, 3)))[0]
    numbers: Ints = np.where(malignant_numbers, malignant_numbers + count, benign_numbers)
    return numbers


def region_outcome(malignancy: Floats, malignant: bool) -> Literal["right", "missed", "unscored"]:
    """Call a region what most of its classified pixels are, as the paper does, and compare with the truth."""
    if np.isnan(malignancy).all():
        return "unscored"
    called = np.sum(malignancy > 0.5) >= np.sum(malignancy <= 0.5)
    return "right" if called == malignant else "missed"


@dataclass(frozen=True, eq=False)
class HeldOutPixels:
    """N labelled pixels, each with the verdict of the classifier of its fold."""

    pixels: Pixels
    covariance: Floats
    """(N, 4, 4): the covariance of each pixel's fitted curve parameters."""
    fold_of: Ints
    """(N,): each pixel's position in `classifiers` and in `verdicts`."""
    classifiers: Sequence[FittedSet]
    verdicts: Sequence[Classification]
    """Each fold's verdict on its own pixels, in their order."""
    min_confidence: float
    """The live map leaves out pixels whose confidence is under this."""

    @cached_property
    def verdict(self) -> Classification:
        """The verdict on all N pixels."""
        malignancy, log_density = np.empty((2, len(self.pixels)))
        order = np.concatenate(self._pixels_by_fold)
        malignancy[order] = np.concatenate([each.malignancy for each in self.verdicts])
        log_density[order] = np.concatenate([each.log_density for each in self.verdicts])
        return Classification(malignancy, log_density)

    @cached_property
    def classified(self) -> Bools:
        """(N,): the pixels that got a class. The others are unknown, or far from both classes."""
        return np.isfinite(self.verdict.malignancy)

    def accuracy(self) -> dict[str, Any]:
        """Compute the main figures for all classified pixels and, as `confident`, for those shown live."""
        known, confident = self.classified, self.verdict.confidence >= self.min_confidence
        classified = keeping(self.pixels, self.verdict, known, 0.0)
        shown = keeping(self.pixels, self.verdict, confident & self._settled(), self.min_confidence)
        return {
            **classified.rates,
            "auc": self._auc_over_patients(),
            "pooled_auc": auc(self.pixels.malignant[known], self.verdict.malignancy[known]),
            "classified": classified.kept,
            "confident": {"min_confidence": self.min_confidence, "kept": shown.kept, **shown.rates},
        }

    def beats_chance(self) -> bool:
        """Test whether the classified pixels show cancer better than chance, counting patients."""
        known = self.classified
        scores = self.verdict.malignancy[known]
        return beats_chance(self.pixels.malignant[known], scores, scores > 0.5, self.pixels.patient[known])

    @cached_property
    def _pixels_by_fold(self) -> list[Ints]:
        ends = np.bincount(self.fold_of, minlength=len(self.classifiers)).cumsum()
        return np.split(np.argsort(self.fold_of, kind="stable"), ends[:-1])

    def _settled(self) -> Bools:
        """Mark the pixels whose class stays the same within their parameters' intervals."""
        settled = np.zeros(len(self.pixels), bool)
        for fitted, own in zip(self.classifiers, self._pixels_by_fold, strict=True):
            values = dict(zip(MEASURES, self.pixels.values[:, own], strict=True))
            settled[own] = is_settled(fitted.classifier, fitted.parameters, values, self.covariance[own])
        return settled

    def _auc_over_patients(self) -> Spread:
        known = np.flatnonzero(self.classified)
        known = known[np.argsort(self.pixels.patient[known], kind="stable")]
        each = np.split(known, np.flatnonzero(np.diff(self.pixels.patient[known])) + 1)
        return spread([auc(self.pixels.malignant[own], self.verdict.malignancy[own]) for own in each])


def nested_search_accuracy(folds: Sequence[FoldResult]) -> dict[Criterion, dict[str, Any]]:
    """Compute the accuracy of searching for the best set inside each fold, and count each set's wins."""
    return {
        criterion: {
            **over_patients(np.concatenate([fold.searched[criterion][1] for fold in folds])),
            "chosen": dict(Counter(", ".join(fold.searched[criterion][0]) for fold in folds).most_common()),
        }
        for criterion in get_args(Criterion)
    }


def single_parameter_accuracy(folds: Sequence[FoldResult]) -> dict[str, dict[str, dict[str, Spread]]]:
    """Compute each parameter's accuracy alone, both by a threshold and by a Gaussian mixture."""

    def pooled(counts_by_fold: list[dict[str, Ints]], name: str) -> dict[str, Spread]:
        return over_patients(np.concatenate([counts[name] for counts in counts_by_fold if name in counts]))

    thresholds, mixtures = [fold.by_threshold for fold in folds], [fold.by_mixture for fold in folds]
    names = dict.fromkeys(name for counts in thresholds for name in counts)
    return {
        name: {"threshold": pooled(thresholds, name), "mixture": pooled(mixtures, name)} for name in names
    }


def best_sets(training: Pixels) -> dict[str, Any]:
    """List the parameter sets that a search on all these pixels ranks highest.

    Their figures are optimistic, because the same figures chose the sets.
    """
    names = searchable(training)
    ranking = rank_sets(training, names)
    means = {rate: ranking.mean(rate) for rate in RATES}
    best = {
        criterion: [
            {"parameters": ranking.sets[at], **{rate: means[rate][at] for rate in RATES}}
            for at in ranking.order(criterion)[:_LISTED_SETS]
        ]
        for criterion in get_args(Criterion)
    }
    return {
        "sets": len(all_sets()),
        "sets_scored": len(ranking.sets),
        "unknown": [name for name in PARAMETERS if name not in names],
        "optimistic": best,
    }
