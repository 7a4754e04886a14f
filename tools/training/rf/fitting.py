"""From cores to whole models. All the fits that a run needs go to the workers as one list."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError
from sonograde.models.metrics import auc, patient_folds
from sonograde.models.rf.classifier import Classifier
from sonograde.models.rf.cohort import Cohort
from sonograde.models.rf.grading import GRADES
from sonograde.models.rf.limits import fit_limits
from sonograde.models.rf.model import RfFeatures, RfModelSettings, model_files
from sonograde.models.rf.recipes import Fit, fit_classifier
from sonograde.models.rf.thresholds import HeldOut, choose_thresholds, hold_out, right_shares
from sonograde.models.rf.window import Recipe
from sonograde.tools.training.rf.cores import Measured, as_cohort
from sonograde.tools.training.workers import run_all

INNER_FOLDS = 4
UNPROVEN = {
    "cancer": "The model did not tell high from low grade better than chance in held-out patients. It calls "
    "either only `cancer`. Add patients.",
    "nothing": "The model did not find cancer better than chance in held-out patients. It can be evaluated, "
    "but not served. Check the sheet, and add patients.",
}
"""By `Thresholds.tells`."""
_EXAMPLES = 32


@dataclass(frozen=True)
class Order:
    """A model to be made."""

    cores: Sequence[Measured]
    paper: bool


@dataclass(frozen=True, eq=False)
class Fitted:
    classifier: Classifier
    meaningful: bool
    settings: RfModelSettings
    held_out: dict[str, Any]
    examples: Floats

    @property
    def files(self) -> dict[str, bytes]:
        return model_files(self.classifier, self.examples)


def recipe_of(paper: bool) -> Recipe:
    return "plain" if paper else "aligned"


def fit_models(orders: Sequence[Order], seed: int) -> list[Fitted]:
    """Each model is fitted to all its cores, and takes its thresholds from a cross-validation among them."""
    cohorts = [as_cohort(order.cores, recipe_of(order.paper)) for order in orders]
    splits = [_inner_splits(cohort, seed) for cohort in cohorts]
    tasks = [
        (part, order.paper, seed)
        for order, cohort, own in zip(orders, cohorts, splits, strict=True)
        for part in (cohort, *(fitted for fitted, _ in own))
    ]
    fits = iter(run_all(fit_task, tasks, "Training"))
    return [
        _finish(order, cohort, next(fits), [hold_out(next(fits).classifier, held) for _, held in own])
        for order, cohort, own in zip(orders, cohorts, splits, strict=True)
    ]


def fit_task(task: tuple[Cohort, bool, int]) -> Fit:
    cohort, paper, seed = task
    return fit_classifier(cohort, recipe_of(paper), paper=paper, seed=seed)


def _inner_splits(cohort: Cohort, seed: int) -> list[tuple[Cohort, Cohort]]:
    """The cores to fit and to hold out. A fold that holds all of a grade cannot be held out."""
    folds = patient_folds(cohort.patients, cohort.grades, INNER_FOLDS, seed)
    splits = [(cohort[folds != fold], cohort[folds == fold]) for fold in np.unique(folds)]
    splits = [(fitted, held) for fitted, held in splits if fitted.has_every_grade]
    if len({cancer for _, held in splits for cancer in held.isup > 0}) < 2:
        raise InputError(
            f"Too few patients: once some are held out, the rest lack one of {', '.join(GRADES)}. "
            "Add patients, above all of the rarest grade."
        )
    return splits


def _finish(order: Order, cohort: Cohort, fit: Fit, folds: Sequence[HeldOut]) -> Fitted:
    thresholds = choose_thresholds(folds, paper=order.paper)
    first, recipe = order.cores[0], recipe_of(order.paper)
    features = RfFeatures(frame_rate_hz=first.frame_rate_hz, signal=first.signal, recipe=recipe)
    limits = fit_limits([core.conditions for core in order.cores], recipe)
    graded = [core for fold in folds for core in fold.graded(thresholds)]
    grades = np.concatenate([fold.cores.grades for fold in folds])
    scores = np.array([(core.score, core.aggressive_score) for core in graded])
    scored = np.array([core.grade is not None for core in graded])
    sensitivity, specificity = right_shares(graded, grades > 0)
    held_out = {
        "method": f"{len(folds)}-fold cross-validation by patient, which also chose the thresholds",
        "cores": len(graded),
        "ungraded_cores": int((~scored).sum()),
        "auc_cancer": auc(grades[scored] > 0, scores[scored, 0]),
        "auc_high_against_low": auc(grades[scored & (grades > 0)] == 2, scores[scored & (grades > 0), 1]),
        "sensitivity": sensitivity,
        "specificity": specificity,
    }
    spectra, _ = cohort.known_rois()
    examples = spectra[np.linspace(0, len(spectra) - 1, _EXAMPLES).astype(int)]
    settings = RfModelSettings(features=features, limits=limits, thresholds=thresholds)
    return Fitted(fit.classifier, fit.meaningful, settings, held_out, examples)
