"""`sonograde slicer` writes the script that connects 3D Slicer to a room's service."""

import ipaddress
import socket
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import click

from sonograde.adapters.site import load_site
from sonograde.models.errors import InputError

_FILE = click.Path(path_type=Path, dir_okay=False)


@click.command()
@click.option("--site", required=True, type=_FILE, metavar="FILE", help="The room's site file.")
@click.option("--out", required=True, type=_FILE, metavar="FILE", help="The script to write, ending in .py.")
def command(site: Path, out: Path) -> None:
    """Write the script that connects 3D Slicer to this room, and gives it the results and the commands."""
    room = load_site(site)
    link = next((each for each in room.igtl if each.listen and each.sends_results), None)
    if link is None:
        raise InputError(
            f'{site} has no link for a viewer. Add an [[igtl]] with `listen = "127.0.0.1:18945"`.'
        )
    if out.suffix != ".py":
        raise InputError(f"--out must name a Python file, such as sonograde_slicer.py, and not {out.name}.")
    host, port = link.address
    with suppress(ValueError):
        host = socket.gethostname() if ipaddress.ip_address(host).is_unspecified else host
    # The script imports Slicer, so it is read here as text.
    script = files("sonograde.adapters.slicer").joinpath("script.py").read_text(encoding="utf-8")
    without_last_line = script.rstrip().rpartition("\n")[0]
    out.write_text(
        f"{without_last_line}\n    main({host!a}, {port}, {room.registration!a})\n", encoding="utf-8"
    )
    click.echo(f"Run it with: Slicer --python-script {out.resolve()}", err=True)
