"""The contrast parameter search beside a loop over scikit-learn, and how evaluation grows with the cohort."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sonograde.models.dce.classifier import VARIANCE_FLOOR, scale_of
from sonograde.models.dce.folds import MAX_TRAINING_PIXELS, Recipe, run_fold
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.models.dce.pixels import MEASURES, Pixels
from sonograde.models.dce.search import Names, rank_sets
from sonograde.tools.benchmarks.measure import Figure, cpu_seconds

_PATIENTS, _PIXELS = 19, 174_000
"""The paper's cohort."""


def run(quick: bool) -> Iterator[Figure]:
    pixels = _cohort(_PATIENTS, _PIXELS)
    ranking = rank_sets(pixels, PARAMETERS)
    search_s = cpu_seconds(lambda: rank_sets(pixels, PARAMETERS), 3)

    random = np.random.default_rng(0)
    sample = random.integers((len(ranking.sets), _PATIENTS), size=(8 if quick else 60, 2)).tolist()
    scaled = replace(pixels, values=pixels.values / scale_of(pixels.values)[:, None].astype(float))
    _called_by_scikit_learn(scaled, ranking.sets[0], 0)
    start = time.process_time()
    called = [_called_by_scikit_learn(scaled, ranking.sets[which], patient) for which, patient in sample]
    loop_s = (time.process_time() - start) / len(sample) * len(ranking.sets) * _PATIENTS
    ours = [ranking.counts[which, patient, :, 1].sum() for which, patient in sample]
    yield Figure(
        f"Search of {len(ranking.sets):,} sets, {_PIXELS:,} pixels, leaving out each of {_PATIENTS} patients",
        loop_s / search_s,
        "times a GaussianMixture loop",
        at_least=20,
        detail=f"{search_s:.2f} s against {loop_s:.0f} s, from {len(sample)} of the loop's folds; their "
        f"counts of malignant pixels differ by at most {np.abs(np.subtract(called, ours)).max()}",
    )
    if not quick:
        small_s, large_s = _evaluation_s(pixels), _evaluation_s(_cohort(10 * _PATIENTS, 10 * _PIXELS))
        yield Figure(
            "Nested contrast evaluation of ten times that cohort",
            large_s / small_s,
            "times as long",
            at_most=12,
            detail=f"{large_s:.0f} s against {small_s:.1f} s",
        )


def _cohort(patients: int, count: int) -> Pixels:
    """Correlated, overlapping classes that differ from patient to patient."""
    random = np.random.default_rng(1)
    patient, malignant = np.arange(count) * patients // count, random.random(count) < 0.5
    mixing = np.eye(len(MEASURES)) + 0.3 * random.standard_normal((len(MEASURES), len(MEASURES)))
    values = mixing @ random.standard_normal((len(MEASURES), count)) * (1 - 0.2 * malignant)
    values += random.uniform(0, 1, (len(MEASURES), 1)) * malignant
    values += 10 + 0.3 * random.standard_normal((len(MEASURES), patients))[:, patient]
    return Pixels(values.astype(np.float32), malignant, patient)


def _called_by_scikit_learn(pixels: Pixels, names: Names, patient: int) -> int:
    from sklearn.mixture import GaussianMixture

    points, own = pixels.of(names).T, pixels.patient == patient
    benign, malignant = (
        GaussianMixture(1, reg_covar=VARIANCE_FLOOR, random_state=0)
        .fit(points[~own & rows])
        .score_samples(points[own])
        for rows in (~pixels.malignant, pixels.malignant)
    )
    return int(np.sum(malignant > benign))


def _evaluation_s(pixels: Pixels) -> float:
    start = time.process_time()
    training, patients = pixels.thinned(MAX_TRAINING_PIXELS), int(pixels.patient.max()) + 1
    for patient in range(patients):
        testing = pixels.where(np.flatnonzero(pixels.patient == patient))
        run_fold(training.where(training.patient != patient), testing, Recipe(), patients, compare=True)
    return time.process_time() - start
