"""A hold: the frames since the probe last moved to other tissue, kept ready to be measured.

Each frame is checked (`signal_checks.py`), compared with the last (`tracking.py`) and brought to the site's
rate (`resampling.py`). Once the ring has 100 frames there is a window (`window.py`).

Motion alone never restarts a hold: it is undone, and a model refuses what it was not trained on.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.rf.baseband import Demodulator
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.displacement import DisplacementWindow
from sonograde.models.rf.layout import FrameLayout
from sonograde.models.rf.resampling import FrameStamp, Resampler, TimedFrame, TimingBreak
from sonograde.models.rf.ring import Ring
from sonograde.models.rf.signal_checks import EchoLevels, SignalCheck
from sonograde.models.rf.spectra import Window
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.models.rf.tracking import Interruption, SpeckleTracker, record_size
from sonograde.models.rf.window import HoldWindow

Restart = Literal[Interruption, TimingBreak, "clock_stepped", "long_gap", "pose_moved"]
"""Why a hold starts again with a usable frame."""
SignalFault = Literal["no_contact", "saturated"]
"""Why a frame cannot be part of any hold."""


@dataclass(frozen=True, kw_only=True, eq=False)
class FullWindow:
    """The hold at one moment, once it has 100 frames."""

    measure: Callable[[], HoldWindow]
    written: int
    """How many frames the ring had been given at that moment."""
    restarts: int
    """Windows with the same count show the same tissue, and may be pooled."""
    start_time: float
    bridged: int
    """The number of lost frames that were interpolated."""

    @cached_property
    def window(self) -> HoldWindow:
        """The window itself, which is measured when a grade or a map first needs it."""
        return self.measure()


class HoldTracker:
    """Takes the arranged frames of one layout in order, and keeps the newest window of the current hold.

    The ring has `slots`, 100 or more, and runs at `rate_hz`. With `keep_frames` it holds the samples too,
    which every recipe but `aligned` needs. A tracked probe may move by `pose_tolerance_mm`.
    """

    def __init__(
        self,
        layout: FrameLayout,
        rate_hz: float,
        slots: int,
        keep_frames: bool,
        pose_tolerance_mm: float = np.inf,
    ) -> None:
        self.grid, self._rate_hz, self._keep_frames = layout.grid, rate_hz, keep_frames
        self._speckle = SpeckleTracker(Demodulator(layout.grid, layout.signal))
        self._signal = SignalCheck(layout.signal, layout.dtype.kind != "f")
        forms = [(record_size(self._speckle.grid), np.dtype(np.float32))]
        forms += [(self.grid.lines * self.grid.samples * self.grid.parts, layout.stored)] * keep_frames
        self.ring = Ring(forms, slots)
        self.resampler = Resampler(self.ring, rate_hz)
        x, y = self.grid.outline.place(np.array([[0], [0.5], [1]]), np.array([0.0, 1.0]))
        self._landmarks = np.array([x.ravel(), y.ravel(), np.zeros(6), np.ones(6)])
        self._pose_tolerance_mm = pose_tolerance_mm
        self._mean_place: Floats | None = None
        """Where the last `_poses` poses have put the landmarks, on average."""
        self._poses = self._serial = self._restarts = 0
        self._clock_s = np.inf
        """When the hold's last frame was taken. It is infinite while there is no hold."""
        self._jolt_time: float | None = None
        self.restart_s = -np.inf
        """When the hold last restarted, on the frames' clock."""
        self.full: FullWindow | None = None
        """The newest window, while the hold has one."""
        self.firing_time: float | None = None
        """The scanner's time of the latest frame that showed a needle firing."""

    @property
    def frozen(self) -> bool:
        """Whether the scanner has repeated its frame more often than a window can bridge."""
        return self._signal.frozen

    def interrupt(self) -> None:
        """End the hold because frames have stopped."""
        self._signal.forget()
        self._end()

    def is_repeat(self, frame: Array) -> bool:
        """Return whether a frame repeats the last, and so must not be added. A freeze ends the hold."""
        repeat = self._signal.is_repeat(frame)
        if self.frozen:
            self._end()
        return repeat

    def add(
        self, frame: Array, time: float, stamp: FrameStamp, stepped: bool = False, pose: Floats | None = None
    ) -> SignalFault | Restart | None:
        """Add a (lines, numbers) frame. Return why it ended or restarted the hold, or None if it did neither.

        `time` is the scanner's, in seconds, and `stepped` says that it has just stepped back. `pose` is
        (4, 4), from the image plane to the world in mm.
        """
        self._serial += 1
        levels = self._signal.judge(frame)
        if not isinstance(levels, EchoLevels):
            self._end()
            return levels
        followed = self._speckle.follow(frame, stamp.clock_s)
        if followed.interruption == "speckle_lost":
            if self._signal.is_noise(frame, stamp.clock_s):
                self._end(keep_speckle=True)
                return "no_contact"
        elif self._clock_s != np.inf:
            self._signal.followed(stamp.clock_s)
        self._detect_firing(time, stamp.clock_s, followed.interruption)

        restart: Restart | None = None
        if stepped or stamp.clock_s - self._clock_s > CONFIG.hold.longest_gap_s:
            self.resampler.start_over(self._serial)
            restart = "clock_stepped" if stepped else "long_gap"
        if followed.interruption:
            self.resampler.cut(self._serial - followed.frames_kept)
            restart = followed.interruption
        if pose is not None and self._pose_has_moved(pose):
            self.resampler.cut(self._serial)
            restart = "pose_moved"
        forms = (followed.record, frame) if self._keep_frames else (followed.record,)
        timing_break = self.resampler.add(TimedFrame(self._serial, forms, time, stamp))
        if timing_break and not followed.interruption:
            restart = timing_break

        self._clock_s = stamp.clock_s
        if restart:
            self.restart_s, self._restarts = stamp.clock_s, self._restarts + 1
        is_full = self.resampler.mode != "refused" and len(self.ring.entries) == WINDOW
        self.full = self._full_window(levels) if is_full else None
        return restart

    def _full_window(self, levels: EchoLevels) -> FullWindow:
        slots, (records, *samples) = self.ring.window_slots(), self.ring.buffers
        # `measure` must not refer to the hold, or only the cycle collector would ever free the ring.
        grid, cells, rate_hz = self.grid, self._speckle.grid, self._rate_hz
        carrier, decorrelation = self._speckle.carrier, self._speckle.decorrelation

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
            bridged=self.resampler.bridged,
        )

    def _detect_firing(self, time: float, clock_s: float, interruption: Interruption | None) -> None:
        """Note a needle that shows after a calm, or a jolt with a calm before and after it."""
        calm = clock_s - self.restart_s >= CONFIG.hold.calm_s
        if interruption == "needle" and (calm or self._jolt_time is not None):
            self.firing_time, self._jolt_time = self._jolt_time or time, None
        elif interruption:
            self._jolt_time = time if interruption == "jolt" and calm else None
        elif calm and self._jolt_time is not None:
            self.firing_time, self._jolt_time = self._jolt_time, None

    def _end(self, keep_speckle: bool = False) -> None:
        """End the hold. With `keep_speckle`, the next frame is still compared with this one."""
        if not keep_speckle:
            self._speckle.forget()
        self.resampler.start_over(self._serial + 1)
        self._mean_place, self._clock_s, self._jolt_time, self.full = None, np.inf, None, None
        self._restarts += 1

    def _pose_has_moved(self, plane_to_world: Floats) -> bool:
        """Trackers are too coarse to show steadiness, but one that says the probe has gone is believed."""
        place = plane_to_world @ self._landmarks
        if self._mean_place is None:
            self._mean_place, self._poses = place, 0
        offset = place - self._mean_place
        moved = bool(np.vdot(offset, offset) > offset.shape[1] * self._pose_tolerance_mm**2)
        self._poses = 1 if moved else min(self._poses + 1, WINDOW)
        self._mean_place = self._mean_place + offset / self._poses
        return moved
