"""Frames that lie one after another in a file, as they are or deflated."""

from collections.abc import Generator
from pathlib import Path
from typing import IO, Any, Literal, Protocol

import numpy as np
from zlib_ng import zlib_ng as zlib  # twice as fast as the standard library's

from sonograde.models.arrays import Array
from sonograde.models.errors import InputError

Packing = Literal["raw", "deflate", "zlib"]
"""`zlib` takes a zlib or a gzip wrapper, and checks its sum; `deflate` has neither."""

_CHUNK_BYTES = 1 << 18
BEST_RATIO = 1032  # no deflate stream unpacks to more than this many times its size


class Reader(Protocol):
    def read(self, size: int, /) -> bytes:
        """Fewer bytes only at the end."""


class Inflater:
    """Unpacks no more than it is asked for, so a small file cannot fill the memory."""

    def __init__(self, file: IO[bytes], packing: Packing) -> None:
        self._file = file
        self._bits = -15 if packing == "deflate" else 32 + 15
        self._stream = zlib.decompressobj(self._bits)
        self._packed = b""

    def read(self, size: int, /) -> bytes:
        parts = []
        while size and (not self._stream.eof or self._next_member()):
            packed = self._packed or self._file.read(_CHUNK_BYTES)
            try:
                part = self._stream.decompress(packed, size)
            except zlib.error as error:  # type: ignore[misc]  # its stub calls the class an instance
                raise InputError("is damaged: its compressed data is broken. Copy it again.") from error
            self._packed = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if not packed and not part and not self._stream.eof:
                raise InputError("is cut short: its compressed data breaks off. Copy it again.")
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

    def _next_member(self) -> bool:
        """PLUS appends to a gzip file as it records, and each addition is a stream of its own."""
        self._packed += self._file.read(max(2 - len(self._packed), 0))
        if self._packed.startswith(b"\x1f\x8b"):
            self._stream = zlib.decompressobj(self._bits)
        return not self._stream.eof


def skip(source: Reader, size: int) -> None:
    for start in range(0, size, _CHUNK_BYTES):
        if not source.read(min(size - start, _CHUNK_BYTES)):
            return


def reader(file: IO[bytes], packing: Packing) -> Reader:
    return file if packing == "raw" else Inflater(file, packing)


def check_length(path: Path, offset: int, needed: int, packing: Packing) -> None:
    """Refuse a file whose length contradicts its header."""
    held = max(path.stat().st_size - offset, 0)
    if held * (1 if packing == "raw" else BEST_RATIO) < needed:
        raise InputError(
            f"is cut short: its header declares {needed:,} bytes of frames, and only {held:,} follow. "
            "Copy it again."
        )


def read_frames(
    source: Reader, count: int, shape: tuple[int, ...], dtype: np.dtype[Any], gap: int = 0
) -> Generator[Array, None, None]:
    """`gap` bytes come before each frame."""
    size = gap + int(np.prod(shape)) * dtype.itemsize
    for number in range(count):
        data = source.read(size)
        if len(data) < size:
            raise InputError(f"is cut short: it ends after {number} of its {count} frames. Copy it again.")
        yield np.frombuffer(data, dtype, offset=gap).reshape(shape)


def file_frames(
    path: Path,
    offset: int,
    count: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    packing: Packing = "raw",
    gap: int = 0,
) -> Generator[Array, None, None]:
    with path.open("rb") as file:
        file.seek(offset)
        source = reader(file, packing)
        yield from read_frames(source, count, shape, dtype, gap)
        # Reading on to the end is what checks the stream's sum.
        if packing != "raw" and source.read(1):
            raise InputError(f"contradicts itself: it holds more data than its {count} frames.")


def beside(header: Path, name: str) -> Path:
    """The data file that a detached header names. It must be a plain file in the header's own folder."""
    path = header.parent / name.removeprefix("./")
    elsewhere = any(mark in name.removeprefix("./") for mark in "/\\:\0")
    if (
        elsewhere
        or path.is_symlink()
        or not name.lower().endswith((".raw", ".zraw", ".gz", ".bin", ".img", ".dat"))
    ):
        raise InputError(
            "names a data file outside its own folder, or one that is not raw data. The header must give "
            "a plain name, such as scan.raw, of a file that lies beside it and is no link."
        )
    if not path.is_file():
        raise InputError(f"needs its data file {path.name!r}, which is missing. Copy it beside the header.")
    return path
