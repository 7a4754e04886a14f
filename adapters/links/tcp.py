"""Opens, configures and ends TCP connections for both links and the console."""

import ctypes
import socket
import sys
from contextlib import suppress

from sonograde.adapters.links.address import Address
from sonograde.models.errors import InputError

# A peer whose cable is pulled is given up after about eight silent seconds.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 3, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 5}


def listen(address: Address, purpose: str) -> socket.socket:
    """Open a listening port, or raise an InputError that names its `purpose`."""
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


def set_tcp_options(connection: socket.socket) -> socket.socket:
    """Make a connection blocking, send small messages at once, and detect a peer that has vanished."""
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEP_ALIVE.items():
        with suppress(AttributeError, OSError):  # a system that lacks one keeps its own, longer times
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return connection


def hang_up(connection: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    """Shut a connection down, which also wakes any thread that is blocked on it."""
    with suppress(OSError):
        connection.shutdown(how)
    if sys.platform == "win32" and how == socket.SHUT_RDWR:  # there, a shutdown wakes no thread
        ctypes.windll.kernel32.CancelIoEx(ctypes.c_void_p(connection.fileno()), None)
