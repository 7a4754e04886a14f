"""Turns parsed JSON back into the dataclass that it was written from, by that class's annotations.

pydantic checks the types. This module adds what it lacks, at any depth: arrays, and the fields that were
left out because they had no value. So a new event, result or field needs no code here.
"""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from sonograde.models.arrays import Array
from sonograde.streamer.results import Curve, Reading

Converter = Callable[[Any], Any]
ReadingTypes = tuple[Any, ...]
"""The `Reading` classes of the methods that the recording is read with."""

_MATRIX_NAMES = ("matrix", "_to_world", "registration")
"""An array whose name ends in one of these is 4 × 4, and is written as 16 numbers."""


def array_to_json(value: Array) -> Any:
    """Return an array as nested lists, or a 4 × 4 matrix as 16 numbers."""
    return (value.ravel() if value.shape == (4, 4) else value).tolist()


def from_fields(kind: type, given: dict[str, Any], readings: ReadingTypes) -> Any:
    """Build a `kind` from its fields, or raise ValueError, TypeError, KeyError or AttributeError.

    A field that maps reading types to readings may hold any of `readings`.
    """
    return _validator(kind).validate_python([_complete(kind, readings, given)])[0]


@cache
def _validator(kind: Any) -> TypeAdapter[Any]:
    # In a list, since pydantic takes no configuration for a bare dataclass.
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))


def _complete(kind: type, readings: ReadingTypes, given: Any) -> Any:
    """Add the fields that were left out as None, and convert those that pydantic cannot."""
    if not isinstance(given, dict):
        return given
    optional, converters = _plan(kind, readings)
    complete = optional | given
    for name, convert in converters.items():
        if complete.get(name) is not None:
            complete[name] = convert(complete[name])
    if kind is Curve and len({each.shape for each in complete.values() if isinstance(each, np.ndarray)}) > 1:
        raise ValueError("a curve's series differ in length")
    return complete


@cache
def _plan(kind: Any, readings: ReadingTypes) -> tuple[dict[str, None], dict[str, Converter]]:
    """The class's fields that may be None and have no default, and those that hold arrays or dataclasses."""
    hints = get_type_hints(kind)
    optional = {
        each.name: None
        for each in fields(kind)
        if each.default is MISSING and NoneType in get_args(hints[each.name])
    }
    converters = {each.name: _converter(each.name, hints[each.name], readings) for each in fields(kind)}
    return optional, {name: convert for name, convert in converters.items() if convert and name != "pixels"}


def _converter(name: str, hint: Any, readings: ReadingTypes) -> Converter | None:
    """Return None where pydantic needs no help. Of a union, the first member that needs help is taken."""
    origin, parts = get_origin(hint), get_args(hint)
    if isinstance(hint, type) and is_dataclass(hint):
        return partial(_complete, hint, readings)
    if origin is Mapping and parts[1] is Reading:
        kinds = {kind.type: kind for kind in readings}
        return lambda items: {key: from_fields(kinds[key], item, readings) for key, item in items.items()}
    if origin is np.ndarray or origin is np.typing.NDArray:
        return _matrix if name.endswith(_MATRIX_NAMES) else _TRIPLES.get(name, _array)
    inner = next(filter(None, (_converter(name, part, readings) for part in parts)), None)
    if inner is None or origin in (Union, UnionType):
        return inner
    if origin in (dict, Mapping):
        return lambda items: {key: inner(item) for key, item in items.items()}
    if origin is tuple and ... not in parts:
        each = [_converter(name, part, readings) or (lambda item: item) for part in parts]
        return lambda items: [item and convert(item) for convert, item in zip(each, items, strict=True)]
    return lambda items: [item and inner(item) for item in items]


def _array(numbers: Any) -> Array:
    return np.array(numbers, dtype=float, ndmin=1)


def _matrix(numbers: Any) -> Array:
    return _array(numbers).reshape(4, 4)


def _triples(dtype: type, numbers: Any) -> Array:
    return np.array(numbers, dtype).reshape(-1, 3)


_TRIPLES: dict[str, Converter] = {
    "points_mm": partial(_triples, float),
    "vertices_mm": partial(_triples, float),
    "triangles": partial(_triples, np.int64),
}
"""The arrays of shape (N, 3), by their fields' names."""
