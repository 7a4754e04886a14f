"""Reads video files as grey levels, with PyAV. A video states no pixel spacing."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from sonograde.adapters.files.clip import MAX_FRAMES, BadFrame, Clip, Frames, check_size
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_FRAME_BYTES
from sonograde.streamer.settings import ReadingSettings

try:
    import av
except ImportError as error:
    raise InputError('is a video, which needs an extra. In the checkout: pip install ".[video]"') from error

# FFmpeg picks a format by content, and some formats are playlists that would open other files or addresses.
_OPTIONS = {
    "format_whitelist": "mov,avi,matroska,asf,mpeg,mpegts,mpegvideo,h264,hevc",
    "protocol_whitelist": "none",
}
_DAMAGED_FRAME = BadFrame("malformed", "a video frame is damaged")
_MAX_REORDERED = 16
"""No codec shows a frame more than this many places from where it is decoded."""

Opener = Callable[[], IO[bytes]]


def read_clip(path: Path, settings: ReadingSettings) -> Clip:
    return read_video(lambda: path.open("rb"))


def read_video(open_file: Opener) -> Clip:
    """Describe the video in a file, which may lie within another."""
    with _open(open_file) as stream:
        shape, name = (stream.height, stream.width), stream.codec_context.name
        packets = islice(filter(_is_shown, stream.container.demux(stream)), MAX_FRAMES + 1)
        both = np.array([(packet.pts, packet.dts) for packet in packets], dtype=float).reshape(-1, 2)
        tick_s, rate_hz = stream.time_base, stream.average_rate
    check_size(len(both), shape, np.dtype(np.uint8))
    stamps = next((each for each in both.T if np.isfinite(each).all()), None)
    if stamps is None:
        places, times = list(range(len(both))), np.arange(len(both)) / float(rate_hz) if rate_hz else None
    else:
        places, times = stamps.argsort(kind="stable").argsort().tolist(), np.sort(stamps) * tick_s.numerator
        times /= tick_s.denominator
    return Clip(
        format="video",
        frame_count=len(places),
        shape=shape,
        dtype=np.dtype(np.uint8),
        frames=lambda: _frames(open_file, places, shape),
        times=times,
        playback_times=True,
        stream="dce",
        details={"encoding": name},
    )


@contextmanager
def _open(open_file: Opener) -> Iterator[Any]:
    options = _OPTIONS | {"max_pixels": str(MAX_FRAME_BYTES)}
    with open_file() as file, av.open(file, "r", options=options, metadata_errors="ignore") as container:
        if not container.streams.video:
            raise InputError("holds no video stream.")
        yield container.streams.video[0]


def _is_shown(packet: Any) -> bool:
    return bool(packet.size and not packet.is_discard)


def _frames(open_file: Opener, places: list[int], shape: tuple[int, int]) -> Frames:
    """Give a frame for each packet. A lost one is a `BadFrame`, so that the rest keep their times."""
    given = 0
    with _open(open_file) as stream:
        for place, frame in _in_order(_decoded(stream, places, shape)):
            if given <= place:
                yield from [_DAMAGED_FRAME] * (place - given)
                yield frame
                given = place + 1
    yield from [_DAMAGED_FRAME] * (len(places) - given)


def _in_order(pictures: Iterator[tuple[int, Array | BadFrame]]) -> Iterator[tuple[int, Array | BadFrame]]:
    """Sort the pictures' places, and leave the pictures in their order.

    A decoder gives pictures in the order of showing. But AVI, WMV and bare streams stamp their packets in the
    order of decoding, so that B-frames come out with each other's places.
    """
    places: list[int] = []
    waiting: deque[Array | BadFrame] = deque()
    due = 0
    for place, frame in pictures:
        heapq.heappush(places, place)
        waiting.append(frame)
        while places and (places[0] <= due or len(places) > _MAX_REORDERED):
            due = places[0] + 1
            yield heapq.heappop(places), waiting.popleft()
    yield from zip(sorted(places), waiting, strict=True)


def _decoded(
    stream: Any, places: list[int], shape: tuple[int, int]
) -> Iterator[tuple[int, Array | BadFrame]]:
    """Give each picture that can be decoded, with the place of the packet that it came from."""
    converter, coming = av.video.reformatter.VideoReformatter(), iter(places)
    for packet in stream.container.demux(stream):
        if packet.size:
            packet.pts = next(coming) if _is_shown(packet) else None
        try:
            pictures = packet.decode()
        except av.FFmpegError:
            continue
        for picture in (each for each in pictures if each.pts is not None):
            if picture.is_corrupt or (picture.height, picture.width) != shape:
                yield picture.pts, _DAMAGED_FRAME
            else:
                yield (
                    picture.pts,
                    converter.reformat(picture, format="gray", dst_color_range="JPEG").to_ndarray(),
                )
