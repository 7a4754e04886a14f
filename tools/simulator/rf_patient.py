"""A simulated prostate's RF properties: how far the pulse moves each position, and how it scatters.

The differences between the classes are assumptions. Accuracy on them is no clinical evidence.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from sonograde.models.arrays import Floats, Ints

G4_SHARE = {"3+3": 0.0, "3+4": 0.25, "4+3": 0.7, "4+4": 1.0}
"""The part of a lesion's depth that is Gleason pattern 4. The rest is pattern 3."""

# Stiffer tissue moves less, and follows the pulse's harmonics more closely. Crowded glands scatter less.
_TISSUES = np.log(
    [  # pulse in mm, harmonics relative to the beat, echo amplitude
        [0.0125, 0.22, 1.0],  # benign
        [0.0105, 0.13, 1.15],  # other non-cancerous
        [0.0062, 0.36, 0.85],  # G3
        [0.0031, 0.58, 0.7],  # G4
    ]
)
# Standard deviations of those logarithms.
_BETWEEN_PATIENTS = np.array([0.08, 0.08, 0.0])
_WITHIN_PATIENT = np.array([0.13, 0.15, 0.15])
_PULSE_RANGE_MM = (0.001, 0.02)
_FIELD_SIDE = 64


@dataclass(frozen=True)
class Lesion:
    """A round cancer in the image plane."""

    x_mm: float
    y_mm: float
    gleason: str
    """The Gleason score, which must be a key of `G4_SHARE`."""
    radius_mm: float = 5.0


@dataclass(frozen=True, eq=False)
class TissueProperties:
    """The amplitudes of the pulse's motion, of its harmonics and of the echo, at each position."""

    pulse_mm: Floats
    harmonics_mm: Floats
    echo: Floats


@dataclass(frozen=True)
class RfPatient:
    """A simulated prostate with its lesions. The seed decides everything that is not given."""

    seed: int
    lesions: tuple[Lesion, ...] = ()
    heart_rate_hz: float | None = None
    """If the heart rate is not given, it is drawn from 0.9 to 1.6 Hz."""
    shadows: tuple[tuple[float, float, float], ...] = ()
    """The x, y and width in mm of each calcification, below which nothing echoes."""
    difficulty: float = 1.0
    """Tissue's variation within and between patients is multiplied by this, so that classes overlap."""

    @property
    def pulse_hz(self) -> float:
        return self.heart_rate_hz or self._random(0).uniform(0.9, 1.6)

    @property
    def gain(self) -> float:
        """The amplitude factor of coupling and the operator's settings, within 4 dB either way."""
        return float(10 ** (self._random(1).uniform(-4, 4) / 20))

    @property
    def noise(self) -> float:
        """The noise's amplitude relative to the usual, which varies by 12 dB between patients."""
        return float(10 ** (self._random(7).uniform(0, 12) / 20))

    def softness(self, x_mm: Floats, y_mm: Floats) -> Floats:
        """Return how far each position gives way to the probe's pressure, relative to the mean."""
        return 1 + 0.15 * self._field(8, 6.0, x_mm, y_mm)

    def classes(self, x_mm: Floats, y_mm: Floats) -> Ints:
        """Return the true class at each position, as an index into `grading.CLASSES`."""
        classes = (self._field(2, 6.0, x_mm, y_mm) > 0.7).astype(np.intp)
        for lesion in self.lesions:
            inside = np.hypot(x_mm - lesion.x_mm, y_mm - lesion.y_mm) < lesion.radius_mm
            from_bottom = (lesion.y_mm + lesion.radius_mm - y_mm[inside]) / (2 * lesion.radius_mm)
            classes[inside] = np.where(from_bottom < G4_SHARE[lesion.gleason], 3, 2)
        return classes

    def tissue(self, x_mm: Floats, y_mm: Floats) -> TissueProperties:
        local = np.stack([self._field(3 + trait, 2.0, x_mm, y_mm) for trait in range(3)], axis=-1)
        variation = _BETWEEN_PATIENTS * self._random(6).standard_normal(3) + _WITHIN_PATIENT * local
        traits = np.exp(_TISSUES[self.classes(x_mm, y_mm)] + self.difficulty * variation)
        pulse_mm, echo = traits[..., 0].clip(*_PULSE_RANGE_MM), traits[..., 2]
        for x, y, width in self.shadows:
            echo[(abs(x_mm - x) < width / 2) & (y_mm > y)] = 0
        return TissueProperties(pulse_mm, pulse_mm * traits[..., 1], echo)

    def _field(self, which: int, scale_mm: float, x_mm: Floats, y_mm: Floats) -> Floats:
        """Evaluate a smooth random field of about unit variance."""
        knots = self._random(which).standard_normal((_FIELD_SIDE, _FIELD_SIDE))
        places = np.stack([x_mm, y_mm]) / scale_mm % _FIELD_SIDE
        field: Floats = 1.5 * ndimage.map_coordinates(knots, places, order=1, mode="grid-wrap")
        return field

    def _random(self, which: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, which])
