"""What a method says of one target: RF's `Grade`, contrast's `Perfusion`, and what they share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from sonograde.models.arrays import Floats
from sonograde.streamer.results.base import LOCAL, Key, Point, Result, Scene, Status, as_plain

BolusState = Literal["waiting", "running", "interrupted", "never_arrived", "complete"]
Row = dict[str, object]
"""The cells of a table's row, by column."""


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
            for name, value in as_plain(self).items()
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
    strip: Strip | None = field(default=None, metadata=LOCAL)
    needle: "Needle | None" = field(default=None, metadata=LOCAL)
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


def with_reason(text: str, reason: str | None) -> str:
    """Join a status or a result and its reason in one line."""
    return f"{text}. {reason}" if reason else text
