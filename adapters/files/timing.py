"""Works out when each frame of a file was acquired, and the arrival time that its event is stamped with."""

from pathlib import Path

import numpy as np

from sonograde.adapters.files.clip import Clip
from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind
from sonograde.streamer.limits import MAX_FRAME_RATE_HZ
from sonograde.streamer.settings import DceSettings, RfSettings

_LONGEST_INTERVAL_S = 2.0
"""No live scan is slower than this, so a longer usual interval means that the times are not in seconds."""
_SAME_RATE = 0.03
"""Rates within this share of each other agree. It allows for rounding, and costs μ and κ as much."""
_LATEST_S = 1e11
"""A larger timestamp, which would be thousands of years, is treated as missing."""


def stated_times(clip: Clip) -> Floats | None:
    """The file's own times in seconds, NaN where a frame has none. None if they never advance."""
    if clip.times is None:
        return None
    times = np.where(np.abs(clip.times) < _LATEST_S, clip.times, np.nan)
    known = times[np.isfinite(times)]
    useful = known.size == 1 if clip.frame_count == 1 else np.any(np.diff(known) > 0)
    return times if useful else None


def usual_interval_s(times: Floats) -> float:
    """The usual step between frames, from the `stated_times` of more than one frame.

    It is the mean of the steps near the median, which neither gaps nor rounded timestamps can bias.
    """
    steps = np.diff(times[np.isfinite(times)])
    median = np.quantile(steps[steps > 0], 0.5, method="lower")
    return float(steps[np.abs(steps - median) < 0.6 * median].mean())


def frame_times(path: Path, clip: Clip, stream: Kind, section: RfSettings | DceSettings | None) -> Floats:
    """Each frame's time in seconds, from the file or else from the site's frame rate. It is never guessed."""
    # [rf] has a default rate, but a default says nothing about this file.
    site_hz = section.frame_rate_hz if section and "frame_rate_hz" in section.model_fields_set else None
    trust, times = section.trust if section else None, stated_times(clip)
    if clip.frame_count == 1:
        return np.zeros(1) if times is None else times
    if times is None and site_hz:
        return np.arange(clip.frame_count) / site_hz
    if times is None:
        problem = clip.why_no_times if clip.times is None else "has frame times that never advance"
        raise InputError(
            f"{path} {problem}. Add `frame_rate_hz`, the rate at which it was taken, "
            f"to [{stream}] in the site file."
        )
    interval_s = usual_interval_s(times)
    plausible = 0.5 / MAX_FRAME_RATE_HZ <= interval_s <= _LONGEST_INTERVAL_S
    # In [rf] the rate is that of the window, which a scanner's own clock does not contradict.
    comparable = stream != "rf" or clip.playback_times or not plausible
    disagrees = comparable and site_hz is not None and not _has_rate(times, site_hz)
    if site_hz and disagrees and trust == "site":
        start = np.nanmin(times)
        times = start + (times - start) / (interval_s * site_hz)  # Stretching the times keeps their gaps.
    elif not plausible:
        raise InputError(
            f"{path} has frames {interval_s:.3g} s apart, which no live scan has. Its times must be in "
            f'seconds. To rescale them, add `frame_rate_hz` and `trust = "site"` '
            f"to [{stream}] in the site file."
        )
    elif disagrees and trust is None:
        raise InputError(
            f"{path} states {1 / interval_s:.4g} frames a second, and the site's `frame_rate_hz` is "
            f"{site_hz:g}. If it was taken at {site_hz:g} and only plays at another speed, add "
            f'`trust = "site"` to [{stream}] in the site file. If the file is right, add `trust = "file"`.'
        )
    # The engine takes a time of 0 to mean a sender without a clock. Times that rise through 0 avoid it.
    return np.where((times == 0) & (np.diff(times, prepend=0) > 0), 1e-9, times)


def _has_rate(times: Floats, rate_hz: float) -> bool:
    """Whether frames come at this rate, either usually or on average."""
    mean_s = float(np.nanmax(times) - np.nanmin(times)) / (times.size - 1)
    return any(abs(step_s * rate_hz - 1) <= _SAME_RATE for step_s in (usual_interval_s(times), mean_s))


def arrivals(times: Floats) -> Floats:
    """Arrival times that follow `times` and never decrease. A frame with no time arrives with the last."""
    known = np.isfinite(times)
    held = times[np.maximum.accumulate(np.where(known, np.arange(times.size), known.argmax()))]
    # A single outlier is replaced, or it would look like hours without frames, which end a case.
    before, own, after = held[:-2], held[1:-1], held[2:]
    outlier = (before <= after) & (np.maximum(own - after, before - own) > _LONGEST_INTERVAL_S)
    own[outlier] = before[outlier]
    steps = np.diff(held, prepend=held[0])
    if not np.any(steps < 0):
        return held
    monotonic: Floats = held + np.cumsum(np.where(steps < 0, usual_interval_s(times) - steps, 0))
    return monotonic
