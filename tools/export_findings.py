"""What is worth keeping from a run of results: each target's best reading, and each last valid map."""

from dataclasses import dataclass, field

from sonograde.streamer.events import Point
from sonograde.streamer.results import Grade, Health, Map, Perfusion, PlacedTarget, Result, Scene

PICTURES = {"rf": "rf.bmode", "dce": "dce.picture"}
"""The map that each stream's other maps are drawn over. Both are black outside the fan."""


@dataclass
class Finding:
    target: PlacedTarget
    """As it stood at its newest reading."""
    grade: Grade | None = None
    perfusion: Perfusion | None = None


@dataclass
class Findings:
    targets: dict[tuple[int, str], Finding] = field(default_factory=dict)
    """By case and name."""
    maps: dict[str, Map] = field(default_factory=dict)
    pictures: dict[str, Map | None] = field(default_factory=dict)
    """For each map, its stream's picture at that moment."""
    markers: dict[str, list[tuple[str, Point]]] = field(default_factory=dict)
    """For each map, where the targets were at that moment."""
    health: Health | None = None
    _scene: Scene = field(default_factory=lambda: Scene(case=1, targets=()))

    def take(self, result: Result) -> None:
        match result:
            case Scene():
                self._scene = result
                for target in result.targets:
                    finding = self.targets.setdefault((result.case, target.name), Finding(target))
                    if target.serial == finding.target.serial:
                        finding.target = target
            case Grade() | Perfusion():
                self._take_reading(result)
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

    def _take_reading(self, reading: Grade | Perfusion) -> None:
        finding = self.targets.get((self._scene.case, reading.target))
        if finding is None or _worth(reading) < _worth(getattr(finding, reading.type)):
            return
        target = next((each for each in self._scene.targets if each.name == reading.target), finding.target)
        if target.serial != finding.target.serial:
            # The target has moved. One row must not mix two places, so the better one keeps it.
            if _worth(reading) < max(_worth(finding.grade), _worth(finding.perfusion)):
                return
            finding.target, finding.grade, finding.perfusion = target, None, None
        setattr(finding, reading.type, reading)

    def _take_map(self, new: Map) -> None:
        self.maps[new.name] = new
        self.markers[new.name] = [
            (each.name, each.position_mm) for each in self._scene.targets if each.position_mm
        ]
        stream = new.name.partition(".")[0]
        picture = self.maps.get(PICTURES[stream])
        for name, each in self.maps.items():  # the maps of one moment come in any order
            if each is new or (new is picture and name.startswith(stream) and each.time == new.time):
                self.pictures[name] = picture


def _worth(reading: Grade | Perfusion | None) -> int:
    """A reading is replaced only by one that says as much. So a grade outlasts the lifting of the probe."""
    if reading is None or reading.status == "no_signal":
        return 0
    measured = reading.spectrum is not None if isinstance(reading, Grade) else bool(reading.parameters)
    final = isinstance(reading, Perfusion) and reading.final
    return 1 + measured + (reading.status == "ok") + 2 * final
