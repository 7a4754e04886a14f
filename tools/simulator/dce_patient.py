"""A simulated prostate's perfusion, which is a local density random walk (LDRW) curve at every position.

The differences between the classes are assumptions. Accuracy on them is no clinical evidence.
"""

from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Bools, Floats
from sonograde.tools.simulator.rf_patient import G4_SHARE, Lesion

GLAND_CENTRE_MM = (0.0, 19.0)
GLAND_RADII_MM = (24.0, 17.0)
MU_RANGE_S = (12.0, 35.0)
KAPPA_RANGE = (0.1, 1.5)

# Logarithms of μ in s, κ in 1/s and the peak over the baseline; then the delay in s after the circulation's.
_BENIGN = np.array([np.log(25), np.log(0.36), np.log(50), 2.0])
_CANCER = np.array([np.log(17.5), np.log(0.8), np.log(110), 0.0])
# Standard deviations of the same four.
_BETWEEN_PATIENTS = np.array([0.06, 0.15, 0.35, 0.0])
_REGIONAL = np.array([0.06, 0.15, 0.25, 0.5])
_LOCAL = np.array([0.06, 0.22, 0.25, 0.6])
_REGIONAL_MM, _LOCAL_MM = 6.0, 1.3
_WAVES = 24


@dataclass(frozen=True, eq=False)
class Kinetics:
    """The parameters of the first pass, `C = α sqrt(κ / 2πτ) exp(-κ (τ - μ)² / 2τ)` with τ = t - t0.

    C is the intensity over the baseline, relative to it. Times are in seconds, and κ is in 1/s.
    """

    alpha: Floats
    mu: Floats
    kappa: Floats
    t0: Floats
    pt: Floats
    """The time of the peak."""
    pi: Floats
    """The value of C at the peak."""


@dataclass(frozen=True)
class DcePatient:
    """One image plane through a simulated prostate, with its lesions and calcifications."""

    seed: int
    lesions: tuple[Lesion, ...] = ()
    calcifications: tuple[tuple[float, float, float], ...] = ((-11.0, 29.0, 1.0),)
    """The x, y and radius of each calcification, in mm."""
    plane: int = 0
    """Planes of one patient share the circulation and differ in their tissue."""
    difficulty: float = 1.0
    """The difference between lesions and the tissue around them is divided by this."""

    def kinetics(self, x_mm: Floats, y_mm: Floats, injection_s: float = 0.0) -> Kinetics:
        """Return the true curve at each position. Lesions fill earlier, faster and more uniformly."""
        own = np.random.default_rng([self.seed, 200])
        circulation_s, offsets = own.uniform(2, 7), _BETWEEN_PATIENTS * own.standard_normal(4)
        cancer = np.zeros(np.shape(x_mm))
        for lesion in self.lesions:
            inside = _edge(lesion.radius_mm - np.hypot(x_mm - lesion.x_mm, y_mm - lesion.y_mm), 0.4)
            cancer = np.maximum(cancer, inside * (0.65 + 0.35 * G4_SHARE[lesion.gleason] ** 0.5))
        cancer /= self.difficulty
        log_mu, log_kappa, log_peak, delay_s = (
            _BENIGN[trait]
            + offsets[trait]
            + cancer * (_CANCER - _BENIGN)[trait]
            + _REGIONAL[trait] * self.field(trait, _REGIONAL_MM, x_mm, y_mm)
            + _LOCAL[trait] * (1 - 0.75 * cancer) * self.field(4 + trait, _LOCAL_MM, x_mm, y_mm)
            for trait in range(4)
        )
        mu, kappa = np.exp(log_mu).clip(*MU_RANGE_S), np.exp(log_kappa).clip(*KAPPA_RANGE)
        peak = np.exp(log_peak) * (0.4 + 0.6 * np.maximum(self.gland(x_mm, y_mm), cancer))
        t0 = injection_s + circulation_s + delay_s
        rise_s = (np.sqrt(1 + 4 * (kappa * mu) ** 2) - 1) / (2 * kappa)
        return Kinetics(peak / unit_ldrw(rise_s, mu, kappa), mu, kappa, t0, t0 + rise_s, peak)

    def gland(self, x_mm: Floats, y_mm: Floats) -> Floats:
        """Return 1 inside the prostate, falling to 0 across its capsule."""
        (x, y), (across, down) = GLAND_CENTRE_MM, GLAND_RADII_MM
        return _edge(down * (1 - np.hypot((x_mm - x) / across, (y_mm - y) / down)), 1.0)

    def in_lesion(self, x_mm: Floats, y_mm: Floats, margin_mm: float = 0.0) -> Bools:
        discs = [(each.x_mm, each.y_mm, each.radius_mm + margin_mm) for each in self.lesions]
        return in_discs(x_mm, y_mm, discs)

    def calcified(self, x_mm: Floats, y_mm: Floats, margin_mm: float = 0.0) -> Bools:
        return in_discs(x_mm, y_mm, [(x, y, radius + margin_mm) for x, y, radius in self.calcifications])

    def field(self, which: int, scale_mm: float, x_mm: Floats, y_mm: Floats) -> Floats:
        """Evaluate a smooth random field of unit variance, which is a sum of plane waves."""
        random = np.random.default_rng([self.seed, 201, self.plane, which])
        waves = random.standard_normal((2, _WAVES)) / scale_mm
        phases = np.stack([x_mm, y_mm], axis=-1) @ waves + random.uniform(0, 2 * np.pi, _WAVES)
        field: Floats = np.cos(phases, dtype=np.float32).sum(axis=-1) * np.sqrt(2 / _WAVES)
        return field


def unit_ldrw(tau_s: Floats, mu: Floats, kappa: Floats) -> Floats:
    """Evaluate the first pass for α = 1. It shares no code with the curve fit, which it is there to test."""
    tau_s = np.maximum(tau_s, 1e-3)
    exponent = np.maximum(-kappa * (tau_s - mu) ** 2 / (2 * tau_s), -60)  # denormal numbers are slow
    density: Floats = np.sqrt(kappa / (2 * np.pi * tau_s)) * np.exp(exponent)
    return density


def in_discs(x_mm: Floats, y_mm: Floats, discs: list[tuple[float, float, float]]) -> Bools:
    inside = np.zeros(np.shape(x_mm), dtype=bool)
    for x, y, radius_mm in discs:
        inside |= np.hypot(x_mm - x, y_mm - y) < radius_mm
    return inside


def _edge(inside_mm: Floats, width_mm: float) -> Floats:
    step: Floats = (1 + np.tanh(inside_mm / width_mm)) / 2
    return step
