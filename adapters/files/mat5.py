"""Streams the numeric arrays of a MAT-file of version 5 to 7 (MathWorks, "MAT-File Format").

`scipy.io.loadmat` is not used, for three reasons that were measured with scipy 1.17:
- One wrong byte in the type tag of an array's samples ends the process with a segmentation fault.
- It loads an array whole. A cine of 61 MB took 62 MB of memory, where streaming takes 1 MB.
- It took 2.8 times the CPU time on that cine, and 1.9 times on a compressed one.

After 128 bytes of header, the file is a list of elements, each a tag (type and length) and its data. A
variable is one element, which may be compressed. It holds the sub-elements flags, sizes and name. A numeric
array then has its real samples and any imaginary ones, a cell array an element for each cell, and a struct
its fields' names and an element for each field.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sonograde.adapters.files.arrays import MAX_ARRAYS, Pieces, StoredArray, as_complex
from sonograde.adapters.files.raster import Inflater, read_frames, skip
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError

_MATRIX, _COMPRESSED = 14, 15
_STORED_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_CELL, _STRUCT, _OBJECT = 1, 2, 3
_NUMERIC_CLASSES = range(6, 16)
_LOGICAL_FLAG, _COMPLEX_FLAG = 0x200, 0x800
_MAX_SUBELEMENT_BYTES = 1 << 16
_MAX_NESTING = 8
_BATCH_SAMPLES = 32 << 20
_MIN_FRAME_BYTES = 128
"""A long list whose entries average less than this holds parameters, as Verasonics's `Receive` does."""


class _Place(NamedTuple):
    """Where an array's samples begin."""

    variable: int
    """The position in the file of the variable that holds the array."""
    real: int
    imaginary: int | None
    """The offsets of the two parts' tags in the variable, once it is inflated."""


class Mat5File:
    """Lists the numeric arrays of a file under the names by which MATLAB reaches them, and reads them."""

    def __init__(self, path: Path, order: str) -> None:
        """`order` is the file's byte order, `<` or `>`."""
        self.arrays: dict[str, StoredArray] = {}
        self._path, self._order, self._elements_seen = path, order, 0
        self._places: dict[str, _Place] = {}
        position, end = 128, path.stat().st_size
        with closing(_Cursor(path, order)) as cursor:
            while position + 8 <= end:
                cursor.go_to(position, 0)
                if cursor.variable_end > end:
                    raise InputError("is cut short: a variable breaks off. Copy it again.")
                self._list_element(cursor, None, _MAX_NESTING)
                position = cursor.variable_end

    def read(self, names: Sequence[str]) -> Pieces:
        """Give the pieces of each named array in turn. Several arrays must be of one size.

        Each step back within a compressed variable inflates it from its start. So fields that are stored in
        another order are read in batches, each in the order of the file.
        """
        places = [self._places[name] for name in names]
        if not any(a.variable == b.variable and b.real < a.real for a, b in pairwise(places)):
            yield from self._stream(names)
            return
        array = self.arrays[names[0]]
        count = max(_BATCH_SAMPLES // max(math.prod(array.sizes), 1), 1)
        for first in range(0, len(names), count):
            batch = names[first : first + count]
            stored = sorted(batch, key=self._places.__getitem__)
            pieces, each = list(self._stream(stored)), array.pieces[0]
            held = {name: pieces[at * each : (at + 1) * each] for at, name in enumerate(stored)}
            yield from (piece for name in batch for piece in held[name])

    def _stream(self, names: Sequence[str]) -> Pieces:
        """Two cursors follow the two parts of a complex array."""
        path, order = self._path, self._order
        with closing(_Cursor(path, order)) as real, closing(_Cursor(path, order)) as imaginary:
            last = real
            for name in names:
                array, place = self.arrays[name], self._places[name]
                parts = real.samples(array, place.variable, place.real)
                if place.imaginary is not None:
                    last = imaginary
                    parts = map(as_complex, parts, imaginary.samples(array, place.variable, place.imaginary))
                yield from parts
            last.read(8)  # zlib tests the checksum only once the padding has been read.

    def _list_element(self, cursor: "_Cursor", name: str | None, nesting: int) -> int:
        """List the arrays in the element at the cursor. Returns the offset of the element's end."""
        self._elements_seen += 1
        if self._elements_seen > MAX_ARRAYS:
            raise InputError(f"has over {MAX_ARRAYS:,} variables, cells and fields. Save the frames alone.")
        kind, length = struct.unpack(f"{self._order}II", cursor.read(8))
        end: int = cursor.offset + length
        flags = int(cursor.integers()[0]) if kind == _MATRIX and length else 0
        array_class = flags & 0xFF
        if array_class not in (_CELL, _STRUCT, _OBJECT, *_NUMERIC_CLASSES) or flags & _LOGICAL_FLAG:
            return end
        sizes, own_name = tuple(cursor.integers().tolist()), cursor.subelement().decode("latin-1")
        name = name or own_name
        if array_class in _NUMERIC_CLASSES:
            real = cursor.offset
            dtype, following = cursor.start_samples(sizes)
            is_complex = flags & _COMPLEX_FLAG
            if name:  # MATLAB keeps the data of its objects in an array without a name.
                self.arrays[name] = StoredArray(sizes, np.dtype(np.complex64) if is_complex else dtype, True)
                self._places[name] = _Place(cursor.variable, real, following if is_complex else None)
            return end
        count = math.prod(sizes)
        fields = None if array_class == _CELL else _field_names(cursor, array_class)
        entries = count if fields is None else count * len(fields)
        if entries and nesting and (count <= 16 or length >= _MIN_FRAME_BYTES * entries):
            offset = cursor.offset
            for inner in _inner_names(name, count, fields):
                if offset >= end:
                    raise ValueError("a cell or a struct holds less than it declares")
                cursor.go_to(cursor.variable, offset)
                offset = self._list_element(cursor, inner, nesting - 1)
        return end


def _field_names(cursor: "_Cursor", array_class: int) -> list[str]:
    if array_class == _OBJECT:
        cursor.subelement()  # This is the name of its class.
    width, names = int(cursor.integers()[0]), cursor.subelement()
    return [
        names[at : at + width].partition(b"\0")[0].decode("latin-1") for at in range(0, len(names), width)
    ]


def _inner_names(name: str, count: int, fields: Sequence[str] | None) -> Iterator[str]:
    """The names of a cell array's cells or of a struct's fields, in their order in the file."""
    for number in range(1, count + 1):
        if fields is None:
            yield f"{name}{{{number}}}"
        else:
            yield from (f"{name}.{field}" if count == 1 else f"{name}({number}).{field}" for field in fields)


class _Cursor:
    """Reads within one variable at a time, and inflates it if it is compressed."""

    def __init__(self, path: Path, order: str) -> None:
        self._file, self._order = path.open("rb"), order
        self._inflater: Inflater | None = None
        self.variable = self.variable_end = self.offset = 0

    def close(self) -> None:
        self._file.close()

    def go_to(self, variable: int, offset: int) -> None:
        """Move to an offset in the variable at this position. Going back inflates it from its start."""
        if variable != self.variable or offset < self.offset:
            self._file.seek(variable)
            kind, length = struct.unpack(f"{self._order}II", self._file.read(8))
            self._inflater = Inflater(self._file, "zlib") if kind == _COMPRESSED else None
            self.variable, self.variable_end, self.offset = variable, variable + 8 + length, 0
        if self._inflater:
            skip(self._inflater, offset - self.offset)
        else:
            self._file.seek(variable + offset)
        self.offset = offset

    def read(self, size: int, /) -> bytes:
        self.offset += size
        return (self._inflater or self._file).read(size)

    def subelement(self) -> bytes:
        """Read the data of a short sub-element, such as the flags, the sizes or the name."""
        _, length, padding = self._read_tag()
        if length > _MAX_SUBELEMENT_BYTES:
            raise ValueError("a variable's header is too long")
        return self.read(length + padding)[:length]

    def integers(self) -> Array:
        return np.frombuffer(self.subelement(), f"{self._order}u4")

    def start_samples(self, sizes: tuple[int, ...]) -> tuple[np.dtype[Any], int]:
        """Read the tag of an array's samples. Returns their type, and the offset of what follows them."""
        # MATLAB stores whole numbers in the smallest type that holds them, whatever their class.
        kind, length, padding = self._read_tag()
        dtype = np.dtype(self._order + _STORED_TYPES[kind])
        if length != math.prod(sizes) * dtype.itemsize or len(sizes) < 2:
            raise InputError("contradicts itself: an array's sizes do not match its data. Save it again.")
        return dtype, self.offset + length + padding

    def samples(self, array: StoredArray, variable: int, offset: int) -> Iterator[Array]:
        self.go_to(variable, offset)
        dtype, _ = self.start_samples(array.sizes)
        return read_frames(self, *array.pieces, dtype)

    def _read_tag(self) -> tuple[int, int, int]:
        """Read a sub-element's type, length and padding. Data of up to 4 bytes lies within the 8-byte tag."""
        (word,) = struct.unpack(f"{self._order}I", self.read(4))
        if word >> 16:
            return word & 0xFFFF, word >> 16, -(word >> 16) % 4
        (length,) = struct.unpack(f"{self._order}I", self.read(4))
        return word, length, -length % 8
