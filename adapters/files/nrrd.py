"""Reads NRRD: `.nrrd`, or an `.nhdr` header beside its data. PLUS writes its sequences so.

pynrrd parses the header, and `raster` streams the samples. `nrrd.read` would open whatever path the header
names, and it loads the whole array: on a gzipped cine of 31 MB it took 72 MB of memory where streaming
takes 1 MB, and twice the CPU time.
"""

import io
import math
from itertools import takewhile
from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from sonograde.adapters.files.clip import Clip, check_size, whole_frame_panel
from sonograde.adapters.files.plus import header_lines, with_sequence_fields
from sonograde.adapters.files.raster import Compression, check_length, detached_data_file, file_frames
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError

_COMPRESSIONS: dict[str, Compression] = {"raw": "raw", "gz": "zlib", "gzip": "zlib"}
_MM_PER_UNIT = {"um": 1e-3, "cm": 10, "m": 1e3}
_MAX_LINE_CHARS = 4096
"""Longer lines are skipped. No field that we use comes near this, and pynrrd is slow on long quoted lists."""


def read_clip(path: Path) -> Clip:
    header, offset = read_header(path)
    count, shape, column_axis = _frame_layout(header)
    dtype, compression = _sample_type(header), _COMPRESSIONS.get(header.get("encoding", ""))
    if dtype is None or compression is None:
        raise InputError("must hold plain numbers, with `encoding` raw or gzip. Save it again so.")
    needed = count * check_size(count, shape, dtype)

    if any(header.get(key) for key in ("line skip", "lineskip", "byte skip", "byteskip")):
        raise InputError(
            "has a `line skip` or `byte skip`, which Sonograde does not follow. Save it without."
        )
    data_file = path
    if name := header.get("data file") or header.get("datafile"):
        data_file, offset = detached_data_file(path, name), 0
    check_length(data_file, offset, needed, compression)

    across_mm, down_mm, *_ = *_spacings_mm(header)[column_axis:], 0, 0
    clip = Clip(
        format="NRRD",
        frame_count=count,
        shape=shape,
        dtype=dtype,
        frames=lambda: file_frames(data_file, offset, count, shape, dtype, compression),
        data_file=data_file,
        panels=whole_frame_panel(shape, across_mm, down_mm),
    )
    return with_sequence_fields(clip, header)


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
            if len(line) <= _MAX_LINE_CHARS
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


def _frame_layout(header: dict[str, Any]) -> tuple[int, tuple[int, ...], int]:
    """The number of frames, their shape, and the index of the header's axis that counts the columns.

    NRRD lists the fastest axis first: colour channels if there are any, then columns, rows and frames.
    """
    sizes, kinds = [int(size) for size in header.get("sizes", ())], header.get("kinds")
    likely_kind = "domain" if len(sizes) < 4 or sizes[0] > 4 else "vector"
    first_kind = kinds[0].lower() if kinds else likely_kind
    if first_kind in ("list", "time") and sizes[:1] not in ([1], [3]):
        raise InputError(
            "has its frames as the fastest axis, as Slicer's .seq.nrrd does. "
            "Save it as a sequence metafile (.mha), or with the frames last."
        )
    channels = sizes.pop(0) if sizes and first_kind not in ("domain", "space", "???", "none") else None
    if len(sizes) == 4 and sizes[2] == 1:  # Each frame is stored as a volume of one slice.
        del sizes[2]
    if len(sizes) not in (2, 3):
        raise InputError("is no sequence of 2D frames: `sizes` must give columns, rows and frames.")
    columns, rows, count = (*sizes, 1)[:3]
    return (count, (rows, columns), 0) if channels is None else (count, (rows, columns, channels), 1)


def _spacings_mm(header: dict[str, Any]) -> list[float]:
    """The spacing along each of the header's axes, or NaN for an axis that has none."""
    units = header.get("space units") or header.get("units", ())
    mm_per_unit = next((mm for unit, mm in _MM_PER_UNIT.items() if unit in units), 1)
    if "space directions" not in header:
        return [float(spacing) * mm_per_unit for spacing in header.get("spacings", ())]
    directions = header["space directions"]
    return [math.nan if each is None else math.hypot(*each) * mm_per_unit for each in directions]
