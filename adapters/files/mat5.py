"""The numeric arrays of a MAT-file of version 5 to 7. scipy would load each whole, and without a limit."""

import math
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from sonograde.adapters.files.raster import Inflater, Reader, read_frames, skip
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError

_MATRIX, _COMPRESSED = 14, 15
_STORED_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_NUMERIC_CLASSES = range(6, 16)
_COMPLEX = 0x800
_MAX_PART_BYTES = 4096
_MAX_VARIABLES = 10_000


@dataclass(frozen=True, eq=False)
class Variable:
    sizes: tuple[int, ...]
    """As MATLAB's `size` gives them."""
    dtype: np.dtype[Any]
    slices: Callable[[], Iterator[Array]]
    """Along the last axis, which is the order on disk."""

    def whole(self) -> Array:
        whole = np.empty(self.sizes, self.dtype, order="F")
        for number, part in enumerate(self.slices()):
            whole[..., number] = part
        return whole


def read_variables(path: Path, order: str) -> dict[str, Variable]:
    """`order` is the file's byte order, as `struct` writes it."""
    variables = {}
    position, end = 128, path.stat().st_size
    with path.open("rb") as file:
        for _ in range(_MAX_VARIABLES):
            if position + 8 > end:
                break
            matrix = _Matrix(file, position, order)
            if matrix.end > end:
                raise InputError("is cut short: a variable breaks off. Copy it again.")
            if matrix.numeric:
                variables[matrix.name] = _variable(path, position, matrix)
            position = matrix.end
    return variables


class _Matrix:
    """One variable, read up to its first sample."""

    def __init__(self, file: IO[bytes], position: int, order: str) -> None:
        self.order = order
        file.seek(position)
        kind, length = struct.unpack(f"{order}II", file.read(8))
        self.end = position + 8 + length
        self.source: Reader = file
        if kind == _COMPRESSED:
            self.source = Inflater(file, "zlib")
            kind, length = struct.unpack(f"{order}II", self.source.read(8))
        flags = struct.unpack_from(f"{order}I", self._part())[0] if kind == _MATRIX and length else 0
        self.numeric, self.complex = flags & 0xFF in _NUMERIC_CLASSES, bool(flags & _COMPLEX)
        if self.numeric:
            self.sizes = tuple(np.frombuffer(self._part(), f"{order}u4").tolist())
            self.name = self._part().decode("latin-1")
            self._start_samples()

    def _tag(self) -> tuple[int, int, int]:
        """A part's type, length and padding. One of up to four bytes shares its tag's eight."""
        (word,) = struct.unpack(f"{self.order}I", self.source.read(4))
        if word >> 16:
            return word & 0xFFFF, word >> 16, -(word >> 16) % 4
        (length,) = struct.unpack(f"{self.order}I", self.source.read(4))
        return word, length, -length % 8

    def _part(self) -> bytes:
        _, length, padding = self._tag()
        if length > _MAX_PART_BYTES:
            raise ValueError("a variable's header is too long")
        return self.source.read(length + padding)[:length]

    def _start_samples(self) -> None:
        # MATLAB stores whole numbers in the smallest type that holds them, whatever their class.
        kind, length, padding = self._tag()
        self.dtype, self._length = np.dtype(self.order + _STORED_TYPES[kind]), length + padding
        if length != math.prod(self.sizes) * self.dtype.itemsize or len(self.sizes) < 2:
            raise InputError("contradicts itself: an array's sizes do not match its data. Save it again.")

    def imaginary(self) -> "_Matrix":
        skip(self.source, self._length)
        self._start_samples()
        return self

    def slices(self) -> Iterator[Array]:
        *sides, count = self.sizes
        return (part.T for part in read_frames(self.source, count, tuple(reversed(sides)), self.dtype))


def _variable(path: Path, position: int, first: _Matrix) -> Variable:
    def slices() -> Iterator[Array]:
        with ExitStack() as files:

            def again() -> _Matrix:
                return _Matrix(files.enter_context(path.open("rb")), position, first.order)

            last = real = again()
            if first.complex:
                last = again().imaginary()
                yield from map(as_complex, real.slices(), last.slices())
            else:
                yield from real.slices()
            last.source.read(8)  # reading past the padding is what checks zlib's sum

    return Variable(first.sizes, np.dtype(np.complex64) if first.complex else first.dtype, slices)


def as_complex(real: Array, imaginary: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.stack([real, imaginary], axis=-1, dtype=np.float32).copy().view(np.complex64)[..., 0]
