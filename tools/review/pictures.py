"""Draws a recording's RF frames while it is played. The recording itself keeps only two pictures a second.

An engine with no model takes the case up from the last checkpoint, as a restarted service would, so it places
and outlines each frame as the room saw it. A contrast picture cannot be drawn that way, since its mask
depends on all the frames before it.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from typing import get_args

from sonograde.adapters.recording.codec import NoPixels
from sonograde.adapters.recording.entries import Checkpoint, Entry, NextCase
from sonograde.adapters.recording.reader import Recording, Skimmed
from sonograde.models.anatomy import Surface
from sonograde.streamer.built_in import RF
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Event, Frame, ModelChange, Resume
from sonograde.streamer.results import Map, Outlines, Result
from sonograde.streamer.state import State
from sonograde.tools.review.curves import site_of_stream
from sonograde.tools.review.index import ReplayStart, ResultIndex

_LEAD_S = 0.2
"""Frames older than this are passed over. It spans a frame's interval and its wait for its pose."""
_DRAWN = ((Map.type, RF.picture), (Outlines.type, RF.picture))


class Pictures:
    """Answers on a thread of its own, since the first picture waits for the kernels to load."""

    def __init__(self, index: ResultIndex) -> None:
        self._index, self._recording = index, copy(index.recording)  # each pass sets a recording's `losses`
        self._replay: _FrameReplay | None = None
        self._thread = ThreadPoolExecutor(1, "pictures")

    def renew(self, results: list[Result], time_s: float) -> Future[list[Result]]:
        """Ask for a moment's results, with any RF picture and its outlines replaced by the newest frame's."""
        return self._thread.submit(self._renew, results, time_s)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _renew(self, results: list[Result], time_s: float) -> list[Result]:
        start = self._index.replay_start(time_s - _LEAD_S)
        if start is None or not any(each.key == _DRAWN[0] for each in results):
            return results
        if self._replay is None or self._replay.start is not start or self._replay.time_s > time_s:
            self._replay = _FrameReplay(self._recording, start, tuple(self._index.surfaces.values()))
        return list({each.key: each for each in (*results, *self._replay.draw(time_s))}.values())


class _FrameReplay:
    """An engine that follows the recording from one checkpoint on, until the case ends or is resumed."""

    def __init__(self, recording: Recording, start: ReplayStart, surfaces: tuple[Surface, ...]) -> None:
        self.start, self.time_s = start, start.time_s
        self._engine = Engine(site_of_stream(recording, RF.name), {}, recording.methods, contain_faults=True)
        self._state = State()
        self._entries = recording.skim(Checkpoint, NextCase, *get_args(Event), start=start.bookmark)
        self._next: Entry | Skimmed | None = None
        if isinstance(saved := _decoded(next(self._entries, None)), Checkpoint):
            now, snapshot = start.arrival, saved.snapshot
            self._engine.push(
                Resume(arrival=now, snapshot=snapshot, last_arrival=now, down_s=0, surfaces=surfaces)
            )
            self._next = next(self._entries, None)

    def draw(self, time_s: float) -> list[Result]:
        """Go on to this time, and return the newest picture with its outlines, if there is one."""
        self.time_s, until = time_s, self.start.arrival + time_s - self.start.time_s
        while (entry := self._next) is not None and not isinstance(entry, Resume | NextCase):
            arrival = (entry.fields if isinstance(entry, Skimmed) else vars(entry)).get("arrival")
            if arrival is not None:
                if arrival > until:
                    return self._newest()
                self._push(entry, is_old=arrival < until - _LEAD_S)
            self._next = next(self._entries, None)
        return []

    def _push(self, entry: Entry | Skimmed, is_old: bool) -> None:
        if is_old and isinstance(entry, Skimmed) and entry.kind is Frame:
            return
        if isinstance(event := _decoded(entry), Event) and not isinstance(event, ModelChange):
            self._state.update(self._engine.push(event))

    def _newest(self) -> list[Result]:
        self._state.update(self._engine.make_maps())
        made = (each for each in self._state.snapshot() if isinstance(each, Map | Outlines))
        return [each for each in made if each.key in _DRAWN and not each.blank]


def _decoded(entry: Entry | Skimmed | None) -> Entry | None:
    """Return the entry in full, or None if it is damaged."""
    with suppress(NoPixels, ValueError):
        return entry.decode() if isinstance(entry, Skimmed) else entry
    return None
