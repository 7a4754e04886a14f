"""Everything that the engine can say. `time` is the scanner's time of the newest frame used.

A result is a frozen dataclass under `Result`. Its forms on the links and in a recording follow from its
fields, so the adapters need no code for a new one. To add a result, define it in this package and list it
in `RESULT_TYPES`. A method's reading is a `Reading`, which its `Method` names instead.
"""

from typing import Any

from sonograde.streamer.results.base import Key, Mri, PlacedTarget, Point, Result, Scene, Status, as_plain
from sonograde.streamer.results.findings import Core, Findings, TargetFinding
from sonograde.streamer.results.health import DeviceHealth, Health, LinkHealth, RecordingHealth, StreamHealth
from sonograde.streamer.results.maps import Map, Outline, Outlines, Overlay, Suggestion, Suggestions
from sonograde.streamer.results.readings import (
    BolusState,
    BolusStatus,
    Curve,
    Grade,
    Guide,
    Needle,
    Perfusion,
    Reading,
    RegionCurve,
    Row,
    Strip,
    risk_words,
    with_reason,
)

__all__ = [
    "RESULT_TYPES",
    "BolusState",
    "BolusStatus",
    "Core",
    "Curve",
    "DeviceHealth",
    "Findings",
    "Grade",
    "Guide",
    "Health",
    "Key",
    "LinkHealth",
    "Map",
    "Mri",
    "Needle",
    "Outline",
    "Outlines",
    "Overlay",
    "Perfusion",
    "PlacedTarget",
    "Point",
    "Reading",
    "RecordingHealth",
    "RegionCurve",
    "Result",
    "Row",
    "Scene",
    "Status",
    "StreamHealth",
    "Strip",
    "Suggestion",
    "Suggestions",
    "TargetFinding",
    "as_fields",
    "as_plain",
    "risk_words",
    "with_reason",
]

RESULT_TYPES: tuple[type[Result], ...] = (
    Grade,
    Perfusion,
    Map,
    Scene,
    Findings,
    Health,
    Guide,
    Outlines,
    Suggestions,
)
"""The results that this package defines, by which a recording is read back."""


def as_fields(result: Result) -> dict[str, Any]:
    """The result as JSON and msgpack carry it. A field without a value is absent; pixels travel apart."""
    plain: dict[str, Any] = as_plain(result)
    if isinstance(result, Map):
        plain |= {"shape": list(result.pixels.shape), "dtype": result.pixels.dtype.str}
    return plain
