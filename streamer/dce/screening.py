"""Frames that say nothing new about the tissue: repeats, flashes and blackouts."""

import math
from collections import deque
from statistics import median

from sonograde.models.arrays import Floats
from sonograde.models.dce.grid import compare

_REPEAT_SHARE = 0.01
"""A running clock on a frozen picture changes fewer cells than this."""
_STILL_SHARE = 0.25
"""Of the speckle's recent change. Bubbles never hold so still: what is left is a frame grabber's noise."""
_SPECKLE_SHARE = 0.15
"""Of the cells that changed, in a noisy picture, this many did so against their neighbour."""
_SMALLEST_FAN = 0.2
_JUMP_DB = 4.0
_STARTING_DB_S2, _PASSING_DB_S2 = 100.0, 5.0
"""Allow for the steepest start of a wash-in, and for the rest of the bolus, at any frame rate."""
_WASHED_IN_DB, _FORGET_S = 6.0, 60.0
"""That start is over once the level has risen so far, within about this time."""
_LONGEST_FLASH_S, _MOST_GAIN_DB = 2.0, 12.0
"""A jump that lasts longer is a change of gain, which the plane's model undoes. In a bolus, a jump larger
than this is the probe losing contact or the scanner changing mode, however long it lasts."""
_BACK_DB = 2.0


class Screening:
    def __init__(self, db_per_grey: float) -> None:
        self._db_per_grey = db_per_grey
        self._previous: Floats | None = None
        self._clock_s = self._step_db = self._risen_db = 0.0
        self._speckled = False
        self._sizes = deque([0.0], maxlen=5)
        self._flash_s: float | None = None
        self._flash_db = self._first_jump_db = 0.0
        """How far the plane's level is from that before the flash, now and in its first frame."""
        self.changed_s = 0.0
        """When the picture last changed."""

    def fault(self, cells: Floats, clock_s: float, in_bolus: bool) -> str | None:
        """Why the frame must be left out, or None."""
        if self._previous is None:
            self._previous, self._clock_s, self.changed_s = cells, clock_s, clock_s
            return None
        changed, total, size, opposed = compare(cells, self._previous)
        still = in_bolus and self._flash_s is None and size < _STILL_SHARE * median(self._sizes)
        # Where there is no noise, as on a black baseline, equal frames are true measurements.
        if self._speckled and (still or changed < _REPEAT_SHARE * cells.size):
            return "repeated"
        self._previous = cells
        in_play = max(changed, _SMALLEST_FAN * cells.size)
        step_db = self._db_per_grey * total / in_play
        elapsed_s, self._clock_s = clock_s - self._clock_s, clock_s
        acceleration = _STARTING_DB_S2 if self._risen_db < _WASHED_IN_DB else _PASSING_DB_S2
        allowed_db = _JUMP_DB + acceleration * elapsed_s**2
        if changed:
            self.changed_s = clock_s
        abrupt_db = abs(step_db) - 2 * abs(self._step_db)
        if self._flash_s is None and abrupt_db > allowed_db:
            self._flash_s, self._flash_db, self._first_jump_db = clock_s, step_db, step_db
        elif self._flash_s is not None:
            self._follow_flash(step_db, clock_s - self._flash_s, in_bolus)
        elif changed:
            self._sizes.append(size)
            self._speckled, self._step_db = opposed > _SPECKLE_SHARE * in_play, step_db
            self._risen_db = max(self._risen_db * math.exp(-elapsed_s / _FORGET_S) + step_db, 0.0)
        return None if self._flash_s is None else "flash" if self._flash_db > 0 else "dark"

    def _follow_flash(self, step_db: float, lasted_s: float, in_bolus: bool) -> None:
        jumped_back = abs(step_db) > _JUMP_DB and step_db * self._flash_db < 0
        self._flash_db += step_db
        if jumped_back:
            self._first_jump_db = 0.0
        washing_in = self._flash_db > self._first_jump_db + _BACK_DB > 0 and abs(step_db) < _JUMP_DB
        # A flash bursts bubbles, so the frames after it stay out until the tissue has filled again.
        over = abs(self._flash_db) < _BACK_DB or (self._flash_db > 0 and (jumped_back or washing_in))
        may_be_gain = not in_bolus or abs(self._first_jump_db) <= _MOST_GAIN_DB
        if over or (may_be_gain and lasted_s > _LONGEST_FLASH_S):
            self._flash_s = None
