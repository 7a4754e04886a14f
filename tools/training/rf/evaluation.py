"""Turns the grades of an RF cross-validation, or of a given model, into the outputs of `evaluate rf`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from sonograde.adapters.sheets.pathology import NO_PATHOLOGY, CoreRow, with_sheet_columns
from sonograde.models.folder import ModelFolder
from sonograde.models.rf.cohort import Cohort
from sonograde.models.rf.grading import BENIGN, CoreGrade, combine_with_mri
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.thresholds import shown_distinction
from sonograde.models.rf.training import BASELINES, grade_by_baseline, spectra_recipe, swap_stability
from sonograde.models.validation import PatientSplit, ValidationFold
from sonograde.tools.reports.page import interval, png_uri, render_page
from sonograde.tools.reports.rf_evaluation import METHOD_NAMES, eigen_picture, roc_picture
from sonograde.tools.training.outputs import (
    KEPT_FOR_TRAINING,
    Endpoint,
    Evaluation,
    describe_folds,
    key_cells,
)
from sonograde.tools.training.rf.cores import CoreArchive, MeasuredCore, as_cohort
from sonograde.tools.training.rf.examples import example_maps
from sonograde.tools.training.rf.metrics import ENDPOINTS, RfAccuracy, ScoredCore
from sonograde.tools.training.rf.windows import Unusable
from sonograde.tools.training.study import Study
from sonograde.tools.training.workers import run_on_threads

RfFold = ValidationFold[ModelFolder, list[CoreGrade | Unusable]]

SCORE_COLUMNS = (
    "patient", "file", "target", "core", "score", "aggressive_score", "grade", "status", "reason", "gleason",
    "combined_grade", "flags", "fold", "time",
)  # fmt: skip
UNPROVEN = {
    "cancer": "The model did not tell high from low grade better than chance in held-out patients. It calls "
    "either only `cancer`. Add patients.",
    "nothing": "The model did not find cancer better than chance in held-out patients. It can be evaluated, "
    "but not served. Check the sheet, and add patients.",
}
"""The warning for each value of `Thresholds.tells` that needs one."""
OWN_NETWORK = (
    "The network was trained elsewhere. These figures, and the test against chance, hold only if it never "
    "saw the scored patients. In the sheet's `split`, mark those that it saw `train`, and others `test`."
)
_NOT_BORNE_OUT = {
    "nothing": "These cores do not show that the model finds cancer better than chance. Either it "
    "fails on them, or they are too few to tell.",
    "cancer": "These cores do not show that the model tells high from low grade better than chance, though "
    "it gives both grades. Either it fails on them, or they are too few to tell.",
}
_TRAINING = Unusable(**KEPT_FOR_TRAINING)


def evaluate_folds(
    study: Study,
    archive: CoreArchive,
    folds: Sequence[RfFold],
    served: RfModel,
    *,
    given: bool,
    paper: bool,
    swaps: int,
) -> Evaluation:
    """Compare the folds' grades with pathology and with the baselines.

    `served` is the model that was `given`, or else the one that `train` would write.
    """
    splits = [fold.split for fold in folds]
    baselines = _score_baselines(archive, splits, ["logistic"] if paper else list(BASELINES), study.seed)
    outcomes: dict[CoreRow, ScoredCore | Unusable] = dict.fromkeys(archive.rows, _TRAINING)
    outcomes |= archive.unusable
    for number, fold in enumerate(folds):
        for position, result in zip(fold.split.test, fold.scores, strict=True):
            core = archive.measured[position]
            outcomes[core.row] = (
                result
                if isinstance(result, Unusable)
                else ScoredCore(core, number, result, baselines[position])
            )
    scored = [each for each in outcomes.values() if isinstance(each, ScoredCore)]
    left_out = {
        row: each
        for row, each in outcomes.items()
        if isinstance(each, Unusable) and each.status not in (_TRAINING.status, NO_PATHOLOGY)
    }

    refused = [core for core in archive.measured if core.row in left_out]
    accuracy = RfAccuracy(scored, refused, study.seed) if scored else None
    models = [served] if given else [RfModel(fold.model) for fold in folds]
    stability, network = None, served.classifier.network if served.classifier.network.is_own else None
    if swaps and not given:
        cohort = as_cohort(archive.measured, spectra_recipe(paper))
        stability = swap_stability(
            cohort, splits[0], swaps, paper=paper, seed=study.seed, network=network, run=run_on_threads
        )
    metrics: dict[str, Any] = {
        "method": _method(archive, len(folds), served if given else None),
        "recipe": None if given else "network" if network else "paper" if paper else "default",
        "network_input": network and network.takes,
        "simulated": study.simulated or served.simulated,
        "seed": study.seed,
        "cores": len(scored),
        "patients": len({each.core.row.patient for each in scored}),
        "left_out": Counter(each.status for each in left_out.values()),
        "without_pathology": sum(not row.pathology.known for row in archive.rows),
        "graded_share": len(scored) / (len(scored) + len(left_out)),
        "verdict": served.thresholds.tells,
        "borne_out": _borne_out(scored, served) if given else None,
        "limits": served.limits,
        "seen_in_training": given and was_trained_on(served, [each.core for each in scored]),
        "least_counts": [model.thresholds.least_count for model in models],
        "tells": [model.thresholds.tells for model in models],
        **(accuracy.metrics() if accuracy else {}),
        "swaps": stability,
    }
    # Each model has its own eigenvectors, so that picture shows the cores of only one model.
    shown = [each.core for each in scored if given or each.fold == scored[0].fold]
    examples = example_maps(scored, [fold.model for fold in folds], study.cache)
    report = render_page(
        "rf_evaluation.html",
        study=study,
        simulated=metrics["simulated"],
        metrics=metrics,
        names=METHOD_NAMES,
        endpoints={name: title for name, (*_, title) in ENDPOINTS.items()},
        warnings=_warnings(metrics),
        left_out=left_out,
        roc=accuracy and roc_picture(accuracy),
        eigen=scored and eigen_picture(served if given else models[scored[0].fold], shown),
        examples=[(each, png_uri(png)) for each, png in examples],
    )
    scores = [_score_row(row, each, folded=not given) for row, each in outcomes.items()]
    return Evaluation(
        *with_sheet_columns(SCORE_COLUMNS, scores, archive.rows),
        metrics,
        report,
        _summary(metrics),
        _endpoints(outcomes),
    )


def _endpoints(outcomes: dict[CoreRow, ScoredCore | Unusable]) -> dict[str, Endpoint]:
    """Return the figures by which models are compared: each AUC, and the rates of the calls of cancer."""
    patients, isup = (
        np.array([row.patient for row in outcomes]),
        np.array([row.pathology.isup for row in outcomes]),
    )
    results = [each.result if isinstance(each, ScoredCore) else None for each in outcomes.values()]
    endpoints = {}
    for name, (positive, negative, score, title) in ENDPOINTS.items():
        scores = np.array([each and getattr(each, score) for each in results], float)
        scores[~np.isin(isup, positive + negative)] = np.nan
        endpoints[f"auc_{name}"] = Endpoint(f"AUC: {title}", patients, scores, np.isin(isup, positive))
    called = np.array([each and each.grade != BENIGN for each in results], float)
    return endpoints | {
        "sensitivity": Endpoint("Sensitivity", patients, np.where(isup > 0, called, np.nan)),
        "specificity": Endpoint("Specificity", patients, np.where(isup > 0, np.nan, 1 - called)),
    }


def _score_baselines(
    archive: CoreArchive, splits: Sequence[PatientSplit], names: Sequence[str], seed: int
) -> list[dict[str, CoreGrade]]:
    """Return each measured core's grade by each baseline. None is trained if a split lacks a grade."""
    cohorts = {name: as_cohort(archive.measured, BASELINES[name]) for name in names}
    pairs = [(name, split) for name in names for split in splits]
    if not all(cohorts[name].has_every_grade(split.training) for name, split in pairs):
        pairs = []
    graded = run_on_threads(partial(_baseline, cohorts, seed), pairs, "Training the baselines")
    grades: list[dict[str, CoreGrade]] = [{} for _ in archive.measured]
    for (name, split), results in zip(pairs, graded, strict=True):
        for position, result in zip(split.test, results, strict=True):
            grades[position][name] = result
    return grades


def _baseline(cohorts: Mapping[str, Cohort], seed: int, task: tuple[str, PatientSplit]) -> list[CoreGrade]:
    name, split = task
    return grade_by_baseline(name, cohorts[name], split, seed)


def was_trained_on(model: RfModel, cores: Sequence[MeasuredCore]) -> bool:
    """Tell whether the model saw these cores. It names no patient, but stores some training spectra."""
    cohort = as_cohort(cores, model.features.recipe)
    spectra, _ = cohort.known_rois()
    return any(
        np.isclose(spectra, example, rtol=1e-3, atol=0).all(axis=1).any() for example in model.examples
    )


def _borne_out(scored: Sequence[ScoredCore], model: RfModel) -> str:
    """Return what the model tells apart on these cores, by the same test against chance as in training."""
    if not scored:
        return "nothing"
    cohort, results = as_cohort([each.core for each in scored], "aligned"), [each.result for each in scored]
    return shown_distinction(results, cohort.grades, cohort.patients, model.thresholds.high_grade_share)


def _method(archive: CoreArchive, fold_count: int, given: RfModel | None) -> str:
    if given:
        return f"the model {given.identity}" + (
            ", on the sheet's test split" if archive.rows[0].split else ""
        )
    return describe_folds(fold_count)


def _score_row(row: CoreRow, outcome: ScoredCore | Unusable, folded: bool) -> dict[str, object]:
    own = key_cells(row)
    if isinstance(outcome, Unusable):
        return own | vars(outcome) | {"gleason": row.pathology.label}
    result = outcome.result
    return own | {
        "score": result.score,
        "aggressive_score": result.aggressive_score,
        "grade": result.grade,
        "gleason": row.pathology.label,
        "combined_grade": row.mri and combine_with_mri(str(result.grade), row.mri),
        "flags": outcome.core.flags,
        "fold": outcome.fold + 1 if folded else None,
        "time": outcome.core.time,
    }


def _warnings(metrics: dict[str, Any]) -> list[str]:
    """Warn of a model that did not beat chance, in training or here, and of a network that is not ours."""
    verdict, borne_out = metrics["verdict"], metrics["borne_out"]
    warnings = [UNPROVEN[verdict]] if verdict in UNPROVEN else []
    if verdict != "nothing" and borne_out in _NOT_BORNE_OUT and borne_out != verdict:
        warnings.append(_NOT_BORNE_OUT[borne_out])
    return warnings + [OWN_NETWORK] * bool(metrics["network_input"])


def _summary(metrics: dict[str, Any]) -> list[str]:
    lines = [
        f"Scored {metrics['cores']} cores of {metrics['patients']} patients by {metrics['method']}; "
        f"{sum(metrics['left_out'].values())} left out, so {metrics['graded_share']:.0%} were graded."
    ]
    if metrics["cores"]:
        for method, own in ({"model": metrics} | metrics["baselines"]).items():
            aucs = {name: interval(each) for name, each in own["auc"].items()}
            lines.append(
                f"{METHOD_NAMES[method]}: AUC {aucs['cancer']} for cancer, {aucs['isup_2']} for ISUP 2 or "
                f"more, {aucs['high_against_low']} for high against low grade."
            )
    lines += [f"WARNING: {words}" for words in _warnings(metrics)]
    if metrics["seen_in_training"]:
        lines.append("The model was trained on some of these cores, so these figures flatter it.")
    if metrics["simulated"]:
        lines.append("The data or the model is simulated: this is no clinical evidence.")
    return lines
