"""Opens clients of either link: a sender of events, as a scanner is, and a receiver of results."""

from contextlib import closing
from pathlib import Path

from sonograde.adapters.links.address import Address, parse_address
from sonograde.adapters.links.igtl.client import IgtlReceiver, IgtlSender
from sonograde.adapters.links.igtl.plus_server import SimulatedPlusServer
from sonograde.adapters.links.wire import Receiver
from sonograde.adapters.links.zeromq.client import ZmqReceiver, ZmqSender
from sonograde.models.errors import InputError

Sender = IgtlSender | SimulatedPlusServer | ZmqSender


def parse_url(url: str) -> tuple[str, Address]:
    """Return a link's scheme, `igtl` or `zmq`, and its address."""
    advice = f"{url!r} must be igtl://HOST:PORT or zmq://HOST:PORT, such as igtl://127.0.0.1:18944."
    scheme = url.partition("://")[0].lower()
    if scheme not in ("igtl", "zmq"):
        raise InputError(advice)
    try:
        return scheme, parse_address(url)
    except ValueError as error:
        raise InputError(advice) from error


def open_sender(url: str, *, listen: bool = False, keys: Path | None = None) -> closing[Sender]:
    """Open a sender for a `with` block. `send(event)` waits for room, and leaving delivers the rest.

    With `listen`, it waits at the address for a client, as PLUS does. `keys` is a folder of CURVE keys.
    """
    scheme, address = parse_url(url)
    if scheme == "igtl":
        return closing(SimulatedPlusServer(address) if listen else IgtlSender(address))
    if listen:
        raise InputError("Only an igtl:// address can listen: over ZeroMQ, the service always binds.")
    return closing(ZmqSender(address, keys))


def open_receiver(url: str, *, keys: Path | None = None) -> closing[Receiver]:
    """Open a receiver for a `with` block. Over ZeroMQ, the address is that of `results`."""
    scheme, address = parse_url(url)
    return closing(IgtlReceiver(address) if scheme == "igtl" else ZmqReceiver(address, keys))
