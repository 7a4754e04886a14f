"""Pools the windows of a hold, so that a grade settles instead of following each frame.

Each ROI's power spectrum is averaged over the windows, as in Welch's method. Pooling is ours: the paper
grades one window.
"""

import math

import numpy as np

from sonograde.models.arrays import Floats, Ints
from sonograde.models.kernels.compilation import kernel
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.grading import CORE_ROIS
from sonograde.models.rf.spectra_kernel import BINS, WINDOW


class PooledSpectra:
    """The spectra of one strip's ROIs, pooled over the windows that showed the same tissue."""

    def __init__(self, place_mm: tuple[float, float]) -> None:
        """`place_mm` is x and y of where in the tissue the strip lies."""
        self.spectra = np.full((CORE_ROIS, BINS), np.nan, np.float32)
        """What is graded: the root of the mean power, as that was at its last renewal. A row is NaN if the
        newest window has no echo there."""
        self.series = np.full((CORE_ROIS, WINDOW), np.nan, np.float32)
        """The series of the one window in which each row of `spectra` was last renewed. Series cannot be
        averaged, since each window begins at another moment of the heartbeat."""
        self._power, self._windows = np.zeros_like(self.spectra), np.zeros(CORE_ROIS, np.int64)
        self._mean_place_mm = place_mm
        self._added = 0

    def is_near(self, place_mm: tuple[float, float]) -> bool:
        """Return whether a strip at this place shows the tissue that was pooled."""
        return math.dist(place_mm, self._mean_place_mm) <= CONFIG.features.same_place_mm

    def add(self, spectra: Floats, place_mm: tuple[float, float], series: Floats | None = None) -> None:
        """Add one window's (20, 50) float32 spectra, and its (20, 100) series if those are kept."""
        if spectra.shape != self.spectra.shape:
            raise ValueError(f"spectra of {spectra.shape} are not those of one strip")
        renew = self._added % CONFIG.features.windows_per_renewal == 0
        self._added += 1
        windows = _add_window(
            spectra, renew, CONFIG.features.max_pooled_windows, self._power, self._windows, self.spectra
        )
        if series is not None:
            np.copyto(self.series, series, where=(renew | (self._windows <= 1))[:, None])
        (x_mm, y_mm), (mean_x_mm, mean_y_mm) = place_mm, self._mean_place_mm
        self._mean_place_mm = (
            mean_x_mm + (x_mm - mean_x_mm) / windows,
            mean_y_mm + (y_mm - mean_y_mm) / windows,
        )


@kernel
def _add_window(
    spectra: Floats, renew: bool, most_windows: int, power: Floats, windows: Ints, pooled: Floats
) -> int:
    """Update each ROI's mean `power`, its count of `windows` and, if it is due, its row of `pooled`. An ROI
    without an echo starts again. Returns the largest count, or 1."""
    largest = 1
    for roi in range(len(spectra)):
        count = min(windows[roi] + 1, most_windows) if np.isfinite(spectra[roi, 0]) else 0
        windows[roi], largest = count, max(largest, count)
        for index in range(BINS):
            earlier = power[roi, index] if count > 1 else np.float32(0)
            change = spectra[roi, index] * spectra[roi, index] - earlier
            power[roi, index] = earlier + change / np.float32(max(count, 1))
            if renew or count <= 1:
                pooled[roi, index] = np.sqrt(power[roi, index])
    return largest
