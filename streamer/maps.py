"""Replaces each outdated map with an all-unknown one, since viewers go on showing the last that they got."""

import itertools
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from sonograde.models.arrays import Array
from sonograde.streamer.results import Key, Map, Overlay

Mapped = Map | Overlay
"""What a refresh makes: maps, and the overlays that go with them."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Refresh:
    """A stream's `MapJob`, with the versions of the maps that could be shown when it was handed out."""

    stream: str
    run: Callable[[], list[Mapped]]
    intact: Callable[[], bool]
    final: bool
    showing: Mapping[str, int]


def map_name(mapped: Mapped) -> str:
    """Return a map's name, or that of the map that an overlay goes with."""
    return mapped.key[1]


def unknown_value(of: Map) -> Array:
    """Return the value of an unknown pixel, in the map's own type."""
    return np.array(np.nan if of.pixels.dtype.kind == "f" else 0, of.pixels.dtype)


def blanked(old: Mapped, time: float | None) -> Mapped:
    """Return the all-unknown map, or the empty overlay, that takes this one's place."""
    time = old.time if time is None else time
    if isinstance(old, Overlay):
        return type(old)(source=old.source, time=time, blank=True)
    unknown = np.full_like(old.pixels, unknown_value(old))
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
        self._published: dict[Key, Mapped] = {}

    def follow(self, stream_versions: Mapping[str, Hashable], time: float | None) -> list[Mapped]:
        """Take what the stream says may be shown, and return blanks for the other published maps."""
        if stream_versions == self._stream_versions:
            return []
        kept = {name for name, each in stream_versions.items() if self._stream_versions.get(name) == each}
        self.showing = {
            name: self.showing[name] if name in kept else next(self._versions) for name in stream_versions
        }
        self._stream_versions = dict(stream_versions)
        return self.blank({name for _, name in self._published} - kept, time)

    def blank(self, names: Collection[str], time: float | None) -> list[Mapped]:
        """Return blanks for those of the named maps that have been published, and for their overlays."""
        return [blanked(self._published.pop(key), time) for key in sorted(self._published) if key[1] in names]

    def accept(self, refresh: Refresh, maps: list[Mapped]) -> list[Mapped]:
        """Return those of a refresh's maps that were not outdated while they were being made.

        A map that comes without the overlay that it last had is followed by a blank for that overlay.
        """
        if not refresh.intact():
            self.discarded += 1
            return []
        self.made += 1
        still_true = {name for name, version in refresh.showing.items() if self.showing.get(name) == version}
        current = {each.key: each for each in maps if map_name(each) in still_true}
        times = {name: each.time for (_, name), each in current.items()}
        gone = [key for key in self._published if key[1] in times and key not in current]
        self._published |= current
        return [*current.values(), *(blanked(self._published.pop(key), times[key[1]]) for key in gone)]
