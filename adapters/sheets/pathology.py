"""Reads pathology sheets. An RF sheet has a row for each core; a contrast sheet, for each plane or core.

All bad rows are reported in one message, so that the user can mend them in one pass.
"""

import logging
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from sonograde.adapters.sheets.cells import Cells, Locator, Root, choice, number, ordinal
from sonograde.adapters.sheets.table import Table, read_table
from sonograde.models.errors import InputError
from sonograde.models.pathology import PENDING, Pathology, parse_pathology
from sonograde.streamer.events import Mri

log = logging.getLogger(__name__)

Split = Literal["train", "test"]

_COLUMN_SYNONYMS = {
    "patient_id": "patient",
    "filename": "file",
    "file_name": "file",
    "gleason_score": "gleason",
    "site_file": "site",
    "needle_angle": "needle_angle_deg",
    "needle_angle_degrees": "needle_angle_deg",
    "dynamic_range": "dynamic_range_db",
    "pixel_spacing_mm": "spacing_mm",
}
_AMBIGUOUS_HEADINGS = {"gleason": r"needle_?angle", "mask": r"(pixel_)?spacing|dynamic_?range"}
"""Headings that resemble a column of ours but lack its unit, by the sheet's label column.

They are refused, because the site's value would silently be used if they were ignored.
"""
_COLUMNS = {
    "patient", "file", "gleason", "split", "site", "target", "core", "x_mm", "y_mm", "mri", "size_mm", "zone",
    "needle_angle_deg", "mask", "dynamic_range_db", "spacing_mm", "bolus", "involvement", "cancer_mm",
    "contrast_file",
}  # fmt: skip
_SPLITS: dict[str, Split] = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_PI_RADS: dict[int, Mri] = {1: "low", 2: "low", 3: "intermediate", 4: "high", 5: "high"}
_MRI_LEVELS: dict[str, Mri] = {level: level for level in _PI_RADS.values()} | {
    form.format(score): level for score, level in _PI_RADS.items() for form in ("pirads{}", "{}", "{}.0")
}
NO_PATHOLOGY = "no_pathology"
"""The status, in scores.csv, of a row whose pathology is not known."""
KEY_COLUMNS = ("patient", "file", "target", "core")
"""The columns that say which row of the sheet a row of an output table belongs to."""
_ZONES = {"pz": "peripheral", "cz": "central", "tz": "transition"}


@dataclass(frozen=True, kw_only=True)
class Row:
    """The columns that RF and contrast sheets have in common."""

    line: int
    """The number that a spreadsheet shows beside the row."""
    patient: str
    """One name for all names that differ only in case or spacing, or that share a hold or a bolus."""
    patient_as_written: str
    file: str
    """The scan's path as the sheet writes it. `path` is where it was found."""
    path: Path
    site: Path | None = None
    split: Split | None = None
    cells: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Every cell of the row as it was written, by its column's heading."""

    @property
    def scan(self) -> Hashable:
        """A key that is equal for rows that are measured in the same frames."""
        raise NotImplementedError

    @property
    def tissue(self) -> Hashable:
        """A key that tells apart the rows of one scan."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class CoreRow(Row):
    """A biopsy core in an RF sheet."""

    pathology: Pathology
    """It may not be `known`, and the core is then neither trained on nor judged."""
    target: str | None = None
    position_mm: tuple[float, float] | None = None
    core: int | None = None
    """The number of the core among those of its target, from 1."""
    mri: Mri | None = None
    size_mm: float | None = None
    involvement: float | None = None
    """The share of the core that is cancer, in per cent."""
    cancer_mm: float | None = None
    zone: str | None = None
    needle_angle_deg: float | None = None
    contrast_path: Path | None = None
    """For the risk model: the file that holds the core's bolus, if that is not `path`."""
    bolus: int | None = None

    @property
    def scan(self) -> Hashable:
        return self.path, self.target and self.target.casefold()

    @property
    def tissue(self) -> Hashable:
        return self.core or 1, self.position_mm, self.needle_angle_deg


@dataclass(frozen=True, kw_only=True)
class PlaneRow(Row):
    """A contrast plane with its mask or, without a mask, one core in it."""

    mask: Path | None = None
    pathology: Pathology | None = None
    target: str | None = None
    position_mm: tuple[float, float] | None = None
    core: int | None = None
    dynamic_range_db: float | None = None
    spacing_mm: float | None = None
    bolus: int | None = None
    """The number of the bolus in its case, from 1."""

    @property
    def scan(self) -> Hashable:
        return self.path, self.bolus or 1

    @property
    def tissue(self) -> Hashable:
        return self.mask or (self.target and self.target.casefold(), self.core or 1, self.position_mm)


AnyRow = TypeVar("AnyRow", bound=Row)


def read_cores(path: Path, roots: Sequence[Root] = (), *, labelled: bool = True) -> list[CoreRow]:
    """Read an RF sheet. `roots` say where folders that the sheet names have moved to.

    Unless it is `labelled`, the sheet needs no `gleason` column.
    """
    return _read(path, roots, CoreRow, "gleason", labelled, _core_fields)


def read_planes(path: Path, roots: Sequence[Root] = (), *, labelled: bool = True) -> list[PlaneRow]:
    """Read a contrast sheet. `roots` say where folders that the sheet names have moved to.

    Unless it is `labelled`, a row needs neither a mask nor a core, and then stands for its whole plane.
    """
    return _read(path, roots, PlaneRow, "mask", labelled, partial(_plane_fields, labelled=labelled))


def carried_columns(columns: Iterable[str], headings: Iterable[str]) -> dict[str, str]:
    """Name the sheet's columns in an output table that has `columns` of its own, by their headings.

    A column keeps its heading, with `sheet_` before it if the table has one of that name. Those of
    `KEY_COLUMNS` that the table has are not repeated.
    """
    own = set(columns)
    taken, names = {name.casefold() for name in own}, {}
    for heading in headings:
        if _column(heading) not in own.intersection(KEY_COLUMNS):
            name = heading
            while name.casefold() in taken:
                name = f"sheet_{name}"
            taken.add(name.casefold())
            names[heading] = name
    return names


def with_sheet_columns(
    columns: Sequence[str], table: Iterable[Mapping[str, object]], rows: Sequence[Row]
) -> tuple[list[str], list[dict[str, object]]]:
    """Append the sheet's columns to a table that has one row for each of `rows`. Returns columns and rows."""
    names = carried_columns(columns, rows[0].cells if rows else ())
    return [*columns, *names.values()], [
        {**own, **{name: row.cells[heading] for heading, name in names.items()}}
        for own, row in zip(table, rows, strict=True)
    ]


def _place_fields(cells: Cells, needs: str) -> dict[str, Any]:
    """Read where a core was taken. `needs` begins the list of alternatives in the message."""
    position = None
    if cells.given("x_mm") or cells.given("y_mm"):
        position = tuple(cells.required(axis, number(-500, 500, "mm")) for axis in ("x_mm", "y_mm"))
    elif not cells.text("target"):
        cells.problems.append(f"needs {needs} a `target` in a recording, or `x_mm` and `y_mm`")
    return {
        "target": cells.text("target") or None,
        "position_mm": position,
        "core": cells.optional("core", ordinal),
    }


def _core_fields(cells: Cells, locate: Locator) -> dict[str, Any]:
    place = _place_fields(cells, "either")
    pathology = cells.optional("gleason", parse_pathology) or PENDING
    amounts = {
        "involvement": cells.optional("involvement", _per_cent),
        "cancer_mm": cells.optional("cancer_mm", lambda text: number(0, 50, "mm")(text.lstrip("<≤ "))),
    }
    for column, amount in amounts.items():
        if pathology.known and amount is not None and (amount > 0) != pathology.cancer:
            cells.problems.append(
                f"has `{column}` {amount:g}, which contradicts its pathology, {pathology.label}"
            )
    return {
        "pathology": pathology,
        **place,
        "mri": cells.optional("mri", parse_mri),
        "size_mm": cells.optional("size_mm", number(0, 500, "mm")),
        **amounts,
        "zone": cells.optional("zone", _zone),
        "needle_angle_deg": cells.optional("needle_angle_deg", number(-180, 180, "deg", "°")),
        "contrast_path": cells.optional("contrast_file", locate),
        "bolus": cells.optional("bolus", ordinal),
    }


def _plane_fields(cells: Cells, locate: Locator, labelled: bool) -> dict[str, Any]:
    pathology = cells.optional("gleason", parse_pathology)
    label: dict[str, Any] = {"pathology": pathology}
    if cells.text("mask"):
        label["mask"] = cells.required("mask", locate)
    elif labelled or cells.text("target") or cells.given("x_mm") or cells.given("y_mm"):
        label = _place_fields(cells, "a `mask`, or") | {"pathology": pathology or PENDING}
    return {
        **label,
        "dynamic_range_db": cells.optional("dynamic_range_db", number(5, 150, "db")),
        "spacing_mm": cells.optional("spacing_mm", number(0.005, 2, "mm")),
        "bolus": cells.optional("bolus", ordinal),
    }


def parse_mri(text: str) -> Mri:
    """Parse an MRI level. A number is a PI-RADS category."""
    try:
        return choice(_MRI_LEVELS)(text)
    except InputError as error:
        raise InputError(f"{error}, or a PI-RADS category from 1 to 5") from error


def _per_cent(text: str) -> float:
    """Parse a percentage. Pathologists write the smallest amounts as “<5%”."""
    share = number(0, 100, "%")(text.lstrip("<≤ "))
    if 0 < share < 1 and "%" not in text:
        raise InputError(
            f"“{text}” could be a fraction, as a spreadsheet stores a cell in the percentage format. "
            f"Write {100 * share:g} in a plain cell, or {share:g}% if that is meant"
        )
    return share


def _normalised(text: str) -> str:
    """Normalise text for comparison: one Unicode form, lower case and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _zone(text: str) -> str:
    name = _normalised(text).rstrip(".").removesuffix(" zone")
    return _ZONES.get(name, name)


def _column(heading: str) -> str:
    """The name of the column that a heading stands for."""
    name = re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")
    return _COLUMN_SYNONYMS.get(name, name)


def _read(
    path: Path,
    roots: Sequence[Root],
    kind: Callable[..., AnyRow],
    label_column: str,
    labelled: bool,
    own_fields: Callable[[Cells, Locator], dict[str, Any]],
) -> list[AnyRow]:
    locate = Locator(path.parent, roots)
    spellings: dict[str, str] = {}
    rows, problems = [], []
    table = _table(path, label_column, labelled)
    headings = _headings(table)
    for cells in _cells(table):
        written = dict(enumerate(table.rows[cells.line]))
        patient = cells.required("patient", str) or ""
        fields = {
            "patient": spellings.setdefault(_normalised(patient).replace(" ", ""), patient),
            "patient_as_written": patient,
            "path": cells.required("file", locate),
            "site": cells.optional("site", locate),
            "split": cells.optional("split", choice(_SPLITS)),
            "cells": {heading: written.get(at, "") for heading, at in headings.items()},
            **own_fields(cells, locate),
        }
        problems += [(cells.line, problem) for problem in cells.problems]
        if not cells.problems:
            rows.append(kind(line=cells.line, file=cells.text("file"), **fields))
    joined = _join_patients(rows)
    problems += [*_repeats(rows), *_split_problems(joined)]
    if problems:
        count = len({line for line, _ in problems})
        listed = "".join(f"\n  row {line}: {_printable(problem)}." for line, problem in sorted(problems))
        raise InputError(f"{path} has {count} bad row{'s' * (count > 1)}:{listed}")
    _warn_of_shared_files(rows)
    return joined


def _table(path: Path, label_column: str, labelled: bool) -> Table:
    """Read the sheet and check its header."""
    required = ("patient", "file", label_column) if labelled else ("patient", "file")
    or_cores = " (or gleason, for cores)" if "mask" in required else ""
    needs = f"It needs the columns {', '.join(required)}{or_cores}, parted by commas, semicolons or tabs."
    table = read_table(path, lambda row: len(_COLUMNS.intersection(map(_column, row))) > 1)
    if table is None:
        raise InputError(f"{path} has no header row. {needs}")
    columns = [_column(heading) for heading in table.header]
    given = {*columns, label_column} if "gleason" in columns else set(columns)
    if missing := [name for name in required if name not in given]:
        raise InputError(f"{path} has no `{'` or `'.join(missing)}` column. {needs}")
    if doubled := sorted(name for name in _COLUMNS if columns.count(name) > 1):
        raise InputError(f"{path} has more than one `{doubled[0]}` column. Rename or delete the others.")
    for heading, name in zip(table.header, columns, strict=True):
        if name not in _COLUMNS and re.match(_AMBIGUOUS_HEADINGS[label_column], name):
            raise InputError(
                f"{path} has a column “{_printable(heading)}”, whose unit is not clear. Call it "
                "`spacing_mm`, `dynamic_range_db` or `needle_angle_deg`, or else something unlike those."
            )
    if not table.rows:
        raise InputError(f"{path} has no rows under its header.")
    return table


def _headings(table: Table) -> dict[str, int]:
    """Give each column a heading of its own, with its position. An empty one without a heading has none."""
    headings: dict[str, int] = {}
    for at, heading in enumerate(table.header):
        if heading or any(any(row[at : at + 1]) for row in table.rows.values()):
            name = heading or f"column {at + 1}"
            while name in headings:
                name = f"{name} (column {at + 1})"
            headings[name] = at
    return headings


def _cells(table: Table) -> Iterator[Cells]:
    columns = [_column(heading) for heading in table.header]
    for line, row in table.rows.items():
        cells = Cells(line, dict(zip(columns, row, strict=False)))
        if any(row[len(table.header) :]):
            cells.problems.append("has more cells than the header. Put quotes around a cell with a comma")
        yield cells


def _repeats(rows: Sequence[Row]) -> Iterator[tuple[int, str]]:
    """The line and the message for each row that describes the same tissue as an earlier one."""
    first: dict[Hashable, int] = {}
    for row in rows:
        if (line := first.setdefault((row.patient, row.scan, row.tissue), row.line)) != row.line:
            other_fix = (
                ", or number the target's cores in `core`"
                if getattr(row, "target", None) or isinstance(row, CoreRow)
                else ""
            )
            yield row.line, f"repeats row {line}. Delete one{other_fix}"


def _join_patients(rows: Sequence[AnyRow]) -> list[AnyRow]:
    """Give patients who share a scan one name, or a model could be scored on its training frames."""
    first: dict[Hashable, str] = {}
    same_as: dict[str, str] = {}

    def person(name: str) -> str:
        while name in same_as:
            name = same_as[name]
        return name

    for row in rows:
        earlier, own = person(first.setdefault(row.scan, row.patient)), person(row.patient)
        if own != earlier:
            same_as[own] = earlier
    return [replace(row, patient=person(row.patient)) for row in rows]


def _split_problems(rows: Sequence[Row]) -> Iterator[tuple[int, str]]:
    """The line and the message for each row that lacks a `split` or puts a patient on both sides."""
    if not any(row.split for row in rows):
        return
    first: dict[str, Row] = {}
    for row in rows:
        if row.split is None:
            yield row.line, "`split` is empty. Write train or test in every row, or in none"
        elif (other := first.setdefault(row.patient, row)).split != row.split:
            yield (
                row.line,
                f"`split` puts patient “{row.patient_as_written}” in {row.split}, but row {other.line} does "
                "not. Keep each patient, and all who share a file, on one side",
            )


def _warn_of_shared_files(rows: Sequence[Row]) -> None:
    """Warn of a file with two patients, as a recording has when nobody marked the new case."""
    first: dict[Path, Row] = {}
    if shared := [row for row in rows if first.setdefault(row.path, row).patient != row.patient]:
        log.warning(
            "Rows %d and %d give one file to two patients (%d such rows). Check them. They count as one "
            "patient unless they name different targets or boluses in it.",
            first[shared[0].path].line,
            shared[0].line,
            len(shared),
        )


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
