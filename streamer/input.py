"""One stream's way through a case: from a frame to a shot, and from the stream's state to its readings."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from sonograde.models.folder import Kind
from sonograde.streamer.clock import DeviceClock, FrameTiming
from sonograde.streamer.events import Frame
from sonograde.streamer.results import Grade, Perfusion, PlacedTarget, Status
from sonograde.streamer.settings import DceSettings, RfSettings
from sonograde.streamer.stream import Condition, PlacedFrame, Stream
from sonograde.streamer.tracking import PoseTracker
from sonograde.streamer.zoom import ZoomGuard

log = logging.getLogger(__name__)

SILENCE_S = 1.0
POSE_WAIT_S = 0.1
"""A frame and its pose come in either order, so a frame waits this long for it."""
_MOST_WAITING = 64
_SIZING_FRAMES = 3
_SURE_FRAMES = 10
"""A stream needs a few frames to tell that the probe is in the air."""
NO_SIGNAL = Condition("no_signal", "No frames are coming. Unfreeze the scanner, or check the link.")
_ASTRAY = Condition("out_of_plane", "The probe has moved since the last contrast frame.")

Reading = Grade | Perfusion


class StreamInput:
    def __init__(
        self,
        kind: Kind,
        settings: RfSettings | DceSettings,
        new_stream: Callable[[], Stream],
        count: Callable[[str, str | None], None],
        contain_faults: bool,
    ) -> None:
        self.kind, self.settings = kind, settings
        self.tracker, self.zoom = PoseTracker(settings), ZoomGuard(settings)
        # A hold that a step back breaks is soon filled again, but a bolus cannot be repeated.
        self.clock = DeviceClock(doubts_steps_back=kind == "dce")
        self.time: float | None = None
        self.arrival = 0.0
        """These two are of the newest frame served."""
        self.fault: str | None = None
        """The pipeline's last exception, until the engine has reported it."""
        self.changed = True
        """The readings may differ from those last asked for."""
        self.is_judged = False
        """The stream could look at the newest frame: it had the right form, size and pose."""
        self._doubted: Frame | None = None
        """A frame whose timestamp leaps. It waits for the next one to show whether the clock did."""
        self._new_stream, self._count, self._contain_faults = new_stream, count, contain_faults
        self._waiting: deque[tuple[Frame, FrameTiming]] = deque()
        self._heard: float | None = None
        self._usable_run = 0
        self._published: dict[int, Reading] = {}
        self.restart()

    def restart(self, condition: Condition = NO_SIGNAL) -> None:
        self.stream = self._new_stream()
        self._generation = object()
        """Tells this stream's maps from those of the one before, which counted from the same number."""
        self.interrupt(condition)

    def interrupt(self, condition: Condition) -> None:
        self.stream.interrupt(condition)
        self.changed, self._usable_run = True, 0

    def receive(self, frame: Frame) -> None:
        """Put the frame in line to be served, or count it as dropped if it cannot be put in order."""
        if not math.isfinite(frame.time) or frame.pixels.ndim not in (2, 3) or frame.pixels.size == 0:
            self._count(frame.device, "malformed")
            return
        if self._doubted and frame.time == self._doubted.time:
            self._count(frame.device, "repeated")
            return
        if self._doubted and self.clock.bears_out(self._doubted.time, frame.time):
            self._enqueue(self._doubted)
            self._doubted = None
        self._drop_doubted()
        if self.clock.doubts(frame.time, frame.arrival):
            self._doubted = frame
        else:
            self._enqueue(frame)

    def frame_is_due(self, arrival: float) -> bool:
        if not self._waiting:
            return False
        frame, _ = self._waiting[0]
        waited = arrival - frame.arrival >= POSE_WAIT_S or len(self._waiting) > _MOST_WAITING
        return waited or self.tracker.has_caught_up(frame)

    def serve(self) -> bool:
        """Give the stream the oldest waiting frame. True if it showed a patient, and where."""
        frame, timing = self._waiting.popleft()
        self.time, self.arrival, self.changed = timing.time, frame.arrival, True
        dropped: str | None = "internal_error"
        with self.guarded():
            if problem := self.zoom.problem(frame):
                self.interrupt(Condition("bad_signal", problem))
                dropped = "geometry"
            else:
                plane_to_world, lost = self.tracker.place(frame)
                shot = PlacedFrame(
                    frame=frame,
                    **timing._asdict(),
                    plane_to_world=plane_to_world,
                    tracking_problem=lost,
                    geometry=self.zoom.geometry(frame),
                )
                dropped = self.stream.take(shot)
        self._count(frame.device, dropped)
        self.is_judged = dropped in (None, "repeated")
        blind = self.stream.condition.status in ("bad_signal", "no_signal", "tracking_lost")
        self._usable_run = 0 if blind else self._usable_run + (not dropped)
        if not dropped and self._usable_run >= _SIZING_FRAMES:
            self.zoom.used(frame)
        return not dropped and self._usable_run >= _SURE_FRAMES

    def probe_moved(self) -> None:
        """The other stream has seen it. Without frames or a tracker, this one could not."""
        if self._heard is None and self.settings.pose is None and self.stream.showing():
            with self.guarded():
                self.interrupt(_ASTRAY)

    def showing(self) -> dict[str, tuple[object, int]]:
        """The maps that may be shown, each with a value that changes when the old one turns false."""
        return {name: (self._generation, number) for name, number in self.stream.showing().items()}

    def end(self) -> None:
        self._drop_doubted()
        with self.guarded():
            self.stream.end()

    def abandon(self) -> None:
        self._drop_doubted()
        while self._waiting:
            self._count(self._waiting.popleft()[0].device, "case_ended")

    def expire(self, arrival: float) -> None:
        if self._doubted and arrival - self._doubted.arrival > SILENCE_S:
            self._drop_doubted()
        if self._heard is not None and arrival - self._heard > SILENCE_S:
            self._heard = None
            with self.guarded():
                self.interrupt(NO_SIGNAL)

    def new_readings(
        self, targets: Sequence[PlacedTarget], unplaced: str | None, everything: bool
    ) -> list[tuple[PlacedTarget, Reading]]:
        """The readings that have changed, or all. `unplaced` says why a target has no position."""
        placed = [target for target in targets if target.position_mm is not None]
        readings: Sequence[Reading] | None = None
        with self.guarded():
            readings = self.stream.readings(placed)
        if readings is None:
            condition = self.stream.condition
            readings = [
                self.without_evidence(each.name, condition.status, condition.reason) for each in placed
            ]
        found = {target.serial: reading for target, reading in zip(placed, readings, strict=True)}
        before, self._published, self.changed = self._published, found, False
        return [
            (
                target,
                found.get(target.serial) or self.without_evidence(target.name, "tracking_lost", unplaced),
            )
            for target in targets
            if everything
            or target.serial not in found
            or found[target.serial] is not before.get(target.serial)
        ]

    def without_evidence(self, target: str, status: Status, reason: str | None) -> Reading:
        kind: type[Reading] = Grade if self.kind == "rf" else Perfusion
        return kind(target=target, time=self.time, status=status, reason=reason)

    def _enqueue(self, frame: Frame) -> None:
        timing = self.clock.read(frame.time, frame.arrival)
        if timing is None:
            self._count(frame.device, "repeated")
            return
        if timing.stepped:
            self.tracker.clock_stepped_back(frame)
        self._heard = frame.arrival
        self._waiting.append((frame, timing))

    def _drop_doubted(self) -> None:
        if self._doubted:
            self._count(self._doubted.device, "bad_time")
            self._doubted = None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """An exception costs this stream its state, and the other stream nothing."""
        try:
            yield
        except Exception as error:
            if not self._contain_faults:
                raise
            log.exception("The %s pipeline failed, and starts again", self.kind)
            self.fault = f"The {self.kind} pipeline failed: {error or type(error).__name__}"
            self.restart(Condition("bad_signal", self.fault))
