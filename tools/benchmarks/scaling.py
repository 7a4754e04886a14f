"""Measures what each part of the live service costs, and how that grows with frames, targets and clients."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from websockets import ConnectionClosed
from websockets.sync.client import connect

from sonograde.streamer.events import Event
from sonograde.tools.benchmarks import browser, rig
from sonograde.tools.benchmarks.measure import Measurement
from sonograde.tools.harness.local_service import LocalService
from sonograde.tools.simulator.rf import RfScanner


def run(quick: bool) -> Iterator[Measurement]:
    seconds = 7 if quick else 15
    events = rig.rf_events(rig.SCANNER, seconds)
    with rig.serving(rig.rf_site(recording=False)) as service:
        bare = rig.stream(service, "zmq", events)
    with rig.serving(rig.rf_site()) as service:
        recorded = rig.stream(service, "zmq", events)
    added_ms = recorded.grade_ms[0] - bare.grade_ms[0]
    yield Measurement(
        "Recording adds to the median grade", added_ms, "ms", at_most=1, detail=f"without: {bare}"
    )
    with rig.serving(rig.rf_site(), console=True) as service:
        with _console_viewer(service):
            watched = rig.stream(service, "zmq", events)
        added_ms = watched.grade_ms[0] - recorded.grade_ms[0]
        yield Measurement(
            "The console adds to the median grade", added_ms, "ms", at_most=1, detail=str(watched)
        )
        with _console_viewer(service):
            yield Measurement(
                "Idle, with clients on both links and the console",
                rig.idle_percent(service, 5),
                "% of a core",
                at_most=2,
            )
    if browser.has_chromium():
        yield from _drawn_in_chromium(events, seconds)
    usual_ms = _run(rig.SCANNER, seconds).grade_ms[0]
    for work, at_most, run in (
        ("50 targets", 2, _run(rig.SCANNER, seconds, targets=50)),
        ("8 clients", None, _run(rig.SCANNER, seconds, clients=8)),
    ):
        ratio, unit = run.grade_ms[0] / usual_ms, "times that of 5 targets and 1 client"
        yield Measurement(f"{work}: grade, median", ratio, unit, at_most=at_most, detail=str(run))
    for lines, samples in ((128, 1024), (560, 4096)):
        run = _run(replace(rig.SCANNER, lines=lines, samples=samples), seconds)
        yield Measurement(f"{lines} × {samples}: frames mapped", run.mapped_percent, "%", 99, detail=str(run))
    yield from _overload(seconds)


def _run(scanner: RfScanner, seconds: float, targets: int = 5, clients: int = 1) -> rig.LiveRun:
    with rig.serving(rig.rf_site(scanner)) as service:
        return rig.stream(service, "igtl", rig.rf_events(scanner, seconds, targets), others=clients - 1)


def _overload(seconds: float) -> Iterator[Measurement]:
    """Speed the stream up until only a third of its frames can be mapped."""
    for speed in (4, 6, 8, 11):
        with rig.serving(rig.rf_site(recording=False)) as service:
            run = rig.stream(service, "igtl", rig.rf_events(rig.SCANNER, seconds * speed), speed)
        if run.mapped_percent <= 100 / 3:
            break
    work = f"Overload, {speed * rig.RATE_HZ} frames a second"
    yield Measurement(f"{work}: frames lost", run.lost, "", at_most=0, detail=str(run))
    yield Measurement(f"{work}: grade, p99", run.grade_ms[1], "ms")


def _drawn_in_chromium(events: Sequence[Event], seconds: float) -> Iterator[Measurement]:
    """Count the pictures that the page draws, while Chromium shares the service's cores."""
    with (
        rig.serving(rig.rf_site(), console=True) as service,
        browser.console_page(service.console_url) as page,
    ):
        drawn = browser.count_pictures(page)
        run = rig.stream(service, "zmq", events)
        yield Measurement("Console pictures drawn by Chromium", drawn() / seconds, "a second", at_least=20)
        yield Measurement("The same: grade, median", run.grade_ms[0], "ms", detail=str(run))


@contextmanager
def _console_viewer(service: LocalService) -> Iterator[None]:
    """Pull updates as the page does, and draw nothing, as if the page were on another machine."""
    pull = json.dumps({"maps": ["rf.bmode", "rf.malignancy", "rf.confidence"]})
    with connect(f"ws://127.0.0.1:{service.console_port}/stream", max_size=None, proxy=None) as socket:

        def watch() -> None:
            with suppress(ConnectionClosed):
                socket.send(pull)
                for _ in socket:
                    socket.send(pull)

        threading.Thread(target=watch, daemon=True).start()
        yield
