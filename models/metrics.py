"""How good a classifier is. Whatever is resampled or split, is resampled or split by patient.

A figure that the data cannot give, such as the AUC of one class, is NaN.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sonograde.models.arrays import Bools, Floats, Ints

RATES = ("accuracy", "sensitivity", "specificity", "ppv", "npv")
_DRAWS = 1000
CHANCE, LEAST_RIGHT = 0.05, 0.6
"""A distinction is shown if luck would give it this seldom, and this share of the calls is right."""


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


def roc_curve(truth: ArrayLike, score: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """False and true positive rates of `score >= threshold`, and the thresholds, from infinity down."""
    scores = np.asarray(score, dtype=float)
    order = np.argsort(-scores)
    ranked, positive = scores[order], np.asarray(truth, dtype=bool)[order]
    last_of_tie = np.flatnonzero(np.diff(ranked, append=-np.inf))
    false, true = (np.append(0, np.cumsum(own)[last_of_tie]) for own in (~positive, positive))
    return false / (false[-1] or np.nan), true / (true[-1] or np.nan), np.append(np.inf, ranked[last_of_tie])


def auc(truth: ArrayLike, score: ArrayLike) -> float:
    false, true, _ = roc_curve(truth, score)
    return min(float(np.trapezoid(true, false)), 1.0) if len(true) > 1 else math.nan


def confusion(truth: ArrayLike, called: ArrayLike, labels: Sequence[object]) -> Ints:
    """Counts, with a row for each true label and a column for each called one."""
    truths, calls = np.asarray(truth), np.asarray(called)
    return np.array([[np.sum((truths == row) & (calls == column)) for column in labels] for row in labels])


def rates(truth: ArrayLike, called: ArrayLike) -> dict[str, float]:
    """Each of RATES, for yes-or-no calls."""
    counts = np.bincount(2 * np.asarray(truth, dtype=int) + np.asarray(called, dtype=int), minlength=4)
    return {name: float(rate) for name, rate in rates_of_counts(counts.reshape(2, 2)).items()}


def rates_of_counts(counts: Ints) -> dict[str, Floats]:
    """Each of RATES, from confusion matrices of shape (..., 2 truths, 2 calls) with the positives last."""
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
    given = np.asarray(values, dtype=float)
    known = given[np.isfinite(given)]
    mean = float(known.mean()) if len(known) else math.nan
    return Spread(mean, float(known.std(ddof=1)) if len(known) > 1 else math.nan, len(known))


def bootstrap(statistic: Callable[[Ints], Floats], patients: ArrayLike, trials: int, seed: int) -> Estimate:
    """A figure with the percentile interval from drawing whole patients again.

    `statistic` takes how often each row is drawn, (draws, rows), and gives a share for each draw. If that
    is 0 or 1 no draw can differ, so the interval is Clopper and Pearson's for so many independent `trials`.
    """
    names, patient = np.unique(np.asarray(patients), return_inverse=True)
    value = float(statistic(np.ones((1, len(patient)), int))[0])
    if len(names) < 2 or not math.isfinite(value):
        return Estimate(value, math.nan, math.nan)
    if value in (0, 1):
        least = 0.025 ** (1 / trials)
        return Estimate(value, least, 1.0) if value else Estimate(value, 0.0, 1 - least)
    draws = np.random.default_rng(seed).multinomial(len(names), np.full(len(names), 1 / len(names)), _DRAWS)
    low, high = np.nanpercentile(statistic(draws[:, patient]), [2.5, 97.5])
    return Estimate(value, float(low), float(high))


def auc_estimate(truth: ArrayLike, score: ArrayLike, patients: ArrayLike, seed: int = 0) -> Estimate:
    positive, scores = np.asarray(truth, dtype=bool), np.asarray(score, dtype=float)
    negatives = np.flatnonzero(~positive)[np.argsort(scores[~positive])]
    below, up_to = (np.searchsorted(scores[negatives], scores[positive], side) for side in ("left", "right"))

    def areas(drawn: Ints) -> Floats:
        """The share of pairs in which the positive scores higher. A tie counts half."""
        counted = np.pad(drawn[:, negatives], ((0, 0), (1, 0))).cumsum(axis=1)
        wins = (drawn[:, positive] * (counted[:, below] + counted[:, up_to])).sum(axis=1) / 2
        with np.errstate(invalid="ignore"):
            shares: Floats = wins / (drawn[:, positive].sum(axis=1) * counted[:, -1])
        return shares

    pairs = min(len(np.unique(np.asarray(patients)[side])) for side in (positive, ~positive))
    return bootstrap(areas, patients, pairs, seed)


def rate_estimate(name: str, truth: Bools, called: Bools, patients: ArrayLike, seed: int = 0) -> Estimate:
    """One of RATES."""
    cells = np.eye(4, dtype=int)[2 * truth + called]

    def shares(drawn: Ints) -> Floats:
        return rates_of_counts((drawn @ cells).reshape(-1, 2, 2))[name]

    counted = np.isfinite(rates_of_counts(cells.reshape(-1, 2, 2))[name])
    return bootstrap(shares, patients, len(np.unique(np.asarray(patients)[counted])), seed)


def patient_folds(patients: ArrayLike, strata: ArrayLike, count: int, seed: int = 0) -> Ints:
    """A fold for each row. A patient's rows share one, and patients are dealt out by their highest stratum.

    With fewer patients than `count`, the last folds are empty.
    """
    names, patient = np.unique(np.asarray(patients), return_inverse=True)
    highest = np.zeros(len(names), dtype=int)
    np.maximum.at(highest, patient, np.unique(np.asarray(strata), return_inverse=True)[1])
    fold = np.empty(len(names), dtype=int)
    fold[np.lexsort((np.random.default_rng(seed).random(len(names)), highest))] = (
        np.arange(len(names)) % count
    )
    return fold[patient]


def beats_chance(truth: Bools, scores: Floats, called: Bools, patients: ArrayLike) -> bool:
    """By the means of each patient's rows of one class, which are alike and would pass for more evidence.

    The calls count too: scores can rank well while nearly everything gets the same call.
    """
    from scipy.stats import mannwhitneyu  # slow to import

    if truth.all() or not truth.any():
        return False
    patient = np.unique(np.asarray(patients), return_inverse=True)[1]
    cases, case = np.unique(2 * patient + truth, return_inverse=True)
    score, share = (np.bincount(case, each) / np.bincount(case) for each in (scores, called))
    positive = cases % 2 == 1
    ranks = mannwhitneyu(score[positive], score[~positive], alternative="greater").pvalue <= CHANCE
    return bool(ranks and (share[positive].mean() + 1 - share[~positive].mean()) / 2 >= LEAST_RIGHT)
