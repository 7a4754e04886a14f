"""Measures the rows of a contrast sheet: a whole plane, the pixels under its mask, or a core."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from sonograde.adapters.sheets.mask import read_mask
from sonograde.adapters.sheets.pathology import PlaneRow, read_planes
from sonograde.adapters.sheets.regions import on_the_maps
from sonograde.models.arrays import Array, Bools
from sonograde.models.dce.analysis import MAPS
from sonograde.models.dce.targets import NO_MODEL
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder
from sonograde.streamer.results import Perfusion
from sonograde.streamer.transforms import apply
from sonograde.tools.measure.tables import FileTask, MeasuredRow, Measurer
from sonograde.tools.training.dce.cohort import site_for
from sonograde.tools.training.dce.features import (
    BolusMaps,
    ContrastCoreLocation,
    core_pixels,
    measure_boluses,
    recorded_target,
)
from sonograde.tools.training.extraction import ExtractionJob, added_name, in_batches
from sonograde.tools.training.study import Study

_INTERVALS = tuple(f"{name}_{end}" for name in ("mu", "kappa", "pt") for end in ("low", "high"))
_COLUMNS = (
    *("status", "reason", "bolus", "score", "confidence", *MAPS, *_INTERVALS),
    *("pixels", "flags", "time", "arrival_time", "model", "simulated"),
)
_PIXEL_MAPS = ("malignancy", "confidence", *MAPS)
_PIXEL_COLUMNS = ("bolus", "map_row", "map_column", "x_mm", "y_mm", "label", *_PIXEL_MAPS)
_LABELS = np.array(["", "benign", "malignant"])
"""The name of each value of a mask."""


def tasks(study: Study) -> list[FileTask]:
    """Read the sheet, and gather the rows that one pass through a file can serve."""
    groups: defaultdict[Hashable, list[PlaneRow]] = defaultdict(list)
    for row in read_planes(study.sheet, study.roots, labelled=False):
        groups[row.path, row.site, row.dynamic_range_db, row.spacing_mm, row.mask].append(row)
    return [FileTask(job_for(study, batch), batch) for rows in groups.values() for batch in in_batches(rows)]


def measure(job: ExtractionJob, folder: ModelFolder | None) -> list[MeasuredRow]:
    """Run a file through the engine, and measure each `ContrastCoreLocation` of the job's request.

    A location with no target and no position stands for the job's mask or, without one, the whole plane.
    """
    places = cast(tuple[ContrastCoreLocation, ...], job.request)
    mask = read_mask(job.other_files[0]) if job.other_files else None
    targets = {added_name(place.position_mm): place.position_mm for place in places if place.position_mm}
    measured = measure_boluses(job, mask, {"dce": folder} if folder else {}, targets)
    rows = []
    for place in places:
        try:
            is_core = place.target or place.position_mm
            rows.append(_core(measured, place) if is_core else _plane(measured, place.bolus, mask))
        except InputError as error:
            rows.append(MeasuredRow({"status": "unusable", "reason": str(error)}))
    return rows


def job_for(study: Study, rows: Sequence[PlaneRow]) -> ExtractionJob:
    """Return the job for rows that one pass through a file can serve."""
    first = rows[0]
    places = tuple(ContrastCoreLocation(row.target, row.position_mm, row.core, row.bolus) for row in rows)
    return ExtractionJob(first.path, site_for(study, first), places, (first.mask,) if first.mask else ())


def _core(measured: BolusMaps, place: ContrastCoreLocation) -> MeasuredRow:
    """Give a core the reading of its target, and the pixels that training would give its label."""
    number, chosen = core_pixels(measured, place)
    reading = next(
        (each for each in _readings(measured, place) if each.final and _bolus(each) == number), None
    )
    if reading is None:
        raise InputError(f"The target was not read in bolus {number}. Give this row `x_mm` and `y_mm`.")
    cells = {name.removeprefix("dce_"): value for name, value in reading.row().items()}
    return _with_pixels(measured, number, chosen, cells)


def _readings(measured: BolusMaps, place: ContrastCoreLocation) -> Iterator[Perfusion]:
    """Yield the readings that may stand for a core: its own first, and then its target's newest."""
    if not place.position_mm:
        yield from recorded_target(measured, place)[1]
    name = added_name(place.position_mm) if place.position_mm else str(place.target)
    for found in reversed(measured.findings.targets if measured.findings else ()):
        if found.target.name.casefold() == name.casefold():
            yield from found.perfusions


def _bolus(reading: Perfusion) -> int | None:
    return reading.bolus.number if reading.bolus else None


def _plane(measured: BolusMaps, bolus: int | None, mask: Array | None) -> MeasuredRow:
    """Summarise a plane, or the pixels under its mask, by each parameter's median and the mean malignancy."""
    number = measured.number(bolus)
    maps = measured.boluses[number]
    labels = None if mask is None else on_the_maps(mask, measured.settings, measured.job.other_files[0])
    chosen = np.isfinite(measured.values(number)).sum(axis=0) > 0 if labels is None else labels > 0
    known = {
        name.removeprefix("dce."): each.pixels[chosen & np.isfinite(each.pixels)]
        for name, each in maps.items()
    }
    if not len(known["pi"]):
        raise InputError("No contrast was measured here. Check that the mask is on the contrast panel.")
    cells: dict[str, object] = {name: np.median(known[name]) for name in MAPS if len(known[name])}
    cells |= {"status": "no_model", "reason": NO_MODEL, "time": maps["dce.pi"].time}
    if scores := maps.get("dce.malignancy"):
        cells |= {"model": scores.model, "simulated": scores.simulated}
        if len(known["malignancy"]):
            cells |= {"status": "ok", "reason": None, "score": known["malignancy"].mean()}
        else:
            cells |= {"status": "unfamiliar", "reason": "No pixel's class is settled."}
    row = _with_pixels(measured, number, chosen, cells)
    return row if labels is None else replace(row, details={**row.details, "label": _LABELS[labels[chosen]]})


def _with_pixels(measured: BolusMaps, number: int, chosen: Bools, cells: dict[str, object]) -> MeasuredRow:
    maps, (rows, columns) = measured.boluses[number], np.nonzero(chosen)
    x_mm, y_mm, _ = apply(measured.cell_to_plane, np.column_stack([columns, rows, 0 * rows])).T.round(4)
    pixels = {name: maps[f"dce.{name}"].pixels[chosen] for name in _PIXEL_MAPS if f"dce.{name}" in maps}
    places = {"map_row": rows, "map_column": columns, "x_mm": x_mm, "y_mm": y_mm}
    return MeasuredRow(
        cells | {"bolus": number, "pixels": len(rows), "arrival_time": maps["dce.pi"].arrival_time},
        {"bolus": np.full(len(rows), number), **places, **pixels},
    )


MEASURER = Measurer(_COLUMNS, "pixels.csv", _PIXEL_COLUMNS, measure)
