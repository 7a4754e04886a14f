"""Parses targets and marks from plain fields, as sent in a ZeroMQ header or an OpenIGTLink command.

Only their form is checked here. The engine judges their values, and reports either kind of refusal.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from sonograde.adapters.links.wire import RefusedMessage
from sonograde.streamer.events import CoreEdit, Mark, Mri, Point, Target, TargetEdit, Targets
from sonograde.streamer.limits import MAX_NAME_CHARS, MAX_TARGETS
from sonograde.streamer.results import as_plain
from sonograde.streamer.settings import Name

Control = Targets | TargetEdit | Mark | CoreEdit
Parsed = TypeVar("Parsed")

MAX_LISTED = 20 * MAX_TARGETS
"""A longer list of targets is not even read."""
Seconds = Annotated[float, Field(ge=-1e18, le=1e18, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1, le=1 << 31)]
_ANY_CASE = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)


class MessageFields(BaseModel):
    """The base of a message's schema. Unknown fields are ignored, so that a sender may add its own."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


class _NamedPosition(MessageFields):
    name: Name
    position_mm: Point


class _Target(_NamedPosition):
    mri: Annotated[Mri | None, _ANY_CASE] = None
    needle_angle_deg: float | None = None


class _Command(MessageFields):
    case: Count | None = None


class _Targets(_Command):
    type: Literal["targets"]
    targets: Annotated[list[_Target], Field(max_length=MAX_LISTED)]


class _TargetEdit(_Command):
    type: Literal["target_edit"]
    name: Name
    position_mm: Point | None = None
    mri: Annotated[Mri | Literal["none"] | None, _ANY_CASE] = None
    remove: bool = False


class _Mark(_Command):
    type: Literal["mark"]
    what: Literal["case", "bolus", "core"]
    target: Name | None = None
    time: Seconds | None = None
    label: Annotated[str, Field(max_length=8 * MAX_NAME_CHARS)] | None = None


class _CoreEdit(_Command):
    type: Literal["core_edit"]
    id: Count | None = None
    undo: bool = False
    target: Name | None = None


_ControlMessage = _Targets | _TargetEdit | _Mark | _CoreEdit
_CONTROL: TypeAdapter[_ControlMessage] = TypeAdapter(Annotated[_ControlMessage, Field(discriminator="type")])
_TYPE_NAMES = {Targets: "targets", TargetEdit: "target_edit", Mark: "mark", CoreEdit: "core_edit"}
_KINDS: dict[str, type[Control]] = {name: kind for kind, name in _TYPE_NAMES.items()}


def validate(schema: TypeAdapter[Parsed], fields: object) -> Parsed:
    """Check a message's fields, or refuse it with its first fault."""
    try:
        return schema.validate_python(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(part for part in problem["loc"] if isinstance(part, str)) or "type"
        reason = "too_large" if problem["type"] == "string_too_long" else "malformed"
        raise RefusedMessage(reason, f"`{where}`: {problem['msg']:.200}") from error


def parse_control(fields: Mapping[str, Any], arrival: float) -> Control:
    """Return the event that a control's fields describe, or raise RefusedMessage."""
    try:
        message = validate(_CONTROL, fields)
    except RefusedMessage as refusal:
        match fields:
            case {"type": "mark", "what": "case"}:  # or the last patient's results would stay
                return Mark(arrival=arrival, what="case")
            case {"type": "targets", "targets": list(listed)}:
                refusal.control, refusal.targets = "targets", tuple(_readable_targets(listed[:MAX_LISTED]))
            case {"type": "targets" | "target_edit"}:
                refusal.control = "targets"
            case _:
                refusal.control = "mark"
        raise
    if isinstance(message, _Targets):
        targets = tuple(Target(**dict(target)) for target in message.targets)
        return Targets(arrival=arrival, targets=targets, case=message.case)
    return _KINDS[message.type](arrival=arrival, **message.model_dump(exclude={"type"}))


def _readable_targets(listed: list[object]) -> Iterator[Target]:
    """Yield the names and positions that can still be read from a list that was refused."""
    for fields in listed:
        with suppress(ValidationError):
            yield Target(**dict(_NamedPosition.model_validate(fields)))


def control_fields(event: Control) -> dict[str, Any]:
    """Return the fields that `parse_control` would turn into this event."""
    fields = {"type": _TYPE_NAMES[type(event)], **as_plain(event)}
    del fields["arrival"]
    return fields
