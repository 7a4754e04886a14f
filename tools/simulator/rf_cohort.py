"""Writes a simulated RF cohort: one hold for each biopsy core, a sheet and a site file."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tomli_w

from sonograde.adapters.sheets.table import write_table
from sonograde.models.errors import InputError
from sonograde.models.rf.grading import CLASSES
from sonograde.streamer.settings import Convex, Samples
from sonograde.tools.simulator.rf import CARRIER_PERIOD_MM, FAN, Faults, Hold, RfScanner
from sonograde.tools.simulator.rf_patient import G4_SHARE, Lesion, RfPatient
from sonograde.tools.training.workers import run_all

DEFAULT_PATIENTS, BUILT_IN_PATIENTS = 40, 120
DEFAULT_LINES, DEFAULT_SAMPLES = 32, 1024
"""A third of the fan holds a needle strip at any depth and the tissue around it, in 6.8 MB a core."""
LEAST_LINES = 16
CORES_A_PATIENT = 3
FRAMES = 104
LEAST_CANCER_MM = 0.5

_COLUMNS = ("patient", "file", "gleason", "cancer_mm", "x_mm", "y_mm", "mri", "size_mm", "zone")
_MEDIAN_CANCER_MM, _CANCER_LOG_SD, _CORE_MM = 3.3, 0.9, 19
"""Cancer lengths follow the cores of TCIA's Prostate-MRI-US-Biopsy, of which 58% hold under 4 mm."""
_MRI_ODDS = {"benign": (0.25, 0.7, 0.05), "low": (0.1, 0.75, 0.15), "high": (0.03, 0.62, 0.35)}


@dataclass(frozen=True)
class PlannedCore:
    """One core of a cohort, before its frames are drawn."""

    name: str
    number: int
    patient: RfPatient
    row: dict[str, object]
    """The core's row of the sheet."""
    target_mm: tuple[float, float]
    faults: Faults

    def hold(self, scanner: RfScanner, drift_mm: float | None = None) -> Hold:
        return Hold(self.patient, scanner, self.number, drift_mm, self.faults)


def plan_cohort(
    patients: int, seed: int, difficulty: float = 1.0, least_cancer_mm: float = LEAST_CANCER_MM
) -> list[PlannedCore]:
    """Plan a benign core, a cancerous one and one of either kind for each patient."""
    cores, scores = [], list(G4_SHARE)
    for person in range(patients):
        random = np.random.default_rng([seed, person])
        # Far above the small seeds that tests and the demo use, so that training never sees their patients.
        patient_seed = int(random.integers(1 << 32, 1 << 62))
        either = None if random.random() < 0.6 else scores[random.integers(len(scores))]
        findings = (None, scores[person % len(scores)], either)
        for number, which in enumerate(random.permutation(CORES_A_PATIENT), 1):
            cores.append(
                _plan_core(
                    f"P{person + 1:03}",
                    number,
                    patient_seed,
                    findings[which],
                    difficulty,
                    least_cancer_mm,
                    random,
                )
            )
    return cores


def write_cohort(
    out: Path,
    patients: int,
    seed: int,
    *,
    rate_hz: float = 20,
    lines: int = DEFAULT_LINES,
    samples: int = DEFAULT_SAMPLES,
    layout: Samples = "real",
    difficulty: float = 1.0,
    clamped: bool = False,
    least_cancer_mm: float = LEAST_CANCER_MM,
) -> None:
    """Write sheet.csv, site.toml and an npz file for each core. The probe is hand-held unless `clamped`."""
    least_samples = round(2.5 * (FAN.radius_mm[1] - FAN.radius_mm[0]) / CARRIER_PERIOD_MM)
    if layout == "real" and samples < least_samples:
        raise InputError(
            f"{samples} samples a line cannot carry the 6.5 MHz pulse. Use {least_samples} or more."
        )
    if lines < LEAST_LINES:
        raise InputError(f"{lines} lines cannot hold a shallow needle strip. Use {LEAST_LINES} or more.")
    scanner = RfScanner.sector(lines, samples=samples, rate_hz=rate_hz, layout=layout)
    cores = plan_cohort(patients, seed, difficulty, least_cancer_mm)
    out.mkdir(parents=True, exist_ok=True)
    (out / "sheet.csv").unlink(missing_ok=True)  # if this run is cut short, it would mislabel the new holds
    run_all(partial(_write_hold, out, scanner, clamped), cores, "Simulating holds")
    write_table(out / "sheet.csv", _COLUMNS, (core.row for core in cores))
    (out / "site.toml").write_text(_site_file(scanner), encoding="utf-8")


def _plan_core(
    name: str,
    number: int,
    seed: int,
    gleason: str | None,
    difficulty: float,
    least_cancer_mm: float,
    random: np.random.Generator,
) -> PlannedCore:
    x_mm, y_mm = round(random.uniform(-0.3, 0.3), 1), round(random.uniform(7.5, 34), 1)
    cancer_mm = min(
        max(random.lognormal(math.log(_MEDIAN_CANCER_MM), _CANCER_LOG_SD), least_cancer_mm), _CORE_MM
    )
    # The needle passes beside the lesion's centre. Its 10 mm hold all the cancer or, of much, the middle.
    aside_mm = random.normal(0, min(0.4, cancer_mm / 6))
    radius_mm, offset_mm = (
        math.hypot(cancer_mm / 2, aside_mm),
        random.uniform(-1, 1) * max(5 - cancer_mm / 2, 0.3),
    )
    lesions = (Lesion(x_mm + aside_mm, y_mm + offset_mm, gleason, radius_mm),) if gleason else ()
    patient = RfPatient(seed, lesions, difficulty=difficulty)
    along = patient.classes(np.full(10, x_mm), y_mm + np.arange(-4.5, 5))
    finding = "benign"
    if np.mean(along == CLASSES.index("other")) >= 0.5:
        finding = random.choice(["atrophy", "inflammation", "fibromuscular", "PIN"])
    suspicion = "benign" if gleason is None else "high" if G4_SHARE[gleason] > 0.5 else "low"
    row: dict[str, object] = {
        "patient": name,
        "file": f"{name}-{number}.npz",
        "gleason": gleason or finding,
        "cancer_mm": round(cancer_mm, 1) if gleason else None,
        "x_mm": x_mm,
        "y_mm": y_mm,
        "mri": random.choice(["low", "intermediate", "high"], p=_MRI_ODDS[suspicion]),
        "size_mm": round(2 * radius_mm, 1),
        "zone": "peripheral" if y_mm < 20 else "central",
    }
    lost = random.choice(np.arange(10, 90, 5), random.choice(3, p=(0.85, 0.1, 0.05)), replace=False)
    faults = Faults(lost=tuple(lost.tolist()), jitter_s=0.0005)
    return PlannedCore(name, number, patient, row, (x_mm, y_mm), faults)


def _write_hold(out: Path, scanner: RfScanner, clamped: bool, core: PlannedCore) -> None:
    times, frames = zip(
        *core.hold(scanner, 0 if clamped else None).frames(FRAMES / scanner.rate_hz), strict=True
    )
    np.savez(out / str(core.row["file"]), frames=np.stack(frames), times=np.array(times))


def _site_file(scanner: RfScanner) -> str:
    """Return the cohort's site file. [rf] is its last table, so that a `model` line can be appended."""
    fan = scanner.geometry
    assert isinstance(fan, Convex)
    top: dict[str, object] = {"scanner": "phantom", "simulated": True}
    section = {"device": "RF", "samples": scanner.layout, "frame_rate_hz": scanner.rate_hz}
    if scanner.layout == "bmode":
        section |= scanner.screen.settings
    else:
        top["rf"] = {"geometry": {"kind": "convex", "radius_mm": fan.radius_mm, "angle_deg": fan.angle_deg}}
    return f"{tomli_w.dumps(top)}\n{tomli_w.dumps({'rf': section})}"
