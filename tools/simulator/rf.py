"""Simulates the RF frames of a probe that is held on a simulated patient.

The scene is a function of continuous time, so one patient and seed give one scene at any frame rate.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from sonograde.models.arrays import Array, Floats
from sonograde.streamer.events import Frame
from sonograde.streamer.settings import Convex, Linear, RfSettings, Samples
from sonograde.tools.simulator.rf_echo import draw_echo, slice_speckle
from sonograde.tools.simulator.rf_motion import HAND_MOTION_MM, Heartbeat, ProbeMotion
from sonograde.tools.simulator.rf_patient import RfPatient
from sonograde.tools.simulator.rf_picture import BmodeScreen

FAN = Convex(radius_mm=(10, 50), angle_deg=(-45, 45))
FAN_LINES = 96
CARRIER_PERIOD_MM = 1.54 / (2 * 6.5)
"""The depth that one cycle of a 6.5 MHz echo spans."""

_PULSE_SIGMA_MM, _BEAM_SIGMA_MM, _SLICE_SIGMA_MM = 0.08, 0.25, 0.5
"""The σ of the point spread function: along the beam, sideways at middle depth, and across the plane."""
_MARGIN_MM = 2.0
"""Tissue is drawn this far beyond the image, so that it can move into view."""
_COMPRESSION_DEPTH_MM = 20.0
_SWEEP_MM_S = 12.0
_TISSUE_STEP_MM = 0.15
_ECHO_LEVEL = 2000
_NOISE_AT_FACE = 0.025
_NOISE_DB_PER_MM = 0.15
"""The noise grows with depth by this much, because depth gain compensates for attenuation."""
_JOLT_MM, _JOLT_S, _NEEDLE_STAY_S = 0.3, 0.08, 1.0
"""A firing pushes the tissue away, and it springs halfway back."""

Span = tuple[float, float]


@dataclass(frozen=True)
class RfScanner:
    """The geometry, frame rate and sample layout of a simulated RF scanner."""

    geometry: Convex | Linear = FAN
    lines: int = FAN_LINES
    samples: int = 1024
    """For I/Q these count complex samples, so a frame has twice the columns or twice the rows."""
    rate_hz: float = 20
    layout: Samples = "real"
    noise: float = 1.0
    """The noise's amplitude. At 1 it is 20 to 32 dB under the echo at the face, and 14 to 26 dB at 40 mm."""

    @classmethod
    def sector(cls, lines: int, **others: Any) -> Self:
        """Make a scanner with the middle lines of the fan. `FAN_LINES` lines or more span the whole fan."""
        half = round(FAN.angle_deg[1] * min((lines - 1) / (FAN_LINES - 1), 1), 3)
        return cls(Convex(radius_mm=FAN.radius_mm, angle_deg=(-half, half)), lines, **others)

    def settings(self, **others: Any) -> RfSettings:
        """Return a site's [rf] section for this scanner."""
        scale = self.screen.settings if self.layout == "bmode" else {"geometry": (self.geometry,)}
        return RfSettings.model_validate(
            {"samples": self.layout, "frame_rate_hz": self.rate_hz} | scale | others
        )

    @cached_property
    def screen(self) -> BmodeScreen:
        return BmodeScreen(self.geometry, self.lines, self.samples)

    @property
    def depths_mm(self) -> Floats:
        """The depth of each sample along a line, from the probe's face."""
        if isinstance(self.geometry, Linear):
            return np.linspace(*self.geometry.depth_mm, self.samples)
        return np.linspace(0, self.geometry.radius_mm[1] - self.geometry.radius_mm[0], self.samples)


@dataclass(frozen=True)
class Faults:
    """The disturbances to add to a hold. Times are seconds into the hold."""

    moves: tuple[Span, ...] = ()
    """The probe sweeps from the first time to the second, and comes to rest on new speckle."""
    needles: tuple[tuple[float, float], ...] = ()
    """The time and x in mm of each firing, which jolts the tissue and shows the needle for a second."""
    jumps: tuple[tuple[float, float], ...] = ()
    """The time and the size in mm of each sudden axial step."""
    gain_steps: tuple[tuple[float, float], ...] = ()
    """The time and the size in dB of each change of gain."""
    freezes: tuple[Span, ...] = ()
    """One frame is sent over and over."""
    lifts: tuple[Span, ...] = ()
    """The probe is off the tissue, and only noise comes back."""
    lost: tuple[int, ...] = ()
    """The numbers of frames that are never sent."""
    jitter_s: float = 0.0
    """The standard deviation of the timestamps' error."""


class Hold:
    """One placement of the probe, with its own speckle and motion."""

    def __init__(
        self,
        patient: RfPatient,
        scanner: RfScanner | None = None,
        seed: int = 0,
        drift_mm: float | None = None,
        faults: Faults | None = None,
        motion_mm: float | None = None,
    ) -> None:
        """By default the probe is hand-held, and moves axially over `motion_mm` in a typical five seconds.

        If not given, `motion_mm` is drawn from 0.3 to 1. With `drift_mm` the probe is clamped instead, and
        drifts that far in five seconds.
        """
        self.patient, self.scanner, self.faults = patient, scanner or RfScanner(), faults or Faults()
        self._seed = (patient.seed, 100, seed)
        random = np.random.default_rng(self._seed)
        self._heartbeat, drawn_mm = Heartbeat(patient.pulse_hz, random), random.uniform(*HAND_MOTION_MM)
        self.motion = (
            ProbeMotion.hand_held(drawn_mm if motion_mm is None else motion_mm, random)
            if drift_mm is None
            else ProbeMotion.clamped(drift_mm, random)
        )
        self._grid = grid = _speckle_grid(self.scanner.geometry, self.scanner.lines, self.scanner.samples)
        depths_mm = self.scanner.depths_mm
        self._carrier = np.exp(2j * np.pi * depths_mm / CARRIER_PERIOD_MM).astype(np.complex64)
        noise = (
            _NOISE_AT_FACE * self.scanner.noise * patient.noise * 10 ** (_NOISE_DB_PER_MM * depths_mm / 20)
        )
        self._noise_levels, self._gain = (_ECHO_LEVEL * noise).astype(np.float32), patient.gain

        tissue = patient.tissue(grid.x_mm, grid.y_mm)
        pulses_mm = np.stack([tissue.pulse_mm, tissue.harmonics_mm], axis=-1)
        self._pulses = (pulses_mm / grid.sample_mm).astype(np.float32).take(grid.nearest, axis=1)
        self._amplitude = tissue.echo.astype(np.float32).take(grid.nearest, axis=1).repeat(2)
        # Tissue at the face is pushed along by the probe, and softer tissue gives way more.
        softness = patient.softness(*self.scanner.geometry.positions(self.scanner.lines, 16))
        softness = ndimage.zoom(softness, (1, self.scanner.samples / 16), order=1)
        lag = self.motion.compression * np.exp(-depths_mm / _COMPRESSION_DEPTH_MM) * softness
        self._axial_share = (1 - lag).astype(np.float32)

    def frames(self, seconds: float) -> Iterator[tuple[float, Array]]:
        """Yield each frame's time in seconds from 0, and its pixels."""
        return ((time, pixels) for _, time, pixels in self._numbered(seconds))

    def events(self, seconds: float, start: float = 0.0, device: str = "RF") -> Iterator[Frame]:
        """Yield the frames as the engine's events, with times counted from `start`."""
        for number, time, pixels in self._numbered(seconds):
            arrival = start + number / self.scanner.rate_hz
            yield Frame(arrival=arrival, device=device, time=start + time, pixels=pixels)

    def frame(self, time: float) -> Array:
        """Draw the frame at this time in the scanner's layout: int16 samples, or a uint8 picture."""
        faults, scanner = self.faults, self.scanner
        time = next((start for start, end in faults.freezes if start <= time < end), time)
        coupled = not any(start <= time < end for start, end in faults.lifts)
        echo = self._echo(time) * np.float32(_ECHO_LEVEL * coupled)
        starts = np.random.default_rng([*self._seed, round(time * 1e6)]).integers(1 << 17, size=scanner.lines)
        echo += sliding_window_view(_noise_table(), scanner.samples)[starts] * self._noise_levels
        echo *= np.float32(
            self._gain * 10 ** (sum(step for at, step in faults.gain_steps if at <= time) / 20)
        )
        if scanner.layout == "bmode":
            return scanner.screen.show(echo)
        if scanner.layout == "real":
            numbers = (echo * self._carrier).real
        elif scanner.layout == "iq_rows":
            numbers = np.stack([echo.real, echo.imag], axis=1).reshape(-1, scanner.samples)
        else:
            numbers = echo.view(np.float32)
        frame: Array = np.rint(numbers).clip(-32768, 32767).astype(np.int16)
        return frame

    def _numbered(self, seconds: float) -> Iterator[tuple[int, float, Array]]:
        random, period = np.random.default_rng([*self._seed, 1, 1]), 1 / self.scanner.rate_hz
        for number in range(round(seconds / period)):
            error = min(max(random.normal(0, self.faults.jitter_s), -0.45 * period), 0.45 * period)
            if number not in self.faults.lost:
                yield number, abs(number * period + error), self.frame(number * period)

    def _echo(self, time: float) -> Array:
        """Compute the baseband echo without noise, as (lines, samples) complex64."""
        grid, faults = self._grid, self.faults
        axial_mm, sideways_mm, across_mm = self.motion.at(time).tolist()
        swept_s = sum(min(max(time - start, 0), end - start) for start, end in faults.moves)
        jumps_mm = sum(step for at, step in faults.jumps if at <= time)
        fired_s = [time - at for at, _ in faults.needles if at <= time]
        jolts_mm = sum(_JOLT_MM * (1 + math.exp(-since / _JOLT_S)) / 2 for since in fired_s)
        down_mm = axial_mm * self._axial_share + (jumps_mm + jolts_mm + 0.4 * math.sin(4 * swept_s))
        moved = (down_mm * grid.cos + sideways_mm * grid.sin) / np.float32(grid.sample_mm)
        moved_lines = (sideways_mm * grid.cos - down_mm * grid.sin) / grid.line_mm
        probe = np.stack([grid.lines - moved_lines, grid.samples - moved, moved])

        beat = self._heartbeat.phase(time)
        waveforms = np.array(
            [math.sin(beat), math.sin(2 * beat + 1) + 0.5 * math.sin(3 * beat + 2)], np.float32
        )
        speckle = self._speckle(time, across_mm + _SWEEP_MM_S * swept_s)
        echo = np.empty(moved.shape, np.complex64)
        draw_echo(speckle, self._pulses, probe, waveforms, grid.sample_mm / CARRIER_PERIOD_MM, echo)
        return echo

    def _speckle(self, time: float, across_mm: float) -> Floats:
        """Sum the sheets of scatterers in the beam, and any needle, as (fine lines, fine samples, 2)."""
        grid, amplitude = self._grid, self._amplitude
        for at, needle_x_mm in self.faults.needles:
            if at <= time < at + _NEEDLE_STAY_S:
                near = (abs(grid.x_mm - needle_x_mm) < 0.6).take(grid.nearest, axis=1).repeat(2)
                amplitude = np.where(near, np.float32(3), amplitude)
        place = across_mm / (1.5 * _SLICE_SIGMA_MM)
        sheets = round(place) + np.arange(-2, 3)
        # The weights reach 0 where a sheet leaves the five, so that none appears with a step.
        weights = np.exp(-0.5 * (1.5 * (sheets - place)) ** 2) - math.exp(-0.5 * (1.5 * 2.5) ** 2)
        starts = np.array([_sheet_start(self._seed, sheet, len(amplitude)) for sheet in sheets.tolist()])
        speckle = np.empty(self._pulses.shape, np.float32)
        weights = (weights / np.linalg.norm(weights)).astype(np.float32)
        slice_speckle(grid.scatterers, starts, weights, amplitude, speckle.reshape(-1))
        return speckle


@dataclass(frozen=True, eq=False)
class _SpeckleGrid:
    """The grid on which speckle is kept. It is finer than the scanner's lines, and larger than its image."""

    x_mm: Floats
    y_mm: Floats
    """(fine lines, coarse samples): the positions at which tissue properties are looked up."""
    nearest: Array
    """(fine samples,): the coarse sample that is nearest to each fine one."""
    lines: Floats
    samples: Floats
    """(lines, 1) and (samples,): the indices in this grid of the scanner's lines and samples."""
    cos: Floats
    sin: Floats
    """(lines, 1): the cosine and sine of each line's angle from the depth axis."""
    line_mm: Floats
    """(samples,): the distance between fine lines at each depth."""
    sample_mm: float
    scatterers: Floats
    """A flat table of speckle, four times the grid's size. Each sheet is a stretch of it."""


@lru_cache(maxsize=4)
def _speckle_grid(geometry: Convex | Linear, lines: int, samples: int) -> _SpeckleGrid:
    x_mm, y_mm = geometry.positions(lines, samples)
    places = x_mm + 1j * y_mm
    pitch_mm, sample_mm = abs(places[1] - places[0]), float(abs(places[0, 1] - places[0, 0]))
    finer = math.ceil(1.5 * pitch_mm[samples // 2] / _BEAM_SIGMA_MM)
    side, end = math.ceil(_MARGIN_MM / pitch_mm[samples // 2] * finer), math.ceil(_MARGIN_MM / sample_mm)
    shape = ((lines - 1) * finer + 1 + 2 * side, samples + 2 * end)
    coarse = min(shape[1], math.ceil(shape[1] * sample_mm / _TISSUE_STEP_MM) + 1)
    across = (np.arange(shape[0])[:, None] - side) / ((lines - 1) * finer)
    down = (np.linspace(0, shape[1] - 1, coarse) - end) / (samples - 1)
    directions = ((places[:, 1] - places[:, 0]) / sample_mm).astype(np.complex64)[:, None]
    # A scanner that samples coarsely narrows its band to match.
    sigmas = (_BEAM_SIGMA_MM / pitch_mm[samples // 2] * finer, max(_PULSE_SIGMA_MM / sample_mm, 1.2), 0)
    white = np.random.default_rng(0).standard_normal((4 * shape[0], shape[1], 2), np.float32)
    scatterers = ndimage.gaussian_filter(white, sigmas, mode="wrap")
    return _SpeckleGrid(
        *geometry.outline.place(across, down),
        nearest=np.linspace(0, coarse - 1, shape[1]).round().astype(int),
        lines=(side + finer * np.arange(lines, dtype=np.float32))[:, None],
        samples=end + np.arange(samples, dtype=np.float32),
        cos=directions.imag,
        sin=directions.real,
        line_mm=(pitch_mm / finer).astype(np.float32),
        sample_mm=sample_mm,
        scatterers=(scatterers / scatterers.std()).ravel(),
    )


@lru_cache(maxsize=64)
def _sheet_start(seed: tuple[int, ...], sheet: int, size: int) -> int:
    """Return where a sheet starts in `_SpeckleGrid.scatterers`. The index is even, as real parts' are."""
    return 2 * int(np.random.default_rng([*seed, 2, sheet % (1 << 32)]).integers(3 * size // 2))


@cache
def _noise_table() -> Array:
    """Make a table of complex noise. Each line of each frame reads a random stretch of it."""
    return np.random.default_rng(0).standard_normal(1 << 19, np.float32).view(np.complex64)
