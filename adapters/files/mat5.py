"""Streams the numeric arrays of a MAT-file of version 5 to 7 (MathWorks, "MAT-File Format").

`scipy.io.loadmat` is not used, for three reasons that were measured with scipy 1.17:
- One wrong byte in the type tag of an array's samples ends the process with a segmentation fault.
- It loads an array whole. A cine of 61 MB took 62 MB of memory, where streaming takes 1 MB.
- It took 2.8 times the CPU time on that cine, and 1.9 times on a compressed one.

After 128 bytes of header, the file is a list of elements, each a tag (type and length) and its data. A
variable is one element, which may be compressed. It holds the sub-elements flags, sizes, name, real
samples and, if it is complex, imaginary samples.
"""

import math
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from sonograde.adapters.files.raster import ByteStream, Inflater, read_frames, skip
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError

_MATRIX, _COMPRESSED = 14, 15
_STORED_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_NUMERIC_CLASSES = range(6, 16)
_COMPLEX_FLAG = 0x800
_MAX_SUBELEMENT_BYTES = 4096
_MAX_VARIABLES = 10_000


@dataclass(frozen=True, eq=False)
class MatVariable:
    """A numeric array in a MAT-file of any version, whose samples have not been read yet."""

    sizes: tuple[int, ...]
    """The lengths of the axes, as MATLAB's `size` gives them."""
    dtype: np.dtype[Any]
    slices: Callable[[], Iterator[Array]]
    """Each call reads the slices along the last axis, which is their order on disk."""

    def whole(self) -> Array:
        whole = np.empty(self.sizes, self.dtype, order="F")
        for number, part in enumerate(self.slices()):
            whole[..., number] = part
        return whole


def read_variables(path: Path, order: str) -> dict[str, MatVariable]:
    """List the numeric arrays by name. `order` is the file's byte order, `<` or `>`."""
    variables = {}
    position, end = 128, path.stat().st_size
    with path.open("rb") as file:
        for _ in range(_MAX_VARIABLES):
            if position + 8 > end:
                break
            matrix = _MatrixElement(file, position, order)
            if matrix.end > end:
                raise InputError("is cut short: a variable breaks off. Copy it again.")
            if matrix.numeric:
                variables[matrix.name] = _variable(path, position, matrix)
            position = matrix.end
    return variables


class _MatrixElement:
    """Reads one variable's element as far as its first sample, and then streams the samples."""

    def __init__(self, file: IO[bytes], position: int, order: str) -> None:
        self.order = order
        file.seek(position)
        kind, length = struct.unpack(f"{order}II", file.read(8))
        self.end = position + 8 + length
        self.source: ByteStream = file
        if kind == _COMPRESSED:
            self.source = Inflater(file, "zlib")
            kind, length = struct.unpack(f"{order}II", self.source.read(8))
        flags = (
            struct.unpack_from(f"{order}I", self._read_subelement())[0] if kind == _MATRIX and length else 0
        )
        self.numeric, self.complex = flags & 0xFF in _NUMERIC_CLASSES, bool(flags & _COMPLEX_FLAG)
        if self.numeric:
            self.sizes = tuple(np.frombuffer(self._read_subelement(), f"{order}u4").tolist())
            self.name = self._read_subelement().decode("latin-1")
            self._start_samples()

    def _read_tag(self) -> tuple[int, int, int]:
        """Read a sub-element's type, length and padding. Data of up to 4 bytes lies within the 8-byte tag."""
        (word,) = struct.unpack(f"{self.order}I", self.source.read(4))
        if word >> 16:
            return word & 0xFFFF, word >> 16, -(word >> 16) % 4
        (length,) = struct.unpack(f"{self.order}I", self.source.read(4))
        return word, length, -length % 8

    def _read_subelement(self) -> bytes:
        """Read the data of a short sub-element: the flags, the sizes or the name."""
        _, length, padding = self._read_tag()
        if length > _MAX_SUBELEMENT_BYTES:
            raise ValueError("a variable's header is too long")
        return self.source.read(length + padding)[:length]

    def _start_samples(self) -> None:
        # MATLAB stores whole numbers in the smallest type that holds them, whatever their class.
        kind, length, padding = self._read_tag()
        self.dtype, self._length = np.dtype(self.order + _STORED_TYPES[kind]), length + padding
        if length != math.prod(self.sizes) * self.dtype.itemsize or len(self.sizes) < 2:
            raise InputError("contradicts itself: an array's sizes do not match its data. Save it again.")

    def skip_to_imaginary(self) -> "_MatrixElement":
        """Skip the real samples, so that `slices` gives the imaginary ones."""
        skip(self.source, self._length)
        self._start_samples()
        return self

    def slices(self) -> Iterator[Array]:
        *sides, count = self.sizes
        return (part.T for part in read_frames(self.source, count, tuple(reversed(sides)), self.dtype))


def _variable(path: Path, position: int, first: _MatrixElement) -> MatVariable:
    def slices() -> Iterator[Array]:
        with ExitStack() as files:

            def reopen() -> _MatrixElement:
                return _MatrixElement(files.enter_context(path.open("rb")), position, first.order)

            last = real = reopen()
            if first.complex:
                last = reopen().skip_to_imaginary()
                yield from map(as_complex, real.slices(), last.slices())
            else:
                yield from real.slices()
            last.source.read(8)  # zlib tests the checksum only once the padding has been read.

    return MatVariable(first.sizes, np.dtype(np.complex64) if first.complex else first.dtype, slices)


def as_complex(real: Array, imaginary: Array) -> Array:
    """Join real and imaginary parts of any numeric type as complex64."""
    with np.errstate(all="ignore"):
        return np.stack([real, imaginary], axis=-1, dtype=np.float32).copy().view(np.complex64)[..., 0]
