"""Reads the picture's scale from the fields and the transform in which PLUS's drivers report it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sonograde.adapters.links.wire import stated_spacing
from sonograde.streamer.events import Event, Frame, Pose
from sonograde.streamer.transforms import spacing_of

_TRANSFORM = "ImageToTransducer"
_TRANSFORM_KEY = f"{_TRANSFORM}Transform"
# Moving the focus changes no geometry.
_SCALE_KEY = re.compile(
    rf"(?!.*foc)(.*(depth|spacing|zoom).*|TransducerOriginPix|Origin|Angles|LinearWidth|{_TRANSFORM_KEY})",
    re.IGNORECASE,
)


def scanner_settings(fields: Mapping[str, str]) -> str:
    """Return those of a frame's fields that change with the depth or the zoom, as one text."""
    keys = sorted(key for key in fields if len(key) < 64 and _SCALE_KEY.fullmatch(key))
    return " ".join(f"{key}={fields[key]}" for key in keys)[:1000]


def spacing_in_fields(fields: Mapping[str, str]) -> Iterator[tuple[float, float] | None]:
    """Yield each spacing, across and down in mm, that a frame's fields state. A garbled field gives none."""
    with suppress(KeyError, ValueError):
        across, down = map(float, fields["PixelSpacingMm"].split()[:2])
        yield spacing_of(np.diag([max(across, 0), max(down, 0), 1, 1]))
    with suppress(KeyError, ValueError):
        yield spacing_of(np.array(fields[_TRANSFORM_KEY].split(), float).reshape(4, 4))


class ZoomTransform:
    """Gives one connection's frames the scale that it sends beside them, as a transform of its own.

    That is the only way for a server to report a zoom in header version 1, which has no metadata.
    """

    def __init__(self) -> None:
        self._settings = ""
        self._spacing_mm: tuple[float, float] | None = None

    def follow(self, event: Event) -> Event:
        """Return the event. A frame that reports no scale gains the last one that was sent."""
        if isinstance(event, Pose) and event.device == _TRANSFORM and event.valid:
            numbers = " ".join(f"{number + 0.0:g}" for number in event.matrix.flat)
            self._settings = scanner_settings({_TRANSFORM_KEY: numbers})
            self._spacing_mm = stated_spacing(spacing_of(event.matrix))
        elif isinstance(event, Frame) and self._settings and not event.scanner_settings:
            spacing_mm = self._spacing_mm or event.spacing_mm
            return replace(event, scanner_settings=self._settings, spacing_mm=spacing_mm)
        return event
