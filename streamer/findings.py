"""The record of a case's findings: its cores, the hold and the bolus of each, and each target's readings.

The console, the viewers' labels, the report, the tables, the sheet and training all read this one record.
`core_holds.py` has the rule for a core's hold. It is applied at the mark, and once more if the RF shows the
firing only just after it. Later events change only a core's number, flags, MRI level and contrast reading.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sonograde.models.rf.grading import combine_with_mri
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.streamer.core_holds import Firing, HoldLog, Verdict, is_full
from sonograde.streamer.events import CaseSnapshot, CoreEdit, Mark
from sonograde.streamer.limits import MAX_BOLUSES, MAX_CORES, MAX_TARGETS
from sonograde.streamer.results import Core, Findings, Grade, Perfusion, PlacedTarget, TargetFinding
from sonograde.streamer.settings import Settings
from sonograde.streamer.targets import MOVED_MM, RefusedError

SAME_LESION_MM = 5.0
"""A target keeps its cores within this distance of where they were taken: the radius of a 0.5 ml lesion."""
_PERIOD_S = 2.0
"""How often the record is published while only a running hold or bolus changes it."""
_MOST_PAST_PLACES = 2 * MAX_TARGETS
_BEFORE_RESTART = "The mark was moved after a restart, which lost what this target had shown."
_ELSEWHERE = "The target was somewhere else when the needle fired."


@dataclass
class _Place:
    """A target's readings in one place. `TargetFinding` is its published form."""

    target: PlacedTarget
    grade: Grade | None = None
    last: Grade | None = None
    perfusions: dict[int, Perfusion] = field(default_factory=dict)
    """By the bolus's number. 0 holds the reason why there is none."""
    pre_core: Grade | None = None
    restored: Perfusion | None = None
    """A final reading from before a restart, which the new contrast stream knows nothing of."""

    def finding(self) -> TargetFinding:
        measured = tuple(reading for number, reading in sorted(self.perfusions.items()) if number)
        return TargetFinding(
            target=self.target,
            grade=self.grade,
            last=None if self.last is self.grade else self.last,
            perfusions=measured or tuple(self.perfusions.values()),
        )

    @property
    def is_measured(self) -> bool:
        return bool(self.grade and is_full(self.grade)) or any(self.perfusions)


@dataclass
class _MarkedCore:
    core: Core
    firing: Firing | None = None
    """None if it was marked before a restart."""
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    """What every target showed at the firing, by its id, in case the mark is moved."""
    boluses: float = math.inf
    """How many had been measured by then."""


class FindingsRecord:
    def __init__(self, settings: Settings) -> None:
        self._log = HoldLog((WINDOW - 1) / settings.rf.frame_rate_hz if settings.rf else 0.0)
        self._marked: list[_MarkedCore] = []
        self._places: dict[int, _Place] = {}
        self._past: list[TargetFinding] = []
        self._placed: Sequence[PlacedTarget] = ()
        self._changed = self._urgent = True
        self._published_period = 0.0
        self.targets: tuple[PlacedTarget, ...] = ()
        """The targets that it last followed, each with its count of cores."""
        self.last_core_id = 0
        self.boluses = 0
        """The number of the newest bolus that it holds."""

    def follow(self, placed: Sequence[PlacedTarget]) -> None:
        """Take the targets as they are now."""
        if placed is self._placed:
            return
        before, self._places, self._placed = self._places, {}, placed
        for target in placed:
            place = before.pop(target.id, None)
            if place is None:
                place, self._urgent = _Place(target), True
            elif place.target.serial != target.serial:
                self._retire(place, moved=True)
                place = _Place(target)
            elif (place.target.name, place.target.mri) != (target.name, target.mri):
                self._correct(place, target)
            place.target = target if target.position_mm or not place.target.position_mm else place.target
            self._places[target.id] = place
        for place in before.values():
            self._retire(place, moved=False)
        self._log.keep_only(self._places)
        self._count_cores()

    def take_grade(self, grade: Grade, target: PlacedTarget, arrival: float, after_contrast: bool) -> Grade:
        """Returns the grade with what the rest of the case adds to it."""
        place, kept = self._places[target.id], grade
        if is_full(grade):
            flags = ("after_contrast",) * after_contrast + ("after_core",) * (target.cores > 0)
            strip = None if grade.model else grade.strip  # only training needs it, and that has no model
            kept = replace(grade, flags=flags, combined_grade=_combined(grade, target), strip=strip)
        if self._log.add(kept, target, arrival):
            self._pair_newest_firing()
        worth, best = _worth(kept), _worth(place.grade)
        if worth >= best:
            self._urgent |= worth[:3] > best[:3]
            self._changed |= worth > best or is_full(kept)
            place.grade = kept
        if grade.status == "ok":
            place.last, self._changed = kept, True
        last = None if grade.status == "ok" else place.last
        if kept.strip is grade.strip and not (last or place.pre_core):
            return kept
        return replace(kept, strip=grade.strip, last=last, pre_core=place.pre_core)

    def take_perfusion(self, reading: Perfusion, target: PlacedTarget) -> Perfusion:
        """Returns the reading to show, which is one from before a restart until there is a new bolus."""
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
                if fits and _is_near(marked.core.target, target, MOVED_MM):
                    marked.core = replace(marked.core, perfusion=kept)
        return reading

    def mark(self, mark: Mark) -> None:
        """Raises RefusedError."""
        target = self._named(mark.target)
        if len(self._marked) >= MAX_CORES:
            raise RefusedError(f"the case already has {MAX_CORES} cores, which is the limit")
        firing = self._log.firing_of(mark, [each.firing for each in self._marked if each.firing])
        self.last_core_id += 1
        core = Core(
            id=self.last_core_id, number=0, target=target, target_core=0, label=mark.label, status="no_signal"
        )
        self._marked.append(_MarkedCore(core, boluses=self.boluses))
        self._decide(self._marked[-1], firing)

    def edit(self, edit: CoreEdit) -> None:
        """Raises RefusedError."""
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
        return Findings(
            case=case,
            cores=tuple(marked.core for marked in self._marked),
            targets=(*self._past, *(place.finding() for place in self._places.values())),
        )

    def news(self, case: int, arrival: float, ending: bool = False) -> Findings | None:
        """The record, if it is due to be published."""
        period = arrival // _PERIOD_S
        if not (self._urgent or (self._changed and (ending or period != self._published_period))):
            return None
        self._changed, self._urgent, self._published_period = False, False, period
        return self.findings(case)

    def restore(self, snapshot: CaseSnapshot, placed: Sequence[PlacedTarget]) -> None:
        findings, targets = snapshot.findings, {target.id: target for target in placed}
        self._marked = [_MarkedCore(core) for core in findings.cores]
        self._past = [finding for finding in findings.targets if finding.fate]
        self.last_core_id = snapshot.last_core_id
        for finding in findings.targets:
            perfusions = {_bolus_number(reading): reading for reading in finding.perfusions}
            self.boluses = max(self.boluses, *perfusions, 0)
            if not finding.fate and (target := targets.get(finding.target.id)):
                graded = finding.grade if finding.grade and finding.grade.status == "ok" else None
                finals = [reading for reading in finding.perfusions if reading.final]
                self._places[target.id] = _Place(
                    replace(finding.target, serial=target.serial),
                    finding.grade,
                    finding.last or graded,
                    perfusions,
                    restored=finals[-1] if finals else None,
                )
        self.follow(placed)
        self._count_cores()

    def _named(self, name: str | None) -> PlacedTarget:
        for target in self.targets:
            if target.name == name:
                return target
        raise RefusedError(f"no target is named {name!r}" if name else "it names no target")

    def _pair_newest_firing(self) -> None:
        marked = self._marked[-1] if self._marked else None
        if not (marked and marked.firing and marked.core.target.id in self._places):
            return
        if firing := self._log.paired_anew(marked.firing):
            self._decide(marked, firing)

    def _decide(self, marked: _MarkedCore, firing: Firing) -> None:
        others = [each.firing for each in self._marked if each.firing and each is not marked]
        marked.firing = firing
        marked.verdicts = {each.id: self._log.verdict(each, firing, others) for each in self.targets}
        time = (firing.seen or firing.marked).time
        marked.core = replace(marked.core, time=time, firing_seen=firing.seen is not None)
        self._assign(marked, self._places[marked.core.target.id].target)

    def _assign(self, marked: _MarkedCore, target: PlacedTarget) -> None:
        verdict = marked.verdicts.get(target.id)
        if verdict is None or not _is_near(verdict.target, target, SAME_LESION_MM):
            verdict = Verdict(target, "no_signal", _ELSEWHERE if marked.firing else _BEFORE_RESTART)
        then = replace(verdict.target, name=target.name, mri=target.mri)
        boluses = self._places[target.id].perfusions if _is_near(then, target, MOVED_MM) else {}
        measured = [number for number, reading in boluses.items() if reading.parameters]
        earlier = [number for number in measured if number <= marked.boluses]
        marked.core = replace(
            marked.core,
            target=then,
            status=verdict.status,
            reason=verdict.reason,
            hold=verdict.hold and _restated(verdict.hold, then),
            perfusion=boluses[max(earlier) if earlier else min(measured)] if measured else None,
        )
        self._renumber()

    def _renumber(self) -> None:
        """Bring up to date all that a core has from the other cores."""
        under_name: Counter[str] = Counter()
        in_order_taken = sorted(self._marked, key=lambda each: each.firing.at_s if each.firing else -math.inf)
        for number, marked in enumerate(self._marked, 1):
            core, hold = marked.core, marked.core.hold
            under_name[core.target.name] += 1
            earlier = in_order_taken[: in_order_taken.index(marked)]
            cores = sum(_was_taken_at(each.core, core.target) for each in earlier)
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
        targets = []
        for target in self._placed:
            place = self._places[target.id]
            cores = [marked.core for marked in self._marked if _was_taken_at(marked.core, target)]
            first = min(cores, key=lambda core: core.target.cores, default=None)
            place.pre_core = first.hold if first and first.status == "ok" else None
            place.target = replace(place.target, cores=len(cores))
            targets.append(replace(target, cores=len(cores)))
        self.targets, self._changed = tuple(targets), True

    def _correct(self, place: _Place, target: PlacedTarget) -> None:
        """A target has a new name or MRI level. Its cores keep the name that their jars were given."""
        if target.mri != place.target.mri:
            for marked in self._marked:
                core = marked.core
                if core.target.id == target.id and _was_taken_at(core, target):
                    then = replace(core.target, mri=target.mri)
                    marked.core = replace(core, target=then, hold=core.hold and _restated(core.hold, then))
        same = place.last is place.grade
        place.target = replace(place.target, name=target.name, mri=target.mri)
        place.grade = place.grade and _restated(place.grade, target)
        place.last = place.grade if same else place.last and _restated(place.last, target)
        place.perfusions = {key: replace(each, target=target.name) for key, each in place.perfusions.items()}
        place.restored = place.restored and replace(place.restored, target=target.name)
        self._urgent = True

    def _retire(self, place: _Place, moved: bool) -> None:
        if place.is_measured:
            finding = replace(place.finding(), fate="moved" if moved else "removed")
            self._past = [*self._past, finding][-_MOST_PAST_PLACES:]
        self._urgent |= place.is_measured or not moved


def uncored(findings: Findings) -> list[TargetFinding]:
    """The places where a target was read and no core was taken. A cored place is told of by its cores."""
    return [
        found
        for found in findings.targets
        if not any(
            core.target.id == found.target.id and _is_near(core.target, found.target, MOVED_MM)
            for core in findings.cores
        )
    ]


def latest_bolus(found: TargetFinding) -> Perfusion | None:
    """The newest of the most complete contrast readings."""
    return max(reversed(found.perfusions), key=lambda each: (bool(each.parameters), each.final), default=None)


def flagged(hold: Grade, after_core: bool) -> Grade:
    """The hold with its `after_core` flag set or cleared, as a mark that is undone or late may require."""
    others = tuple(flag for flag in hold.flags or () if flag != "after_core")
    return replace(hold, flags=others + ("after_core",) * after_core)


def _was_taken_at(core: Core, target: PlacedTarget) -> bool:
    """A target that is removed and added again is known by its name or, failing that, by its place."""
    known = core.target.id == target.id or core.target.name == target.name
    return _is_near(core.target, target, SAME_LESION_MM if known else MOVED_MM)


def _is_near(one: PlacedTarget, other: PlacedTarget, within_mm: float) -> bool:
    """Listed positions are compared where both have one, since a new registration moves no tissue."""
    if one.listed_mm and other.listed_mm:
        return math.dist(one.listed_mm, other.listed_mm) <= within_mm
    if one.position_mm and other.position_mm:
        return math.dist(one.position_mm, other.position_mm) <= within_mm
    return one.id == other.id


def _combined(grade: Grade, target: PlacedTarget) -> str | None:
    return combine_with_mri(grade.grade, target.mri) if grade.grade and target.mri else None


def _restated(grade: Grade, target: PlacedTarget) -> Grade:
    return replace(grade, target=target.name, combined_grade=_combined(grade, target))


def _worth(grade: Grade | None) -> tuple[bool, bool, bool, bool, float]:
    """Orders readings, so that a grade outlasts the lifting of the probe and the grades after its core."""
    if grade is None:
        return False, False, False, False, -1.0
    full = is_full(grade)
    return full, grade.status == "ok", full and not grade.flags, grade.status != "no_signal", grade.progress


def _bolus_number(reading: Perfusion) -> int:
    """0 for a reading that has measured nothing, and is not a bolus's last word on its target."""
    if not (reading.parameters or (reading.final and reading.status != "out_of_plane")):
        return 0
    return reading.bolus.number if reading.bolus else 1


def _completeness(reading: Perfusion) -> tuple[bool, bool]:
    return reading.final, reading.status != "no_signal"
