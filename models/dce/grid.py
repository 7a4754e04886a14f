"""Kernels that average a picture into a grid of cells, and filter that grid. NaN marks a cell that is left
out.

They run for every frame or bin, and other kernels call `blur` and `shifted`, which scipy's filters would not
allow.
"""

import math

import numpy as np
from numpy import float32 as f32
from numpy import uint8 as u8
from numpy import uint64 as u64

from sonograde.models.arrays import Array, Bools, Floats
from sonograde.models.kernels.compilation import kernel

_BLOCK_CELLS = 8
"""The side of a block, which is about 4 mm: large enough for its speckle to average out."""


def luma(pixels: Array, box: tuple[int, int, int, int]) -> Array:
    """Return the ITU-R BT.601 luma, as uint8, of a box (left, top, right, bottom) of uint8 RGB (rows,
    columns, 3)."""
    left, top, right, bottom = box
    inside = 0 <= left < right <= pixels.shape[1] and 0 <= top < bottom <= len(pixels)
    if pixels.shape[2:] != (3,) or not inside:
        raise ValueError(f"The box {box} does not lie in a colour picture of {pixels.shape}.")
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1)[top:bottom]
    rows.flags.writeable = False  # one compiled version then serves every caller
    grey = np.empty((bottom - top, right - left), np.uint8)
    _luma(rows, 3 * left, grey)
    return grey


@kernel
def _luma(rows: Array, first: int, grey: Array) -> None:
    for row in range(grey.shape[0]):
        colours, line = rows[row, first:], grey[row]
        for i in range(len(line)):
            line[i] = (77 * colours[3 * i] + 150 * colours[3 * i + 1] + 29 * colours[3 * i + 2] + 128) >> 8


def cell_means(picture: Array, down: int, across: int) -> Floats:
    """Return the float32 means of a uint8 picture over whole cells of `down` by `across` pixels."""
    picture = np.ascontiguousarray(picture)
    narrowest = np.uint16 if down * across * 255 < 1 << 16 else np.uint32
    return _cell_means(picture, down, across, np.empty((2, picture.shape[1]), narrowest))


@kernel
def _cell_means(picture: Array, down: int, across: int, work: Array) -> Floats:
    cells = np.empty((picture.shape[0] // down, picture.shape[1] // across), np.float32)
    width, scale = u64(picture.shape[1]), f32(1 / (down * across))
    pixels, columns, runs = picture.ravel(), work[0], work[1]
    for row in range(cells.shape[0]):
        start = u64(row * down) * width
        for i in range(width):
            columns[i], runs[i] = pixels[start + i], 0
        for line in range(u64(1), u64(down)):
            for i in range(width):
                columns[i] += pixels[start + line * width + i]
        for step in range(u64(across)):
            for i in range(width - step):
                runs[i] += columns[i + step]
        for i in range(cells.shape[1]):
            cells[row, i] = f32(runs[u64(i * across)]) * scale
    return cells


@kernel
def block_means(cells: Floats) -> Floats:
    """Return the means of float32 (rows, columns) cells over whole squares of about 4 mm, as (blocks,)."""
    down, across = min(_BLOCK_CELLS, cells.shape[0]), min(_BLOCK_CELLS, cells.shape[1])
    blocks = np.zeros((cells.shape[0] // down, cells.shape[1] // across), np.float32)
    band = np.empty(cells.shape[1], np.float32)
    for row in range(len(blocks)):
        band[:] = 0
        for line in cells[row * down : (row + 1) * down]:
            for i in range(len(line)):
                band[i] += line[i]
        for column in range(blocks.shape[1]):
            for i in range(column * across, (column + 1) * across):
                blocks[row, column] += band[u64(i)]
    return blocks.ravel() / f32(down * across)


def count_changes(counts: Array, held: Array, picture: Array, least: int, most: int) -> tuple[Array, bool]:
    """Return each pixel's new count of changes, up to `most`, and whether any count has grown.

    All arrays are uint8 (rows, columns). A pixel has changed when it differs from its level in `held` by at
    least `least`. That level is then replaced, in place.
    """
    _check_alike(counts, held, picture)
    return _count_changes(counts, held, picture, least, most)


@kernel
def _count_changes(counts: Array, held: Array, picture: Array, least: int, most: int) -> tuple[Array, bool]:
    more = np.empty_like(counts)
    old, new, now, then = counts.ravel(), more.ravel(), picture.ravel(), held.ravel()
    limit, top, grown = u8(least), u8(most), u8(0)
    for i in range(len(now)):
        level, before, count = now[i], then[i], old[i]
        changed = u8(max(level, before) - min(level, before)) >= limit
        grows = u8(changed & (count < top))
        new[i], then[i], grown = u8(count + grows), level if changed else before, u8(grown | grows)
    return more, bool(grown)


def frame_difference(cells: Floats, before: Floats) -> tuple[int, float, float, int]:
    """Compare two float32 (rows, columns) frames.

    Returns how many cells changed, the sum of the changes, the sum of their absolute values, and how many
    cells changed in the opposite direction to the next cell.
    """
    _check_alike(cells, before)
    return _frame_difference(cells, before)


@kernel
def _frame_difference(cells: Floats, before: Floats) -> tuple[int, float, float, int]:
    now, then = cells.ravel(), before.ravel()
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


@kernel
def blur(cells: Floats, down: Floats, across: Floats) -> Floats:
    """Filter float32 (rows, columns) cells with separable taps, by normalised convolution.

    Each result is a weighted mean of the known cells only, so that nothing leaks in from those that are NaN.
    Each row's levels and weights lie in one padded line, so that one loop without a tail filters both.
    """
    rows, columns = cells.shape
    above, beside = len(down) // 2, u64(len(across) // 2)
    half = u64((columns + len(across) + 15) // 16 * 16)
    width = half + half
    lines, blurred = np.zeros((len(down), int(width)), np.float32), np.empty_like(cells)
    tall, wide = np.zeros(int(width) + len(across), np.float32), np.empty(int(width), np.float32)
    for row in range(-above, rows):
        if row + above < rows:
            levels, line = cells[row + above], lines[(row + above) % len(down)]
            for i in range(u64(columns)):
                level = levels[i]
                line[beside + i] = level if level == level else f32(0)
            for i in range(u64(columns)):
                line[half + beside + i] = f32(levels[i] == levels[i])
        if row < 0:
            continue
        for i in range(width):
            tall[i] = wide[i] = 0
        for other in range(max(row - above, 0), min(row + above + 1, rows)):
            tap, held = down[other - row + above], u64(other % len(down))
            for i in range(width):
                tall[i] += tap * lines[held, i]
        for step in range(u64(len(across))):
            tap = across[step]
            for i in range(width):
                wide[i] += tap * tall[i + step]
        for i in range(u64(columns)):
            level, mean = cells[u64(row), i], wide[i] / wide[half + i]
            blurred[u64(row), i] = mean if level == level else level
    return blurred


@kernel
def shifted(cells: Floats, down: float, across: float) -> Floats:
    """Return what lies `down` and `across` cells from each float32 cell, interpolated. NaN beyond the
    edge."""
    rows, columns = cells.shape
    moved = np.full_like(cells, np.nan)
    top, bottom, left, right = math.floor(down), math.ceil(down), math.floor(across), math.ceil(across)
    lower, later = f32(down - top), f32(across - left)
    first, last = max(0, -left), min(columns, columns - right)
    for row in range(max(0, -top), min(rows, rows - bottom)):
        a, b = cells[row + top, first + left :], cells[row + top, first + right :]
        c, d = cells[row + bottom, first + left :], cells[row + bottom, first + right :]
        line = moved[row, first:]
        for i in range(last - first):
            upper = a[i] + later * (b[i] - a[i])
            line[i] = upper + lower * (c[i] + later * (d[i] - c[i]) - upper)
    return moved


def masked(cells: Floats, kept: Bools) -> Floats:
    """Return a copy of float32 cells with NaN for those that are not kept."""
    _check_alike(cells, kept)
    return _masked(cells, kept)


@kernel
def _masked(cells: Floats, kept: Bools) -> Floats:
    some = np.empty_like(cells)
    old, new, flags = cells.ravel(), some.ravel(), kept.ravel().view(np.uint8)
    for i in range(len(old)):
        level = old[i]
        new[i] = level if flags[i] else f32(np.nan)
    return some


def _check_alike(*arrays: Array) -> None:
    """Refuse arrays of different shapes, which a kernel would read out of bounds."""
    if len(shapes := {each.shape for each in arrays}) > 1:
        raise ValueError(f"These arrays must have one shape, and have {sorted(shapes)}.")
