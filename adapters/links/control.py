"""Parses targets, anatomy and marks from plain fields, as sent in a ZeroMQ header or an OpenIGTLink command.

Only their form is checked here. The engine judges their values, and reports either kind of refusal.
An `anatomy` message's fields only count each surface's vertices and triangles, whose bytes travel apart.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from sonograde.adapters.links.wire import RefusedMessage
from sonograde.models.anatomy import Surface
from sonograde.streamer.events import (
    Anatomy,
    CaseLabel,
    Command,
    CoreEdit,
    Lesion,
    Mark,
    Mri,
    Point,
    Target,
    TargetEdit,
    Targets,
)
from sonograde.streamer.limits import MAX_NAME_CHARS, MAX_TARGETS, MAX_TRIANGLES
from sonograde.streamer.results import as_plain
from sonograde.streamer.settings import Name

Parsed = TypeVar("Parsed")

MAX_LISTED = 20 * MAX_TARGETS
"""A longer list of targets is refused unread. One that is only over MAX_TARGETS is refused by the engine."""
Seconds = Annotated[float, Field(ge=-1e18, le=1e18, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1, le=1 << 31)]
_Label = Annotated[str, Field(max_length=8 * MAX_NAME_CHARS)]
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
    new_name: Name | None = None
    remove: bool = False


class _SurfaceSize(MessageFields):
    vertices: Annotated[int, Field(ge=0, le=MAX_TRIANGLES)]
    triangles: Annotated[int, Field(ge=0, le=MAX_TRIANGLES)]


class _Lesion(_SurfaceSize):
    name: Name
    mri: Annotated[Mri | None, _ANY_CASE] = None


class _Anatomy(_Command):
    type: Literal["anatomy"]
    gland: _SurfaceSize | None = None
    lesions: Annotated[list[_Lesion], Field(max_length=MAX_LISTED)] = []
    remove_gland: bool = False


class _CaseLabel(_Command):
    type: Literal["case_label"]
    label: _Label


class _Mark(_Command):
    type: Literal["mark"]
    what: Literal["case", "bolus", "core"]
    target: Name | None = None
    time: Seconds | None = None
    label: _Label | None = None


class _CoreEdit(_Command):
    type: Literal["core_edit"]
    id: Count | None = None
    undo: bool = False
    target: Name | None = None


_ControlMessage = _Targets | _TargetEdit | _Anatomy | _CaseLabel | _Mark | _CoreEdit
_CONTROL: TypeAdapter[_ControlMessage] = TypeAdapter(Annotated[_ControlMessage, Field(discriminator="type")])
CONTROL_KINDS: dict[str, type[Command]] = {
    "targets": Targets,
    "target_edit": TargetEdit,
    "anatomy": Anatomy,
    "case_label": CaseLabel,
    "mark": Mark,
    "core_edit": CoreEdit,
}
_TYPE_NAMES = {kind: name for name, kind in CONTROL_KINDS.items()}


def validate(schema: TypeAdapter[Parsed], fields: object) -> Parsed:
    """Check a message's fields, or refuse it with its first fault."""
    try:
        return schema.validate_python(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(part for part in problem["loc"] if isinstance(part, str)) or "type"
        reason = "too_large" if problem["type"] == "string_too_long" else "malformed"
        raise RefusedMessage(reason, f"`{where}`: {problem['msg']:.200}") from error


def parse_control(fields: Mapping[str, Any], arrival: float, raw: memoryview | bytes = b"") -> Command:
    """Return the event that a control's fields and surfaces describe, or raise RefusedMessage."""
    try:
        message = validate(_CONTROL, fields)
        if isinstance(message, _Anatomy):
            return _anatomy(message, raw, arrival)
    except RefusedMessage as refusal:
        match fields:
            case {"type": "mark", "what": "case"}:  # even if faulty, it must clear the last patient
                return Mark(arrival=arrival, what="case")
            case {"type": "targets", "targets": list(listed)}:
                refusal.control, refusal.targets = "targets", tuple(_readable_targets(listed[:MAX_LISTED]))
            case {"type": "targets" | "target_edit" | "anatomy"}:
                refusal.control = "targets"
            case _:
                refusal.control = "mark"
        raise
    if isinstance(message, _Targets):
        targets = tuple(Target(**dict(target)) for target in message.targets)
        return Targets(arrival=arrival, targets=targets, case=message.case)
    return CONTROL_KINDS[message.type](arrival=arrival, **message.model_dump(exclude={"type"}))


def _readable_targets(listed: list[object]) -> Iterator[Target]:
    """Yield the names and positions that can still be read from a list that was refused."""
    for fields in listed:
        with suppress(ValidationError):
            yield Target(**dict(_NamedPosition.model_validate(fields)))


def _anatomy(message: _Anatomy, raw: memoryview | bytes, arrival: float) -> Anatomy:
    sizes = [*filter(None, [message.gland]), *message.lesions]
    if len(raw) != (needed := sum(12 * (each.vertices + each.triangles) for each in sizes)):
        raise RefusedMessage("malformed", f"the surfaces need {needed} bytes, and {len(raw)} came")
    surfaces, start = [], 0
    for size in sizes:
        vertices = np.frombuffer(raw, "<f4", 3 * size.vertices, start)
        triangles = np.frombuffer(raw, "<u4", 3 * size.triangles, start + vertices.nbytes)
        with np.errstate(invalid="ignore"):  # the engine refuses a NaN
            vertices_mm = vertices.astype(float).reshape(-1, 3)
        surfaces.append(Surface(vertices_mm, triangles.astype(np.int64).reshape(-1, 3)))
        start += vertices.nbytes + triangles.nbytes
    gland = surfaces.pop(0) if message.gland else None
    lesions = zip(message.lesions, surfaces, strict=True)
    return Anatomy(
        arrival=arrival,
        gland=gland,
        lesions=tuple(Lesion(each.name, surface, each.mri) for each, surface in lesions),
        remove_gland=message.remove_gland,
        case=message.case,
    )


def control_fields(event: Command) -> dict[str, Any]:
    """Return the fields that `parse_control` would turn into this event."""
    given = dict(vars(event))
    del given["arrival"]
    if isinstance(event, Anatomy):
        given["gland"] = event.gland and _size(event.gland)
        given["lesions"] = [
            {"name": each.name, "mri": each.mri, **_size(each.surface)} for each in event.lesions
        ]
    return {"type": _TYPE_NAMES[type(event)], **as_plain(given)}


def surface_bytes(*surfaces: Surface) -> bytes:
    """Return each surface's vertices as little-endian float32, and then its triangles as uint32."""
    return b"".join(
        each.vertices_mm.astype("<f4").tobytes() + each.triangles.astype("<u4").tobytes() for each in surfaces
    )


def _size(surface: Surface) -> dict[str, int]:
    return {"vertices": len(surface.vertices_mm), "triangles": len(surface.triangles)}
