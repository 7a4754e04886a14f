"""What is worth keeping from a run of results: each place's best reading, and each last valid map."""

from dataclasses import dataclass, field

from sonograde.streamer.events import Point
from sonograde.streamer.results import Grade, Health, Map, Perfusion, PlacedTarget, Result, Scene

PICTURES = {"rf": "rf.bmode", "dce": "dce.picture"}
"""The map that each stream's other maps are drawn over. Both are black outside the fan."""


@dataclass
class Finding:
    """What was measured at one place."""

    case: int
    target: PlacedTarget
    grade: Grade | None = None
    perfusion: Perfusion | None = None


@dataclass
class Findings:
    targets: list[Finding] = field(default_factory=list)
    """A target that is moved gets a new entry, and keeps the old one if something was measured there."""
    maps: dict[str, Map] = field(default_factory=dict)
    pictures: dict[str, Map | None] = field(default_factory=dict)
    """For each map, its stream's picture at that moment."""
    markers: dict[str, list[tuple[str, Point]]] = field(default_factory=dict)
    """For each map, where the targets were at that moment."""
    health: Health | None = None
    _current: dict[str, Finding] = field(default_factory=dict)

    def take(self, result: Result) -> None:
        match result:
            case Scene():
                self._current = {each.name: self._finding(result.case, each) for each in result.targets}
            case Grade() | Perfusion():
                finding = self._current.get(result.target)
                if finding and _worth(result) >= _worth(getattr(finding, result.type)):
                    setattr(finding, result.type, result)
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

    def _finding(self, case: int, target: PlacedTarget) -> Finding:
        old = self._current.get(target.name)
        if old and old.case == case:
            if old.target.serial == target.serial:
                old.target = target if target.position_mm else old.target
                return old
            if not (_is_measured(old.grade) or _is_measured(old.perfusion)):
                old.target, old.grade, old.perfusion = target, None, None
                return old
        self.targets.append(Finding(case, target))
        return self.targets[-1]

    def _take_map(self, new: Map) -> None:
        self.maps[new.name] = new
        targets = (finding.target for finding in self._current.values())
        self.markers[new.name] = [(each.name, each.position_mm) for each in targets if each.position_mm]
        stream = new.name.partition(".")[0]
        picture = self.maps.get(PICTURES[stream])
        for name, each in self.maps.items():  # the maps of one moment come in any order
            if each is new or (new is picture and name.startswith(stream) and each.time == new.time):
                self.pictures[name] = picture


def _is_measured(reading: Grade | Perfusion | None) -> bool:
    if isinstance(reading, Grade):
        return reading.spectrum is not None
    return reading is not None and bool(reading.parameters)


def _worth(reading: Grade | Perfusion | None) -> tuple[bool, ...]:
    """A reading is replaced only by one that says as much.

    So a grade outlasts the lifting of the probe, and one taken after a core or after contrast.
    """
    if isinstance(reading, Grade):
        measured = _is_measured(reading)
        return measured, reading.status == "ok", measured and not reading.flags, reading.status != "no_signal"
    return (_is_measured(reading), reading.final, reading.status != "no_signal") if reading else ()
