"""Reads a recorded case for use from Python: what the service found then, and the frames behind it."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from sonograde.adapters.export.record import SpatialRecord
from sonograde.adapters.export.tables import findings_tables, without_holds
from sonograde.adapters.recording.entries import NextCase
from sonograde.adapters.recording.findings import read_record
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import Site
from sonograde.models.arrays import Array, Floats
from sonograde.models.errors import InputError
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.streamer.core_holds import is_full
from sonograde.streamer.events import Anatomy, Event, Frame, Mark, Pose, Resume, TargetEdit
from sonograde.streamer.findings import uncored
from sonograde.streamer.results import Core, Findings, Grade, Map, Result
from sonograde.tools.api.maps import PlacedMap


@dataclass(frozen=True, eq=False)
class RecordedHold:
    """A full, steady window of RF at one target."""

    target: str
    core: Core | None
    """The core that the hold stands for, if one was taken."""
    grade: Grade
    """The reading that the service gave at the end of the window."""
    _case: "RecordedCase" = field(repr=False)

    def frames(self) -> tuple[Array, Floats]:
        """Read the window: its (frames, lines, samples) as the scanner sent them, and their times in s.

        A scanner without a clock gives the times at which its frames arrived.
        """
        return self._case._window_of(self.grade)


class RecordedCase:
    """One case's recording. Frames, results and maps are read one at a time, so any length fits in memory."""

    def __init__(self, path: Path) -> None:
        self._recording = Recording(path)
        self.path = path
        self.site: Site = self._recording.site
        """The settings that the service ran with."""
        self.started: datetime = self._recording.opening.started

    @cached_property
    def findings(self) -> Findings:
        """The case's record as it last stood."""
        return read_record(self._recording).findings

    @property
    def cores(self) -> tuple[Core, ...]:
        """Every marked core, in the order marked."""
        return self.findings.cores

    @property
    def holds(self) -> list[RecordedHold]:
        """The hold of each core that has one, and then the best hold at each place that has no core."""
        cored = [RecordedHold(core.target.name, core, core.hold, self) for core in self.cores if core.hold]
        return cored + [
            RecordedHold(found.target.name, None, found.grade, self)
            for found in uncored(self.findings)
            if found.grade and is_full(found.grade)
        ]

    def table(self, name: Literal["targets", "cores", "boluses"] = "cores") -> list[dict[str, Any]]:
        """Return the rows of one of the tables of `analyze --out`, which `pandas.DataFrame` takes."""
        record = SpatialRecord(self.site, self._recording.methods)
        kinds = (NextCase, Pose, Anatomy, TargetEdit, Mark, Resume, Findings)
        for entry in takewhile(lambda each: not isinstance(each, NextCase), self._recording.entries(*kinds)):
            if isinstance(entry, Event):
                record.follow(entry)
            elif isinstance(entry, Result):
                record.take(entry)
        record.take(self.findings)
        tables = findings_tables([self.findings], record, without_holds)
        if name not in tables:
            raise InputError(f"There is no table {name!r}. The tables are {', '.join(tables)}.")
        return tables[name].records()

    def frames(self, stream: Literal["rf", "dce"] = "rf") -> Iterator[Frame]:
        """Yield one stream's frames, each with its `pixels` and `time`."""
        devices = self._devices(stream)
        return (
            each for each in self._recording.events() if isinstance(each, Frame) and each.device in devices
        )

    def results(self) -> Iterator[Result]:
        """Yield the results that the service published, in order. Only some of its maps were recorded."""
        return (PlacedMap.of(each) if isinstance(each, Map) else each for each in self._recording.results())

    def maps(self, name: str) -> Iterator[PlacedMap]:
        """Yield the recorded maps of one name, such as `rf.malignancy`, without the blanks between them."""
        recorded = (each for each in self._recording.results() if isinstance(each, Map))
        return (PlacedMap.of(each) for each in recorded if each.name == name and not each.blank)

    def __repr__(self) -> str:
        return f"<RecordedCase {self.path.name}, begun {self.started:%Y-%m-%d %H:%M}>"

    def _devices(self, stream: str) -> set[str]:
        """Return the names under which a stream's frames may have come, since OpenIGTLink cuts a long one."""
        if stream not in self.site.streams:
            held = " and ".join(f"[{name}]" for name in self.site.streams)
            raise InputError(f"{self.path} was recorded with {held}, and has no [{stream}].")
        device = self.site.streams[stream].device
        return {device, *(short for short, whole in self.site.long_names.items() if whole == device)}

    def _window_of(self, hold: Grade) -> tuple[Array, Floats]:
        """Read up to the hold's own reading, which follows the last frame of its window."""
        assert self.site.rf
        devices, span_s = self._devices("rf"), (WINDOW - 0.5) / self.site.rf.frame_rate_hz
        window: deque[tuple[float, Array]] = deque()
        for entry in self._recording.entries(Frame, Grade):
            if isinstance(entry, Frame) and entry.device in devices:
                time = entry.time or entry.arrival
                window.append((time, entry.pixels))
                while not 0 <= time - window[0][0] <= span_s:
                    window.popleft()
            elif isinstance(entry, Grade) and entry.time == hold.time and is_full(entry) and window:
                times, frames = zip(*window, strict=True)
                return np.stack(frames), np.array(times)
        raise InputError(f"The frames of this hold are missing from {self.path}.")


def open_recording(path: str | PathLike[str]) -> RecordedCase:
    """Open a recording of the service. To measure it again, with another model or site, use `analyze`."""
    return RecordedCase(Path(path))
