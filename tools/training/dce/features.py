"""Runs a contrast file through the live engine, and takes its final maps under a mask or at each core."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from sonograde.adapters.files.targets import with_targets
from sonograde.adapters.sheets.mask import BENIGN, MALIGNANT, read_mask
from sonograde.adapters.sheets.regions import check_mask_size, on_the_maps
from sonograde.models.arrays import Array, Bools, Floats
from sonograde.models.dce.pixels import MEASURES
from sonograde.models.dce.screen import PanelLayout
from sonograde.models.dce.training import core_disc, number_regions
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder
from sonograde.streamer.dce.stream import screen_of
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Event, Frame, Point
from sonograde.streamer.offline import run_offline
from sonograde.streamer.results import Findings, Health, Map, Perfusion
from sonograde.streamer.settings import DceSettings
from sonograde.streamer.stream import PLANE_TOLERANCE_MM
from sonograde.streamer.transforms import to_plane
from sonograde.tools.training.extraction import ExtractionFailure, ExtractionJob, Features

_NAMES = [f"dce.{name}" for name in MEASURES]


@dataclass(frozen=True)
class ContrastCoreLocation:
    """Where a sheet's row says that its core was taken."""

    target: str | None
    position_mm: tuple[float, float] | None
    core: int | None
    bolus: int | None


@dataclass
class BolusMaps:
    """The final maps and the findings that the engine gave for one file."""

    job: ExtractionJob
    settings: DceSettings
    boluses: dict[int, dict[str, Map]] = field(default_factory=dict)
    """Final maps, by the bolus's number."""
    findings: Findings | None = None
    reason: str | None = None
    """The engine's last explanation of the stream's status."""
    frame_shape: tuple[int, ...] = ()

    @property
    def cell_to_plane(self) -> Floats:
        """(4, 4) from a map's (column, row, 0, 1) to the image plane, in mm."""
        matrix: Floats = PanelLayout(screen_of(self.settings), *self.frame_shape).cell_to_plane
        return matrix

    def number(self, asked: int | None) -> int:
        """Return the number of the bolus that a row means. Raises InputError if that is unclear."""
        path, numbers = self.job.path, ", ".join(map(str, self.boluses))
        if not self.boluses:
            raise InputError(f"{path} holds no bolus that could be measured. {self.reason or ''}".strip())
        if asked is None and len(self.boluses) > 1:
            raise InputError(
                f"{path} holds {len(self.boluses)} boluses. Give this row's in a `bolus` column: {numbers}."
            )
        if asked is not None and asked not in self.boluses:
            raise InputError(
                f"`bolus` is {asked}, and of those that could be measured {path} holds only {numbers}."
            )
        return asked or next(iter(self.boluses))

    def values(self, number: int) -> Floats:
        return np.array([self.boluses[number][name].pixels for name in _NAMES])

    def features(self, number: int, chosen: Bools) -> Features:
        covariance = self.boluses[number]["dce.kappa"].covariance
        assert covariance is not None
        return {"values": self.values(number)[:, chosen], "covariance": covariance[chosen]}


def plane_features(job: ExtractionJob) -> Features:
    """Return the features of a plane with a mask. The job's request is the bolus's number, or None.

    `values` (MEASURES, N), `covariance`, `malignant` and `region` describe the N labelled pixels. `maps` and
    `labels` hold the whole plane, for the report's pictures.
    """
    assert job.request is None or isinstance(job.request, int)
    mask = read_mask(job.other_files[0])
    measured = measure_boluses(job, mask, {}, {})
    labels, number = on_the_maps(mask, measured.settings, job.other_files[0]), measured.number(job.request)
    labelled = labels > 0
    features = measured.features(number, labelled)
    if not np.isfinite(features["values"][MEASURES.index("pi")]).any():
        raise InputError(
            f"No contrast was measured under the mask {job.other_files[0]}. Check that it is drawn on the "
            "contrast panel, inside the fan."
        )
    return features | {
        "malignant": labels[labelled] == MALIGNANT,
        "region": number_regions(labels == BENIGN, labels == MALIGNANT)[labelled],
        "maps": _half_precision(measured.values(number)),
        "labels": labels,
    }


def core_features(job: ExtractionJob) -> Features:
    """Return the features of every core in the job's request. `of_core` takes out those of one core."""
    assert isinstance(job.request, tuple)
    measured, features = measure_boluses(job, None, {}, {}), {}
    for at, place in enumerate(job.request):
        try:
            number, chosen = core_pixels(measured, place)
        except InputError as error:
            features[f"{at}.problem"] = np.array(str(error))
            continue
        own = measured.features(number, chosen) | {"chosen": chosen, "bolus": np.array(number)}
        features |= {f"{at}.{name}": array for name, array in own.items()}
        features[f"maps.{number}"] = _half_precision(measured.values(number))
    return features


def of_core(features: Features, at: int, cancer: bool) -> Features | ExtractionFailure:
    """Return one core's features in the form of `plane_features`. Its label is added here, not cached."""
    if f"{at}.problem" in features:
        return ExtractionFailure(str(features[f"{at}.problem"]))
    chosen = features[f"{at}.chosen"]
    return {
        "values": features[f"{at}.values"],
        "covariance": features[f"{at}.covariance"],
        "malignant": np.full(chosen.sum(), cancer),
        "region": np.ones(chosen.sum(), int),
        "maps": features[f"maps.{features[f'{at}.bolus']}"],
        "labels": chosen * np.uint8(MALIGNANT if cancer else BENIGN),
    }


def _half_precision(maps: Floats) -> Array:
    return maps.clip(-6e4, 6e4).astype(np.float16)


def measure_boluses(
    job: ExtractionJob,
    mask: Array | None,
    models: Mapping[str, ModelFolder],
    targets: Mapping[str, tuple[float, float]],
) -> BolusMaps:
    """Run a file through the engine, with `targets` added in the image. A mask must have the frames' size."""
    source = job.open("dce")
    assert source.site.dce
    measured = BolusMaps(job, source.site.dce)
    events = _checking_frame_size(source.events(), measured, mask)
    events = with_targets(events, source.site, targets) if targets else events
    for result in run_offline(Engine(source.site, models), events, maps=["dce"]):
        if isinstance(result, Map) and result.final and not result.blank and result.bolus_number:
            measured.boluses.setdefault(result.bolus_number, {})[result.name] = result
        elif isinstance(result, Findings) and (result.cores or result.targets):
            measured.findings = result
        elif isinstance(result, Health):
            measured.reason = result.streams["dce"].reason
    return measured


def _checking_frame_size(events: Iterable[Event], measured: BolusMaps, mask: Array | None) -> Iterator[Event]:
    """Pass the events on, and note the frames' size. Raises InputError if the mask has another."""
    for event in events:
        if not measured.frame_shape and isinstance(event, Frame) and event.device == measured.settings.device:
            measured.frame_shape = event.pixels.shape[:2]
            if mask is not None:
                check_mask_size(mask, event, measured.job.other_files[0])
        yield event


def core_pixels(measured: BolusMaps, place: ContrastCoreLocation) -> tuple[int, Bools]:
    """Return the number of a core's bolus, and the pixels of its maps that get the core's label."""
    index_to_mm: Floats
    if place.position_mm:
        number, centre_mm = measured.number(place.bolus), (*place.position_mm, 0.0)
        index_to_mm = measured.cell_to_plane
    else:
        centre_mm, readings = recorded_target(measured, place)
        numbers = [each.bolus.number for each in readings if each.bolus and each.parameters]
        if measured.boluses and not numbers and place.bolus is None:
            raise InputError(f"No bolus of {measured.job.path} was measured at the target {place.target}.")
        number = measured.number(place.bolus or (numbers[0] if len(numbers) == 1 else None))
        index_to_mm = measured.boluses[number]["dce.pi"].index_to_world
    column, row, off_plane_mm = to_plane(index_to_mm, centre_mm)
    if abs(off_plane_mm) > PLANE_TOLERANCE_MM:
        raise InputError(
            f"The target {place.target} is {abs(off_plane_mm):.1f} mm from the plane of bolus {number}."
        )
    peaks = measured.boluses[number]["dce.pi"].pixels
    across_mm, down_mm = np.linalg.norm(index_to_mm[:3, :2], axis=0)
    chosen = core_disc(peaks.shape, (row, column), (down_mm, across_mm))
    if not np.isfinite(peaks[chosen]).any():
        raise InputError(
            f"No contrast was measured at this core in {measured.job.path}. Check that it lies in the fan."
        )
    return number, chosen


def recorded_target(measured: BolusMaps, place: ContrastCoreLocation) -> tuple[Point, list[Perfusion]]:
    """Return a recorded target's position, and the readings that may belong to it.

    That is the reading of its marked core or, if no core was marked, one of every bolus that was read there.
    """
    findings, name = measured.findings or Findings(case=0), (place.target or "").casefold()
    cores = [core for core in findings.cores if core.target.name.casefold() == name]
    targets = [each for each in findings.targets if each.target.name.casefold() == name]
    readings: tuple[Perfusion | None, ...]
    if cores or (place.core or 1) > 1:
        if place.core is None and len(cores) > 1:
            raise InputError(
                f"The target {place.target} has {len(cores)} cores. Number this row's in `core`."
            )
        if len(cores) < (place.core or 1):
            raise InputError(f"`core` is {place.core}, and {len(cores)} were marked on {place.target}.")
        core = cores[(place.core or 1) - 1]
        position_mm, readings = core.target.position_mm, (core.perfusion,)
    elif targets:
        latest = min(reversed(targets), key=lambda each: each.fate is not None)
        position_mm, readings = latest.target.position_mm, latest.perfusions
    else:
        raise InputError(
            f"{measured.job.path} has no target {place.target}. Give `x_mm` and `y_mm` for a clip."
        )
    if position_mm is None:
        raise InputError(f"The target {place.target} had no place, since its registration was missing.")
    return position_mm, [each for each in readings if each]
