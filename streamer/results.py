"""Everything that the engine can say. `time` is the scanner's time of the newest frame used.

A result is a frozen dataclass under `Result`. Its forms on the links and in a recording follow from its
fields, so the adapters need no code for a new one. To add a result, define it here and list it in
`RESULT_TYPES`. A method's reading is a `Reading`, which its `Method` names instead.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache, cached_property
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

Key = tuple[str, str]
"""A result's type, and which one of that type it is."""
Row = dict[str, object]
"""The cells of a table's row, by column."""


class Result:
    """Anything that the engine publishes."""

    type: ClassVar[str]
    """The result's name on the links and in recordings."""
    repeats_on_replay: ClassVar[bool] = True
    """The same events give the same result, so the replay check compares it. Load decides the others."""

    @property
    def key(self) -> Key:
        """A result replaces the earlier one with the same key."""
        return self.type, ""

    def outlasts(self, scene: "Scene") -> bool:
        """Whether the result is still true once this scene is published."""
        return True


@dataclass(frozen=True, kw_only=True, eq=False)
class Reading(Result):
    """What one method says of one target now.

    A subclass is declared with the same options as this class, and each field that it adds has a default:
    the engine makes a reading from a status alone when there is no evidence.
    """

    title: ClassVar[str]
    """What a summary calls the reading."""

    target: str
    """The target's name."""
    time: float | None
    """The scanner's time, in seconds, of the newest frame used."""
    status: Status
    """Whether there is a result. Only `ok` has one."""
    reason: str | None = None
    """Plain words for the operator: why there is no result, and what to do."""
    progress: float = 0.0
    """How much of the evidence has been gathered, from 0 to 1."""
    model: str | None = None
    """The identity of the model that gave this result."""
    simulated: bool | None = None
    """True if that model was trained on the simulator."""

    @property
    def key(self) -> Key:
        return self.type, self.target

    def outlasts(self, scene: "Scene") -> bool:
        return self.target in scene.target_names

    @property
    def shows_cancer(self) -> bool:
        """Whether a viewer should give the target its warning colour."""
        return False

    def label(self) -> list[str]:
        """Short phrases for the target's label in a viewer, the most important first, if it has a result."""
        return []

    def summary(self) -> str:
        """The reading in one line."""
        return with_reason(", ".join(self.label()) or self.status, self.reason)

    def row(self) -> Row:
        """The reading's cells in a table. Its type begins each column's name, since methods share a row."""
        return {
            f"{self.type}_{name}": value
            for name, value in as_fields(self).items()
            if name not in ("type", "target") and not isinstance(value, list | dict)
        }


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
    series: Floats | None = None
    """(20, 100) float32: each ROI's own displacement in µm. It is there only if it is needed."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Grade(Reading):
    """The RF reading of one target. Each target gets one for every RF frame served."""

    type: ClassVar[str] = "grade"
    title: ClassVar[str] = "RF"

    status: Status
    """Whether there is a grade. Only `ok` has one, with its scores, counts and model."""
    reason: str | None = None
    """Why there is no grade and what to do, in plain words for the operator."""
    progress: float = 0.0
    """The share of its window that the hold has filled, from 0 to 1."""
    spectrum: Floats | None = None
    """Bins 1 to 50 of the newest full window, in the scanner's units, as a mean over the needle's ROIs."""
    grade: str | None = None
    """The grade of the whole hold so far: `benign`, `GS<=3+4`, `GS>=4+3`, or `cancer` where the model or this
    hold cannot tell the Gleason grade."""
    score: float | None = None
    """The ROIs' mean probability of cancer."""
    aggressive_score: float | None = None
    """The ROIs' mean probability of Gleason pattern 4."""
    counts: Mapping[str, int] | None = None
    """The number of ROIs in each class: `benign`, `other`, `G3`, `G4` and `unknown`."""
    rois: tuple[int, ...] | None = None
    """Each ROI's `rf.class` code, in pairs across the needle from its shallow end."""
    needle_angle_deg: float | None = None
    """The angle of the strip of ROIs, once the target has a place in the image."""
    plane_offset_mm: float | None = None
    """The target's signed distance from the image plane, along the third axis of the picture's
    `index_to_world`. It is there whenever the probe and the target both have a place."""
    motion_mm: float | None = None
    """How far the tissue at the target ranged in the image plane during a full window, pulse aside."""
    snr_db: float | None = None
    """The echo's power at the target over that of the noise, in a full window. A moving hand keeps it under
    about 35 dB."""
    firing_time: float | None = None
    """The scanner's time of the latest frame in this case that showed a needle firing."""
    strip: Strip | None = field(default=None, metadata=_LOCAL)
    needle: "Needle | None" = field(default=None, metadata=_LOCAL)
    """Where a core would lie, while the target is in the image plane."""
    # The record of findings adds the rest.
    combined_grade: str | None = None
    """The paper's MRI override: `benign` for an MRI level of `low`, and `GS>=4+3` for `high`, whatever the RF
    shows. Only for `intermediate` is it `grade`."""
    risk: float | None = None
    """With a risk model, in an `ok` result: the probability of ISUP grade group 2 or more."""
    risk_sources: tuple[str, ...] | None = None
    """Those of `rf`, `contrast` and `mri` that `risk` rests on."""
    risk_model: str | None = None
    """The identity of the model that gave `risk`."""
    flags: tuple[str, ...] | None = None
    """Reasons to trust a full window less. `after_contrast` means bubbles or a `bolus` mark in the last ten
    minutes, and `after_core` that a needle has been through this target."""
    last: "Grade | None" = None
    """The target's latest `ok` result in this case, while `status` is not `ok`."""
    pre_core: "Grade | None" = None
    """The `ok` result that stands for the target's first core."""

    @property
    def shows_cancer(self) -> bool:
        return self.status == "ok" and self.grade not in (None, "benign")

    def label(self) -> list[str]:
        if self.status != "ok" or not self.grade:
            return []
        counts = self.counts or {}
        verdict = f"{self.grade} ({counts.get('G3', 0) + counts.get('G4', 0)}/{sum(counts.values())})"
        if self.flags:
            verdict += " after " + "+".join(flag.removeprefix("after_") for flag in self.flags)
        phrases = [verdict]
        if self.pre_core:
            phrases.append(f"was {self.pre_core.grade}")
        if self.risk is not None:
            phrases.append(f"risk {risk_words(self.risk)}")
        if self.combined_grade not in (None, self.grade):
            phrases.append(f"MRI override {self.combined_grade}")
        return phrases

    def summary(self) -> str:
        if self.status != "ok":
            return with_reason(self.status, self.reason)
        notes = [str(self.grade), f"score {self.score:.2f}"]
        if self.aggressive_score is not None:
            notes.append(f"aggressive {self.aggressive_score:.2f}")
        notes.append(f"at {self.time:.1f} s")
        if self.risk is not None:
            notes.append(f"risk {risk_words(self.risk)}")
        if self.combined_grade not in (None, self.grade):
            notes.append(f"MRI override {self.combined_grade}")
        return with_reason(", ".join([*notes, *(self.flags or ())]), self.reason)

    def row(self) -> Row:
        """A grade's columns have no prefix."""
        cells = {name.removeprefix("grade_"): value for name, value in super().row().items()}
        return cells | {
            "flags": " ".join(self.flags or ()),
            "risk_sources": " ".join(self.risk_sources or ()),
        }


def risk_words(risk: float) -> str:
    """Return a risk as a percentage, which never reads as certain."""
    return "<1%" if risk < 0.005 else ">99%" if risk > 0.995 else f"{risk:.0%}"


@dataclass(frozen=True)
class Needle:
    """A needle's path in the world."""

    position_mm: Point
    """The centre of the core."""
    direction: Point
    """The unit vector along which the needle travels."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Guide(Result):
    """The RF reading on the needle guide, which a core with no target gets. A site with `needle_guide_mm`
    sends one for every RF frame served."""

    type: ClassVar[str] = "guide"

    grade: Grade
    """The reading, whose `target` is `guide`."""
    position_mm: Point | None = None
    """Where the centre of a core would lie in the world, while the probe has a place."""
    direction: Point | None = None
    """The unit vector along which the needle would travel."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Curve:
    """One place's contrast curve. Times count from the plane's contrast arrival."""

    times_s: Floats
    """The time of each point."""
    measured_db: Floats
    """The measured level above the baseline at each time."""
    fitted_db: Floats | None = None
    """The fitted curve's level at each time."""
    fit_end_s: float | None = None
    """The time at which the fit ends."""


@dataclass(frozen=True, kw_only=True, eq=False)
class RegionCurve(Curve):
    """The mean contrast curve of a region."""

    parameters: Mapping[str, float]
    """The parameters of the curve's fit, by name and in the units of their maps. Empty if it has no fit."""
    area_mm2: float
    """The area that was averaged, which is the part of the region that shows tissue."""
    bolus_number: int
    """The number of the bolus in its case."""
    final: bool
    """True once the bolus is over. Until then, the curve and its parameters are provisional."""


@dataclass(frozen=True, kw_only=True)
class BolusStatus:
    """How far one injection of contrast has come."""

    state: BolusState
    """The stage that the bolus has reached."""
    number: int
    """The bolus's place among those of the case, from 1. It is 0 before the first mark or contrast."""
    elapsed_s: float | None = None
    """Seconds since the injection's mark or, without one, since the contrast arrived, in steps of 0.5. It
    never runs back, and stands still unless the state is `waiting` or `running`."""
    marked: bool = False
    """The injection was marked, so `elapsed_s` counts from the mark."""
    ended: bool = False
    """The bolus takes no more frames. An interrupted one that has not ended can still go on."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Perfusion(Reading):
    """The contrast reading of one target."""

    type: ClassVar[str] = "perfusion"
    title: ClassVar[str] = "Contrast"

    status: Status
    """Whether there is a score. Only `ok` has one. `unfamiliar` has parameters whose class is not settled,
    and `bad_signal` is a bolus that the method cannot explain."""
    reason: str | None = None
    """Why there is no score and what to do, in plain words for the operator."""
    progress: float = 0.0
    """The share of the bolus's two minutes that has passed, from 0 to 1."""
    final: bool = False
    """True once the bolus is over."""
    bolus: BolusStatus | None = None
    """The bolus that this reading is of, as it stood then. A target may keep an earlier bolus's reading."""
    parameters: Mapping[str, float] | None = None
    """The contrast parameters at the target, by name. They are provisional while the status is `filling`."""
    intervals: Mapping[str, tuple[float, float]] | None = None
    """The 90% intervals of `mu`, `kappa` and `pt`, each as (low, high), once the bolus is analysed."""
    flags: tuple[str, ...] | None = None
    """`plane_unverified`: neither a pose nor a B-mode panel showed that the probe kept its plane."""
    score: float | None = None
    """The probability of malignancy."""
    confidence: float | None = None
    """The confidence of the likelier class, from 0 to 1."""
    curve: Curve | None = None
    """The target's curve. Only a final reading has it."""

    def label(self) -> list[str]:
        if self.status != "ok" or self.score is None:
            return []
        return [f"contrast {self.score:.2f}" + ("" if self.final else " provisional")]

    def summary(self) -> str:
        units = {"pt": " s", "mu": " s", "kappa": " /s", "r": "", "r2": ""}
        values = {name: value for name, value in (self.parameters or {}).items() if math.isfinite(value)}
        notes = [f"{name} {values[name]:.3g}{unit}" for name, unit in units.items() if name in values]
        if self.score is not None and self.confidence is not None:
            notes = [f"score {self.score:.2f}", f"confidence {self.confidence:.2f}", *notes]
        status = with_reason(self.status, self.reason)
        stage = "final" if self.final else "provisional"
        return f"{', '.join([stage, *notes])}; {status}" if notes else status

    def row(self) -> Row:
        """Each parameter and each end of an interval has a column, and all begin with `dce_`."""
        cells = {name.removeprefix("perfusion_"): value for name, value in super().row().items()}
        cells |= self.parameters or {}
        cells |= {"bolus": self.bolus and self.bolus.number, "flags": " ".join(self.flags or ())}
        for name, (low, high) in (self.intervals or {}).items():
            cells |= {f"{name}_low": low, f"{name}_high": high}
        return {f"dce_{name}": value for name, value in cells.items()}


@dataclass(frozen=True, kw_only=True, eq=False)
class Map(Result):
    """One picture or parameter map, placed in the world."""

    type: ClassVar[str] = "map"
    repeats_on_replay: ClassVar[bool] = False  # the check makes again those that were recorded

    name: str
    """The stream and the quantity, such as `rf.malignancy`."""
    time: float
    """The scanner's time, in seconds, of the newest frame used."""
    pixels: Array = field(metadata=_LOCAL)
    """(rows, columns), C order. float32 with NaN for unknown, or uint8 with 0 for unknown."""
    index_to_world: Floats
    """The 4 × 4 matrix that takes (column, row, 0, 1) to the world. It is sent as 16 numbers, row by row."""
    final: bool = False
    """True if the bolus is over, so that the map will not change again."""
    arrival_time: float | None = None
    """The scanner's time of the contrast's arrival, from which the times in a contrast map count."""
    bolus_number: int | None = None
    """The number of the bolus that a contrast parameter map was measured from."""
    covariance: Floats | None = field(default=None, metadata=_LOCAL)
    """For training, on `dce.kappa`: each pixel's (4, 4), as `models.dce.uncertainty` describes it."""
    model: str | None = None
    """The identity of the model that made this map, if one did."""
    simulated: bool | None = None
    """True if that model was trained on the simulator."""
    blank: bool | None = None
    """True on the all-unknown map that replaces one that has stopped being true."""

    @property
    def key(self) -> Key:
        return self.type, self.name

    @property
    def method(self) -> str:
        """The name of the method that made the map."""
        return self.name.partition(".")[0]


@dataclass(frozen=True, kw_only=True, eq=False)
class Overlay(Result):
    """What is drawn over one map. It is made with that map, and is emptied when that map is blanked."""

    repeats_on_replay: ClassVar[bool] = False  # the check makes again those that were recorded

    source: str
    """The name of the map that it goes with."""
    time: float
    """That map's time."""
    blank: bool | None = None
    """True on the empty result that replaces one that has stopped being true."""

    @property
    def key(self) -> Key:
        return self.type, self.source

    @property
    def method(self) -> str:
        """The name of the method that made the map."""
        return self.source.partition(".")[0]


@dataclass(frozen=True, kw_only=True, eq=False)
class Outline:
    """One line in the image plane."""

    kind: Literal["gland", "lesion", "guide"]
    """What the line shows. A gland's or a lesion's is a closed loop, whose last point joins its first. The
    needle guide's has three points: its shallow end, the centre of a core, and its deep end."""
    target: str | None = None
    """The name of a lesion's target."""
    points_mm: Floats
    """The points in the world, sent as x, y, z, x, y, z and so on."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Outlines(Overlay):
    """Where the gland and the lesions cut a picture's plane, and the needle guide's line."""

    type: ClassVar[str] = "outlines"

    outlines: tuple[Outline, ...] = ()
    """The lines. One surface may give several, or none."""


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    """One connected suspicious region of a malignancy map."""

    position_mm: Point
    """The region's centre in the world."""
    area_mm2: float
    """The region's area."""
    score: float
    """The region's mean probability of malignancy."""
    source: str
    """The name of the map."""
    target: str | None = None
    """The name of the target that lies in the region or near it, if one does."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Suggestions(Overlay):
    """The suspicious regions of a steady RF map or of a final contrast map."""

    type: ClassVar[str] = "suggestions"

    suggestions: tuple[Suggestion, ...] = ()
    """The regions, with the greatest area times score first."""
    model: str | None = None
    """The identity of the model that made the map."""
    simulated: bool | None = None
    """True if that model was trained on the simulator."""


@dataclass(frozen=True, kw_only=True)
class PlacedTarget:
    """One target of the case."""

    name: str
    """The name as last given."""
    position_mm: Point | None
    """The position in the world. It is absent while the registration is missing."""
    mri: Mri | None = None
    """The MRI level as last given."""
    cores: int = 0
    """The number of cores that have been taken where the target now is."""
    needle_angle_deg: float | None = None
    """The needle's angle at this target, if one was given in place of the site's."""
    id: int = 0
    """A number that stays the same through a move, a new name and a restart, and is never reused in the
    case."""
    source: Literal["list", "edit", "lesion", "guide"] = "list"
    """What added the target: a list, a `target_edit` or a lesion's surface. A list replaces only the targets
    that came in lists. `guide` stands in for the target of a core that was marked with none."""
    listed_mm: Point | None = None
    """Where its list put it, if a registration takes that to the world."""
    serial: int = field(default=0, metadata=_LOCAL)
    """Changes whenever the target's readings must be forgotten. No two targets share one."""


@dataclass(frozen=True, kw_only=True)
class Scene(Result):
    """The case and its targets. A viewer drops what it holds for any other."""

    type: ClassVar[str] = "scene"

    case: int
    """The case's number, which counts from 1 in each run of the engine."""
    targets: tuple[PlacedTarget, ...]
    """Every target of the case."""
    started: float | None = None
    """The service's own clock when the case began. It tells apart two runs' cases of one number."""
    resumed: bool | None = None
    """True once the case has been taken up again after a restart."""
    label: str | None = None
    """The case's label, from its `case` mark or the last `case_label`."""
    gland: bool | None = None
    """True if the case has a gland."""

    @cached_property
    def target_names(self) -> frozenset[str]:
        """The names of the targets, which each reading is looked up in."""
        return frozenset(target.name for target in self.targets)


@dataclass(frozen=True, kw_only=True, eq=False)
class Core:
    """One marked core, and the readings that stand for it."""

    id: int
    """The number by which a `core_edit` names this core. It is never reused in the case."""
    number: int
    """The core's place among those of the case, from 1, leaving out any whose marks were undone."""
    target: PlacedTarget
    """The target with its name and place at the firing, its MRI level as last corrected, and the `cores`
    taken there before."""
    target_core: int
    """The core's place among those under its target's name, from 1, as in a sheet's `core` column."""
    label: str | None = None
    """The label of the core's mark."""
    time: float | None = None
    """The scanner's time of the firing if the RF showed it, and otherwise of the mark."""
    firing_seen: bool = False
    """True if the mark was paired with a firing that the RF showed."""
    position_mm: Point | None = None
    """The core's centre in the world: in the image plane, at the target. Without a `direction`, it is only
    the target's position."""
    direction: Point | None = None
    """The unit vector along which the needle travelled. It is absent unless an RF frame showed the target in
    its plane as the needle fired."""
    status: Status
    """The status of `hold` or, without one, what the target showed as the needle fired."""
    reason: str | None = None
    """Why the core has no grade."""
    hold: Grade | None = None
    """The last full, steady window before the needle. It has a grade only if `status` is `ok`."""
    perfusion: Perfusion | None = None
    """The reading of the last bolus before the core or, without one, the first after it. It has no
    `curve`."""
    others: Mapping[str, Reading] | None = None
    """What any further method showed at the target when the core was marked, by the reading's type."""


@dataclass(frozen=True, kw_only=True, eq=False)
class TargetFinding:
    """What was read at one target in one place. A target that moves over 1 mm begins another."""

    target: PlacedTarget
    """The target as it was in this place."""
    fate: Literal["moved", "removed"] | None = None
    """How the target left this place, once it has."""
    grade: Grade | None = None
    """The latest of its best readings: a grade without flags, any grade, or the nearest that it came."""
    last: Grade | None = None
    """Its latest `ok` reading, if that is not `grade`."""
    perfusions: tuple[Perfusion, ...] = ()
    """One for each bolus that was measured here, without its `curve`, or else one that says why none was."""
    others: Mapping[str, Reading] | None = None
    """Any further method's latest `ok` reading or, without one, its latest, by the reading's type."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Findings(Result):
    """The record of a case. Whatever shows, lists or trains on a core takes it from here."""

    type: ClassVar[str] = "findings"

    case: int
    """The case's number, as in `scene`."""
    label: str | None = None
    """The case's label, as in `scene`."""
    cores: tuple[Core, ...] = ()
    """Every marked core, in the order marked."""
    targets: tuple[TargetFinding, ...] = ()
    """An entry for each place where a target was read."""

    def outlasts(self, scene: Scene) -> bool:
        return self.case == scene.case


@dataclass(frozen=True, kw_only=True)
class DeviceHealth:
    """The messages that have come under one device name."""

    received: int
    """The number received, which is always those used plus those dropped."""
    used: int
    """The number used."""
    dropped: Mapping[str, int]
    """The number dropped, by reason."""
    rate_hz: float
    """The recent rate of arrival."""


@dataclass(frozen=True, kw_only=True)
class LinkHealth:
    """The state of one link."""

    state: str
    """One of `listening`, `connected`, `frozen` and `down`."""
    peers: int
    """The number of connected peers."""
    detail: str | None = None
    """More about the state, in plain words."""


@dataclass(frozen=True, kw_only=True)
class StreamHealth:
    """The state of one stream, whatever the targets."""

    device: str
    """The device name that the stream reads."""
    status: Status
    """The status of the stream as a whole."""
    reason: str | None = None
    """Why the status is not `ok`, in plain words."""
    progress: float = 0.0
    """The share of the hold's window, or of the bolus's two minutes, that has passed."""
    bolus: BolusStatus | None = None
    """The contrast stream's newest bolus."""
    model: str | None = None
    """The identity of the model in use."""
    simulated: bool | None = None
    """True if that model was trained on the simulator."""
    tracked: bool | None = None
    """True if the stream has a `pose`. Otherwise the world is its image plane."""
    maps_made: int = 0
    """The number of map refreshes that were published."""
    maps_discarded: int = 0
    """The number of map refreshes that were computed and then discarded."""


@dataclass(frozen=True, kw_only=True)
class RecordingHealth:
    """The state of the recorder."""

    state: Literal["recording", "shedding", "stopped"]
    """`shedding` means that the disk is too slow for every frame, and `stopped` that it is full or
    failing."""
    reason: str | None = None
    """What is wrong with the disk, in plain words."""
    file: str | None = None
    """The file that is being written."""
    written_bytes: int = 0
    """The number of bytes written."""
    free_bytes: int | None = None
    """The free space on the disk."""
    shed: int = 0
    """The number of events that were not recorded."""


@dataclass(frozen=True, kw_only=True)
class Health(Result):
    """The state of the service, sent once a second."""

    type: ClassVar[str] = "health"
    repeats_on_replay: ClassVar[bool] = False

    time: float | None
    """The scanner's time, in seconds, of the newest frame used."""
    devices: Mapping[str, DeviceHealth]
    """An entry for each device name seen."""
    links: Mapping[str, LinkHealth]
    """An entry for each link."""
    streams: Mapping[str, StreamHealth]
    """An entry for each stream, such as `rf` and `dce`."""
    problems: tuple[str, ...]
    """Why the service is not well, in plain words. Empty when it is."""
    notices: tuple[str, ...] | None = None
    """What the room should know although all is well, such as that the case was resumed."""
    recording: RecordingHealth | None = None
    """The recorder's state, if the site records."""
    latency: Mapping[str, float] | None = None
    """`grade_median_ms`, `grade_p99_ms`, `map_median_ms` and `map_p99_ms` of the last 1,000 grades and RF
    maps, from a frame's arrival to the links."""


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
"""The results that this module defines, by which a recording is read back."""


def with_reason(text: str, reason: str | None) -> str:
    """Join a status or a result and its reason in one line."""
    return f"{text}. {reason}" if reason else text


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
