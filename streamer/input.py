"""The way into one stream. This is the one owner of the stream's clock, its pose and its frames' size.

A frame takes three steps:

1. `receive` checks that only one link uses its name, and repairs its timestamp, which may be missing,
   repeated, wild or earlier than the last.
2. It waits until its pose has come, or for at most POSE_WAIT_S.
3. `serve` checks that its size, spacing and rate, and the scanner's settings, are those of the site, places
   it in the world, and gives it to the stream as a `PlacedFrame`.

Every frame is counted here, as used or as dropped. `new_readings` then collects what the stream says.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sonograde.streamer.counters import FrameCounters
from sonograde.streamer.events import Frame
from sonograde.streamer.method import ActiveMethod
from sonograde.streamer.results import PlacedTarget, Reading, Status
from sonograde.streamer.scale import FrameRateCheck, FrameSizeCheck
from sonograde.streamer.senders import FrameSenders
from sonograde.streamer.stream import Condition, PlacedFrame
from sonograde.streamer.tracking import PoseTracker

log = logging.getLogger(__name__)

SILENCE_S = 1.0
"""After this long without a frame, the stream is told that frames have stopped."""
POSE_WAIT_S = 0.1
"""A frame and its pose come in either order, so a frame waits this long for its pose."""
_MAX_WAITING_FRAMES = 64
"""When more frames than this wait for their poses, the oldest is served without waiting further."""
_FRAMES_TO_LEARN_SIZE = 3
"""A size is learned only from a run of this many usable frames, so that one odd frame cannot set it."""
_FRAMES_TO_SEE_PATIENT = 10
"""A run of this many usable frames shows a patient. A stream needs a few to tell that the probe is in air."""
_MAX_CLOCK_GAIN_S = 2.0
"""A timestamp that gains more than this on the arrival times is believed only if the next one agrees."""
_MIN_INTERVAL_S = 1e-6
"""Frames that are timed by their arrival are at least this far apart, so that the clock always grows."""

NO_SIGNAL = Condition("no_signal", "No frames are coming. Unfreeze the scanner, or check the link.")
_MODEL_CHANGED = Condition("filling", "The model has changed. Keep holding still.")


class StreamInput:
    """Feeds one method's stream during one case, and replaces the stream if it fails."""

    def __init__(
        self,
        active: ActiveMethod,
        counters: FrameCounters,
        boluses_so_far: Callable[[], int],
        contain_faults: bool,
    ) -> None:
        self.method, self.settings = active.method, active.settings
        self.tracker = PoseTracker(self.settings)
        self.sizes = FrameSizeCheck(self.settings)
        self.time: float | None = None
        """The scanner's time of the newest frame served."""
        self.arrival = 0.0
        """When that frame arrived."""
        self.fault: str | None = None
        """Describes the stream's last exception, until the engine has reported it."""
        self.changed = True
        """The readings may differ from those last collected."""
        self._active, self._counters = active, counters
        self._senders, self._rate = FrameSenders(), FrameRateCheck(self.settings)
        self._boluses_so_far, self._contain_faults = boluses_so_far, contain_faults
        self._clock = _ScannerClock(confirms_steps_back=not self.method.repeatable)
        self._unconfirmed: Frame | None = None
        """A frame whose timestamp jumps. It waits for the next frame to show whether the clock did."""
        self._waiting: deque[tuple[Frame, _FrameTiming]] = deque()
        self._last_received: float | None = None
        """When the newest frame arrived, or None once the stream has been told that frames have stopped."""
        self._examined = False
        """The stream could look at the newest frame: it had the right form, size and pose."""
        self._usable_in_a_row = 0
        self._published: dict[int, Reading] = {}
        """The readings last collected, by their targets' serial numbers."""
        self.restart()

    def restart(self, condition: Condition = NO_SIGNAL) -> None:
        """Replace the stream with a new one, which has this condition until it takes a frame."""
        self.stream = self._active.new_stream()
        self.stream.number_boluses_from(self._boluses_so_far() + 1)
        self._generation = object()
        """Tells this stream's maps from those of the one before, which counted from the same number."""
        self._interrupt(condition)

    # Frames

    def receive(self, frame: Frame) -> None:
        """Queue a frame to be served, or count it as dropped if it cannot be put in order."""
        if not math.isfinite(frame.time) or frame.pixels.ndim not in (2, 3) or frame.pixels.size == 0:
            self._counters.count(frame.device, "malformed")
            return
        if clash := self._senders.clash(frame):
            self._refuse_for_clash(frame, clash)
            return
        if self._unconfirmed and frame.time == self._unconfirmed.time:
            self._counters.count(frame.device, "repeated")
            return
        if self._unconfirmed and self._clock.confirms(self._unconfirmed.time, frame.time):
            self._enqueue(self._unconfirmed)
            self._unconfirmed = None
        self._drop_unconfirmed()
        if self._clock.needs_confirming(frame.time, frame.arrival):
            self._unconfirmed = frame
        else:
            self._enqueue(frame)

    def frame_is_due(self, arrival: float) -> bool:
        """Whether the oldest waiting frame has its pose, or has waited long enough by this time."""
        if not self._waiting:
            return False
        frame, _ = self._waiting[0]
        waited = arrival - frame.arrival >= POSE_WAIT_S or len(self._waiting) > _MAX_WAITING_FRAMES
        return waited or self.tracker.has_caught_up(frame)

    def serve(self) -> bool:
        """Give the stream the oldest waiting frame. Return whether it continues a run of usable frames."""
        frame, timing = self._waiting.popleft()
        self.time, self.arrival, self.changed = timing.time, frame.arrival, True
        dropped: str | None = "internal_error"
        with self._containing_faults():
            if problem := self.sizes.problem(frame):
                self._interrupt(Condition("bad_signal", problem))
                dropped = "geometry"
            elif problem := self._rate.problem(frame, timing.clock_s):
                self._interrupt(Condition("bad_signal", problem))
                dropped = "frame_rate"
            else:
                plane_to_world, tracking_problem = self.tracker.place(frame)
                placed = PlacedFrame(
                    frame=frame,
                    **timing._asdict(),
                    plane_to_world=plane_to_world,
                    tracking_problem=tracking_problem,
                    geometry=self.sizes.geometry(frame),
                )
                dropped = self.stream.take(placed)
        self._counters.count(frame.device, dropped)
        self._examined = dropped in (None, "repeated")
        unusable = self.stream.condition.status in ("bad_signal", "no_signal", "tracking_lost")
        self._usable_in_a_row = 0 if unusable else self._usable_in_a_row + (not dropped)
        if not dropped and self._usable_in_a_row >= _FRAMES_TO_LEARN_SIZE:
            self.sizes.learn_from(frame)
        return not dropped and self._usable_in_a_row >= _FRAMES_TO_SEE_PATIENT

    def expire(self, arrival: float) -> None:
        """Tell the stream if frames have stopped by this time."""
        if self._unconfirmed and arrival - self._unconfirmed.arrival > SILENCE_S:
            self._drop_unconfirmed()
        if self._last_received is not None and arrival - self._last_received > SILENCE_S:
            self._last_received = None
            with self._containing_faults():
                self._interrupt(NO_SIGNAL)

    def end(self) -> None:
        """Tell the stream that no more frames will come."""
        self._drop_unconfirmed()
        with self._containing_faults():
            self.stream.end()
        self.changed = True

    def drop_waiting_frames(self, reason: str = "case_ended") -> None:
        """Count the frames that will never be served."""
        self._drop_unconfirmed()
        while self._waiting:
            self._counters.count(self._waiting.popleft()[0].device, reason)

    # What else happens in the case

    def pass_time(self, arrival: float, bolus_expired: bool) -> None:
        """Run the stream's timers on to the arrival of the case's newest event."""
        stream, before = self.stream, self.stream.bolus
        with self._containing_faults():
            stream.pass_time(arrival)
            if bolus_expired:
                stream.forget_bolus()
        if before and (after := stream.bolus):
            self.changed |= bolus_expired or (before.state, before.ended) != (after.state, after.ended)

    def mark_bolus(self, time: float | None) -> None:
        """Pass on the operator's mark of an injection."""
        with self._containing_faults():
            self.stream.mark_bolus(time)
        self.changed = True

    def change_model(self) -> None:
        """Give the stream the method's new model, or start a new stream if this one cannot take it."""
        if not self.stream.change_model(self._active.model):
            self.restart(_MODEL_CHANGED)
        self.changed = True

    def probe_moved(self) -> None:
        """Pass on a movement that another stream saw, and that this one has no frames or tracker to see."""
        if self._last_received is None and self.settings.pose is None and self.stream.showing():
            reason = f"The probe has moved since the last {self.method.title} frame."
            with self._containing_faults():
                self._interrupt(Condition("out_of_plane", reason))

    # What the stream says

    def new_readings(
        self, targets: Sequence[PlacedTarget], why_unplaced: str | None, everything: bool
    ) -> list[tuple[PlacedTarget, Reading]]:
        """Return the readings that have changed since the last call, or with `everything`, all of them."""
        placed = [target for target in targets if target.position_mm is not None]
        readings: Sequence[Reading] | None = None
        with self._containing_faults():
            readings = self.stream.readings(placed)
        if readings is None:
            condition = self.stream.condition
            readings = [self.status_only(each.name, condition.status, condition.reason) for each in placed]
        found = {target.serial: reading for target, reading in zip(placed, readings, strict=True)}
        before, self._published, self.changed = self._published, found, False
        return [
            (target, found.get(target.serial) or self.status_only(target.name, "tracking_lost", why_unplaced))
            for target in targets
            if everything
            or target.serial not in found
            or found[target.serial] is not before.get(target.serial)
        ]

    def status_only(self, target: str, status: Status, reason: str | None) -> Reading:
        """Make a reading of this method's type that only says why there is no result."""
        return self.method.reading(target=target, time=self.time, status=status, reason=reason)

    def showing(self) -> dict[str, tuple[object, int]]:
        """Name the maps that may be shown, each with a value that changes when the last one is outdated."""
        return {name: (self._generation, number) for name, number in self.stream.showing().items()}

    def shows_no_tissue(self, since_contrast_s: float) -> bool:
        """Whether the newest frame is known to be air, noise or a frozen picture."""
        return self.stream.shows_no_tissue(self._examined, since_contrast_s)

    def _interrupt(self, condition: Condition) -> None:
        self.stream.interrupt(condition)
        self.changed, self._usable_in_a_row = True, 0

    def _refuse_for_clash(self, frame: Frame, clash: str) -> None:
        """Drop the frames of both senders, since either may be the wrong one."""
        self.drop_waiting_frames("name_clash")
        self._counters.count(frame.device, "name_clash")
        self._last_received, self._examined = frame.arrival, False
        with self._containing_faults():
            self._interrupt(Condition("bad_signal", clash))

    def _enqueue(self, frame: Frame) -> None:
        timing = self._clock.read(frame.time, frame.arrival)
        if timing is None:
            self._counters.count(frame.device, "repeated")
            return
        if timing.stepped:
            self.tracker.clock_stepped_back(frame)
        self._last_received = frame.arrival
        self._waiting.append((frame, timing))

    def _drop_unconfirmed(self) -> None:
        if self._unconfirmed:
            self._counters.count(self._unconfirmed.device, "bad_time")
            self._unconfirmed = None

    @contextmanager
    def _containing_faults(self) -> Iterator[None]:
        """In the live service, an exception costs this stream its state, and the other streams nothing."""
        try:
            yield
        except Exception as error:
            if not self._contain_faults:
                raise
            log.exception("The %s pipeline failed, and starts again", self.method.name)
            self.fault = f"The {self.method.name} pipeline failed: {error or type(error).__name__}"
            self.restart(Condition("bad_signal", self.fault))


class _FrameTiming(NamedTuple):
    """The fields of a `PlacedFrame` that the clock gives."""

    time: float
    clock_s: float
    stamped: bool
    stepped: bool


class _ScannerClock:
    """Repairs one device's timestamps.

    A first timestamp of 0 is believed, since files start there. Any later 0 means that the sender has no
    clock, and the time goes on by arrival.
    """

    def __init__(self, confirms_steps_back: bool) -> None:
        self._confirms_steps_back = confirms_steps_back
        self._last: _FrameTiming | None = None
        self._arrival = 0.0

    def needs_confirming(self, time: float, arrival: float) -> bool:
        """Whether a timestamp jumps. Only the next frame can tell one wrong stamp from a clock being set."""
        last = self._last
        if last is None or time == 0 or not last.stamped:
            return False
        if time < last.time:
            return self._confirms_steps_back
        return time - last.time > arrival - self._arrival + _MAX_CLOCK_GAIN_S

    def confirms(self, jumped: float, following: float) -> bool:
        """Whether the timestamp after a jump goes on from the jump, and not from the frame before it."""
        assert self._last
        return abs(following - jumped) < abs(following - self._last.time)

    def read(self, time: float, arrival: float) -> _FrameTiming | None:
        """Advance to a frame and return its timing, or None if it repeats the last frame's timestamp."""
        last = self._last
        waited = max(arrival - self._arrival, _MIN_INTERVAL_S)
        if last is None:
            timing = _FrameTiming(time, 0.0, stamped=True, stepped=False)
        elif time == 0:
            stepped = last.stamped and last.time != 0
            timing = _FrameTiming(last.time + waited, last.clock_s + waited, stamped=False, stepped=stepped)
        elif time == last.time:
            return None
        elif time > last.time and last.stamped:
            timing = _FrameTiming(time, last.clock_s + time - last.time, stamped=True, stepped=False)
        else:
            timing = _FrameTiming(time, last.clock_s + waited, stamped=True, stepped=True)
        self._last, self._arrival = timing, arrival
        return timing
