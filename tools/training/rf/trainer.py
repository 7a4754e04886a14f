"""The RF method's `Trainer`. A sample is a biopsy core, and a model is the contents of its folder."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sonograde.models.arrays import Ints
from sonograde.models.errors import InputError
from sonograde.models.folder import MAX_FILE_BYTES, ModelFolder
from sonograde.models.rf.grading import GRADES, CoreGrade
from sonograde.models.rf.model import RfFeatures, RfModel, RfModelSettings
from sonograde.models.rf.network import Network
from sonograde.models.rf.training import FittedRfModel, RfTrainingData, fit_models, spectra_recipe
from sonograde.models.validation import SampleSet
from sonograde.tools.reports.page import number, percent
from sonograde.tools.training.outputs import Evaluation, TrainedModel
from sonograde.tools.training.rf.cores import (
    CoreArchive,
    MeasuredCore,
    as_cohort,
    describe_signal,
    measure,
    read_rows,
    require_enough,
    trainable,
)
from sonograde.tools.training.rf.evaluation import OWN_NETWORK, UNPROVEN, RfFold, evaluate_folds
from sonograde.tools.training.rf.windows import Unusable
from sonograde.tools.training.study import Study
from sonograde.tools.training.trainer import Purpose
from sonograde.tools.training.workers import run_on_threads


@dataclass(frozen=True)
class RfTrainer:
    study: Study
    paper: bool = False
    """Train exactly as Azizi et al. 2016 did."""
    include_flagged: bool = False
    """Also train on windows that were taken after contrast or after an earlier core."""
    swaps: int = 0
    """An evaluation retrains this many times with one core swapped, to show how much a core matters."""
    network: Network | None = None
    """A researcher's trained network, in place of the deep belief network."""
    fold_count: int = 5

    def __post_init__(self) -> None:
        if self.paper and self.network:
            raise InputError(
                "--paper trains the paper's network, and --network is already trained. Give one."
            )

    def extract(self, purpose: Purpose) -> CoreArchive:
        """Measure the sheet's cores. For training, the files of its `test` rows are not read."""
        rows = [row for row in read_rows(self.study) if purpose != "train" or row.split != "test"]
        if purpose != "score":
            require_enough(rows, "cores")
        if self.network and self.study.site.rf:
            self.network.check_speed(self.study.site.rf.frame_rate_hz)
        archive = measure(self.study, rows)
        archive = replace(archive, trainable=trainable(archive.measured, self.include_flagged))
        if purpose != "score":
            require_enough((core.row for core in archive.trainable), "usable cores")
        return archive

    def samples(self, data: CoreArchive) -> SampleSet:
        rows, allowed = [core.row for core in data.measured], set(data.trainable)
        return SampleSet(
            patients=np.array([row.patient for row in rows]),
            strata=np.array([GRADES.index(row.pathology.grade) for row in rows]),
            trainable=np.array([core in allowed for core in data.measured]),
            test=np.array([row.split == "test" for row in rows]) if any(row.split for row in rows) else None,
        )

    def fit(self, data: CoreArchive, training_sets: Sequence[Ints]) -> list[ModelFolder]:
        cores, recipe, seed = data.measured, spectra_recipe(self.paper), self.study.seed
        features = RfFeatures(frame_rate_hz=cores[0].frame_rate_hz, signal=cores[0].signal, recipe=recipe)
        every = RfTrainingData(as_cohort(cores, recipe), [core.conditions for core in cores], features)
        fitted = fit_models(
            every, training_sets, paper=self.paper, seed=seed, network=self.network, run=run_on_threads
        )
        return [
            self._as_folder(data, data.at(positions), model)
            for positions, model in zip(training_sets, fitted, strict=True)
        ]

    def load(self, folder: ModelFolder) -> ModelFolder:
        RfModel(folder)  # raises InputError if it is unusable
        return folder

    def score(self, data: CoreArchive, model: ModelFolder, test: Ints) -> list[CoreGrade | Unusable]:
        loaded = RfModel(model)
        _require_same_signal(loaded, data.measured[0])
        return [_grade(loaded, core) for core in data.at(test)]

    def package(self, data: CoreArchive, model: ModelFolder) -> TrainedModel:
        return TrainedModel(model.manifest, model.files, _summary(model))

    def report(self, data: CoreArchive, folds: Sequence[RfFold], given: ModelFolder | None) -> Evaluation:
        # The report describes the model that would be served. With a fixed split, that is the only fold's.
        [served] = (
            [folds[0].model] if given or len(folds) == 1 else self.fit(data, [self.samples(data).training()])
        )
        return evaluate_folds(
            self.study, data, folds, RfModel(served), given=bool(given), paper=self.paper, swaps=self.swaps
        )

    def _as_folder(
        self, data: CoreArchive, cores: Sequence[MeasuredCore], fitted: FittedRfModel
    ) -> ModelFolder:
        counts = Counter(core.row.pathology.grade for core in cores)
        provenance = {
            "recipe": "network" if self.network else "paper" if self.paper else "default",
            "patients": len({core.row.patient for core in cores}),
            "cores": len(cores),
            "cores_by_grade": {grade: counts[grade] for grade in GRADES},
            "cores_left_out": len(data.rows) - len(cores),
            "flagged_windows_included": self.include_flagged,
            "mixture_kept_its_meaning": fitted.mixture_kept_its_meaning,
        }
        manifest = self.study.manifest("rf", fitted.settings.model_dump(), provenance, fitted.held_out)
        return ModelFolder(Path("the new model"), manifest, fitted.files)


def read_network(path: Path) -> Network:
    """Read a researcher's ONNX file. Raises InputError if it cannot stand in for the deep belief network."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES >> 20} MiB, the limit for a model's file")
        return Network(data, own=True)
    except OSError as error:
        raise InputError(f"Cannot read the network {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(
            f"{path} cannot be used: {' '.join(str(error).split()).rstrip('.')}. "
            "docs/guides/network.md shows how to export one."
        ) from error


def _require_same_signal(model: RfModel, core: MeasuredCore) -> None:
    trained = describe_signal(model.features.frame_rate_hz, model.features.signal)
    if trained != core.signal_description:
        raise InputError(
            f"The model was trained on {trained}, and the sheet's cores are {core.signal_description}. "
            "Check `samples` and `frame_rate_hz` in the site file, or train another model."
        )


def _grade(model: RfModel, core: MeasuredCore) -> CoreGrade | Unusable:
    """Grade a core as the live service would, or say why the model refuses it."""
    [assessment] = model.assess(
        core.spectra[model.features.recipe][None], [core.conditions], core.series[None]
    )
    if assessment.refusal:
        return Unusable(assessment.refusal.status, assessment.refusal.reason)
    assert assessment.core
    return assessment.core


def _summary(model: ModelFolder) -> list[str]:
    """Describe a newly trained model for the terminal. A manifest omits figures that are NaN."""
    settings = RfModelSettings.model_validate(model.manifest.settings)
    cohort, figures = model.manifest.provenance, model.manifest.held_out
    lines = [
        f"Trained on {cohort['cores']} cores of {cohort['patients']} patients; "
        f"{cohort['cores_left_out']} left out.",
        f"On held-out patients: AUC {number(figures.get('auc_cancer'))} for cancer, "
        f"{number(figures.get('auc_high_against_low'))} for high against low grade.",
        f"{settings.thresholds.least_count} of 20 ROIs make a core cancerous: "
        f"sensitivity {percent(figures.get('sensitivity'))}, "
        f"specificity {percent(figures.get('specificity'))}. `sonograde evaluate` gives unbiased figures.",
        f"It grades holds with up to {settings.limits['motion_mm'][1]:.2f} mm of motion, and an "
        f"echo at least {settings.limits['snr_db'][0]:.0f} dB over the noise.",
    ]
    if not cohort["mixture_kept_its_meaning"]:
        lines.append(
            "EM lost the meaning of the mixture's components, so the model keeps their starting values."
        )
    if cohort["recipe"] == "network":
        lines.append(f"WARNING: {OWN_NETWORK}")
    if unproven := UNPROVEN.get(settings.thresholds.tells):
        lines.append(f"WARNING: {unproven}")
    if model.manifest.simulated:
        lines.append("The data is simulated: this is no clinical evidence.")
    return lines
