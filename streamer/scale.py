"""Checks that the site's scale and frame rate hold for a stream's frames."""

import math
import statistics
from collections import deque
from collections.abc import Sequence
from itertools import pairwise

from sonograde.streamer.events import FILE_LINK, Frame, SizeSeen
from sonograde.streamer.settings import DceSettings, Geometry, PictureSettings, RfSettings, StreamSettings
from sonograde.streamer.transforms import spacing_of

_SAME_SPACING = 0.01
"""Spacings that differ by less than this share are the same, as a site file's rounding allows."""
SAME_EXTENT = 0.05
"""RF depths and widths within this share agree. A nominal depth is about this far from the last sample."""
_RF_STEPS_MM = (0.005, 0.08)
"""The distances between samples that were taken at 10 to 150 MHz."""
_LEAST_RF_ASPECT = 3
"""RF lines lie at least this many times as far apart as their samples. A picture's pixels are near square."""
_SAME_RATE = 0.1
"""Rates that differ by less than this share are the same. Scanners show their rate in whole numbers."""
_FRAMES_TO_MEASURE_RATE = 12


class FrameSizeCheck:
    """Notices a zoom or a change of depth, after which the site's scale would misplace every result.

    A scale whose size the site file does not state is tied to the first size that the stream can use, and to
    what the scanner reported then. The next case is told what was learned, or its first frame would be
    trusted at any zoom.
    """

    def __init__(self, settings: StreamSettings) -> None:
        self._device = settings.device
        self._rf = settings if isinstance(settings, RfSettings) and settings.trust != "site" else None
        """The settings of an RF stream, unless they overrule the spacing that its link states."""
        self._geometries = settings.frame_sizes()
        self._scanner_settings: dict[tuple[int, int], str] = {}
        self._matrix_spacings: dict[tuple[int, int], tuple[float, float]] = {}
        self._site_spacing_mm = _spacing_to_check(settings)

    def learn_from(self, frame: Frame) -> None:
        """Learn from a frame that the stream could use."""
        self.learn(_shape(frame), frame.scanner_settings, spacing_of(frame.matrix))

    def learn(
        self, shape: tuple[int, int], scanner_settings: str, matrix_spacing: tuple[float, float] | None
    ) -> None:
        """Tie any scale that has no size yet to this one, and note the depth that the scanner reports."""
        if shape not in self._geometries and None in self._geometries:
            self._geometries[shape] = self._geometries.pop(None)
        if shape in self._geometries and not self._scanner_settings.get(shape):
            self._scanner_settings[shape] = scanner_settings
        if shape in self._geometries and matrix_spacing:
            self._matrix_spacings.setdefault(shape, matrix_spacing)

    def learned(self, arrival: float) -> list[SizeSeen]:
        """Return the events that teach another case what this one has learned."""
        return [
            SizeSeen(
                arrival=arrival,
                device=self._device,
                shape=shape,
                scanner_settings=text,
                matrix_spacing=self._matrix_spacings.get(shape),
            )
            for shape, text in self._scanner_settings.items()
        ]

    def problem(self, frame: Frame) -> str | None:
        """Say why the site's scale does not hold for a frame, if it does not."""
        shape = _shape(frame)
        if shape not in self._geometries and None not in self._geometries:
            known = " or ".join(f"{rows} × {columns}" for rows, columns in filter(None, self._geometries))
            return (
                f"Frames are {shape[0]} × {shape[1]}, and the site's geometry is for {known}. "
                "Restore the scanner's depth and zoom."
            )
        usual = self._scanner_settings.get(shape)
        if usual and frame.scanner_settings and frame.scanner_settings != usual:
            return "The scanner's depth or zoom has changed. Restore it."
        before, now = self._matrix_spacings.get(shape), spacing_of(frame.matrix)
        if before and now and _differ(before, now):
            return (
                f"The scanner's depth or zoom has changed: its spacing was {_mm(before)}, and is {_mm(now)}. "
                "Restore it."
            )
        if self._site_spacing_mm and frame.spacing_mm and _differ(self._site_spacing_mm, frame.spacing_mm):
            return (
                f"The link states a spacing of {_mm(frame.spacing_mm)}, and the site's `spacing_mm` is "
                f"{_mm(self._site_spacing_mm)}. Restore the scanner's depth and zoom, or correct the site "
                'file. If the link is wrong, add `trust = "site"`.'
            )
        if self._rf and (geometry := self.geometry(frame)):
            return _line_length_problem(frame, self._rf, geometry)
        return None

    def geometry(self, frame: Frame) -> Geometry | None:
        """Return the RF geometry of a frame whose size the site's scale holds for."""
        shape = _shape(frame)
        return self._geometries[shape if shape in self._geometries else None]


class FrameRateCheck:
    """Compares the rate of a link's contrast frames with the site's, since every time in a curve rests on it.

    Once the two have agreed, the link's clock is trusted for the case: a sender or a service that is behind
    skips frames, and that contradicts nothing. A file's rate was compared when the file was opened.
    """

    def __init__(self, settings: StreamSettings) -> None:
        self._site_hz: float | None = None
        if isinstance(settings, DceSettings) and settings.trust != "file":
            self._site_hz = settings.frame_rate_hz
        self._clocks_s: deque[float] = deque(maxlen=_FRAMES_TO_MEASURE_RATE)

    def problem(self, frame: Frame, clock_s: float) -> str | None:
        """Take a frame's time on a clock that always grows, and describe any contradiction."""
        if self._site_hz is None or frame.link == FILE_LINK:
            return None
        self._clocks_s.append(clock_s)
        if len(self._clocks_s) < _FRAMES_TO_MEASURE_RATE:
            return None
        intervals_s = [after - before for before, after in pairwise(self._clocks_s)]
        # The median is right when frames are lost, and the mean when they come in bursts.
        rates_hz = [1 / max(middle(intervals_s), 1e-9) for middle in (statistics.median, statistics.fmean)]
        if any(math.isclose(rate_hz, self._site_hz, rel_tol=_SAME_RATE) for rate_hz in rates_hz):
            self._site_hz = None
            return None
        return (
            f"Frames come at {rates_hz[0]:.3g} a second, and the site's `frame_rate_hz` is "
            f"{self._site_hz:g}. Correct the scanner's rate or the sender's clock. If both are right, remove "
            "`frame_rate_hz`."
        )


def _spacing_to_check(settings: StreamSettings) -> tuple[float, float] | None:
    """Return the site's spacing of a picture, unless the site file says that it wins."""
    if not isinstance(settings, PictureSettings) or settings.spacing_mm is None or settings.trust == "site":
        return None
    spacing = settings.spacing_mm
    return spacing if isinstance(spacing, tuple) else (spacing, spacing)


def _line_length_problem(frame: Frame, settings: RfSettings, geometry: Geometry) -> str | None:
    """Describe a stated distance between RF samples that gives the lines another length than the site's.

    Most spacings that come with RF do not describe it. PLUS sends 1 × 1 or, from an Ultrasonix, the square
    pixels of the B-mode on the screen. So only a spacing that has the proportions of RF is believed, and only
    along the lines: a fan has no one pitch, and a sender that knows its sampling rate may invent the pitch.
    """
    if frame.spacing_mm is None:
        return None
    step_mm, pitch_mm = frame.spacing_mm
    if not (_RF_STEPS_MM[0] <= step_mm <= _RF_STEPS_MM[1] and pitch_mm >= _LEAST_RF_ASPECT * step_mm):
        return None
    stated_mm, site_mm = step_mm * (frame.pixels.shape[1] - 1), geometry.line_length_mm
    # The step of interleaved I/Q may be that from one number, or from one pair, to the next.
    interleaved = (settings.samples or frame.samples) == "iq_interleaved"
    lengths_mm = (stated_mm, stated_mm / 2) if interleaved else (stated_mm,)
    if any(abs(each - site_mm) <= SAME_EXTENT * site_mm for each in lengths_mm):
        return None
    return (
        f"The link states {step_mm:.3g} mm between samples, which does not give the {site_mm:g} mm lines of "
        "the site's `geometry`. Restore the scanner's depth, or correct the site file. If the link is wrong, "
        'add `trust = "site"`.'
    )


def _differ(one: Sequence[float], other: Sequence[float]) -> bool:
    return not all(math.isclose(a, b, rel_tol=_SAME_SPACING) for a, b in zip(one, other, strict=True))


def _mm(spacing: tuple[float, float]) -> str:
    return f"{spacing[0]:.4g} × {spacing[1]:.4g} mm"


def _shape(frame: Frame) -> tuple[int, int]:
    return frame.pixels.shape[0], frame.pixels.shape[1]
