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
"""The most pixels that may wait."""
MAX_EVENTS = 16384
"""The most frames, poses and drops that may wait. Targets and marks, which nothing replaces, get as many
places again."""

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
    """Any thread may put, and only the engine's gets. Calls go before events."""

    def __init__(self) -> None:
        self._ready = threading.Condition(threading.Lock())
        self._events: deque[Event | Request] = deque()
        self._calls: deque[Call] = deque()
        self._bytes = 0
        self._overflowed: Counter[str] = Counter()

    @property
    def has_events(self) -> bool:
        return bool(self._events)

    def put(self, event: Event | Request) -> None:
        """Queue an event or, if there is no room, count it towards a later Drop."""
        size = _size(event)
        room = MAX_EVENTS if isinstance(event, Frame | Pose | Drop) else 2 * MAX_EVENTS
        with self._ready:
            if len(self._events) >= room or self._bytes + size > MAX_BYTES:
                device = getattr(event, "device", OTHERS)
                known = device in self._overflowed or len(self._overflowed) < MAX_DEVICES
                self._overflowed[device if known else OTHERS] += getattr(event, "count", 1)
                return
            self._queue_drops(event.arrival)
            self._events.append(event)
            self._bytes += size
            self._ready.notify()

    def call(self, call: Call) -> None:
        """Have the engine's thread run this before its next event."""
        with self._ready:
            self._calls.append(call)
            self._ready.notify()

    def get(self, timeout_s: float) -> Event | Request | Call | None:
        """Return the next call or event, or None if none comes in time."""
        with self._ready:
            if not (self._calls or self._events):
                self._queue_drops(time.perf_counter())
            if not (self._calls or self._events):
                self._ready.wait(timeout_s)
            if self._calls:
                return self._calls.popleft()
            if not self._events:
                return None
            self._bytes -= _size(self._events[0])
            return self._events.popleft()

    def _queue_drops(self, arrival: float) -> None:
        """Queue a Drop for each device whose messages found no room."""
        for device, count in self._overflowed.items():
            detail = "messages came faster than the service could take them"
            self._events.append(
                Drop(arrival=arrival, device=device, reason="overload", detail=detail, count=count)
            )
        self._overflowed.clear()


def _size(event: Event | Request) -> int:
    return event.pixels.nbytes if isinstance(event, Frame) else 0
