"""Writes a case's cores as a point list for 3D Slicer."""

import json
from pathlib import Path

import numpy as np

from sonograde.adapters.export.record import SpatialRecord, centre_of
from sonograde.streamer.results import Core, Point

MARKUPS = "cores.mrk.json"
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
"""Slicer knows the file's format by this name, and does not fetch it."""
_ID_PREFIX = "sonograde-core-"


def write_markups(path: Path, record: SpatialRecord) -> None:
    """Write a locked point at the centre of each core that has a place. Without any, write no file."""
    points = [_point(core, centre, record) for core in record.findings.cores if (centre := centre_of(core))]
    markup = {
        "type": "Fiducial",
        "coordinateSystem": "RAS",
        "coordinateUnits": "mm",
        "locked": True,
        "controlPoints": points,
    }
    if points:
        path.write_text(json.dumps({"@schema": _SCHEMA, "markups": [markup]}, indent=1), encoding="utf-8")


def is_ours(path: Path) -> bool:
    """Whether `write_markups` wrote this file."""
    return _ID_PREFIX.encode() in path.read_bytes()


def _point(core: Core, centre_mm: Point, record: SpatialRecord) -> dict[str, object]:
    readings = [each for each in (core.hold, core.perfusion, *(core.others or {}).values()) if each]
    verdict = ", ".join(phrase for each in readings for phrase in each.label()[:1])
    if verdict and any(each.simulated for each in readings):
        verdict += " [simulated]"
    notes = [
        f"Core {core.number}",
        record.sextant(core)
        if record.tracked
        else "placed in the image plane, since the probe was not tracked",
        None if core.direction else "at its target, since the needle's path is unknown",
        *(f"{each.title}: {each.summary()}" for each in readings),
    ]
    point: dict[str, object] = {
        "id": f"{_ID_PREFIX}{core.number}",
        "label": f"{core.number} {core.target.name}: {verdict or 'no grade'}",
        "description": "; ".join(filter(None, notes)),
        "position": centre_mm,
        "positionStatus": "defined",
        "locked": True,
    }
    return point | ({"orientation": _axes_along(core.direction)} if core.direction else {})


def _axes_along(direction: Point) -> list[float]:
    """Return a rotation, as 9 numbers row by row, whose third axis is the given unit vector."""
    first = np.cross(direction, np.eye(3)[np.abs(direction).argmin()])
    first /= np.linalg.norm(first)
    numbers: list[float] = np.column_stack([first, np.cross(direction, first), direction]).ravel().tolist()
    return numbers
