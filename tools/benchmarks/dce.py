"""Measures the contrast kernels against baselines, the live path's cost, and its simulated errors."""

import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import product

import numpy as np
from scipy.optimize import leastsq

from sonograde.models.arrays import Floats
from sonograde.models.dce.fit import NEPERS_PER_DB, fit_ldrw
from sonograde.models.dce.similarity import ring_mask, ring_similarity
from sonograde.streamer.dce.stream import warm
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import End, Event, Frame, Mark, Target, Targets
from sonograde.streamer.offline import run_offline
from sonograde.streamer.results import Map
from sonograde.streamer.settings import DceSettings, Settings
from sonograde.streamer.transforms import apply
from sonograde.tools.benchmarks.measure import Measurement, cpu_seconds
from sonograde.tools.simulator.dce import Bolus, DceFaults
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.rf_patient import Lesion

_LESIONS = (Lesion(10, 18, "4+4", 6),)
_CUT_SHORT_S = 55.0
"""The first pass is over by this time, and the analysis has not yet begun by itself."""


def run(quick: bool) -> Iterator[Measurement]:
    yield from _fit(100 if quick else 500)
    yield _similarity((320, 400, 64))
    yield from _cine()
    yield from _errors(1 if quick else 5)


def noisy_curves(count: int, times: Floats, noise_db: float = 1.0) -> tuple[Floats, Floats]:
    """Draw curves with noise. Returns the true (α, μ, κ, t0) as (count, 4), and the curves in dB."""
    random = np.random.default_rng(0)
    truth = random.uniform((300, 12, 0.1, 2), (6000, 35, 1.5, 10), (count, 4))
    clean = np.array([model_db(each, times) for each in truth])
    return truth, (clean + random.normal(0, noise_db, clean.shape)).astype(np.float32)


def model_db(parameters: Floats, times: Floats) -> Floats:
    level: Floats = np.log1p(_concentration(parameters, times)[0]) / NEPERS_PER_DB
    return level


def scipy_fit(times: Floats, curve: Floats, start: Floats) -> Floats:
    """Fit one curve with the baseline, which is MINPACK with an analytic Jacobian."""

    def jacobian(parameters: Floats) -> Floats:
        (alpha, mu, kappa, _), (c, tau) = parameters, _concentration(parameters, times)
        slope, late = c / (1 + c) / NEPERS_PER_DB, (tau - mu) / tau
        by_kappa, by_t0 = 1 / kappa - late * (tau - mu), 1 / tau + kappa * late * (2 - late)
        return np.array([slope / alpha, slope * kappa * late, slope * by_kappa / 2, slope * by_t0 / 2])

    with np.errstate(all="ignore"):  # its trial steps may leave the model's domain
        fitted: Floats
        fitted, *_ = leastsq(lambda each: model_db(each, times) - curve, start, (), jacobian, True, True)
    return fitted


def similarity_by_ring_sum(curves: Floats, step_mm: tuple[float, float]) -> Floats:
    """The baseline: the kernel's own algorithm in numpy, for float32 (rows, columns, T) without NaN.

    A pixel's mean correlation with its ring is one dot product with the sum of the ring's unit curves.
    Each row of the ring adds one or two differences of running sums to that sum.
    """
    centred = curves - curves.mean(axis=2, keepdims=True)
    unit = centred / np.sqrt(np.einsum("ijk,ijk->ij", centred, centred))[..., None]
    ring, (rows, columns, _) = ring_mask(step_mm), curves.shape
    down, across = np.array(ring.shape) // 2
    ring_rows, edges = np.nonzero(np.diff(ring, axis=1, prepend=False, append=False))

    def ring_sum(values: Floats) -> Floats:
        running = np.pad(values, [(down, down), (across + 1, across), (0, 0)])
        np.cumsum(running, axis=1, out=running)
        total = np.zeros_like(values)
        for row, start, stop in zip(ring_rows[::2], edges[::2], edges[1::2], strict=True):
            total += running[row : row + rows, stop : stop + columns]
            total -= running[row : row + rows, start : start + columns]
        return total

    count = ring_sum(np.ones((rows, columns, 1), np.float32))[..., 0]
    mean: Floats = np.einsum("ijk,ijk->ij", unit, ring_sum(unit)) / count
    return np.where(count >= ring.sum() / 4, mean, np.nan)


def median_errors(bolus: Bolus, maps: Mapping[str, Map]) -> Floats:
    """Return the gland's median errors: relative for μ and κ, and in seconds for the peak time.

    An unknown pixel counts as a very large error.
    """
    rows, columns = np.indices(maps["mu"].pixels.shape)
    x_mm, y_mm, _ = np.moveaxis(apply(maps["mu"].index_to_world, np.dstack([columns, rows, 0 * rows])), -1, 0)
    truth, peak = bolus.truth(x_mm, y_mm), maps["pt"].pixels + (maps["pt"].arrival_time or 0)
    errors = np.abs(
        [maps["mu"].pixels / truth.mu - 1, maps["kappa"].pixels / truth.kappa - 1, peak - truth.pt]
    )
    medians: Floats = np.median(np.nan_to_num(errors, nan=1e9)[:, bolus.labels(x_mm, y_mm) > 0], axis=1)
    return medians


def _concentration(parameters: Floats, times: Floats) -> tuple[Floats, Floats]:
    alpha, mu, kappa, t0 = parameters
    tau = np.maximum(times - t0, 1e-6)
    return alpha * np.sqrt(kappa / (2 * np.pi * tau)) * np.exp(-kappa * (tau - mu) ** 2 / (2 * tau)), tau


def _fit(count: int) -> Iterator[Measurement]:
    times = np.linspace(0, 80, 400)
    truth, curves = noisy_curves(count, times)

    def baseline() -> Floats:
        starts = truth * (1.1, 1.1, 0.9, 0.9)
        return np.array([scipy_fit(times, *pair) for pair in zip(curves, starts, strict=True)])

    def squares(fits: Floats) -> float:
        return float(((np.array([model_db(each, times) for each in fits]) - curves) ** 2).sum())

    ours, theirs = (
        cpu_seconds(lambda: [fit_ldrw(times, curves) for _ in range(20)]) / 20,
        cpu_seconds(baseline, 2),
    )
    detail = f"{ours / count * 1e6:.1f} µs a curve; "
    detail += f"scipy, started 10% from the truth, {theirs / count * 1e6:.0f} µs"
    yield Measurement("LDRW fit, 400 points", theirs / ours, "times scipy", at_least=60, detail=detail)
    fit = fit_ldrw(times, curves)
    ratio = squares(np.column_stack([fit.alpha, fit.mu, fit.kappa, fit.t0])) / squares(baseline())
    yield Measurement("LDRW fit's squared error", round(ratio, 4), "times scipy's", at_most=1)


def _similarity(shape: tuple[int, int, int]) -> Measurement:
    curves, step_mm = np.random.default_rng(0).standard_normal(shape, np.float32), (0.45, 0.45)
    ours = cpu_seconds(lambda: ring_similarity(curves, step_mm))
    theirs = cpu_seconds(lambda: similarity_by_ring_sum(curves, step_mm))
    detail = f"{ours * 1e3:.1f} ms, and {theirs * 1e3:.0f} ms; "
    detail += f"summing the input once takes {cpu_seconds(curves.sum) * 1e3:.1f} ms"
    work = f"Ring similarity, {' × '.join(map(str, shape))}"
    return Measurement(work, theirs / ours, "times numpy", at_least=20, detail=detail)


def _cine() -> Iterator[Measurement]:
    """Time two minutes of 640 × 480 at 25 Hz with tissue in every pixel, which is the worst case."""
    scene = Bolus(DcePatient(1, _LESIONS), DceScanner(columns=320, rows=240, noise_grey=0, lettering=False))
    noise = np.random.default_rng(0).integers(0, 48, (31, 480, 640), np.uint8)
    settings = DceSettings(spacing_mm=0.15, dynamic_range_db=38)
    warm(settings, None)
    live, offline, cut_short = engines = [Engine(Settings(dce=settings), {}) for _ in range(3)]
    targets = tuple(Target(name, (20 + 10 * place, 30, 0)) for place, name in enumerate("ABCDE"))
    opening: list[Event] = [Targets(arrival=0, targets=targets), Mark(arrival=0, what="bolus")]
    for engine, event in product(engines, opening):
        engine.push(event)
    pushes, refreshes = [], []
    for number in range(3000):
        if number % 5 == 0:
            gland = np.minimum(scene.frame(number / 25)[70:150, 120:200], 200)
            tissue = np.tile(gland.repeat(2, 0).repeat(2, 1), (3, 4))
        frame = Frame(
            arrival=number / 25, device="Contrast", time=number / 25, pixels=tissue + noise[number % 31]
        )
        start = time.process_time()
        offline.push(frame)
        pushes.append(time.process_time() - start)
        live.push(frame)
        if frame.time < _CUT_SHORT_S:
            cut_short.push(frame)
        start = time.process_time()
        maps = live.drain()
        refreshes.append(time.process_time() - start)
    once = _ending_s(offline, 120)
    known = next(np.isfinite(each.pixels).sum() for each in maps if each.name == "dce.mu" and each.final)
    detail = f"median {np.median(pushes) * 1e3:.2f} ms, longest {max(pushes) * 1e3:.1f} ms"
    yield Measurement(
        "Contrast frame and five readings, p99", np.percentile(pushes, 99) * 1e3, "ms", detail=detail
    )
    detail = f"{known} pixels; {sum(refreshes) / 1.2:.0f}% of a core over the two minutes"
    yield Measurement("Slowest refresh of all contrast maps", max(refreshes), "s", at_most=0.5, detail=detail)
    detail = f"{once:.2f} s with no earlier refresh to build on"
    yield Measurement("Final contrast maps", pushes[-1] + refreshes[-1], "s", at_most=0.3, detail=detail)
    yield Measurement("The same for a bolus cut short", _ending_s(cut_short, _CUT_SHORT_S), "s", at_most=0.3)
    detail = f"{sum(pushes) + once:.2f} s, from memory"
    yield Measurement(
        "Contrast cine, final maps only", 120 / (sum(pushes) + once), "times real time", 40, detail=detail
    )


def _ending_s(engine: Engine, arrival: float) -> float:
    """Return the CPU time from the end of the frames to the final maps."""
    start = time.process_time()
    engine.push(End(arrival=arrival))
    if not any(each.final and np.isfinite(each.pixels).any() for each in engine.drain()):
        raise RuntimeError("The bolus gave no final maps.")
    return time.process_time() - start


def _errors(patients: int) -> Iterator[Measurement]:
    def errors(breathing_mm: float) -> Floats:
        faults = DceFaults(breathing_mm=breathing_mm)
        boluses = (Bolus(DcePatient(900 + seed, _LESIONS), faults=faults) for seed in range(patients))
        each = [median_errors(one, _final_maps(one.scanner.settings(), one.events(90))) for one in boluses]
        mean: Floats = np.mean(each, axis=0)
        return mean

    still, moving = errors(0), errors(2)
    for name, error, scale, unit, most in zip(
        ("μ", "κ", "PT"), still, (100, 100, 1), ("%", "%", "s"), (10, 20, 1.5), strict=True
    ):
        yield Measurement(f"Median error of {name}, simulated", error * scale, unit, at_most=most)
    yield Measurement(
        "Worst of those with 2 mm of breathing", max(moving / still), "times still", at_most=1.5
    )


def _final_maps(settings: DceSettings, events: Iterable[Event]) -> dict[str, Map]:
    results = run_offline(Engine(Settings(dce=settings), {}), events)
    return {each.name.removeprefix("dce."): each for each in results if isinstance(each, Map) and each.final}
