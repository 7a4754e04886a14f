"""Reads and writes the gland and lesions as POLYDATA, which is how 3D Slicer sends a model."""

import struct

import numpy as np

from sonograde.adapters.links.control import parse_control, surface_bytes
from sonograde.adapters.links.igtl import devices
from sonograde.adapters.links.igtl.commands import split_label
from sonograde.adapters.links.igtl.framing import IgtlMessage, pack, unpack
from sonograde.adapters.links.wire import RefusedMessage
from sonograde.models.anatomy import Surface
from sonograde.streamer.events import Anatomy, Command

_HEADER = struct.Struct(">10I")
"""The number of points; the number and the bytes of vertices, lines, polygons and strips; the attributes."""


def read_polydata(message: IgtlMessage, arrival: float) -> Command:
    """Read the gland, or a lesion that is named by its metadata or else by what follows `SonogradeLesion`."""
    points, _, vertex_bytes, _, line_bytes, polygons, polygon_bytes, strips, _, _ = unpack(
        _HEADER, message.content
    )
    start = _HEADER.size + 12 * points + vertex_bytes + line_bytes
    if start + polygon_bytes > len(message.content):
        raise RefusedMessage("malformed", "a POLYDATA is shorter than it declares")
    cells = np.frombuffer(message.content, ">u4", polygon_bytes // 4, start)
    if strips or len(cells) != 4 * polygons or (cells[::4] != 3).any():
        raise RefusedMessage("unsupported", "a POLYDATA surface must be made of triangles alone")
    vertices = np.frombuffer(message.content, ">f4", 3 * points, _HEADER.size).reshape(-1, 3)
    raw = memoryview(surface_bytes(Surface(vertices, cells.reshape(-1, 4)[:, 1:])))
    sizes = {"vertices": points, "triangles": polygons}
    if message.device == devices.GLAND:
        return parse_control({"type": "anatomy", "gland": sizes}, arrival, raw)
    name, mri = split_label(message.device.removeprefix(devices.LESION).strip(" _-") or "Lesion")
    lesion = sizes | {"name": message.metadata.get("Name", name), "mri": message.metadata.get("MRI", mri)}
    return parse_control({"type": "anatomy", "lesions": [lesion]}, arrival, raw)


def polydata_messages(anatomy: Anatomy) -> bytes:
    """Return one message for each surface."""
    messages = [pack("POLYDATA", devices.GLAND, 0, _content(anatomy.gland))] if anatomy.gland else []
    for lesion in anatomy.lesions:
        metadata = {"Name": lesion.name, **({"MRI": lesion.mri} if lesion.mri else {})}
        messages.append(pack("POLYDATA", devices.LESION, 0, _content(lesion.surface), 2, metadata))
    return b"".join(messages)


def _content(surface: Surface) -> list[bytes]:
    cells = np.insert(surface.triangles, 0, 3, axis=1).astype(">u4")
    header = _HEADER.pack(len(surface.vertices_mm), 0, 0, 0, 0, len(cells), cells.nbytes, 0, 0, 0)
    return [header, surface.vertices_mm.astype(">f4").tobytes(), cells.tobytes()]
