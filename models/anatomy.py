"""Closed triangle surfaces, such as the gland and its lesions: where they cut a plane, and what they enclose.

A point is inside a surface if a ray from it crosses the surface an odd number of times, so the triangles'
winding does not matter. A vertex that lies exactly in a plane counts as above it. Each triangle is then cut
on two edges or on none, and the cuts of a closed surface always join into loops.
"""

from dataclasses import dataclass, field

import numpy as np

from sonograde.models.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Surface:
    """A closed surface of triangles."""

    vertices_mm: Floats = field(repr=False)
    """(vertices, 3)."""
    triangles: Ints = field(repr=False)
    """(triangles, 3): each one's corners, as rows of `vertices_mm`."""

    def transformed(self, matrix: Floats) -> "Surface":
        """Return the surface after a (4, 4) affine transform."""
        return Surface(self.vertices_mm @ matrix[:3, :3].T + matrix[:3, 3], self.triangles)


def is_closed(surface: Surface) -> bool:
    """Whether the surface has no holes and is wound one way: each edge is run as often forwards as back."""
    starts = surface.triangles.astype(np.int64)
    stops, count = np.roll(starts, -1, axis=1), len(surface.vertices_mm)
    return np.array_equal(np.sort(starts * count + stops, None), np.sort(stops * count + starts, None))


def volume_mm3(surface: Surface) -> float:
    """Return the volume that a closed surface encloses."""
    return abs(float(_tetrahedra(surface)[0].sum()))


def centroid_mm(surface: Surface) -> Floats:
    """Return the (3,) centre of the volume that a closed surface encloses."""
    volumes, centres = _tetrahedra(surface)
    centre: Floats = volumes @ centres / volumes.sum()
    return centre


def surface_of_mask(mask: Bools, index_to_world: Floats) -> Surface:
    """Return the surface around the true voxels of a 3-D mask, by surface nets (Gibson, MICCAI 1998).

    Each face between a true and a false voxel gives two triangles, and each corner is then moved to the mean
    centre of the faces that meet there. `index_to_world` is (4, 4), and takes the mask's own indices to the
    world.
    """
    padded = np.pad(mask, 1).astype(np.int8)
    corners, centres = [], []
    for axis, (along, across, up) in enumerate(np.roll(np.eye(3, dtype=int), -n, axis=0) for n in range(3)):
        steps = np.diff(padded, axis=axis)
        before = np.argwhere(steps)  # the padded index of the voxel before each face
        # A corner has the index of the voxel that lies half a step before it on every axis.
        square = before[:, None] - np.array([across + up, up, 0 * up, across])
        enters = steps[tuple(before.T)] > 0
        corners.append(np.where(enters[:, None, None], square[:, ::-1], square))
        centres.append(before + along / 2 - 1)
    numbers = np.ravel_multi_index(tuple(np.concatenate(corners).reshape(-1, 3).T), padded.shape)
    _, squares, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    sums = [np.bincount(squares, np.repeat(values, 4)) for values in np.concatenate(centres).T]
    triangles = squares.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    return Surface(np.column_stack(sums) / counts[:, None], triangles).transformed(index_to_world)


def outlines(surface: Surface, plane_to_world: Floats) -> list[Floats]:
    """Return the closed loops in which a plane cuts the surface.

    `plane_to_world` is (4, 4), and the plane is its z = 0. Each loop is (points, 3) in the world, and its
    last point joins its first.
    """
    ends, edges = _section(surface, np.linalg.inv(plane_to_world))
    # Two ends lie on each edge that is cut. End e belongs to segment e // 2, whose other end is e ^ 1.
    order = np.argsort(edges.ravel(), kind="stable")
    partner = np.empty_like(order)
    partner[order[0::2]], partner[order[1::2]] = order[1::2], order[0::2]
    following, unvisited = (partner ^ 1).tolist(), [True] * len(ends)
    points = ends.reshape(-1, 2) @ plane_to_world[:3, :2].T + plane_to_world[:3, 3]
    loops: list[Floats] = []
    for segment in range(len(ends)):
        loop, end = [], 2 * segment
        while unvisited[end >> 1]:
            unvisited[end >> 1] = False
            loop.append(end)
            end = following[end]
        if len(loop) > 2:
            loops.append(points[loop])
    return loops


def inside_pixels(surface: Surface, index_to_world: Floats, shape: tuple[int, ...]) -> Bools:
    """Return which pixels of a map, or voxels of a volume, have their centres inside the surface.

    `shape` is (rows, columns) or (slices, rows, columns). `index_to_world` is (4, 4), and takes
    (column, row, slice, 1) to the world.
    """
    world_to_index = np.linalg.inv(index_to_world)
    rows, columns = shape[-2:]
    inside = np.zeros((shape[0] if len(shape) == 3 else 1, rows, columns), bool)
    for level, pixels in enumerate(inside):
        ends, _ = _section(surface, world_to_index, level)
        row, x = _row_crossings(ends, rows)
        first_column = np.ceil(x).clip(0, columns).astype(int)
        crossings = np.bincount(row * (columns + 1) + first_column, minlength=rows * (columns + 1))
        pixels[:] = crossings.reshape(rows, -1)[:, :-1].cumsum(axis=1) & 1
    return inside.reshape(shape)


def _tetrahedra(surface: Surface) -> tuple[Floats, Floats]:
    """Return the signed volume and the centre of each triangle's tetrahedron with the first vertex."""
    apex = surface.vertices_mm[0].astype(float)
    first, second, third = (surface.vertices_mm - apex)[surface.triangles.T]
    return np.einsum("ij,ij->i", first, np.cross(second, third)) / 6, apex + (first + second + third) / 4


def _section(surface: Surface, world_to_plane: Floats, level: float = 0.0) -> tuple[Floats, Ints]:
    """Cut the surface at z = `level` of the plane's coordinates.

    Returns the segments' ends, (segments, 2, 2) in the plane, and a number for the edge that each end lies
    on, (segments, 2).
    """
    vertices, triangles = surface.vertices_mm, surface.triangles
    heights = vertices @ world_to_plane[2, :3] + (world_to_plane[2, 3] - level)
    above = (heights >= 0).take(triangles)
    cut = np.flatnonzero((above[:, 0] != above[:, 1]) | (above[:, 1] != above[:, 2]))
    corners, above = triangles[cut].astype(np.int64), above[cut]
    crosses = above != np.roll(above, -1, axis=1)
    starts, stops = corners[crosses], np.roll(corners, -1, axis=1)[crosses]
    # Both triangles on an edge must find the very same point, so an edge is always walked the same way.
    first, second = np.minimum(starts, stops), np.maximum(starts, stops)
    share = heights[first] / (heights[first] - heights[second])
    points = vertices[first] + share[:, None] * (vertices[second] - vertices[first])
    in_plane = points @ world_to_plane[:2, :3].T + world_to_plane[:2, 3]
    return in_plane.reshape(-1, 2, 2), (first * len(vertices) + second).reshape(-1, 2)


def _row_crossings(ends: Floats, rows: int) -> tuple[Ints, Floats]:
    """Return the row and the x of every place where a segment crosses one of the rows y = 0, 1, 2, ...."""
    low, high = np.ceil(np.sort(ends[:, :, 1], axis=1)).clip(0, rows).astype(int).T
    segment = np.repeat(np.arange(len(ends)), high - low)
    row = np.arange(len(segment)) - np.repeat(np.cumsum(high - low) - high, high - low)
    (x0, y0), (x1, y1) = ends[segment].transpose(1, 2, 0)
    return row, x0 + (row - y0) * (x1 - x0) / (y1 - y0)
