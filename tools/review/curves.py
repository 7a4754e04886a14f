"""Works out a recorded bolus's curves again. A recording holds only the final curves of its targets."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from dataclasses import replace

from sonograde.adapters.console.queries import CurveAtPoint, CurveOfRegion
from sonograde.adapters.recording.codec import NoPixels
from sonograde.adapters.recording.entries import Entry
from sonograde.adapters.recording.reader import Recording, Skimmed
from sonograde.adapters.site import Site
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import End, Event, Frame, Mark, Pose, Resume, SizeSeen, Tick
from sonograde.streamer.results import Curve
from sonograde.streamer.scheduler import TICK_S
from sonograde.tools.review.index import timed_entries


class Curves:
    """Answers on a thread of its own, so that pictures never wait for a curve.

    One replay is kept. Later times take it further, and an earlier one starts it again.
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = copy(recording)  # each pass through a recording sets its `losses`
        self._replay: _StreamReplay | None = None
        self._thread = ThreadPoolExecutor(1, "curves")
        self._closing = threading.Event()

    def curve_at(
        self, stream: str, time_s: float, place: CurveAtPoint | CurveOfRegion
    ) -> Future[Curve | None]:
        """Ask for the curve that a click or a drawn region would have given at this time."""
        return self._thread.submit(self._curve_at, stream, time_s, place)

    def prepare(self, stream: str, time_s: float) -> None:
        """Begin to replay up to this time, so that a curve that is asked for there comes at once."""
        self._thread.submit(self._engine_at, stream, time_s)

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _curve_at(self, stream: str, time_s: float, place: CurveAtPoint | CurveOfRegion) -> Curve | None:
        if (engine := self._engine_at(stream, time_s)) is None:
            return None
        if isinstance(place, CurveAtPoint):
            return engine.curve_at(place.position_mm)
        read = engine.region_reader()
        return read(place.outline) if read else None

    def _engine_at(self, stream: str, time_s: float) -> Engine | None:
        """Take the replay to this time and return its engine, or None if the review closes first."""
        if self._replay is None or self._replay.stream != stream or self._replay.time_s > time_s:
            self._replay = _StreamReplay(self._recording, stream)
        while self._replay.advance(time_s):
            if self._closing.is_set():
                return None
        return self._replay.engine


def site_of_stream(recording: Recording, stream: str) -> Site:
    """Return the recording's site without its other streams."""
    return recording.site.model_copy(update=dict.fromkeys(recording.site.streams.keys() - {stream}))


class _StreamReplay:
    """An engine with one stream, and no model or target, since a curve depends on neither."""

    def __init__(self, recording: Recording, stream: str) -> None:
        site = site_of_stream(recording, stream)
        self.stream, self._case = stream, recording.opening.case
        self.engine = Engine(site, {}, recording.methods, contain_faults=True)
        self.time_s = 0.0
        """The time of the newest event that the engine has had."""
        self._devices = site.devices | site.long_names.keys()
        self._events = self._read(recording)
        self._next = next(self._events, None)

    def advance(self, until_s: float) -> bool:
        """Give the engine the next event, or return False if there is none up to this time."""
        if self._next is None or self._next[0] > until_s:
            return False
        self.time_s, event = self._next
        self.engine.push(event)
        self._next = next(self._events, None)
        return True

    def _read(self, recording: Recording) -> Iterator[tuple[float, Event]]:
        """Yield the stream's events. Ticks stand for the others, so that its time-outs run as they did."""
        last_s = 0.0
        for time_s, entry in timed_entries(recording):
            event = self._own_event(entry)
            if event is None and isinstance(entry, Skimmed) and time_s - last_s >= TICK_S:
                event = Tick(arrival=entry.fields["arrival"])
            if event:
                last_s = time_s
                yield time_s, event

    def _own_event(self, entry: Entry | Skimmed) -> Event | None:
        if isinstance(entry, Skimmed) and entry.fields["device"] in self._devices:
            with suppress(NoPixels, ValueError):  # a damaged frame is a lost one
                entry = entry.decode()
        if isinstance(entry, Mark) and entry.what == "bolus":
            return replace(entry, case=None) if entry.case in (None, self._case) else None
        return entry if isinstance(entry, Frame | Pose | SizeSeen | Resume | Tick | End) else None
