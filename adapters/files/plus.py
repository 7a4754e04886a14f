"""Reads the fields that PLUS adds to a MetaImage or NRRD header for a sequence of tracked frames."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import IO

import numpy as np

from sonograde.adapters.files.clip import BadFrame, Clip, Frames, TrackedTransform, whole_frame_panel
from sonograde.adapters.links.igtl.zoom import scanner_settings, spacing_in_fields
from sonograde.adapters.links.wire import stated_spacing
from sonograde.models.errors import InputError
from sonograde.streamer.events import Layout
from sonograde.streamer.limits import MAX_NAME_CHARS
from sonograde.streamer.transforms import is_affine, spacing_of

_MAX_HEADER_BYTES = 128 << 20
_MAX_LINES = 1_000_000
_MAX_LINE_BYTES = 1 << 20

_FRAME_FIELD = re.compile(r"Seq_Frame(\d{1,9})_(.+)", re.ASCII)
_TRANSFORM = re.compile(r"(\w+To\w+)Transform", re.ASCII)
_ORIENTATION = re.compile(r"[MU][FN]|[FN][MU]")
_LAYOUTS: dict[str, Layout] = {
    "RF_REAL": "real",
    "RF_IQ_LINE": "iq_interleaved",
    "RF_I_LINE_Q_LINE": "iq_rows",
}


def header_lines(file: IO[bytes]) -> Iterator[str]:
    """Read a text header's lines, without their line ends. The file is left just after the last one."""
    for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b"")):
        if len(line) == _MAX_LINE_BYTES or number > _MAX_LINES or file.tell() > _MAX_HEADER_BYTES:
            raise InputError(
                f"has a header that is too large: the limit is {_MAX_HEADER_BYTES >> 20} MiB, "
                f"in {_MAX_LINES:,} lines of up to {_MAX_LINE_BYTES >> 20} MiB."
            )
        yield line.decode("latin-1").rstrip("\r\n")


def with_sequence_fields(clip: Clip, fields: Mapping[str, str]) -> Clip:
    """Add PLUS's times, poses, statuses, zooms and labels to a clip. Any field may be missing."""
    times = np.full(clip.frame_count, np.nan)
    poses: dict[int, dict[str, TrackedTransform]] = {}
    invalid = set()
    scales: dict[int, dict[str, str]] = {}
    for key, value in fields.items():
        if not (match := _FRAME_FIELD.fullmatch(key)) or (number := int(match[1])) >= clip.frame_count:
            continue
        if _reports_scale(match[2]) and fields.get(f"{key}Status", "OK").upper() == "OK":
            scales.setdefault(number, {})[match[2]] = value
        if match[2] == "Timestamp":
            times[number] = _numbers(value, 1)[0]
        elif match[2] in ("ImageStatus", "Status") and value.upper() != "OK":
            invalid.add(number)
        elif len(match[2]) <= MAX_NAME_CHARS and (name := _TRANSFORM.fullmatch(match[2])):
            matrix = np.reshape(_numbers(value, 16), (4, 4))
            valid = fields.get(f"{key}Status", "OK").upper() == "OK" and is_affine(matrix)
            poses.setdefault(number, {})[name[1]] = TrackedTransform(matrix if valid else np.eye(4), valid)

    def frames() -> Frames:
        for number, frame in enumerate(clip.frames()):
            yield BadFrame("invalid_image", "a frame is marked invalid") if number in invalid else frame

    # A third letter concerns volumes only.
    letters = _ORIENTATION.match(
        fields.get("UltrasoundImageOrientation") or fields.get("ultrasound image orientation", "")
    )
    kind = fields.get("UltrasoundImageType") or fields.get("ultrasound image type", "")
    empty: dict[str, TrackedTransform] = {}
    spacing_mm = stated_spacing(*spacing_in_fields(scales[min(scales)])) if scales else None
    return replace(
        clip,
        panels=clip.panels or (whole_frame_panel(clip.shape, *spacing_mm) if spacing_mm else ()),
        scanner_settings=_zooms(clip.frame_count, scales, poses),
        frames=frames,
        times=times if np.isfinite(times).any() else None,
        why_no_times="holds no timestamps",
        labelled_samples=_LAYOUTS.get(kind),
        orientation=letters[0] if letters else None,
        transforms=[poses.get(number, empty) for number in range(clip.frame_count)] if poses else (),
    )


@lru_cache(maxsize=256)
def _reports_scale(name: str) -> bool:
    return bool(scanner_settings({name: ""}))


def _zooms(
    count: int, scales: Mapping[int, Mapping[str, str]], poses: Mapping[int, Mapping[str, TrackedTransform]]
) -> list[str]:
    """A text for each frame that changes with the depth or the zoom. A frame's missing fields change nothing.

    A transform from the image, such as ImageToProbe, is in pixels, so its scale changes too.
    """
    fields: dict[str, str] = {}
    for number in sorted(scales, reverse=True):  # A field that comes late is taken to have held till then.
        fields |= scales[number]
    spacings: dict[str, tuple[float, float]] = {}
    zooms, text = [], scanner_settings(fields)
    for number in range(count):
        if not scales.get(number, {}).items() <= fields.items():
            fields |= scales[number]
            text = scanner_settings(fields)
        for name, pose in poses.get(number, {}).items():
            spacing = spacing_of(pose.matrix) if name.startswith("ImageTo") and pose.valid else None
            if spacing and math.dist(spacings.setdefault(name, spacing), spacing) > 0.01 * min(spacing):
                spacings[name] = spacing
        zooms.append(text + "".join(f" {across:.3g} {down:.3g}" for across, down in spacings.values()))
    return zooms if fields or spacings else []


def _numbers(text: str, count: int) -> list[float]:
    """Parse `count` numbers. A damaged field gives NaN, so that only its own frame is lost."""
    try:
        numbers = [float(word) for word in text.split()]
    except ValueError:
        numbers = []
    return numbers if len(numbers) == count else [np.nan] * count
