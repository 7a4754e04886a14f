"""What the tissue did between two frames, in cells of half a millimetre.

Registration undoes the probe's motion. The phase of the correlation that is left then gives each cell's own
displacement along the beam to a fraction of a micrometre, as in tissue Doppler (Loupas et al., 1995).
"""

import math
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.kernels.compilation import kernel
from sonograde.models.rf.baseband import Demodulator, Echo
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.registration import Registration, SpeckleMatch, motion_terms

f32 = np.float32

DISPLACEMENT, BRIGHTENING, INCOHERENCE = PLANES = range(3)
"""The planes of `CellMotion.cells`."""

_BLOCK_MM = (0.75, 2.0)
"""The size of the blocks in which a needle is looked for, across and along the lines. A block is narrow
enough for a needle to fill it."""
_IQ_RADIANS_PER_MM = np.linspace(-160, 160, 41, dtype=np.float32)
"""The carriers that are tried for I/Q, whose phase may run either way, at up to 20 MHz."""


@dataclass(frozen=True, eq=False)
class CellMotion:
    """What each cell did between two successive frames."""

    cells: Floats
    """(3, lines, depths) float32. `DISPLACEMENT` is in mm away from the probe, and includes the probe's own
    motion. `BRIGHTENING` is the change in log amplitude, scaled as if it were phase, and so also in mm.
    `INCOHERENCE` is 1 less the magnitude of the correlation."""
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
        self.terms = motion_terms(
            self.image, demodulator.across(np.arange(lines, dtype=float))[:, None], down
        )
        """(lines, depths, 7): the terms of the probe's motion at each cell."""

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
        self.lattice_terms = self.terms.reshape(lines * depths, -1)[self.lattice]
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
        real, imaginary, old, new = _smooth(sums, *self._taps)
        radians_per_mm = grid.demodulator.radians_per_mm(after.carrier)

        # Phase is known only up to whole turns. The registration says which turn it is in.
        lag = np.arctan2(-imaginary, real)
        shift_mm = grid.terms @ match.motion_mm[0].astype(f32)
        is_iq = grid.demodulator.signal == "iq"
        expected = self._iq_lag(lag, shift_mm) if is_iq else shift_mm * f32(radians_per_mm)
        lag += f32(2 * np.pi) * np.rint((expected - lag) / f32(2 * np.pi))

        cells = np.empty((len(PLANES), *grid.shape), f32)
        cells[DISPLACEMENT] = lag / f32(radians_per_mm)
        old, new = np.sqrt(old) + f32(1e-18), np.sqrt(new) + f32(1e-18)
        cells[BRIGHTENING] = np.log(new / old).clip(-np.pi, np.pi) / f32(radians_per_mm)
        cells[INCOHERENCE] = 1 - np.sqrt(np.square(real / old / new) + np.square(imaginary / old / new))
        if after.blank is not None:  # the edge of a picture's fan stands still, whatever the tissue does
            blank = after.blank[:, : grid.shape[1] * grid.cell_samples].reshape(1, *grid.shape, -1)
            near_edge = (
                _smooth(blank.mean(axis=3, dtype=f32), *self._taps)[0] > CONFIG.features.max_blank_share
            )
            cells[INCOHERENCE][near_edge], sums[:, near_edge] = 1, 0
        return CellMotion(cells, _unexplained(_block_sums(sums, *self._block)))

    def _iq_lag(self, lag: Floats, shift_mm: Floats) -> Floats:
        """The lag that fits `lag` best, among those that grow in proportion to the shift.

        I/Q does not state its carrier, so the factor is searched for. The mean is only found up to whole
        turns, which does no harm: what the whole image shares is taken out later.
        """
        lattice = self._grid.lattice
        shift_mm = shift_mm - shift_mm.ravel()[lattice].mean()
        errors = lag.ravel()[lattice] - _IQ_RADIANS_PER_MM[:, None] * shift_mm.ravel()[lattice]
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
    tiny = 1e-6 * (old.mean() + new.mean()) + 1e-30
    # The scanner's gain may differ by depth, but not from line to line.
    gains = np.sort((new + tiny) / (old + tiny), axis=0)[(len(old) - 1) // 2]
    remainder = old + new / gains - 2 * np.hypot(real, imaginary) / np.sqrt(gains)
    share: Floats = remainder / (old + tiny)
    return share


@kernel
def _cell_sums(before: Array, after: Array, cell_samples: int) -> Floats:
    """(4, lines, depths): the real and imaginary parts of `conj(before) * after`, and each frame's energy.

    Both frames hold real and imaginary parts in turn.
    """
    lines, samples = before.shape[0], before.shape[1] // 2
    sums, products = np.zeros((4, lines, samples // cell_samples), f32), np.empty((4, samples), f32)
    for line in range(lines):
        old, new = before[line], after[line]
        real, imaginary, old_energy, new_energy = products[0], products[1], products[2], products[3]
        for at in range(samples):
            a, b, c, d = old[2 * at], old[2 * at + 1], new[2 * at], new[2 * at + 1]
            real[at], imaginary[at] = a * c + b * d, a * d - b * c
            old_energy[at], new_energy[at] = a * a + b * b, c * c + d * d
        for plane in range(4):
            out = sums[plane, line]
            for offset in range(cell_samples):
                source = products[plane, offset:]
                for cell in range(len(out)):
                    out[cell] += source[np.uint64(cell * cell_samples)]
    return sums


@kernel
def _smooth(cells: Floats, across: Floats, along: Floats) -> Floats:
    """Filter each plane of (planes, lines, depths) with these taps. The edges repeat."""
    planes, lines, depths = cells.shape
    reach = len(along) // 2
    smooth, row = np.zeros((planes, lines, depths), f32), np.empty(depths + 2 * reach, f32)
    for plane in range(planes):
        for line in range(lines):
            middle, out = row[reach : reach + depths], smooth[plane, line]
            middle[:] = 0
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
