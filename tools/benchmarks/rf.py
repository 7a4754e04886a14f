"""Measures the RF path without sockets: the spectra kernel against scipy, and the work for each frame."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import numpy as np
import scipy.fft
import scipy.sparse

from sonograde.models.arrays import Array, Floats, Ints
from sonograde.models.folder import PHANTOM_MODELS, read_folder
from sonograde.models.rf import roi_spectra
from sonograde.models.rf.hold import HoldTracker
from sonograde.models.rf.layout import RfLayout
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.ring import slots_for
from sonograde.models.rf.spectra_kernel import BINS, WINDOW
from sonograde.streamer.limits import MAX_RING_BYTES
from sonograde.streamer.results import PlacedTarget
from sonograde.streamer.rf.stream import RfStream
from sonograde.streamer.settings import Convex
from sonograde.streamer.stream import PlacedFrame
from sonograde.tools.benchmarks.measure import Measurement, cpu_seconds
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_patient import RfPatient

_FAN = Convex(radius_mm=(10, 60), angle_deg=(-70, 70))
_USUAL = (256, 2048)
_LINES_AT_A_TIME = 4


def run(quick: bool) -> Iterator[Measurement]:
    yield from _kernel(repeats=2 if quick else 5)
    larger = [] if quick else [(128, 1024, 1), (*_USUAL, 50), (560, 4096, 5)]
    for lines, samples, targets in [(*_USUAL, 5), *larger]:
        yield from _stream(lines, samples, targets, timed_frames=10 if quick else 40)
    yield _ring_memory()


def _kernel(repeats: int) -> Iterator[Measurement]:
    frames, rois = _window(*_USUAL, np.int16)
    by_scipy = scipy_spectra(rois)
    seconds = cpu_seconds(lambda: roi_spectra(frames, rois), 2 * repeats)
    baseline = cpu_seconds(lambda: by_scipy(frames), repeats)
    reading = cpu_seconds(frames.max, repeats)
    yield Measurement(
        "ROI spectra, convex 100 × 256 × 2048 int16",
        baseline / seconds,
        "times scipy",
        at_least=6,
        detail=f"{seconds * 1e3:.1f} ms against {baseline * 1e3:.0f}; reading takes {reading * 1e3:.1f}",
    )
    error = float(abs(roi_spectra(frames, rois) / by_scipy(frames) - 1).max())
    yield Measurement(
        "ROI spectra, largest difference from scipy", error * 1e6, "parts a million", at_most=100
    )

    usual = seconds / frames.nbytes
    for name, lines, samples, dtype in (
        ("I/Q", 128, 1024, np.complex64),
        ("float32", 128, 2048, np.float32),
        ("odd sizes", 255, 2031, np.int16),
    ):
        frames, rois = _window(lines, samples, dtype)
        seconds = cpu_seconds(partial(roi_spectra, frames, rois), 2 * repeats)
        detail = f"{seconds * 1e3:.1f} ms for 100 × {lines} × {samples}"
        cost = seconds / frames.nbytes / usual
        yield Measurement(f"ROI spectra, {name}", cost, "times int16's cost a byte", at_most=2, detail=detail)


def _ring_memory() -> Measurement:
    """Compare the ring of a site whose model takes `aligned` spectra with one that keeps the samples too."""
    layout = RfLayout(_USUAL, np.dtype(np.int16), _FAN.outline)
    slots = slots_for(2 * math.prod(_USUAL), MAX_RING_BYTES)
    assert slots
    own_mb, with_samples_mb = (
        sum(buffer.nbytes for buffer in HoldTracker(layout, 20, slots, keep_frames).ring.buffers) / 1e6
        for keep_frames in (False, True)
    )
    samples_mb = with_samples_mb - own_mb
    detail = f"{own_mb:.0f} MB against {samples_mb:.0f}, which a site with no model needs as well"
    return Measurement(
        "RF ring", samples_mb / own_mb, "times under one of samples", at_least=3, detail=detail
    )


def scipy_ms() -> float:
    """Time scipy on one window's spectra. The live targets are shares of this."""
    frames, rois = _window(*_USUAL, np.int16)
    return 1e3 * cpu_seconds(partial(scipy_spectra(rois), frames), 3)


def _window(lines: int, samples: int, dtype: type) -> tuple[Array, Ints]:
    """Return a window of random frames, and the number of each sample's 1 mm square."""
    parts = 2 if dtype is np.complex64 else 1
    numbers = np.random.default_rng(0).integers(-3000, 3000, (WINDOW, lines, samples * parts), np.int16)
    x, y = np.floor(_FAN.positions(lines, samples))
    rois = np.unique(y * 1000 + x, return_inverse=True)[1].reshape(lines, samples)
    return numbers.astype(np.float32).view(dtype) if dtype is not np.int16 else numbers, rois


def scipy_spectra(rois: Ints) -> Callable[[Array], Floats]:
    """Make the baseline for `roi_spectra`. Building its matrices that sum each ROI is not timed."""
    (inside,) = (rois.ravel() >= 0).nonzero()
    labels = rois.ravel()[inside]
    shares = (1 / (WINDOW * np.bincount(labels)[labels])).astype(np.float32)
    whole = scipy.sparse.csc_array((shares, (labels, inside)), shape=(labels.max() + 1, rois.size))
    step = _LINES_AT_A_TIME * rois.shape[1]
    sums = [whole[:, start : start + step].tocsr() for start in range(0, rois.size, step)]
    return partial(_by_scipy, sums=sums)


def _by_scipy(frames: Array, sums: list[scipy.sparse.csr_array]) -> Floats:
    """Transform a few lines at a time in float32, so that they stay in the processor's cache."""
    spectra = np.zeros((sums[0].shape[0], BINS + 1), np.float32)
    for number, matrix in enumerate(sums):
        lines = frames[:, number * _LINES_AT_A_TIME : (number + 1) * _LINES_AT_A_TIME]
        series = lines.reshape(WINDOW, -1).T.astype(np.float32)  # a copy in C order would take twice as long
        spectra += matrix @ abs(scipy.fft.rfft(series, overwrite_x=True))
    return spectra[:, 1:]


def _stream(lines: int, samples: int, target_count: int, timed_frames: int) -> Iterator[Measurement]:
    """Time a hand-held hold with the built-in model, and with a map after every frame as when serving."""
    scanner = RfScanner(_FAN, lines, samples)
    stream = RfStream(scanner.settings(), RfModel(read_folder(PHANTOM_MODELS / "rf")))
    targets = [
        PlacedTarget(name=str(number), position_mm=(x_mm, 15 + number % 3 * 5, 0), serial=number)
        for number, x_mm in enumerate(np.linspace(-15, 15, target_count).tolist())
    ]
    timings = []
    for frame in Hold(RfPatient(0), scanner).events((WINDOW + timed_frames) / scanner.rate_hz):
        now = frame.time
        placed = PlacedFrame(
            frame=frame, time=now, clock_s=now, stamped=True, stepped=False, plane_to_world=np.eye(4)
        )
        start = time.process_time()
        stream.take(placed)
        taken = time.process_time()
        stream.readings(targets)
        read, wall = time.process_time(), time.perf_counter()
        if stream.condition.status == "ok" and (job := stream.job()):
            job.run()
            timings.append(
                (taken - start, read - taken, time.process_time() - read, time.perf_counter() - wall)
            )
    take_ms, read_ms, map_ms, wall_ms = (1e3 * median(each) for each in zip(*timings, strict=True))
    size = f"{lines} × {samples}"
    detail = f"{take_ms:.2f} ms for the hold and {read_ms:.2f} for the grades"
    yield Measurement(
        f"RF frame to grades, {size}, {target_count} targets", take_ms + read_ms, "ms of CPU", detail=detail
    )
    if target_count <= 5:
        detail = f"{wall_ms:.1f} ms by the clock, with the model and the B-mode"
        yield Measurement(f"RF maps, {size}", map_ms, "ms of CPU", detail=detail)
