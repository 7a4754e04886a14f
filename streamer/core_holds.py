"""Decides which hold's grade belongs to a biopsy core. `findings.py` asks this when the core is marked.

It is the target's last full window before both the mark and the needle's firing, provided that the hold
lasted until then, and that the window began after the core before it, on any target. A mark may come so
late that a new hold has filled since the firing, so a mark is first paired with a firing that the RF showed.

Times that end in `_s` are on this module's own clock: the scanner's, with its steps taken out.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sonograde.streamer.events import Mark
from sonograde.streamer.results import Grade, Needle, PlacedTarget, Status

_OLDEST_MARK_S = 120.0
"""How late a mark that gives its `time` may be."""
_EVERY_FRAME_S = 10.0
"""Further back than this, only a reading a second and the last of each hold are kept."""
_ONE_FIRING_S = 3.0
"""A firing, the needle's withdrawal and a mark made just ahead of them all fall within this time."""
_LATE_MARK_S = 15.0
"""How long after its firing a mark may come."""
_LATE_MARK_IF_STILL_S = 60.0
"""How long after its firing a mark may come if the probe has not moved on since."""
_PROMPT_MARK_S = 1.0
"""A firing this near to a mark replaces an earlier firing that the mark was paired with, as a mere jolt."""
_REACTION_S = 1.5
"""A hold may end this long before its mark, since a firing that is not recognised breaks it too. Nobody
aims at another place so quickly."""
_FROZEN_S = 30.0
"""After the scanner is frozen, its last hold still counts for a core that is marked within this time."""
_CLOCK_STEP_S = 60.0
"""The scanner's clock has stepped if it gains this much on the arrival times from one frame to the next."""
_ROUNDING_S = 1e-6
"""Times that differ by less than this are the same."""

_NO_FRAMES = "No RF frame had shown this target when the needle fired."
_TOO_LATE = f"The mark came over {_OLDEST_MARK_S:.0f} s after the time that it gives."
_SHARED = "The hold began before the core before this one. Each core needs a hold of its own."


def is_full(grade: Grade) -> bool:
    """Whether the reading comes from a full, steady window, with or without a grade."""
    return grade.spectrum is not None or grade.strip is not None


class LogTime(NamedTuple):
    """One moment, on both clocks."""

    at_s: float
    time: float | None
    """The scanner's own time of it."""


@dataclass(frozen=True, eq=False)
class Firing:
    """When a core was taken."""

    marked: LogTime
    seen: LogTime | None
    """When the RF showed the needle, if it has."""
    frozen_for_s: float
    """How long frames had stopped before a mark that gave no time of its own."""

    @property
    def at_s(self) -> float:
        """No window that ends later stands for the core. The frame that shows the needle is too late."""
        return min(self.marked.at_s, self.seen.at_s - 2 * _ROUNDING_S) if self.seen else self.marked.at_s


@dataclass(frozen=True, eq=False)
class ShownAtFiring:
    """What one target showed at a firing."""

    target: PlacedTarget
    status: Status
    reason: str | None = None
    hold: Grade | None = None
    needle: Needle | None = None
    """The needle's path through the target, if that was in the image plane."""


@dataclass(frozen=True, eq=False, slots=True)
class _LoggedGrade:
    at_s: float
    target: PlacedTarget
    grade: Grade


@dataclass
class _ClockSegment:
    """A run of the scanner's times without a step. Adding `offset_s` to one gives our own clock's."""

    first: float
    last: float
    offset_s: float


class HoldLog:
    """The last two minutes of each target's readings, and the firings among them."""

    def __init__(self, window_s: float) -> None:
        """`window_s` is the time from a window's first frame to its last."""
        self._window_s = window_s
        self._segments: deque[_ClockSegment] = deque(maxlen=16)
        self._now_s = self._frame_arrival = 0.0
        self._moved_s = -math.inf
        self._firing_time: float | None = None
        self._firings: deque[LogTime] = deque(maxlen=64)
        self._recent: dict[int, deque[_LoggedGrade]] = {}
        self._older: dict[int, deque[_LoggedGrade]] = {}

    def add(self, grade: Grade, target: PlacedTarget, arrival: float) -> bool:
        """Log a target's grade, and return whether it reports a new firing."""
        if grade.time is None:
            return False
        if not self._segments or grade.time != self._segments[-1].last:
            self._advance(grade.time, arrival)
        if grade.status == "moving" and not is_full(grade):
            self._moved_s = self._now_s
        if target.id not in self._recent:
            self._recent[target.id], self._older[target.id] = deque(), deque()
        recent, older = self._recent[target.id], self._older[target.id]
        recent.append(_LoggedGrade(self._now_s, target, grade))
        while self._now_s - recent[0].at_s > _EVERY_FRAME_S:
            old, following = recent.popleft(), recent[0]
            if int(old.at_s) != int(following.at_s) or is_full(old.grade) != is_full(following.grade):
                older.append(old)
        while older and self._now_s - older[0].at_s > _OLDEST_MARK_S + _FROZEN_S:
            older.popleft()
        return self._note_firing(grade.firing_time)

    def keep_only(self, ids: Iterable[int]) -> None:
        """Forget the readings of all targets but those with these ids."""
        for gone in self._recent.keys() - set(ids):
            del self._recent[gone], self._older[gone]

    def firing_of(self, mark: Mark, others: Iterable[Firing]) -> Firing:
        """Pair a mark with the nearest firing that belongs to none of the other cores."""
        given_s = self._on_our_clock(mark.time) if mark.time else None
        if given_s is not None:
            marked, frozen_for_s = LogTime(given_s, mark.time), 0.0
        else:
            marked = LogTime(self._now_s, self._segments[-1].last if self._segments else mark.time)
            frozen_for_s = mark.arrival - self._frame_arrival
        taken = {other.seen for other in others}
        free = (each for each in self._firings if each not in taken and self._may_pair(each, marked))
        seen = min(free, key=lambda each: abs(each.at_s - marked.at_s), default=None)
        return Firing(marked, seen, 0.0 if seen else frozen_for_s)

    def pair_with_newest(self, firing: Firing) -> Firing | None:
        """Pair a mark with the newest firing, if the mark came just before the RF had shown it."""
        newest = self._firings[-1]
        within_s = _PROMPT_MARK_S if firing.seen else _ONE_FIRING_S
        return (
            Firing(firing.marked, newest, 0.0) if abs(newest.at_s - firing.marked.at_s) <= within_s else None
        )

    def shown_at(self, target: PlacedTarget, firing: Firing, others: Iterable[Firing]) -> ShownAtFiring:
        """Return the hold that stands for a core at this target and this firing, or why none does."""
        if self._now_s - firing.at_s > _OLDEST_MARK_S:
            return ShownAtFiring(target, "no_signal", _TOO_LATE)
        kept = (*self._older.get(target.id, ()), *self._recent.get(target.id, ()))
        newest_first = [each for each in reversed(kept) if each.at_s <= firing.at_s + _ROUNDING_S]
        if not newest_first:
            return ShownAtFiring(target, "no_signal", _NO_FRAMES)
        shown, needle = newest_first[0], newest_first[0].grade.needle
        hold = _unbroken_hold(newest_first)
        if hold is None or firing.at_s + firing.frozen_for_s - hold.at_s > _FROZEN_S:
            if is_full(shown.grade):
                return ShownAtFiring(shown.target, "no_signal", _NO_FRAMES)
            return ShownAtFiring(shown.target, shown.grade.status, shown.grade.reason, needle=needle)
        earlier_s = ((each.seen or each.marked).at_s for each in others if each.at_s <= firing.at_s)
        if hold.at_s - self._window_s < max(earlier_s, default=-math.inf) - _ROUNDING_S:
            return ShownAtFiring(shown.target, "filling", _SHARED, needle=hold.grade.needle)
        reason = None if hold.grade.status == "ok" else hold.grade.reason
        return ShownAtFiring(hold.target, hold.grade.status, reason, hold.grade, hold.grade.needle)

    def _advance(self, time: float, arrival: float) -> None:
        """Move this module's clock on to a frame's time."""
        waited_s, self._frame_arrival = arrival - self._frame_arrival, arrival
        if not self._segments:
            self._segments.append(_ClockSegment(time, time, -time))
        elif not 0 < time - self._segments[-1].last < waited_s + _CLOCK_STEP_S:
            # How much time really passed is unknown, so no hold is taken to last across the step.
            self._segments.append(
                _ClockSegment(time, time, self._now_s + max(waited_s, 2 * _REACTION_S) - time)
            )
        self._segments[-1].last = time
        self._now_s = time + self._segments[-1].offset_s

    def _note_firing(self, time: float | None) -> bool:
        if time is None or time == self._firing_time:
            return False
        self._firing_time = time
        at_s = self._on_our_clock(time)
        if at_s is None or (self._firings and at_s - self._firings[-1].at_s < _ONE_FIRING_S):
            return False
        self._firings.append(LogTime(at_s, time))
        return True

    def _on_our_clock(self, time: float) -> float | None:
        """Convert a scanner's time. One that is far from every frame's is another clock's, and gives None."""
        for margin_s in (_ROUNDING_S, _CLOCK_STEP_S):
            for segment in reversed(self._segments):
                if segment.first - _ROUNDING_S <= time <= segment.last + margin_s:
                    return time + segment.offset_s
        return None

    def _may_pair(self, firing: LogTime, mark: LogTime) -> bool:
        still = self._moved_s < firing.at_s + _ONE_FIRING_S
        return -_ONE_FIRING_S <= mark.at_s - firing.at_s <= (_LATE_MARK_IF_STILL_S if still else _LATE_MARK_S)


def _unbroken_hold(newest_first: list[_LoggedGrade]) -> _LoggedGrade | None:
    """Return the newest full window, unless the probe or the target is known to have been elsewhere since."""
    last_seen_s = None
    for reading in newest_first:
        if reading.target.serial != newest_first[0].target.serial:
            return None
        if is_full(reading.grade):
            return reading if last_seen_s is None or last_seen_s - reading.at_s <= _REACTION_S else None
        if reading.grade.status not in ("moving", "filling", "no_signal"):
            return None
        if reading.grade.status != "no_signal" and last_seen_s is None:
            last_seen_s = reading.at_s
    return None
