"""Reads Ultrasonix `.rf`: a header of 19 integers, then int16 frames."""

import struct
from pathlib import Path

import numpy as np

from sonograde.adapters.files.clip import Clip, check_size
from sonograde.adapters.files.raster import file_frames
from sonograde.models.errors import InputError

_HEADER = struct.Struct("<5i32x6i")  # The eight integers that are skipped concern pictures only.
_RF_TYPE = 16
_TAG_BYTES = 4  # Software before version 6.0 puts a frame number before each frame.


def read_clip(path: Path) -> Clip:
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise InputError(f"is cut short: an Ultrasonix header alone has {_HEADER.size} bytes. Copy it again.")
    kind, count, lines, samples, bits, _, transmit_hz, sampling_hz, rate_hz, _, _ = _HEADER.unpack(header)
    if kind != _RF_TYPE or bits != 16:
        raise InputError(
            f"is not Ultrasonix RF: its header says type {kind} with {bits} bits, where RF is type 16 "
            "with 16 bits. Export the RF data."
        )
    shape, dtype = (lines, samples), np.dtype("<i2")
    size = check_size(count, shape, dtype)
    held = path.stat().st_size - _HEADER.size
    if held not in (count * size, count * (size + _TAG_BYTES)):
        raise InputError(
            f"is cut short or damaged: its header declares {count} frames of {size:,} bytes, "
            f"but {held:,} bytes follow. Copy it again."
        )
    return Clip(
        format="Ultrasonix RF",
        frame_count=count,
        shape=shape,
        dtype=dtype,
        frames=lambda: file_frames(path, _HEADER.size, count, shape, dtype, gap=held // count - size),
        times=np.arange(count) / rate_hz if rate_hz > 0 else None,
        why_no_times="has no frame rate in its header",
        stream="rf",
        samples="real",
        details={"transmit_mhz": transmit_hz / 1e6, "sampling_mhz": sampling_hz / 1e6},
    )
