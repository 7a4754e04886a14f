"""Finds the holds, cores, boluses and gaps of a recording, which the review's timeline shows."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from sonograde.adapters.recording.entries import Entry, Gap
from sonograde.adapters.recording.reader import Skimmed
from sonograde.streamer.built_in import RF
from sonograde.streamer.events import Mark
from sonograde.streamer.results import Findings, Grade, Guide, Health, Map

_SAME_HOLD_S = 2.0
"""Signs of a steady window that are closer than this, by the scanner's clock, belong to one hold, unless
a grade between them shows a window filling. `health`, which may be the only sign, comes once a second."""
_SAME_GAP_S = 1.0
"""Gaps that are closer than this are shown as one, since each frame that was shed leaves its own."""


@dataclass
class Episode:
    """One thing on the timeline. Times are seconds from the recording's start."""

    kind: Literal["hold", "core", "bolus", "gap"]
    number: int
    start_s: float
    end_s: float
    """Where a jump goes: a hold's last steady moment, a core's mark, or a bolus's final maps."""
    targets: list[str] = field(default_factory=list)
    """The targets that the hold measured, or the one that the core was marked at."""


class Timeline:
    """Is shown a recording's entries in order, and collects its episodes."""

    def __init__(self, format_version: int) -> None:
        self.duration_s = 0.0
        self._holds: list[Episode] = []
        self._steady_time = -math.inf
        """The scanner's time at which the newest hold was last steady."""
        self._cores: dict[int, Episode] = {}
        self._boluses: dict[int, Episode] = {}
        self._numbers_boluses = format_version > 1
        self._injected_s: float | None = None
        """The time of an injection's mark, until its bolus is reported."""
        self._over: set[int] = set()
        """The numbers of the boluses that `health` has reported as ended, or whose final maps have gone."""
        self._finals: set[int] = set()
        """The numbers of the boluses whose final maps have come."""
        self._gaps: list[Episode] = []

    @property
    def episodes(self) -> list[Episode]:
        """All the episodes, in the order of their ends."""
        found = [*self._holds, *self._cores.values(), *self._boluses.values(), *self._gaps]
        return sorted(found, key=lambda episode: episode.end_s)

    def follow(self, time_s: float, entry: Entry | Skimmed) -> None:
        """Take the recording's next entry."""
        self.duration_s = max(self.duration_s, time_s)
        match entry:
            case Skimmed():
                if entry.kind is Grade:
                    self._follow_grade(time_s, entry.fields, entry.fields["target"])
                elif entry.kind is Guide:
                    self._follow_grade(time_s, entry.fields["grade"], None)
            case Health():
                self._follow_health(time_s, entry)
            case Findings():
                self._follow_cores(time_s, entry)
            case Mark(what="bolus") if self._numbers_boluses:
                self._injected_s = time_s
            case Mark(what="bolus"):
                self._bolus(len(self._boluses) + 1, time_s)
            case Map() if entry.arrival_time is not None:
                self._follow_bolus_map(time_s, entry)
            case Map(blank=True) if entry.bolus_number in self._finals:
                self._over.add(entry.bolus_number)  # a jump must not go past its maps
            case Gap() if entry.cause != "no_tissue":
                self._follow_gap(time_s, entry)

    def _follow_grade(self, time_s: float, grade: dict[str, Any], target: str | None) -> None:
        """Follow the fields of a target's or the needle guide's grade. Only a full window has a spectrum."""
        if "spectrum" in grade and isinstance(time := grade.get("time"), int | float):
            self._steady(time_s, time, target)
        elif grade.get("status") in ("filling", "moving"):
            self._steady_time = -math.inf

    def _steady(self, time_s: float, scanner_time: float, target: str | None) -> None:
        if not abs(scanner_time - self._steady_time) < _SAME_HOLD_S:
            self._holds.append(Episode("hold", len(self._holds) + 1, time_s, time_s))
        hold = self._holds[-1]
        if scanner_time != self._steady_time:  # a core's mark has the last frame's grades published again
            hold.end_s, self._steady_time = time_s, scanner_time
        if target is not None and target not in hold.targets:
            hold.targets.append(target)

    def _follow_health(self, time_s: float, health: Health) -> None:
        """Follow the boluses, and the holds that had neither a target in their plane nor a needle guide."""
        rf = health.streams.get(RF.name)
        if rf and rf.status in ("ok", "no_model") and health.time is not None:
            self._steady(time_s, health.time, None)
        for status in (stream.bolus for stream in health.streams.values()):
            if status and status.number and status.number not in self._over:
                self._bolus(status.number, time_s).end_s = time_s
                if status.ended:
                    self._over.add(status.number)

    def _follow_cores(self, time_s: float, findings: Findings) -> None:
        """Keep each core at the time of its mark, under its corrected target. One that was undone goes."""
        before, self._cores = self._cores, {}
        for core in findings.cores:
            marked_s = before[core.id].end_s if core.id in before else time_s
            self._cores[core.id] = Episode("core", core.number, marked_s, marked_s, [core.target.name])

    def _follow_bolus_map(self, time_s: float, made: Map) -> None:
        number = made.bolus_number
        if number is None:  # in format 1, a provisional map after a final one is of the next bolus
            number = len(self._boluses)
            if not number or (number in self._finals and not made.final):
                number += 1
        if number not in self._finals:
            self._bolus(number, time_s).end_s = time_s
        if made.final:
            self._finals.add(number)

    def _bolus(self, number: int, time_s: float) -> Episode:
        if number not in self._boluses:
            start_s = time_s if self._injected_s is None else self._injected_s
            self._boluses[number], self._injected_s = Episode("bolus", number, start_s, time_s), None
        return self._boluses[number]

    def _follow_gap(self, time_s: float, gap: Gap) -> None:
        if not self._gaps or time_s - self._gaps[-1].end_s > _SAME_GAP_S:
            self._gaps.append(Episode("gap", len(self._gaps) + 1, time_s, time_s))
        self._gaps[-1].end_s = time_s + (gap.seconds if 0 < gap.seconds < math.inf else 0.0)
