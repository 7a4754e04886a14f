"""Events in, results out. The live service, file analysis, replay and training all run this.

The engine has no clock and no thread, so the same events always give the same results. `push` takes an event
to the current `Case` and returns what has changed. Maps cost far more, so they are made only on request:
`refresh` hands out the work, and `accept` takes the maps back. No other result depends on which were made.
"""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace

from sonograde.models.folder import ModelFolder
from sonograde.models.risk import RISK
from sonograde.streamer.anatomy import WorldAnatomy
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.case import Case, CaseOverError
from sonograde.streamer.counters import FrameCounters
from sonograde.streamer.events import (
    Anatomy,
    CaseLabel,
    CaseNumber,
    CaseSnapshot,
    CoreEdit,
    Drop,
    End,
    Event,
    Frame,
    LinkChange,
    Mark,
    ModelChange,
    Point,
    Pose,
    Resume,
    Target,
    Targets,
    Tick,
)
from sonograde.streamer.health import HealthMonitor
from sonograde.streamer.maps import Mapped, PublishedMaps, Refresh
from sonograde.streamer.method import ActiveMethod, Method
from sonograde.streamer.results import Curve, Map, Result, Scene
from sonograde.streamer.risk import load_risk_model
from sonograde.streamer.settings import Settings
from sonograde.streamer.stream import RegionReader
from sonograde.streamer.targets import RefusedError

log = logging.getLogger(__name__)


class Engine:
    """Runs one site's methods through one case after another."""

    def __init__(
        self,
        settings: Settings,
        models: Mapping[str, ModelFolder],
        methods: tuple[Method, ...] = METHODS,
        *,
        training: bool = False,
        contain_faults: bool = False,
    ) -> None:
        """Run those of the methods that the settings have a section for. `models` is by method's name,
        and may also hold a `risk` model.

        For `training`, readings carry all that a trainer may need. With `contain_faults`, an exception in a
        stream becomes its status and is not raised. A model that does not suit the site raises InputError.
        """
        self.methods = methods
        self._settings, self._contain_faults = settings, contain_faults
        by_name = {method.name: method for method in methods}
        self._active = {
            name: ActiveMethod(by_name[name], section, settings.scanner, training)
            for name, section in settings.streams.items()
        }
        for name, active in self._active.items():
            if name in models:
                active.use(models[name])
        self._risk = load_risk_model(models[RISK], settings.scanner) if RISK in models else None
        self.streams = tuple(self._active)
        """The names of the methods that run."""
        self.refusal: str | None = None
        """Why the event that was pushed last was refused, if it was."""
        self.taken_back: list[tuple[Event, list[Result]]] = []
        """If that event ended a case: the events that `Case.take_back` gave that case, with their results."""
        self._counters = FrameCounters(settings.devices)
        self._long_names = settings.long_names
        self._maps = {name: PublishedMaps() for name in self.streams}
        self._health = HealthMonitor(settings, self._counters, self._maps)
        self._carry_over: list[Event] = []
        self._arrival = 0.0
        self._case = self._new_case(1)

    @property
    def models(self) -> Mapping[str, ModelFolder]:
        """The models in use, by the name of their method or as `risk`."""
        models = {name: active.folder for name, active in self._active.items() if active.folder}
        return models | {RISK: self._risk.folder} if self._risk else models

    @property
    def case(self) -> int:
        """The current case's number."""
        return self._case.number

    def warm(self, streams: Iterable[str] | None = None) -> None:
        """Compile or load every kernel of these streams, or of all, so that no frame waits for one."""
        for name in self.streams if streams is None else streams:
            self._active[name].warm()

    def push(self, event: Event) -> list[Result]:
        """Apply an event, and return the results that it changes. A `Health`, if one is due, comes last."""
        self._arrival, self.refusal, self.taken_back = event.arrival, None, []
        if isinstance(event, Frame | Pose) and event.device in self._long_names:
            event = replace(event, device=self._long_names[event.device])
        match event:
            case Frame():
                self._health.frame_came(event)
                if event.index is not None:
                    self._counters.follow_index(event.device, event.index)
            case Drop():
                self._counters.never_arrived(event.device, event.reason, event.count)
                if event.control:
                    self._report_refusal(event.control, event.detail, event.targets or (), event.arrival)
            case LinkChange():
                self._health.link_changed(event)
            case ModelChange() if event.stream == RISK:
                self._risk = load_risk_model(event.folder, self._settings.scanner)
                self._case.use_risk_model(self._risk)
            case Resume():
                self._case = self._new_case(event.snapshot.findings.case)
                self._health.resumed(event)
        if isinstance(event, Mark) and event.what == "case" and self._case.is_meant_by(event):
            labelled: list[Event] = (
                [CaseLabel(arrival=event.arrival, label=event.label)] if event.label else []
            )
            results = self._next_case(event.arrival, keep=labelled, mark=event)
        else:
            results = self._apply(event)
        for name, stream_input in self._case.inputs.items():
            results += self._maps[name].follow(stream_input.showing(), stream_input.time)
            if stream_input.fault:
                self._health.fault(name, stream_input.fault, event.arrival)
                stream_input.fault = None
        if self._health.is_due(event.arrival) or isinstance(event, End):
            results.append(self._health.report(event.arrival, self._case, self.models))
        return results

    def withdraw(self, reason: str) -> list[Result]:
        """Replace every reading and blank every map, for a service that is stopping."""
        results = self._case.close(reason)
        for name, maps in self._maps.items():
            results += maps.follow({}, self._case.inputs[name].time)
        return results

    # Maps

    def showing(self) -> dict[str, int]:
        """Name the maps that may be shown now. A name's number changes when its older maps are outdated."""
        return {name: number for maps in self._maps.values() for name, number in maps.showing.items()}

    def refresh(self, stream: str) -> Refresh | None:
        """Hand out the work of making the stream's newest maps, unless it has been handed out already."""
        return self._case.refresh(stream, self._maps[stream].showing) if stream in self._maps else None

    def accept(self, refresh: Refresh, maps: list[Mapped]) -> list[Mapped]:
        """Take a refresh's maps and overlays, and return those that may still be published."""
        return self._maps[refresh.stream].accept(refresh, maps)

    def refresh_failed(self, stream: str, error: BaseException) -> list[Mapped]:
        """Report that a refresh raised an exception, and return blanks for the maps that it leaves stale."""
        self._health.fault(stream, f"The {stream} maps failed: {error!r}", self._arrival)
        maps = self._maps[stream]
        return maps.blank(maps.showing, self._case.inputs[stream].time)

    def make_maps(self) -> list[Mapped]:
        """Make the newest maps of every stream and their overlays, on this thread."""
        refreshes = filter(None, map(self.refresh, self.streams))
        return [each for refresh in refreshes for each in self.accept(refresh, refresh.run())]

    def drain(self) -> list[Map]:
        """Do as `make_maps`, and return the maps alone."""
        return [each for each in self.make_maps() if isinstance(each, Map)]

    # What the scheduler, the recorder and the console ask

    def newest_arrival(self, stream: str) -> float:
        """Return when the newest frame that the stream has been given arrived, or 0."""
        stream_input = self._case.inputs.get(stream)
        return stream_input.arrival if stream_input else 0.0

    def carry_over(self) -> list[Event]:
        """Return the events that opened this case. A new engine, given them, goes on exactly as this one."""
        return list(self._carry_over)

    def snapshot(self) -> CaseSnapshot:
        """Return what a `Resume` needs to take up this case. It is the same object until that changes."""
        return self._case.snapshot()

    def anatomy(self) -> WorldAnatomy:
        """Return the case's gland and lesions in the world."""
        return self._case.anatomy.registered().in_world()

    def shows_no_tissue(self, stream: str) -> bool:
        """Whether the stream's newest frame was judged to be air, noise or a frozen picture."""
        return self._case.shows_no_tissue(stream)

    def curve_at(self, world_mm: Point) -> Curve | None:
        """Return the time-intensity curve at a place, from the first stream that has one."""
        curves = (each.stream.curve_at(world_mm) for each in self._case.inputs.values())
        return next(filter(None, curves), None)

    def region_reader(self) -> RegionReader | None:
        """Return the function that gives a region's mean curve now, from the first stream that has curves."""
        readers = (each.stream.region_reader() for each in self._case.inputs.values())
        return next(filter(None, readers), None)

    def _apply(self, event: Event) -> list[Result]:
        try:
            results = self._case.apply(event)
        except CaseOverError:
            # The targets stay: they may have been sent for the next patient.
            withdrawn = self._next_case(event.arrival, keep=self._case.for_next_case(event.arrival))
            self._carry_over.append(event)
            return withdrawn + self._apply(event)
        except RefusedError as refusal:
            return self._refuse(event, refusal)
        if isinstance(event, Targets | Anatomy):
            self._health.clear_fault("targets")
        return results

    def _refuse(self, event: Event, refusal: RefusedError) -> list[Result]:
        what = "mark" if isinstance(event, Mark | CoreEdit | CaseLabel) else "targets"
        self.refusal = str(refusal)
        log.warning("A %s message was refused: %s.", what, refusal)
        self._counters.count(what, "refused")
        refused = event.targets if isinstance(event, Targets) and self._case.is_meant_by(event) else ()
        self._report_refusal(what, str(refusal), refused, event.arrival)
        return self._case.apply(Tick(arrival=event.arrival))

    def _report_refusal(self, what: str, why: str, refused: tuple[Target, ...], arrival: float) -> None:
        """Show a refusal in `health`, and remove the targets that the refused list would have moved."""
        self._health.fault(what, f"A {what} message was refused: {why}.", arrival)
        self._case.targets.remove_moved(refused)

    def _next_case(self, arrival: float, keep: list[Event], mark: Mark | None = None) -> list[Result]:
        """Close the case and open the next, which is given the known frame sizes and the events to `keep`."""
        old = self._case
        self.taken_back = old.take_back(mark)
        self._case = self._new_case(old.number + 1)
        self._carry_over = [CaseNumber(arrival=arrival, case=self._case.number), *old.sizes(arrival), *keep]
        self._health.case_began()
        if self.taken_back:
            self._health.took_back(old.number, arrival)
        results = [each for _, last in self.taken_back for each in last if not isinstance(each, Scene)]
        results += old.close("A new case has begun.")
        for event in self._carry_over:
            results += self._case.apply(event)
        return results

    def _new_case(self, number: int) -> Case:
        case = Case(number, self._settings, self._active, self._counters, self._contain_faults)
        if self._risk:
            case.use_risk_model(self._risk)
        return case
