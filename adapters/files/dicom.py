"""Reads the header of a DICOM ultrasound cine with pydicom. `dicom_pixels` decodes its frames.

Only the attributes in `_ATTRIBUTES` are read, so no patient's name or number is ever held.
"""

import io
import struct
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import filereader, uid
from pydicom.tag import Tag
from pydicom.valuerep import DT

from sonograde.adapters.files.clip import Acquisition, Clip, Panel, check_size, whole_frame_panel
from sonograde.adapters.files.dicom_pixels import PixelData, open_pixels
from sonograde.adapters.files.raster import Inflater
from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_FRAME_BYTES
from sonograde.streamer.settings import ReadingSettings

_ATTRIBUTES = [
    *("Modality", "StudyInstanceUID", "SeriesInstanceUID", "InstanceNumber", "NumberOfFrames"),
    *("AcquisitionDateTime", "AcquisitionDate", "AcquisitionTime", "ContentDate", "ContentTime"),
    *("FrameIncrementPointer", "FrameTime", "FrameTimeVector", "CineRate", "EffectiveDuration"),
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"),
    *("SequenceOfUltrasoundRegions", "PixelSpacing", "Rows", "Columns", "SamplesPerPixel"),
    *("PhotometricInterpretation", "PlanarConfiguration", "BitsAllocated", "BitsStored"),
    *("PixelRepresentation", "WindowCenter", "WindowWidth", "RescaleSlope", "RescaleIntercept"),
    *(
        name.format(colour)
        for colour in ("Red", "Green", "Blue")
        for name in (
            "{}PaletteColorLookupTableDescriptor",
            "{}PaletteColorLookupTableData",
            "Segmented{}PaletteColorLookupTableData",
        )
    ),
]
_TAGS: list[Any] = [Tag(name) for name in _ATTRIBUTES]
_PIXEL_DATA_TAG = 0x7FE00010
_MAX_DEFLATED_HEADER_BYTES = 16 << 20
_OTHER_MODALITIES = ("CR", "CT", "DX", "MG", "MR", "NM", "PT", "RTDOSE", "SEG", "XA")
_FRAME_TIME_TAG = 0x00181063

# These codes describe an ultrasound region. They are from PS3.3 C.8.5.5.
_TWO_DIMENSIONS = 1
_TISSUE = 1
_COLOUR_AND_GREY_BARS = (0x0D, 0x0E)
_CENTIMETRES = 3


class _LimitedReader(io.BufferedReader):
    """A file that gives no more than a header can need. pydicom reads as much as an element declares."""

    allowance = MAX_FRAME_BYTES

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:
            raise _DeflatedError
        if size > self.allowance:
            raise InputError("is damaged: its header is too large. Export it again.")
        self.allowance -= size
        return super().read(size)


class _DeflatedError(Exception):
    """pydicom has asked for the rest of the file, as it does to inflate a deflated one whole."""


def read_clip(path: Path, settings: ReadingSettings) -> Clip:
    header, data = _read_header(path)
    if header.get("Modality") in _OTHER_MODALITIES:
        raise InputError(f"is not ultrasound: its modality is {header.Modality}.")
    if not header.get("Rows") or data is None:
        raise InputError("is a DICOM file without pictures, or is cut short. Choose the cine's own file.")

    count, colours = int(header.get("NumberOfFrames") or 1), header.SamplesPerPixel
    shape = (header.Rows, header.Columns) if colours == 1 else (header.Rows, header.Columns, colours)
    if header.BitsAllocated not in (8, 16):
        raise InputError("has pixels of neither 8 nor 16 bits, which no ultrasound cine has.")
    dtype = np.dtype(f"u{header.BitsAllocated // 8}")
    check_size(count, shape, dtype)
    pixels = open_pixels(data, header, count, settings)
    times, why_no_times = _times(header, count)
    frame_groups = header.get("PerFrameFunctionalGroupsSequence") or ()
    spacings = [_in_group(each, "PixelMeasuresSequence", "PixelSpacing") for each in frame_groups]
    return Clip(
        format="DICOM",
        frame_count=count,
        shape=shape,
        dtype=dtype,
        frames=pixels.frames,
        times=times if count > 1 else None,
        why_no_times=why_no_times,
        acquisition=_acquisition(header),
        stream="dce",
        levels_from=pixels.levels_from,
        colours_settled=True,
        panels=_panels(header, shape),
        scanner_settings=(
            [" ".join(f"{mm:.4g}" for mm in each or ()) for each in spacings]
            if len(spacings) == count
            else ()
        ),
        notes=pixels.notes,
        details={"encoding": f"{data.syntax.name}, {header.PhotometricInterpretation}"},
    )


def is_document(path: Path) -> bool:
    """Whether a DICOM file is a report or the like, which exports put among the pictures."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # `read_clip` reports any damage.
        kind = filereader.read_file_meta_info(path).MediaStorageSOPClassUID
        return kind.type == "SOP Class" and "Image" not in kind.name and "Volume" not in kind.name
    return False


def _read_header(path: Path) -> tuple[pydicom.Dataset, PixelData | None]:
    """The attributes before the pixels, and where the pixels are, if the file has any."""

    def at_pixels(tag: int, vr: str | None, length: int) -> bool:
        return tag >= _PIXEL_DATA_TAG

    deflated_at = None
    with _LimitedReader(io.FileIO(path)) as file:
        try:
            header: Any = filereader.read_partial(file, at_pixels, force=True, specific_tags=_TAGS)
            syntax = header.file_meta.get("TransferSyntaxUID")
            offset, element = file.tell(), file.read(12)
        except _DeflatedError:
            deflated_at, syntax = file.tell(), uid.DeflatedExplicitVRLittleEndian
            start = io.BytesIO(Inflater(file, "deflate").read_available(_MAX_DEFLATED_HEADER_BYTES))
            header = filereader.read_dataset(start, False, True, stop_when=at_pixels, specific_tags=_TAGS)
            offset, element = start.tell(), start.read(12)
    little_endian = header.original_encoding[1]
    order = "<" if little_endian else ">"
    if len(element) < 12 or struct.unpack_from(f"{order}HH", element) != divmod(_PIXEL_DATA_TAG, 1 << 16):
        return header, None
    # Some writers' elements are not of the kind that their transfer syntax says, so this one is asked itself.
    explicit = element[4:8] in (b"OB\0\0", b"OW\0\0", b"UN\0\0")
    if not syntax:
        explicit_syntax = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        syntax = explicit_syntax if explicit else uid.ImplicitVRLittleEndian
    header.file_meta = pydicom.FileMetaDataset()
    header.file_meta.TransferSyntaxUID = syntax  # pydicom takes a palette's byte order from here.
    return header, PixelData(
        path=path,
        syntax=syntax,
        deflated_at=deflated_at,
        start=offset + (12 if explicit else 8),
        length=struct.unpack_from(f"{order}I", element, 8 if explicit else 4)[0],
        in_words=element[4:6] == b"OW",
    )


def _in_group(group: pydicom.Dataset, sequence: str, name: str) -> Any:
    """An attribute of a functional group, or None."""
    items = group.get(sequence)
    return items[0].get(name) if items else None


def _seconds(text: object) -> float | None:
    """A DICOM date and time as seconds since 1970, or None if it is not one that includes the time."""
    with suppress(ValueError, OverflowError):
        if len(plain := str(text or "").replace(":", "").strip()) >= len("YYYYMMDDHHMM"):
            moment = DT(plain)
            return moment.timestamp() if moment.tzinfo else moment.replace(tzinfo=UTC).timestamp()
    return None


def _acquisition(header: pydicom.Dataset) -> Acquisition:
    def clock(name: str) -> float | None:
        time = header.get(f"{name}Time")
        return _seconds(f"{header.get(f'{name}Date') or '20000101'}{time}") if time else None

    first_group = (header.get("PerFrameFunctionalGroupsSequence") or [pydicom.Dataset()])[0]
    first_frame = _in_group(first_group, "FrameContentSequence", "FrameAcquisitionDateTime")
    own = header.get("AcquisitionDateTime")
    number, interval_ms, rate_hz = (header.get(name) for name in ("InstanceNumber", "FrameTime", "CineRate"))
    return Acquisition(
        starts_s=(_seconds(first_frame), _seconds(own), clock("Acquisition"), clock("Content")),
        number=int(number) if isinstance(number, int) else None,
        interval_s=float(interval_ms) / 1000 if interval_ms else 1 / float(rate_hz) if rate_hz else None,
        study=str(header.get("StudyInstanceUID", "")),
        series=str(header.get("SeriesInstanceUID", "")),
    )


def _times(header: pydicom.Dataset, count: int) -> tuple[Floats | None, str]:
    """Each frame's time in seconds, or None and the reason."""
    times = _group_times(header.get("PerFrameFunctionalGroupsSequence") or (), count)
    if times is not None:
        return times, ""
    interval_ms, vector = header.get("FrameTime"), header.get("FrameTimeVector")
    if vector is not None and not (interval_ms and header.get("FrameIncrementPointer") == _FRAME_TIME_TAG):
        # A vector over 64 KiB does not fit its own type of element, and comes as bytes.
        steps = vector.rstrip(b" \0").split(b"\\") if isinstance(vector, bytes) else vector
        return _vector_times(np.array(steps, dtype=float, ndmin=1), count)
    if interval_ms and interval_ms > 0:
        return np.arange(count) * float(interval_ms) / 1000, ""
    rate_hz, duration_s = header.get("CineRate"), header.get("EffectiveDuration")
    if not rate_hz or rate_hz < 0:
        return None, "has no frame timing: no FrameTime, FrameTimeVector or CineRate"
    if not duration_s:
        return np.arange(count) / float(rate_hz), ""
    # CineRate is a whole number, and some writers put the rate for playback there.
    if not (count - 1) / duration_s - 1 < rate_hz < count / duration_s + 1:
        return None, (
            f"contradicts itself: its CineRate is {rate_hz:g}, and its EffectiveDuration gives "
            f"{count / duration_s:.4g} frames a second"
        )
    exact = count - 1.01 <= duration_s * rate_hz <= count + 0.01
    return np.arange(count) * (1 / float(rate_hz) if exact else float(duration_s) / count), ""


def _group_times(groups: Sequence[pydicom.Dataset], count: int) -> Floats | None:
    """The times in an enhanced cine's groups, by the first attribute that tells every frame apart."""
    for sequence, name, to_seconds in (
        ("TemporalPositionSequence", "TemporalPositionTimeOffset", lambda offset: offset),
        ("FrameContentSequence", "FrameReferenceDateTime", _seconds),
        ("FrameContentSequence", "FrameAcquisitionDateTime", _seconds),
    ):
        seconds = [to_seconds(_in_group(group, sequence, name)) for group in groups]
        if None not in seconds and len(seconds) == len(set(seconds)) == count:
            times: Floats = np.round(np.array(seconds, dtype=float) - seconds[0], 6)
            return times
    return None


def _vector_times(steps_ms: Floats, count: int) -> tuple[Floats | None, str]:
    if steps_ms.size not in (count, count - 1):  # Some writers leave out the first frame's 0.
        return None, f"contradicts itself: it has {count} frames but {steps_ms.size} in its FrameTimeVector"
    if np.any(steps_ms < 0) or (
        count > 10 and np.all(np.diff(steps_ms) > 0) and steps_ms[-1] > 5 * steps_ms[1]
    ):
        return None, "contradicts itself: its FrameTimeVector does not hold the steps between frames"
    return np.cumsum([0, *steps_ms[steps_ms.size - count + 1 :]]) / 1000, ""


def _panels(header: pydicom.Dataset, shape: tuple[int, ...]) -> tuple[Panel, ...]:
    """The regions that show tissue. ECG strips, spectra, colour bars and flow boxes are left out."""
    regions = [
        region
        for region in header.get("SequenceOfUltrasoundRegions") or ()
        if region.get("RegionSpatialFormat", _TWO_DIMENSIONS) == _TWO_DIMENSIONS
        and region.get("RegionDataType") not in _COLOUR_AND_GREY_BARS
        and region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
        and region.get("PhysicalDeltaX")
        and region.get("PhysicalDeltaY")
    ]
    tissue = [_panel(region, shape) for region in regions if region.get("RegionDataType") == _TISSUE]
    panels = (_panel(region, shape) for region in regions)
    others = [panel for panel in panels if not any(_within(panel, each) for each in tissue)]
    if tissue or others:
        return tuple(dict.fromkeys(tissue + others))
    groups = [(header.get(f"{kind}FunctionalGroupsSequence") or ())[:1] for kind in ("Shared", "PerFrame")]
    spacings = [
        _in_group(group, "PixelMeasuresSequence", "PixelSpacing") for each in groups for group in each
    ]
    down_mm, across_mm = next(filter(None, [header.get("PixelSpacing"), *spacings]), (0, 0))
    return whole_frame_panel(shape, float(across_mm), float(down_mm))


def _panel(region: pydicom.Dataset, shape: tuple[int, ...]) -> Panel:
    across_mm, down_mm = (round(abs(cm) * 10, 9) for cm in (region.PhysicalDeltaX, region.PhysicalDeltaY))
    first = region.RegionLocationMinX0, region.RegionLocationMinY0
    # The picture's last pixel is often written as one past it.
    lasts = (region.RegionLocationMaxX1, shape[1]), (region.RegionLocationMaxY1, shape[0])
    right, bottom = (last if last == side else last + 1 for last, side in lasts)
    return Panel((*first, right, bottom), (across_mm, down_mm))


def _within(inner: Panel, outer: Panel) -> bool:
    left, top, right, bottom = outer.box
    return left <= inner.box[0] and top <= inner.box[1] and inner.box[2] <= right and inner.box[3] <= bottom
