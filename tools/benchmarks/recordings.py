"""Measures what recording costs, how fast a recording replays, and how reading grows with its length."""

import io
import tempfile
import time
import tracemalloc
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from sonograde.adapters.recording.check import check_recording
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.recording.recorder import Recorder
from sonograde.adapters.site import Site, read_models
from sonograde.models.folder import PHANTOM_MODELS
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Event, Frame, Target, Targets
from sonograde.streamer.results import Result
from sonograde.tools.benchmarks.measure import Measurement, cpu_seconds
from sonograde.tools.simulator.fusion import FusionProcedure
from sonograde.tools.simulator.procedure import SimulatedTarget
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_patient import RfPatient

Steps = Sequence[tuple[Event, list[Result]]]

ONE_CORE = FusionProcedure(spots=(SimulatedTarget("T1", 0, 20, "4+3"),), aiming_s=1, hold_s=6, bolus_s=0)
"""A tracked hold on a lesion in a gland, and its core."""
_MAPS_APART_S = 0.25
"""Maps are made this often, which is enough for all that a recording keeps."""


def run(quick: bool) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scanner, count = RfScanner(lines=256, samples=2048), 130 if quick else 160
        site, steps = _hold_steps(scanner, count)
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

        yield _memory_growth(folder)
        yield from _time_growth(folder)


def record_procedure(
    folder: Path, site: Site, events: Iterable[Event], pixels: slice = slice(None)
) -> Recording:
    """Record the events with their results and maps, as the service would, into an empty or a new folder.

    Only these `pixels` of each axis of a frame are kept.
    """
    site = site.model_copy(update={"recordings": folder, "reserve_gb": 0})
    engine = Engine(site, read_models(site))
    recorder, mapped_at = Recorder(site, engine.models, engine), -_MAPS_APART_S
    for event in events:
        results = engine.push(event)
        kept = replace(event, pixels=event.pixels[pixels, pixels]) if isinstance(event, Frame) else event
        recorder.took(kept, results)
        if isinstance(event, Frame) and event.arrival - mapped_at >= _MAPS_APART_S:
            mapped_at = event.arrival
            for refresh in filter(None, map(engine.refresh, engine.streams)):
                recorder.mapping(refresh)
                recorder.mapped(refresh, engine.accept(refresh, refresh.run()))
    return Recording(_finish(recorder, folder))


def _memory_growth(folder: Path) -> Measurement:
    """Compare a hold with ten repeats of it. Frames are small, and even the one fills several chunks."""
    site, steps = _hold_steps(RfScanner.sector(64), 200)
    short, long = (
        _peak_bytes(_record(folder / f"{times} holds", site, [*steps] * times)[0]) for times in (1, 10)
    )
    detail = f"{short / 1e6:.1f} MB for {len(steps) - 1} frames, {long / 1e6:.1f} MB for ten times as many"
    return Measurement(
        "memory to read ten times the length", long / short, "times", at_most=1.2, detail=detail
    )


def _time_growth(folder: Path) -> Iterator[Measurement]:
    """Compare a case of one core with a case of ten. Frames are small, so that they hide no other cost."""
    one = replace(ONE_CORE, rf=RfScanner.sector(32))
    short, long = (
        record_procedure(folder / str(cores), one.site(None), replace(one, cores_a_target=cores).events(0))
        for cores in (1, 10)
    )
    for name, *options in (
        ("inspect",),
        ("report", "--out", str(folder / "report.html")),
        ("analyze", "--out", str(folder / "out")),
        ("analyze", "--check"),
    ):
        _command_seconds(name, short.path, options)  # the first run imports and loads
        short_s, long_s = (_command_seconds(name, each.path, options) for each in (short, long))
        work = f"`{' '.join([name, *options[:1]])}` on ten times the cores"
        detail = f"{short_s:.2f} and {long_s:.2f} s of CPU, without start-up"
        yield Measurement(work, long_s / short_s, "times as long", at_most=12, detail=detail)


def _command_seconds(name: str, path: Path, options: Sequence[str]) -> float:
    """Run a command in this process, and return its CPU time."""
    command, said = import_module(f"sonograde.tools.commands.{name}").command, io.StringIO()
    start_s = time.process_time()
    try:
        with redirect_stdout(said), redirect_stderr(said):
            command.main([str(path), *options])
    except SystemExit as ending:
        if ending.code:
            raise OSError(f"`sonograde {name}` failed. {said.getvalue()}") from None
    return time.process_time() - start_s


def _hold_steps(scanner: RfScanner, count: int) -> tuple[Site, Steps]:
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
    path = _finish(recorder, folder)
    writing_s = time.process_time() - start_s
    return Recording(path), handing_s, writing_s


def _finish(recorder: Recorder, folder: Path) -> Path:
    recorder.close(timeout_s=60)
    if shed := recorder.health().shed:
        raise OSError(f"The disk of {folder} is too slow or too full to measure on: {shed} frames were shed.")
    return next(folder.iterdir())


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
