"""Cuts the contrast panel out of a frame of the scanner's screen, and averages it into cells.

A cell is the whole number of pixels, along each axis, that is nearest to `CONFIG.grid_mm`. All parameter maps
lie on this grid of cells.
"""

from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.grid import cell_means, luma
from sonograde.models.errors import InputError

Box = tuple[int, int, int, int]
"""The left, top, right and bottom of a panel, in pixels of the whole frame."""

_MIN_CELLS = 2
"""A panel needs this many cells along each axis to be interpolated."""
_MAX_CINE_BYTES = 4 << 30
"""A panel whose bolus would need more memory than this has been given a wrong spacing."""
_MAX_LEVEL = 512
"""Noise that was never clipped may pass 255, but a frame that passes this is on another scale."""


class UnusableFrameError(InputError):
    """A frame cannot be read. `counted_as` is the name under which the live service counts the drop."""

    def __init__(self, counted_as: str, reason: str) -> None:
        super().__init__(reason)
        self.counted_as = counted_as


@dataclass(frozen=True, kw_only=True)
class ScreenSettings:
    """How the scanner draws its contrast picture. The fields are the [dce] keys of the site file."""

    spacing_mm: float | tuple[float, float]
    """The size of a pixel, as one number or as (across, down)."""
    dynamic_range_db: float
    """The range that the grey levels from 0 to 255 span."""
    crop: Box | None = None
    """The contrast panel. Without it, the panel is the whole frame."""
    bmode_crop: Box | None = None
    """The B-mode panel of a dual-panel frame, which has the size of `crop`."""
    origin_px: tuple[float, float] | None = None
    """The (column, row) of the image plane's origin in the whole frame."""
    flip: str | None = None
    """The axes, "x", "y" or "xy", along which the picture is mirrored."""

    def __post_init__(self) -> None:
        for name, box in (("crop", self.crop), ("bmode_crop", self.bmode_crop)):
            if box and min(_size(box)) < 1:
                raise InputError(f"[dce] `{name}` is empty. Give it as [left, top, right, bottom] in pixels.")
        if self.bmode_crop and (not self.crop or _size(self.crop) != _size(self.bmode_crop)):
            raise InputError("[dce] `bmode_crop` needs a `crop` of the same size, around the contrast panel.")

    @property
    def db_per_grey(self) -> float:
        """The dB that one grey level stands for."""
        return self.dynamic_range_db / 255


class PanelLayout:
    """Where the panels and their cells lie in frames of one size.

    Raises UnusableFrameError if the screen's settings do not suit that size.
    """

    def __init__(self, screen: ScreenSettings, rows: int, columns: int) -> None:
        across_mm, down_mm = np.broadcast_to(screen.spacing_mm, 2).tolist()
        self.db_per_grey, self.frame_shape = screen.db_per_grey, (rows, columns)
        box = screen.crop or (0, 0, columns, rows)
        self.boxes = [box, screen.bmode_crop] if screen.bmode_crop else [box]
        """The contrast panel, and the B-mode panel if there is one."""
        if any(right > columns or bottom > rows for _, _, right, bottom in self.boxes):
            raise UnusableFrameError(
                "geometry",
                f"A [dce] crop reaches outside the frame, which is {columns} wide and {rows} high.",
            )
        down, across = (max(1, round(CONFIG.grid_mm / spacing)) for spacing in (down_mm, across_mm))
        self.cell_px: tuple[int, int] = down, across
        """The height and width of a cell in pixels."""
        self.step_mm: tuple[float, float] = down * down_mm, across * across_mm
        """The height and width of a cell in mm."""
        self.shape: tuple[int, int] = _size(box)[0] // down, _size(box)[1] // across
        """The rows and columns of cells in a panel."""
        cine_bytes = 4 * np.prod(self.shape) * CONFIG.window_s / CONFIG.bin_s
        if min(self.shape) < _MIN_CELLS or cine_bytes > _MAX_CINE_BYTES:
            height_mm, width_mm = np.multiply(_size(box), (down_mm, across_mm))
            raise UnusableFrameError(
                "geometry",
                f"The contrast picture would be {width_mm:.3g} by {height_mm:.3g} mm. "
                "Check `spacing_mm` and `crop` in [dce].",
            )
        flip = screen.flip or ""
        step = np.array([-across_mm if "x" in flip else across_mm, -down_mm if "y" in flip else down_mm])
        self.pixel_to_plane = np.diag([*step, 1.0, 1.0])
        """(4, 4) from a panel pixel's (column, row, 0, 1) to the image plane in mm."""
        self.pixel_to_plane[:2, 3] = np.subtract(box[:2], screen.origin_px or (0, 0)) * step
        cell_to_pixel = np.diag([across, down, 1.0, 1.0])
        cell_to_pixel[:2, 3] = (across - 1) / 2, (down - 1) / 2
        self.cell_to_plane = self.pixel_to_plane @ cell_to_pixel
        """(4, 4) from a cell's (column, row, 0, 1) to its centre in the image plane, in mm."""

    def panels(self, pixels: Array) -> tuple[Array, list[Array]]:
        """Cut the panels out of a (rows, columns) or (rows, columns, channels) frame of levels 0 to 255.

        Returns the contrast panel as uint8 in its own colours, and each of `boxes` as uint8 luma.
        """
        if pixels.shape[:2] != self.frame_shape:
            raise ValueError(f"A layout for frames of {self.frame_shape} cannot read one of {pixels.shape}.")
        panels = [_panel(pixels, box) for box in self.boxes]
        return panels[0][0], [grey for _, grey in panels]

    def sampled(self, panel: Array) -> Array:
        """Return the panel's pixel in the middle of every second cell, along both axes."""
        (down, across), (rows, columns) = self.cell_px, self.shape
        return panel[down // 2 : rows * down : 2 * down, across // 2 : columns * across : 2 * across]

    def cells(self, picture: Array) -> Floats:
        """Return the mean of a uint8 panel in each cell, as float32 of `shape`."""
        return cell_means(picture, *self.cell_px)


def _size(box: Box) -> tuple[int, int]:
    return box[3] - box[1], box[2] - box[0]


def _panel(pixels: Array, box: Box) -> tuple[Array, Array]:
    """Return one box of a frame as uint8, in its own colours and as luma."""
    left, top, right, bottom = box
    if pixels.ndim == 3:
        pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    if pixels.dtype != np.uint8:
        pixels = _as_bytes(pixels[top:bottom, left:right])
        left, top, right, bottom = 0, 0, right - left, bottom - top
    if pixels.ndim == 3:
        return pixels[top:bottom, left:right], luma(pixels, (left, top, right, bottom))
    grey = pixels[top:bottom, left:right]
    if grey.flags.writeable or not grey.flags.c_contiguous:  # A caller may put its next frame in this array.
        grey = grey.copy()
    return grey, grey


def _as_bytes(pixels: Array) -> Array:
    """Round levels of any number type to uint8, and refuse those that cannot be grey levels."""
    if pixels.dtype.kind not in "iuf":
        raise UnusableFrameError("malformed", f"Contrast frames must hold grey levels, not {pixels.dtype}.")
    darkest, brightest = float(pixels.min()), float(pixels.max())
    if not np.isfinite([darkest, brightest]).all():
        raise UnusableFrameError("not_finite", "The contrast frame holds NaN or infinity. Check the sender.")
    if max(brightest, -darkest) > _MAX_LEVEL:
        raise UnusableFrameError(
            "out_of_range",
            f"The contrast frame's values run from {darkest:g} to {brightest:g}. Send grey levels, 0 to 255.",
        )
    levels = pixels.astype(np.float32, order="C")
    levels += 0.5
    return np.clip(levels, 0, 255, out=levels).astype(np.uint8)
