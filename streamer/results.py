"""Everything that the engine can say. `time` is the scanner's time of the newest frame used."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from typing import Any, ClassVar, Literal

import numpy as np

from sonograde.models.arrays import Array, Floats

Mri = Literal["low", "intermediate", "high"]
Point = tuple[float, float, float]
Status = Literal[
    "ok",
    "filling",
    "moving",
    "out_of_plane",
    "tracking_lost",
    "no_signal",
    "bad_signal",
    "unfamiliar",
    "no_model",
]

BolusState = Literal["waiting", "running", "interrupted", "never_arrived", "complete"]

_LOCAL = {"local": True}
"""Marks a field that `as_fields` leaves out."""
_PLAIN = frozenset({type(None), bool, int, str})


@dataclass(frozen=True, kw_only=True, eq=False)
class Strip:
    """What a full steady window measured along a target's needle: the model's input, and training's."""

    spectra: Mapping[str, Floats]
    """By recipe. Each is (20, 50) float32, with a NaN row where the ROI has no echo to grade. The
    `aligned` ones are pooled over the hold. The others are there only if they are needed."""
    conditions: Mapping[str, float]
    """What the window was taken under, such as `motion_mm`."""
    start_time: float
    bridged: int
    """Lost frames that were interpolated."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Grade:
    type: ClassVar[str] = "grade"

    target: str
    time: float | None
    status: Status
    reason: str | None = None
    """Plain words for the operator: why there is no grade, and what to do."""
    progress: float = 0.0
    spectrum: Floats | None = None
    grade: str | None = None
    score: float | None = None
    aggressive_score: float | None = None
    counts: Mapping[str, int] | None = None
    """ROIs by class: `benign`, `other`, `G3`, `G4` and `unknown`."""
    rois: tuple[int, ...] | None = None
    """Each ROI's `rf.class` code, in pairs across the needle from its shallow end."""
    needle_angle_deg: float | None = None
    motion_mm: float | None = None
    """How far the tissue at the target ranged in the image plane during the window, pulse aside."""
    snr_db: float | None = None
    """The echo's power at the target, over that of the noise."""
    firing_time: float | None = None
    """The scanner's time of the latest frame in this case that showed a needle firing."""
    model: str | None = None
    simulated: bool | None = None
    strip: Strip | None = field(default=None, metadata=_LOCAL)
    # The engine adds the rest.
    combined_grade: str | None = None
    flags: tuple[str, ...] | None = None
    last: "Grade | None" = None
    pre_core: "Grade | None" = None
    """The `ok` result that stands for the target's first core."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Curve:
    """One place's contrast curve. Times count from the plane's contrast arrival."""

    times_s: Floats
    measured_db: Floats
    fitted_db: Floats | None = None
    fit_end_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class BolusStatus:
    """How far one injection of contrast has come."""

    state: BolusState
    number: int
    """Counts the case's boluses from 1. It is 0 before the first mark or contrast."""
    elapsed_s: float | None = None
    """Since the injection's mark or, without one, since the contrast arrived. It stops when the bolus
    is interrupted or ends."""
    marked: bool = False
    """The injection was marked, so `elapsed_s` counts from the mark."""
    ended: bool = False
    """The bolus takes no more frames. An interrupted one that has not ended can still go on."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Perfusion:
    type: ClassVar[str] = "perfusion"

    target: str
    time: float | None
    status: Status
    reason: str | None = None
    progress: float = 0.0
    final: bool = False
    bolus: BolusStatus | None = None
    """The bolus that this reading is of, as it stood then. A target may keep an earlier bolus's reading."""
    parameters: Mapping[str, float] | None = None
    intervals: Mapping[str, tuple[float, float]] | None = None
    """The 90% intervals of `mu`, `kappa` and `pt`, each as (low, high)."""
    flags: tuple[str, ...] | None = None
    """`plane_unverified`: neither a pose nor a B-mode panel showed that the probe kept its plane."""
    score: float | None = None
    confidence: float | None = None
    model: str | None = None
    simulated: bool | None = None
    curve: Curve | None = None
    """Only on a final reading."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Map:
    type: ClassVar[str] = "map"

    name: str
    time: float
    pixels: Array = field(metadata=_LOCAL)
    """(rows, columns), C order. float32 with NaN for unknown, or uint8 with 0 for unknown."""
    index_to_world: Floats
    """(4, 4), applied to (column, row, 0, 1)."""
    final: bool = False
    arrival_time: float | None = None
    bolus_number: int | None = None
    """Of the bolus that a contrast parameter map was measured from."""
    covariance: Floats | None = field(default=None, metadata=_LOCAL)
    """For training, on `dce.kappa`: each pixel's (4, 4), as `models.dce.uncertainty` describes it."""
    model: str | None = None
    simulated: bool | None = None
    blank: bool | None = None
    """True on the all-unknown map that replaces one that has stopped being true."""


@dataclass(frozen=True, kw_only=True)
class PlacedTarget:
    name: str
    position_mm: Point | None
    """In the world. Absent while the registration is missing."""
    mri: Mri | None = None
    cores: int = 0
    """How many have been taken where it now is."""
    needle_angle_deg: float | None = None
    id: int = 0
    """Stays the same through a move, a new name and a restart. No other target of the case ever has it."""
    source: Literal["list", "edit"] = "list"
    """What added it. A list replaces only the targets that came in lists."""
    listed_mm: Point | None = None
    """Where its list put it, if a registration takes that to the world."""
    serial: int = field(default=0, metadata=_LOCAL)
    """Changes whenever the target's readings must be forgotten. No two targets share one."""


@dataclass(frozen=True, kw_only=True)
class Scene:
    """The case and its targets. A viewer drops what it holds for any other."""

    type: ClassVar[str] = "scene"

    case: int
    """Counts from 1 in each run of the engine."""
    targets: tuple[PlacedTarget, ...]
    started: float | None = None
    """The service's own clock when the case began. It tells apart two runs' cases of one number."""
    resumed: bool | None = None
    """True once the case has been taken up again after a restart."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Core:
    """One marked core, and the readings that stand for it."""

    id: int
    """What a `CoreEdit` names it by. No other core of the case ever has it."""
    number: int
    """Counts the case's cores from 1, leaving out those whose marks were undone."""
    target: PlacedTarget
    """With the name and place that it had at the firing, and its MRI level as last corrected."""
    target_core: int
    """Counts the cores under that name from 1, as a sheet's `core` column does."""
    label: str | None = None
    time: float | None = None
    """The scanner's time of the firing if the RF showed it, and otherwise of the mark."""
    firing_seen: bool = False
    status: Status
    """That of `hold` or, without one, what the target showed as the needle fired."""
    reason: str | None = None
    """Why the core has no grade."""
    hold: Grade | None = None
    """The last full, steady window before the needle. It has a grade only if `status` is `ok`."""
    perfusion: Perfusion | None = None
    """From the last bolus before the core or, without one, the first after it. It has no `curve`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class TargetFinding:
    """What was read at one target in one place. A target that moves over 1 mm begins another."""

    target: PlacedTarget
    fate: Literal["moved", "removed"] | None = None
    grade: Grade | None = None
    """The latest of its best readings: a grade without flags, any grade, or the nearest that it came."""
    last: Grade | None = None
    """Its latest `ok` reading, if that is not `grade`."""
    perfusions: tuple[Perfusion, ...] = ()
    """One for each bolus that was measured here, without its `curve`, or else one that says why none was."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Findings:
    """The record of a case. Whatever shows, lists or trains on a core takes it from here."""

    type: ClassVar[str] = "findings"

    case: int
    cores: tuple[Core, ...] = ()
    targets: tuple[TargetFinding, ...] = ()


@dataclass(frozen=True, kw_only=True)
class DeviceHealth:
    received: int
    used: int
    dropped: Mapping[str, int]
    rate_hz: float


@dataclass(frozen=True, kw_only=True)
class LinkHealth:
    state: str
    peers: int
    detail: str | None = None


@dataclass(frozen=True, kw_only=True)
class StreamHealth:
    device: str
    status: Status
    reason: str | None = None
    progress: float = 0.0
    """Of the hold, or of the bolus's two minutes."""
    bolus: BolusStatus | None = None
    """The contrast stream's newest bolus."""
    model: str | None = None
    simulated: bool | None = None
    maps_made: int = 0
    maps_discarded: int = 0


@dataclass(frozen=True, kw_only=True)
class RecordingHealth:
    state: Literal["recording", "shedding", "stopped"]
    reason: str | None = None
    file: str | None = None
    written_bytes: int = 0
    free_bytes: int | None = None
    shed: int = 0
    """Events that were not recorded."""


@dataclass(frozen=True, kw_only=True)
class Health:
    type: ClassVar[str] = "health"

    time: float | None
    devices: Mapping[str, DeviceHealth]
    links: Mapping[str, LinkHealth]
    streams: Mapping[str, StreamHealth]
    problems: tuple[str, ...]
    """Why the service is not well, in plain words. Empty when it is."""
    notices: tuple[str, ...] | None = None
    """What the room should know although all is well, such as that the case was resumed."""
    recording: RecordingHealth | None = None
    latency: Mapping[str, float] | None = None
    """`grade_median_ms`, `grade_p99_ms`, `map_median_ms` and `map_p99_ms`, from arrival to hand-over."""


Result = Grade | Perfusion | Map | Scene | Findings | Health


def as_fields(result: Result) -> dict[str, Any]:
    """The result as JSON and msgpack carry it. A field without a value is absent; pixels travel apart."""
    plain: dict[str, Any] = as_plain(result)
    if isinstance(result, Map):
        plain |= {"shape": list(result.pixels.shape), "dtype": result.pixels.dtype.str}
    return plain


def as_plain(value: Any) -> Any:
    """Any part of a result as lists, dictionaries and scalars. Arrays are flattened, and NaN is None."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic):
        known = np.isfinite(value)
        plain = value if known.all() else np.where(known, value, np.array(None))
        return plain.ravel().tolist() if plain.ndim else plain.item()
    if isinstance(value, tuple | list):
        return [item if type(item) in _PLAIN else as_plain(item) for item in value]
    if is_dataclass(value):
        value = {name: getattr(value, name) for name in _shared_fields(value.__class__)}
    return {
        key: plain
        for key, item in value.items()
        if (plain := item if type(item) in _PLAIN else as_plain(item)) is not None
    }


@cache
def _shared_fields(kind: Any) -> tuple[str, ...]:
    shared = tuple(each.name for each in fields(kind) if "local" not in each.metadata)
    return ("type", *shared) if hasattr(kind, "type") else shared
