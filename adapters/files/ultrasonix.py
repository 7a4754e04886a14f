"""Reads Ultrasonix `.rf` and `.b8`: a header of 19 integers, then frames of int16 RF or of grey levels."""

import struct
from pathlib import Path

import numpy as np

from sonograde.adapters.files.clip import Clip, check_size
from sonograde.adapters.files.raster import file_frames
from sonograde.models.errors import InputError
from sonograde.streamer.settings import ReadingSettings

_HEADER = struct.Struct("<5i32x6i")  # The eight integers that are skipped are the corners of the fan.
_RF, _PICTURES = (16, 16), (4, 8)
"""The types that are read, each with the bits of its samples."""
_TAG_BYTES = 4  # Software before version 6.0 puts a frame number before each frame.


def read_clip(path: Path, settings: ReadingSettings) -> Clip:
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise InputError(f"is cut short: an Ultrasonix header alone has {_HEADER.size} bytes. Copy it again.")
    kind, count, width, height, bits, _, transmit_hz, sampling_hz, rate_hz, _, _ = _HEADER.unpack(header)
    if (kind, bits) not in (_RF, _PICTURES):
        raise InputError(
            f"is neither Ultrasonix RF nor B-mode: its header says type {kind} with {bits} bits, where .rf "
            "is type 16 with 16 bits and .b8 is type 4 with 8. Export one of those."
        )
    is_rf = (kind, bits) == _RF
    shape, dtype = ((width, height), np.dtype("<i2")) if is_rf else ((height, width), np.dtype("u1"))
    size = check_size(count, shape, dtype)
    held = path.stat().st_size - _HEADER.size
    if held not in (count * size, count * (size + _TAG_BYTES)):
        raise InputError(
            f"is cut short or damaged: its header declares {count} frames of {size:,} bytes, "
            f"but {held:,} bytes follow. Copy it again."
        )
    return Clip(
        format="Ultrasonix RF" if is_rf else "Ultrasonix B-mode",
        frame_count=count,
        shape=shape,
        dtype=dtype,
        frames=lambda: file_frames(path, _HEADER.size, count, shape, dtype, gap=held // count - size),
        times=np.arange(count) / rate_hz if rate_hz > 0 else None,
        why_no_times="has no frame rate in its header",
        stream="rf" if is_rf else "dce",
        samples="real" if is_rf else None,
        details={"transmit_mhz": transmit_hz / 1e6, "sampling_mhz": sampling_hz / 1e6},
    )
