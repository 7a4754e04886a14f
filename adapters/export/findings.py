"""What is worth keeping from a run of results: each case's record of findings, and each last valid map."""

from dataclasses import dataclass, field

from sonograde.streamer.events import Point
from sonograde.streamer.results import Findings, Health, Map, Result, Scene

PICTURES = {"rf": "rf.bmode", "dce": "dce.picture"}
"""The map that each stream's other maps are drawn over. Both are black outside the fan."""


@dataclass
class RunFindings:
    cases: dict[int, Findings] = field(default_factory=dict)
    """By the case's number."""
    maps: dict[str, Map] = field(default_factory=dict)
    pictures: dict[str, Map | None] = field(default_factory=dict)
    """For each map, its stream's picture at that moment."""
    markers: dict[str, list[tuple[str, Point]]] = field(default_factory=dict)
    """For each map, where the targets were at that moment."""
    health: Health | None = None
    _scene: Scene | None = None

    def take(self, result: Result) -> None:
        match result:
            case Scene():
                self._scene = result
            case Findings():
                self.cases[result.case] = result
            case Map(blank=None | False):
                self._take_map(result)
            case Health():
                self.health = result

    def nothing_usable(self) -> list[str]:
        """The reason, for each stream that got frames and used none."""
        streams, devices = (self.health.streams, self.health.devices) if self.health else ({}, {})
        unused = (
            each for each in streams.values() if each.device in devices and not devices[each.device].used
        )
        return [each.reason or each.status for each in unused]

    def _take_map(self, new: Map) -> None:
        self.maps[new.name] = new
        targets = self._scene.targets if self._scene else ()
        self.markers[new.name] = [(each.name, each.position_mm) for each in targets if each.position_mm]
        stream = new.name.partition(".")[0]
        picture = self.maps.get(PICTURES[stream])
        for name, each in self.maps.items():  # the maps of one moment come in any order
            if each is new or (new is picture and name.startswith(stream) and each.time == new.time):
                self.pictures[name] = picture
