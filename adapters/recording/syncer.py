"""Has the system put recordings on the disk every second, so that a power cut loses little.

It has a thread of its own: waiting for the disk would hold up the next write, which a kill would then lose.
"""

import logging
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

log = logging.getLogger(__name__)

SYNC_S = 1.0


class Syncer:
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
