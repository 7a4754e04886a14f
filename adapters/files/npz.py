"""Reads numpy's `.npz`, with the arrays `frames` and `times`.

zipfile lists the archive and `numpy.lib.format` reads the arrays' headers. The frames are streamed by
`raster`, because `np.load` would load them whole. Streaming through `ZipFile.open` took 2.7 times the CPU
time on a stored cine, and 1.8 times on a compressed one: its CRC and its inflation are slower.
"""

import io
import math
import struct
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from fastcrc import crc32
from numpy.lib import format as npy

from sonograde.adapters.files.clip import MAX_FRAMES, Clip, Frames, check_size, checked_times
from sonograde.adapters.files.raster import Compression, check_length, decompressed, read_frames, skip
from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError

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

        head = io.BytesIO(decompressed(file, self._compression).read(_MAX_HEADER_BYTES))
        version_1 = npy.read_magic(head) == (1, 0)
        read_header = npy.read_array_header_1_0 if version_1 else npy.read_array_header_2_0
        self.shape, self.fortran_order, self.dtype = read_header(head)
        self.data_bytes, self._header_bytes = math.prod(self.shape) * self.dtype.itemsize, head.tell()

        file.seek(self._start)
        self._stream, self._crc = decompressed(file, self._compression), 0
        skip(self, self._header_bytes)

    def read(self, size: int, /) -> bytes:
        data = self._stream.read(size)
        self._crc = crc32.iso_hdlc(data, self._crc)
        return data

    def check_length(self) -> None:
        """Refuse an array whose shape disagrees with the size of the file or of its member."""
        needed = self._header_bytes + self.data_bytes
        check_length(self._path, self._start, needed, self._compression)
        if needed != self._entry.file_size:
            raise InputError("contradicts itself: an array's shape does not match its size. Save it again.")

    def check_crc(self) -> None:
        """Refuse a damaged array. Call this once all its samples have been read."""
        if self._crc != self._entry.CRC:
            raise InputError("is damaged: it fails its checksum. Copy it again.")


def read_clip(path: Path) -> Clip:
    with path.open("rb") as file:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in zipfile.ZipFile(file).infolist()}
        if "frames" not in entries:
            raise InputError(
                "has no array called `frames`. Save it with np.savez(path, frames=frames, times=seconds)."
            )
        member = _NpyMember(path, file, entries["frames"])
        count, *sides = member.shape if len(member.shape) > 2 else (1, *member.shape)
        shape = tuple(sides)
        check_size(count, shape, member.dtype, loaded_whole=member.fortran_order)
        member.check_length()
        times = _read_times(_NpyMember(path, file, entries["times"]), count) if "times" in entries else None

    def frames() -> Frames:
        with path.open("rb") as file:
            member = _NpyMember(path, file, entries["frames"])
            if member.fortran_order:  # The frame axis is the fastest, so no frame can be read alone.
                whole = np.frombuffer(member.read(member.data_bytes), member.dtype)
                yield from whole.reshape((count, *shape), order="F")
            else:
                yield from read_frames(member, count, shape, member.dtype)
            member.check_crc()

    return Clip(
        format="npz",
        frame_count=count,
        shape=shape,
        dtype=member.dtype,
        frames=frames,
        times=times,
        why_no_times="has no array called `times`",
    )


def _read_times(member: _NpyMember, count: int) -> Floats:
    if member.dtype.hasobject or not 0 <= member.data_bytes <= MAX_FRAMES * 8:
        raise InputError(f"has {count} frames, so `times` must hold {count} plain numbers, in seconds.")
    member.check_length()
    times = np.frombuffer(member.read(member.data_bytes), member.dtype)
    member.check_crc()
    return checked_times(times, count, "times")
