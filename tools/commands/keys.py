"""`sonograde keys` makes the keys and certificate that a service needs to listen beyond loopback."""

import socket
from pathlib import Path

import click
import tomli_w

from sonograde.adapters.links import keys
from sonograde.adapters.links.zeromq import curve


@click.command()
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The keys' folder."
)
@click.option(
    "--host",
    "hosts",
    multiple=True,
    metavar="NAME",
    help="A name or address at which browsers will reach the console. By default, this machine's name.",
)
@click.option("--client", metavar="NAME", help="Only add one more ZeroMQ client to the keys in DIR.")
def command(out: Path, hosts: tuple[str, ...], client: str | None) -> None:
    """Make the keys for listening beyond loopback, and print the lines for the site file."""
    out = out.resolve()
    if client is not None:
        handed = keys.add_client(out, client)
        click.echo(f"Move {handed} to the client's machine, and restart the service.", err=True)
        return
    keys.write_keys(out, [*(hosts or [socket.gethostname()]), "localhost", "127.0.0.1"])
    sections = {
        "zmq": {"secret_key": curve.SERVER_SECRET, "client_keys": curve.CLIENTS},
        "console": {"token": keys.TOKEN, "certificate": keys.CERTIFICATE, "private_key": keys.PRIVATE_KEY},
    }
    click.echo(
        f"Give the ZeroMQ client {curve.CLIENT_SECRET} and {curve.SERVER_PUBLIC}. For the site file:",
        err=True,
    )
    paths = {
        section: {setting: (out / name).as_posix() for setting, name in files.items()}
        for section, files in sections.items()
    }
    click.echo(f"\n{tomli_w.dumps(paths)}", nl=False)
