"""Compares the evaluations of several models on one sheet, by paired differences from the first model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sonograde.models.metrics import Estimate, auc, auc_difference, mean_difference
from sonograde.tools.reports.page import interval, render_page
from sonograde.tools.training.outputs import Endpoint, Evaluation
from sonograde.tools.training.study import Study


@dataclass(frozen=True)
class PairedFigure:
    """One figure of two models, on the rows that both scored."""

    rows: int
    patients: int
    first: float
    other: float
    difference: Estimate
    """The other model's figure less the first's."""


def compare(study: Study, evaluations: Mapping[str, Evaluation]) -> Evaluation:
    """Set each evaluation against the first. They are given by their model's identity."""
    (first_name, first), *others = evaluations.items()
    differences = {
        model: {
            name: paired
            for name, endpoint in first.endpoints.items()
            if (paired := _paired(endpoint, other.endpoints[name], study.seed))
        }
        for model, other in others
    }
    simulated = any(each.metrics["simulated"] for each in evaluations.values())
    warnings = [
        f"{model} was trained on some of these rows, so the comparison flatters it."
        for model, each in evaluations.items()
        if each.metrics.get("seen_in_training")
    ]
    warnings += [
        f"{name} and the first model scored no row in common." for name, own in differences.items() if not own
    ]
    metrics = {
        "models": [*evaluations],
        "simulated": simulated,
        "differences": differences,
        "warnings": warnings,
    }
    titles = {name: endpoint.title for name, endpoint in first.endpoints.items()}
    summaries = {model: each.summary for model, each in evaluations.items()}
    summary = []
    for model, lines in summaries.items():
        summary += [f"{model}:", *(f"  {line}" for line in lines)]
    for model, own in differences.items():
        summary.append(f"{model} less {first_name}, on the rows that both scored:")
        summary += [f"  {titles[name]}: {interval(each.difference, 3)}" for name, each in own.items()]
    column = "model"
    while column in map(str.casefold, first.columns):  # the sheet has one of its own
        column = f"scoring_{column}"
    return Evaluation(
        [column, *first.columns],
        [{column: model, **row} for model, each in evaluations.items() for row in each.scores],
        metrics,
        render_page(
            "comparison.html",
            study=study,
            simulated=simulated,
            metrics=metrics,
            titles=titles,
            summaries=summaries,
        ),
        summary + [f"WARNING: {warning}" for warning in warnings],
    )


def _paired(first: Endpoint, other: Endpoint, seed: int) -> PairedFigure | None:
    both = np.isfinite(first.values) & np.isfinite(other.values)
    if not both.any():
        return None
    ours, theirs, patients = first.values[both], other.values[both], first.patients[both]
    if first.truth is None:
        figures, difference = (ours.mean(), theirs.mean()), mean_difference(theirs, ours, patients, seed)
    else:
        truth = first.truth[both]
        figures = auc(truth, ours), auc(truth, theirs)
        difference = auc_difference(truth, theirs, ours, patients, seed)
    return PairedFigure(len(ours), len(set(patients)), *figures, difference)
