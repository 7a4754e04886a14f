"""From frames to bins: repeats, flashes and blackouts are left out, and the rest are averaged over time.

A flash is the scanner's burst of high power, which brightens the picture and destroys bubbles. A blackout is
an equally sudden darkening. `FrameScreening` follows both as a flash, whose level is negative in a blackout.
"""

import math
from collections import deque
from dataclasses import dataclass
from statistics import median
from typing import Literal

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.grid import block_means, frame_difference


class FrameScreening:
    """Finds the frames that say nothing new about the tissue, by comparing each with the one before."""

    def __init__(self, db_per_grey: float) -> None:
        self._db_per_grey = db_per_grey
        self._previous: Floats | None = None
        self._previous_s = 0.0
        self._step_db = 0.0
        """The change of the mean level in the last good frame."""
        self._risen_db = 0.0
        """How far the mean level has lately risen."""
        self._has_speckle = False
        """Whether the last good frame changed as noise does, with neighbouring cells going opposite ways."""
        self._recent_changes = deque([0.0], maxlen=5)
        """The summed absolute change of the cells in each of the last good frames."""
        self._flash_s: float | None = None
        """When the flash or blackout that is under way began."""
        self._flash_db = 0.0
        """How far the mean level now is from its value before that flash."""
        self._first_jump_db = 0.0
        """`_flash_db` in the flash's first frame, or 0 once the level has jumped back."""
        self.changed_s = 0.0
        """When the picture last changed."""

    def fault(
        self, cells: Floats, clock_s: float, in_bolus: bool
    ) -> Literal["repeated", "flash", "dark"] | None:
        """Return why the next frame must be left out, or None. `cells` is its float32 luma on the grid."""
        if self._previous is None:
            self._previous, self._previous_s, self.changed_s = cells, clock_s, clock_s
            return None
        changed_cells, net_change, absolute_change, opposed_cells = frame_difference(cells, self._previous)
        still = (
            in_bolus
            and self._flash_s is None
            and absolute_change < CONFIG.repeat_change_ratio * median(self._recent_changes)
        )
        # Where there is no noise, as on a black baseline, equal frames are true measurements.
        if self._has_speckle and (still or changed_cells < CONFIG.repeat_changed_share * cells.size):
            return "repeated"
        self._previous = cells
        fan_cells = max(changed_cells, CONFIG.min_fan_share * cells.size)
        step_db = self._db_per_grey * net_change / fan_cells
        elapsed_s, self._previous_s = clock_s - self._previous_s, clock_s
        # The start of a wash-in is steep too, so a larger step is allowed until the level has risen.
        starting = self._risen_db < CONFIG.washed_in_db
        acceleration = CONFIG.wash_in_acceleration_db_s2 if starting else CONFIG.passage_acceleration_db_s2
        allowed_db = CONFIG.flash_db + acceleration * elapsed_s**2
        if changed_cells:
            self.changed_s = clock_s
        # A step that only continues the last good frame's trend is no flash.
        abrupt_db = abs(step_db) - 2 * abs(self._step_db)
        if self._flash_s is None and abrupt_db > allowed_db:
            self._flash_s, self._flash_db, self._first_jump_db = clock_s, step_db, step_db
        elif self._flash_s is not None:
            self._follow_flash(step_db, clock_s - self._flash_s, in_bolus)
        elif changed_cells:
            self._recent_changes.append(absolute_change)
            self._has_speckle = opposed_cells > CONFIG.speckle_opposed_share * fan_cells
            self._step_db = step_db
            remembered_db = self._risen_db * math.exp(-elapsed_s / CONFIG.washed_in_memory_s)
            self._risen_db = max(remembered_db + step_db, 0.0)
        return None if self._flash_s is None else "flash" if self._flash_db > 0 else "dark"

    def _follow_flash(self, step_db: float, lasted_s: float, in_bolus: bool) -> None:
        """End the flash if the level has come back, or if the jump has turned out to be a change of gain."""
        jump_db, recovery_db = CONFIG.flash_db, CONFIG.flash_recovery_db
        jumped_back = abs(step_db) > jump_db and step_db * self._flash_db < 0
        self._flash_db += step_db
        if jumped_back:
            self._first_jump_db = 0.0
        washing_in = self._flash_db > self._first_jump_db + recovery_db > 0 and abs(step_db) < jump_db
        # A flash bursts bubbles, so the frames after it stay out until the tissue has filled again.
        over = abs(self._flash_db) < recovery_db or (self._flash_db > 0 and (jumped_back or washing_in))
        may_be_gain = not in_bolus or abs(self._first_jump_db) <= CONFIG.max_gain_step_db
        if over or (may_be_gain and lasted_s > CONFIG.max_flash_s):
            self._flash_s = None


@dataclass(frozen=True, kw_only=True, eq=False)
class PanelFrame:
    """One frame, cut into its panels. Each list has the contrast panel first, and then any B-mode panel."""

    clock_s: float
    """The frame's time on a clock that never steps back."""
    time: float
    """The frame's time on the scanner's clock, which results carry."""
    plane_to_world: Floats
    """(4, 4) from the image plane to the world, in mm. It is the identity without tracking."""
    contrast: Array
    """The contrast panel as uint8, in its own colours."""
    pictures: list[Array]
    """Each panel as uint8 luma."""
    cells: list[Floats]
    """Each panel's float32 luma on the grid of cells."""


@dataclass(frozen=True, kw_only=True, eq=False)
class TimeBin:
    """The mean of the frames in one interval of `CONFIG.bin_s`."""

    number: int
    """The interval's position, counted from the first frame."""
    clock_s: float
    """The mean time of its frames."""
    plane_to_world: Floats
    """(4, 4): the mean pose of its frames."""
    cells: list[Floats]
    """Each panel's mean luma, as float32 (rows, columns)."""
    blocks_db: Floats
    """(blocks,) the contrast panel's level in squares of about 4 mm."""
    last_frame: PanelFrame


class Binner:
    """Averages frames into bins by their real times, so that a lost frame shifts nothing."""

    def __init__(self, db_per_grey: float) -> None:
        self._db_per_grey = db_per_grey
        self._origin_s: float | None = None
        self._number = 0
        self._times_and_poses: list[tuple[float, Floats]] = []
        self._sums: list[Floats] = []
        self._last_frame: PanelFrame | None = None

    def is_full(self, clock_s: float) -> bool:
        """Return whether a frame at this time belongs to a later bin, so that the open one must be closed."""
        return self._number_at(clock_s) != self._number

    def add(self, frame: PanelFrame) -> None:
        """Add a frame to the open bin."""
        if self._times_and_poses:
            for total, newest in zip(self._sums, frame.cells, strict=True):
                total += newest
        else:
            self._sums = [each.copy() for each in frame.cells]
        self._number, self._last_frame = self._number_at(frame.clock_s), frame
        self._times_and_poses.append((frame.clock_s, frame.plane_to_world))

    def close(self) -> TimeBin | None:
        """Return the open bin, or None if it has no frames, and start the next."""
        frames, self._times_and_poses = self._times_and_poses, []
        if not frames or self._last_frame is None:
            return None
        cells = [total * np.float32(1 / len(frames)) for total in self._sums]
        return TimeBin(
            number=self._number,
            clock_s=sum(clock_s for clock_s, _ in frames) / len(frames),
            plane_to_world=sum((pose for _, pose in frames[1:]), frames[0][1]) / len(frames),
            cells=cells,
            blocks_db=block_means(cells[0]) * self._db_per_grey,
            last_frame=self._last_frame,
        )

    def _number_at(self, clock_s: float) -> int:
        if self._origin_s is None:
            # The edges lie just before the frames, so that rounding cannot move a frame across one.
            self._origin_s = clock_s - 0.01 * CONFIG.bin_s
        return math.floor((clock_s - self._origin_s) / CONFIG.bin_s)
