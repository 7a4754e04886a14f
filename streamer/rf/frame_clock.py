"""Recovers the scanner's own steady clock from timestamps, which jitter more than scanners do.

Each frame gets a tick: the count of the scanner's periods. Ticks skip where frames were lost. A frame that
is late may follow a loss, or may only have been held up, so it waits until later frames show which.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonograde.models.arrays import Floats

_FIRST_FRAMES, _MOST_FIRST_FRAMES = 8, 24
_GOOD_PRECISION = 0.002
_REMEMBERED = 128
_LATE, _EARLY = 0.6, -0.75
"""In periods."""


class Stamp(NamedTuple):
    clock_s: float
    stamped: bool
    number: int | None
    """By the sender's counter."""


class _Clock(NamedTuple):
    period_s: float
    start_s: float
    jitter_s: float
    precision: float
    """The period's relative standard error."""


class FrameClock:
    def __init__(self) -> None:
        self._clock: _Clock | None = None
        self._ticks: deque[int] = deque(maxlen=_REMEMBERED)
        self._times: deque[float] = deque(maxlen=_REMEMBERED)
        self._number: int | None = None

    @property
    def rate_hz(self) -> float | None:
        """None until enough frames have been seen."""
        return 1 / self._clock.period_s if self._clock else None

    @property
    def precision(self) -> float:
        return self._clock.precision if self._clock else np.inf

    def has_sped_up(self, waiting: Sequence[Stamp]) -> bool:
        if self._clock is None:
            return False
        return self._lateness(waiting)[-1] < _EARLY - 3 * self._clock.jitter_s / self._clock.period_s

    def suspected_loss(self, waiting: Sequence[Stamp]) -> int:
        """How many frames seem to be missing before the first that waits."""
        return max(round(min(self._lateness(waiting))), 0) if self._clock and waiting else 0

    def settle(self, waiting: Sequence[Stamp]) -> list[int]:
        """Ticks for as many of the waiting frames as are now certain, oldest first."""
        ticks = self._next_ticks(waiting) if self._clock else _first_ticks(waiting)
        if ticks:
            self._ticks.extend(ticks)
            self._times.extend(stamp.clock_s for stamp in waiting[: len(ticks)])
            self._number = waiting[len(ticks) - 1].number
            self._clock = _fit(np.array(self._ticks, float), np.array(self._times))
        return ticks

    def _next_ticks(self, waiting: Sequence[Stamp]) -> list[int]:
        first, last_tick = waiting[0], self._ticks[-1]
        if (
            not first.stamped
            and first.number is not None
            and self._number is not None
            and first.number > self._number
        ):
            return [last_tick + first.number - self._number]
        late = self._lateness(waiting)
        if late[-1] < (_LATE if len(late) == 1 else 0.5):
            return [last_tick + 1 + place for place in range(len(late))]
        witnesses = 1 if waiting[-1].stamped else 2
        if len(late) <= witnesses or min(np.diff(late[-1 - witnesses :])) < -0.5:
            return []  # they are still catching up
        return [last_tick + 1 + round(min(late)) + place for place in range(len(late) - 1)]

    def _lateness(self, waiting: Sequence[Stamp]) -> list[float]:
        """In periods, had no frame been lost."""
        assert self._clock
        period_s, start_s, _, _ = self._clock
        return [
            (each.clock_s - start_s) / period_s - tick
            for tick, each in enumerate(waiting, self._ticks[-1] + 1)
        ]


def _first_ticks(waiting: Sequence[Stamp]) -> list[int]:
    """Before the period is known: whichever fits better of no loss, and a loss in every long interval."""
    if len(waiting) < _FIRST_FRAMES:
        return []
    times = np.array([stamp.clock_s for stamp in waiting])
    ticks, intervals = np.arange(len(times), dtype=float), np.diff(times)
    numbers = np.array([stamp.number for stamp in waiting], float)
    if not waiting[-1].stamped and (np.diff(numbers) > 0).all():
        ticks = numbers - numbers[0]
    elif intervals.min() > 0.25 * (usual := np.median(intervals)) and usual > 0.1 * intervals.mean():
        with_losses = np.append(0, np.maximum(np.round(intervals / usual), 1).cumsum())
        if _fit(with_losses, times).jitter_s < 0.75 * _fit(ticks, times).jitter_s:
            ticks = with_losses
    if len(waiting) < _MOST_FIRST_FRAMES and _fit(ticks, times).precision > _GOOD_PRECISION:
        return []
    return [int(tick) for tick in ticks]


def _fit(ticks: Floats, times: Floats) -> _Clock:
    middle_tick, middle_s = ticks.sum() / len(ticks), times.sum() / len(ticks)
    ticks, times = ticks - middle_tick, times - middle_s
    spread = float(ticks @ ticks)
    period_s = max(float(ticks @ times) / spread, 1e-9)
    errors = times - period_s * ticks
    jitter_s = (float(errors @ errors) / (len(ticks) - 2)) ** 0.5
    return _Clock(
        period_s, float(middle_s - period_s * middle_tick), jitter_s, jitter_s / spread**0.5 / period_s
    )
