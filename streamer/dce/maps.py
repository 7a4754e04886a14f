"""The contrast maps of one moment, as a job for another thread."""

from dataclasses import dataclass

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.analysis import MAPS, Measured, measure
from sonograde.models.dce.grid import only
from sonograde.models.dce.model import DceModel
from sonograde.streamer.dce.bolus import Snapshot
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

    measured: Measured | None = None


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
                offer.taken_by, snapshot = token, offer.snapshot
                measured = measure(snapshot.wash, snapshot.seen, earlier=earlier.measured)
                earlier.measured = None if snapshot.wash.complete else measured
                maps += _bolus_maps(measured, snapshot, offer.model)
            return maps

        token, earlier = object(), self._earlier
        return MapJob(run=run, intact=lambda: True, final=offer is not None and offer.snapshot.wash.complete)


def _picture_map(picture: Picture) -> Map:
    pixels = picture.pixels * picture.outline.shown
    return Map(name=PICTURE, time=picture.time, pixels=pixels, index_to_world=picture.pixel_to_world)


def _bolus_maps(measured: Measured, snapshot: Snapshot, model: DceModel | None) -> list[Map]:
    def placed(name: str, pixels: Floats, source: DceModel | None = None) -> Map:
        return Map(
            name=name,
            time=snapshot.time,
            pixels=pixels,
            index_to_world=snapshot.cell_to_world,
            final=snapshot.wash.complete,
            arrival_time=snapshot.arrival_time,
            model=source.identity if source else None,
            simulated=source.simulated if source else None,
        )

    maps = [placed(f"dce.{name}", pixels) for name, pixels in measured.values.items()]
    if model:
        # A fit that has only just passed its peak looks early and sharp, as cancer does.
        verdicts = (only(each, measured.ended) for each in model.classify(measured.values))
        maps += [placed(*pair, model) for pair in zip(MODEL_MAPS, verdicts, strict=True)]
    return maps
