"""The thread that owns the disk, and the bounded queue before it."""

import logging
import math
import shutil
import threading
import time
from collections import deque
from errno import EDQUOT, ENOSPC
from pathlib import Path

from sonograde.adapters.recording.batches import RecordBatch, keep_vital
from sonograde.adapters.recording.case_file import CaseFile
from sonograde.adapters.recording.entries import Cause, NextCase, Opening
from sonograde.adapters.recording.syncer import Syncer
from sonograde.adapters.recording.unclosed import Unclosed
from sonograde.streamer.events import Frame, Mark
from sonograde.streamer.results import RecordingHealth

log = logging.getLogger(__name__)

DISK_FULL = (ENOSPC, EDQUOT)
FLUSH_S = 0.2
BATCH_BYTES = 8 << 20
_LULL_BYTES = 3 << 19
QUEUE_BYTES = 192 << 20
"""Past this, pixels are shed. A quarter further, so is everything that is not vital."""
_AT_ONCE = (Mark, NextCase)
"""Written without waiting for a batch, since after a kill they decide what is resumed."""
_LATE_S = 2.0
_TOO_SLOW = "The disk is too slow, so frames are not being recorded. Record to a faster local disk."
_RESUME_BYTES = 64 << 20
"""Free space above the reserve before recording resumes, so that it does not stutter."""


def free_bytes(folder: Path) -> int:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return shutil.disk_usage(folder).free


class Writer:
    """Its public methods belong to one thread. No field is written by both, so nothing locks."""

    def __init__(self, folder: Path, reserve_bytes: int, unclosed: Unclosed | None = None) -> None:
        """Parcels with the opening of `unclosed` are added to that file, which is left alone until then."""
        self._folder, self._unclosed = folder, unclosed
        self._reserve_bytes = reserve_bytes
        self._queue: deque[tuple[RecordBatch, int]] = deque()
        self._wake = threading.Event()
        # The caller's.
        self._put_bytes = self._backlog_end = 0
        self._shedding = False
        self._overflow: list[RecordBatch] = []
        self._shed = 0
        self._hurry_at = math.inf
        # The thread's.
        self._done_bytes = 0
        self._busy_since: float | None = None
        self._case: Opening | None = None
        self._file: CaseFile | None = None
        self._held: list[RecordBatch] = []
        self._refused = 0
        self._closed_bytes = 0
        self._free_bytes: int | None = None
        self._no_room: str | None = None
        self._error: str | None = None
        self._frames_failed = False
        self._syncer = Syncer()
        self._look_at_disk()
        self._thread = threading.Thread(target=self._run, name="recording", daemon=True)
        self._thread.start()

    def put(self, parcel: RecordBatch) -> None:
        waiting = self._waiting_bytes
        # Shedding goes on until the queue is nearly empty: one long gap leaves more whole windows than many.
        self._shedding = waiting > (QUEUE_BYTES // 4 if self._shedding else QUEUE_BYTES)
        if waiting > QUEUE_BYTES * 1.25:
            self._shed += keep_vital(self._overflow, [parcel], "slow_disk")
            return
        self._release_overflow()
        if self._shedding:
            whole, parcel = parcel, parcel.without_pixels("slow_disk")
            self._shed += whole.events - parcel.events
        self._enqueue(parcel)
        if waiting > BATCH_BYTES or isinstance(parcel.entries[0], _AT_ONCE):
            self._wake.set()

    def put_backlog(self, parcels: list[RecordBatch]) -> None:
        """These have waited in memory by design, so their size says nothing about the disk's speed."""
        if self._overflow or self._shedding or self._put_bytes - self._done_bytes > QUEUE_BYTES:
            for parcel in parcels:
                self.put(parcel)
            return
        for parcel in parcels:
            self._enqueue(parcel)
        self._backlog_end = self._put_bytes

    def use_lull(self) -> None:
        """The cores are free for a moment, so frames that are written now delay no result."""
        if self._put_bytes - self._done_bytes > _LULL_BYTES:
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
        self._release_overflow()
        self._hurry_at = time.monotonic() + 0.7 * timeout_s
        self._wake.set()
        self._thread.join(0.95 * timeout_s)
        if self._thread.is_alive():
            log.warning("The disk did not take the end of the recording in time. What it took can be opened.")

    @property
    def _waiting_bytes(self) -> int:
        return self._put_bytes - max(self._done_bytes, self._backlog_end)

    def _enqueue(self, parcel: RecordBatch) -> None:
        size = parcel.size
        self._put_bytes += size
        self._queue.append((parcel, size))

    def _release_overflow(self) -> None:
        for parcel in self._overflow:
            self._enqueue(parcel)
        self._overflow.clear()

    def _run(self) -> None:
        closing = False
        while self._queue or not closing:
            if not closing and self._put_bytes - self._done_bytes < BATCH_BYTES:
                self._wake.wait(FLUSH_S)
                self._wake.clear()
            closing = self._hurry_at < math.inf
            batch, size = self._next_batch()
            self._busy_since = batch[0].time_ns / 1e9 if batch else None
            if batch and batch[0].case is not self._case:
                self._finish()
                self._case = batch[0].case
            self._look_at_disk()
            self._store(batch)
            if _holds(batch[-1:], NextCase):
                self._finish()
            self._done_bytes += size
            self._busy_since = None
        self._finish()
        self._syncer.close()
        if self._unclosed:
            self._unclosed.file.close()

    def _next_batch(self) -> tuple[list[RecordBatch], int]:
        batch: list[RecordBatch] = []
        total = 0
        while self._queue and total < BATCH_BYTES and (not batch or self._queue[0][0].case is batch[0].case):
            parcel, size = self._queue.popleft()
            batch.append(parcel)
            total += size
        return batch, total

    def _look_at_disk(self) -> None:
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

    def _store(self, batch: list[RecordBatch]) -> None:
        if self._no_room or time.monotonic() > self._hurry_at:
            self._refused += keep_vital(self._held, batch, "full_disk" if self._no_room else "slow_disk")
            # Targets, marks and their findings are small enough to go into the reserve.
            if not any(parcel.vital for parcel in self._held):
                return
            batch = []
        try:
            if self._case and not self._file and (batch or self._held):
                resumed = self._unclosed and self._unclosed.opening is self._case
                self._file = CaseFile(self._folder, self._case, self._unclosed if resumed else None)
                log.info("Recording to %s", self._file.path)
            if self._file:
                size = self._file.size
                self._file.write([*self._held, *batch])
                if self._file.size > size:
                    self._syncer.changed(self._file.path)
        except OSError as error:
            cause: Cause = "full_disk" if error.errno in DISK_FULL else "disk_error"
            self._refused += keep_vital(self._held, batch, cause)
            self._frames_failed |= _holds(batch, Frame)
            self._error = (
                f"Recording has stopped: {error.strerror}. It resumes when the disk takes data again."
            )
        else:
            self._held = []
            if not self._frames_failed or _holds(batch, Frame):  # a few bytes may still fit on a full disk
                self._error, self._frames_failed = None, False

    def _finish(self) -> None:
        file, held = self._file, self._held
        self._case, self._held = None, []
        if file:
            try:
                file.close(held)
            except OSError as error:
                if file.size:
                    text = "Could not finish %s (%s). What it holds can be opened."
                    log.warning(text, file.path, error.strerror)
            self._file = None
            self._closed_bytes += file.size
            self._syncer.changed(file.path)
        if held and not (file and file.size):
            log.warning("A case was not recorded. %s", self._error or self._no_room or _TOO_SLOW)


def _holds(batch: list[RecordBatch], kind: type) -> bool:
    return any(isinstance(entry, kind) for parcel in batch for entry in parcel.entries)
