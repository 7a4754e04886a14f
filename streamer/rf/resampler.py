"""Fills the ring at the site's rate, since a spectrum's bins are frequencies.

Frames within 2% of that rate are copied as they come. A faster stream is resampled and a lost frame is
bridged, both by a cubic through the four nearest frames. No frame is ever repeated or zero-filled.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

from sonograde.models.arrays import Array
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.streamer.limits import MAX_FRAME_RATE_HZ
from sonograde.streamer.rf.frame_clock import FrameClock, Stamp
from sonograde.streamer.rf.ring import Ring

MOST_BRIDGED = 2
_RATE_TOLERANCE = 0.02

Pace = Literal["as_sent", "resampled", "refused"]


class Scan(NamedTuple):
    """One of the scanner's frames."""

    serial: int
    forms: tuple[Array, ...]
    """What the ring keeps of it."""
    time: float
    stamp: Stamp


class Resampler:
    def __init__(self, ring: Ring, rate_hz: float) -> None:
        self._ring, self._rate_hz = ring, rate_hz
        self.cadence = FrameClock()
        self.pace: Pace | None = None
        self._start = 0
        self._waiting: list[Scan] = []
        self._recent: deque[tuple[int, Scan]] = deque(maxlen=4)
        self._due: float | None = None
        """The tick of the ring's next frame."""
        self._lost: dict[int, int] = {}

    @property
    def first_serial(self) -> int:
        """Of the oldest scanner frame that the hold still rests on."""
        return self._ring.entries[0].serial if self._ring.entries else self._start

    @property
    def progress(self) -> float:
        entries = len(self._ring.entries)
        return entries / WINDOW if self.pace else min(len(self._waiting), WINDOW // 20) / WINDOW

    @property
    def step(self) -> float:
        """The scanner's periods in one of the ring's."""
        return (self.cadence.rate_hz or 0) / self._rate_hz if self.pace == "resampled" else 1

    @property
    def bridged(self) -> int:
        return sum(self._lost.values())

    def _gaps(self) -> dict[int, int]:
        """How many frames were lost, or seem to have been, just before each serial."""
        suspected = self.cadence.suspected_loss([scan.stamp for scan in self._waiting])
        return self._lost | {self._waiting[0].serial: suspected} if suspected else self._lost

    def add(self, scan: Scan) -> str | None:
        """Returns why the hold had to start again, if it had to."""
        self._waiting.append(scan)
        if self.cadence.has_sped_up([each.stamp for each in self._waiting]):
            self.start_over(scan.serial)
            return "The frame rate changed."
        reason = None
        while self._waiting and (ticks := self.cadence.settle([each.stamp for each in self._waiting])):
            reason = self._choose_pace() or reason
            for tick in ticks:
                if not self._place(tick):
                    self.start_over(self._waiting[0].serial)
                    reason = "Frames were lost."
                    break
        if scan.stamp.stamped and sum(self._gaps().values()) > MOST_BRIDGED:
            self.start_over(scan.serial)
            return "Frames were lost."
        return reason

    def cut(self, serial: int) -> None:
        """Start the hold at this frame."""
        self._start = max(serial, self._start)
        self._ring.forget_before(serial)
        while self._recent and self._recent[0][1].serial < serial:
            self._recent.popleft()
        if not self._ring.entries:
            self._due = self._recent[0][0] if self._recent else None
        self._fill()

    def start_over(self, serial: int) -> None:
        """Start the hold at this frame, and measure the rate afresh."""
        self._waiting = [scan for scan in self._waiting if scan.serial >= serial]
        self.cadence, self.pace = FrameClock(), None
        self._recent.clear()
        self.cut(serial)

    def _choose_pace(self) -> str | None:
        rate_hz = self.cadence.rate_hz or math.nan
        excess = rate_hz / self._rate_hz - 1
        tolerance = _RATE_TOLERANCE + 3 * self.cadence.precision + 1e-6
        before = self.pace
        # Each limit is nearer once it has been crossed, so that a rate on the line does not flicker.
        if rate_hz > 1.1 * MAX_FRAME_RATE_HZ or excess < -(
            _RATE_TOLERANCE if before == "refused" else tolerance
        ):
            self.pace = "refused"
        else:
            faster = excess > (_RATE_TOLERANCE / 2 if before == "resampled" else tolerance)
            self.pace = "resampled" if faster else "as_sent"
        if before in (None, self.pace):
            return None
        self.cut(self._waiting[0].serial)
        return "The frame rate changed."

    def _place(self, tick: int) -> bool:
        """Take the oldest waiting frame, unless too many were lost before it."""
        scan = self._waiting[0]
        if self.pace == "refused":
            self.cut(scan.serial)
        if self._recent and (lost := tick - self._recent[-1][0] - 1):
            if self.bridged + lost > MOST_BRIDGED:
                return False
            self._lost[scan.serial] = lost
        del self._waiting[0]
        if scan.serial >= self._start and self.pace != "refused":
            self._recent.append((tick, scan))
            self._due = tick if self._due is None else self._due
            self._fill()
        return True

    def _fill(self) -> None:
        while self._due is not None and self._write(self._due):
            self._due += self.step
        self._lost = {serial: lost for serial, lost in self._lost.items() if serial > self.first_serial}

    def _write(self, due: float) -> bool:
        for tick, scan in self._recent:
            if abs(tick - due) < 1e-6:
                self._ring.add(scan.forms, scan.serial, scan.time)
                return True
        if len(self._recent) < 4:
            return False
        ticks, scans = zip(*self._recent, strict=True)
        # A cubic is best between its middle two points. The frame that completes a window does not wait.
        completes = len(self._ring.entries) == WINDOW - 1 and ticks[3] - ticks[2] == 1
        if due > ticks[3 if completes else 2]:
            return False
        weights = _cubic(ticks, due)
        time = _dot(weights, [scan.time for scan in scans])
        if self.pace == "resampled":
            weights = _keeping_noise(weights, ticks)
        self._ring.add_blend([scan.forms for scan in scans], weights, scans[0].serial, time)
        return True


def _cubic(ticks: Sequence[int], due: float) -> list[float]:
    """Lagrange's weights."""
    return [math.prod((due - other) / (tick - other) for other in ticks if other != tick) for tick in ticks]


def _keeping_noise(weights: list[float], ticks: Sequence[int]) -> list[float]:
    """The nearest weights whose squares sum to 1, and that still follow any parabola.

    A cubic averages away up to a third of the noise's power, and a model reads the lower floor as tissue that
    moves more. The third difference holds noise and hardly any pulse, so enough of it is added back.
    """
    third = [1 / math.prod(tick - other for other in ticks if other != tick) for tick in ticks]
    lost, shared, own = max(1 - _dot(weights, weights), 0), _dot(weights, third), _dot(third, third)
    amount = (math.copysign(math.sqrt(shared**2 + own * lost), shared) - shared) / own
    return [weight + amount * each for weight, each in zip(weights, third, strict=True)]


def _dot(these: Sequence[float], those: Sequence[float]) -> float:
    return sum(this * that for this, that in zip(these, those, strict=True))
