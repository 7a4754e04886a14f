"""Streams the contents of an lzop file, in which Clarius packs its data.

The file is a header and then blocks, each with its sizes and checksums. imagecodecs unpacks a block, but no
library outside the GPL reads the file around it.
"""

import struct
from typing import IO

import imagecodecs
from zlib_ng import zlib_ng as zlib

from sonograde.models.errors import InputError

_ADLER, _PACKED_ADLER, _CRC, _PACKED_CRC = 0x1, 0x2, 0x100, 0x200
"""The flags for a block's checksums."""
_EXTRA_FIELD, _FILTER = 0x40, 0x800
_MIN_VERSION = 0x0940
_MAX_BLOCK_BYTES = 64 << 20
"""This is lzop's own limit. Its blocks are usually 256 KiB."""


class LzopReader:
    """Unpacks one block at a time, from the file's present position."""

    def __init__(self, file: IO[bytes]) -> None:
        version, self._flags, name_bytes = struct.unpack(">9xH6xI12xB", file.read(34))
        if version < _MIN_VERSION or self._flags & (_EXTRA_FIELD | _FILTER):
            raise InputError("is packed in a way that Clarius does not use. Unpack it with `lzop -d`.")
        file.read(name_bytes + 4)  # The header ends with its own checksum.
        self._file, self._ended = file, False
        self._block = memoryview(b"")

    def read(self, size: int, /) -> bytes:
        parts = []
        while size and (self._block or not self._ended):
            self._block = self._block or memoryview(self._next_block())
            parts.append(self._block[:size])
            self._block, size = self._block[size:], size - len(parts[-1])
        return b"".join(parts)

    def _next_block(self) -> bytes | bytearray:
        if not (size := self._integer()):
            self._ended = True
            return b""
        packed_size = self._integer()
        if not packed_size <= size <= _MAX_BLOCK_BYTES:
            raise InputError("is damaged: one of its blocks is too large. Download it again.")
        checks = ((_ADLER, zlib.adler32), (_CRC, zlib.crc32))
        sums = [(checksum, self._integer()) for flag, checksum in checks if self._flags & flag]
        for flag in (_PACKED_ADLER, _PACKED_CRC):
            self._file.read(4 if self._flags & flag and packed_size < size else 0)
        packed = self._exactly(packed_size)
        block = packed if packed_size == size else imagecodecs.lzo_decode(packed, out=size)
        if len(block) != size or any(checksum(block) != expected for checksum, expected in sums):
            raise InputError("is damaged: it fails its checksum. Download it again.")
        return block

    def _integer(self) -> int:
        return int.from_bytes(self._exactly(4), "big")

    def _exactly(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise InputError("is cut short: its compressed data breaks off. Download it again.")
        return data
