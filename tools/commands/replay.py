"""`sonograde replay` sends a file to a running service, at the pace of a scanner."""

import time
from pathlib import Path

import click

from sonograde.adapters.files.source import open_source
from sonograde.adapters.files.targets import parse_targets, with_targets
from sonograde.adapters.links.client import open_sender
from sonograde.adapters.links.replay import as_new_case, paced
from sonograde.adapters.recording.reader import is_recording
from sonograde.adapters.site import load_site
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind
from sonograde.streamer.events import Frame
from sonograde.tools.progress import progress_bar

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("file", type=_PATH)
@click.option("--to", "url", required=True, metavar="URL", help="igtl://HOST:PORT or zmq://HOST:PORT.")
@click.option(
    "--site", type=_PATH, metavar="FILE", help="Gives the device names, and any missing frame rate."
)
@click.option("--as", "stream", type=click.Choice(["rf", "dce"]), help="Which stream the file feeds.")
@click.option(
    "--speed", type=float, default=1, metavar="N", help="Play N times as fast. Timestamps are kept."
)
@click.option("--listen", is_flag=True, help="Wait at the igtl:// address for a client, as PLUS does.")
@click.option("--keys", type=_PATH, metavar="DIR", help="CURVE keys from `sonograde keys`, for zmq://.")
@click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="NAME=X,Y",
    help="Add a target at this place in the image, in mm.",
)
def command(
    file: Path,
    url: str,
    site: Path | None,
    stream: Kind | None,
    speed: float,
    listen: bool,
    keys: Path | None,
    targets: tuple[str, ...],
) -> None:
    """Play FILE, with its poses, targets and marks, to a running service as a scanner would."""
    if not speed >= 0.001:
        raise InputError(f"--speed must be 0.001 or more, not {speed:g}; 1 is the file's own pace.")
    places = parse_targets(targets)
    source = open_source(file, load_site(site) if site else None, stream, calibrated=False)
    events = with_targets(source.events(), source.site, places) if places else source.events()
    frames = 0
    with (
        open_sender(url, listen=listen, keys=keys) as sender,
        progress_bar("Playing", source.frame_count) as advance,
    ):
        began = time.perf_counter()
        for event in paced(as_new_case(events) if is_recording(file) else events, speed):
            sender.send(event)
            if isinstance(event, Frame):
                frames += 1
                advance()
        took_s = time.perf_counter() - began
    click.echo(f"Sent {frames} frame{'s' * (frames != 1)} in {took_s:.1f} s.", err=True)
