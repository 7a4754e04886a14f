"""Writes the manual's reference pages for the commands, the site file and the results. `make docs` runs it.

The words come from the code: click's help texts, and the docstrings of the settings, the results and their
fields. Nested settings and results are found through their annotations, so a new one needs no change here.
"""

import ast
import dataclasses
import inspect
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sonograde.adapters.site import Site
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.results import RESULT_TYPES, Status
from sonograde.tools.cli import cli

_NOTICE = "<!-- `make docs` writes this page from the code. Edit the docstrings and help texts there. -->"

_COMMANDS_INTRODUCTION = """\
Every command exits with 0 when it is done, 1 when a check failed, and 2 on bad input or a lack of disk or
memory. Ctrl-C gives 130 and SIGTERM 143. A command that fails leaves earlier output as it was. Output is
UTF-8, and with `--json` standard output holds results alone. `sonograde --version` prints the version."""

_SITE_INTRODUCTION = """\
One TOML file describes a room. Every section is optional, an unknown key is an error, and a relative path
starts at the file's own folder. [Connecting a room](../guides/connect.md) has an example, and defines the
coordinates. In `[rf]`, the keys from `spacing_mm` to `shape` are only for `samples = "bmode"`, where they
replace `geometry` and `orientation`."""

_RESULTS_INTRODUCTION = """\
Results have the same fields in `--json` output, over [ZeroMQ](../guides/zeromq.md), in recordings and in the
[OpenIGTLink state string](openigtlink.md#the-state-string). Each has a `type`, which is its heading here. A
field without a value is absent. A map also has the `shape` and `dtype` of its pixels, which travel apart.
[Statuses and maps](statuses.md) explains the values, and when a result is replaced."""

_TYPE_WORDS = {str: "text", int: "integer", float: "number", bool: "true or false", Path: "path"}


def pages() -> dict[str, str]:
    """Return the Markdown of each generated page, by file name."""
    results = _with_nested(dict.fromkeys([*(method.reading for method in METHODS), *RESULT_TYPES]))
    return {
        "commands.md": _page("Commands", _COMMANDS_INTRODUCTION, _command_sections(cli, "sonograde")),
        "site-file.md": _page("Site file keys", _SITE_INTRODUCTION, _site_sections()),
        "results.md": _page("Result fields", _RESULTS_INTRODUCTION, map(_result_section, results)),
    }


def _page(title: str, introduction: str, sections: Iterable[str]) -> str:
    return _paragraphs(f"# {title}", _NOTICE, introduction, *sections) + "\n"


def _command_sections(group: click.Group, prefix: str) -> Iterator[str]:
    parent = click.Context(group)
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        assert command is not None
        context, path = click.Context(command), f"{prefix} {name}"
        usage = " ".join([path, *command.collect_usage_pieces(context)])
        options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
        yield _paragraphs(
            f"{'#' * len(path.split())} {path.removeprefix('sonograde ')}",
            f"`{usage}`",
            inspect.cleandoc(command.help or "").replace("\b\n", ""),
            _table(("Option", "Meaning"), [_option_row(each, command) for each in options]),
        )
        if isinstance(command, click.Group):
            yield from _command_sections(command, path)


def _option_row(option: click.Option, command: click.Command) -> tuple[str, str]:
    context = click.Context(command, show_default="[default" not in (option.help or ""))
    usage, meaning = option.get_help_record(context) or ("", "")
    return f"`{usage.replace('INTEGER RANGE', 'N').replace('FLOAT RANGE', 'X')}`", meaning


def _site_sections() -> Iterator[str]:
    first_seen: dict[str, str] = {}
    for section in _with_nested([Site]):
        meanings = _field_docstrings(section)
        for name, meaning in meanings.items():  # an inherited key is explained once
            if first_seen.setdefault(meaning, _heading(section)) != _heading(section):
                meanings[name] = f"As in {first_seen[meaning]}."
        rows = [
            (f"`{name}`", _type_words(field.annotation), _default(field), meanings.get(name, ""))
            for name, field in section.model_fields.items()
        ]
        table = _table(("Key", "Value", "Default", "Meaning"), rows)
        yield _paragraphs(f"## {_heading(section)}", _class_docstring(section), table)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value is None or value == () or isinstance(value, BaseModel):
        return ""
    return f"`{json.dumps(value, default=str)}`"


def _result_section(result: Any) -> str:
    meanings = _field_docstrings(result)
    rows = [(f"`{name}`", _type_words(hint), meanings.get(name, "")) for name, hint in _hints(result).items()]
    table = _table(("Field", "Value", "Meaning"), rows)
    return _paragraphs(f"## {_heading(result)}", _class_docstring(result), table)


def _field_docstrings(owner: Any) -> dict[str, str]:
    """Return the string that follows each field in the source of a class and its bases, by field name."""
    found = {}
    for base in reversed(owner.__mro__):
        if base.__module__.startswith("sonograde."):
            (definition,) = ast.parse(inspect.getsource(base)).body
            assert isinstance(definition, ast.ClassDef)
            for pair in pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = text
    return found


def _class_docstring(owner: Any) -> str:
    """Return the first paragraph of the class's own docstring. The rest is for those who change the code."""
    (definition,) = ast.parse(inspect.getsource(owner)).body
    assert isinstance(definition, ast.ClassDef)
    return (ast.get_docstring(definition) or "").split("\n\n")[0]


def _hints(owner: Any) -> dict[str, Any]:
    """Return the annotation of each key of a section, or of each field that a result sends."""
    if issubclass(owner, BaseModel):
        return {name: field.annotation for name, field in owner.model_fields.items()}
    hints = get_type_hints(owner)
    return {each.name: hints[each.name] for each in dataclasses.fields(owner) if "local" not in each.metadata}


def _with_nested(owners: Iterable[Any]) -> list[Any]:
    """Return these classes, followed by every class that their fields hold at any depth."""
    found = list(owners)
    for owner in found:
        for hint in _hints(owner).values():
            found += [each for each in _classes_in(hint) if each not in found]
    return found


def _classes_in(hint: Any) -> list[Any]:
    return [hint] if _has_section(hint) else [each for part in get_args(hint) for each in _classes_in(part)]


def _has_section(hint: Any) -> bool:
    return isinstance(hint, type) and (issubclass(hint, BaseModel) or dataclasses.is_dataclass(hint))


def _heading(owner: Any) -> str:
    """Return a section's name in TOML, a result's `type`, or else the name of the class."""
    for key, hint in _hints(Site).items():
        if owner in _classes_in(hint):
            return f"`[[{key}]]`" if get_origin(hint) is tuple else f"`[{key}]`"
    if owner is Site:
        return "Top level"
    return f"`{owner.type}`" if hasattr(owner, "type") else str(owner.__name__)


def _type_words(hint: Any) -> str:
    """Describe an annotation in the terms of TOML and JSON."""
    origin, parts = get_origin(hint), get_args(hint)
    if _has_section(hint):
        anchor = _heading(hint).strip("`[]")
        return f"[{anchor}](#{anchor.lower()})"
    if hint == Status:
        return "[status](statuses.md#statuses)"
    if origin is Annotated:
        return _type_words(parts[0])
    if origin is Literal:
        return ", ".join(f"`{json.dumps(each)}`" for each in parts)
    if origin in (Union, UnionType):
        return " or ".join(_type_words(each) for each in parts if each is not NoneType)
    if origin is tuple and parts[-1] is Ellipsis:
        return f"list of {_type_words(parts[0])}"
    if origin is tuple:
        return f"{len(parts)} {_type_words(parts[0])}s"
    if origin in (Mapping, dict):
        return f"{_type_words(parts[1])} by name"
    return _TYPE_WORDS.get(hint, "list of number")  # all else is an array, which is sent flattened


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)]) if rows else ""


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


if __name__ == "__main__":
    for file_name, markdown in pages().items():
        Path(sys.argv[1], file_name).write_text(markdown, encoding="utf-8")
