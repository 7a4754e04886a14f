"""`sonograde send` gives a running service targets, lesions or the gland from files."""

from pathlib import Path

import click

from sonograde.adapters.anatomy.files import Axes, read_anatomy_files
from sonograde.adapters.links.client import open_sender
from sonograde.models.errors import InputError
from sonograde.streamer.events import Anatomy, Targets

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=_PATH)
@click.option("--to", "url", required=True, metavar="URL", help="igtl://HOST:PORT or zmq://HOST:PORT.")
@click.option("--gland", is_flag=True, help="The file outlines the gland.")
@click.option(
    "--axes",
    type=click.Choice(["LPS", "RAS"], case_sensitive=False),
    metavar="LPS|RAS",
    help="The coordinates of a file that does not state its own.",
)
@click.option("--keys", type=_PATH, metavar="DIR", help="CURVE keys from `sonograde keys`, for zmq://.")
def command(files: tuple[Path, ...], url: str, gland: bool, axes: Axes | None, keys: Path | None) -> None:
    """Give a running service targets, lesions or the gland.

    FILE is a .mrk.json or .fcsv point list, a CSV table, an STL surface, or an NRRD or NIfTI segmentation.
    Points replace the last list, and each lesion adds a target at its centre. If any file is refused, nothing
    is sent.
    """
    if gland and len(files) > 1:
        raise InputError("--gland takes one file. Send the targets with a command of their own.")
    events = read_anatomy_files((), files[0], axes) if gland else read_anatomy_files(files, axes=axes)
    with open_sender(url, keys=keys) as sender:
        for event in events:
            sender.send(event)
    click.echo(f"Sent {' and '.join(part for event in events for part in _contents(event))}.", err=True)


def _contents(event: Targets | Anatomy) -> list[str]:
    if isinstance(event, Targets):
        return [_counted(len(event.targets), "target")]
    return ["the gland"] * bool(event.gland) + [_counted(len(event.lesions), "lesion")] * bool(event.lesions)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
