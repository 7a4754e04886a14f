"""Packs the contrast maps of one moment into a job for the map thread."""

from dataclasses import dataclass, field

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.analysis import MAPS, BolusAnalysis, RejectedBolus, preview
from sonograde.models.dce.bolus import TimedCine
from sonograde.models.dce.fan import PixelChanges
from sonograde.models.dce.model import DceModel
from sonograde.models.dce.targets import malignancy_maps
from sonograde.streamer.dce.bolus import BolusSnapshot
from sonograde.streamer.results import Map
from sonograde.streamer.stream import MapJob

PICTURE = "dce.picture"
PARAMETER_MAPS = tuple(f"dce.{name}" for name in MAPS)
MODEL_MAPS = ("dce.malignancy", "dce.confidence")


@dataclass(frozen=True, eq=False)
class PanelPicture:
    """The newest frame's panel as uint8 luma, with the counts that say which of its pixels may be shown."""

    pixels: Array
    changes: PixelChanges
    time: float
    pixel_to_world: Floats


@dataclass(eq=False)
class _PendingMaps:
    """A snapshot whose maps go out with the first job that is run. Later jobs carry only the picture."""

    snapshot: BolusSnapshot
    model: DceModel | None
    version: int
    taken_by: object = None


@dataclass
class _MapCache:
    """The maps that were computed last. Jobs refer to this and not to their maker, which would form a
    reference cycle."""

    source: tuple[TimedCine | BolusAnalysis, DceModel | None] | None = None
    arrival_s: float = 0.0
    pixels: dict[str, Floats] = field(default_factory=dict)


class ContrastMapJobs:
    """Makes a new job for each new picture, which is every frame, and for each new snapshot of the bolus."""

    def __init__(self) -> None:
        self._job: MapJob | None = None
        self._picture: PanelPicture | None = None
        self._pending: _PendingMaps | None = None
        self._cache = _MapCache()

    def newest(
        self,
        picture: PanelPicture | None,
        snapshot: BolusSnapshot | None,
        model: DceModel | None,
        version: int,
    ) -> MapJob | None:
        """Return the newest job. With a new `version`, the same snapshot's maps are sent again."""
        old = pending = self._pending
        if snapshot is None:
            pending = None
        elif old is None or (old.snapshot, old.model, old.version) != (snapshot, model, version):
            pending = _PendingMaps(snapshot, model, version)
        if (pending and pending is not old) or (picture and picture is not self._picture):
            self._job = self._new_job(picture, pending if pending and pending.taken_by is None else None)
        self._picture, self._pending = picture, pending
        return self._job

    def _new_job(self, picture: PanelPicture | None, pending: _PendingMaps | None) -> MapJob:
        def run() -> list[Map]:
            maps = [_picture_map(picture)] if picture else []
            if pending and pending.taken_by in (None, token):
                pending.taken_by = token
                maps += _bolus_maps(pending.snapshot, pending.model, cache)
            return maps

        token, cache = object(), self._cache
        return MapJob(run=run, intact=lambda: True, final=pending is not None and pending.snapshot.final)


def _picture_map(picture: PanelPicture) -> Map:
    pixels = picture.pixels * picture.changes.shown
    return Map(name=PICTURE, time=picture.time, pixels=pixels, index_to_world=picture.pixel_to_world)


def _bolus_maps(snapshot: BolusSnapshot, model: DceModel | None, cache: _MapCache) -> list[Map]:
    measurement = snapshot.measurement
    if isinstance(measurement, RejectedBolus):
        return []
    if cache.source != (measurement, model):
        analysis = (
            preview(measurement.cine, measurement.timing)
            if isinstance(measurement, TimedCine)
            else measurement
        )
        cache.pixels = {f"dce.{name}": pixels for name, pixels in analysis.maps.items()}
        if model:
            cache.pixels |= zip(MODEL_MAPS, malignancy_maps(analysis, model), strict=True)
        cache.source, cache.arrival_s = (measurement, model), analysis.bolus.arrival_s
    covariance = measurement.covariance if isinstance(measurement, BolusAnalysis) else None
    return [
        Map(
            name=name,
            time=snapshot.time,
            pixels=pixels,
            index_to_world=snapshot.cell_to_world,
            final=snapshot.final,
            arrival_time=cache.arrival_s + snapshot.clock_to_time_s,
            bolus_number=snapshot.number,
            covariance=covariance if name == "dce.kappa" else None,
            model=model.identity if model and name in MODEL_MAPS else None,
            simulated=model.simulated if model and name in MODEL_MAPS else None,
        )
        for name, pixels in cache.pixels.items()
    ]
