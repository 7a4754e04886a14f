"""Turns an event into the message that a scanner, tracker or viewer would send for it."""

import json

from sonograde.adapters.links.control import control_fields
from sonograde.adapters.links.igtl import devices
from sonograde.adapters.links.igtl.commands import split_label
from sonograde.adapters.links.igtl.content import (
    LABEL_BYTES,
    Marker,
    points_content,
    string_content,
    transform_content,
)
from sonograde.adapters.links.igtl.framing import NAME_BYTES, cut_text, pack
from sonograde.adapters.links.igtl.images import frame_metadata, image_content
from sonograde.adapters.links.igtl.poses import STATUS_KEY
from sonograde.adapters.links.igtl.surfaces import polydata_messages
from sonograde.streamer.events import Anatomy, Command, Event, Frame, Pose, Target, Targets


def message_for(event: Event, max_version: int = 2) -> bytes:
    """Return an event's message, or no bytes if it has none. Version 1 is used where it loses nothing."""

    def version(device: str, metadata: dict[str, str]) -> int:
        return max_version if metadata or len(device.encode()) > NAME_BYTES else 1

    if isinstance(event, Frame):
        metadata = frame_metadata(event)
        content = image_content(event.pixels, event.matrix)
        return pack("IMAGE", event.device, event.time, content, version(event.device, metadata), metadata)
    if isinstance(event, Pose) and (event.valid or max_version > 1):
        metadata = {} if event.valid else {STATUS_KEY: "INVALID"}
        content = [transform_content(event.matrix)]
        return pack("TRANSFORM", event.device, event.time, content, version(event.device, metadata), metadata)
    if isinstance(event, Targets) and event.case is None and all(map(_fits_a_point, event.targets)):
        return pack("POINT", "Targets", 0, [points_content([_marker(target) for target in event.targets])])
    if isinstance(event, Anatomy) and event.surfaces:
        return polydata_messages(event)
    if isinstance(event, Command):
        text = json.dumps(control_fields(event), ensure_ascii=False).encode(errors="replace")
        return pack("STRING", devices.COMMAND, 0, [string_content(text)])
    return b""


def _marker(target: Target) -> Marker:
    return Marker(target.name, target.position_mm, f"MRI {target.mri}" if target.mri else "")


def _fits_a_point(target: Target) -> bool:
    label = cut_text(target.name, LABEL_BYTES).strip()
    return target.needle_angle_deg is None and label == target.name and split_label(label)[1] is None
