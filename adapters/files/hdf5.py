"""Reads HDF5 with h5py: plain files, and MAT-files of version 7.3, which reverse each array's axes."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sonograde.adapters.files.arrays import MAX_ARRAYS, Pieces, StoredArray, array_clip, as_complex
from sonograde.adapters.files.clip import Clip
from sonograde.adapters.files.raster import MAX_DEFLATE_RATIO
from sonograde.models.errors import InputError
from sonograde.streamer.settings import ReadingSettings

_BLOCK_BYTES = 256 << 20
_MAX_NESTING = 8
_MIN_FRAME_SAMPLES = 64
"""A list of references whose first array is smaller than this holds parameters, and is not followed."""


def read_clip(path: Path, settings: ReadingSettings, *, from_matlab: bool = False) -> Clip:
    arrays, references = {}, {}
    with h5py.File(path, "r", locking=False) as file:
        for visited, (name, item) in enumerate(_walk(file, "", "." if from_matlab else "/", _MAX_NESTING)):
            if visited == MAX_ARRAYS:
                raise InputError(f"has over {MAX_ARRAYS:,} arrays and groups. Save the frames alone.")
            if isinstance(item, h5py.Dataset) and (dtype := _sample_type(item)):
                shape = item.shape[::-1] if from_matlab else item.shape
                arrays[name], references[name] = StoredArray(shape, dtype, from_matlab), item.ref

    def read(names: Sequence[str]) -> Pieces:
        with h5py.File(path, "r", locking=False) as file:
            for name in names:
                yield from _pieces(file[references[name]], arrays[name])

    return array_clip("MATLAB" if from_matlab else "HDF5", arrays, read, settings, from_matlab=from_matlab)


def _walk(item: Any, name: str, separator: str, nesting: int) -> Iterator[tuple[str, Any]]:
    """Give an item and all that it holds, by name. Links to other files are refused: they could be any."""
    yield name, item
    if isinstance(item, h5py.Group) and nesting:
        for key in item:
            link = item.get(key, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                raise InputError(
                    "links to other data, which Sonograde does not follow. Save the arrays in it."
                )
            # MATLAB keeps the contents of cells in `#refs#`, which are reached through the cells themselves.
            if isinstance(link, h5py.HardLink) and not key.startswith("#"):
                yield from _walk(
                    item[key], f"{name}{separator}{key}" if name else key, separator, nesting - 1
                )
    elif isinstance(item, h5py.Dataset) and item.shape is not None:
        _check_storage(item)
        if h5py.check_ref_dtype(item.dtype) is h5py.Reference and nesting and item.size <= MAX_ARRAYS:
            for number, reference in enumerate(np.ravel(item[...]), start=1):
                cell = item.file[reference] if reference else None
                if item.size > 16 and number == 1 and (getattr(cell, "size", 0) or 0) < _MIN_FRAME_SAMPLES:
                    break
                yield from _walk(cell, f"{name}{{{number}}}", separator, nesting - 1)


def _check_storage(array: Any) -> None:
    if array.external or array.is_virtual:
        raise InputError("keeps its data in other files, which Sonograde does not open. Save it whole.")
    if array.chunks and math.prod(array.chunks) * array.dtype.itemsize > _BLOCK_BYTES:
        raise InputError(f"has chunks that are too large: the limit is {_BLOCK_BYTES >> 20} MiB.")
    if max(array.id.get_storage_size() * MAX_DEFLATE_RATIO, 1 << 20) < array.nbytes:
        raise InputError("declares an array that is too large for the data it holds. Save it again.")


def _sample_type(array: Any) -> np.dtype[Any] | None:
    """The type of an array of numbers, or None for text, logical values and anything else."""
    if not array.shape or array.attrs.get("MATLAB_class") in (b"char", b"logical"):
        return None
    if array.dtype.names == ("real", "imag"):
        return np.dtype(np.complex64)
    return np.dtype(array.dtype) if array.dtype.kind in "iufc" else None


def _pieces(dataset: Any, array: StoredArray) -> Pieces:
    count, shape = array.pieces
    if count == 1:
        blocks = iter([dataset[...]])
    else:
        axis = next(axis for axis, size in enumerate(dataset.shape) if size != 1)
        # A chunk may span many frames. They are read together, so that it is decompressed only once.
        fitting = _BLOCK_BYTES // max(math.prod(shape) * dataset.dtype.itemsize, 1)
        step = max(min(dataset.chunks[axis], fitting), 1) if dataset.chunks else 1
        blocks = (dataset[(*[0] * axis, slice(start, start + step))] for start in range(0, count, step))
    for block in blocks:
        for part in block.reshape(-1, *shape):
            yield as_complex(part["real"], part["imag"]) if part.dtype.names else part.copy()
