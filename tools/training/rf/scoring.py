"""Scoring cores with models that never saw their patients: ours, and the baselines."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from sonograde.models.arrays import Floats
from sonograde.models.metrics import Spread, auc, patient_folds, spread
from sonograde.models.rf.classifier import Classifier
from sonograde.models.rf.cohort import Cohort
from sonograde.models.rf.grading import CORE_ROIS, PAPER_RULE, CoreGrade, grade_core
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.recipes import fit_classifier, own_scaling
from sonograde.models.rf.spectra_kernel import BINS
from sonograde.models.rf.window import Recipe
from sonograde.tools.training.rf.cores import Measured, as_cohort
from sonograde.tools.training.rf.fitting import fit_task, recipe_of
from sonograde.tools.training.rf.windows import Unusable
from sonograde.tools.training.workers import run_all

FOLDS = 5
BASELINES: Mapping[str, Recipe] = {"unaligned": "plain", "paper": "plain", "logistic": "aligned"}
"""The spectra that each takes. `unaligned` is our own training, and shows what alignment is worth."""


@dataclass(frozen=True)
class Fold:
    """No patient is in both."""

    training: Sequence[Measured]
    test: Sequence[Measured]


@dataclass(frozen=True, eq=False)
class Scored:
    core: Measured
    fold: int
    result: CoreGrade
    baselines: dict[str, CoreGrade]


@dataclass(frozen=True)
class Swaps:
    """AUCs of the first fold's test cores, as trained and over the trainings with one core swapped."""

    cancer: float
    high_against_low: float
    swapped_cancer: Spread
    swapped_high_against_low: Spread


def make_folds(cores: Sequence[Measured], trainable: Sequence[Measured], seed: int) -> list[Fold]:
    """The sheet's own split if it has one, and otherwise a cross-validation by patient."""
    if any(core.row.split for core in cores):
        training = [core for core in trainable if core.row.split == "train"]
        return [Fold(training, [core for core in cores if core.row.split == "test"])]
    cohort = as_cohort(cores, "aligned")
    fold_of = dict(
        zip(cohort.patients, patient_folds(cohort.patients, cohort.grades, FOLDS, seed), strict=True)
    )
    return [
        Fold(
            [core for core in trainable if fold_of[core.row.patient] != fold],
            [core for core in cores if fold_of[core.row.patient] == fold],
        )
        for fold in sorted(set(fold_of.values()))
    ]


def score_core(model: RfModel, core: Measured) -> CoreGrade | Unusable:
    """As the live service would."""
    [assessment] = model.assess(core.spectra[model.features.recipe][None], [core.conditions])
    if assessment.refusal:
        return Unusable(assessment.refusal.status, assessment.refusal.reason)
    assert assessment.core
    return assessment.core


def score_baselines(
    folds: Sequence[Fold], names: Sequence[str], seed: int
) -> dict[Measured, dict[str, CoreGrade]]:
    """Each test core's result by some of `BASELINES`. None has limits or a familiarity test."""
    pairs = [(name, fold) for name in names for fold in folds]
    tasks = []
    for name, fold in pairs:
        training, test = (as_cohort(cores, BASELINES[name]) for cores in (fold.training, fold.test))
        tasks.append((name, training, test, seed))
    found: dict[Measured, dict[str, CoreGrade]] = {}
    for (name, fold), results in zip(pairs, run_all(_baseline, tasks, "Training the baselines"), strict=True):
        for core, result in zip(fold.test, results, strict=True):
            found.setdefault(core, {})[name] = result
    return found


def swap_cores(fold: Fold, swaps: int, *, paper: bool, seed: int) -> Swaps:
    """The paper's test of how much one training core matters, kept honest by patient.

    A training core makes way for a test core of its grade, whose patient is then no longer scored.
    """
    cohort = as_cohort([*fold.training, *fold.test], recipe_of(paper))
    training, test = np.split(np.arange(len(cohort)), [len(fold.training)])
    random, tasks = np.random.default_rng(seed), [(cohort[training], cohort[test], paper, seed)]
    for leaving in random.permutation(training[np.isin(cohort.grades[training], cohort.grades[test])])[
        :swaps
    ]:
        joining = random.choice(test[cohort.grades[test] == cohort.grades[leaving]])
        others = test[cohort.patients[test] != cohort.patients[joining]]
        tasks.append((cohort[np.where(training == leaving, joining, training)], cohort[others], paper, seed))
    aucs = np.array(run_all(_fit_and_rate, tasks, "Swapping training cores"))
    return Swaps(aucs[0, 0], aucs[0, 1], spread(aucs[1:, 0]), spread(aucs[1:, 1]))


def classify(classifier: Classifier, cores: Cohort) -> list[CoreGrade]:
    """With no familiarity test, and by the paper's rule of one ROI."""
    return _graded(classifier.posteriors(cores.spectra.reshape(-1, BINS), np.inf))


def logistic_regression(training: Cohort, test: Cohort) -> list[CoreGrade]:
    """On our network's own inputs, with each ROI given its core's grade."""
    spectra, cores = training.known_rois()
    scaling, inputs = own_scaling(spectra, "aligned", np.random.default_rng(0))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        regression = LogisticRegression(max_iter=300).fit(inputs, training.grades[cores])
    inputs, distances = scaling.apply(test.spectra.reshape(-1, BINS))
    posteriors = np.insert(regression.predict_proba(inputs), 1, 0, axis=1)
    return _graded(np.where(np.isfinite(distances)[:, None], posteriors, np.nan))


def two_aucs(cores: Cohort, results: Sequence[CoreGrade]) -> tuple[float, float]:
    """For cancer, and for high against low grade."""
    scores = np.array([(result.score, result.aggressive_score) for result in results]).reshape(-1, 2)
    cancer = cores.grades > 0
    return auc(cancer, scores[:, 0]), auc(cores.grades[cancer] == 2, scores[cancer, 1])


def _graded(posteriors: Floats) -> list[CoreGrade]:
    return [grade_core(core, PAPER_RULE) for core in posteriors.reshape(-1, CORE_ROIS, 4)]


def _baseline(task: tuple[str, Cohort, Cohort, int]) -> list[CoreGrade]:
    name, training, test, seed = task
    if name == "logistic":
        return logistic_regression(training, test)
    return classify(
        fit_classifier(training, BASELINES[name], paper=name == "paper", seed=seed).classifier, test
    )


def _fit_and_rate(task: tuple[Cohort, Cohort, bool, int]) -> tuple[float, float]:
    training, test, paper, seed = task
    return two_aucs(test, classify(fit_task((training, paper, seed)).classifier, test))
