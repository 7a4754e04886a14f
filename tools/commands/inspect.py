"""`sonograde inspect` describes a file, a model folder or a live link."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from sonograde.adapters.export.summary import printable
from sonograde.adapters.files import formats
from sonograde.models.errors import InputError
from sonograde.models.folder import MANIFEST, read_folder
from sonograde.streamer.results import as_plain
from sonograde.tools.commands.number import Number


@click.command()
@click.argument("what", metavar="FILE|MODEL|URL")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON.")
@click.option(
    "--sheet",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write the cores of a recording, or a folder of them, as an RF sheet that lacks only pathology.",
)
@click.option("--seconds", type=Number(0.1, 600), default=3.0, help="How long to listen to a URL.")
@click.option("--keys", type=click.Path(path_type=Path), metavar="DIR", help="For a protected ZeroMQ link.")
def command(what: str, as_json: bool, sheet: Path | None, seconds: float, keys: Path | None) -> None:
    """Say what a file, model folder or live link (igtl://HOST:PORT, zmq://HOST:PORT) holds."""
    if sheet:
        facts = _write_sheet(Path(what), sheet)
    elif "://" in what:
        from sonograde.adapters.links.survey.listen import survey

        found = survey(what, seconds, keys)
        click.echo(json.dumps(found.as_fields()) if as_json else found.text())
        return
    else:
        facts = _describe(Path(what))
    plain = as_plain(facts)
    click.echo(json.dumps(plain) if as_json else "\n".join(map(printable, _outline(plain))))


def _describe(path: Path) -> dict[str, Any]:
    if (path / MANIFEST).exists() or path.name == MANIFEST:
        folder = read_folder(path if path.is_dir() else path.parent)
        return {
            "type": "model",
            "model": folder.identity,
            **folder.manifest.model_dump(exclude={"checksums"}),
        }
    if not path.is_dir() and formats.format_of(path) == formats.RECORDING:
        from sonograde.adapters.recording.contents import describe_recording

        return describe_recording(path)
    from sonograde.adapters.files.contents import describe_clip

    return describe_clip(path)


def _write_sheet(path: Path, sheet: Path) -> dict[str, Any]:
    from sonograde.adapters.recording.contents import write_sheet

    # A service that is killed as it begins a file leaves it empty.
    paths = sorted(each for each in path.glob("*.mcap") if each.stat().st_size) if path.is_dir() else [path]
    if not paths or (not path.is_dir() and formats.format_of(path) != formats.RECORDING):
        raise InputError(f"--sheet needs a recording or a folder of them, and {path} is neither.")
    return {
        "type": "sheet",
        "sheet": str(sheet),
        "recordings": len(paths),
        "cores": write_sheet(sheet, paths),
    }


def _outline(facts: dict[str, Any], indent: str = "") -> Iterator[str]:
    """Yield one line for each fact, with its parts indented below it. Empty facts are left out."""
    for name, value in facts.items():
        parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
        if parts is None or (parts and all(isinstance(part, int | float) for part in parts)):
            yield f"{indent}{name}: {_inline(value)}"
        elif parts:
            yield f"{indent}{name}:"
            if isinstance(value, dict):
                yield from _outline(value, indent + "  ")
            else:
                yield from (f"{indent}  - {_inline(part)}" for part in parts)


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_inline(part)}" for name, part in value.items())
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    return json.dumps(value) if isinstance(value, bool) else str(value)
