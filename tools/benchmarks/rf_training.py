"""Measures how fast RF models are trained and applied, on simulated cores."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from sonograde.adapters.site import load_site
from sonograde.models.folder import PHANTOM_MODELS, read_folder
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.spectra_kernel import BINS
from sonograde.tools.benchmarks.measure import Measurement, cpu_seconds
from sonograde.tools.simulator.rf_cohort import write_cohort
from sonograde.tools.training.rf.cores import CoreArchive, as_cohort, measure, read_rows
from sonograde.tools.training.rf.trainer import RfTrainer
from sonograde.tools.training.study import Study


def run(quick: bool) -> Iterator[Measurement]:
    trainer, archive = _simulate(patients=8)
    model = RfModel(read_folder(PHANTOM_MODELS / "rf"))
    spectra = as_cohort(archive.measured, "aligned").spectra
    for count in (20, 4000):
        seconds = cpu_seconds(partial(model.posteriors, np.resize(spectra, (count, BINS))), repeats=30)
        yield Measurement(f"RF posteriors, {count} ROIs", 1000 * seconds, "ms")
    _training_seconds(trainer, archive, len(archive.measured))  # compiles the kernels
    seconds = _training_seconds(trainer, archive, 200)
    detail = "CPU time of all five fits, with features in memory"
    yield Measurement("RF training, 200 cores", seconds, "s", at_most=60, detail=detail)
    if not quick:
        longer = _training_seconds(trainer, archive, 2000)
        work = "RF training, 2,000 cores"
        yield Measurement(work, longer / seconds, "times 200 cores", at_most=11, detail=f"{longer:.1f} s")


def _simulate(patients: int) -> tuple[RfTrainer, CoreArchive]:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        write_cohort(out, patients, seed=1)
        study = Study(out / "sheet.csv", load_site(out / "site.toml"), out / "cache")
        return RfTrainer(study), measure(study, read_rows(study))


def _training_seconds(trainer: RfTrainer, archive: CoreArchive, count: int) -> float:
    """The cores are repeated up to the count, since training's time hardly depends on their values."""
    start = time.process_time()
    trainer.fit(archive, [np.arange(count) % len(archive.measured)])
    return time.process_time() - start
