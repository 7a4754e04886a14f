"""`sonograde.analyze`: the `analyze` command as a function, which returns arrays and readings."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from sonograde.adapters.anatomy.files import Axes, read_anatomy_files
from sonograde.adapters.export import folder
from sonograde.adapters.export.findings import RunFindings
from sonograde.adapters.export.summary import summary
from sonograde.adapters.files.clip import Clip, Frames, check_size, checked_times
from sonograde.adapters.files.source import FileSource, open_source, source_of_clip
from sonograde.adapters.files.targets import checked_places
from sonograde.adapters.sheets.mask import read_labels
from sonograde.adapters.site import Site, load_site, site_of_tables
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind
from sonograde.streamer.findings import latest_bolus
from sonograde.streamer.results import Core, Curve, Findings, Grade, Perfusion, RegionCurve
from sonograde.tools.analysis import AnalysisOptions, run_analysis
from sonograde.tools.api.maps import PlacedMap
from sonograde.tools.api.model import Model, load_model

log = logging.getLogger(__name__)

File = str | PathLike[str]
TableName = Literal["targets", "cores", "boluses", "curves", "regions"]

_ARRAY = "The array"
"""Takes the place of a file's name in messages."""


class Analysis:
    """What the engine found in one scan. Printing it gives the summary of the `analyze` command.

    If the scan holds several cases, the attributes are of the last that has a target, and the tables of all.
    """

    def __init__(self, run: RunFindings, curves: Mapping[tuple[str, float | None], Curve]) -> None:
        """`curves` are the targets' contrast curves, by the target and the time of their reading."""
        self._run = run
        cases = [each for each in run.cases.values() if each.targets or each.cores]
        self.findings: Findings = cases[-1] if cases else Findings(case=1)
        """The whole record of the case."""
        self.maps: dict[str, PlacedMap] = {name: PlacedMap.of(each) for name, each in run.maps.items()}
        """The last valid map of each name, such as `rf.malignancy` or `dce.mu`."""
        self.cores: tuple[Core, ...] = self.findings.cores
        """The cores that a recording marked, each with its `hold` and its `perfusion`."""
        self.grades: dict[str, Grade] = {}
        """Each target's best RF reading, by its name. Check its `status`."""
        self.perfusions: dict[str, Perfusion] = {}
        """Each target's reading of its newest complete bolus, with its `curve`, by its name."""
        for found in sorted(self.findings.targets, key=lambda each: each.fate is None):
            name = found.target.name
            if found.grade:
                self.grades[name] = found.grade
            if reading := latest_bolus(found):
                self.perfusions[name] = replace(reading, curve=curves.get((name, reading.time)))
        self.regions: dict[int, RegionCurve] = {each.region: each.curve for each in run.regions.values()}
        """Each region's curve in the last bolus, by its value in the mask. The tables have every bolus."""

    @property
    def readings(self) -> list[Grade | Perfusion]:
        """All of `grades`, and then all of `perfusions`."""
        return [*self.grades.values(), *self.perfusions.values()]

    def table(self, name: TableName = "targets") -> list[dict[str, Any]]:
        """Return the rows of one of the tables that `save` writes, which `pandas.DataFrame` takes."""
        tables = self._run.tables()
        if name not in tables:
            raise InputError(f"There is no table {name!r}. The tables are {', '.join(tables)}.")
        return tables[name].records()

    def save(self, out: File) -> None:
        """Write the maps, pictures and tables of `sonograde analyze --out`, in place of an earlier run's."""
        folder.check_folder(Path(out))
        for note in folder.export(self._run, Path(out)):
            log.info("%s", note)

    def __repr__(self) -> str:
        return summary(self._run)


def analyze(
    source: File | Sequence[File] | ArrayLike,
    site: File | Mapping[str, Any] | Site | None = None,
    times: ArrayLike | None = None,
    targets: Mapping[str, Sequence[float] | Array] | File | Sequence[File] | None = None,
    *,
    gland: File | None = None,
    axes: Axes | None = None,
    stream: Kind | None = None,
    region: File | ArrayLike | None = None,
    model: File | Model | None = None,
) -> Analysis:
    """Run a scan through the engine of the live service, and return its maps and readings.

    `source` is a scanner's file or a recording, a folder or a list of the consecutive parts of one scan, or
    an array of frames: (frames, lines, samples) of RF, or (frames, rows, columns) of pictures with an
    optional axis of colours. `times` is an array's (frames,) seconds; without it, the site needs
    `frame_rate_hz`. `site` is a site file, or a dictionary of the same tables. A recording needs none.

    `targets` gives each target's name its (x, y) in the image or its (x, y, z) in the world, in mm. It may
    instead be one or more files of points, surfaces or segments, and `gland` the gland's. `axes` gives the
    coordinates of a file that does not state its own.

    `stream` says what the frames are, where that is in doubt. `region` is a mask on the contrast frames, as a
    file or an array, in which each value but 0 is a region whose mean curve is fitted. `model` replaces the
    site's model of its kind.

    Raises InputError, whose message names the cause and the fix.
    """
    if stream not in (None, *get_args(Kind)):
        raise InputError(f'`stream` must be "rf" or "dce", not {stream!r}.')
    if axes not in (None, *get_args(Axes)):
        raise InputError(f'`axes` must be "LPS" or "RAS", not {axes!r}.')
    if model is not None and not isinstance(model, Model):
        model = load_model(model)
    options = AnalysisOptions(
        stream=stream,
        places=checked_places(targets) if isinstance(targets, Mapping) else {},
        anatomy=read_anatomy_files(_target_files(targets), Path(gland) if gland else None, axes),
        regions=None if region is None else _mask(region),
        models={model.kind: model.folder} if model else {},
    )
    run, curves = RunFindings(), {}
    for result in run_analysis(_open(source, _site(site), times, stream), options, run):
        if isinstance(result, Perfusion) and result.curve:  # the record of findings keeps no curves
            curves[result.target, result.time] = result.curve
    for reason in run.nothing_usable():
        log.warning("No frame could be used. %s", reason)
    return Analysis(run, curves)


def _site(site: File | Mapping[str, Any] | Site | None) -> Site | None:
    if site is None or isinstance(site, Site):
        return site
    return site_of_tables(site, Path.cwd(), "`site`") if isinstance(site, Mapping) else load_site(Path(site))


def _target_files(targets: object) -> list[Path]:
    if targets is None or isinstance(targets, Mapping):
        return []
    files: list[Any] = list(targets) if isinstance(targets, list | tuple) else [targets]
    if not all(isinstance(each, str | PathLike) for each in files):
        raise InputError('`targets` must be a dictionary such as {"left": (-4.5, 20)}, or files.')
    return [Path(each) for each in files]


def _mask(region: File | ArrayLike) -> Array:
    return read_labels(Path(region)) if isinstance(region, str | PathLike) else np.asarray(region)


def _open(source: Any, site: Site | None, times: ArrayLike | None, stream: Kind | None) -> FileSource:
    parts = source if isinstance(source, list | tuple) and source else [source]
    if not all(isinstance(part, str | PathLike) for part in parts):
        return source_of_clip(Path(_ARRAY), _clip(source, times), site, stream)
    if times is not None:
        raise InputError(
            "`times` is for an array of frames. A file has its own, or the site's `frame_rate_hz`."
        )
    return open_source([Path(part) for part in parts], site, stream)


def _clip(source: ArrayLike, times: ArrayLike | None) -> Clip:
    """Describe an array as a file's reader would, so that it passes the same checks."""
    try:
        array = np.asarray(source)
    except ValueError as error:
        raise InputError("The frames must all have one shape.") from error

    def frames() -> Frames:
        yield from array

    try:
        check_size(len(array) if array.ndim else 0, array.shape[1:], array.dtype)
        seconds = None if times is None else checked_times(np.asarray(times), len(array), "times")
    except InputError as error:
        raise InputError(f"{_ARRAY} {error}") from error
    return Clip(
        format="array",
        frame_count=len(array),
        shape=array.shape[1:],
        dtype=array.dtype,
        frames=frames,
        times=seconds,
        why_no_times="was given without `times`",
    )
