"""B-mode from RF: echo power in short cells along each line, compressed, and scan-converted.

Grey is the fourth root of amplitude. That is close to a 60 dB logarithmic scale where there is tissue, and
needs no floor where there is none.
"""

import math
from functools import cached_property

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.kernels.compilation import kernel
from sonograde.models.kernels.simd import LANES, PLACES, between, load, spread, total
from sonograde.models.rf.geometry import SampleGrid

_PIXEL_MM = 0.15
"""The side of a pixel, which is about the axial resolution of a prostate probe."""
_MOST_PIXELS = 800
"""The longest side of a picture. A larger image gets coarser pixels, which bounds the time to draw it."""


class ScanConverter:
    """Draws the B-mode of the RF or I/Q frames of one grid, in square pixels of `pixel_mm`."""

    def __init__(self, grid: SampleGrid) -> None:
        self._grid, squares = grid, grid.squares
        self.pixel_mm = max(_PIXEL_MM, max(squares.columns, squares.rows) / _MOST_PIXELS)
        # A pixel is centred on the origin, so that the picture is symmetric about the probe's axis.
        self._x_mm, self._y_mm = (
            self.pixel_mm
            * np.arange(math.floor(low / self.pixel_mm), math.ceil((low + size) / self.pixel_mm) + 1)
            for low, size in zip(squares.corner_mm, (squares.columns, squares.rows), strict=True)
        )
        self.first_mm = float(self._x_mm[0]), float(self._y_mm[0])
        """x and y of the centre of the first pixel."""
        # A cell spans a pixel, and no less than the few samples of an RF cycle.
        most = max(grid.samples // 4, 1)
        self._cell_step = min(max(round(self.pixel_mm / grid.sample_mm), 1), most)
        self._cell_length = max(self._cell_step, 4 if grid.parts == 1 else 1)

    def convert(self, frame: Array) -> Array:
        """Return the (rows, columns) uint8 picture of an arranged (lines, numbers) frame."""
        parts = self._grid.parts
        return bmode(frame, self._cell_step * parts, self._cell_length * parts, self._places)

    @cached_property
    def _places(self) -> Floats:
        grid = self._grid
        x_mm, y_mm = np.meshgrid(self._x_mm, self._y_mm)
        across, down, inside = grid.locate(x_mm, y_mm, slack_mm=self.pixel_mm / 100)
        cells = cell_count(
            grid.samples * grid.parts, self._cell_step * grid.parts, self._cell_length * grid.parts
        )
        cell = (down * (grid.samples - 1) - (self._cell_length - 1) / 2) / self._cell_step
        line = np.where(inside, across.clip(0, 1) * (grid.lines - 1), -1)
        return np.stack([line, cell.clip(0, cells - 1)], axis=-1).astype(np.float32)


def cell_count(width: int, step: int, length: int) -> int:
    """Return how many cells of `length` numbers, `step` apart, fit in a line of `width` numbers."""
    return (width - length) // step + 1


def bmode(frame: Array, step: int, length: int, places: Floats) -> Array:
    """Draw a (lines, numbers) frame as (rows, columns) uint8: 0 outside the image, and 255 in the
    brightest cell.

    `places` is (rows, columns, 2) float32: each pixel's line and cell, or -1 outside.
    """
    lines, cells = len(frame), cell_count(frame.shape[1], step, length)
    grey = np.zeros((lines + 1, cells + 1), np.float32)  # interpolation reads one past each end
    _cell_power(frame, step, length, grey)
    for _ in range(3):
        np.sqrt(grey, out=grey)
    grey *= 254 / (grey.max() or 1)
    grey += 1.5
    picture = np.zeros(places.shape[:2], np.uint8)
    _scan_convert(grey, places, picture)
    return picture


@kernel
def _cell_power(frame: Array, step: int, length: int, power: Floats) -> None:
    lines, width = frame.shape
    for line in range(lines):
        sums = spread(0)
        for at in range(0, width - LANES + 1, LANES):
            sums = sums + load(frame, line * width + at)
        offset = spread(total(sums) / (width // LANES * LANES))
        for cell in range(power.shape[1] - 1):
            sums = spread(0)
            stop = cell * step + length
            for start in range(cell * step, stop, LANES):
                at = min(start, width - LANES)  # never reads past the line's end
                echo = between(
                    load(frame, line * width + at) - offset, load(PLACES, 0), start - at, stop - at
                )
                sums = sums + echo * echo
            power[line, cell] = total(sums)


@kernel
def _scan_convert(grey: Floats, places: Floats, picture: Array) -> None:
    for row in range(picture.shape[0]):
        for column in range(picture.shape[1]):
            across, along = places[row, column, 0], places[row, column, 1]
            if across >= 0:
                line, cell = np.uint32(across), np.uint32(along)
                across, along = across - np.float32(line), along - np.float32(cell)
                left = grey[line, cell] + along * (grey[line, cell + 1] - grey[line, cell])
                right = grey[line + 1, cell] + along * (grey[line + 1, cell + 1] - grey[line + 1, cell])
                picture[row, column] = np.int32(left + across * (right - left))
