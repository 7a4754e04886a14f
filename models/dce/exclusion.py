"""Measures the accuracy as more and more uncertain pixels are left out (Wildeboer et al., 2017). A pixel that
has no class, as after a failed fit, is always left out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.dce.classifier import Classification
from sonograde.models.dce.pixels import Pixels
from sonograde.models.metrics import Spread, rates_of_counts, spread

_LEVELS = np.arange(19) / 20


@dataclass(frozen=True)
class ExclusionLevel:
    """The share of pixels that one threshold keeps, and their accuracy, as means over prostates."""

    threshold: float
    """The least value that is kept. For `pt`, the share of each plane's earliest pixels that is not."""
    kept: Spread
    kept_benign: Spread
    kept_malignant: Spread
    rates: dict[str, Spread]


def over_patients(counts: Ints) -> dict[str, Spread]:
    """Return each rate's mean and standard deviation, from (patients, 2, 2) confusion matrices."""
    return {name: spread(rates) for name, rates in rates_of_counts(counts).items()}


def keeping(pixels: Pixels, verdict: Classification, kept: Bools, threshold: float) -> ExclusionLevel:
    """Return the figures for the (N,) pixels that are `kept`, labelled with the threshold that chose them."""
    patients = int(pixels.patient.max()) + 1
    counts = pixels.counts(np.where(kept, verdict.malignancy, np.nan), patients)
    left, labelled = counts.sum(axis=2), pixels.counts(np.zeros(len(pixels)), patients).sum(axis=2)
    with np.errstate(invalid="ignore"):
        both, each = left.sum(axis=1) / labelled.sum(axis=1), left / labelled
    return ExclusionLevel(
        threshold, spread(both), spread(each[:, 0]), spread(each[:, 1]), over_patients(counts)
    )


def exclusion_curves(pixels: Pixels, verdict: Classification, plane: Ints) -> dict[str, list[ExclusionLevel]]:
    """Return the figures at rising thresholds of four measures, given each pixel's (N,) plane.

    The measures are `confidence`, `r2`, `probability` (the log density under the likelier class) and `pt`.
    """
    r2, peak_time = pixels.of(["r2", "pt"])

    def steps(measure: Floats, thresholds: Floats | None = None) -> Iterator[ExclusionLevel]:
        if thresholds is None:
            known = measure[np.isfinite(measure) & np.isfinite(verdict.malignancy)]
            thresholds = np.quantile(known, _LEVELS) if len(known) else known
        return (keeping(pixels, verdict, measure >= least, float(least)) for least in thresholds)

    return {
        "confidence": list(steps(verdict.confidence, np.append(_LEVELS, [0.95, 0.99]))),
        "r2": list(steps(r2)),
        "probability": list(steps(verdict.log_density)),
        "pt": list(steps(_share_earlier(peak_time, plane), _LEVELS)),
    }


def _share_earlier(times: Floats, plane: Ints) -> Floats:
    """Return, for each pixel, the share of the known times in its own plane that are earlier."""
    known = np.flatnonzero(np.isfinite(times))
    order = known[np.lexsort((times[known], plane[known]))]
    first, end = (np.searchsorted(plane[order], plane[order], side) for side in ("left", "right"))
    shares = np.full(len(times), np.nan)
    shares[order] = (np.arange(len(order)) - first) / (end - first)
    return shares
