"""Reads NRRD: `.nrrd`, or an `.nhdr` header beside its data. PLUS and Slicer write sequences so.

pynrrd parses the header, and `raster` streams the samples. `nrrd.read` would open whatever path the header
names, and it loads the whole array: on a gzipped cine of 31 MB it took 72 MB of memory where streaming
takes 1 MB, and twice the CPU time.
"""

import io
import math
import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import nrrd
import numpy as np

from sonograde.adapters.files.clip import Clip, Frames, check_size, checked_times, whole_frame_panel
from sonograde.adapters.files.plus import header_lines, with_sequence_fields
from sonograde.adapters.files.raster import Compression, check_length, detached_data_file, file_frames
from sonograde.models.arrays import Array, Floats
from sonograde.models.errors import InputError
from sonograde.streamer.settings import ReadingSettings

_COMPRESSIONS: dict[str, Compression] = {"raw": "raw", "gz": "zlib", "gzip": "zlib"}
_MM_PER_UNIT = {"um": 1e-3, "cm": 10, "m": 1e3}
_MAX_LINE_CHARS = 4096
"""Longer lines are skipped. Only a sequence's index comes near this, and pynrrd is slow on quoted lists."""
_INDEX_VALUES = re.compile(r"axis \d index values:=")
_SPATIAL_KINDS = ("domain", "space", "???", "none")


def read_clip(path: Path, settings: ReadingSettings) -> Clip:
    header, offset = read_header(path)
    frame_axis, picture_axes = _frame_layout(header)
    sizes = [int(size) for size in header["sizes"]]
    count = 1 if frame_axis is None else sizes[frame_axis]
    shape = tuple(sizes[axis] for axis in picture_axes)
    frames_fastest = frame_axis is not None and frame_axis < picture_axes[1] and count > 1
    dtype, compression = _sample_type(header), _COMPRESSIONS.get(header.get("encoding", ""))
    if dtype is None or compression is None:
        raise InputError("must hold plain numbers, with `encoding` raw or gzip. Save it again so.")
    needed = count * check_size(count, shape, dtype, loaded_whole=frames_fastest)

    if any(header.get(key) for key in ("line skip", "lineskip", "byte skip", "byteskip")):
        raise InputError(
            "has a `line skip` or `byte skip`, which Sonograde does not follow. Save it without."
        )
    data_file = path
    if name := header.get("data file") or header.get("datafile"):
        data_file, offset = detached_data_file(path, name), 0
    check_length(data_file, offset, needed, compression)

    def frames() -> Frames:
        if not frames_fastest:
            yield from file_frames(data_file, offset, count, shape, dtype, compression)
            return
        rows = file_frames(data_file, offset, shape[0], (shape[1], count, *shape[2:]), dtype, compression)
        whole = np.empty((count, *shape), dtype)
        for number, row in enumerate(rows):
            whole[:, number] = row.swapaxes(0, 1)
        yield from whole

    spacings_mm = dict(enumerate(_spacings_mm(header)))
    down_mm, across_mm = (spacings_mm.get(axis, 0) for axis in picture_axes[:2])
    clip = Clip(
        format="NRRD",
        frame_count=count,
        shape=shape,
        dtype=dtype,
        frames=frames,
        data_file=data_file,
        panels=whole_frame_panel(shape, across_mm, down_mm),
    )
    clip = with_sequence_fields(clip, header)
    if clip.times is None and f"axis {frame_axis} index values" in header:
        return replace(
            clip,
            times=_index_times(header, frame_axis or 0, count),
            why_no_times="is indexed by frame numbers or text, and not by time",
        )
    return clip


def _index_times(header: dict[str, Any], axis: int, count: int) -> Floats | None:
    """The times in seconds of a Slicer sequence, or None if its index is something else."""
    label, unit = (dict(enumerate(header.get(key, ()))).get(axis) for key in ("labels", "units"))
    if header.get(f"axis {axis} index type") == "text" or (label or "time").lower() != "time":
        return None
    values = np.array([float(unquote(word)) for word in header[f"axis {axis} index values"].split()])
    times = checked_times(values, count, f"axis {axis} index values")
    # Slicer calls the index "time" unless it is told otherwise, and numbers the frames of a bare volume.
    return None if (np.diff(times) == 1).all() else times / (1000 if unit == "ms" else 1)


def read_header(path: Path) -> tuple[dict[str, Any], int]:
    """The header's fields as pynrrd gives them, and the offset of the data that follows them."""
    with path.open("rb") as file:
        if not file.peek(4).startswith(b"NRRD"):
            raise InputError("is no NRRD file: it does not begin with NRRD.")
        # pynrrd refuses two things that other NRRD readers accept: a key that is repeated, of which the
        # last counts, and spaces inside the vectors of a matrix.
        lines = {
            line.partition(":")[0]: line.replace(", ", ",") if line.endswith((")", "none")) else line
            for line in takewhile(bool, header_lines(file))
            if len(line) <= _MAX_LINE_CHARS or _INDEX_VALUES.match(line)
        }
        return nrrd.read_header(lines.values()), file.tell()


def _sample_type(header: dict[str, Any]) -> np.dtype[Any] | None:
    """The type of the samples, or None if they are not numbers. pynrrd tells it by reading an empty array."""
    empty = {"dimension": 1, "sizes": np.array([0]), "encoding": "raw"}
    stated = {"type": header.get("type"), "endian": header.get("endian", "little")}
    try:
        no_samples: Array = nrrd.read_data(empty | stated, io.BytesIO())
    except (KeyError, ValueError, nrrd.NRRDError):
        return None
    return no_samples.dtype


def _frame_layout(header: dict[str, Any]) -> tuple[int | None, tuple[int, ...]]:
    """The header's axis that counts the frames, if any, and those of the rows, the columns and any colours.

    NRRD lists the fastest axis first: colours, columns, rows and frames. Slicer has a third spatial axis of
    length 1, and its older versions put the frames before the columns.
    """
    sizes = [int(size) for size in header.get("sizes", ())]
    likely_kind = "domain" if len(sizes) < 4 or sizes[0] > 4 else "vector"
    kinds = [kind.lower() for kind in header.get("kinds") or [likely_kind, "domain"]]
    axes = list(range(len(sizes)))
    colours: list[int] = []
    frames: list[int] = []
    for axis, kind in enumerate(kinds[: min(2, len(sizes) - 2)]):
        if kind in _SPATIAL_KINDS:
            break
        listed = kind in ("list", "time") and sizes[axis] not in (1, 3)
        if listed and "Segment0_Layer" in header:
            raise InputError(
                "holds segments that overlap. Let each pixel have one segment, and save it again."
            )
        (frames if listed or f"axis {axis} index values" in header else colours).append(axes.pop(0))
    if len(axes) + len(frames) == 4:  # Each frame is stored as a volume, which must have only one slice.
        axes = [axis for axis in axes if axis != max((at for at in axes[:3] if sizes[at] == 1), default=None)]
    frames += axes[2:]
    if len(axes) < 2 or len(frames) > 1 or len(colours) > 1:
        raise InputError("is no sequence of 2D frames: `sizes` must give columns, rows and frames.")
    return frames[0] if frames else None, (axes[1], axes[0], *colours)


def _spacings_mm(header: dict[str, Any]) -> list[float]:
    """The spacing along each of the header's axes, or NaN for an axis that has none."""
    units = header.get("space units") or header.get("units", ())
    mm_per_unit = next((mm for unit, mm in _MM_PER_UNIT.items() if unit in units), 1)
    if "space directions" not in header:
        return [float(spacing) * mm_per_unit for spacing in header.get("spacings", ())]
    directions = header["space directions"]
    return [math.nan if each is None else math.hypot(*each) * mm_per_unit for each in directions]
