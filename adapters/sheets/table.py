"""Tables as spreadsheets keep them: reading CSV and xlsx as text, and writing CSV that holds no formula."""

import csv
import io
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sonograde.models.errors import InputError

MAX_TABLE_BYTES = 64 << 20
"""Also an xlsx file once unpacked."""
_MAX_ROWS, _MAX_CELLS = 1 << 20, 20 << 20
"""Empty ones included. A few bytes of xlsx can stand for any number of those."""

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: dict[int, list[str]]
    """Those below the header that are not empty, by the number that a spreadsheet shows beside them."""


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write UTF-8 CSV. None, NaN and absent values are empty; text that would run as a formula gets a `'`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_written(row.get(column)) for column in columns] for row in rows)


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """The table under the first row that passes for its header, or None if no row does."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is over {MAX_TABLE_BYTES >> 20} MiB, which is too large for a sheet.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the sheet {path}: {error.strerror}.") from error
    if not data.startswith(b"PK\x03\x04"):
        return _read_text(path, data, is_header)
    tables = _read_workbook(path, data, is_header)
    if len(filled := [title for title, table in tables.items() if table.rows]) > 1:
        raise InputError(f"{path} has rows on the worksheets {', '.join(filled)}. Put them all on one.")
    return max(tables.values(), key=lambda table: len(table.rows), default=None)


def _written(value: object) -> str:
    if value is None or (isinstance(value, float | np.floating) and not math.isfinite(value)):
        return ""
    text = str(value)
    return (
        f"'{text}"
        if isinstance(value, str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text)
        else text
    )


def _read(value: object) -> str:
    cell = "" if value is None else str(value)
    return (cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell).strip()


def _filled(lines: Iterable[Sequence[object]]) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, with their numbers."""
    cells = 0
    for number, line in enumerate(lines, 1):
        if number > _MAX_ROWS or (cells := cells + len(line)) > _MAX_CELLS:
            raise ValueError(f"it has over {_MAX_ROWS:,} rows or {_MAX_CELLS:,} cells")
        if line.count(None) + line.count("") < len(line) and any(row := [*map(_read, line)]):
            yield number, row


def _under(is_header: Callable[[list[str]], bool], lines: Iterable[Sequence[object]]) -> Table | None:
    rows = _filled(lines)
    header = next((row for _, row in rows if is_header(row)), None)
    return Table(header, {number: row for number, row in rows if row != header}) if header else None


def _read_text(path: Path, data: bytes, is_header: Callable[[list[str]], bool]) -> Table | None:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is neither UTF-8 text nor xlsx. Save it as “CSV UTF-8” or xlsx.") from error
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            table = _under(is_header, reader)
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error
        except ValueError as error:
            raise InputError(f"{path} is too large for a sheet: {error}.") from error
        if table:
            _check_quotes(path, table, delimiter)
            return table
    return None


def _check_quotes(path: Path, table: Table, delimiter: str) -> None:
    """A quote that is never closed swallows the rows below it, and the csv module says nothing."""
    for number, row in table.rows.items():
        if any(
            line.count(delimiter) >= len(table.header) - 1 for cell in row for line in cell.splitlines()[1:]
        ):
            raise InputError(f"{path}, row {number}: a cell runs on into the next rows. Close its quote.")


def _read_workbook(path: Path, data: bytes, is_header: Callable[[list[str]], bool]) -> dict[str, Table]:
    import openpyxl

    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_TABLE_BYTES:
            raise ValueError(f"it unpacks to over {MAX_TABLE_BYTES >> 20} MiB")
        # openpyxl warns of each style and extension that it skips.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in shown:
                sheet.reset_dimensions()  # some programs state them wrongly
            return {sheet.title: table for sheet in shown if (table := _under(is_header, sheet.values))}
    except Exception as error:  # a damaged workbook fails in any of openpyxl's parsers
        raise InputError(f"Cannot read {path} as xlsx ({error}). Save it as xlsx or CSV.") from error
