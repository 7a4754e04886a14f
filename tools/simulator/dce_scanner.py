"""A simulated contrast scanner's screen: its size, fan, speckle, lettering and colour."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from sonograde.models.arrays import Array, Bools, Floats
from sonograde.streamer.settings import DceSettings
from sonograde.tools.simulator.rf import FAN

SPECKLE_OFFSETS = 4096
_VIEW_MM = (76.8, 48.0)
_ABOVE_FACE_MM = 4.8
_SPECKLE_AT_FACE_MM, _SPECKLE_GROWTH = 0.12, 0.004
"""The speckle's σ at the probe's face, and its growth for each mm of depth."""
_RULER_X_MM = 29.0
_LETTERING_GREY = 235
_SEPIA = np.array([40, -8, -63])
"""The RGB offset that tints mid-grey. It does not change the luma."""


@dataclass(frozen=True)
class DceScanner:
    """The settings of a simulated contrast scanner, and the drawing of its screen."""

    columns: int = 192
    rows: int = 128
    """`columns` and `rows` are the size of one panel. The pixel spacing is chosen to fit the fan into it."""
    rate_hz: float = 5
    dynamic_range_db: float = 38
    noise_grey: float = 19
    dual_panel: bool = False
    """Show B-mode on the left and contrast on the right, so that a frame has twice the columns."""
    tint: bool = False
    """Give sepia frames of shape (rows, columns, 3)."""
    probe_at_bottom: bool = False
    refresh_hz: float | None = None
    """How often the screen changes. Under `rate_hz`, frames repeat as in a screen capture."""
    lettering: bool = True
    """Draw text and ruler marks, some of them inside the fan."""

    @property
    def spacing_mm(self) -> float:
        return round(max(_VIEW_MM[0] / self.columns, _VIEW_MM[1] / self.rows), 4)

    def settings(self, **others: Any) -> DceSettings:
        """Return a site's [dce] section for this scanner."""
        column, row = self._origin_px
        own: dict[str, Any] = {"spacing_mm": self.spacing_mm, "dynamic_range_db": self.dynamic_range_db}
        if self.probe_at_bottom:
            row, own["flip"] = self.rows - 1 - row, "y"
        if self.dual_panel:
            column += self.columns
            own["crop"] = (self.columns, 0, 2 * self.columns, self.rows)
            own["bmode_crop"] = (0, 0, self.columns, self.rows)
        return DceSettings.model_validate(own | {"origin_px": (column, row)} | others)

    @cached_property
    def positions(self) -> tuple[Floats, Floats]:
        """x and y in mm of a panel's pixels, each (rows, columns), with the probe at the top."""
        rows, columns = np.indices((self.rows, self.columns))
        return (columns - self._origin_px[0]) * self.spacing_mm, (rows - self._origin_px[1]) * self.spacing_mm

    @cached_property
    def fan(self) -> Bools:
        return in_fan(*self.positions)

    @property
    def speckle(self) -> Floats:
        """Noise of unit variance, (rows, columns + SPECKLE_OFFSETS). Any run of columns fills a panel."""
        return _speckle(self.rows, self.columns + SPECKLE_OFFSETS, self.spacing_mm)

    def arrange(self, contrast: Array, bmode: Array | None = None) -> Array:
        """Put panels where a frame has them. A dual frame without a B-mode has zeros there."""
        if self.dual_panel:
            contrast = np.hstack([np.zeros_like(contrast) if bmode is None else bmode, contrast])
        return np.ascontiguousarray(contrast[::-1]) if self.probe_at_bottom else contrast

    def show(self, contrast: Floats, bmode: Floats | None) -> Array:
        """Turn panels of grey levels into a uint8 frame."""
        frame = self.arrange(self._clipped(contrast), None if bmode is None else self._clipped(bmode))
        if self.lettering:
            frame.ravel()[self._letters] = _LETTERING_GREY
        return self._sepia.take(frame, axis=0) if self.tint else frame

    @property
    def _origin_px(self) -> tuple[int, int]:
        return self.columns // 2, round(_ABOVE_FACE_MM / self.spacing_mm)

    def _clipped(self, grey: Floats) -> Array:
        clipped: Array = (grey + 0.5).clip(0, 255).astype(np.uint8) * self.fan
        return clipped

    @cached_property
    def _sepia(self) -> Array:
        grey = np.arange(256)[:, None]
        colours: Array = np.rint(grey + _SEPIA * 4 * grey * (255 - grey) / 255**2).astype(np.uint8)
        return colours

    @cached_property
    def _letters(self) -> Array:
        """The flat indices of a frame's text and ruler."""
        panel = Image.new("1", (self.columns, self.rows))
        draw, pixels_per_mm = ImageDraw.Draw(panel), 1 / self.spacing_mm

        def place(x_mm: float, y_mm: float) -> tuple[float, float]:
            row = self._origin_px[1] + y_mm * pixels_per_mm
            column = self._origin_px[0] + x_mm * pixels_per_mm
            return column, self.rows - 1 - row if self.probe_at_bottom else row

        for words, x_mm, y_mm in (("SIMULATED", -25, -1), ("MI 0.06", 15, 35)):
            draw.text(place(x_mm, y_mm), words, 1, anchor="mm", font_size=max(2.4 * pixels_per_mm, 4))
        for depth_mm in range(0, 41, 5):
            draw.line([place(_RULER_X_MM, depth_mm), place(_RULER_X_MM + 1.2, depth_mm)], 1, 2)
        return np.flatnonzero(np.tile(np.asarray(panel), 1 + self.dual_panel))


def in_fan(x_mm: Floats, y_mm: Floats, margin_mm: float = 0.0) -> Bools:
    near, far = FAN.radius_mm
    radius, angle = np.hypot(x_mm, y_mm + near), np.arctan2(np.abs(x_mm), y_mm + near)
    from_side_mm = radius * (np.radians(FAN.angle_deg[1]) - angle)
    inside: Bools = np.minimum(np.minimum(radius - near, far - radius), from_side_mm) >= margin_mm
    return inside


@lru_cache(maxsize=2)
def _speckle(rows: int, columns: int, spacing_mm: float) -> Floats:
    """Blur white noise with a Gaussian that widens with depth."""
    row = np.arange(rows)
    sigma_px = (_SPECKLE_AT_FACE_MM / spacing_mm + _SPECKLE_GROWTH * row)[:, None]
    down = np.exp(-np.minimum(((row - row[:, None]) / sigma_px) ** 2 / 2, 30)).astype(np.float32)
    across = np.exp(-2 * (np.pi * sigma_px * np.fft.rfftfreq(columns)) ** 2).astype(np.float32)
    white = np.random.default_rng(0).standard_normal((rows, columns), np.float32)
    speckle: Floats = np.fft.irfft(np.fft.rfft(down @ white) * across, columns)
    speckle /= speckle.std(axis=1, keepdims=True)
    return speckle
