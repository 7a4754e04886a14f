"""Decodes a DICOM file's frames one at a time, to grey levels or RGB from 0 to 255.

pydicom finds the frames and decodes them. Its decoders are called directly and not through `iter_pixels`,
which stops for good at the first damaged frame. Four encodings take another way, for reasons that were
measured with pydicom 3.0 on frames of 480 × 640:
- RLE goes to Pillow's PackBits decoder. pydicom took 6 times the CPU time.
- Baseline JPEG goes to Pillow, which can decode the luma alone. pydicom took 2.2 times as long in colour.
- Uncompressed 8-bit grey needs no decoding, and is streamed by `raster`. pydicom took 1.25 times as long.
- Uncompressed YBR_FULL_422 is streamed too. pydicom's iterator fails on its second frame.
"""

import io
import struct
import warnings
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, JpegImagePlugin
from pydicom import Dataset, encaps, uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import as_pixel_options

from sonograde.adapters.files.clip import MAX_FRAMES, BadFrame, Frames
from sonograde.adapters.files.raster import check_length, file_frames
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_MESSAGE_BYTES

_COLOUR_MODELS = {
    1: ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR"),
    3: ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"),
}
"""The photometric interpretations that are read, by the number of samples in a pixel."""
_MAX_PADDING_BYTES = 8
_MAX_INDEX_BYTES = 12 * MAX_FRAMES
"""The most that is read to list the fragments: 4 bytes of offset table and 8 of item header for each."""
_DISCRETE_SEGMENT, _LINEAR_SEGMENT = 0, 1
"""The kinds of palette segment that are accepted (PS3.3 C.7.9.2). The third kind refers to other segments."""


class LimitedReader(io.BufferedReader):
    """A file that refuses to give more than `allowance` bytes, which each read reduces.

    pydicom reads as much as an element declares, and reads a deflated file whole to inflate it.
    """

    def __init__(self, path: Path, allowance: int) -> None:
        super().__init__(io.FileIO(path))
        self.allowance = allowance

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:
            raise InputError("is deflated as a whole. Export it uncompressed, or as JPEG or RLE.")
        if size > self.allowance:
            raise InputError("is damaged: its header or one of its frames is too large. Export it again.")
        self.allowance -= size
        return super().read(size)


def open_pixels(path: Path, offset: int, header: Dataset, count: int) -> Callable[[], Frames]:
    """Check the Pixel Data element at `offset` against the header. Returns a reader of its frames."""
    syntax = header.file_meta.TransferSyntaxUID
    if header.PhotometricInterpretation not in _COLOUR_MODELS.get(header.SamplesPerPixel, ()):
        raise InputError(
            "has a colour model other than grey, palette, RGB or YBR_FULL. Export it as one of those."
        )
    if not syntax.is_transfer_syntax or syntax in uid.MPEGTransferSyntaxes:
        raise InputError(
            "is packed as video or in a maker's own way. Export it uncompressed, or as JPEG or RLE."
        )
    start = offset + (8 if syntax.is_implicit_VR else 12)  # The element's tag and length come first.
    to_levels = _level_converter(header)
    if not syntax.is_encapsulated:
        _check_uncompressed_length(path, start, header, count)
        return lambda: (to_levels(frame) for frame in _uncompressed_frames(path, start, header, count))

    decode = _frame_decoder(header)
    held = _count_fragments(path, start)
    one_fragment_each = held == count
    if held > count:
        held = sum(1 for _ in _compressed_frames(path, start, count, one_fragment_each))
    if held != count:
        raise InputError(f"contradicts itself: it declares {count} frames and holds {held}. Export it again.")

    def frames() -> Frames:
        for data in _compressed_frames(path, start, count, one_fragment_each):
            try:
                yield to_levels(decode(data))
            except (OSError, ValueError, SyntaxError, RuntimeError, struct.error):
                yield BadFrame("malformed", "a compressed frame is damaged")

    return frames


def _pixel_options(header: Dataset, count: int) -> dict[str, Any]:
    """The header as pydicom's decoders take it, with defaults for attributes that writers leave out."""
    return as_pixel_options(
        header,
        number_of_frames=count,
        pixel_keyword="PixelData",
        bits_stored=min(header.get("BitsStored") or header.BitsAllocated, header.BitsAllocated),
        pixel_representation=header.get("PixelRepresentation") or 0,
        planar_configuration=header.get("PlanarConfiguration") or 0,
    )


def _check_uncompressed_length(path: Path, start: int, header: Dataset, count: int) -> None:
    samples = 2 if header.PhotometricInterpretation == "YBR_FULL_422" else header.SamplesPerPixel
    needed = count * header.Rows * header.Columns * samples * header.BitsAllocated // 8
    check_length(path, start, needed, "raw")
    with path.open("rb") as file:
        file.seek(start - 4)
        little_endian = header.file_meta.TransferSyntaxUID.is_little_endian
        declared = int.from_bytes(file.read(4), "little" if little_endian else "big")
    if not 0 <= declared - needed <= _MAX_PADDING_BYTES:
        raise InputError(
            f"contradicts itself: its pixel data is not {count} frames of {header.Columns} × {header.Rows}."
        )


def _uncompressed_frames(path: Path, start: int, header: Dataset, count: int) -> Iterator[Array]:
    """Each frame's stored values, as unsigned integers. The lookup table deals with sign and unused bits."""
    syntax, shape = header.file_meta.TransferSyntaxUID, (header.Rows, header.Columns)
    dtype = np.dtype(f"u{header.BitsAllocated // 8}").newbyteorder("<" if syntax.is_little_endian else ">")
    if header.PhotometricInterpretation == "YBR_FULL_422":  # Two pixels are stored as Y, Y, Cb, Cr.
        for frame in file_frames(path, start, count, (*shape, 2), dtype):
            yield frame.reshape(-1, 4)[:, :2].reshape(shape)
    elif header.SamplesPerPixel == dtype.itemsize == 1:
        yield from file_frames(path, start, count, shape, dtype)
    else:
        options = _pixel_options(header, count)
        options.update(pixel_representation=0, correct_unused_bits=False)
        with path.open("rb", buffering=0) as file:
            file.seek(start)
            for frame, _ in get_decoder(syntax).iter_array(file, raw=True, view_only=True, **options):
                yield frame


def _count_fragments(path: Path, start: int) -> int:
    """Count the fragments of compressed pixel data, and refuse data that breaks off before its delimiter."""
    with LimitedReader(path, _MAX_INDEX_BYTES) as file:
        file.seek(start)
        encaps.parse_basic_offsets(file)
        count, offsets = encaps.parse_fragments(file)
        if count > MAX_FRAMES:
            raise InputError(f"has over {MAX_FRAMES:,} compressed fragments. Split it into shorter clips.")
        # Reading from the last fragment on stops after the delimiter's tag, which its length must follow.
        file.allowance = MAX_MESSAGE_BYTES
        file.seek(offsets[-1] if offsets else file.tell())
        for _ in encaps.generate_fragments(file):
            pass
        if len(file.read(4)) < 4:
            raise InputError("is cut short: its compressed frames break off. Copy it again.")
    return count


def _compressed_frames(path: Path, start: int, count: int, one_fragment_each: bool) -> Iterator[bytes]:
    """Each frame's compressed bytes. The offset table is used only when it is needed, as it may be wrong."""
    with LimitedReader(path, _MAX_INDEX_BYTES + MAX_MESSAGE_BYTES) as file:
        file.seek(start)
        if one_fragment_each:
            encaps.parse_basic_offsets(file)
            frames = encaps.generate_fragments(file)
        else:
            frames = encaps.generate_frames(file, number_of_frames=count)
        for data in frames:
            file.allowance = MAX_MESSAGE_BYTES
            yield data


def _frame_decoder(header: Dataset) -> Callable[[bytes], Array]:
    """A function from one frame's compressed bytes to its stored values, as unsigned integers."""
    syntax, size = header.file_meta.TransferSyntaxUID, (header.Columns, header.Rows)
    if syntax == uid.RLELossless:
        return lambda data: _decode_rle(data, size, header.SamplesPerPixel, header.BitsAllocated // 8)
    if syntax == uid.JPEGBaseline8Bit and header.PhotometricInterpretation != "RGB":
        return lambda data: _decode_jpeg_luma(data, size)
    decoder = get_decoder(syntax)
    if not decoder.is_available:
        raise InputError(
            f"is compressed as {syntax.name}, which needs a decoder: pip install python-gdcm. "
            "Or export it uncompressed, or as JPEG or RLE."
        )
    options = _pixel_options(header, 1)
    raw = header.PhotometricInterpretation != "RGB"

    def decode(data: bytes) -> Array:
        with warnings.catch_warnings(action="ignore"):
            frame, _ = decoder.as_array(encaps.encapsulate([data]), raw=raw, **options)
        return frame.view(f"u{frame.itemsize}")

    return decode


def _decode_jpeg_luma(data: bytes, size: tuple[int, int]) -> Array:
    picture = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    if picture.size != size:
        raise ValueError("the frame's size is not the cine's")
    picture.draft("L", None)  # This leaves the chroma undecoded.
    return np.asarray(picture)


def _decode_rle(data: bytes, size: tuple[int, int], samples: int, sample_bytes: int) -> Array:
    """Decode PS3.5 annex G: each PackBits segment holds one byte of one colour, most significant first."""
    segments, *starts = struct.unpack_from("<16I", data)
    if segments != samples * sample_bytes:
        raise ValueError("the frame's segments are not the cine's")
    planes = [
        np.asarray(Image.frombytes("L", (size[0] * size[1], 1), data[start:end], "packbits", "L"))
        for start, end in pairwise([*starts[:segments], len(data)])
    ]
    return np.stack(planes, axis=-1).view(f">u{sample_bytes}").reshape(size[1], size[0], samples)


def _level_converter(header: Dataset) -> Callable[[Array], Array]:
    """A function from stored values, (rows, columns) or (rows, columns, samples), to levels from 0 to 255."""
    lookup_table = _lookup_table(header)
    luma_first = header.PhotometricInterpretation.startswith("YBR_FULL")

    def to_levels(frame: Array) -> Array:
        if frame.ndim == 3 and (frame.shape[2] == 1 or luma_first):
            frame = frame[..., 0]
        return frame if lookup_table is None else lookup_table.take(frame, axis=0)

    return to_levels


def _lookup_table(header: Dataset) -> Array | None:
    """The level or the colour of every possible stored value, or None if the values are the levels."""
    model, signed = header.PhotometricInterpretation, header.get("PixelRepresentation")
    bits = header.get("BitsStored") or header.BitsAllocated
    stored = np.arange(1 << header.BitsAllocated, dtype=f"u{header.BitsAllocated // 8}")
    if model == "PALETTE COLOR":
        _check_palette_segments(header)
        colours: Array = apply_color_lut(stored, header)
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    if header.BitsAllocated == bits == 8 and model != "MONOCHROME1" and not signed:
        return None
    largest = (1 << min(bits, header.BitsAllocated)) - 1
    sign_bit = (largest + 1) // 2 if signed else 0
    values = (stored & largest) ^ sign_bit  # Flipping the sign bit moves the most negative value to 0.
    if model == "MONOCHROME1":
        values = largest - values
    levels: Array = (values * (255 / largest)).astype(np.float32)
    return levels.astype(np.uint8) if largest == 255 else levels


def _check_palette_segments(header: Dataset) -> None:
    """Refuse a segmented palette of over 65,536 entries, which pydicom would expand without a limit."""
    order = "<" if header.file_meta.TransferSyntaxUID.is_little_endian else ">"
    for colour in ("Red", "Green", "Blue"):
        data = header.get(f"Segmented{colour}PaletteColorLookupTableData") or b""
        words = np.frombuffer(data, f"{order}u{header.RedPaletteColorLookupTableDescriptor[2] // 8}").tolist()
        position = entries = 0
        while position + 1 < len(words):
            kind, length = words[position : position + 2]
            position += 2 + (length if kind == _DISCRETE_SEGMENT else 1)
            entries += length
            if kind not in (_DISCRETE_SEGMENT, _LINEAR_SEGMENT) or entries > 1 << 16:
                raise InputError("has a palette that is too large, or refers to itself. Export it as RGB.")
