"""`sonograde serve`."""

import logging
import os
import signal
import threading
from pathlib import Path
from queue import Empty, SimpleQueue

import click

from sonograde.models.errors import InputError
from sonograde.tools.logs import sum_up_repeats
from sonograde.tools.service import Service

log = logging.getLogger(__name__)

_STOP = (signal.SIGINT, signal.SIGTERM)
_RELOAD = getattr(signal, "SIGHUP", None)


@click.command()
@click.option("--site", required=True, type=click.Path(path_type=Path), metavar="FILE", help="The site file.")
def command(site: Path) -> None:
    """Run the service until Ctrl-C or SIGTERM. SIGHUP reloads the models."""
    signals: SimpleQueue[int] = SimpleQueue()
    service = Service(site)
    for number in filter(None, (*_STOP, _RELOAD)):
        signal.signal(number, lambda caught, _: signals.put(caught))
    service.start()
    log.info("Ready.%s", f" The console is at {service.console_url}" if service.console_url else "")
    while (caught := _next(signals)) not in _STOP:
        if caught:
            threading.Thread(target=_reload, args=(service,), daemon=True).start()
        service.tidy()
        sum_up_repeats()
    service.stop()
    log.info("Stopped.")
    logging.shutdown()
    os._exit(0)  # a thread that is stuck on a dead disk must not keep the process alive


def _next(signals: SimpleQueue[int]) -> int | None:
    try:
        return signals.get(timeout=0.2)  # Windows delivers a signal only between waits
    except Empty:
        return None


def _reload(service: Service) -> None:
    try:
        service.reload()
    except InputError as error:
        log.error("Keeping the old models. %s", error)
