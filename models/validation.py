"""Cross-validation by patient, for every method.

A sample is whatever a method is trained on and scored by: a biopsy core, or a contrast plane. The samples
of one patient are alike, so a model that is tested on a patient whom it was trained on looks better than it
is. Every split made here therefore keeps each patient wholly on one side.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sonograde.models.arrays import Array, Bools, Ints

Model = TypeVar("Model")
Scores = TypeVar("Scores")
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True, eq=False)
class SampleSet:
    """What splitting needs to know about N samples. Each array is (N,)."""

    patients: Array
    """Each sample's patient, as a name or a number."""
    strata: Array | None = None
    """Each sample's class. Patients are spread evenly over the folds by their highest one."""
    trainable: Bools | None = None
    """False for a sample that may be scored but never trained on. By default, all may be trained on."""
    test: Bools | None = None
    """A fixed test set, which replaces the cross-validation."""

    def training(self) -> Ints:
        """Return the positions of the samples that the final model is fitted to."""
        allowed = np.ones(len(self.patients), bool) if self.trainable is None else self.trainable
        if self.test is not None:
            allowed = allowed & ~np.isin(self.patients, self.patients[self.test])
        return np.flatnonzero(allowed)


@dataclass(frozen=True, eq=False)
class PatientSplit:
    """The positions of the samples to train on and to test on. No patient is in both."""

    training: Ints
    test: Ints


@dataclass(frozen=True, eq=False)
class ValidationFold(Generic[Model, Scores]):
    """One split, with its model and that model's scores for the test samples."""

    split: PatientSplit
    model: Model
    scores: Scores


class TaskRunner(Protocol):
    """Applies a function to independent items, perhaps in parallel, and keeps their order."""

    def __call__(
        self, function: Callable[[Item], Outcome], items: Sequence[Item], label: str
    ) -> list[Outcome]: ...


def patient_folds(patients: ArrayLike, strata: ArrayLike, count: int, seed: int = 0) -> Ints:
    """Give each of N samples a fold from 0 to `count` - 1, the same for all samples of a patient.

    Patients are sorted by their highest stratum, at random within it, and dealt to the folds in turn. With
    fewer patients than `count`, the last folds are empty.
    """
    names, patient = np.unique(np.asarray(patients), return_inverse=True)
    highest = np.zeros(len(names), dtype=int)
    np.maximum.at(highest, patient, np.unique(np.asarray(strata), return_inverse=True)[1])
    order = np.lexsort((np.random.default_rng(seed).random(len(names)), highest))
    fold = np.empty(len(names), dtype=int)
    fold[order] = np.arange(len(names)) % count
    return fold[patient]


def patient_splits(samples: SampleSet, fold_count: int | None, seed: int = 0) -> list[PatientSplit]:
    """Split samples into `fold_count` folds by patient or, if that is None, leave out each patient in turn.

    Every sample is then tested exactly once. If the samples have a fixed test set, that is the only split.

    >>> splits = patient_splits(SampleSet(np.array(["A", "A", "B", "C"])), fold_count=None)
    >>> [(split.training.tolist(), split.test.tolist()) for split in splits]
    [([2, 3], [0, 1]), ([0, 1, 3], [2]), ([0, 1, 2], [3])]
    """
    training = samples.training()
    if samples.test is not None:
        return [PatientSplit(training, np.flatnonzero(samples.test))]
    folds: Ints
    if fold_count is None:
        folds = np.unique(samples.patients, return_inverse=True)[1]
    else:
        strata = np.zeros(len(samples.patients)) if samples.strata is None else samples.strata
        folds = patient_folds(samples.patients, strata, fold_count, seed)
    return [
        PatientSplit(training[folds[training] != fold], np.flatnonzero(folds == fold))
        for fold in np.unique(folds)
    ]


def cross_validate(
    splits: Sequence[PatientSplit],
    fit: Callable[[Sequence[Ints]], Sequence[Model]],
    score: Callable[[Model, Ints], Scores],
) -> list[ValidationFold[Model, Scores]]:
    """Fit a model to the training samples of each split, and score the split's test samples with it.

    `fit` gets all the training sets in one call, so that it can fit them in parallel.

    >>> values = np.array([1.0, 3.0, 8.0])
    >>> splits = patient_splits(SampleSet(np.array(["A", "A", "B"])), fold_count=None)
    >>> folds = cross_validate(
    ...     splits,
    ...     fit=lambda sets: [values[rows].mean() for rows in sets],
    ...     score=lambda mean, rows: values[rows] - mean,
    ... )
    >>> [fold.scores.tolist() for fold in folds]
    [[-7.0, -5.0], [6.0]]
    """
    models = fit([split.training for split in splits])
    return [
        ValidationFold(split, model, score(model, split.test))
        for split, model in zip(splits, models, strict=True)
    ]
