"""Reads and writes the content of POINT, STRING and STATUS messages, and writes that of TRANSFORM."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import pyigtl

from sonograde.adapters.links.control import MAX_LISTED
from sonograde.adapters.links.igtl.framing import HEADER, character_set, cut_text, pack, read_text, unpack
from sonograde.adapters.links.wire import RefusedMessage
from sonograde.models.arrays import Floats
from sonograde.streamer.events import Point
from sonograde.streamer.limits import MAX_TARGETS

LABEL_BYTES = 63
MAX_STRING_BYTES = 65535
STATUS_OK, STATUS_NOT_READY = 1, 13

_POINT = struct.Struct(">64s32s4s3f24x")  # label, group, colour, position; diameter and owner are skipped
_STRING = struct.Struct(">HH")  # character set, length
_STATUS = struct.Struct(">H8x20s")  # code and name; the sub-code between them is skipped


class Marker(NamedTuple):
    """One element of a POINT list."""

    label: str
    position_mm: Point
    group: str = ""
    rgba: tuple[int, ...] = (255, 255, 0, 255)


def read_points(content: memoryview) -> list[Marker]:
    count, remainder = divmod(len(content), _POINT.size)
    if remainder:
        raise RefusedMessage("malformed", f"a POINT list is not a whole number of {_POINT.size}-byte points")
    # A list between MAX_TARGETS and MAX_LISTED is still read, and it is the engine that refuses it.
    if count > MAX_LISTED:
        raise RefusedMessage(
            "too_large", f"the list has {count} points, over the limit of {MAX_TARGETS} targets"
        )
    return [
        Marker(read_text(label), (x, y, z), read_text(group), tuple(rgba))
        for label, group, rgba, x, y, z in _POINT.iter_unpack(content)
    ]


def points_content(markers: Sequence[Marker]) -> bytes:
    if not markers:  # pyigtl refuses an empty list
        return b""
    labels, positions, groups, colours = zip(*markers, strict=True)
    names = [cut_text(label, LABEL_BYTES) for label in labels]
    return _content_of(pyigtl.PointMessage(positions, names, colours, groups=groups))


def transform_content(matrix: Floats) -> bytes:
    return _content_of(pyigtl.TransformMessage(matrix))


def _content_of(message: pyigtl.MessageBase) -> bytes:
    """Return a pyigtl message without its header.

    Every header is packed by framing.py, so that a pose's timestamp rounds exactly as its frame's does.
    """
    packed: bytes = message.pack()
    return packed[HEADER.size :]


def read_string(content: memoryview) -> str:
    _, size = unpack(_STRING, content)
    if size > len(content) - _STRING.size:
        raise RefusedMessage("malformed", "a STRING is shorter than it declares")
    return read_text(bytes(content[_STRING.size :][:size]))


def string_content(text: bytes) -> bytes:
    return _STRING.pack(character_set(text), len(text)) + text


def read_status(content: memoryview) -> tuple[int, str]:
    """Return a STATUS message's code and text."""
    code, _ = unpack(_STATUS, content)
    return code, read_text(bytes(content[_STATUS.size :]))


def status_content(code: int = STATUS_OK, name: str = "", text: str = "") -> bytes:
    return _STATUS.pack(code, name.encode()) + text.encode(errors="replace") + b"\0"


GREETING = pack("STATUS", "", 0, [status_content()], version=2)
"""This message tells a server that we read header version 2, as Slicer's greeting does."""
