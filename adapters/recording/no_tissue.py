"""Keeps a scanner that is left running from filling the disk with air and noise.

After half a minute without tissue, entries are held back in memory, and the oldest are forgotten. Those that
are still held when tissue shows, or when the operator does something, are recorded after a gap. So a replay
sees the start of every hold, and the baseline of a bolus that nobody marked.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sonograde.adapters.recording.batches import size_of
from sonograde.adapters.recording.entries import Entry, Gap
from sonograde.streamer.events import Command, Drop, End, Event, Frame, ModelChange, Pose, Target, Targets
from sonograde.streamer.method import Method
from sonograde.streamer.results import Result, Scene

PAUSE_AFTER_S = 30.0
"""The recording pauses after this long without tissue."""
HELD_S = 3.0
"""How long a frame is held back, unless a method whose frames are coming needs a longer baseline."""
MAX_HELD_BYTES = 512 << 20
_TISSUE_S = 1.0
"""Tissue must show for this long to count, since a stream needs some frames to tell that it is in air."""
_STREAMING_S = 1.0
"""Messages from one sender that come closer together than this are a stream."""


@dataclass
class _StreamActivity:
    """When one stream's frames last came, and since when they have shown tissue."""

    time: float
    """The time of its newest frame, on the scanner's clock."""
    seen_s: float
    baseline_s: float
    tissue_since_s: float | None = None


class NoTissuePause:
    """Decides when the recording pauses, and holds the newest entries back meanwhile.

    Its times run with arrivals, or with the scanner's clock for a sender that is faster than real time.
    """

    def __init__(self, methods: Mapping[str, Method], registration: str | None) -> None:
        """`methods` gives the method that takes each device's frames."""
        self.paused = False
        self._methods, self._registration = methods, registration
        self._now_s = self._tissue_s = 0.0
        self._empty_s = self._registered_at = -math.inf
        self._arrival: float | None = None
        self._devices: dict[str | None, _StreamActivity] = {}
        self._targets: tuple[Target, ...] | None = None
        self._held: deque[tuple[float, int, tuple[Entry, ...]]] = deque()
        self._held_bytes = 0
        self._forgotten = 0
        self._forgotten_since_s = 0.0
        self._last_registration: tuple[Entry, ...] | None = None

    def must_record(self, event: Event, results: Sequence[Result], no_tissue: bool) -> bool:
        """Follow an event, and say whether to record it now. `no_tissue` is the engine's finding."""
        if self._arrival is not None:
            self._now_s += max(event.arrival - self._arrival, 0)
        self._arrival = event.arrival
        if isinstance(event, Frame):
            self._follow_frame(event, no_tissue)
        return self._is_command(event, results) or not self.paused

    def hold_back(self, entries: tuple[Entry, ...]) -> None:
        """Keep an event and its results in memory, and forget those that are now too old."""
        size = size_of(entries)
        self._held.append((self._now_s, size, entries))
        self._held_bytes += size
        baselines_s = (
            each.baseline_s for each in self._devices.values() if self._now_s - each.seen_s < each.baseline_s
        )
        span_s = max([HELD_S, *baselines_s])
        while self._held_bytes > MAX_HELD_BYTES or self._held[0][0] < self._now_s - span_s:
            self._forget_oldest()

    def forget(self) -> None:
        """Drop all that is held back, so that only a gap is recorded in its place."""
        while self._held:
            self._forget_oldest()

    def release(self) -> list[tuple[Entry, ...]]:
        """Return what must be recorded before the next event: a gap, the registration and what is held."""
        released: list[tuple[Entry, ...]] = []
        if self._forgotten:
            seconds = (self._held[0][0] if self._held else self._now_s) - self._forgotten_since_s
            released.append((Gap(cause="no_tissue", count=self._forgotten, seconds=seconds),))
        if self._last_registration:
            released.append(self._last_registration)
        released += (entries for _, _, entries in self._held)
        self.clear()
        return released

    def clear(self) -> None:
        """Drop all that is held back, and leave no gap for it."""
        self._held.clear()
        self._held_bytes, self._forgotten, self._last_registration = 0, 0, None

    def _follow_frame(self, frame: Frame, no_tissue: bool) -> None:
        method = self._methods.get(frame.device)
        name, baseline_s = (method.name, method.baseline_s) if method else (None, 0.0)
        device = self._devices.setdefault(name, _StreamActivity(frame.time, self._now_s, baseline_s))
        if method is None:
            # Nothing judges it, and the site may have its name wrong. It goes with any stream beside it.
            no_tissue = self._now_s - self._empty_s < _STREAMING_S
        else:
            if 0 < (step_s := frame.time - device.time) < _STREAMING_S:
                self._now_s = max(self._now_s, device.seen_s + step_s)
            if no_tissue:
                self._empty_s = self._now_s
        if no_tissue or self._now_s - device.seen_s > HELD_S:
            device.tissue_since_s = None
        device.time, device.seen_s = frame.time, self._now_s
        if no_tissue:
            self.paused = self._now_s - self._tissue_s > PAUSE_AFTER_S
        elif device.tissue_since_s is None:
            device.tissue_since_s = self._now_s
        elif self._now_s - device.tissue_since_s >= _TISSUE_S:
            self.paused, self._tissue_s = False, self._now_s

    def _is_command(self, event: Event, results: Sequence[Result]) -> bool:
        """Whether someone has acted. Some senders repeat their list or their registration all day."""
        if isinstance(event, Targets):
            before, self._targets = self._targets, event.targets
            return event.targets != before or any(isinstance(result, Scene) for result in results)
        if isinstance(event, Pose) and event.device == self._registration:
            previous, self._registered_at = self._registered_at, event.arrival
            return event.arrival - previous > _STREAMING_S
        if isinstance(event, Drop):
            return any(isinstance(result, Scene) for result in results)
        return isinstance(event, Command | ModelChange | End)

    def _forget_oldest(self) -> None:
        held_s, size, entries = self._held.popleft()
        self._held_bytes -= size
        if not self._forgotten:
            self._forgotten_since_s = held_s
        self._forgotten += 1
        if isinstance(entries[0], Pose) and entries[0].device == self._registration:
            self._last_registration = entries
