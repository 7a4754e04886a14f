"""Logging to standard error: one line for each entry, with repeated entries counted and not repeated."""

import logging
import os
import sys
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler, QueueListener
from queue import Full, Queue

QUIET_S = 60.0
"""An entry is not logged again for this long. Its repeats are counted instead."""
_MAX_KINDS = 256
_MAX_QUEUED = 1000
_FLUSH_S = 0.2
_CONTROLS = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}  # syslog's; errors get 3


class _LineFormatter(logging.Formatter):
    """Escapes control characters, and starts each line with the time or with journald's priority."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return record.message.translate(_CONTROLS)  # so that text from a peer cannot start a new line

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        if _goes_to_journal():  # journald adds the time, and reads a priority from each line
            return "\n".join(f"<{_PRIORITIES.get(record.levelno, 3)}>{line}" for line in text.split("\n"))
        return f"{self.formatTime(record, '%H:%M:%S')} {record.levelname} {text}"


def _goes_to_journal() -> bool:
    """Tell whether stderr is journald's, as systemd.exec(5) advises. A terminal may inherit the variable."""
    if "JOURNAL_STREAM" not in os.environ:
        return False
    stream = os.fstat(2)
    return os.environ["JOURNAL_STREAM"] == f"{stream.st_dev}:{stream.st_ino}"


class _StderrHandler(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, since a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a failure to log cannot be logged
            print(self.format(record), file=sys.stderr, flush=True)


class _DroppingQueueHandler(QueueHandler):
    """Drops an entry when its queue is full, where the standard handler would write an error to stderr."""

    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(Full):
            super().enqueue(record)


class CountingHandler(logging.Handler):
    """Logs the first entry of a kind, and then only the number of repeats, at most once a minute.

    Entries are of one kind if they have the same text, or the same `repeats` key in their `extra`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.send_to(_StderrHandler())
        self._kinds: dict[Hashable, tuple[logging.LogRecord, int]] = {}

    def send_to(self, target: logging.Handler) -> None:
        """Pass the entries that are not repeats to this handler from now on."""
        target.setFormatter(_LineFormatter())
        self._target = target

    def emit(self, record: logging.LogRecord) -> None:
        self.log_counts(before=record.created - QUIET_S)
        kind = getattr(record, "repeats", None) or record.getMessage()
        if kind not in self._kinds and len(self._kinds) >= _MAX_KINDS:
            kind = record.msg  # beyond the limit, entries are grouped by their format string
        first, more = self._kinds.get(kind, (record, -1))
        self._kinds[kind] = (first, more + 1)
        if first is record:
            self._target.handle(record)
            # Only the text is kept. An exception's traceback would keep a whole case alive.
            record.msg, record.args, record.exc_info = record.getMessage(), None, None

    def flush(self) -> None:
        self.log_counts(before=float("inf"))

    def log_counts(self, before: float) -> None:
        """Log how often each kind that was first seen before this time came again, and forget it."""
        assert self.lock
        with self.lock:
            for kind, (first, more) in list(self._kinds.items()):
                if first.created < before:
                    del self._kinds[kind]
                    if more:
                        text = f"{first.getMessage()} ({more} more times)"
                        fields = {"msg": text, "levelno": first.levelno, "levelname": first.levelname}
                        self._target.handle(logging.makeLogRecord(fields))


_HANDLER = CountingHandler()


def start_logging() -> None:
    logging.basicConfig(handlers=[_HANDLER])
    logging.getLogger("sonograde").setLevel(logging.INFO)


def log_repeat_counts() -> None:
    """Log the counts that are due, which would otherwise wait for the next entry."""
    _HANDLER.log_counts(before=time.time() - QUIET_S)


@contextmanager
def logging_without_waiting() -> Iterator[None]:
    """Log through a queue for the rest of the process, so that a blocked stderr holds up no thread."""
    queue: Queue[logging.LogRecord] = Queue(_MAX_QUEUED)
    listener = QueueListener(queue, _StderrHandler())
    listener.start()
    _HANDLER.send_to(_DroppingQueueHandler(queue))

    def stop_listener() -> None:
        with suppress(Full):
            listener.stop()

    try:
        yield
    finally:
        _HANDLER.flush()
        # `stop` waits for the last line with no time limit, and a blocked stderr must not delay the exit.
        stopping = threading.Thread(target=stop_listener, daemon=True)
        stopping.start()
        stopping.join(_FLUSH_S)
