"""The figures of a risk model on held-out cores. Every interval is a 95% bootstrap by patient."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sonograde.models.arrays import Array, Bools, Floats
from sonograde.models.metrics import (
    auc_difference,
    auc_estimate,
    calibration,
    sensitive_threshold,
    skipped_estimate,
)
from sonograde.models.risk import SOURCES, Regression, RiskInputs, Source, risks
from sonograde.models.validation import ValidationFold

SENSITIVITY = 0.95
"""The share of the significant cores that must still be taken."""
_MRI_RANKS = {"low": 0.0, "intermediate": 1.0, "high": 2.0, None: np.nan}

_Fold = ValidationFold[tuple[Regression, ...], Floats]


def risk_metrics(
    cores: Sequence[RiskInputs], significant: Bools, patients: Array, folds: Sequence[_Fold], seed: int
) -> dict[str, Any]:
    """Compare the folds' risks with the pathology of N cores, and with each source alone."""
    risk, model_of = np.full(len(cores), np.nan), np.zeros(len(cores), int)
    models = [fold.model for fold in folds]  # a given model is that of every fold
    for fold in folds:
        risk[fold.split.test], model_of[fold.split.test] = fold.scores, models.index(fold.model)
    scored = np.isfinite(risk)
    truth, own, owners = significant[scored], risk[scored], patients[scored]
    counts = {
        "cores": len(truth),
        "patients": len(set(owners)),
        "significant_cores": int(truth.sum()),
        "significant_patients": len(set(owners[truth])),
    }
    if not len(truth):
        return counts
    sources = {}
    for source in SOURCES:
        alone = _alone(source, cores, folds)
        if (both := scored & np.isfinite(alone)).any():
            sources[source] = {
                "cores": int(both.sum()),
                "auc": auc_estimate(significant[both], alone[both], patients[both], seed, model_of[both]),
                "gain": auc_difference(
                    significant[both], risk[both], alone[both], patients[both], seed, model_of[both]
                ),
                "skipped": skipped_estimate(
                    significant[both], alone[both], patients[both], SENSITIVITY, seed
                ),
            }
    return counts | {
        "auc": auc_estimate(truth, own, owners, seed, model_of[scored]),
        "brier": float(np.square(own - truth).mean()),
        "calibration": calibration(truth, own),
        "skipped": skipped_estimate(truth, own, owners, SENSITIVITY, seed),
        "skip_under": sensitive_threshold(truth, own, SENSITIVITY),
        "sources": sources,
    }


def _alone(source: Source, cores: Sequence[RiskInputs], folds: Sequence[_Fold]) -> Floats:
    """Rank the cores by one source, with NaN where it is missing. RF's two scores need their regression."""
    if source != "rf":
        return np.array([_MRI_RANKS[each.mri] if source == "mri" else each.contrast for each in cores], float)
    ranks = np.full(len(cores), np.nan)
    for fold in folds:
        ranks[fold.split.test] = risks(fold.model, [RiskInputs(cores[at].rf) for at in fold.split.test])
    return ranks
