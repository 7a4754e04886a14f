"""The settings of an `[[igtl]]` table in the site file."""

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
    """One OpenIGTLink link, which has either `connect` or `listen`."""

    connect: Annotated[str, AfterValidator(_address)] | None = None
    """The `HOST:PORT` of a server, such as PLUS, to connect to."""
    listen: Annotated[str, AfterValidator(_address)] | None = None
    """The `HOST:PORT` to listen on, for clients such as 3D Slicer."""
    results: bool | None = None
    """Whether peers are sent results. The default is true for `listen` and false for `connect`. Never set it
    for PLUS, which loses its place after a message type that it does not know."""
    greet: bool = True
    """Whether a `connect` link without results sends one version-2 STATUS. PLUS sends no metadata
    otherwise."""
    allow: Annotated[
        tuple[Annotated[str, AfterValidator(_peers)], ...],
        BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    ] = ()
    """The IP addresses or networks that may reach a `listen` link. It is required beyond loopback."""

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
