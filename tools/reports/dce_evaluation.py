"""Renders the report of a contrast evaluation, and draws its pictures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sonograde.models.dce.exclusion import ExclusionLevel
from sonograde.models.dce.parameters import MEANINGS, UNITS
from sonograde.models.dce.pixels import MEASURES
from sonograde.models.metrics import RATES, auc, roc_curve
from sonograde.tools.reports.page import COLOURS, figure_uri, new_figure, number, render_page
from sonograde.tools.training.dce.evaluation import ScoredPlanes
from sonograde.tools.training.study import Study

_CRITERIA = {
    "confidence": "Confidence",
    "r2": "R² of the fit",
    "probability": "Probability",
    "pt": "Earliest PT",
}
_MARKERS = "os^D"


def render_report(
    study: Study, metrics: Mapping[str, Any], scores: Sequence[Mapping[str, Any]], scored: ScoredPlanes
) -> str:
    return render_page(
        "dce_evaluation.html",
        simulated=metrics["simulated"],
        metrics=metrics,
        study=study,
        parameters=[(name, UNITS[name], meaning) for name, meaning in MEANINGS.items()],
        scores=scores,
        rates=RATES,
        roc=_roc(scored),
        exclusion=_exclusion(metrics["exclusion"]),
        examples=[(scores[at], word, _example(scored, at)) for at, word in _examples(scores).items()],
    )


def _roc(scored: ScoredPlanes) -> str:
    figure = new_figure(4.6, 4.2)
    axes = figure.subplots()
    known = np.isfinite(scored.held_out.verdict.malignancy)
    pixels = scored.held_out.pixels.where(known)
    used = dict.fromkeys(name for fitted in scored.held_out.classifiers for name in fitted.parameters)
    curves = {"Classifier": scored.held_out.verdict.malignancy[known]}
    curves |= {f"{name} alone": pixels.of([name])[0] for name in list(used)[: len(COLOURS) - 1]}
    for position, (label, values) in enumerate(curves.items()):
        truth, score = pixels.malignant[np.isfinite(values)], values[np.isfinite(values)]
        if position and auc(truth, score) < 0.5:
            score = -score
        false, true, _ = roc_curve(truth, score)
        axes.plot(
            false, true, linewidth=1 if position else 2.4, label=f"{label}: {number(auc(truth, score))}"
        )
    axes.plot([0, 1], [0, 1], ":", color="0.6")
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.01), aspect="equal")
    axes.legend(title="AUC", loc="lower right")
    return figure_uri(figure)


def _exclusion(curves: Mapping[str, Sequence[ExclusionLevel]]) -> str:
    figure = new_figure(9, 3.6)
    by_share, by_confidence = figure.subplots(1, 2)
    for (name, steps), marker in zip(curves.items(), _MARKERS, strict=True):
        excluded = [100 - 100 * step.kept.mean for step in steps]
        accuracy = [100 * step.rates["accuracy"].mean for step in steps]
        by_share.plot(excluded, accuracy, marker=marker, markersize=3, label=_CRITERIA[name])
    by_share.set(xlabel="Pixels excluded (%)", ylabel="Accuracy (%)", xlim=(0, 100))
    by_share.legend(title="Excluded by")

    steps = curves["confidence"]
    thresholds = np.array([step.threshold for step in steps])
    for name, offset, grey in (("benign", -0.01, "0.87"), ("malignant", 0.01, "0.68")):
        kept = [100 * getattr(step, f"kept_{name}").mean for step in steps]
        by_confidence.bar(thresholds + offset, kept, 0.02, color=grey, label=f"{name.title()} kept")
    for (rate, label), marker in zip(
        {"accuracy": "Accuracy", "npv": "NPV", "ppv": "PPV"}.items(), _MARKERS, strict=False
    ):
        shares = [100 * step.rates[rate].mean for step in steps]
        by_confidence.plot(thresholds, shares, marker=marker, markersize=3, label=label)
    by_confidence.set(xlabel="Confidence threshold", ylabel="%", ylim=(0, 102))
    by_confidence.legend(loc="lower left", ncols=2, frameon=True, framealpha=0.9)
    return figure_uri(figure)


def _examples(scores: Sequence[Mapping[str, Any]]) -> dict[int, str]:
    """Choose the best, median and worst row by accuracy, so that the examples are representative."""
    ranked = sorted((score["accuracy"], at) for at, score in enumerate(scores) if "status" not in score)
    picks = {"best": -1, "median": len(ranked) // 2, "worst": 0} if ranked else {}
    return {ranked[rank][1]: word for word, rank in picks.items()}


def _example(scored: ScoredPlanes, position: int) -> str:
    features, fitted = scored.cohort.features[position], scored.classifier_of(position)
    maps = features["maps"][[MEASURES.index(name) for name in fitted.parameters]].astype(float)
    verdict = fitted.classifier.judge(maps.reshape(len(maps), -1))
    shown = np.where(verdict.confidence >= scored.held_out.min_confidence, verdict.malignancy, np.nan)
    panels = {"Malignancy": shown.reshape(maps.shape[1:])} | dict(
        zip(fitted.parameters[:4], maps, strict=False)
    )
    rows, columns = maps.shape[1:]
    figure = new_figure(9, min(4.7 * rows / columns + 0.6, 5))
    grid = figure.add_gridspec(2, 4)
    places = [grid[:, :2], grid[0, 2], grid[0, 3], grid[1, 2], grid[1, 3]]
    for index, (title, values) in enumerate(panels.items()):
        axes = figure.add_subplot(
            places[index],
            title=f"{title} ({UNITS[title]})" if UNITS.get(title) else title,
            xticks=[],
            yticks=[],
            facecolor="0.25",
        )
        known = values[np.isfinite(values)]
        low, high = np.percentile(known, [2, 98]) if index and len(known) else (0, 1)
        picture = axes.imshow(values, "viridis" if index else "coolwarm", vmin=low, vmax=high)
        figure.colorbar(picture, shrink=0.75, pad=0.02)
        for label, style in ((1, "dashed"), (2, "solid")):
            if (features["labels"] == label).any():
                axes.contour(
                    features["labels"] == label,
                    [0.5],
                    colors="k" if not index else "w",
                    linestyles=style,
                    linewidths=1,
                )
    return figure_uri(figure)
