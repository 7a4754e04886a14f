"""Runs events through an engine as fast as they can be read.

Maps cost far more than frames, and most would be replaced at once. So the newest refresh of each stream is
kept unrun, and is run only when it is final, when it turns out to be the last valid one, or when it is due.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from sonograde.streamer.engine import Engine
from sonograde.streamer.events import End, Event
from sonograde.streamer.maps import Mapped, Refresh, blanked, map_name
from sonograde.streamer.results import Result


def run_offline(
    engine: Engine,
    events: Iterable[Event],
    *,
    maps: Collection[str] | None = None,
    map_interval_s: float = math.inf,
) -> Iterator[Result]:
    """Push the events and then an End, and yield every result.

    Each name's last valid map is among them, before the blank that replaces it. `maps` names the streams
    whose maps are wanted, by default all. `map_interval_s` asks for maps at that interval too, in the events'
    own time.
    """
    deferred = [
        _DeferredMaps(engine, stream, map_interval_s) for stream in (engine.streams if maps is None else maps)
    ]
    for event in _with_end(events):
        results = engine.push(event)
        showing = engine.showing()
        for stream_maps in deferred:
            yield from stream_maps.last_valid(showing, results)
        yield from results
        for stream_maps in deferred:
            yield from stream_maps.advance(event)


def _with_end(events: Iterable[Event]) -> Iterator[Event]:
    """Yield the events with exactly one End, which comes last."""
    arrival = 0.0
    for event in events:
        arrival = event.arrival
        if not isinstance(event, End):
            yield event
    yield End(arrival=arrival)


@dataclass
class _DeferredMaps:
    """Holds one stream's newest refresh until it is needed."""

    engine: Engine
    stream: str
    interval_s: float
    kept: Refresh | None = None
    due: float | None = None

    def last_valid(self, showing: Mapping[str, int], coming: list[Result]) -> list[Mapped]:
        """Make the kept maps if any is now outdated, with a blank for each that has none among `coming`."""
        if self.kept is None or self.kept.showing.items() <= showing.items():
            return []
        refresh, self.kept = self.kept, None
        made = [each for each in refresh.run() if map_name(each) in refresh.showing]
        if not refresh.intact():
            return []
        accepted = self.engine.accept(refresh, made)
        settled = {each.key for each in (*accepted, *coming)}
        emptied = [each for each in accepted if each.blank]
        return made + emptied + [blanked(each, None) for each in made if each.key not in settled]

    def advance(self, event: Event) -> list[Mapped]:
        """Keep the newest refresh, and make its maps if they are final or due."""
        self.kept = self.engine.refresh(self.stream) or self.kept
        if self.kept is None:
            return []
        if self.due is None:
            self.due = event.arrival + self.interval_s
        if not (self.kept.final or event.arrival >= self.due or isinstance(event, End)):
            return []
        refresh, self.kept, self.due = self.kept, None, None
        return self.engine.accept(refresh, refresh.run())
