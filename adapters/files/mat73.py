"""Reads the numeric arrays of a MAT-file of version 7.3, which is HDF5 with each array's axes reversed."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from sonograde.adapters.files.mat5 import MatVariable, as_complex
from sonograde.adapters.files.raster import MAX_DEFLATE_RATIO
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError

_BLOCK_BYTES = 256 << 20


def read_variables(path: Path) -> dict[str, MatVariable]:
    """List the numeric arrays by name. Links and external data are refused: they could be any file."""
    variables = {}
    with h5py.File(path, "r", locking=False) as file:
        for name in file:
            if not isinstance(file.get(name, getlink=True), h5py.HardLink):
                raise InputError(
                    "links to other data, which Sonograde does not follow. Save the arrays in it."
                )
            array = file[name]
            if not isinstance(array, h5py.Dataset) or array.ndim < 2:
                continue
            if array.external or array.is_virtual:
                raise InputError(
                    "keeps its data in other files, which Sonograde does not open. Save it whole."
                )
            if array.chunks and math.prod(array.chunks) * array.dtype.itemsize > _BLOCK_BYTES:
                raise InputError(f"has chunks that are too large: the limit is {_BLOCK_BYTES >> 20} MiB.")
            if array.id.get_storage_size() * MAX_DEFLATE_RATIO < array.nbytes:
                raise InputError("declares an array that is too large for the data it holds. Save it again.")
            if array.dtype.names == ("real", "imag") or array.dtype.kind in "iufc":
                dtype = np.dtype(np.complex64) if array.dtype.names else array.dtype
                variables[name] = MatVariable(array.shape[::-1], dtype, partial(_slices, path, name))
    return variables


def _slices(path: Path, name: str) -> Iterator[Array]:
    with h5py.File(path, "r", locking=False) as file:
        array = file[name]
        # A chunk may span many frames. They are read together, so that it is decompressed only once.
        fitting = _BLOCK_BYTES // max(math.prod(array.shape[1:]) * array.dtype.itemsize, 1)
        step = max(min(array.chunks[0], fitting), 1) if array.chunks else 1
        for start in range(0, len(array), step):
            for part in array[start : start + step]:
                yield (as_complex(part["real"], part["imag"]) if array.dtype.names else part.copy()).T
