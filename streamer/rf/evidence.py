"""A full, steady window: all that a grade or a map is made from."""

from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.rf.echo import Echo
from sonograde.models.rf.spectra import Drift, Rois, Window, window_spectra


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence:
    window: Window
    written: int
    """The ring's count when the window was taken."""
    drift: Drift
    """What to undo before the transform."""
    echo: Echo
    start_time: float
    drift_mm: float
    bridged: int

    def measure(self, rois: Rois) -> tuple[Floats, Floats]:
        """The ROIs' spectra as they are, and again with NaN where there is no echo to grade."""
        spectra = window_spectra(self.window, rois, self.drift)
        return spectra, np.where(self.echo.unusable(rois, spectra)[:, None], np.float32(np.nan), spectra)
