"""From the posteriors of a core's ROIs to its grade (Azizi et al. 2016, section 2.3)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.kernel import kernel

CLASSES = ("benign", "other", "G3", "G4")
"""The columns of every array of posteriors. `other` is other non-cancerous tissue."""
BENIGN, LOW_GRADE, HIGH_GRADE = GRADES = ("benign", "GS<=3+4", "GS>=4+3")
CORE_ROIS = 20
LEAST_KNOWN = 16


@dataclass(frozen=True)
class CoreGrade:
    grade: str | None
    """None when the unknown ROIs leave it open."""
    score: float
    aggressive_score: float
    """Means over the known ROIs, and NaN if there are none."""
    counts: Mapping[str, int]
    rois: tuple[int, ...]
    """Each ROI's class code."""


def class_codes(posteriors: Floats) -> Array:
    """(N, 4) to (N,) uint8: 0 for unknown, and 1 to 4 for the likeliest of `CLASSES`."""
    return _tally(posteriors)[0]


def malignancy(posteriors: Floats) -> Floats:
    """(N, 4) to (N,): P(G3) + P(G4)."""
    probability: Floats = np.minimum(posteriors[:, 2] + posteriors[:, 3], 1)
    return probability


def grade_core(posteriors: Floats, least_count: int) -> CoreGrade:
    """Grade (20, 4) posteriors. A core is cancerous from `least_count` cancerous ROIs."""
    codes, g3, g4 = _tally(posteriors)
    rois = tuple(codes.tolist())
    counts = {name: rois.count(code) for code, name in enumerate(CLASSES, 1)} | {"unknown": rois.count(0)}
    return CoreGrade(grade_counts(counts, least_count), min(g3 + g4, 1.0), g4, counts, rois)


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


def grade_counts(counts: Mapping[str, int], least_count: int) -> str | None:
    """The paper's rule, except that unknown ROIs are never taken for benign."""
    cancerous = counts["G3"] + counts["G4"]
    if cancerous + counts["benign"] + counts["other"] < LEAST_KNOWN:
        return None
    if cancerous >= least_count:
        return HIGH_GRADE if counts["G4"] >= counts["G3"] else LOW_GRADE
    return BENIGN if cancerous + counts["unknown"] < least_count else None


def combine_with_mri(grade: str, mri: str) -> str:
    """A low or high MRI suspicion decides alone; an intermediate one leaves the ultrasound grade."""
    return {"low": BENIGN, "intermediate": grade, "high": HIGH_GRADE}[mri]
