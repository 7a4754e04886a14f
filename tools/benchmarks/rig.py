"""Streams simulated frames to the real service in another process, and measures what comes back."""

import heapq
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from sonograde.adapters.links.client import open_sender
from sonograde.adapters.links.replay import paced
from sonograde.adapters.site import Site, site_text
from sonograde.streamer.events import Event, Frame, Target, Targets
from sonograde.tools.harness.local_service import LocalService, run_command
from sonograde.tools.harness.viewer import Viewer, median_and_p99
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_cohort import write_cohort
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient

RATE_HZ = 30
SCANNER = RfScanner(lines=256, samples=2048, rate_hz=RATE_HZ)
START_S = 1000.0
_LOOP_FRAMES = 150


@dataclass(frozen=True)
class LiveRun:
    """What was measured while one stream of frames was played to the service."""

    grade_ms: tuple[float, float]
    map_ms: tuple[float, float]
    """The median and the 99th percentile of the latency, as in `grade_ms`."""
    mapped_percent: float
    """The share of the frames with a full window that got a map."""
    graded_percent: float
    lost: int
    cpu_percent: float
    """The service's CPU use, as a percentage of one processor core."""

    def __str__(self) -> str:
        grade, whole = ("{:.1f} ms (p99 {:.1f})".format(*each) for each in (self.grade_ms, self.map_ms))
        return (
            f"grade {grade}, map {whole} for {self.mapped_percent:.0f}% of frames, "
            f"{self.lost} lost, {self.cpu_percent:.0f}% of a core"
        )


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="sonograde-bench-")


@cache
def rf_model(rate_hz: float) -> Path:
    """Train a model for this frame rate on a small cohort, and return its folder."""
    cohort = Path(_scratch().name) / f"{rate_hz:g}"
    write_cohort(cohort, 16, seed=0, rate_hz=rate_hz)
    run_command(
        "train", "rf", cohort / "sheet.csv", "--site", cohort / "site.toml", "--out", cohort / "model"
    )
    return cohort / "model"


def rf_site(scanner: RfScanner = SCANNER, recording: bool = True) -> Site:
    rf = scanner.settings(model=rf_model(scanner.rate_hz))
    return Site(scanner="phantom", rf=rf, recordings=Path("recordings") if recording else False)


def targets(count: int) -> tuple[Target, ...]:
    places = np.random.default_rng(count).uniform((-8, 12), (8, 32), (count, 2)).tolist()
    return tuple(Target(f"T{number + 1}", (x, y, 0)) for number, (x, y) in enumerate(places))


def rf_events(scanner: RfScanner, seconds: float, target_count: int = 5) -> list[Event]:
    """Return one long hand-held hold. A short loop of frames is played forwards and backwards in turn."""
    hold = Hold(RfPatient(3, (Lesion(0, 20, "4+3"),)), scanner, motion_mm=0.5)
    loop = [hold.frame(number / scanner.rate_hz) for number in range(_LOOP_FRAMES)]
    loop += loop[-2:0:-1]
    times = START_S + np.arange(round(seconds * scanner.rate_hz)) / scanner.rate_hz
    frames = (
        Frame(arrival=time, device="RF", time=time, pixels=loop[number % len(loop)])
        for number, time in enumerate(times.tolist())
    )
    return [Targets(arrival=START_S, targets=targets(target_count)), *frames]


def interleaved(*streams: Iterable[Event]) -> list[Event]:
    return list(heapq.merge(*streams, key=lambda event: event.arrival))


@contextmanager
def serving(site: Site, console: bool = False) -> Iterator[LocalService]:
    with (
        tempfile.TemporaryDirectory(prefix="sonograde-bench-") as folder,
        LocalService(Path(folder), site_text(site), 0 if console else None) as service,
    ):
        yield service


def stream(
    service: LocalService, link: str, events: Sequence[Event], speed: float = 1, others: int = 0
) -> LiveRun:
    """Send and receive over `link`. `others` more clients take the results too."""
    with ExitStack() as stack:
        viewer = stack.enter_context(Viewer(service.results_url(link)))
        for _ in range(others):
            stack.enter_context(Viewer(service.results_url(link)))
        return measure(service, viewer, link, events, speed)


def measure(
    service: LocalService, viewer: Viewer, link: str, events: Iterable[Event], speed: float = 1
) -> LiveRun:
    process = service.usage()
    with open_sender(service.frames_url(link)) as sender:
        process.cpu_percent()
        for event in paced(events, speed):
            viewer.send(sender, event)
        cpu_percent = process.cpu_percent()
    viewer.wait_for_accounts()
    grades, maps = viewer.latencies_ms("grade", "RF"), viewer.latencies_ms("rf.malignancy", "RF")
    full = max(viewer.sent["RF"] - 99, 1)
    return LiveRun(
        grade_ms=median_and_p99(grades),
        map_ms=median_and_p99(maps),
        mapped_percent=100 * len(maps) / full,
        graded_percent=100 * len(grades) / full,
        lost=sum(sent - viewer.account(device)["used"] for device, sent in viewer.sent.items()),
        cpu_percent=cpu_percent,
    )


def idle_percent(service: LocalService, seconds: float) -> float:
    """Measure the service's CPU use with no frames and a client on each link, in percent of one core."""
    with Viewer(service.results_url("igtl")), Viewer(service.results_url("zmq")):
        process = service.usage()
        time.sleep(1)
        percent: float = process.cpu_percent(seconds)
        return percent
