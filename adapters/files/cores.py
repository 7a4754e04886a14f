"""What `inspect` says of a recording, and its cores as the rows of an RF sheet."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sonograde.adapters.recording.entries import NextCase
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.table import write_table
from sonograde.models.errors import InputError
from sonograde.streamer.events import Frame, Mark, Tick
from sonograde.streamer.results import Grade, Health, PlacedTarget, Scene

_COLUMNS = ("patient", "file", "target", "core", "mri", "gleason", "size_mm", "zone")


def describe_recording(path: Path) -> dict[str, Any]:
    """Reads every frame, to find any damage. The case's label may name a patient, and is left out."""
    recording = Recording(path)
    frames: Counter[str] = Counter()
    marks: Counter[str] = Counter()
    shapes = {}
    end = recording.opening.arrival
    for entry in recording.entries(Frame, Mark, Tick, Health):
        end = max(end, getattr(entry, "arrival", end))
        if isinstance(entry, Frame):
            frames[entry.device] += 1
            shapes[entry.device] = {"shape": entry.pixels.shape, "dtype": entry.pixels.dtype.name}
        elif isinstance(entry, Mark):
            marks[entry.what] += 1
    losses = [str(loss) for loss in recording.losses]
    targets, cores, _ = _tally(recording)
    return {
        "type": "recording",
        "format_version": recording.opening.format_version,
        "software": recording.opening.software,
        "case": recording.opening.case,
        "scanner": recording.site.scanner,
        "models": recording.models,
        "duration_s": round(end - recording.opening.arrival, 3),
        "frames": frames.total(),
        "devices": {name: {"frames": count, **shapes[name]} for name, count in frames.items()},
        "targets": [
            {"name": name, "position_mm": target.position_mm, "mri": target.mri, "cores": cores[name]}
            for name, target in targets.items()
        ],
        "marks": marks,
        "losses": losses,
    }


def write_sheet(sheet: Path, paths: Sequence[Path]) -> int:
    """A row for each marked core or, in a case without marks, each target that was held. Counts them."""
    if sheet.exists():
        raise InputError(
            f"{sheet} exists, and may hold pathology that someone has typed in. Name a new file."
        )
    if sheet.suffix.lower() == ".xlsx":
        raise InputError(
            "The sheet is written as CSV, which any spreadsheet opens. Give it a name that ends in .csv."
        )
    rows: list[dict[str, object]] = []
    for path in paths:
        targets, cores, held = _tally(Recording(path))
        numbered: list[tuple[str, int | None]]
        numbered = [(name, number + 1) for name, count in cores.items() for number in range(count)]
        case = {"patient": path.stem, "file": _as_seen_from(sheet.parent, path)}
        rows += [
            case | {"target": name, "core": core, "mri": targets[name].mri}
            for name, core in numbered or [(name, None) for name in targets if name in held]
        ]
    write_table(sheet, _COLUMNS, rows)
    return len(rows)


def _tally(recording: Recording) -> tuple[dict[str, PlacedTarget], Counter[str], set[str]]:
    """The targets, the cores of each, and the names of those with a full steady window."""
    targets: dict[str, PlacedTarget] = {}
    current: set[str] = set()
    cores: Counter[str] = Counter()
    held = set()
    for entry in recording.entries(Scene, Mark, Grade, NextCase):
        match entry:
            case NextCase():
                break
            case Scene():
                current = {target.name for target in entry.targets}
                targets |= {target.name: target for target in entry.targets}
            case Mark(what="core", target=str(name)) if name in current:
                cores[name] += 1
            case Grade() if entry.spectrum is not None:
                held.add(entry.target)
    return targets, cores, held


def _as_seen_from(folder: Path, path: Path) -> str:
    folder, path = folder.resolve(), path.resolve()
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()
