"""Parses the cells of a pathology sheet's row: numbers, words from a list, and paths of files."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from sonograde.models.errors import InputError

Value = TypeVar("Value")

_NO_VALUE = {"", "-", "–", "—", "?", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "unknown"}
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*(\D*)")


class Cells:
    """One row's cells by column. A bad cell gives None and is noted in `problems`, so all can be reported."""

    def __init__(self, line: int, texts: Mapping[str, str]) -> None:
        self.line = line
        self.problems: list[str] = []
        self._texts = texts

    def text(self, column: str) -> str:
        return self._texts.get(column, "")

    def given(self, column: str) -> bool:
        """Whether the cell holds a value, and is neither empty nor a placeholder such as n/a."""
        return self.text(column).casefold() not in _NO_VALUE

    def optional(self, column: str, parse: Callable[[str], Value]) -> Value | None:
        return self.required(column, parse) if self.given(column) else None

    def required(self, column: str, parse: Callable[[str], Value]) -> Value | None:
        if not self.text(column):
            self.problems.append(f"`{column}` is empty. Fill it in, or delete the row")
            return None
        try:
            return parse(self.text(column))
        except InputError as error:
            self.problems.append(f"`{column}` {error}")
            return None


def number(low: float, high: float, *units: str) -> Callable[[str], float]:
    """Make a parser of numbers from `low` to `high`, which may be followed by one of `units`.

    A comma is a decimal mark. No column's values reach 1,000, so it cannot be a thousands separator.
    """

    def parse(text: str) -> float:
        found = _NUMBER.fullmatch(text.casefold().replace("−", "-"))
        if not found or found[2] not in ("", *units):
            raise InputError(f"“{text}” is not a number" + (f" of {units[0]}" if units else ""))
        value = float(found[1].replace(",", "."))
        if not low <= value <= high:
            raise InputError(f"“{text}” must lie between {low:g} and {high:g}")
        return value

    return parse


def ordinal(text: str) -> int:
    """Parse a whole number that counts from 1."""
    value = number(1, 999)(text)
    if not value.is_integer():
        raise InputError(f"“{text}” must be a whole number")
    return int(value)


def choice(meanings: Mapping[str, Value]) -> Callable[[str], Value]:
    """Make a parser of the words in `meanings`, which ignores letter case, spaces and hyphens."""

    def parse(text: str) -> Value:
        word = re.sub(r"[\s-]", "", text.casefold())
        if word not in meanings:
            raise InputError(
                f"“{text}” must be one of {', '.join(map(str, dict.fromkeys(meanings.values())))}"
            )
        return meanings[word]

    return parse


@dataclass(frozen=True)
class Root:
    """A folder as a sheet writes it, and where that folder is on this machine."""

    written: PureWindowsPath
    folder: Path


def parse_root(text: str) -> Root:
    """Parse the option `--root OLD=NEW`."""
    written, _, folder = text.partition("=")
    if not (written and folder):
        raise InputError(f"--root “{text}” must be OLD=NEW: a folder in the sheet, and where it is now.")
    if not Path(folder).is_dir():
        raise InputError(f"--root “{text}” names {folder}, which is not a folder.")
    return Root(PureWindowsPath(written), Path(folder))


class Locator:
    """Finds the file that a cell names, with either kind of slash and in any letter case.

    `folder` is the sheet's own, where relative paths start. Every part of a path must match: matching only
    its end could pair one patient's scan with another's pathology.
    """

    def __init__(self, folder: Path, roots: Sequence[Root] = ()) -> None:
        self._folder = folder
        self._roots = sorted(roots, key=lambda root: -len(root.written.parts))

    def __call__(self, text: str) -> Path:
        plain = text.strip('"').replace("\\", "/")
        written = PureWindowsPath(plain)
        root = next((root for root in self._roots if written.is_relative_to(root.written)), None)
        try:
            if root:
                found = _ignoring_case(root.folder, written.relative_to(root.written).parts)
                advice = f" in {root.folder}"
            elif written.anchor:
                found = Path(plain) if Path(plain).is_absolute() and Path(plain).is_file() else None
                advice = ". If its folder has moved, give --root OLD=NEW"
            else:
                found = _ignoring_case(self._folder, written.parts)
                advice = ". A relative path starts at the sheet's folder"
        except OSError as error:
            raise InputError(f"“{text}” cannot be reached: {error.strerror}") from error
        if found is None:
            raise InputError(f"“{text}” was not found{advice}")
        return found.resolve()


def _ignoring_case(path: Path, parts: Sequence[str]) -> Path | None:
    """The file at `parts` under `path`, in any letter case. None if there is none, or several."""
    for part in parts:
        if (path / part).exists():
            path /= part
            continue
        entries = path.iterdir() if path.is_dir() else ()
        alike = [entry for entry in entries if entry.name.casefold() == part.casefold()]
        if len(alike) != 1:
            return None
        path = alike[0]
    return path if path.is_file() else None
