"""Making the most of weak labels. Pathology grades a core, of which cancer fills an unknown part."""

import numpy as np

from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.rf.spectra_kernel import BINS

MAX_STRETCH = 1.4
LEAST_CANCEROUS = 5
_FAVOUR = np.array([1, 1.4, 1], np.float32)
"""G3 lies between benign and G4. Unfavoured, it loses ROIs to both in every round, until half of the
low-grade cores are called high. Much more would call high-grade cores low, which is worse."""
PATTERNS_OF_ISUP: Bools = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1], [1, 1, 1], [1, 0, 1], [1, 0, 1]], bool)
"""Whether a core of each grade group may hold benign, G3 and G4 tissue. G4 includes pattern 5."""


def relabel(probabilities: Floats, allowed: Bools, cores: Ints, grades: Ints) -> Ints:
    """Each ROI's likeliest allowed class of benign, G3 and G4. `cores` is sorted.

    A core keeps its main pattern, `grades`, in the few ROIs that most resemble it. Otherwise a pattern that
    is hard to learn loses its ROIs round by round, and dies out.
    """
    labels: Ints = (probabilities * _FAVOUR * allowed).argmax(axis=1)
    order = np.lexsort((-probabilities[np.arange(len(cores)), grades], cores))
    kept = order[np.arange(len(cores)) - np.searchsorted(cores, cores) < LEAST_CANCEROUS]
    labels[kept] = grades[kept]
    return labels


def varied(spectra: Floats, random: np.random.Generator) -> Floats:
    """Each spectrum as another heart rate would give it.

    All the ROIs of a core share one heart rate, by which a network would soon know the core's label.
    """
    factors = MAX_STRETCH ** random.uniform(-1, 1, (len(spectra), 1))
    places = (np.arange(1, BINS + 1) * factors - 1).clip(0, BINS - 1)
    below = np.minimum(places.astype(int), BINS - 2)
    lower, upper = (np.take_along_axis(spectra, below + step, axis=1) for step in (0, 1))
    copies: Floats = (lower + (places - below) * (upper - lower)).astype(np.float32)
    return copies


def mixed(inputs: Floats, wanted: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
    """A batch with each ROI, and its label, blended with another ("mixup")."""
    shares = random.beta(0.4, 0.4, (len(inputs), 1)).astype(np.float32)
    return shares * inputs + (1 - shares) * inputs[::-1], shares * wanted + (1 - shares) * wanted[::-1]
