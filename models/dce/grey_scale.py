"""Recovers the scanner's grey level from a screen that tints it, and clips it at black and at white.

Speckle adds to the grey level g, and the screen shows f(g + speckle). The mean luma m of a patch therefore
rises with g at the rate E[f′], where f′ is the palette's step in luma, or 0 for a clipped pixel. That rate is
counted in the pictures themselves for each m, and g is the integral of its inverse. So clipped pixels count
as censored, whatever the speckle's distribution.
"""

from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Array, Floats, Ints
from sonograde.models.dce.grid import blur, only
from sonograde.models.kernels.compilation import kernel

_LEVELS = np.arange(256.0)
_PATCH = np.ones(3, np.float32)
"""Even weights, so that a pixel is expected to equal its patch's mean."""
_RELIEF_BINS, _MOST_RELIEF = 10, 12.0
"""A patch whose cells stay so many levels apart, over so many bins, holds an edge or text. Its black pixels
would pass for clipped speckle, so it is not counted."""
_MOST_CLIPPED = 0.6
"""Where more of the speckle than this is white, too little is left to tell the level."""
_LEAST_RATE, _DEEPEST = 0.08, 2.0
"""Censored levels are recovered to this many of the speckle's standard deviations beyond black or white."""
_MOST_SMEAR = 4
"""Levels. No more than a quarter of the speckle is allowed for, over which its density is nearly even."""
_FLARE, _PILE, _FEWEST_PILED, _STRAYS = 9, 1.5, 50, 0.05
"""Speckle that stands this many levels above its patch thins out towards the bright end. At white it piles
up instead: so many times higher than just below, in so many pixels, with only this share above."""
_LEAST_TINT = 1.03
"""The brightest channel over the luma. Less is a frame grabber's noise on a grey picture."""
_PALETTE_SHARE, _PALETTE_STEPS, _LEAST_SPECKLE = 0.99, (1.3, 4.5), 2.0
"""A palette came through whole if 256 colours cover this share of the pixels, neighbours differ by so much
in their three channels together, and speckle has visited every entry."""
_PALETTE_DOUBT, _MOST_DOUBT = 0.03, 0.15
"""The relative standard deviation of the dB scale: with a whole palette, and at most with a smeared one."""
_ONE_HUE = 0.1
"""A tint whose brightest channel keeps its ratio to the luma within this is a plain scaling."""
_COLOUR_JUMP, _MOST_JUMPS = 90, 0.2
"""In a rainbow, this share of the pixels has a colour this far from another of the same luma."""


@dataclass(frozen=True, eq=False)
class GreyScale:
    grey: Floats
    """(256,) float32: the grey level behind each mean luma. NaN where the picture is saturated."""
    doubt: float = 0.0
    """The relative standard deviation of differences in `grey`."""
    invertible: bool = True


class ScreenCounts:
    """How often each luma has stood in a patch of each mean luma, and how often each colour has been seen."""

    def __init__(self) -> None:
        self._lumas = np.zeros((256, 256), np.int64)
        self._colours = np.zeros((2, 1 << 16), np.int32)
        """By luma in 256ths: a count, and the colour as 0xRRGGBB."""
        self._relief: Floats | None = None
        """How far each cell has lately stood above its patch."""

    def add(self, pixels: Array, cells: Floats) -> None:
        """Count one uint8 pixel, grey or of three colours, for each float32 cell that is not NaN."""
        if pixels.shape[:2] != cells.shape or pixels.shape[2:] not in ((), (3,)):
            raise ValueError(f"Pixels of shape {pixels.shape} do not suit cells of {cells.shape}.")
        means = blur(cells, _PATCH, _PATCH)
        relief = np.nan_to_num(cells - means)
        self._relief = (
            relief if self._relief is None else self._relief + (relief - self._relief) / _RELIEF_BINS
        )
        even = only(means, blur(self._relief**2, _PATCH, _PATCH) < _MOST_RELIEF**2)
        _count(np.array(pixels.reshape(cells.size, -1), order="C"), even.ravel(), self._lumas, self._colours)

    def grey_scale(self) -> GreyScale:
        seen = np.flatnonzero(self._colours[0])
        counts, packed = self._colours[:, seen]
        return grey_scale(self._lumas, packed[:, None] >> np.array([16, 8, 0]) & 255, counts)


def grey_scale(lumas: Ints, colours: Ints, counts: Ints) -> GreyScale:
    """From counts (256 patch means, 256 lumas), and the (N, 3) colours seen, by rising luma, with theirs."""
    rows = np.flatnonzero(lumas.any(axis=1))
    if not len(rows):
        return GreyScale(_LEVELS.astype(np.float32))
    seen = lumas[rows].astype(float)
    totals, apart = seen.sum(axis=1), _LEVELS - rows[:, None]
    within = np.cumsum(np.bincount(abs(apart).astype(int).ravel(), seen.ravel(), 256))
    speckle = float(np.interp(0.68 * within[-1], within, _LEVELS + 0.5))
    black, white = 0, 255
    if speckle >= _LEAST_SPECKLE:
        white = _piled_level((seen * (apart >= _FLARE)).sum(axis=0))
        black = 255 - _piled_level((seen * (apart <= -_FLARE)).sum(axis=0)[::-1])
    steps, doubt = _palette_steps(colours, counts, speckle)

    def mean_of(values: Floats) -> Floats:
        means: Floats = np.interp(_LEVELS, rows, seen @ values / totals)
        return means

    tint_rate = mean_of(steps)
    smear = min(int(speckle / 4), _MOST_SMEAR)
    whitened = _clipped(_LEVELS - white, smear)
    rate = mean_of(steps * (1 - _clipped(black - _LEVELS, smear) - whitened))
    rate = rate.clip(_LEAST_RATE * tint_rate, None)
    censored = _integral(1 / rate - 1 / tint_rate)
    censored -= censored[int(np.argmax(rate / tint_rate))]
    deepest = _DEEPEST * speckle / float(np.median(tint_rate))
    grey = _integral(1 / tint_rate) + censored.clip(-deepest, deepest)
    grey[mean_of(whitened) > _MOST_CLIPPED] = np.nan
    jumps = abs(np.diff(colours, axis=0)).sum(axis=1) > _COLOUR_JUMP
    invertible = np.minimum(counts[1:], counts[:-1]) @ jumps <= _MOST_JUMPS * counts.sum()
    return GreyScale(grey.astype(np.float32), doubt, bool(invertible))


def _clipped(beyond: Floats, smear: int) -> Floats:
    """What a pixel this far beyond the limit adds to the count of clipped ones. Compression smears some of
    them inwards, so those levels count too, less as many of the next ones."""
    weights: Floats = 2.0 * (beyond >= -smear) - (beyond >= -2 * smear)
    return weights


def _integral(slopes: Floats) -> Floats:
    integral: Floats = np.cumsum(slopes) - slopes / 2
    return integral


def _piled_level(flares: Floats) -> int:
    """The level at which (256,) counts of flaring speckle pile up, as under video range or a tint, or 255."""
    below = np.lib.stride_tricks.sliding_window_view(np.pad(flares, (8, 0))[:-1], 8)
    above = flares.sum() - np.cumsum(flares)
    piled = (flares >= np.maximum(_FEWEST_PILED, _PILE * below.max(axis=1))) & (above < _STRAYS * flares)
    piled &= below.sum(axis=1) > _STRAYS * flares
    return int(np.flatnonzero(piled)[-1]) if piled.any() else 255


def _palette_steps(colours: Ints, counts: Ints, speckle: float) -> tuple[Floats, float]:
    """The luma that one grey level adds, at each luma, and the relative doubt about it."""
    if not len(colours):
        return np.ones(256), 0.0
    lumas = colours @ np.array([77, 150, 29]) / 256
    sums = (np.bincount(lumas.astype(int) // 16, counts * each, 16) for each in (colours.max(axis=1), lumas))
    brightest, luma = (each[1:] for each in sums)  # the darkest colours have no hue to speak of
    common = luma > 0.05 * luma.max()
    ratios = brightest[common] / luma[common]
    if not len(ratios) or ratios.max() < _LEAST_TINT:
        return np.ones(256), 0.0
    entries = np.sort(np.argsort(counts)[-256:])
    distances = abs(np.diff(colours[entries], axis=0)).sum(axis=1)
    whole = counts[entries].sum() >= _PALETTE_SHARE * counts.sum() and speckle >= _LEAST_SPECKLE
    if (
        whole
        and len(distances)
        and _PALETTE_STEPS[0]
        <= (usual := np.sort(distances)[: -len(distances) // 10].mean())
        <= _PALETTE_STEPS[1]
    ):
        # Each colour is one grey level, so its rank is its level. A long jump has skipped some.
        levels = np.cumsum(np.append(0, np.where(distances > 3 * usual, distances / usual, 1)))
        low, high = (np.clip(_LEVELS + each, *lumas[entries[[0, -1]]]) for each in (-3, 3))
        spans = np.interp(high, lumas[entries], levels) - np.interp(low, lumas[entries], levels)
        return np.interp(
            _LEVELS, _LEVELS[spans > 0], (high - low)[spans > 0] / spans[spans > 0]
        ), _PALETTE_DOUBT
    # Compression has smeared the palette. One hue is taken to reach 255 in its brightest channel, and a
    # palette that pales towards white to keep the luma. The truth lies between the two.
    ratio = float(np.median(ratios))
    step = 1 / ratio if np.ptp(ratios) < _ONE_HUE * ratio else 1.0
    return np.full(256, step), min((1 - 1 / ratio) / 2, _MOST_DOUBT)


@kernel
def _count(pixels: Array, means: Floats, lumas: Ints, colours: Ints) -> None:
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
