"""Training whole RF models from the ROI spectra of biopsy cores, and the baselines they are compared with.

A whole model is a classifier, the thresholds that turn its ROI probabilities into a grade, and the limits of
the motion and noise that it accepts. The classifier is fitted to all the cores. The thresholds come from an
inner cross-validation by patient, because a classifier is overconfident about its own training cores.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from sonograde.models.arrays import Array, Floats, Ints
from sonograde.models.errors import InputError
from sonograde.models.metrics import Spread, auc, spread
from sonograde.models.rf.cohort import Cohort
from sonograde.models.rf.grading import CORE_ROIS, GRADES, PAPER_RULE, CoreGrade, grade_core
from sonograde.models.rf.limits import fit_limits
from sonograde.models.rf.model import RfFeatures, RfModelSettings, model_files
from sonograde.models.rf.network import Network
from sonograde.models.rf.recipes import Fit, fit_classifier, own_scaling, with_latent
from sonograde.models.rf.spectra_kernel import BINS
from sonograde.models.rf.thresholds import HeldOut, choose_thresholds, hold_out, right_shares
from sonograde.models.rf.window import Measure, Recipe
from sonograde.models.validation import PatientSplit, SampleSet, TaskRunner, patient_splits

INNER_FOLDS = 4
"""The folds that choose the thresholds. Each costs one more fit of the network."""
BASELINES: Mapping[str, Recipe] = {"unaligned": "plain", "paper": "plain", "logistic": "aligned"}
"""The baselines, with the spectra that each takes. `unaligned` is our own training without motion
correction, `paper` is that of Azizi et al. 2016, and `logistic` replaces the network by a linear model."""
_STORED_EXAMPLES = 32
"""A model stores this many spectra with their outputs, and every load checks that it reproduces them."""


@dataclass(frozen=True, eq=False)
class RfTrainingData:
    """The cores that models may be trained on."""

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
    data: RfTrainingData,
    training_sets: Sequence[Ints],
    *,
    paper: bool,
    seed: int,
    network: Network | None = None,
    run: TaskRunner,
) -> list[FittedRfModel]:
    """Train one whole model on each set of cores, which is given by their rising positions in `data`.

    `paper` selects the training of Azizi et al. 2016 in place of ours. A given `network` is used as it is, in
    place of a newly trained one. The fits of all the sets and of their inner folds go to `run` as one list,
    so that no worker is idle, and cores that several of them share are fitted only once.
    """
    cohort, splits = with_latent(data.cohort, network), _inner_splits(data.cohort, training_sets, seed)
    needed = [*training_sets, *(split.training for inner in splits for split in inner)]
    distinct = {positions.tobytes(): positions for positions in needed}
    fit = partial(_fit, cohort, spectra_recipe(paper), paper, seed, network)
    fits = dict(zip(distinct, run(fit, list(distinct.values()), "Training"), strict=True))
    models = []
    for positions, inner in zip(training_sets, splits, strict=True):
        folds = [hold_out(fits[each.training.tobytes()].classifier, cohort[each.test]) for each in inner]
        models.append(_assemble(data, positions, fits[positions.tobytes()], folds, paper))
    return models


def grade_by_baseline(name: str, cohort: Cohort, split: PatientSplit, seed: int) -> list[CoreGrade]:
    """Train one of BASELINES and grade each test core. A baseline has no limits and no familiarity test."""
    if name == "logistic":
        return _logistic_regression(cohort[split.training], cohort[split.test])
    return _fit_and_grade(cohort, BASELINES[name], name == "paper", seed, None, split)


def swap_stability(
    cohort: Cohort,
    split: PatientSplit,
    swaps: int,
    *,
    paper: bool,
    seed: int,
    network: Network | None = None,
    run: TaskRunner,
) -> SwapStability:
    """Measure how much one training core matters, as Azizi et al. 2016 do, over `swaps` retrainings.

    Each retraining replaces one training core by a test core of the same grade. Unlike in the paper, that
    core's patient is then left out of the test, so that no patient is on both sides.
    """
    training, test, grades, random = split.training, split.test, cohort.grades, np.random.default_rng(seed)
    splits = [split]
    for leaving in random.permutation(training[np.isin(grades[training], grades[test])])[:swaps]:
        joining = random.choice(test[grades[test] == grades[leaving]])
        others = test[cohort.patients[test] != cohort.patients[joining]]
        splits.append(PatientSplit(np.where(training == leaving, joining, training), others))
    grade = partial(_fit_and_grade, with_latent(cohort, network), spectra_recipe(paper), paper, seed, network)
    graded = run(grade, splits, "Swapping training cores")
    aucs = np.array([_aucs(results, grades[each.test]) for each, results in zip(splits, graded, strict=True)])
    return SwapStability(aucs[0, 0], aucs[0, 1], spread(aucs[1:, 0]), spread(aucs[1:, 1]))


def _fit(
    cohort: Cohort, recipe: Recipe, paper: bool, seed: int, network: Network | None, positions: Ints
) -> Fit:
    """Fit a classifier to some of the cores, which are copied only now so that waiting tasks stay small."""
    return fit_classifier(cohort[positions], recipe, paper=paper, seed=seed, network=network)


def _fit_and_grade(
    cohort: Cohort, recipe: Recipe, paper: bool, seed: int, network: Network | None, split: PatientSplit
) -> list[CoreGrade]:
    """Fit a classifier to a split's training cores, and grade its test cores however unfamiliar they are."""
    training = cohort[split.training]
    fit = fit_classifier(training, recipe, paper=paper, seed=seed, network=network, prototypes=1)
    return _grade_by_paper_rule(hold_out(fit.classifier, cohort[split.test]).posteriors)


def _inner_splits(cohort: Cohort, training_sets: Sequence[Ints], seed: int) -> list[list[PatientSplit]]:
    """Split each training set by patient. A split is dropped if its training cores lack a grade.

    In a cross-validation of five folds, each training set is made of the other four. Those then are its inner
    folds, so two sets share each inner fit, and neither has a part in it with its own test patients.
    """
    patients, grades = cohort.patients, cohort.grades
    shared, every = _are_folds(patients, training_sets), []
    for own in training_sets:
        if shared:
            tests = [np.isin(own, other, invert=True) for other in training_sets]
            splits = [PatientSplit(own[~test], own[test]) for test in tests if test.any()]
        else:
            within = patient_splits(SampleSet(patients[own], grades[own]), INNER_FOLDS, seed)
            splits = [PatientSplit(own[each.training], own[each.test]) for each in within]
        splits = [split for split in splits if cohort.has_every_grade(split.training)]
        if len({cancer for split in splits for cancer in grades[split.test] > 0}) < 2:
            raise InputError(
                f"Too few patients: once some are held out, the rest lack one of {', '.join(GRADES)}. "
                "Add patients, above all of the rarest grade."
            )
        every.append(splits)
    return every


def _are_folds(patients: Array, training_sets: Sequence[Ints]) -> bool:
    """Whether there is one set more than INNER_FOLDS, and each patient is wholly in all sets but one."""
    sets_of_core = np.bincount(np.concatenate(training_sets))
    sets_of_patient = Counter(patient for each in training_sets for patient in set(patients[each]))
    return len(training_sets) == INNER_FOLDS + 1 and (
        {*sets_of_core[sets_of_core > 0], *sets_of_patient.values()} == {INNER_FOLDS}
    )


def _assemble(
    data: RfTrainingData, positions: Ints, fit: Fit, folds: Sequence[HeldOut], paper: bool
) -> FittedRfModel:
    """Add thresholds, limits and held-out figures to the classifier that was fitted to these cores."""
    thresholds = choose_thresholds(folds, paper=paper)
    limits = fit_limits([data.conditions[at] for at in positions], data.features.recipe)
    results = [core for fold in folds for core in fold.graded(thresholds)]
    grades = np.concatenate([fold.cores.grades for fold in folds])
    graded = np.array([core.grade is not None for core in results])
    auc_cancer, auc_grade = _aucs(list(compress(results, graded)), grades[graded])
    sensitivity, specificity = right_shares(results, grades > 0)
    held_out = {
        "method": f"{len(folds)}-fold cross-validation by patient, which also chose the thresholds",
        "cores": len(results),
        "ungraded_cores": int((~graded).sum()),
        "auc_cancer": auc_cancer,
        "auc_high_against_low": auc_grade,
        "sensitivity": sensitivity,
        "specificity": specificity,
    }
    cohort = data.cohort[positions]
    spectra, _ = cohort.known_rois()
    chosen = np.linspace(0, len(spectra) - 1, _STORED_EXAMPLES).astype(int)
    series = cohort.known_series() if fit.classifier.network.takes == "series" else None
    files = model_files(fit.classifier, spectra[chosen], None if series is None else series[chosen])
    settings = RfModelSettings(features=data.features, limits=limits, thresholds=thresholds)
    return FittedRfModel(settings, files, held_out, fit.meaningful)


def _logistic_regression(training: Cohort, test: Cohort) -> list[CoreGrade]:
    """Grade by a logistic regression on the network's own inputs, with each ROI given its core's grade."""
    spectra, cores = training.known_rois()
    scaling, inputs = own_scaling(spectra, "aligned", 1, np.random.default_rng(0))
    regression = LogisticRegression(max_iter=300).fit(inputs, training.grades[cores])
    inputs, distances = scaling.apply(test.spectra.reshape(-1, BINS))
    posteriors = np.insert(regression.predict_proba(inputs), 1, 0, axis=1)  # it has no class `other`
    return _grade_by_paper_rule(np.where(np.isfinite(distances)[:, None], posteriors, np.nan))


def _grade_by_paper_rule(posteriors: Floats) -> list[CoreGrade]:
    """Grade cores from their ROIs' class probabilities, (cores × 20, 4). One cancerous ROI is enough."""
    return [grade_core(core, PAPER_RULE) for core in posteriors.reshape(-1, CORE_ROIS, 4)]


def _aucs(results: Sequence[CoreGrade], grades: Ints) -> tuple[float, float]:
    """Return the AUCs for cancer and for high against low grade, given each core's true grade."""
    scores = np.array([(result.score, result.aggressive_score) for result in results]).reshape(-1, 2)
    cancer = grades > 0
    return auc(cancer, scores[:, 0]), auc(grades[cancer] == 2, scores[cancer, 1])
