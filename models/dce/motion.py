"""In-plane translation of the tissue, from its pattern.

The pattern is the picture's detail between about 1 and 5 mm, which leaves out depth gain and most of the
wash-in. It is correlated with a running mean of the earlier, aligned patterns. Shifting a still cine
would do harm, so the tissue counts as still until a shift explains the picture clearly better. A front of
contrast also travels, so only a correlation peak that is sharp in every direction counts.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from sonograde.models.arrays import Floats
from sonograde.models.dce.breath import Breath
from sonograde.models.dce.grid import shifted
from sonograde.models.kernel import kernel

_REACH = 5
"""Of the square whose mean is taken away, in cells."""
_LEAST_KNOWN = 0.9 * (2 * _REACH + 1) ** 2
_FAINT = 0.3
"""Grey levels. A pattern this weak resembles nothing."""
_SLIGHT_CHANGE = 1.0
"""Grey levels. Added to every change, so that a smaller one is never sudden."""
_NEAR, _FAR = 3, 11
"""Search radii in cells: from one bin to the next, and after the pattern was missed."""
_LEAST_LIKENESS = 0.2
_SURE_LIKENESS, _SURE_CORRELATION, _OFF_RHYTHM = 0.6, 0.75, 0.75
"""A weaker match must lie within so many cells of where the breathing would have taken the tissue."""
_SHARPNESS = 8.0
_CLEARLY_BETTER = 0.08
_STEP_COST = 0.004
"""Per squared cell. Of two peaks, the nearer wins."""
_BREATH_BINS = 25


@dataclass(frozen=True, eq=False)
class Match:
    offset: Floats
    """(down, across) in cells, from where the tissue first lay to where it lies now."""
    likeness: float
    """The pattern's correlation with the template there, marked down if its peak is blunt."""
    correlation: float
    """The highest at any offset."""
    change: float
    """The mean square of the difference from the pattern two bins ago."""
    cells: int
    locked: bool
    moved: bool = False
    guessed: bool = False
    """The offset comes from the rhythm of the breathing."""


@kernel
def pattern_of(cells: Floats) -> Floats:
    """A small mean less a wide one. NaN near the fan's edge, where a gradient would pass for detail."""
    rows, columns = cells.shape
    pattern = np.full_like(cells, np.nan)
    total, count, fine = np.zeros(columns, f32), np.zeros(columns, f32), np.zeros(columns, f32)
    for newest in range(rows):
        for other, sign in ((newest, f32(1)), (newest - 2 * _REACH - 1, f32(-1))):
            for i in range(columns if other >= 0 else 0):
                level = cells[u64(other), i]
                total[i] += sign * level if level == level else f32(0)
                count[i] += sign if level == level else f32(0)
        if newest < 2 * _REACH:
            continue
        above, middle, below = cells[newest - _REACH - 1], cells[newest - _REACH], cells[newest - _REACH + 1]
        for i in range(columns):
            fine[i] = above[i] + middle[i] + middle[i] + below[i]
        line = pattern[newest - _REACH, _REACH:]
        for i in range(columns - 2 * _REACH):
            wide = known = f32(0)
            for step in range(2 * _REACH + 1):
                wide += total[i + step]
                known += count[i + step]
            near = fine[i + _REACH - 1] + fine[i + _REACH] + fine[i + _REACH] + fine[i + _REACH + 1]
            line[i] = near * f32(1 / 16) - wide / known if known >= f32(_LEAST_KNOWN) else f32(np.nan)
    return pattern


class Template:
    """One plane's pattern. `memory` is about how many bins it averages."""

    def __init__(self, shape: tuple[int, ...], memory: int) -> None:
        self._mean = np.zeros(shape, np.float32)
        self._recent = self._mean.copy(), self._mean.copy()
        self._memory, self._learned = memory, 0
        self._drift, self._usual_drift = np.zeros(2), np.zeros(2)
        """The offset less what the probe's pose explained: the last, and the middle of its swing."""
        self._since_moved = _BREATH_BINS
        self._likeness, self._breath = 0.0, Breath()
        self._refused = False
        """The last pattern was not learned."""

    def locate(self, pattern: Floats, by_pose: Floats) -> Match:
        """`by_pose` is the offset that the probe's own movement explains."""
        known, power, count = _known(pattern)
        template_power = _known(self._mean)[1]
        faint = _FAINT**2 * max(count, 1)
        scale = math.sqrt((power + faint) * (template_power + faint))
        expected, rest = by_pose + self._drift, by_pose + np.rint(self._usual_drift)
        still = self._since_moved >= _BREATH_BINS
        may_be_far, self._refused = self._refused or not still, True
        offset, alike, likeness = self._search(known, scale, expected, _NEAR)
        if may_be_far and self._likeness > 2 * _LEAST_LIKENESS and likeness < 0.7 * self._likeness:
            far = self._search(known, scale, expected, _FAR)
            if far[2] > 0.7 * self._likeness:
                offset, alike, likeness = far
        # A fading pattern fits best at a chance offset, which must not pass for a change.
        change = min(self._change(pattern, offset), self._change(pattern, expected))
        evidence = likeness, alike, change, count
        missed = likeness < max(_LEAST_LIKENESS * (1.5 if still else 1), 10 / math.sqrt(max(count, 1)))
        # As the pattern inverts, the old one fits best beside the tissue, and the new one would stay there.
        weak = missed or (likeness < _SURE_LIKENESS and alike < _SURE_CORRELATION)
        guess = self._breath.guess() if weak and not still else None
        if guess is not None and (missed or math.dist(offset, by_pose + guess) > _OFF_RHYTHM):
            return Match(by_pose + guess, *evidence, locked=True, moved=True, guessed=True)
        if missed:
            return Match(rest if still else (expected + rest) / 2, *evidence, locked=False)
        at_rest = _products(known, self._mean, round(rest[0]), round(rest[1]), 0)[0, 0] / scale
        moved = alike - at_rest > _CLEARLY_BETTER
        return Match(rest if still and not moved else offset, *evidence, locked=True, moved=moved)

    def learn(self, pattern: Floats, match: Match, by_pose: Floats) -> None:
        self._learned, self._refused = self._learned + 1, False
        # Unlocked, it averages over a breath, so that a new pattern emerges in the middle of its swing.
        memory = self._memory if match.locked else max(self._memory, _BREATH_BINS)
        self._recent = self._recent[1], shifted(pattern, *match.offset)
        _blend(self._mean, self._recent[1], 1 / min(self._learned, memory))
        self._drift, self._likeness = match.offset - by_pose, match.likeness
        if match.locked:
            self._breath.add(self._drift, match.guessed)
        else:
            self._breath.forget()
        self._usual_drift += (self._drift - self._usual_drift) / min(self._learned, 2 * _BREATH_BINS)
        self._since_moved = 0 if match.moved else self._since_moved + 1

    def creep(self) -> Floats | None:
        """Of the swing's middle, in cells, in the bin that was learned last."""
        return self._breath.creep()

    def _change(self, pattern: Floats, offset: Floats) -> float:
        _, difference, shared = _known(shifted(pattern, *offset) - self._recent[0])
        return difference / max(shared, 1) + _SLIGHT_CHANGE**2

    def _search(
        self, pattern: Floats, scale: float, expected: Floats, radius: int
    ) -> tuple[Floats, float, float]:
        """The best offset, the correlation there, and its likeness."""
        centre = np.rint(expected)
        alike = _products(pattern, self._mean, int(centre[0]), int(centre[1]), radius) / scale
        steps = np.arange(-radius, radius + 1)
        cost = _STEP_COST * (_NEAR / radius) ** 2 * abs(alike.max()) * steps**2
        row, column = divmod(int((alike - cost - cost[:, None]).argmax()), len(steps))
        if radius in (abs(steps[row]), abs(steps[column])):
            return expected, float(alike[row, column]), 0.0
        (a, up, b), (left, top, right), (c, down, d) = alike[
            row - 1 : row + 2, column - 1 : column + 2
        ].tolist()
        tall, wide, skew = 2 * top - up - down, 2 * top - left - right, (b + c - a - d) / 4
        bluntest = (tall + wide) / 2 - math.hypot((tall - wide) / 2, skew)
        if top <= 0 or bluntest <= 0:
            return expected, top, 0.0
        fraction = np.clip([(down - up) / (2 * tall), (right - left) / (2 * wide)], -1, 1)
        return centre + steps[[row, column]] + fraction, top, min(top, _SHARPNESS * bluntest)


@kernel
def _known(pattern: Floats) -> tuple[Floats, float, int]:
    """The pattern with 0 for NaN, its sum of squares, and how many cells were not NaN."""
    known = np.empty_like(pattern)
    old, new = pattern.ravel(), known.ravel()
    power = count = f32(0)
    for i in range(len(old)):
        new[i] = old[i] if old[i] == old[i] else f32(0)
        power += new[i] * new[i]
        count += f32(old[i] == old[i])
    return known, float(power), int(count)


@kernel
def _products(pattern: Floats, template: Floats, down: int, across: int, radius: int) -> Floats:
    """Sums of products, for every offset within `radius` of (down, across).

    A pattern's margins are 0, so its rows can be taken as one long line.
    """
    sums = np.zeros((2 * radius + 1, 2 * radius + 1))
    for j in range(2 * radius + 1):
        for i in range(2 * radius + 1):
            lag = (down + j - radius) * pattern.shape[1] + across + i - radius
            a, b, total = template.ravel()[max(-lag, 0) :], pattern.ravel()[max(lag, 0) :], f32(0)
            for k in range(pattern.size - abs(lag)):
                total += a[k] * b[k]
            sums[j, i] = total
    return sums


@kernel
def _blend(mean: Floats, newest: Floats, share: float) -> None:
    old, new = mean.ravel(), newest.ravel()
    for i in range(len(old)):
        old[i] += f32(share) * (new[i] - old[i]) if new[i] == new[i] else f32(0)
