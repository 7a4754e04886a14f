"""`train dce` and `evaluate dce`."""

import json
from typing import Any, get_args

import numpy as np

from sonograde.models.dce.exclusion import exclusion_curves
from sonograde.models.dce.folds import Fitted, Recipe, fit, searchable
from sonograde.models.dce.model import DceModel, pack_model
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.models.dce.search import Criterion, all_sets, rank_sets
from sonograde.models.folder import ModelFolder
from sonograde.models.metrics import RATES
from sonograde.tools.reports.dce_evaluation import UNPROVEN, render_report, with_patients
from sonograde.tools.reports.page import mean_sd, number
from sonograde.tools.training.dce.cohort import PlaneCohort, read_cohort
from sonograde.tools.training.dce.scoring import (
    Scored,
    cross_validate,
    is_proven,
    score_model,
    training_pixels,
)
from sonograde.tools.training.outcome import Evaluation, Trained
from sonograde.tools.training.study import Study

SCORE_COLUMNS = (
    "patient", "file", "target", "core", "accuracy", "sensitivity", "specificity", "auc", "ppv", "npv",
    "pixels", "classified", "score", "row", "status", "reason",
)  # fmt: skip
_LISTED_SETS = 5
_FEW_PATIENTS = 10
"""With fewer in a class, one more patient could move its figure by ten points."""
_TRAINED_ON = "planes.json"


def train(study: Study, **choices: Any) -> Trained:
    """`choices` are fields of `Recipe`."""
    recipe, cohort = Recipe(seed=study.seed, **choices), read_cohort(study)
    scored = cross_validate(cohort, recipe, compare=False)
    held_out, proven = {"method": _method(cohort), **scored.headline()}, is_proven(scored, recipe)
    fitted = fit(training_pixels(cohort), recipe)
    settings, files = pack_model(fitted.classifier, fitted.parameters, recipe.min_confidence, proven)
    files[_TRAINED_ON] = json.dumps(sorted(cohort.fingerprints(cohort.trainable))).encode()
    sizes = cohort.sizes(cohort.trainable)
    provenance = {**sizes, "components": recipe.components, "search": recipe.search}
    summary = [
        f"Trained on {_sizes(sizes)}, with {', '.join(fitted.parameters)}.",
        *_summary(study, cohort, held_out, _warnings(scored, held_out, proven, given_model=False)),
    ]
    return Trained(study.manifest("dce", settings, provenance, held_out), files, summary)


def evaluate(study: Study, folder: ModelFolder | None, **choices: Any) -> Evaluation:
    model = DceModel(folder) if folder else None
    trained_on = folder.files.get(_TRAINED_ON, b"") if folder else b""
    cohort = read_cohort(study)
    about: dict[str, Any]
    comparisons: dict[str, Any] = {}
    if model:
        scored = score_model(cohort, Fitted(model.parameters, model.classifier), model.min_confidence)
        about = {"method": "a given model", "model": model.identity, "parameters": model.parameters}
        proven = model.beats_chance
    else:
        recipe = Recipe(seed=study.seed, **choices)
        scored = cross_validate(cohort, recipe, compare=True)
        proven = is_proven(scored, recipe)
        chosen = {"searched_by": recipe.search} if recipe.search else {"parameters": recipe.parameters}
        about = {"method": _method(cohort), "components": recipe.components, **chosen}
        comparisons = {"search": {"nested": scored.searches(), **_ranked(cohort)}, "single": scored.singles()}
    metrics = {
        "kind": "dce",
        "scanner": study.site.scanner,
        "simulated": study.simulated or bool(model and model.simulated),
        **about,
        **cohort.sizes(cohort.scored),
        "seen_in_training": sum(each.encode() in trained_on for each in cohort.fingerprints(cohort.scored)),
        "beats_chance": proven,
        "beats_chance_here": scored.beats_chance(),
        "with_a_class": cohort.sizes(scored.classified),
        **scored.headline(),
        "regions": scored.regions(),
        **comparisons,
        "exclusion": exclusion_curves(scored.pixels, scored.verdict, scored.plane),
        "left_out": [{"row": cohort.rows[at].line, "reason": why} for at, why in cohort.left_out.items()],
    }
    scores = list(scored.rows())
    metrics["warnings"] = _warnings(scored, metrics, proven, given_model=model is not None)
    summary = [
        f"Scored {_sizes(metrics['with_a_class'])}.",
        *_summary(study, cohort, metrics, metrics["warnings"]),
    ]
    return Evaluation(scores, metrics, render_report(study, metrics, scores, scored), summary)


def _ranked(cohort: PlaneCohort) -> dict[str, Any]:
    """What `train --search` would choose. These figures picked the winners, so they flatter them."""
    pixels = training_pixels(cohort)
    names = searchable(pixels)
    ranking = rank_sets(pixels, names)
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


def _method(cohort: PlaneCohort) -> str:
    return "the sheet's split" if cohort.fixed_split else "leaving one patient out"


def _sizes(sizes: dict[str, Any]) -> str:
    cores = f"{sizes['cores']} cores in " if sizes["cores"] else ""
    return f"{cores}{sizes['planes']} planes of {sizes['patients']} patients"


def _warnings(scored: Scored, figures: dict[str, Any], proven: bool, given_model: bool) -> list[str]:
    """Why the figures, or the model, must not be trusted."""
    warnings = [] if proven else [UNPROVEN]
    if given_model and not scored.beats_chance():
        warnings.append("On this sheet, the model did not find cancer better than chance.")
    rows = len(np.unique(scored.plane))
    if unfamiliar := rows - len(np.unique(scored.cohort.plane[scored.classified])):
        warnings.append(
            f"In {unfamiliar} of {rows} rows no pixel got a class, since each was unknown or far from both "
            "classes. The figures describe only the other rows."
        )
    cancers, others = figures["sensitivity"].count, figures["specificity"].count
    if min(cancers, others) < _FEW_PATIENTS:
        warnings.append(
            f"Too few patients for these figures to be trusted: {cancers} with cancer and {others} with "
            "benign tissue were scored."
        )
    return warnings


def _summary(study: Study, cohort: PlaneCohort, figures: dict[str, Any], warnings: list[str]) -> list[str]:
    def listed(rates: dict[str, Any]) -> str:
        return ", ".join(
            f"{name if len(name) > 3 else name.upper()} {with_patients(rates[name])}" for name in RATES
        )

    confident = figures["confident"]
    lines = [
        f"Over n prostates, by {figures['method']}: {listed(figures)}, "
        f"AUC {number(figures['auc'].mean)} (n = {figures['auc'].count}).",
        f"As shown live, settled and at confidence {confident['min_confidence']:g} or more "
        f"({mean_sd(confident['kept'])} of pixels): {listed(confident)}.",
    ]
    if cohort.left_out:
        lines.append(f"{len(cohort.left_out)} of {len(cohort.rows)} rows were left out.")
    if figures.get("seen_in_training"):
        lines.append("The model was trained on some of these planes, so these figures flatter it.")
    lines += [f"WARNING: {warning}" for warning in warnings]
    if study.simulated:
        lines.append("The cohort is simulated: these figures are no clinical evidence.")
    return lines
