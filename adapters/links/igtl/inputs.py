"""Turns an OpenIGTLink message into events."""

from collections.abc import Sequence
from typing import Literal

from sonograde.adapters.links.igtl import devices
from sonograde.adapters.links.igtl.commands import read_command, targets_from_points
from sonograde.adapters.links.igtl.content import read_points, read_string
from sonograde.adapters.links.igtl.framing import IgtlMessage
from sonograde.adapters.links.igtl.images import read_image, read_tracked_frame
from sonograde.adapters.links.igtl.poses import read_position, read_tracking_data, read_transform
from sonograde.adapters.links.igtl.surfaces import read_polydata
from sonograde.adapters.links.wire import RefusedMessage
from sonograde.streamer.events import Event

_CONTROLS: dict[str, Literal["targets", "mark"]] = {
    "POINT": "targets",
    "POLYDATA": "targets",
    "STRING": "mark",
}


def events_from(message: IgtlMessage, arrival: float, link: str) -> Sequence[Event]:
    """Return a message's events: none if it is not for the service, and a Drop if it cannot be used."""
    # A viewer may send our own results back, or a copy that it has named `SonogradeTargets_1`.
    if message.device.partition("_")[0] in devices.OUTPUTS:
        return ()
    try:
        return _read(message, arrival, link)
    except RefusedMessage as refusal:
        refusal.device = message.device
        refusal.control = refusal.control or _CONTROLS.get(message.type)
        return [refusal.as_drop(arrival, link)]


def _read(message: IgtlMessage, arrival: float, link: str) -> Sequence[Event]:
    match message.type:
        case "IMAGE":
            return [read_image(message, arrival, link)]
        case "TRACKEDFRAME":
            return read_tracked_frame(message, arrival, link)
        case "TRANSFORM":
            return [read_transform(message, arrival, link)]
        case "POSITION":
            return [read_position(message, arrival, link)]
        case "TDATA":
            return read_tracking_data(message, arrival, link)
        case "POINT":
            return [targets_from_points(read_points(message.content), arrival)]
        case "POLYDATA" if message.device == devices.GLAND or message.device.startswith(devices.LESION):
            return [read_polydata(message, arrival)]
        case "STRING" if message.device == devices.COMMAND:
            text = read_string(message.content)
            return [read_command(text, arrival)] if text else ()
        case "VIDEO" | "USMESSAGE":
            raise RefusedMessage(
                "unsupported", f"frames sent as {message.type} cannot be read; send them as IMAGE"
            )
    return ()


def is_keep_alive(message: IgtlMessage) -> bool:
    return message.type == "STATUS" and not message.device
