"""How fast RF models train and answer. Run as a module, it measures their accuracy instead.

All of it is measured on the simulator, and is no clinical evidence.
"""

import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sonograde.adapters.site import load_site
from sonograde.models.folder import PHANTOM_MODELS, read_folder
from sonograde.models.rf.cohort import Cohort
from sonograde.models.rf.grading import GRADES
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.recipes import fit_classifier
from sonograde.models.rf.spectra_kernel import BINS
from sonograde.models.rf.thresholds import hold_out, right_shares
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Target, Targets
from sonograde.streamer.results import Grade
from sonograde.streamer.settings import Settings
from sonograde.tools.benchmarks.measure import Figure, cpu_seconds
from sonograde.tools.simulator.rf import Faults, RfScanner
from sonograde.tools.simulator.rf_cohort import DEFAULT_LINES, PlannedCore, plan_cohort, write_cohort
from sonograde.tools.training.rf_cores import Measured, as_cohort, measure, read_rows
from sonograde.tools.training.rf_fitting import Order, fit_models
from sonograde.tools.training.rf_scoring import classify, logistic_regression, two_aucs
from sonograde.tools.training.study import Study

_SEEDS = range(5)
_CONTRASTS = ("cancer", "high against low grade")


def run(quick: bool) -> Iterator[Figure]:
    cores = _simulate(patients=8)
    model = RfModel(read_folder(PHANTOM_MODELS / "rf"))
    spectra = as_cohort(cores, remove_drift=True).spectra
    for count in (20, 4000):
        seconds = cpu_seconds(partial(model.posteriors, np.resize(spectra, (count, BINS))), repeats=30)
        yield Figure(f"RF posteriors, {count} ROIs", 1000 * seconds, "ms")
    _training_seconds(cores, len(cores))  # compiles the kernels
    seconds = _training_seconds(cores, 200)
    detail = "CPU time of all five fits, with features in memory"
    yield Figure("RF training, 200 cores", seconds, "s", at_most=60, detail=detail)
    if not quick:
        longer = _training_seconds(cores, 2000)
        work = "RF training, 2,000 cores"
        yield Figure(work, longer / seconds, "times 200 cores", at_most=11, detail=f"{longer:.1f} s")


def accuracy() -> Iterator[Figure]:
    """Forty patients train, and sixty others are scored."""
    yield from _usual_cohort()
    yield from _against_the_paper()
    yield from _built_in_model()


def _simulate(patients: int, difficulty: float = 1.0) -> Sequence[Measured]:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        write_cohort(out, patients, seed=1, difficulty=difficulty)
        study = Study(out / "sheet.csv", load_site(out / "site.toml"), out / "cache")
        return measure(study, read_rows(study)).measured


def _training_seconds(cores: Sequence[Measured], count: int) -> float:
    """The cores are repeated up to the count, since training's time hardly depends on their values."""
    start = time.process_time()
    fit_models([Order([cores[at % len(cores)] for at in range(count)], paper=False)], seed=0)
    return time.process_time() - start


def _split(difficulty: float) -> tuple[list[Measured], list[Measured]]:
    cores = _simulate(100, difficulty)
    training = [core for core in cores if core.row.patient <= "P040"]
    return training, list(cores[len(training) :])


def _aucs(training: Cohort, test: Cohort, seed: int, paper: bool = False) -> tuple[float, float]:
    return two_aucs(test, classify(fit_classifier(training, paper=paper, seed=seed).classifier, test))


def _usual_cohort() -> Iterator[Figure]:
    split = _split(difficulty=1)
    training, test = (as_cohort(cores, remove_drift=True) for cores in split)
    own, logistic = _aucs(training, test, 0), two_aucs(test, logistic_regression(training, test))
    for contrast, value, other in zip(_CONTRASTS, own, logistic, strict=True):
        yield Figure(contrast, value, "AUC", at_least=other - 0.05, detail=f"logistic regression {other:.3f}")
    [fitted] = fit_models([Order(split[0], paper=False)], seed=0)
    graded = hold_out(fitted.classifier, test).graded(fitted.settings.thresholds)
    for name, share in zip(("sensitivity", "specificity"), right_shares(graded, test.isup > 0), strict=True):
        yield Figure(name, share, "of cores", at_least=0.9, detail="a core without a grade counts as wrong")
    for at, grade in enumerate(GRADES[1:], 1):
        right = [core.grade == grade for core, truth in zip(graded, test.grades, strict=True) if truth == at]
        yield Figure(f"{grade} called so", float(np.mean(right)), "of cores", at_least=0.8)

    random = np.random.default_rng(0)
    for name, block in (("shuffled labels", 1), ("labels by patient alone", 3)):
        found = []
        for seed in _SEEDS:
            drawn = [
                replace(cohort, isup=random.permutation(cohort.isup)[np.arange(len(cohort)) // block])
                for cohort in (training, test)
            ]
            found.append(_aucs(drawn[0], drawn[1], seed)[0])
        yield Figure(name, float(np.mean(found)), "AUC", detail=f"{min(found):.2f} to {max(found):.2f}")


def _against_the_paper() -> Iterator[Figure]:
    split = _split(difficulty=2)
    found = []
    for paper in (False, True):
        training, test = (as_cohort(cores, remove_drift=not paper) for cores in split)
        found.append(np.array([_aucs(training, test, seed, paper) for seed in _SEEDS]).T)
    for contrast, own, papers in zip(_CONTRASTS, *found, strict=True):
        detail = "; ".join(
            f"{name} {aucs.mean():.3f} ({aucs.min():.3f} to {aucs.max():.3f})"
            for name, aucs in (("default", own), ("paper", papers))
        )
        ratio = (1 - own.mean()) / (1 - papers.mean())
        yield Figure(f"hard cohort, {contrast}", ratio, "of the paper's error", at_most=0.5, detail=detail)
        yield Figure(f"hard cohort, {contrast}", np.ptp(own), "range over five seeds", at_most=0.05)


def _built_in_model() -> Iterator[Figure]:
    cores = [replace(core, faults=Faults()) for core in plan_cohort(20, seed=2)]
    still = [_live_grade(core, 20, 0.0) for core in cores]
    for name, rate_hz, drift_mm in (
        ("0.1 mm of drift", 20, 0.1),
        ("21 frames a second", 21, 0.0),
        ("30 frames a second", 30, 0.0),
        ("47 frames a second", 47, 0.0),
    ):
        grades = [_live_grade(core, rate_hz, drift_mm) for core in cores]
        same = sum(grade is not None and grade == other for grade, other in zip(grades, still, strict=True))
        unit = "of cores graded as when still at 20"
        yield Figure(name, same / len(cores), unit, at_least=0.9, detail=f"{same} of {len(cores)}")


def _live_grade(core: PlannedCore, rate_hz: float, drift_mm: float) -> str | None:
    scanner = RfScanner.sector(DEFAULT_LINES)
    settings = Settings(scanner="phantom", rf=scanner.settings())
    engine = Engine(settings, {"rf": read_folder(PHANTOM_MODELS / "rf")})
    engine.push(Targets(arrival=0, targets=(Target("core", (*core.target_mm, 0)),)))
    events = core.hold(replace(scanner, rate_hz=rate_hz), drift_mm).events(5.3)
    return [each for event in events for each in engine.push(event) if isinstance(each, Grade)][-1].grade


if __name__ == "__main__":
    for figure in accuracy():
        missed = " MISSED" if figure.met is not None and not figure.met else ""
        print(f"{figure.work}: {figure.value:.3f} {figure.unit}{missed}. {figure.detail}", flush=True)
