"""A DICOM file's frames, one at a time, as grey levels or RGB from 0 to 255."""

import io
import struct
import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, JpegImagePlugin
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import as_pixel_options

from sonograde.adapters.files.clip import MAX_FRAMES, BadFrame, Frames
from sonograde.adapters.files.raster import check_length, file_frames
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_MESSAGE_BYTES

_GREY = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR")
_COLOUR = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")
_MAX_PADDING = 8
_DISCRETE, _LINEAR = 0, 1
_ITEM = struct.Struct("<4sI")
_ITEM_TAG, _END_TAG = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_FRAME_STARTS = (b"\xff\xd8", b"\xff\x4f")  # JPEG, JPEG 2000

Span = tuple[int, int]
"""A fragment's offset and length."""


def open_pixels(path: Path, offset: int, header: Dataset, count: int) -> Callable[[], Frames]:
    """Check the Pixel Data element at `offset` against the header, and return the way to its frames."""
    syntax = header.file_meta.TransferSyntaxUID
    if header.PhotometricInterpretation not in {1: _GREY, 3: _COLOUR}.get(header.SamplesPerPixel, ()):
        raise InputError(
            "has a colour model other than grey, palette, RGB or YBR_FULL. Export it as one of those."
        )
    if not syntax.is_transfer_syntax or syntax in uid.MPEGTransferSyntaxes:
        raise InputError(
            "is packed as video or in a maker's own way. Export it uncompressed, or as JPEG or RLE."
        )
    start = offset + (8 if syntax.is_implicit_VR else 12)
    levels = _level_reader(header)
    if not syntax.is_encapsulated:
        return _native_frames(path, start, header, count, levels)

    decode = _decoder(header)
    with path.open("rb") as file:
        frames = _group(file, _fragments(file, start), count)

    def read() -> Frames:
        with path.open("rb") as file:
            for spans in frames:
                data = b"".join(_read(file, span) for span in spans)
                try:
                    yield levels(decode(data))
                except (OSError, ValueError, SyntaxError, RuntimeError, struct.error):
                    yield BadFrame("malformed", "a compressed frame is damaged")

    return read


def _native_frames(
    path: Path, start: int, header: Dataset, count: int, levels: Callable[[Array], Array]
) -> Callable[[], Frames]:
    rows, columns, colours = header.Rows, header.Columns, header.SamplesPerPixel
    order = "<" if header.file_meta.TransferSyntaxUID.is_little_endian else ">"
    dtype = np.dtype(f"{order}u{header.BitsAllocated // 8}")
    halved = header.PhotometricInterpretation == "YBR_FULL_422"  # two pixels are Y, Y, Cb, Cr
    size = rows * columns * (2 if halved else colours)
    check_length(path, start, count * size * dtype.itemsize, "raw")
    with path.open("rb") as file:
        declared = int(np.frombuffer(_read(file, (start - 4, 4)), f"{order}u4")[0])
    if not 0 <= declared - count * size * dtype.itemsize <= _MAX_PADDING:
        raise InputError(f"contradicts itself: its pixel data is not {count} frames of {columns} × {rows}.")

    def arrange(flat: Array) -> Array:
        if halved:
            return flat.reshape(-1, 4)[:, :2].reshape(rows, columns)
        if header.get("PlanarConfiguration"):
            return flat.reshape(colours, rows, columns).transpose(1, 2, 0)
        return flat.reshape(rows, columns, colours)

    return lambda: (levels(arrange(flat)) for flat in file_frames(path, start, count, (size,), dtype))


def _level_reader(header: Dataset) -> Callable[[Array], Array]:
    """From stored values, (rows, columns) or (rows, columns, samples), to levels from 0 to 255."""
    model, bits = header.PhotometricInterpretation, header.get("BitsStored") or header.BitsAllocated
    stored = np.arange(1 << header.BitsAllocated, dtype=f"u{header.BitsAllocated // 8}")
    table: Array | None = None
    if model == "PALETTE COLOR":
        _check_segments(header)
        colours = apply_color_lut(stored, header)
        table = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    elif header.BitsAllocated > 8 or bits != 8 or model == "MONOCHROME1" or header.get("PixelRepresentation"):
        top = (1 << min(bits, header.BitsAllocated)) - 1
        values = stored & top ^ ((top + 1) // 2 if header.get("PixelRepresentation") else 0)
        table = ((top - values if model == "MONOCHROME1" else values) * (255 / top)).astype(np.float32)
        table = table.astype(np.uint8) if top == 255 else table

    def levels(frame: Array) -> Array:
        if frame.ndim == 3 and (frame.shape[2] == 1 or model.startswith("YBR_FULL")):
            frame = frame[..., 0]  # Y is the grey level
        return frame if table is None else table.take(frame, axis=0)

    return levels


def _check_segments(header: Dataset) -> None:
    """A segmented palette is a list of runs, which pydicom expands without a limit."""
    order = "<" if header.file_meta.TransferSyntaxUID.is_little_endian else ">"
    for colour in ("Red", "Green", "Blue"):
        data = header.get(f"Segmented{colour}PaletteColorLookupTableData") or b""
        words = np.frombuffer(data, f"{order}u{header.RedPaletteColorLookupTableDescriptor[2] // 8}").tolist()
        position = entries = 0
        while position + 1 < len(words):
            kind, length = words[position : position + 2]
            position, entries = position + 2 + (length if kind == _DISCRETE else 1), entries + length
            if kind not in (_DISCRETE, _LINEAR) or entries > 1 << 16:
                raise InputError("has a palette that is too large, or refers to itself. Export it as RGB.")


def _decoder(header: Dataset) -> Callable[[bytes], Array]:
    syntax, size = header.file_meta.TransferSyntaxUID, (header.Columns, header.Rows)
    if syntax == uid.RLELossless:
        return lambda data: _unpack_rle(data, size, header.SamplesPerPixel, header.BitsAllocated // 8)
    if syntax == uid.JPEGBaseline8Bit and header.PhotometricInterpretation != "RGB":
        return lambda data: _jpeg_luma(data, size)
    decoder = get_decoder(syntax)
    if not decoder.is_available:
        raise InputError(
            f"is compressed as {syntax.name}, which needs a decoder: pip install python-gdcm. "
            "Or export it uncompressed, or as JPEG or RLE."
        )
    options = as_pixel_options(header, number_of_frames=1)

    def decode(data: bytes) -> Array:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            frame = decoder.as_array(
                encapsulate([data]), raw=header.PhotometricInterpretation != "RGB", **options
            )[0]
        return frame.view(f"u{frame.itemsize}")

    return decode


def _jpeg_luma(data: bytes, size: tuple[int, int]) -> Array:
    picture = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    if picture.size != size:
        raise ValueError("the frame's size is not the cine's")
    picture.draft("L", None)  # leaves the chroma undecoded
    return np.asarray(picture)


def _unpack_rle(data: bytes, size: tuple[int, int], colours: int, sample_bytes: int) -> Array:
    """A segment is a byte of one colour, most significant first. Pillow unpacks it faster than pydicom."""
    segments, *starts = struct.unpack_from("<16I", data)
    if segments != colours * sample_bytes:
        raise ValueError("the frame's segments are not the cine's")
    planes = [
        np.asarray(Image.frombytes("L", (size[0] * size[1], 1), data[start:end], "packbits", "L"))
        for start, end in pairwise([*starts[:segments], len(data)])
    ]
    return np.stack(planes, axis=-1).view(f">u{sample_bytes}").reshape(size[1], size[0], colours)


def _fragments(file: IO[bytes], position: int) -> list[Span]:
    """Every item of the pixel data. The first is the table of offsets."""
    spans: list[Span] = []
    while len(head := _read(file, (position, _ITEM.size))) == _ITEM.size:
        tag, length = _ITEM.unpack(head)
        if tag == _END_TAG:
            return spans
        if tag != _ITEM_TAG or length > MAX_MESSAGE_BYTES or len(spans) > MAX_FRAMES:
            raise InputError("is damaged: the list of its compressed frames is broken. Export it again.")
        spans.append((position + _ITEM.size, length))
        position += _ITEM.size + length
    raise InputError("is cut short: its compressed frames break off. Copy it again.")


def _group(file: IO[bytes], spans: list[Span], count: int) -> list[list[Span]]:
    """The fragments of each frame."""
    table, *parts = spans
    if len(parts) == count:
        return [[part] for part in parts]
    offsets = set(np.frombuffer(_read(file, table), "<u4").tolist())
    frames: list[list[Span]] = []
    for part in parts:
        if not frames or (
            part[0] - parts[0][0] in offsets if offsets else _read(file, (part[0], 2)) in _FRAME_STARTS
        ):
            frames.append([])
        frames[-1].append(part)
    if len(frames) != count:
        raise InputError(
            f"contradicts itself: it declares {count} frames and holds {len(frames)}. Export it again."
        )
    if any(sum(length for _, length in frame) > MAX_MESSAGE_BYTES for frame in frames):
        raise InputError(
            f"has a compressed frame that is too large: the limit is {MAX_MESSAGE_BYTES >> 20} MiB."
        )
    return frames


def _read(file: IO[bytes], span: Span) -> bytes:
    file.seek(span[0])
    return file.read(span[1])
