"""Gives each core of a sheet its RF and contrast scores, from models that never saw its patient.

A method's model is the one that the site file names or, without one, the one that `train` would write. If it
was not trained on this sheet, it scores every core itself. Otherwise it is trained again in the same way for
each of five folds of patients, and each core is scored by the fold that left its patient out. The patients
whom the sheet's `split` keeps for testing train no fold.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from sonograde.adapters.files import formats
from sonograde.adapters.sheets.pathology import CoreRow, PlaneRow
from sonograde.models.arrays import Ints
from sonograde.models.dce.model import DceModel, pack_model
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind, ModelFolder, checksummed
from sonograde.models.rf.grading import CoreGrade
from sonograde.models.rf.model import RfModel
from sonograde.models.validation import PatientSplit, patient_splits
from sonograde.tools.measure import dce as contrast
from sonograde.tools.training.dce.cohort import read_cohort
from sonograde.tools.training.dce.trainer import DceTrainer, planes_seen
from sonograde.tools.training.extraction import (
    ExtractionFailure,
    ExtractionJob,
    Features,
    extract,
    in_batches,
)
from sonograde.tools.training.outputs import TrainedModel
from sonograde.tools.training.rf.cores import measure, require_enough, trainable
from sonograde.tools.training.rf.evaluation import was_trained_on
from sonograde.tools.training.rf.trainer import RfTrainer
from sonograde.tools.training.study import Study
from sonograde.tools.training.trainer import Data, Trainer

log = logging.getLogger(__name__)

_FOLDS = 5


@dataclass(frozen=True)
class SourceScores:
    """One method's scores of the cores."""

    model: ModelFolder
    """The model that would be served."""
    out_of_fold: bool
    """That model was trained on these cores, so models like it gave the scores."""
    scores: Mapping[int, Any]
    """The scores, by the line of the core's row. A core that the method refused has none."""


def rf_scores(study: Study, rows: Sequence[CoreRow]) -> SourceScores:
    """Give each core that the RF model grades its `score` and `aggressive_score`."""
    named, archive = _named_model(study, "rf"), measure(study, rows)
    recipe, trainer = named.manifest.provenance if named else {}, RfTrainer(study)
    if named:
        network = RfModel(named).classifier.network
        flagged, own = bool(recipe.get("flagged_windows_included")), network if network.is_own else None
        trainer = RfTrainer(study, recipe.get("recipe") == "paper", flagged, network=own)
    archive = replace(archive, trainable=trainable(archive.measured, trainer.include_flagged))
    scorers: list[tuple[ModelFolder, Ints]]
    if named and not was_trained_on(RfModel(named), archive.measured):
        served, out_of_fold, scorers = named, False, [(named, np.arange(len(archive.measured)))]
    else:
        require_enough((core.row for core in archive.trainable), "usable cores")
        splits, out_of_fold = _folds(trainer, archive), True
        models = trainer.fit(archive, [split.training for split in splits])
        scorers = [(model, split.test) for model, split in zip(models, splits, strict=True)]
        served = named or _as_written(trainer.fit(archive, [trainer.samples(archive).training()])[0])
    scores = {
        core.row.line: (grade.score, grade.aggressive_score)
        for model, test in scorers
        for core, grade in zip(archive.at(test), trainer.score(archive, model, test), strict=True)
        if isinstance(grade, CoreGrade)
    }
    return SourceScores(served, out_of_fold, scores)


def contrast_scores(study: Study, rows: Sequence[CoreRow]) -> SourceScores | None:
    """Give each core the `score` of its final contrast reading. Returns None if no core has a bolus."""
    named = _named_model(study, "dce")
    planes = [_as_plane(row, path) for row in rows if row.pathology.known and (path := _contrast_file(row))]
    try:
        if not planes:
            raise InputError("No row has a recording or a `contrast_file`.")
        cohort = read_cohort(study, planes)
    except InputError as error:
        log.warning("Contrast is left out of the risk. %s", error)
        return None
    models: dict[int, ModelFolder]
    if named and not planes_seen(cohort, np.ones(len(cohort.plane), bool), named):
        served, out_of_fold, models = named, False, dict.fromkeys(cohort.features, named)
    else:
        cohort.check_trainable()
        trainer = DceTrainer(study, **(_recipe_of(named) if named else {}))
        served = named or _as_written(
            trainer.package(cohort, *trainer.fit(cohort, [trainer.samples(cohort).training()]))
        )
        out_of_fold, models = True, {}
        splits, min_confidence = _folds(trainer, cohort), DceModel(served).min_confidence
        for split, fitted in zip(
            splits, trainer.fit(cohort, [each.training for each in splits]), strict=True
        ):
            settings, files = pack_model(fitted.classifier, fitted.parameters, min_confidence, True)
            folder = _as_written(TrainedModel(study.manifest("dce", settings, {}, {}), files))
            models |= dict.fromkeys(cohort.sample_rows[split.test].tolist(), folder)
    readings = _read_live(study, [(planes[position], model) for position, model in models.items()])
    return SourceScores(served, out_of_fold, readings)


def _named_model(study: Study, kind: Kind) -> ModelFolder | None:
    path = study.site.streams[kind].model
    if path is None:
        log.warning("[%s] names no `model`, so the risk is for one that is trained on these cores.", kind)
    return study.read_model(path, kind) if path else None


def _as_written(trained: TrainedModel | ModelFolder) -> ModelFolder:
    """Return a new model with the identity that its folder would have."""
    return ModelFolder(Path("the new model"), checksummed(trained.manifest, trained.files), trained.files)


def _folds(trainer: Trainer[Data, Any, Any], data: Data) -> list[PatientSplit]:
    """Divide all the samples into folds, of which only those that `train` would use are trained on."""
    samples = trainer.samples(data)
    allowed = np.isin(np.arange(len(samples.patients)), samples.training())
    return patient_splits(replace(samples, trainable=allowed, test=None), _FOLDS, trainer.study.seed)


def _recipe_of(folder: ModelFolder) -> dict[str, Any]:
    """Return the choices that a contrast model was trained with."""
    provenance = folder.manifest.provenance
    return {
        "parameters": DceModel(folder).parameters,
        "search": provenance.get("search"),
        "components": provenance.get("components", 1),
    }


def _contrast_file(row: CoreRow) -> Path | None:
    """Return the file that may hold a core's bolus. Only a recording holds both streams."""
    try:
        return row.contrast_path or (row.path if formats.format_of(row.path) == formats.RECORDING else None)
    except (InputError, OSError):
        return None  # the RF's extraction says why


def _as_plane(row: CoreRow, path: Path) -> PlaneRow:
    shared = ("line", "patient", "patient_as_written", "file", "site", "split", "pathology", "bolus")
    # As for RF, a recording's marked core goes before a position.
    position_mm = None if row.target and not row.contrast_path else row.position_mm
    return PlaneRow(
        **{name: getattr(row, name) for name in shared},
        path=path,
        target=row.target,
        position_mm=position_mm,
        core=row.core or 1,
    )


@dataclass(frozen=True)
class _ScoreRequest:
    """The cores to read in a file, and the model to read them with."""

    places: object
    identity: str
    """The model's identity, which represents it in the cache's key."""
    model: ModelFolder = field(repr=False, compare=False)


def _read_live(study: Study, cores: Sequence[tuple[PlaneRow, ModelFolder]]) -> dict[int, float]:
    """Run each core's file through the engine with the core's model, and return the scores by line."""
    groups: defaultdict[object, list[tuple[PlaneRow, ModelFolder]]] = defaultdict(list)
    for row, model in cores:
        groups[row.path, row.site, model.identity].append((row, model))
    jobs, batches = [], []
    for group in groups.values():
        rows, model = [row for row, _ in group], group[0][1]
        for batch in in_batches(rows):
            job = contrast.job_for(study, batch)
            jobs.append(replace(job, request=_ScoreRequest(job.request, model.identity, model)))
            batches.append(batch)
    scores: dict[int, float] = {}
    for batch, found in zip(batches, extract(_final_scores, jobs, study.cache), strict=True):
        if isinstance(found, ExtractionFailure):
            log.warning("Row %d has no contrast score. %s", batch[0].line, found.reason)
        else:
            scores |= {row.line: each for row, each in zip(batch, found["scores"].tolist(), strict=True)}
    return {line: score for line, score in scores.items() if np.isfinite(score)}


def _final_scores(job: ExtractionJob) -> Features:
    request = cast(_ScoreRequest, job.request)
    measured = contrast.measure(replace(job, request=request.places), request.model)
    return {"scores": np.array([row.summary.get("score") for row in measured], float)}
