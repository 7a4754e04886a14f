"""Reads and writes IMAGE messages, and reads PLUS's TRACKEDFRAME."""

import struct
from typing import Any, get_args
from xml.etree.ElementTree import ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from sonograde.adapters.links.igtl.framing import IgtlMessage, unpack
from sonograde.adapters.links.igtl.poses import poses_in_fields, status_is_ok
from sonograde.adapters.links.igtl.zoom import scanner_settings, spacing_in_fields
from sonograde.adapters.links.wire import RefusedMessage, read_pixels, stated_spacing
from sonograde.models.arrays import Array, Floats
from sonograde.streamer.events import Frame, Layout, Orientation, Pose
from sonograde.streamer.limits import MAX_METADATA_BYTES
from sonograde.streamer.transforms import spacing_of

UNNAMED_TRACKED_FRAME = "TrackedFrame"
"""PLUS gives its TRACKEDFRAME no device name, so it goes by this one."""

# version, components, scalar type, byte order, RAS or LPS, size, three axes and the centre, sub-volume
_IMAGE = struct.Struct(">HBBBB3H12f6H")
# scalar type, components, image type, size, pixel bytes, XML bytes, orientation, matrix
_TRACKED = struct.Struct(">3H3HIIH64s")
_TRACKED_MATRIX = struct.Struct("<16f")
_BIG_ENDIAN, _LITTLE_ENDIAN, _RAS = 1, 2, 1
_SCALARS = {2: "i1", 3: "u1", 4: "i2", 5: "u2", 6: "i4", 7: "u4", 10: "f4", 11: "f8"}
_SCALAR_CODES = {scalar: code for code, scalar in _SCALARS.items()}

# PLUS's US_IMAGE_TYPE and US_IMAGE_ORIENTATION, by number in a TRACKEDFRAME and by name in metadata.
_LAYOUTS: dict[int, Layout] = {2: "real", 3: "iq_interleaved", 4: "iq_rows"}
_ORIENTATIONS: dict[int, Orientation] = {10: "FU", 11: "NU", 12: "FM", 13: "NM"}
_PICTURE_ORIENTATIONS = {1: "UF", 2: "UF", 3: "UN", 4: "UN", 5: "MF", 6: "MF", 8: "MN", 9: "MN"}
_LAYOUT_KEY, _ORIENTATION_KEY = "UltrasoundImageType", "UltrasoundImageOrientation"
_LAYOUT_NAMES: dict[Layout, str] = {
    "real": "RF_REAL",
    "iq_interleaved": "RF_IQ_LINE",
    "iq_rows": "RF_I_LINE_Q_LINE",
}
_NAMED_LAYOUTS = {name: layout for layout, name in _LAYOUT_NAMES.items()}
_NAMED_ORIENTATIONS: dict[str, Orientation] = {name: name for name in get_args(Orientation)}


def read_image(message: IgtlMessage, arrival: float, link: str) -> Frame:
    """Read an IMAGE. Its matrix is taken as RAS whatever its flag says, since Slicer shows it so."""
    _, components, scalar, byte_order, _, *numbers = unpack(_IMAGE, message.content)
    size, part = numbers[:3], numbers[15:]
    axes, centre = [numbers[3:6], numbers[6:9], numbers[9:12]], numbers[12:15]
    if part != [0, 0, 0, *size]:
        raise RefusedMessage("unsupported", "the image is a sub-volume; send whole frames")
    if size[0] == 1 < size[2]:  # how pyigtl sends a two-dimensional array
        size, axes = [*size[1:], 1], [*axes[1:], axes[0]]
    order = ">" if byte_order == _BIG_ENDIAN else "<"
    pixels = _read_plane(message.content[_IMAGE.size :], order, scalar, size, components)
    columns, rows = (size[0] - 1) / 2, (size[1] - 1) / 2
    matrix = [(i, j, k, c - i * columns - j * rows) for i, j, k, c in zip(*axes, centre, strict=True)]
    fields = message.metadata
    index_to_world = np.array([*matrix, (0, 0, 0, 1)]) if status_is_ok(fields) else None
    letters = fields.get(_ORIENTATION_KEY, "")[:2]  # a third letter is for volumes
    return Frame(
        arrival=arrival,
        device=message.device,
        time=message.time,
        pixels=pixels,
        link=link,
        samples="iq_interleaved" if components == 2 else _NAMED_LAYOUTS.get(fields.get(_LAYOUT_KEY, "")),
        orientation=_NAMED_ORIENTATIONS.get(letters),
        picture_orientation=letters if letters in _PICTURE_ORIENTATIONS.values() else None,
        matrix=index_to_world,
        spacing_mm=stated_spacing(*spacing_in_fields(fields), spacing_of(index_to_world)),
        scanner_settings=scanner_settings(fields),
    )


def read_tracked_frame(message: IgtlMessage, arrival: float, link: str) -> list[Pose | Frame]:
    """Return the poses in a TRACKEDFRAME's XML, and then its frame if it has one."""
    scalar, components, layout, *size, pixel_bytes, xml_bytes, orientation, matrix = unpack(
        _TRACKED, message.content
    )
    if xml_bytes > MAX_METADATA_BYTES:
        raise RefusedMessage("too_large", f"the XML is over the limit of {MAX_METADATA_BYTES >> 20} MiB")
    rest = message.content[_TRACKED.size :]
    if len(rest) != xml_bytes + pixel_bytes:
        raise RefusedMessage(
            "malformed", "the sizes of the XML and the pixels do not add up to the message's"
        )
    fields = {**message.metadata, **_read_frame_fields(bytes(rest[:xml_bytes]))}
    poses = poses_in_fields(fields, message.time, arrival, link)
    if not pixel_bytes:
        return [*poses]
    index_to_world = np.array(_TRACKED_MATRIX.unpack(matrix)).reshape(4, 4)
    frame = Frame(
        arrival=arrival,
        device=message.device or UNNAMED_TRACKED_FRAME,
        time=message.time,
        pixels=_read_plane(rest[xml_bytes:], "<", scalar, size, components),
        link=link,
        samples="iq_interleaved" if components == 2 else _LAYOUTS.get(layout),
        orientation=_ORIENTATIONS.get(orientation),
        picture_orientation=_PICTURE_ORIENTATIONS.get(orientation),
        matrix=index_to_world,
        spacing_mm=stated_spacing(*spacing_in_fields(fields), spacing_of(index_to_world)),
        scanner_settings=scanner_settings(fields),
    )
    return [*poses, frame]


def _read_plane(raw: memoryview, order: str, scalar: int, size: list[int], components: int) -> Array:
    columns, rows, slices = size
    if scalar not in _SCALARS:
        raise RefusedMessage("malformed", f"{scalar} is not an OpenIGTLink scalar type")
    if slices != 1 or components > 4:
        raise RefusedMessage(
            "unsupported", f"the image has {slices} slices of {components} components; send a plane"
        )
    shape = (rows, columns, components) if components > 2 else (rows, columns * components)
    return read_pixels(raw, np.dtype(order + _SCALARS[scalar]), shape)


def _read_frame_fields(xml: bytes) -> dict[str, str]:
    text = xml.rstrip(b"\0").decode(errors="replace")
    try:
        elements = ElementTree.fromstring(text, forbid_dtd=True) if text else ()
    except (ParseError, DefusedXmlException) as error:
        raise RefusedMessage("malformed", f"the frame's XML cannot be read: {error!s:.100}") from error
    return {element.get("Name", ""): element.get("Value", "") for element in elements}


def image_content(pixels: Array, index_to_world: Floats | None) -> list[bytes | memoryview]:
    """Return an IMAGE's content for pixels of shape (rows, columns) or (rows, columns, colours)."""
    scalar = pixels.dtype.str[1:] if pixels.dtype.str[1:] in _SCALAR_CODES else "f4"
    pixels = np.ascontiguousarray(pixels, "<" + scalar)
    rows, columns, components = (*pixels.shape, 1)[:3]
    matrix = np.eye(4) if index_to_world is None else index_to_world
    centre = matrix[:3] @ ((columns - 1) / 2, (rows - 1) / 2, 0, 1)
    size = (columns, rows, 1)
    placement: list[Any] = [*matrix[:3, :3].T.flat, *centre]
    header = _IMAGE.pack(
        1, components, _SCALAR_CODES[scalar], _LITTLE_ENDIAN, _RAS, *size, *placement, 0, 0, 0, *size
    )
    return [header, pixels.reshape(-1).view(np.uint8).data]


def frame_metadata(frame: Frame) -> dict[str, str]:
    """Return as metadata what a plain IMAGE would lose of a frame. Default values are left out."""
    letters = frame.orientation or frame.picture_orientation
    metadata = {
        _LAYOUT_KEY: _LAYOUT_NAMES[frame.samples] if frame.samples and frame.samples != "real" else "",
        _ORIENTATION_KEY: letters if letters and letters != "FM" else "",
        "Zoom": frame.scanner_settings,
    }
    return {key: value for key, value in metadata.items() if value}
