"""Choosing a model's thresholds, and what it may say, on patients that the classifier never saw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from sonograde.models.arrays import Array, Bools, Floats, Ints
from sonograde.models.metrics import beats_chance
from sonograde.models.rf.classifier import Classifier
from sonograde.models.rf.cohort import Cohort
from sonograde.models.rf.grading import (
    BENIGN,
    CLASSES,
    CORE_ROIS,
    PAPER_RULE,
    CoreGrade,
    Thresholds,
    class_codes,
    grade_core,
    grade_evidence,
)
from sonograde.models.rf.spectra_kernel import BINS

_FAMILIAR_SHARE, _MARGIN = 0.99, 1.5
"""A percentile with a margin, where the maximum would let one artefact in training admit all others."""
_LEAST_DISTANCE = 0.5
_MOST_COUNT = CORE_ROIS // 2
"""A core of which half looks cancerous is never called benign, whatever a few held-out cores suggest."""
_LEAST_SPECIFICITY = 0.95
"""The count is the most sensitive that keeps this, since most cores are benign."""
_LINES = np.arange(0.1, 0.95, 0.05).round(2)
"""The shares of G4 that may part the Gleason grades. By their definition it is a half."""
_MARGINS = np.arange(0.15, 1.55, 0.05).round(2)
"""The least makes a tie too close to call."""
_MOST_CROSSED, _CONFIDENCE = 0.25, 0.9
"""The margin is the least at which it is this sure that no more than this share of either Gleason grade gets
the other in new patients (Clopper and Pearson's bound)."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What a classifier made of cores that it was not fitted to."""

    cores: Cohort
    posteriors: Floats
    """(cores, 20, 4), however unfamiliar."""
    distances: Floats
    """(cores, 20), and infinite where unknown."""

    def graded(self, thresholds: Thresholds) -> list[CoreGrade]:
        """Return each core's grade under these thresholds."""
        familiar = np.where(self.distances[..., None] < thresholds.max_distance, self.posteriors, np.nan)
        return [grade_core(core, thresholds) for core in familiar]


def hold_out(classifier: Classifier, cores: Cohort) -> HeldOut:
    """Classify the ROIs of cores that the classifier was not fitted to.

    With a researcher's network, the cores must have its features from `recipes.with_latent`.
    """
    spectra = cores.spectra.reshape(-1, BINS)
    if cores.latent is None:
        posteriors = classifier.posteriors(spectra, np.inf)
    else:
        latent = cores.latent.reshape(len(spectra), -1)
        posteriors = classifier.mixture.posteriors(latent, np.asarray(np.isfinite(latent).all(axis=1)))
    distances = classifier.distances(spectra).reshape(-1, CORE_ROIS)
    return HeldOut(cores, posteriors.reshape(len(cores), CORE_ROIS, len(CLASSES)), distances)


def choose_thresholds(folds: Sequence[HeldOut], *, paper: bool) -> Thresholds:
    """Return the thresholds that do best on held-out cores. With `paper`, the paper's rule is kept, but
    gets the tests of familiarity and against chance that it lacks."""
    distances = np.concatenate([fold.distances.ravel() for fold in folds])
    classes = np.concatenate([class_codes(fold.posteriors.reshape(-1, len(CLASSES))) for fold in folds])
    # By class, since cancer is so rare that all of it could lie in the furthest few per cent.
    usual = max(float(np.quantile(distances[classes == code], _FAMILIAR_SHARE)) for code in {*classes} - {0})
    rule = PAPER_RULE.model_copy(update={"max_distance": round(max(_MARGIN * usual, _LEAST_DISTANCE), 3)})
    grades = np.concatenate([fold.cores.grades for fold in folds])

    def graded(**changes: float) -> list[CoreGrade]:
        return [core for fold in folds for core in fold.graded(rule.model_copy(update=changes))]

    if not paper:
        by_count = [graded(least_count=count) for count in range(1, _MOST_COUNT + 1)]
        least_count = 1 + _best_count(np.array([right_shares(each, grades > 0) for each in by_count]))
        line, margin = _gleason_line(by_count[least_count - 1], grades)
        rule = rule.model_copy(
            update={"least_count": least_count, "high_grade_share": line, "grade_margin": margin}
        )
    patients = np.concatenate([fold.cores.patients for fold in folds])
    return rule.model_copy(
        update={"tells": shown_distinction(graded(), grades, patients, rule.high_grade_share)}
    )


def _best_count(shares: Floats) -> int:
    """The row of (counts, 2) sensitivities and specificities that does best, among the specific enough."""
    specific = shares[:, 1] >= min(_LEAST_SPECIFICITY, shares[:, 1].max())
    return _middle_best(np.where(specific, shares.sum(axis=1), 0))


def _gleason_line(graded: Sequence[CoreGrade], grades: Ints) -> tuple[float, float]:
    """`high_grade_share` and `grade_margin`, from the cancerous cores that were called cancer."""
    found = np.array([core.grade not in (None, BENIGN) for core in graded]) & (grades > 0)
    high = grades[found] == 2
    if high.all() or not high.any():
        return 0.5, float(_MARGINS[-1])
    evidence = np.array([[grade_evidence(core.counts, line) for core in graded] for line in _LINES])[:, found]
    # A core counts for less the nearer it lies to a line, so that the line goes to the middle of a gap. It
    # counts by its size too, since the rim of a G4 lesion looks like G3, and a small lesion is mostly rim.
    agreement = np.tanh(2 * evidence)
    sizes = np.array([core.counts["G3"] + core.counts["G4"] for core in graded])[found]
    high_side, low_side = (np.average(agreement[:, side], 1, sizes[side]) for side in (high, ~high))
    chosen = _middle_best(high_side - low_side)
    called_low, called_high = (sign * evidence[chosen] >= _MARGINS[:, None] for sign in (-1, 1))
    crossed = np.maximum(_upper_bound(called_low[:, high]), _upper_bound(called_high[:, ~high]))
    return float(_LINES[chosen]), float(_MARGINS[np.argmax(crossed <= max(_MOST_CROSSED, crossed[-1]))])


def _upper_bound(wrong: Bools) -> Floats:
    """For each row of (margins, cores), the share of wrong calls that new cores are unlikely to exceed."""
    count = wrong.sum(axis=1)
    bounds: Floats = np.nan_to_num(special.betaincinv(count + 1, wrong.shape[1] - count, _CONFIDENCE), nan=1)
    return bounds


def _middle_best(merits: Floats) -> int:
    """Of the choices that do equally well, the middle one is furthest from both errors."""
    best = np.flatnonzero(merits >= merits.max() - 1e-9)
    return int(best[(len(best) - 1) // 2])


def right_shares(graded: Sequence[CoreGrade], cancer: Bools) -> tuple[float, float]:
    """Return the sensitivity and the specificity, where a core without a grade counts as wrong."""
    called_benign = np.array([core.grade == BENIGN for core in graded])
    called_cancer = np.array([core.grade not in (BENIGN, None) for core in graded])
    return float(called_cancer[cancer].mean()), float(called_benign[~cancer].mean())


def shown_distinction(
    graded: Sequence[CoreGrade], grades: Ints, patients: Array, high_grade_share: float
) -> str:
    """Return the value of `Thresholds.tells` that these results on new patients bear out."""
    called = np.array([core.grade or "" for core in graded])
    scores = np.array([core.score for core in graded])
    evidence = np.array([grade_evidence(core.counts, high_grade_share) for core in graded])

    def shown(among: Bools, truth: Bools, ranks: Floats, calls: Bools) -> bool:
        return beats_chance(truth[among], ranks[among], calls[among], patients[among])

    given = called != ""
    if not shown(given, grades > 0, scores, called != BENIGN):
        return "nothing"
    found = given & (called != BENIGN) & (grades > 0)
    return "grades" if shown(found, grades == 2, evidence, evidence >= 0) else "cancer"
