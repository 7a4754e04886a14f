"""The simulated scanner's own B-mode: a log-compressed, scan-converted, 8-bit picture of the echo."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from sonograde.models.arrays import Array
from sonograde.models.rf.geometry import SampleGrid
from sonograde.streamer.settings import Convex, Linear

SPACING_MM = 0.12
DYNAMIC_RANGE_DB = 60
_SATURATION = 24000
"""The echo amplitude that is shown as 255."""


class BmodeScreen:
    """Converts echoes along the scanner's lines into a picture, by bilinear interpolation."""

    def __init__(self, geometry: Convex | Linear, lines: int, samples: int) -> None:
        x_mm, y_mm = geometry.positions(lines, 2)
        first = (math.floor(x_mm.min() / SPACING_MM), math.floor(y_mm.min() / SPACING_MM))
        columns = np.arange(first[0], math.ceil(x_mm.max() / SPACING_MM) + 1)
        rows = np.arange(first[1], math.ceil(y_mm.max() / SPACING_MM) + 1)
        self._origin_px, self._shape = (-first[0], -first[1]), (len(rows), len(columns))
        grid = SampleGrid(geometry.outline, lines, samples)
        across, down, inside = grid.locate(*np.meshgrid(columns * SPACING_MM, rows * SPACING_MM))
        pixels = np.flatnonzero(inside)
        line = (across[inside] * (lines - 1)).clip(0, lines - 1.001)
        sample = (down[inside] * (samples - 1)).clip(0, samples - 1.001)
        self._scan_conversion = sum(
            sparse.csr_array(
                (
                    abs(1 - right - line % 1) * abs(1 - below - sample % 1),
                    (pixels, (line.astype(int) + right) * samples + sample.astype(int) + below),
                ),
                shape=(inside.size, lines * samples),
                dtype=np.float32,
            )
            for right in (0, 1)
            for below in (0, 1)
        )

    @property
    def settings(self) -> dict[str, Any]:
        """What a site's [rf] section must say about these pictures."""
        return {"spacing_mm": SPACING_MM, "origin_px": self._origin_px, "dynamic_range_db": DYNAMIC_RANGE_DB}

    def show(self, echo: Array) -> Array:
        """Turn a (lines, samples) complex echo into a (rows, columns) uint8 picture, 0 outside the image."""
        level_db = 20 * np.log10(np.maximum(abs(echo), 1e-3) / _SATURATION)
        grey = (255 * (1 + level_db / DYNAMIC_RANGE_DB)).clip(0, 255)
        picture: Array = np.rint(self._scan_conversion @ grey.ravel()).astype(np.uint8).reshape(self._shape)
        return picture
