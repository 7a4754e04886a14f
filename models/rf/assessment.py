"""From a full window to a grade for each target's needle path, and to maps of the whole image.

A grade pools the windows of its hold, so that it settles instead of following each frame. Pooling is ours:
the paper grades one window.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from sonograde.models.arrays import Array, Bools, Floats
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.geometry import Rois, SampleGrid
from sonograde.models.rf.grading import CORE_ROIS, class_codes, malignancy
from sonograde.models.rf.hold import FullWindow
from sonograde.models.rf.limits import Refusal, refusal, within
from sonograde.models.rf.model import Assessment, RfModel
from sonograde.models.rf.window import HoldWindow, Measure, Recipe


@dataclass(frozen=True, eq=False)
class PooledSpectra:
    """The mean power spectrum of each ROI of a strip over the windows so far, as in Welch's method."""

    power: Floats
    """(ROIs, 50) float32, with NaN rows where the newest window has no echo."""
    windows: Floats
    """(ROIs, 1): how many windows each row rests on."""
    place_mm: Floats
    """The mean of where in the tissue the strip lay."""
    spectra: Floats
    """(ROIs, 50) float32: what is graded. It is the root of `power` as that was at its last renewal, but
    with the NaN rows that `power` has now."""
    series: Floats | None = None
    """(ROIs, 100) float32, of the one window in which each row of `spectra` was last renewed. Series cannot
    be averaged, since each window begins at another moment of the heartbeat."""
    windows_since_renewal: int = 0


def pool(
    pooled: PooledSpectra | None, spectra: Floats, place_mm: Floats, series: Floats | None = None
) -> PooledSpectra:
    """Add one window's (ROIs, 50) spectra, taken at this place in the tissue, or start again from them."""
    config, power, known = CONFIG.features, np.square(spectra), np.isfinite(spectra[:, :1])
    if pooled is None or np.linalg.norm(place_mm - pooled.place_mm) > config.same_place_mm:
        return PooledSpectra(power, known.astype(np.float32), place_mm, np.sqrt(power), series)
    windows = np.minimum(pooled.windows + 1, config.max_pooled_windows) * known
    earlier = np.where(pooled.windows > 0, pooled.power, 0)
    power = earlier + (power - earlier) / windows.clip(1)
    since_renewal = (pooled.windows_since_renewal + 1) % config.windows_per_renewal
    kept = (windows > 1) & (since_renewal > 0)
    if series is not None and pooled.series is not None:
        series = np.where(kept, pooled.series, series)
    return PooledSpectra(
        power,
        windows,
        pooled.place_mm + (place_mm - pooled.place_mm) / windows.max(initial=1),
        np.where(kept, pooled.spectra, np.sqrt(power)),
        series,
        since_renewal,
    )


LEAVES_IMAGE = Refusal(
    "out_of_plane", "The needle's path through the target leaves the image. Bring it towards the middle."
)


@dataclass(frozen=True, eq=False)
class NeedleRois:
    """The strips of 2 × 10 ROIs along the needle's path through some targets."""

    has_strip: list[bool]
    """For each target, whether it is in the plane and its whole strip is in the image."""
    rois: Rois
    """The ROIs of those targets' strips, in order."""
    places_mm: Floats
    """(strips, 2): x and y of those targets."""


def needle_rois(
    grid: SampleGrid, places_mm: Floats, angles_deg: Floats, in_plane: Bools | bool = True
) -> NeedleRois:
    """Lay a strip through each of (N, 2) targets, at its (N,) angle from the depth axis towards +x.

    >>> from sonograde.models.rf.geometry import Rectangle
    >>> grid = SampleGrid(Rectangle((-10, 10), (0, 30)), lines=64, samples=1024)
    >>> needles = needle_rois(grid, np.array([[0.0, 15.0], [0.0, 2.0]]), np.zeros(2))
    >>> needles.has_strip, len(needles.rois)
    ([True, False], 20)
    """
    every = grid.strips(places_mm, angles_deg)
    kept = np.asarray(every.places[2].reshape(-1, CORE_ROIS).all(axis=1) & in_plane)
    rois = every if kept.all() else grid.strips(places_mm[kept], angles_deg[kept])
    return NeedleRois(kept.tolist(), rois, places_mm[kept])


@dataclass(frozen=True, eq=False)
class GradedStrip:
    """What one window measured along one needle path, and what the model made of it."""

    spectra: dict[Recipe, Floats]
    """(20, 50) float32 by recipe, with NaN rows where there is no echo. `aligned` ones are pooled."""
    conditions: dict[Measure, float]
    """The median of each measure over the strip's ROIs."""
    mean_spectrum: Floats | None
    """(50,) in the scanner's units, of this window alone. It is for display."""
    assessment: Assessment | None
    """None without a model."""
    series: Floats | None = None
    """(20, 100) float32 in µm, as in `PooledSpectra`. It is there for training, or if the model takes it."""


@dataclass(frozen=True)
class _Pool:
    """One target's pooled spectra, with `restarts` and `written` of the last window in them."""

    restarts: int
    written: int
    spectra: PooledSpectra


class StripGrader:
    """Grades strips in one window after another. For `training` it gives the spectra of every recipe."""

    def __init__(self, training: bool = False) -> None:
        self._training = training
        self._pools: dict[Hashable, _Pool] = {}

    def keep_only(self, keys: Iterable[Hashable]) -> None:
        """Forget the pooled spectra of all other targets."""
        self._pools = {key: self._pools[key] for key in keys if key in self._pools}

    def grade(
        self, keys: Sequence[Hashable], needles: NeedleRois, full: FullWindow, model: RfModel | None
    ) -> list[GradedStrip]:
        """Measure each strip in this window, pool it with earlier windows under its key, and grade it."""
        if not keys:
            return []
        window = full.window
        recipe: Recipe = model.features.recipe if model else "aligned"
        with_series = self._training or bool(model and model.takes_series)
        measured = window.measure(needles.rois, with_series)
        series = _by_strip(measured.known(measured.series)) if with_series else None
        medians = {name: _strip_medians(values) for name, values in measured.conditions.items()}
        conditions = [dict(zip(medians, own, strict=True)) for own in zip(*medians.values(), strict=True)]
        still = [not model and own["motion_mm"] <= CONFIG.hold.still_mm for own in conditions]

        unpooled = {
            each: window.sample_spectra(needles.rois, each)
            for each in get_args(Recipe)
            if each != "aligned" and (self._training or each == recipe or (each == "plain" and any(still)))
        }
        shown = window.as_sample_spectra(measured) if recipe == "aligned" else unpooled[recipe]
        spectra = {each: _by_strip(measured.known(values)) for each, values in unpooled.items()}
        spectra["aligned"] = _by_strip(measured.known(measured.aligned))
        for number, key in enumerate(keys):
            if not (model and refusal(model.limits, conditions[number])):
                place_mm = needles.places_mm[number] - window.displacement.offset_mm
                own_series = None if series is None else series[number].copy()
                pooled = self._pooled(key, full, spectra["aligned"][number], place_mm, own_series)
                spectra["aligned"][number] = pooled.spectra
                if series is not None and pooled.series is not None:
                    series[number] = pooled.series
        assessments = model.assess(spectra[recipe], conditions, series) if model else None
        return [
            GradedStrip(
                {each: values[number] for each, values in spectra.items()},
                conditions[number],
                _mean_spectrum(_by_strip(unpooled["plain"] if still[number] else shown)[number]),
                assessments[number] if assessments else None,
                None if series is None else series[number],
            )
            for number in range(len(keys))
        ]

    def _pooled(
        self, key: Hashable, full: FullWindow, spectra: Floats, place_mm: Floats, series: Floats | None
    ) -> PooledSpectra:
        """Return the target's pooled spectra. A window counts once, however often it is graded."""
        kept = self._pools.get(key)
        if kept and kept.restarts != full.restarts:
            kept = None
        if not kept or kept.written != full.written:
            kept = self._pools[key] = _Pool(
                full.restarts, full.written, pool(kept.spectra if kept else None, spectra, place_mm, series)
            )
        return kept.spectra


def tissue_maps(window: HoldWindow, model: RfModel) -> tuple[Floats, Array, Floats]:
    """Classify every 1 mm square of the image from one window, without pooling.

    Returns three (rows, columns) arrays on `SampleGrid.squares`: the probability of cancer (float32), the
    class code (uint8) and the confidence, |2 P(cancer) - 1|. A square that is unknown, unfamiliar or outside
    the model's limits is NaN, and has the code 0.
    """
    grid, recipe = window.demodulator.grid, model.features.recipe
    measured = window.measure(grid.tiles, model.takes_series)
    spectra = measured.known(
        measured.aligned if recipe == "aligned" else window.sample_spectra(grid.tiles, recipe)
    )
    spectra[~within(model.limits, measured.conditions)] = np.nan
    posteriors = model.posteriors(spectra, measured.series if model.takes_series else None)
    cancer = malignancy(posteriors)

    def as_image(values: Array, unknown: float) -> Array:
        pixels = np.full((grid.squares.rows, grid.squares.columns), unknown, values.dtype)
        pixels.reshape(-1)[grid.tiles.chosen] = values
        return pixels

    return (
        as_image(cancer, np.nan),
        as_image(class_codes(posteriors), 0),
        as_image(abs(2 * cancer - 1), np.nan),
    )


def _by_strip(values: Floats) -> Floats:
    return values.reshape(-1, CORE_ROIS, values.shape[1])


def _strip_medians(values: Floats) -> list[float]:
    medians: list[float] = np.sort(values.reshape(-1, CORE_ROIS))[:, CORE_ROIS // 2].tolist()
    return medians


def _mean_spectrum(spectra: Floats) -> Floats | None:
    """Return the mean over the ROIs that hold samples, or None if none does."""
    filled = spectra[np.isfinite(spectra[:, 0])]
    return filled.mean(axis=0) if len(filled) else None
