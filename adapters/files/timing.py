"""Works out when each frame of a file was acquired, and the arrival time that its event is stamped with."""

from pathlib import Path

import numpy as np

from sonograde.adapters.files.clip import Clip
from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind
from sonograde.streamer.limits import MAX_FRAME_RATE_HZ

_LONGEST_INTERVAL_S = 2.0
"""No live scan is slower than this, so a longer usual interval means that the times are not in seconds."""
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
    """The median step between frames, from the `stated_times` of more than one frame."""
    steps = np.diff(times[np.isfinite(times)])
    return float(np.median(steps[steps > 0]))


def frame_times(path: Path, clip: Clip, stream: Kind, site_rate_hz: float | None) -> Floats:
    """Each frame's time in seconds, from the file or else from the site's frame rate. It is never guessed."""
    times = stated_times(clip)
    if clip.frame_count == 1:
        return np.zeros(1) if times is None else times
    if times is None:
        problem = clip.why_no_times if clip.times is None else "has frame times that never advance"
    elif not 0.5 / MAX_FRAME_RATE_HZ <= (interval := usual_interval_s(times)) <= _LONGEST_INTERVAL_S:
        # The site's rate is no remedy here: it would hide a wrong unit along with every gap.
        raise InputError(
            f"{path} has frames {interval:.3g} s apart, which no live scan has. Its times must be in seconds."
        )
    else:
        # The engine takes a time of 0 to mean a sender without a clock. Times that rise through 0 avoid it.
        return np.where((times == 0) & (np.diff(times, prepend=0) > 0), 1e-9, times)
    if site_rate_hz is None:
        raise InputError(
            f"{path} {problem}. Add `frame_rate_hz`, the rate at which it was taken, "
            f"to [{stream}] in the site file."
        )
    return np.arange(clip.frame_count) / site_rate_hz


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
