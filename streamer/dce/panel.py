"""Where the contrast picture lies in a frame, and where its pixels and cells lie in the image plane."""

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.grid import cell_means, luma
from sonograde.models.dce.parameters import BIN_S, GRID_MM, WINDOW_S
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_RING_BYTES
from sonograde.streamer.settings import Box, DceSettings
from sonograde.streamer.transforms import grid_to_plane

_LEAST_CELLS = 2
_OVERSHOOT = 512
"""Noise that was never clipped may pass 255, but a frame that passes this is on another scale."""


class UnusableFrameError(Exception):
    def __init__(self, counted_as: str, reason: str) -> None:
        super().__init__(reason)
        self.counted_as = counted_as


def calibration(settings: DceSettings) -> tuple[tuple[float, float], float]:
    """The pixel spacing (across, down), and the dB of one grey level. Raises InputError."""
    if settings.spacing_mm is None:
        raise InputError("The contrast frames' scale is unknown. Add `spacing_mm` to [dce] in the site file.")
    if settings.dynamic_range_db is None:
        raise InputError(
            "The contrast frames' dynamic range is unknown. Add `dynamic_range_db` to [dce] in the site "
            "file: the scanner shows it on its screen."
        )
    for name, box in (("crop", settings.crop), ("bmode_crop", settings.bmode_crop)):
        if box and min(_size(box)) < 1:
            raise InputError(f"[dce] `{name}` is empty. Give it as [left, top, right, bottom] in pixels.")
    if settings.bmode_crop and (not settings.crop or _size(settings.crop) != _size(settings.bmode_crop)):
        raise InputError("[dce] `bmode_crop` needs a `crop` of the same size, around the contrast panel.")
    spacing = settings.spacing_mm
    return spacing if isinstance(spacing, tuple) else (spacing, spacing), settings.dynamic_range_db / 255


class Layout:
    """Of frames of one size. Raises UnusableFrameError if the settings do not suit it."""

    def __init__(self, settings: DceSettings, rows: int, columns: int) -> None:
        (across_mm, down_mm), self.db_per_grey = calibration(settings)
        self.frame_shape = rows, columns
        box = settings.crop or (0, 0, columns, rows)
        self.boxes = [box, settings.bmode_crop] if settings.bmode_crop else [box]
        """The contrast panel, and the B-mode panel if there is one."""
        if any(right > columns or bottom > rows for _, _, right, bottom in self.boxes):
            raise UnusableFrameError(
                "geometry",
                f"A [dce] crop reaches outside the frame, which is {columns} wide and {rows} high.",
            )
        down, across = (max(1, round(GRID_MM / spacing)) for spacing in (down_mm, across_mm))
        self.cell_px, self.step_mm = (down, across), (down * down_mm, across * across_mm)
        self.shape = (_size(box)[0] // down, _size(box)[1] // across)
        if min(self.shape) < _LEAST_CELLS or 4 * np.prod(self.shape) * WINDOW_S / BIN_S > MAX_RING_BYTES:
            height_mm, width_mm = np.multiply(_size(box), (down_mm, across_mm))
            raise UnusableFrameError(
                "geometry",
                f"The contrast picture would be {width_mm:.3g} by {height_mm:.3g} mm. "
                "Check `spacing_mm` and `crop` in [dce].",
            )
        flip = settings.flip or ""
        step = np.array([-across_mm if "x" in flip else across_mm, -down_mm if "y" in flip else down_mm])
        first = np.subtract(box[:2], settings.origin_px or (0, 0)) * step
        self.pixel_to_plane = grid_to_plane((first[0], first[1]), (step[0], step[1]))
        self.cell_to_plane = self.pixel_to_plane @ grid_to_plane(
            ((across - 1) / 2, (down - 1) / 2), (across, down)
        )

    def panels(self, pixels: Array) -> tuple[Array, list[Array]]:
        """The contrast panel as uint8 in its own colours, and each panel as uint8 luma."""
        if pixels.shape[:2] != self.frame_shape:
            raise ValueError(f"A layout for frames of {self.frame_shape} cannot read one of {pixels.shape}.")
        panels = [_panel(pixels, box) for box in self.boxes]
        return panels[0][0], [grey for _, grey in panels]

    def sampled(self, panel: Array) -> Array:
        """A panel's pixel in the middle of every second cell, along both axes."""
        (down, across), (rows, columns) = self.cell_px, self.shape
        return panel[down // 2 : rows * down : 2 * down, across // 2 : columns * across : 2 * across]

    def cells(self, picture: Array) -> Floats:
        return cell_means(picture, *self.cell_px)


def _size(box: Box) -> tuple[int, int]:
    return box[3] - box[1], box[2] - box[0]


def _panel(pixels: Array, box: Box) -> tuple[Array, Array]:
    left, top, right, bottom = box
    if pixels.ndim == 3:
        pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    if pixels.dtype != np.uint8:
        pixels = _as_bytes(pixels[top:bottom, left:right])
        left, top, right, bottom = 0, 0, right - left, bottom - top
    if pixels.ndim == 3:
        return pixels[top:bottom, left:right], luma(pixels, (left, top, right, bottom))
    grey = pixels[top:bottom, left:right].copy()
    return grey, grey


def _as_bytes(pixels: Array) -> Array:
    if pixels.dtype.kind not in "iuf":
        raise UnusableFrameError("malformed", f"Contrast frames must hold grey levels, not {pixels.dtype}.")
    darkest, brightest = float(pixels.min()), float(pixels.max())
    if not np.isfinite([darkest, brightest]).all():
        raise UnusableFrameError("not_finite", "The contrast frame holds NaN or infinity. Check the sender.")
    if max(brightest, -darkest) > _OVERSHOOT:
        raise UnusableFrameError(
            "out_of_range",
            f"The contrast frame's values run from {darkest:g} to {brightest:g}. Send grey levels, 0 to 255.",
        )
    levels = pixels.astype(np.float32, order="C")
    levels += 0.5
    return np.clip(levels, 0, 255, out=levels).astype(np.uint8)
