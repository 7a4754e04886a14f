"""Training whole RF models from the ROI spectra of biopsy cores, and the baselines they are compared with.

A whole model is a classifier, the thresholds that turn its ROI probabilities into a grade, and the limits of
the motion and noise that it accepts. The classifier is fitted to all the cores. The thresholds come from an
inner cross-validation by patient, because a classifier is overconfident about its own training cores.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError
from sonograde.models.metrics import Spread, auc, spread
from sonograde.models.rf.classifier import Classifier
from sonograde.models.rf.cohort import Cohort
from sonograde.models.rf.grading import CORE_ROIS, GRADES, PAPER_RULE, CoreGrade, grade_core
from sonograde.models.rf.limits import fit_limits
from sonograde.models.rf.model import RfFeatures, RfModelSettings, model_files
from sonograde.models.rf.network import Network
from sonograde.models.rf.recipes import Fit, fit_classifier, own_scaling
from sonograde.models.rf.spectra_kernel import BINS
from sonograde.models.rf.thresholds import HeldOut, choose_thresholds, hold_out, right_shares
from sonograde.models.rf.window import Measure, Recipe
from sonograde.models.validation import PatientSplit, SampleSet, TaskRunner, patient_splits, run_in_turn

INNER_FOLDS = 4
"""The folds that choose the thresholds. Each costs one more fit of the network."""
BASELINES: Mapping[str, Recipe] = {"unaligned": "plain", "paper": "plain", "logistic": "aligned"}
"""The baselines, with the spectra that each takes. `unaligned` is our own training without motion
correction, `paper` is that of Azizi et al. 2016, and `logistic` replaces the network by a linear model."""
_STORED_EXAMPLES = 32
"""A model stores this many spectra with their outputs, and every load checks that it reproduces them."""


@dataclass(frozen=True, eq=False)
class RfTrainingSet:
    """The cores that one model is to be trained on."""

    cohort: Cohort
    conditions: Sequence[Mapping[Measure, float]]
    """The motion, noise and so on of each core's window. Their range becomes the model's limits."""
    features: RfFeatures
    """How the cohort's spectra were made."""


@dataclass(frozen=True, eq=False)
class FittedRfModel:
    """The contents of a model folder, with what training found out about the model."""

    settings: RfModelSettings
    files: dict[str, bytes]
    held_out: dict[str, Any]
    """The accuracy in the inner cross-validation. It is optimistic, since that also chose the thresholds."""
    mixture_kept_its_meaning: bool
    """False if EM moved the components away from their tissue classes, so that its start was kept."""


@dataclass(frozen=True)
class SwapStability:
    """The test AUCs of a classifier, and their spread over retrainings with one core swapped."""

    cancer: float
    high_against_low: float
    swapped_cancer: Spread
    swapped_high_against_low: Spread


def spectra_recipe(paper: bool) -> Recipe:
    """Return the spectra that training takes: the paper's plain ones, or ours with motion correction."""
    return "plain" if paper else "aligned"


def fit_models(
    training_sets: Sequence[RfTrainingSet],
    *,
    paper: bool,
    seed: int,
    network: Network | None = None,
    run: TaskRunner = run_in_turn,
) -> list[FittedRfModel]:
    """Train one whole model on each set. `paper` selects the training of Azizi et al. 2016 in place of ours.

    A given `network` is used as it is, in place of a newly trained one.
    The fits of all the sets and of their inner folds go to `run` as one list, so that no worker is idle.
    """
    splits = [_inner_splits(each.cohort, seed) for each in training_sets]
    tasks = [
        (cohort, paper, seed, network)
        for each, inner in zip(training_sets, splits, strict=True)
        for cohort in (each.cohort, *(each.cohort[split.training] for split in inner))
    ]
    fits, models = iter(run(_fit_classifier, tasks, "Training")), []
    for each, inner in zip(training_sets, splits, strict=True):
        whole = next(fits)
        held_out = [hold_out(next(fits).classifier, each.cohort[split.test]) for split in inner]
        models.append(_assemble(each, whole, held_out, paper))
    return models


def grade_by_baseline(name: str, training: Cohort, test: Cohort, seed: int) -> list[CoreGrade]:
    """Train one of BASELINES and grade each test core. A baseline has no limits and no familiarity test."""
    if name == "logistic":
        return _logistic_regression(training, test)
    fit = fit_classifier(training, BASELINES[name], paper=name == "paper", seed=seed)
    return _classify(fit.classifier, test)


def swap_stability(
    cohort: Cohort,
    split: PatientSplit,
    swaps: int,
    *,
    paper: bool,
    seed: int,
    network: Network | None = None,
    run: TaskRunner = run_in_turn,
) -> SwapStability:
    """Measure how much one training core matters, as Azizi et al. 2016 do, over `swaps` retrainings.

    Each retraining replaces one training core by a test core of the same grade. Unlike in the paper, that
    core's patient is then left out of the test, so that no patient is on both sides.
    """
    training, test, random = split.training, split.test, np.random.default_rng(seed)
    tasks = [(cohort[training], cohort[test], paper, seed, network)]
    replaceable = training[np.isin(cohort.grades[training], cohort.grades[test])]
    for leaving in random.permutation(replaceable)[:swaps]:
        joining = random.choice(test[cohort.grades[test] == cohort.grades[leaving]])
        others = test[cohort.patients[test] != cohort.patients[joining]]
        tasks.append(
            (cohort[np.where(training == leaving, joining, training)], cohort[others], paper, seed, network)
        )
    aucs = np.array(run(_test_aucs, tasks, "Swapping training cores"))
    return SwapStability(aucs[0, 0], aucs[0, 1], spread(aucs[1:, 0]), spread(aucs[1:, 1]))


def _fit_classifier(task: tuple[Cohort, bool, int, Network | None]) -> Fit:
    cohort, paper, seed, network = task
    return fit_classifier(cohort, spectra_recipe(paper), paper=paper, seed=seed, network=network)


def _inner_splits(cohort: Cohort, seed: int) -> list[PatientSplit]:
    """Split the cohort by patient, and drop each split whose training cores lack a grade."""
    splits = patient_splits(SampleSet(cohort.patients, cohort.grades), INNER_FOLDS, seed)
    splits = [split for split in splits if cohort[split.training].has_every_grade]
    if len({cancer for split in splits for cancer in cohort.isup[split.test] > 0}) < 2:
        raise InputError(
            f"Too few patients: once some are held out, the rest lack one of {', '.join(GRADES)}. "
            "Add patients, above all of the rarest grade."
        )
    return splits


def _assemble(training: RfTrainingSet, fit: Fit, folds: Sequence[HeldOut], paper: bool) -> FittedRfModel:
    """Add thresholds, limits and held-out figures to the classifier that was fitted to all the cores."""
    thresholds = choose_thresholds(folds, paper=paper)
    limits = fit_limits(training.conditions, training.features.recipe)
    results = [core for fold in folds for core in fold.graded(thresholds)]
    grades = np.concatenate([fold.cores.grades for fold in folds])
    scores = np.array([(core.score, core.aggressive_score) for core in results])
    graded = np.array([core.grade is not None for core in results])
    sensitivity, specificity = right_shares(results, grades > 0)
    held_out = {
        "method": f"{len(folds)}-fold cross-validation by patient, which also chose the thresholds",
        "cores": len(results),
        "ungraded_cores": int((~graded).sum()),
        "auc_cancer": auc(grades[graded] > 0, scores[graded, 0]),
        "auc_high_against_low": auc(grades[graded & (grades > 0)] == 2, scores[graded & (grades > 0), 1]),
        "sensitivity": sensitivity,
        "specificity": specificity,
    }
    spectra, _ = training.cohort.known_rois()
    chosen = np.linspace(0, len(spectra) - 1, _STORED_EXAMPLES).astype(int)
    series = training.cohort.known_series() if fit.classifier.network.takes == "series" else None
    files = model_files(fit.classifier, spectra[chosen], None if series is None else series[chosen])
    settings = RfModelSettings(features=training.features, limits=limits, thresholds=thresholds)
    return FittedRfModel(settings, files, held_out, fit.meaningful)


def _classify(classifier: Classifier, cores: Cohort) -> list[CoreGrade]:
    return _grade_by_paper_rule(hold_out(classifier, cores).posteriors)


def _logistic_regression(training: Cohort, test: Cohort) -> list[CoreGrade]:
    """Grade by a logistic regression on the network's own inputs, with each ROI given its core's grade."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    spectra, cores = training.known_rois()
    scaling, inputs = own_scaling(spectra, "aligned", np.random.default_rng(0))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        regression = LogisticRegression(max_iter=300).fit(inputs, training.grades[cores])
    inputs, distances = scaling.apply(test.spectra.reshape(-1, BINS))
    posteriors = np.insert(regression.predict_proba(inputs), 1, 0, axis=1)  # it has no class `other`
    return _grade_by_paper_rule(np.where(np.isfinite(distances)[:, None], posteriors, np.nan))


def _grade_by_paper_rule(posteriors: Floats) -> list[CoreGrade]:
    """Grade cores from their ROIs' class probabilities, (cores × 20, 4). One cancerous ROI is enough."""
    return [grade_core(core, PAPER_RULE) for core in posteriors.reshape(-1, CORE_ROIS, 4)]


def _test_aucs(task: tuple[Cohort, Cohort, bool, int, Network | None]) -> tuple[float, float]:
    """Fit a classifier, and return its test AUCs for cancer and for high against low grade."""
    training, test, paper, seed, network = task
    results = _classify(_fit_classifier((training, paper, seed, network)).classifier, test)
    scores = np.array([(result.score, result.aggressive_score) for result in results]).reshape(-1, 2)
    cancer = test.grades > 0
    return auc(cancer, scores[:, 0]), auc(test.grades[cancer] == 2, scores[cancer, 1])
