"""Reads the header of a DICOM ultrasound cine with pydicom. `dicom_pixels` decodes its frames.

Only the attributes in `_ATTRIBUTES` are read, so no patient's details are ever held.
"""

from pathlib import Path

import numpy as np
import pydicom

from sonograde.adapters.files.clip import Clip, Panel, check_size, whole_frame_panel
from sonograde.adapters.files.dicom_pixels import LimitedReader, open_pixels
from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_FRAME_BYTES

_ATTRIBUTES = [
    *("Modality", "NumberOfFrames", "FrameIncrementPointer", "FrameTime", "FrameTimeVector"),
    *("SequenceOfUltrasoundRegions", "PixelSpacing", "Rows", "Columns", "SamplesPerPixel"),
    *(
        "PhotometricInterpretation",
        "PlanarConfiguration",
        "BitsAllocated",
        "BitsStored",
        "PixelRepresentation",
    ),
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
_OTHER_MODALITIES = ("CR", "CT", "DX", "MG", "MR", "NM", "PT", "RTDOSE", "SEG", "XA")
_FRAME_TIME_TAG = 0x00181063

# These codes describe an ultrasound region. They are from PS3.3 C.8.5.5.
_TWO_DIMENSIONS = 1
_TISSUE = 1
_COLOUR_AND_GREY_BARS = (0x0D, 0x0E)
_CENTIMETRES = 3


def read_clip(path: Path) -> Clip:
    with LimitedReader(path, MAX_FRAME_BYTES) as file:
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=_ATTRIBUTES)
        offset = file.tell()
    if header.get("Modality") in _OTHER_MODALITIES:
        raise InputError(f"is not ultrasound: its modality is {header.Modality}.")
    if not header.get("Rows") or offset >= path.stat().st_size:
        raise InputError("is a DICOM file without pictures, or is cut short. Choose the cine's own file.")

    count, colours = int(header.get("NumberOfFrames") or 1), header.SamplesPerPixel
    shape = (header.Rows, header.Columns) if colours == 1 else (header.Rows, header.Columns, colours)
    if header.BitsAllocated not in (8, 16):
        raise InputError("has pixels of neither 8 nor 16 bits, which no ultrasound cine has.")
    dtype = np.dtype(f"u{header.BitsAllocated // 8}")
    check_size(count, shape, dtype)
    times, why_no_times = _times(header, count)
    return Clip(
        format="DICOM",
        frame_count=count,
        shape=shape,
        dtype=dtype,
        frames=open_pixels(path, offset, header, count),
        times=times,
        why_no_times=why_no_times,
        stream="dce",
        panels=_panels(header, shape),
        details={
            "encoding": f"{header.file_meta.TransferSyntaxUID.name}, {header.PhotometricInterpretation}"
        },
    )


def _times(header: pydicom.Dataset, count: int) -> tuple[Floats | None, str]:
    """Each frame's time in seconds, or None and the reason.

    `CineRate` is not used, because it may be only the rate for playback.
    """
    interval_ms, vector = header.get("FrameTime"), header.get("FrameTimeVector")
    if vector is None or (interval_ms and header.get("FrameIncrementPointer") == _FRAME_TIME_TAG):
        if not interval_ms or interval_ms < 0:
            return None, "has no frame timing: neither FrameTime nor FrameTimeVector"
        return np.arange(count) * float(interval_ms) / 1000, ""
    steps_ms = np.array(vector, dtype=float, ndmin=1)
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
    down_mm, across_mm = header.get("PixelSpacing") or (0, 0)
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
