"""The CPU time of the contrast parameter search, and how evaluation grows with the cohort."""

import time
from collections.abc import Iterator

import numpy as np

from sonograde.models.dce.folds import MAX_TRAINING_PIXELS, Recipe, fit, run_fold
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.models.dce.pixels import MEASURES, Pixels
from sonograde.models.dce.search import rank_sets
from sonograde.tools.benchmarks.measure import Measurement, cpu_seconds

_PATIENTS, _PIXELS = 19, 174_000
"""The paper's cohort."""


def run(quick: bool) -> Iterator[Measurement]:
    pixels = _cohort(_PATIENTS, _PIXELS)
    sets = len(rank_sets(pixels, PARAMETERS).sets)
    yield Measurement(
        f"Search of {sets:,} sets, {_PIXELS:,} pixels, leaving out each of {_PATIENTS} patients",
        cpu_seconds(lambda: rank_sets(pixels, PARAMETERS), 3),
        "s",
    )
    if not quick:
        small_s, large_s = _evaluation_s(pixels), _evaluation_s(_cohort(10 * _PATIENTS, 10 * _PIXELS))
        yield Measurement(
            "Nested contrast evaluation of ten times that cohort",
            large_s / small_s,
            "times as long",
            at_most=12,
            detail=f"{large_s:.0f} s against {small_s:.1f} s",
        )


def _cohort(patients: int, count: int) -> Pixels:
    """Draw pixels of correlated, overlapping classes that differ from patient to patient."""
    random = np.random.default_rng(1)
    patient, malignant = np.arange(count) * patients // count, random.random(count) < 0.5
    mixing = np.eye(len(MEASURES)) + 0.3 * random.standard_normal((len(MEASURES), len(MEASURES)))
    values = mixing @ random.standard_normal((len(MEASURES), count)) * (1 - 0.2 * malignant)
    values += random.uniform(0, 1, (len(MEASURES), 1)) * malignant
    values += 10 + 0.3 * random.standard_normal((len(MEASURES), patients))[:, patient]
    return Pixels(values.astype(np.float32), malignant, patient)


def _evaluation_s(pixels: Pixels) -> float:
    start = time.process_time()
    training, patients = pixels.thinned(MAX_TRAINING_PIXELS), int(pixels.patient.max()) + 1
    for patient in range(patients):
        testing = pixels.where(np.flatnonzero(pixels.patient == patient))
        others = training.where(training.patient != patient)
        fit(others, Recipe()).judge(testing)
        run_fold(others, testing, Recipe())
    return time.process_time() - start
