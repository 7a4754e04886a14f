"""Makes the CURVE keys, the token and the TLS certificate that listening beyond loopback needs."""

import datetime
import ipaddress
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sonograde.adapters.links.zeromq import curve
from sonograde.models.errors import InputError

TOKEN, CERTIFICATE, PRIVATE_KEY = "console.token", "console.crt", "console.pem"
VALID_DAYS = 825
"""The longest that Apple's systems accept."""

_HOST_NAME = re.compile(r"[\w-]+(\.[\w-]+)*", re.ASCII)


def write_keys(folder: Path, hosts: Sequence[str]) -> None:
    """Write a new set of keys into `folder`, with a console certificate for `hosts`."""
    server_public, server_secret = curve.new_certificates()
    client_public, client_secret = curve.new_certificates()
    certificate, private_key = _self_signed(hosts)
    files = {
        curve.SERVER_PUBLIC: server_public,
        curve.SERVER_SECRET: server_secret,
        curve.CLIENT_SECRET: client_secret,
        f"{curve.CLIENTS}/client.key": client_public,
        TOKEN: secrets.token_urlsafe(32).encode() + b"\n",
        CERTIFICATE: certificate,
        PRIVATE_KEY: private_key,
    }
    _write_new({folder / name: content for name, content in files.items()})


def add_client(folder: Path, name: str) -> Path:
    """Make the keys of a further ZeroMQ client, and return the folder to hand to it."""
    if not _HOST_NAME.fullmatch(name):
        raise InputError(f"A client's name may hold only letters, digits, '-', '_' and '.', unlike {name!r}.")
    curve.read_public(folder / curve.SERVER_PUBLIC)
    public, secret = curve.new_certificates()
    handed = folder / f"for-{name}"
    _write_new(
        {
            folder / curve.CLIENTS / f"{name}.key": public,
            handed / curve.CLIENT_SECRET: secret,
            handed / curve.SERVER_PUBLIC: (folder / curve.SERVER_PUBLIC).read_bytes(),
        }
    )
    return handed


def _write_new(files: Mapping[Path, bytes]) -> None:
    """Write all these files or none, since any that were left would block the next attempt."""
    for path in files:
        if os.path.lexists(path):
            raise InputError(f"{path} exists already, and keys are never overwritten. Choose another name.")
    with ExitStack() as undo:
        for path, content in files.items():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.touch(0o600, exist_ok=False)
            undo.callback(path.unlink)
            path.write_bytes(content)
        undo.pop_all()


def _self_signed(hosts: Sequence[str]) -> tuple[bytes, bytes]:
    """Return a certificate for these hosts and its private key, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Sonograde console")])
    since = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)  # clocks differ
    until = since + datetime.timedelta(days=VALID_DAYS)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number(), since, until)
        .add_extension(x509.SubjectAlternativeName(map(_host, dict.fromkeys(hosts))), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private_key = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem), private_key


def _host(text: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(text))
    except ValueError:
        if not _HOST_NAME.fullmatch(text):
            raise InputError(
                f"{text!r} is no host name or IP address. Give --host one, without a port."
            ) from None
        return x509.DNSName(text)
