"""Logs that nobody has to watch: one line an entry, on standard error, and repeats only counted."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from queue import Full, Queue

QUIET_S = 60.0
_MOST_KINDS = 256
_MOST_WAITING = 1000
_FLUSH_S = 0.2
_CONTROLS = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}  # syslog's, and 3 for worse


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return record.message.translate(_CONTROLS)  # a peer's text must not forge a line

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        if _goes_to_journal():  # which adds the time, and reads a priority from each line
            return "\n".join(f"<{_PRIORITIES.get(record.levelno, 3)}>{line}" for line in text.split("\n"))
        return f"{self.formatTime(record, '%H:%M:%S')} {record.levelname} {text}"


def _goes_to_journal() -> bool:
    """A terminal may have inherited the variable, so systemd.exec(5) asks for this comparison."""
    if "JOURNAL_STREAM" not in os.environ:
        return False
    stream = os.fstat(2)
    return os.environ["JOURNAL_STREAM"] == f"{stream.st_dev}:{stream.st_ino}"


def _print(line: str) -> None:
    with suppress(OSError):  # there is nowhere left to say so
        print(line, file=sys.stderr, flush=True)


class CountingHandler(logging.Handler):
    """Logs the first of a kind, and then only how many more came, at most once a minute.

    Entries are of a kind if their text is the same, or the `repeats` that they give as `extra`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(_Formatter())
        self.write: Callable[[str], None] = _print
        self._kinds: dict[Hashable, tuple[logging.LogRecord, int]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.sum_up(before=record.created - QUIET_S)
        kind = getattr(record, "repeats", None) or record.getMessage()
        if kind not in self._kinds and len(self._kinds) >= _MOST_KINDS:
            kind = record.msg  # a flood of different texts from one place
        first, more = self._kinds.get(kind, (record, -1))
        self._kinds[kind] = (first, more + 1)
        if first is record:
            self.write(self.format(record))
            # Only the text is kept. An exception's traceback would keep a whole case alive.
            record.msg, record.args, record.exc_info = record.getMessage(), None, None

    def flush(self) -> None:
        self.sum_up(before=float("inf"))

    def sum_up(self, before: float) -> None:
        assert self.lock
        with self.lock:
            for kind, (first, more) in list(self._kinds.items()):
                if first.created < before:
                    del self._kinds[kind]
                    if more:
                        text = f"{first.getMessage()} ({more} more times)"
                        fields = {"msg": text, "levelno": first.levelno, "levelname": first.levelname}
                        self.write(self.format(logging.makeLogRecord(fields)))


_HANDLER = CountingHandler()


def start_logging() -> None:
    logging.basicConfig(handlers=[_HANDLER])
    logging.getLogger("sonograde").setLevel(logging.INFO)


def sum_up_repeats() -> None:
    """Log the counts that are due, which would otherwise wait for the next entry."""
    _HANDLER.sum_up(before=time.time() - QUIET_S)


@contextmanager
def logging_without_waiting() -> Iterator[None]:
    """For the rest of the process, a full pipe or a blocked disk costs lines and holds up no thread."""
    lines: Queue[str] = Queue(_MOST_WAITING)

    def offer(line: str) -> None:
        with suppress(Full):
            lines.put_nowait(line)

    def write_all() -> None:
        while line := lines.get():
            _print(line)

    writer = threading.Thread(target=write_all, name="log", daemon=True)
    writer.start()
    _HANDLER.write = offer
    try:
        yield
    finally:
        _HANDLER.flush()
        offer("")
        writer.join(_FLUSH_S)
