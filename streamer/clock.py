"""Time as it really comes: missing, repeated or stepping back, and different on every link."""

from typing import NamedTuple

_LEAST_STEP_S = 1e-6
_RESYNC_S = 1.0
_LEAP_S = 60.0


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
        self.elapsed_s = 0.0
        """For the case's timers. A leap counts once the next frame bears it out, less earlier steps back."""

    def read(self, time: float, arrival: float) -> Timing | None:
        """None for a frame that repeats the last one's timestamp."""
        last = self._last
        waited = max(arrival - self._arrival, _LEAST_STEP_S)
        if last is None:
            timing = Timing(time, 0.0, stamped=True, stepped=False)
        elif time == 0:
            stepped = last.stamped and last.time != 0
            timing = Timing(last.time + waited, last.clock_s + waited, stamped=False, stepped=stepped)
        elif time == last.time:
            return None
        elif time > last.time and last.stamped:
            timing = Timing(time, last.clock_s + time - last.time, stamped=True, stepped=False)
        else:
            timing = Timing(time, last.clock_s + waited, stamped=True, stepped=True)
        if last:
            self._count(timing.time - last.time if last.stamped else waited, waited)
        self._last, self._arrival = timing, arrival
        return timing

    def _count(self, step_s: float, waited_s: float) -> None:
        if step_s > 0 and self._leap_s > 0:
            self.elapsed_s, self._leap_s = self.elapsed_s + self._leap_s, 0.0
        counted_s = step_s if 0 < step_s < waited_s + _LEAP_S else waited_s
        self.elapsed_s += counted_s
        self._leap_s += step_s - counted_s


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
