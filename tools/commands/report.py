"""`sonograde report` writes the HTML report of a recorded procedure."""

from pathlib import Path

import click

from sonograde.adapters.export.staging import staged
from sonograde.adapters.recording.reader import Recording, is_recording
from sonograde.models.errors import InputError
from sonograde.tools.reports.procedure import write_report


@click.command()
@click.argument("recording", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The HTML file to write."
)
def command(recording: Path, out: Path) -> None:
    """Write a printable, self-contained HTML report of a recorded procedure."""
    if not is_recording(recording):
        raise InputError(f"{recording} is not a recording. Give one of the .mcap files that `serve` writes.")
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            "The report of a recording is HTML, so give --out a name ending in .html. "
            "For a PDF, print it from a browser."
        )
    if out.exists() and is_recording(out):
        raise InputError(f"{out} exists, and is a recording. Give --out another name ending in .html.")
    opened = Recording(recording)
    with staged(out.parent, private=True) as staging:
        write_report(opened, staging / out.name)
    for loss in opened.losses:
        click.echo(loss, err=True)
    click.echo(f"Wrote {out}", err=True)
