"""Reads MATLAB `.mat`. `mat5` and `hdf5` list the arrays of its versions, and `arrays` finds the frames."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sonograde.adapters.files.arrays import Pieces, StoredArray, array_clip
from sonograde.adapters.files.clip import Clip
from sonograde.adapters.files.mat5 import Mat5File
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_FRAME_BYTES
from sonograde.streamer.settings import ReadingSettings


def read_clip(path: Path, settings: ReadingSettings) -> Clip:
    with path.open("rb") as file:
        head = file.read(128)
    if head[124:] in (b"\0\1IM", b"\1\0MI"):
        mat = Mat5File(path, "<" if head.endswith(b"IM") else ">")
        return array_clip("MATLAB", mat.arrays, mat.read, settings, from_matlab=True)
    if head[124:] in (b"\0\2IM", b"\2\0MI") or head.startswith(b"\x89HDF"):
        from sonograde.adapters.files import hdf5

        return hdf5.read_clip(path, settings, from_matlab=True)
    if 0 in head[:4] and path.stat().st_size <= 2 * MAX_FRAME_BYTES:
        return _read_version_4(path, settings)
    raise InputError("is no MATLAB file of version 4 to 7.3. Save it with -v7 or -v7.3.")


def _read_version_4(path: Path, settings: ReadingSettings) -> Clip:
    """Version 4 holds only matrices. scipy reads it in plain Python, so damage cannot end the process."""
    from scipy.io import loadmat

    matrices = {name: each for name, each in loadmat(path).items() if isinstance(each, np.ndarray)}
    arrays = {name: StoredArray(each.shape, each.dtype, column_major=True) for name, each in matrices.items()}

    def read(names: Sequence[str]) -> Pieces:
        yield from (matrices[name].T.squeeze() for name in names)

    return array_clip("MATLAB", arrays, read, settings, from_matlab=True)
