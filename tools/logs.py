"""Logs that nobody has to watch: one line an entry, on standard error, and repeats only counted."""

import logging
import os
import sys
import time
from collections.abc import Hashable

QUIET_S = 60.0
_MOST_KINDS = 256
_CONTROLS = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}  # syslog's, and 3 for worse


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        message = record.message.translate(_CONTROLS)  # a peer's text must not forge a line
        if "JOURNAL_STREAM" in os.environ:  # journald adds the time, and reads the priority
            return f"<{_PRIORITIES.get(record.levelno, 3)}>{message}"
        return f"{self.formatTime(record, '%H:%M:%S')} {record.levelname} {message}"


class CountingHandler(logging.Handler):
    """Logs the first of a kind, and then only how many more came, at most once a minute.

    Entries are of a kind if their text is the same, or the `repeats` that they give as `extra`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(_Formatter())
        self._kinds: dict[Hashable, tuple[logging.LogRecord, int]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.sum_up(before=record.created - QUIET_S)
        kind = getattr(record, "repeats", None) or record.getMessage()
        if kind not in self._kinds and len(self._kinds) >= _MOST_KINDS:
            kind = record.msg  # a flood of different texts from one place
        first, more = self._kinds.get(kind, (record, -1))
        self._kinds[kind] = (first, more + 1)
        if first is record:
            self._write(record)
            record.exc_info = None  # or it would keep the frames of its traceback alive

    def flush(self) -> None:
        self.sum_up(before=float("inf"))

    def sum_up(self, before: float) -> None:
        for kind, (first, more) in list(self._kinds.items()):
            if first.created < before:
                del self._kinds[kind]
                if more:
                    text = f"{first.getMessage()} ({more} more times)"
                    self._write(
                        logging.makeLogRecord(
                            {"msg": text, "levelno": first.levelno, "levelname": first.levelname}
                        )
                    )

    def _write(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except OSError:
            self.handleError(record)


def sum_up_repeats() -> None:
    """Log the counts that are due, which would otherwise wait for the next entry."""
    for handler in logging.getLogger().handlers:
        if isinstance(handler, CountingHandler) and handler.lock:
            with handler.lock:
                handler.sum_up(before=time.time() - QUIET_S)


def start_logging() -> None:
    logging.basicConfig(handlers=[CountingHandler()])
    logging.getLogger("sonograde").setLevel(logging.INFO)
