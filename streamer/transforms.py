"""4 × 4 transforms in millimetres."""

import math

import numpy as np
from numpy.typing import ArrayLike

from sonograde.models.arrays import Floats


def is_affine(matrix: Floats) -> bool:
    """Whether a (4, 4) matrix is finite and invertible, with a last row of (0, 0, 0, 1)."""
    return bool(
        np.abs(matrix).max() < 1e6
        and np.abs(matrix[3] - (0, 0, 0, 1)).max() < 1e-4
        and abs(np.linalg.det(matrix[:3, :3])) > 1e-6
    )


def is_rigid(matrix: Floats) -> bool:
    """Whether a (4, 4) matrix keeps lengths, to the rounding of one that was typed in. A mirror passes."""
    axes = matrix[:3, :3]
    return is_affine(matrix) and bool(np.abs(axes.T @ axes - np.eye(3)).max() < 0.01)


def spacing_of(index_to_world: Floats | None) -> tuple[float, float] | None:
    """Return the steps from column to column and from row to row, if an image's matrix has usable ones."""
    if index_to_world is None:
        return None
    across, down, *_ = index_to_world.T.tolist()
    steps = math.hypot(*across), math.hypot(*down)
    return steps if across[3] == down[3] == 0 and all(0 < step < math.inf for step in steps) else None


def apply(matrix: Floats, points: ArrayLike) -> Floats:
    """Transform points of shape (..., 3)."""
    moved: Floats = np.asarray(points, dtype=float) @ matrix[:3, :3].T + matrix[:3, 3]
    return moved


def to_plane(plane_to_world: Floats, points: ArrayLike) -> Floats:
    """Return world points of shape (..., 3) as x and y in the image plane, and signed distance from it."""
    return apply(np.linalg.inv(plane_to_world), points)


def grid_to_plane(first_mm: tuple[float, float], step_mm: tuple[float, float]) -> Floats:
    """Return the matrix from (column, row, 0, 1) to the image plane, given the centre of the first pixel."""
    matrix = np.diag([*step_mm, 1.0, 1.0])
    matrix[:2, 3] = first_mm
    return matrix
