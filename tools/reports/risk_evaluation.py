"""The report of a risk model's evaluation."""

from collections.abc import Mapping
from typing import Any

from sonograde.models.metrics import Calibration
from sonograde.tools.reports.page import figure_uri, new_figure, render_page
from sonograde.tools.training.study import Study

SOURCE_NAMES = {"rf": "RF", "contrast": "Contrast", "mri": "MRI"}


def render_report(study: Study, metrics: Mapping[str, Any]) -> str:
    """Return the page that shows the figures of metrics.json."""
    return render_page(
        "risk_evaluation.html",
        study=study,
        simulated=metrics["simulated"],
        metrics=metrics,
        names=SOURCE_NAMES,
        picture=metrics["cores"] and _calibration_picture(metrics["calibration"]),
    )


def _calibration_picture(calibration: Calibration) -> str:
    figure = new_figure(3.8, 3.8)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.8", linewidth=1)
    axes.plot(calibration.predicted, calibration.observed, "o-", clip_on=False)
    axes.set(xlabel="Mean risk", ylabel="Share with ISUP 2 or more", xlim=(0, 1), ylim=(0, 1), aspect="equal")
    return figure_uri(figure)
