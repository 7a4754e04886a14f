"""Works out how a file's RF is laid out, and refuses a layout that its samples contradict."""

import logging
from pathlib import Path
from typing import Any, get_args

import numpy as np

from sonograde.adapters.files.clip import Clip
from sonograde.models.arrays import Array, Floats
from sonograde.models.errors import InputError
from sonograde.streamer.events import Layout, Orientation
from sonograde.streamer.scale import SAME_EXTENT
from sonograde.streamer.settings import Geometry, Linear

log = logging.getLogger(__name__)

BMODE_ADVICE = ' To grade B-mode pictures, put `samples = "bmode"` in [rf].'
_CLEAR_CORRELATION = 0.3
"""A correlation beyond this is no chance in a frame of `_MIN_SAMPLES`, and one under half of it is none."""
_MIN_SAMPLES = 500
_PATCH_SIDE = 128
"""Correlations are measured in a square of this side at the frame's centre."""


def rf_settings(path: Path, clip: Clip, first: Array, section: dict[str, Any]) -> dict[str, Any]:
    """The `samples`, `orientation` and `geometry` of an RF file, given its first frame and [rf]."""
    from sonograde.models.rf.signal_checks import is_picture  # A contrast file does without its scipy.fft.

    if first.ndim == 2 and first.min() >= 0 and is_picture(first):
        raise InputError(f"{path} holds pictures, and not RF.{BMODE_ADVICE}")
    orientation = section.get("orientation") or stated_orientation(clip)
    if clip.orientation and orientation is None:
        raise InputError(
            f"{path} has orientation {clip.orientation}, a picture's letters, which do not say how RF lies. "
            'Add `orientation` to [rf] in the site file: "FM" if each row is a line whose depth grows.'
        )
    if clip.lines != "rows" and first.ndim == 2:
        _check_line_axis(path, clip, first)
    samples = _samples(path, clip, first.T if lines_are_columns(clip) else first, section.get("samples"))
    return {"samples": samples, "orientation": orientation} | _geometry(path, clip, section)


def stated_samples(clip: Clip) -> Layout | None:
    """The layout of RF samples according to the file alone."""
    return "iq_interleaved" if clip.dtype.kind == "c" else clip.samples or clip.labelled_samples


def stated_orientation(clip: Clip) -> Orientation | None:
    """The orientation of RF according to the file alone. A picture's letters, such as MF, give none."""
    return next((known for known in get_args(Orientation) if known == clip.orientation), None)


def lines_are_columns(clip: Clip) -> bool:
    """Whether each frame must be transposed to give (lines, samples)."""
    return clip.lines == "longer_side_assumed" and clip.shape[0] > clip.shape[1]


def _check_line_axis(path: Path, clip: Clip, first: Array) -> None:
    """Refuse a bare array whose lines may lie the other way than is assumed.

    Real RF oscillates along its lines, and not across them. Without that evidence, lines are long.
    """
    frame = first.T if lines_are_columns(clip) else first
    along, across = (_correlations(each).min() < -_CLEAR_CORRELATION for each in (frame, frame.T))
    if clip.dtype.kind == "c" or along == across:
        doubtful = clip.lines == "rows_assumed" and clip.shape[0] > clip.shape[1]
    else:
        doubtful = across
    if doubtful:
        raise InputError(
            f"{path} has frames of {clip.shape[0]} × {clip.shape[1]}, and it is in doubt which axis "
            "counts the lines. Name the array's axes in order, in [rf] in the site file, such as "
            '`axes = ["frames", "samples", "lines"]` or `axes = ["lines", "samples", "frames"]`.'
        )


def _samples(path: Path, clip: Clip, frame: Array, given: Layout | None) -> Layout | None:
    if clip.samples or clip.dtype.kind == "c":
        if given not in (None, samples := stated_samples(clip)):
            log.warning('%s holds samples = "%s", whatever the site file says.', path, samples)
        return samples
    if given or frame.ndim != 2:
        return given
    label = clip.labelled_samples
    if label and label != "real":
        if _is_band_pass(frame, label):
            raise InputError(
                f"{path} contradicts itself: it is labelled {label}, but has the spectrum of real RF. "
                f'Add `samples = "real"` (or "{label}") to [rf] in the site file.'
            )
    elif likely := _evident_iq_layout(frame):
        raise InputError(
            f'{path} seems to hold I/Q, and does not say so. Add `samples = "{likely}"` (or "real") to [rf] '
            "in the site file."
        )
    return label


def _evident_iq_layout(frame: Array) -> Layout | None:
    """The layout of a frame whose samples or rows alternate between two unlike series, as I and Q do."""
    along, across = _correlations(frame), _correlations(frame.T)

    def alternates(lags: Floats) -> bool:
        return bool(abs(lags[0]) < _CLEAR_CORRELATION / 2 and lags[1] > _CLEAR_CORRELATION)

    if alternates(along):
        return "iq_interleaved"
    is_baseband = along[0] > _CLEAR_CORRELATION and along.min() > -_CLEAR_CORRELATION / 2
    return "iq_rows" if is_baseband and alternates(across) else None


def _correlations(frame: Array) -> Floats:
    """The correlation of signs along the rows, at lags of 1 to 8. No bright echo can decide it."""
    if frame.size < _MIN_SAMPLES:
        return np.zeros(8)
    rows, columns = (slice(max(side // 2 - _PATCH_SIDE // 2, 0), None) for side in frame.shape)
    frame = frame[rows, columns][:_PATCH_SIDE, :_PATCH_SIDE]
    finite = np.nan_to_num(frame, posinf=0, neginf=0).clip(-1e30, 1e30) if frame.dtype.kind == "f" else frame
    signs = np.sign(finite - np.median(finite[:: 1 + frame.size // 2000])).astype(np.float32)
    lags = range(1, min(9, frame.shape[1] // 2 + 1))
    return np.array([*((signs[:, lag:] * signs[:, :-lag]).mean() for lag in lags), 0])


def _is_band_pass(frame: Array, label: Layout) -> bool:
    """Whether a frame that is labelled as I/Q has the spectrum of real RF.

    Demodulated I/Q has its power near 0 Hz. Real RF read as I/Q has little there, and some on each side.
    """
    pairs = np.nan_to_num(frame if label == "iq_rows" else frame.T, posinf=0, neginf=0).clip(-1e30, 1e30)
    iq = pairs[: len(pairs) // 2 * 2 : 2] + 1j * pairs[1::2].astype(float)
    lines = iq if label == "iq_rows" else iq.T
    power = np.mean(np.abs(np.fft.fft(lines - lines.mean(axis=1, keepdims=True))) ** 2, axis=0)
    frequency = np.fft.fftfreq(power.size)
    low = power[np.abs(frequency) < 0.02]
    above, below = power[frequency > 0].sum(), power[frequency < 0].sum()
    return bool(low.size > 4 and low.mean() < 0.15 * power.mean() and below / 30 < above < below * 30)


def _geometry(path: Path, clip: Clip, section: dict[str, Any]) -> dict[str, Any]:
    """The `geometry` that the file gives, unless the site has its own and that agrees or is trusted."""
    given = [each for each in section.get("geometry", ()) if each.shape in (None, clip.shape)]
    if not given or clip.depth_mm is None:
        return {"geometry": clip.geometry} if clip.geometry else {}
    own = next((each for each in given if each.shape), given[0])
    sizes_mm = {"a depth": (clip.depth_mm[1] - clip.depth_mm[0], own.line_length_mm)}
    if isinstance(own, Linear):
        sizes_mm["a last sample at a depth"] = clip.depth_mm[1], own.depth_mm[1]
    if clip.geometry:
        sizes_mm["a width"] = _width_mm(clip.geometry), _width_mm(own)
    for name, (stated_mm, site_mm) in sizes_mm.items():
        if abs(stated_mm - site_mm) <= SAME_EXTENT * site_mm or section.get("trust") == "site":
            continue
        if section.get("trust") == "file" and clip.geometry:
            return {"geometry": clip.geometry}
        remedy = 'add `trust = "file"`' if clip.geometry else "correct `geometry`"
        raise InputError(
            f"{path} states {name} of {stated_mm:.3g} mm, and the site's `geometry` one of {site_mm:.3g}. "
            f'If the file is right, {remedy} in [rf] in the site file. If not, add `trust = "site"`.'
        )
    return {}


def _width_mm(geometry: Geometry) -> float:
    """The distance from the first line's first sample to the last line's, along the probe's face."""
    if isinstance(geometry, Linear):
        return geometry.width_mm
    return float(geometry.radius_mm[0] * np.radians(geometry.angle_deg[1] - geometry.angle_deg[0]))
