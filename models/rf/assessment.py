"""From a full window to a grade for each target's needle path, and to maps of the whole image."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Array, Bools, Floats
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.geometry import Rois, SampleGrid
from sonograde.models.rf.grading import CORE_ROIS, class_codes, malignancy
from sonograde.models.rf.hold import FullWindow
from sonograde.models.rf.limits import Refusal, refusal, within
from sonograde.models.rf.model import Assessment, RfModel
from sonograde.models.rf.pooling import PooledSpectra
from sonograde.models.rf.window import SAMPLE_RECIPES, HoldWindow, Measure, Recipe, RoiMeasurements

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


class StripGrader:
    """Grades strips in one window after another. For `training` it gives the spectra of every recipe."""

    def __init__(self, training: bool = False) -> None:
        self._training = training
        self._pools: dict[Hashable, tuple[PooledSpectra, int, int]] = {}
        """Each target's pooled spectra, with `restarts` and `written` of the last window in them."""
        self._assessed: tuple[object, list[Assessment]] = None, []
        """All that the last assessments depend on, and those assessments."""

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
        conditions = _strip_conditions(window, measured)
        refusals = [refusal(model.limits, own) if model else None for own in conditions]
        still = [not model and own["motion_mm"] <= CONFIG.hold.still_mm for own in conditions]

        unpooled = {
            each: window.sample_spectra(needles.rois, each)
            for each in SAMPLE_RECIPES
            if self._training or each == recipe or (each == "plain" and any(still))
        }
        shown = _mean_spectra(window.as_sample_spectra(measured) if recipe == "aligned" else unpooled[recipe])
        shown_still = _mean_spectra(unpooled["plain"]) if any(still) else shown
        spectra = {each: _by_strip(measured.known(values)) for each, values in unpooled.items()}
        spectra["aligned"] = aligned = _by_strip(measured.known(measured.aligned))
        places_mm = (needles.places_mm - window.displacement.offset_mm).tolist()
        for number, key in enumerate(keys):
            if not refusals[number]:
                own_series = None if series is None else series[number]
                pooled = self._pooled(key, full, aligned[number], places_mm[number], own_series)
                aligned[number] = pooled.spectra
                if series is not None:
                    series[number] = pooled.series
        assessments = self._assess(model, spectra[recipe], conditions, refusals, series) if model else None
        return [
            GradedStrip(
                {each: values[number] for each, values in spectra.items()},
                conditions[number],
                (shown_still if still[number] else shown)[number],
                assessments[number] if assessments else None,
                None if series is None else series[number],
            )
            for number in range(len(keys))
        ]

    def _pooled(
        self,
        key: Hashable,
        full: FullWindow,
        spectra: Floats,
        place_mm: tuple[float, float],
        series: Floats | None,
    ) -> PooledSpectra:
        """Return the target's pooled spectra. A window counts once, however often it is graded."""
        pooled, restarts, written = self._pools.get(key, (None, None, None))
        if pooled and (restarts, written) == (full.restarts, full.written):
            return pooled
        if not (pooled and restarts == full.restarts and pooled.is_near(place_mm)):
            pooled = PooledSpectra(place_mm)
        pooled.add(spectra, place_mm, series)
        self._pools[key] = pooled, full.restarts, full.written
        return pooled

    def _assess(
        self,
        model: RfModel,
        spectra: Floats,
        conditions: list[dict[Measure, float]],
        refusals: list[Refusal | None],
        series: Floats | None,
    ) -> list[Assessment]:
        """Return `model.assess`. Between two renewals it is given the same spectra, and need not run."""
        inputs = model, refusals, spectra.tobytes(), None if series is None else series.tobytes()
        if inputs != self._assessed[0]:
            self._assessed = inputs, model.assess(spectra, conditions, series)
        return self._assessed[1]


def tissue_maps(window: HoldWindow, model: RfModel) -> tuple[Floats, Array, Floats]:
    """Classify every 1 mm square of the image from one window, without pooling.

    Returns three (rows, columns) arrays on `SampleGrid.squares`: the probability of cancer (float32), the
    class code (uint8) and the confidence, |2 P(cancer) - 1|. A square that is unknown, unfamiliar or outside
    the model's limits is NaN, and has the code 0.
    """
    grid, recipe = window.demodulator.grid, model.features.recipe
    measured = window.measure(grid.tiles, model.takes_series)
    spectra = measured.aligned if recipe == "aligned" else window.sample_spectra(grid.tiles, recipe)
    spectra[~(measured.has_echo & within(model.limits, {**window.conditions, **measured.conditions}))] = (
        np.nan
    )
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


def _strip_conditions(window: HoldWindow, measured: RoiMeasurements) -> list[dict[Measure, float]]:
    """Return for each strip the window's conditions, and the medians of its ROIs' own."""
    by_strip = np.array(list(measured.conditions.values())).reshape(len(measured.conditions), -1, CORE_ROIS)
    medians = np.sort(by_strip)[..., CORE_ROIS // 2].T.tolist()
    return [window.conditions | dict(zip(measured.conditions, own, strict=True)) for own in medians]


def _mean_spectra(spectra: Floats) -> list[Floats | None]:
    """Return each strip's mean spectrum over the ROIs that hold samples, or None if none does."""
    strips = _by_strip(spectra)
    filled = np.isfinite(strips[..., :1])
    totals, counts = np.where(filled, strips, 0).sum(axis=1), filled.sum(axis=(1, 2)).tolist()
    return [total / count if count else None for total, count in zip(totals, counts, strict=True)]
