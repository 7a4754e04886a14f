"""Finds the connected suspicious regions of a malignancy map or volume."""

from dataclasses import dataclass

import numpy as np
import scipy  # which imports `ndimage`, in 0.1 s, only once a map has something to suggest

from sonograde.models.arrays import Bools, Floats


@dataclass(frozen=True)
class SuggestionConfig:
    """What counts as a region."""

    smoothing_mm: float = 1.0
    """The SD of the Gaussian that the map is smoothed with, so that single pixels neither make nor split
    a region."""
    threshold: float = 0.5
    """A region's pixels are more likely malignant than not."""
    min_diameter_mm: float = 4.0
    """A region is at least as large as a disc, or a ball, of this diameter. A lesion of 6 mm still is when
    it is cut 2 mm from its centre."""


@dataclass(frozen=True, eq=False)
class SuspiciousRegion:
    """One connected region."""

    position_mm: tuple[float, float, float]
    """Its centre in the world or, if that lies outside the region, the pixel furthest from its edge."""
    size: float
    """Its area in mm² or, in a volume, its volume in mm³."""
    score: float
    """The mean probability of malignancy of its pixels."""
    pixels_mm: Floats
    """(N, 3): the centre of each of its pixels in the world."""


def suspicious_regions(
    malignancy: Floats, index_to_world: Floats, config: SuggestionConfig | None = None, most: int = 50
) -> list[SuspiciousRegion]:
    """Return at most `most` regions, ranked by the amount of cancer expected in them: size times score.

    `malignancy` is (rows, columns) or (slices, rows, columns) of probabilities, with NaN for unknown.
    `index_to_world` is (4, 4), and takes (column, row, slice, 1) to the world in mm.
    """
    config = config or SuggestionConfig()
    if not (malignancy > config.threshold).any():
        return []
    axes, origin_mm = index_to_world[:3, : malignancy.ndim][:, ::-1], index_to_world[:3, 3]
    spacing_mm = np.linalg.norm(axes, axis=0)
    known = np.isfinite(malignancy)
    values = np.where(known, malignancy, 0.0)
    excess = values - config.threshold * known  # 0 where unknown, so that such pixels count for neither side
    smooth = scipy.ndimage.gaussian_filter(excess, config.smoothing_mm / spacing_mm, mode="constant")
    labels, _ = scipy.ndimage.label(known & (smooth > 0))
    counts, sums = np.bincount(labels.ravel()), np.bincount(labels.ravel(), values.ravel())
    sizes = counts * spacing_mm.prod()
    smallest = np.pi * config.min_diameter_mm**malignancy.ndim / (2 * malignancy.ndim)
    ranked = [label for label in np.argsort(-sums, kind="stable") if label and sizes[label] >= smallest]
    regions = []
    for label in ranked[:most]:
        mask = labels == label
        x, y, z = (axes @ _centre_index(mask, spacing_mm) + origin_mm).tolist()
        score = float(sums[label] / counts[label])
        pixels_mm = np.argwhere(mask) @ axes.T + origin_mm
        regions.append(SuspiciousRegion((x, y, z), float(sizes[label]), score, pixels_mm))
    return regions


def _centre_index(mask: Bools, spacing_mm: Floats) -> Floats:
    """Return the mask's centre. A curved region's may miss it, and then its innermost pixel stands in."""
    pixels = np.argwhere(mask).astype(float)
    centre: Floats = pixels.mean(axis=0)
    if not mask[tuple(np.rint(centre).astype(int))]:
        centre = pixels[scipy.ndimage.distance_transform_edt(mask, sampling=spacing_mm)[mask].argmax()]
    return centre
