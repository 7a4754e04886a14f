"""`sonograde analyze` runs a file through the engine, or checks a recording against its own results.

Start-up is a large share of most runs, so what only one option needs is imported when that option is given.
"""

import gc
import json
import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from sonograde.adapters.anatomy.axes import Axes
from sonograde.adapters.export.findings import RunFindings
from sonograde.adapters.export.summary import printable, summary
from sonograde.adapters.files import formats
from sonograde.adapters.files.source import open_source
from sonograde.adapters.files.targets import parse_targets
from sonograde.adapters.site import Site, load_site
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind
from sonograde.streamer.events import Anatomy, Targets
from sonograde.streamer.results import Result, as_fields, as_plain

log = logging.getLogger(__name__)

_ROLLING_MAPS_S = 20.0
"""With --json, maps are made this often in the file's time. Otherwise only the final maps are made."""
_LOG_PERIOD_S = 3.0
"""Progress is written this often when standard error is not a terminal."""


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--site", type=click.Path(path_type=Path), metavar="FILE", help="The site file. A recording needs none."
)
@click.option("--as", "stream", type=click.Choice(["rf", "dce"]), help="What the file holds, if in doubt.")
@click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="NAME=X,Y",
    help="Add a target at this place in the image, in mm.",
)
@click.option(
    "--targets",
    "target_files",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Add the targets of a point list or table, or the lesions of a surface or segmentation.",
)
@click.option(
    "--gland",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The gland's surface or segmentation. Maps are unknown outside it.",
)
@click.option(
    "--axes",
    type=click.Choice(["LPS", "RAS"], case_sensitive=False),
    metavar="LPS|RAS",
    help="The coordinates of a --targets or --gland file that does not state its own.",
)
@click.option(
    "--region",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A mask on the contrast frames. Each of its values but 0 is a region, whose mean curve is fitted.",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write the maps, tables and 3-D record here.",
)
@click.option("--json", "as_json", is_flag=True, help="Print every result, one a line.")
@click.option(
    "--check", is_flag=True, help="Compare with the results in the recording; exit 1 if they differ."
)
def command(
    files: tuple[Path, ...],
    site: Path | None,
    stream: Kind | None,
    targets: tuple[str, ...],
    target_files: tuple[Path, ...],
    gland: Path | None,
    axes: Axes | None,
    region: Path | None,
    out: Path | None,
    as_json: bool,
    check: bool,
) -> None:
    """Run a file through the engine, as fast as it can be read.

    Several files, or a folder, are consecutive parts of one scan.
    """
    gc.set_threshold(50_000)  # The imports that are still to come make many objects and little garbage.
    if check and len(files) > 1:
        raise InputError("--check takes one recording.")
    places, settings = parse_targets(targets), load_site(site) if site else None
    if check and (places or target_files or gland or stream or region):
        raise InputError(
            "--check relives the whole recording as it was. "
            "Leave out --target, --targets, --gland, --region and --as."
        )
    anatomy = _read_anatomy(target_files, gland, axes)
    if out:
        from sonograde.adapters.export import folder

        folder.check_folder(out)
    analysis = RunFindings()

    def show(result: Result) -> None:
        if as_json:
            sys.stdout.write(json.dumps(as_fields(result)) + "\n")

    def take(result: Result) -> None:
        analysis.take(result)
        show(result)

    passed = True
    if check:
        passed = _check(files[0], settings, analysis, take)
    else:
        source = open_source(files, settings, stream)
        # The kernels take longest to import, so a wrong file is refused first.
        from sonograde.tools.analysis import AnalysisOptions, run_analysis

        options = AnalysisOptions(
            stream=stream,
            places=places,
            anatomy=anatomy,
            regions=_read_regions(region) if region else None,
            map_interval_s=_ROLLING_MAPS_S if as_json else math.inf,
        )
        with _progress(source.frame_count) as count_frame:
            for result in run_analysis(source, options, analysis, count_frame):
                show(result)
    if as_json:
        for each in analysis.regions.values():
            fields = {"type": "region", "case": each.case, "region": each.region, **as_plain(each.curve)}
            sys.stdout.write(json.dumps(fields) + "\n")
    if out:
        for note in folder.export(analysis, out):
            click.echo(printable(note), err=True)
    if not as_json:
        click.echo(summary(analysis))
    for reason in analysis.nothing_usable():
        log.warning("No frame could be used. %s", reason)
    sys.exit(0 if passed else 1)


def _read_anatomy(
    targets: tuple[Path, ...], gland: Path | None, axes: Axes | None
) -> list[Targets | Anatomy]:
    if not (targets or gland):
        return []
    from sonograde.adapters.anatomy.files import read_anatomy_files

    return read_anatomy_files(targets, gland, axes)


def _read_regions(mask: Path) -> Array:
    from sonograde.adapters.sheets.mask import read_labels

    return read_labels(mask)


def _check(file: Path, site: Site | None, analysis: RunFindings, take: Callable[[Result], None]) -> bool:
    if formats.format_of(file) != formats.RECORDING:
        raise InputError(f"--check needs a recording, and {file} holds no results to compare with.")
    from sonograde.adapters.recording.check import check_recording
    from sonograde.adapters.recording.reader import Recording

    recording = Recording(file)
    with _progress(recording.frame_count) as count_frame:
        analysis.begin(site or recording.site)
        outcome = check_recording(recording, site, take, count_frame, analysis.record.follow)
    click.echo(outcome.summary(), err=True)
    return outcome.passed


@contextmanager
def _progress(frame_count: int) -> Iterator[Callable[[], None]]:
    """Yield the function to call for each frame. It moves a bar on a terminal, or writes lines to a log."""
    if sys.stderr.isatty():
        from sonograde.tools.progress import progress_bar

        with progress_bar("Analysing", frame_count) as advance:
            yield advance
        return
    done, shown = 0, time.monotonic()

    def count_frame() -> None:
        nonlocal done, shown
        done += 1
        if (now := time.monotonic()) - shown >= _LOG_PERIOD_S:
            shown = now
            click.echo(f"{done / max(frame_count, done):4.0%}, frame {done} of {frame_count}", err=True)

    yield count_frame
