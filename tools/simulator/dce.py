"""Simulates the frames of a contrast bolus in one image plane.

The scene is a function of continuous time, so one patient and seed give one bolus at any size and rate.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from sonograde.models.arrays import Array, Floats
from sonograde.streamer.events import Frame
from sonograde.tools.simulator.dce_patient import DcePatient, Kinetics, unit_ldrw
from sonograde.tools.simulator.dce_scanner import SPECKLE_OFFSETS, DceScanner
from sonograde.tools.simulator.rf import Span

_TISSUE_STEP_MM = 0.35
_BASELINE_GREY, _CALCIFICATION_GREY, _FLASH_GREY = 14, 200, 225
_SECOND_PASS_RISE_S, _WASH_OUT_S = 12.0, 70.0
_SPECKLE_LIFE_S = 0.2
_FRESH_SHARE = 0.4
"""The share of the noise's amplitude that is new in every frame. The rest changes as the bubbles move."""
_BREATH_HZ = 0.25


@dataclass(frozen=True)
class DceFaults:
    """The disturbances to add to a bolus. Each span is a start and an end, in seconds into the cine."""

    breathing_mm: float = 0.0
    """The tissue moves this far either way, in the plane and mostly in depth. It starts at rest."""
    flashes: tuple[Span, ...] = ()
    """The whole fan is bright."""
    out_of_plane: tuple[Span, ...] = ()
    """The probe looks at other tissue, and then comes back."""
    lost: tuple[Span, ...] = ()
    """No frames are sent."""


class Bolus:
    """One injection of contrast into a simulated patient, as a simulated scanner shows it."""

    def __init__(
        self,
        patient: DcePatient,
        scanner: DceScanner | None = None,
        seed: int = 0,
        injection_s: float = 5.0,
        recirculation: float = 0.35,
        second_pass_s: float = 16.0,
        faults: DceFaults | None = None,
    ) -> None:
        """The second pass starts `second_pass_s` after each place's peak and rises towards `recirculation`
        times that peak, while it slowly washes out. At 12 s or less it hides in the first pass's tail.
        """
        self.patient, self.scanner, self.faults = patient, scanner or DceScanner(), faults or DceFaults()
        self.injection_s, self.recirculation, self.second_pass_s = injection_s, recirculation, second_pass_s
        self._seed = (patient.seed, 300, patient.plane, seed)
        self._margin_mm = self.faults.breathing_mm + 1
        self._step_mm = max(_TISSUE_STEP_MM, self.scanner.spacing_mm)
        x_mm, y_mm = self._grid(self._step_mm)
        kinetics = vars(self.truth(x_mm, y_mm))
        self._kinetics = Kinetics(**{name: field.astype(np.float32) for name, field in kinetics.items()})
        self._baseline = (_BASELINE_GREY + 3 * patient.field(8, 1.0, x_mm, y_mm)).astype(np.float32)
        self._calcified = patient.calcified(x_mm, y_mm)

    def truth(self, x_mm: Floats, y_mm: Floats) -> Kinetics:
        """Return the true first-pass parameters at rest. `t0` and `pt` count from the start of the cine."""
        return self.patient.kinetics(x_mm, y_mm, self.injection_s)

    def labels(self, x_mm: Floats, y_mm: Floats) -> Array:
        """Label positions 2 in lesions, 1 in the rest of the gland, and 0 elsewhere or near a border."""
        patient = self.patient
        benign = (patient.gland(x_mm, y_mm) > 0.9) & ~patient.in_lesion(x_mm, y_mm, 2.0)
        labels = np.where(patient.in_lesion(x_mm, y_mm, -0.5), 2, benign)
        return np.where(patient.calcified(x_mm, y_mm, 1.5), 0, labels).astype(np.uint8)

    def mask(self) -> Array:
        """Return the `labels` of the frame's pixels, as (rows, columns) uint8."""
        return self.scanner.arrange(self.labels(*self.scanner.positions) * self.scanner.fan)

    def shift_mm(self, time: float) -> tuple[float, float]:
        """Return how far breathing has moved the tissue at this time, in x and y."""
        swing = self.faults.breathing_mm * math.sin(2 * math.pi * _BREATH_HZ * time)
        return 0.6 * swing, 0.8 * swing

    def frames(self, seconds: float) -> Iterator[tuple[float, Array]]:
        """Yield each frame's time in seconds from 0, and its pixels."""
        times = (number / self.scanner.rate_hz for number in range(round(seconds * self.scanner.rate_hz)))
        return ((time, self.frame(time)) for time in times if not _during(self.faults.lost, time))

    def events(self, seconds: float, start: float = 0.0, device: str = "Contrast") -> Iterator[Frame]:
        """Yield the frames as the engine's events, with times counted from `start`."""
        for time, pixels in self.frames(seconds):
            yield Frame(arrival=start + time, device=device, time=start + time, pixels=pixels)

    def frame(self, time: float) -> Array:
        """Draw the uint8 frame at this time, in seconds."""
        scanner = self.scanner
        if scanner.refresh_hz:
            time = math.floor(time * scanner.refresh_hz + 1e-6) / scanner.refresh_hz
        noise = self._noise(time)
        contrast = self._view(self._contrast_grey(time), self._step_mm, time) + noise
        bmode = None
        if scanner.dual_panel:
            bmode = self._view(self._bmode_grey, scanner.spacing_mm, time) + 0.3 * noise[:, ::-1]
        return scanner.show(contrast, bmode)

    def _grid(self, step_mm: float) -> tuple[Floats, Floats]:
        """Return x and y in mm of a grid that covers the panel however the tissue moves."""
        x, y = self.scanner.positions
        margin_mm = self._margin_mm + self._step_mm
        axes = (np.arange(mm[0, 0] - margin_mm, mm[-1, -1] + margin_mm + step_mm, step_mm) for mm in (x, y))
        x_mm, y_mm = np.meshgrid(*axes)
        return x_mm, y_mm

    def _view(self, tissue: Floats, step_mm: float, time: float) -> Floats:
        """Resample an image on `_grid(step_mm)` to the panel, as the tissue lies at this time."""
        scanner = self.scanner
        if _during(self.faults.out_of_plane, time):
            tissue = 0.7 * tissue[::-1, ::-1]
        zoom, margin_mm = scanner.spacing_mm / step_mm, self._margin_mm + self._step_mm
        left, top = ((margin_mm - shift) / step_mm + (1 - zoom) / 2 for shift in self.shift_mm(time))
        box = (left, top, left + scanner.columns * zoom, top + scanner.rows * zoom)
        size = (scanner.columns, scanner.rows)
        return np.asarray(Image.fromarray(tissue).resize(size, Image.Resampling.BILINEAR, box))

    def _contrast_grey(self, time: float) -> Floats:
        if _during(self.faults.flashes, time):
            return np.full_like(self._baseline, _FLASH_GREY)
        truth = self._kinetics
        first = truth.alpha * unit_ldrw(time - truth.t0, truth.mu, truth.kappa)
        since_s = np.maximum(time - self.second_pass_s - truth.pt, 0)
        risen = 1 - np.exp(-np.minimum((since_s / _SECOND_PASS_RISE_S) ** 2, 60))
        second = self.recirculation * truth.pi * risen * np.exp(-since_s / _WASH_OUT_S)
        grey: Floats = self._baseline + 2550 / self.scanner.dynamic_range_db * np.log10(1 + first + second)
        grey[self._calcified] = _CALCIFICATION_GREY
        return grey

    @cached_property
    def _bmode_grey(self) -> Floats:
        """The B-mode image of the tissue. Its speckle is fixed in the tissue, and so moves with it."""
        x_mm, y_mm = self._grid(self.scanner.spacing_mm)
        speckle = self.scanner.speckle
        rows = np.abs(np.arange(len(x_mm)) - max(len(x_mm) - len(speckle), 0))
        start = np.random.default_rng(self._seed[:3]).integers(SPECKLE_OFFSETS // 2)
        texture = speckle.take(rows, 0, mode="wrap").take(start + np.arange(x_mm.shape[1]), 1, mode="wrap")
        grey = 125 - 30 * self.patient.gland(x_mm, y_mm) - 8 * self.patient.in_lesion(x_mm, y_mm)
        grey += 12 * self.patient.field(9, 2.0, x_mm, y_mm) + 20 * texture
        return np.where(self.patient.calcified(x_mm, y_mm), 245, grey).astype(np.float32)

    def _noise(self, time: float) -> Floats:
        """Draw the speckle noise in grey levels. It multiplies the intensity, and so adds to its
        logarithm."""
        life, aged = divmod(time / _SPECKLE_LIFE_S, 1)
        lasting = math.sqrt(1 - _FRESH_SHARE**2)
        shares = {
            (0, int(life)): lasting * math.cos(aged * math.pi / 2),
            (0, int(life) + 1): lasting * math.sin(aged * math.pi / 2),
            (1, round(time * 1e6)): _FRESH_SHARE,
        }
        noise = np.zeros((self.scanner.rows, self.scanner.columns), np.float32)
        for draw, share in shares.items():
            start = np.random.default_rng([*self._seed, *draw]).integers(SPECKLE_OFFSETS)
            noise += share * self.scanner.noise_grey * self.scanner.speckle[:, start : start + noise.shape[1]]
        return noise


def _during(spans: tuple[Span, ...], time: float) -> bool:
    return any(start <= time < end for start, end in spans)
