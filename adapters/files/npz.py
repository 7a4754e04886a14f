"""Reads numpy's `.npz` and `.npy`. `arrays` finds the frames among their arrays.

zipfile lists the archive and `numpy.lib.format` reads the arrays' headers. The frames are streamed by
`raster`, because `np.load` would load them whole. Streaming through `ZipFile.open` took 2.7 times the CPU
time on a stored cine, and 1.8 times on a compressed one: its CRC and its inflation are slower.
"""

import io
import math
import struct
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from fastcrc import crc32
from numpy.lib import format as npy

from sonograde.adapters.files.arrays import MAX_ARRAYS, Pieces, StoredArray, array_clip
from sonograde.adapters.files.clip import Clip
from sonograde.adapters.files.raster import (
    ByteStream,
    Compression,
    check_length,
    decompressed,
    file_frames,
    read_frames,
    skip,
)
from sonograde.models.errors import InputError
from sonograde.streamer.settings import ReadingSettings

_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")
"""The fixed part of a zip member's header. It ends with the lengths of the two fields that follow it."""
_MAX_HEADER_BYTES = 1 << 14
"""numpy is shown only this much of a member, since it reads whatever length a header declares."""


class _NpyMember:
    """One array of the archive: its header, and a stream of its samples whose CRC is summed as it is read."""

    def __init__(self, path: Path, file: IO[bytes], entry: zipfile.ZipInfo) -> None:
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
            raise InputError(
                "is encrypted, or packed in a way that numpy does not use. Save it with np.savez."
            )
        self._path, self._entry = path, entry
        self._compression: Compression = "raw" if entry.compress_type == zipfile.ZIP_STORED else "deflate"
        file.seek(entry.header_offset)
        self._start = file.seek(sum(_ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))), io.SEEK_CUR)

        self.array, self._header_bytes = _read_header(decompressed(file, self._compression))
        file.seek(self._start)
        self._stream, self._crc = decompressed(file, self._compression), 0
        skip(self, self._header_bytes)

    def read(self, size: int, /) -> bytes:
        data = self._stream.read(size)
        self._crc = crc32.iso_hdlc(data, self._crc)
        return data

    def check_length(self) -> None:
        """Refuse an array whose shape disagrees with the size of the file or of its member."""
        needed = self._header_bytes + math.prod(self.array.sizes) * self.array.dtype.itemsize
        check_length(self._path, self._start, needed, self._compression)
        if needed != self._entry.file_size:
            raise InputError("contradicts itself: an array's shape does not match its size. Save it again.")

    def check_crc(self) -> None:
        """Refuse a damaged array. Call this once all its samples have been read."""
        if self._crc != self._entry.CRC:
            raise InputError("is damaged: it fails its checksum. Copy it again.")


def read_clip(path: Path, settings: ReadingSettings) -> Clip:
    with path.open("rb") as file:
        if file.peek(6).startswith(npy.MAGIC_PREFIX):
            return _read_npy(path, *_read_header(file), settings)
        entries = {
            entry.filename.removesuffix(".npy"): entry
            for entry in zipfile.ZipFile(file).infolist()
            if entry.filename.endswith(".npy")
        }
        if not entries:
            raise InputError("is a zip archive without numpy's arrays. Unpack it, and name its folder.")
        if len(entries) > MAX_ARRAYS:
            raise InputError(f"has over {MAX_ARRAYS:,} arrays. Save the frames as one.")
        arrays = {name: _NpyMember(path, file, entry).array for name, entry in entries.items()}

    def read(names: Sequence[str]) -> Pieces:
        with path.open("rb") as file:
            for name in names:
                member = _NpyMember(path, file, entries[name])
                member.check_length()
                yield from read_frames(member, *member.array.pieces, member.array.dtype)
                member.check_crc()

    return array_clip("npz", arrays, read, settings)


def _read_npy(path: Path, array: StoredArray, offset: int, settings: ReadingSettings) -> Clip:
    def read(_: Sequence[str]) -> Pieces:
        check_length(path, offset, math.prod(array.sizes) * array.dtype.itemsize, "raw")
        return file_frames(path, offset, *array.pieces, array.dtype)

    return array_clip("npy", {"": array}, read, settings)


def _read_header(stream: ByteStream) -> tuple[StoredArray, int]:
    """An array's description, and the length of its header."""
    head = io.BytesIO(stream.read(_MAX_HEADER_BYTES))
    read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(head)
    return StoredArray(shape, dtype, fortran_order), head.tell()
