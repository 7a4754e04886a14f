"""Searches every set of one to four parameters, leaving one patient out at a time (Wildeboer et al., 2017).

With one Gaussian a class, a set's classifier is a block of each class's covariance, and its log likelihood
ratio is a quadratic in at most four values. So no set is ever fitted: its blocks are inverted, and a kernel
counts the quadratic's sign in a loop that vectorises. Smaller sets are padded to four with zero terms.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
from numpy import float32 as f32

from sonograde.models.arrays import Floats, Ints
from sonograde.models.dce.classifier import VARIANCE_FLOOR, scale_of
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.models.dce.pixels import Pixels
from sonograde.models.kernels.compilation import kernel
from sonograde.models.metrics import rates_of_counts

Criterion = Literal["accuracy", "npv"]
Names = tuple[str, ...]

SET_SIZE = 4
"""The largest set of parameters that is searched, as in the paper."""
LEAST_KNOWN = 0.8
"""A parameter is searched if, in each class, it is known in this share of the pixels that have a fit."""
MAX_GROUPS = 20
"""More patients than this are left out in this many groups, or nested searches would cost their square."""


@dataclass(frozen=True, eq=False)
class Ranking:
    """The held-out results of every set of parameters."""

    sets: list[Names]
    """The sets, with the smaller ones first."""
    counts: Ints
    """(sets, patients or their groups, 2 truths, 2 calls), each scored by classifiers made of the others."""

    def mean(self, rate: str) -> Floats:
        """Return each set's rate, averaged over the patients for whom it exists, or 0 if there are none."""
        rates = rates_of_counts(self.counts)[rate]
        mean: Floats = np.nansum(rates, axis=1) / np.isfinite(rates).sum(axis=1).clip(1)
        return mean

    def order(self, criterion: Criterion) -> Ints:
        """Return the sets' positions from best to worst. Ties go to the more accurate, and then to the
        smaller."""
        return np.lexsort((-self.mean("accuracy"), -self.mean(criterion)))

    def best(self, criterion: Criterion) -> Names:
        """Return the set that comes first by this criterion."""
        return self.sets[int(self.order(criterion)[0])]


def all_sets(names: Names = PARAMETERS) -> list[Names]:
    """Return every set of one to four of these parameters.

    >>> len(all_sets())
    1470
    """
    return [members for size in range(1, SET_SIZE + 1) for members in combinations(names, size)]


def candidates(pixels: Pixels) -> Names:
    """Return the parameters that are known often enough. `grey`, for one, is unknown without a B-mode
    panel."""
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
            _count_malignant(own, means, covariances, members, called)
            counts[:, left_out, truth] = np.stack([own.shape[1] - called, called], axis=1)
    return Ranking(sets, counts)


def _moments(points: Floats) -> Floats:
    """Return the count, the sums and the sums of products in one matrix, which adds up over patients."""
    with_ones = np.vstack([np.ones(points.shape[1]), points])
    return with_ones @ with_ones.T


@kernel
def _invert(matrix: Floats, size: int) -> float:
    """Invert the leading positive definite block in place (Gauss-Jordan); returns its log determinant."""
    determinant = 1.0
    for k in range(size):
        pivot = matrix[k, k]
        determinant *= pivot
        matrix[k, k] = 1.0
        for column in range(size):
            matrix[k, column] /= pivot
        for row in range(size):
            if row != k:
                factor = matrix[row, k]
                matrix[row, k] = 0.0
                for column in range(size):
                    matrix[row, column] -= factor * matrix[k, column]
    return float(np.log(determinant))


@kernel
def _count_malignant(values: Floats, means: Floats, covariances: Floats, sets: Ints, out: Ints) -> None:
    """Fill `out` with how many of the pixels each set calls malignant.

    `values` is (parameters, N) float32, centred. `means` is (2, parameters) and `covariances` is
    (2, parameters, parameters), benign first. `sets` is (sets, SET_SIZE) of parameters, padded with -1.
    """
    block, q, linear = np.empty((SET_SIZE, SET_SIZE)), np.empty((SET_SIZE, SET_SIZE)), np.empty(SET_SIZE)
    for which in range(len(sets)):
        members, size, constant = sets[which], 0, 0.0
        for i in range(SET_SIZE):
            size += members[i] >= 0
            linear[i] = 0.0
            for j in range(SET_SIZE):
                q[i, j] = 0.0
        # Twice the log likelihood ratio is the benign class's squared distance and log determinant,
        # less the malignant class's.
        for own in range(2):
            sign = 1 - 2 * own
            for i in range(size):
                for j in range(size):
                    block[i, j] = covariances[own, members[i], members[j]]
            constant += sign * _invert(block, size)
            for i in range(size):
                for j in range(size):
                    term = sign * block[i, j]
                    q[min(i, j), max(i, j)] += term
                    linear[i] -= 2 * term * means[own, members[j]]
                    constant += term * means[own, members[i]] * means[own, members[j]]
        ws, xs, ys, zs = values[members[0]], values[members[1]], values[members[2]], values[members[3]]
        ww, wx, wy, wz, w1 = f32(q[0, 0]), f32(q[0, 1]), f32(q[0, 2]), f32(q[0, 3]), f32(linear[0])
        xx, xy, xz, x1 = f32(q[1, 1]), f32(q[1, 2]), f32(q[1, 3]), f32(linear[1])
        yy, yz, y1, zz, z1 = f32(q[2, 2]), f32(q[2, 3]), f32(linear[2]), f32(q[3, 3]), f32(linear[3])
        limit, called = f32(-constant), 0
        for n in range(len(ws)):
            w, x, y, z = ws[n], xs[n], ys[n], zs[n]
            ratio = w * (w1 + ww * w + wx * x + wy * y + wz * z) + x * (x1 + xx * x + xy * y + xz * z)
            called += ratio + y * (y1 + yy * y + yz * z) + z * (z1 + zz * z) > limit
        out[which] = called
