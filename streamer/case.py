"""Everything that belongs to one patient. The next patient gets a new Case, so nothing can linger."""

import math
from collections.abc import Iterator
from functools import partial

from sonograde.streamer.clock import Timeline
from sonograde.streamer.dce.stream import DceStream
from sonograde.streamer.events import (
    End,
    Event,
    Frame,
    Mark,
    ModelChange,
    Pose,
    SizeSeen,
    TargetEdit,
    Targets,
)
from sonograde.streamer.history import GradeHistory
from sonograde.streamer.lane import Lane, Reading
from sonograde.streamer.ledger import Ledger
from sonograde.streamer.pipelines import Pipelines
from sonograde.streamer.results import Grade, PlacedTarget, Result, Scene
from sonograde.streamer.stream import Condition
from sonograde.streamer.targets import TargetBook

IDLE_S = 600.0
"""After this long without a usable frame, the probe may be in another patient."""
CONTRAST_LINGERS_S = 600.0


class CaseOverError(Exception):
    """The event belongs to the next case, and has not been applied."""


class Case:
    def __init__(
        self,
        number: int,
        registration: str | None,
        pipelines: Pipelines,
        ledger: Ledger,
        contain_faults: bool,
    ) -> None:
        self.number = number
        self.book = TargetBook(registration)
        self.lanes = {
            kind: Lane(kind, settings, partial(pipelines.new_stream, kind), ledger.count, contain_faults)
            for kind, settings in pipelines.settings.items()
        }
        self._by_device = {lane.settings.device: lane for lane in self.lanes.values()}
        self._registration, self._pipelines, self._ledger = registration, pipelines, ledger
        self._timeline, self._history = Timeline(), GradeHistory()
        self._last_usable = math.inf
        self._last_bubbles = -math.inf
        self._announced: tuple[PlacedTarget, ...] | None = None

    def apply(self, event: Event) -> list[Result]:
        """Raises CaseOverError, or RefusedError for targets or a mark that cannot be applied."""
        self._pass_time("arrival", event.arrival)
        match event:
            case Frame():
                self._take_frame(event)
            case Pose():
                self._take_pose(event)
            case Targets():
                self.book.replace_all(event.targets)
            case TargetEdit():
                self.book.edit(event)
            case Mark(what="core"):
                self._history.core_taken(self.book.count_core(event.target), event.time)
            case Mark(what="bolus"):
                self._mark_bolus(event.time)
            case ModelChange() if event.stream in self.lanes:
                self._change_model(event)
            case SizeSeen() if event.device in self._by_device:
                self._by_device[event.device].zoom.learn(event.shape, event.scanner_settings)
        return self._catch_up(event)

    def close(self, reason: str) -> list[Result]:
        """Withdraw every reading, with nothing of the patient left in it."""
        for lane in self.lanes.values():
            lane.abandon()
        return list(self._withdraw([target.name for target in self.book.placed], reason))

    def _pass_time(self, clock: str, reading: float) -> None:
        self._timeline.advance(clock, reading)
        if self._timeline.now - self._last_usable >= IDLE_S:
            raise CaseOverError

    def _take_frame(self, frame: Frame) -> None:
        lane = self._by_device.get(frame.device)
        if lane is None:
            self._ledger.count(frame.device, "unknown_device")
        elif timing := lane.time_of(frame):
            self._pass_time(lane.kind, lane.clock.elapsed_s)
            lane.enqueue(frame, timing)

    def _take_pose(self, pose: Pose) -> None:
        trackers = [lane.tracker for lane in self.lanes.values() if lane.settings.pose == pose.device]
        if not trackers and pose.device != self._registration:
            self._ledger.count(pose.device, "unknown_device")
            return
        if not math.isfinite(pose.time):
            self._ledger.count(pose.device, "malformed")
            return
        for tracker in trackers:
            tracker.add(pose)
        if pose.device == self._registration:
            self.book.register(pose)
        self._ledger.count(pose.device)

    def _mark_bolus(self, time: float | None) -> None:
        self._last_bubbles = self._timeline.now
        for lane in self.lanes.values():
            if isinstance(lane.stream, DceStream):
                with lane.guarded():
                    lane.stream.mark_bolus(time)
            lane.changed = True

    def _change_model(self, change: ModelChange) -> None:
        lane = self.lanes[change.stream]
        self._pipelines.use(change.stream, change.folder)
        if not self._pipelines.hand_over(lane.stream):
            lane.restart(Condition("filling", "The model has changed. Keep holding still."))
        lane.changed = True

    def _catch_up(self, event: Event) -> list[Result]:
        """Serve the frames that are due, and say what has changed."""
        ending = isinstance(event, End)
        self.book.expire(event.arrival)
        results: list[Result] = []
        retargeted = self.book.placed != self._announced
        if retargeted:
            results += self._announce()
        for lane in self.lanes.values():
            if retargeted:
                results += self._read(lane, everything=True)
            while lane.frame_is_due(math.inf if ending else event.arrival):
                if lane.serve():
                    self._last_usable, self.book.scanned_at = self._timeline.now, lane.arrival
                    if isinstance(lane.stream, DceStream) and lane.stream.bubbles:
                        self._last_bubbles = self._timeline.now
                if lane.stream.condition.status == "moving" and "dce" in self.lanes:
                    self.lanes["dce"].probe_moved()
                results += self._read(lane)
            lane.expire(event.arrival)
            if ending:
                with lane.guarded():
                    lane.stream.end()
            if lane.changed or (ending and lane.kind == "dce"):
                results += self._read(lane)
        return results

    def _announce(self) -> Iterator[Result]:
        targets = self.book.placed
        names = {target.name for target in targets}
        gone = [target.name for target in self._announced or () if target.name not in names]
        yield from self._withdraw(gone, "The target has been removed.")
        yield Scene(case=self.number, targets=targets)
        self._history.keep_only(targets)
        self._announced = targets

    def _withdraw(self, names: list[str], reason: str) -> Iterator[Reading]:
        for lane in self.lanes.values():
            for name in names:
                yield lane.without_evidence(name, "no_signal", reason)

    def _read(self, lane: Lane, everything: bool = False) -> Iterator[Reading]:
        after_contrast = self._timeline.now - self._last_bubbles < CONTRAST_LINGERS_S
        for target, reading in lane.new_readings(self.book.placed, self.book.problem, everything):
            if isinstance(reading, Grade):
                yield self._history.complete(reading, target, after_contrast)
            else:
                yield reading
