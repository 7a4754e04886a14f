"""The states of a case's newest bolus, with its number and its timer.

    waiting --contrast--> running <--lost, found--> paused
       |                     |                        |
    overdue                  +------passed------------+--> complete
       v                     +------abandoned---------+--> interrupted
    never_arrived

A mark, or contrast that nobody marked, takes a bolus that has ended to the next number.
"""

from typing import Literal

from sonograde.streamer.results import BolusState, BolusStatus

State = BolusState | Literal["paused"]
"""A paused bolus is reported as `interrupted`, and not yet `ended`."""
Change = Literal["mark", "contrast", "overdue", "lost", "found", "passed", "abandoned"]

_ENDED: dict[Change, State] = {"mark": "waiting", "contrast": "running"}
TRANSITIONS: dict[State, dict[Change, State]] = {
    "waiting": {"mark": "waiting", "contrast": "running", "overdue": "never_arrived"},
    "running": {"lost": "paused", "passed": "complete", "abandoned": "interrupted"},
    "paused": {"found": "running", "passed": "complete", "abandoned": "interrupted"},
    "never_arrived": _ENDED,
    "interrupted": _ENDED,
    "complete": _ENDED,
}
"""A change that a state does not list leaves it as it is."""

_TIMER_STEP_S = 0.5
"""The timer moves in steps of one refresh, so that a waiting reading is not published with every frame."""


class BolusStates:
    def __init__(self) -> None:
        self.state: State = "waiting"
        self.number = 0
        self.injected_s: float | None = None
        """On the stream's clock: the mark or, without one, the contrast's arrival."""
        self.marked = False
        self._elapsed_s = 0.0

    @property
    def is_open(self) -> bool:
        return self.state in ("running", "paused")

    @property
    def awaits_contrast(self) -> bool:
        return self.state == "waiting" and self.injected_s is not None

    @property
    def status(self) -> BolusStatus:
        return BolusStatus(
            state="interrupted" if self.state == "paused" else self.state,
            number=self.number,
            elapsed_s=None if self.injected_s is None else self._elapsed_s // _TIMER_STEP_S * _TIMER_STEP_S,
            marked=self.marked,
            ended=TRANSITIONS[self.state] is _ENDED,
        )

    def change(self, change: Change) -> None:
        self.state = TRANSITIONS[self.state].get(change, self.state)

    def begin(self, change: Literal["mark", "contrast"], clock_s: float) -> None:
        """Start the next bolus's timer, unless this is the contrast that a mark announced."""
        if change == "mark" or not self.awaits_contrast:
            self.number += 1
            self.injected_s, self.marked, self._elapsed_s = clock_s, change == "mark", 0.0
        self.change(change)

    def count_to(self, clock_s: float) -> None:
        """The timer never runs back, and stands still unless the bolus is awaited or running."""
        if self.injected_s is not None and self.state in ("waiting", "running"):
            self._elapsed_s = max(self._elapsed_s, clock_s - self.injected_s)
