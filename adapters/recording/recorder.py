"""Decides what is recorded, and in which case's file.

It runs on the engine's thread, so it only queues entries. `Writer` puts them on disk from its own thread.
"""

import hashlib
import logging
import math
import socket
import time
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime
from importlib.metadata import version
from itertools import dropwhile
from pathlib import Path

from sonograde.adapters.recording.batches import RecordBatch
from sonograde.adapters.recording.codec import without_paths
from sonograde.adapters.recording.entries import (
    FORMAT_VERSION,
    Checkpoint,
    Entry,
    MapsMade,
    MapsTaken,
    NextCase,
    Opening,
)
from sonograde.adapters.recording.mcap_file import create
from sonograde.adapters.recording.no_tissue import NoTissuePause
from sonograde.adapters.recording.unclosed import Unclosed, find_unclosed
from sonograde.adapters.recording.writer import DISK_FULL, Writer, free_bytes
from sonograde.adapters.site import Site
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import (
    CaseSnapshot,
    End,
    Event,
    Frame,
    LinkChange,
    Mark,
    ModelChange,
    Pose,
    Resume,
    Tick,
)
from sonograde.streamer.maps import Mapped, Refresh, map_name
from sonograde.streamer.results import Health, Key, Reading, RecordingHealth, Result, Scene

log = logging.getLogger(__name__)

_IDLE_S = 5.0
"""After this long without input, only the latest of the ticks that change nothing is kept."""
_LEAST_CHECKPOINT_S = 0.2
"""The least time between checkpoints of a case that changes with every frame."""
_CHECKPOINT_S = 5.0
"""The most time between checkpoints while frames flow, so that a restart reads only the file's end."""
_PROCEDURE_S = 20 * 60
"""The disk should have room for a procedure of this length."""


class Recorder:
    """Queues for the writer those events, results and maps that are to be kept.

    The scheduler calls `took` after each event, `mapping` when it starts a refresh (the making of a stream's
    newest maps), and `mapped` when that has finished.

    A case gets a file only once something happens in it. Maps are thinned to each method's interval, idle
    ticks are left out, and `NoTissuePause` leaves out long stretches without a patient.
    """

    def __init__(self, site: Site, models: Mapping[str, ModelFolder], engine: Engine | None = None) -> None:
        """Without the engine, every frame is recorded and no case can be resumed."""
        assert site.recordings is not False
        reserve_bytes = round(site.reserve_gb * 1e9)
        try:
            _warn_if_short(site, free_bytes(site.recordings) - reserve_bytes)
            create(site.recordings, "trial").close()  # tests the folder; closing deletes an empty file
        except OSError as error:
            if error.errno not in DISK_FULL:  # a full disk only pauses the recording
                raise InputError(
                    f"Cannot record to {site.recordings}: {error.strerror}. "
                    "Set `recordings` to a folder that can be written, or to false."
                ) from error
        self._methods = {method.name: method for method in (engine.methods if engine else METHODS)}
        self._site = without_paths(site).model_dump(
            mode="json", exclude_none=True, exclude={"recordings", "reserve_gb", "igtl"}
        )
        self._software = f"sonograde {version('sonograde')}"
        self._streams: dict[str, str] = {section.device: name for name, section in site.streams.items()}
        """The name of the method that takes each device's frames."""
        self._streams |= {
            short: self._streams[name] for short, name in site.long_names.items() if name in self._streams
        }
        self._models = dict(models)
        self._refreshes = 0
        self._opening: Opening | None = None
        self._begin_case(1, None, [], [])
        self._engine = engine
        self._pause = NoTissuePause(
            {device: self._methods[name] for device, name in self._streams.items()}, site.registration
        )
        self._unclosed = self._find_case_to_resume(site.recordings) if engine else None
        self._writer = Writer(site.recordings, reserve_bytes, self._unclosed)

    def resuming(self) -> list[Event]:
        """Return the events that the engine needs first, to go on with a killed service's case."""
        if self._unclosed is None:
            return []
        old, arrival = self._unclosed, time.perf_counter()
        down_s = max(time.time() - old.time_ns / 1e9, 0.0)
        log.warning(
            "Resuming case %d from %s, which broke off %.0f s ago. For another patient, mark a new case.",
            old.opening.case,
            old.path.name,
            down_s,
        )
        snapshot = old.checkpoint.snapshot
        return [
            Resume(
                arrival=arrival,
                snapshot=snapshot,
                last_arrival=old.last_arrival,
                down_s=down_s,
                surfaces=old.surfaces,
            ),
            *(
                ModelChange(arrival=arrival, stream=stream, folder=folder)
                for stream, folder in self._models.items()
                if folder.identity != old.checkpoint.models.get(stream)
            ),
        ]

    def took(
        self, event: Event, results: Sequence[Result], carry_over: Sequence[Event] | None = None
    ) -> None:
        """Record an event and its results. `carry_over` is given when the event began a new case."""
        if self._engine and self._opening and carry_over is not None:
            for last, its_results in self._engine.taken_back:
                self._pause.must_record(last, its_results, False)
                self._waiting |= {object(): entries for entries in self._pause.release()}
                self._put(last.arrival, last, *its_results)
        if isinstance(event, ModelChange):
            self._models[event.stream] = event.folder
        record_now = self._pause.must_record(event, results, self._shows_no_tissue(event))
        if isinstance(event, Resume) and self._unclosed:
            self._begin_case(self._unclosed.opening.case, None, [], [])
            self._opening, carry_over = self._unclosed.opening, None
        if carry_over is not None:
            self._pause.clear()
            if self._opening:
                self._put(event.arrival, NextCase())
            case = next((result.case for result in reversed(results) if isinstance(result, Scene)), 0)
            label = event.label if isinstance(event, Mark) else None
            self._begin_case(case or self._case + 1, label, carry_over, results)
            return
        if not record_now:
            self._pause.hold_back((event, *results))
            return
        if isinstance(event, End | ModelChange):
            self._pause.forget()
        self._waiting |= {object(): entries for entries in self._pause.release()}
        key = self._reason_to_wait(event, results)
        checkpoint = self._checkpoint(event) if self._opening or not key else ()
        if key and not checkpoint:
            self._waiting.pop(key, None)
            self._waiting[key] = (event, *results)
        else:
            self._follow_streams(event, results)
            self._put(event.arrival, event, *results, *checkpoint)

    def mapping(self, refresh: Refresh) -> None:
        """Record where among the events a refresh began, if its maps may be recorded.

        A round of recording starts once in each `recorded_map_interval_s`. Not every refresh makes every map,
        so the round lasts until each map that is showing has been recorded. Until then, that map is owed.
        """
        stream = refresh.stream
        now, last = self._clocks.get(stream, (0.0, 0.0)), self._mapped_at.get(stream)
        # By the scanner's clock as well as ours, so that a sender who runs fast gets as many maps.
        interval_s = self._methods[stream].recorded_map_interval_s
        if last is None or max(now[0] - last[0], abs(now[1] - last[1])) >= interval_s:
            self._mapped_at[stream], self._owed[stream] = now, set(refresh.showing)
        if self._opening and not self._pause.paused and (self._owed[stream] or refresh.final):
            self._refreshes += 1
            self._making.append((refresh, self._refreshes))
            self._put(now[0], MapsTaken(refresh=self._refreshes, stream=stream))

    def mapped(self, refresh: Refresh, maps: Sequence[Mapped]) -> None:
        """Record a refresh's maps, if `mapping` recorded its start and they are final or still owed."""
        for place, (taken, number) in enumerate(self._making):
            if taken is refresh:
                del self._making[place]
                owed, names = self._owed[refresh.stream], set(map(map_name, maps))
                wanted = refresh.final or owed & names
                owed -= names
                self._put(self._busy_at, MapsMade(refresh=number), *(maps if wanted else ()))
                break
        if self._methods[refresh.stream].low_latency:
            self._writer.use_lull()

    def health(self) -> RecordingHealth:
        return self._writer.health()

    def close(self, timeout_s: float = 1.0) -> None:
        self._writer.close(timeout_s)

    def _begin_case(
        self, case: int, label: str | None, carried: Sequence[Event], results: Sequence[Result]
    ) -> None:
        self._case, self._label, self._carried = case, label, len(carried)
        self._first_models = dict(self._models)
        self._opening = None
        # The results before the new case's scene only clear the last case.
        own = dropwhile(lambda result: not isinstance(result, Scene), results)
        start = (*carried, *(result for result in own if not isinstance(result, Mapped)))
        self._waiting: dict[Hashable, tuple[Entry, ...]] = {"start": start} if start else {}
        """Entries that are written only if something worth recording follows. See `_reason_to_wait`."""
        self._busy_at = -math.inf
        """When the last event other than a tick or a link's change arrived."""
        self._clocks: dict[str, tuple[float, float]] = {}
        """By stream, the newest frame's arrival and its time on the scanner's clock."""
        self._mapped_at: dict[str, tuple[float, float]] = {}
        self._owed: dict[str, set[str]] = {}
        """By stream, the maps that have not been recorded yet in the current round."""
        self._making: deque[tuple[Refresh, int]] = deque(maxlen=8)
        """The refreshes that have begun and not finished, each with its number in the recording."""
        self._ok_readings: set[Key] = set()
        self._saved: CaseSnapshot | None = None
        self._saved_at = -math.inf

    def _find_case_to_resume(self, folder: Path) -> Unclosed | None:
        """Return a killed service's recording, if it has something to resume under the same settings."""
        room = _machine(), self._site.get("scanner")
        old = find_unclosed(
            folder,
            lambda opening: (opening.machine, opening.site.get("scanner")) == room,
            (*self._methods.values(),),
        )
        if old is None:
            return None
        snapshot = old.checkpoint.snapshot
        has_plan = snapshot.targets or snapshot.registration or old.surfaces
        if has_plan or snapshot.findings.cores or snapshot.last_contrast:
            same_site = old.opening.site == self._site and old.checkpoint.models.keys() <= self._models.keys()
            if same_site and old.opening.format_version == FORMAT_VERSION:
                return old
            log.warning(
                "The case in %s is not resumed, since the site's settings have changed.", old.path.name
            )
        old.file.close()
        return None

    def _shows_no_tissue(self, event: Event) -> bool:
        stream = self._streams.get(event.device) if isinstance(event, Frame) else None
        return bool(stream and self._engine and self._engine.shows_no_tissue(stream))

    def _checkpoint(self, event: Event) -> tuple[Checkpoint, ...]:
        """Return a checkpoint if the case has changed, or if the last one lies far back in the file."""
        if self._engine is None:
            return ()
        snapshot, age_s = self._engine.snapshot(), event.arrival - self._saved_at
        if snapshot is self._saved:
            due = isinstance(event, ModelChange) or (
                age_s > _CHECKPOINT_S and isinstance(event, Frame | Pose)
            )
        else:
            due = age_s > _LEAST_CHECKPOINT_S or not isinstance(event, Frame | Pose | Tick)
        if not due:
            return ()
        self._saved, self._saved_at = snapshot, event.arrival
        identities = {stream: folder.identity for stream, folder in self._models.items()}
        return (Checkpoint(snapshot=snapshot, models=identities),)

    def _reason_to_wait(self, event: Event, results: Sequence[Result]) -> Hashable:
        """Return None if the event is to be written now, or else its key in `_waiting`.

        A later event with the same key replaces it there, so an idle service does not fill the disk.
        """
        if isinstance(event, Tick):
            if all(isinstance(result, Health) for result in results):
                return ("idle", len(results)) if event.arrival - self._busy_at > _IDLE_S else None
            return None if self._opening else ("tick", event.arrival)
        if self._opening:
            return None
        if isinstance(event, LinkChange):
            return "link", event.link, any(isinstance(result, Scene) for result in results)
        if isinstance(event, ModelChange):
            return "model", event.stream
        return "end" if isinstance(event, End) else None

    def _follow_streams(self, event: Event, results: Sequence[Result]) -> None:
        if not isinstance(event, Tick | LinkChange):
            self._busy_at = event.arrival
        if isinstance(event, Frame) and (stream := self._streams.get(event.device)):
            self._clocks[stream] = event.arrival, event.time
        for result in results:
            if isinstance(result, Reading) and (result.status == "ok") != (result.key in self._ok_readings):
                self._ok_readings ^= {result.key}
                if result.status == "ok":  # however briefly a result lasts, its maps are recorded
                    name = next(name for name, each in self._methods.items() if each.reading is type(result))
                    self._mapped_at.pop(name, None)

    def _put(self, arrival: float, *entries: Entry) -> None:
        """Queue entries for the writer, after any that were waiting. The first ones open the file."""
        if self._opening is None:
            self._opening = Opening(
                software=self._software,
                machine=_machine(),
                started=datetime.now().astimezone(),
                arrival=arrival,
                case=self._case,
                label=self._label,
                carried=self._carried,
                site=self._site,
                models=self._first_models,
            )
        time_ns = time.time_ns()
        if self._waiting:
            self._writer.put_backlog(
                [RecordBatch(self._opening, time_ns, each) for each in self._waiting.values()]
            )
            self._waiting.clear()
        self._writer.put(RecordBatch(self._opening, time_ns, entries))


def _machine() -> str:
    """Return a checksum of the host's name, which tells apart rooms that record to one folder."""
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:12]


def _warn_if_short(site: Site, room_bytes: int) -> None:
    """Warn if a procedure would not fit. Frames of unstated size count as 1 MiB of RF, or as 640 × 480."""
    rate = 0.0
    if site.rf:
        sizes = [2 * math.prod(each.shape) for each in site.rf.geometry if each.shape]
        rate += max(sizes, default=1 << 20) * site.rf.frame_rate_hz
    if site.dce:
        rate = max(rate, 3 * math.prod(site.dce.shape or (480, 640)) * (site.dce.frame_rate_hz or 25))
    if room_bytes < rate * _PROCEDURE_S:
        log.warning(
            "The disk will not hold a procedure: %s has %.1f GB above its reserve, and %d minutes take about "
            "%.1f GB. Free some space, or set `recordings` to another disk.",
            site.recordings,
            max(room_bytes, 0) / 1e9,
            _PROCEDURE_S // 60,
            rate * _PROCEDURE_S / 1e9,
        )
