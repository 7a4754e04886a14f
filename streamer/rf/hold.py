"""The hold: the frames since the last disturbance, for one frame layout and geometry.

Two things keep a window from being graded. An event, such as a jump or a gap, cuts the hold there, and the
frames after it count towards the next window. Slow motion has no such moment: it withholds the window for as
long as the window holds too much of it.
"""

from dataclasses import replace

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.rf.echo import Echo
from sonograde.models.rf.motion import plan_blocks
from sonograde.models.rf.spectra import NO_DRIFT
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.streamer.rf.cadence import Stamp
from sonograde.streamer.rf.evidence import Evidence
from sonograde.streamer.rf.geometry import Fan
from sonograde.streamer.rf.pacer import Pacer, Scan
from sonograde.streamer.rf.quality import FROZEN, SignalCheck
from sonograde.streamer.rf.ring import Ring
from sonograde.streamer.rf.track import BEAT_S, MOVED, Track
from sonograde.streamer.stream import PLANE_TOLERANCE_MM, Condition, Shot

_LEAST_RESEMBLANCE = 0.7
_LONGEST_GAP_S = 5.0
"""A longer one, among a hold's first frames, would pass for a very slow scanner."""
_LINGER_S = 0.25
"""`moving` stays this long, so that it can be read."""

_FILLING = Condition("filling", "Hold the probe still.")
_SLIDING = Condition("moving", "The probe is sliding or tilting. Hold it still.")


class Hold:
    def __init__(self, fan: Fan, ring: Ring, rate_hz: float, remove_drift: bool) -> None:
        self.fan, self.ring, self._rate_hz, self._remove_drift = fan, ring, rate_hz, remove_drift
        blocks = plan_blocks(fan.lines, fan.samples * fan.parts, fan.parts)
        self._signal, self._pacer = SignalCheck(blocks), Pacer(ring, rate_hz)
        self._track = Track(blocks, fan.lines, fan.sample_mm)
        x, y = fan.geometry.positions(3, 2)
        self._landmarks = np.array([x.ravel(), y.ravel(), np.zeros(6), np.ones(6)])
        self._place: Floats | None = None
        """Where the tracker has put the landmarks lately."""
        self._poses = 0
        self._serial, self._clock_s = 0, np.inf
        self._cause, self._cause_s = _FILLING, -np.inf
        self.condition = _FILLING
        """`ok` when there is evidence."""
        self.evidence: Evidence | None = None
        self.drift_mm = 0.0
        """So far. How much is too much depends on the model."""

    def interrupt(self, condition: Condition) -> None:
        self._signal.forget()
        self._stop(condition)

    def is_repeat(self, frame: Array) -> bool:
        repeat = self._signal.is_repeat(frame)
        if self._signal.frozen:
            self._stop(FROZEN)
        return repeat

    def take(self, shot: Shot, frame: Array, rails: tuple[float, float]) -> None:
        self._serial += 1
        serial, pacer = self._serial, self._pacer
        change, problem = self._signal.judge(frame, rails)
        if problem and problem.status != "moving":
            self._stop(problem)
            return
        if shot.stepped:
            pacer.start_over(serial)
            self._blame(shot, Condition("filling", "The scanner's clock stepped back. Hold still."))
        elif shot.clock_s - self._clock_s > _LONGEST_GAP_S:
            pacer.start_over(serial)
            self._blame(shot, Condition("filling", "Frames were lost. Hold still."))
        self._clock_s = shot.clock_s
        if self._pose_has_moved(shot.plane_to_world) or problem:
            pacer.cut(serial)
            self._blame(shot, MOVED)
        stamp = Stamp(shot.clock_s, shot.stamped, shot.frame.index)
        if (reason := pacer.add(Scan(serial, frame, shot.time, stamp))) and not problem:
            self._blame(shot, Condition("filling", f"{reason} Hold still; if this goes on, check the link."))

        self.evidence, self.drift_mm = None, 0.0
        if change:
            self._track.add(serial, change, pacer.first_serial, pacer.gaps())
        if pacer.pace == "refused":
            self.condition = Condition("bad_signal", self._refusal(shot))
        elif change and not self._cut_at_event(shot) and len(self._track) >= self._beat and self.ring.entries:
            self._weigh(shot, Echo(frame, self.fan.parts, rails, change.power))
        else:
            self._fill(shot)

    @property
    def _beat(self) -> int:
        """Scanner frames in a heartbeat, up to half a window. Out of reach until the rate is known."""
        rate_hz = self._pacer.cadence.rate_hz
        return round(rate_hz * min(BEAT_S, WINDOW / 2 / self._rate_hz)) if rate_hz else WINDOW

    def _cut_at_event(self, shot: Shot) -> bool:
        found = self._track.disturbance(self._beat, 1 / (self._pacer.cadence.rate_hz or self._rate_hz))
        if found:
            self._pacer.cut(found.serial)
            self._blame(shot, found.condition)
        return found is not None

    def _weigh(self, shot: Shot, echo: Echo) -> None:
        """Judge the slow motion of a hold that has had no event."""
        ring, pacer = self.ring, self._pacer
        # Over a beat or two, the pulse itself tilts a fitted line. So the line waits for a full window.
        self.drift_mm = self._track.excursion_mm(self._beat)
        older = ring.entries[0], ring.entries[len(ring.entries) // 2]
        if any(
            self._track.resemblance(ring.frame(entry), entry.serial, echo.frame) < _LEAST_RESEMBLANCE
            for entry in older
        ):
            self.condition = _SLIDING
        elif len(ring.entries) < WINDOW:
            self._fill(shot)
        else:
            drift, self.drift_mm = self._track.drift(self._beat, pacer.step)
            self._cause, self.condition = _FILLING, Condition("ok", progress=1.0)
            self.evidence = Evidence(
                window=ring.window(),
                written=ring.written,
                drift=drift if self._remove_drift else NO_DRIFT,
                echo=echo,
                start_time=ring.entries[0].time,
                drift_mm=self.drift_mm,
                bridged=pacer.bridged,
            )

    def _fill(self, shot: Shot) -> None:
        if self._cause.status == "moving" and shot.clock_s - self._cause_s > _LINGER_S:
            self._cause = _FILLING
        self.condition = replace(self._cause, progress=self._pacer.progress)

    def _blame(self, shot: Shot, cause: Condition) -> None:
        self._cause, self._cause_s = cause, shot.clock_s

    def _stop(self, condition: Condition) -> None:
        self._pacer.start_over(self._serial + 1)
        self._cause, self._place, self._clock_s = _FILLING, None, np.inf
        self.condition, self.evidence, self.drift_mm = condition, None, 0.0

    def _pose_has_moved(self, plane_to_world: Floats | None) -> bool:
        """Trackers are too coarse to show steadiness, but one that says the probe has gone is believed."""
        if plane_to_world is None:
            return False
        place = plane_to_world @ self._landmarks
        if self._place is None:
            self._place, self._poses = place, 0
        offset = place - self._place
        moved = bool(np.vdot(offset, offset) > offset.shape[1] * PLANE_TOLERANCE_MM**2)
        self._poses = 1 if moved else min(self._poses + 1, WINDOW)
        self._place = self._place + offset / self._poses
        return moved

    def _refusal(self, shot: Shot) -> str:
        rate_hz = self._pacer.cadence.rate_hz or 0
        if rate_hz < self._rate_hz:
            return (
                f"Frames come at {rate_hz:.1f} a second, slower than the site's {self._rate_hz:g}. "
                "Raise the scanner's frame rate, or lower `frame_rate_hz` and train a model for it."
            )
        fix = "Check that their times are in seconds." if shot.stamped else "Send them with timestamps."
        return f"Frames seem to come at {rate_hz:.0f} a second, which no scanner does. {fix}"
