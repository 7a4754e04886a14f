"""Which steady window of a recording belongs to a core.

It is the last on the core's target that ends before both the core's mark and the needle's firing, and starts
after the core before it, on any target. A mark may be so late that a new hold has filled since the firing,
so the firing is looked for: it ends a steady hold and, unlike a move, leaves the same speckle in view.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from sonograde.models.arrays import Array
from sonograde.streamer.results import Strip

FIRING_WITHIN_S = 15.0
"""Of its mark, either way."""
_SETTLED_S = 2.0
_SAME_SPECKLE = 0.3
_SAME_CLOCK_S = 60.0
"""A mark's own time is believed if it is this near the frames'. Otherwise its place among them counts."""


@dataclass(frozen=True, eq=False)
class Window:
    """One moment's features of one target."""

    serial: int
    """The target's. It changes when the target is moved."""
    time: float
    end_s: float
    """By the log's clock."""
    strip: Strip
    shape: tuple[int, ...]
    """Of its frames."""

    @property
    def start_s(self) -> float:
        return self.end_s - (self.time - self.strip.start_time)


@dataclass(frozen=True)
class _Mark:
    target: str
    serial: int
    at_s: float


class CoreLog:
    """Takes a procedure's windows, frames and marks in order, and keeps what a core may need of them."""

    def __init__(self) -> None:
        self.clock_s = 0.0
        """The scanner's time, less any step back."""
        self._time: float | None = None
        self._marks: list[_Mark] = []
        self._firings_s: list[float] = []
        self._recent: dict[str, deque[Window]] = {}
        self._kept: dict[str, list[Window]] = {}
        self._steady_frames: deque[Array] = deque(maxlen=4)
        self._steady_s = -math.inf
        self._broken: tuple[float, Array] | None = None

    def advance(self, time: float, frame: Array, steady: bool) -> None:
        """The newest frame, and whether any target has a full steady window."""
        self.clock_s += max(time - (time if self._time is None else self._time), 0)
        self._time = time
        if steady:
            self._steady_frames.append(frame)
            self._steady_s = self.clock_s
        elif self._steady_frames:
            self._broken = self._steady_s, self._steady_frames[0]
            self._steady_frames.clear()
        if self._broken and self.clock_s - self._broken[0] >= _SETTLED_S:
            if speckle_likeness(self._broken[1], frame) > _SAME_SPECKLE:
                self._firings_s.append(self._broken[0])
            self._broken = None

    def add(self, target: str, window: Window) -> None:
        recent, kept = self._recent.setdefault(target, deque()), self._kept.setdefault(target, [])
        recent.append(window)
        while window.end_s - recent[0].end_s > _SAME_CLOCK_S:
            old = recent.popleft()
            limits_s = (*self._firings_s, *(mark.at_s for mark in self._marks))
            # A window before a pause may yet be the last before a limit that is still to come.
            if any(old.end_s <= limit_s < recent[0].end_s for limit_s in limits_s) or len(recent) == 1:
                kept.append(old)

    def mark(self, target: str, serial: int, time: float | None) -> None:
        ahead_s = time - self._time if time and self._time is not None else 0
        self._marks.append(_Mark(target, serial, self.clock_s + ahead_s * (abs(ahead_s) < _SAME_CLOCK_S)))

    def last(self, target: str) -> Window | None:
        return self._recent[target][-1] if target in self._recent else None

    def marks_on(self, target: str) -> int:
        return sum(mark.target == target for mark in self._marks)

    def window_of(self, target: str, core: int) -> Window | None:
        """`core` counts the target's marks from 1."""
        paired = self._with_firings()
        at = [at for at, (mark, _) in enumerate(paired) if mark.target == target][core - 1]
        mark, firing_s = paired[at]
        after_s = paired[at - 1][1] if at else -math.inf
        before_s = min(mark.at_s, firing_s) + 1e-6
        windows: list[Window] = [*self._kept.get(target, ()), *self._recent.get(target, ())]
        for window in reversed(windows):
            if window.serial == mark.serial and window.start_s >= after_s and window.end_s <= before_s:
                return window
        return None

    def _with_firings(self) -> list[tuple[_Mark, float]]:
        """Each mark with the nearest firing since the core before it, or else with its own time."""
        paired, previous_s = [], -math.inf
        for mark in self._marks:
            near = [
                at for at in self._firings_s if at > previous_s and abs(at - mark.at_s) <= FIRING_WITHIN_S
            ]
            firing_s = min(near, key=lambda at: abs(at - mark.at_s), default=mark.at_s)
            # A later firing that is nearer to another mark is that core's.
            if firing_s > mark.at_s and any(
                abs(firing_s - other.at_s) < firing_s - mark.at_s for other in self._marks
            ):
                firing_s = mark.at_s
            paired.append((mark, firing_s))
            previous_s = max(mark.at_s, firing_s)
        return paired


def speckle_likeness(before: Array, after: Array) -> float:
    """The best correlation of two frames' fine envelope over axial shifts: near 0 for other tissue."""
    if before.shape != after.shape:
        return 0.0
    grains = []
    for frame in (before, after):
        power = np.square(frame[:: max(len(frame) // 32, 1)], dtype=float)
        fine, coarse = (ndimage.uniform_filter1d(power, size) for size in (6, 64))
        grain = np.sqrt(abs(fine) / (abs(coarse) + 1e-30))
        grains.append(grain - grain.mean())
    first, second = np.fft.rfft(grains, 2 * before.shape[1])
    products = np.fft.irfft((first * second.conj()).sum(axis=0))
    return float(products.max() / (np.linalg.norm(grains[0]) * np.linalg.norm(grains[1]) + 1e-30))
