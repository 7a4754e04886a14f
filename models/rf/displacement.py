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
from sonograde.models.rf.motion import CellGrid
from sonograde.models.rf.registration import TERMS, motion_terms, solve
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
"""Handing fewer ROIs than this to another core saves no time: the threads wait for the GIL in turn."""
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
        parts = split_records(records, grid)
        position_mm = parts.position_mm[rows]
        self._position_mm = position_mm - position_mm[-1]
        self._probe_steps_um = 1000 * (self._position_mm[1:] - self._position_mm[:-1])
        slow_mm = bands.slow[::9] @ self._position_mm.reshape(WINDOW, -1)
        self._slow_position_mm = slow_mm.reshape(-1, TERMS)
        """(24, 7): the position below the wall filter in every ninth frame, along and across in turn."""
        self.gain_change_db = float(np.ptp(bands.slow @ parts.levels_db[rows], axis=0).max())
        """The range of the echo's level, pulse aside, at the depth where that is widest."""
        self.offset_mm = position_mm[-1, ::-1, 0]
        """How far the middle of the image has gone in x and y since the first frame that was followed."""

        sums_mm, incoherence = parts.lattice_sums_mm[rows], parts.lattice_incoherence[rows[1:]]
        with_echo = incoherence.sum(axis=0) < STEPS * CONFIG.features.max_incoherence
        with_echo |= not with_echo.any()
        steps_um = (sums_mm[1:] - sums_mm[:-1]).compress(with_echo, axis=2)
        steps_um *= 1000
        displacement_um, brightening_um = steps_um.swapaxes(0, 1)
        self._shared_um, self.excess_pulse_um = _fit_shared_motion(
            displacement_um,
            self._probe_steps_um[:, 1],
            grid.terms[:_SHARED_TERMS].take(grid.lattice[with_echo], axis=1),
            grid.lattice_areas[with_echo],
            bands,
        )

        clutter_um = bands.fast @ (brightening_um - brightening_um.mean(axis=1, keepdims=True))
        covariance = clutter_um @ clutter_um.T / f32(clutter_um.shape[1] * CONFIG.features.clutter_um2)
        covariance.flat[:: len(covariance) + 1] += 1
        self._transform = bands.fast.T @ lapack.sposv(covariance, bands.transform)[1]
        """(99, 100): from steps to the real and imaginary parts of the filtered displacement's transform."""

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

        steps_um -= self._shared_um @ terms.T[:_SHARED_TERMS]
        transform = steps_um.T @ self._transform
        series_um = transform @ self._bands.series if with_series else transform[:, :0]
        np.square(transform, out=transform)
        ranges_mm = np.ptp((self._slow_position_mm @ terms.T).reshape(-1, 2, len(terms)), axis=0)
        has_echo = incoherence.sum(axis=0) < len(incoherence) * CONFIG.features.max_incoherence
        return (
            np.sqrt(transform[:, :BINS] + transform[:, BINS:]),
            np.where(has_echo, _lower_quartile(incoherence), f32(1)),
            np.sqrt(np.square(ranges_mm).sum(axis=0)),
            series_um,
        )

    @property
    def pulse_um(self) -> float:
        """The root mean square of the motion that the image shares, in the band of the heartbeat."""
        return _norm(self._bands.pulse @ self._probe_steps_um[:, 0, 0]) / math.sqrt(STEPS)

    @property
    def wobble_um(self) -> float:
        """The root mean square of the slow axial motion that a steady drift does not explain."""
        return _norm(self._bands.wobble[:, 1:] @ self._shared_um[:, 0].cumsum())

    @property
    def jump_um(self) -> float:
        """The most by which an axial step departs from the mean of its two neighbours."""
        return float(abs(self._bands.departures @ self._shared_um[:, 0]).max())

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
    departures: Floats
    """(99, 99): from steps to how far each lies from the mean of its neighbours."""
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
        np.diff(np.pad(np.eye(STEPS), ((1, 1), (0, 0)), "reflect"), 2, axis=0) / 2,
        hann * time / (hann @ time**2) * (time[1] - time[0]),
        fft.irfft(WINDOW * np.pad(unturned, ((0, 0), (1, 0))), WINDOW),
    )
    return _Bands(*(each.astype(f32) for each in maps))


def _fit_shared_motion(
    steps_um: Floats, sideways_um: Floats, terms: Floats, areas: Floats, bands: _Bands
) -> tuple[Floats, float]:
    """Fit the motion that the image shares to the (99, places) steps of some places along their lines.

    `sideways_um` is (99, 7), the registration's steps across the lines, and `terms` is (6, places).

    Returns the shared motion's (99, 6) steps, as coefficients of the terms, and the root mean square by which
    the liveliest part of the image pulses more than that. The second is large when the tissue that fills
    most of the image is itself a lesion.

    A lesion differs from other tissue in step with the heartbeat, and a hand moves at all times. So only the
    part of the motion that has the heartbeat's waveform needs a stiff fit, and the rest is fitted freely.
    """
    config, in_band_um, areas = CONFIG.features, bands.pulse @ steps_um, areas.astype(f32)
    smooth_um = in_band_um @ _least_squares(terms, areas, config.hand_penalty).T
    own_um = in_band_um - smooth_um @ terms
    # The places differ mainly in the size of the pulse, so their first principal component is its waveform.
    waveform = lapack.ssyevr((own_um * areas) @ own_um.T, range="I", il=len(own_um), iu=len(own_um))[1][:, 0]
    # Its sign is that of the image's mean pulse, once a median has taken out any jump.
    mean_steps_um = steps_um @ areas
    mean_steps_um[1:-1] = np.sort([mean_steps_um[:-2], mean_steps_um[1:-1], mean_steps_um[2:]], axis=0)[1]
    waveform *= np.copysign(1, (waveform * bands.above_hand) @ bands.pulse @ mean_steps_um)

    # In a fan, a hand that happens to move in step with the heart tilts the field as a lesion would. It also
    # moves the speckle across the lines, and the motion at other times shows how the two go together.
    across_um = bands.pulse @ sideways_um
    out_of_step_um = across_um - waveform[:, None] * (waveform @ across_um)
    hand_tilt_um = waveform @ across_um @ np.linalg.lstsq(out_of_step_um, smooth_um, rcond=1e-3)[0]
    hand_tilt_um[0] = 0

    pulse_um, weights = waveform @ in_band_um - hand_tilt_um @ terms, areas
    for _ in range(_FIT_ROUNDS):
        excess_um = pulse_um - _least_squares(terms, weights, config.pulse_penalty) @ pulse_um @ terms
        errors = np.square(excess_um)
        typical = np.sort(errors)[len(errors) // 2] + f32(1e-6)
        weights = areas / (np.where(excess_um < 0, config.stiff_tissue_factor * errors, errors) + typical)
    shared_pulse_um = _least_squares(terms, weights, config.pulse_penalty) @ pulse_um

    shared_um = steps_um @ _least_squares(terms, weights, config.hand_penalty).T
    in_step_um = shared_pulse_um + hand_tilt_um - waveform @ bands.pulse @ shared_um
    shared_um += (bands.from_pulse @ waveform)[:, None] * in_step_um

    excess_um = pulse_um - shared_pulse_um @ terms
    order = (-excess_um).argsort()
    livelier_area = areas[order].cumsum()
    liveliest = order[livelier_area.searchsorted(config.liveliest_share * livelier_area[-1])]
    return shared_um, float(excess_um[liveliest]) / math.sqrt(STEPS)


def _norm(values: Floats) -> float:
    return math.sqrt(values @ values)


@kernel
def _least_squares(terms: Floats, weights: Floats, penalty: float) -> Floats:
    """Return the (6, places) matrix that takes values at the places to the coefficients of their weighted
    fit by (6, places) terms. `penalty` is the ridge on all terms but the first, for weights that sum to 1."""
    count, places = terms.shape
    equations, total = np.zeros((count, 2 * count)), f32(0)
    for place in range(places):
        total += weights[place]
    for row in range(count):
        for column in range(count):
            product = f32(0)
            for place in range(places):
                product += weights[place] * terms[row, place] * terms[column, place]
            equations[row, column] = product
        equations[row, row] += penalty * total if row else 0
        equations[row, count + row] = 1
    solve(equations)
    fit = np.zeros((count, places), f32)
    for row in range(count):
        for column in range(count):
            inverse = f32(equations[row, count + column])
            for place in range(places):
                fit[row, place] += inverse * weights[place] * terms[column, place]
    return fit


@kernel
def _lower_quartile(values: Floats) -> Floats:
    """Return `np.sort(values, axis=0)[len(values) // 4]`, by an insertion sort of all columns at once."""
    least = np.full((len(values) // 4 + 1, values.shape[1]), np.inf, f32)
    passed_on = np.empty(values.shape[1], f32)
    for row in range(len(values)):
        for column in range(len(passed_on)):
            passed_on[column] = values[row, column]
        for rank in range(len(least)):
            for column in range(len(passed_on)):
                kept, new = least[rank, column], passed_on[column]
                least[rank, column], passed_on[column] = min(kept, new), max(kept, new)
    quartile: Floats = least[-1]
    return quartile


@kernel
def _follow(
    records: Floats, rows: Ints, line_count: int, depth_count: int, lines: Floats, depths: Floats
) -> tuple[Floats, Floats]:
    """Return the (99, ROIs) steps in µm, and the nearest cell's incoherence, at (33, ROIs) fractional
    cells. A record begins with its cells' displacement and incoherence."""
    steps, incoherence = np.empty((STEPS, lines.shape[1]), f32), np.empty(lines.shape, f32)
    last_line, last_depth = f32(line_count - 1.001), f32(depth_count - 1.001)
    one, below = np.uint64(1), np.uint64(depth_count)
    for place in range(len(lines)):
        first = place * _STEPS_A_PLACE
        noise = records[rows[first + 2], line_count * depth_count :]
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
