"""A window of 100 frames, and all that a grade or a map takes from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from sonograde.models.arrays import Bools, Floats
from sonograde.models.rf.baseband import Demodulator
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.displacement import DisplacementWindow
from sonograde.models.rf.geometry import Rois
from sonograde.models.rf.signal_checks import EchoLevels
from sonograde.models.rf.spectra import NO_DRIFT, Drift, Window, window_spectra

Recipe = Literal["aligned", "plain", "drift_removed"]
"""Which spectra a model takes. `aligned` ones are of an ROI's own displacement in µm. `plain` ones are the
paper's, of the samples as they came. Models of format version 1 take those with a steady drift undone."""
SAMPLE_RECIPES: tuple[Recipe, ...] = ("plain", "drift_removed")
"""The recipes whose spectra are of the samples themselves."""
Measure = Literal[
    "motion_mm",
    "snr_db",
    "pulse_um",
    "excess_pulse_um",
    "wobble_um",
    "jump_um",
    "decorrelation",
    "gain_change_db",
]
"""What a window was taken under, as `RoiMotion`, `DisplacementWindow` and `SpeckleTracker` define it."""

_MEAN_OVER_RMS = 0.8
"""The mean magnitude of Gaussian samples, over their root mean square."""


@dataclass(frozen=True, eq=False)
class RoiMeasurements:
    """Some ROIs in one window. Each array has a row for each ROI."""

    aligned: Floats
    """(ROIs, 50) float32: the spectrum of each ROI's own displacement, in µm."""
    level: Floats
    """The root mean square of the ROI's samples."""
    has_echo: Bools
    """False for a sliver, and where the ROI is clipped, in a shadow or mostly noise."""
    conditions: dict[Measure, Floats]
    """The measures that differ from ROI to ROI. `HoldWindow.conditions` holds the others."""
    series: Floats
    """(ROIs, 100) float32: the displacement in µm that `aligned` is of. (ROIs, 0) unless asked for."""

    def known(self, spectra: Floats) -> Floats:
        """Return (ROIs, 50) spectra of these ROIs with NaN rows where there is no echo to grade."""
        return np.where(self.has_echo[:, None], spectra, np.float32(np.nan))


@dataclass(frozen=True, kw_only=True, eq=False)
class HoldWindow:
    """One full window of a hold, in which any ROIs can be measured."""

    demodulator: Demodulator
    carrier: float
    """The echo's carrier, in cycles per mm."""
    displacement: DisplacementWindow
    decorrelation: float
    levels: EchoLevels
    """The echo levels of the newest frame."""
    frames: Window | None
    """The samples as they came. Only the `aligned` recipe can do without them."""

    @cached_property
    def conditions(self) -> dict[Measure, float]:
        """The measures that hold for the whole image."""
        window = self.displacement
        return {
            "pulse_um": window.pulse_um,
            "excess_pulse_um": window.excess_pulse_um,
            "wobble_um": window.wobble_um,
            "jump_um": window.jump_um,
            "decorrelation": self.decorrelation,
            "gain_change_db": window.gain_change_db,
        }

    def measure(self, rois: Rois, with_series: bool = False) -> RoiMeasurements:
        """Return the ROIs' `aligned` spectra, their echo levels and the conditions that they were seen
        under."""
        motion = self.displacement.measure(rois, with_series)
        level, usable = self.levels.of(rois.runs)
        return RoiMeasurements(
            motion.spectra_um,
            level,
            usable & (motion.incoherence < CONFIG.features.max_incoherence),
            {"motion_mm": motion.motion_mm, "snr_db": motion.snr_db},
            motion.series_um,
        )

    def sample_spectra(self, rois: Rois, recipe: Recipe) -> Floats:
        """Return (ROIs, 50) float32 spectra by the `plain` or `drift_removed` recipe. An empty ROI is NaN."""
        assert self.frames is not None
        frames, drift = self.frames, self._drift if recipe == "drift_removed" else NO_DRIFT
        return rois.runs.on_all_cores(lambda share: window_spectra(frames, share, drift))

    def as_sample_spectra(self, measured: RoiMeasurements) -> Floats:
        """Return the (ROIs, 50) `plain` spectra that the ROIs' own motion would give under a still probe."""
        per_um = _MEAN_OVER_RMS * measured.level * self.demodulator.radians_per_mm(self.carrier) / 1000
        return measured.aligned * per_um[:, None].astype(np.float32)

    @cached_property
    def _drift(self) -> Drift:
        grid, carrier = self.demodulator.grid, 2 * np.pi * self.carrier
        by_speckle_mm, by_phase_mm = self.displacement.drift_mm(np.linspace(0, 1, grid.lines))
        if self.demodulator.signal == "iq":
            turns = carrier * by_speckle_mm - self.demodulator.radians_per_mm(self.carrier) * by_phase_mm
            rates = np.column_stack([by_speckle_mm / grid.sample_mm, turns])
        else:
            rates = np.column_stack([by_phase_mm / grid.sample_mm, np.zeros(grid.lines)])
        return Drift(rates.astype(float), abs(carrier) * grid.sample_mm)
