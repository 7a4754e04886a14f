"""`sonograde report` writes the HTML report of a recorded procedure."""

from pathlib import Path

import click

from sonograde.adapters.export.staging import staged
from sonograde.adapters.recording.reader import Recording, is_recording
from sonograde.adapters.sheets.cells import Root, parse_root
from sonograde.adapters.sheets.pathology import read_cores
from sonograde.models.errors import InputError
from sonograde.tools.reports.procedure import write_report


@click.command()
@click.argument("recording", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The HTML file to write."
)
@click.option(
    "--sheet",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A filled-in RF sheet, whose pathology is set beside each core.",
)
@click.option(
    "--root",
    "roots",
    multiple=True,
    type=parse_root,
    metavar="OLD=NEW",
    help="The folder that the sheet calls OLD is now at NEW.",
)
def command(recording: Path, out: Path, sheet: Path | None, roots: tuple[Root, ...]) -> None:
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
    rows = [row for row in read_cores(sheet, roots) if row.path.samefile(recording)] if sheet else []
    if sheet and not rows:
        raise InputError(f"No row of {sheet} has {recording} as its `file`. Give this recording's sheet.")
    opened = Recording(recording)
    with staged(out.parent, private=True) as staging:
        write_report(opened, staging / out.name, rows)
    for loss in opened.losses:
        click.echo(loss, err=True)
    click.echo(f"Wrote {out}", err=True)
