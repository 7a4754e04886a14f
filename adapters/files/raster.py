"""Streams frames that lie one after another in a file, uncompressed or deflated.

MetaImage, NRRD, NIfTI, npz, MAT 5, Ultrasonix and Clarius files all store their frames so. Their libraries
either load the whole array or inflate it with the standard zlib. On 480 × 640 cines, pynrrd, nibabel, zipfile
and scipy took 1.6 to 2.8 times the CPU time of this module, which holds one frame and inflates with zlib-ng.
"""

import math
from collections.abc import Generator
from pathlib import Path
from typing import IO, Any, Literal, Protocol

import numpy as np
from zlib_ng import zlib_ng as zlib

from sonograde.models.arrays import Array
from sonograde.models.errors import InputError

Compression = Literal["raw", "deflate", "zlib"]
"""`zlib` is a deflate stream in a zlib or gzip wrapper, which has a checksum. `deflate` has no wrapper."""

MAX_DEFLATE_RATIO = 1032
"""No deflate stream inflates to more than this many times its own size."""
GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 18
_DATA_SUFFIXES = (".raw", ".zraw", ".gz", ".bin", ".img", ".dat")


class ByteStream(Protocol):
    def read(self, size: int, /) -> bytes:
        """Read `size` bytes, or fewer if the stream ends first."""


class Inflater:
    """Inflates no more than it is asked for, so that a small file cannot fill the memory."""

    def __init__(self, file: IO[bytes], compression: Compression) -> None:
        self._file = file
        # zlib takes a negative window size to mean no wrapper, and 32 more to mean zlib's or gzip's.
        self._window_bits = -zlib.MAX_WBITS if compression == "deflate" else 32 + zlib.MAX_WBITS
        self._stream = zlib.decompressobj(self._window_bits)
        self._pending = b""

    def read(self, size: int, /) -> bytes:
        data = self.read_available(size)
        if len(data) < size and not self._stream.eof:
            raise InputError("is cut short: its compressed data breaks off. Copy it again.")
        return data

    def read_available(self, size: int) -> bytes:
        """Read `size` bytes, or as many as there are before the stream ends or breaks off."""
        parts = []
        while size and (not self._stream.eof or self._start_next_member()):
            compressed = self._pending or self._file.read(_CHUNK_BYTES)
            try:
                part = self._stream.decompress(compressed, size)
            except zlib.error as error:  # type: ignore[misc]  # its stub calls the class an instance
                raise InputError("is damaged: its compressed data is broken. Copy it again.") from error
            self._pending = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if not compressed and not part:
                break
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

    def _start_next_member(self) -> bool:
        """Go on to the next gzip member, if there is one. PLUS appends members to a file as it records."""
        self._pending += self._file.read(max(len(GZIP_MAGIC) - len(self._pending), 0))
        if self._pending.startswith(GZIP_MAGIC):
            self._stream = zlib.decompressobj(self._window_bits)
        return not self._stream.eof


def decompressed(file: IO[bytes], compression: Compression) -> ByteStream:
    """The data that starts at the file's present position."""
    return file if compression == "raw" else Inflater(file, compression)


def skip(stream: ByteStream, size: int) -> None:
    """Read past `size` bytes without holding them."""
    for start in range(0, size, _CHUNK_BYTES):
        if not stream.read(min(size - start, _CHUNK_BYTES)):
            return


def check_length(path: Path, offset: int, needed: int, compression: Compression) -> None:
    """Refuse a file that is too short to give `needed` bytes of data from `offset` on."""
    held = max(path.stat().st_size - offset, 0)
    if held * (1 if compression == "raw" else MAX_DEFLATE_RATIO) < needed:
        raise InputError(
            f"is cut short: its header declares {needed:,} bytes of frames, and only {held:,} follow. "
            "Copy it again."
        )


def read_frames(
    stream: ByteStream, count: int, shape: tuple[int, ...], dtype: np.dtype[Any], gap: int = 0
) -> Generator[Array, None, None]:
    """Read `count` read-only arrays of `shape`, and skip `gap` bytes before each."""
    size = gap + math.prod(shape) * dtype.itemsize
    for number in range(count):
        data = stream.read(size)
        if len(data) < size:
            raise InputError(f"is cut short: it ends after {number} of its {count} frames. Copy it again.")
        yield np.frombuffer(data, dtype, offset=gap).reshape(shape)


def file_frames(
    path: Path,
    offset: int,
    count: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    compression: Compression = "raw",
    gap: int = 0,
) -> Generator[Array, None, None]:
    """Open a file and read its frames from `offset` on, as `read_frames` does."""
    with path.open("rb") as file:
        file.seek(offset)
        stream = decompressed(file, compression)
        yield from read_frames(stream, count, shape, dtype, gap)
        # zlib tests the checksum only when it reaches the end of the stream.
        if compression != "raw" and stream.read(1):
            raise InputError(f"contradicts itself: it holds more data than its {count} frames.")


def detached_data_file(header: Path, name: str) -> Path:
    """The data file that a detached header names.

    It must be a plain file in the header's own folder, so that a header cannot make us read an unrelated one.
    """
    name = name.removeprefix("./")
    path = header.parent / name
    elsewhere = any(mark in name for mark in "/\\:\0")
    if elsewhere or path.is_symlink() or not name.lower().endswith(_DATA_SUFFIXES):
        raise InputError(
            "names a data file outside its own folder, or one that is not raw data. The header must give "
            "a plain name, such as scan.raw, of a file that lies beside it and is no link."
        )
    if not path.is_file():
        raise InputError(f"needs its data file {path.name!r}, which is missing. Copy it beside the header.")
    return path
