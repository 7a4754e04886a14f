"""What is worth keeping from a run of results: each case's findings and holds, and each last valid map."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sonograde.adapters.export.curves import MeasuredRegion, curve_tables
from sonograde.adapters.export.record import SpatialRecord
from sonograde.adapters.export.tables import HoldName, findings_tables, without_holds
from sonograde.adapters.sheets.table import OutputTable
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.events import Event
from sonograde.streamer.method import Method
from sonograde.streamer.results import Findings, Health, Map, Point, Result, Scene
from sonograde.streamer.settings import Settings


@dataclass
class RunFindings:
    """Is given every result of a run through `take`, and holds what the summary and the export show."""

    methods: tuple[Method, ...] = METHODS
    cases: dict[int, Findings] = field(default_factory=dict)
    """Each case's last record, by the case's number."""
    maps: dict[str, Map] = field(default_factory=dict)
    """The last map of each name that was not a blank."""
    pictures: dict[str, Map | None] = field(default_factory=dict)
    """For each map, its stream's picture at that moment."""
    markers: dict[str, list[tuple[str, Point]]] = field(default_factory=dict)
    """For each map, where the targets were at that moment."""
    regions: dict[tuple[int, int, int], MeasuredRegion] = field(default_factory=dict)
    """The curves of any regions that were asked for, by their `key`."""
    health: Health | None = None
    record: SpatialRecord = field(init=False)
    """Where the run's holds and cores lie."""
    _scene: Scene | None = None

    def __post_init__(self) -> None:
        self.begin(Settings())

    def begin(self, site: Settings) -> None:
        """Take the settings of the run, before its first event. Without them it counts as untracked."""
        self.record = SpatialRecord(site, self.methods)

    def following(self, events: Iterable[Event]) -> Iterator[Event]:
        """Pass the run's events on, noting the anatomy and the registration, which no result holds."""
        for event in events:
            self.record.follow(event)
            yield event

    def take(self, result: Result) -> None:
        """Take the run's next result."""
        self.record.take(result)
        match result:
            case Scene():
                self._scene = result
            case Findings():
                self.cases[result.case] = result
            case Map(blank=None | False):
                self._take_map(result)
            case Health():
                self.health = result

    def tables(self, hold_name: HoldName = without_holds) -> dict[str, OutputTable]:
        """Return every table of the run, by its file's name without `.csv`."""
        return findings_tables(self.cases.values(), self.record, hold_name) | curve_tables(
            self.regions.values()
        )

    def nothing_usable(self) -> list[str]:
        """Return the reason for each stream that got frames and used none."""
        streams, devices = (self.health.streams, self.health.devices) if self.health else ({}, {})
        unused = (
            each for each in streams.values() if each.device in devices and not devices[each.device].used
        )
        return [each.reason or each.status for each in unused]

    def _take_map(self, new: Map) -> None:
        self.maps[new.name] = new
        targets = self._scene.targets if self._scene else ()
        self.markers[new.name] = [(each.name, each.position_mm) for each in targets if each.position_mm]
        method = next(each for each in self.methods if each.name == new.method)
        picture = self.maps.get(method.picture or "")
        for name, each in self.maps.items():  # the maps of one moment come in any order
            if each is new or (new is picture and each.method == new.method and each.time == new.time):
                self.pictures[name] = picture
