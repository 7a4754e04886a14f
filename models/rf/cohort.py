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
    isup: Ints
    """The grade group, 1 to 5, or 0 for no cancer."""
    normal: Bools
    """Pathology found plain benign tissue, and not such as atrophy or inflammation."""
    cancer_mm: Floats
    """The length of cancer in the core, or NaN where the sheet does not give it."""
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
        known = np.isfinite(self.spectra).all(axis=2) & (self.spectra > 0).any(axis=2)
        return self.spectra[known], np.nonzero(known)[0]
