"""Runs the engine live: one thread owns it, and each stream's maps are made on a thread beside it.

Grades go first. A map is begun only when its thread is free and no event is waiting, and always from
the newest frame, so that under load maps come less often and never later.
"""

import logging
import re
import statistics
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Protocol

from sonograde.models.kernels.parallel import give_way
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Command, Drop, End, Event, Frame, LinkChange, Point, Tick
from sonograde.streamer.inbox import Inbox, Request
from sonograde.streamer.maps import Mapped, Refresh
from sonograde.streamer.results import Curve, Health, Map, RecordingHealth, RegionCurve, Result
from sonograde.streamer.state import State
from sonograde.streamer.stream import RegionReader

log = logging.getLogger(__name__)

TICK_S = 0.1
"""When no event comes for this long, the engine is given a Tick, so that its time-outs run."""
LATE_S = 3.0
"""A frame that has waited this long is dropped."""
_BEHIND_S = 0.5
"""When events wait this long, `health` says that results are late."""
_STALE_S = 1.0
"""From a frame that has waited this long, frames are marked as late, and give no grades."""
_CAUGHT_UP_S = 0.1
"""Frames are no longer marked as late from one that has waited less than this."""
_MAP_STARVED_S = 0.5
"""After this long, a map is begun even though events are waiting."""
_GIVE_WAY_S = 0.0004
"""A map takes every core, so the links first get this long to send the same frame's grades."""
_DRAIN_S = 0.3
"""A service that is stopping still takes the frames that have waited less than this."""


class Output(Protocol):
    """A link or the console."""

    def publish(self, results: Sequence[Result]) -> None:
        """Take new results. It is called on the engine's thread, and so must never wait."""

    def close(self) -> None: ...


class EngineLog(Protocol):
    """What the scheduler asks of a recorder. It is told all that the engine does, in order, on its thread."""

    def took(self, event: Event, results: Sequence[Result], carry_over: list[Event] | None) -> None: ...

    def mapping(self, refresh: Refresh) -> None: ...

    def mapped(self, refresh: Refresh, maps: Sequence[Mapped]) -> None: ...

    def health(self) -> RecordingHealth: ...


class Scheduler:
    """Takes events from any thread through `submit`, and publishes the results to its `outputs`."""

    def __init__(self, engine: Engine, recorder: EngineLog | None = None) -> None:
        self.state = State()
        self.outputs: list[Output] = []
        self.service_problems: tuple[str, ...] = ()
        """Problems that the engine cannot know of, such as a failed reload. Any thread may set them."""
        self._engine, self._recorder = engine, recorder
        self._timed = {method.name: method.reading for method in engine.methods if method.low_latency}
        """The streams whose latency is reported, each with the type of its readings."""
        self._inbox = Inbox()
        self.submit = self._inbox.put
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._jobs: dict[str, SimpleQueue[Refresh | None]] = {name: SimpleQueue() for name in engine.streams}
        self._regions = ThreadPoolExecutor(1, "regions", give_way)
        self._mapping: dict[str, float] = {}
        """For each map in the making, when its newest frame arrived."""
        self._map_begun = 0.0
        self._catching_up = False
        self._latencies_s: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=1000))
        """By the type of result, the newest times from a frame's arrival to its publication."""
        self._problems: tuple[str, ...] = ()
        self._stop_at: float | None = None

    def start(self) -> None:
        for name, jobs in self._jobs.items():
            threading.Thread(target=self._make_maps, args=(jobs,), name=f"{name}-maps", daemon=True).start()
        self._thread.start()

    def stop(self, timeout_s: float) -> None:
        """Take what is waiting, then replace every result with one that says that we have stopped."""
        self._stop_at = time.perf_counter()
        self._inbox.call(lambda: None)
        self._thread.join(timeout_s)
        for jobs in self._jobs.values():
            jobs.put(None)
        self._regions.shutdown(wait=False, cancel_futures=True)

    def command(self, command: Command, deadline: float) -> Future[str | None]:
        """Submit a command, and learn why it was refused, or None once it has been carried out.

        The engine never sees it if its turn comes after the deadline, which is on the clock of its arrival,
        or after the future has been cancelled.
        """
        request = Request(command, deadline, Future())
        self._inbox.put(request)
        return request.refusal

    def curve_at(self, world_mm: Point) -> Future[Curve | None]:
        """Ask the engine's thread for the time-intensity curve at a place."""
        answer: Future[Curve | None] = Future()

        def look_up() -> None:
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(self._engine.curve_at(world_mm))
                except Exception as error:
                    answer.set_exception(error)

        self._inbox.call(look_up)
        return answer

    def region_curve(self, outline_mm: Sequence[Point]) -> Future[RegionCurve | None]:
        """Ask for the mean curve inside an outline in the world.

        A large region takes as long as a map, so it is measured beside the engine's thread.
        """
        answer: Future[RegionCurve | None] = Future()

        def measure(read: RegionReader | None) -> None:
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(read(outline_mm) if read else None)
                except Exception as error:
                    answer.set_exception(error)

        def begin() -> None:
            self._regions.submit(measure, self._engine.region_reader())

        self._inbox.call(begin)
        return answer

    def _run(self) -> None:
        while self._stop_at is None or self._inbox.has_events:
            item = self._inbox.get(TICK_S)
            try:
                if callable(item):
                    item()
                elif isinstance(item, Request):
                    self._answer(item)
                else:
                    self._take(item or Tick(arrival=time.perf_counter()))
                self._begin_maps()
            except Exception:
                log.exception("The engine could not handle a %s", type(item).__name__)
            if self._stop_at and time.perf_counter() > self._stop_at + 2 * _DRAIN_S:
                break
        self._take(End(arrival=time.perf_counter()))
        self._publish(self._engine.withdraw("The service has stopped."))
        if isinstance(health := self.state.get("health"), Health):
            self._publish([replace(health, problems=("The service has stopped.",))])

    def _answer(self, request: Request) -> None:
        """Carry out a command if its sender still waits, and tell the sender what became of it."""
        if not request.refusal.set_running_or_notify_cancel():
            return
        if time.perf_counter() > request.deadline:
            request.refusal.set_result("the service was too busy to take it in time")
            return
        try:
            self._take(request.command)
        except Exception as error:
            request.refusal.set_exception(error)
            raise
        request.refusal.set_result(self._engine.refusal)

    def _take(self, event: Event) -> None:
        """Push an event, publish its results and then record both. Each `Health` resends the whole state."""
        now, case = time.perf_counter(), self._engine.case
        if isinstance(event, Frame):
            event = self._check_lateness(event, now)
        served = {name: self._engine.newest_arrival(name) for name in self._timed}
        results = self._engine.push(event)
        health = None
        if results and isinstance(results[-1], Health):
            health = results[-1] = self._complete_health(results[-1], now - event.arrival)
        self._publish(results[:-1] if health else results)
        for name, reading in self._timed.items():
            arrival = self._engine.newest_arrival(name)
            if arrival > served[name] and any(isinstance(result, reading) for result in results):
                self._latencies_s[reading.type].append(time.perf_counter() - arrival)
        if health:
            self.state.update([health])
            self._hand_over(self.state.snapshot())
        if self._recorder:
            self._recorder.took(
                event, results, self._engine.carry_over() if self._engine.case != case else None
            )
        self._log(event, health)

    def _check_lateness(self, frame: Frame, now: float) -> Event:
        """Drop or mark a frame that has waited too long. That goes into the event, so that it replays."""
        waited_s = now - frame.arrival
        if waited_s > (_DRAIN_S if self._stop_at else LATE_S):
            return Drop(arrival=frame.arrival, device=frame.device, reason="late")
        self._catching_up = waited_s > (_CAUGHT_UP_S if self._catching_up else _STALE_S)
        return replace(frame, late=True) if self._catching_up else frame

    def _begin_maps(self) -> None:
        now = time.perf_counter()
        if self._inbox.has_events and now - self._map_begun < _MAP_STARVED_S:
            return
        for name, jobs in self._jobs.items():
            if name not in self._mapping and (refresh := self._engine.refresh(name)):
                self._mapping[name], self._map_begun = self._engine.newest_arrival(name), now
                if self._recorder:
                    self._recorder.mapping(refresh)
                jobs.put(refresh)

    def _make_maps(self, jobs: SimpleQueue[Refresh | None]) -> None:
        give_way()
        while refresh := jobs.get():
            time.sleep(_GIVE_WAY_S)
            try:
                self._inbox.call(partial(self._finish_maps, refresh, refresh.run()))
            except Exception as error:
                log.exception("The %s maps failed", refresh.stream)
                self._inbox.call(partial(self._finish_maps, refresh, error))
            del refresh  # or it would hold a finished case's ring while this thread waits

    def _finish_maps(self, refresh: Refresh, made: list[Mapped] | Exception) -> None:
        arrival = self._mapping.pop(refresh.stream)
        if isinstance(made, Exception):
            maps = self._engine.refresh_failed(refresh.stream, made)
        else:
            maps = self._engine.accept(refresh, made)
        self._publish(maps)
        if maps and refresh.stream in self._timed:
            self._latencies_s[Map.type].append(time.perf_counter() - arrival)
        if self._recorder:
            self._recorder.mapped(refresh, maps)

    def _publish(self, results: Sequence[Result]) -> None:
        if results:
            self.state.update(results)
            self._hand_over(results)

    def _hand_over(self, results: Sequence[Result]) -> None:
        for output in self.outputs:
            try:
                output.publish(results)
            except Exception:
                log.exception("%s could not take results", type(output).__name__)

    def _complete_health(self, health: Health, behind_s: float) -> Health:
        """Add what the engine cannot know: latencies, the recording's state and the service's problems."""
        latency = {}
        for kind, seconds in self._latencies_s.items():
            if ordered := sorted(seconds):
                latency[f"{kind}_median_ms"] = round(1e3 * statistics.median(ordered), 2)
                latency[f"{kind}_p99_ms"] = round(1e3 * ordered[len(ordered) * 99 // 100], 2)
        recording = self._recorder.health() if self._recorder else None
        problems = health.problems + self.service_problems
        if recording and recording.reason:
            problems += (recording.reason,)
        if behind_s > _BEHIND_S:
            problems += ("Frames come faster than they can be graded, so results are late.",)
        return replace(health, latency=latency or None, recording=recording, problems=problems)

    def _log(self, event: Event, health: Health | None) -> None:
        """Log drops, changes of links, and each problem when it first appears."""
        if isinstance(event, Drop):
            detail = f": {event.detail}" if event.detail else ""
            repeats = {"repeats": (event.device, event.reason)}
            log.warning("Dropped a message from %r (%s)%s", event.device, event.reason, detail, extra=repeats)
        elif isinstance(event, LinkChange):
            detail = f": {event.detail}" if event.detail else ""
            log.info("Link %s is %s, with %d peers%s", event.link, event.state, event.peers, detail)
        if health:
            # A problem is the same one while only a measured number in it changes.
            problems = {re.sub(r"\d+\.\d+", "", problem): problem for problem in health.problems}
            for key, problem in problems.items():
                if key not in self._problems:
                    log.warning("%s", problem)
            self._problems = tuple(problems)
