"""Recovers the scanner's grey level from a screen that tints it, and clips it at black and at white.

Speckle adds to the grey level g, and the screen shows f(g + speckle). The mean luma m of a patch therefore
rises with g at the rate E[f′], where f′ is the palette's step in luma, or 0 for a clipped pixel. That rate is
counted in the pictures themselves for each m, and g is the integral of its inverse. So clipped pixels count
as censored, whatever the speckle's distribution.
"""

from dataclasses import dataclass

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from sonograde.models.arrays import Array, Floats, Ints
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.grid import blur, masked
from sonograde.models.kernels.compilation import kernel

_LEVELS = np.arange(256.0)
_DEVIATIONS = np.arange(256) - np.arange(256)[:, None]
"""(patch means, lumas): how far each luma lies above each mean."""
_DISTANCES = abs(_DEVIATIONS)
_BRIGHT_TAIL, _DARK_TAIL = (1.0 * (sign * _DEVIATIONS >= CONFIG.speckle_tail_levels) for sign in (1, -1))
_PATCH = np.ones(3, np.float32)
"""The taps of a patch are equal, so that a pixel is expected to equal its patch's mean."""


@dataclass(frozen=True, eq=False)
class GreyScale:
    """The inverse of a screen's palette and clipping."""

    grey: Floats
    """(256,) float32: the grey level behind each mean luma. NaN where the picture is saturated."""
    relative_sd: float = 0.0
    """The relative standard deviation of differences in `grey`."""
    invertible: bool = True

    def grey_of(self, lumas: Floats) -> Floats:
        """Return the grey levels behind float32 mean lumas of any shape, interpolated. NaN stays NaN."""
        levels = np.empty(lumas.shape, np.float32)
        _look_up(self.grey, lumas.ravel(), levels.ravel())
        return levels


class LumaHistogram:
    """Counts how often each luma occurs in a patch of each mean luma, and how often each colour occurs."""

    def __init__(self) -> None:
        self._lumas = np.zeros((256, 256))
        self._colours = np.zeros((2, 1 << 16), np.int32)
        """By luma in 256ths: a count, and the colour as 0xRRGGBB."""
        self._edges: Floats | None = None
        """The running mean of each cell's difference from its patch of 3 by 3 cells."""

    def add(self, pixels: Array, cells: Floats) -> None:
        """Count one uint8 pixel, grey or of three colours, for each float32 cell that is not NaN."""
        if pixels.shape[:2] != cells.shape or pixels.shape[2:] not in ((), (3,)):
            raise ValueError(f"Pixels of shape {pixels.shape} do not suit cells of {cells.shape}.")
        means = blur(cells, _PATCH, _PATCH)
        edges = cells - means
        edges[np.isnan(edges)] = 0
        self._edges = (
            edges if self._edges is None else self._edges + (edges - self._edges) / CONFIG.edge_memory_bins
        )
        even = masked(means, blur(self._edges**2, _PATCH, _PATCH) < CONFIG.max_edge_levels**2)
        _count(np.array(pixels.reshape(cells.size, -1), order="C"), even.ravel(), self._lumas, self._colours)

    def grey_scale(self) -> GreyScale:
        """Return the grey scale that the counts so far imply."""
        seen = np.flatnonzero(self._colours[0] > 0)
        counts, packed = self._colours[:, seen]
        return grey_scale(self._lumas, packed[:, None] >> np.array([16, 8, 0]) & 255, counts)


def grey_scale(lumas: Floats, colours: Ints, counts: Ints) -> GreyScale:
    """Estimate the grey scale from a histogram of (256 patch means, 256 lumas).

    `colours` is the (N, 3) colours that were seen, in order of luma, and `counts` is (N,). Both are empty for
    a grey picture.
    """
    totals = lumas @ np.ones(256)
    rows = np.flatnonzero(totals)
    if not len(rows):
        return GreyScale(_LEVELS.astype(np.float32))
    span = slice(rows[0], rows[-1] + 1)
    within = np.cumsum(np.bincount(_DISTANCES[span].ravel(), lumas[span].ravel(), 256))
    speckle = float(np.interp(0.68 * within[-1], within, _LEVELS + 0.5))
    black, white = 0, 255
    if speckle >= CONFIG.min_speckle_levels:
        white = _clip_limit(np.einsum("ml,ml->l", lumas[span], _BRIGHT_TAIL[span]))
        black = 255 - _clip_limit(np.einsum("ml,ml->l", lumas[span], _DARK_TAIL[span])[::-1])
    steps, relative_sd = _palette_steps(colours, counts, speckle)

    def mean_of(values: Floats) -> Floats:
        means: Floats = np.interp(_LEVELS, rows, (lumas @ values)[rows] / totals[rows])
        return means

    tint_rate = mean_of(steps)
    smear = min(int(speckle / 4), CONFIG.max_smear_levels)
    whitened = _clipped(_LEVELS - white, smear)
    rate = mean_of(steps * (1 - _clipped(black - _LEVELS, smear) - whitened))
    rate = rate.clip(CONFIG.min_luma_slope * tint_rate, None)
    censored = _integral(1 / rate - 1 / tint_rate)
    censored -= censored[int(np.argmax(rate / tint_rate))]
    deepest = CONFIG.max_censored_sd * speckle / float(np.median(tint_rate))
    grey = _integral(1 / tint_rate) + censored.clip(-deepest, deepest)
    grey[mean_of(whitened) > CONFIG.max_saturated_share] = np.nan
    jumps = abs(np.diff(colours, axis=0)).sum(axis=1) > CONFIG.rainbow_colour_jump
    invertible = np.minimum(counts[1:], counts[:-1]) @ jumps <= CONFIG.rainbow_pixel_share * counts.sum()
    return GreyScale(grey.astype(np.float32), relative_sd, bool(invertible))


def _clipped(beyond: Floats, smear: int) -> Floats:
    """Return what a pixel this many levels beyond a clip limit adds to the count of clipped pixels.

    Compression moves some of them inwards, so the nearest levels count too, less as many of the next ones.
    """
    weights: Floats = 2.0 * (beyond >= -smear) - (beyond >= -2 * smear)
    return weights


def _integral(slopes: Floats) -> Floats:
    integral: Floats = np.cumsum(slopes) - slopes / 2
    return integral


def _clip_limit(tail: Floats) -> int:
    """Return the level at which the speckle's bright tail, as (256,) counts, is clipped. It is under 255 with
    video range or a tint."""
    below = np.append(np.zeros(8), tail)[np.arange(8)[:, None] + np.arange(256)]
    above = tail.sum() - np.cumsum(tail)
    is_limit = (tail >= np.maximum(CONFIG.min_clip_pixels, CONFIG.clip_count_ratio * below.max(axis=0))) & (
        above < CONFIG.max_beyond_clip_share * tail
    )
    is_limit &= below.sum(axis=0) > CONFIG.max_beyond_clip_share * tail
    return int(np.flatnonzero(is_limit)[-1]) if is_limit.any() else 255


def _palette_steps(colours: Ints, counts: Ints, speckle: float) -> tuple[Floats, float]:
    """Return the (256,) luma that one grey level adds at each luma, and its relative standard deviation."""
    if not len(colours):
        return np.ones(256), 0.0
    lumas = colours @ np.array([77, 150, 29]) / 256
    sums = (np.bincount(lumas.astype(int) // 16, counts * each, 16) for each in (colours.max(axis=1), lumas))
    brightest, luma = (each[1:] for each in sums)  # the darkest colours have no hue to speak of
    common = luma > 0.05 * luma.max()
    ratios = brightest[common] / luma[common]
    if not len(ratios) or ratios.max() < CONFIG.min_tint_ratio:
        return np.ones(256), 0.0
    entries = np.sort(np.argsort(counts)[-256:])
    distances = abs(np.diff(colours[entries], axis=0)).sum(axis=1)
    whole = (
        counts[entries].sum() >= CONFIG.palette_pixel_share * counts.sum()
        and speckle >= CONFIG.min_speckle_levels
    )
    if (
        whole
        and len(distances)
        and CONFIG.min_palette_step
        <= (usual := np.sort(distances)[: -len(distances) // 10].mean())
        <= CONFIG.max_palette_step
    ):
        # Each colour is one grey level, so its rank is its level. A long jump has skipped some.
        levels = np.cumsum(np.append(0, np.where(distances > 3 * usual, distances / usual, 1)))
        low, high = (np.clip(_LEVELS + each, *lumas[entries[[0, -1]]]) for each in (-3, 3))
        spans = np.interp(high, lumas[entries], levels) - np.interp(low, lumas[entries], levels)
        return np.interp(
            _LEVELS, _LEVELS[spans > 0], (high - low)[spans > 0] / spans[spans > 0]
        ), CONFIG.palette_relative_sd
    # Compression has smeared the palette. One hue is taken to reach 255 in its brightest channel, and a
    # palette that pales towards white to keep the luma. The truth lies between the two.
    ratio = float(np.median(ratios))
    step = 1 / ratio if np.ptp(ratios) < CONFIG.single_hue_tolerance * ratio else 1.0
    return np.full(256, step), min((1 - 1 / ratio) / 2, CONFIG.max_scale_relative_sd)


@kernel
def _count(pixels: Array, means: Floats, lumas: Floats, colours: Ints) -> None:
    for i in range(len(means)):
        if not 0 <= means[i] <= 255:
            continue
        luma = np.int64(pixels[i, 0])
        if pixels.shape[1] == 3:
            red, green, blue = np.int64(pixels[i, 0]), np.int64(pixels[i, 1]), np.int64(pixels[i, 2])
            fine = 77 * red + 150 * green + 29 * blue
            colours[0, fine] += 1
            colours[1, fine] = red << 16 | green << 8 | blue
            luma = (fine + 128) >> 8
        lumas[int(means[i] + 0.5), luma] += 1


@kernel
def _look_up(table: Floats, given: Floats, found: Floats) -> None:
    for i in range(len(given)):
        level = min(max(given[i], f32(0)), f32(254.999)) if given[i] == given[i] else f32(0)
        below = u64(level)
        step = table[below + u64(1)] - table[below]
        found[i] = table[below] + (level - f32(below)) * step + f32(0) * given[i]
