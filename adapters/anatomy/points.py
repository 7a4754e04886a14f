"""Reads lists of targets: 3D Slicer's `.mrk.json` and `.fcsv`, and CSV or xlsx tables."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sonograde.adapters.anatomy.axes import Axes, to_ras
from sonograde.adapters.links.igtl.commands import split_label, unique_names
from sonograde.adapters.sheets.cells import Cells, number
from sonograde.adapters.sheets.pathology import parse_mri
from sonograde.adapters.sheets.table import decode_text, parse_table
from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError
from sonograde.streamer.events import Mri, Target
from sonograde.streamer.transforms import apply

_FURTHEST_MM = 5000
"""No scanner's table travels this far, so a larger coordinate has another unit."""
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label"
_FCSV_AXES = {"0": "RAS", "1": "LPS", "2": "IJK"}
_NAME_COLUMNS = ("name", "label", "target", "id")
_POSITION_COLUMNS: dict[tuple[str, ...], Axes | None] = {
    ("r", "a", "s"): "RAS",
    ("l", "p", "s"): "LPS",
    ("x", "y", "z"): None,
}
"""The columns that may hold a position, and the axes that their names state."""
_SUMMARY_ROW = re.compile(r"(grand |sub)?(total|sum|mean|average):?", re.IGNORECASE)
_AXES_COLUMNS = ("axes", "coordinatesystem")

_Coordinate = Annotated[float, Field(ge=-_FURTHEST_MM, le=_FURTHEST_MM)]


class _SlicerFields(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _ControlPoint(_SlicerFields):
    label: str = ""
    position: tuple[_Coordinate, _Coordinate, _Coordinate] | tuple[()] | str | None = None
    status: str = Field("defined", alias="positionStatus")


class _Markup(_SlicerFields):
    type: str
    axes: str | None = Field(None, alias="coordinateSystem")
    units: str | Annotated[list[str], Field(min_length=1)] = Field("mm", alias="coordinateUnits")
    points: list[_ControlPoint] = Field([], alias="controlPoints")


class _MarkupsFile(_SlicerFields):
    markups: list[_Markup]


def read_markups(name: str, data: bytes, axes: Axes | None) -> list[Target]:
    """Read the placed points of the point lists in a `.mrk.json` file."""
    try:
        markups = _MarkupsFile.model_validate_json(_text(name, data)).markups
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"][:5]))
        raise InputError(
            f"{name} is not a whole markups file of 3D Slicer ({where or 'its text'}: {problem['msg']:.100})."
        ) from error
    targets = []
    for markup in (each for each in markups if each.type == "Fiducial"):
        if (unit := markup.units if isinstance(markup.units, str) else markup.units[0]) != "mm":
            raise InputError(f"{name} has its positions in “{unit:.20}”. Save it in millimetres.")
        matrix = to_ras(name, markup.axes, axes)
        for point in (each for each in markup.points if each.status == "defined"):
            if not point.position or isinstance(point.position, str):
                raise InputError(f"{name} gives no position for the point “{point.label:.40}”.")
            targets.append(_target(point.label, point.position, matrix))
    return _with_unique_names(targets)


def read_fcsv(name: str, data: bytes, axes: Axes | None) -> list[Target]:
    """Read the placed points of an `.fcsv` file."""
    text = _text(name, data)
    header = {key.lower(): value for key, value in re.findall(r"(?m)^# *(\w+) *= *(.*?)[\s,]*$", text)}
    stated = header.get("coordinatesystem", "")
    matrix = to_ras(name, _FCSV_AXES.get(stated, stated), axes)
    columns = [_column(each) for each in header.get("columns", _FCSV_COLUMNS).split(",")]
    reader, targets = csv.reader(io.StringIO(text, newline=""), strict=True), []
    try:
        for row in reader:
            if not any(map(str.strip, row)) or row[0].startswith("#"):
                continue
            if len(row) <= (columns.index("label") if "label" in columns else 0):
                raise InputError(f"{name}, line {reader.line_num} is cut short. Save the file again.")
            # Slicer writes a point's status after the columns that it names, and 2 means placed.
            if row[len(columns) : len(columns) + 1] not in (["0"], ["1"], ["3"]):
                cells = Cells(reader.line_num, dict(zip(columns, map(str.strip, row), strict=False)))
                targets.append(_row_target(name, cells, "label", ("x", "y", "z"), matrix))
    except csv.Error as error:
        raise InputError(f"{name}, line {reader.line_num}: {error}. Check its quotes.") from error
    return _with_unique_names(targets)


def read_target_table(name: str, data: bytes, axes: Axes | None) -> list[Target]:
    """Read a table whose rows have a name and a position, and perhaps `mri`, `axes` and a needle angle."""
    table = parse_table(Path(name), data, lambda row: bool(_position_columns(map(_column, row))))
    columns = [_column(each) for each in table.header] if table else []
    name_column = next((each for each in _NAME_COLUMNS if each in columns), None)
    if not (table and name_column):
        raise InputError(
            f"{name} needs a header with `name` and one of `r,a,s`, `l,p,s` or `x,y,z`, in millimetres."
        )
    position_columns, targets = _position_columns(columns), []
    if twice := [each for each in (name_column, *position_columns, "mri") if columns.count(each) > 1]:
        raise InputError(f"{name} has two columns named `{twice[0]}`. Delete one.")
    for line, row in table.rows.items():
        if any(row[len(columns) :]):
            raise InputError(f"{name}, row {line} has more cells than the header. Check its commas.")
        cells = Cells(line, dict(zip(columns, row, strict=False)))
        if _SUMMARY_ROW.fullmatch(cells.text(name_column)):
            raise InputError(f"{name}, row {line} sums up other rows, and is no target. Delete it.")
        if cells.text("defined") == "0":  # Slicer's own tables list the points that are not yet placed
            continue
        in_cells = [text for column in _AXES_COLUMNS if (text := cells.text(column))]
        stated = _POSITION_COLUMNS[position_columns] or (in_cells[0] if in_cells else None)
        targets.append(_row_target(name, cells, name_column, position_columns, to_ras(name, stated, axes)))
    return _with_unique_names(targets)


def _text(name: str, data: bytes) -> str:
    if (text := decode_text(data)) is None:
        raise InputError(f"{name} is not text. Save it again from 3D Slicer.")
    return text


def _column(heading: str) -> str:
    """Return a heading without its case, its punctuation and the unit, so that `X (mm)` is `x`."""
    return re.sub(r"[\W_]", "", heading.casefold()).removesuffix("mm")


def _position_columns(columns: Iterable[str]) -> tuple[str, ...]:
    present = set(columns)
    return next((each for each in _POSITION_COLUMNS if present.issuperset(each)), ())


def _row_target(
    name: str, cells: Cells, name_column: str, position_columns: Sequence[str], matrix: Floats
) -> Target:
    position = [cells.required(each, _coordinate) or 0.0 for each in position_columns]
    mri = cells.optional("mri", parse_mri)
    angle_deg = cells.optional("needleangledeg", number(-180, 180, "degrees", "deg", "°"))
    if cells.problems:
        raise InputError(f"{name}, row {cells.line}: {cells.problems[0]}.")
    target = _target(cells.text(name_column), position, matrix)
    return replace(target, mri=mri or target.mri, needle_angle_deg=angle_deg)


_coordinate = number(-_FURTHEST_MM, _FURTHEST_MM, "mm")


def split_mri(label: str) -> tuple[str, Mri | None]:
    """Return the name in a label such as `T1 MRI high`, and its MRI level if it ends in one.

    Any run of spaces, line breaks or control characters becomes one plain space, so the name can be typed.
    """
    name, level = split_label(re.sub(r"[\s\x00-\x1f]+", " ", label).strip())
    return name, parse_mri(level) if level else None


def _target(label: str, position_mm: Sequence[float], matrix: Floats) -> Target:
    (name, mri), (x, y, z) = split_mri(label), apply(matrix, position_mm).tolist()
    return Target(name, (x, y, z), mri)


def _with_unique_names(targets: list[Target]) -> list[Target]:
    names = unique_names(target.name for target in targets)
    return [replace(target, name=name) for target, name in zip(targets, names, strict=True)]
