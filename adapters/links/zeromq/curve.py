"""CURVE keys, in the certificate files that pyzmq and CZMQ read."""

from pathlib import Path

import zmq
from zmq.auth.certs import load_certificate
from zmq.utils import z85

from sonograde.models.errors import InputError

SERVER_SECRET, SERVER_PUBLIC = "server.key_secret", "server.key"
CLIENT_SECRET, CLIENTS = "client.key_secret", "clients"
"""The names in a folder that `sonograde keys` has made."""

_KEY_CHARS = 40


def new_certificates() -> tuple[bytes, bytes]:
    """Make a key pair. Return its public certificate, and the one that also holds its secret."""
    public, secret = zmq.curve_keypair()
    shareable = b'metadata\ncurve\n    public-key = "%b"\n' % public
    return shareable, shareable + b'    secret-key = "%b"\n' % secret


def read_public(path: Path) -> bytes:
    return _read(path)[0]


def read_pair(path: Path) -> tuple[bytes, bytes]:
    public, secret = _read(path)
    if secret is None:
        raise InputError(f"{path} holds no secret key. Name the file that ends in .key_secret.")
    return public, secret


def read_client_keys(path: Path) -> set[bytes]:
    """Return the public keys of a folder's `.key` files, or of one such file."""
    keys = {read_public(file) for file in (sorted(path.glob("*.key")) if path.is_dir() else [path])}
    if not keys:
        raise InputError(f"{path} holds no client's .key file, so no one could connect. Add one.")
    return keys


def _read(path: Path) -> tuple[bytes, bytes | None]:
    try:
        public, secret = load_certificate(path)
        for key in filter(None, (public, secret)):
            if len(key) != _KEY_CHARS or not set(key) <= set(z85.Z85CHARS):
                raise ValueError("its key is damaged")
    except (OSError, ValueError, IndexError) as error:
        raise InputError(
            f"Cannot read the CURVE certificate {path}: {error}. `sonograde keys` makes certificates."
        ) from error
    return public, secret or None
