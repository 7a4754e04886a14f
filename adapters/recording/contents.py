"""Describes a recording for `inspect`, and lists its cores as the rows of an RF sheet."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sonograde.adapters.recording.findings import WallClock, read_record
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.sheets.table import write_table
from sonograde.models.errors import InputError
from sonograde.streamer.events import Frame, Mark, Resume, Tick

log = logging.getLogger(__name__)

_COLUMNS = ("patient", "file", "target", "core", "mri", "gleason", "size_mm", "zone", "case_label")


def describe_recording(path: Path) -> dict[str, Any]:
    """Summarise a recording, reading every frame to find any damage.

    The case's label may name a patient, and is left out.
    """
    recording = Recording(path)
    frames: Counter[str] = Counter()
    marks: Counter[str] = Counter()
    shapes = {}
    clock, end = WallClock(recording.opening), recording.opening.started
    for entry in recording.entries(Frame, Mark, Resume, Tick):
        clock.follow(entry)
        end = max(end, clock.now)
        if isinstance(entry, Frame):
            frames[entry.device] += 1
            shapes[entry.device] = {"shape": entry.pixels.shape, "dtype": entry.pixels.dtype.name}
        elif isinstance(entry, Mark):
            marks[entry.what] += 1
    losses = [str(loss) for loss in recording.losses]
    findings = read_record(recording, with_holds=False).findings
    targets = {each.target.name: each.target for each in findings.cores}
    targets |= {each.target.name: each.target for each in findings.targets}
    cores = Counter(core.target.name for core in findings.cores)
    return {
        "type": "recording",
        "format_version": recording.opening.format_version,
        "software": recording.opening.software,
        "case": recording.opening.case,
        "scanner": recording.site.scanner,
        "models": recording.models,
        "duration_s": round((end - recording.opening.started).total_seconds(), 3),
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
    """Write a row for each marked core, in the order in which they were taken. Return the number of rows."""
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
        case = {"patient": path.stem, "file": _relative_path(sheet.parent, path)}
        try:
            recording = Recording(path)
            record = read_record(recording, with_holds=False)
        except (InputError, OSError) as error:
            if len(paths) == 1:
                raise
            log.warning("%s gets no rows. %s", path, error)
            continue
        cores, case["case_label"] = record.findings.cores, record.label or ""
        rows += [
            case | {"target": core.target.name, "core": core.target_core, "mri": core.target.mri}
            for core in cores
        ]
        if not cores:
            log.warning("%s has no core marks, so it gets no rows.", path)
    if not rows:
        raise InputError("No core was marked, so there is nothing to list. Mark each core as it is taken.")
    sheet.parent.mkdir(parents=True, exist_ok=True)
    write_table(sheet, _COLUMNS, rows)
    return len(rows)


def _relative_path(folder: Path, path: Path) -> str:
    folder, path = folder.resolve(), path.resolve()
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()
