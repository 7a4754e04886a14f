"""The one queue into the engine's thread. Putting never waits, and what does not fit is counted."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from sonograde.streamer.counters import OTHERS
from sonograde.streamer.events import Command, Drop, Event, Frame, Pose
from sonograde.streamer.limits import MAX_DEVICES

MAX_BYTES = 256 << 20
MAX_EVENTS = 16384
"""Of frames, poses and drops. As many again are kept for targets and marks, which cannot be replaced."""

Call = Callable[[], None]


@dataclass(frozen=True)
class Request:
    """A command whose sender waits to hear what became of it. It keeps its place among the events."""

    command: Command
    deadline: float
    refusal: Future[str | None]

    @property
    def arrival(self) -> float:
        return self.command.arrival


class Inbox:
    def __init__(self) -> None:
        self._ready = threading.Condition(threading.Lock())
        self._events: deque[Event | Request] = deque()
        self._calls: deque[Call] = deque()
        self._bytes = 0
        self._refused: Counter[str] = Counter()

    @property
    def has_events(self) -> bool:
        return bool(self._events)

    def put(self, event: Event | Request) -> None:
        size = _size(event)
        room = MAX_EVENTS if isinstance(event, Frame | Pose | Drop) else 2 * MAX_EVENTS
        with self._ready:
            if len(self._events) >= room or self._bytes + size > MAX_BYTES:
                device = getattr(event, "device", OTHERS)
                known = device in self._refused or len(self._refused) < MAX_DEVICES
                self._refused[device if known else OTHERS] += getattr(event, "count", 1)
                return
            self._own_up(event.arrival)
            self._events.append(event)
            self._bytes += size
            self._ready.notify()

    def call(self, call: Call) -> None:
        """Have the engine's thread run this before its next event."""
        with self._ready:
            self._calls.append(call)
            self._ready.notify()

    def get(self, timeout_s: float) -> Event | Request | Call | None:
        with self._ready:
            if not (self._calls or self._events):
                self._own_up(time.perf_counter())
            if not (self._calls or self._events):
                self._ready.wait(timeout_s)
            if self._calls:
                return self._calls.popleft()
            if not self._events:
                return None
            self._bytes -= _size(self._events[0])
            return self._events.popleft()

    def _own_up(self, arrival: float) -> None:
        for device, count in self._refused.items():
            detail = "messages came faster than the service could take them"
            self._events.append(
                Drop(arrival=arrival, device=device, reason="overload", detail=detail, count=count)
            )
        self._refused.clear()


def _size(event: Event | Request) -> int:
    return event.pixels.nbytes if isinstance(event, Frame) else 0
