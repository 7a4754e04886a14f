"""One row of a pathology sheet: its cells read as values, and what is wrong with them."""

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
    """Reading a bad cell notes the problem and gives None, so that all are reported together."""

    def __init__(self, line: int, texts: Mapping[str, str]) -> None:
        self.line = line
        self.problems: list[str] = []
        self._texts = texts

    def text(self, column: str) -> str:
        return self._texts.get(column, "")

    def given(self, column: str) -> bool:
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
    """Reads a decimal point or comma. No column reaches 1,000, so neither can be a thousands mark."""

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
    value = number(1, 999)(text)
    if not value.is_integer():
        raise InputError(f"“{text}” must be a whole number")
    return int(value)


def choice(meanings: Mapping[str, Value]) -> Callable[[str], Value]:
    """Reads one of some words, in any case and with any spaces or hyphens."""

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
    written, _, folder = text.partition("=")
    if not (written and folder):
        raise InputError(f"--root “{text}” must be OLD=NEW: a folder in the sheet, and where it is now.")
    if not Path(folder).is_dir():
        raise InputError(f"--root “{text}” names {folder}, which is not a folder.")
    return Root(PureWindowsPath(written), Path(folder))


class Locator:
    """Finds a sheet's files by their whole paths, with either kind of slash and in any letter case.

    A file is never taken for another because their paths end alike: it would get that patient's pathology.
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
