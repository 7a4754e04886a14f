"""The contrast maps of one moment, as a job for another thread."""

from dataclasses import dataclass, field

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.analysis import MAPS, Analysis, Unexplained, preview
from sonograde.models.dce.grid import only
from sonograde.models.dce.model import DceModel
from sonograde.models.dce.uncertainty import is_settled
from sonograde.streamer.dce.bolus import Passing, Snapshot
from sonograde.streamer.dce.fan import Outline
from sonograde.streamer.results import Map
from sonograde.streamer.stream import MapJob

PICTURE = "dce.picture"
PARAMETER_MAPS = tuple(f"dce.{name}" for name in MAPS)
MODEL_MAPS = ("dce.malignancy", "dce.confidence")


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: Array
    outline: Outline
    time: float
    pixel_to_world: Floats


@dataclass(eq=False)
class _Offer:
    """A snapshot's maps. They go out with the first job that is run, and the later ones are pictures."""

    snapshot: Snapshot
    model: DceModel | None
    version: int
    taken_by: object = None


@dataclass
class _Earlier:
    """What one job leaves for the next. A job that pointed at `Jobs` would keep the ring alive in a cycle."""

    source: tuple[Passing | Analysis, DceModel | None] | None = None
    arrival_s: float = 0.0
    pixels: dict[str, Floats] = field(default_factory=dict)


class Jobs:
    """The picture is new with every frame, and the bolus's maps with every snapshot."""

    def __init__(self) -> None:
        self._job: MapJob | None = None
        self._picture: Picture | None = None
        self._offer: _Offer | None = None
        self._earlier = _Earlier()

    def newest(
        self, picture: Picture | None, snapshot: Snapshot | None, model: DceModel | None, version: int
    ) -> MapJob | None:
        """A new `version` offers the same snapshot again."""
        old = offer = self._offer
        if snapshot is None:
            offer = None
        elif old is None or (old.snapshot, old.model, old.version) != (snapshot, model, version):
            offer = _Offer(snapshot, model, version)
        if (offer and offer is not old) or (picture and picture is not self._picture):
            self._job = self._new_job(picture, offer if offer and offer.taken_by is None else None)
        self._picture, self._offer = picture, offer
        return self._job

    def _new_job(self, picture: Picture | None, offer: _Offer | None) -> MapJob:
        def run() -> list[Map]:
            maps = [_picture_map(picture)] if picture else []
            if offer and offer.taken_by in (None, token):
                offer.taken_by = token
                maps += _bolus_maps(offer.snapshot, offer.model, earlier)
            return maps

        token, earlier = object(), self._earlier
        return MapJob(run=run, intact=lambda: True, final=offer is not None and offer.snapshot.final)


def _picture_map(picture: Picture) -> Map:
    pixels = picture.pixels * picture.outline.shown
    return Map(name=PICTURE, time=picture.time, pixels=pixels, index_to_world=picture.pixel_to_world)


def _bolus_maps(snapshot: Snapshot, model: DceModel | None, made: _Earlier) -> list[Map]:
    evidence = snapshot.evidence
    if isinstance(evidence, Unexplained):
        return []
    if made.source != (evidence, model):
        analysis = preview(evidence.cine, evidence.timing) if isinstance(evidence, Passing) else evidence
        made.pixels = {f"dce.{name}": pixels for name, pixels in analysis.maps.items()}
        if model:
            made.pixels |= zip(MODEL_MAPS, _verdicts(analysis, model), strict=True)
        made.source, made.arrival_s = (evidence, model), analysis.bolus.arrival_s
    covariance = evidence.covariance if isinstance(evidence, Analysis) else None
    return [
        Map(
            name=name,
            time=snapshot.time,
            pixels=pixels,
            index_to_world=snapshot.cell_to_world,
            final=snapshot.final,
            arrival_time=made.arrival_s + snapshot.clock_to_time_s,
            bolus_number=snapshot.number,
            covariance=covariance if name == "dce.kappa" else None,
            model=model.identity if model and name in MODEL_MAPS else None,
            simulated=model.simulated if model and name in MODEL_MAPS else None,
        )
        for name, pixels in made.pixels.items()
    ]


def _verdicts(analysis: Analysis, model: DceModel) -> tuple[Floats, Floats]:
    """Until the plane has been fitted, a second pass or the gain could reverse any pixel's class."""
    if analysis.covariance is None:
        unknown = np.full(analysis.risen.shape, np.nan, np.float32)
        return unknown, unknown
    malignancy, confidence = model.classify(analysis.maps)
    settled = is_settled(model.classifier, model.parameters, analysis.maps, analysis.covariance)
    return only(malignancy, settled), confidence
