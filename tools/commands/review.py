"""`sonograde review` opens a recording in the console."""

import time
import webbrowser
from contextlib import closing, suppress
from pathlib import Path

import click

from sonograde.adapters.recording.reader import Recording, is_recording
from sonograde.models.errors import InputError
from sonograde.tools.review.server import Review


@click.command()
@click.argument("recording", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The console's port.  [default: a free one]"
)
@click.option("--no-browser", is_flag=True, help="Serve the console, but do not open it.")
def command(recording: Path, port: int, no_browser: bool) -> None:
    """Open a recording in the console, to play it or to jump to any hold, core or bolus.

    It shows what the room saw. It changes nothing, and sends nothing to any link.
    """
    if not is_recording(recording):
        raise InputError(f"{recording} is not a recording. Give one of the .mcap files that `serve` writes.")
    click.echo(f"Reading {recording}", err=True)
    with closing(Review(Recording(recording), port)) as review, suppress(KeyboardInterrupt):
        for loss in review.losses:
            click.echo(loss, err=True)
        click.echo(f"The review is at {review.url} (Ctrl-C ends it).", err=True)
        if not no_browser:
            webbrowser.open(review.url)
        while True:
            time.sleep(60)
