"""Where a frame's samples lie, and which 1 mm square each belongs to."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.kernel import kernel
from sonograde.models.rf.spectra import Rois
from sonograde.streamer.settings import Geometry, Linear

STRIP_WIDTH, STRIP_LENGTH = 2, 10
"""In ROIs, which are millimetres."""

_STRIP_CENTRES = np.mgrid[:STRIP_LENGTH, :STRIP_WIDTH].reshape(2, -1)[::-1].T + 0.5
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Grid:
    """Squares of 1 mm, numbered row by row. Rows follow one another at `angle_deg` from depth towards +x."""

    corner_mm: tuple[float, float]
    columns: int
    rows: int
    angle_deg: float = 0.0

    @property
    def axes(self) -> Floats:
        """(2, 2): the unit vectors along a row, and from one row to the next."""
        cos, sin = math.cos(math.radians(self.angle_deg)), math.sin(math.radians(self.angle_deg))
        return np.array([[cos, -sin], [sin, cos]])


@dataclass(frozen=True, eq=False)
class Fan:
    """A geometry at one frame size."""

    geometry: Geometry
    lines: int
    samples: int
    parts: int

    @cached_property
    def rays(self) -> Floats:
        """(lines, 4): x and y of each line's first sample, and of the step to the next."""
        x, y = self.geometry.positions(self.lines, 2)
        steps = self.samples - 1
        return np.column_stack([x[:, 0], y[:, 0], (x[:, 1] - x[:, 0]) / steps, (y[:, 1] - y[:, 0]) / steps])

    @cached_property
    def sample_mm(self) -> float:
        return math.hypot(*self.rays[0, 2:])

    @cached_property
    def grid(self) -> Grid:
        """The squares, on whole millimetres, that cover the image."""
        ends = np.reshape(self.geometry.positions(self.lines, 2), (2, -1))
        low, high = np.floor(ends.min(axis=1) + _ROUNDING), np.ceil(ends.max(axis=1) - _ROUNDING)
        columns, rows = np.maximum(high - low, 1).astype(int).tolist()
        return Grid((low[0], low[1]), columns, rows)

    @cached_property
    def tiles(self) -> tuple[Rois, Ints]:
        """The grid's squares that hold samples, and the number of each in the grid."""
        runs = self._runs(self.grid)
        squares, runs[:, 2] = np.unique(runs[:, 2], return_inverse=True)
        return Rois(runs, len(squares)), squares

    def strip(self, x_mm: float, y_mm: float, angle_deg: float) -> Rois | None:
        """The 20 ROIs along a needle, centred on a target. None if the centre of any is out of the image."""
        axes = Grid((0, 0), STRIP_WIDTH, STRIP_LENGTH, angle_deg).axes
        corner = (x_mm, y_mm) - np.array([STRIP_WIDTH / 2, STRIP_LENGTH / 2]) @ axes
        if not self.locate(*(corner + _STRIP_CENTRES @ axes).T)[2].all():
            return None
        grid = Grid((corner[0], corner[1]), STRIP_WIDTH, STRIP_LENGTH, angle_deg)
        return Rois(self._runs(grid), STRIP_WIDTH * STRIP_LENGTH)

    def locate(self, x_mm: Floats, y_mm: Floats, slack_mm: float = _ROUNDING) -> tuple[Floats, Floats, Bools]:
        """How far points lie across and down the image, each from 0 to 1, and whether they are inside it."""
        geometry = self.geometry
        breadth_mm: Floats | float
        if isinstance(geometry, Linear):
            (near, far), depth, breadth_mm = geometry.depth_mm, y_mm, geometry.width_mm
            across = x_mm / breadth_mm + 0.5
        else:
            (first, last), (near, far) = geometry.angle_deg, geometry.radius_mm
            depth = np.hypot(x_mm, y_mm + near)
            breadth_mm = depth * math.radians(last - first)
            across = (np.degrees(np.arctan2(x_mm, y_mm + near)) - first) / (last - first)
        down = (depth - near) / (far - near)
        beyond_mm = np.maximum((abs(across - 0.5) - 0.5) * breadth_mm, (abs(down - 0.5) - 0.5) * (far - near))
        return across, down, beyond_mm <= slack_mm

    def _runs(self, grid: Grid) -> Ints:
        runs = np.empty((self.lines * (grid.columns + grid.rows + 1), 3), np.int64)
        corner = float(grid.corner_mm[0]), float(grid.corner_mm[1])
        count = _cut_lines(
            self.rays, self.samples, self.parts, corner, grid.axes, grid.columns, grid.rows, runs
        )
        return runs[:count]


@kernel
def _crossing(start: float, step: float, size: int, samples: int) -> tuple[int, int]:
    """A range of samples that holds all for which start + sample * step is from 0 to size."""
    if abs(step) < 1e-12:
        return (0, samples) if -1 <= start <= size + 1 else (0, 0)
    enters, leaves = -start / step, (size - start) / step
    return int(min(max(min(enters, leaves) - 1, 0), samples)), int(
        min(max(max(enters, leaves) + 2, 0), samples)
    )


@kernel
def _cut_lines(
    rays: Floats,
    samples: int,
    parts: int,
    corner: tuple[float, float],
    axes: Floats,
    columns: int,
    rows: int,
    runs: Ints,
) -> int:
    """Fill `runs` with each stretch of a line that lies in one square, and return how many there are."""
    count = 0
    for line in range(len(rays)):
        x, y, dx, dy = rays[line, 0] - corner[0], rays[line, 1] - corner[1], rays[line, 2], rays[line, 3]
        u, du = x * axes[0, 0] + y * axes[0, 1] + _ROUNDING, dx * axes[0, 0] + dy * axes[0, 1]
        v, dv = x * axes[1, 0] + y * axes[1, 1] + _ROUNDING, dx * axes[1, 0] + dy * axes[1, 1]
        across, along = _crossing(u, du, columns, samples), _crossing(v, dv, rows, samples)
        current = -1
        for sample in range(max(across[0], along[0]), min(across[1], along[1])):
            column, row = math.floor(u + sample * du), math.floor(v + sample * dv)
            if 0 <= column < columns and 0 <= row < rows:
                if row * columns + column != current and count < len(runs):
                    current = row * columns + column
                    runs[count, 0], runs[count, 2] = (line * samples + sample) * parts, current
                    count += 1
                runs[count - 1, 1] = (line * samples + sample + 1) * parts
    return count
