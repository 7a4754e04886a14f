"""Writes a simulated contrast cohort: a cine and a mask for each plane, a sheet and a site file."""

from functools import partial
from pathlib import Path

import numpy as np
import tomli_w
from PIL import Image

from sonograde.adapters.sheets.table import write_table
from sonograde.models.arrays import Array
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_patient import GLAND_CENTRE_MM, GLAND_RADII_MM, DcePatient, in_discs
from sonograde.tools.simulator.dce_scanner import DceScanner, in_fan
from sonograde.tools.simulator.rf_patient import G4_SHARE, Lesion
from sonograde.tools.training.workers import run_all

DEFAULT_PATIENTS, BUILT_IN_PATIENTS = 19, 40
SECONDS = 125
REGION_RADIUS_MM = 4.0
"""The radius of a drawn benign region, which then covers half a square centimetre as in the paper."""

_COLUMNS = ("patient", "file", "mask", "gleason")


def plan_patient(seed: int, person: int, plane: int = 0, difficulty: float = 1.0) -> DcePatient:
    """Make a patient with one lesion and up to two calcifications. Gleason scores rotate by `person`."""
    # Far above the small seeds that tests and the demo use, so that training never sees their patients.
    own_seed = int(np.random.default_rng([seed, person]).integers(1 << 32, 1 << 62))
    random = np.random.default_rng([own_seed, plane])
    gleason = list(G4_SHARE)[person % len(G4_SHARE)]
    lesion = Lesion(*_place(random), gleason, random.uniform(4, 6))
    calcifications = tuple((*_place(random), random.uniform(0.5, 1.2)) for _ in range(random.integers(3)))
    return DcePatient(own_seed, (lesion,), calcifications, plane, difficulty)


def drawn_mask(bolus: Bolus) -> Array:
    """Label the lesion and two benign discs, as a researcher would draw them."""
    patient, scanner = bolus.patient, bolus.scanner
    random = np.random.default_rng([patient.seed, patient.plane, 1])
    discs: list[tuple[float, float, float]] = []
    while len(discs) < 2:
        x_mm, y_mm = _place(random)
        if not patient.in_lesion(np.array(x_mm), np.array(y_mm), REGION_RADIUS_MM + 2):
            discs.append((x_mm, y_mm, REGION_RADIUS_MM))
    drawn = in_discs(*scanner.positions, discs) | patient.in_lesion(*scanner.positions)
    mask: Array = bolus.mask() * scanner.arrange(drawn)
    return mask


def write_cohort(
    out: Path, patients: int, seed: int, scanner: DceScanner, planes: int = 1, difficulty: float = 1.0
) -> None:
    """Write sheet.csv, site.toml, and an npz cine and a PNG mask for each plane."""
    out.mkdir(parents=True, exist_ok=True)
    (out / "sheet.csv").unlink(missing_ok=True)  # an interrupted run must not leave it over other patients
    numbers = [(person, plane) for person in range(patients) for plane in range(planes)]
    rows = run_all(partial(_write_plane, out, scanner, seed, difficulty), numbers, "Simulating boluses")
    write_table(out / "sheet.csv", _COLUMNS, rows)
    (out / "site.toml").write_text(site_file(scanner), encoding="utf-8")


def site_file(scanner: DceScanner) -> str:
    """Return a site file for this scanner. [dce] is its last table, so that `model` can be appended."""
    settings = scanner.settings(device="Contrast").model_dump(mode="json", exclude_none=True)
    return tomli_w.dumps({"scanner": "phantom", "simulated": True, "dce": settings})


def _place(random: np.random.Generator) -> tuple[float, float]:
    """Draw a position in the gland that has room for a region inside the fan."""
    while True:
        offset = random.uniform(-0.8, 0.8, 2)
        x_mm, y_mm = (GLAND_CENTRE_MM + offset * GLAND_RADII_MM).round(1)
        if np.hypot(*offset) < 0.8 and in_fan(x_mm, y_mm, REGION_RADIUS_MM + 1):
            return float(x_mm), float(y_mm)


def _write_plane(
    out: Path, scanner: DceScanner, seed: int, difficulty: float, numbers: tuple[int, int]
) -> dict[str, object]:
    bolus = Bolus(plan_patient(seed, *numbers, difficulty), scanner)
    patient = f"P{numbers[0] + 1:03}"
    cine, mask = f"{patient}-{numbers[1] + 1}.npz", f"{patient}-{numbers[1] + 1}-mask.png"
    times = np.arange(round(SECONDS * scanner.rate_hz)) / scanner.rate_hz
    frame_type = np.dtype((np.uint8, bolus.frame(0).shape))
    np.savez(
        out / cine, frames=np.fromiter(map(bolus.frame, times.tolist()), frame_type, len(times)), times=times
    )
    Image.fromarray(drawn_mask(bolus)).save(out / mask)
    return {"patient": patient, "file": cine, "mask": mask, "gleason": bolus.patient.lesions[0].gleason}
