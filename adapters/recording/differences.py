"""How one result differs from another, beyond rounding."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sonograde.streamer.results import Map, Result, Scene, as_fields

TOLERANCE = 1e-4
"""Numbers agree within this, absolute up to 1 and relative beyond. For times it is always absolute."""
PIXEL_TOLERANCE = 5e-4
"""The same for a map's pixels, which are not averaged as a grade is. Between processors with and without
AVX-512, rounding alone moves a few pixels of `rf.confidence` by 1.5e-4."""
_TIMES = ("time", "arrival_time")


@dataclass(frozen=True)
class Difference:
    """One field in which a result differs, with the first change in words."""

    result: str
    field: str
    words: str
    one_sided: bool = False
    """The field has a value in only one of the two."""


def differences(recorded: Result | None, replayed: Result | None) -> list[Difference]:
    """Compare two results field by field. Either one may be missing."""
    either = recorded or replayed
    assert either
    kind, name = either.key
    what = f"{kind} {name!r}" if name else kind
    time = getattr(either, "time", None)
    when = "" if time is None else f"at {time:.2f} s: "
    if recorded is None or replayed is None:
        return [Difference(what, "presence", f"{when}only {'recorded' if recorded else 'replayed'}", True)]
    if isinstance(recorded, Scene) and isinstance(replayed, Scene) and recorded.started is None:
        # The first release gave targets no identity.
        targets = (replace(each, id=0, source="list", listed_mm=None) for each in replayed.targets)
        replayed = replace(replayed, targets=tuple(targets))
    old, new = as_fields(recorded), as_fields(replayed)
    found = []
    if old != new:
        for field in old | new:
            # A case's number and start depend on what the service did before it.
            if field not in ("case", "started") and (
                words := _first_change(old.get(field), new.get(field), field)
            ):
                found.append(Difference(what, field, when + words, field not in old or field not in new))
    if isinstance(recorded, Map) and isinstance(replayed, Map) and old["shape"] == new["shape"]:
        a, b = recorded.pixels, replayed.pixels
        if not np.array_equal(a, b, equal_nan=True):
            a, b = a.astype(np.float64), b.astype(np.float64)
            with np.errstate(invalid="ignore"):
                close = (np.abs(a - b) <= PIXEL_TOLERANCE * np.maximum(1, np.abs(b))) | (a == b)
            if count := np.count_nonzero(~close & ~(np.isnan(a) & np.isnan(b))):
                found.append(Difference(what, "pixels", f"{when}{count} of {a.size} differ"))
    return found


def _first_change(old: Any, new: Any, name: str) -> str | None:
    """Describe the first place where two plain values differ, at any depth."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if words := _first_change(old.get(key), new.get(key), key):
                return f"[{key}] {words}"
        return None
    if isinstance(old, int | float) and isinstance(new, int | float):
        same = abs(old - new) <= TOLERANCE * (1 if name in _TIMES else max(1, abs(new)))
    else:
        same = old == new
    return None if same else f"was {_brief(old)}, is now {_brief(new)}"


def _brief(value: Any) -> str:
    text = "absent" if value is None else f"{value:.10g}" if isinstance(value, float) else repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
