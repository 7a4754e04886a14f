"""The probe's motion between two frames, as one smooth displacement of the whole image.

The displacement along the lines and the one across them are each a sum of seven terms. They cover a shift,
a tilt and a compression of a linear or a convex probe. The coefficients maximise the correlation of the two
frames' speckle in short stretches of some lines: first by a search over whole samples in depth, and then by
Gauss-Newton steps (Lucas and Kanade, 1981).
"""

import math
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Array, Floats, Ints
from sonograde.models.kernels.compilation import kernel, piece
from sonograde.models.rf.baseband import Demodulator, Echo
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.geometry import SampleGrid

f32 = np.float32

TERMS = 7
STRETCH = 32
"""The number of a line's samples that are moved as one. In the baseband that is 2 mm."""

_MOST_STRETCHES = 384
"""About the most stretches that are compared, which bounds the time on a large image."""
_LEAST_LINES = 6
"""With fewer lines than this, an estimate of sideways motion is only noise."""
_SEARCH_MM = CONFIG.features.search_mm
_MOST_STEPS, _SETTLED_MM = 6, 0.002
"""Gauss-Newton stops after this many steps, or at a step this small."""
_DIVERGED_MM = 100.0
"""Steps that lead this far have found nothing."""
_DAMPING = 0.003
"""The damping of each term, relative to the weight of a plain shift. It keeps terms that a narrow image
cannot show near their start, and is raised where there are few stretches."""
_WORSE = 0.005
"""A step that lowers the correlation by this much is halved."""
_CHANCE, _MOST_CHANCE = 1.7, 0.4
"""Unrelated speckle that is registered stays under this correlation, over the root of the number of
stretches. The limit leaves a very small image something to reach."""


def motion_terms(grid: SampleGrid, across: Floats, down: Floats) -> Floats:
    """Return the (..., 7) float32 terms of the smooth displacement at some places. The first is 1."""
    bearing = grid.outline.bearing(across)
    depth = (down - 0.5) * grid.sample_mm * (grid.samples - 1) / 20
    sin, bow = np.sin(bearing), 1 - np.cos(bearing)
    terms = np.empty((*np.broadcast(sin, depth).shape, TERMS), np.float32)
    for index, term in enumerate((1, depth, sin, bow, depth * sin, depth * bow, depth * depth)):
        terms[..., index] = term
    return terms


@dataclass(frozen=True, eq=False)
class SpeckleMatch:
    """The result of registering two frames."""

    motion_mm: Floats
    """(2, 7): the coefficients of how far the tissue went, along the lines and across them."""
    correlation: float
    """The mean over the image of the speckle's correlation, once that motion is undone."""
    chance: float
    """The highest `correlation` that unrelated frames reach."""


class Registration:
    """Registers the echoes of one demodulator."""

    def __init__(self, demodulator: Demodulator) -> None:
        self._shape = lines, samples = demodulator.shape
        self._sample_mm, grid = demodulator.sample_mm, demodulator.grid
        self._length = min(STRETCH, samples - 2)
        down = demodulator.down(np.arange(0, samples, STRETCH) + (STRETCH - 1) / 2).clip(0, 1)
        self._terms = motion_terms(grid, demodulator.across(np.arange(lines, dtype=float))[:, None], down)
        """(lines, stretches, 7), at the middle of each stretch of each line."""
        self._line_mm = (grid.line_mm(down) * demodulator.line_step).clip(0.01).astype(np.float32)
        if lines < _LEAST_LINES:  # as if they lay so far apart that no sideways motion could show
            self._line_mm[:] = np.inf

        starts = np.arange(1, samples - self._length, STRETCH)
        count = min(max(lines - 2, 1), max(_MOST_STRETCHES // len(starts), 8))
        chosen = np.linspace(min(1, lines - 2), lines - 2, count).round().astype(int)
        self._stretches = np.stack(np.broadcast_arrays(chosen[:, None], starts), axis=-1).reshape(-1, 2)

    def match(self, before: Floats, after: Floats, guess_mm: Floats | None = None) -> SpeckleMatch:
        """Register two frames' `speckle`. `guess_mm` is (2, 7), and right sideways to half a speckle."""
        if not before.shape == after.shape == self._shape:
            raise ValueError(f"frames of {before.shape} and {after.shape} are not {self._shape}")
        motion_mm = np.zeros((2, TERMS)) if guess_mm is None else np.array(guess_mm, float)
        correlation, count = _register(
            before,
            after,
            self._stretches,
            self._length,
            self._terms,
            self._sample_mm,
            self._line_mm,
            motion_mm,
        )
        if not (abs(motion_mm) < _DIVERGED_MM).all():
            return SpeckleMatch(np.zeros((2, TERMS)), 0.0, 1.0)
        return SpeckleMatch(motion_mm, correlation, min(_CHANCE / math.sqrt(max(count, 1)), _MOST_CHANCE))

    def move(self, echo: Echo, motion_mm: Floats) -> Array:
        """Return the (lines, samples) complex64 baseband as it looks after this motion, but for its phase."""
        if echo.baseband.shape != self._shape:
            raise ValueError(f"a frame of {echo.baseband.shape} is not {self._shape}")
        moved = np.empty_like(echo.baseband)
        _move(
            echo.baseband.view(f32), self._terms, self._sample_mm, self._line_mm, motion_mm, moved.view(f32)
        )
        return moved


@piece
def _catmull_rom(f: np.float32) -> tuple[np.float32, ...]:
    """The weights of four samples, for the point that lies `f` beyond the second."""
    half, square = f32(0.5), f * f
    return (
        half * f * (f * (f32(2) - f) - f32(1)),
        half * (square * (f32(3) * f - f32(5)) + f32(2)),
        half * f * (f * (f32(4) - f32(3) * f) + f32(1)),
        half * square * (f - f32(1)),
    )


@piece
def _read_between(
    frame: Floats, parts: int, line: float, sample: float, count: int, work: Floats, out: Floats
) -> None:
    """Put `count` samples into `out`, from a place between lines and samples. The frame's edges repeat."""
    last_line, samples = frame.shape[0] - 1, frame.shape[1] // parts
    row, first = math.floor(line), math.floor(sample) - 1
    a, b, c, d = _catmull_rom(f32(line - row))
    start, stop = min(max(first, 0), samples - 1), max(min(first + count + 3, samples), 1)
    ra, rb = (
        frame[min(max(row - 1, 0), last_line), start * parts :],
        frame[min(max(row, 0), last_line), start * parts :],
    )
    rc, rd = (
        frame[min(max(row + 1, 0), last_line), start * parts :],
        frame[min(max(row + 2, 0), last_line), start * parts :],
    )
    lead = min(max(start - first, 0), count + 2) * parts
    filled = min((stop - start) * parts, (count + 3) * parts - lead)
    inside = work[lead:]
    for at in range(filled):
        inside[at] = a * ra[at] + b * rb[at] + c * rc[at] + d * rd[at]
    for at in range(lead - 1, -1, -1):
        work[at] = work[at + parts]
    for at in range(lead + filled, (count + 3) * parts):
        work[at] = work[at - parts]
    a, b, c, d = _catmull_rom(f32(sample - first - 1))
    second, third, fourth = work[parts:], work[2 * parts :], work[3 * parts :]
    for at in range(count * parts):
        out[at] = a * work[at] + b * second[at] + c * third[at] + d * fourth[at]


@piece
def _displacement(terms: Floats, motion_mm: Floats) -> tuple[float, float]:
    along = across = 0.0
    for term in range(TERMS):
        along, across = along + terms[term] * motion_mm[0, term], across + terms[term] * motion_mm[1, term]
    return along, across


@kernel
def _move(
    frame: Floats, terms: Floats, sample_mm: float, line_mm: Floats, motion_mm: Floats, moved: Floats
) -> None:
    """Resample `frame` into `moved` under this motion. Both hold real and imaginary parts in turn."""
    work, samples = np.empty(2 * (STRETCH + 3), np.float32), frame.shape[1] // 2
    for line in range(frame.shape[0]):
        for stretch in range(terms.shape[1]):
            along, across = _displacement(terms[line, stretch], motion_mm)
            start = stretch * STRETCH
            source = line - across / line_mm[stretch], start - along / sample_mm
            _read_between(frame, 2, *source, min(STRETCH, samples - start), work, moved[line, 2 * start :])


@piece
def _search(
    before: Floats,
    after: Floats,
    stretches: Ints,
    length: int,
    terms: Floats,
    sample_mm: float,
    line_mm: Floats,
    motion_mm: Floats,
) -> None:
    """Add to `motion_mm` the axial shift, in whole samples, under which the frames are most alike."""
    reach = min(max(int(_SEARCH_MM / sample_mm), 1), STRETCH)
    products, work = np.zeros(2 * reach + 1, np.float32), np.empty(length + 2 * reach + 3, np.float32)
    wide = np.empty(length + 2 * reach, np.float32)
    for index in range(0, len(stretches), 1 + len(stretches) // 128):
        line, start = stretches[index, 0], stretches[index, 1]
        along, across = _displacement(terms[line, start // STRETCH], motion_mm)
        source = line - across / line_mm[start // STRETCH], start - along / sample_mm - reach
        _read_between(before, 1, *source, len(wide), work, wide)
        for at in range(length):
            value, shifted = after[line, start + at], wide[at:]
            for lag in range(len(products)):
                products[lag] += value * shifted[lag]
    best = reach
    for lag in range(len(products)):
        best = lag if products[lag] > products[best] else best
    motion_mm[0, 0] += (reach - best) * sample_mm


@piece
def _add(
    equations: Floats, terms: Floats, curvatures: tuple[float, float, float], slopes: tuple[float, float]
) -> None:
    """Add one stretch to the normal equations, whose first seven rows are the motion along the lines.

    `curvatures` are along, mixed and across. Oblique speckle, as at the sides of a fan, ties the two axes.
    """
    for row in range(TERMS):
        for column in range(TERMS):
            product = terms[row] * terms[column]
            equations[row, column] += curvatures[0] * product
            equations[row, TERMS + column] += curvatures[1] * product
            equations[TERMS + row, column] += curvatures[1] * product
            equations[TERMS + row, TERMS + column] += curvatures[2] * product
        equations[row, 2 * TERMS] += slopes[0] * terms[row]
        equations[TERMS + row, 2 * TERMS] += slopes[1] * terms[row]


@piece
def solve(equations: Floats) -> None:
    """Solve N positive definite equations in place: each column after the first N becomes its solution."""
    for pivot in range(len(equations)):
        for column in range(pivot + 1, equations.shape[1]):
            share = equations[pivot, column] / equations[pivot, pivot]
            for row in range(len(equations)):
                equations[row, column] -= share * equations[row, pivot]
            equations[pivot, column] = share


@piece
def _step(equations: Floats, damping: float, motion_mm: Floats) -> float:
    """Add the damped solution of the normal equations to `motion_mm`. Returns about its size in mm."""
    for first in (0, TERMS):
        added = damping * equations[first, first] + 1e-9
        for term in range(first, first + TERMS):
            equations[term, term] += added
    solve(equations)
    largest_mm = 0.0
    for row in range(2 * TERMS):
        motion_mm[row // TERMS, row % TERMS] += equations[row, 2 * TERMS]
        largest_mm = max(largest_mm, abs(equations[row, 2 * TERMS]) / (4 if row % TERMS else 1))
    return largest_mm


@piece
def _move_towards(motion_mm: Floats, goal_mm: Floats, share: float) -> None:
    """Move coefficients this share of the way to others. As an array expression it takes 3 s to compile."""
    for axis in range(2):
        for term in range(TERMS):
            motion_mm[axis, term] = (1 - share) * motion_mm[axis, term] + share * goal_mm[axis, term]


@kernel
def _register(
    before: Floats,
    after: Floats,
    stretches: Ints,
    length: int,
    terms: Floats,
    sample_mm: float,
    line_mm: Floats,
    motion_mm: Floats,
) -> tuple[float, int]:
    """Refine `motion_mm` in place. Returns the mean correlation, and the number of stretches with speckle."""
    _search(before, after, stretches, length, terms, sample_mm, line_mm, motion_mm)
    work, moved = np.empty(length + 3, np.float32), np.empty(length, np.float32)
    last_line, total, count = after.shape[0] - 1, 0.0, 0
    best, best_mm = -np.inf, np.zeros((2, TERMS))
    for _ in range(_MOST_STEPS):
        equations, total, count = np.zeros((2 * TERMS, 2 * TERMS + 1)), 0.0, 0
        for index in range(len(stretches)):
            line, start = stretches[index, 0], stretches[index, 1]
            own, pitch_mm = terms[line, start // STRETCH], line_mm[start // STRETCH]
            along, across = _displacement(own, motion_mm)
            _read_between(before, 1, line - across / pitch_mm, start - along / sample_mm, length, work, moved)
            here, above, below = after[line, start:], after[line, start - 1 :], after[line, start + 1 :]
            left, right = after[max(line - 1, 0), start:], after[min(line + 1, last_line), start:]
            product = old = new = down_error = down_power = side_error = side_power = mixed = f32(0)
            for at in range(length):
                product += here[at] * moved[at]
                old, new = old + moved[at] * moved[at], new + here[at] * here[at]
                error, down, side = moved[at] - here[at], below[at] - above[at], right[at] - left[at]
                down_error, down_power = down_error + down * error, down_power + down * down
                side_error, side_power = side_error + side * error, side_power + side * side
                mixed += down * side
            if min(old, new) < 1e-3 * length:  # black, white or without echo
                continue
            correlation = float(product) / math.sqrt(old * new)
            total, count = total + correlation, count + 1
            weight = max(correlation, 0.0) ** 2 / float(new)
            # Noise adds to a gradient's power but not to the curvature of the correlation's peak.
            share = weight * max(correlation, 0.5)
            per_down, per_side = 0.5 / sample_mm, 0.5 / float(pitch_mm)
            curvatures = (
                share * float(down_power) * per_down**2,
                share * float(mixed) * per_down * per_side,
                share * float(side_power) * per_side**2,
            )
            _add(
                equations,
                own,
                curvatures,
                (weight * float(down_error) * per_down, weight * float(side_error) * per_side),
            )
        if total < best - _WORSE * count:
            _move_towards(motion_mm, best_mm, 0.5)
            total = best
            continue
        if total > best:
            _move_towards(best_mm, motion_mm, 1.0)
            best = total
        if _step(equations, max(_DAMPING, 1 / (count + 1)), motion_mm) < _SETTLED_MM:
            break
    return total / max(count, 1), count
