"""A scanner's timestamps as they really come: missing, repeated, wild or stepping back."""

from typing import NamedTuple

_LEAST_STEP_S = 1e-6
_LEAP_S = 2.0
"""A timestamp that gains this much on the arrival times is believed only if the next one agrees."""


class FrameTiming(NamedTuple):
    """See the same fields of `Shot`."""

    time: float
    clock_s: float
    stamped: bool
    stepped: bool


class DeviceClock:
    """Mends one device's timestamps.

    A first timestamp of 0 is taken at its word, since files start there. Any later 0 means that the
    sender has no clock, and the time goes on by arrival.
    """

    def __init__(self, doubts_steps_back: bool) -> None:
        self._doubts_steps_back = doubts_steps_back
        self._last: FrameTiming | None = None
        self._arrival = 0.0

    def doubts(self, time: float, arrival: float) -> bool:
        """Whether a timestamp leaps. One alone is a fault, and only the next frame can tell."""
        last = self._last
        if last is None or time == 0 or not last.stamped:
            return False
        if time < last.time:
            return self._doubts_steps_back
        return time - last.time > arrival - self._arrival + _LEAP_S

    def bears_out(self, doubted: float, following: float) -> bool:
        """Whether the frame that follows a doubted one goes on from it, and not from the frame before."""
        assert self._last
        return abs(following - doubted) < abs(following - self._last.time)

    def read(self, time: float, arrival: float) -> FrameTiming | None:
        """None for a frame that repeats the last one's timestamp."""
        last = self._last
        waited = max(arrival - self._arrival, _LEAST_STEP_S)
        if last is None:
            timing = FrameTiming(time, 0.0, stamped=True, stepped=False)
        elif time == 0:
            stepped = last.stamped and last.time != 0
            timing = FrameTiming(last.time + waited, last.clock_s + waited, stamped=False, stepped=stepped)
        elif time == last.time:
            return None
        elif time > last.time and last.stamped:
            timing = FrameTiming(time, last.clock_s + time - last.time, stamped=True, stepped=False)
        else:
            timing = FrameTiming(time, last.clock_s + waited, stamped=True, stepped=True)
        self._last, self._arrival = timing, arrival
        return timing
