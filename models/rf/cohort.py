"""Biopsy cores with their pathology, and how training makes the most of such weak labels.

Pathology grades a whole core, of which cancer fills an unknown part. `relabel` decides which ROIs show it,
and two augmentations keep the network from learning a core's heart rate or noise. All three are ours.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sonograde.models.arrays import Array, Bools, Floats, Ints
from sonograde.models.kernels.compilation import kernel
from sonograde.models.rf.geometry import STRIP_WIDTH
from sonograde.models.rf.grading import CORE_ROIS, GRADES
from sonograde.models.rf.spectra_kernel import BINS


@dataclass(frozen=True, eq=False)
class Cohort:
    """Biopsy cores as training takes them. Each array has a row for each core, and indexing picks cores."""

    spectra: Floats
    """(cores, 20, 50) float32, with NaN rows for unknown ROIs."""
    isup: Ints
    """The grade group, 1 to 5, or 0 for no cancer."""
    normal: Bools
    """Pathology found plain benign tissue, and not such as atrophy or inflammation."""
    cancer_mm: Floats
    """The length of cancer in the core, or NaN where the sheet does not give it."""
    patients: Array
    series: Floats | None = None
    """(cores, 20, 100) float32: each ROI's own displacement in µm, for a network that takes it."""
    latent: Floats | None = None
    """(cores, 20, K) float32: the features that a researcher's network gives each known ROI."""

    def __len__(self) -> int:
        return len(self.isup)

    def __getitem__(self, cores: Bools | Ints) -> Self:
        return type(self)(**{name: each[cores] for name, each in vars(self).items() if each is not None})

    @property
    def grades(self) -> Ints:
        """Each core's grade, as an index into `GRADES`."""
        return np.digitize(self.isup, (1, 3))

    def has_every_grade(self, cores: Ints) -> bool:
        """Whether some of these cores are benign, some low-grade and some high-grade, as training needs."""
        return len(set(self.grades[cores])) == len(GRADES)

    def known_rois(self) -> tuple[Floats, Ints]:
        """Return the spectra (N, 50) of the known ROIs, and the index (N,) of each one's core."""
        known = self.known
        return self.spectra[known], np.nonzero(known)[0]

    def known_series(self) -> Floats | None:
        """Return the series (N, 100) of the same ROIs, if the cohort has them."""
        return None if self.series is None else self.series[self.known]

    @property
    def known(self) -> Bools:
        """(cores, 20): which ROIs have a spectrum."""
        return np.asarray(np.isfinite(self.spectra).all(axis=2) & (self.spectra > 0).any(axis=2))


CORE_LENGTH_MM = 19.0
"""The median length of a core in TCIA's Prostate-MRI-US-Biopsy. It turns a sheet's `involvement` into a
length."""
PATTERNS_OF_ISUP: Bools = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1], [1, 1, 1], [1, 0, 1], [1, 0, 1]], bool)
"""Whether a core of each grade group may hold benign, G3 and G4 tissue. G4 includes pattern 5."""

_USUAL_CANCER_MM = 3.0
"""The median length of cancer in the same cores. It stands in for one that the sheet does not give."""
_MAX_STRETCH = 1.3
"""The largest factor by which augmentation changes a heart rate, either way."""
_MOST_ADDED_NOISE = 4.0
"""The largest factor by which augmentation raises the amplitude of a spectrum's noise: 12 dB."""
_NOISE_BINS = slice(28, 38)
"""These bins hold only noise at 20 frames a second: they lie between the pulse and a hand's tremor."""


def cancerous_roi_counts(cancer_mm: Floats) -> tuple[Ints, Ints]:
    """Return the fewest and the most ROIs that show the cancer of cores with `cancer_mm` (cores,).

    At the least the strip holds its share of the whole core's, and at the most all of it.
    """
    fewest = np.nan_to_num(cancer_mm, nan=_USUAL_CANCER_MM) / CORE_LENGTH_MM * CORE_ROIS
    most = np.ceil(np.nan_to_num(cancer_mm, nan=CORE_LENGTH_MM) + 0.5) * STRIP_WIDTH
    return fewest.round().clip(1, CORE_ROIS).astype(int), most.clip(1, CORE_ROIS).astype(int)


def relabel(probabilities: Floats, cores: Ints, isup: Ints, cancer_mm: Floats) -> Ints:
    """Return each ROI's likeliest class (0 benign, 1 G3, 2 G4) among those that its core's pathology
    allows.

    `probabilities` is (ROIs, 3). `cores` is sorted, and indexes `isup` and `cancer_mm`. A core has as many
    cancerous ROIs as its length of cancer allows, and at least half of them have its main pattern.
    """
    allowed = probabilities * PATTERNS_OF_ISUP[isup[cores]]
    cancer, (fewest, most) = allowed[:, 1:].sum(axis=1), cancerous_roi_counts(cancer_mm)
    likely = np.bincount(cores, cancer > allowed[:, 0], len(isup))
    counts = np.where(isup > 0, likely.clip(fewest, most), 0)
    cancerous = _ranks(cancer, cores) < counts[cores]
    main = np.where(isup[cores] >= 3, 2, 1)
    resemblance = probabilities[np.arange(len(cores)), main] / probabilities[:, 1:].sum(axis=1).clip(1e-30)
    keeps_main = _ranks(np.where(cancerous, resemblance, -1), cores) < counts[cores] / 2
    return np.where(cancerous, np.where(keeps_main, main, 1 + allowed[:, 1:].argmax(axis=1)), 0)


def _ranks(values: Floats, cores: Ints) -> Ints:
    """Return each ROI's rank in its core, from 0 for the highest value."""
    ranks = np.empty(len(cores), int)
    ranks[np.lexsort((-values, cores))] = np.arange(len(cores)) - np.searchsorted(cores, cores)
    return ranks


def at_other_heart_rates(spectra: Floats, random: np.random.Generator) -> Floats:
    """Return (N, 50) spectra, each stretched at random along its frequencies with its power kept.

    All the ROIs of a core share one heart rate, by which a network would soon know the core's label.
    """
    if spectra.shape[1:] != (BINS,):
        raise ValueError(f"spectra must be (N, {BINS}), not {spectra.shape}")
    copies = np.empty(spectra.shape, np.float32)
    _stretch(spectra, _MAX_STRETCH ** random.uniform(-1, 1, len(spectra)), copies)
    return copies


@kernel
def _stretch(spectra: Floats, factors: Floats, copies: Floats) -> None:
    """Give each bin of a copy the power between its edges, once they are multiplied by the ROI's factor."""
    running = np.zeros(BINS + 1)  # the power under each edge of the ROI's own bins
    for roi in range(len(spectra)):
        for index in range(BINS):
            running[index + 1] = running[index] + np.float64(spectra[roi, index]) ** 2
        under_last = 0.0
        for index in range(BINS + 1):
            edge = min(max((index + 0.5) * factors[roi] - 0.5, 0.0), BINS)
            whole = min(int(edge), BINS - 1)
            under = running[whole] + (edge - whole) * (running[whole + 1] - running[whole])
            if index:
                copies[roi, index - 1] = np.sqrt(abs(under - under_last))
            under_last = under


def with_more_noise(spectra: Floats, random: np.random.Generator) -> Floats:
    """Return (N, 50) spectra with white noise added, so that noise cannot give away the class."""
    own = np.sqrt(np.square(spectra[:, _NOISE_BINS]).mean(axis=1, keepdims=True) / 2)
    level = own * np.sqrt(_MOST_ADDED_NOISE ** random.uniform(0, 2, own.shape) - 1)
    real, imaginary = level * random.standard_normal((2, *spectra.shape))
    copies: Floats = np.sqrt(np.square(spectra + real) + np.square(imaginary)).astype(np.float32)
    return copies
