"""The rhythm of the tissue's swing, which carries its alignment across a few seconds without a pattern."""

from collections import deque

import numpy as np

from sonograde.models.arrays import Floats

_SHORTEST, _LONGEST, _COMPARED = 10, 35, 12
"""In bins: breaths last 2 to 7 s."""
_LONGEST_GUESS = 50
_LEAST_SWING = 0.25
"""A variance, in cells²."""
_MOST_UNEXPLAINED = 0.25
_JUMP = 1.0
"""Cells in one breath. Less is creep."""


class Breath:
    def __init__(self) -> None:
        self._drifts: deque[Floats] = deque(maxlen=_LONGEST + 1 + _COMPARED)
        self._guessed = 0

    def add(self, drift: Floats, guessed: bool) -> None:
        self._drifts.append(drift)
        self._guessed = self._guessed + 1 if guessed else 0

    def forget(self) -> None:
        self._drifts.clear()

    def guess(self) -> Floats | None:
        """The next drift, which is that of one breath ago. None unless the last seconds repeat a breath."""
        bins = self._period() if self._guessed < _LONGEST_GUESS else None
        return self._drifts[-bins] if bins else None

    def creep(self) -> Floats | None:
        """How far the middle of the swing seems to move in a bin, unless it has jumped."""
        bins = self._period()
        if not bins:
            return None
        moved: Floats = self._drifts[-1] - self._drifts[-1 - bins]
        return moved / bins if moved @ moved < _JUMP**2 else None

    def _period(self) -> int | None:
        if len(self._drifts) < _SHORTEST + _COMPARED:
            return None
        drifts = np.array(self._drifts)[::-1]
        swing = drifts.var(axis=0).sum()
        if swing < _LEAST_SWING:
            return None
        stretches = np.lib.stride_tricks.sliding_window_view(drifts, _COMPARED, axis=0)
        misfits = ((stretches[_SHORTEST:] - stretches[0]) ** 2).sum(axis=1).mean(axis=1)
        best = int(misfits.argmin())
        # While the longest lag so far fits best, the breath may be longer still.
        found = best < len(misfits) - 1 and misfits[best] < _MOST_UNEXPLAINED * swing
        return _SHORTEST + best if found else None
