"""The state machine of a case's boluses.

Invariants:

1. The state is that of the newest bolus. It changes only through `TRANSITIONS`.
2. At most one bolus is open, which means `running` or `paused`. An open bolus has a baseline and a collector.
3. A bolus that leaves the open states has been analysed and has a final snapshot. It never opens again.
4. The number rises by one for each accepted mark, and for each wash-in that no mark announced.
5. A bolus's timer never runs back, and it runs only while the bolus is `waiting` or `running`.
6. Transitions depend only on bins, marks and the times that events carry, so a recording replays exactly.

    waiting --contrast--> running <--lost, found--> paused
       |                     |                        |
    overdue                  +------passed------------+--> complete
       v                     +------abandoned---------+--> interrupted
    never_arrived

From the three states in which a bolus has ended, `mark` and `contrast` begin the next bolus.
"""

import math
from typing import Literal

from sonograde.models.dce.bolus import BolusCollector
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.fan import FanMask
from sonograde.models.dce.frames import TimeBin
from sonograde.models.dce.imaging_plane import ImagingPlane, follow_plane
from sonograde.models.dce.screen import PanelLayout
from sonograde.streamer.dce.bolus import LiveBolus
from sonograde.streamer.results import BolusState, BolusStatus

State = BolusState | Literal["paused"]
"""A paused bolus is reported as `interrupted`, and not yet as `ended`."""
Trigger = Literal[
    "mark",  # The operator marked an injection.
    "contrast",  # A wash-in was detected.
    "overdue",  # No contrast came within `CONFIG.overdue_s` of the mark.
    "lost",  # Frames stopped, froze or left the plane.
    "found",  # Frames show the plane again.
    "passed",  # The bolus was closed after its first pass.
    "abandoned",  # The bolus was closed before that, or it had no baseline.
]

_ENDED: dict[Trigger, State] = {"mark": "waiting", "contrast": "running"}
TRANSITIONS: dict[State, dict[Trigger, State]] = {
    "waiting": {"mark": "waiting", "contrast": "running", "overdue": "never_arrived"},
    "running": {"lost": "paused", "passed": "complete", "abandoned": "interrupted"},
    "paused": {"found": "running", "passed": "complete", "abandoned": "interrupted"},
    "never_arrived": _ENDED,
    "interrupted": _ENDED,
    "complete": _ENDED,
}
"""The next state for each state and trigger. A trigger that a state does not list leaves it as it is."""


class BolusDetector:
    """Turns a case's bins, marks and passing time into the triggers of `TRANSITIONS`."""

    def __init__(self) -> None:
        self.state: State = "waiting"
        self.number = 0
        self.injected_s: float | None = None
        """When the timer started, on the stream's clock: at the mark or, without one, at the arrival."""
        self.arrival_s = -math.inf
        """When the latest contrast arrived, whether or not it could be measured."""
        self.bolus: LiveBolus | None = None
        """The newest bolus that had a baseline. `number` may have moved on to a later one."""
        self.plane: ImagingPlane | None = None
        """The plane that is on the screen."""
        self.off_plane = False
        """Whether the newest bin showed another plane than that of `bolus`."""
        self._marked = False
        self._elapsed_s = 0.0

    @property
    def is_open(self) -> bool:
        """Whether a bolus is under way."""
        return self.state in ("running", "paused")

    @property
    def status(self) -> BolusStatus:
        """The state as results carry it. The timer moves in steps, so that not every frame is published."""
        step_s = CONFIG.refresh_s
        return BolusStatus(
            state="interrupted" if self.state == "paused" else self.state,
            number=self.number,
            elapsed_s=None if self.injected_s is None else self._elapsed_s // step_s * step_s,
            marked=self._marked,
            ended=TRANSITIONS[self.state] is _ENDED,
        )

    def mark(self, clock_s: float) -> None:
        """Begin the next bolus at an injection mark, unless the mark belongs to the present one."""
        if self.is_open and not self.off_plane and clock_s < self.arrival_s + CONFIG.late_mark_s:
            return
        if self._awaits_contrast and clock_s < (self.injected_s or 0.0) + CONFIG.double_mark_s:
            return
        self.close()
        self._begin("mark", clock_s)

    def take(self, newest: TimeBin, layout: PanelLayout, fans: list[FanMask]) -> None:
        """Give a bin to the bolus or else to the plane on the screen, and look for a wash-in."""
        collector = self.bolus.collector if self.bolus else None
        if collector and collector.plane.layout is layout and collector.add(newest):
            self.plane, self.off_plane = collector.plane, False
        else:
            already_tried = collector is not None and self.plane is collector.plane
            self.plane = follow_plane(None if already_tried else self.plane, newest, layout, fans)
            self.off_plane = collector is not None
        if not self.is_open and self.plane.history:
            self._look_for_wash_in(self.plane)

    def pass_time(self, now_s: float, in_view: bool) -> None:
        """Apply the time limits. `in_view` says that usable frames are coming and show the bolus's plane."""
        if self._awaits_contrast:
            self.count_to(now_s)
            if now_s - (self.injected_s or 0.0) >= CONFIG.overdue_s:
                self._apply("overdue")
        if not (self.is_open and self.bolus):
            return
        unseen_s = now_s - self.bolus.collector.newest.last_s
        lost, abandoned = unseen_s > CONFIG.pause_after_s, unseen_s > CONFIG.abandon_after_s
        if in_view and not abandoned:
            self._apply("found")
            self.count_to(now_s)
        elif abandoned or (lost and self.bolus.collector.has_enough):
            self.close()
        elif lost:
            self.pause()

    def count_to(self, clock_s: float) -> None:
        """Run the timer on to this time, if it is running."""
        if self.injected_s is not None and self.state in ("waiting", "running"):
            self._elapsed_s = max(self._elapsed_s, clock_s - self.injected_s)

    def pause(self) -> None:
        """Pause a running bolus, and start its analysis in case the plane does not come back."""
        if self.state == "running" and self.bolus:
            self._apply("lost")
            self.bolus.start_analysis()

    def close(self) -> None:
        """End the open bolus, if there is one, with the bins that it has."""
        if self.is_open and self.bolus:
            self.bolus.finish()
            self._apply("passed" if self.bolus.collector.first_pass_is_over else "abandoned")

    @property
    def _awaits_contrast(self) -> bool:
        return self.state == "waiting" and self.injected_s is not None

    def _apply(self, trigger: Trigger) -> None:
        self.state = TRANSITIONS[self.state].get(trigger, self.state)

    def _begin(self, trigger: Literal["mark", "contrast"], clock_s: float) -> None:
        """Start the next bolus's timer, unless this is the contrast that a mark announced."""
        if trigger == "mark" or not self._awaits_contrast:
            self.number += 1
            self.injected_s, self._marked, self._elapsed_s = clock_s, trigger == "mark", 0.0
        self._apply(trigger)

    def _look_for_wash_in(self, plane: ImagingPlane) -> None:
        expected = self._awaits_contrast or plane.history[-1].clock_s - self.arrival_s > CONFIG.window_s
        wash_in = plane.wash_in(CONFIG.min_rise_db if expected else CONFIG.next_bolus_db)
        if wash_in is None or wash_in.arrival_s < self.arrival_s + CONFIG.next_bolus_s:
            return
        self.arrival_s = wash_in.arrival_s
        self._begin("contrast", self.arrival_s)
        if not wash_in.has_baseline:
            self._apply("abandoned")
            return
        start_s = plane.history[0].clock_s
        if self._marked and self.injected_s is not None and self.injected_s <= self.arrival_s:
            start_s = self.injected_s
        self.bolus = LiveBolus(self.number, BolusCollector(plane, self.arrival_s, start_s))
        self.off_plane = False
