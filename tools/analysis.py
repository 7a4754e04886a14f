"""Runs one scan through the engine. `sonograde analyze` and the Python API's `analyze` both do it here."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sonograde.adapters.export.curves import MeasuredRegion
from sonograde.adapters.export.findings import RunFindings
from sonograde.adapters.files.source import FileSource
from sonograde.adapters.files.targets import with_anatomy, with_targets
from sonograde.adapters.sheets.regions import check_mask_size, on_the_maps
from sonograde.adapters.site import read_models
from sonograde.models.arrays import Array, Bools
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind, ModelFolder
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Anatomy, Event, Frame, ModelChange, Targets
from sonograde.streamer.offline import run_offline
from sonograde.streamer.results import Map, Result

log = logging.getLogger(__name__)

_MAX_REGIONS = 64
"""A mask with more values than this is a picture, or has blurred edges."""
_REGIONS = "of the regions"
"""Follows "The mask" in a message."""


@dataclass(frozen=True, kw_only=True, eq=False)
class AnalysisOptions:
    """What the user adds to a scan and its site."""

    stream: Kind | None = None
    """Make only this stream's maps."""
    places: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Targets to add, by name: x and y in the image, or x, y and z in the world."""
    anatomy: Sequence[Targets | Anatomy] = ()
    """Targets, lesions and the gland from files. The site's registration applies to them."""
    regions: Array | None = None
    """A (rows, columns) mask on the contrast frames, in which each value but 0 is a region."""
    models: Mapping[str, ModelFolder] = field(default_factory=dict)
    """Models that replace those of the site or the recording, by the name of their method."""
    map_interval_s: float = math.inf
    """Maps are made this often in the scan's time, besides the final ones and the last of each hold."""


def run_analysis(
    source: FileSource,
    options: AnalysisOptions,
    findings: RunFindings,
    count_frame: Callable[[], None] = lambda: None,
) -> Iterator[Result]:
    """Yield every result of a scan, and gather in `findings` what is worth keeping."""
    if unused := sorted(options.models.keys() - source.site.streams.keys()):
        raise InputError(f"The model is for [{unused[0]}], and this scan has no such stream.")
    regions = _regions(source, options.regions)
    engine = Engine(source.site, {**(source.models or read_models(source.site)), **options.models})
    events = _checked(source, options, count_frame)
    events = with_anatomy(events, options.anatomy) if options.anatomy else events
    events = with_targets(events, source.site, options.places) if options.places else events
    findings.begin(source.site)
    events = findings.following(events)
    streams = [options.stream] if options.stream else engine.streams
    for result in run_offline(engine, events, maps=streams, map_interval_s=options.map_interval_s):
        findings.take(result)
        if regions and isinstance(result, Map) and result.name == "dce.pi" and result.final:
            findings.regions |= {each.key: each for each in _measure(engine, regions)}
        yield result
    for label in sorted(regions.keys() - {each.region for each in findings.regions.values()}):
        log.warning("Region %d has no curve: no bolus was measured, or it holds no tissue.", label)


def _checked(
    source: FileSource, options: AnalysisOptions, count_frame: Callable[[], None]
) -> Iterator[Event]:
    """Yield the scan's events, and count its frames. Raises InputError if the regions do not fit them."""
    unchecked = options.regions
    for event in source.events():
        if isinstance(event, Frame):
            count_frame()
            if unchecked is not None and source.site.dce and event.device == source.site.dce.device:
                check_mask_size(unchecked, event, _REGIONS)
                unchecked = None
        if not (isinstance(event, ModelChange) and event.stream in options.models):
            yield event


def _regions(source: FileSource, mask: Array | None) -> dict[int, Bools]:
    """Return each region of a mask on the pixels of the maps, by its value."""
    if mask is None:
        return {}
    if source.site.dce is None:
        raise InputError("A region gives a contrast curve, and this scan holds no contrast frames.")
    labels = np.unique(mask[mask != 0])
    if mask.ndim != 2 or mask.dtype.kind not in "biuf" or not np.isfinite(labels).all() or (labels % 1).any():
        raise InputError("The regions must be a mask of whole numbers, with a frame's rows and columns.")
    if not 0 < len(labels) <= _MAX_REGIONS:
        raise InputError(
            f"The mask holds {len(labels)} regions, and 1 to {_MAX_REGIONS} can be measured. Draw each with "
            "one value on a background of 0, and without smoothing its edge."
        )
    sampled = on_the_maps(mask, source.site.dce, _REGIONS)
    return {int(label): sampled == label for label in labels}


def _measure(engine: Engine, regions: Mapping[int, Bools]) -> Iterable[MeasuredRegion]:
    """Measure the regions in the bolus that the engine shows, if that is over."""
    read = engine.region_reader()
    curves = {label: read(cells) for label, cells in regions.items()} if read else {}
    return (
        MeasuredRegion(engine.case, label, curve) for label, curve in curves.items() if curve and curve.final
    )
