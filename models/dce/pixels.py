"""A cohort's labelled pixels, as the contrast classifier learns from them and is scored on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.dce.parameters import PARAMETERS

MEASURES = (*PARAMETERS, "r2")
"""The rows of `Pixels.values`: the fourteen parameters and the fit's R²."""


@dataclass(frozen=True, eq=False)
class Pixels:
    """N labelled pixels, from any number of patients."""

    values: Floats
    """(MEASURES, N) float32, NaN where unknown."""
    malignant: Bools
    """(N,) each pixel's label."""
    patient: Ints
    """(N,) each pixel's patient, numbered from 0."""

    def __len__(self) -> int:
        return len(self.patient)

    def of(self, names: Sequence[str]) -> Floats:
        """Return the (names, N) values of these parameters."""
        return self.values[[MEASURES.index(name) for name in names]]

    def where(self, chosen: Bools | Ints) -> Self:
        """Return the pixels that an (N,) mask or a list of positions chooses."""
        at = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return type(self)(self.values.take(at, axis=1), self.malignant[at], self.patient[at])

    def known(self, names: Sequence[str]) -> Bools:
        """Return the (N,) pixels that have all of these parameters."""
        return np.asarray(np.isfinite(self.of(names)).all(axis=0))

    def thinned(self, limit: int) -> Self:
        """Return at most `limit` pixels, taken evenly."""
        return self.where(np.arange(0, len(self), math.ceil(len(self) / limit)))

    def counts(self, malignancy: Floats, patients: int) -> Ints:
        """Return the (patients, 2 truths, 2 calls) confusion matrices of (N,) scores. A NaN is no call."""
        cell = 4 * self.patient + 2 * self.malignant + (malignancy > 0.5)
        return np.bincount(cell[np.isfinite(malignancy)], minlength=4 * patients).reshape(patients, 2, 2)
