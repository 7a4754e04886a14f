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
from sonograde.models.folder import Kind
from sonograde.streamer.events import (
    CoreEdit,
    Drop,
    End,
    Event,
    Frame,
    Mark,
    ModelChange,
    Pose,
    Target,
    TargetEdit,
    Targets,
)
from sonograde.streamer.results import Result, Scene

PAUSE_AFTER_S = 30.0
HELD_S: dict[Kind, float] = {"rf": 3.0, "dce": 22.0}
"""How long a frame is held back. Finding a bolus takes up to 20 s of contrast frames."""
MAX_HELD_BYTES = 512 << 20
_TISSUE_S = 1.0
"""Tissue must show for this long to count, since a stream needs some frames to tell that it is in air."""
_STREAMING_S = 1.0
"""Messages from one sender that come closer together than this are a stream."""


@dataclass
class _Device:
    time: float
    """Of its newest frame, on the scanner's clock."""
    seen_s: float
    tissue_since_s: float | None = None


class NoTissuePause:
    """Its times run with arrivals, or with the scanner's clock for a sender that is faster than real time."""

    def __init__(self, streams: Mapping[str, Kind], registration: str | None) -> None:
        self.paused = False
        self._streams, self._registration = streams, registration
        self._now_s = self._tissue_s = 0.0
        self._empty_s = self._registered_at = -math.inf
        self._arrival: float | None = None
        self._devices: dict[Kind | None, _Device] = {}
        self._targets: tuple[Target, ...] | None = None
        self._held: deque[tuple[float, int, tuple[Entry, ...]]] = deque()
        self._held_bytes = 0
        self._forgotten = 0
        self._forgotten_since_s = 0.0
        self._last_registration: tuple[Entry, ...] | None = None

    def must_record(self, event: Event, results: Sequence[Result], no_tissue: bool) -> bool:
        """Follow every event. `no_tissue` is the engine's verdict on it, if it is a stream's frame."""
        if self._arrival is not None:
            self._now_s += max(event.arrival - self._arrival, 0)
        self._arrival = event.arrival
        if isinstance(event, Frame):
            self._follow_frame(event, no_tissue)
        return self._is_command(event, results) or not self.paused

    def hold_back(self, entries: tuple[Entry, ...]) -> None:
        size = size_of(entries)
        self._held.append((self._now_s, size, entries))
        self._held_bytes += size
        contrast = self._devices.get("dce")
        span_s = HELD_S["dce" if contrast and self._now_s - contrast.seen_s < HELD_S["dce"] else "rf"]
        while self._held_bytes > MAX_HELD_BYTES or self._held[0][0] < self._now_s - span_s:
            self._forget_oldest()

    def forget(self) -> None:
        """Leave only the gap to be recorded."""
        while self._held:
            self._forget_oldest()

    def release(self) -> list[tuple[Entry, ...]]:
        """What must be recorded before the event that is to be."""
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
        self._held.clear()
        self._held_bytes, self._forgotten, self._last_registration = 0, 0, None

    def _follow_frame(self, frame: Frame, no_tissue: bool) -> None:
        stream = self._streams.get(frame.device)
        device = self._devices.setdefault(stream, _Device(frame.time, self._now_s))
        if stream is None:
            # Nothing judges it, and the site may have its name wrong. It goes with any stream beside it.
            no_tissue = self._now_s - self._empty_s < _STREAMING_S
        else:
            if 0 < (step_s := frame.time - device.time) < _STREAMING_S:
                self._now_s = max(self._now_s, device.seen_s + step_s)
            if no_tissue:
                self._empty_s = self._now_s
        if no_tissue or self._now_s - device.seen_s > HELD_S["rf"]:
            device.tissue_since_s = None
        device.time, device.seen_s = frame.time, self._now_s
        if no_tissue:
            self.paused = self._now_s - self._tissue_s > PAUSE_AFTER_S
        elif device.tissue_since_s is None:
            device.tissue_since_s = self._now_s
        elif self._now_s - device.tissue_since_s >= _TISSUE_S:
            self.paused, self._tissue_s = False, self._now_s

    def _is_command(self, event: Event, results: Sequence[Result]) -> bool:
        """Some senders repeat their list or their registration all day, which is no command."""
        if isinstance(event, Targets):
            before, self._targets = self._targets, event.targets
            return event.targets != before or any(isinstance(result, Scene) for result in results)
        if isinstance(event, Pose) and event.device == self._registration:
            previous, self._registered_at = self._registered_at, event.arrival
            return event.arrival - previous > _STREAMING_S
        if isinstance(event, Drop):
            return any(isinstance(result, Scene) for result in results)
        return isinstance(event, Mark | CoreEdit | TargetEdit | ModelChange | End)

    def _forget_oldest(self) -> None:
        held_s, size, entries = self._held.popleft()
        self._held_bytes -= size
        if not self._forgotten:
            self._forgotten_since_s = held_s
        self._forgotten += 1
        if isinstance(entries[0], Pose) and entries[0].device == self._registration:
            self._last_registration = entries
