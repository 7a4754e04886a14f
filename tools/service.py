"""Wires a site into a running service: engine, recorder, links and console."""

import ctypes
import gc
import logging
import math
import platform
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from sonograde.adapters.links.igtl.link import IgtlLink
from sonograde.adapters.links.zeromq.link import ZmqLink
from sonograde.adapters.recording.recorder import Recorder
from sonograde.adapters.site import Site, load_site, read_models
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import ModelChange
from sonograde.streamer.method import Method
from sonograde.streamer.scheduler import Scheduler
from sonograde.tools.warm_up import warm_up

log = logging.getLogger(__name__)

# Python lets a busy thread keep the interpreter for 5 ms, which is a grade's whole budget.
_SWITCH_INTERVAL_S = 0.0005
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8
_LAST_MAPS_S = 1.0
"""A finished case's last maps and its recording have freed their memory after this long."""


class Service:
    """The engine of one site file, with its scheduler, recorder, links and console."""

    def __init__(self, site_file: Path, methods: tuple[Method, ...] = METHODS) -> None:
        """Check the site and its models, and warm the kernels."""
        if _GLIBC:  # one heap for all threads, since `release_memory` cannot shorten any other
            _GLIBC.mallopt(_M_ARENA_MAX, 1)
        self._site_file, self._methods = site_file, methods
        self._site = site = load_site(site_file, methods)
        if not site.streams:
            raise InputError(f"{site_file} has no [rf] and no [dce] section, so there is nothing to serve.")
        if not (site.igtl or site.zmq):
            raise InputError(f"{site_file} has no [[igtl]] and no [zmq] section, so no frame could arrive.")
        models = read_models(site)
        self._engine = engine = Engine(site, models, methods, contain_faults=True)
        warm_up(engine, site_file)
        self._last_case, self._release_at = 0, math.inf
        self._identities = {kind: folder.identity for kind, folder in models.items()}
        self._reloading = threading.Lock()
        self._recorder = Recorder(site, models, engine) if site.recordings else None
        self._scheduler = Scheduler(engine, self._recorder)
        self.console_url: str | None = None

    def start(self) -> None:
        """Resume any unfinished case, open the ports, and start the engine's thread."""
        for event in self._recorder.resuming() if self._recorder else ():
            self._scheduler.submit(event)
        try:
            self._open_ports()
        except BaseException:
            self._close_outputs()
            raise
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        gc.freeze()  # a full collection of all that is loaded by now would stall a grade for 100 ms
        self._scheduler.start()

    def reload(self) -> str:
        """Load the models that the site file now names. If one fails its checks, nothing changes.

        A failure, or a change that needs a restart, is listed in `health` until the next reload.
        """
        with self._reloading:
            try:
                site = load_site(self._site_file, self._methods)
                identities = self._change_models(read_models(site))
            except (InputError, OSError) as error:
                log.error("Keeping the old models. %s", error)
                self._scheduler.service_problems = (f"The reload failed, so the old models serve. {error}",)
                raise InputError(str(error)) from error
            restart: tuple[str, ...] = ()
            if changed := ", ".join(f"`{name}`" for name in _changed_settings(self._site, site)):
                restart = (f"The site file has changed ({changed}): restart needed for that to take effect.",)
            self._scheduler.service_problems = restart
        serving = (f"Now serving {' and '.join(identities)}.",) if identities else ()
        message = " ".join(serving + restart) or "The models have not changed."
        log.info("%s", message)
        return message

    def release_memory(self) -> None:
        """Once a new case has begun, give the last one's memory back to the system."""
        if self._engine.case != self._last_case:
            self._last_case, self._release_at = self._engine.case, time.monotonic() + _LAST_MAPS_S
        if _GLIBC and time.monotonic() > self._release_at:  # glibc would keep its peak allocation
            self._release_at = math.inf
            _GLIBC.malloc_trim(0)

    def stop(self) -> None:
        """Blank every output and close the recording, in under 2 s whatever is blocked."""
        self._scheduler.stop(timeout_s=0.7)
        self._close_outputs()

    def _change_models(self, named: Mapping[str, ModelFolder]) -> list[str]:
        """Check and submit the models that have changed, and return their identities."""
        if gone := self._identities.keys() - named.keys():
            raise InputError(f"The site file names no {min(gone)} model now. Restart to run without one.")
        new = {
            kind: folder
            for kind, folder in named.items()
            if getattr(self._site, kind) and folder.identity != self._identities.get(kind)
        }
        Engine(self._site, new, self._methods).warm()
        for kind, folder in new.items():
            self._scheduler.submit(ModelChange(arrival=time.perf_counter(), stream=kind, folder=folder))
            self._identities[kind] = folder.identity
        return [folder.identity for folder in new.values()]

    def _open_ports(self) -> None:
        site, scheduler = self._site, self._scheduler
        wiring = (scheduler.submit, scheduler.state)
        if site.console:
            from sonograde.adapters.console.server import Console  # a web stack that other sites can skip

            curves = (scheduler.curve_at, scheduler.region_curve)
            console = Console(site.console, *wiring, *curves, scheduler.command, self.reload)
            scheduler.outputs.append(console)
            self.console_url = console.url
        for settings in site.igtl:
            scheduler.outputs.insert(0, IgtlLink(settings, *wiring))
        if site.zmq:
            scheduler.outputs.insert(0, ZmqLink(site.zmq, *wiring))

    def _close_outputs(self) -> None:
        closers = [output.close for output in self._scheduler.outputs]
        _call_in_parallel([*closers, self._recorder.close] if self._recorder else closers, timeout_s=1.0)


def _changed_settings(running: Site, written: Site) -> Iterator[str]:
    """Yield the names of the settings that differ, other than the models."""
    old, new = running.model_dump(), written.model_dump()
    for name in old:
        if isinstance(old[name], dict) and isinstance(new[name], dict):
            keys = (key for key in old[name] if key != "model")
            yield from (f"{name}.{key}" for key in keys if old[name][key] != new[name][key])
        elif old[name] != new[name]:
            yield name


def _call_in_parallel(calls: Iterable[Callable[[], None]], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    threads = [threading.Thread(target=call, daemon=True) for call in calls]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
