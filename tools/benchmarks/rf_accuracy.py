"""How well RF models grade the simulator's patients: `python -m sonograde.tools.benchmarks.rf_accuracy`.

Forty patients train each model, and others are scored. It takes about a quarter of an hour on two cores. The
simulator's class differences are assumptions, so none of this is clinical evidence.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from sonograde.adapters.site import load_site
from sonograde.models.folder import ModelFolder
from sonograde.models.metrics import auc
from sonograde.models.pathology import parse_pathology
from sonograde.models.rf.grading import BENIGN, CANCER, HIGH_GRADE, LOW_GRADE
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Target, Targets
from sonograde.streamer.results import Grade
from sonograde.streamer.settings import Samples, Settings
from sonograde.tools.simulator.rf import Faults, Hold, RfScanner
from sonograde.tools.simulator.rf_cohort import DEFAULT_LINES, FRAMES, PlannedCore, plan_cohort, write_cohort
from sonograde.tools.training.rf.trainer import RfTrainer
from sonograde.tools.training.study import Study
from sonograde.tools.training.trainer import train
from sonograde.tools.training.workers import run_all, workers

_TRAINING_PATIENTS, _TRAINING_SEED, _TEST_SEED = 40, 21, 22
_LARGE_MM = 4


@dataclass(frozen=True)
class HoldConditions:
    """How the holds that are scored are simulated."""

    layout: Samples = "real"
    drift_mm: float | None = None
    motion_mm: float | None = None
    noise: float = 1
    rate_hz: float = 20
    seconds: float = FRAMES / 20


def report() -> Iterator[str]:
    cores = plan_cohort(100, _TEST_SEED)
    hand_held, clamped = _train("real", clamped=False), _train("real", clamped=True)
    yield from _accuracy("Hand-held", cores, _last_grades(hand_held, cores, HoldConditions()))
    yield from _accuracy("Clamped", cores, _last_grades(clamped, cores, HoldConditions(drift_mm=0)))
    pictures = _last_grades(_train("bmode", clamped=False), cores, HoldConditions("bmode"))
    yield from _accuracy("Hand-held B-mode", cores, pictures)

    few = [replace(core, faults=Faults()) for core in cores[:90]]
    for name, model, usual, others in (
        (
            "clamp",
            clamped,
            HoldConditions(drift_mm=0),
            [HoldConditions(motion_mm=mm) for mm in (0.03, 0.1, 1)],
        ),
        (
            "hand",
            hand_held,
            HoldConditions(),
            [
                HoldConditions(noise=2),
                HoldConditions(noise=4),
                HoldConditions(noise=8),
                HoldConditions(rate_hz=30),
            ],
        ),
    ):
        for trial in (usual, *others):
            yield f"Trained on a {name}, {trial}: {_outcomes(few, _last_grades(model, few, trial))}"

    holds = run_all(partial(_grades, hand_held, HoldConditions(seconds=15)), few, "Holding for 15 s")
    changes = [len(list(groupby(each.grade for each in hold if each.grade))) - 1 for hold in holds]
    yield f"15 s holds with at most one change: {np.mean(np.array(changes) <= 1):.1%} of {len(few)}"


def _train(layout: Samples, clamped: bool) -> ModelFolder:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        write_cohort(out, _TRAINING_PATIENTS, _TRAINING_SEED, layout=layout, clamped=clamped)
        trained = train(RfTrainer(Study(out / "sheet.csv", load_site(out / "site.toml"), out / "cache")))
    return ModelFolder(out, trained.manifest, trained.files)


def _grades(model: ModelFolder, trial: HoldConditions, core: PlannedCore) -> list[Grade]:
    """Return every grade that the engine gives during one hold."""
    scanner = RfScanner.sector(DEFAULT_LINES, layout=trial.layout, noise=trial.noise, rate_hz=trial.rate_hz)
    engine = Engine(Settings(scanner="phantom", rf=scanner.settings(frame_rate_hz=20)), {"rf": model})
    engine.push(Targets(arrival=0, targets=(Target("core", (*core.target_mm, 0)),)))
    hold = Hold(core.patient, scanner, core.number, trial.drift_mm, core.faults, trial.motion_mm)
    return [
        each for event in hold.events(trial.seconds) for each in engine.push(event) if isinstance(each, Grade)
    ]


def _last_grades(model: ModelFolder, cores: Sequence[PlannedCore], trial: HoldConditions) -> list[Grade]:
    return [grades[-1] for grades in run_all(partial(_grades, model, trial), cores, "Grading")]


def _truths(cores: Sequence[PlannedCore]) -> list[str]:
    return [parse_pathology(str(core.row["gleason"])).grade for core in cores]


def _accuracy(name: str, cores: Sequence[PlannedCore], grades: Sequence[Grade]) -> Iterator[str]:
    truth, called = np.array(_truths(cores)), np.array([grade.grade or "" for grade in grades])
    score, aggressive = np.array([(grade.score, grade.aggressive_score) for grade in grades], float).T
    cancer_mm, graded = np.array([core.row["cancer_mm"] for core in cores], float), called != ""
    benign = graded & (truth == BENIGN)
    yield (
        f"{name}: {graded.mean():.1%} of {len(cores)} holds graded; "
        f"{np.mean(called[benign] != BENIGN):.1%} of {benign.sum()} benign cores called cancer"
    )
    for size, low_mm, high_mm in (
        ("4 mm or more", _LARGE_MM, 99),
        ("2 to 4 mm", 2, _LARGE_MM),
        ("under 2 mm", 0, 2),
    ):
        among = graded & (low_mm <= cancer_mm) & (cancer_mm < high_mm)
        low, high = among & (truth == LOW_GRADE), among & (truth == HIGH_GRADE)
        yield (
            f"  {size}, {among.sum()} cores: AUC {auc(among[among | benign], score[among | benign]):.3f} "
            f"for cancer and {auc(high[among], aggressive[among]):.3f} for grade; "
            f"{np.mean(called[among] != BENIGN):.0%} found, "
            f"{np.mean(called[among] == CANCER):.0%} as `cancer`; "
            f"{np.mean(called[low] == HIGH_GRADE):.0%} of low called high, "
            f"{np.mean(called[high] == LOW_GRADE):.0%} of high called low"
        )


def _outcomes(cores: Sequence[PlannedCore], grades: Sequence[Grade]) -> str:
    """Count right and wrong grades among benign cores and cancers of 4 mm or more, which should be easy."""
    pairs = [
        (truth, grade.grade)
        for core, truth, grade in zip(cores, _truths(cores), grades, strict=True)
        if truth == BENIGN or float(str(core.row["cancer_mm"])) >= _LARGE_MM
    ]
    none = sum(called is None for _, called in pairs)
    right = sum(called == truth or (called == CANCER and truth != BENIGN) for truth, called in pairs)
    return f"{right} right, {len(pairs) - right - none} wrong, {none} with no grade"


if __name__ == "__main__":
    from sonograde.tools.benchmarks import rf_accuracy  # workers find its functions by the module's own name

    with workers():
        for line in rf_accuracy.report():
            print(line, flush=True)
