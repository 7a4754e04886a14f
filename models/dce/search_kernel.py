"""The kernel that scores every set of parameters on one patient.

With one Gaussian a class, a set's classifier is a block of each class's covariance, and its log likelihood
ratio is a quadratic in at most four values. So no set is ever fitted: its blocks are inverted, and the
quadratic's sign is counted in a loop that vectorises. Smaller sets are padded to four with zero terms.
"""

import numpy as np

from sonograde.models.arrays import Floats, Ints
from sonograde.models.kernels.compilation import kernel

SET_SIZE = 4
f32 = np.float32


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
def count_malignant(values: Floats, means: Floats, covariances: Floats, sets: Ints, out: Ints) -> None:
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
