"""From 100 frames' records to each ROI's own motion, its spectrum, and the conditions that it was seen under.

A hand moves the tissue fifty times as far as the pulse does. Three steps take the hand out:

1. A wall filter drops all that is slower than any heartbeat: breathing, and most of the drift.
2. What the image shares is subtracted, and an ROI is left with how differently it moves. It is a robust fit
   of a smooth field, which follows the usual tissue and not a lesion (`_fit_shared_motion`).
3. A clutter filter takes out the rest. Speckle that changes, as under motion across the plane, disturbs
   phase and brightness alike, while the pulse moves only the phase. So the covariance over time of the
   brightness is that of the clutter, and a Wiener filter is built from it.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.linalg import lapack

from sonograde.models.arrays import Floats, Ints
from sonograde.models.kernels.compilation import kernel
from sonograde.models.kernels.parallel import equal_shares, share_out
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.geometry import Rois
from sonograde.models.rf.motion import BRIGHTENING, DISPLACEMENT, INCOHERENCE, CellGrid
from sonograde.models.rf.registration import TERMS, motion_terms
from sonograde.models.rf.spectra_kernel import BINS, WINDOW
from sonograde.models.rf.tracking import record_size, split_records

f32 = np.float32

STEPS = WINDOW - 1

_SHARED_TERMS = 6
"""The shared motion has only the first six of the registration's terms. The seventh, a bend in depth,
could take the shape of a lesion."""
_FIT_ROUNDS = 5
"""The number of rounds of reweighted least squares in the robust fit."""
LEAST_SHARED_ROIS = 400
"""Handing fewer ROIs than this to another core costs more time than it saves."""
_STEPS_A_PLACE = 3
"""An ROI moves with its tissue after this many steps, in which a hand goes a tenth of a millimetre."""


@dataclass(frozen=True, eq=False)
class RoiMotion:
    """The motion of some ROIs in one window. Each array has a row for each ROI."""

    spectra_um: Floats
    """(ROIs, 50) float32: `abs(rfft(displacement))[1:] / 100`, of the ROI's own displacement in µm."""
    incoherence: Floats
    """One less the correlation of successive frames. It is the lower quartile over the window, so that it
    is mostly that of noise."""
    motion_mm: Floats
    """How far the tissue ranged in the image plane, pulse aside."""
    series_um: Floats
    """(ROIs, 100) float32: that displacement in each frame, less its mean. (ROIs, 0) unless asked for."""

    @property
    def snr_db(self) -> Floats:
        """The echo's power over that of the noise in dB, which is correlation / (1 - correlation)."""
        incoherence = self.incoherence.clip(1e-6, 0.99)
        ratio_db: Floats = 10 * np.log10((1 - incoherence) / incoherence)
        return ratio_db


class DisplacementWindow:
    """Measures ROIs in a window of 100 records. It reads them in place, so they must stay unchanged."""

    def __init__(self, grid: CellGrid, records: Floats, rows: Ints, rate_hz: float) -> None:
        """`records` is (slots, record_size or more) float32, and `rows` (100,) the window's, oldest first."""
        if records.shape[1] < record_size(grid) or rows.shape != (WINDOW,) or rows.max() >= len(records):
            raise ValueError("the records do not hold a window of this grid")
        self._grid, self._records, self._rows = grid, records, rows
        self._bands = bands = _bands(rate_hz)
        _, position_mm, levels_db = split_records(records, grid)
        self._position_mm = position_mm[rows] - position_mm[rows[-1]]
        self._slow_position_mm = (bands.slow[::9] @ self._position_mm.reshape(WINDOW, -1)).reshape(
            -1, 2, TERMS
        )
        self.gain_change_db = float(np.ptp(bands.slow @ levels_db[rows], axis=0).max())
        """The range of the echo's level, pulse aside, at the depth where that is widest."""
        self.offset_mm = position_mm[rows[-1], ::-1, 0].copy()
        """How far the middle of the image has gone in x and y since the first frame that was followed."""

        lattice = _read_cells(records, rows, math.prod(grid.shape), grid.lattice)
        with_echo = lattice[INCOHERENCE, 1:].mean(axis=0) < CONFIG.features.max_incoherence
        with_echo |= not with_echo.any()
        displacement_um, brightening_um = (
            1000 * np.diff(lattice[plane][:, with_echo], axis=0) for plane in (DISPLACEMENT, BRIGHTENING)
        )
        self._shared_um, self.excess_pulse_um = _fit_shared_motion(
            displacement_um,
            1000 * np.diff(self._position_mm[:, 1], axis=0),
            grid.lattice_terms[with_echo, :_SHARED_TERMS],
            grid.lattice_areas[with_echo],
            bands,
        )

        clutter_um = bands.fast @ (brightening_um - brightening_um.mean(axis=1, keepdims=True))
        covariance = clutter_um @ clutter_um.T / f32(clutter_um.shape[1] * CONFIG.features.clutter_um2)
        covariance.flat[:: len(covariance) + 1] += 1
        self._transform = bands.fast.T @ _solve(covariance, bands.transform)
        """(99, 100): from steps to the real and imaginary parts of the filtered displacement's transform."""
        self._shared_transform = self._shared_um.T @ self._transform

    def measure(self, rois: Rois, with_series: bool = False) -> RoiMotion:
        """Return the motion of ROIs that are placed in the newest frame, and follow their tissue back
        through the others."""
        across, down, _ = rois.places
        shares = equal_shares(len(across), LEAST_SHARED_ROIS)
        parts = share_out(lambda share: self._measure_places(across[share], down[share], with_series), shares)
        return RoiMotion(*map(np.concatenate, zip(*parts, strict=True)))

    def _measure_places(
        self, across: Floats, down: Floats, with_series: bool
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the fields of `RoiMotion` for places that are given as shares of the image's sides."""
        grid = self._grid
        terms = motion_terms(grid.image, across, down)
        line_mm = (grid.image.line_mm(down) * grid.demodulator.line_step).clip(0.01)
        line, depth = grid.index_of(across, down)
        position_mm = self._position_mm[2::_STEPS_A_PLACE]
        lines = position_mm[:, 1] @ (terms / line_mm[:, None]).astype(f32).T + line.astype(f32)
        depths = position_mm[:, 0] @ (terms / f32(grid.step_mm[1])).T + depth.astype(f32)
        steps_um, incoherence = _follow(self._records, self._rows, *grid.shape, lines, depths)

        transform = steps_um.T @ self._transform - terms[:, :_SHARED_TERMS] @ self._shared_transform
        series_um = transform @ self._bands.series if with_series else transform[:, :0]
        np.square(transform, out=transform)
        ranges_mm = np.ptp(self._slow_position_mm @ terms.T, axis=0)
        quiet = np.sort(np.ascontiguousarray(incoherence.T))[:, len(incoherence) // 4]
        return (
            np.sqrt(transform[:, :BINS] + transform[:, BINS:]),
            np.where(incoherence.mean(axis=0) < CONFIG.features.max_incoherence, quiet, f32(1)),
            np.hypot(*ranges_mm),
            series_um,
        )

    @property
    def pulse_um(self) -> float:
        """The root mean square of the motion that the image shares, in the band of the heartbeat."""
        steps_um = 1000 * np.diff(self._position_mm[:, 0, 0])
        return float(np.linalg.norm(self._bands.pulse @ steps_um)) / math.sqrt(STEPS)

    @property
    def wobble_um(self) -> float:
        """The root mean square of the slow axial motion that a steady drift does not explain."""
        return float(np.linalg.norm(self._bands.wobble[:, 1:] @ self._shared_um[:, 0].cumsum()))

    @property
    def jump_um(self) -> float:
        """The most by which an axial step departs from the mean of its two neighbours."""
        steps_um = self._shared_um[:, 0]
        return float(abs(np.diff(steps_um, 2, prepend=steps_um[1], append=steps_um[-2])).max()) / 2

    def drift_mm(self, across: Floats) -> tuple[Floats, Floats]:
        """Return the steady motion of some lines in mm a frame, by the speckle and by the phase.

        It is the slope under a Hann window, which the pulse hardly tilts.
        """
        terms = motion_terms(self._grid.image, across, np.asarray(0.5))
        by_phase_mm = np.cumsum(np.vstack([np.zeros(_SHARED_TERMS), self._shared_um]), axis=0) / 1000
        slope = self._bands.slope
        return terms @ (slope @ self._position_mm[:, 0]), terms[:, :_SHARED_TERMS] @ (slope @ by_phase_mm)


@dataclass(frozen=True, eq=False)
class _Bands:
    """Linear maps of a window's 99 steps, or of its 100 positions. All are float32."""

    fast: Floats
    """(K, 99): the steps' cosine components above the wall filter's frequency."""
    pulse: Floats
    """(fewer, 99): those up to `pulse_band_hz`, scaled from steps to displacement."""
    from_pulse: Floats
    """(99, fewer): back from those components to steps."""
    above_hand: Floats
    """The weight of each `pulse` component in a filter that is matched against the spectrum of a hand."""
    transform: Floats
    """(K, 100): from `fast` components to the displacement's transform."""
    slow: Floats
    """(100, 100): from positions to their part below the wall."""
    wobble: Floats
    """(M, 100): from positions to components whose norm is the size of their slow bends."""
    slope: Floats
    """(100,): from positions to their steady change a frame."""
    series: Floats
    """(100, 100): from the real and imaginary parts of `transform` back to the displacement."""


@lru_cache(maxsize=4)
def _bands(rate_hz: float) -> _Bands:
    cosines, order = fft.dct(np.eye(STEPS), axis=0, norm="ortho"), np.arange(STEPS)
    frequencies_hz = order * rate_hz / (2 * STEPS)
    wall = min(int(np.searchsorted(frequencies_hz, CONFIG.features.wall_filter_hz)), STEPS // 2)
    band = slice(wall, max(int(np.searchsorted(frequencies_hz, CONFIG.features.pulse_band_hz)), wall + 4))
    differences, sums = np.diff(np.eye(WINDOW), axis=0), np.tri(WINDOW, STEPS, -1)
    # The transform of steps, over that of a difference, is the displacement's with its ends joined.
    bins = np.arange(1, BINS + 1)
    transform = np.exp(-2j * np.pi * np.outer(order, bins) / WINDOW) / (
        2 * np.sin(np.pi * bins / WINDOW) * WINDOW
    )
    # That divided by the size of a difference's transform, and left its phase in.
    unturned = np.vstack([np.eye(BINS), 1j * np.eye(BINS)]) / (1j * np.exp(1j * np.pi * bins / WINDOW))

    hann, time = np.hanning(WINDOW + 2)[1:-1], np.linspace(-1, 1, WINDOW)
    polynomials = np.linalg.qr(np.vander(time, max(wall - 2, 3), increasing=True) * np.sqrt(hann)[:, None])[0]
    pulse = cosines[band] / (2 * np.sin(np.pi * order[band, None] / (2 * STEPS)))
    maps = (
        cosines[wall:],
        pulse,
        np.linalg.pinv(pulse),
        (order[band] / wall) ** 3,
        cosines[wall:] @ np.hstack([transform.real, transform.imag]),
        sums @ cosines[:wall].T @ cosines[:wall] @ differences,
        polynomials[:, 2:].T * np.sqrt(hann / hann.sum()),
        hann * time / (hann @ time**2) * (time[1] - time[0]),
        fft.irfft(WINDOW * np.pad(unturned, ((0, 0), (1, 0))), WINDOW),
    )
    return _Bands(*(each.astype(f32) for each in maps))


def _fit_shared_motion(
    steps_um: Floats, sideways_um: Floats, terms: Floats, areas: Floats, bands: _Bands
) -> tuple[Floats, float]:
    """Fit the motion that the image shares to the (99, places) steps of some places along their lines.

    `sideways_um` is (99, 7), the registration's steps across the lines, and `terms` is (places, 6).

    Returns the shared motion's (99, 6) steps, as coefficients of the terms, and the root mean square by which
    the liveliest part of the image pulses more than that. The second is large when the tissue that fills
    most of the image is itself a lesion.

    A lesion differs from other tissue in step with the heartbeat, and a hand moves at all times. So only the
    part of the motion that has the heartbeat's waveform needs a stiff fit, and the rest is fitted freely.
    """

    def least_squares(weights: Floats, penalty: float) -> Floats:
        weighted = terms.T * (weights / weights.sum())
        normal = weighted @ terms
        normal.flat[_SHARED_TERMS + 1 :: _SHARED_TERMS + 1] += penalty
        return np.asarray(_solve(normal, np.eye(_SHARED_TERMS, dtype=f32)) @ weighted)

    in_band_um, areas = bands.pulse @ steps_um, areas.astype(f32)
    smooth_um = in_band_um @ least_squares(areas, CONFIG.features.hand_penalty).T
    own_um = in_band_um - smooth_um @ terms.T
    # The places differ mainly in the size of the pulse, so their first principal component is its waveform.
    waveform = lapack.ssyevr((own_um * areas) @ own_um.T, range="I", il=len(own_um), iu=len(own_um))[1][:, 0]
    # Its sign is that of the image's mean pulse, once a median has taken out any jump.
    mean_steps_um = steps_um @ areas
    mean_steps_um[1:-1] = np.sort([mean_steps_um[:-2], mean_steps_um[1:-1], mean_steps_um[2:]], axis=0)[1]
    waveform *= np.copysign(1, (waveform * bands.above_hand) @ bands.pulse @ mean_steps_um)

    # In a fan, a hand that happens to move in step with the heart tilts the field as a lesion would. It also
    # moves the speckle across the lines, and the motion at other times shows how the two go together.
    across_um = bands.pulse @ sideways_um
    out_of_step_um = across_um - np.outer(waveform, waveform @ across_um)
    hand_tilt_um = waveform @ across_um @ np.linalg.lstsq(out_of_step_um, smooth_um, rcond=1e-3)[0]
    hand_tilt_um[0] = 0

    pulse_um, weights = waveform @ in_band_um - terms @ hand_tilt_um, areas
    for _ in range(_FIT_ROUNDS):
        excess_um = pulse_um - terms @ (least_squares(weights, CONFIG.features.pulse_penalty) @ pulse_um)
        errors = np.square(excess_um)
        typical = np.sort(errors)[len(errors) // 2] + f32(1e-6)
        errors[excess_um < 0] *= f32(CONFIG.features.stiff_tissue_factor)
        weights = areas / (errors + typical)
    shared_pulse_um = least_squares(weights, CONFIG.features.pulse_penalty) @ pulse_um

    shared_um = steps_um @ least_squares(weights, CONFIG.features.hand_penalty).T
    in_step_um = shared_pulse_um + hand_tilt_um - waveform @ bands.pulse @ shared_um
    shared_um += np.outer(bands.from_pulse @ waveform, in_step_um)

    excess_um = (pulse_um - terms @ shared_pulse_um) / math.sqrt(STEPS)
    order = np.argsort(-excess_um)
    liveliest = order[np.searchsorted(areas[order].cumsum(), CONFIG.features.liveliest_share * areas.sum())]
    return shared_um, float(excess_um[liveliest])


def _solve(matrix: Floats, right: Floats) -> Floats:
    """Solve positive definite float32 equations. `scipy.linalg.solve` spends longer on checking them."""
    solution: Floats = lapack.sposv(matrix, right)[1]
    return solution


@kernel
def _read_cells(records: Floats, rows: Ints, plane_size: int, cells: Ints) -> Floats:
    """Return the three planes of some cells in each frame of the window, as (3, 100, cells)."""
    values = np.empty((3, len(rows), len(cells)), f32)
    for frame in range(len(rows)):
        for plane in range(3):
            source, out = records[rows[frame], plane * plane_size :], values[plane, frame]
            for index in range(len(cells)):
                out[index] = source[np.uint64(cells[index])]
    return values


@kernel
def _follow(
    records: Floats, rows: Ints, line_count: int, depth_count: int, lines: Floats, depths: Floats
) -> tuple[Floats, Floats]:
    """Return the (99, ROIs) steps in µm, and the nearest cell's incoherence, at (33, ROIs) fractional
    cells."""
    steps, incoherence = np.empty((STEPS, lines.shape[1]), f32), np.empty(lines.shape, f32)
    last_line, last_depth = f32(line_count - 1.001), f32(depth_count - 1.001)
    one, below = np.uint64(1), np.uint64(depth_count)
    for place in range(len(lines)):
        first = place * _STEPS_A_PLACE
        noise = records[rows[first + 2], INCOHERENCE * line_count * depth_count :]
        for roi in range(lines.shape[1]):
            line = min(max(lines[place, roi], f32(0)), last_line)
            depth = min(max(depths[place, roi], f32(0)), last_depth)
            row, column = np.uint32(line), np.uint32(depth)
            line, depth = line - f32(row), depth - f32(column)
            corner = np.uint64(row) * below + np.uint64(column)
            cells = corner, corner + one, corner + below, corner + below + one
            incoherence[place, roi] = noise[corner + below * np.uint64(line > 0.5) + np.uint64(depth > 0.5)]
            old = np.uint64(rows[first])
            a, b = records[old, cells[0]], records[old, cells[1]]
            c, d = records[old, cells[2]], records[old, cells[3]]
            for step in range(first, first + _STEPS_A_PLACE):
                new = np.uint64(rows[step + 1])
                e, f = records[new, cells[0]], records[new, cells[1]]
                g, h = records[new, cells[2]], records[new, cells[3]]
                # The records are running sums, so differences come first, or rounding would swamp them.
                a, b, c, d = e - a, f - b, g - c, h - d
                left, right = a + depth * (b - a), c + depth * (d - c)
                steps[step, roi] = f32(1000) * (left + line * (right - left))
                a, b, c, d = e, f, g, h
    return steps, incoherence
