"""Reads a TIFF stack with tifffile, a page at a time. ImageJ's give their frame interval and spacing."""

import json
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from sonograde.adapters.files.arrays import Pieces, StoredArray, array_clip
from sonograde.adapters.files.clip import Clip, check_size, whole_frame_panel
from sonograde.adapters.files.colours import is_tint
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_FRAME_BYTES
from sonograde.streamer.settings import ReadingSettings

_MM_PER_UNIT = {"mm": 1, "cm": 10, "um": 1e-3, "micron": 1e-3, "\\u00B5m": 1e-3}
_SECONDS_PER_UNIT = {"sec": 1, "s": 1, "ms": 1e-3, "msec": 1e-3}


def read_clip(path: Path, settings: ReadingSettings) -> Clip:
    with tifffile.TiffFile(path) as file:
        first: Any = file.pages.first
        count, imagej = len(file.pages), file.imagej_metadata or {}
        check_size(count, (first.imagelength, first.imagewidth * first.samplesperpixel), first.dtype)
        described = (
            json.loads(first.shaped_description) if (first.shaped_description or "")[:1] == "{" else {}
        )
        declared = imagej.get("images") or math.prod(described.get("shape", ())) // math.prod(first.shape)
        if declared > count:
            raise InputError(
                f"is cut short: it declares {declared} pictures, and lists {count}. Save it again."
            )
        stacks: Sequence[int] = [imagej.get(name, 1) for name in ("frames", "slices", "channels")]
        if described and declared == count:
            stacks = described["shape"][: -len(first.shape)]
        stacks = stacks if math.prod(stacks) == count else [count]
        to_levels = _level_table(first, settings)
        shape = first.shape if to_levels is None else (*first.shape, *to_levels.shape[1:])
        array = StoredArray((*(size for size in stacks if size > 1), *shape), first.dtype)
        per_unit = first.resolution

    def pages() -> Pieces:
        with tifffile.TiffFile(path) as file:
            page: Any
            for page in file.pages:
                if (page.shape, page.dtype) != (first.shape, first.dtype):
                    raise InputError("has pages of different sizes. Save the frames alone.")
                if (
                    max(math.prod(page.chunks) * page.dtype.itemsize, *page.databytecounts)
                    > 2 * MAX_FRAME_BYTES
                ):
                    raise InputError("is damaged: one of its pages is too large. Save it again.")
                values = page.asarray(maxworkers=1)
                yield values if to_levels is None else to_levels.take(values, axis=0)

    def read(_: Sequence[str]) -> Pieces:
        pieces, piece_shape = array.pieces
        with closing(pages()) as each:
            if count == 1:
                yield from next(each).reshape(pieces, *piece_shape)
                return
            for _number in range(pieces):
                batch = list(islice(each, count // pieces))
                yield (batch[0] if len(batch) == 1 else np.array(batch)).reshape(piece_shape)

    # ImageJ's pages are pictures. Other writers store whatever array they are given.
    is_plain = imagej and len(array.stored_shape) == len(shape) + (count > 1) and first.axes in ("YX", "YXS")
    axes = ("frames", "rows", "columns", "colours")[count == 1 : len(shape) + 1]
    if settings.axes is None and (is_plain or not (imagej or described or first.axes == "SYX")):
        settings = settings.model_copy(update={"axes": axes})
    clip = array_clip("TIFF", {"": array}, read, settings)
    seconds, mm = _SECONDS_PER_UNIT.get(imagej.get("tunit", "sec")), _MM_PER_UNIT.get(imagej.get("unit", ""))
    interval_s = imagej["finterval"] * seconds if seconds and imagej.get("finterval") else None
    return replace(
        clip,
        times=np.arange(clip.frame_count) * interval_s if interval_s else None,
        why_no_times="states no frame interval",
        panels=whole_frame_panel(clip.shape, mm / per_unit[0], mm / per_unit[1])
        if mm and all(per_unit)
        else (),
    )


def _level_table(page: Any, settings: ReadingSettings) -> Array | None:
    """The level or the colour of each stored value, or None if the values are the levels."""
    if (
        page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        and page.dtype.kind == "u"
        and page.dtype.itemsize <= 2
    ):
        return np.arange(1 << page.bitspersample, dtype=page.dtype)[::-1]
    if page.photometric != tifffile.PHOTOMETRIC.PALETTE or settings.colour_model == "index":
        return None
    colours: Array = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(page.dtype)
    return None if settings.colour_model is None and is_tint(colours.astype(float)) else colours
