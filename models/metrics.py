"""Measures of a classifier's accuracy: ROC curves, AUC, sensitivity and the like, with their intervals.

The samples of one patient are not independent, so intervals and tests count patients and not samples.
A figure that the data cannot give, such as the AUC of a single class, is NaN.

scikit-learn and scipy.stats are imported inside the functions, because `serve` starts without them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from sonograde.models.arrays import Bools, Floats, Ints

RATES = ("accuracy", "sensitivity", "specificity", "ppv", "npv")
"""The figures of a yes-or-no call. `ppv` and `npv` are the positive and negative predictive values."""
CHANCE = 0.05
"""The greatest p-value at which a model counts as better than chance."""
LEAST_RIGHT = 0.6
"""The least mean of sensitivity and specificity at which a model counts as better than chance."""
_DRAWS = 1000
"""The number of bootstrap samples, which leaves 25 beyond each end of a 95% interval."""
_CALIBRATION_GROUPS, _LEAST_GROUP = 10, 20
"""Calibration is judged in tenths, or in fewer groups if those would have under this many samples."""


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Spread:
    """Mean and sample standard deviation over the `count` patients for whom a figure exists."""

    mean: float
    sd: float
    count: int


@dataclass(frozen=True)
class Calibration:
    """Predicted probabilities beside what was observed, in groups of rising probability."""

    error: float
    """The expected calibration error: the mean gap between the two, over all samples."""
    counts: list[int]
    predicted: list[float]
    observed: list[float]


def roc_curve(truth: ArrayLike, score: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """Compute the ROC curve of the calls `score >= threshold`, from N true classes and N scores.

    Returns the false positive rates, the true positive rates and their thresholds, from infinity down.
    A NaN score ranks lowest. Unless both classes are present, the curve is a single point of NaN.
    scikit-learn gives the same in six times as long, and a contrast evaluation needs 15 for each patient.
    """
    positive = np.asarray(truth, dtype=bool)
    if positive.all() or not positive.any():
        return np.array([np.nan]), np.array([np.nan]), np.array([np.inf])
    scores = np.nan_to_num(np.asarray(score, dtype=float), nan=np.finfo(float).min)
    order = np.argsort(scores)[::-1]
    scores = scores[order]
    last_of_tie = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))
    true = np.append(0, positive[order].cumsum()[last_of_tie])
    false = np.append(0, last_of_tie + 1) - true
    return false / false[-1], true / true[-1], np.append(np.inf, scores[last_of_tie])


def auc(truth: ArrayLike, score: ArrayLike) -> float:
    """Compute the area under the ROC curve, from N true classes and N scores.

    >>> auc([False, False, True, True], [0.1, 0.4, 0.35, 0.8])
    0.75
    """
    false, true, _ = roc_curve(truth, score)
    return min(float(np.trapezoid(true, false)), 1.0) if len(true) > 1 else math.nan


def confusion(truth: ArrayLike, called: ArrayLike, labels: Sequence[object]) -> Ints:
    """Count N calls in a (labels, labels) matrix, with a row for each true label."""
    from sklearn import metrics

    counts: Ints = metrics.confusion_matrix(truth, called, labels=labels)
    return counts


def rates(truth: ArrayLike, called: ArrayLike) -> dict[str, float]:
    """Compute each of RATES from N true classes and N yes-or-no calls.

    >>> rates([True, True, False], [True, False, False])["sensitivity"]
    0.5
    """
    counts = np.bincount(2 * np.asarray(truth, dtype=int) + np.asarray(called, dtype=int), minlength=4)
    return {name: float(rate) for name, rate in rates_of_counts(counts.reshape(2, 2)).items()}


def rates_of_counts(counts: Ints) -> dict[str, Floats]:
    """Compute each of RATES from confusion matrices (..., 2 truths, 2 calls), with the positives last."""
    negatives, positives = counts[..., 0, 0], counts[..., 1, 1]
    with np.errstate(invalid="ignore"):
        return {
            "accuracy": (negatives + positives) / counts.sum(axis=(-2, -1)),
            "sensitivity": positives / counts[..., 1, :].sum(axis=-1),
            "specificity": negatives / counts[..., 0, :].sum(axis=-1),
            "ppv": positives / counts[..., 1].sum(axis=-1),
            "npv": negatives / counts[..., 0].sum(axis=-1),
        }


def spread(values: ArrayLike) -> Spread:
    """Compute the mean and sample standard deviation of one figure for each patient, ignoring NaN."""
    given = np.asarray(values, dtype=float)
    known = given[np.isfinite(given)]
    mean = float(known.mean()) if len(known) else math.nan
    return Spread(mean, float(known.std(ddof=1)) if len(known) > 1 else math.nan, len(known))


def bootstrap(
    statistic: Callable[[Ints], Floats], patients: ArrayLike, trials: int | None, seed: int
) -> Estimate:
    """Estimate a figure and its 95% percentile interval, by drawing whole patients with replacement.

    `patients` names the patient of each of N samples. `statistic` takes how often each sample is drawn,
    (draws, N), and returns the figure of each draw. A share of exactly 0 or 1 is the same in every draw, so
    its interval is Clopper and Pearson's for that many independent `trials`. Other figures give None there.
    """
    names, patient = np.unique(np.asarray(patients), return_inverse=True)
    value = float(statistic(np.ones((1, len(patient)), int))[0])
    if len(names) < 2 or not math.isfinite(value):
        return Estimate(value, math.nan, math.nan)
    if trials and value in (0, 1):
        least = 0.025 ** (1 / trials)
        return Estimate(value, least, 1.0) if value else Estimate(value, 0.0, 1 - least)
    low, high = np.nanpercentile(statistic(_draws(len(names), seed)[:, patient]), [2.5, 97.5])
    return Estimate(value, float(low), float(high))


@lru_cache(maxsize=4)
def _draws(patients: int, seed: int) -> Ints:
    """Return how often each patient is in each bootstrap sample. Most of a report's figures share these."""
    return np.random.default_rng(seed).multinomial(patients, np.full(patients, 1 / patients), _DRAWS)


def auc_estimate(
    truth: ArrayLike, score: ArrayLike, patients: ArrayLike, seed: int = 0, folds: Ints | None = None
) -> Estimate:
    """Estimate the AUC of N scores, with its 95% bootstrap interval by patient.

    With each sample's `folds`, only samples of one fold are compared. A fold that happens to hold many
    positives leaves its model few, and so gets lower scores. Across folds, that takes about 0.02 from the
    AUC of a score that has only a few values (Parker et al., BMC Bioinformatics, 2007).
    """
    positive = np.asarray(truth, dtype=bool)
    pairs = min(len(np.unique(np.asarray(patients)[side])) for side in (positive, ~positive))
    return bootstrap(_drawn_aucs(positive, np.asarray(score, dtype=float), folds), patients, pairs, seed)


def auc_difference(
    truth: Bools, score: Floats, other: Floats, patients: ArrayLike, seed: int = 0, folds: Ints | None = None
) -> Estimate:
    """Estimate the AUC of N scores less that of N `other` scores of the same samples, as `auc_estimate` does.

    Both are judged on the same draws of patients, so the interval is narrower than their own would suggest.
    """
    ours, theirs = _drawn_aucs(truth, score, folds), _drawn_aucs(truth, other, folds)
    return bootstrap(lambda drawn: ours(drawn) - theirs(drawn), patients, None, seed)


def mean_difference(values: Floats, other: Floats, patients: ArrayLike, seed: int = 0) -> Estimate:
    """Estimate the mean of N values less that of N `other` values of the same samples."""
    return bootstrap(lambda drawn: drawn @ (values - other) / drawn.sum(axis=1), patients, None, seed)


def _drawn_aucs(positive: Bools, scores: Floats, folds: Ints | None) -> Callable[[Ints], Floats]:
    """Return the `statistic` of `bootstrap` that gives the AUC of N scores.

    The AUCs of all draws come from one sort and one cumulative sum. For 120 cores that takes 4 ms, where a
    call of scikit-learn for each draw takes 1200 ms, and an RF report has about 50 such intervals.
    """
    fold_of = np.zeros(len(scores), int) if folds is None else folds

    def areas(drawn: Ints) -> Floats:
        """Give each draw's share of pairs in which the positive scores higher. A tie counts half."""
        wins, pairs = np.zeros((2, len(drawn)))
        for fold in np.unique(fold_of):
            positives, negatives = (
                np.flatnonzero(side & (fold_of == fold)) for side in (positive, ~positive)
            )
            negatives = negatives[np.argsort(scores[negatives])]
            below, up_to = (
                np.searchsorted(scores[negatives], scores[positives], end) for end in ("left", "right")
            )
            counted = np.pad(drawn[:, negatives], ((0, 0), (1, 0))).cumsum(axis=1)
            wins += (drawn[:, positives] * (counted[:, below] + counted[:, up_to])).sum(axis=1) / 2
            pairs += drawn[:, positives].sum(axis=1) * counted[:, -1]
        with np.errstate(invalid="ignore"):
            shares: Floats = wins / pairs
        return shares

    return areas


def rate_estimate(name: str, truth: Bools, called: Bools, patients: ArrayLike, seed: int = 0) -> Estimate:
    """Estimate one of RATES from N yes-or-no calls, with its 95% bootstrap interval by patient."""
    cells = np.eye(4, dtype=int)[2 * truth + called]

    def shares(drawn: Ints) -> Floats:
        return rates_of_counts((drawn @ cells).reshape(-1, 2, 2))[name]

    counted = np.isfinite(rates_of_counts(cells.reshape(-1, 2, 2))[name])
    return bootstrap(shares, patients, len(np.unique(np.asarray(patients)[counted])), seed)


def calibration(truth: Bools, probability: Floats) -> Calibration:
    """Compare N probabilities with N true classes, in groups of about equal size. Ties stay together.

    >>> calibration(np.arange(40) >= 30, np.repeat([0.0, 0.7], 20)).error
    0.1
    """
    count = min(max(len(truth) // _LEAST_GROUP, 2), _CALIBRATION_GROUPS)
    edges = np.quantile(probability, np.arange(1, count) / count)
    group = np.unique(np.searchsorted(edges, probability), return_inverse=True)[1]
    counts = np.bincount(group)
    predicted, observed = (np.bincount(group, each) / counts for each in (probability, truth))
    error = round(float(np.average(abs(predicted - observed), weights=counts)), 9)
    return Calibration(error, counts.tolist(), predicted.tolist(), observed.tolist())


def sensitive_threshold(truth: Bools, score: Floats, sensitivity: float) -> float:
    """Return the highest threshold at which the calls `score >= threshold` have this sensitivity."""
    _, true, thresholds = roc_curve(truth, score)
    return float(thresholds[np.argmax(true >= sensitivity)]) if len(true) > 1 else math.nan


def skipped_estimate(
    truth: Bools, score: Floats, patients: ArrayLike, sensitivity: float, seed: int = 0
) -> Estimate:
    """Estimate the share of N samples that score under `sensitive_threshold`, which each draw chooses anew.

    >>> skipped_estimate(np.array([0, 0, 1, 0, 1], bool), np.arange(5.0), np.arange(5), 0.95).value
    0.4
    """
    order = np.argsort(score)
    last_of_tie = np.append(np.diff(score[order]) > 0, True)

    def shares(drawn: Ints) -> Floats:
        skipped, missed = (each[:, order].cumsum(axis=1)[:, last_of_tie] for each in (drawn, drawn * truth))
        allowed = missed <= (1 - sensitivity) * missed[:, -1:] + 1e-9
        return np.where(missed[:, -1] > 0, (skipped * allowed).max(axis=1) / skipped[:, -1], np.nan)

    return bootstrap(shares, patients, None, seed)


def beats_chance(truth: Bools, scores: Floats, called: Bools, patients: ArrayLike) -> bool:
    """Test whether N scores, and the calls made from them, separate two classes better than chance.

    Each patient's samples of one class are first averaged, so that they count as one observation. The scores
    must pass a one-sided Mann-Whitney test at CHANCE. The calls must also reach LEAST_RIGHT, because scores
    can rank well while nearly every sample gets the same call.
    """
    from scipy.stats import mannwhitneyu

    if truth.all() or not truth.any():
        return False
    patient = np.unique(np.asarray(patients), return_inverse=True)[1]
    cases, case = np.unique(2 * patient + truth, return_inverse=True)
    score, share = (np.bincount(case, each) / np.bincount(case) for each in (scores, called))
    positive = cases % 2 == 1
    ranks = mannwhitneyu(score[positive], score[~positive], alternative="greater").pvalue <= CHANCE
    return bool(ranks and (share[positive].mean() + 1 - share[~positive].mean()) / 2 >= LEAST_RIGHT)
