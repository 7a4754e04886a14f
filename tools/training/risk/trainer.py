"""The risk model's `Trainer`. A sample is a core with pathology and at least one source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sonograde.adapters.sheets.pathology import NO_PATHOLOGY, CoreRow, with_sheet_columns
from sonograde.adapters.site import read_models
from sonograde.models.arrays import Array, Bools, Floats, Ints
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder
from sonograde.models.metrics import beats_chance
from sonograde.models.risk import (
    LEAST_PATIENTS,
    RISK,
    SIGNIFICANT_ISUP,
    Regression,
    RiskInputs,
    RiskModel,
    RiskSettings,
    fit_risk,
    regression_for,
    risks,
)
from sonograde.models.validation import SampleSet, ValidationFold, cross_validate, patient_splits
from sonograde.tools.reports.page import interval, number, percent
from sonograde.tools.reports.risk_evaluation import SOURCE_NAMES, render_report
from sonograde.tools.training.outputs import (
    KEPT_FOR_TRAINING,
    Endpoint,
    Evaluation,
    TrainedModel,
    describe_folds,
    key_cells,
)
from sonograde.tools.training.rf.cores import read_rows
from sonograde.tools.training.rf.evaluation import OWN_NETWORK
from sonograde.tools.training.risk.metrics import risk_metrics
from sonograde.tools.training.risk.sources import SourceScores, contrast_scores, rf_scores
from sonograde.tools.training.study import Study
from sonograde.tools.training.trainer import Purpose

Regressions = tuple[Regression, ...]
RiskFold = ValidationFold[Regressions, Floats]

_COLUMNS = (
    "patient", "file", "target", "core", "risk", "risk_sources", "rf_score", "rf_aggressive_score",
    "contrast_score", "mri_level", "gleason", "status", "reason", "fold",
)  # fmt: skip
_UNPROVEN = (
    "The model did not find ISUP 2 or more better than chance in held-out patients. It can be evaluated, but "
    "not served. Check the sheet, and add patients."
)
_FEW_PATIENTS = 30
"""With fewer patients than this who have a significant core, the 95% of sensitivity rests on one or two."""


@dataclass(frozen=True, eq=False)
class RiskCores:
    """The rows of a sheet, and those N of them that are samples."""

    rows: Sequence[CoreRow]
    usable: Sequence[CoreRow]
    inputs: Sequence[RiskInputs]
    significant: Bools
    patients: Array
    sources: Mapping[str, SourceScores]
    """The ultrasound scores, by the name of their method."""

    def at(self, positions: Ints) -> list[RiskInputs]:
        """Return the inputs of the samples at these positions."""
        return [self.inputs[position] for position in positions]


@dataclass(frozen=True)
class RiskTrainer:
    """Fits the risk to the scores of the site's RF and contrast models, and to the sheet's MRI levels."""

    study: Study
    fold_count: int = 5

    def extract(self, purpose: Purpose) -> RiskCores:
        """Score the sheet's cores by each method. For training, the files of its `test` rows are not read."""
        rows = [row for row in read_rows(self.study) if purpose != "train" or row.split != "test"]
        if purpose != "score":
            _require_enough([row for row in rows if row.pathology.known and row.split != "test"])
        sources = {"rf": rf_scores(self.study, rows)}
        if self.study.site.dce and (contrast := contrast_scores(self.study, rows)):
            sources["dce"] = contrast
        rf, dce = (sources[name].scores if name in sources else {} for name in ("rf", "dce"))
        inputs = {row: RiskInputs(rf.get(row.line), dce.get(row.line), row.mri) for row in rows}
        usable = [row for row in rows if row.pathology.known and inputs[row] != RiskInputs()]
        if not usable:
            raise InputError(f"No core of {self.study.sheet} has a score or an MRI level. Run `evaluate rf`.")
        significant = np.array([row.pathology.isup >= SIGNIFICANT_ISUP for row in usable])
        patients = np.array([row.patient for row in usable])
        return RiskCores(rows, usable, [inputs[row] for row in usable], significant, patients, sources)

    def samples(self, data: RiskCores) -> SampleSet:
        test = np.array([row.split == "test" for row in data.usable]) if data.rows[0].split else None
        return SampleSet(data.patients, data.significant, test=test)

    def fit(self, data: RiskCores, training_sets: Sequence[Ints]) -> list[Regressions]:
        return [
            fit_risk(data.at(each), data.significant[each], data.patients[each], self.study.seed)
            for each in training_sets
        ]

    def load(self, folder: ModelFolder) -> Regressions:
        model, site = RiskModel(folder), self.study.site
        named = read_models(site.model_copy(update={RISK: None}))
        if unnamed := sorted(model.settings.scores_of.keys() & site.streams.keys() - named.keys()):
            raise InputError(f"{folder.path} takes the scores of a model. Name it as [{unnamed[0]}] `model`.")
        model.check_sources(named)
        return model.settings.regressions

    def score(self, data: RiskCores, model: Regressions, test: Ints) -> Floats:
        return risks(model, data.at(test))

    def package(self, data: RiskCores, model: Regressions) -> TrainedModel:
        folds = self._training_folds(data)
        figures, proven = self._figures(data, folds), _beats_chance(data, folds)
        scores_of: Any = {name: each.model.identity for name, each in data.sources.items()}
        settings = RiskSettings(regressions=model, scores_of=scores_of, beats_chance=proven)
        provenance = {"patients": len(set(data.patients)), "cores": len(data.usable)}
        held_out = {"method": describe_folds(len(folds)), **figures}
        manifest = self.study.manifest(RISK, settings.model_dump(mode="json"), provenance, held_out)
        manifest = manifest.model_copy(update={"simulated": self._simulated(data)})
        summary = [
            f"Trained on {provenance['cores']} cores of {provenance['patients']} patients, for the scores of "
            f"{' and '.join(scores_of.values())}.",
            *_summary(held_out, _warnings(data, figures, proven), manifest.simulated),
        ]
        return TrainedModel(manifest, {}, summary)

    def report(self, data: RiskCores, folds: Sequence[RiskFold], given: ModelFolder | None) -> Evaluation:
        model, here = RiskModel(given) if given else None, _beats_chance(data, folds)
        proven = model.settings.beats_chance if model else _beats_chance(data, self._training_folds(data))
        figures = self._figures(data, folds)
        warnings = _warnings(data, figures, proven)
        if proven and not here:
            warnings.append("These cores do not show that the model finds ISUP 2 or more better than chance.")
        if model:
            warnings.append("These figures hold only if the risk model was trained on other patients.")
        metrics = {
            "kind": RISK,
            "method": f"the model {model.identity}" if model else describe_folds(len(folds)),
            "simulated": self._simulated(data) or bool(model and model.simulated),
            "seed": self.study.seed,
            "scores_of": {
                name: {"model": each.model.identity, "out_of_fold": each.out_of_fold}
                for name, each in data.sources.items()
            },
            "beats_chance": proven,
            "beats_chance_here": here,
            **figures,
            "warnings": warnings,
        }
        rows = _score_rows(data, folds, folded=not given)
        risk = np.array([row.get("risk", np.nan) for row in rows], float)
        truth = np.array([row.pathology.isup >= SIGNIFICANT_ISUP for row in data.rows])
        patients = np.array([row.patient for row in data.rows])
        return Evaluation(
            *with_sheet_columns(_COLUMNS, rows, data.rows),
            metrics,
            render_report(self.study, metrics),
            _summary(metrics, warnings, bool(metrics["simulated"])),
            {
                "auc_isup_2": Endpoint("AUC, ISUP 2 or more", patients, risk, truth),
                "brier": Endpoint("Brier score (lower is better)", patients, np.square(risk - truth)),
            },
        )

    def _training_folds(self, data: RiskCores) -> list[RiskFold]:
        """Cross-validate on the training patients. Only they decide whether the model may be served."""
        kept = self.samples(data).training()
        samples = SampleSet(data.patients[kept], data.significant[kept])
        splits = [
            replace(each, training=kept[each.training], test=kept[each.test])
            for each in patient_splits(samples, self.fold_count, self.study.seed)
        ]
        return cross_validate(
            splits, lambda sets: self.fit(data, sets), lambda *fold: self.score(data, *fold)
        )

    def _figures(self, data: RiskCores, folds: Sequence[RiskFold]) -> dict[str, Any]:
        return risk_metrics(data.inputs, data.significant, data.patients, folds, self.study.seed)

    def _simulated(self, data: RiskCores) -> bool:
        return self.study.simulated or any(each.model.manifest.simulated for each in data.sources.values())


def _require_enough(rows: Sequence[CoreRow]) -> None:
    """Raise InputError unless enough patients of each class remain when one is held out."""
    counts = [
        len({row.patient for row in rows if (row.pathology.isup >= SIGNIFICANT_ISUP) == side})
        for side in (True, False)
    ]
    if min(counts) <= LEAST_PATIENTS:
        raise InputError(
            f"Too few patients to train on: {counts[0]} with a core of ISUP 2 or more and {counts[1]} with "
            f"another core, and a risk model needs {LEAST_PATIENTS + 1} of each. Add patients to the sheet."
        )


def _beats_chance(data: RiskCores, folds: Sequence[RiskFold]) -> bool:
    """Test the held-out risks against chance. A risk above the share of significant cores is a call."""
    tested, risk = np.concatenate([each.split.test for each in folds]), np.hstack([f.scores for f in folds])
    tested, risk = tested[np.isfinite(risk)], risk[np.isfinite(risk)]
    truth = data.significant[tested]
    return bool(len(truth)) and beats_chance(truth, risk, risk > truth.mean(), data.patients[tested])


def _score_rows(data: RiskCores, folds: Sequence[RiskFold], folded: bool) -> list[dict[str, Any]]:
    """Return a row of scores.csv for each row of the sheet."""
    no_source = {"status": "no_source", "reason": "It has no score or MRI level that the model takes."}
    found: dict[CoreRow, dict[str, Any]] = {}
    for count, fold in enumerate(folds, 1):
        for position, risk in zip(fold.split.test, fold.scores, strict=True):
            core = data.inputs[position]
            if regression := regression_for(fold.model, core):
                found[data.usable[position]] = {
                    "risk": risk,
                    "risk_sources": " ".join(regression.uses),
                    **dict(zip(("rf_score", "rf_aggressive_score"), core.rf or (), strict=False)),
                    "contrast_score": core.contrast,
                    "mri_level": core.mri,
                    "fold": count if folded else None,
                }
    for row in data.rows:
        if not row.pathology.known:
            found[row] = {"status": NO_PATHOLOGY, "reason": row.pathology.why_unknown}
        elif row.split == "train":
            found[row] = KEPT_FOR_TRAINING
    return [
        key_cells(row) | {"gleason": row.pathology.label, **found.get(row, no_source)} for row in data.rows
    ]


def _warnings(data: RiskCores, figures: Mapping[str, Any], proven: bool) -> list[str]:
    warnings = [] if proven else [_UNPROVEN]
    if figures["significant_patients"] < _FEW_PATIENTS:
        warnings.append(
            f"Only {figures['significant_patients']} of the scored patients have ISUP 2 or more, which is "
            "too few to trust the calibration or the cores that could be skipped."
        )
    return warnings + [OWN_NETWORK] * (
        data.sources["rf"].model.manifest.provenance.get("recipe") == "network"
    )


def _summary(figures: Mapping[str, Any], warnings: Sequence[str], simulated: bool) -> list[str]:
    lines = [f"Scored {figures['cores']} cores of {figures['patients']} patients by {figures['method']}."]
    if figures["cores"]:
        lines += [
            f"Together: AUC {interval(figures['auc'])} for ISUP 2 or more, and a calibration error of "
            f"{number(figures['calibration'].error, 3)}.",
            *(
                f"{SOURCE_NAMES[source]} alone: AUC {interval(own['auc'])}, on {own['cores']} cores."
                for source, own in figures["sources"].items()
            ),
            f"At 95% sensitivity, {percent(figures['skipped'].value)} of the cores could be skipped.",
        ]
    lines += [f"WARNING: {warning}" for warning in warnings]
    return lines + ["The data or a model is simulated: this is no clinical evidence."] * simulated
