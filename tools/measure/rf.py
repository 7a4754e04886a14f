"""Measures the cores of an RF sheet: each one's hold, and the 20 ROIs along its needle."""

from collections.abc import Mapping
from typing import cast, get_args

import numpy as np

from sonograde.adapters.sheets.pathology import read_cores
from sonograde.models.arrays import Array
from sonograde.models.folder import ModelFolder
from sonograde.models.rf.geometry import STRIP_LENGTH, STRIP_WIDTH
from sonograde.models.rf.grading import CLASSES, CORE_ROIS, class_codes, malignancy
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.spectra_kernel import BINS, WINDOW
from sonograde.models.rf.window import Measure
from sonograde.streamer.engine import Engine
from sonograde.streamer.results import Grade
from sonograde.tools.measure.tables import FileTask, MeasuredRow, Measurer
from sonograde.tools.training.extraction import ExtractionJob
from sonograde.tools.training.rf.cores import core_jobs
from sonograde.tools.training.rf.windows import CoreLocation, Unusable, WindowCollector, events_for
from sonograde.tools.training.study import Study

_SPECTRUM = tuple(f"spectrum_{number}" for number in range(1, BINS + 1))
_BINS = tuple(f"bin_{number}" for number in range(1, BINS + 1))
_SERIES = tuple(f"series_{number}" for number in range(1, WINDOW + 1))
_PROBABILITIES = tuple(f"p_{name}" for name in CLASSES)
_COLUMNS = (
    *("status", "reason", "grade", "score", "aggressive_score"),
    *(f"rois_{name}" for name in (*CLASSES, "unknown")),
    *("flags", "time", "frame_rate_hz", *get_args(Measure), "model", "simulated", *_SPECTRUM),
)
_ROI_COLUMNS = (
    *("roi", "across_mm", "along_mm", "class", "malignancy", *_PROBABILITIES),
    *("recipe", *_BINS, *_SERIES),
)


def tasks(study: Study) -> list[FileTask]:
    """Read the sheet, and gather its rows by file."""
    return [
        FileTask(*each) for each in core_jobs(study, read_cores(study.sheet, study.roots, labelled=False))
    ]


def measure(job: ExtractionJob, folder: ModelFolder | None) -> list[MeasuredRow]:
    """Run a file through the engine, and take the hold of each `CoreLocation` of the job's request."""
    places, source = cast(tuple[CoreLocation, ...], job.request), job.open("rf")
    assert source.site.rf
    windows = WindowCollector(source, Engine(source.site, {"rf": folder} if folder else {}, training=True))
    for event in events_for(source, places):
        windows.push(event)
    model, rate = RfModel(folder) if folder else None, {"frame_rate_hz": source.site.rf.frame_rate_hz}
    return [
        MeasuredRow(vars(found))
        if isinstance(found, Unusable)
        else MeasuredRow(_summary(found[1].hold) | rate, _rois(found[1].hold, model))
        for found in map(windows.window_of, places)
    ]


def _summary(hold: Grade) -> dict[str, object]:
    assert hold.strip
    counts = {f"rois_{name}": count for name, count in (hold.counts or {}).items()}
    spectrum = {} if hold.spectrum is None else dict(zip(_SPECTRUM, hold.spectrum, strict=True))
    return {**hold.row(), **hold.strip.conditions, **counts, **spectrum}


def _rois(hold: Grade, model: RfModel | None) -> Mapping[str, Array]:
    """Return the columns of a hold's ROIs. They have classes only if the model accepted the hold."""
    assert hold.strip and hold.strip.series is not None
    recipe = model.features.recipe if model else "aligned"
    spectra = hold.strip.spectra[recipe]
    along, across = np.divmod(np.arange(CORE_ROIS), STRIP_WIDTH)
    columns: dict[str, Array] = {
        "roi": np.arange(1, CORE_ROIS + 1),
        "across_mm": across - (STRIP_WIDTH - 1) / 2,
        "along_mm": along - (STRIP_LENGTH - 1) / 2,
        "recipe": np.full(CORE_ROIS, recipe),
        **dict(zip(_BINS, spectra.T, strict=True)),
        **dict(zip(_SERIES, hold.strip.series.T, strict=True)),
    }
    if model and hold.rois:
        posteriors = model.posteriors(spectra, hold.strip.series)
        columns["class"] = np.array(["unknown", *CLASSES])[class_codes(posteriors)]
        columns["malignancy"] = malignancy(posteriors)
        columns |= zip(_PROBABILITIES, posteriors.T, strict=True)
    return columns


MEASURER = Measurer(_COLUMNS, "rois.csv", _ROI_COLUMNS, measure)
