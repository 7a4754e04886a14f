"""Reads NIfTI-1 and NIfTI-2, gzipped or not, with axes (columns, rows, 1, frames) or (columns, rows, frames).

nibabel parses the header, and `raster` streams the samples. Slicing nibabel's array proxy frame by frame
took twice the CPU time on an uncompressed cine, and 1.6 times on a gzipped one.
"""

from pathlib import Path
from typing import Any

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header

from sonograde.adapters.files.clip import Clip, Frames, check_size, whole_frame_panel
from sonograde.adapters.files.raster import (
    GZIP_MAGIC,
    Compression,
    check_length,
    decompressed,
    read_frames,
    skip,
)
from sonograde.models.errors import InputError
from sonograde.streamer.settings import ReadingSettings

_MM_PER_UNIT = {"meter": 1e3, "mm": 1, "micron": 1e-3, "unknown": 1}
_SECONDS_PER_UNIT = {"sec": 1, "msec": 1e-3, "usec": 1e-6}
_MAX_OFFSET_BYTES = 16 << 20


def read_clip(path: Path, settings: ReadingSettings) -> Clip:
    with path.open("rb") as file:
        compression: Compression = "zlib" if file.peek(2).startswith(GZIP_MAGIC) else "raw"
        header = _header(decompressed(file, compression).read(Nifti2Header.sizeof_hdr))
    columns, rows, slices, volumes, *more = list(header.get_data_shape()) + [1] * 3
    if min(slices, volumes) > 1:
        raise InputError("holds a series of volumes. Sonograde reads one plane over time: export one slice.")
    if any(size != 1 for size in more):
        raise InputError("holds several values for each pixel, along a fifth axis. Export grey levels.")
    count, dtype = slices * volumes, header.get_data_dtype()
    shape = (rows, columns, len(dtype.names)) if dtype.names else (rows, columns)
    dtype = np.dtype(np.uint8) if dtype.names else dtype
    offset = header.get_data_offset()
    if not header.sizeof_hdr <= offset <= _MAX_OFFSET_BYTES:
        raise InputError("is damaged: its `vox_offset` does not point to its samples. Save it again.")
    check_length(path, 0, offset + count * check_size(count, shape, dtype), compression)
    slope, intercept = header.get_slope_inter()

    def frames() -> Frames:
        with path.open("rb") as file:
            stream = decompressed(file, compression)
            skip(stream, offset)
            for frame in read_frames(stream, count, shape, dtype):
                with np.errstate(all="ignore"):
                    unscaled = slope in (None, 1) and not intercept
                    levels = frame if unscaled else frame * np.float32(slope) + np.float32(intercept)
                yield levels
            stream.read(1)  # zlib tests the checksum only when it reaches the end of the stream.

    length_unit, time_unit = header.get_xyzt_units()
    across_mm, down_mm = header["pixdim"][1:3].astype(float) * _MM_PER_UNIT[length_unit]
    interval_s = _interval_s(float(header["pixdim"][4]), time_unit) if volumes > 1 else None
    return Clip(
        format="NIfTI",
        frame_count=count,
        shape=shape,
        dtype=dtype,
        frames=frames,
        times=np.arange(count) * interval_s if interval_s else None,
        why_no_times="states no time step, with its unit, for a fourth axis",
        panels=whole_frame_panel(shape, across_mm, down_mm),
    )


def _header(data: bytes) -> Any:
    """Parse the file's first bytes as a header of either version."""
    kind: Any
    for kind in (Nifti1Header, Nifti2Header):
        if kind.may_contain_header(data):
            return kind(data[: kind.sizeof_hdr], check=False)
    raise InputError("is no NIfTI file, or is cut short: it does not begin with a NIfTI header.")


def _interval_s(step: float, unit: str) -> float | None:
    """The time between frames, or None if the header does not really state it.

    Writers that do not know the step put 1. A step without a unit is taken as seconds only if it is below
    0.5, since no other unit would then give the frame rate of a live scan.
    """
    scale = _SECONDS_PER_UNIT.get(unit, 1 if unit == "unknown" and step < 0.5 else None)
    return float(f"{step * scale:.6g}") if scale and step > 0 and step != 1 else None
