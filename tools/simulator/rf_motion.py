"""How a held probe moves against the tissue, and how the heart beats.

No real five-second hold is public, so the hand is an assumption: breathing, a drift whose speed changes
within a second, and a little tremor. Everything is a sum of sinusoids, and so a function of continuous time.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sonograde.models.arrays import Floats

HAND_MOTION_MM = (0.3, 1.0)
"""The least and the greatest axial range of a hand-held probe in a typical five seconds."""

_AXIS_SHARES = np.array([1, 2 / 3, 1 / 2])
"""The axial, sideways and out-of-plane ranges, as shares of the axial one."""
_DRIFT_HZ = np.geomspace(0.04, 8, 64)
_DRIFT_CORRELATION_S = 0.7
_TREMOR_MM = 0.003


@dataclass(frozen=True, eq=False)
class ProbeMotion:
    """The displacement of deep tissue as the probe sees it: away from it, sideways and across the plane."""

    frequencies_hz: Floats
    amplitudes_mm: Floats
    phases: Floats
    """Each of the three arrays is (3 axes, sinusoids)."""
    speed_mm_s: float = 0.0
    """A steady axial drift."""
    compression: float = 0.0
    """The share of the axial motion that tissue at the probe's face does not follow."""

    @classmethod
    def hand_held(cls, motion_mm: float, random: np.random.Generator) -> Self:
        """Draw the motion of a hand whose median axial range in five seconds is `motion_mm`."""
        drift_hz = _DRIFT_HZ * random.uniform(0.96, 1.04, (3, len(_DRIFT_HZ)))
        # The spectrum of a velocity with exponential autocorrelation, integrated to a displacement.
        drift = drift_hz**-0.5 / np.hypot(1, 2 * np.pi * drift_hz * _DRIFT_CORRELATION_S)
        drift /= np.linalg.norm(drift, axis=1, keepdims=True)
        breath_hz = np.tile(random.uniform(0.2, 0.33) * np.array([1, 2]), (3, 1))
        breath = random.uniform(0.3, 0.9, (3, 1)) * np.array([1, 0.15])
        frequencies_hz, amplitudes = np.hstack([drift_hz, breath_hz]), np.hstack([drift, breath])
        phases = random.uniform(0, 2 * np.pi, frequencies_hz.shape)
        minute = cls(frequencies_hz, amplitudes, phases).at(np.arange(0, 60, 0.1))
        ranges = np.median(np.ptp(minute.reshape(12, 50, 3), axis=1), axis=0)
        return cls(
            np.hstack([frequencies_hz, random.uniform(8, 9.8, (3, 3))]),
            np.hstack(
                [
                    amplitudes * (motion_mm * _AXIS_SHARES / ranges)[:, None],
                    np.full((3, 3), _TREMOR_MM / np.sqrt(3)),
                ]
            ),
            np.hstack([phases, random.uniform(0, 2 * np.pi, (3, 3))]),
            compression=random.uniform(0.2, 0.6),
        )

    @classmethod
    def clamped(cls, drift_mm: float, random: np.random.Generator) -> Self:
        """Draw the motion in a probe holder: a few µm of breathing, and `drift_mm` in five seconds."""
        breath_mm = np.array([[random.uniform(0.001, 0.004)], [0], [0]])
        breath_hz, phase = random.uniform(0.2, 0.33), random.uniform(0, 2 * np.pi)
        return cls(np.full((3, 1), breath_hz), breath_mm, np.full((3, 1), phase), drift_mm / 5)

    def at(self, times_s: Floats | float) -> Floats:
        """Return the (..., 3) displacements in mm at these times. They are 0 at time 0."""
        times_s = np.asarray(times_s)[..., None]
        waves = np.sin(2 * np.pi * self.frequencies_hz * times_s[..., None] + self.phases)
        displacement_mm: Floats = (self.amplitudes_mm * (waves - np.sin(self.phases))).sum(axis=-1)
        displacement_mm += times_s * np.array([self.speed_mm_s, 0, 0])
        return displacement_mm


class Heartbeat:
    """A heart whose rate varies by a few per cent, with each breath and more slowly."""

    def __init__(self, rate_hz: float, random: np.random.Generator) -> None:
        self._rate_hz, self._start = rate_hz, random.uniform(0, 2 * np.pi)
        self._variation_hz = random.uniform((0.05, 0.2), (0.12, 0.33))
        self._variation_shares = random.uniform(0.015, 0.035, 2)
        self._variation_phases = random.uniform(0, 2 * np.pi, 2)

    def phase(self, time_s: float) -> float:
        """Return the phase of the heartbeat at this time, in radians."""
        waves = np.sin(2 * np.pi * self._variation_hz * time_s + self._variation_phases)
        variation = float((self._variation_shares / self._variation_hz) @ waves)
        return float(self._start + self._rate_hz * (2 * np.pi * time_s + variation))
