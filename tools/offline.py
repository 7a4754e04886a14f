"""Runs events through an engine as fast as they can be read.

Maps cost far more than frames, and most would be replaced at once. So the newest refresh of each stream is
kept unrun, and is run only when it is final, when it turns out to be the last valid one, or when it is due.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from sonograde.models.folder import Kind
from sonograde.streamer.engine import Engine, Refresh
from sonograde.streamer.events import End, Event
from sonograde.streamer.results import Map, Result


def run_offline(
    engine: Engine,
    events: Iterable[Event],
    *,
    maps: Collection[Kind] = ("rf", "dce"),
    map_interval_s: float = math.inf,
) -> Iterator[Result]:
    """Push the events and then an End, and yield every result.

    Each name's last valid map is among them, before the blank that replaces it. `maps` lists the streams
    whose maps are wanted, and `map_interval_s` asks for rolling ones too, in the events' own time.
    """
    keepers = [_Keeper(engine, stream, map_interval_s) for stream in maps]
    for event in _ended(events):
        results = engine.push(event)
        showing = engine.showing()
        for keeper in keepers:
            yield from keeper.last_valid(showing)
        yield from results
        for keeper in keepers:
            yield from keeper.advance(event, showing)


def _ended(events: Iterable[Event]) -> Iterator[Event]:
    arrival = 0.0
    for event in events:
        arrival = event.arrival
        if not isinstance(event, End):
            yield event
    yield End(arrival=arrival)


@dataclass
class _Keeper:
    """Holds one stream's newest refresh until it is needed."""

    engine: Engine
    stream: Kind
    interval_s: float
    kept: Refresh | None = None
    shown: frozenset[tuple[str, int]] = frozenset()
    """What the kept refresh's stream could show when it was made."""
    due: float | None = None

    def last_valid(self, showing: dict[str, int]) -> list[Map]:
        if self.kept is None or self.shown <= showing.items():
            return []
        refresh, self.kept = self.kept, None
        made = refresh.run()
        names = dict(self.shown)
        return [each for each in made if each.name in names] if refresh.intact() else []

    def advance(self, event: Event, showing: dict[str, int]) -> list[Map]:
        if (refresh := self.engine.refresh(self.stream)) is not None:
            self.kept = refresh
            self.shown = frozenset(pair for pair in showing.items() if pair[0].startswith(self.stream))
        if self.kept is None:
            return []
        if self.due is None:
            self.due = event.arrival + self.interval_s
        if not (self.kept.final or event.arrival >= self.due or isinstance(event, End)):
            return []
        refresh, self.kept, self.due = self.kept, None, None
        return self.engine.accept(refresh, refresh.run())
