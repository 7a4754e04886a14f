"""What a viewer asks for, and the one binary message that answers it.

An update is the length of its header (little-endian uint32), the header as JSON `{"results": [...]}`, and
then each map's raw pixels in the order of the results. Each of these parts is padded to a multiple of four
bytes, so that the browser can view floats in place.
"""

import json
import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any

from pydantic import Field

from sonograde.streamer.limits import MAX_TARGETS
from sonograde.streamer.results import Grade, Map, Perfusion, Result, as_fields
from sonograde.streamer.settings import Name, Section


class Pull(Section):
    """Asks for whatever has changed since the last update."""

    maps: Annotated[frozenset[Name], Field(max_length=32)] = frozenset()
    spectrum: Name | None = None
    """The one target whose grades come with their spectrum."""


def encode_update(results: Sequence[Result], pull: Pull) -> bytes:
    header = json.dumps({"results": [_fields(result, pull) for result in results]}).encode()
    header += b" " * (-len(header) % 4)
    parts: list[bytes | memoryview] = [struct.pack("<I", len(header)), header]
    for result in results:
        if isinstance(result, Map):
            parts += [result.pixels.data, bytes(-result.pixels.nbytes % 4)]
    return b"".join(parts)


def _fields(result: Result, pull: Pull) -> dict[str, Any]:
    """Leaves out the long lists, which would hold the GIL for most of an update's time."""
    if isinstance(result, Perfusion):
        return as_fields(replace(result, curve=None))
    if not isinstance(result, Grade):
        return as_fields(result)
    spectrum = result.spectrum if result.target == pull.spectrum else None
    fields = as_fields(replace(result, spectrum=spectrum, last=None, pre_core=None))
    past = {"last": result.last, "pre_core": result.pre_core}
    return fields | {name: _past_fields(grade) for name, grade in past.items() if grade}


@lru_cache(2 * MAX_TARGETS)
def _past_fields(grade: Grade) -> dict[str, Any]:
    """The same past grade comes again with every frame."""
    return as_fields(replace(grade, spectrum=None, last=None, pre_core=None))
