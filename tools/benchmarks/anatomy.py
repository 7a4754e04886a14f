"""What a gland costs a grade, and how well simulated lesions are suggested.

The simulator's class differences are assumptions, so the suggestions' accuracy is no clinical evidence.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sonograde.models.anatomy import Surface
from sonograde.models.folder import PHANTOM_MODELS, read_folder
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Anatomy, Event, Pose, Target, Targets
from sonograde.streamer.offline import run_offline
from sonograde.streamer.results import Map, Suggestion, Suggestions
from sonograde.streamer.settings import Settings
from sonograde.tools.benchmarks.measure import Measurement
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_patient import GLAND_CENTRE_MM, GLAND_RADII_MM, DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_patient import G4_SHARE, Lesion, RfPatient

_WITHIN_MM = 2.0
_SEED = 4000

_Trial = tuple[Lesion | None, Sequence[Suggestion] | None]
"""A patient's lesion, if any, and the suggestions of the last map, or None if there was no map."""


def run(quick: bool) -> Iterator[Measurement]:
    yield from _cost(100 if quick else 400)
    yield from _accuracy("RF", "holds", [_hold(number) for number in range(30 if quick else 90)])
    # Every third patient is benign. False suggestions are rare, so they are counted in forty of those.
    patients = range(6) if quick else (*range(24), *range(24, 120, 3))
    yield from _accuracy("Contrast", "boluses", [_bolus(number) for number in patients])


def _cost(frames: int) -> Iterator[Measurement]:
    """Give the same tracked frames to an engine with a gland and to one without, in turn."""
    scanner, models = RfScanner(), {"rf": read_folder(PHANTOM_MODELS / "rf")}
    tracked = scanner.settings(pose="Probe", calibration=tuple(np.eye(4).ravel()))
    site = Settings(scanner="phantom", registration="MR", rf=tracked)
    engines, gland = (Engine(site, models), Engine(site, models)), _gland()
    for engine in engines:
        engine.push(Targets(arrival=0, targets=(Target("T", (0, 20, 0)),)))
    began = time.thread_time()
    engines[1].push(Anatomy(arrival=0, gland=gland))
    loading_ms = 1e3 * (time.thread_time() - began)
    random, rows = np.random.default_rng(0), []
    for number, frame in enumerate(Hold(RfPatient(1), scanner).events((WINDOW + frames) / scanner.rate_hz)):
        events: list[Event] = [frame]
        for device in ("MR", "Probe"):  # both are streamed, with a tracker's jitter
            matrix = np.eye(4)
            matrix[:3, 3] = random.normal(0, 0.02, 3)
            events.insert(0, Pose(arrival=frame.arrival, device=device, time=frame.time, matrix=matrix))
        order = 1 if number % 2 else -1
        rows.append([_timed(engine, events) for engine in engines[::order]][::order])
    (grade_ms, maps_ms), (with_gland_ms, maps_with_gland_ms) = 1e3 * np.median(rows[WINDOW:], axis=0)
    yield Measurement(
        f"Added to a grade by a gland of {len(gland.triangles):,} triangles",
        with_gland_ms - grade_ms,
        "ms",
        at_most=1,
        detail=f"{with_gland_ms:.2f} ms of CPU with it, {grade_ms:.2f} without; {loading_ms:.0f} ms to load",
    )
    detail = f"{maps_with_gland_ms:.1f} ms of the map thread's CPU with it, and {maps_ms:.1f} without"
    yield Measurement("Added to the RF maps by that gland", maps_with_gland_ms - maps_ms, "ms", detail=detail)


def _timed(engine: Engine, events: Iterable[Event]) -> tuple[float, float]:
    """Return the CPU seconds for a frame's grade and for its maps. Handing them out is the grade's."""
    began = time.thread_time()
    for event in events:
        engine.push(event)
    refresh = engine.refresh("rf")
    graded = time.thread_time()
    if refresh:
        engine.accept(refresh, refresh.run())
    return graded - began, time.thread_time() - graded


def _gland(rings: int = 126, around: int = 200) -> Surface:
    """Return the simulator's gland as an ellipsoid of 2 × `around` × (`rings` - 1) triangles."""
    from trimesh.creation import revolve

    angles = np.linspace(0, np.pi, rings + 1)
    ball = revolve(np.column_stack([np.sin(angles), -np.cos(angles)]), sections=around)
    return Surface(ball.vertices * (*GLAND_RADII_MM, 20) + (*GLAND_CENTRE_MM, 0), np.array(ball.faces))


def _lesion(number: int) -> Lesion | None:
    """Two patients in three have a lesion of 6 to 12 mm, which lies whole in the gland and in the fan."""
    if number % 3 == 0:
        return None
    random = np.random.default_rng([_SEED, number])
    gleason = list(G4_SHARE)[random.integers(len(G4_SHARE))]
    return Lesion(random.uniform(-12, 12), random.uniform(11, 27), gleason, random.uniform(3, 6))


def _hold(number: int) -> _Trial:
    """A hand-held hold of the whole fan, which is just long enough to be steady."""
    lesion, scanner = _lesion(number), RfScanner()
    hold = Hold(RfPatient(_SEED + number, (lesion,) if lesion else ()), scanner, number)
    return lesion, _suggested("rf", Settings(scanner="phantom", rf=scanner.settings()), hold.events(5.5))


def _bolus(number: int) -> _Trial:
    lesion, scanner = _lesion(number), DceScanner(256, 192, rate_hz=10)
    bolus = Bolus(DcePatient(_SEED + number, (lesion,) if lesion else ()), scanner)
    return lesion, _suggested("dce", Settings(scanner="phantom", dce=scanner.settings()), bolus.events(90))


def _suggested(method: str, site: Settings, events: Iterable[Event]) -> Sequence[Suggestion] | None:
    suggestions: Sequence[Suggestion] | None = None
    for result in run_offline(Engine(site, {method: read_folder(PHANTOM_MODELS / method)}), events):
        if isinstance(result, Map) and result.name == f"{method}.malignancy" and not result.blank:
            suggestions = ()
        elif isinstance(result, Suggestions) and not result.blank:
            suggestions = result.suggestions
    return suggestions


def _accuracy(method: str, noun: str, trials: Sequence[_Trial]) -> Iterator[Measurement]:
    """A lesion counts as missed where there was no map, and such a benign trial is left out."""
    errors_mm = [
        min(
            (math.dist(each.position_mm, (lesion.x_mm, lesion.y_mm, 0)) for each in found or ()),
            default=math.inf,
        )
        for lesion, found in trials
        if lesion
    ]
    false = [len(found) for lesion, found in trials if lesion is None and found is not None]
    hits = sum(error <= _WITHIN_MM for error in errors_mm)
    yield Measurement(
        f"{method}: simulated lesions of 6 to 12 mm suggested within {_WITHIN_MM:g} mm of their centre",
        100 * hits / len(errors_mm),
        "%",
        at_least=90,
        detail=f"{hits} of {len(errors_mm)}; median error {np.median(errors_mm):.1f} mm; not clinical",
    )
    yield Measurement(
        f"{method}: false suggestions in five benign {noun}",
        5 * sum(false) / len(false) if false else math.nan,
        "",
        at_most=1,
        detail=f"{sum(false)} in {len(false)}",
    )
