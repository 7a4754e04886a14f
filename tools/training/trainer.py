"""The steps of `train` and `evaluate`, which are the same for every method.

    train:     sheet -> extract -> fit to all training samples -> package
    evaluate:  sheet -> extract -> split by patient -> fit each fold -> score -> report

A method supplies the steps as a `Trainer`; `rf/trainer.py` and `dce/trainer.py` are the two examples. The
splits are made here, so a trainer only ever gets the positions of the samples that it may use.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal, Protocol, TypeVar

from sonograde.models.arrays import Ints
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder
from sonograde.models.validation import (
    PatientSplit,
    SampleSet,
    ValidationFold,
    cross_validate,
    patient_splits,
)
from sonograde.tools.training.outputs import Evaluation, TrainedModel
from sonograde.tools.training.study import Study

Purpose = Literal["train", "cross-validate", "score"]
"""Why features are extracted. To `score` with a given model, a sheet need not hold enough to train on."""

Data = TypeVar("Data")
Model = TypeVar("Model")
Scores = TypeVar("Scores")


class Trainer(Protocol[Data, Model, Scores]):
    """How one method is trained and scored.

    `Data` holds the features and labels of a sheet's usable rows, which are the samples. `Model` is a fitted
    model, and `Scores` is what it says about some samples.
    """

    @property
    def study(self) -> Study:
        """The sheet, site and seed to work on."""

    @property
    def fold_count(self) -> int | None:
        """The number of folds of the cross-validation, or None to leave out each patient in turn."""

    def extract(self, purpose: Purpose) -> Data:
        """Read the sheet and get its files' features, through `extraction.extract` and so its cache."""

    def samples(self, data: Data) -> SampleSet:
        """Give each sample's patient and class, and the sheet's own split if it has one."""

    def fit(self, data: Data, training_sets: Sequence[Ints]) -> Sequence[Model]:
        """Fit one model to each set of samples."""

    def load(self, folder: ModelFolder) -> Model:
        """Read a trained model. Raises InputError if it is unusable."""

    def score(self, data: Data, model: Model, test: Ints) -> Scores:
        """Score these samples as the live service would."""

    def package(self, data: Data, model: Model) -> TrainedModel:
        """Turn the model that was fitted to all training samples into the contents of its folder."""

    def report(
        self, data: Data, folds: Sequence[ValidationFold[Model, Scores]], given: ModelFolder | None
    ) -> Evaluation:
        """Turn the scores into tables and a page. `given` is the model that scored all folds, if any."""


def train(trainer: Trainer[Data, Model, Scores]) -> TrainedModel:
    """Train a model on every sample that the sheet does not keep for testing."""
    data = trainer.extract("train")
    [model] = trainer.fit(data, [trainer.samples(data).training()])
    return trainer.package(data, model)


def evaluate(trainer: Trainer[Data, Model, Scores], given: ModelFolder | None = None) -> Evaluation:
    """Score the given model on the sheet or, without one, cross-validate the training by patient."""
    if given is None:
        data = trainer.extract("cross-validate")
        return trainer.report(data, held_out_folds(trainer, data), None)
    model = trainer.load(given)  # before the extraction, which can take hours
    data = trainer.extract("score")
    folds = [
        ValidationFold(split, model, trainer.score(data, model, split.test))
        for split in _splits(trainer, data)
    ]
    return trainer.report(data, folds, given)


def held_out_folds(trainer: Trainer[Data, Model, Scores], data: Data) -> list[ValidationFold[Model, Scores]]:
    """Score each sample, or each of the sheet's test samples, with a model that never saw its patient."""
    return cross_validate(_splits(trainer, data), partial(trainer.fit, data), partial(trainer.score, data))


def _splits(trainer: Trainer[Data, Model, Scores], data: Data) -> list[PatientSplit]:
    splits = patient_splits(trainer.samples(data), trainer.fold_count, trainer.study.seed)
    if not len(splits[0].test):
        raise InputError(
            f"{trainer.study.sheet} has no usable row whose `split` is test. Mend those rows, or keep other "
            "patients for testing."
        )
    return splits
