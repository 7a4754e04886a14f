"""Pools the windows of one hold, so that its grade settles instead of following each frame."""

from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Floats

_MOST_WINDOWS = 200
"""Older windows then fade, so that the evidence rests on about the last 15 s at 20 frames a second."""
_SAME_PLACE_MM = 1.5
"""Tissue this far from where the pooled windows were measured is other tissue."""


@dataclass(frozen=True, eq=False)
class PooledSpectra:
    """The mean power spectrum of each ROI of a strip over the windows so far, as in Welch's method."""

    power: Floats
    """(ROIs, 50) float32, with NaN rows where the newest window has no echo."""
    windows: Floats
    """(ROIs, 1): how many windows each row rests on."""
    place_mm: Floats
    """The mean of where in the tissue the strip lay."""

    @property
    def spectra(self) -> Floats:
        return np.sqrt(self.power)


def pool(pooled: PooledSpectra | None, spectra: Floats, place_mm: Floats) -> PooledSpectra:
    """Add one window's (ROIs, 50) spectra, taken at this place in the tissue, or start again from them."""
    power, known = np.square(spectra), np.isfinite(spectra[:, :1])
    if pooled is None or np.linalg.norm(place_mm - pooled.place_mm) > _SAME_PLACE_MM:
        return PooledSpectra(power, known.astype(np.float32), place_mm)
    windows = np.minimum(pooled.windows + 1, _MOST_WINDOWS) * known
    earlier = np.where(pooled.windows > 0, pooled.power, 0)
    return PooledSpectra(
        earlier + (power - earlier) / windows.clip(1),
        windows,
        pooled.place_mm + (place_mm - pooled.place_mm) / windows.max(initial=1),
    )
