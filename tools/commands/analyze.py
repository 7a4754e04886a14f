"""`sonograde analyze` runs a file through the engine, or checks a recording against its own results."""

import gc
import json
import logging
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from sonograde.adapters.export.findings import RunFindings
from sonograde.adapters.export.summary import printable, summary
from sonograde.adapters.files import formats
from sonograde.adapters.files.source import open_source
from sonograde.adapters.files.targets import parse_targets, with_targets
from sonograde.adapters.site import Site, load_site, read_models
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind
from sonograde.streamer.events import Event, Frame
from sonograde.streamer.results import Result, as_fields

log = logging.getLogger(__name__)

_ROLLING_MAPS_S = 20.0
"""With --json, maps are made this often in the file's time. Otherwise only the final maps are made."""
_LOG_PERIOD_S = 3.0
"""Progress is written this often when standard error is not a terminal."""


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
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
    file: Path,
    site: Path | None,
    stream: Kind | None,
    targets: tuple[str, ...],
    out: Path | None,
    as_json: bool,
    check: bool,
) -> None:
    """Run a file through the engine, as fast as it can be read."""
    places, settings = parse_targets(targets), load_site(site) if site else None
    if check and (places or stream):
        raise InputError("--check relives the whole recording as it was. Leave out --target and --as.")
    gc.set_threshold(50_000)  # importing numba makes many objects and little garbage
    if out:
        from sonograde.adapters.export import folder

        folder.check_folder(out)
    analysis = RunFindings()

    def take(result: Result) -> None:
        analysis.take(result)
        if as_json:
            sys.stdout.write(json.dumps(as_fields(result)) + "\n")

    passed = True
    if check:
        passed = _check(file, settings, analysis, take)
    else:
        map_interval_s = _ROLLING_MAPS_S if as_json else math.inf
        for result in _results(file, settings, analysis, stream, places, map_interval_s):
            take(result)
    if out:
        for note in folder.export(analysis, out):
            click.echo(printable(note), err=True)
    if not as_json:
        click.echo(summary(analysis))
    for reason in analysis.nothing_usable():
        log.warning("No frame could be used. %s", reason)
    sys.exit(0 if passed else 1)


def _results(
    file: Path,
    site: Site | None,
    analysis: RunFindings,
    stream: Kind | None,
    places: dict[str, tuple[float, ...]],
    map_interval_s: float,
) -> Iterator[Result]:
    source = open_source(file, site, stream)
    # The kernels take longest to import, so a wrong file is refused first.
    from sonograde.streamer.engine import Engine
    from sonograde.streamer.offline import run_offline

    engine = Engine(source.site, source.models or read_models(source.site))
    with _progress(source.frame_count) as count_frame:
        events = _counted(source.events(), count_frame)
        events = with_targets(events, source.site, places) if places else events
        analysis.begin(source.site)
        events = analysis.following(events)
        yield from run_offline(
            engine, events, maps=[stream] if stream else engine.streams, map_interval_s=map_interval_s
        )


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


def _counted(events: Iterable[Event], count_frame: Callable[[], None]) -> Iterator[Event]:
    for event in events:
        if isinstance(event, Frame):
            count_frame()
        yield event
