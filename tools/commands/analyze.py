"""`sonograde analyze`."""

import gc
import json
import logging
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import click

from sonograde.adapters.export.findings import RunFindings
from sonograde.adapters.export.summary import summary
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
_TERMINAL_PERIOD_S, _LOG_PERIOD_S = 0.5, 3.0


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--site", type=click.Path(path_type=Path), metavar="FILE", help="A recording needs none.")
@click.option("--as", "stream", type=click.Choice(["rf", "dce"]), help="What the file holds, if in doubt.")
@click.option("--target", "targets", multiple=True, metavar="NAME=X,Y", help="In the image plane, in mm.")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Gets maps, pictures and tables.")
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
        passed = _check(file, settings, take)
    else:
        for result in _results(file, settings, stream, places, _ROLLING_MAPS_S if as_json else math.inf):
            take(result)
    if out:
        folder.export(analysis, out)
    if not as_json:
        click.echo(summary(analysis))
    for reason in analysis.nothing_usable():
        log.warning("No frame could be used. %s", reason)
    sys.exit(0 if passed else 1)


def _results(
    file: Path,
    site: Site | None,
    stream: Kind | None,
    places: dict[str, tuple[float, ...]],
    map_interval_s: float,
) -> Iterator[Result]:
    source = open_source(file, site, stream)
    # The kernels take longest to import, so a wrong file is refused first.
    from sonograde.streamer.engine import Engine
    from sonograde.streamer.offline import run_offline

    engine = Engine(source.site, source.models or read_models(source.site))
    with _Progress(source.frame_count) as progress:
        events = progress.follow(source.events())
        events = with_targets(events, source.site, places) if places else events
        yield from run_offline(
            engine, events, maps=[stream] if stream else engine.streams, map_interval_s=map_interval_s
        )


def _check(file: Path, site: Site | None, take: Callable[[Result], None]) -> bool:
    if formats.format_of(file) != formats.RECORDING:
        raise InputError(f"--check needs a recording, and {file} holds no results to compare with.")
    from sonograde.adapters.recording.check import check_recording
    from sonograde.adapters.recording.reader import Recording

    recording = Recording(file)
    with _Progress(recording.frame_count) as progress:
        outcome = check_recording(recording, site, take, progress.count_frame)
    click.echo(outcome.summary(), err=True)
    return outcome.passed


class _Progress:
    """One line on standard error, rewritten on a terminal and repeated in a log. A short run shows none."""

    def __init__(self, frame_count: int) -> None:
        self._total, self._done = frame_count, 0
        self._on_terminal = sys.stderr.isatty()
        self._period_s = _TERMINAL_PERIOD_S if self._on_terminal else _LOG_PERIOD_S
        self._start = self._shown = time.monotonic()

    def follow(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if isinstance(event, Frame):
                self.count_frame()
            yield event

    def count_frame(self) -> None:
        self._done += 1
        if (now := time.monotonic()) - self._shown >= self._period_s:
            self._shown, share = now, self._done / max(self._total, self._done)
            left_s = (now - self._start) * (1 / share - 1)
            line = f"{share:4.0%}, frame {self._done} of {self._total}, about {left_s:.0f} s left"
            click.echo(f"{line:<60}\r" if self._on_terminal else line, err=True, nl=not self._on_terminal)

    def __enter__(self) -> "_Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._on_terminal and self._shown > self._start:
            click.echo(f"{'':<60}\r", err=True, nl=False)
