"""Measures what recording costs, how fast a recording replays, and the memory that reading takes."""

import tempfile
import time
import tracemalloc
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from sonograde.adapters.recording.check import check_recording
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.recording.recorder import Recorder
from sonograde.adapters.site import Site, read_models
from sonograde.models.folder import PHANTOM_MODELS
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Event, Target, Targets
from sonograde.streamer.results import Result
from sonograde.tools.benchmarks.measure import Measurement, cpu_seconds
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_patient import RfPatient

Steps = Sequence[tuple[Event, list[Result]]]


def run(quick: bool) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scanner, count = RfScanner(lines=256, samples=2048), 130 if quick else 160
        site, steps = _procedure(scanner, count)
        recording, handing_s, writing_s = _record(folder / "large", site, steps)
        plain_s = cpu_seconds(lambda: _write_plainly(folder / "plain", steps), repeats=2)
        work = "1 MiB frames with five grades"
        yield Measurement(
            f"recording {work}: on the engine's thread", 1e3 * handing_s / count, "ms a frame", at_most=1
        )
        detail = f"{1e3 * writing_s / count:.2f} ms a frame, against {1e3 * plain_s / count:.2f}"
        yield Measurement(
            f"recording {work}: in all", writing_s / plain_s, "times a bare write", detail=detail
        )
        reading_s = cpu_seconds(lambda: deque(recording.events(), maxlen=0), repeats=2)
        checking_s = cpu_seconds(lambda: check_recording(recording), repeats=1)
        for what, seconds in (("reading", reading_s), ("analyze --check, no maps", checking_s)):
            detail = f"{1e3 * seconds / count:.2f} ms a frame"
            yield Measurement(
                f"{what}, {work}", count / scanner.rate_hz / seconds, "times real time", detail=detail
            )

        # Small frames, and even the short recording fills several chunks.
        site, steps = _procedure(RfScanner.sector(64), 200)
        short, long = (
            _peak_bytes(_record(folder / str(times), site, [*steps] * times)[0]) for times in (1, 10)
        )
        detail = (
            f"{short / 1e6:.1f} MB for {len(steps) - 1} frames, {long / 1e6:.1f} MB for ten times as many"
        )
        yield Measurement(
            "memory to read ten times the length", long / short, "times", at_most=1.2, detail=detail
        )


def _procedure(scanner: RfScanner, count: int) -> tuple[Site, Steps]:
    site = Site(scanner="phantom", reserve_gb=0, rf=scanner.settings(model=PHANTOM_MODELS / "rf"))
    engine = Engine(site, read_models(site))
    targets = Targets(arrival=0, targets=tuple(Target(f"T{x}", (x, 20, 0)) for x in range(-4, 5, 2)))
    frames = Hold(RfPatient(1), scanner).events(count / scanner.rate_hz)
    events: list[Event] = [targets, *frames]
    return site, [(event, engine.push(event)) for event in events]


def _record(folder: Path, site: Site, steps: Steps) -> tuple[Recording, float, float]:
    """Record the steps. Returns the recording, and the CPU time of the calling thread and of all."""
    recorder = Recorder(site.model_copy(update={"recordings": folder}), read_models(site))
    start_s, handing_s = time.process_time(), 0.0
    for event, results in steps:
        before_s = time.thread_time()
        recorder.took(event, results)
        handing_s += time.thread_time() - before_s
        time.sleep(0.001)  # no scanner outruns a disk
    recorder.close(timeout_s=60)
    writing_s = time.process_time() - start_s
    if shed := recorder.health().shed:
        raise OSError(f"The disk of {folder} is too slow or too full to measure on: {shed} frames were shed.")
    return Recording(next(folder.iterdir())), handing_s, writing_s


def _write_plainly(path: Path, steps: Steps) -> None:
    with path.open("wb", buffering=0) as file:
        for event, _ in steps:
            file.write(getattr(event, "pixels", b""))
    path.unlink()


def _peak_bytes(recording: Recording) -> int:
    deque(recording.entries(), maxlen=0)  # the first pass builds validators
    tracemalloc.start()
    try:
        deque(recording.entries(), maxlen=0)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
