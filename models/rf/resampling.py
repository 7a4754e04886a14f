"""Brings frames to the site's rate, since the bins of a spectrum are frequencies.

`FrameClock` recovers the scanner's own steady clock from timestamps, which jitter more than scanners do. Each
frame gets a tick: the count of the scanner's periods. Ticks skip where frames were lost. A late frame may
follow a loss, or may only have been held up, so it waits until later frames show which.

`Resampler` then fills the ring. Frames within 2% of the site's rate are copied as they come. A faster stream
is resampled and a lost frame is bridged, both by a cubic through the four nearest frames. No frame is ever
repeated or zero-filled.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.ring import Ring
from sonograde.models.rf.spectra_kernel import WINDOW

_FIRST_FRAMES, _MOST_FIRST_FRAMES = 8, 24
"""The first ticks wait for at least the first number of frames, and at most the second."""
_GOOD_PRECISION = 0.002
"""The first ticks need wait no longer once the period's relative standard error is this small."""
_REMEMBERED = 128
"""The clock is fitted to this many of the newest frames, which is a little more than a window."""
_LATE, _EARLY = 0.6, -0.75
"""A frame this many periods late may follow a loss, and one this early shows that the rate has risen."""


class FrameStamp(NamedTuple):
    """When a frame was taken: by the scanner's clock if `stamped`, and otherwise by its arrival."""

    clock_s: float
    stamped: bool
    number: int | None
    """The frame's number by the sender's counter, if it has one."""


class _ClockFit(NamedTuple):
    period_s: float
    start_s: float
    jitter_s: float
    precision: float
    """The period's relative standard error."""


class FrameClock:
    """Fits a straight line to the frames' times against their ticks."""

    def __init__(self) -> None:
        self._clock: _ClockFit | None = None
        self._ticks: deque[int] = deque(maxlen=_REMEMBERED)
        self._times: deque[float] = deque(maxlen=_REMEMBERED)
        self._number: int | None = None

    @property
    def rate_hz(self) -> float | None:
        """The scanner's frame rate, or None until enough frames have been seen."""
        return 1 / self._clock.period_s if self._clock else None

    @property
    def precision(self) -> float:
        """The relative standard error of `rate_hz`."""
        return self._clock.precision if self._clock else np.inf

    def has_sped_up(self, waiting: Sequence[FrameStamp]) -> bool:
        """Return whether the newest waiting frame is too early for the fitted rate."""
        if self._clock is None:
            return False
        return self._lateness(waiting)[-1] < _EARLY - 3 * self._clock.jitter_s / self._clock.period_s

    def suspected_loss(self, waiting: Sequence[FrameStamp]) -> int:
        """Return how many frames seem to be missing before the first that waits."""
        return max(round(min(self._lateness(waiting))), 0) if self._clock and waiting else 0

    def assign_ticks(self, waiting: Sequence[FrameStamp]) -> list[int]:
        """Return ticks for as many of the waiting frames as are now certain, oldest first."""
        ticks = self._next_ticks(waiting) if self._clock else _first_ticks(waiting)
        if ticks:
            self._ticks.extend(ticks)
            self._times.extend(stamp.clock_s for stamp in waiting[: len(ticks)])
            self._number = waiting[len(ticks) - 1].number
            self._clock = _fit(np.array(self._ticks, float), np.array(self._times))
        return ticks

    def _next_ticks(self, waiting: Sequence[FrameStamp]) -> list[int]:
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
        needed = 1 if waiting[-1].stamped else 2
        if len(late) <= needed or min(np.diff(late[-1 - needed :])) < -0.5:
            return []  # they are still catching up
        return [last_tick + 1 + round(min(late)) + place for place in range(len(late) - 1)]

    def _lateness(self, waiting: Sequence[FrameStamp]) -> list[float]:
        """Return how many periods late each waiting frame is, if no frame was lost."""
        assert self._clock
        period_s, start_s, _, _ = self._clock
        return [
            (each.clock_s - start_s) / period_s - tick
            for tick, each in enumerate(waiting, self._ticks[-1] + 1)
        ]


def _first_ticks(waiting: Sequence[FrameStamp]) -> list[int]:
    """Guess ticks before the period is known: no loss, or a loss in every long interval if that fits
    better."""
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


def _fit(ticks: Floats, times: Floats) -> _ClockFit:
    middle_tick, middle_s = ticks.sum() / len(ticks), times.sum() / len(ticks)
    ticks, times = ticks - middle_tick, times - middle_s
    spread = float(ticks @ ticks)
    period_s = max(float(ticks @ times) / spread, 1e-9)
    errors = times - period_s * ticks
    jitter_s = (float(errors @ errors) / (len(ticks) - 2)) ** 0.5
    return _ClockFit(
        period_s, float(middle_s - period_s * middle_tick), jitter_s, jitter_s / spread**0.5 / period_s
    )


_IMPOSSIBLE_RATE_HZ = 1100
"""No scanner is this fast, so such frames have wrong times. A site may set up to 1000 a second."""

RateMode = Literal["as_sent", "resampled", "refused"]
TimingBreak = Literal["frames_lost", "rate_changed"]


class TimedFrame(NamedTuple):
    """One of the scanner's frames. `serial` counts them, and `time` is the one that results carry."""

    serial: int
    forms: tuple[Array, ...]
    """What the ring keeps of the frame: its record, and perhaps its samples."""
    time: float
    stamp: FrameStamp


class Resampler:
    """Writes frames to a ring at `rate_hz`. `mode` says how, once the scanner's rate is known."""

    def __init__(self, ring: Ring, rate_hz: float) -> None:
        self._ring, self._rate_hz = ring, rate_hz
        self.clock = FrameClock()
        self.mode: RateMode | None = None
        self._start = 0
        self._waiting: list[TimedFrame] = []
        self._recent: deque[tuple[int, TimedFrame]] = deque(maxlen=4)
        self._due: float | None = None
        """The tick of the ring's next frame."""
        self._lost: dict[int, int] = {}

    @property
    def first_serial(self) -> int:
        """The serial of the oldest scanner frame that the hold still rests on."""
        return self._ring.entries[0].serial if self._ring.entries else self._start

    @property
    def progress(self) -> float:
        """The share of a window that has been filled."""
        entries = len(self._ring.entries)
        return entries / WINDOW if self.mode else min(len(self._waiting), WINDOW // 20) / WINDOW

    @property
    def step(self) -> float:
        """The scanner's periods in one of the ring's."""
        return (self.clock.rate_hz or 0) / self._rate_hz if self.mode == "resampled" else 1

    @property
    def bridged(self) -> int:
        """The number of lost frames that the window interpolates."""
        return sum(self._lost.values())

    def _gaps(self) -> dict[int, int]:
        """How many frames were lost, or seem to have been, just before each serial."""
        suspected = self.clock.suspected_loss([frame.stamp for frame in self._waiting])
        return self._lost | {self._waiting[0].serial: suspected} if suspected else self._lost

    def add(self, frame: TimedFrame) -> TimingBreak | None:
        """Take the next frame. Return why the hold had to start again, if it had to."""
        self._waiting.append(frame)
        if self.clock.has_sped_up([each.stamp for each in self._waiting]):
            self.start_over(frame.serial)
            return "rate_changed"
        reason: TimingBreak | None = None
        while self._waiting and (ticks := self.clock.assign_ticks([each.stamp for each in self._waiting])):
            reason = self._choose_mode() or reason
            for tick in ticks:
                if not self._place(tick):
                    self.start_over(self._waiting[0].serial)
                    reason = "frames_lost"
                    break
        if frame.stamp.stamped and sum(self._gaps().values()) > CONFIG.features.max_bridged_frames:
            self.start_over(frame.serial)
            return "frames_lost"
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
        self._waiting = [frame for frame in self._waiting if frame.serial >= serial]
        self.clock, self.mode = FrameClock(), None
        self._recent.clear()
        self.cut(serial)

    def _choose_mode(self) -> TimingBreak | None:
        rate_hz = self.clock.rate_hz or math.nan
        excess = rate_hz / self._rate_hz - 1
        tolerance = CONFIG.features.rate_tolerance + 3 * self.clock.precision + 1e-6
        before = self.mode
        # Each limit is nearer once it has been crossed, so that a rate on the line does not flicker.
        if rate_hz > _IMPOSSIBLE_RATE_HZ or excess < -(
            CONFIG.features.rate_tolerance if before == "refused" else tolerance
        ):
            self.mode = "refused"
        else:
            faster = excess > (CONFIG.features.rate_tolerance / 2 if before == "resampled" else tolerance)
            self.mode = "resampled" if faster else "as_sent"
        if before in (None, self.mode):
            return None
        self.cut(self._waiting[0].serial)
        return "rate_changed"

    def _place(self, tick: int) -> bool:
        """Take the oldest waiting frame, unless too many were lost before it."""
        frame = self._waiting[0]
        if self.mode == "refused":
            self.cut(frame.serial)
        if self._recent and (lost := tick - self._recent[-1][0] - 1):
            if self.bridged + lost > CONFIG.features.max_bridged_frames:
                return False
            self._lost[frame.serial] = lost
        del self._waiting[0]
        if frame.serial >= self._start and self.mode != "refused":
            self._recent.append((tick, frame))
            self._due = tick if self._due is None else self._due
            self._fill()
        return True

    def _fill(self) -> None:
        while self._due is not None and self._write(self._due):
            self._due += self.step
        self._lost = {serial: lost for serial, lost in self._lost.items() if serial > self.first_serial}

    def _write(self, due: float) -> bool:
        for tick, frame in self._recent:
            if abs(tick - due) < 1e-6:
                self._ring.add(frame.forms, frame.serial, frame.time)
                return True
        if len(self._recent) < 4:
            return False
        ticks, frames = zip(*self._recent, strict=True)
        # A cubic is best between its middle two points. The frame that completes a window does not wait.
        completes = len(self._ring.entries) == WINDOW - 1 and ticks[3] - ticks[2] == 1
        if due > ticks[3 if completes else 2]:
            return False
        weights = _cubic(ticks, due)
        time = _dot(weights, [frame.time for frame in frames])
        if self.mode == "resampled":
            weights = _keeping_noise(weights, ticks)
        self._ring.add_blend([frame.forms for frame in frames], weights, frames[0].serial, time)
        return True


def _cubic(ticks: Sequence[int], due: float) -> list[float]:
    """Return Lagrange's weights for the value at `due` of a cubic through four ticks."""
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
