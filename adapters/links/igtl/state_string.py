"""The JSON of the `Sonograde` device, which must fit into one STRING whatever the targets are called.

It is written at the fullest level of detail that fits. The last level always fits the readings of two
methods. If further results still overflow it, the longest are left out.
"""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import numpy as np

from sonograde.adapters.links.igtl.content import MAX_STRING_BYTES
from sonograde.adapters.links.igtl.framing import cut_text
from sonograde.streamer.results import Reading, Result


class _Detail(NamedTuple):
    """The fields that are left out of a result, and of the earlier readings within it."""

    without: frozenset[str]
    earlier_without: frozenset[str]
    cuts_text: bool = False


_BULK = frozenset({"spectrum", "rois", "strip", "curve", "needle", "needle_angle_deg"})
_FINE = _BULK | {"motion_mm", "snr_db", "firing_time", "intervals", "bolus", "risk_sources", "risk_model"}
_IMPLIED = _FINE | {"target", "progress", "model", "plane_offset_mm"}
_WORDY = _FINE | {"reason", "model", "links"}
_BARE = _WORDY | {"parameters", "plane_offset_mm", "counts", "devices", "streams", "recording", "latency"}
_DETAILS = (
    _Detail(_BULK, _BULK),
    _Detail(_BULK, _FINE),
    _Detail(_FINE, _FINE),
    _Detail(_FINE, _IMPLIED),
    _Detail(_WORDY, _IMPLIED | {"counts", "status"}),
    _Detail(_BARE, _BARE | _IMPLIED),
    _Detail(_BARE, _BARE | _IMPLIED, cuts_text=True),
)
_CLOCKS = frozenset({"time", "firing_time"})
"""These fields are times on the scanner's clock, which need more than four figures."""
_CUT_BYTES = 64
_CUT_ITEMS = 8

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class StateString:
    """Remembers each result's text, since most results are the same from one frame to the next."""

    def __init__(self) -> None:
        self._texts: list[dict[int, tuple[Result, bytes]]] = [{} for _ in _DETAILS]

    def write(self, results: Sequence[Result]) -> bytes:
        """Return the results as JSON of at most MAX_STRING_BYTES."""
        for level, detail in enumerate(_DETAILS):
            known = self._texts[level]
            texts = {id(each): known.get(id(each)) or (each, _text(each, detail)) for each in results}
            self._texts[level] = texts
            listed = [text for _, text in texts.values()]
            if len(whole := _joined(listed, shortened=level > 0)) <= MAX_STRING_BYTES:
                return whole
        while len(whole := _joined(listed, shortened=True)) > MAX_STRING_BYTES:
            listed.remove(max(listed, key=len))
        return whole


def _joined(texts: list[bytes], shortened: bool) -> bytes:
    return b'{"results":[%b]%b}' % (b",".join(texts), b',"shortened":true' if shortened else b"")


def _text(result: Result, detail: _Detail) -> bytes:
    fields = {"type": result.type, **_fields(result, detail.without, detail)}
    return _to_json(fields).encode(errors="replace")


def _fields(value: object, without: frozenset[str], detail: _Detail) -> dict[str, Any]:
    fields = {
        key: plain
        for key, item in vars(value).items()
        if item is not None and key not in without and (plain := _rounded(item, detail)) is not None
    }
    for key in _CLOCKS & fields.keys():
        fields[key] = round(float(vars(value)[key]), 6)
    return fields


def _rounded(value: Any, detail: _Detail) -> Any:
    """Return a value as JSON takes it, with numbers to four figures. Arrays and NaN give None."""
    if value is None or isinstance(value, np.ndarray):
        return None
    if isinstance(value, str):
        return _cut(value) if detail.cuts_text else value
    if isinstance(value, int):
        return value
    if isinstance(value, tuple | list):
        return [_rounded(item, detail) for item in (value[:_CUT_ITEMS] if detail.cuts_text else value)]
    if isinstance(value, float) or hasattr(value, "item"):
        return float(f"{value:.4g}") if math.isfinite(value) else None
    if is_dataclass(value):
        return _fields(
            value, detail.earlier_without if isinstance(value, Reading) else detail.without, detail
        )
    assert isinstance(value, Mapping)
    return {key: plain for key, item in value.items() if (plain := _rounded(item, detail)) is not None}


def _cut(text: str) -> str:
    """Shorten a long text. Names often share their start, so it ends in a checksum of the whole."""
    if len(_to_json(text).encode(errors="replace")) <= _CUT_BYTES:
        return text
    start = cut_text(
        "".join(filter(str.isprintable, text)).replace('"', "'").replace("\\", "/"), _CUT_BYTES - 12
    )
    return f"{start}~{zlib.crc32(text.encode(errors='replace')):08x}"
