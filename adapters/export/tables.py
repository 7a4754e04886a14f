"""The record of findings as the three tables that `analyze --out` writes."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from sonograde.adapters.sheets.table import write_table
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.streamer.findings import latest_bolus, uncored
from sonograde.streamer.results import Core, Findings, Grade, Perfusion, PlacedTarget, as_fields

Row = dict[str, object]

TABLES = ("targets.csv", "cores.csv", "boluses.csv")
FIRST_COLUMNS = ("case", "target", "x_mm", "y_mm", "z_mm", "mri", "cores")
"""Every table begins with these, by which an earlier run's is told from a user's own file."""
_WITH_INTERVALS = ("mu", "kappa", "pt")
_RF = (
    *("time", "status", "reason", "grade", "score", "aggressive_score", "combined_grade"),
    *("flags", "model", "simulated"),
)
_CONTRAST = tuple(
    f"dce_{name}"
    for name in (
        "time",
        "status",
        "reason",
        "final",
        "score",
        "confidence",
        "model",
        "simulated",
        *PARAMETERS,
        "r2",
    )
)
_MORE_CONTRAST = (
    *("dce_bolus", "dce_flags"),
    *(f"dce_{name}_{end}" for name in _WITH_INTERVALS for end in ("low", "high")),
)
_CORE = ("number", "core", "label", "core_time", "firing_seen", "motion_mm", "snr_db")
_COLUMNS = (*FIRST_COLUMNS, *_RF, *_CONTRAST, "target_id", *_CORE, *_MORE_CONTRAST)
_BOLUS_COLUMNS = (*FIRST_COLUMNS, "target_id", *_MORE_CONTRAST[:1], *_CONTRAST, *_MORE_CONTRAST[1:])


def write_tables(folder: Path, cases: Iterable[Findings]) -> None:
    cores: list[Row] = []
    targets: list[Row] = []
    boluses: list[Row] = []
    for findings in cases:
        own = [_core_row(findings, core) for core in findings.cores]
        cores += own
        targets += [*own, *_uncored_rows(findings)]
        boluses += [
            _place(findings, found.target) | _contrast(reading)
            for found in findings.targets
            for reading in found.perfusions
            if reading.final or reading.parameters
        ]
    write_table(folder / "targets.csv", _COLUMNS, targets)
    if cores:
        write_table(folder / "cores.csv", _COLUMNS, cores)
    if boluses:
        write_table(folder / "boluses.csv", _BOLUS_COLUMNS, boluses)


def _core_row(findings: Findings, core: Core) -> Row:
    return (
        _place(findings, core.target)
        | _rf(core.hold)
        | _contrast(core.perfusion)
        | {"status": core.status, "reason": core.reason, "label": core.label}
        | {
            "number": core.number,
            "core": core.target_core,
            "core_time": core.time,
            "firing_seen": core.firing_seen,
        }
    )


def _uncored_rows(findings: Findings) -> Iterator[Row]:
    for found in uncored(findings):
        yield _place(findings, found.target) | _rf(found.grade) | _contrast(latest_bolus(found))


def _place(findings: Findings, target: PlacedTarget) -> Row:
    cores = sum(core.target.id == target.id for core in findings.cores)
    row: Row = {"case": findings.case, "target": target.name, "target_id": target.id, "mri": target.mri}
    return (
        row | {"cores": cores} | dict(zip(("x_mm", "y_mm", "z_mm"), target.position_mm or (), strict=False))
    )


def _rf(grade: Grade | None) -> Row:
    if grade is None:
        return {}
    fields = as_fields(grade) | {"flags": " ".join(grade.flags or ())}
    return {name: fields.get(name) for name in (*_RF, "motion_mm", "snr_db")}


def _contrast(reading: Perfusion | None) -> Row:
    if reading is None:
        return {}
    fields = as_fields(reading) | dict(reading.parameters or {})
    fields |= {"bolus": reading.bolus and reading.bolus.number, "flags": " ".join(reading.flags or ())}
    for name, (low, high) in (reading.intervals or {}).items():
        fields |= {f"{name}_low": low, f"{name}_high": high}
    return {f"dce_{name}": value for name, value in fields.items()}
