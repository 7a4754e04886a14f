"""Brings the numbers in a file's pictures to grey levels from 0 to 255, or names the setting that would.

Linear power, decibels and fractions of 1 all fit between 0 and 255. Taken as grey levels they would give a
wrong curve that looks right, so numbers are taken as grey levels only where they evidently are.
"""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from sonograde.adapters.files.clip import BadFrame, Clip, Frames
from sonograde.adapters.files.colours import evident_colour_model
from sonograde.models.arrays import Array, Floats
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind
from sonograde.streamer.settings import DceSettings, RfSettings

_DB_PER_DECADE = {"power": 10, "amplitude": 20}
_PEAK_LEVEL = 245
"""The level that a linear cine's peak is given. It leaves room, so that the peak does not look clipped."""
_MAX_LEVEL = 300
"""Noise that was never clipped may pass 255, but not this."""
_MIN_PEAK_LEVEL = 64
"""A deep picture that stays darker than this does not use the bits that it declares."""
_SAMPLED_PIXELS = 4096
_CHECKED_ROW_STEP = 16
"""A wrong scale shows in any part of a picture, so only one row in this many is checked."""


def as_grey_levels(
    path: Path, clip: Clip, first: Array, stream: Kind, section: RfSettings | DceSettings
) -> Clip:
    """The clip with frames of grey levels, or of red, green and blue levels."""
    if first.ndim == 3 and not clip.colours_settled:
        clip = _with_colour_model(path, clip, first, stream, section)
    if isinstance(section.values, tuple):
        black, white = section.values
        return _converted(clip, lambda frame: _as_bytes(_as_floats(frame), black, white))
    if section.values not in (None, "grey"):
        return _log_compressed(path, clip, stream, section)
    if section.values == "grey" or first.dtype == np.uint8:
        return clip

    def doubt(what: str) -> InputError:
        if clip.levels_from:
            fault = (
                "exceed its window"
                if clip.levels_from == "window"
                else "do not fit the bits that it declares"
            )
            return InputError(
                f"{path} has values that {fault}. Add `values = [black, white]`, in its stored numbers, to "
                f"[{stream}] in the site file. For 8-bit levels that is `values = [0, 255]`."
            )
        return InputError(
            f"{path} holds {what}, which may not be grey levels. Add `values` to [{stream}] in the site "
            'file: "grey" for levels from 0 to 255, [black, white] for another range such as [0, 1], or '
            '"power", "amplitude" or "db".'
        )

    def checked(frame: Array) -> Array:
        if _MAX_LEVEL < (brightest := frame[::_CHECKED_ROW_STEP].max()) < np.inf:
            raise doubt(f"values up to {brightest:g}")
        return frame

    clip = _converted(clip, checked)
    if clip.levels_from == "bits":
        with closing(clip.frames()) as frames:
            if all(isinstance(frame, BadFrame) or frame.max() < _MIN_PEAK_LEVEL for frame in frames):
                raise doubt("")
    elif clip.levels_from is None and not _evidently_grey(clip):
        raise doubt(f"numbers of type {first.dtype.name}")
    return clip


def _with_colour_model(
    path: Path, clip: Clip, first: Array, stream: Kind, section: RfSettings | DceSettings
) -> Clip:
    if section.colour_model is None and evident_colour_model(first) == "ybr":
        raise InputError(
            f"{path} seems to hold luma and chroma, and not red, green and blue. "
            f'Add `colour_model = "ybr"` (or "rgb") to [{stream}] in the site file.'
        )
    channels = {"ybr": slice(0, 1), "bgr": slice(2, None, -1)}.get(section.colour_model or "")
    return _converted(clip, lambda frame: frame[..., channels]) if channels else clip


def _evidently_grey(clip: Clip) -> bool:
    """Whether the numbers are whole, or span the grey scale with speckle that is the same at every level.

    Speckle multiplies linear power and amplitude, so it grows with them. Log compression makes it additive.
    """
    with closing(_samples(clip)) as samples:
        before = next((each for each in samples if np.nanmax(each, initial=0) > 1), None)
        if before is None:
            return False
        known = before[np.isfinite(before)]
        if (known == np.rint(known)).all():
            return bool(known.min(initial=0) >= 0)
        speckle_at: dict[int, float] = {}
        for sample in samples:
            levels, changes = (sample + before) / 2, np.abs(sample - before)
            for low, high in ((16, 64), (112, 256)):
                if np.count_nonzero(within := (low <= levels) & (levels < high)) >= 50:
                    speckle_at.setdefault(low, float(np.median(changes[within])))
            if len(speckle_at) == 2:
                return speckle_at[16] > 0.5 and speckle_at[112] < 1.3 * speckle_at[16]
            before = sample
    return False


def _log_compressed(path: Path, clip: Clip, stream: Kind, section: RfSettings | DceSettings) -> Clip:
    """Show linear values or decibels as a scanner would, with the cine's peak just under white."""
    range_db, per_decade = section.dynamic_range_db, _DB_PER_DECADE.get(str(section.values))
    if range_db is None:
        raise InputError(
            f"{path} is turned to grey levels, which need a range. Add `dynamic_range_db`, such as 60, to "
            f"[{stream}] in the site file."
        )

    def decibels(values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return per_decade * np.log10(values) if per_decade else values

    peak_db, baseline_db = -np.inf, None
    for sample in map(decibels, _samples(clip)):
        if (known := sample[np.isfinite(sample)]).size:
            peak_db = max(peak_db, float(np.quantile(known, 0.999)))
            if baseline_db is None and (known > known.min()).any():  # The least is often a fill.
                baseline_db = float(np.quantile(known[known > known.min()], 0.25))
    if not np.isfinite(peak_db):
        raise InputError(f"{path} holds no {section.values} above 0. Correct `values` in [{stream}].")
    black_db = peak_db - range_db * _PEAK_LEVEL / 255
    if baseline_db is not None and baseline_db < black_db:
        raise InputError(
            f"{path} rises {peak_db - baseline_db:.0f} dB from its first frame, which would be black in a "
            f"range of {range_db:g} dB. Raise `dynamic_range_db` in [{stream}] in the site file to "
            f"{min(peak_db - baseline_db + 15, 150):.0f}."
        )
    return _converted(
        clip, lambda frame: _as_bytes(decibels(_as_floats(frame)), black_db, black_db + range_db)
    )


def _samples(clip: Clip) -> Generator[Floats, None, None]:
    """The same few thousand pixels of each frame that can be decoded, with NaN for any that is not finite."""
    with closing(clip.frames()) as frames:
        for frame in frames:
            if not isinstance(frame, BadFrame):
                step = 1 + math.isqrt(frame.size // _SAMPLED_PIXELS)
                sample = _as_floats(frame[::step, ::step]).ravel()
                yield np.where(np.abs(sample) < 1e37, sample, np.nan)


def _as_floats(frame: Array) -> Floats:
    with np.errstate(all="ignore"):
        return frame.astype(np.float32)


def _as_bytes(values: Floats, black: float, white: float) -> Array:
    """Scale, round and clip values to grey levels. NaN, as outside a fan, becomes black."""
    with np.errstate(all="ignore"):
        levels: Array = np.fmin(np.fmax((values - black) * (255 / (white - black)) + 0.5, 0), 255)
    return levels.astype(np.uint8)


def _converted(clip: Clip, convert: Callable[[Array], Array]) -> Clip:
    def frames() -> Frames:
        with closing(clip.frames()) as stored:
            for frame in stored:
                yield frame if isinstance(frame, BadFrame) else convert(frame)

    return replace(clip, frames=frames)
