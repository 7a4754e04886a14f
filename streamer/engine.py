"""Events in, results out. The live service, file analysis, replay and training all run this.

It has no clock and no thread. Maps are made on request, and its state never depends on which were.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace

from sonograde.models.folder import Kind, ModelFolder
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.case import Case, CaseOverError
from sonograde.streamer.counters import FrameCounters
from sonograde.streamer.dce.stream import DceStream
from sonograde.streamer.events import (
    CaseNumber,
    CaseSnapshot,
    CoreEdit,
    Drop,
    End,
    Event,
    Frame,
    LinkChange,
    Mark,
    Point,
    Pose,
    Resume,
    Target,
    Targets,
    Tick,
)
from sonograde.streamer.health import HealthKeeper
from sonograde.streamer.maps import MapBoard, Refresh
from sonograde.streamer.pipelines import Pipelines
from sonograde.streamer.results import Curve, Map, Result
from sonograde.streamer.settings import Settings
from sonograde.streamer.stream import MapJob
from sonograde.streamer.targets import RefusedError

log = logging.getLogger(__name__)


class Engine:
    def __init__(
        self,
        settings: Settings,
        models: Mapping[Kind, ModelFolder],
        *,
        training: bool = False,
        contain_faults: bool = False,
    ) -> None:
        """For `training`, strips have the spectra of every recipe. With `contain_faults`, an exception
        in a pipeline becomes its status and is not raised."""
        self._settings, self._contain_faults = settings, contain_faults
        self._pipelines = Pipelines(settings, models, training)
        self.streams = tuple(self._pipelines.settings)
        self.methods = METHODS
        self._ledger = FrameCounters(settings.devices)
        self._long_names = settings.long_names
        self._boards = {kind: MapBoard() for kind in self.streams}
        self._health = HealthKeeper(settings, self._ledger, self._boards)
        self._handed_out: dict[Kind, MapJob] = {}
        self._carry_over: list[Event] = []
        self._arrival = 0.0
        self.refusal: str | None = None
        """Why the event that was pushed last was refused, if it was."""
        self._case = self._new_case(1)

    @property
    def models(self) -> Mapping[Kind, ModelFolder]:
        return self._pipelines.folders

    @property
    def case(self) -> int:
        return self._case.number

    def newest_arrival(self, stream: Kind) -> float:
        """When the newest frame that the stream has been given arrived."""
        lane = self._case.lanes.get(stream)
        return lane.arrival if lane else 0.0

    def warm(self) -> None:
        self._pipelines.warm()

    def push(self, event: Event) -> list[Result]:
        self._arrival, self.refusal = event.arrival, None
        if isinstance(event, Frame | Pose) and event.device in self._long_names:
            event = replace(event, device=self._long_names[event.device])
        match event:
            case Frame():
                self._health.frame_came(event)
                if event.index is not None:
                    self._ledger.follow_index(event.device, event.index)
            case Drop():
                self._ledger.never_arrived(event.device, event.reason, event.count)
                if event.control:
                    self._tell_of_refusal(event.control, event.detail, event.targets or (), event.arrival)
            case LinkChange():
                self._health.link_changed(event)
            case Resume():
                self._case = self._new_case(event.snapshot.findings.case)
                self._handed_out.clear()
                self._health.resumed(event)
        if isinstance(event, Mark) and event.what == "case" and self._case.is_meant_by(event):
            results = self._next_case(event, keep=[])
        else:
            results = self._apply(event)
        for kind, lane in self._case.lanes.items():
            results += self._boards[kind].follow(lane.showing(), lane.time)
            if lane.fault:
                self._health.fault(kind, lane.fault, event.arrival)
                lane.fault = None
        if self._health.is_due(event.arrival) or isinstance(event, End):
            results.append(self._health.report(event.arrival, self._case, self.models))
        return results

    def carry_over(self) -> list[Event]:
        """The events that opened this case. A new engine, given them, goes on exactly as this one."""
        return list(self._carry_over)

    def snapshot(self) -> CaseSnapshot:
        """What a `Resume` needs to take up this case. The same object until something in it changes."""
        return self._case.snapshot()

    def shows_no_tissue(self, stream: Kind) -> bool:
        """Whether the stream's newest frame was judged to be air, noise or a frozen picture."""
        return stream in self._case.lanes and self._case.shows_no_tissue(stream)

    def withdraw(self, reason: str) -> list[Result]:
        """Replace every reading and map, for a service that is stopping."""
        results = self._case.close(reason)
        for kind, board in self._boards.items():
            results += board.follow({}, self._case.lanes[kind].time)
        return results

    def showing(self) -> dict[str, int]:
        """The maps that may be shown now. A name's number changes when its older maps turn false."""
        return {name: number for board in self._boards.values() for name, number in board.showing.items()}

    def refresh(self, stream: Kind) -> Refresh | None:
        """The stream's newest maps, unless they have been handed out already."""
        lane = self._case.lanes.get(stream)
        job = lane.stream.job() if lane else None
        if job is None or job is self._handed_out.get(stream):
            return None
        self._handed_out[stream] = job
        showing = self._boards[stream].showing
        return Refresh(stream=stream, run=job.run, intact=job.intact, final=job.final, showing=showing)

    def accept(self, refresh: Refresh, maps: list[Map]) -> list[Map]:
        """Those of a refresh's maps that are still true."""
        return self._boards[refresh.stream].accept(refresh, maps)

    def refresh_failed(self, stream: Kind, error: BaseException) -> list[Map]:
        """Blanks for the maps that will now go unrefreshed."""
        self._health.fault(stream, f"The {stream} maps failed: {error!r}", self._arrival)
        board = self._boards[stream]
        return board.blank(board.showing, self._case.lanes[stream].time)

    def drain(self) -> list[Map]:
        """Make the newest maps of every stream, here and now."""
        refreshes = filter(None, map(self.refresh, self.streams))
        return [each for refresh in refreshes for each in self.accept(refresh, refresh.run())]

    def curve_at(self, world_mm: Point) -> Curve | None:
        lane = self._case.lanes.get("dce")
        return lane.stream.curve_at(world_mm) if lane and isinstance(lane.stream, DceStream) else None

    def _apply(self, event: Event) -> list[Result]:
        try:
            results = self._case.apply(event)
        except CaseOverError:
            # The targets stay: they may have been sent for the next patient.
            withdrawn = self._next_case(event, keep=self._case.targets_for_next_case(event.arrival))
            self._carry_over.append(event)
            return withdrawn + self._apply(event)
        except RefusedError as refusal:
            return self._refuse(event, refusal)
        if isinstance(event, Targets):
            self._health.mended("targets")
        return results

    def _refuse(self, event: Event, refusal: RefusedError) -> list[Result]:
        what = "mark" if isinstance(event, Mark | CoreEdit) else "targets"
        self.refusal = str(refusal)
        log.warning("A %s message was refused: %s.", what, refusal)
        self._ledger.count(what, "refused")
        meant = event.targets if isinstance(event, Targets) and self._case.is_meant_by(event) else ()
        self._tell_of_refusal(what, str(refusal), meant, event.arrival)
        return self._case.apply(Tick(arrival=event.arrival))

    def _tell_of_refusal(self, what: str, why: str, meant: tuple[Target, ...], arrival: float) -> None:
        self._health.fault(what, f"A {what} message was refused: {why}.", arrival)
        self._case.book.remove_moved(meant)

    def _next_case(self, cause: Event, keep: list[Event]) -> list[Result]:
        old = self._case
        self._case = self._new_case(old.number + 1)
        numbered = CaseNumber(arrival=cause.arrival, case=self._case.number)
        self._carry_over = [numbered, *old.sizes(cause.arrival), *keep]
        self._handed_out.clear()
        self._health.case_began()
        results = old.close("A new case has begun.")
        for event in self._carry_over:
            results += self._case.apply(event)
        return results

    def _new_case(self, number: int) -> Case:
        return Case(number, self._settings, self._pipelines, self._ledger, self._contain_faults)
