"""The pictures of an RF evaluation's report."""

from collections.abc import Sequence

import numpy as np

from sonograde.models.metrics import auc, roc_curve
from sonograde.models.rf.grading import CLASSES, GRADES
from sonograde.models.rf.model import RfModel
from sonograde.tools.reports.page import COLOURS, figure_uri, new_figure, number
from sonograde.tools.training.rf.cores import MeasuredCore, as_cohort
from sonograde.tools.training.rf.metrics import RfAccuracy

METHOD_NAMES = {
    "model": "This model",
    "unaligned": "Without alignment",
    "logistic": "Logistic regression",
    "paper": "The paper's recipe",
}
_MOST_POINTS = 3000


def roc_picture(figures: RfAccuracy) -> str:
    """Draw the ROC curves of the model and its baselines, and return them as a data URI."""
    figure = new_figure(7.4, 4.1)
    titles = {"cancer": "Cancer against benign", "high_against_low": "GS ≥ 4+3 against GS ≤ 3+4"}
    for axes, (name, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        axes.plot([0, 1], [0, 1], color="0.8", linewidth=1)
        for (method, results), style in zip(figures.methods.items(), ("-", "-.", "--", ":"), strict=False):
            among, positive, scores = figures.endpoint(name, results)
            false, true, _ = roc_curve(positive[among], scores[among])
            area = number(auc(positive[among], scores[among]))
            axes.plot(false, true, style, label=f"{METHOD_NAMES[method]} ({area})")
        axes.set(title=title, xlabel="1 − specificity", ylabel="Sensitivity", aspect="equal")
        axes.legend(loc="lower right")
    return figure_uri(figure)


def eigen_picture(model: RfModel, cores: Sequence[MeasuredCore]) -> str:
    """Plot the ROIs on the model's two eigenvectors, with each mixture component's contour at 2 SD."""
    cohort = as_cohort(cores, model.features.recipe)
    spectra, owners = cohort.known_rois()
    shown = np.random.default_rng(0).permutation(len(spectra))[:_MOST_POINTS]
    series = cohort.known_series()
    points = model.classifier.eigen_points(spectra[shown], None if series is None else series[shown])
    grades = cohort.grades[owners[shown]]
    figure = new_figure(6.4, 4.2)
    axes = figure.subplots()
    for grade, (name, colour, marker) in enumerate(zip(GRADES, (0, 4, 1), "o^s", strict=True)):
        x, y = points[grades == grade].T
        axes.scatter(x, y, s=9, color=COLOURS[colour], marker=marker, alpha=0.5, lw=0, label=name)
    angles, mixture = np.linspace(0, 2 * np.pi, 90), model.classifier.mixture
    for name, mean, covariance in zip(CLASSES, mixture.means, mixture.covariances, strict=True):
        contour = mean[:, None] + 2 * np.linalg.cholesky(covariance) @ np.array(
            [np.cos(angles), np.sin(angles)]
        )
        axes.plot(*contour, color="black", linewidth=1)
        axes.annotate(name, contour[:, contour[1].argmax()], ha="center", va="bottom", weight="bold")
    axes.set(xlabel="First eigenvector", ylabel="Second eigenvector")
    axes.margins(0.08)
    figure.legend(title="The core's pathology", loc="outside right upper", markerscale=2)
    return figure_uri(figure)
