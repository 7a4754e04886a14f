"""Finds a DICOM file's frames, and brings them one at a time to grey levels or RGB from 0 to 255.

pydicom's `iter_pixels` is not used. It stops for good at the first damaged frame, refuses a file that is cut
short, loads a deflated one whole, and fails on the second frame of uncompressed YBR_FULL_422.
"""

import io
import math
import struct
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels.processing import apply_color_lut

from sonograde.adapters.files.clip import MAX_FRAMES, BadFrame, Frames
from sonograde.adapters.files.colours import ColourModel, evident_colour_model, is_tint
from sonograde.adapters.files.dicom_codecs import (
    DECODING_ERRORS,
    FRAME_STARTS,
    frame_decoder,
    jpeg_colour_model,
)
from sonograde.adapters.files.raster import Inflater, skip
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_MESSAGE_BYTES
from sonograde.streamer.settings import ReadingSettings

_GREY_MODELS = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR")
_LUMA_MODELS = ("YBR_FULL", "YBR_FULL_422", "YBR_PARTIAL_422", "YBR_PARTIAL_420")
_RGB_MODELS = ("RGB", "YBR_ICT", "YBR_RCT")
"""JPEG 2000's decoder turns its own two colour transforms back to RGB."""
_MAX_PADDING_BYTES = 8
_ITEM = struct.Struct("<4sI")
_ITEM_TAG, _DELIMITER_TAG = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_DISCRETE_SEGMENT, _LINEAR_SEGMENT = 0, 1
"""The kinds of palette segment that are accepted (PS3.3 C.7.9.2). The third kind refers to other segments."""
_DAMAGED = BadFrame("malformed", "a compressed frame is damaged")
_LOST = BadFrame("malformed", "the file is cut short")

Fragment = tuple[int, int]
"""The position and the length of a run of compressed bytes."""


@dataclass(frozen=True, kw_only=True)
class PixelData:
    """Where a file's Pixel Data element lies."""

    path: Path
    syntax: uid.UID
    deflated_at: int | None
    """The position from which the file is deflated. `start` then counts inflated bytes from there."""
    start: int
    length: int
    in_words: bool
    """Whether it is a list of 16-bit words, whose bytes a big-endian file swaps."""


@dataclass(frozen=True)
class Pixels:
    """A reader of a file's frames, and the fields of its `Clip` that come with it."""

    frames: Callable[[], Frames]
    levels_from: Literal["window", "bits"] | None
    notes: tuple[str, ...]


def open_pixels(data: PixelData, header: Dataset, count: int, settings: ReadingSettings) -> Pixels:
    """Check the pixel data against the header. A file that is cut short gives the frames that it has."""
    model, colours = header.PhotometricInterpretation, header.SamplesPerPixel
    if model not in (*_GREY_MODELS, *_LUMA_MODELS, *_RGB_MODELS) or colours not in (1, 3):
        raise InputError(
            "has a colour model other than grey, palette, RGB or YBR. Export it as one of those."
        )
    if not data.syntax.is_transfer_syntax:
        raise InputError("is packed in a maker's own way. Export it uncompressed, or as JPEG or RLE.")
    if data.syntax in uid.MPEGTransferSyntaxes:
        held, frames = _open_video(data, header, count)
        return Pixels(partial(_padded, frames, count), None, _loss(held, count))

    stated: ColourModel = "ybr" if model in _LUMA_MODELS else "rgb"
    used = stated
    stored: Callable[[bool], Frames]
    if data.syntax.is_encapsulated:
        groups = _frame_fragments(data, count)
        held, stored = len(groups), partial(_decoded_frames, data, header, groups)
        if data.syntax == uid.JPEGBaseline8Bit and groups:
            with suppress(*DECODING_ERRORS), _open_fragments(data.path, groups[0]) as file:
                used = jpeg_colour_model(file.read()) or stated
    else:
        held, stored = _open_uncompressed(data, header, count)
    notes = _loss(held, count)
    if colours == 3 and settings.colour_model in (None, "index"):
        used = _evident_model(stored(False), header) or used
        if used != stated:
            notes += (
                f"is tagged {model} in its PhotometricInterpretation, but holds {used.upper()}, and is "
                "read so. `colour_model` in the site file overrides that.",
            )
    luma_only = colours == 3 and (settings.colour_model or used) == "ybr"
    channels = slice(None, None, -1 if settings.colour_model == "bgr" else 1)
    table, levels_from = _lookup_table(header, settings, luma_only)

    def to_levels() -> Frames:
        for frame in stored(luma_only):
            if not isinstance(frame, BadFrame):
                if frame.ndim == 3:
                    frame = frame[..., 0] if luma_only or frame.shape[2] == 1 else frame[..., channels]
                frame = frame if table is None else table.take(frame, axis=0)
            yield frame

    return Pixels(partial(_padded, to_levels, count), levels_from, notes)


def _padded(frames: Callable[[], Frames], count: int) -> Frames:
    with closing(frames()) as held:
        for _ in range(count):
            yield next(held, _LOST)


def _loss(held: int, count: int) -> tuple[str, ...]:
    return (f"is cut short, and has lost {count - held} of its {count} frames.",) if held < count else ()


def _evident_model(frames: Frames, header: Dataset) -> ColourModel | None:
    """The colour model that the first good frame shows."""
    with closing(frames):
        frame = next((each for each in islice(frames, 16) if not isinstance(each, BadFrame)), None)
    if frame is None or frame.shape[2:] != (3,):
        return None
    return evident_colour_model(frame >> max((header.get("BitsStored") or header.BitsAllocated) - 8, 0))


# Stored values


def _open_uncompressed(data: PixelData, header: Dataset, count: int) -> tuple[int, Callable[[bool], Frames]]:
    """The number of frames that the file has room for, and a reader of their values as unsigned integers."""
    shape, colours = (header.Rows, header.Columns), header.SamplesPerPixel
    dtype = np.dtype(f"u{header.BitsAllocated // 8}").newbyteorder(
        "<" if data.syntax.is_little_endian else ">"
    )
    plane_bytes = math.prod(shape) * dtype.itemsize
    # The length shows whether the chroma is halved. Tools that decompress a JPEG often leave its tag.
    halved = (
        colours == 3 and "422" in header.PhotometricInterpretation and data.length < count * plane_bytes * 3
    )
    size = plane_bytes * (2 if halved else colours)
    if not 0 <= data.length - count * size <= _MAX_PADDING_BYTES:
        raise InputError(
            f"contradicts itself: its pixel data is not {count} frames of {header.Columns} × {header.Rows}."
        )
    swapped = data.in_words and dtype.itemsize == 1 and not data.syntax.is_little_endian
    if swapped and size % 2:
        raise InputError("is big-endian, with frames of an odd size. Export it as little-endian.")

    def frames(luma_only: bool) -> Frames:
        with data.path.open("rb") as file:
            file.seek(data.deflated_at or data.start)
            read: Callable[[int], bytes] = file.read
            if data.deflated_at:
                skip(inflater := Inflater(file, "deflate"), data.start)
                read = inflater.read_available
            while len(stored := read(size)) == size:
                values = np.frombuffer(np.frombuffer(stored, "u2").byteswap() if swapped else stored, dtype)
                if halved:  # Two pixels are stored as Y, Y, Cb, Cr.
                    yield values.reshape(-1, 4)[:, :2].reshape(shape)
                elif header.get("PlanarConfiguration"):
                    yield np.moveaxis(values.reshape(colours, *shape), 0, -1)
                else:
                    yield values.reshape(*shape, colours)

    return count if data.deflated_at else (data.path.stat().st_size - data.start) // size, frames


def _list_fragments(data: PixelData) -> tuple[list[Fragment], bool]:
    """The fragments of compressed pixel data, of which the last may pass the file's end, and whether their
    delimiter was reached. The offset table is skipped, as it may be wrong."""
    fragments: list[Fragment] = []
    position = data.start
    with data.path.open("rb", buffering=0) as file:
        while len(fragments) <= MAX_FRAMES:
            file.seek(position)
            tag, length = _ITEM.unpack(file.read(_ITEM.size).ljust(_ITEM.size, b"\xff"))
            if tag != _ITEM_TAG:
                return fragments[1:], tag == _DELIMITER_TAG
            fragments.append((position + _ITEM.size, length))
            position += _ITEM.size + length
    raise InputError(f"has over {MAX_FRAMES:,} compressed fragments. Split it into shorter clips.")


def _frame_fragments(data: PixelData, count: int) -> list[Sequence[Fragment]]:
    """The fragments of each frame that the file holds whole."""
    fragments, delimited = _list_fragments(data)
    firsts: Sequence[int] = range(len(fragments))
    if data.syntax != uid.RLELossless and not (delimited and len(fragments) == count):
        with data.path.open("rb", buffering=0) as file:

            def begins_frame(position: int, length: int) -> bool:
                file.seek(position)
                return len(head := file.read(6)) < 6 or head.startswith(FRAME_STARTS)

            firsts = [at for at, fragment in enumerate(fragments) if not at or begins_frame(*fragment)]
    groups: list[Sequence[Fragment]] = [fragments[a:b] for a, b in pairwise([*firsts, len(fragments)])]
    if groups and sum(fragments[-1]) > data.path.stat().st_size:
        groups.pop()
    if len(groups) > count or (delimited and len(groups) < count):
        raise InputError(
            f"contradicts itself: it declares {count} frames and holds {len(groups)}. Export it again."
        )
    if any(sum(length for _, length in group) > MAX_MESSAGE_BYTES for group in groups):
        raise InputError("is damaged: one of its frames is too large. Export it again.")
    return groups


def _decoded_frames(
    data: PixelData, header: Dataset, groups: Sequence[Sequence[Fragment]], luma_only: bool
) -> Frames:
    decode = frame_decoder(data.syntax, header, luma_only=luma_only)
    with data.path.open("rb", buffering=0) as file:

        def read(position: int, length: int) -> bytes:
            file.seek(position)
            return file.read(length)

        for group in groups:
            try:
                frame = decode(b"".join(read(*fragment) for fragment in group))
            except DECODING_ERRORS:
                yield _DAMAGED
            else:
                frame.flags.writeable = False  # The engine then need not copy it.
                yield frame


def _open_video(data: PixelData, header: Dataset, count: int) -> tuple[int, Callable[[], Frames]]:
    from sonograde.adapters.files.video import read_video

    video = read_video(partial(_open_fragments, data.path, _list_fragments(data)[0]))
    if video.frame_count > count or video.shape != (header.Rows, header.Columns):
        raise InputError(
            f"contradicts itself: its video is not {count} frames of {header.Columns} × {header.Rows}."
        )
    return video.frame_count, video.frames


def _open_fragments(path: Path, fragments: Sequence[Fragment]) -> io.BufferedReader:
    return io.BufferedReader(_FragmentFile(path, fragments))


class _FragmentFile(io.RawIOBase):
    """Reads fragments as the one file that they were cut from."""

    def __init__(self, path: Path, fragments: Sequence[Fragment]) -> None:
        self._file, self._fragments, self._position = io.FileIO(path), fragments, 0
        self._starts = [0, *accumulate(length for _, length in fragments)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = max(offset + (0, self._position, self._starts[-1])[whence], 0)
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        at = bisect_right(self._starts, self._position) - 1
        if at == len(self._fragments):
            return 0
        self._file.seek(self._fragments[at][0] + self._position - self._starts[at])
        size = self._file.readinto(memoryview(buffer)[: self._starts[at + 1] - self._position]) or 0
        self._position += size
        return size

    def close(self) -> None:
        self._file.close()
        super().close()


# Levels


def _lookup_table(
    header: Dataset, settings: ReadingSettings, luma_only: bool
) -> tuple[Array | None, Literal["window", "bits"] | None]:
    """Each stored value's level or colour (None if it is its own), and what deep ones are scaled by.

    With `values` in the site file, the stored numbers are passed on for that to scale.
    """
    model, signed = header.PhotometricInterpretation, header.get("PixelRepresentation")
    bits = min(header.get("BitsStored") or header.BitsAllocated, header.BitsAllocated)
    stored = np.arange(1 << header.BitsAllocated, dtype=f"u{header.BitsAllocated // 8}")
    if model == "PALETTE COLOR" and header.SamplesPerPixel == 1:
        return _palette(header, stored, settings), None
    if luma_only and "PARTIAL" in model and bits == 8:  # Its luma runs from 16 to 235.
        return np.rint((stored - 16.0) * (255 / 219)).clip(0, 255).astype(np.uint8), None
    if header.BitsAllocated == bits == 8 and model != "MONOCHROME1" and not signed:
        return None, None
    largest = (1 << bits) - 1
    sign_bit = (largest + 1) // 2 if signed else 0
    values = ((stored & largest) ^ sign_bit).astype(float) - sign_bit
    window = _window(header) if bits > 8 else None
    black, white = window or (-sign_bit, largest - sign_bit)
    if model == "MONOCHROME1":
        values = black + white - values
    if settings.values and bits > 8:
        return values.astype(np.float32), None
    levels = (values - black) * (255 / (white - black))
    if bits <= 8:
        return np.rint(levels).astype(np.uint8), None
    return levels.clip(0, 1e6).astype(np.float32), "window" if window else "bits"


def _window(header: Dataset) -> tuple[float, float] | None:
    """The stored values that the first window shows as black and as white (PS3.3 C.11.2.1.2)."""
    if header.get("WindowCenter") is None or header.get("WindowWidth") is None:
        return None
    centre, width = (float(np.ravel(each)[0]) for each in (header.WindowCenter, header.WindowWidth))
    slope, intercept = float(header.get("RescaleSlope") or 1), float(header.get("RescaleIntercept") or 0)
    if not (2 <= width < 1e9 and abs(centre) < 1e9 and 1e-9 < slope < 1e9 and abs(intercept) < 1e9):
        return None
    black = centre - width / 2 - intercept
    return black / slope, (black + width - 1) / slope


def _palette(header: Dataset, stored: Array, settings: ReadingSettings) -> Array:
    """Each index's grey level if the palette only tints the grey scale, and otherwise its colour."""
    _check_palette_segments(header)
    colours: Array = apply_color_lut(stored, header)
    shift = 8 if colours.max() > 255 else 0
    entries, first, _ = header.RedPaletteColorLookupTableDescriptor
    used = colours[first : first + (entries or 1 << 16)] / (1 << shift)
    if settings.colour_model == "index" or (settings.colour_model is None and is_tint(used)):
        levels: Array = np.rint((stored - float(first)) * (255 / max(len(used) - 1, 1))).clip(0, 255)
        return levels.astype(np.uint8)
    return (colours >> shift).astype(np.uint8)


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
