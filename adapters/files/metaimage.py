"""Reads MetaImage: `.mha`, or an `.mhd` header beside its data. PLUS writes its sequences so.

The header is plain `key = value` lines, which are parsed here, and `raster` streams the samples. The format's
library is ITK. SimpleITK 2.6 took 250 MB on disk and 100 MB of memory to import, and loaded a cine whole. On
a compressed file without `CompressedDataSize` it failed to inflate the samples, and raised no error.
"""

from pathlib import Path

import numpy as np

from sonograde.adapters.files.clip import Clip, check_size, whole_frame_panel
from sonograde.adapters.files.plus import header_lines, with_sequence_fields
from sonograde.adapters.files.raster import Compression, check_length, detached_data_file, file_frames
from sonograde.models.errors import InputError
from sonograde.streamer.settings import ReadingSettings

_TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}


def read_clip(path: Path, settings: ReadingSettings) -> Clip:
    fields, offset = _read_header(path)
    count, shape = _sizes(fields)
    code = _TYPES.get(fields.get("ElementType", "").removesuffix("_ARRAY"))
    if code is None or not _is_true(fields.get("BinaryData", "True")):
        raise InputError(
            "does not hold binary samples of a known `ElementType`, such as MET_UCHAR or MET_SHORT."
        )
    big_endian = _is_true(fields.get("BinaryDataByteOrderMSB") or fields.get("ElementByteOrderMSB", ""))
    dtype = np.dtype(code).newbyteorder(">" if big_endian else "<")
    needed = count * check_size(count, shape, dtype)

    compression: Compression = "zlib" if _is_true(fields.get("CompressedData", "")) else "raw"
    data = path
    if fields["ElementDataFile"].upper() != "LOCAL":
        data, offset = detached_data_file(path, fields["ElementDataFile"]), int(fields.get("HeaderSize", 0))
        if offset < 0:  # This means that the samples are the file's last bytes.
            offset = max(data.stat().st_size - needed, 0)
    check_length(data, offset, needed, compression)

    spacing = [float(word) for word in fields.get("ElementSpacing", "1 1").split()]
    clip = Clip(
        format="MetaImage",
        frame_count=count,
        shape=shape,
        dtype=dtype,
        frames=lambda: file_frames(data, offset, count, shape, dtype, compression),
        data_file=data,
        panels=whole_frame_panel(shape, spacing[0], spacing[1]),
    )
    return with_sequence_fields(clip, fields)


def _read_header(path: Path) -> tuple[dict[str, str], int]:
    """The header's fields, and the offset of the data that follows them."""
    fields = {}
    with path.open("rb") as file:
        for line in header_lines(file):
            key, equals, value = line.partition("=")
            if line.strip() and not equals:
                break
            fields[key.strip()] = value.strip()
            if "ElementDataFile" in fields:
                return fields, file.tell()
    raise InputError("is no MetaImage file, or is cut short: its header does not reach `ElementDataFile`.")


def _sizes(fields: dict[str, str]) -> tuple[int, tuple[int, ...]]:
    """The count and the shape of the frames. `DimSize` lists the fastest axis first."""
    words = fields.get("DimSize", "").split()
    if len(words) == 4 and words[2] == "1":  # Each frame is stored as a volume of one slice.
        del words[2]
    if len(words) not in (2, 3) or not all(word.isdecimal() for word in words):
        raise InputError("is no sequence of 2D frames: `DimSize` must give columns, rows and frames.")
    columns, rows, count = (*map(int, words), 1)[:3]
    channels = int(fields.get("ElementNumberOfChannels", 1))
    return count, (rows, columns) if channels == 1 else (rows, columns, channels)


def _is_true(text: str) -> bool:
    return text[:1] in ("T", "t", "1")
