"""Reads what an operator sends from a viewer: a POINT list of targets, and commands typed as text."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from sonograde.adapters.links.control import parse_control
from sonograde.adapters.links.igtl.content import Marker
from sonograde.adapters.links.wire import RefusedMessage
from sonograde.streamer.events import Command

_LEVEL = "(?P<mri>low|intermediate|high)"
_LABEL_WITH_MRI = re.compile(rf"(?P<name>.+?)[\s,(\[]+mri[\s:=]*{_LEVEL}[)\]]?", re.IGNORECASE)
_GROUP_WITH_MRI = re.compile(rf"(?:mri[\s:=]*)?{_LEVEL}", re.IGNORECASE)
_USAGE = (
    "a command is `case`, `bolus`, `label TEXT`, `core TARGET`, `undo`, `move TARGET` "
    "or `mri TARGET low|intermediate|high|none`"
)


def targets_from_points(markers: Sequence[Marker], arrival: float) -> Command:
    """Turn a POINT list into targets. A label such as `T1 MRI high`, or a group, gives the MRI level."""
    labels = [split_label(marker.label) for marker in markers]
    targets: list[dict[str, Any]] = []
    for marker, (_, mri), name in zip(markers, labels, unique_names(name for name, _ in labels), strict=True):
        if not mri and (in_group := _GROUP_WITH_MRI.fullmatch(marker.group)):
            mri = in_group["mri"].lower()
        targets.append({"name": name, "position_mm": marker.position_mm, "mri": mri})
    return parse_control({"type": "targets", "targets": targets}, arrival)


def unique_names(names: Iterable[str]) -> list[str]:
    """Tell empty and repeated names, which viewers allow, apart by their place in the list."""
    taken: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        while not name or name in taken:
            name = f"{name} #{place}".strip()
        taken[name] = None
    return list(taken)


def split_label(label: str) -> tuple[str, str | None]:
    """Return the target's name, and the MRI level if the label ends in one."""
    found = _LABEL_WITH_MRI.fullmatch(label)
    return (found["name"], found["mri"].lower()) if found else (label, None)


def read_command(text: str, arrival: float) -> Command:
    """Read a command, given in words such as `core T1` or as the JSON of a ZeroMQ header."""
    if text.startswith("{"):
        try:
            return parse_control(json.loads(text), arrival)
        except (ValueError, RecursionError) as error:
            raise RefusedMessage("malformed", f"the command is not valid JSON: {error}") from error
    verb, rest = [*text.split(maxsplit=1), "", ""][:2]
    match verb.lower(), rest.rsplit(maxsplit=1):
        case "case" | "bolus" as what, _:
            return parse_control({"type": "mark", "what": what, "label": rest or None}, arrival)
        case "core", _:
            return parse_control({"type": "mark", "what": "core", "target": rest or None}, arrival)
        case "label", _:
            return parse_control({"type": "case_label", "label": rest}, arrival)
        case "undo", []:
            return parse_control({"type": "core_edit", "undo": True}, arrival)
        case "move", [_, *_]:
            return parse_control({"type": "core_edit", "target": rest}, arrival)
        case "mri", [name, level]:
            return parse_control({"type": "target_edit", "name": name, "mri": level.lower()}, arrival)
    # The refusal does not quote the text, which may hold a patient's name.
    raise RefusedMessage("malformed", f"the text is not understood; {_USAGE}")
