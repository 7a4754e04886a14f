"""Listens to a live link for a few seconds, and says what it carries."""

import socket
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zmq

from sonograde.adapters.links.address import Address
from sonograde.adapters.links.client import parse_url
from sonograde.adapters.links.igtl.client import connect, read_message
from sonograde.adapters.links.igtl.content import GREETING
from sonograde.adapters.links.igtl.devices import IMAGES, STATE
from sonograde.adapters.links.igtl.framing import Framer, FramingLost, IgtlMessage
from sonograde.adapters.links.igtl.images import read_image
from sonograde.adapters.links.igtl.inputs import events_from, is_keep_alive
from sonograde.adapters.links.survey.starter_site import quoted, starter_site, toml_line
from sonograde.adapters.links.survey.tally import DeviceTally, SurveyedDevice
from sonograde.adapters.links.tcp import listen
from sonograde.adapters.links.wire import RefusedMessage
from sonograde.adapters.links.zeromq import client
from sonograde.adapters.links.zeromq.access import Socket, bind
from sonograde.adapters.links.zeromq.link import pull_socket, receive_event
from sonograde.models.errors import InputError
from sonograde.streamer.results import as_plain

_HANDSHAKE_S = 1.5
_LINK = "the link"


@dataclass(frozen=True, kw_only=True)
class Survey:
    url: str
    seconds: float
    devices: tuple[SurveyedDevice, ...]
    dropped: dict[str, int]
    """How often each fault was met."""
    site: str | None
    """A starter site file. None for the results of a running service."""

    def as_fields(self) -> dict[str, Any]:
        return {"type": "link", **as_plain(self)}

    def text(self) -> str:
        rows = [("Device", "Type", "Shape", "Rate", "Messages"), *map(_row, self.devices)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines = [f"{self.url}, for {self.seconds:g} s:", ""]
        lines += table if self.devices else ["Nothing was sent."]
        if self.site and not any(device.shape for device in self.devices):
            lines += ["", "No frames came. The scanner may be frozen, or its frames may be on another port."]
        lines += [f"Dropped {count}: {quoted(fault)}" for fault, count in self.dropped.items()]
        return "\n".join([*lines, "", self.site] if self.site else lines)


def _row(device: SurveyedDevice) -> tuple[str, ...]:
    shape = f"{' x '.join(map(str, device.shape))} {device.dtype}" if device.shape else ""
    rate = f"{device.rate_hz:.1f} Hz" if device.rate_hz else ""
    return quoted(device.name), quoted(device.type)[1:-1], shape, rate, str(device.count)


def survey(url: str, seconds: float = 3.0, keys: Path | None = None) -> Survey:
    """Listen to a link for `seconds`. A free loopback port is opened, as the service would open it."""
    scheme, address = parse_url(url)
    tally = DeviceTally()
    link = (
        _survey_igtl(address, seconds, tally)
        if scheme == "igtl"
        else _survey_zmq(address, seconds, tally, keys)
    )
    devices = tally.devices()
    return Survey(
        url=f"{scheme}://{address}",
        seconds=seconds,
        devices=devices,
        dropped=dict(tally.faults),
        site=link and starter_site(devices, link),
    )


def _survey_igtl(address: Address, seconds: float, tally: DeviceTally) -> str | None:
    """Count the link's messages. Return its section of a site file, or None for a running service."""
    try:
        connection, role = connect(address, 0), "connect"
    except InputError:
        if not address.is_loopback:
            raise
        connection, role = _await_client(address, seconds), "listen"
    framer, deadline = Framer(), time.perf_counter() + seconds
    with connection, suppress(EOFError):
        if role == "connect":
            connection.sendall(GREETING)
        while time.perf_counter() < deadline:
            try:
                if message := read_message(connection, framer, deadline):
                    _count(message, time.perf_counter(), tally)
            except RefusedMessage as refusal:
                tally.take(refusal.as_drop(0, _LINK), "")
                if isinstance(refusal, FramingLost):
                    break
    names = [device.name for device in tally.devices()]
    if not names and tally.faults:
        raise InputError(f"Nothing usable came from igtl://{address}: {quoted(next(iter(tally.faults)))}.")
    return None if STATE in names else "[[igtl]]\n" + toml_line(role, str(address))


def _count(message: IgtlMessage, arrival: float, tally: DeviceTally) -> None:
    """Unlike the service, a survey also lists Sonograde's own images and the types that it skips."""
    is_own_image = message.type == "IMAGE" and message.device in IMAGES
    events = [read_image(message, arrival, _LINK)] if is_own_image else events_from(message, arrival, _LINK)
    for event in events:
        tally.take(event, message.type, message.device)
    if not events:
        tally.count(message.device, "keep-alive" if is_keep_alive(message) else message.type, arrival)


def _await_client(address: Address, seconds: float) -> socket.socket:
    with listen(address, "OpenIGTLink") as listener:
        listener.settimeout(seconds)
        try:
            return listener.accept()[0]
        except TimeoutError:
            raise InputError(
                f"Nothing answers at igtl://{address}, and nothing connected to it in {seconds:g} s. "
                "Start PLUS or the scanner's bridge, or check the address."
            ) from None


def _survey_zmq(address: Address, seconds: float, tally: DeviceTally, keys: Path | None) -> str | None:
    pull = _open_frames_port(address) if address.is_loopback else None
    if pull is None:
        _survey_results(address, seconds, tally, keys)
        return None
    deadline = time.perf_counter() + seconds
    try:
        while (left_s := deadline - time.perf_counter()) > 0 and pull.poll(round(1000 * left_s)):
            event, _ = receive_event(pull, _LINK)
            tally.take(event, type(event).__name__.lower())
    finally:
        client.disconnect(pull)
    if not tally.devices() and not tally.faults:
        raise InputError(
            f"Nothing was sent to zmq://{address} in {seconds:g} s. Start the scanner's bridge, whose PUSH "
            "socket must connect to that address, or listen for longer with --seconds."
        )
    return "[zmq]\n" + toml_line("frames", f"tcp://{address}")


def _open_frames_port(address: Address) -> Socket | None:
    pull = pull_socket(zmq.Context())
    try:
        bind(pull, f"tcp://{address}".replace("localhost", "127.0.0.1"))
    except InputError:
        client.disconnect(pull)
        return None
    return pull


def _survey_results(address: Address, seconds: float, tally: DeviceTally, keys: Path | None) -> None:
    """Count a running service's results, and the devices that its health lists."""
    with closing(client.ZmqReceiver(address, keys, _HANDSHAKE_S)) as receiver:
        for result in receiver.results(seconds):
            fields = result.fields
            name = fields.get("name") or fields.get("target") or ""
            tally.count(name, fields["type"], result.arrival, fields.get("time") or 0, result.pixels)
            if fields["type"] == "health":
                tally.faults = Counter()
                for device, health in fields["devices"].items():
                    tally.add_counted(SurveyedDevice(device, "input", health["received"], health["rate_hz"]))
                    tally.faults.update(
                        {f"{device} ({why})": count for why, count in health["dropped"].items()}
                    )
