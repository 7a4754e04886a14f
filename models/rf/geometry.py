"""Where a frame's samples lie, and which 1 mm square each belongs to.

x is sideways and y is depth, in mm. `across` runs from 0 on the first line to 1 on the last, and `down`
from 0 at a line's first sample to 1 at its last.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sonograde.models.arrays import Array, Bools, Floats, Ints
from sonograde.models.kernels.compilation import kernel
from sonograde.models.rf.runs import SampleRuns

STRIP_WIDTH, STRIP_LENGTH = 2, 10
"""The size of the strip along a needle's path, in ROIs of 1 mm, as in Azizi et al. 2016."""

_STRIP_CORNER = -(STRIP_WIDTH + 1j * STRIP_LENGTH) / 2
"""The strip's corner as x + iy in mm from the target, for a needle along the depth axis."""
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Rectangle:
    """The outline of a linear probe's image, or of a picture: parallel lines."""

    x_mm: tuple[float, float]
    depth_mm: tuple[float, float]

    def place(self, across: Floats, down: Floats) -> tuple[Floats, Floats]:
        """Return x and y in mm of the places at `across` and `down`."""
        x_mm, y_mm = np.broadcast_arrays(_between(self.x_mm, across), _between(self.depth_mm, down))
        return x_mm, y_mm

    def locate(self, x_mm: Floats, y_mm: Floats) -> tuple[Floats, Floats]:
        """Return `across` and `down` of the points at x and y."""
        return _share_of(self.x_mm, x_mm), _share_of(self.depth_mm, y_mm)

    def breadth_mm(self, down: Floats) -> Floats:
        """Return the distance from the first line to the last, at each of `down`."""
        return np.full_like(down, self.x_mm[1] - self.x_mm[0])

    def bearing(self, across: Floats) -> Floats:
        """Return a line's angle in radians from the middle of the image, as seen from 30 mm away."""
        return (across - 0.5) * (self.x_mm[1] - self.x_mm[0]) / 30


@dataclass(frozen=True)
class Sector:
    """The outline of a convex probe's image: lines that spread from the centre of its face's curve."""

    radius_mm: tuple[float, float]
    angle_deg: tuple[float, float]

    def place(self, across: Floats, down: Floats) -> tuple[Floats, Floats]:
        """Return x and y in mm of the places at `across` and `down`.

        >>> x_mm, y_mm = Sector(radius_mm=(10, 60), angle_deg=(-70, 70)).place(np.array(0.5), np.array(1.0))
        >>> float(x_mm), float(y_mm)
        (0.0, 50.0)
        """
        angle, radius = np.radians(_between(self.angle_deg, across)), _between(self.radius_mm, down)
        return radius * np.sin(angle), radius * np.cos(angle) - self.radius_mm[0]

    def locate(self, x_mm: Floats, y_mm: Floats) -> tuple[Floats, Floats]:
        """Return `across` and `down` of the points at x and y."""
        from_centre_mm = y_mm + self.radius_mm[0]
        across = _share_of(self.angle_deg, np.degrees(np.arctan2(x_mm, from_centre_mm)))
        return across, _share_of(self.radius_mm, np.hypot(x_mm, from_centre_mm))

    def breadth_mm(self, down: Floats) -> Floats:
        """Return the length of the arc from the first line to the last, at each of `down`."""
        return _between(self.radius_mm, down) * math.radians(self.angle_deg[1] - self.angle_deg[0])

    def bearing(self, across: Floats) -> Floats:
        """Return a line's angle in radians from the middle of the image."""
        return (across - 0.5) * math.radians(self.angle_deg[1] - self.angle_deg[0])


Outline = Rectangle | Sector


@dataclass(frozen=True)
class Squares:
    """Squares of 1 mm, numbered row by row."""

    corner_mm: tuple[float, float]
    columns: int
    rows: int


@dataclass(frozen=True, eq=False)
class Rois:
    """Squares of 1 mm in one image. They lie in rectangular groups, each with its own corner and angle."""

    grid: "SampleGrid"
    corners_mm: Array
    rotations: Array
    """(groups,) complex each: x + iy of the corner, and the factor that rotates the group about it."""
    columns: int
    rows: int
    chosen: Ints
    """Which squares are ROIs. They are numbered row by row, and one group after another."""

    def __len__(self) -> int:
        return len(self.chosen)

    @cached_property
    def places(self) -> tuple[Floats, Floats, Bools]:
        """`across` and `down` of each ROI's centre, and whether that is inside the image."""
        offsets_mm = (np.arange(self.columns) + 1j * np.arange(self.rows)[:, None] + 0.5 + 0.5j).ravel()
        centres_mm = (self.corners_mm[:, None] + self.rotations[:, None] * offsets_mm).ravel()[self.chosen]
        return self.grid.locate(centres_mm.real, centres_mm.imag)

    @cached_property
    def runs(self) -> SampleRuns:
        """The native samples that lie in each ROI."""
        grid, columns, rows = self.grid, self.columns, self.rows
        # A line crosses no more squares of a group than this.
        runs = np.empty((len(self.rotations) * grid.lines * (columns + rows + 1), 3), np.int64)
        runs = runs[
            : _cut_lines(
                grid.rays, grid.samples, grid.parts, self.corners_mm, self.rotations, columns, rows, runs
            )
        ]
        numbers = np.full(len(self.rotations) * columns * rows, -1)
        numbers[self.chosen] = np.arange(len(self))
        runs[:, 2] = numbers[runs[:, 2]]
        return SampleRuns(runs[runs[:, 2] >= 0], len(self))


@dataclass(frozen=True, eq=False)
class SampleGrid:
    """Where the samples lie in frames of `lines` × `samples` that fill an outline."""

    outline: Outline
    lines: int
    samples: int
    parts: int = 1
    """Numbers in a sample: 1, or 2 for I/Q."""

    @cached_property
    def rays(self) -> Array:
        """(lines, 2) x + iy of each line's first sample, and of the step to the next."""
        x, y = self.outline.place(np.linspace(0, 1, self.lines)[:, None], np.array([0.0, 1.0]))
        first, last = (x + 1j * y).T
        return np.column_stack([first, (last - first) / (self.samples - 1)])

    @cached_property
    def sample_mm(self) -> float:
        """The distance between neighbouring samples of a line."""
        return float(abs(self.rays[0, 1]))

    def line_mm(self, down: Floats | float) -> Floats:
        """Return the distance between neighbouring lines, at each of `down`."""
        return self.outline.breadth_mm(np.asarray(down, float)) / (self.lines - 1)

    @cached_property
    def squares(self) -> Squares:
        """The squares, on whole millimetres, that cover the image."""
        first, last = self.rays[:, 0], self.rays[:, 0] + self.rays[:, 1] * (self.samples - 1)
        ends = np.concatenate([first, last]).view(float).reshape(-1, 2)
        low, high = np.floor(ends.min(axis=0) + _ROUNDING), np.ceil(ends.max(axis=0) - _ROUNDING)
        columns, rows = np.maximum(high - low, 1).astype(int).tolist()
        return Squares((low[0], low[1]), columns, rows)

    @cached_property
    def tiles(self) -> Rois:
        """The ROIs of a tissue map: those of `squares` that have their centre in the image."""
        squares = self.squares
        corner, every = np.array([complex(*squares.corner_mm)]), np.arange(squares.columns * squares.rows)
        rois = Rois(self, corner, np.ones(1, complex), squares.columns, squares.rows, every)
        across, _, inside = rois.places
        # Frames and records are stored line by line, so ROIs in that order are read twice as fast.
        return replace(rois, chosen=every[inside][across[inside].argsort(kind="stable")])

    def strips(self, targets_mm: Floats, angles_deg: Floats) -> Rois:
        """Return 20 ROIs centred on each of (N, 2) targets, in pairs across the needle from its shallow
        end."""
        rotations, every = _rotations(angles_deg), np.arange(len(angles_deg) * STRIP_WIDTH * STRIP_LENGTH)
        return Rois(
            self,
            targets_mm @ (1, 1j) + rotations * _STRIP_CORNER,
            rotations,
            STRIP_WIDTH,
            STRIP_LENGTH,
            every,
        )

    def locate(self, x_mm: Floats, y_mm: Floats, slack_mm: float = _ROUNDING) -> tuple[Floats, Floats, Bools]:
        """Return `across` and `down` of some points, and whether each is inside the image."""
        across, down = self.outline.locate(x_mm, y_mm)
        beside_mm = (abs(across - 0.5) - 0.5) * abs(self.outline.breadth_mm(down))
        beyond_mm = (abs(down - 0.5) - 0.5) * self.sample_mm * (self.samples - 1)
        return across, down, np.maximum(beside_mm, beyond_mm) <= slack_mm


def _between(ends: tuple[float, float], share: Floats) -> Floats:
    return ends[0] + share * (ends[1] - ends[0])


def _share_of(ends: tuple[float, float], value: Floats) -> Floats:
    return (value - ends[0]) / (ends[1] - ends[0])


def _rotations(angles_deg: Floats) -> Array:
    """Return the factors that rotate x + iy from the depth axis towards +x."""
    rotations: Array = np.exp(-1j * np.radians(angles_deg))
    return rotations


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
    rays: Array,
    samples: int,
    parts: int,
    corners: Array,
    rotations: Array,
    columns: int,
    rows: int,
    runs: Ints,
) -> int:
    """Fill `runs` with each stretch of a line that lies in one square, and return how many there are.

    Each corner and rotation places one grid, whose squares are numbered on from those of the grid before.
    """
    count = 0
    for grid in range(len(corners)):
        back = rotations[grid].conjugate()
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
