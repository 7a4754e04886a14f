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
from sonograde.streamer.results import Core, Findings, Guide, Map, Outlines, Reading, Result, as_fields
from sonograde.streamer.settings import Name, Section

_LONG_FIELDS = ("spectrum", "curve")


class Pull(Section):
    """Asks for whatever has changed since the last update."""

    maps: Annotated[frozenset[Name], Field(max_length=32)] = frozenset()
    spectrum: Name | None = None
    """The one target whose grades come with their spectrum."""


def encode_update(results: Sequence[Result], pull: Pull) -> bytes:
    """Return the update that carries these results."""
    texts = ", ".join(_as_json(result, pull) for result in results)
    header = f'{{"results": [{texts}], "clock": {time.perf_counter()}}}'.encode()
    header += b" " * (-len(header) % 4)
    parts: list[bytes | memoryview] = [struct.pack("<I", len(header)), header]
    for result in results:
        if isinstance(result, Map):
            parts += [result.pixels.data, bytes(-result.pixels.nbytes % 4)]
    return b"".join(parts)


def _as_json(result: Result, pull: Pull) -> str:
    """Return a result as JSON without its long lists, which would hold the GIL for most of an update."""
    if isinstance(result, Reading):
        return _reading_json(result, result.target == pull.spectrum)
    if isinstance(result, Findings):
        return _findings_json(result.case, result.cores, tuple(each.target.name for each in result.targets))
    if isinstance(result, Guide):
        result = replace(result, grade=replace(result.grade, spectrum=None, last=None, pre_core=None))
    if isinstance(result, Outlines):  # a hundredth of a millimetre takes a third of the digits
        lines = (replace(line, points_mm=line.points_mm.astype(float).round(2)) for line in result.outlines)
        result = replace(result, outlines=tuple(lines))
    return json.dumps(as_fields(result))


@lru_cache(1)
def _findings_json(case: int, cores: tuple[Core, ...], names: tuple[str, ...]) -> str:
    """The page shows the cores alone. Of the targets' findings it needs only which names have been used."""
    brief = tuple(replace(core, hold=core.hold and replace(core.hold, spectrum=None)) for core in cores)
    return json.dumps(as_fields(Findings(case=case, cores=brief)) | {"names": names})


@lru_cache(4 * MAX_TARGETS)
def _reading_json(reading: Reading, with_spectrum: bool) -> str:
    """Encode a reading once for all viewers. A page asks for a curve apart."""
    earlier = {
        name: _earlier_fields(each) for name, each in vars(reading).items() if isinstance(each, Reading)
    }
    return json.dumps(_fields_without(reading, ("curve",) if with_spectrum else _LONG_FIELDS) | earlier)


@lru_cache(2 * MAX_TARGETS)
def _earlier_fields(reading: Reading) -> dict[str, Any]:
    """Convert an earlier reading within another once, since it comes again with every frame."""
    return _fields_without(reading, _LONG_FIELDS)


def _fields_without(reading: Reading, names: tuple[str, ...]) -> dict[str, Any]:
    """Return a reading's fields, but for the named ones and any earlier readings that it holds."""
    cleared: dict[str, Any] = {
        name: None for name, value in vars(reading).items() if name in names or isinstance(value, Reading)
    }
    return as_fields(replace(reading, **cleared))
