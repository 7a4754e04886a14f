"""Keeps published maps true. Viewers hold the last map they got, so one that turns false is blanked."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from sonograde.models.folder import Kind
from sonograde.streamer.results import Map


@dataclass(frozen=True, kw_only=True, eq=False)
class Refresh:
    """A stream's map job, with the versions of the maps that were true when it was handed out."""

    stream: Kind
    run: Callable[[], list[Map]]
    intact: Callable[[], bool]
    final: bool
    showing: Mapping[str, int]


def blanked(old: Map, time: float | None) -> Map:
    """The all-unknown map that takes this one's place."""
    unknown = np.full_like(old.pixels, np.nan if old.pixels.dtype.kind == "f" else 0)
    time = old.time if time is None else time
    return replace(old, pixels=unknown, time=time, final=False, arrival_time=None, blank=True)


class MapBoard:
    """One stream's maps."""

    def __init__(self) -> None:
        self.showing: dict[str, int] = {}
        self.made = 0
        self.discarded = 0
        self._claims: Mapping[str, Hashable] = {}
        self._versions = itertools.count(1)
        self._published: dict[str, Map] = {}

    def follow(self, claims: Mapping[str, Hashable], time: float | None) -> list[Map]:
        """Take the stream's word for what may be shown, and blank the rest."""
        if claims == self._claims:
            return []
        kept = {name for name, claim in claims.items() if self._claims.get(name) == claim}
        self.showing = {name: self.showing[name] if name in kept else next(self._versions) for name in claims}
        self._claims = dict(claims)
        return self.blank(self._published.keys() - kept, time)

    def blank(self, names: Iterable[str], time: float | None) -> list[Map]:
        return [blanked(self._published.pop(name), time) for name in sorted(names) if name in self._published]

    def accept(self, refresh: Refresh, maps: list[Map]) -> list[Map]:
        if not refresh.intact():
            self.discarded += 1
            return []
        self.made += 1
        true = [
            m for m in maps if m.name in self.showing and refresh.showing.get(m.name) == self.showing[m.name]
        ]
        self._published.update((each.name, each) for each in true)
        return true
