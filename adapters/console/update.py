"""What a viewer asks for, and the one binary message that answers it.

An update is the length of its header (little-endian uint32), the header as JSON, and then each map's raw
pixels in the order of the results. Each of these parts is padded to a multiple of four bytes, so that the
browser can view floats in place. The header holds the `results`, and the service's `clock` in seconds, by
which a page says when it gave a command.
"""

import json
import struct
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any

from pydantic import Field

from sonograde.streamer.limits import MAX_TARGETS
from sonograde.streamer.results import Core, Findings, Grade, Map, Perfusion, Result, as_fields
from sonograde.streamer.settings import Name, Section


class Pull(Section):
    """Asks for whatever has changed since the last update."""

    maps: Annotated[frozenset[Name], Field(max_length=32)] = frozenset()
    spectrum: Name | None = None
    """The one target whose grades come with their spectrum."""


def encode_update(results: Sequence[Result], pull: Pull) -> bytes:
    texts = ", ".join(_as_json(result, pull) for result in results)
    header = f'{{"results": [{texts}], "clock": {time.perf_counter()}}}'.encode()
    header += b" " * (-len(header) % 4)
    parts: list[bytes | memoryview] = [struct.pack("<I", len(header)), header]
    for result in results:
        if isinstance(result, Map):
            parts += [result.pixels.data, bytes(-result.pixels.nbytes % 4)]
    return b"".join(parts)


def _as_json(result: Result, pull: Pull) -> str:
    """Leaves out the long lists, which would hold the GIL for most of an update's time."""
    if isinstance(result, Grade):
        return _grade_json(result, result.target == pull.spectrum)
    if isinstance(result, Findings):
        return _findings_json(result.case, result.cores, tuple(each.target.name for each in result.targets))
    return json.dumps(as_fields(replace(result, curve=None) if isinstance(result, Perfusion) else result))


@lru_cache(1)
def _findings_json(case: int, cores: tuple[Core, ...], names: tuple[str, ...]) -> str:
    """The page shows the cores alone. Of the targets' findings it needs only which names have been used."""
    brief = tuple(replace(core, hold=core.hold and replace(core.hold, spectrum=None)) for core in cores)
    return json.dumps(as_fields(Findings(case=case, cores=brief)) | {"names": names})


@lru_cache(2 * MAX_TARGETS)
def _grade_json(grade: Grade, with_spectrum: bool) -> str:
    """Made once for all viewers."""
    spectrum = grade.spectrum if with_spectrum else None
    fields = as_fields(replace(grade, spectrum=spectrum, last=None, pre_core=None))
    past = {"last": grade.last, "pre_core": grade.pre_core}
    return json.dumps(fields | {name: _past_fields(each) for name, each in past.items() if each})


@lru_cache(2 * MAX_TARGETS)
def _past_fields(grade: Grade) -> dict[str, Any]:
    """The same past grade comes again with every frame."""
    return as_fields(replace(grade, spectrum=None, last=None, pre_core=None))
