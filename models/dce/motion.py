"""In-plane translation of the tissue, from its pattern.

The pattern is the picture's detail between about 1 and 5 mm, which leaves out depth gain and most of the
wash-in. It is correlated with a running mean of the earlier, aligned patterns. Shifting a still cine
would do harm, so the tissue counts as still until a shift explains the picture clearly better.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy import float32 as f32

from sonograde.models.arrays import Floats
from sonograde.models.dce.grid import blur, shifted
from sonograde.models.kernel import kernel

_FINE = np.array([0.25, 0.5, 0.25], np.float32)
_COARSE = np.ones(11, np.float32)
_NEAR, _FAR = 3, 11
"""Search radii in cells: from one bin to the next, and after the pattern was missed."""
_LEAST_LIKENESS = 0.25
_CLEARLY_BETTER = 0.08
_STEP_COST = 0.004
"""Per squared cell. It keeps the answer from sliding along an edge."""
_STILL_AFTER = 25
"""Bins in which no shift was clearly better."""


@dataclass(frozen=True, eq=False)
class Match:
    offset: Floats
    """(down, across) in cells, from where the tissue first lay to where it lies now."""
    likeness: float
    """The pattern's correlation with the template there, or 0 where either is blank."""
    moved: bool = False


def pattern_of(cells: Floats) -> Floats:
    """The detail of a grid of grey levels, and NaN where they are."""
    return blur(cells, _FINE, _FINE) - blur(cells, _COARSE, _COARSE)


class Template:
    """One plane's pattern. `memory` is about how many bins it averages."""

    def __init__(self, shape: tuple[int, ...], memory: int) -> None:
        self._mean = np.zeros(shape, np.float32)
        self._memory, self._learned = memory, 0
        self._drift = np.zeros(2)
        """The last offset, less what the probe's pose explained."""
        self._since_moved = _STILL_AFTER
        self._likeness = 0.0

    def locate(self, pattern: Floats, by_pose: Floats) -> Match:
        """`by_pose` is the offset that the probe's own movement explains."""
        known = np.where(np.isnan(pattern), f32(0), pattern)
        expected = by_pose + self._drift
        offset, likeness = self._search(known, expected, _NEAR)
        if self._likeness > _LEAST_LIKENESS and likeness < 0.7 * self._likeness:
            far_offset, far_likeness = self._search(known, expected, _FAR)
            if far_likeness > 0.7 * self._likeness:
                offset, likeness = far_offset, far_likeness
        by_chance = 12 / math.sqrt(max(np.count_nonzero(known), 1))
        if likeness < max(_LEAST_LIKENESS, by_chance):
            return Match(expected, likeness)
        at_rest = _correlations(known, self._mean, round(by_pose[0]), round(by_pose[1]), 0)[0, 0]
        moved = likeness - at_rest > _CLEARLY_BETTER
        return Match(offset if moved or self._since_moved < _STILL_AFTER else by_pose, likeness, moved)

    def learn(self, pattern: Floats, match: Match, by_pose: Floats) -> None:
        self._learned += 1
        _blend(self._mean, shifted(pattern, *match.offset), 1 / min(self._learned, self._memory))
        self._drift, self._likeness = match.offset - by_pose, match.likeness
        self._since_moved = 0 if match.moved else self._since_moved + 1

    def _search(self, pattern: Floats, expected: Floats, radius: int) -> tuple[Floats, float]:
        centre = np.rint(expected)
        alike = _correlations(pattern, self._mean, int(centre[0]), int(centre[1]), radius)
        steps = np.arange(-radius, radius + 1)
        down, across = (steps + (centre - expected)[:, None]) ** 2
        score = alike - _STEP_COST * (_NEAR / radius) ** 2 * abs(alike.max()) * (down[:, None] + across)
        row, column = divmod(int(score.argmax()), len(steps))
        if not alike[row, column] > 0 or radius in (abs(steps[row]), abs(steps[column])):
            return expected, 0.0
        fraction = _vertex(*score[row - 1 : row + 2, column]), _vertex(*score[row, column - 1 : column + 2])
        return centre + (steps[row], steps[column]) + fraction, float(alike[row, column])


def _vertex(before: float, top: float, after: float) -> float:
    return (after - before) / (2 * (2 * top - before - after) + 1e-12)


@kernel
def _correlations(pattern: Floats, template: Floats, down: int, across: int, radius: int) -> Floats:
    """For every offset within `radius` of (down, across)."""
    rows, columns = pattern.shape
    sums = np.zeros((2 * radius + 1, 2 * radius + 1))
    pattern_power = template_power = 0.0
    for row in range(rows):
        pattern_power += _dot(pattern[row], pattern[row], columns)
        template_power += _dot(template[row], template[row], columns)
        for j in range(2 * radius + 1):
            other = row + down + j - radius
            if 0 <= other < rows:
                for i in range(2 * radius + 1):
                    step = across + i - radius
                    first = max(0, -step)
                    sums[j, i] += _dot(
                        template[row, first:], pattern[other, first + step :], columns - abs(step)
                    )
    faint = 0.01 * rows * columns
    return sums / math.sqrt((pattern_power + faint) * (template_power + faint))


@kernel
def _dot(a: Floats, b: Floats, count: int) -> float:
    total = f32(0)
    for i in range(count):
        total += a[i] * b[i]
    return float(total)


@kernel
def _blend(mean: Floats, newest: Floats, share: float) -> None:
    old, new = mean.ravel(), newest.ravel()
    for i in range(len(old)):
        old[i] += f32(share) * (new[i] - old[i]) if new[i] == new[i] else f32(0)
