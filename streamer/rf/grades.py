"""From the windows of a hold to a grade for each target."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.rf.grading import CORE_ROIS
from sonograde.models.rf.limits import refusal
from sonograde.models.rf.model import Assessment, RfModel
from sonograde.models.rf.pooling import PooledSpectra, pool
from sonograde.models.rf.window import Recipe
from sonograde.streamer.results import Strip
from sonograde.streamer.rf.hold import FullWindow
from sonograde.streamer.rf.needle_rois import NeedleRois
from sonograde.streamer.stream import Condition

NO_MODEL = Condition("no_model", "The hold is steady. A grade needs a model, and the site has none.", 1.0)
_STILL_MM = 0.05
"""Up to this much motion is no more than a pulse, so `spectrum` needs nothing undone."""

GradeFields = dict[str, Any]


def status_fields(condition: Condition) -> GradeFields:
    return {"status": condition.status, "reason": condition.reason, "progress": condition.progress}


@dataclass(frozen=True)
class _Pool:
    """One target's evidence, up to and including one window."""

    restarts: int
    written: int
    """These two are that window's."""
    spectra: PooledSpectra


class StripGrader:
    """Grades the targets of one hold after another. `training` asks for the spectra of every recipe."""

    def __init__(self, training: bool) -> None:
        self._training = training
        self._pools: dict[Hashable, _Pool] = {}

    def keep_only(self, keys: Iterable[Hashable]) -> None:
        self._pools = {key: self._pools[key] for key in keys if key in self._pools}

    def grade(
        self, keys: Sequence[Hashable], needles: NeedleRois, full: FullWindow, model: RfModel | None
    ) -> Iterator[GradeFields]:
        """One answer for each strip, whose evidence is pooled under its key."""
        if not keys:
            return
        window, recipe = full.window, model.features.recipe if model else "aligned"
        measured = window.measure(needles.rois)
        medians = {name: _strip_medians(values) for name, values in measured.conditions.items()}
        conditions = [dict(zip(medians, own, strict=True)) for own in zip(*medians.values(), strict=True)]
        still = [not model and own["motion_mm"] <= _STILL_MM for own in conditions]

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
                spectra["aligned"][number] = self._pooled(key, full, spectra["aligned"][number], place_mm)
        verdicts = (
            [_verdict(model, each) for each in model.assess(spectra[recipe], conditions)]
            if model
            else [status_fields(NO_MODEL)] * len(keys)
        )

        for number, own in enumerate(conditions):
            strip = Strip(
                spectra={each: values[number] for each, values in spectra.items()},
                conditions={str(name): value for name, value in own.items()},
                start_time=full.start_time,
                bridged=full.bridged,
            )
            yield verdicts[number] | {
                "spectrum": _mean_spectrum(_by_strip(unpooled["plain"] if still[number] else shown)[number]),
                "motion_mm": own["motion_mm"],
                "snr_db": own["snr_db"],
                "strip": strip,
            }

    def _pooled(self, key: Hashable, full: FullWindow, spectra: Floats, place_mm: Floats) -> Floats:
        """A window counts once, however often the target is asked for."""
        kept = self._pools.get(key)
        if kept and kept.restarts != full.restarts:
            kept = None
        if not kept or kept.written != full.written:
            kept = self._pools[key] = _Pool(
                full.restarts, full.written, pool(kept.spectra if kept else None, spectra, place_mm)
            )
        return kept.spectra.spectra


def _by_strip(values: Floats) -> Floats:
    return values.reshape(-1, CORE_ROIS, values.shape[1])


def _strip_medians(values: Floats) -> list[float]:
    medians: list[float] = np.sort(values.reshape(-1, CORE_ROIS))[:, CORE_ROIS // 2].tolist()
    return medians


def _mean_spectrum(spectra: Floats) -> Floats | None:
    """Over the ROIs that hold samples."""
    filled = spectra[np.isfinite(spectra[:, 0])]
    return filled.mean(axis=0) if len(filled) else None


def _verdict(model: RfModel, assessment: Assessment) -> GradeFields:
    core, refused = assessment.core, assessment.refusal
    always = {
        "model": model.identity,
        "simulated": model.simulated,
        "progress": 1.0,
        "rois": core and core.rois,
    }
    if refused:
        return always | {"status": refused.status, "reason": refused.reason}
    assert core
    scores = {"score": core.score, "aggressive_score": core.aggressive_score, "counts": core.counts}
    return always | scores | {"status": "ok", "grade": core.grade}
