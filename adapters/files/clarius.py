"""Reads Clarius `.raw`, alone or packed as `.lzo` or in a `.tar`, with the `.yml` that describes it.

A `.raw` file is a header of five integers, then each frame after its time in nanoseconds. The `.yml` is often
not valid YAML, so its few fields are found by their names.
"""

import io
import math
import re
import struct
import tarfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import IO

import numpy as np

from sonograde.adapters.files.clip import Clip, Frames, check_size
from sonograde.adapters.files.raster import ByteStream, read_frames, skip
from sonograde.models.errors import InputError
from sonograde.streamer.events import Layout
from sonograde.streamer.limits import MAX_METADATA_BYTES
from sonograde.streamer.settings import Convex, Geometry, Linear, ReadingSettings

_HEADER = struct.Struct("<5I")
_TIMESTAMP = struct.Struct("<Q")
_LAYOUTS: dict[int, Layout] = {2: "real", 4: "iq_interleaved"}
"""The layout for each sample size in bytes. The file's name is not used, since it may say otherwise."""
_DATA_SUFFIX = re.compile(r"(\.raw)?(\.lzo)?$", re.IGNORECASE)
_LINE = re.compile(r"rx element: *([\d.]+),[^\n]{0,80}?angle: *(-?[\d.]+)")
_MAX_MEMBERS = 1000
_DEPTH_MM_PER_US = 0.77
"""Half the speed of sound in tissue, since an echo goes there and back."""
_MIN_DOPPLER_FIRINGS = 4
"""Colour and power Doppler fire each line at least this often in a row, and an image does not."""

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


def read_clip(path: Path, settings: ReadingSettings) -> Clip:
    if path.name.lower().endswith((".tar", ".tar.gz", ".tgz")):
        return _read_package(path, settings.variable)
    for suffix in (".mhd", ".igs.mhd", ".nhdr"):
        if (header := path.with_name(path.stem + suffix)).is_file():
            raise InputError(f"is only the data of {header.name}. Open that file instead.")
    clip = _read_raw(lambda: path.open("rb"), path.stat().st_size)
    if not (description := path.with_name(_description_name(path.name))).is_file():
        return clip
    with description.open("rb") as file:
        return _described(clip, file)


def _description_name(data_name: str) -> str:
    return _DATA_SUFFIX.sub("", data_name) + ".yml"


def _read_package(path: Path, wanted: str | None) -> Clip:
    """Read a download's RF, or else its I/Q. Members are streamed, and never written to the disk."""

    @contextmanager
    def open_member(member: tarfile.TarInfo) -> Iterator[IO[bytes]]:
        with tarfile.open(path) as archive:
            yield archive.extractfile(member) or io.BytesIO()

    with tarfile.open(path) as archive:
        members = {
            Path(each.name).name: each
            for each in islice(archive, _MAX_MEMBERS)
            if each.isreg() and not each.issparse()
        }
    names = [name for name in members if name.lower().endswith((".raw", ".lzo")) and name[0] != "."]
    names = [name for name in names if "_env." not in name and f"{name}.lzo" not in names]
    chosen = [name for name in names if (wanted or "_rf.") in name] or ([] if wanted else names)
    if not names:
        raise InputError("holds neither RF nor I/Q from a Clarius scanner. Capture one of those.")
    if len(chosen) != 1:
        raise InputError(
            f"holds the scans {', '.join(map(repr, names[:8]))}. "
            "Name one as `variable` in [rf] in the site file."
        )
    clip = _read_raw(partial(open_member, members[chosen[0]]), members[chosen[0]].size)
    if (description := members.get(_description_name(chosen[0]))) is None:
        return clip
    with open_member(description) as file:
        return _described(clip, file)


def _unpacked(file: IO[bytes]) -> ByteStream:
    is_packed = file.read(4) == b"\x89LZO"
    file.seek(0)
    if not is_packed:
        return file
    from sonograde.adapters.files.lzop import LzopReader

    return LzopReader(file)


def _read_raw(open_file: Opener, file_bytes: int) -> Clip:
    with open_file() as file:
        stream = _unpacked(file)
        _, count, lines, samples, sample_bytes = _HEADER.unpack(stream.read(_HEADER.size).ljust(_HEADER.size))
        if sample_bytes == 1:
            raise InputError(
                "holds Clarius's envelope data, which is neither RF nor I/Q. Export one of those."
            )
        if sample_bytes not in _LAYOUTS:
            raise InputError("is no Clarius file of RF or I/Q.")
        shape, dtype = (lines, samples * sample_bytes // 2), np.dtype("<i2")
        size = check_size(count, shape, dtype)
        mismatch = InputError(
            f"is cut short or damaged: its header declares {count} frames of {size:,} bytes, which is not "
            "what follows. Copy it again."
        )
        if stream is file and file_bytes != _HEADER.size + count * (_TIMESTAMP.size + size):
            raise mismatch
        times = np.empty(count)
        for number in range(count):
            if len(stamp := stream.read(_TIMESTAMP.size)) < _TIMESTAMP.size:
                raise mismatch
            times[number] = _TIMESTAMP.unpack(stamp)[0] / 1e9
            if stream is file:
                file.seek(size, io.SEEK_CUR)
            else:
                skip(stream, size)
        if stream.read(1):
            raise mismatch

    def frames() -> Frames:
        with open_file() as file:
            stream = _unpacked(file)
            stream.read(_HEADER.size)
            yield from read_frames(stream, count, shape, dtype, gap=_TIMESTAMP.size)

    return Clip(
        format="Clarius raw",
        frame_count=count,
        shape=shape,
        dtype=dtype,
        frames=frames,
        times=times,
        stream="rf",
        samples=_LAYOUTS[sample_bytes],
    )


def _described(clip: Clip, description: IO[bytes]) -> Clip:
    """Add what a `.yml` says of the depth and the lines. Only some give the probe's pitch and radius."""
    text = description.read(MAX_METADATA_BYTES).decode("latin-1")

    def number(name: str) -> float | None:
        match = re.search(rf"\b{name}: *(\d{{1,9}}(\.\d+)?)", text)
        return float(match[1]) if match else None

    lines = [(float(element), float(angle)) for element, angle in _LINE.findall(text)]
    samples = clip.shape[1] // (1 if clip.samples == "real" else 2)
    firings = [len(list(run)) for _, run in groupby(lines)]
    if clip.samples != "real" and firings and min(firings) >= _MIN_DOPPLER_FIRINGS:
        raise InputError(
            f"holds Doppler I/Q, with each line fired {min(firings)} times, which is no image. "
            "Capture RF, or I/Q with colour and power Doppler turned off."
        )
    if number("samples per line") not in (None, samples) or number("number of lines") not in (
        None,
        clip.shape[0],
    ):
        raise InputError("has frames of another size than its .yml describes. Give it its own .yml, or none.")
    sampling_mhz, delay = number("sampling rate"), number("delay samples") or 0
    if not sampling_mhz:
        return clip
    near_mm, far_mm = (
        round(each * _DEPTH_MM_PER_US / sampling_mhz, 3) for each in (delay, delay + samples - 1)
    )
    pitch, radius_mm = number("pitch"), number("radius")
    geometry = None
    if pitch and radius_mm is not None and len(lines) == clip.shape[0] and not any(each[1] for each in lines):
        pitch_mm = pitch / 1000 if pitch > 10 else pitch  # No probe's is over 10 mm, or under 10 µm.
        geometry = _geometry((near_mm, far_mm), (lines[-1][0] - lines[0][0]) * pitch_mm, radius_mm)
    return replace(
        clip, depth_mm=(near_mm, far_mm), geometry=geometry, details={"sampling_mhz": sampling_mhz}
    )


def _geometry(depth_mm: tuple[float, float], width_mm: float, radius_mm: float) -> Geometry | None:
    """The geometry of unsteered lines that span `width_mm` of the probe's face, centred on its axis."""
    if width_mm <= 0:
        return None
    if not radius_mm:
        return Linear(width_mm=width_mm, depth_mm=depth_mm)
    half_deg = math.degrees(width_mm / radius_mm) / 2
    return Convex(
        radius_mm=(radius_mm + depth_mm[0], radius_mm + depth_mm[1]), angle_deg=(-half_deg, half_deg)
    )
