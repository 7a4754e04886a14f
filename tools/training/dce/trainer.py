"""The contrast method's `Trainer`. A sample is a row of the sheet: a plane with its mask, or one core."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sonograde.adapters.sheets.pathology import with_sheet_columns
from sonograde.models.arrays import Bools, Ints
from sonograde.models.dce.classifier import Classification
from sonograde.models.dce.exclusion import exclusion_curves
from sonograde.models.dce.folds import FittedSet, FoldResult, Recipe, fit, run_fold
from sonograde.models.dce.model import DceModel, pack_model
from sonograde.models.dce.pixels import Pixels
from sonograde.models.dce.training import best_sets, nested_search_accuracy, single_parameter_accuracy
from sonograde.models.folder import ModelFolder
from sonograde.models.validation import SampleSet
from sonograde.tools.reports.dce_evaluation import render_report
from sonograde.tools.training.dce.cohort import PlaneCohort, read_cohort
from sonograde.tools.training.dce.evaluation import SCORE_COLUMNS, DceFold, ScoredPlanes, describe_sizes
from sonograde.tools.training.outputs import Evaluation, TrainedModel
from sonograde.tools.training.study import Study
from sonograde.tools.training.trainer import Purpose, held_out_folds
from sonograde.tools.training.workers import run_on_threads

_TRAINED_ON = "planes.json"
"""The model's file that lists a checksum of each training plane."""


class DceTrainer:
    fold_count = None
    """As in the paper, each patient is left out in turn."""

    def __init__(self, study: Study, **choices: Any) -> None:
        """`choices` are fields of `Recipe`."""
        self.study, self._recipe = study, Recipe(seed=study.seed, **choices)

    def extract(self, purpose: Purpose) -> PlaneCohort:
        cohort = read_cohort(self.study)
        if purpose != "score":
            cohort.check_trainable()
        return cohort

    def samples(self, data: PlaneCohort) -> SampleSet:
        test = np.array([data.rows[position].split == "test" for position in data.sample_rows])
        return SampleSet(data.sample_patients, test=test if data.fixed_split else None)

    def fit(self, data: PlaneCohort, training_sets: Sequence[Ints]) -> list[FittedSet]:
        patients = [data.sample_patients[samples] for samples in training_sets]
        return run_on_threads(
            partial(_fit_to_patients, data.training_pixels, self._recipe), patients, "Training"
        )

    def load(self, folder: ModelFolder) -> FittedSet:
        model = DceModel(folder)
        return FittedSet(model.parameters, model.classifier)

    def score(self, data: PlaneCohort, model: FittedSet, test: Ints) -> Classification:
        return model.judge(data.pixels_of(test))

    def package(self, data: PlaneCohort, model: FittedSet) -> TrainedModel:
        """The manifest states the model's held-out accuracy, so this runs the cross-validation too."""
        recipe = self._recipe
        scored = ScoredPlanes(data, held_out_folds(self, data), recipe.min_confidence)
        held_out, proven = {"method": _method(data), **scored.held_out.accuracy()}, self._is_proven(scored)
        settings, files = pack_model(model.classifier, model.parameters, recipe.min_confidence, proven)
        files[_TRAINED_ON] = json.dumps(sorted(data.fingerprints(data.trainable))).encode()
        sizes = data.sizes(data.trainable)
        provenance = {**sizes, "components": recipe.components, "search": recipe.search}
        warnings = scored.warnings(held_out, proven, given_model=False)
        summary = [
            f"Trained on {describe_sizes(sizes)}, with {', '.join(model.parameters)}.",
            *scored.summary(held_out, warnings, self.study.simulated),
        ]
        return TrainedModel(self.study.manifest("dce", settings, provenance, held_out), files, summary)

    def report(self, data: PlaneCohort, folds: Sequence[DceFold], given: ModelFolder | None) -> Evaluation:
        study, recipe, model = self.study, self._recipe, DceModel(given) if given else None
        scored = ScoredPlanes(data, folds, (model or recipe).min_confidence)
        held_out = scored.held_out
        about: dict[str, Any]
        if model:
            about = {"method": "a given model", "model": model.identity, "parameters": model.parameters}
        else:
            chosen = {"searched_by": recipe.search} if recipe.search else {"parameters": recipe.parameters}
            about = {"method": _method(data), "components": recipe.components, **chosen}
        proven = model.beats_chance if model else self._is_proven(scored)
        metrics = {
            "kind": "dce",
            "scanner": study.site.scanner,
            "simulated": study.simulated or bool(model and model.simulated),
            **about,
            **data.sizes(data.scored),
            "seen_in_training": planes_seen(data, data.scored, given) if given else 0,
            "beats_chance": proven,
            "beats_chance_here": held_out.beats_chance(),
            "with_a_class": data.sizes(scored.classified),
            **held_out.accuracy(),
            "regions": scored.regions(),
            **({} if model else self._comparisons(data, folds)),
            "exclusion": exclusion_curves(held_out.pixels, held_out.verdict, scored.plane),
            "left_out": [{"row": data.rows[at].line, "reason": why} for at, why in data.left_out.items()],
        }
        metrics["warnings"] = scored.warnings(metrics, proven, given_model=model is not None)
        summary = [
            f"Scored {describe_sizes(metrics['with_a_class'])}.",
            *scored.summary(metrics, metrics["warnings"], study.simulated),
        ]
        rows = scored.rows()
        page = render_report(study, metrics, rows, scored)
        table = with_sheet_columns(SCORE_COLUMNS, rows, data.rows)
        return Evaluation(*table, metrics, page, summary, scored.endpoints())

    def _is_proven(self, scored: ScoredPlanes) -> bool:
        """Test whether the model may be served. The test patients of a fixed split have no part in this."""
        if scored.cohort.fixed_split:
            cohort = scored.cohort.without_test_rows()
            scored = ScoredPlanes(cohort, held_out_folds(self, cohort), self._recipe.min_confidence)
        return scored.held_out.beats_chance()

    def _comparisons(self, data: PlaneCohort, folds: Sequence[DceFold]) -> dict[str, Any]:
        """Score both parameter searches, and each parameter alone, on the same folds."""
        tasks = [
            (data.sample_patients[each.split.training], data.pixels_of(each.split.test)) for each in folds
        ]
        compare = partial(_compare, data.training_pixels, self._recipe)
        compared = run_on_threads(compare, tasks, "Comparing parameter sets")
        return {
            "search": {"nested": nested_search_accuracy(compared), **best_sets(data.training_pixels)},
            "single": single_parameter_accuracy(compared),
        }


def planes_seen(cohort: PlaneCohort, chosen: Bools, model: ModelFolder) -> int:
    """Count the planes that have a chosen pixel, and that the model was trained on."""
    return sum(each.encode() in model.files.get(_TRAINED_ON, b"") for each in cohort.fingerprints(chosen))


def _fit_to_patients(pixels: Pixels, recipe: Recipe, patients: Ints) -> FittedSet:
    return fit(pixels.where(np.isin(pixels.patient, patients)), recipe)


def _compare(pixels: Pixels, recipe: Recipe, fold: tuple[Ints, Pixels]) -> FoldResult:
    training_patients, test = fold
    return run_fold(pixels.where(np.isin(pixels.patient, training_patients)), test, recipe)


def _method(cohort: PlaneCohort) -> str:
    return "the sheet's split" if cohort.fixed_split else "leaving one patient out"
