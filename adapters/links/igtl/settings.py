"""An `[[igtl]]` table of the site file."""

import ipaddress
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from sonograde.adapters.links.address import Address, parse_address
from sonograde.streamer.settings import Section


def _address(text: str) -> str:
    return str(parse_address(text))


def _peers(text: str) -> str:
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise ValueError(f"{text!r} must be an IP address or a network such as 10.1.2.0/28") from None
    if network.prefixlen == 0:
        raise ValueError(f"{text!r} lets everyone in; list the peers")
    return text


class IgtlSettings(Section):
    connect: Annotated[str, AfterValidator(_address)] | None = None
    listen: Annotated[str, AfterValidator(_address)] | None = None
    results: bool | None = None
    """Whether peers are sent results. By default those of a `listen` link are, and no others."""
    greet: bool = True
    """Whether a source is told that we read header version 2. PLUS sends no metadata otherwise."""
    allow: Annotated[
        tuple[Annotated[str, AfterValidator(_peers)], ...],
        BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    ] = ()

    @model_validator(mode="after")
    def _is_one_protected_link(self) -> Self:
        if (self.connect is None) == (self.listen is None):
            raise ValueError("give either `connect` or `listen`, and repeat [[igtl]] for each further link")
        if self.connect and self.allow:
            raise ValueError("`allow` lists who may reach a `listen` link; remove it from a `connect` link")
        if self.listen and not self.allow and not self.address.is_loopback:
            raise ValueError(
                f"listening on {self.listen} is beyond loopback, and OpenIGTLink has no authentication; "
                'add `allow = ["PEER ADDRESS"]`, or listen on 127.0.0.1 behind a tunnel'
            )
        return self

    @property
    def address(self) -> Address:
        return parse_address(self.connect or self.listen or "")

    @property
    def sends_results(self) -> bool:
        return self.listen is not None if self.results is None else self.results

    def allows(self, host: str) -> bool:
        peer = ipaddress.ip_address(host)
        return not self.allow or any(peer in ipaddress.ip_network(each, strict=False) for each in self.allow)
