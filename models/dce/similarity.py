"""Each pixel's mean correlation with the pixels in a ring around it.

Once curves are centred and scaled to unit length, a correlation is a dot product, and the mean over a
ring is one dot product with the ring's mean curve. Each row of a ring is one or two runs of pixels, so
that mean is a few differences of running sums along the rows, whatever the ring's size.

Speckle lowers the correlation of distant pixels and raises that of close ones, by amounts that grow with
its size and so with depth. Given two measurements of each curve that share no speckle, only products of
one with the other are used, and speckle of any size drops out of every sum. One level of it is then put
back for the whole plane.
"""

from functools import cache

import numpy as np
from numpy import float32 as f32

from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.dce.parameters import RING_MM
from sonograde.models.kernel import kernel

_LEAST_OF_RING = 0.25


def ring_mask(step_mm: tuple[float, float]) -> Bools:
    """The ring about the middle of the array, for pixels that are `step_mm` (down, across) apart."""
    down, across = (
        np.arange(-(reach := int(RING_MM[1] / step + 1e-6)), reach + 1) * step for step in step_mm
    )
    distance = np.hypot(down[:, None], across)
    ring: Bools = (distance >= RING_MM[0] - 1e-6) & (distance <= RING_MM[1] + 1e-6)
    return ring


def ring_similarity(
    curves: Floats, step_mm: tuple[float, float], twins: Floats | None = None, speckle: float = 0.0
) -> Floats:
    """(rows, columns) float32 from curves (rows, columns, T), and from their second measurement if any.

    `speckle` is a variance that is added to every curve's. NaN where the curve is flat or holds a NaN,
    or where under a quarter of its ring is known.
    """
    first = np.ascontiguousarray(curves, np.float32)
    second = first if twins is None else np.ascontiguousarray(twins, np.float32)
    runs = _runs(step_mm)
    least = max(_LEAST_OF_RING * (runs[:, 2] - runs[:, 1]).sum(), 1.0)
    return _ring_similarity(first, second, twins is not None, speckle, runs, least)


@cache
def _runs(step_mm: tuple[float, float]) -> Ints:
    """(runs, 3): the row, first column and column after the last, from the ring's centre."""
    ring = ring_mask(step_mm)
    rows, edges = np.nonzero(np.diff(ring, axis=1, prepend=False, append=False))
    centre = np.array(ring.shape) // 2
    return np.column_stack([rows[::2] - centre[0], edges[::2] - centre[1], edges[1::2] - centre[1]])


@kernel
def _ring_similarity(
    first: Floats, second: Floats, paired: bool, speckle: float, runs: Ints, least: float
) -> Floats:
    rows, columns, length = first.shape
    reach = np.abs(runs[:, 0]).max()
    kept = 2 * reach + 1
    # A pixel's vector is its curve, its twin, and a 1 that counts it. Only the rows in reach are held.
    used = 2 * length if paired else length
    width = (used + 8) // 8 * 8
    vectors = np.zeros((kept, columns, width), np.float32)
    sums = np.zeros((kept, (columns + 1 + 2 * np.abs(runs[:, 1:]).max()) * width), np.float32)
    margin = (sums.shape[1] // width - columns - 1) // 2
    ring = np.empty(columns * width, np.float32)
    similarity = np.full((rows, columns), np.nan, np.float32)
    for newest in range(rows + reach):
        if newest < rows:
            for column in range(columns):
                _normalise(
                    first[newest, column],
                    second[newest, column],
                    used,
                    speckle,
                    vectors[newest % kept, column],
                )
            _run_along(vectors[newest % kept].ravel(), width, margin, sums[newest % kept])
        row = newest - reach
        if row < 0:
            continue
        ring[:] = 0
        for run in runs:
            if 0 <= row + run[0] < rows:
                line = sums[(row + run[0]) % kept]
                before, through = line[(margin + run[1]) * width :], line[(margin + run[2]) * width :]
                for i in range(len(ring)):
                    ring[i] += through[i] - before[i]
        for column in range(columns):
            own, around = vectors[row % kept, column], ring[column * width :]
            if own[used] and around[used] >= least:
                total = _dot(own, around[used - length :], length)
                if paired:
                    total = (total + _dot(own[length:], around, length)) / 2
                similarity[row, column] = min(max(total / around[used], -1.0), 1.0)
    return similarity


@kernel
def _normalise(curve: Floats, twin: Floats, used: int, speckle: float, vector: Floats) -> None:
    length = len(curve)
    mean = twin_mean = shared = f32(0)
    for i in range(length):
        mean += curve[i]
        twin_mean += twin[i]
    mean, twin_mean = mean / f32(length), twin_mean / f32(length)
    for i in range(length):
        shared += (curve[i] - mean) * (twin[i] - twin_mean)
    if not shared > f32(1e-10) * length * abs(mean * twin_mean):
        vector[:] = 0
        return
    scale = f32(1) / np.sqrt(shared + f32(speckle * length))
    for i in range(length):
        vector[i] = (curve[i] - mean) * scale
    rest = vector[length:used]
    for i in range(len(rest)):
        rest[i] = (twin[i] - twin_mean) * scale
    vector[used] = 1


@kernel
def _run_along(vectors: Floats, width: int, margin: int, sums: Floats) -> None:
    """Running sums of a row's vectors, held level for `margin` pixels beyond each end."""
    earlier, later = sums[margin * width :], sums[(margin + 1) * width :]
    for start in range(0, len(later), width):
        a, b, new = earlier[start:], later[start:], vectors[start : start + width]
        for i in range(len(new)):
            b[i] = a[i] + new[i]
        for i in range(width - len(new)):
            b[i] = a[i]


@kernel
def _dot(a: Floats, b: Floats, count: int) -> float:
    total = f32(0)
    for i in range(count):
        total += a[i] * b[i]
    return float(total)
