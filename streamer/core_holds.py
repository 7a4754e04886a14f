"""Which hold stands for a core. The record of findings asks once, when the core is marked.

It is the target's last full window before both the mark and the needle's firing, provided that the hold
lasted until then, and that the window began after the core before it, on any target. A mark may come so
late that a new hold has filled since the firing, so a mark is first paired with a firing that the RF showed.

Times that end in `_s` are on this module's own clock: the scanner's, with its steps taken out.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from sonograde.streamer.events import Mark
from sonograde.streamer.results import Grade, PlacedTarget, Status

_REACH_S = 120.0
"""How late a mark that gives its `time` may be."""
_EVERY_FRAME_S = 10.0
"""Further back than this, only a reading a second and the last of each hold are kept."""
_ONE_FIRING_S = 3.0
"""A firing, the needle's withdrawal and a mark made just ahead of them all fall within this time."""
_LATE_MARK_S, _LATE_MARK_IF_STILL_S = 15.0, 60.0
"""How long after its firing a mark may come. It is longer if the probe has not moved on since."""
_REACTION_S = 1.5
"""A hold may end this long before its mark, since a firing that is not recognised breaks it too. Nobody
aims at another place so quickly."""
_FROZEN_S = 30.0
"""A hold that was frozen on the scanner stands for so long."""
_CLOCK_STEP_S = 60.0
"""The scanner's clock has stepped if it gains this much on the arrival times from one frame to the next."""
_ROUNDING_S = 1e-6

_NO_FRAMES = "No RF frame had shown this target when the needle fired."
_TOO_LATE = f"The mark came over {_REACH_S:.0f} s after the time that it gives."
_SHARED = "The hold began before the core before this one. Each core needs a hold of its own."


def is_full(grade: Grade) -> bool:
    """Whether the reading comes from a full, steady window, with or without a grade."""
    return grade.spectrum is not None or grade.strip is not None


@dataclass(frozen=True, eq=False)
class Firing:
    """When a core was taken."""

    at_s: float
    """No window that ends later stands for the core."""
    time: float | None
    """The same moment on the scanner's clock."""
    seen_s: float | None
    """When the RF showed the needle, if it had by the time of the mark."""
    unseen_for_s: float
    """How long frames had stopped before a mark that gave no time of its own."""


@dataclass(frozen=True, eq=False)
class Verdict:
    """What one target showed at a firing."""

    target: PlacedTarget
    status: Status
    reason: str | None = None
    hold: Grade | None = None


@dataclass(frozen=True, eq=False, slots=True)
class _Reading:
    at_s: float
    target: PlacedTarget
    grade: Grade


@dataclass
class _Stretch:
    """A run of the scanner's times without a step. Adding `offset_s` to one gives our own clock's."""

    first: float
    last: float
    offset_s: float


class HoldLog:
    """The last two minutes of each target's readings, and the firings among them."""

    def __init__(self, window_s: float) -> None:
        """`window_s` is the time from a window's first frame to its last."""
        self._window_s = window_s
        self._stretches: deque[_Stretch] = deque(maxlen=16)
        self._now_s = self._frame_arrival = 0.0
        self._moved_s = -math.inf
        self._firing_time: float | None = None
        self._firings: deque[tuple[float, float]] = deque(maxlen=64)
        """Each one's start, on our clock and on the scanner's."""
        self._recent: dict[int, deque[_Reading]] = {}
        self._older: dict[int, deque[_Reading]] = {}

    def add(self, grade: Grade, target: PlacedTarget, arrival: float) -> None:
        if grade.time is None:
            return
        if not self._stretches or grade.time != self._stretches[-1].last:
            self._advance(grade.time, arrival)
        if grade.firing_time is not None and grade.firing_time != self._firing_time:
            self._note_firing(grade.firing_time)
        if grade.status == "moving":
            self._moved_s = self._now_s
        if target.id not in self._recent:
            self._recent[target.id], self._older[target.id] = deque(), deque()
        recent, older = self._recent[target.id], self._older[target.id]
        recent.append(_Reading(self._now_s, target, grade))
        while self._now_s - recent[0].at_s > _EVERY_FRAME_S:
            old, following = recent.popleft(), recent[0]
            if int(old.at_s) != int(following.at_s) or is_full(old.grade) != is_full(following.grade):
                older.append(old)
        while older and self._now_s - older[0].at_s > _REACH_S + _FROZEN_S:
            older.popleft()

    def keep_only(self, ids: Iterable[int]) -> None:
        for gone in self._recent.keys() - set(ids):
            del self._recent[gone], self._older[gone]

    def firing_of(self, mark: Mark, others: Iterable[Firing]) -> Firing:
        """Pair a mark with the nearest firing that belongs to none of the other cores."""
        given_s = self._on_our_clock(mark.time) if mark.time else None
        marked_s = self._now_s if given_s is None else given_s
        newest = self._stretches[-1].last if self._stretches else None
        time = newest if given_s is None and newest is not None else mark.time
        taken = list(others)
        free = [
            (at_s, scanner_time)
            for at_s, scanner_time in self._firings
            if self._may_pair(at_s, marked_s) and not any(_is_own(at_s, other) for other in taken)
        ]
        if not free:
            return Firing(marked_s, time, None, mark.arrival - self._frame_arrival if given_s is None else 0)
        seen_s, seen_time = min(free, key=lambda firing: abs(firing[0] - marked_s))
        if seen_s > marked_s:
            return Firing(marked_s, time, seen_s, 0)
        return Firing(seen_s - 2 * _ROUNDING_S, seen_time, seen_s, 0)

    def verdict(self, target: PlacedTarget, firing: Firing, others: Iterable[Firing]) -> Verdict:
        if self._now_s - firing.at_s > _REACH_S:
            return Verdict(target, "no_signal", _TOO_LATE)
        kept = (*self._older.get(target.id, ()), *self._recent.get(target.id, ()))
        newest_first = [each for each in reversed(kept) if each.at_s <= firing.at_s + _ROUNDING_S]
        if not newest_first:
            return Verdict(target, "no_signal", _NO_FRAMES)
        shown = newest_first[0]
        hold = _unbroken_hold(newest_first)
        if hold is None or firing.at_s + firing.unseen_for_s - hold.at_s > _FROZEN_S:
            if is_full(shown.grade):
                return Verdict(shown.target, "no_signal", _NO_FRAMES)
            return Verdict(shown.target, shown.grade.status, shown.grade.reason)
        earlier_s = (max(each.at_s, each.seen_s or each.at_s) for each in others if each.at_s <= firing.at_s)
        if hold.at_s - self._window_s < max(earlier_s, default=-math.inf) - _ROUNDING_S:
            return Verdict(shown.target, "filling", _SHARED)
        reason = None if hold.grade.status == "ok" else hold.grade.reason
        return Verdict(hold.target, hold.grade.status, reason, hold.grade)

    def _advance(self, time: float, arrival: float) -> None:
        waited_s, self._frame_arrival = arrival - self._frame_arrival, arrival
        if not self._stretches:
            self._stretches.append(_Stretch(time, time, -time))
        elif not 0 < time - self._stretches[-1].last < waited_s + _CLOCK_STEP_S:
            # How much time really passed is unknown, so no hold is taken to last across the step.
            self._stretches.append(_Stretch(time, time, self._now_s + max(waited_s, 2 * _REACTION_S) - time))
        self._stretches[-1].last = time
        self._now_s = time + self._stretches[-1].offset_s

    def _note_firing(self, time: float) -> None:
        self._firing_time = time
        at_s = self._on_our_clock(time)
        if at_s is not None and not (self._firings and at_s - self._firings[-1][0] < _ONE_FIRING_S):
            self._firings.append((at_s, time))

    def _on_our_clock(self, time: float) -> float | None:
        """None for a time that is far from every frame's, and so comes from another clock."""
        for margin_s in (_ROUNDING_S, _CLOCK_STEP_S):
            for stretch in reversed(self._stretches):
                if stretch.first - _ROUNDING_S <= time <= stretch.last + margin_s:
                    return time + stretch.offset_s
        return None

    def _may_pair(self, firing_s: float, marked_s: float) -> bool:
        still = self._moved_s < firing_s + _ONE_FIRING_S
        return -_ONE_FIRING_S <= marked_s - firing_s <= (_LATE_MARK_IF_STILL_S if still else _LATE_MARK_S)


def _is_own(firing_s: float, core: Firing) -> bool:
    """A core that was marked ahead of its firing owns the one that followed."""
    return firing_s == core.seen_s if core.seen_s is not None else 0 <= firing_s - core.at_s <= _ONE_FIRING_S


def _unbroken_hold(newest_first: list[_Reading]) -> _Reading | None:
    """The newest full window, unless the probe or the target is known to have been elsewhere since."""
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
