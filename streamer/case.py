"""Everything that belongs to one patient. The next patient gets a new Case, so nothing can linger.

A case's timers run on arrival times, since a scanner's clock may be set, or be wrong, at any moment.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from sonograde.models.folder import Kind
from sonograde.streamer.counters import FrameCounters
from sonograde.streamer.dce.stream import DceStream
from sonograde.streamer.events import (
    CaseNumber,
    CaseSnapshot,
    Command,
    CoreEdit,
    End,
    Event,
    Frame,
    Mark,
    ModelChange,
    Pose,
    Resume,
    SizeSeen,
    TargetEdit,
    Targets,
)
from sonograde.streamer.findings import FindingsRecord
from sonograde.streamer.input import Reading, StreamInput
from sonograde.streamer.pipelines import Pipelines
from sonograde.streamer.results import Findings, Grade, Result, Scene
from sonograde.streamer.settings import Settings
from sonograde.streamer.stream import Condition, Stream
from sonograde.streamer.targets import RefusedError, TargetBook

IDLE_S = 600.0
"""After this long with no tissue in view and no mark, the probe may be in another patient."""
CONTRAST_LINGERS_S = 600.0
"""For this long after a bolus, grades are flagged and new targets are read from its curves."""
_WASH_OUT_S = 120.0
"""For this long after a bolus or its mark, contrast frames are worth keeping whatever they show."""
_SNAPSHOT_PERIOD_S = 5.0
"""A snapshot's timers may be this much behind."""


class CaseOverError(Exception):
    """The event belongs to the next case, and has not been applied."""


class Case:
    def __init__(
        self,
        number: int,
        settings: Settings,
        pipelines: Pipelines,
        ledger: FrameCounters,
        contain_faults: bool,
    ) -> None:
        self.number = number
        self.book, self._record = TargetBook(settings.registration), FindingsRecord(settings)
        self._registration, self._pipelines, self._ledger = settings.registration, pipelines, ledger
        self.lanes = {
            kind: StreamInput(
                kind, each, partial(_new_stream, pipelines, self._record, kind), ledger.count, contain_faults
            )
            for kind, each in pipelines.settings.items()
        }
        self._by_device = {lane.settings.device: lane for lane in self.lanes.values()}
        self._started: float | None = None
        self._resumed = False
        self._now = 0.0
        self._last_activity: float | None = None
        self._last_contrast: float | None = None
        """When bubbles were last seen, or an injection marked."""
        self._bolus_expires = math.inf
        self._scene: Scene | None = None
        self._findings = Findings(case=number)
        self._snapshot: tuple[object, CaseSnapshot] | None = None

    def apply(self, event: Event) -> list[Result]:
        """Raises CaseOverError, or RefusedError for a command that cannot be applied."""
        self._pass_time(event.arrival)
        if isinstance(event, Command) and not self.is_meant_by(event):
            raise RefusedError(f"it was meant for case {event.case}, and this is case {self.number}")
        match event:
            case Frame():
                self._take_frame(event)
            case Pose():
                self._take_pose(event)
            case Targets() | TargetEdit():
                self.book.apply(event)
            case Mark(what="core"):
                self._record.mark(event)
                self._last_activity = event.arrival
            case Mark(what="bolus"):
                self._mark_bolus(event)
            case CoreEdit():
                self._record.edit(event)
            case ModelChange() if event.stream in self.lanes:
                self._change_model(event)
            case SizeSeen():
                self._learn_size(event)
            case CaseNumber():
                self.number = event.case
            case Resume():
                self._restore(event)
        return self._catch_up(event)

    def is_meant_by(self, command: Command) -> bool:
        return command.case in (None, self.number)

    def close(self, reason: str) -> list[Result]:
        """Withdraw every reading, with nothing of the patient left in it."""
        for lane in self.lanes.values():
            lane.abandon()
        return list(self._withdraw([target.name for target in self.book.placed], reason))

    def sizes(self, arrival: float) -> list[SizeSeen]:
        return [seen for lane in self.lanes.values() for seen in lane.zoom.learned(arrival)]

    def targets_for_next_case(self, arrival: float) -> list[Event]:
        assert self._last_activity is not None
        return self.book.for_next_case(arrival, self._last_activity)

    def shows_no_tissue(self, kind: Kind) -> bool:
        lane = self.lanes[kind]
        if not isinstance(lane.stream, DceStream):
            return lane.stream.condition.no_tissue
        return lane.is_judged and not lane.stream.shows_tissue and self._since_contrast_s > _WASH_OUT_S

    def snapshot(self) -> CaseSnapshot:
        """The same object until something in it changes."""
        timers = [each and each // _SNAPSHOT_PERIOD_S for each in (self._last_activity, self._last_contrast)]
        version = self._findings, self.book.revision, timers
        if self._snapshot is None or self._snapshot[0] != version:
            snapshot = CaseSnapshot(
                findings=self._findings,
                started=self._started or 0.0,
                sizes=tuple(self.sizes(self._now)),
                last_core_id=self._record.last_core_id,
                last_activity=self._last_activity,
                last_contrast=self._last_contrast,
            )
            self._snapshot = version, self.book.save(snapshot)
        return self._snapshot[1]

    def _restore(self, resume: Resume) -> None:
        """Only a new case is given this event."""
        snapshot, shift_s = resume.snapshot, resume.arrival - resume.down_s - resume.last_arrival
        self._started, self._resumed = snapshot.started, True
        self._last_activity, self._last_contrast = (
            None if each is None else each + shift_s
            for each in (snapshot.last_activity, snapshot.last_contrast)
        )
        self.book.restore(snapshot, shift_s)
        self._record.restore(snapshot, self.book.placed)
        for seen in snapshot.sizes:
            self._learn_size(seen)
        for lane in self.lanes.values():
            lane.restart()

    @property
    def _since_contrast_s(self) -> float:
        return math.inf if self._last_contrast is None else self._now - self._last_contrast

    def _pass_time(self, arrival: float) -> None:
        if self._last_activity is not None and arrival - self._last_activity >= IDLE_S:
            raise CaseOverError
        self._now = arrival
        if self._started is None:
            self._started = arrival
        if (lane := self.lanes.get("dce")) and isinstance(lane.stream, DceStream):
            stream, before = lane.stream, lane.stream.bolus
            with lane.guarded():
                stream.pass_time(arrival)
                if arrival >= self._bolus_expires:
                    self._bolus_expires, lane.changed = math.inf, True
                    stream.forget_bolus()
            lane.changed |= (before.state, before.ended) != (stream.bolus.state, stream.bolus.ended)

    def _take_frame(self, frame: Frame) -> None:
        if lane := self._by_device.get(frame.device):
            lane.receive(frame)
        else:
            self._ledger.count(frame.device, "unknown_device")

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

    def _learn_size(self, seen: SizeSeen) -> None:
        if lane := self._by_device.get(seen.device):
            lane.zoom.learn(seen.shape, seen.scanner_settings)

    def _mark_bolus(self, mark: Mark) -> None:
        self._last_activity = self._last_contrast = mark.arrival
        for lane in self.lanes.values():
            if isinstance(lane.stream, DceStream):
                with lane.guarded():
                    lane.stream.mark_bolus(mark.time)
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
        self._record.follow(self.book.placed)
        results = self._announce()
        retargeted = bool(results)
        for lane in self.lanes.values():
            if retargeted:
                results += self._read(lane, everything=True)
            while lane.frame_is_due(math.inf if ending else event.arrival):
                self._serve(lane)
                results += self._read(lane)
            lane.expire(event.arrival)
            if ending:
                lane.end()
            if lane.changed or (ending and lane.kind == "dce"):
                results += self._read(lane)
        if findings := self._record.news(self.number, event.arrival, ending):
            self._findings = findings
            results.append(findings)
        return results

    def _serve(self, lane: StreamInput) -> None:
        usable, stream = lane.serve(), lane.stream
        if usable and (not isinstance(stream, DceStream) or stream.shows_tissue):
            self._last_activity = lane.arrival
        if usable and isinstance(stream, DceStream) and stream.bubbles:
            self._last_contrast, self._bolus_expires = lane.arrival, lane.arrival + CONTRAST_LINGERS_S
        if stream.condition.status == "moving" and "dce" in self.lanes:
            self.lanes["dce"].probe_moved()

    def _announce(self) -> list[Result]:
        """The scene, if it has changed, after the last word on each target that has left it."""
        targets, before = self._record.targets, self._scene
        if before and before.case == self.number and before.targets == targets:
            return []
        self._scene = Scene(
            case=self.number, targets=targets, started=self._started, resumed=self._resumed or None
        )
        names = {target.name for target in targets}
        gone = [target.name for target in (before.targets if before else ()) if target.name not in names]
        return [*self._withdraw(gone, "The target has been removed."), self._scene]

    def _withdraw(self, names: list[str], reason: str) -> Iterator[Reading]:
        for lane in self.lanes.values():
            for name in names:
                yield lane.without_evidence(name, "no_signal", reason)

    def _read(self, lane: StreamInput, everything: bool = False) -> Iterator[Reading]:
        after_contrast = self._since_contrast_s < CONTRAST_LINGERS_S
        for target, reading in lane.new_readings(self._record.targets, self.book.problem, everything):
            named = reading if reading.target == target.name else replace(reading, target=target.name)
            if isinstance(named, Grade):
                yield self._record.take_grade(named, target, lane.arrival, after_contrast)
            else:
                yield self._record.take_perfusion(named, target)


def _new_stream(pipelines: Pipelines, record: FindingsRecord, kind: Kind) -> Stream:
    stream = pipelines.new_stream(kind)
    if isinstance(stream, DceStream):
        stream.number_boluses_from(record.boluses + 1)
    return stream
