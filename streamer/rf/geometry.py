"""Where a frame's samples lie, and which 1 mm square each belongs to."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sonograde.models.arrays import Array, Bools, Floats, Ints
from sonograde.models.kernel import kernel
from sonograde.models.rf.rois import Rois
from sonograde.streamer.settings import Geometry, Linear

STRIP_WIDTH, STRIP_LENGTH = 2, 10
"""In ROIs, which are millimetres."""

_STRIP_CORNER = -(STRIP_WIDTH + 1j * STRIP_LENGTH) / 2
_STRIP_CENTRES = (
    _STRIP_CORNER + np.arange(STRIP_WIDTH) + 1j * np.arange(STRIP_LENGTH)[:, None] + 0.5 + 0.5j
).ravel()
"""These two are x + iy from the target, for a needle along the depth axis."""
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Grid:
    """Squares of 1 mm, numbered row by row."""

    corner_mm: tuple[float, float]
    columns: int
    rows: int


@dataclass(frozen=True, eq=False)
class Fan:
    """A geometry at one frame size."""

    geometry: Geometry
    lines: int
    samples: int
    parts: int

    @cached_property
    def rays(self) -> Array:
        """(lines, 2) x + iy of each line's first sample, and of the step to the next."""
        x, y = self.geometry.positions(self.lines, 2)
        first, last = (x + 1j * y).T
        return np.column_stack([first, (last - first) / (self.samples - 1)])

    @cached_property
    def sample_mm(self) -> float:
        return float(abs(self.rays[0, 1]))

    @cached_property
    def grid(self) -> Grid:
        """The squares, on whole millimetres, that cover the image."""
        ends = np.reshape(self.geometry.positions(self.lines, 2), (2, -1))
        low, high = np.floor(ends.min(axis=1) + _ROUNDING), np.ceil(ends.max(axis=1) - _ROUNDING)
        columns, rows = np.maximum(high - low, 1).astype(int).tolist()
        return Grid((low[0], low[1]), columns, rows)

    @cached_property
    def tiles(self) -> tuple[Rois, Ints]:
        """The grid's squares that hold samples and have their centre in the image, and the number of each."""
        grid = self.grid
        runs = self._runs(np.array([complex(*grid.corner_mm)]), np.ones(1, complex), grid.columns, grid.rows)
        row, column = np.divmod(runs[:, 2], grid.columns)
        runs = runs[self.locate(grid.corner_mm[0] + column + 0.5, grid.corner_mm[1] + row + 0.5)[2]]
        squares, runs[:, 2] = np.unique(runs[:, 2], return_inverse=True)
        return Rois(runs, len(squares)), squares

    def holds_strips(self, targets_mm: Floats, angles_deg: Floats) -> Bools:
        """(N,) whether the centres of all 20 ROIs of each target (N, 2) are in the image."""
        centres = (targets_mm @ (1, 1j))[:, None] + _turns(angles_deg)[:, None] * _STRIP_CENTRES
        return np.asarray(self.locate(centres.real, centres.imag)[2].all(axis=1))

    def strips(self, targets_mm: Floats, angles_deg: Floats) -> Rois:
        """20 ROIs centred on each target (N, 2), in pairs across the needle from its shallow end."""
        turns = _turns(angles_deg)
        runs = self._runs(targets_mm @ (1, 1j) + turns * _STRIP_CORNER, turns, STRIP_WIDTH, STRIP_LENGTH)
        return Rois(runs, len(turns) * STRIP_WIDTH * STRIP_LENGTH)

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

    def _runs(self, corners: Array, turns: Array, columns: int, rows: int) -> Ints:
        # A line crosses no more squares of a grid than this.
        runs = np.empty((len(corners) * self.lines * (columns + rows + 1), 3), np.int64)
        return runs[
            : _cut_lines(self.rays, self.samples, self.parts, corners, turns, columns, rows, runs)
        ].copy()


def _turns(angles_deg: Floats) -> Array:
    """The factors that turn x + iy from the depth axis towards +x."""
    turns: Array = np.exp(-1j * np.radians(angles_deg))
    return turns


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
    rays: Array, samples: int, parts: int, corners: Array, turns: Array, columns: int, rows: int, runs: Ints
) -> int:
    """Fill `runs` with each stretch of a line that lies in one square, and return how many there are.

    Each corner and turn places one grid, whose squares are numbered on from those of the grid before.
    """
    count = 0
    for grid in range(len(corners)):
        back = turns[grid].conjugate()
        for line in range(len(rays)):
            start = (rays[line, 0] - corners[grid]) * back + complex(_ROUNDING, _ROUNDING)
            step = rays[line, 1] * back
            across = _crossing(start.real, step.real, columns, samples)
            along = _crossing(start.imag, step.imag, rows, samples)
            current = -1
            for sample in range(max(across[0], along[0]), min(across[1], along[1])):
                column = math.floor(start.real + sample * step.real)
                row = math.floor(start.imag + sample * step.imag)
                if 0 <= column < columns and 0 <= row < rows:
                    square = (grid * rows + row) * columns + column
                    if square != current:
                        runs[count, 0], runs[count, 2] = (line * samples + sample) * parts, square
                        count, current = count + 1, square
                    runs[count - 1, 1] = (line * samples + sample + 1) * parts
    return count
