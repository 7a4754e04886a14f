"""The token and the certificate that protect a console beyond loopback."""

import re
import ssl
from codecs import BOM_UTF8
from dataclasses import dataclass, field
from pathlib import Path

from sonograde.adapters.console.settings import ConsoleSettings
from sonograde.adapters.links.address import parse_address
from sonograde.models.errors import InputError

_TOKEN = re.compile(rb"[!-~]{32,512}")
_REMEDY = "`sonograde keys` makes a token, a certificate and its private key."


@dataclass(frozen=True)
class Credentials:
    token: str = field(repr=False)
    tls: ssl.SSLContext
    hosts: tuple[str, ...]
    """The names and addresses that the certificate is for. A name may start with `*.`."""


def read_credentials(settings: ConsoleSettings) -> Credentials | None:
    """Read the token and the certificate. Return None for a console on loopback that has none."""
    if settings.token and settings.certificate and settings.private_key:
        return Credentials(
            _read_token(settings.token),
            _read_tls(settings.certificate, settings.private_key),
            _read_hosts(settings.certificate),
        )
    if not parse_address(settings.listen).is_loopback:
        raise InputError(
            f"[console] would listen on {settings.listen}, which other machines can reach, unprotected. "
            f"Listen on 127.0.0.1, or set `token`, `certificate` and `private_key`. {_REMEDY}"
        )
    return None


def _read_token(path: Path) -> str:
    try:
        token = path.read_bytes().removeprefix(BOM_UTF8).strip()
    except OSError as error:
        raise InputError(f"Cannot read the console's token {path}: {error.strerror}. {_REMEDY}") from error
    if not _TOKEN.fullmatch(token):
        raise InputError(
            f"{path} must hold one token of 32 to 512 ASCII characters without spaces. {_REMEDY}"
        )
    return token.decode()


def _read_tls(certificate: Path, private_key: Path) -> ssl.SSLContext:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    # A session ticket that comes just as the threaded client of `websockets` first writes can hang it.
    tls.num_tickets = 0
    try:
        tls.load_cert_chain(certificate, private_key, password="")  # without one, OpenSSL would prompt
    except OSError as error:
        raise InputError(
            f"Cannot use the console's certificate {certificate} and key {private_key}: {error.strerror}. "
            f"They must be a matching pair of PEM files without a passphrase. {_REMEDY}"
        ) from error
    return tls


def _read_hosts(certificate: Path) -> tuple[str, ...]:
    from cryptography import x509  # slow to import, and most consoles have no certificate

    extensions = x509.load_pem_x509_certificate(certificate.read_bytes()).extensions
    try:
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound as error:
        raise InputError(f"{certificate} has no subjectAltName, so browsers refuse it. {_REMEDY}") from error
    hosts = [*names.get_values_for_type(x509.DNSName), *names.get_values_for_type(x509.IPAddress)]
    return tuple(str(host).lower() for host in hosts)
