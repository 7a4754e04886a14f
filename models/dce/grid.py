"""Averages a picture into a grid of cells, and filters that grid. NaN marks a cell that is left out.

These functions run for every frame or bin, where scipy's filters would take many times as long. Each checks
and allocates its arrays, and leaves only plain loops to its kernel, since those are what compiles quickly.
"""

import math

import numpy as np
from numpy import float32 as f32
from numpy import uint8 as u8
from numpy import uint64 as u64
from numpy.typing import ArrayLike

from sonograde.models.arrays import Array, Bools, Floats
from sonograde.models.kernels.compilation import kernel

_BLOCK_CELLS = 8
"""The side of a block, which is about 4 mm: large enough for its speckle to average out."""


def luma(pixels: Array, box: tuple[int, int, int, int]) -> Array:
    """Return the uint8 ITU-R BT.601 luma of a box (left, top, right, bottom) of a uint8 RGB picture."""
    left, top, right, bottom = box
    inside = 0 <= left < right <= pixels.shape[1] and 0 <= top < bottom <= len(pixels)
    if pixels.shape[2:] != (3,) or not inside:
        raise ValueError(f"The box {box} does not lie in a colour picture of {pixels.shape}.")
    grey = np.empty((bottom - top, right - left), np.uint8)
    _luma(_read_only_line(pixels[top:bottom]), 3 * pixels.shape[1], 3 * left, grey)
    return grey


@kernel
def _luma(colours: Array, width: int, first: int, grey: Array) -> None:
    for row in range(grey.shape[0]):
        line = colours[row * width + first :]
        for i in range(grey.shape[1]):
            grey[row, i] = (77 * line[3 * i] + 150 * line[3 * i + 1] + 29 * line[3 * i + 2] + 128) >> 8


def cell_means(picture: Array, down: int, across: int) -> Floats:
    """Return the float32 means of a uint8 picture over whole cells of `down` by `across` pixels."""
    rows, columns = picture.shape
    cells = np.empty((rows // down, columns // across), np.float32)
    sums = np.zeros((2, columns + across), np.uint16 if down * across * 255 < 1 << 16 else np.uint32)
    _cell_means(_read_only_line(picture), columns, down, across, sums[0], sums[1], cells)
    return cells


@kernel
def _cell_means(
    pixels: Array, width: int, down: int, across: int, tall: Array, wide: Array, cells: Floats
) -> None:
    """Sum down every column of a row of cells, and then across from every pixel, so that both vectorise."""
    scale = f32(1 / (down * across))
    for row in range(cells.shape[0]):
        for i in range(u64(width)):
            tall[i] = wide[i] = 0
        for line in range(row * down, (row + 1) * down):
            for i in range(u64(width)):
                tall[i] += pixels[u64(line * width) + i]
        for step in range(u64(across)):
            for i in range(u64(width)):
                wide[i] += tall[i + step]
        for i in range(u64(cells.shape[1])):
            cells[row, i] = f32(wide[i * u64(across)]) * scale


def block_means(cells: Floats) -> Floats:
    """Return the means of float32 (rows, columns) cells over whole squares of about 4 mm, as (blocks,)."""
    down, across = min(_BLOCK_CELLS, cells.shape[0]), min(_BLOCK_CELLS, cells.shape[1])
    rows, columns = cells.shape[0] // down, cells.shape[1] // across
    bands = np.ones(down, np.float32) @ cells[: rows * down, : columns * across].reshape(rows, down, -1)
    means: Floats = bands.reshape(-1, across) @ np.full(across, 1 / (down * across), np.float32)
    return means


def count_changes(counts: Array, held: Array, picture: Array, least: int, most: int) -> tuple[Array, bool]:
    """Return each pixel's new count of changes, up to `most`, and whether any count has grown.

    All arrays are uint8 (rows, columns). A pixel has changed when it differs from its level in `held` by at
    least `least`. That level is then replaced, in place, so `held` must be contiguous.
    """
    _check_alike(counts, held, picture)
    more = np.empty(counts.shape, np.uint8)
    grown = _count_changes(counts.ravel(), held.ravel(), _read_only_line(picture), least, most, more.ravel())
    return more, grown


@kernel
def _count_changes(counts: Array, held: Array, pixels: Array, least: int, most: int, more: Array) -> bool:
    limit, top, grown = u8(least), u8(most), u8(0)
    for i in range(len(pixels)):
        level, before, count = pixels[i], held[i], counts[i]
        changed = u8(max(level, before) - min(level, before)) >= limit
        grows = u8(changed & (count < top))
        more[i], held[i], grown = u8(count + grows), level if changed else before, u8(grown | grows)
    return bool(grown)


def frame_difference(cells: Floats, before: Floats) -> tuple[int, float, float, int]:
    """Compare two float32 (rows, columns) frames.

    Returns how many cells changed, the sum of the changes, the sum of their absolute values, and how many
    cells changed in the opposite direction to the next cell.
    """
    _check_alike(cells, before)
    return _frame_difference(cells.ravel(), before.ravel())


@kernel
def _frame_difference(now: Floats, then: Floats) -> tuple[int, float, float, int]:
    changed = total = size = opposed = f32(0)
    for i in range(u64(len(now) - 1)):
        step = now[i] - then[i]
        changed += f32(step != 0)
        total += step
        size += abs(step)
        opposed += f32(step * (now[i + u64(1)] - then[i + u64(1)]) < 0)
    return int(changed), float(total), float(size), int(opposed)


def gaussian(sigma: float) -> Floats:
    """Return the float32 taps, which sum to 1, of a Gaussian whose σ is in samples."""
    reach = math.floor(2.4 * sigma + 0.6)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / max(sigma, 1e-3)) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


def blur(cells: Floats, down: Floats, across: Floats) -> Floats:
    """Filter float32 (..., rows, columns) cells with an odd number of float32 taps along each axis.

    Each result is a weighted mean of the known cells only (normalised convolution), so that nothing leaks in
    from those that are NaN or beyond the edge.
    """
    blurred = np.empty(cells.shape, np.float32)
    width = 2 * ((cells.shape[-1] + len(across) + 15) // 16 * 16)
    _blur(_as_stack(cells), down, across, np.zeros((len(down), width), np.float32), _as_stack(blurred))
    return blurred


@kernel
def _blur(grids: Floats, down: Floats, across: Floats, lines: Floats, blurred: Floats) -> None:
    """`lines` holds the rows in reach. Each has a row's levels and then its weights, padded with zeros, so
    that one loop without a tail filters both."""
    count, rows, columns = grids.shape
    above, beside = len(down) // 2, u64(len(across) // 2)
    width, half = u64(lines.shape[1]), u64(lines.shape[1] // 2)
    tall, wide = np.zeros(lines.shape[1] + len(across), np.float32), np.zeros(lines.shape[1], np.float32)
    for grid in range(u64(count)):
        for row in range(-above, rows):
            if row + above < rows:
                newest, held = u64(row + above), u64(row + above) % u64(len(down))
                for i in range(u64(columns)):
                    level = grids[grid, newest, i]
                    lines[held, beside + i] = level if level == level else f32(0)
                for i in range(u64(columns)):
                    lines[held, half + beside + i] = f32(grids[grid, newest, i] == grids[grid, newest, i])
            if row < 0:
                continue
            for i in range(width):
                tall[i] = wide[i] = 0
            for other in range(max(row - above, 0), min(row + above + 1, rows)):
                tap, held = down[other - row + above], u64(other) % u64(len(down))
                for i in range(width):
                    tall[i] += tap * lines[held, i]
            for step in range(u64(len(across))):
                tap = across[step]
                for i in range(width):
                    wide[i] += tap * tall[i + step]
            for i in range(u64(columns)):
                level, mean = grids[grid, u64(row), i], wide[i] / wide[half + i]
                blurred[grid, u64(row), i] = mean if level == level else level


def shifted(cells: Floats, offsets: ArrayLike, shape: tuple[int, ...] | None = None) -> Floats:
    """Return what lies an offset away from each of float32 (..., rows, columns) cells, interpolated.

    `offsets` is (..., 2), down and across in cells. The result is NaN beyond the edge, and for an offset of
    NaN. `shape` gives it other rows and columns.
    """
    steps = np.array(offsets, np.float64, order="C")
    if steps.shape != (*cells.shape[:-2], 2):
        raise ValueError(f"Cells of shape {cells.shape} cannot be shifted by offsets of {steps.shape}.")
    moved = np.full(cells.shape[:-2] + (shape or cells.shape[-2:]), np.nan, np.float32)
    _shift(_as_stack(cells), steps.reshape(-1, 2), _as_stack(moved))
    return moved


@kernel
def _shift(grids: Floats, offsets: Floats, moved: Floats) -> None:
    count, rows, columns = grids.shape
    for grid in range(u64(count)):
        down, across = offsets[grid, 0], offsets[grid, 1]
        if not (-moved.shape[1] < down < rows and -moved.shape[2] < across < columns):
            continue
        top, bottom, left, right = math.floor(down), math.ceil(down), math.floor(across), math.ceil(across)
        lower, later = f32(down - top), f32(across - left)
        first, last = max(0, -left), min(moved.shape[2], columns - right)
        for row in range(max(0, -top), min(moved.shape[1], rows - bottom)):
            for i in range(first, last):
                a, b = grids[grid, u64(row + top), u64(i + left)], grids[grid, u64(row + top), u64(i + right)]
                c = grids[grid, u64(row + bottom), u64(i + left)]
                d = grids[grid, u64(row + bottom), u64(i + right)]
                upper = a + later * (b - a)
                moved[grid, u64(row), u64(i)] = upper + lower * (c + later * (d - c) - upper)


def masked(cells: Floats, kept: Bools) -> Floats:
    """Return a float32 copy of the cells, with NaN for those that are not kept."""
    _check_alike(cells, kept)
    some = np.full(cells.shape, np.nan, np.float32)
    np.copyto(some, cells, where=kept)
    return some


def known_mean(values: Floats, axis: int) -> Floats:
    """Return the float64 mean along an axis of the values that are not NaN, or NaN where there are none."""
    known = ~np.isnan(values)
    counts = known.sum(axis=axis, dtype=np.int32)
    mean: Floats = values.sum(axis=axis, where=known) / np.where(counts, counts, np.nan)
    return mean


def _as_stack(cells: Floats) -> Floats:
    """Return (..., rows, columns) cells as contiguous (grids, rows, columns): a view, if they are so."""
    return np.ascontiguousarray(cells).reshape(math.prod(cells.shape[:-2]), *cells.shape[-2:])


def _read_only_line(pixels: Array) -> Array:
    """Return the pixels in one read-only line, so that one compiled kernel serves frames of every source."""
    line = pixels.ravel()
    line.flags.writeable = False
    return line


def _check_alike(*arrays: Array) -> None:
    """Refuse arrays of different shapes, which a kernel would read out of bounds."""
    if len(shapes := {each.shape for each in arrays}) > 1:
        raise ValueError(f"These arrays must have one shape, and have {sorted(shapes)}.")
