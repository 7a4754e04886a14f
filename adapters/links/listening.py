"""Opens a TCP port, or says why it cannot."""

import socket

from sonograde.adapters.links.address import Address
from sonograde.models.errors import InputError


def listen(address: Address, purpose: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while attempting")[0]  # which repeats the address
        raise cannot_listen(purpose, str(address), cause) from error


def cannot_listen(purpose: str, address: str, cause: str) -> InputError:
    return InputError(
        f"Cannot listen for {purpose} on {address}: {cause}. Stop the program that holds the port, "
        "or choose another port at an address of this machine."
    )
