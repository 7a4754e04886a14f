"""Describes a scanner's file for `inspect`.

The description holds only numbers, names of devices and our own words. A header's text may name a patient.
"""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from sonograde.adapters.files import formats, parts
from sonograde.adapters.files.clip import Clip
from sonograde.adapters.files.levels import as_grey_levels
from sonograde.adapters.files.rf_layout import rf_settings, stated_samples
from sonograde.adapters.files.settings import evident_stream, picture_settings
from sonograde.adapters.files.source import first_frame
from sonograde.adapters.files.timing import frame_times, stated_times, usual_interval_s
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind
from sonograde.streamer.settings import DceSettings


def describe_clip(path: Path) -> dict[str, Any]:
    """Describe a file, or the scan in a folder, from its headers and its first frame."""
    files = parts.files_of_scan([path])
    clip = formats.read_clip(files[0]) if len(files) == 1 else parts.read_parts([path], files, "dce", None)
    first = first_frame(path, clip)
    stream = evident_stream(clip, first)
    spacings = {panel.spacing_mm for panel in clip.panels} if stream != "rf" else set()
    tracked = Counter(name for held in clip.transforms for name, pose in held.items() if pose.valid)
    problems = _problems(path, clip, first, stream) if stream else []
    return {
        "type": "file",
        "format": clip.format,
        "stream": stream,
        "frames": clip.frame_count,
        "shape": clip.shape,
        "dtype": clip.dtype.name,
        **_timing(clip),
        "samples": stated_samples(clip),
        "orientation": clip.orientation,
        "depth_mm": clip.depth_mm,
        "spacing_mm": spacings.pop() if len(spacings) == 1 else None,
        "panels": [
            {"crop": each.box, "spacing_mm": each.spacing_mm} for each in clip.panels if stream != "rf"
        ],
        "frames_with_pose": {name: tracked[name] for held in clip.transforms for name in held},
        **clip.details,
        "warnings": [f"It {note}" for note in clip.notes] or None,
        "site_needs": [*problems, *_always_needed(clip, stream)],
    }


def _timing(clip: Clip) -> dict[str, float]:
    times = stated_times(clip)
    if times is None or clip.frame_count == 1:
        return {}
    return {
        "duration_s": round(float(np.nanmax(times) - np.nanmin(times)), 6),
        "frame_rate_hz": round(1 / usual_interval_s(times), 3),
    }


def _problems(path: Path, clip: Clip, first: Array, stream: Kind) -> list[str]:
    """The refusals that `analyze` would give for this file without a site file."""
    checks = (
        lambda: (
            rf_settings(path, clip, first, {}) if stream == "rf" else picture_settings(path, clip, {}, stream)
        ),
        lambda: frame_times(path, clip, stream, None),
        lambda: stream == "rf" or as_grey_levels(path, clip, first, stream, DceSettings()),
    )
    problems = []
    for check in checks:
        try:
            check()
        except InputError as error:
            problems.append(str(error).replace(str(path), "It", 1))
    return problems


def _always_needed(clip: Clip, stream: Kind | None) -> list[str]:
    """The settings that the site file must give because no format stores them."""
    if stream is None:
        return ["It could hold RF or contrast pictures. Give the site file only that section, or use `--as`."]
    if stream == "dce":
        return ["No file states its dynamic range. Add `dynamic_range_db` to [dce] in the site file."]
    if clip.geometry:
        return []
    settings = "`geometry`" if stated_samples(clip) else "`geometry` and `samples`"
    return [f"It does not state where its lines lie. Add {settings} to [rf] in the site file."]
