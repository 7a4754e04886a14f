"""The search over every set of one to four parameters, leaving one patient out (Wildeboer et al., 2017)."""

from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np

from sonograde.models.arrays import Floats, Ints
from sonograde.models.dce.classifier import VARIANCE_FLOOR, scale_of
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.models.dce.pixels import Pixels
from sonograde.models.dce.search_kernel import SET_SIZE, count_malignant
from sonograde.models.metrics import rates_of_counts

Criterion = Literal["accuracy", "npv"]
Names = tuple[str, ...]

LEAST_KNOWN = 0.8
"""A parameter is searched if, in each class, it is known in this share of the pixels that have a fit."""
MAX_GROUPS = 20
"""More patients than this are left out in this many groups, or nested searches would cost their square."""


@dataclass(frozen=True, eq=False)
class Ranking:
    sets: list[Names]
    """The smaller first."""
    counts: Ints
    """(sets, patients or their groups, 2 truths, 2 calls), each scored by classifiers made of the others."""

    def mean(self, rate: str) -> Floats:
        """Each set's rate, averaged over the patients for whom it exists; 0 if there are none."""
        rates = rates_of_counts(self.counts)[rate]
        mean: Floats = np.nansum(rates, axis=1) / np.isfinite(rates).sum(axis=1).clip(1)
        return mean

    def order(self, criterion: Criterion) -> Ints:
        """The best first. Ties go to the more accurate set, and then to the smaller."""
        return np.lexsort((-self.mean("accuracy"), -self.mean(criterion)))

    def best(self, criterion: Criterion) -> Names:
        return self.sets[int(self.order(criterion)[0])]


def all_sets(names: Names = PARAMETERS) -> list[Names]:
    return [members for size in range(1, SET_SIZE + 1) for members in combinations(names, size)]


def candidates(pixels: Pixels) -> Names:
    """The parameters that are known often enough. `grey`, for one, is unknown without a B-mode panel."""
    known, fitted = np.isfinite(pixels.of(PARAMETERS)), pixels.known(["mu"])
    usable = np.ones(len(PARAMETERS), dtype=bool)
    for own in (fitted & pixels.malignant, fitted & ~pixels.malignant):
        usable &= np.count_nonzero(known & own, axis=1) >= max(LEAST_KNOWN * own.sum(), 1)
    return tuple(name for name, kept in zip(PARAMETERS, usable, strict=True) if kept)


def rank_sets(pixels: Pixels, names: Names) -> Ranking:
    """Score all sets of `names`, with one Gaussian a class, on the pixels where all of them are known."""
    known = pixels.known(names)
    values = pixels.of(names)[:, known]
    points = values / scale_of(values)[:, None]
    points -= points.mean(axis=1, keepdims=True)
    patient = np.unique(pixels.patient[known], return_inverse=True)[1] % MAX_GROUPS
    group = 2 * patient + pixels.malignant[known]
    ends = np.cumsum(np.bincount(group, minlength=2 * patient.max() + 2))
    groups = np.split(points[:, np.argsort(group, kind="stable")], ends[:-1], axis=1)
    moments = np.array([_moments(each) for each in groups]).reshape(-1, 2, len(names) + 1, len(names) + 1)

    sets = all_sets(names)
    members = np.array([[*map(names.index, each), *[-1] * (SET_SIZE - len(each))] for each in sets])
    counts = np.zeros((len(sets), len(moments), 2, 2), dtype=np.int64)
    called = np.empty(len(sets), dtype=np.int64)
    for left_out, others in enumerate(moments.sum(axis=0) - moments):
        if others[:, 0, 0].min() < 2:
            continue
        others /= others[:, :1, :1].copy()
        means = others[:, 0, 1:].copy()
        covariances = (
            others[:, 1:, 1:] - means[:, :, None] * means[:, None] + VARIANCE_FLOOR * np.eye(len(names))
        )
        for truth in range(2):
            own = np.ascontiguousarray(groups[2 * left_out + truth], np.float32)
            count_malignant(own, means, covariances, members, called)
            counts[:, left_out, truth] = np.stack([own.shape[1] - called, called], axis=1)
    return Ranking(sets, counts)


def _moments(points: Floats) -> Floats:
    """The count, sums and sums of products in one matrix. They add up over patients."""
    with_ones = np.vstack([np.ones(points.shape[1]), points])
    return with_ones @ with_ones.T
