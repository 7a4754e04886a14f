"""The `[console]` section of the site file."""

from pathlib import Path
from typing import Self

from pydantic import field_validator, model_validator

from sonograde.adapters.links.address import parse_address
from sonograde.streamer.settings import Section


class ConsoleSettings(Section):
    """Where the console listens. Beyond loopback it needs a token and TLS."""

    listen: str = "127.0.0.1:8080"
    """The `HOST:PORT` to listen on."""
    token: Path | None = None
    """A file with the secret, of 32 to 512 ASCII characters, that every visitor must give."""
    certificate: Path | None = None
    """The TLS certificate, as a PEM file."""
    private_key: Path | None = None
    """The certificate's key, as a PEM file without a passphrase."""

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, listen: str) -> str:
        parse_address(listen)
        return listen

    @model_validator(mode="after")
    def _token_travels_over_tls(self) -> Self:
        if not (self.token is None) == (self.certificate is None) == (self.private_key is None):
            raise ValueError(
                "`token`, `certificate` and `private_key` go together; `sonograde keys` makes them"
            )
        return self
