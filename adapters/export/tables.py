"""The record of findings as the three tables that `analyze --out` writes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from sonograde.adapters.export.record import SpatialRecord, centre_of
from sonograde.adapters.sheets.table import OutputTable, write_table
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.streamer.findings import latest_bolus, uncored
from sonograde.streamer.results import Core, Findings, PlacedTarget, Reading, Row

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
_CENTRE = ("core_x_mm", "core_y_mm", "core_z_mm")
_DIRECTION = ("direction_x", "direction_y", "direction_z")
_PLACE = (*_CENTRE, *_DIRECTION, "sextant", "hold", "dce_hold")
_RISK = ("risk", "risk_sources", "risk_model")
_COLUMNS = (*FIRST_COLUMNS, *_RF, *_CONTRAST, "target_id", *_CORE, *_MORE_CONTRAST, *_PLACE, *_RISK)
_BOLUS_COLUMNS = (
    *FIRST_COLUMNS,
    "target_id",
    *_MORE_CONTRAST[:1],
    *_CONTRAST,
    *_MORE_CONTRAST[1:],
    "dce_hold",
)

HoldName = Callable[[Findings, Reading | None], str | None]
"""Gives the folder under `holds` that has the maps of a case's reading, if one does."""


def without_holds(findings: Findings, reading: Reading | None) -> None:
    """The `HoldName` of tables that are not written beside the holds' maps."""


def write_tables(folder: Path, tables: Mapping[str, OutputTable]) -> None:
    """Write each table that has rows as NAME.csv. targets.csv is always written."""
    for name, table in tables.items():
        if table.rows or name == "targets":
            write_table(folder / f"{name}.csv", table.columns, table.rows)


def findings_tables(
    cases: Iterable[Findings], record: SpatialRecord, hold_name: HoldName
) -> dict[str, OutputTable]:
    """Return the tables by name.

    `cores` has a row for each core, and `targets` one more for each place without a core. `boluses` has a row
    for each bolus at each target.
    """
    columns = dict.fromkeys(_COLUMNS)
    cores: list[Row] = []
    targets: list[Row] = []
    boluses: list[Row] = []
    for findings in cases:
        columns |= dict.fromkeys(_further_columns(findings))
        own = [_core_row(findings, core, record, hold_name) for core in findings.cores]
        cores += own
        targets += [*own, *_uncored_rows(findings, hold_name)]
        boluses += [
            _target_cells(findings, found.target) | reading.row() | {"dce_hold": hold_name(findings, reading)}
            for found in findings.targets
            for reading in found.perfusions
            if reading.final or reading.parameters
        ]
    return {
        "targets": OutputTable(list(columns), targets),
        "cores": OutputTable(list(columns), cores),
        "boluses": OutputTable(_BOLUS_COLUMNS, boluses),
    }


def _core_row(findings: Findings, core: Core, record: SpatialRecord, hold_name: HoldName) -> Row:
    return (
        _target_cells(findings, core.target)
        | _cells(core.hold, core.perfusion, *(core.others or {}).values())
        | {"status": core.status, "reason": core.reason, "label": core.label}
        | {
            "number": core.number,
            "core": core.target_core,
            "core_time": core.time,
            "firing_seen": core.firing_seen,
        }
        | dict(zip(_CENTRE, centre_of(core) or (), strict=False))
        | dict(zip(_DIRECTION, core.direction or (), strict=False))
        | {"sextant": record.sextant(core) if findings.case == record.findings.case else None}
        | {"hold": hold_name(findings, core.hold), "dce_hold": hold_name(findings, core.perfusion)}
    )


def _uncored_rows(findings: Findings, hold_name: HoldName) -> Iterator[Row]:
    for found in uncored(findings):
        readings = found.grade, latest_bolus(found), *(found.others or {}).values()
        holds = {
            "hold": hold_name(findings, found.grade),
            "dce_hold": hold_name(findings, latest_bolus(found)),
        }
        yield _target_cells(findings, found.target) | _cells(*readings) | holds


def _target_cells(findings: Findings, target: PlacedTarget) -> Row:
    """Return the cells that say which target a row is about."""
    cores = sum(core.target.id == target.id for core in findings.cores)
    row: Row = {"case": findings.case, "target": target.name, "target_id": target.id, "mri": target.mri}
    return (
        row | {"cores": cores} | dict(zip(("x_mm", "y_mm", "z_mm"), target.position_mm or (), strict=False))
    )


def _cells(*readings: Reading | None) -> Row:
    """Return the cells of a target's readings, which share one row."""
    return {name: value for reading in readings if reading for name, value in reading.row().items()}


def _further_columns(findings: Findings) -> Iterator[str]:
    """Yield the columns of any method besides RF and contrast, which come after the fixed ones."""
    for others in [*(core.others for core in findings.cores), *(found.others for found in findings.targets)]:
        yield from _cells(*(others or {}).values())
