"""Opening and ending TCP connections, with errors that name the fix."""

import ctypes
import socket
import sys
import time
from contextlib import suppress

from sonograde.adapters.links.address import Address
from sonograde.adapters.links.igtl.framing import Framer, Message, pack
from sonograde.adapters.links.igtl.small import status_content
from sonograde.models.errors import InputError

GREETING = pack("STATUS", "", 0, [status_content()], version=2)
"""Tells a server that we read header version 2, as Slicer's greeting does."""

# A peer whose cable is pulled is given up after about eight silent seconds.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 3, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 5}


def connect(address: Address, patience_s: float) -> socket.socket:
    """Keeps trying for that long, since the other side may be starting."""
    deadline = time.perf_counter() + patience_s
    while True:
        try:
            return tune(socket.create_connection(address, max(patience_s, 1)))
        except OSError as error:
            if time.perf_counter() >= deadline:
                raise InputError(
                    f"Nothing answers at igtl://{address}: {error.strerror or error}. "
                    "Start the other side, or check the address."
                ) from error
        time.sleep(0.1)


def tune(connection: socket.socket) -> socket.socket:
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEP_ALIVE.items():
        with suppress(AttributeError, OSError):  # a system that lacks one keeps its own, longer times
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return connection


def hang_up(connection: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    """Also wakes a thread that is blocked on the socket."""
    with suppress(OSError):
        connection.shutdown(how)
    if sys.platform == "win32" and how == socket.SHUT_RDWR:  # where a shutdown wakes no one
        ctypes.windll.kernel32.CancelIoEx(ctypes.c_void_p(connection.fileno()), None)


def read_message(connection: socket.socket, framer: Framer, deadline: float) -> Message | None:
    """The next message, or None at the deadline. Raises EOFError when the peer has left."""
    while (left_s := deadline - time.perf_counter()) > 0:
        connection.settimeout(left_s)
        try:
            count = connection.recv_into(framer.space)
        except TimeoutError:
            break
        except ConnectionError:
            count = 0
        if not count:
            raise EOFError
        if message := framer.filled(count):
            return message
    return None
