"""Keeps the published maps true. Viewers hold the last map they got, so an outdated one is blanked."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from sonograde.streamer.results import Map


@dataclass(frozen=True, kw_only=True, eq=False)
class Refresh:
    """A stream's `MapJob`, with the versions of the maps that could be shown when it was handed out."""

    stream: str
    run: Callable[[], list[Map]]
    intact: Callable[[], bool]
    final: bool
    showing: Mapping[str, int]


def blanked(old: Map, time: float | None) -> Map:
    """Return the all-unknown map that takes this one's place."""
    unknown = np.full_like(old.pixels, np.nan if old.pixels.dtype.kind == "f" else 0)
    time = old.time if time is None else time
    return replace(old, pixels=unknown, time=time, final=False, arrival_time=None, blank=True)


class PublishedMaps:
    """The maps of one method that viewers hold. It outlives the cases, whose last maps it must blank."""

    def __init__(self) -> None:
        self.showing: dict[str, int] = {}
        """The maps that may be shown, each with a version number that is never used again."""
        self.made = 0
        self.discarded = 0
        """Counts the refreshes whose input was overwritten before they had finished."""
        self._stream_versions: Mapping[str, Hashable] = {}
        self._versions = itertools.count(1)
        self._published: dict[str, Map] = {}

    def follow(self, stream_versions: Mapping[str, Hashable], time: float | None) -> list[Map]:
        """Take what the stream says may be shown, and return blanks for the other published maps."""
        if stream_versions == self._stream_versions:
            return []
        kept = {name for name, each in stream_versions.items() if self._stream_versions.get(name) == each}
        self.showing = {
            name: self.showing[name] if name in kept else next(self._versions) for name in stream_versions
        }
        self._stream_versions = dict(stream_versions)
        return self.blank(self._published.keys() - kept, time)

    def blank(self, names: Iterable[str], time: float | None) -> list[Map]:
        """Return blanks for those of the named maps that have been published."""
        return [blanked(self._published.pop(name), time) for name in sorted(names) if name in self._published]

    def accept(self, refresh: Refresh, maps: list[Map]) -> list[Map]:
        """Return those of a refresh's maps that were not outdated while they were being made."""
        if not refresh.intact():
            self.discarded += 1
            return []
        self.made += 1
        current = [
            each
            for each in maps
            if each.name in self.showing and refresh.showing.get(each.name) == self.showing[each.name]
        ]
        self._published.update((each.name, each) for each in current)
        return current
