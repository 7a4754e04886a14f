"""The hold: the frames since the last interruption, for one frame layout.

| State | Left for `filling` or `moving` when | Left for `ok` when |
|---|---|---|
| `bad_signal`, `no_signal` | A usable frame comes | |
| `moving` | It has been shown for a moment, and nothing else has happened | |
| `filling` | | The ring holds 100 frames |
| `ok` | The hold restarts, for one of the causes below | |

Motion alone never restarts a hold: it is undone, and a model refuses what it was not trained on.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.rf.baseband import Demodulator
from sonograde.models.rf.displacement import DisplacementWindow
from sonograde.models.rf.echo import EchoLevels
from sonograde.models.rf.spectra import Window
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.models.rf.tracking import Interruption, SpeckleTracker, record_size
from sonograde.models.rf.window import HoldWindow
from sonograde.streamer.rf.frame_clock import Stamp
from sonograde.streamer.rf.layout import FrameLayout
from sonograde.streamer.rf.quality import FROZEN, UNCOUPLED, SignalCheck
from sonograde.streamer.rf.resampler import Resampler, Scan
from sonograde.streamer.rf.ring import Ring
from sonograde.streamer.stream import PLANE_TOLERANCE_MM, Condition, PlacedFrame

_LONGEST_GAP_S = 5.0
"""A longer one, among a hold's first frames, would pass for a very slow scanner."""
_LINGER_S = 0.25
"""`moving` stays this long, so that it can be read."""
_CALM_S = 0.4
"""A firing has this long without a restart before it. So has a mere jolt after it, or it began a move."""

_FILLING = Condition("filling", "Hold the probe still.")
_CLOCK_STEPPED = Condition("filling", "The scanner's clock stepped back. Hold still.")
_FRAMES_LOST = Condition("filling", "Frames were lost. Hold still.")
_POSE_MOVED = Condition("moving", "The tracker says that the probe moved. Hold it still.")
_INTERRUPTED: Mapping[Interruption, Condition] = {
    "speckle_lost": Condition("moving", "The probe moved to other tissue. Hold it still."),
    "plane_left": Condition("moving", "The probe is sliding or tilting away from its plane. Hold it still."),
    "jolt": Condition("moving", "The tissue jumped, as when the probe slips or a needle fires. Hold still."),
    "needle": Condition("moving", "Something moved in the image, such as the needle. Hold still."),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class FullWindow:
    """The hold at one moment, once it has 100 frames."""

    measure: Callable[[], HoldWindow]
    written: int
    """The ring's count at that moment."""
    restarts: int
    """Windows with the same count show the same tissue, and may be pooled."""
    start_time: float
    bridged: int
    """Lost frames that were interpolated."""

    @cached_property
    def window(self) -> HoldWindow:
        """Made when a grade or a map first needs it."""
        return self.measure()


class HoldMonitor:
    def __init__(self, layout: FrameLayout, rate_hz: float, slots: int, keep_frames: bool) -> None:
        """The ring has `slots`. It keeps the frames as they came, beside their records, if `keep_frames`."""
        self.grid, self._rate_hz, self._keep_frames = layout.grid, rate_hz, keep_frames
        self._tracker = SpeckleTracker(Demodulator(layout.grid, layout.signal))
        self._signal = SignalCheck(layout.signal, layout.dtype.kind != "f")
        forms = [(record_size(self._tracker.grid), np.dtype(np.float32))]
        forms += [(self.grid.lines * self.grid.samples * self.grid.parts, layout.stored)] * keep_frames
        self.ring = Ring(forms, slots)
        self._pacer = Resampler(self.ring, rate_hz)
        x, y = self.grid.outline.place(np.array([[0], [0.5], [1]]), np.array([0.0, 1.0]))
        self._landmarks = np.array([x.ravel(), y.ravel(), np.zeros(6), np.ones(6)])
        self._place: Floats | None = None
        """Where the tracker has put the landmarks lately."""
        self._poses = self._serial = self._restarts = 0
        self._clock_s = np.inf
        self._cause, self._cause_s = _FILLING, -np.inf
        self._jolt_time: float | None = None
        self.condition = _FILLING
        """`ok` when there is a full window."""
        self.full: FullWindow | None = None
        self.firing_time: float | None = None
        """The scanner's time of the latest frame that showed a needle firing."""

    def interrupt(self, condition: Condition) -> None:
        self._signal.forget()
        self._stop(condition)

    def is_repeat(self, frame: Array) -> bool:
        repeat = self._signal.is_repeat(frame)
        if self._signal.frozen:
            self._stop(FROZEN)
        return repeat

    def take(self, shot: PlacedFrame, frame: Array) -> None:
        self._serial += 1
        levels = self._signal.judge(frame)
        if isinstance(levels, Condition):
            self._stop(levels)
            return
        starting = self._clock_s == np.inf
        followed = self._tracker.follow(frame, shot.clock_s)
        if followed.interruption == "speckle_lost" and self._signal.is_noise(frame, shot.clock_s):
            self._stop(UNCOUPLED, follow_on=True)
            return
        if followed.interruption != "speckle_lost" and not starting:
            self._signal.followed(shot.clock_s)

        self._watch_for_firing(shot, followed.interruption)
        if shot.stepped or shot.clock_s - self._clock_s > _LONGEST_GAP_S:
            self._pacer.start_over(self._serial)
            self._record_restart(shot, _CLOCK_STEPPED if shot.stepped else _FRAMES_LOST)
        if followed.interruption:
            self._pacer.cut(self._serial - followed.frames_kept)
            self._record_restart(shot, _INTERRUPTED[followed.interruption])
        if self._pose_has_moved(shot.plane_to_world):
            self._pacer.cut(self._serial)
            self._record_restart(shot, _POSE_MOVED)
        self._clock_s = shot.clock_s
        forms = (followed.record, frame) if self._keep_frames else (followed.record,)
        stamp = Stamp(shot.clock_s, shot.stamped, shot.frame.index)
        if (
            reason := self._pacer.add(Scan(self._serial, forms, shot.time, stamp))
        ) and not followed.interruption:
            self._record_restart(
                shot, Condition("filling", f"{reason} Hold still; if this goes on, check the link.")
            )
        self._settle(shot, levels)

    def _settle(self, shot: PlacedFrame, levels: EchoLevels) -> None:
        """Set the state that this frame leaves the hold in."""
        self.full = None
        if self._pacer.pace == "refused":
            self.condition = Condition("bad_signal", self._refusal(shot))
        elif len(self.ring.entries) == WINDOW:
            self._cause, self.condition, self.full = (
                _FILLING,
                Condition("ok", progress=1.0),
                self._full_window(levels),
            )
        else:
            if self._cause.status == "moving" and shot.clock_s - self._cause_s > _LINGER_S:
                self._cause = _FILLING
            self.condition = replace(self._cause, progress=self._pacer.progress)

    def _full_window(self, levels: EchoLevels) -> FullWindow:
        slots, (records, *samples) = self.ring.window_slots(), self.ring.buffers
        # `measure` must not refer to the hold, or only the cycle collector would ever free the ring.
        grid, cells, rate_hz = self.grid, self._tracker.grid, self._rate_hz
        carrier, decorrelation = self._tracker.carrier, self._tracker.decorrelation

        def measure() -> HoldWindow:
            frames = [
                Window(each.reshape(-1), slots * each.shape[1], grid.samples * grid.parts, grid.parts)
                for each in samples
            ]
            return HoldWindow(
                demodulator=cells.demodulator,
                carrier=carrier,
                displacement=DisplacementWindow(cells, records, slots, rate_hz),
                decorrelation=decorrelation,
                levels=levels,
                frames=frames[0] if frames else None,
            )

        return FullWindow(
            measure=measure,
            written=self.ring.written,
            restarts=self._restarts,
            start_time=self.ring.entries[0].time,
            bridged=self._pacer.bridged,
        )

    def _watch_for_firing(self, shot: PlacedFrame, interruption: Interruption | None) -> None:
        calm = shot.clock_s - self._cause_s >= _CALM_S
        if interruption == "needle" and (calm or self._jolt_time is not None):
            self.firing_time, self._jolt_time = self._jolt_time or shot.time, None
        elif interruption:
            self._jolt_time = shot.time if interruption == "jolt" and calm else None
        elif calm and self._jolt_time is not None:
            self.firing_time, self._jolt_time = self._jolt_time, None

    def _record_restart(self, shot: PlacedFrame, cause: Condition) -> None:
        self._cause, self._cause_s = cause, shot.clock_s
        self._restarts += 1

    def _stop(self, condition: Condition, follow_on: bool = False) -> None:
        """End the hold. With `follow_on`, the next frame is still compared with this one."""
        if not follow_on:
            self._tracker.forget()
        self._pacer.start_over(self._serial + 1)
        self._cause, self._place, self._clock_s, self._jolt_time = _FILLING, None, np.inf, None
        self._restarts += 1
        self.condition, self.full = condition, None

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

    def _refusal(self, shot: PlacedFrame) -> str:
        rate_hz = self._pacer.cadence.rate_hz or 0
        if rate_hz < self._rate_hz:
            return (
                f"Frames come at {rate_hz:.1f} a second, slower than the site's {self._rate_hz:g}. "
                "Raise the scanner's frame rate, or lower `frame_rate_hz` and train a model for it."
            )
        fix = "Check that their times are in seconds." if shot.stamped else "Send them with timestamps."
        return f"Frames seem to come at {rate_hz:.0f} a second, which no scanner does. {fix}"
