"""Describes a scanner's file in the same terms for every format, and checks it against the size limits."""

import math
import re
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind
from sonograde.streamer.events import Layout
from sonograde.streamer.limits import MAX_FRAME_BYTES, MAX_FRAME_SIDE, MAX_LOADED_BYTES, MAX_STREAMED_BYTES
from sonograde.streamer.settings import Geometry

MAX_FRAMES = 1_000_000


@dataclass(frozen=True)
class BadFrame:
    """Takes the place of a frame that cannot be used, when the frames after it still can."""

    reason: str
    detail: str


Frames = Generator[Array | BadFrame, None, None]
Lines = Literal["rows", "rows_assumed", "longer_side_assumed"]


@dataclass(frozen=True)
class Panel:
    """A part of the picture whose scale the file states."""

    box: tuple[int, int, int, int]
    """The left, top, right and bottom edges in pixels, as the site file's `crop` gives them."""
    spacing_mm: tuple[float, float]
    """The size of a pixel, across and down."""


@dataclass(frozen=True)
class TrackedTransform:
    """A (4, 4) matrix in mm that is stored with a frame, and whether the tracker vouched for it."""

    matrix: Floats
    valid: bool


@dataclass(frozen=True)
class Acquisition:
    """Where a file stands among the other files of an examination. It is never shown or stored."""

    starts_s: tuple[float | None, ...] = ()
    """When its first frame was taken, by each of the format's clocks, with the most trusted first."""
    number: int | None = None
    """Its number in its series."""
    interval_s: float | None = None
    """The time from one frame to the next, which a file of one frame may state too."""
    study: str = ""
    series: str = ""


@dataclass(frozen=True, kw_only=True, eq=False)
class Clip:
    """What a file's header states, and a function that reads its frames. Nothing in it names a patient."""

    format: str
    frame_count: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    """`shape` and `dtype` describe one frame as it is stored."""
    frames: Callable[[], Frames]
    """Each call opens the file anew, and gives exactly `frame_count` items."""
    data_file: Path | None = None
    """The file that holds the frames, in a format whose header may be a file of its own."""
    times: Floats | None = None
    """Each frame's time in seconds, or NaN for a frame that has none."""
    why_no_times: str = "holds no frame times"
    """The reason that `times` is None, worded to follow the file's name in a message."""
    playback_times: bool = False
    """Whether `times` are those at which a player shows the frames, which need not be the scan's."""
    acquisition: Acquisition = Acquisition()
    stream: Kind | None = None
    """The stream that the frames belong to, if the format can hold no other."""
    samples: Layout | None = None
    """The layout of RF samples, if the format leaves no doubt of it. It overrides the site file."""
    labelled_samples: Layout | None = None
    """The layout that the header's label claims. Labels can be wrong, so the site file overrides it."""
    orientation: str | None = None
    """PLUS's two orientation letters, such as MF. The site file overrides these too."""
    lines: Lines = "rows"
    """How the lines of RF lie. A bare array does not say: numpy's are assumed to be its rows, and MATLAB's to
    run along its longer side."""
    depth_mm: tuple[float, float] | None = None
    """The depths of the first and the last RF sample."""
    geometry: Geometry | None = None
    levels_from: Literal["window", "bits"] | None = None
    """What the reader has scaled a picture's stored values to grey levels by, if by anything."""
    colours_settled: bool = False
    """Whether the reader has applied the colour model, so that three channels are red, green and blue."""
    panels: tuple[Panel, ...] = ()
    scanner_settings: Sequence[str] = ()
    """Each frame's depth and zoom, as text that changes when they do. It is empty if the file has none."""
    transforms: Sequence[Mapping[str, TrackedTransform]] = ()
    """Each frame's transforms by name. The sequence is empty if the file has none."""
    notes: tuple[str, ...] = ()
    """Warnings for the user, worded to follow the file's name."""
    details: Mapping[str, float | str] = field(default_factory=dict)
    """Further values for `inspect` to show, such as the encoding."""


def check_size(
    count: int, shape: tuple[int, ...], dtype: np.dtype[Any], *, loaded_whole: bool = False
) -> int:
    """Refuse frames that are empty, not numbers or past a limit. Returns one frame's size in bytes.

    Set `loaded_whole` if the frames can only be loaded all at once, for which the limit is lower.
    """
    if dtype.kind not in "iufc" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
        raise InputError(f"holds samples of type {dtype.str}, which are not plain numbers.")
    sides = " × ".join(map(str, shape))
    if len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(
            f"holds frames of {sides or 'one number'}. The array must be (frames, rows, columns), "
            "or (frames, rows, columns, 3) for colour."
        )
    if count < 1 or min(shape[:2]) < 2:
        raise InputError(f"holds no pictures: it declares {count} frames of {sides}.")
    size = math.prod(shape) * dtype.itemsize
    if max(shape) > MAX_FRAME_SIDE or size > MAX_FRAME_BYTES:
        raise InputError(
            f"declares frames of {sides}, which is too large: the limit is {MAX_FRAME_SIDE} a side "
            f"and {MAX_FRAME_BYTES >> 20} MiB a frame."
        )
    limit = MAX_LOADED_BYTES if loaded_whole else MAX_STREAMED_BYTES
    if count > MAX_FRAMES or count * size > limit:
        raise InputError(
            f"declares {count} frames of {sides}, which is too large: the limit for such a file is "
            f"{MAX_FRAMES:,} frames and {limit >> 30} GiB. Split it into shorter clips."
        )
    return size


def whole_frame_panel(shape: tuple[int, ...], across_mm: float, down_mm: float) -> tuple[Panel, ...]:
    """The one panel of a format that states a spacing for the whole frame.

    Writers that do not know the spacing put 1 or 0, so those values give no panel.
    """
    if not (across_mm > 0 and down_mm > 0) or across_mm == down_mm == 1:
        return ()
    # Six figures hide the rounding of formats that store single precision.
    return (Panel((0, 0, shape[1], shape[0]), (float(f"{across_mm:.6g}"), float(f"{down_mm:.6g}"))),)


def checked_times(times: Array, count: int, name: str) -> Floats:
    """Convert the file's array called `name` to (count,) seconds, or refuse it if it is not that."""
    if times.dtype.kind not in "iuf" or times.size != count:
        raise InputError(
            f"has {count} frames but {times.size} values of type {times.dtype.str} in `{name}`. "
            "It needs one number for each frame, in seconds."
        )
    if times.dtype.kind != "f" and count > 2 and (np.diff(times.ravel()) == 1).all():
        raise InputError(
            f"has frame numbers in `{name}`, and not seconds. Divide them by the frame rate, or leave them "
            "out and add `frame_rate_hz` to the site file."
        )
    with np.errstate(invalid="ignore"):
        return times.astype(np.float64).ravel()


def natural_order(name: str) -> list[str]:
    """A key that sorts names as people number them, with 2 before 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
