"""Held-out verdicts on a contrast cohort, and the figures that they give."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, get_args

import numpy as np

from sonograde.models.arrays import Bools, Ints
from sonograde.models.dce.classifier import Verdict
from sonograde.models.dce.exclusion import keeping, over_patients
from sonograde.models.dce.folds import MAX_TRAINING_PIXELS, Fitted, Fold, Recipe, run_fold
from sonograde.models.dce.pixels import MEASURES, Pixels
from sonograde.models.dce.search import Criterion
from sonograde.models.dce.uncertainty import is_settled
from sonograde.models.metrics import Spread, auc, beats_chance, rates, spread
from sonograde.tools.training.dce.cohort import PlaneCohort
from sonograde.tools.training.workers import run_all


@dataclass(frozen=True, eq=False)
class Scored:
    """Everything here is of the cohort's scored pixels only."""

    cohort: PlaneCohort
    folds: Sequence[Fold]
    fold_of: Ints
    """Each pixel's position in `folds`."""
    min_confidence: float

    @cached_property
    def pixels(self) -> Pixels:
        return self.cohort.pixels.where(self.cohort.scored)

    @cached_property
    def plane(self) -> Ints:
        return self.cohort.plane[self.cohort.scored]

    @cached_property
    def verdict(self) -> Verdict:
        malignancy, log_density = np.empty((2, len(self.pixels)))
        order = np.argsort(self.fold_of, kind="stable")
        malignancy[order] = np.concatenate([fold.verdict.malignancy for fold in self.folds])
        log_density[order] = np.concatenate([fold.verdict.log_density for fold in self.folds])
        return Verdict(malignancy, log_density)

    @cached_property
    def settled(self) -> Bools:
        """The pixels whose class holds within their intervals, as the live map demands."""
        settled, covariance = np.zeros(len(self.pixels), bool), self.cohort.covariance[self.cohort.scored]
        for number, fold in enumerate(self.folds):
            own, fitted = self.fold_of == number, fold.fitted
            values = dict(zip(MEASURES, self.pixels.values[:, own], strict=True))
            settled[own] = is_settled(fitted.classifier, fitted.parameters, values, covariance[own])
        return settled

    @cached_property
    def classified(self) -> Bools:
        """Which of the whole cohort's pixels were scored and got a class."""
        classified = self.cohort.scored.copy()
        classified[self.cohort.scored] = np.isfinite(self.verdict.malignancy)
        return classified

    def of_plane(self, position: int) -> slice:
        return slice(*np.searchsorted(self.plane, [position, position + 1]))

    def fitted_for(self, position: int) -> Fitted:
        """The classifier that scored this plane."""
        return self.folds[int(self.fold_of[self.of_plane(position).start])].fitted

    def auc(self) -> Spread:
        known = np.flatnonzero(np.isfinite(self.verdict.malignancy))
        known = known[np.argsort(self.pixels.patient[known], kind="stable")]
        each = np.split(known, np.flatnonzero(np.diff(self.pixels.patient[known])) + 1)
        return spread([auc(self.pixels.malignant[own], self.verdict.malignancy[own]) for own in each])

    def headline(self) -> dict[str, Any]:
        """Over prostates: for every pixel that has a class, and for those that the live map would show."""
        known, confident = (
            np.isfinite(self.verdict.malignancy),
            self.verdict.confidence >= self.min_confidence,
        )
        classified = keeping(self.pixels, self.verdict, known, 0.0)
        shown = keeping(self.pixels, self.verdict, confident & self.settled, self.min_confidence)
        return {
            **classified.rates,
            "auc": self.auc(),
            "pooled_auc": auc(self.pixels.malignant[known], self.verdict.malignancy[known]),
            "classified": classified.kept,
            "confident": {"min_confidence": self.min_confidence, "kept": shown.kept, **shown.rates},
        }

    def beats_chance(self) -> bool:
        known = np.isfinite(self.verdict.malignancy)
        scores = self.verdict.malignancy[known]
        return beats_chance(self.pixels.malignant[known], scores, scores > 0.5, self.pixels.patient[known])

    def rows(self) -> Iterator[dict[str, Any]]:
        """For scores.csv: one for each row of the sheet."""
        for position, row in enumerate(self.cohort.rows):
            yield {
                "patient": row.patient_as_written,
                "file": row.file,
                "target": row.target,
                "core": row.core,
                "row": row.line,
                **self._plane_score(position),
            }

    def regions(self) -> dict[str, Counter[str]]:
        """Regions by pathology. As in the paper, one is called what most of its classified pixels are."""
        tally: dict[str, Counter[str]] = {}
        regions = self.cohort.region[self.cohort.scored]
        for position in np.unique(self.plane):
            own, pathology = self.of_plane(position), self.cohort.rows[position].pathology
            for region in np.unique(regions[own]):
                inside = regions[own] == region
                malignant, scores = (
                    self.pixels.malignant[own][inside][0],
                    self.verdict.malignancy[own][inside],
                )
                label = pathology.label if pathology and pathology.cancer else "malignant, no score"
                counts = tally.setdefault(
                    label if malignant else "benign", Counter(regions=0, right=0, missed=0, unscored=0)
                )
                called = np.sum(scores > 0.5) >= np.sum(scores <= 0.5)
                outcome = (
                    "unscored" if np.isnan(scores).all() else "right" if called == malignant else "missed"
                )
                counts.update(["regions", outcome])
        return dict(sorted(tally.items()))

    def searches(self) -> dict[Criterion, dict[str, Any]]:
        """The nested figures, and how often the folds chose each set."""
        return {
            criterion: {
                **over_patients(np.sum([fold.searched[criterion][1] for fold in self.folds], axis=0)),
                "chosen": dict(
                    Counter(", ".join(fold.searched[criterion][0]) for fold in self.folds).most_common()
                ),
            }
            for criterion in get_args(Criterion)
        }

    def singles(self) -> dict[str, dict[str, dict[str, Spread]]]:
        def pooled(folds: list[dict[str, Ints]], name: str) -> dict[str, Spread]:
            return over_patients(np.sum([counts[name] for counts in folds if name in counts], axis=0))

        thresholds, mixtures = (
            [each.by_threshold for each in self.folds],
            [each.by_mixture for each in self.folds],
        )
        names = dict.fromkeys(name for counts in thresholds for name in counts)
        return {
            name: {"threshold": pooled(thresholds, name), "mixture": pooled(mixtures, name)} for name in names
        }

    def _plane_score(self, position: int) -> dict[str, Any]:
        own = self.of_plane(position)
        truth, scores = self.pixels.malignant[own], self.verdict.malignancy[own]
        known = np.isfinite(scores)
        if position in self.cohort.left_out:
            return {"status": "unusable", "reason": self.cohort.left_out[position]}
        if not len(scores):
            return {"status": "training", "reason": "The sheet's `split` keeps this row for training."}
        if not known.any():
            return {
                "status": "unfamiliar",
                "reason": "Every labelled pixel is unknown or far from both classes.",
            }
        core = {} if self.cohort.rows[position].mask else {"score": float(scores[known].mean())}
        figures = rates(truth[known], scores[known] > 0.5) | {"auc": auc(truth[known], scores[known])}
        return {**figures, "pixels": len(scores), "classified": float(known.mean()), **core}


def training_pixels(cohort: PlaneCohort) -> Pixels:
    return cohort.pixels.where(cohort.trainable).thinned(MAX_TRAINING_PIXELS)


def cross_validate(cohort: PlaneCohort, recipe: Recipe, compare: bool) -> Scored:
    """Leave out one patient at a time or, if the sheet has a split, all its test patients at once."""
    cohort.check_trainable()
    testing = cohort.pixels.where(cohort.scored)
    fold_of = np.unique(testing.patient * (not cohort.fixed_split), return_inverse=True)[1]
    parts = np.split(np.argsort(fold_of, kind="stable"), np.cumsum(np.bincount(fold_of))[:-1])
    work = partial(_run_without, training_pixels(cohort), recipe, len(cohort.patients), compare)
    folds = run_all(work, [testing.where(part) for part in parts], "Leaving patients out")
    return Scored(cohort, folds, fold_of, recipe.min_confidence)


def is_proven(scored: Scored, recipe: Recipe) -> bool:
    """Whether the model of a cross-validated cohort may be served. A split's test patients have no say."""
    if scored.cohort.fixed_split:
        scored = cross_validate(scored.cohort.training_side(), recipe, compare=False)
    return scored.beats_chance()


def score_model(cohort: PlaneCohort, fitted: Fitted, min_confidence: float) -> Scored:
    testing = cohort.pixels.where(cohort.scored)
    return Scored(cohort, [Fold(fitted, fitted.judge(testing))], np.zeros(len(testing), int), min_confidence)


def _run_without(pixels: Pixels, recipe: Recipe, patients: int, compare: bool, testing: Pixels) -> Fold:
    return run_fold(
        pixels.where(~np.isin(pixels.patient, testing.patient)), testing, recipe, patients, compare
    )
