"""Biopsy cores with their pathology, as training takes them."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from sonograde.models.arrays import Array, Bools, Floats, Ints
from sonograde.models.rf.grading import GRADES


@dataclass(frozen=True, eq=False)
class Cohort:
    """Each array has one row a core."""

    spectra: Floats
    """(cores, 20, 50) float32, with NaN rows for unknown ROIs."""
    bridged: Floats
    """The same windows with lost frames interpolated, or NaN."""
    isup: Ints
    """The grade group, 1 to 5, or 0 for no cancer."""
    normal: Bools
    """Pathology found plain benign tissue, and not such as atrophy or inflammation."""
    patients: Array

    def __len__(self) -> int:
        return len(self.isup)

    def __getitem__(self, cores: Bools | Ints) -> Self:
        return type(self)(*(getattr(self, each.name)[cores] for each in fields(self)))

    @property
    def grades(self) -> Ints:
        """Indices into `GRADES`."""
        return np.digitize(self.isup, (1, 3))

    @property
    def has_every_grade(self) -> bool:
        return len(set(self.grades)) == len(GRADES)

    def known_rois(self) -> tuple[Floats, Ints]:
        """The spectra (N, 50) of the known ROIs, and the core of each."""
        known = _known(self.spectra)
        return self.spectra[known], np.nonzero(known)[0]

    def bridged_rois(self) -> Floats:
        """The same ROIs with frames bridged or, where that is unknown, as they are."""
        return np.where(_known(self.bridged)[..., None], self.bridged, self.spectra)[_known(self.spectra)]


def _known(spectra: Floats) -> Bools:
    return np.asarray(np.isfinite(spectra).all(axis=2) & (spectra > 0).any(axis=2))
