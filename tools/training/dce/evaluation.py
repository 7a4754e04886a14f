"""The held-out scores of a contrast cohort, as the rows of scores.csv and as lines for the terminal."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sonograde.adapters.sheets.pathology import NO_PATHOLOGY
from sonograde.models.dce.classifier import Classification
from sonograde.models.dce.folds import FittedSet
from sonograde.models.dce.training import HeldOutPixels, region_outcome
from sonograde.models.metrics import RATES, Spread, auc, rates
from sonograde.models.validation import ValidationFold
from sonograde.tools.reports.page import mean_sd, number
from sonograde.tools.training.dce.cohort import PlaneCohort
from sonograde.tools.training.outputs import KEPT_FOR_TRAINING, Endpoint, key_cells

DceFold = ValidationFold[FittedSet, Classification]

SCORE_COLUMNS = (
    "patient", "file", "target", "core", "accuracy", "sensitivity", "specificity", "auc", "ppv", "npv",
    "pixels", "classified", "score", "row", "status", "reason",
)  # fmt: skip
_ROW_FIGURES = {
    "accuracy": "Mean accuracy of a row",
    "sensitivity": "Mean sensitivity of a row",
    "specificity": "Mean specificity of a row",
    "auc": "Mean AUC of a row",
}
_UNPROVEN = (
    "The model did not find cancer better than chance in held-out patients. It can be evaluated, but not "
    "served. Check the labels, and add patients."
)
_FEW_PATIENTS = 10
"""With fewer patients than this in a class, one more could move its figure by ten points."""


class ScoredPlanes:
    """Relates the folds' verdicts on pixels to the rows of the sheet."""

    def __init__(self, cohort: PlaneCohort, folds: Sequence[DceFold], min_confidence: float) -> None:
        self.cohort = cohort
        self.plane = cohort.plane[cohort.scored]
        """Each scored pixel's position in the sheet's rows."""
        self._fold_of_row = np.zeros(len(cohort.rows), int)
        for position, fold in enumerate(folds):
            self._fold_of_row[cohort.sample_rows[fold.split.test]] = position
        self.held_out = HeldOutPixels(
            pixels=cohort.pixels.where(cohort.scored),
            covariance=cohort.covariance[cohort.scored],
            fold_of=self._fold_of_row[self.plane],
            classifiers=[fold.model for fold in folds],
            verdicts=[fold.scores for fold in folds],
            min_confidence=min_confidence,
        )
        self.classified = cohort.scored.copy()
        """Marks those of the whole cohort's pixels that were scored and got a class."""
        self.classified[cohort.scored] = self.held_out.classified

    def classifier_of(self, position: int) -> FittedSet:
        """Return the classifier that scored this row of the sheet."""
        return self.held_out.classifiers[int(self._fold_of_row[position])]

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows of scores.csv, one for each row of the sheet."""
        return [
            key_cells(row) | {"row": row.line, **self._row_figures(position)}
            for position, row in enumerate(self.cohort.rows)
        ]

    def endpoints(self) -> dict[str, Endpoint]:
        """Return the figures by which models are compared: the rows' own, and the AUC of the cores."""
        rows, patients = self.rows(), np.array([row.patient for row in self.cohort.rows])
        cancer = np.array([bool(row.pathology and row.pathology.isup) for row in self.cohort.rows])
        values = {name: np.array([row.get(name) for row in rows], float) for name in (*_ROW_FIGURES, "score")}
        return {
            **{name: Endpoint(title, patients, values[name]) for name, title in _ROW_FIGURES.items()},
            "auc_cores": Endpoint("AUC, cancerous against benign cores", patients, values["score"], cancer),
        }

    def regions(self) -> dict[str, Counter[str]]:
        """Count the labelled regions of each pathology, and how many were called right."""
        counts: dict[str, Counter[str]] = {}
        regions = self.cohort.region[self.cohort.scored]
        for position in np.unique(self.plane):
            own, pathology = self._pixels_of(position), self.cohort.rows[position].pathology
            cancer_label = pathology.label if pathology and pathology.isup else "malignant, no score"
            for region in np.unique(regions[own]):
                inside = regions[own] == region
                malignant = self.held_out.pixels.malignant[own][inside][0]
                outcome = region_outcome(self.held_out.verdict.malignancy[own][inside], malignant)
                empty = Counter(regions=0, right=0, missed=0, unscored=0)
                counts.setdefault(cancer_label if malignant else "benign", empty).update(["regions", outcome])
        return dict(sorted(counts.items()))

    def warnings(self, figures: Mapping[str, Any], proven: bool, given_model: bool) -> list[str]:
        """List the reasons not to trust the figures, or the model."""
        warnings = [] if proven else [_UNPROVEN]
        if given_model and not self.held_out.beats_chance():
            warnings.append("On this sheet, the model did not find cancer better than chance.")
        rows = len(np.unique(self.plane))
        if unfamiliar := rows - len(np.unique(self.cohort.plane[self.classified])):
            warnings.append(
                f"In {unfamiliar} of {rows} rows no pixel got a class, since each was unknown or far from "
                "both classes. The figures describe only the other rows."
            )
        cancers, others = figures["sensitivity"].count, figures["specificity"].count
        if min(cancers, others) < _FEW_PATIENTS:
            warnings.append(
                f"Too few patients for these figures to be trusted: {cancers} with cancer and {others} with "
                "benign tissue were scored."
            )
        return warnings

    def summary(self, figures: Mapping[str, Any], warnings: Sequence[str], simulated: bool) -> list[str]:
        """Describe the figures for the terminal."""
        cohort, confident = self.cohort, figures["confident"]
        lines = [
            f"Over n prostates, by {figures['method']}: {_describe_rates(figures)}, "
            f"AUC {number(figures['auc'].mean)} (n = {figures['auc'].count}).",
            f"As shown live, settled and at confidence {confident['min_confidence']:g} or more "
            f"({mean_sd(confident['kept'])} of pixels): {_describe_rates(confident)}.",
        ]
        if cohort.left_out:
            lines.append(f"{len(cohort.left_out)} of {len(cohort.rows)} rows were left out.")
        if figures.get("seen_in_training"):
            lines.append("The model was trained on some of these planes, so these figures flatter it.")
        lines += [f"WARNING: {warning}" for warning in warnings]
        if simulated:
            lines.append("The cohort is simulated: these figures are no clinical evidence.")
        return lines

    def _pixels_of(self, position: int) -> slice:
        return slice(*np.searchsorted(self.plane, [position, position + 1]))

    def _row_figures(self, position: int) -> dict[str, Any]:
        own = self._pixels_of(position)
        truth, scores = self.held_out.pixels.malignant[own], self.held_out.verdict.malignancy[own]
        known = np.isfinite(scores)
        if position in self.cohort.left_out:
            row = self.cohort.rows[position]
            waits = row.mask is None and row.pathology and not row.pathology.known
            return {"status": NO_PATHOLOGY if waits else "unusable", "reason": self.cohort.left_out[position]}
        if not len(scores):
            return KEPT_FOR_TRAINING
        if not known.any():
            reason = "Every labelled pixel is unknown or far from both classes."
            return {"status": "unfamiliar", "reason": reason}
        core = {} if self.cohort.rows[position].mask else {"score": float(scores[known].mean())}
        figures = rates(truth[known], scores[known] > 0.5) | {"auc": auc(truth[known], scores[known])}
        return {**figures, "pixels": len(scores), "classified": float(known.mean()), **core}


def describe_sizes(sizes: Mapping[str, int]) -> str:
    """Describe the counts of `PlaneCohort.sizes`, such as `12 cores in 5 planes of 5 patients`."""
    cores = f"{sizes['cores']} cores in " if sizes["cores"] else ""
    return f"{cores}{sizes['planes']} planes of {sizes['patients']} patients"


def _describe_rates(figures: Mapping[str, Spread]) -> str:
    """List each rate with its number of patients, such as `accuracy 81 ± 11% (n = 19)`."""
    names = {"ppv": "PPV", "npv": "NPV"}
    return ", ".join(
        f"{names.get(rate, rate)} {mean_sd(figures[rate])} (n = {figures[rate].count})" for rate in RATES
    )
