"""Cuts a byte stream into OpenIGTLink messages, and wraps content into them. No I/O happens here.

A message is a 58-byte header and a body. From header version 2 the body is an extended header, the
content, an index of the metadata and the metadata. There is no sync marker, so after a header that
cannot be trusted nothing more can be read from that connection.

pyigtl is not used for this. Its client and server keep only the newest message of each device, and so lose
frames. On a 1 MiB image, pyigtl 0.3 took 0.8 ms to unpack it and its CRC function another 2.3 ms; this takes
0.05 ms for both, as the pixels stay in the buffer that the socket filled and the CRC is fastcrc's.
"""

import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from fastcrc import crc64

from sonograde.adapters.links.wire import RefusedMessage, check_name
from sonograde.streamer.limits import MAX_MESSAGE_BYTES, MAX_METADATA_BYTES

HEADER = struct.Struct(">H12s20sQQQ")  # version, type, device, timestamp, body size, CRC
NAME_BYTES = 20
ASCII, UTF8 = 3, 106  # IANA's numbers for these character sets

_EXTENDED = struct.Struct(">HHII")  # its own size, index size, metadata size, message id
_ENTRY = struct.Struct(">HHI")  # key size, the value's character set, value size
_TYPE = re.compile(rb"[!-~][ -~]*")
_LONG_NAME = "IGTL_DEVICE_NAME"
_TICKS_PER_S = 1 << 32


class FramingLost(RefusedMessage):
    """Where the next message starts is unknown, so the connection must end."""


@dataclass(frozen=True, eq=False)
class IgtlMessage:
    """One OpenIGTLink message whose content is still bytes. `time` is the sender's, in seconds."""

    type: str
    device: str
    time: float
    content: memoryview
    metadata: Mapping[str, str] = field(default_factory=dict)
    version: int = 1


class Framer:
    """Write received bytes into `space`, then call `filled`.

    Each body gets a buffer of its own, which the socket fills and a frame's pixels then view.
    """

    def __init__(self) -> None:
        self._header = memoryview(bytearray(HEADER.size))
        self._body: memoryview | None = None
        self.space = self._header

    @property
    def mid_message(self) -> bool:
        return self.space is not self._header

    @property
    def device(self) -> str:
        """The device name of the message whose body is awaited. It is empty until the header is whole."""
        return "" if self._body is None else read_text(HEADER.unpack(self._header)[2])

    def filled(self, count: int) -> IgtlMessage | None:
        """Take `count` more bytes, and return the message that they complete, if any.

        The stream can go on after a RefusedMessage, unless that is a FramingLost.
        """
        self.space = self.space[count:]
        if self.space:
            return None
        version, kind, name, ticks, size, crc = HEADER.unpack(self._header)
        if self._body is None:
            _check_header(kind, name, size)
            self.space = self._body = np.empty(size, np.uint8).data
            if size:
                return None
        body, self._body, self.space = self._body, None, self._header
        device = read_text(name)
        try:
            if crc and crc != crc64.ecma_182(body):  # senders that skip the CRC leave it at 0
                raise RefusedMessage("bad_crc", "the body does not match its checksum")
            content, metadata = _split_body(version, body)
            device = check_name(metadata.get(_LONG_NAME) or device)
        except RefusedMessage as refusal:
            refusal.device = device
            raise
        return IgtlMessage(read_text(kind), device, ticks / _TICKS_PER_S, content, metadata, version)


def _check_header(kind: bytes, name: bytes, size: int) -> None:
    if not _TYPE.fullmatch(kind.partition(b"\0")[0]):
        raise FramingLost("malformed", "the peer sent something that is no OpenIGTLink header")
    if size > MAX_MESSAGE_BYTES:
        detail = f"a message declares {size} bytes, over the limit of {MAX_MESSAGE_BYTES >> 20} MiB"
        raise FramingLost("too_large", detail, read_text(name))


def _split_body(version: int, body: memoryview) -> tuple[memoryview, dict[str, str]]:
    if version not in (1, 2):
        raise RefusedMessage("unsupported", f"header version {version} is neither 1 nor 2")
    if version == 1 or not body:
        return body, {}
    start, index_size, metadata_size, _ = unpack(_EXTENDED, body)
    if index_size + metadata_size > MAX_METADATA_BYTES:
        raise RefusedMessage("too_large", f"the metadata is over the limit of {MAX_METADATA_BYTES >> 20} MiB")
    end = len(body) - index_size - metadata_size
    if not _EXTENDED.size <= start <= end:
        raise RefusedMessage("malformed", "the extended header's sizes do not fit the body")
    return body[start:end], _read_metadata(bytes(body[end:]))


def _read_metadata(raw: bytes) -> dict[str, str]:
    at = 2 + _ENTRY.size * int.from_bytes(raw[:2])
    if raw and at > len(raw):
        raise RefusedMessage("malformed", "the metadata's index runs past the body")
    metadata = {}
    for key_size, _, value_size in _ENTRY.iter_unpack(raw[2:at]):
        key_end = at + key_size
        key, at = read_text(raw[at:key_end]), key_end + value_size
        if at > len(raw):
            raise RefusedMessage("malformed", "the metadata runs past the body")
        metadata[key] = read_text(raw[key_end:at])
    return metadata


def unpack(layout: struct.Struct, content: memoryview) -> tuple:  # type: ignore[type-arg]
    """Return the fields at the start of some content, or refuse the message as too short."""
    if len(content) < layout.size:
        raise RefusedMessage(
            "malformed", f"the message has {len(content)} bytes where it needs {layout.size}"
        )
    return layout.unpack_from(content)


def read_text(raw: bytes) -> str:
    """Decode text up to its first NUL, always as UTF-8, since peers label UTF-8 as ASCII."""
    return raw.partition(b"\0")[0].decode(errors="replace").strip()


def cut_text(text: str, size: int) -> str:
    """Return the whole characters that fit into `size` bytes of UTF-8."""
    return text.encode(errors="replace")[:size].decode(errors="ignore")


def character_set(raw: bytes) -> int:
    return ASCII if raw.isascii() else UTF8


def pack(
    kind: str,
    device: str,
    time: float,
    content: Sequence[bytes | memoryview],
    version: int = 1,
    metadata: Mapping[str, str] | None = None,
) -> bytes:
    """Return a whole message. Version 1 has no room for the metadata, or for a name over 20 bytes."""
    name = cut_text(device, NAME_BYTES)
    parts = list(content)
    if version > 1:
        entries = {**(metadata or {}), **({} if name == device else {_LONG_NAME: device})}
        pairs = [(key.encode(), value.encode()) for key, value in entries.items()]
        index = len(pairs).to_bytes(2) + b"".join(
            _ENTRY.pack(len(key), character_set(value), len(value)) for key, value in pairs
        )
        texts = b"".join(key + value for key, value in pairs)
        parts = [_EXTENDED.pack(_EXTENDED.size, len(index), len(texts), 0), *parts, index, texts]
    crc = 0
    for part in parts:
        crc = crc64.ecma_182(part, crc)
    ticks = round(time * _TICKS_PER_S) if 0 < time < _TICKS_PER_S else 0
    header = HEADER.pack(version, kind.encode(), name.encode(), ticks, sum(map(len, parts)), crc)
    return b"".join([header, *parts])
