import logging
import os
import weakref

import pytest

from sonograde.tools.logs import CountingHandler


@pytest.fixture
def log(monkeypatch):
    stream = os.fstat(2)
    monkeypatch.setenv("JOURNAL_STREAM", f"{stream.st_dev}:{stream.st_ino}")
    log = logging.Logger("test")
    log.addHandler(CountingHandler())
    return log


def test_a_repeated_error_is_logged_once_and_then_counted(log, capsys):
    for number in range(100):
        log.warning("Bad frame %d", number, extra={"repeats": "frame"})
    log.error("Disk full")
    log.handlers[0].flush()
    assert capsys.readouterr().err == "<4>Bad frame 0\n<3>Disk full\n<4>Bad frame 0 (99 more times)\n"


def test_a_peers_text_cannot_forge_a_line(log, capsys):
    log.warning("Dropped %s", "a\n<2>Stopped\x1b[2J")
    assert capsys.readouterr().err == "<4>Dropped a\\n<2>Stopped\\x1b[2J\n"


def test_each_line_of_a_traceback_has_its_priority(log, capsys):
    log.error("Failed", exc_info=ValueError("first\nsecond"))
    assert capsys.readouterr().err == "<3>Failed\n<3>ValueError: first\n<3>second\n"


def test_a_terminal_that_inherited_journalds_variable_gets_the_time(log, capsys, monkeypatch):
    monkeypatch.setenv("JOURNAL_STREAM", "0:0")
    log.warning("Late")
    assert capsys.readouterr().err[8:] == " WARNING Late\n"


def test_a_kept_entry_holds_on_to_none_of_its_arguments():
    class Heavy(Exception):
        pass

    handler, error = CountingHandler(), Heavy()
    alive = weakref.ref(error)
    handler.emit(logging.makeLogRecord({"msg": "Refused: %s", "args": (error,), "levelno": logging.WARNING}))
    del error
    assert alive() is None
