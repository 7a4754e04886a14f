"""Reads Clarius `.raw`: a header of five integers, then each frame after its time in nanoseconds."""

import struct
from pathlib import Path

import numpy as np

from sonograde.adapters.files.clip import Clip, check_size
from sonograde.adapters.files.raster import file_frames
from sonograde.models.errors import InputError
from sonograde.streamer.events import Layout

_HEADER = struct.Struct("<5I")
_TIMESTAMP = struct.Struct("<Q")
_LAYOUTS: dict[int, Layout] = {2: "real", 4: "iq_interleaved"}
"""The layout for each sample size in bytes. The file's name is not used, since it may say otherwise."""


def read_clip(path: Path) -> Clip:
    for suffix in (".mhd", ".igs.mhd", ".nhdr"):
        if (header := path.with_name(path.stem + suffix)).is_file():
            raise InputError(f"is only the data of {header.name}. Open that file instead.")
    with path.open("rb") as file:
        _, count, lines, samples, sample_bytes = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        if sample_bytes == 1:
            raise InputError(
                "holds Clarius's envelope data, which is neither RF nor I/Q. Export one of those."
            )
        if sample_bytes not in _LAYOUTS:
            raise InputError("is no Clarius file of RF or I/Q. If it came as .tar or .lzo, unpack it first.")
        shape, dtype = (lines, samples * sample_bytes // 2), np.dtype("<i2")
        step = _TIMESTAMP.size + check_size(count, shape, dtype)
        if (held := path.stat().st_size - _HEADER.size) != count * step:
            raise InputError(
                f"is cut short or damaged: its header declares {count} frames of {step:,} bytes, "
                f"but {held:,} bytes follow. Copy it again."
            )
        times = np.empty(count)
        for number in range(count):
            file.seek(_HEADER.size + number * step)
            times[number] = _TIMESTAMP.unpack(file.read(_TIMESTAMP.size))[0] / 1e9
    return Clip(
        format="Clarius raw",
        frame_count=count,
        shape=shape,
        dtype=dtype,
        frames=lambda: file_frames(path, _HEADER.size, count, shape, dtype, gap=_TIMESTAMP.size),
        times=times,
        stream="rf",
        samples=_LAYOUTS[sample_bytes],
    )
