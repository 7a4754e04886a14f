"""Reads video files as grey levels, with PyAV. A video states no pixel spacing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sonograde.adapters.files.clip import BadFrame, Clip, Frames, check_size
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_FRAME_BYTES

try:
    import av
except ImportError as error:
    raise InputError('is a video, which needs an extra. In the checkout: pip install ".[video]"') from error

# FFmpeg picks a format by content, and some formats are playlists that would open other files or addresses.
_OPTIONS = {"format_whitelist": "mov,avi,matroska,asf,mpeg", "protocol_whitelist": "none"}
_DAMAGED_FRAME = BadFrame("malformed", "a video frame is damaged")


def read_clip(path: Path) -> Clip:
    with _open(path) as stream:
        shape, name = (stream.height, stream.width), stream.codec_context.name
        stamps = sorted(
            packet.dts if packet.pts is None else packet.pts
            for packet in stream.container.demux(stream)
            if packet.size and not packet.is_discard and (packet.pts, packet.dts) != (None, None)
        )
        times = np.array(stamps, dtype=float) * stream.time_base.numerator / stream.time_base.denominator
    check_size(len(stamps), shape, np.dtype(np.uint8))
    return Clip(
        format="video",
        frame_count=len(stamps),
        shape=shape,
        dtype=np.dtype(np.uint8),
        frames=lambda: _frames(path, stamps, shape),
        times=times,
        stream="dce",
        details={"encoding": name},
    )


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    options = _OPTIONS | {"max_pixels": str(MAX_FRAME_BYTES)}
    with path.open("rb") as file, av.open(file, "r", options=options, metadata_errors="ignore") as container:
        if not container.streams.video:
            raise InputError("holds no video stream.")
        yield container.streams.video[0]


def _frames(path: Path, stamps: list[int], shape: tuple[int, int]) -> Frames:
    """Give a frame for each timestamp. A lost one is a `BadFrame`, so that the rest keep their times."""
    given = 0
    with _open(path) as stream:
        # AVI stamps frames in the order of decoding, which is not the order of showing.
        places = {} if stream.container.format.name == "avi" else {pts: at for at, pts in enumerate(stamps)}
        converter = av.video.reformatter.VideoReformatter()
        for picture in _decoded(stream):
            place = given if picture is None else places.get(picture.pts, given)
            if (picture is None and places) or not given <= place < len(stamps):
                continue
            yield from [_DAMAGED_FRAME] * (place - given)
            intact = picture and not picture.is_corrupt and (picture.height, picture.width) == shape
            yield (
                converter.reformat(picture, format="gray", dst_color_range="JPEG").to_ndarray()
                if intact
                else _DAMAGED_FRAME
            )
            given = place + 1
    yield from [_DAMAGED_FRAME] * (len(stamps) - given)


def _decoded(stream: Any) -> Iterator[Any]:
    """Give the decoded pictures, and None for each packet that cannot be decoded."""
    for packet in stream.container.demux(stream):
        try:
            yield from packet.decode()
        except av.FFmpegError:
            yield None
