"""Time as it really comes: missing, repeated or stepping back, and different on every link."""

from typing import NamedTuple

_LEAST_STEP_S = 1e-6
_RESYNC_S = 1.0
IDLE_S = 600.0
"""After this long without a usable frame, the probe may be in another patient."""


class Timing(NamedTuple):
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

    def __init__(self) -> None:
        self._last: Timing | None = None
        self._arrival = 0.0
        self._leap_s = 0.0
        """One wrong timestamp must not end a case, so a leap counts once the next frame bears it out."""

    def read(self, time: float, arrival: float) -> Timing | None:
        """None for a frame that repeats the last one's timestamp."""
        last = self._last
        waited = max(arrival - self._arrival, _LEAST_STEP_S)
        leap_s, borne_out_s = 0.0, self._leap_s if self._leap_s >= IDLE_S else 0.0
        if last is None:
            timing = Timing(time, 0.0, stamped=True, stepped=False)
        elif time == 0:
            stepped = last.stamped and last.time != 0
            timing = Timing(last.time + waited, last.clock_s + waited, stamped=False, stepped=stepped)
        elif time == last.time:
            return None
        elif time > last.time and last.stamped and (time - last.time < IDLE_S + waited or borne_out_s):
            timing = Timing(time, last.clock_s + borne_out_s + time - last.time, stamped=True, stepped=False)
        else:
            leap_s = self._leap_s + time - last.time - waited if last.stamped else 0.0
            timing = Timing(time, last.clock_s + waited, stamped=True, stepped=True)
        self._last, self._arrival, self._leap_s = timing, arrival, leap_s
        return timing


class Timeline:
    """How much time has passed for the patient: the most that any one clock has seen pass.

    Arrival alone would be too slow in a sped-up replay, and a scanner's clock stops with its frames.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self._offsets: dict[str, float] = {}

    def advance(self, clock: str, reading: float) -> None:
        offset = self._offsets.get(clock)
        if offset is None or reading + offset < self.now - _RESYNC_S:
            self._offsets[clock] = self.now - reading
        else:
            self.now = max(self.now, reading + offset)
