"""`evaluate rf`: a given model's scores, or those of models that are trained fold by fold."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sonograde.adapters.sheets.pathology import CoreRow
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder
from sonograde.models.rf.grading import combine_with_mri
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.thresholds import shown_distinction
from sonograde.tools.reports.page import interval, png_uri, render_page
from sonograde.tools.reports.rf_evaluation import METHOD_NAMES, eigen_picture, roc_picture
from sonograde.tools.training.outcome import Evaluation
from sonograde.tools.training.rf.cores import (
    Measured,
    as_cohort,
    describe_form,
    measure,
    read_rows,
    require_enough,
    trainable,
)
from sonograde.tools.training.rf.examples import example_maps
from sonograde.tools.training.rf.fitting import UNPROVEN, Order, fit_models
from sonograde.tools.training.rf.metrics import Figures
from sonograde.tools.training.rf.scoring import (
    BASELINES,
    Fold,
    Scored,
    make_folds,
    score_baselines,
    score_core,
    swap_cores,
)
from sonograde.tools.training.rf.windows import Unusable
from sonograde.tools.training.study import Study

SCORE_COLUMNS = (
    "patient", "file", "target", "core", "score", "aggressive_score", "grade", "status", "reason", "gleason",
    "combined_grade", "flags", "fold", "time",
)  # fmt: skip
_NOT_BORNE_OUT = {
    "nothing": "These cores do not show that the model finds cancer better than chance. Either it "
    "fails on them, or they are too few to tell.",
    "cancer": "These cores do not show that the model tells high from low grade better than chance, though "
    "it gives both grades. Either it fails on them, or they are too few to tell.",
}
_TRAINING = Unusable("training", "The sheet's `split` keeps it for training.")


def evaluate(
    study: Study,
    model: ModelFolder | None,
    *,
    paper: bool = False,
    include_flagged: bool = False,
    swaps: int = 0,
) -> Evaluation:
    given, rows = RfModel(model) if model else None, read_rows(study)
    if not given:
        require_enough(rows, "cores")
    archive = measure(study, rows)
    usable = trainable(archive.measured, include_flagged)
    folds = make_folds(archive.measured, usable, study.seed)
    if not folds[0].test:
        raise InputError(
            f"{study.sheet} has no usable core whose `split` is test. Keep some patients for testing."
        )
    comparable = all(as_cohort(fold.training, "aligned").has_every_grade for fold in folds)
    if model and given:
        _require_same_form(given, archive.measured[0])
        folders, models, whole = [model] * len(folds), [given] * len(folds), given
    else:
        require_enough((core.row for core in usable), "usable cores")
        # The last is the model that `train` would write. With the sheet's own split, that is the only one.
        trainings = [fold.training for fold in folds] + [usable] * (len(folds) > 1)
        fitted = _fit(study, trainings, paper)
        folders, whole = fitted[: len(folds)], RfModel(fitted[-1])
        models = [RfModel(folder) for folder in folders]

    names = ["logistic"] if paper else list(BASELINES)
    baselines = score_baselines(folds, names if comparable else [], study.seed)
    outcomes: dict[CoreRow, Scored | Unusable] = dict.fromkeys(rows, _TRAINING)
    outcomes |= archive.unusable
    for number, (fold, own) in enumerate(zip(folds, models, strict=True)):
        for core in fold.test:
            result = score_core(own, core)
            beside = baselines.get(core, {})
            outcomes[core.row] = (
                result if isinstance(result, Unusable) else Scored(core, number, result, beside)
            )
    scored = [each for each in outcomes.values() if isinstance(each, Scored)]
    left_out = {
        row: each for row, each in outcomes.items() if isinstance(each, Unusable) and each != _TRAINING
    }

    refused = [core for core in archive.measured if core.row in left_out]
    figures = Figures(scored, refused, study.seed) if scored else None
    tried = len(scored) + len(left_out)
    simulated = study.simulated or bool(given and given.simulated)
    metrics: dict[str, Any] = {
        "method": _method(given, folds),
        "recipe": None if given else "paper" if paper else "default",
        "simulated": simulated,
        "seed": study.seed,
        "cores": len(scored),
        "patients": len({each.core.row.patient for each in scored}),
        "left_out": Counter(each.status for each in left_out.values()),
        "graded_share": len(scored) / tried,
        "verdict": whole.thresholds.tells,
        "borne_out": _borne_out(scored, whole) if given else None,
        "limits": whole.limits,
        "seen_in_training": bool(given and _was_trained_on(given, scored)),
        "least_counts": [each.thresholds.least_count for each in ([given] if given else models)],
        "tells": [each.thresholds.tells for each in ([given] if given else models)],
        **(figures.metrics() if figures else {}),
        "swaps": swap_cores(folds[0], swaps, paper=paper, seed=study.seed) if swaps and not given else None,
    }
    shown = [each.core for each in scored if given or each.fold == scored[0].fold]
    report = render_page(
        "rf_evaluation.html",
        study=study,
        simulated=simulated,
        metrics=metrics,
        names=METHOD_NAMES,
        unproven=_unproven(metrics),
        left_out=left_out,
        roc=figures and roc_picture(figures),
        eigen=scored and eigen_picture(models[scored[0].fold], shown),
        examples=[(each, png_uri(png)) for each, png in example_maps(scored, folders, study.cache)],
    )
    scores = [_score_row(row, each, folded=not given) for row, each in outcomes.items()]
    return Evaluation(scores, metrics, report, _summary(metrics))


def _fit(study: Study, trainings: Sequence[Sequence[Measured]], paper: bool) -> list[ModelFolder]:
    fitted = fit_models([Order(cores, paper) for cores in trainings], study.seed)
    return [
        ModelFolder(
            Path(f"fold {number}"), study.manifest("rf", each.settings.model_dump(), {}, {}), each.files
        )
        for number, each in enumerate(fitted, 1)
    ]


def _require_same_form(model: RfModel, core: Measured) -> None:
    if (trained := describe_form(model.features.frame_rate_hz, model.features.signal)) != core.form:
        raise InputError(
            f"The model was trained on {trained}, and the sheet's cores are {core.form}. "
            "Check `samples` and `frame_rate_hz` in the site file, or train another model."
        )


def _was_trained_on(model: RfModel, scored: Sequence[Scored]) -> bool:
    """A model names no patient, but its stored examples are ROIs of its training cores."""
    cohort = as_cohort([each.core for each in scored], model.features.recipe)
    spectra, _ = cohort.known_rois()
    return any(
        np.isclose(spectra, example, rtol=1e-3, atol=0).all(axis=1).any() for example in model.examples
    )


def _borne_out(scored: Sequence[Scored], model: RfModel) -> str:
    """What these cores show that the model tells apart, by the test that `train` puts it to."""
    if not scored:
        return "nothing"
    cohort, results = as_cohort([each.core for each in scored], "aligned"), [each.result for each in scored]
    return shown_distinction(results, cohort.grades, cohort.patients, model.thresholds.high_grade_share)


def _method(given: RfModel | None, folds: Sequence[Fold]) -> str:
    if given:
        return f"the model {given.identity}" + (
            ", on the sheet's test split" if folds[0].test[0].row.split else ""
        )
    return "the sheet's own split" if len(folds) == 1 else f"{len(folds)}-fold cross-validation by patient"


def _score_row(row: CoreRow, outcome: Scored | Unusable, folded: bool) -> dict[str, object]:
    own = {"patient": row.patient_as_written, "file": row.file, "target": row.target, "core": row.core}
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


def _unproven(metrics: dict[str, Any]) -> list[str]:
    """The verdict is that on the model which is, or would be, served: the one that `train` gives too."""
    verdict, borne_out = metrics["verdict"], metrics["borne_out"]
    warnings = [UNPROVEN[verdict]] if verdict in UNPROVEN else []
    if verdict != "nothing" and borne_out in _NOT_BORNE_OUT and borne_out != verdict:
        warnings.append(_NOT_BORNE_OUT[borne_out])
    return warnings


def _summary(metrics: dict[str, Any]) -> list[str]:
    lines = [
        f"Scored {metrics['cores']} cores of {metrics['patients']} patients by {metrics['method']}; "
        f"{sum(metrics['left_out'].values())} left out, so {metrics['graded_share']:.0%} were graded."
    ]
    if metrics["cores"]:
        for method, own in ({"model": metrics} | metrics["baselines"]).items():
            cancer, high = (interval(own["auc"][name]) for name in ("cancer", "high_against_low"))
            lines.append(
                f"{METHOD_NAMES[method]}: AUC {cancer} for cancer, {high} for high against low grade."
            )
    lines += [f"WARNING: {words}" for words in _unproven(metrics)]
    if metrics["seen_in_training"]:
        lines.append("The model was trained on some of these cores, so these figures flatter it.")
    if metrics["simulated"]:
        lines.append("The data or the model is simulated: this is no clinical evidence.")
    return lines
