"""Everything that belongs to one patient: the targets, the streams and the record of findings.

The next patient gets a new Case, so nothing can be left over. A case's timers run on arrival times, since a
scanner's clock may be set, or be wrong, at any moment.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from sonograde.models.risk import RiskModel
from sonograde.streamer.anatomy import CaseAnatomy
from sonograde.streamer.between_patients import LateEvents
from sonograde.streamer.counters import FrameCounters
from sonograde.streamer.events import (
    Anatomy,
    CaseLabel,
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
    Target,
    TargetEdit,
    Targets,
)
from sonograde.streamer.findings import FindingsRecord
from sonograde.streamer.input import StreamInput
from sonograde.streamer.maps import Refresh
from sonograde.streamer.method import ActiveMethod
from sonograde.streamer.overlays import MapContext, MapFinisher
from sonograde.streamer.results import Findings, Grade, Guide, Reading, Result, Scene
from sonograde.streamer.senders import PoseSenders
from sonograde.streamer.settings import Settings
from sonograde.streamer.targets import RefusedError, TargetList

IDLE_S = 600.0
"""After this long with no tissue in view and no mark, the probe may be in another patient."""
CONTRAST_LINGERS_S = 600.0
"""For this long after a bolus, grades are flagged and new targets are read from its curves."""
_SNAPSHOT_PERIOD_S = 5.0
"""A snapshot's timers may be this much behind, so that a new one is not made for every frame."""


class CaseOverError(Exception):
    """The event belongs to the next case, and has not been applied."""


class Case:
    """Applies each event to the part that it concerns, and returns the results that have changed."""

    def __init__(
        self,
        number: int,
        settings: Settings,
        methods: Mapping[str, ActiveMethod],
        counters: FrameCounters,
        contain_faults: bool,
    ) -> None:
        self.number = number
        self.targets = TargetList(settings.registration)
        self.registration_senders = PoseSenders()
        self.anatomy = CaseAnatomy(self.targets)
        self._record = record = FindingsRecord(settings)
        self._registration, self._methods, self._counters = settings.registration, methods, counters
        self.inputs = {
            name: StreamInput(active, counters, lambda: record.boluses, contain_faults)
            for name, active in methods.items()
        }
        """The way into each stream, by the name of its method."""
        self._by_device = {each.settings.device: each for each in self.inputs.values()}
        self._finishers = {name: MapFinisher(active.method) for name, active in methods.items()}
        self._late: LateEvents | None = None
        self._last_list: tuple[Target, ...] = ()
        self._started: float | None = None
        self._resumed = False
        self._now = 0.0
        self._last_activity: float | None = None
        """When tissue was last seen, or a core or an injection marked."""
        self._last_contrast: float | None = None
        """When bubbles were last seen, or an injection marked."""
        self._bolus_expires = math.inf
        self._scene: Scene | None = None
        self._findings = Findings(case=number)
        self._snapshot: tuple[object, CaseSnapshot] | None = None
        """The last snapshot, after the values that it was made from."""

    def apply(self, event: Event) -> list[Result]:
        """Apply an event. Raises CaseOverError, or RefusedError for a command that cannot be applied."""
        self._pass_time(event.arrival)
        if isinstance(event, Command) and not self.is_meant_by(event):
            raise RefusedError(f"it was meant for case {event.case}, and this is case {self.number}")
        if isinstance(event, Targets | Anatomy | CaseLabel):
            self._note_if_late(event)
        match event:
            case Frame():
                self._take_frame(event)
            case Pose():
                self._take_pose(event)
            case Targets() | TargetEdit():
                self.targets.apply(event)
            case Anatomy():
                self.anatomy.apply(event)
            case CaseLabel():
                self._record.set_label(event.label.strip() or None)
            case Mark(what="core"):
                self._record.mark(event)
                self._last_activity = event.arrival
            case Mark(what="bolus"):
                self._last_activity = self._last_contrast = event.arrival
                for stream_input in self.inputs.values():
                    stream_input.mark_bolus(event.time)
            case CoreEdit():
                self._record.edit(event)
            case ModelChange() if event.stream in self.inputs:
                self._methods[event.stream].use(event.folder)
                self.inputs[event.stream].change_model()
            case SizeSeen():
                self._learn_size(event)
            case CaseNumber():
                self.number = event.case
            case Resume():
                self._restore(event)
        return self._serve_and_read(event)

    def use_risk_model(self, model: RiskModel) -> None:
        """Give grades their risk by this model from now on."""
        self._record.use_risk_model(model)

    def is_meant_by(self, command: Command) -> bool:
        """Whether the command names this case, or none."""
        return command.case in (None, self.number)

    def close(self, reason: str) -> list[Result]:
        """Replace every reading with one that gives this reason and holds nothing of the patient."""
        for stream_input in self.inputs.values():
            stream_input.drop_waiting_frames()
        results: list[Result] = [*self._withdraw([target.name for target in self.targets.placed], reason)]
        if guide := self._record.guide:
            time = self.inputs["rf"].time
            results.append(
                Guide(grade=Grade(target=guide.name, time=time, status="no_signal", reason=reason))
            )
        return results

    def refresh(self, stream: str, showing: Mapping[str, int]) -> Refresh | None:
        """Return the work of making a stream's newest maps, unless it has been handed out already."""
        if (job := self.inputs[stream].stream.job()) is None:
            return None
        context = MapContext(self.anatomy.registered(), self.anatomy.gland_revision, self.targets.placed)
        return self._finishers[stream].refresh(job, showing, context)

    def sizes(self, arrival: float) -> list[SizeSeen]:
        """Return the events that tell the next case which frame sizes the site's scales hold for."""
        return [seen for each in self.inputs.values() for seen in each.sizes.learned(arrival)]

    def for_next_case(self, arrival: float) -> list[Event]:
        """Return the events that carry over from a case that has timed out.

        Those are its targets, and any anatomy that came after its patient was last seen. A label never does,
        since it may have been typed for either patient.
        """
        assert self._last_activity is not None
        events = self.targets.for_next_case(arrival, self._last_activity)
        if anatomy := self.anatomy.for_next_case(arrival, self._last_activity):
            events.append(anatomy)
        return events

    def take_back(self, mark: Mark | None) -> list[tuple[Event, list[Result]]]:
        """Rid a case that is ending of the label and the anatomy that may be the next patient's.

        `mark` is the mark that ends it, or None for a time-out. Returns the events that did so, each with its
        results.
        """
        late = self._late
        if late is None or late.activity != self._last_activity:
            return []
        commands = self.anatomy.back_to(late.anatomy, self._now)
        if (label := late.label_to_keep(self._record.label, mark)) != self._record.label:
            commands.append(CaseLabel(arrival=self._now, label=label or ""))
        return [(command, self.apply(command)) for command in commands]

    def shows_no_tissue(self, stream: str) -> bool:
        """Whether the stream's newest frame is known to be air, noise or a frozen picture."""
        return stream in self.inputs and self.inputs[stream].shows_no_tissue(self._since_contrast_s)

    def snapshot(self) -> CaseSnapshot:
        """Return what the case needs to survive a restart. It is the same object until that changes."""
        timers = [each and each // _SNAPSHOT_PERIOD_S for each in (self._last_activity, self._last_contrast)]
        version = self._findings, self.targets.revision, self.anatomy.gland, timers
        if self._snapshot is None or self._snapshot[0] != version:
            snapshot = CaseSnapshot(
                findings=self._findings,
                started=self._started or 0.0,
                sizes=tuple(self.sizes(self._now)),
                last_core_id=self._record.last_core_id,
                last_activity=self._last_activity,
                last_contrast=self._last_contrast,
                gland=self.anatomy.gland,
            )
            self._snapshot = version, self.targets.save(snapshot)
        return self._snapshot[1]

    def _restore(self, resume: Resume) -> None:
        """Take up a snapshot, with its times moved to the present clock. Only a new case gets this event."""
        snapshot, shift_s = resume.snapshot, resume.arrival - resume.down_s - resume.last_arrival
        self._started, self._resumed = snapshot.started, True
        self._last_activity, self._last_contrast = (
            None if each is None else each + shift_s
            for each in (snapshot.last_activity, snapshot.last_contrast)
        )
        self.targets.restore(snapshot, shift_s)
        self.anatomy.restore(resume)
        self._record.restore(snapshot, self.targets.placed)
        for seen in snapshot.sizes:
            self._learn_size(seen)
        for stream_input in self.inputs.values():
            stream_input.restart()  # so that new boluses are numbered after the restored ones

    @property
    def _since_contrast_s(self) -> float:
        return math.inf if self._last_contrast is None else self._now - self._last_contrast

    def _pass_time(self, arrival: float) -> None:
        if self._last_activity is not None and arrival - self._last_activity >= IDLE_S:
            raise CaseOverError
        self._now = arrival
        if self._started is None:
            self._started = arrival
        if bolus_expired := arrival >= self._bolus_expires:
            self._bolus_expires = math.inf
        for stream_input in self.inputs.values():
            stream_input.pass_time(arrival, bolus_expired)

    def _note_if_late(self, event: Targets | Anatomy | CaseLabel) -> None:
        """Remember the label and the gland, before an event that follows the last activity changes them."""
        if isinstance(event, Targets):
            before, self._last_list = self._last_list, event.targets
            if event.targets == before:  # some senders repeat their list all day
                return
        if self._last_activity is None or event.arrival <= self._last_activity:
            return
        if self._late is None or self._late.activity != self._last_activity:
            anatomy = self.anatomy.as_given(event.arrival)
            self._late = LateEvents(self._last_activity, self._record.label, anatomy)
        self._late.note(event)

    def _take_frame(self, frame: Frame) -> None:
        if stream_input := self._by_device.get(frame.device):
            stream_input.receive(frame)
        else:
            self._counters.count(frame.device, "unknown_device")

    def _take_pose(self, pose: Pose) -> None:
        trackers = [each.tracker for each in self.inputs.values() if each.settings.pose == pose.device]
        if not trackers and pose.device != self._registration:
            self._counters.count(pose.device, "unknown_device")
            return
        if not math.isfinite(pose.time):
            self._counters.count(pose.device, "malformed")
            return
        for tracker in trackers:
            tracker.add(pose)
        if pose.device == self._registration:
            self.registration_senders.add(pose)
            clash = self.registration_senders.clash(pose.arrival)
            self.targets.register(replace(pose, valid=False) if clash else pose)
        self._counters.count(pose.device)

    def _learn_size(self, seen: SizeSeen) -> None:
        if stream_input := self._by_device.get(seen.device):
            stream_input.sizes.learn(seen.shape, seen.scanner_settings, seen.matrix_spacing)

    def _serve_and_read(self, event: Event) -> list[Result]:
        """Serve the frames that are due, and return the scene, readings and findings that have changed."""
        ending = isinstance(event, End)
        self.targets.expire(event.arrival)
        self.anatomy.follow_registration()
        self._record.follow(self.targets.placed)
        results = self._new_scene()
        targets_changed = bool(results)
        for stream_input in self.inputs.values():
            if targets_changed:
                results += self._read(stream_input, everything=True)
            while stream_input.frame_is_due(math.inf if ending else event.arrival):
                self._serve(stream_input)
                results += self._read(stream_input)
            stream_input.expire(event.arrival)
            if ending:
                stream_input.end()
            if stream_input.changed:
                results += self._read(stream_input)
        if findings := self._record.due_findings(self.number, event.arrival, ending):
            self._findings = findings
            results.append(findings)
        return results

    def _serve(self, served: StreamInput) -> None:
        """Serve one frame, and note what it shows of the patient for the timers and the other streams."""
        usable, stream = served.serve(), served.stream
        if usable and stream.shows_tissue:
            self._last_activity = served.arrival
        if usable and stream.bubbles:
            self._last_contrast, self._bolus_expires = served.arrival, served.arrival + CONTRAST_LINGERS_S
        if stream.condition.status == "moving":
            for other in self.inputs.values():
                if other is not served:
                    other.probe_moved()

    def _new_scene(self) -> list[Result]:
        """Return the scene if it has changed, after a last reading for each target that has left it."""
        targets, before = self._record.targets, self._scene
        label, gland = self._record.label, self.anatomy.gland is not None or None
        if before and (before.case, before.targets, before.label, before.gland) == (
            self.number,
            targets,
            label,
            gland,
        ):
            return []
        self._scene = Scene(
            case=self.number,
            targets=targets,
            started=self._started,
            resumed=self._resumed or None,
            label=label,
            gland=gland,
        )
        names = self._scene.target_names
        gone = [target.name for target in (before.targets if before else ()) if target.name not in names]
        return [*self._withdraw(gone, "The target has been removed."), self._scene]

    def _withdraw(self, names: list[str], reason: str) -> Iterator[Reading]:
        for stream_input in self.inputs.values():
            for name in names:
                yield stream_input.status_only(name, "no_signal", reason)

    def _read(self, source: StreamInput, everything: bool = False) -> Iterator[Result]:
        """Collect a stream's new readings, and pass each through the record of findings."""
        after_contrast = self._since_contrast_s < CONTRAST_LINGERS_S
        targets, guide = self._record.targets, self._record.guide
        if guide and source.method.reading is Grade:
            targets = (*targets, guide)
        for target, reading in source.new_readings(targets, self.targets.problem, everything):
            if target is guide and isinstance(reading, Grade):
                yield self._record.take_guide(reading, source.arrival, after_contrast)
                continue
            named = reading if reading.target == target.name else replace(reading, target=target.name)
            yield self._record.take(named, target, source.arrival, after_contrast)
