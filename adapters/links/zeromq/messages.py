"""Converts between ZeroMQ messages and events or results. No I/O happens here."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgpack
import numpy as np
from pydantic import Field, TypeAdapter

from sonograde.adapters.links.control import (
    CONTROL_KINDS,
    MessageFields,
    Seconds,
    control_fields,
    parse_control,
    surface_bytes,
    validate,
)
from sonograde.adapters.links.wire import Received, RefusedMessage, read_pixels, stated_spacing
from sonograde.models.arrays import Array
from sonograde.streamer.events import Anatomy, Command, Event, Frame, Layout, Orientation, Pose
from sonograde.streamer.limits import MAX_METADATA_BYTES
from sonograde.streamer.results import Map, Result, as_fields
from sonograde.streamer.settings import Name
from sonograde.streamer.transforms import spacing_of

Part = bytes | memoryview

_DTYPE = re.compile(r"[<>=|]?([iu][1248]|f[48]|c8|c16)|u?int(8|16|32|64)|float(32|64)|complex(64|128)")
_Matrix = Annotated[list[float], Field(min_length=16, max_length=16)]
"""It may hold NaN, since the engine must hear at once that tracking is lost."""


class _Timed(MessageFields):
    device: Name
    time: Seconds


class _Frame(_Timed):
    type: Literal["frame"]
    shape: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=2, max_length=3)]
    dtype: Annotated[str, Field(max_length=16)]
    index: Annotated[int, Field(ge=0, lt=1 << 63)] | None = None
    samples: Layout | None = None
    orientation: Orientation | None = None
    picture_orientation: Literal["MF", "MN", "UF", "UN"] | None = None
    matrix: _Matrix | None = None
    scanner_settings: Annotated[str, Field(max_length=1000)] = ""


class _Pose(_Timed):
    type: Literal["pose"]
    matrix: _Matrix
    valid: bool = True


_FRAME, _POSE = TypeAdapter(_Frame), TypeAdapter(_Pose)


def event_from(parts: Sequence[memoryview], arrival: float, link: str) -> Event:
    """Return a message's one event, which is a Drop if the message cannot be used."""
    header: dict[str, Any] = {}
    try:
        header = _read_header(parts[0])
        return _read(header, parts[1:], arrival, link)
    except RefusedMessage as refusal:
        if isinstance(device := header.get("device"), str):
            refusal.device = device
        return refusal.as_drop(arrival, link)


def _read_header(raw: memoryview) -> dict[str, Any]:
    if len(raw) > MAX_METADATA_BYTES:
        raise RefusedMessage("too_large", f"a header is over the limit of {MAX_METADATA_BYTES >> 20} MiB")
    try:
        # msgpack makes room for a list as soon as it has read its length.
        header = msgpack.unpackb(raw, max_array_len=4096, max_map_len=4096)
    except (ValueError, TypeError) as error:
        raise RefusedMessage(
            "malformed", f"the first part is not a msgpack header: {error!s:.100}"
        ) from error
    if not isinstance(header, dict):
        raise RefusedMessage("malformed", "the first part must be a msgpack map")
    return header


def _read(header: dict[str, Any], rest: Sequence[memoryview], arrival: float, link: str) -> Event:
    kind = header.get("type")
    if kind not in ("frame", "pose", *CONTROL_KINDS):
        raise RefusedMessage("malformed", f"`type` must be one of frame, pose, {', '.join(CONTROL_KINDS)}")
    if kind == "anatomy" and len(rest) == 1:
        return parse_control(header, arrival, rest[0])
    if len(rest) != (kind == "frame"):
        raise RefusedMessage(
            "malformed", "a frame or anatomy has two parts, header and data, and any other message one"
        )
    if kind == "frame":
        return _read_frame(validate(_FRAME, header), rest[0], arrival, link)
    if kind == "pose":
        pose = validate(_POSE, header)
        matrix = np.array(pose.matrix).reshape(4, 4)
        return Pose(
            arrival=arrival, device=pose.device, time=pose.time, matrix=matrix, valid=pose.valid, link=link
        )
    return parse_control(header, arrival)


def _read_frame(header: _Frame, raw: memoryview, arrival: float, link: str) -> Frame:
    if not _DTYPE.fullmatch(header.dtype):
        raise RefusedMessage(
            "malformed", f"`dtype` must be a numeric type such as '<i2', not {header.dtype!r}"
        )
    pixels, samples = _as_plane(read_pixels(raw, np.dtype(header.dtype), header.shape)), header.samples
    if pixels.dtype.kind == "c":
        pixels, samples = pixels.view(pixels.real.dtype), "iq_interleaved"
    matrix = None if header.matrix is None else np.array(header.matrix).reshape(4, 4)
    return Frame(
        arrival=arrival,
        device=header.device,
        time=header.time,
        pixels=pixels,
        link=link,
        index=header.index,
        samples=samples,
        orientation=header.orientation,
        picture_orientation=header.picture_orientation,
        matrix=matrix,
        spacing_mm=stated_spacing(spacing_of(matrix)),
        scanner_settings=header.scanner_settings,
    )


def _as_plane(pixels: Array) -> Array:
    """Return pixels as (rows, columns), or as (rows, columns, colours) with three or four colours."""
    if pixels.ndim == 2 or (pixels.shape[2] in (3, 4) and pixels.dtype.kind != "c"):
        return pixels
    if 1 not in (pixels.shape[0], pixels.shape[2]):
        raise RefusedMessage(
            "unsupported", f"shape {pixels.shape} is not one plane; send one frame a message"
        )
    return pixels.squeeze(0 if pixels.shape[0] == 1 else 2)


def parts_for_event(event: Event) -> list[Part]:
    """Return the parts of an event's message, or none if it has no message."""
    if isinstance(event, Anatomy) and event.surfaces:
        return [_pack(control_fields(event)), surface_bytes(*event.surfaces)]
    if isinstance(event, Command):
        return [_pack(control_fields(event))]
    if not isinstance(event, Frame | Pose):
        return []
    matrix = None if event.matrix is None else event.matrix.ravel().tolist()
    header = {"device": event.device, "time": float(event.time), "matrix": matrix}
    if isinstance(event, Pose):
        return [_pack({"type": "pose", **header, "valid": bool(event.valid)})]
    header |= {
        "type": "frame",
        "shape": event.pixels.shape,
        "dtype": event.pixels.dtype.str,
        "index": event.index,
        "samples": event.samples,
        "orientation": event.orientation,
        "picture_orientation": event.picture_orientation,
        "scanner_settings": event.scanner_settings or None,
    }
    return [_pack({key: value for key, value in header.items() if value is not None}), _raw(event.pixels)]


def parts_for_result(result: Result) -> list[Part]:
    parts: list[Part] = [result.type.encode(), _pack(as_fields(result))]
    return [*parts, _raw(result.pixels)] if isinstance(result, Map) else parts


def read_result(parts: Sequence[bytes], arrival: float) -> Received:
    fields = msgpack.unpackb(parts[1])
    pixels = np.frombuffer(parts[2], fields["dtype"]).reshape(fields["shape"]) if len(parts) > 2 else None
    return Received(arrival, fields, pixels)


def _pack(fields: dict[str, Any]) -> bytes:
    packed: bytes = msgpack.packb(fields, unicode_errors="replace")
    return packed


def _raw(pixels: Array) -> memoryview:
    return np.ascontiguousarray(pixels).data
