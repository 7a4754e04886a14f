"""Writes recordings on a thread of their own, behind a bounded queue.

The engine's thread puts batches in the queue and never waits. When the disk is too slow or too full, pixels
are shed first, and then everything that is not vital. A gap in the recording stands for what was shed.
"""

import logging
import math
import os
import shutil
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from errno import EDQUOT, ENOSPC
from pathlib import Path
from queue import SimpleQueue

from sonograde.adapters.recording.batches import RecordBatch, keep_vital
from sonograde.adapters.recording.case_file import CaseFile
from sonograde.adapters.recording.entries import Cause, NextCase, Opening
from sonograde.adapters.recording.unclosed import Unclosed
from sonograde.streamer.events import Frame, Mark
from sonograde.streamer.results import RecordingHealth

log = logging.getLogger(__name__)

DISK_FULL = (ENOSPC, EDQUOT)
FLUSH_S = 0.2
"""The longest that a batch waits in the queue for others, and so about what a kill can lose."""
SYNC_S = 1.0
"""How often the system is told to put the file on the disk, and so about what a power cut can lose."""
BATCH_BYTES = 8 << 20
"""Batches are written in groups of about this size, and at once when so much is waiting."""
_IDLE_WRITE_BYTES = 3 << 19
"""The least that is worth writing early while the processors are idle."""
QUEUE_BYTES = 192 << 20
"""When more than this is waiting, pixels are shed. At a quarter more, so is everything that is not vital."""
_AT_ONCE = (Mark, NextCase)
"""These entries are written without delay, since after a kill they decide what is resumed."""
_LATE_S = 2.0
"""The health warns when the batches that are being written are older than this."""
_TOO_SLOW = "The disk is too slow, so frames are not being recorded. Record to a faster local disk."
_RESUME_BYTES = 64 << 20
"""Recording resumes with this much free space above the reserve, so that it does not stop again at once."""


def free_bytes(folder: Path) -> int:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return shutil.disk_usage(folder).free


class Writer:
    """The queue and its thread. Call it from one thread only: no field has two writers, so nothing locks."""

    def __init__(self, folder: Path, reserve_bytes: int, unclosed: Unclosed | None = None) -> None:
        """Start the thread. The `unclosed` file is continued only if batches come that have its opening."""
        self._folder, self._unclosed = folder, unclosed
        self._reserve_bytes = reserve_bytes
        self._queue: deque[tuple[RecordBatch, int]] = deque()
        self._wake = threading.Event()
        # Only the caller's thread writes these fields.
        self._put_bytes = self._backlog_end = 0
        self._shedding = False
        self._overflow: list[RecordBatch] = []
        self._shed = 0
        self._vital_only_at = math.inf
        # Only the recording thread writes these.
        self._done_bytes = 0
        self._busy_since: float | None = None
        self._case: Opening | None = None
        self._file: CaseFile | None = None
        self._unwritten: list[RecordBatch] = []
        self._refused = 0
        self._closed_bytes = 0
        self._free_bytes: int | None = None
        self._no_room: str | None = None
        self._error: str | None = None
        self._frames_failed = False
        self._syncer = _DiskSyncer()
        self._check_free_space()
        self._thread = threading.Thread(target=self._run, name="recording", daemon=True)
        self._thread.start()

    def put(self, batch: RecordBatch) -> None:
        """Queue a batch, or as much of it as there is room for."""
        waiting = self._waiting_bytes
        # Shedding goes on until the queue is nearly empty: one long gap leaves more whole windows than many.
        self._shedding = waiting > (QUEUE_BYTES // 4 if self._shedding else QUEUE_BYTES)
        if waiting > QUEUE_BYTES * 1.25:
            self._shed += keep_vital(self._overflow, [batch], "slow_disk")
            return
        self._release_overflow()
        if self._shedding:
            whole, batch = batch, batch.without_pixels("slow_disk")
            self._shed += whole.events - batch.events
        self._enqueue(batch)
        if waiting > BATCH_BYTES or isinstance(batch.entries[0], _AT_ONCE):
            self._wake.set()

    def put_backlog(self, batches: list[RecordBatch]) -> None:
        """Queue batches that were held in memory on purpose, without counting them as a slow disk's."""
        if self._overflow or self._shedding or self._put_bytes - self._done_bytes > QUEUE_BYTES:
            for batch in batches:
                self.put(batch)
            return
        for batch in batches:
            self._enqueue(batch)
        self._backlog_end = self._put_bytes

    def use_lull(self) -> None:
        """Write what is waiting now, while the processors are idle and no result would be delayed."""
        if self._put_bytes - self._done_bytes > _IDLE_WRITE_BYTES:
            self._wake.set()

    def health(self) -> RecordingHealth:
        file, since = self._file, self._busy_since
        stopped = self._error or self._no_room
        shedding = self._shedding and self._waiting_bytes > QUEUE_BYTES // 4
        reason = stopped
        if shedding and not stopped:
            reason = _TOO_SLOW
        elif since is not None and time.time() - since > _LATE_S and not stopped:
            reason = "The disk is falling behind, so the newest frames are not yet safe."
        return RecordingHealth(
            state="stopped" if stopped else "shedding" if shedding else "recording",
            reason=reason,
            file=file.path.name if file else None,
            written_bytes=self._closed_bytes + (file.size if file else 0),
            free_bytes=self._free_bytes,
            shed=self._shed + self._refused,
        )

    def close(self, timeout_s: float) -> None:
        """Write what is queued and close the file. Late in `timeout_s`, only vital entries are written."""
        self._release_overflow()
        self._vital_only_at = time.monotonic() + 0.7 * timeout_s
        self._wake.set()
        self._thread.join(0.95 * timeout_s)
        if self._thread.is_alive():
            log.warning("The disk did not take the end of the recording in time. What it took can be opened.")

    @property
    def _waiting_bytes(self) -> int:
        return self._put_bytes - max(self._done_bytes, self._backlog_end)

    def _enqueue(self, batch: RecordBatch) -> None:
        size = batch.size
        self._put_bytes += size
        self._queue.append((batch, size))

    def _release_overflow(self) -> None:
        for batch in self._overflow:
            self._enqueue(batch)
        self._overflow.clear()

    def _run(self) -> None:
        closing = False
        while self._queue or not closing:
            if not closing and self._put_bytes - self._done_bytes < BATCH_BYTES:
                self._wake.wait(FLUSH_S)
                self._wake.clear()
            closing = self._vital_only_at < math.inf
            group, size = self._next_group()
            self._busy_since = group[0].time_ns / 1e9 if group else None
            if group and group[0].case is not self._case:
                self._close_case()
                self._case = group[0].case
            self._check_free_space()
            self._store(group)
            if _contains(group[-1:], NextCase):
                self._close_case()
            self._done_bytes += size
            self._busy_since = None
        self._close_case()
        self._syncer.close()
        if self._unclosed:
            self._unclosed.file.close()

    def _next_group(self) -> tuple[list[RecordBatch], int]:
        group: list[RecordBatch] = []
        total = 0
        while self._queue and total < BATCH_BYTES and (not group or self._queue[0][0].case is group[0].case):
            batch, size = self._queue.popleft()
            group.append(batch)
            total += size
        return group, total

    def _check_free_space(self) -> None:
        try:
            self._free_bytes = free = free_bytes(self._folder)
        except OSError as error:
            self._no_room = f"Recording has stopped: its folder cannot be reached ({error.strerror})."
            return
        self._no_room = (
            f"Recording has stopped: the disk is down to its reserve of {self._reserve_bytes / 1e9:g} GB. "
            "Only targets and marks are kept. Free some space, and it resumes."
            if free < self._reserve_bytes + (_RESUME_BYTES if self._no_room else 0)
            else None
        )

    def _store(self, group: list[RecordBatch]) -> None:
        if self._no_room or time.monotonic() > self._vital_only_at:
            self._refused += keep_vital(self._unwritten, group, "full_disk" if self._no_room else "slow_disk")
            # Targets, marks and their findings are small enough to go into the reserve.
            if not any(batch.vital for batch in self._unwritten):
                return
            group = []
        try:
            if self._case and not self._file and (group or self._unwritten):
                resumed = self._unclosed and self._unclosed.opening is self._case
                self._file = CaseFile(self._folder, self._case, self._unclosed if resumed else None)
                log.info("Recording to %s", self._file.path)
            if self._file:
                size = self._file.size
                self._file.write([*self._unwritten, *group])
                if self._file.size > size:
                    self._syncer.changed(self._file.path)
        except OSError as error:
            cause: Cause = "full_disk" if error.errno in DISK_FULL else "disk_error"
            self._refused += keep_vital(self._unwritten, group, cause)
            self._frames_failed |= _contains(group, Frame)
            self._error = (
                f"Recording has stopped: {error.strerror}. It resumes when the disk takes data again."
            )
        else:
            self._unwritten = []
            if not self._frames_failed or _contains(group, Frame):  # a few bytes may still fit on a full disk
                self._error, self._frames_failed = None, False

    def _close_case(self) -> None:
        file, unwritten = self._file, self._unwritten
        self._case, self._unwritten = None, []
        if file:
            try:
                file.close(unwritten)
            except OSError as error:
                if file.size:
                    text = "Could not finish %s (%s). What it holds can be opened."
                    log.warning(text, file.path, error.strerror)
            self._file = None
            self._closed_bytes += file.size
            self._syncer.changed(file.path)
        if unwritten and not (file and file.size):
            log.warning("A case was not recorded. %s", self._error or self._no_room or _TOO_SLOW)


def _contains(group: list[RecordBatch], kind: type) -> bool:
    return any(isinstance(entry, kind) for batch in group for entry in batch.entries)


class _DiskSyncer:
    """Has the system put changed files on the disk, so that a power cut loses little.

    It has a thread of its own: waiting for the disk would hold up the next write, which a kill would then
    lose.
    """

    def __init__(self) -> None:
        self._changed: SimpleQueue[Path | None] = SimpleQueue()
        threading.Thread(target=self._run, name="recording sync", daemon=True).start()

    def changed(self, path: Path) -> None:
        self._changed.put(path)

    def close(self) -> None:
        self._changed.put(None)

    def _run(self) -> None:
        paths: set[Path | None] = set()
        while None not in paths:
            paths = {self._changed.get()}
            time.sleep(SYNC_S)
            paths |= {self._changed.get() for _ in range(self._changed.qsize())}
            for path in filter(None, paths):
                try:
                    _sync(path)
                except OSError as error:
                    log.warning("The disk may not have kept all of %s (%s).", path, error.strerror)


def _sync(path: Path) -> None:
    with suppress(FileNotFoundError, PermissionError), path.open("r+b", buffering=0) as file:
        os.fsync(file)
        if sys.platform == "linux":  # or hours of frames would push all else out of the cache
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
