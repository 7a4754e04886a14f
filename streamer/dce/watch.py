"""Follows a case's bins and marks from one bolus to the next, and moves its state (see states)."""

import math

from sonograde.models.dce.parameters import MIN_RISE_DB, WINDOW_S
from sonograde.streamer.dce.bins import Bin
from sonograde.streamer.dce.bolus import Bolus
from sonograde.streamer.dce.fan import Fan
from sonograde.streamer.dce.panel import Layout
from sonograde.streamer.dce.states import BolusStates
from sonograde.streamer.dce.view import View

OVERDUE_S = 90.0
"""Contrast reaches the prostate well within this of its injection."""
_LATE_MARK_S = 30.0
"""A mark this soon after the contrast's arrival is that bolus's own."""
_DOUBLE_MARK_S = 5.0
"""A second mark this soon is the same injection's."""
_ANOTHER_BOLUS_DB, _SOONEST_BOLUS_S = 8.0, 15.0
"""While earlier contrast circulates, an unmarked rise must be this high. No rise counts sooner than this."""
_LOST_S, _LONGEST_GAP_S = 0.6, 10.0
"""A bolus whose plane goes unseen is paused after the first, and ended after the second."""


class BolusWatch:
    def __init__(self) -> None:
        self.states = BolusStates()
        self.bolus: Bolus | None = None
        """The newest that had a baseline. The states may have moved on to a later number."""
        self.view: View | None = None
        """The plane that is on the screen."""
        self.away = False
        """The newest bin did not show the bolus's plane."""
        self.arrival_s = -math.inf
        """Of the latest contrast, measured or not."""

    def mark(self, clock_s: float) -> None:
        states = self.states
        if states.is_open and not self.away and clock_s < self.arrival_s + _LATE_MARK_S:
            return
        if states.awaits_contrast and clock_s < (states.injected_s or 0.0) + _DOUBLE_MARK_S:
            return
        self.close()
        states.begin("mark", clock_s)

    def take(self, newest: Bin, layout: Layout, fans: list[Fan]) -> None:
        bolus, view = self.bolus, self.view
        seen = bolus.view.take(newest) if bolus and bolus.view.layout is layout else None
        self.away = bolus is not None and seen is None
        if bolus and seen:
            self.view = bolus.view
            bolus.add(seen)
        else:
            if bolus:
                bolus.miss(newest.number)
            if (
                view is None
                or view.layout is not layout
                or (bolus and view is bolus.view)
                or not view.take(newest)
            ):
                self.view = View(layout, fans, newest)
                self.view.take(newest)
        if not self.states.is_open:
            self._look_for_wash_in()

    def pass_time(self, now_s: float, in_view: bool) -> None:
        """`in_view` says that frames are coming, can be used, and show the bolus's plane."""
        states, bolus = self.states, self.bolus
        if states.awaits_contrast:
            states.count_to(now_s)
            if now_s - (states.injected_s or 0.0) >= OVERDUE_S:
                states.change("overdue")
        if not (states.is_open and bolus):
            return
        unseen_s = now_s - bolus.newest.last_s
        if in_view and unseen_s <= _LONGEST_GAP_S:
            states.change("found")
            states.count_to(now_s)
        elif unseen_s > _LONGEST_GAP_S or (unseen_s > _LOST_S and bolus.has_enough):
            self.close()
        elif unseen_s > _LOST_S:
            self.pause()

    def pause(self) -> None:
        if self.states.state == "running" and self.bolus:
            self.states.change("lost")
            self.bolus.begin_analysis()  # so that it is ready, should the plane not come back

    def close(self) -> None:
        if self.states.is_open and self.bolus:
            self.bolus.finish()
            self.states.change("passed" if self.bolus.first_pass_is_over else "abandoned")

    def _look_for_wash_in(self) -> None:
        view, states = self.view, self.states
        if view is None or not view.history:
            return
        fresh = states.awaits_contrast or view.history[-1].clock_s - self.arrival_s > WINDOW_S
        wash_in = view.wash_in(MIN_RISE_DB if fresh else _ANOTHER_BOLUS_DB)
        if wash_in is None or wash_in.arrival_s < self.arrival_s + _SOONEST_BOLUS_S:
            return
        self.arrival_s = wash_in.arrival_s
        states.begin("contrast", wash_in.arrival_s)
        if not wash_in.has_baseline:
            states.change("abandoned")
            return
        on_time = states.marked and states.injected_s is not None and states.injected_s <= wash_in.arrival_s
        start_s = states.injected_s if on_time and states.injected_s is not None else view.history[0].clock_s
        self.bolus, self.away = Bolus(states.number, view, wash_in.arrival_s, start_s), False
