"""Reads an animated GIF, and the PNG, BMP or JPEG of a single frame, with Pillow."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from sonograde.adapters.files.clip import Clip, Frames, check_size
from sonograde.streamer.settings import ReadingSettings

_FORMATS = ["GIF", "PNG", "BMP", "JPEG"]
_GREY_MODES = {"L": "u1", "I;16": "u2"}


def read_clip(path: Path, settings: ReadingSettings) -> Clip:
    with Image.open(path, formats=_FORMATS) as picture:
        # Each frame of a GIF may have a palette of its own, so its indices mean nothing.
        mode = picture.mode if picture.mode in _GREY_MODES and picture.format != "GIF" else "RGB"
        shape = (picture.height, picture.width) if mode in _GREY_MODES else (picture.height, picture.width, 3)
        name, dtype = str(picture.format), np.dtype(_GREY_MODES.get(mode, "u1"))
        check_size(1, shape, dtype)
        count = getattr(picture, "n_frames", 1)
        check_size(count, shape, dtype)
        durations_ms = []
        for frame in ImageSequence.Iterator(picture):
            check_size(1, (frame.height, frame.width), dtype)  # A later frame can enlarge a GIF.
            durations_ms.append(frame.info.get("duration", 0))

    def frames() -> Frames:
        with Image.open(path, formats=_FORMATS) as picture:
            for frame in ImageSequence.Iterator(picture):
                yield np.asarray(frame if frame.mode == mode else frame.convert(mode))

    return Clip(
        format=name,
        frame_count=count,
        shape=shape,
        dtype=dtype,
        frames=frames,
        times=np.cumsum([0, *durations_ms[:-1]]) / 1000 if count > 1 and all(durations_ms[:-1]) else None,
        playback_times=True,
        stream="dce",
    )
