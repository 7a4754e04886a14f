"""The contrast maps of one moment, as a job for another thread."""

from dataclasses import dataclass

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.analysis import MAPS, measure
from sonograde.models.dce.model import DceModel
from sonograde.streamer.dce.bolus import Snapshot
from sonograde.streamer.results import Map
from sonograde.streamer.stream import MapJob

PICTURE = "dce.picture"
PARAMETER_MAPS = tuple(f"dce.{name}" for name in MAPS)
MODEL_MAPS = ("dce.malignancy", "dce.confidence")


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: Array
    fan: Array
    time: float
    pixel_to_world: Floats


def map_job(picture: Picture | None, snapshot: Snapshot | None, model: DceModel | None) -> MapJob:
    def run() -> list[Map]:
        maps = _bolus_maps(snapshot, model) if snapshot else []
        if picture is None:
            return maps
        pixels = picture.pixels * picture.fan
        return [
            Map(name=PICTURE, time=picture.time, pixels=pixels, index_to_world=picture.pixel_to_world),
            *maps,
        ]

    return MapJob(run=run, intact=lambda: True, final=snapshot is not None and snapshot.wash.complete)


def _bolus_maps(snapshot: Snapshot, model: DceModel | None) -> list[Map]:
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

    values = measure(snapshot.wash, snapshot.seen).values
    maps = [placed(f"dce.{name}", pixels) for name, pixels in values.items()]
    if model:
        maps += [placed(*pair, model) for pair in zip(MODEL_MAPS, model.classify(values), strict=True)]
    return maps
