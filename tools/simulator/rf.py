"""A simulated RF scanner, held on a simulated patient.

The scene is a function of continuous time, so one patient and seed give one scene at any frame rate.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from scipy import ndimage

from sonograde.models.arrays import Array, Floats
from sonograde.streamer.events import Frame, Layout
from sonograde.streamer.settings import Convex, Linear, RfSettings
from sonograde.tools.simulator.rf_echo import draw_echo
from sonograde.tools.simulator.rf_patient import RfPatient

FAN = Convex(radius_mm=(10, 50), angle_deg=(-45, 45))
FAN_LINES = 96
CARRIER_PERIOD_MM = 1.54 / (2 * 6.5)
"""The depth that one cycle of a 6.5 MHz echo spans."""
MAX_DRIFT_MM = 0.1
"""In five seconds."""

_PULSE_SIGMA_MM, _BEAM_SIGMA_MM = 0.08, 0.25
_TISSUE_STEP_MM = 0.15
_ECHO_LEVEL = 2000
_NOISE_AT_FACE = 0.025
_NOISE_DB_PER_MM = 0.15
"""Attenuation, as it shows once the scanner's depth gain has levelled the echo."""
_NOISE_TABLE = 1 << 18
_JOLT_MM, _JOLT_S, _NEEDLE_STAY_S = 0.3, 0.08, 1.0
"""A firing pushes the tissue away, and it springs halfway back."""

Span = tuple[float, float]


@dataclass(frozen=True)
class RfScanner:
    geometry: Convex | Linear = FAN
    lines: int = FAN_LINES
    samples: int = 1024
    """For I/Q these count complex samples, so a frame has twice the columns or twice the rows."""
    rate_hz: float = 20
    layout: Layout = "real"
    noise: float = 1.0
    """Relative to the usual level, which is 32 dB under the echo at the face and 26 dB at 40 mm."""

    @classmethod
    def sector(cls, lines: int, **others: Any) -> Self:
        """The middle of the fan at its usual line spacing, or the whole fan from `FAN_LINES` lines."""
        half = round(FAN.angle_deg[1] * min((lines - 1) / (FAN_LINES - 1), 1), 3)
        return cls(Convex(radius_mm=FAN.radius_mm, angle_deg=(-half, half)), lines, **others)

    def settings(self, **others: Any) -> RfSettings:
        """A site's [rf] section for this scanner."""
        own = {"samples": self.layout, "frame_rate_hz": self.rate_hz, "geometry": (self.geometry,)}
        return RfSettings.model_validate(own | others)

    @property
    def depths_mm(self) -> Floats:
        """Of each sample along a line, from the probe's face."""
        if isinstance(self.geometry, Linear):
            return np.linspace(*self.geometry.depth_mm, self.samples)
        return np.linspace(0, self.geometry.radius_mm[1] - self.geometry.radius_mm[0], self.samples)


@dataclass(frozen=True)
class Faults:
    """Times are seconds into the hold."""

    moves: tuple[Span, ...] = ()
    """The probe sweeps from the first time to the second, and comes to rest on new speckle."""
    needles: tuple[tuple[float, float], ...] = ()
    """Time and x in mm. A firing jolts the tissue, and the needle stays in view for a second."""
    jumps: tuple[tuple[float, float], ...] = ()
    """Time and axial step in mm."""
    gain_steps: tuple[tuple[float, float], ...] = ()
    """Time and change in dB."""
    freezes: tuple[Span, ...] = ()
    """One frame is sent over and over."""
    lifts: tuple[Span, ...] = ()
    """The probe is off the tissue, and only noise comes back."""
    lost: tuple[int, ...] = ()
    """The numbers of frames that are never sent."""
    jitter_s: float = 0.0
    """The standard deviation of the timestamps' error."""


class Hold:
    """One placement of the probe, with its own speckle, breathing and drift."""

    def __init__(
        self,
        patient: RfPatient,
        scanner: RfScanner | None = None,
        seed: int = 0,
        drift_mm: float | None = None,
        faults: Faults | None = None,
    ) -> None:
        """`drift_mm` is the axial drift in five seconds. It is drawn up to 0.1 either way if not given."""
        self.patient, self.scanner, self.faults = patient, scanner or RfScanner(), faults or Faults()
        self._seed = (patient.seed, 100, seed)
        random = np.random.default_rng(self._seed)
        drawn_mm = random.uniform(-MAX_DRIFT_MM, MAX_DRIFT_MM)
        self.drift_mm = drawn_mm if drift_mm is None else drift_mm
        self._pulse_hz, self._gain = patient.pulse_hz, patient.gain
        self._beat_phase, self._breath_phase = random.uniform(0, 2 * np.pi, 2)
        self._breath_hz, self._breath_mm = random.uniform(0.2, 0.33), random.uniform(0.001, 0.004)
        depths_mm = self.scanner.depths_mm
        self._step_mm = depths_mm[1] - depths_mm[0]
        self._carrier = (depths_mm / CARRIER_PERIOD_MM % 1).astype(np.float32)
        noise = _NOISE_AT_FACE * self.scanner.noise * 10 ** (_NOISE_DB_PER_MM * depths_mm / 20)
        self._noise_levels = (_ECHO_LEVEL * noise).astype(np.float32)
        self._tissue = self._sample_tissue()
        self._first_speckle = self._speckle = self._scatter(random)
        self._turned = 0.0

    def frames(self, seconds: float) -> Iterator[tuple[float, Array]]:
        """Each frame's timestamp, from 0, and its pixels."""
        return ((time, pixels) for _, time, pixels in self._numbered(seconds))

    def events(self, seconds: float, start: float = 0.0, device: str = "RF") -> Iterator[Frame]:
        """The frames as the engine takes them, with times counted from `start`."""
        for number, time, pixels in self._numbered(seconds):
            arrival = start + number / self.scanner.rate_hz
            yield Frame(arrival=arrival, device=device, time=start + time, pixels=pixels)

    def frame(self, time: float) -> Array:
        """A new int16 frame in the scanner's layout."""
        faults, scanner = self.faults, self.scanner
        time = next((start for start, end in faults.freezes if start <= time < end), time)
        random = np.random.default_rng([*self._seed, round(time * 1e6)])
        beat = 2 * np.pi * self._pulse_hz * time + self._beat_phase
        gain = self._gain * 10 ** (sum(step for at, step in faults.gain_steps if at <= time) / 20)
        coupled = not any(start <= time < end for start, end in faults.lifts)
        speckle, tissue = self._speckle_at(time), self._tissue_at(time)

        def draw(carrier: Floats) -> Array:
            out = np.empty((scanner.lines, scanner.samples), np.int16)
            draw_echo(
                speckle,
                tissue,
                math.sin(beat),
                math.sin(2 * beat + 1) + 0.5 * math.sin(3 * beat + 2),
                self._bulk_mm(time) / self._step_mm,
                self._step_mm / CARRIER_PERIOD_MM,
                carrier,
                _ECHO_LEVEL * gain * coupled,
                _noise_table(),
                random.integers(_NOISE_TABLE - scanner.samples, size=scanner.lines),
                self._noise_levels * np.float32(gain),
                out,
            )
            return out

        if scanner.layout == "real":
            return draw(self._carrier)
        parts = [draw(np.full_like(self._carrier, turns)) for turns in (0, -0.25)]
        if scanner.layout == "iq_rows":
            return np.stack(parts, axis=1).reshape(-1, scanner.samples)
        return np.stack(parts, axis=2).reshape(scanner.lines, -1)

    def _numbered(self, seconds: float) -> Iterator[tuple[int, float, Array]]:
        random, period = np.random.default_rng([*self._seed, 1, 1]), 1 / self.scanner.rate_hz
        for number in range(round(seconds / period)):
            error = min(max(random.normal(0, self.faults.jitter_s), -0.45 * period), 0.45 * period)
            if number not in self.faults.lost:
                yield number, abs(number * period + error), self.frame(number * period)

    def _sample_tissue(self) -> Floats:
        """(3, lines, samples) for `draw_echo`."""
        lines, samples = self.scanner.lines, self.scanner.samples
        coarse = min(samples, math.ceil(samples * self._step_mm / _TISSUE_STEP_MM) + 1)
        tissue = self.patient.tissue(*self.scanner.geometry.positions(lines, coarse))
        traits = [tissue.pulse_mm / self._step_mm, tissue.harmonics_mm / self._step_mm, tissue.echo]
        nearest = np.linspace(0, coarse - 1, samples).round().astype(int)
        return np.array(traits, np.float32).take(nearest, axis=2)

    def _scatter(self, random: np.random.Generator) -> Floats:
        """Random scatterers under the pulse and the beam, as `draw_echo`'s periodic speckle."""
        lines, samples = self.scanner.lines, self.scanner.samples
        x_mm, _ = self.scanner.geometry.positions(lines, 3)
        pitch_mm = abs(x_mm[lines // 2, 1] - x_mm[lines // 2 - 1, 1])
        # A scanner that samples coarsely narrows its band to match.
        sigmas = (0, _BEAM_SIGMA_MM / pitch_mm, max(_PULSE_SIGMA_MM / self._step_mm, 1.2))
        scatterers = random.standard_normal((2, lines, samples), np.float32)
        speckle = ndimage.gaussian_filter(scatterers, sigmas, mode="wrap")
        return np.pad(speckle / speckle.std(), ((0, 0), (0, 0), (0, samples + 4)), mode="wrap")

    def _moved_s(self, time: float) -> float:
        """How long the probe has been in motion so far."""
        return sum(min(max(time - start, 0), end - start) for start, end in self.faults.moves)

    def _bulk_mm(self, time: float) -> float:
        breath = self._breath_mm * math.sin(2 * np.pi * self._breath_hz * time + self._breath_phase)
        jumps = sum(step for at, step in self.faults.jumps if at <= time)
        fired_s = [time - at for at, _ in self.faults.needles if at <= time]
        jolts = sum(_JOLT_MM * (1 + math.exp(-since / _JOLT_S)) / 2 for since in fired_s)
        return self.drift_mm * time / 5 + breath + jumps + jolts + 0.4 * math.sin(4 * self._moved_s(time))

    def _speckle_at(self, time: float) -> Floats:
        """Motion out of the plane brings other scatterers into the beam."""
        turned = 11 * self._moved_s(time)
        if turned != self._turned:
            first = self._first_speckle
            self._turned = turned
            self._speckle = math.cos(turned) * first + math.sin(turned) * first[::-1, ::-1, ::-1]
        return self._speckle

    def _tissue_at(self, time: float) -> Floats:
        tissue = self._tissue
        for at, needle_x_mm in self.faults.needles:
            if at <= time < at + _NEEDLE_STAY_S:
                x_mm, _ = self.scanner.geometry.positions(self.scanner.lines, self.scanner.samples)
                tissue = tissue.copy()
                tissue[2, abs(x_mm - needle_x_mm) < 0.6] = 3
        return tissue


@cache
def _noise_table() -> Floats:
    """Each line of each frame reads its noise from a random place in here."""
    return np.random.default_rng(0).standard_normal(_NOISE_TABLE, np.float32)
