"""The `[zmq]` section of the site file."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from sonograde.adapters.links.address import parse_address
from sonograde.streamer.settings import Section

_USUAL = {"frames": "tcp://127.0.0.1:5555", "results": "tcp://127.0.0.1:5556"}


def _endpoint(text: str) -> str:
    # Not ipc://: there libzmq loses the last messages of a sender that leaves while its queue is full.
    if "://" in text and not text.startswith(("tcp://", "zmq://")):
        raise ValueError(f"{text!r} must be tcp://HOST:PORT")
    address = parse_address(text)
    # libzmq binds addresses and interfaces, and looks up no names.
    return f"tcp://{address._replace(host='127.0.0.1') if address.host == 'localhost' else address}"


Endpoint = Annotated[str, AfterValidator(_endpoint)]


class ZmqSettings(Section):
    """The ZeroMQ sockets that the service binds. A section that names neither opens ports 5555 and 5556 on
    loopback."""

    frames: Endpoint | None = None
    """The `tcp://HOST:PORT` to which senders connect a PUSH socket."""
    results: Endpoint | None = None
    """The `tcp://HOST:PORT` to which viewers connect a SUB socket."""
    secret_key: Path | None = None
    """The file with the service's CURVE key pair. It is required beyond loopback."""
    client_keys: Path | None = None
    """A folder with the public key of each client that may connect."""

    @model_validator(mode="before")
    @classmethod
    def _usual_ports_unless_one_is_named(cls, given: Any) -> Any:
        return {**_USUAL, **given} if isinstance(given, dict) and not given.keys() & _USUAL else given

    @model_validator(mode="after")
    def _is_protected(self) -> Self:
        if self.frames == self.results:
            raise ValueError("`frames` and `results` each need a port of their own")
        if (self.secret_key is None) != (self.client_keys is None):
            raise ValueError("CURVE needs both `secret_key` and `client_keys`; `sonograde keys` makes them")
        for endpoint in filter(None, (self.frames, self.results)):
            if not (self.secret_key or parse_address(endpoint).is_loopback):
                raise ValueError(
                    f"listening on {endpoint} is beyond loopback, which needs CURVE; "
                    "run `sonograde keys --out keys` and add the `secret_key` and `client_keys` it prints"
                )
        return self
