"""What the tissue did between two frames, in cells of half a millimetre.

Registration undoes the probe's motion. The phase of the correlation that is left then gives each cell's own
displacement along the beam to a fraction of a micrometre, as in tissue Doppler (Loupas et al., 1995).
"""

import math
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.kernels.compilation import kernel, piece
from sonograde.models.kernels.simd import LANES, PLACES, SIGNS, between, load, partners, spread, store, totals
from sonograde.models.rf.baseband import Demodulator, Echo
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.registration import TERMS, Registration, SpeckleMatch, motion_terms

f32 = np.float32

_BLOCK_MM = (0.75, 2.0)
"""The size of the blocks in which a needle is looked for, across and along the lines. A block is narrow
enough for a needle to fill it."""
_IQ_RADIANS_PER_MM = np.linspace(-160, 160, 41, dtype=np.float32)
"""The carriers that are tried for I/Q, whose phase may run either way, at up to 20 MHz."""
_NO_ECHO = f32(1e-18)
"""This is added to amplitudes, so that those of a black cell can be divided by."""
_ARCTANGENT = np.array(
    [0.00286623, -0.01616574, 0.04290961, -0.07528964, 0.10656264, -0.14208899, 0.19993551, -0.33333145, 1],
    f32,
)
"""The coefficients of x¹⁶, x¹⁴ … 1 in atan(x) / x, for x up to 1 (Abramowitz and Stegun, 4.4.49)."""


@dataclass(frozen=True, eq=False)
class CellMotion:
    """What each cell did between two successive frames."""

    displacement_mm: Floats
    """(cells,) float32, line by line: how far each went from the probe, the probe's own motion included."""
    incoherence: Floats
    """(cells,) float32: 1 less the magnitude of the correlation."""
    brightening_mm: Floats
    """For each cell of the grid's `lattice`, the change in log amplitude, scaled as if it were phase."""
    unexplained: Floats
    """For each block of cells, the energy of the change that neither motion nor gain explains, over the
    block's earlier energy."""


class CellGrid:
    """Where the cells of one demodulator lie."""

    def __init__(self, demodulator: Demodulator) -> None:
        self.demodulator, self.image = demodulator, demodulator.grid
        self.cell_samples = min(
            max(round(CONFIG.features.cell_mm / demodulator.sample_mm), 2), demodulator.shape[1] // 2
        )
        self.shape = lines, depths = demodulator.shape[0], demodulator.shape[1] // self.cell_samples
        self.step_mm = (
            float(self.image.line_mm(0.5)) * demodulator.line_step,
            self.cell_samples * demodulator.sample_mm,
        )
        """Between neighbouring cells, across the lines at middle depth and along them."""
        down = demodulator.down((np.arange(depths) + 0.5) * self.cell_samples - 0.5)
        terms = motion_terms(self.image, demodulator.across(np.arange(lines, dtype=float))[:, None], down)
        self.terms = terms.reshape(-1, TERMS).T.copy()
        """(7, cells): the terms of the probe's motion at each cell."""

        spacing_mm = max(
            CONFIG.features.lattice_mm,
            math.sqrt(math.prod((*self.shape, *self.step_mm)) / CONFIG.features.max_lattice_cells),
        )
        rows, columns = (
            ((np.arange(count) + 0.5) * size / count).astype(int)
            for size, step_mm in zip(self.shape, self.step_mm, strict=True)
            for count in [min(math.ceil(size * step_mm / spacing_mm), size)]
        )
        self.lattice = (rows[:, None] * depths + columns).ravel()
        """The flat indices of a few hundred cells that stand for the whole image."""
        self.lattice_areas = self.image.line_mm(down[self.lattice % depths]).clip(1e-3)
        """In proportion to the tissue that each stands for."""

    def index_of(self, across: Floats, down: Floats) -> tuple[Floats, Floats]:
        """Return the fractional line and depth, among the cells, of some places in the image."""
        demodulator = self.demodulator
        samples = down * (self.image.samples - 1) / demodulator.sample_step
        lines = (across * (self.image.lines - 1) + 0.5) / demodulator.line_step - 0.5
        return lines, (samples + 0.5) / self.cell_samples - 0.5


class StepEstimator:
    """Measures the `CellMotion` between frames of one grid."""

    def __init__(self, grid: CellGrid, registration: Registration) -> None:
        self._grid, self._registration = grid, registration
        is_picture = grid.demodulator.signal == "bmode"
        sigma_mm = CONFIG.features.picture_smoothing_mm if is_picture else CONFIG.features.rf_smoothing_mm
        self._taps = tuple(_gaussian(sigma_mm / step_mm) for step_mm in grid.step_mm)
        lines, depths = (
            min(max(round(block_mm / step_mm), 1), size)
            for block_mm, step_mm, size in zip(_BLOCK_MM, grid.step_mm, grid.shape, strict=True)
        )
        self._block = lines, depths
        self.block_mm2 = math.prod((*self._block, *grid.step_mm))

    def measure(self, before: Echo, after: Echo, match: SpeckleMatch) -> CellMotion:
        """Return each cell's motion from `before` to `after`, which `match` has registered."""
        grid, moved = self._grid, self._registration.move(before, match.motion_mm)
        if after.baseband.shape != moved.shape:
            raise ValueError(f"frames of {moved.shape} and {after.baseband.shape} cannot be compared")
        sums = _cell_sums(moved.view(f32), after.baseband.view(f32), grid.cell_samples)
        smooth = _smooth(sums, *self._taps).reshape(4, -1)
        lag, incoherence = _lag_and_incoherence(smooth)
        radians_per_mm = f32(grid.demodulator.radians_per_mm(after.carrier))

        # Phase is known only up to whole turns. The registration says which turn it is in.
        shift_mm = match.motion_mm[0].astype(f32) @ grid.terms
        is_iq = grid.demodulator.signal == "iq"
        expected = self._iq_lag(lag, shift_mm) if is_iq else shift_mm * radians_per_mm
        lag += f32(2 * np.pi) * np.rint((expected - lag) / f32(2 * np.pi))

        old, new = np.sqrt(smooth[2:].take(grid.lattice, axis=1)) + _NO_ECHO
        brightening = np.log(new / old).clip(-np.pi, np.pi)
        if after.blank is not None:  # the edge of a picture's fan stands still, whatever the tissue does
            blank = after.blank[:, : grid.shape[1] * grid.cell_samples].reshape(1, *grid.shape, -1)
            near_edge = (
                _smooth(blank.mean(axis=3, dtype=f32), *self._taps)[0] > CONFIG.features.max_blank_share
            )
            incoherence[near_edge.ravel()], sums[:, near_edge] = 1, 0
        return CellMotion(
            lag / radians_per_mm,
            incoherence,
            brightening / radians_per_mm,
            _unexplained(_block_sums(sums, *self._block)),
        )

    def _iq_lag(self, lag: Floats, shift_mm: Floats) -> Floats:
        """The lag that fits `lag` best, among those that grow in proportion to the shift.

        I/Q does not state its carrier, so the factor is searched for. The mean is only found up to whole
        turns, which does no harm: what the whole image shares is taken out later.
        """
        lattice = self._grid.lattice
        shift_mm = shift_mm - shift_mm[lattice].mean()
        errors = lag[lattice] - _IQ_RADIANS_PER_MM[:, None] * shift_mm[lattice]
        cos, sin = np.cos(errors).sum(axis=1), np.sin(errors).sum(axis=1)
        best = np.hypot(cos, sin).argmax()
        expected: Floats = _IQ_RADIANS_PER_MM[best] * shift_mm + np.arctan2(sin[best], cos[best])
        return expected


def _gaussian(sigma: float) -> Floats:
    reach = min(math.ceil(2 * sigma), 16)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    weights: Floats = (taps / taps.sum()).astype(f32)
    return weights


def _unexplained(blocks: Floats) -> Floats:
    """Return `CellMotion.unexplained`, from the sums of `_cell_sums` over each block."""
    real, imaginary, old, new = blocks
    tiny = 1e-6 * blocks[2:].sum() / old.size + 1e-30
    # The scanner's gain may differ by depth, but not from line to line.
    gains = np.sort((new + tiny) / (old + tiny), axis=0)[(len(old) - 1) // 2]
    remainder = old + new / gains - 2 * np.sqrt((real * real + imaginary * imaginary) / gains)
    share: Floats = remainder / (old + tiny)
    return share


@kernel
def _cell_sums(before: Array, after: Array, cell_samples: int) -> Floats:
    """(4, lines, depths): the real and imaginary parts of `conj(before) * after`, and each frame's energy.

    Both frames hold real and imaginary parts in turn.
    """
    lines, width = before.shape
    depths, signs = width // (2 * cell_samples), load(SIGNS, 0)
    sums = np.empty((4, lines, depths), f32)
    # Each cell's four sums are gathered lane by lane, and the lanes of eight such vectors then added at once.
    by_lane, added = np.zeros((depths + 1, 4, LANES), f32), np.empty((depths + 1, 4), f32)
    for line in range(lines):
        for cell in range(depths):
            real = imaginary = old_energy = new_energy = spread(0)
            stop = 2 * cell_samples * (cell + 1)
            for start in range(2 * cell_samples * cell, stop, LANES):
                at = min(start, width - LANES)  # never reads past the line's end
                old, new = load(before, line * width + at), load(after, line * width + at)
                if start + LANES > stop:
                    old = between(old, load(PLACES, 0), start - at, stop - at)
                    new = between(new, load(PLACES, 0), start - at, stop - at)
                real, imaginary = real + old * new, imaginary + old * partners(new)
                old_energy, new_energy = old_energy + old * old, new_energy + new * new
            store(by_lane, 4 * LANES * cell, real)
            store(by_lane, 4 * LANES * cell + LANES, imaginary * signs)
            store(by_lane, 4 * LANES * cell + 2 * LANES, old_energy)
            store(by_lane, 4 * LANES * cell + 3 * LANES, new_energy)
        for cell in range(0, depths, 2):
            store(added, 4 * cell, totals(by_lane, 4 * LANES * cell))
        for plane in range(4):
            for cell in range(depths):
                sums[plane, line, cell] = added[cell, plane]
    return sums


@piece
def _angle(x: np.float32, y: np.float32) -> np.float32:
    """Return `arctan2(y, x)` to float32's precision. Unlike the library's, a loop over it vectorises."""
    steep = abs(y) > abs(x)
    slope = (abs(x) if steep else abs(y)) / max(abs(y) if steep else abs(x), f32(1e-37))
    angle = f32(0)
    for power in range(len(_ARCTANGENT)):
        angle = angle * (slope * slope) + _ARCTANGENT[power]
    angle = f32(np.pi / 2) - angle * slope if steep else angle * slope
    angle = f32(np.pi) - angle if x < 0 else angle
    return -angle if y < 0 else angle


@kernel
def _lag_and_incoherence(sums: Floats) -> tuple[Floats, Floats]:
    """From the (4, cells) sums of `_cell_sums`: how far the phase fell, and 1 less the correlation."""
    lag, incoherence = np.empty(sums.shape[1], f32), np.empty(sums.shape[1], f32)
    real, imaginary, old, new = sums[0], sums[1], sums[2], sums[3]
    for cell in range(len(lag)):
        scale = f32(1) / ((np.sqrt(old[cell]) + _NO_ECHO) * (np.sqrt(new[cell]) + _NO_ECHO))
        x, y = real[cell] * scale, imaginary[cell] * scale
        lag[cell], incoherence[cell] = _angle(x, -y), f32(1) - np.sqrt(x * x + y * y)
    return lag, incoherence


@kernel
def _smooth(cells: Floats, across: Floats, along: Floats) -> Floats:
    """Filter each plane of (planes, lines, depths) with these taps. The edges repeat."""
    planes, lines, depths = cells.shape
    reach = len(along) // 2
    smooth, row = np.zeros((planes, lines, depths), f32), np.empty(depths + 2 * reach, f32)
    for plane in range(planes):
        for line in range(lines):
            middle, out = row[reach : reach + depths], smooth[plane, line]
            for at in range(depths):
                middle[at] = 0
            for tap in range(len(across)):
                source = cells[plane, min(max(line + tap - len(across) // 2, 0), lines - 1)]
                for at in range(depths):
                    middle[at] += across[tap] * source[at]
            for at in range(reach):
                row[at], row[reach + depths + at] = middle[0], middle[depths - 1]
            for tap in range(len(along)):
                source = row[tap:]
                for at in range(depths):
                    out[at] += along[tap] * source[at]
    return smooth


@kernel
def _block_sums(cells: Floats, lines: int, depths: int) -> Floats:
    """Return the float64 sums of each plane over whole blocks of `lines` × `depths` cells."""
    blocks = np.zeros((cells.shape[0], cells.shape[1] // lines, cells.shape[2] // depths))
    for plane in range(blocks.shape[0]):
        for line in range(blocks.shape[1] * lines):
            source, out = cells[plane, line], blocks[plane, line // lines]
            for offset in range(depths):
                for block in range(len(out)):
                    out[block] += source[np.uint64(block * depths + offset)]
    return blocks
