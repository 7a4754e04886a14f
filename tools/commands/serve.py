"""`sonograde serve` runs the live service, and turns signals into a reload or an orderly stop."""

import ctypes
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

import click

from sonograde.models.errors import InputError
from sonograde.tools.logs import log_repeat_counts, logging_without_waiting

log = logging.getLogger(__name__)

_STOP = (signal.SIGINT, signal.SIGTERM)
_RELOAD = getattr(signal, "SIGHUP", None)


@click.command()
@click.option("--site", required=True, type=click.Path(path_type=Path), metavar="FILE", help="The site file.")
@click.option("--until-eof", is_flag=True, help="Also stop when standard input ends.")
def command(site: Path, until_eof: bool) -> None:
    """Run the service until Ctrl-C or SIGTERM. SIGHUP reloads the models."""
    signals: SimpleQueue[int] = SimpleQueue()

    def catch(number: int) -> None:
        signal.signal(number, lambda caught, _: signals.put(caught))

    if _RELOAD:
        catch(_RELOAD)  # before the slow imports and the warm-up, which it would otherwise end
    from sonograde.tools.service import Service

    service = Service(site)
    for number in _STOP:
        catch(number)
    if sys.platform == "win32":
        handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(lambda _: _stop_and_wait(signals))
        ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
    with logging_without_waiting():
        service.start()
        if until_eof:
            threading.Thread(target=_stop_at_eof, args=(signals,), daemon=True).start()
        log.info("Ready.%s", f" The console is at {service.console_url}" if service.console_url else "")
        while (caught := _next(signals)) not in _STOP:
            if caught:
                threading.Thread(target=_reload, args=(service.reload,), daemon=True).start()
            service.release_memory()
            log_repeat_counts()
        service.stop()
        log.info("Stopped.")
    os._exit(0)  # a thread that is stuck on a dead disk must not keep the process alive


def _stop_and_wait(signals: SimpleQueue[int]) -> None:
    """Handle Ctrl-C, Ctrl-Break or a closed window on Windows, which ends the process if this returns."""
    signals.put(signal.SIGTERM)
    threading.Event().wait()


def _stop_at_eof(signals: SimpleQueue[int]) -> None:
    while os.read(0, 4096):
        pass
    signals.put(signal.SIGTERM)


def _next(signals: SimpleQueue[int]) -> int | None:
    try:
        return signals.get(timeout=0.2)
    except Empty:
        return None


def _reload(reload: Callable[[], str]) -> None:
    with suppress(InputError):  # the service has logged it
        reload()
