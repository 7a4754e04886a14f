"""Targets and marks as plain fields, the same in a ZeroMQ header and in an OpenIGTLink command string."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from sonograde.adapters.wire import Refusal
from sonograde.streamer.events import Mark, Mri, Target, TargetEdit, Targets
from sonograde.streamer.limits import MAX_NAME_CHARS, MAX_TARGETS
from sonograde.streamer.results import as_plain
from sonograde.streamer.settings import Degrees, Name

Control = Targets | TargetEdit | Mark
Parsed = TypeVar("Parsed")

_Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
_Position = tuple[_Coordinate, _Coordinate, _Coordinate]


class Fields(BaseModel):
    """Fields that we do not know are ignored, so that a sender may add its own."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


class _Target(Fields):
    name: Name
    position_mm: _Position
    mri: Mri | None = None
    needle_angle_deg: Degrees | None = None


class _Targets(Fields):
    type: Literal["targets"]
    targets: Annotated[list[_Target], Field(max_length=MAX_TARGETS)]


class _TargetEdit(Fields):
    type: Literal["target_edit"]
    name: Name
    position_mm: _Position | None = None
    mri: Mri | Literal["none"] | None = None
    remove: bool = False


class _Mark(Fields):
    type: Literal["mark"]
    what: Literal["case", "bolus", "core"]
    target: Name | None = None
    time: float | None = None
    label: Annotated[str, Field(max_length=8 * MAX_NAME_CHARS)] | None = None


_CONTROL: TypeAdapter[_Targets | _TargetEdit | _Mark] = TypeAdapter(
    Annotated[_Targets | _TargetEdit | _Mark, Field(discriminator="type")]
)
_TYPE_NAMES = {Targets: "targets", TargetEdit: "target_edit", Mark: "mark"}


def validate(schema: TypeAdapter[Parsed], fields: object) -> Parsed:
    """Check a message's fields, or refuse it with its first fault."""
    try:
        return schema.validate_python(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(part for part in problem["loc"] if isinstance(part, str)) or "type"
        over_limit = problem["type"] == "string_too_long" or where == "targets.targets"
        reason = "too_large" if over_limit and problem["type"].endswith("too_long") else "malformed"
        raise Refusal(reason, f"`{where}`: {problem['msg']:.200}") from error


def parse_control(fields: Mapping[str, Any], arrival: float) -> Control:
    message = validate(_CONTROL, fields)
    if isinstance(message, _Targets):
        targets = tuple(Target(**dict(target)) for target in message.targets)
        if len({target.name for target in targets}) < len(targets):
            raise Refusal("malformed", "two targets share a name; give each its own")
        return Targets(arrival=arrival, targets=targets)
    kind = Mark if isinstance(message, _Mark) else TargetEdit
    return kind(arrival=arrival, **message.model_dump(exclude={"type"}))


def control_fields(event: Control) -> dict[str, Any]:
    """The inverse of `parse_control`."""
    fields = {"type": _TYPE_NAMES[type(event)], **as_plain(event)}
    del fields["arrival"]
    return fields
