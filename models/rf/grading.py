"""From the posteriors of a core's ROIs to its grade (Azizi et al. 2016, section 2.3)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from sonograde.models.arrays import Array, Floats
from sonograde.models.kernels.compilation import kernel

CLASSES = ("benign", "other", "G3", "G4")
"""The columns of every array of posteriors. `other` is other non-cancerous tissue."""
BENIGN, LOW_GRADE, HIGH_GRADE = GRADES = ("benign", "GS<=3+4", "GS>=4+3")
CANCER = "cancer"
"""The grade of a cancer whose Gleason grade the model, or this hold, cannot tell."""
CORE_ROIS = 20
LEAST_KNOWN = 16


class Thresholds(BaseModel):
    """A model's own, chosen on held-out patients."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_distance: Annotated[float, Field(gt=0)]
    """An ROI whose spectrum is this far from every prototype is unfamiliar."""
    least_count: Annotated[int, Field(ge=1, le=CORE_ROIS)]
    """The fewest cancerous ROIs that make a core cancerous."""
    high_grade_share: Annotated[float, Field(gt=0, lt=1)]
    """The share of G4 among the cancerous ROIs that parts the two Gleason grades."""
    grade_margin: Annotated[float, Field(ge=0)]
    """How far `grade_evidence` must be from 0 for either Gleason grade to be given."""
    tells: Literal["grades", "cancer", "nothing"]
    """What the model told apart better than chance."""


PAPER_RULE = Thresholds(max_distance=1e9, least_count=1, high_grade_share=0.5, grade_margin=0, tells="grades")
"""One cancerous ROI makes a cancerous core, and the commoner pattern gives its grade."""


@dataclass(frozen=True)
class CoreGrade:
    """The grade of one core, with the scores and the ROI classes that it rests on."""

    grade: str | None
    """None when the unknown ROIs leave it open."""
    score: float
    aggressive_score: float
    """Means over the known ROIs, and NaN if there are none."""
    counts: Mapping[str, int]
    rois: tuple[int, ...]
    """Each ROI's class code."""


def class_codes(posteriors: Floats) -> Array:
    """Return (N,) uint8 codes of (N, 4) posteriors: 0 for unknown, and 1 to 4 for the likeliest of
    `CLASSES`."""
    return _tally(posteriors)[0]


def malignancy(posteriors: Floats) -> Floats:
    """Return the (N,) probability of cancer, P(G3) + P(G4), from (N, 4) posteriors."""
    probability: Floats = np.minimum(posteriors[:, 2] + posteriors[:, 3], 1)
    return probability


def grade_core(posteriors: Floats, thresholds: Thresholds) -> CoreGrade:
    """Grade (20, 4) posteriors, whose rows are NaN for unknown ROIs."""
    codes, g3, g4 = _tally(posteriors)
    rois = tuple(codes.tolist())
    counts = {name: rois.count(code) for code, name in enumerate(CLASSES, 1)} | {"unknown": rois.count(0)}
    return CoreGrade(grade_counts(counts, thresholds), min(g3 + g4, 1.0), g4, counts, rois)


@kernel
def _tally(posteriors: Floats) -> tuple[Array, float, float]:
    """Each ROI's class code, and the mean P(G3) and P(G4) of the known ones."""
    codes, known, g3, g4 = np.zeros(len(posteriors), np.uint8), 0.0, 0.0, 0.0
    for roi in range(len(posteriors)):
        if not np.isnan(posteriors[roi, 0]):
            best = 0
            for column in range(1, len(CLASSES)):
                best = column if posteriors[roi, column] > posteriors[roi, best] else best
            codes[roi], known = best + 1, known + 1
            g3, g4 = g3 + posteriors[roi, 2], g4 + posteriors[roi, 3]
    return codes, g3 / known, g4 / known


def grade_counts(counts: Mapping[str, int], thresholds: Thresholds) -> str | None:
    """Return the grade for these counts of ROIs by class: the paper's rule, at a model's thresholds. It is
    None where the unknown ROIs leave it open, since they are never taken for benign."""
    cancerous = counts["G3"] + counts["G4"]
    if cancerous + counts["benign"] + counts["other"] < LEAST_KNOWN:
        return None
    if cancerous < thresholds.least_count:
        return BENIGN if cancerous + counts["unknown"] < thresholds.least_count else None
    evidence = grade_evidence(counts, thresholds.high_grade_share)
    if thresholds.tells != "grades" or -thresholds.grade_margin <= evidence < thresholds.grade_margin:
        return CANCER
    return HIGH_GRADE if evidence >= 0 else LOW_GRADE


def grade_evidence(counts: Mapping[str, int], high_grade_share: float) -> float:
    """Return how far G4's share of the cancerous ROIs lies above `high_grade_share`, times the root of
    their number."""
    cancerous = counts["G3"] + counts["G4"]
    return (counts["G4"] - high_grade_share * cancerous) / math.sqrt(max(cancerous, 1))


def combine_with_mri(grade: str, mri: str) -> str:
    """A low or high MRI suspicion decides alone; an intermediate one leaves the ultrasound grade."""
    return {"low": BENIGN, "intermediate": grade, "high": HIGH_GRADE}[mri]
