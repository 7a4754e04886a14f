"""numpy's `.npz`, with `frames` and `times`. numpy would load an array whole, so we stream it."""

import io
import math
import struct
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from fastcrc import crc32
from numpy.lib import format as npy

from sonograde.adapters.files.clip import MAX_FRAMES, Clip, Frames, check_size, checked_times
from sonograde.adapters.files.raster import Packing, check_length, read_frames, reader
from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field
_MAX_HEADER_BYTES = 1 << 16


class _Member:
    """One array of the archive, from its first sample on. Its CRC is summed as it is read."""

    def __init__(self, path: Path, file: IO[bytes], entry: zipfile.ZipInfo) -> None:
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
            raise InputError(
                "is encrypted, or packed in a way that numpy does not use. Save it with np.savez."
            )
        packing: Packing = "raw" if entry.compress_type == zipfile.ZIP_STORED else "deflate"
        file.seek(entry.header_offset)
        start = file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
        self._entry, self._source, self._crc, self._position = entry, reader(file, packing), 0, 0
        self.shape, self.fortran, self.dtype = self._read_header()
        self.size = math.prod(self.shape) * self.dtype.itemsize
        self._extent = path, start, self._position + self.size, packing

    def _read_header(self) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
        old = npy.read_magic(io.BytesIO(self.read(npy.MAGIC_LEN))) == (1, 0)
        length = self.read(2 if old else 4)
        header = io.BytesIO(length + self.read(min(int.from_bytes(length, "little"), _MAX_HEADER_BYTES)))
        return npy.read_array_header_1_0(header) if old else npy.read_array_header_2_0(header)

    def read(self, size: int, /) -> bytes:
        data = self._source.read(size)
        self._crc = crc32.iso_hdlc(data, self._crc)
        self._position += len(data)
        return data

    def check_length(self) -> None:
        check_length(*self._extent)
        if self._position + self.size != self._entry.file_size:
            raise InputError("contradicts itself: an array's shape does not match its size. Save it again.")

    def check_sum(self) -> None:
        if self._crc != self._entry.CRC:
            raise InputError("is damaged: it fails its checksum. Copy it again.")


def read_clip(path: Path) -> Clip:
    with path.open("rb") as file:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in zipfile.ZipFile(file).infolist()}
        if "frames" not in entries:
            raise InputError(
                "has no array called `frames`. Save it with np.savez(path, frames=frames, times=seconds)."
            )
        member = _Member(path, file, entries["frames"])
        count, *sides = member.shape if len(member.shape) > 2 else (1, *member.shape)
        shape = tuple(sides)
        check_size(count, shape, member.dtype, whole=member.fortran)
        member.check_length()
        times = _times(_Member(path, file, entries["times"]), count) if "times" in entries else None

    def frames() -> Frames:
        with path.open("rb") as file:
            member = _Member(path, file, entries["frames"])
            if member.fortran:  # each frame is strewn over the whole array
                whole = np.frombuffer(member.read(member.size), member.dtype)
                yield from whole.reshape((count, *shape), order="F")
            else:
                yield from read_frames(member, count, shape, member.dtype)
            member.check_sum()

    return Clip(
        format="npz",
        frame_count=count,
        shape=shape,
        dtype=member.dtype,
        frames=frames,
        times=times,
        no_times="has no array called `times`",
    )


def _times(member: _Member, count: int) -> Floats:
    if member.dtype.hasobject or not 0 <= member.size <= MAX_FRAMES * 8:
        raise InputError(f"has {count} frames, so `times` must hold {count} plain numbers, in seconds.")
    member.check_length()
    times = np.frombuffer(member.read(member.size), member.dtype)
    member.check_sum()
    return checked_times(times, count, "times")
