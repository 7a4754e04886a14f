"""OpenIGTLink peers for tests. They share no code with the product: bytes come from struct and pyigtl."""

import json
import socket
import struct
import time

import numpy as np
import pyigtl
from pyigtl.messages import CRC64

SCALARS = {"i1": 2, "u1": 3, "i2": 4, "u2": 5, "i4": 6, "u4": 7, "f4": 10, "f8": 11}
EMPTY_BODY_BYTES = {1: 0, 2: 14}
"""By header version. The OpenIGTLink library does not unpack a body of this size."""


def message(kind, device, content, time=0.0, metadata=None, crc=None):
    """In header version 2 if there is metadata, even an empty dictionary."""
    if metadata is not None:
        pairs = [(key.encode(), value.encode()) for key, value in metadata.items()]
        index = struct.pack(">H", len(pairs))
        index += b"".join(struct.pack(">HHI", len(key), 3, len(value)) for key, value in pairs)
        texts = b"".join(key + value for key, value in pairs)
        content = struct.pack(">HHII", 12, len(index), len(texts), 0) + content + index + texts
    crc = CRC64(content) if crc is None else crc
    return header(kind, device, len(content), time, 1 if metadata is None else 2, crc) + content


def header(kind, device, size, time=0.0, version=1, crc=0):
    seconds, fraction = int(time), int(time % 1 * 2**32)
    return struct.pack(">H12s20sIIQQ", version, kind.encode(), device.encode(), seconds, fraction, size, crc)


def image(device, pixels, time=0.0, matrix=None, **options):
    content = pyigtl.ImageMessage(pixels[None], matrix)._pack_content()
    return message("IMAGE", device, content, time, **options)


def transform(device, matrix, time=0.0, **options):
    return message("TRANSFORM", device, pyigtl.TransformMessage(matrix)._pack_content(), time, **options)


def points(labels, positions, groups=None, device="F", **options):
    content = pyigtl.PointMessage(positions, labels, groups=groups)._pack_content() if labels else b""
    return message("POINT", device, content, **options)


def string(device, text, **options):
    raw = text.encode()
    return message("STRING", device, struct.pack(">HH", 3, len(raw)) + raw, **options)


def status(**options):
    """PLUS's keep-alive, and with metadata Slicer's greeting."""
    return message("STATUS", "", struct.pack(">Hq20s", 1, 0, b"") + b"\0", **options)


def tracked_frame(pixels, time, fields, device="", image_type=2, orientation=12, xml=None):
    listed = "".join(f'<FrameField Name="{name}" Value="{value}" />' for name, value in fields.items())
    xml = (xml or f'<TrackedFrame Timestamp="{time}" ImageDataValid="true">{listed}</TrackedFrame>').encode()
    size = (pixels.shape[1], pixels.shape[0], 1)
    scalar = SCALARS[pixels.dtype.str[1:]]
    content = struct.pack(">6HIIH", scalar, 1, image_type, *size, pixels.nbytes, len(xml), orientation)
    matrix = np.arange(16, dtype="<f4").tobytes()
    return message("TRACKEDFRAME", device, content + matrix + xml + pixels.tobytes(), time)


class Peer:
    """Sends exact bytes, and reads as Slicer does.

    It checks each CRC, skips a message with an empty body, and keeps each name's last value.
    """

    def __init__(self, connection):
        self.socket = connection
        self.socket.settimeout(60)
        self.send = connection.sendall
        self.latest = {}
        self._file = connection.makefile("rb")

    @classmethod
    def connect(cls, port, source="127.0.0.1"):
        return cls(socket.create_connection(("127.0.0.1", port), 60, (source, 0)))

    def read(self):
        """The next message as a pyigtl object, or None when the other side has hung up."""
        try:
            head = self._file.read(58)
        except ConnectionResetError:
            return None
        if not head:
            return None
        fields = pyigtl.MessageBase.parse_header(head)
        body = self._file.read(fields["body_size"])
        assert CRC64(body) == int.from_bytes(head[50:])
        if len(body) == EMPTY_BODY_BYTES[fields["header_version"]]:
            return self.read()
        decoded = pyigtl.MessageBase.create_message(fields["message_type"]) or _Status()
        decoded.unpack(fields, body)
        self.latest[decoded.device_name] = decoded
        return decoded

    def until(self, device, condition=lambda _: True):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            decoded = self.read()
            assert decoded, f"the connection ended before {device} came"
            if decoded.device_name == device and condition(decoded):
                return decoded
        raise AssertionError(f"no such {device} came; the last was {self.latest.get(device)}")

    def until_result(self, kind, condition=lambda _: True):
        def matches(decoded):
            return [each for each in results_in(decoded) if each["type"] == kind and condition(each)]

        return matches(self.until("Sonograde", matches))[0]

    def read_to_end(self):
        return list(iter(self.read, None))

    def close(self):
        self._file.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def visible_labels(points):
    """Slicer hides a point whose alpha is 0."""
    return [name for name, rgba in zip(points.names, points.rgba_colors, strict=True) if rgba[3]]


def results_in(state):
    return json.loads(state.string)["results"]


class _Status(pyigtl.MessageBase):
    def _unpack_content(self, content):
        assert self.message_type == "STATUS" and content.endswith(b"\0")
        self.code, self.text = int.from_bytes(content[:2]), content[30:-1].decode()
