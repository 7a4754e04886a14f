"""Pathology sheets: a core a row for RF, a plane a row for contrast. All bad rows are reported at once."""

import logging
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from sonograde.adapters.sheet_cells import Cells, Locator, choice, number, ordinal
from sonograde.adapters.table import Table, read_table
from sonograde.models.errors import InputError
from sonograde.models.pathology import Pathology, parse_pathology
from sonograde.streamer.events import Mri

log = logging.getLogger(__name__)

Split = Literal["train", "test"]

_OTHER_NAMES = {
    "patient_id": "patient",
    "filename": "file",
    "file_name": "file",
    "gleason_score": "gleason",
    "needle_angle": "needle_angle_deg",
}
_COLUMNS = {
    "patient", "file", "gleason", "split", "site", "target", "core", "x_mm", "y_mm", "mri", "size_mm", "zone",
    "needle_angle_deg", "mask", "dynamic_range_db", "spacing_mm", "bolus",
}  # fmt: skip
_SPLITS: dict[str, Split] = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_MRI_LEVELS: dict[str, Mri] = {
    "low": "low",
    "intermediate": "intermediate",
    "high": "high",
    "pirads1": "low",
    "pirads2": "low",
    "pirads3": "intermediate",
    "pirads4": "high",
    "pirads5": "high",
}
_ZONES = {"pz": "peripheral", "cz": "central", "tz": "transition"}


@dataclass(frozen=True, kw_only=True)
class Row:
    line: int
    """The number that a spreadsheet shows beside it."""
    patient: str
    """Names that differ only in case or spacing are one patient, spelled as in the first such row."""
    file: str
    """As written."""
    path: Path
    site: Path | None = None
    split: Split | None = None


@dataclass(frozen=True, kw_only=True)
class Core(Row):
    pathology: Pathology
    target: str | None = None
    position_mm: tuple[float, float] | None = None
    core: int | None = None
    """Which of the target's cores, from 1."""
    mri: Mri | None = None
    size_mm: float | None = None
    zone: str | None = None
    needle_angle_deg: float | None = None


@dataclass(frozen=True, kw_only=True)
class Plane(Row):
    mask: Path
    pathology: Pathology | None = None
    dynamic_range_db: float | None = None
    spacing_mm: float | None = None
    bolus: int | None = None
    """Which of the file's boluses, from 1."""


AnyRow = TypeVar("AnyRow", bound=Row)


def read_cores(path: Path) -> list[Core]:
    return _read(path, Core, "gleason", _core_fields, ("target", "core", "position_mm", "needle_angle_deg"))


def read_planes(path: Path) -> list[Plane]:
    return _read(path, Plane, "mask", _plane_fields, ("mask", "bolus"))


def _core_fields(cells: Cells, locate: Locator) -> dict[str, Any]:
    position = None
    if cells.given("x_mm") or cells.given("y_mm"):
        position = tuple(cells.required(axis, number(-500, 500, "mm")) for axis in ("x_mm", "y_mm"))
    elif not cells.text("target"):
        cells.problems.append("needs either a `target` in a recording, or `x_mm` and `y_mm`")
    return {
        "pathology": cells.required("gleason", parse_pathology),
        "target": cells.text("target") or None,
        "position_mm": position,
        "core": cells.optional("core", ordinal),
        "mri": cells.optional("mri", choice(_MRI_LEVELS)),
        "size_mm": cells.optional("size_mm", number(0, 500, "mm")),
        "zone": cells.optional("zone", _zone),
        "needle_angle_deg": cells.optional("needle_angle_deg", number(-180, 180, "deg", "°")),
    }


def _plane_fields(cells: Cells, locate: Locator) -> dict[str, Any]:
    return {
        "mask": cells.required("mask", locate),
        "pathology": cells.optional("gleason", parse_pathology),
        "dynamic_range_db": cells.optional("dynamic_range_db", number(5, 150, "db")),
        "spacing_mm": cells.optional("spacing_mm", number(0.005, 2, "mm")),
        "bolus": cells.optional("bolus", ordinal),
    }


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _zone(text: str) -> str:
    name = _plain(text).rstrip(".").removesuffix(" zone")
    return _ZONES.get(name, name)


def _column(heading: str) -> str:
    name = re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")
    return _OTHER_NAMES.get(name, name)


def _read(
    path: Path,
    kind: Callable[..., AnyRow],
    label_column: str,
    own_fields: Callable[[Cells, Locator], dict[str, Any]],
    identity: tuple[str, ...],
) -> list[AnyRow]:
    """`identity` names the fields that tell apart the rows of one patient and file."""
    locate = Locator(path.parent)
    spellings: dict[str, str] = {}
    rows, problems = [], []
    for cells in _cells(_table(path, ("patient", "file", label_column))):
        patient = cells.required("patient", str) or ""
        fields = {
            "patient": spellings.setdefault(_plain(patient).replace(" ", ""), patient),
            "path": cells.required("file", locate),
            "site": cells.optional("site", locate),
            "split": cells.optional("split", choice(_SPLITS)),
            **own_fields(cells, locate),
        }
        problems += [(cells.line, problem) for problem in cells.problems]
        if not cells.problems:
            rows.append(kind(line=cells.line, file=cells.text("file"), **fields))
    problems += [*_repeats(rows, identity), *_split_problems(rows)]
    if problems:
        count = len({line for line, _ in problems})
        listed = "".join(f"\n  row {line}: {_printable(problem)}." for line, problem in sorted(problems))
        raise InputError(f"{path} has {count} bad row{'s' * (count > 1)}:{listed}")
    _warn_of_shared_files(rows)
    return rows


def _table(path: Path, required: tuple[str, ...]) -> Table:
    needs = f"It needs the columns {', '.join(required)}, parted by commas, semicolons or tabs."
    table = read_table(path, lambda row: len(_COLUMNS.intersection(map(_column, row))) > 1)
    if table is None:
        raise InputError(f"{path} has no header row. {needs}")
    columns = [_column(heading) for heading in table.header]
    if missing := [name for name in required if name not in columns]:
        raise InputError(f"{path} has no `{'` or `'.join(missing)}` column. {needs}")
    if doubled := sorted(name for name in _COLUMNS if columns.count(name) > 1):
        raise InputError(f"{path} has more than one `{doubled[0]}` column. Rename or delete the others.")
    if not table.rows:
        raise InputError(f"{path} has no rows under its header.")
    return Table(columns, table.rows)


def _cells(table: Table) -> Iterator[Cells]:
    for line, row in table.rows.items():
        cells = Cells(line, dict(zip(table.header, row, strict=False)))
        if any(row[len(table.header) :]):
            cells.problems.append("has more cells than the header. Put quotes around a cell with a comma")
        yield cells


def _repeats(rows: Sequence[Row], identity: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    first: dict[Hashable, int] = {}
    for row in rows:
        key = (row.patient, row.path, *(getattr(row, name) for name in identity))
        if first.setdefault(key, row.line) != row.line:
            fix = "Delete one, or number the target's cores in `core`" if "core" in identity else "Delete one"
            yield row.line, f"repeats row {first[key]}. {fix}"


def _split_problems(rows: Sequence[Row]) -> Iterator[tuple[int, str]]:
    if not any(row.split for row in rows):
        return
    first: dict[str, Row] = {}
    for row in rows:
        if row.split is None:
            yield row.line, "`split` is empty. Write train or test in every row, or in none"
        elif (other := first.setdefault(row.patient, row)).split != row.split:
            yield (
                row.line,
                f"`split` puts patient “{row.patient}” in {row.split}, but row {other.line} does not. "
                "Keep each patient on one side",
            )


def _warn_of_shared_files(rows: Sequence[Row]) -> None:
    """Not an error: a recording holds two patients when nobody marked the new case."""
    first: dict[Path, Row] = {}
    if shared := [row for row in rows if first.setdefault(row.path, row).patient != row.patient]:
        log.warning(
            "Rows %d and %d give one file to two patients (%d such rows). If they are one person, "
            "accuracy will be overstated.",
            first[shared[0].path].line,
            shared[0].line,
            len(shared),
        )


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
