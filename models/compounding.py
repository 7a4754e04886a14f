"""Compounds maps of tracked planes into one volume, as freehand 3-D ultrasound does with pictures.

Each voxel takes the nearest pixel of every map whose slab it lies in, and then their mean. The gaps between
planes are never filled.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from sonograde.models.arrays import Floats, Ints

SLAB_MM = 2.0
"""The thickness of the tissue that a map stands for: about the width of the beam across its plane."""
VOXEL_SIZES_MM = (0.5, 1.0, 2.0)
"""The finest of these that fits is used. A voxel larger than the slab could miss a plane altogether."""
MAX_VOXELS = 8_000_000
"""Allows a cube of 100 mm at the finest size, and of 400 mm at the coarsest."""


@dataclass(frozen=True, eq=False)
class Volume:
    """Values on a grid whose axes are the world's."""

    values: Floats
    """(z, y, x) float32, with NaN where nothing was measured."""
    index_to_world: Floats
    """The (4, 4) matrix that takes (x index, y index, z index, 1) to the world, in mm."""


def slab_bounds(pixels: Floats, index_to_world: Floats) -> Floats | None:
    """Return the lowest and highest corner, (2, 3) in mm, of a box around a map's known pixels.

    `pixels` is (rows, columns) with NaN for unknown, and None is returned if all are. The third axis of
    `index_to_world` is the plane's normal, 1 mm long.
    """
    rows, columns = np.nonzero(np.isfinite(pixels))
    if not rows.size:
        return None
    spans = [(each.min() - 0.5, each.max() + 0.5) for each in (columns, rows)]
    corners = np.array(list(product(*spans, (-SLAB_MM / 2, SLAB_MM / 2), (1,)))) @ index_to_world[:3].T
    return np.array([corners.min(axis=0), corners.max(axis=0)])


def compound(maps: Iterable[tuple[Floats, Floats]], bounds: Sequence[Floats]) -> Volume | None:
    """Return the mean of the maps, or None if they lie too far apart for one volume.

    Each map is its pixels and its matrix, as for `slab_bounds`, and `bounds` has what that returned for
    each. The maps are taken one at a time, so they need not all be in memory.

    >>> plane = np.array([[0.2, np.nan]]), np.eye(4)
    >>> volume = compound([plane], [slab_bounds(*plane)])
    >>> round(float(np.nanmax(volume.values)), 1), float(np.isfinite(volume.values).sum() * 0.5**3)
    (0.2, 2.0)
    """
    low, high = np.min(bounds, axis=(0, 1)), np.max(bounds, axis=(0, 1))
    fitting = [size for size in VOXEL_SIZES_MM if np.prod(np.ceil((high - low) / size)) <= MAX_VOXELS]
    if not fitting:
        return None
    voxel_mm = fitting[0]
    index_to_world = np.diag([voxel_mm, voxel_mm, voxel_mm, 1.0])
    index_to_world[:3, 3] = low + voxel_mm / 2
    shape = np.ceil((high - low) / voxel_mm).astype(int)[::-1]
    total, count = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for pixels, pixel_to_world in maps:
        voxel_to_pixel = np.linalg.inv(pixel_to_world) @ index_to_world
        z, y, x = _slab_voxels(total.shape, voxel_to_pixel[2])
        places = voxel_to_pixel[:2, :3] @ (x, y, z) + voxel_to_pixel[:2, 3:]
        columns, rows = np.floor(places + 0.5).astype(int)
        inside = (rows >= 0) & (rows < pixels.shape[0]) & (columns >= 0) & (columns < pixels.shape[1])
        values = pixels[rows[inside], columns[inside]]
        voxels = z[inside], y[inside], x[inside]
        total[voxels] += np.nan_to_num(values, nan=0)
        count[voxels] += ~np.isnan(values)
    count[count == 0] = np.nan
    total /= count
    return Volume(total, index_to_world)


def _slab_voxels(shape: tuple[int, ...], plane: Floats) -> tuple[Ints, ...]:
    """Return z, y and x of the voxels in a slab. `plane` takes (x, y, z, 1) to the distance from it."""
    z, y, x = np.ogrid[: shape[0], : shape[1], : shape[2]]
    within_slice_mm = (plane[0] * x + plane[1] * y + plane[3]).astype(np.float32)
    distance_mm = within_slice_mm + (plane[2] * z).astype(np.float32)
    return np.nonzero((distance_mm >= -SLAB_MM / 2) & (distance_mm < SLAB_MM / 2))
