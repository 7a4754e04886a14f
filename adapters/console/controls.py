"""Turns the page's controls into ordinary events."""

import json
import time

from sonograde.adapters.control import Control, parse_control
from sonograde.adapters.wire import Refusal
from sonograde.models.errors import InputError
from sonograde.streamer.events import Mark, TargetEdit
from sonograde.streamer.limits import MAX_TARGETS
from sonograde.streamer.results import Scene


def read_control(body: bytes, scene: Scene | None) -> Control:
    """The engine would refuse the same slips, but only after the page had reported success."""
    try:
        control = parse_control(json.loads(body), time.perf_counter())
    except (ValueError, RecursionError, Refusal) as error:
        raise InputError(f"A control must be a JSON object with the fields of its type: {error}.") from error

    names = [target.name for target in scene.targets] if scene else []
    if isinstance(control, Mark) and control.what == "core" and control.target not in names:
        raise InputError("A core needs the name of an existing target.")
    if isinstance(control, TargetEdit) and control.name not in names:
        if control.position_mm is None:
            raise InputError(f"There is no target named {control.name}.")
        if len(names) >= MAX_TARGETS:
            raise InputError(f"There are already {MAX_TARGETS} targets. Remove one first.")
    return control
