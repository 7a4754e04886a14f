"""Draws whole-image maps of a few scored cores for the report, and caches them as features are."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import numpy as np

from sonograde.adapters.export.picture import overlay_png
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder
from sonograde.models.rf.grading import BENIGN, CANCER, GRADES
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Frame, Mark, Point
from sonograde.streamer.results import Grade, Scene
from sonograde.tools.training.extraction import ExtractionFailure, ExtractionJob, Features, extract
from sonograde.tools.training.rf.metrics import ScoredCore
from sonograde.tools.training.rf.windows import CoreLocation, events_for


@dataclass(frozen=True)
class _MapRequest:
    """The window to draw, and the model to draw it with."""

    places: tuple[CoreLocation, ...]
    target: str
    time: float
    checksum: str
    """The model's checksum, which represents it in the cache's key."""
    model: ModelFolder = field(repr=False, compare=False)


def example_maps(
    scored: Sequence[ScoredCore], models: Sequence[ModelFolder], cache: Path
) -> list[tuple[ScoredCore, bytes]]:
    """Draw a PNG of the median core of each grade, and of the worst mistake. `models` is by fold."""
    chosen = list(dict.fromkeys(_choose(scored)))
    jobs = []
    for each in chosen:
        core, model = each.core, models[each.fold]
        places = cast(tuple[CoreLocation, ...], core.job.request)
        checksum = hashlib.sha256(repr((model.manifest.settings, model.files)).encode()).hexdigest()
        jobs.append(
            ExtractionJob(
                core.job.path, core.job.site, _MapRequest(places, core.name, core.time, checksum, model)
            )
        )
    # Starting a worker process takes ten times as long as drawing the map of a hold.
    drawings = extract(_draw, jobs, cache, on_threads=True)
    return [
        (each, drawn["png"].tobytes())
        for each, drawn in zip(chosen, drawings, strict=True)
        if not isinstance(drawn, ExtractionFailure)
    ]


def _choose(scored: Sequence[ScoredCore]) -> Iterator[ScoredCore]:
    ranked = sorted(scored, key=lambda each: each.result.score)
    for grade in GRADES:
        if own := [each for each in ranked if each.core.row.pathology.grade == grade]:
            yield own[len(own) // 2]
    errors = {each: _error(str(each.result.grade), each.core.row.pathology.grade) for each in ranked}
    if any(errors.values()):
        yield max(errors, key=errors.__getitem__)


def _error(called: str, truth: str) -> int:
    """Count the steps between a called and a true grade. `cancer` is right for either Gleason grade."""
    return int(truth == BENIGN) if called == CANCER else abs(GRADES.index(called) - GRADES.index(truth))


def _draw(job: ExtractionJob) -> Features:
    request = cast(_MapRequest, job.request)
    source = job.open("rf")
    engine = Engine(source.site.model_copy(update={"dce": None}), {"rf": request.model})
    markers: list[tuple[str, Point]] = []
    assert source.site.rf
    start = request.time - 2 * WINDOW / source.site.rf.frame_rate_hz
    for event in events_for(source, request.places):
        if isinstance(event, Frame) and event.time and not start <= event.time <= request.time:
            continue  # most of a procedure has no bearing on this window
        if isinstance(event, Mark) and event.what != "case":
            continue  # the pause after one would end the case
        for result in engine.push(event):
            if isinstance(result, Scene):
                own = [target for target in result.targets if target.name == request.target]
                markers = [("core", target.position_mm) for target in own if target.position_mm]
            elif isinstance(result, Grade) and result.strip and result.time == request.time:
                maps = {each.name: each for each in engine.drain()}
                return {
                    "png": np.frombuffer(overlay_png(maps["rf.class"], maps["rf.bmode"], markers), np.uint8)
                }
    raise InputError("The core's window was not found again.")
