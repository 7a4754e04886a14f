"""Reads CSV and xlsx tables as text, and writes CSV in which no text can run as a spreadsheet formula."""

import csv
import io
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from sonograde.models.arrays import Array
from sonograde.models.errors import InputError

MAX_TABLE_BYTES = 64 << 20
"""The largest sheet that is read. The limit also applies to an xlsx file once it is decompressed."""
_MAX_ROWS = 1 << 20
"""Excel's own limit. Empty rows count, since a few bytes of xlsx can declare any number of them."""
_MAX_CELLS = 20 << 20
"""Twenty columns of the most rows. Empty cells count too."""

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: dict[int, list[str]]
    """The rows below the header that are not empty, by the number that a spreadsheet shows beside them."""


@dataclass(frozen=True)
class OutputTable:
    """A table to be written, or to be handed to the user's own code. A row may lack some of the columns."""

    columns: Sequence[str]
    rows: Sequence[Mapping[str, object]]

    def records(self) -> list[dict[str, Any]]:
        """Return the rows, each with every column and no other. An empty cell is None."""
        return [{column: row.get(column) for column in self.columns} for row in self.rows]


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write UTF-8 CSV. None, NaN and absent values are empty; text that would run as a formula gets a `'`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_escaped, columns))  # a heading may be the user's text too
        writer.writerows([_escaped(row.get(column)) for column in columns] for row in rows)


def table_lines(columns: Sequence[object]) -> str:
    """Return rows as `write_table` writes them, from columns. At least one is an (N,) array of numbers or of
    the program's own words, and any other is one value for every row."""
    cells = [
        _array_cells(column) if isinstance(column, np.ndarray) else repeat(_escaped(column))
        for column in columns
    ]
    lines = io.StringIO()
    csv.writer(lines).writerows(zip(*cells, strict=False))
    return lines.getvalue()


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Read the table under the first row that `is_header` accepts. Returns None if it accepts none."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is over {MAX_TABLE_BYTES >> 20} MiB, which is too large for a sheet.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the sheet {path}: {error.strerror}.") from error
    return parse_table(path, data, is_header)


def parse_table(path: Path, data: bytes, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Do as `read_table`, with the file's bytes. The path only names it in messages."""
    if not data.startswith(b"PK\x03\x04"):
        return _read_text(path, data, is_header)
    tables = _read_workbook(path, data, is_header)
    if len(filled := [title for title, table in tables.items() if table.rows]) > 1:
        raise InputError(f"{path} has rows on the worksheets {', '.join(filled)}. Put them all on one.")
    return max(tables.values(), key=lambda table: len(table.rows), default=None)


def decode_text(data: bytes) -> str | None:
    """Decode text as editors and Excel save it: UTF-8, UTF-16 or cp1252. Returns None for other bytes."""
    with suppress(UnicodeDecodeError):  # Valid UTF-8 is not left to a guess.
        return data.decode("utf-8-sig")
    from charset_normalizer import from_bytes

    # The library's default threshold takes a table of short cells with many accents for binary data.
    match = from_bytes(data, cp_isolation=["utf_16", "cp1252"], threshold=1).best()
    return None if match is None or "\0" in str(match) else str(match)


def _escaped(value: object) -> str:
    """A value as the text of a cell, with a `'` before text that a spreadsheet would run as a formula."""
    if value is None or (isinstance(value, float | np.floating) and not math.isfinite(value)):
        return ""
    text = str(value)
    return (
        f"'{text}"
        if isinstance(value, str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text)
        else text
    )


def _array_cells(column: Array) -> Iterable[str]:
    cells = column.astype(str)
    if column.dtype.kind == "f":
        cells[~np.isfinite(column)] = ""
    texts: list[str] = cells.tolist()
    return texts


def _unescaped(value: object) -> str:
    """A cell as text, without the `'` that `write_table` puts before a formula."""
    cell = "" if value is None else str(value)
    return (cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell).strip()


def _filled_rows(lines: Iterable[Sequence[object]]) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, with their numbers."""
    cells = 0
    for number, line in enumerate(lines, 1):
        if number > _MAX_ROWS or (cells := cells + len(line)) > _MAX_CELLS:
            raise ValueError(f"it has over {_MAX_ROWS:,} rows or {_MAX_CELLS:,} cells")
        if line.count(None) + line.count("") < len(line) and any(row := [*map(_unescaped, line)]):
            yield number, row


def _table_under_header(
    is_header: Callable[[list[str]], bool], lines: Iterable[Sequence[object]]
) -> Table | None:
    """The table under the first header row. Repeats of the header are left out."""
    rows = _filled_rows(lines)
    header = next((row for _, row in rows if is_header(row)), None)
    return Table(header, {number: row for number, row in rows if row != header}) if header else None


def _read_text(path: Path, data: bytes, is_header: Callable[[list[str]], bool]) -> Table | None:
    text = decode_text(data)
    if text is None:
        raise InputError(f"{path} is neither text nor xlsx. Save it as “CSV UTF-8” or xlsx.")
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            table = _table_under_header(is_header, reader)
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error
        except ValueError as error:
            raise InputError(f"{path} is too large for a sheet: {error}.") from error
        if table:
            _check_quotes(path, table, delimiter)
            return table
    return None


def _check_quotes(path: Path, table: Table, delimiter: str) -> None:
    """Refuse a quote that is never closed. The csv module silently reads the rows below it as one cell."""
    for number, row in table.rows.items():
        if any(
            line.count(delimiter) >= len(table.header) - 1 for cell in row for line in cell.splitlines()[1:]
        ):
            raise InputError(f"{path}, row {number}: a cell runs on into the next rows. Close its quote.")


def _read_workbook(path: Path, data: bytes, is_header: Callable[[list[str]], bool]) -> dict[str, Table]:
    """The table on each visible worksheet that has one, by the worksheet's title."""
    import openpyxl

    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_TABLE_BYTES:
            raise ValueError(f"it unpacks to over {MAX_TABLE_BYTES >> 20} MiB")
        # openpyxl warns of each style and extension that it skips.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in shown:
                sheet.reset_dimensions()  # Some programs state them wrongly.
            return {
                sheet.title: table
                for sheet in shown
                if (table := _table_under_header(is_header, sheet.values))
            }
    except Exception as error:  # A damaged workbook can fail in any of openpyxl's parsers.
        raise InputError(f"Cannot read {path} as xlsx ({error}). Save it as xlsx or CSV.") from error
