"""Collects the last maps of every hold and bolus of a case, and says which of them stands for a reading.

A hold's maps are replaced while it lasts and blanked when it ends, so the last before the blank are the
hold's. A bolus's are its final ones. A bolus counts as a hold here, since both are one measurement of one
plane. Pixels wait in a temporary file, so memory does not grow with the length of the case.
"""

import math
import re
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from sonograde.adapters.export.picture import in_one_plane
from sonograde.models.arrays import Floats
from sonograde.streamer.built_in import RF
from sonograde.streamer.core_holds import is_full
from sonograde.streamer.findings import uncored
from sonograde.streamer.method import Method
from sonograde.streamer.results import Findings, Grade, Map, Perfusion, Reading, Result

_IN_MEMORY_BYTES = 8 << 20
"""Pixels go to the disk once there are this many, so a short file needs no temporary space."""
_FOLDER_CHARS = 48
"""A folder's name is cut to this length, which fits every file system in any alphabet."""
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)


@dataclass(frozen=True)
class _StoredMap:
    without_pixels: Map
    offset: int
    """Where its pixels lie in the temporary file."""


@dataclass(eq=False)
class Hold:
    """One hold or bolus that has maps."""

    method: Method
    first_time: float
    last_time: float
    """The scanner's times of its first and its last full window."""
    bolus_number: int | None
    registration: Floats | None
    """The (4, 4) registration that was in force then, if one was."""
    stored: dict[str, _StoredMap] = field(default_factory=dict)


@dataclass
class _OpenHold:
    """The newest maps of a hold that has not ended."""

    maps: dict[str, Map] = field(default_factory=dict)
    first_time: float = math.inf
    last_time: float = -math.inf
    registration: Floats | None = None
    picture: Map | None = None
    """The method's newest picture, which may be of a later moment than `maps`."""


@dataclass(frozen=True)
class _FinalMap:
    """A bolus's final map, with its registration and the checksum of the gland that it was cut to."""

    map: Map
    registration: Floats | None
    gland: int | None


class HoldArchive:
    """Is given the results of one case through `take`."""

    def __init__(self, methods: tuple[Method, ...]) -> None:
        self._methods = {method.name: method for method in methods}
        self._open = {method.name: _OpenHold() for method in methods}
        self._holds: list[Hold] = []
        self._finals: dict[str, _FinalMap] = {}
        """The newest bolus's maps, by their names."""
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def take(self, result: Result, registration: Floats | None = None, gland: int | None = None) -> None:
        """Take the case's next result, with the registration and the gland's checksum now in force."""
        if isinstance(result, Map) and result.method in self._methods:
            if result.final and result.bolus_number is not None:
                final = self._finals[result.name] = self._as_first(_FinalMap(result, registration, gland))
                result, registration = final.map, final.registration
            self._take_map(result, self._methods[result.method], registration)
        elif isinstance(result, Grade) and RF.name in self._open:
            self._take_grade(result, self._open[RF.name])

    def finish(self) -> list[Hold]:
        """End the holds that are still running, and return all in the order in which they ended."""
        for method in self._methods.values():
            self._close(method)
        return self._holds

    def map_of(self, hold: Hold, name: str) -> Map:
        """Read one of a hold's maps back."""
        self._file.seek(hold.stored[name].offset)
        return replace(hold.stored[name].without_pixels, pixels=np.load(self._file))

    def hold_of(self, reading: Reading | None) -> Hold | None:
        """Return the hold that a reading came from. If the scanner's times repeat, that may be unknown."""
        holds = [hold for hold in self._holds if isinstance(reading, hold.method.reading)]
        if isinstance(reading, Perfusion):
            number = reading.bolus.number if reading.bolus else None
            holds = [hold for hold in holds if reading.parameters and hold.bolus_number == number]
        elif isinstance(reading, Grade) and is_full(reading) and reading.time is not None:
            holds = [hold for hold in holds if hold.first_time <= reading.time <= hold.last_time]
        else:
            return None
        return holds[0] if len(holds) == 1 else None

    def _as_first(self, new: _FinalMap) -> _FinalMap:
        """Give a final map that is sent again its first registration and, unless the gland is new, pixels."""
        old = self._finals.get(new.map.name)
        if old is None or old.registration is None:
            return new
        if (old.map.bolus_number, old.map.time) != (new.map.bolus_number, new.map.time):
            return new
        return old if old.gland == new.gland else replace(new, registration=old.registration)

    def _take_grade(self, grade: Grade, running: _OpenHold) -> None:
        if grade.time is not None and is_full(grade):
            running.first_time, running.last_time = min(running.first_time, grade.time), grade.time
        elif grade.status == "filling" and not running.maps:  # the hold before this one had no maps
            running.first_time, running.last_time = math.inf, -math.inf

    def _take_map(self, new: Map, method: Method, registration: Floats | None) -> None:
        running = self._open[method.name]
        if new.name == method.picture:
            running.picture = None if new.blank else new
            if not new.blank and any(each.time == new.time for each in running.maps.values()):
                running.maps[new.name] = new  # the maps of one moment come in any order
        elif new.blank:
            if new.name in running.maps:
                self._close(method)
        elif method.repeatable or new.final:
            old = running.maps.get(new.name)
            # The second test ends a hold whose blank fell into a gap of the recording.
            if old and (old.bolus_number != new.bolus_number or not in_one_plane(old, new)):
                self._close(method)
                running = self._open[method.name]
            running.maps[new.name], running.registration = new, registration
            if running.picture:
                running.maps[running.picture.name] = running.picture

    def _close(self, method: Method) -> None:
        ended = self._open[method.name]
        self._open[method.name] = _OpenHold(picture=ended.picture)
        last = next((each for name, each in ended.maps.items() if name != method.picture), None)
        if last is None:
            return
        if last.bolus_number is not None:  # a final map is sent again when the probe returns to its plane
            self._holds = [
                each
                for each in self._holds
                if each.method is not method or each.bolus_number != last.bolus_number
            ]
        first_time, last_time = min(ended.first_time, last.time), max(ended.last_time, last.time)
        hold = Hold(method, first_time, last_time, last.bolus_number, ended.registration)
        for name, each in ended.maps.items():
            if in_one_plane(last, each):
                offset = self._file.seek(0, 2)
                np.save(self._file, each.pixels)
                hold.stored[name] = _StoredMap(replace(each, pixels=np.empty(0), covariance=None), offset)
        self._holds.append(hold)


def folder_names(archive: HoldArchive, findings: Findings, taken: set[str]) -> dict[Hold, str]:
    """Name each hold's folder, and add the names to `taken` in lower case.

    A hold takes the name of the first core that it stands for or else of the first target, and a bolus or any
    other hold its number.
    """
    holds = archive.finish()
    names: dict[Hold, str] = {}
    for hold, wanted in _wanted_names(archive, holds, findings):
        if hold and hold not in names:
            name = base = _file_name(wanted)
            copy = 1
            while name.casefold() in taken:
                copy += 1
                name = f"{base}_{copy}"
            taken.add(name.casefold())
            names[hold] = name
    return names


def _wanted_names(
    archive: HoldArchive, holds: list[Hold], findings: Findings
) -> Iterator[tuple[Hold | None, str]]:
    for core in findings.cores:
        suffix = f"-{core.target_core}" if core.target_core > 1 else ""
        yield archive.hold_of(core.hold), core.target.name + suffix
    for found in uncored(findings):
        yield archive.hold_of(found.grade), found.target.name
    for number, hold in enumerate((each for each in holds if each.bolus_number is None), 1):
        yield hold, f"hold-{number}"
    for hold in holds:
        yield hold, f"bolus-{hold.bolus_number}"


def _file_name(text: str) -> str:
    """Make a user's text a name that is one plain folder on every system."""
    name = re.sub(r"[^\w\- ]", "_", text)[:_FOLDER_CHARS].strip() or "_"
    return f"{name}_" if _WINDOWS_DEVICE.fullmatch(name) else name
