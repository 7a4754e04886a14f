"""Turns the page's controls into ordinary events."""

import time
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from sonograde.models.errors import InputError
from sonograde.streamer.events import Mark, Mri, TargetEdit
from sonograde.streamer.limits import MAX_TARGETS
from sonograde.streamer.results import Scene
from sonograde.streamer.settings import Name, Section

Coordinate = Annotated[float, Field(ge=-1e5, le=1e5, allow_inf_nan=False)]
Position = tuple[Coordinate, Coordinate, Coordinate]


class _Target(Section):
    type: Literal["target"]
    name: Name
    position_mm: Position | None = None
    mri: Mri | Literal["none"] | None = None
    remove: bool = False


class _Mark(Section):
    type: Literal["mark"]
    what: Literal["case", "bolus", "core"]
    target: Name | None = None
    label: Name | None = None


_CONTROL: TypeAdapter[_Target | _Mark] = TypeAdapter(Annotated[_Target | _Mark, Field(discriminator="type")])


def read_control(body: bytes, scene: Scene | None) -> TargetEdit | Mark:
    """Refuses what the engine could only ignore, so that the operator hears of it."""
    arrival = time.perf_counter()
    try:
        control = _CONTROL.validate_json(body)
    except ValidationError as error:
        problem = error.errors()[0]
        where = "".join(f"`{part}`: " for part in problem["loc"][1:2])
        raise InputError(f"That is no control. {where}{problem['msg']}.") from error

    names = [target.name for target in scene.targets] if scene else []
    fields = control.model_dump(exclude={"type"})
    if isinstance(control, _Mark):
        if control.what == "core" and control.target not in names:
            raise InputError("A core needs the name of an existing target.")
        return Mark(arrival=arrival, **fields)
    if control.name not in names:
        if control.position_mm is None:
            raise InputError(f"There is no target named {control.name}.")
        if len(names) >= MAX_TARGETS:
            raise InputError(f"There are already {MAX_TARGETS} targets. Remove one first.")
    return TargetEdit(arrival=arrival, **fields)
