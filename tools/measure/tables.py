"""Measures a sheet's rows in parallel, and writes the two tables of `sonograde measure`.

`rows.csv` has a row for each of the sheet's. The other table has one for each ROI or pixel, and can be far
larger than memory. So a worker returns that table's lines as text, which goes to the disk at once, and only
each row's summary is kept.
"""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sonograde.adapters.export.staging import staged
from sonograde.adapters.sheets.pathology import (
    KEY_COLUMNS,
    CoreRow,
    PlaneRow,
    carried_columns,
    with_sheet_columns,
)
from sonograde.adapters.sheets.table import table_lines, write_table
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder
from sonograde.tools.training.extraction import ExtractionFailure, ExtractionJob, attempt
from sonograde.tools.training.outputs import key_cells
from sonograde.tools.training.workers import as_finished

ROWS = "rows.csv"
FIRST_COLUMNS = ("row", *KEY_COLUMNS)
"""Both tables begin with these. `row` is the number that a spreadsheet shows beside the sheet's row."""

SheetRow = CoreRow | PlaneRow


@dataclass(frozen=True, eq=False)
class MeasuredRow:
    """What was measured for one row of the sheet."""

    summary: Mapping[str, object]
    """Its cells in rows.csv, with a `status` among them."""
    details: Mapping[str, Array] = field(default_factory=dict)
    """Its ROIs or pixels, as one (N,) array for each column that has values."""


@dataclass(frozen=True)
class FileTask:
    """The rows of the sheet that one pass through a file measures."""

    job: ExtractionJob
    rows: Sequence[SheetRow]


@dataclass(frozen=True)
class Measurer:
    """How one method's rows are measured."""

    columns: Sequence[str]
    """The columns of rows.csv, after `FIRST_COLUMNS`."""
    detail_file: str
    detail_columns: Sequence[str]
    measure: Callable[[ExtractionJob, ModelFolder | None], list[MeasuredRow]]
    """Gives a result for each row of a task, from its job. It runs in a worker, so it must be importable."""


def check_folder(folder: Path, measurer: Measurer) -> None:
    """Refuse, before any long work, a folder in which a table of the user's own would be replaced."""
    start = ",".join(FIRST_COLUMNS).encode()
    for table in (folder / ROWS, folder / measurer.detail_file):
        if table.is_file():
            with table.open("rb") as file:
                if file.read(len(start)) != start:
                    raise InputError(
                        f"{table} is not as `measure` writes it, and would be replaced. Name another --out."
                    )


def write_measurements(
    folder: Path, measurer: Measurer, tasks: Sequence[FileTask], model: ModelFolder | None
) -> dict[int, Mapping[str, object]]:
    """Measure the tasks and write both tables, in the sheet's order. Returns the summaries by `row`."""
    rows = sorted((row for task in tasks for row in task.rows), key=lambda row: row.line)
    own_columns = [*FIRST_COLUMNS, *measurer.detail_columns]
    carried = carried_columns(own_columns, rows[0].cells)
    work = partial(_measure_file, measurer, model, carried)
    summaries: dict[int, Mapping[str, object]] = {}
    spans: dict[int, tuple[int, int]] = {}  # where each row's lines start in `unordered`, and their length
    with staged(folder, private=True) as staging, tempfile.TemporaryFile(dir=staging) as unordered:
        for position, outcomes in as_finished(work, tasks, "Measuring"):
            for row, (summary, lines) in zip(tasks[position].rows, outcomes, strict=True):
                summaries[row.line] = summary
                spans[row.line] = unordered.tell(), unordered.write(lines)

        write_table(staging / measurer.detail_file, [*own_columns, *carried.values()], [])
        with (staging / measurer.detail_file).open("ab") as table:
            for start, length in (spans[row.line] for row in rows):
                unordered.seek(start)
                table.write(unordered.read(length))
        own = (_keys(row) | dict(summaries[row.line]) for row in rows)
        write_table(staging / ROWS, *with_sheet_columns([*FIRST_COLUMNS, *measurer.columns], own, rows))
        unordered.close()  # on Windows it has a name, and would be moved into the folder
    return summaries


def _measure_file(
    measurer: Measurer, model: ModelFolder | None, carried: Mapping[str, str], task: FileTask
) -> list[tuple[Mapping[str, object], bytes]]:
    """Return each row's summary, and the lines of its ROIs or pixels."""
    measured = attempt(lambda job: measurer.measure(job, model), task.job)
    if isinstance(measured, ExtractionFailure):
        return [({"status": "unreadable", "reason": measured.reason}, b"")] * len(task.rows)
    outcomes = []
    for row, each in zip(task.rows, measured, strict=True):
        columns = [
            *_keys(row).values(),
            *(each.details.get(name) for name in measurer.detail_columns),
            *(row.cells[heading] for heading in carried),
        ]
        outcomes.append((each.summary, table_lines(columns).encode() if each.details else b""))
    return outcomes


def _keys(row: SheetRow) -> dict[str, object]:
    return {"row": row.line, **key_cells(row)}
