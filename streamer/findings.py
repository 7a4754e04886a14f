"""The record of a case's findings: its cores, the hold and the bolus of each, and each target's readings.

The console, the viewers' labels, the report, the tables, the sheet and training all read this one record.
`core_holds.py` has the rule for a core's hold. It is applied at the mark, and once more if the RF shows the
firing only just after it. Later events change only a core's number, flags, MRI level and contrast reading,
and the risk that follows from the last two.

Grades and perfusions each have a rule of their own. Any further method's readings are kept as `others`: a
target has its latest `ok` reading, and a core has the reading that was showing when it was marked.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sonograde.models.rf.grading import combine_with_mri
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.models.risk import RiskModel
from sonograde.streamer.core_holds import Firing, HoldLog, ShownAtFiring, is_full
from sonograde.streamer.events import CaseSnapshot, CoreEdit, Mark
from sonograde.streamer.limits import MAX_BOLUSES, MAX_CORES, MAX_TARGETS
from sonograde.streamer.results import (
    Core,
    Findings,
    Grade,
    Guide,
    Perfusion,
    PlacedTarget,
    Reading,
    TargetFinding,
)
from sonograde.streamer.risk import with_risk
from sonograde.streamer.settings import Settings
from sonograde.streamer.targets import MOVED_MM, RefusedError

SAME_LESION_MM = 5.0
"""A target keeps its cores within this distance of where they were taken: the radius of a 0.5 ml lesion."""
GUIDE = PlacedTarget(name="guide", position_mm=None, id=-1, source="guide", serial=-1)
"""Stands in for the target of a core that is marked with none."""
_PERIOD_S = 2.0
"""How often the record is published while only a running hold or bolus changes it."""
_MOST_PAST_PLACES = 2 * MAX_TARGETS
"""The record keeps this many places that targets have left, and drops the oldest."""
_BEFORE_RESTART = "The mark was moved after a restart, which lost what this target had shown."
_ELSEWHERE = "The target was somewhere else when the needle fired."


@dataclass
class _PlaceReadings:
    """A target's readings in one place. `TargetFinding` is its published form."""

    target: PlacedTarget
    grade: Grade | None = None
    last: Grade | None = None
    perfusions: dict[int, Perfusion] = field(default_factory=dict)
    """The readings by their bolus's number. Under 0 is one that says why no bolus was measured."""
    pre_core: Grade | None = None
    restored: Perfusion | None = None
    """A final reading from before a restart, which the new contrast stream knows nothing of."""
    others: dict[str, Reading] = field(default_factory=dict)
    """Each further method's latest `ok` reading or, without one, its latest, by the reading's type."""
    others_showing: dict[str, Reading] = field(default_factory=dict)
    """Each further method's latest reading."""

    def finding(self) -> TargetFinding:
        measured = tuple(reading for number, reading in sorted(self.perfusions.items()) if number)
        return TargetFinding(
            target=self.target,
            grade=self.grade,
            last=None if self.last is self.grade else self.last,
            perfusions=measured or tuple(self.perfusions.values()),
            others=dict(self.others) or None,
        )

    @property
    def contrast(self) -> Perfusion | None:
        """The reading of the newest bolus that was measured here, which a core taken now would get."""
        measured = [number for number, reading in self.perfusions.items() if reading.parameters]
        return self.perfusions[max(measured)] if measured else None

    @property
    def is_measured(self) -> bool:
        """Whether any method has measured something here, so that the place is worth keeping."""
        others_ok = any(reading.status == "ok" for reading in self.others.values())
        return bool(self.grade and is_full(self.grade)) or any(self.perfusions) or others_ok


@dataclass
class _MarkedCore:
    """A core, with what is needed to decide it again if its mark is moved."""

    core: Core
    firing: Firing | None = None
    """When it was taken, or None if it was marked before a restart."""
    shown: dict[int, ShownAtFiring] = field(default_factory=dict)
    """What every target showed at the firing, by its id, in case the mark is moved."""
    boluses: float = math.inf
    """How many boluses had been measured when it was marked. After a restart, all count as earlier."""
    others: dict[int, dict[str, Reading]] = field(default_factory=dict)
    """What the further methods showed at the mark, by the target's id."""


class FindingsRecord:
    """Follows the targets, the readings and the marks of one case. `Findings` is its published form."""

    def __init__(self, settings: Settings) -> None:
        self._log = HoldLog((WINDOW - 1) / settings.rf.frame_rate_hz if settings.rf else 0.0)
        self._marked: list[_MarkedCore] = []
        self._places: dict[int, _PlaceReadings] = {}
        self._past: list[TargetFinding] = []
        self._placed: Sequence[PlacedTarget] = ()
        self._changed = True
        """The record differs from the one last published, and is published within _PERIOD_S."""
        self._urgent = True
        """It is published at once."""
        self._published_period = 0.0
        self.targets: tuple[PlacedTarget, ...] = ()
        """The targets that it last followed, each with its count of cores."""
        guide_mm = settings.rf.needle_guide_mm if settings.rf else None
        self.guide = replace(GUIDE, position_mm=(*guide_mm, 0.0)) if guide_mm else None
        """The needle guide as the RF stream is asked for it: with its position in the image plane."""
        self._tracked = any(each.pose for each in settings.streams.values())
        self.label: str | None = None
        self.last_core_id = 0
        self.boluses = 0
        """The number of the newest bolus that it holds."""
        self._risk_models: dict[str | None, RiskModel] = {}
        """By the identity of the RF model whose scores each takes, since a hold may outlast its model."""

    def use_risk_model(self, model: RiskModel) -> None:
        """Give new grades their risk by this model. Earlier ones keep theirs until a source changes."""
        self._risk_models[model.settings.scores_of.get("rf", "")] = model

    def follow(self, placed: Sequence[PlacedTarget]) -> None:
        """Take the targets as they are now."""
        if placed is self._placed:
            return
        before, self._places, self._placed = self._places, {}, placed
        for target in placed:
            place = before.pop(target.id, None)
            if place is None:
                place, self._urgent = _PlaceReadings(target), True
            elif place.target.serial != target.serial:
                self._retire(place, moved=True)
                place = _PlaceReadings(target)
            elif (place.target.name, place.target.mri) != (target.name, target.mri):
                self._correct(place, target)
            place.target = target if target.position_mm or not place.target.position_mm else place.target
            self._places[target.id] = place
        for place in before.values():
            self._retire(place, moved=False)
        self._log.keep_only([*self._places, GUIDE.id])
        self._count_cores()

    def take(self, reading: Reading, target: PlacedTarget, arrival: float, after_contrast: bool) -> Reading:
        """Keep a stream's reading of a target, and return the reading to publish."""
        if isinstance(reading, Grade):
            return self.take_grade(reading, target, arrival, after_contrast)
        if isinstance(reading, Perfusion):
            return self.take_perfusion(reading, target)
        place = self._places[target.id]
        place.others_showing[reading.type] = reading
        kept = place.others.get(reading.type)
        if kept is None or kept.status != "ok" or reading.status == "ok":
            place.others[reading.type] = reading
            self._changed |= kept is None or reading.status == "ok" or reading.reason != kept.reason
        return reading

    def take_grade(self, grade: Grade, target: PlacedTarget, arrival: float, after_contrast: bool) -> Grade:
        """Keep a grade, and return it with its flags, its MRI level and the target's earlier grades."""
        place, kept = self._places[target.id], self._log_grade(grade, target, arrival, after_contrast)
        rank, best = _rank(kept), _rank(place.grade)
        if rank >= best:
            self._urgent |= rank[:3] > best[:3]
            self._changed |= rank > best or is_full(kept)
            place.grade = kept
        if grade.status == "ok":
            place.last, self._changed = kept, True
        last = None if grade.status == "ok" else place.last
        if not (last or place.pre_core):
            return kept
        return replace(kept, last=last, pre_core=place.pre_core)

    def take_guide(self, grade: Grade, arrival: float, after_contrast: bool) -> Guide:
        """Keep the grade on the needle guide, for a core that is marked with no target."""
        position_mm, direction = (
            (grade.needle.position_mm, grade.needle.direction) if grade.needle else (None, None)
        )
        here = replace(GUIDE, position_mm=position_mm)
        if is_full(grade):
            here = replace(here, cores=sum(self._was_taken_at(each.core, here) for each in self._marked))
        kept = self._log_grade(grade, here, arrival, after_contrast)
        return Guide(grade=kept, position_mm=position_mm, direction=direction)

    def set_label(self, label: str | None) -> None:
        """Label the case, or remove its label."""
        self._urgent |= label != self.label
        self.label = label

    def take_perfusion(self, reading: Perfusion, target: PlacedTarget) -> Perfusion:
        """Keep a contrast reading and return it or, from a restart until a new bolus, the restored one."""
        place = self._places[target.id]
        number = _bolus_number(reading)
        if place.restored and target.position_mm:
            newer = reading.bolus and reading.bolus.number > _bolus_number(place.restored)
            if not (number or (newer and reading.status == "filling")):
                return place.restored
        old = place.perfusions.get(number)
        if old and _completeness(reading) < _completeness(old):
            return reading
        kept = place.perfusions[number] = replace(reading, curve=None)
        self._changed |= bool(number) or old is None or old.reason != reading.reason
        if number:
            self._urgent |= old is None or (reading.final and (old.final, old.time) != (True, reading.time))
            self.boluses = max(self.boluses, number)
            place.restored = None
            if len(place.perfusions) > MAX_BOLUSES:
                del place.perfusions[min(place.perfusions)]
            for marked in self._marked:
                own = marked.core.perfusion
                fits = _bolus_number(own) == number if own else bool(reading.parameters)
                near = _is_near(marked.core.target, target, MOVED_MM)
                if fits and near and self._was_taken_at(marked.core, target):
                    marked.core = self._with_hold_restated(replace(marked.core, perfusion=kept))
            if self._risk_models:
                self._restate_place(place)
                self._count_cores()
        return reading

    def mark(self, mark: Mark) -> None:
        """Add a core, or raise RefusedError."""
        target = self._named(mark.target)
        if len(self._marked) >= MAX_CORES:
            raise RefusedError(f"the case already has {MAX_CORES} cores, which is the limit")
        firing = self._log.firing_of(mark, [each.firing for each in self._marked if each.firing])
        self.last_core_id += 1
        core = Core(
            id=self.last_core_id, number=0, target=target, target_core=0, label=mark.label, status="no_signal"
        )
        others = {key: dict(place.others_showing) for key, place in self._places.items()}
        self._marked.append(_MarkedCore(core, boluses=self.boluses, others=others))
        self._decide(self._marked[-1], firing)

    def edit(self, edit: CoreEdit) -> None:
        """Undo a core's mark or move it to another target, or raise RefusedError."""
        if edit.undo == (edit.target is not None):
            raise RefusedError("it must either undo the mark, or name the target to move it to")
        marked = next((each for each in reversed(self._marked) if edit.id in (None, each.core.id)), None)
        if marked is None:
            raise RefusedError("there is no such core, or its mark has been undone already")
        if edit.undo:
            self._marked.remove(marked)
            self._renumber()
        elif (target := self._named(edit.target)).id != marked.core.target.id:
            self._assign(marked, target)

    def findings(self, case: int) -> Findings:
        """Return the record as it stands."""
        return Findings(
            case=case,
            label=self.label,
            cores=tuple(marked.core for marked in self._marked),
            targets=(*self._past, *(place.finding() for place in self._places.values())),
        )

    def due_findings(self, case: int, arrival: float, ending: bool = False) -> Findings | None:
        """Return the record if it is due to be published."""
        period = arrival // _PERIOD_S
        if not (self._urgent or (self._changed and (ending or period != self._published_period))):
            return None
        self._changed, self._urgent, self._published_period = False, False, period
        return self.findings(case)

    def restore(self, snapshot: CaseSnapshot, placed: Sequence[PlacedTarget]) -> None:
        """Take up the record that a snapshot holds."""
        findings, targets = snapshot.findings, {target.id: target for target in placed}
        self._marked = [_MarkedCore(core) for core in findings.cores]
        self._past = [finding for finding in findings.targets if finding.fate]
        self.last_core_id, self.label = snapshot.last_core_id, findings.label
        for finding in findings.targets:
            perfusions = {_bolus_number(reading): reading for reading in finding.perfusions}
            self.boluses = max(self.boluses, *perfusions, 0)
            if not finding.fate and (target := targets.get(finding.target.id)):
                graded = finding.grade if finding.grade and finding.grade.status == "ok" else None
                finals = [reading for reading in finding.perfusions if reading.final]
                self._places[target.id] = _PlaceReadings(
                    replace(finding.target, serial=target.serial),
                    finding.grade,
                    finding.last or graded,
                    perfusions,
                    restored=finals[-1] if finals else None,
                    others=dict(finding.others or {}),
                )
        self.follow(placed)
        self._count_cores()

    def _log_grade(self, grade: Grade, target: PlacedTarget, arrival: float, after_contrast: bool) -> Grade:
        """Add a full window's flags and MRI level to a grade, and log it for the cores to come."""
        if is_full(grade):
            flags = ("after_contrast",) * after_contrast + ("after_core",) * (target.cores > 0)
            grade = replace(grade, flags=flags, combined_grade=_combined(grade, target))
            if model := self._risk_models.get(grade.model):
                place = self._places.get(target.id)
                grade = with_risk(grade, target.mri, place.contrast if place else None, model)
        if self._log.add(grade, target, arrival):
            self._pair_newest_firing()
        return grade

    def _named(self, name: str | None) -> PlacedTarget:
        for target in self.targets:
            if target.name == name:
                return target
        if self.guide and name in (None, GUIDE.name):
            return GUIDE
        if name is None:
            raise RefusedError("it names no target, and the site file gives no `needle_guide_mm`")
        raise RefusedError(f"no target is named {name!r}")

    def _pair_newest_firing(self) -> None:
        """Decide the newest core again if the RF has shown its firing only after its mark."""
        marked = self._marked[-1] if self._marked else None
        if not (marked and marked.firing and marked.core.target.id in (*self._places, GUIDE.id)):
            return
        if firing := self._log.pair_with_newest(marked.firing):
            self._decide(marked, firing)

    def _decide(self, marked: _MarkedCore, firing: Firing) -> None:
        """Note what every target showed at a core's firing, and give the core its readings."""
        others = [each.firing for each in self._marked if each.firing and each is not marked]
        marked.firing = firing
        marked.shown = {each.id: self._log.shown_at(each, firing, others) for each in (*self.targets, GUIDE)}
        time = (firing.seen or firing.marked).time
        marked.core = replace(marked.core, time=time, firing_seen=firing.seen is not None)
        place = self._places.get(marked.core.target.id)
        self._assign(marked, place.target if place else GUIDE)

    def _assign(self, marked: _MarkedCore, target: PlacedTarget) -> None:
        """Make a core this target's, with the hold and the bolus that stand for it there."""
        shown = marked.shown.get(target.id)
        others = marked.others.get(target.id, {})
        if shown is None or not _is_near(shown.target, target, SAME_LESION_MM):
            others = {}
            shown = ShownAtFiring(target, "no_signal", _ELSEWHERE if marked.firing else _BEFORE_RESTART)
        then = replace(shown.target, name=target.name, mri=target.mri)
        place = self._places.get(target.id)
        boluses = place.perfusions if place and _is_near(then, target, MOVED_MM) else {}
        measured = [number for number, reading in boluses.items() if reading.parameters]
        earlier = [number for number in measured if number <= marked.boluses]
        marked.core = replace(
            marked.core,
            target=then,
            position_mm=shown.needle.position_mm if shown.needle else then.position_mm,
            direction=shown.needle.direction if shown.needle else None,
            status=shown.status,
            reason=shown.reason,
            hold=shown.hold,
            perfusion=boluses[max(earlier) if earlier else min(measured)] if measured else None,
            others=_renamed(others, target) or None,
        )
        marked.core = self._with_hold_restated(marked.core)
        self._renumber()

    def _renumber(self) -> None:
        """Bring up to date all that a core has from the other cores."""
        under_name: Counter[str] = Counter()
        in_order_taken = sorted(self._marked, key=lambda each: each.firing.at_s if each.firing else -math.inf)
        for number, marked in enumerate(self._marked, 1):
            core, hold = marked.core, marked.core.hold
            under_name[core.target.name] += 1
            earlier = in_order_taken[: in_order_taken.index(marked)]
            cores = sum(self._was_taken_at(each.core, core.target) for each in earlier)
            marked.core = replace(
                core,
                number=number,
                target=replace(core.target, cores=cores),
                target_core=under_name[core.target.name],
                hold=hold and flagged(hold, after_core=cores > 0),
            )
        self._urgent = True
        self._count_cores()

    def _count_cores(self) -> None:
        """Give each target its number of cores, and the grade from before its first."""
        targets = []
        for target in self._placed:
            place = self._places[target.id]
            cores = [marked.core for marked in self._marked if self._was_taken_at(marked.core, target)]
            first = min(cores, key=lambda core: core.target.cores, default=None)
            place.pre_core = first.hold if first and first.status == "ok" else None
            place.target = replace(place.target, cores=len(cores))
            targets.append(replace(target, cores=len(cores)))
        self.targets, self._changed = tuple(targets), True

    def _was_taken_at(self, core: Core, target: PlacedTarget) -> bool:
        """Whether a core is this target's. One that was removed and added again is known by name or place.

        The needle guide is known by its place alone, which only a tracker can tell.
        """
        if GUIDE.id in (core.target.id, target.id):
            one, other = core.target.position_mm, target.position_mm
            return bool(self._tracked and one and other and math.dist(one, other) <= MOVED_MM)
        known = core.target.id == target.id or core.target.name == target.name
        return _is_near(core.target, target, SAME_LESION_MM if known else MOVED_MM)

    def _correct(self, place: _PlaceReadings, target: PlacedTarget) -> None:
        """Apply a target's new name or MRI level. Its cores keep the name that their jars were given."""
        if target.mri != place.target.mri:
            for marked in self._marked:
                core = marked.core
                if core.target.id == target.id and self._was_taken_at(core, target):
                    then = replace(core.target, mri=target.mri)
                    marked.core = self._with_hold_restated(replace(core, target=then))
        place.target = replace(place.target, name=target.name, mri=target.mri)
        self._restate_place(place)
        place.perfusions = {key: replace(each, target=target.name) for key, each in place.perfusions.items()}
        place.others = _renamed(place.others, target)
        place.restored = place.restored and replace(place.restored, target=target.name)
        self._urgent = True

    def _with_hold_restated(self, core: Core) -> Core:
        """Return the core with its hold brought into line with its target and its contrast reading."""
        return replace(core, hold=core.hold and self._restated(core.hold, core.target, core.perfusion))

    def _restate_place(self, place: _PlaceReadings) -> None:
        """Bring a place's kept grades into line with its target and its contrast reading."""
        same, present = place.last is place.grade, (place.target, place.contrast)
        place.grade = place.grade and self._restated(place.grade, *present)
        place.last = place.grade if same else place.last and self._restated(place.last, *present)

    def _restated(self, grade: Grade, target: PlacedTarget, perfusion: Perfusion | None) -> Grade:
        """Return the grade under the target's present name and MRI level, and with this contrast reading."""
        grade = replace(grade, target=target.name, combined_grade=_combined(grade, target))
        return with_risk(grade, target.mri, perfusion, self._risk_models.get(grade.model))

    def _retire(self, place: _PlaceReadings, moved: bool) -> None:
        """Keep what was measured at a place that its target has left."""
        if place.is_measured:
            finding = replace(place.finding(), fate="moved" if moved else "removed")
            self._past = [*self._past, finding][-_MOST_PAST_PLACES:]
        self._urgent |= place.is_measured or not moved


def uncored(findings: Findings) -> list[TargetFinding]:
    """Return the places where a target was read and no core was taken."""
    return [
        found
        for found in findings.targets
        if not any(
            core.target.id == found.target.id and _is_near(core.target, found.target, MOVED_MM)
            for core in findings.cores
        )
    ]


def latest_bolus(found: TargetFinding) -> Perfusion | None:
    """Return the newest of the most complete contrast readings."""
    return max(reversed(found.perfusions), key=lambda each: (bool(each.parameters), each.final), default=None)


def flagged(hold: Grade, after_core: bool) -> Grade:
    """Return the hold with its `after_core` flag set or cleared, as an undone or late mark may require."""
    others = tuple(flag for flag in hold.flags or () if flag != "after_core")
    return replace(hold, flags=others + ("after_core",) * after_core)


def _is_near(one: PlacedTarget, other: PlacedTarget, within_mm: float) -> bool:
    """Compare two places. Listed positions go first, since a new registration moves no tissue."""
    if one.listed_mm and other.listed_mm:
        return math.dist(one.listed_mm, other.listed_mm) <= within_mm
    if one.position_mm and other.position_mm:
        return math.dist(one.position_mm, other.position_mm) <= within_mm
    return one.id == other.id


def _combined(grade: Grade, target: PlacedTarget) -> str | None:
    return combine_with_mri(grade.grade, target.mri) if grade.grade and target.mri else None


def _renamed(readings: Mapping[str, Reading], target: PlacedTarget) -> dict[str, Reading]:
    return {kind: replace(reading, target=target.name) for kind, reading in readings.items()}


def _rank(grade: Grade | None) -> tuple[bool, bool, bool, bool, float]:
    """Rank a grade, so that a good one outlasts the lifting of the probe and the grades after its core."""
    if grade is None:
        return False, False, False, False, -1.0
    full = is_full(grade)
    return full, grade.status == "ok", full and not grade.flags, grade.status != "no_signal", grade.progress


def _bolus_number(reading: Perfusion) -> int:
    """Return the number of a reading's bolus, or 0 if it has measured nothing and is not final there."""
    if not (reading.parameters or (reading.final and reading.status != "out_of_plane")):
        return 0
    return reading.bolus.number if reading.bolus else 1


def _completeness(reading: Perfusion) -> tuple[bool, bool]:
    """Rank the readings of one bolus, so that a final one is never replaced by a provisional one."""
    return reading.final, reading.status != "no_signal"
