"""Finds the results that stood at any moment of a recording.

A recording is mostly frames, and one that was cut short has no index. So one pass copies its results and maps
into a temporary SQLite database, which lies on the disk and is gone when the process ends. A moment is then
the newest row of each result's key up to that time. That takes the same time and memory in any recording,
whoever wrote its file.
"""

import math
import sqlite3
from bisect import bisect_right
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple, get_args

from sonograde.adapters.recording.codec import decode, encode
from sonograde.adapters.recording.entries import Checkpoint, Entry, Gap, NextCase, is_vital
from sonograde.adapters.recording.findings import WallClock, format_1_entries
from sonograde.adapters.recording.reader import Bookmark, Recording, Skimmed
from sonograde.models.anatomy import Surface
from sonograde.models.errors import InputError
from sonograde.streamer.anatomy import checksum
from sonograde.streamer.events import Anatomy, Event, Frame, Mark, Pose, Resume
from sonograde.streamer.results import Findings, Grade, Guide, Key, Map, Overlay, Result, Scene
from sonograde.streamer.state import State
from sonograde.tools.review.timeline import Timeline

_SCHEMA = """
PRAGMA page_size = 65536;
PRAGMA journal_mode = OFF;
-- A row without `data` says that its key has no result from then on.
CREATE TABLE results (key INTEGER, time_s REAL, curves_s REAL, data BLOB, pixels BLOB);
"""
_NEWEST = """
SELECT time_s, rowid, curves_s, data FROM results WHERE key = ? AND time_s <= ?
ORDER BY time_s DESC, rowid DESC LIMIT 1
"""
_INSTANT_S = 1e-6
"""A gap begins this long after the last event before it, so that the event's results can still be seen."""
_BATCH_ROWS = 200
"""Up to this many rows without pixels are inserted in one call."""
_REPLAY_STARTS_APART_S = 4.0
"""A recording has a checkpoint every 5 s while frames flow. Starting a replay costs as much as ten frames."""


class ReplayStart(NamedTuple):
    """A checkpoint, with its time on the review's clock and on that of the events' arrivals."""

    time_s: float
    arrival: float
    bookmark: Bookmark


class _Row(NamedTuple):
    time_s: float
    id: int
    curves_s: float | None
    """Of a map of a bolus: when the measurement behind it was first shown."""
    data: bytes


def timed_entries(recording: Recording, *kinds: type) -> Iterator[tuple[float, Entry | Skimmed]]:
    """Skim the case's events, gaps and entries of these kinds, each with its seconds from the start.

    A result has the time of the event before it, and times never run back.
    """
    clock, now_s, over = WallClock(recording.opening), 0.0, False
    for entry in recording.skim(NextCase, Gap, *get_args(Event), *kinds):
        over = over or isinstance(entry, NextCase)  # the rest is read only for its losses
        if over:
            continue
        if isinstance(entry, Resume):  # the restarted service had none of the old one's results
            now_s += _INSTANT_S
            yield now_s, Gap(cause="cut")
        if isinstance(entry, Gap):
            now_s += _INSTANT_S
        elif not isinstance(entry, Skimmed):
            clock.follow(entry)
        elif entry.kind in (Frame, Pose):
            clock.move_to(entry.fields["arrival"])
        now_s = max(now_s, clock.elapsed_s)
        yield now_s, entry


class ResultIndex:
    """A recording's results by time. Use it from one thread at a time."""

    def __init__(self, recording: Recording) -> None:
        """Read the whole recording, but for its frames' pixels."""
        self.recording = recording
        self.timeline = Timeline(recording.opening.format_version)
        self.surfaces: dict[int, Surface] = {}
        """The case's glands and lesions, by the checksums by which checkpoints name them."""
        self._replay_starts: list[ReplayStart] = []
        self._unwritten: list[tuple[object, ...]] = []
        self._keys: dict[Key, int] = {}
        self._standing: dict[Key, Result | None] = {}
        """While reading, the newest result of each key that a gap would end, or None for an undecoded one."""
        self._measured: tuple[tuple[float, bool], float] | None = None
        """While reading, the newest bolus map's `time` and `final`, and when those were first seen."""
        self._database = sqlite3.connect("", check_same_thread=False)
        try:
            self._database.executescript(_SCHEMA)
            self._read()
        except sqlite3.OperationalError as error:
            self.close()
            raise InputError(
                f"Cannot keep a temporary copy of the recording's results: {error}. "
                "Free some space in the folder for temporary files, or name another in TMPDIR."
            ) from error

    def results_at(self, time_s: float, maps: Collection[str]) -> list[Result]:
        """Return the results that stood at this time, the scene first. Of maps, only the named ones."""
        keys = (key for key in self._keys if key[0] != Map.type or key[1] in maps)
        state = State()
        state.update([Scene(case=self.recording.opening.case, targets=())])
        for row in sorted(filter(None, (self._newest(key, time_s) for key in keys))):
            with suppress(ValueError):  # a skimmed result is checked only now
                result = decode(row.data, partial(self._pixels, row), self.recording.methods)
                assert isinstance(result, Result)
                state.update([result])
        return state.snapshot()

    def bolus_shown_at(self, time_s: float) -> tuple[str, float] | None:
        """If a bolus's maps stood at this time, return their method, and when they were first shown."""
        for kind, name in self._keys:
            row = self._newest((kind, name), time_s) if kind == Map.type else None
            if row and row.curves_s is not None:
                return name.partition(".")[0], row.curves_s
        return None

    def replay_start(self, time_s: float) -> ReplayStart | None:
        """Return the checkpoint from which to replay this time, if one can be reached at once."""
        before = bisect_right(self._replay_starts, time_s, key=lambda start: start.time_s)
        return self._replay_starts[before - 1] if before and not self.recording.is_rewritten else None

    def close(self) -> None:
        self._database.close()

    def _newest(self, key: Key, time_s: float) -> _Row | None:
        found = self._database.execute(_NEWEST, (self._keys[key], time_s)).fetchone()
        return _Row(*found) if found and found[-1] else None

    def _pixels(self, row: _Row) -> bytes:
        with self._database.blobopen("results", "pixels", row.id, readonly=True) as blob:
            return blob.read()

    def _read(self) -> None:
        arrival = self.recording.opening.arrival
        for time_s, entry in timed_entries(self.recording, Result, Checkpoint):
            self.timeline.follow(time_s, entry)
            if not isinstance(entry, Skimmed):
                arrival = getattr(entry, "arrival", arrival)
                self._take_decoded(time_s, entry)
            elif entry.kind in (Grade, Guide):
                key = entry.fields["type"], entry.fields["target"] if entry.kind is Grade else ""
                self._standing[key] = None
                self._insert(key, time_s, entry.data)
            elif entry.kind is not Checkpoint:
                arrival = entry.fields["arrival"]
            elif not self._replay_starts or time_s - self._replay_starts[-1].time_s > _REPLAY_STARTS_APART_S:
                self._replay_starts.append(ReplayStart(time_s, arrival, entry.bookmark))
        self.losses = [str(loss) for loss in self.recording.losses]
        """What is missing from the recording, in words."""
        if self.recording.opening.format_version == 1:
            self._add_derived_findings()
        self._standing.clear()
        self._write_rows()
        self._database.execute("CREATE INDEX by_time ON results (key, time_s)")
        self._database.commit()

    def _take_decoded(self, time_s: float, entry: Entry) -> None:
        if isinstance(entry, Result):
            self._add(time_s, entry)
        elif isinstance(entry, Gap):
            self._end_results(time_s, entry)
        elif isinstance(entry, Anatomy):
            self.surfaces |= {checksum(surface): surface for surface in entry.surfaces}

    def _add(self, time_s: float, result: Result) -> None:
        if isinstance(result, Map):  # its own overlay follows it, and the last one's blank may be unrecorded
            for key, shown in list(self._standing.items()):
                if isinstance(shown, Overlay) and shown.source == result.name and not shown.blank:
                    self._end(key, time_s)
        if isinstance(result, Map) and result.blank:
            self._end(result.key, time_s)
            return
        curves_s = None
        if isinstance(result, Map) and result.arrival_time is not None:
            if self._measured is None or self._measured[0] != (result.time, result.final):
                self._measured = (result.time, result.final), time_s
            curves_s = self._measured[1]
        pixels = result.pixels.tobytes() if isinstance(result, Map) else None
        self._insert(result.key, time_s, encode(result), pixels, curves_s)
        if not (isinstance(result, Findings) or is_vital(result, self.recording.opening)):
            self._standing[result.key] = result

    def _end_results(self, time_s: float, gap: Gap) -> None:
        """End the results that may have changed unrecorded.

        If only pictures are missing, those are the maps that are not final, and what is drawn over them.
        """
        only_pictures = gap.device is not None or gap.cause == "no_tissue"
        for key, result in list(self._standing.items()):
            drawn = self._standing.get((Map.type, result.source)) if isinstance(result, Overlay) else result
            is_final = isinstance(drawn, Map) and drawn.final
            if not only_pictures or (isinstance(result, Map | Overlay) and not is_final):
                self._end(key, time_s)

    def _end(self, key: Key, time_s: float) -> None:
        self._standing.pop(key, None)
        self._insert(key, time_s, None)

    def _add_derived_findings(self) -> None:
        """Give a recording of format 1 the record of findings as it would have stood after each core."""
        clock, marked_s = WallClock(self.recording.opening), math.inf
        for entry in format_1_entries(self.recording):
            if isinstance(entry, Mark):
                clock.follow(entry)
                marked_s = clock.elapsed_s
            elif isinstance(entry, Findings):
                time_s, marked_s = min(marked_s, self.timeline.duration_s), math.inf
                self.timeline.follow(time_s, entry)
                self._add(time_s, entry)

    def _insert(
        self,
        key: Key,
        time_s: float,
        data: bytes | None,
        pixels: bytes | None = None,
        curves_s: float | None = None,
    ) -> None:
        number = self._keys.setdefault(key, len(self._keys))
        self._unwritten.append((number, time_s, curves_s, data, pixels))
        if pixels or len(self._unwritten) >= _BATCH_ROWS:
            self._write_rows()

    def _write_rows(self) -> None:
        self._database.executemany("INSERT INTO results VALUES (?, ?, ?, ?, ?)", self._unwritten)
        self._unwritten.clear()
