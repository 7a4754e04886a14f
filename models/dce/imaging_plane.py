"""Follows one plane through the tissue from bin to bin.

For each bin, the probe's pose and the picture's own pattern say whether the plane is still the same, and
where its tissue lies. The last seconds are kept, so that a wash-in can be detected and has its baseline.
"""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.arrival import WashIn, find_wash_in
from sonograde.models.dce.cine import STEPS_PER_GREY
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.fan import FanMask
from sonograde.models.dce.frames import TimeBin
from sonograde.models.dce.grey_scale import LumaHistogram
from sonograde.models.dce.grid import known_mean, masked, shifted
from sonograde.models.dce.registration import BinAlignment, PlaneRegistration
from sonograde.models.dce.screen import PanelLayout


@dataclass(frozen=True, kw_only=True, eq=False)
class RegisteredBin:
    """A `TimeBin` that showed the plane, reduced to what a cine keeps of it."""

    number: int
    clock_s: float
    """The mean time of its frames."""
    last_s: float
    """The time of its last frame, on the same clock."""
    last_time: float
    """The time of its last frame, on the scanner's clock."""
    plane_to_world: Floats
    levels: Array
    """(rows, columns) int16: the contrast panel's luma, times STEPS_PER_GREY."""
    blocks_db: Floats
    """(blocks,) the contrast panel's level in squares of about 4 mm."""
    pose_offset: Floats
    """The (down, across) offset of the tissue, in cells, that the probe's pose explains."""
    alignment: BinAlignment


class ImagingPlane:
    """The plane that the bin `first` shows. `fans` has a mask for each panel, and is updated in place."""

    def __init__(self, layout: PanelLayout, fans: list[FanMask], first: TimeBin) -> None:
        self.layout, self.fans = layout, fans
        self.history: deque[RegisteredBin] = deque()
        """The bins of the last `CONFIG.history_s` that showed the plane."""
        self.histogram = LumaHistogram()
        self.zoomed = False
        """Whether the newest bin showed the plane at another scale."""
        self._registration = PlaneRegistration(is_bmode=len(fans) > 1)
        self._bmodes: deque[tuple[Floats, Floats]] = deque(maxlen=CONFIG.bmode_bins)
        """The last bins of the B-mode panel, each with its offset."""
        self._world_to_plane = np.linalg.inv(first.plane_to_world)
        rows, columns = layout.shape
        corners = np.array([[0, columns, 0, columns], [0, 0, rows, rows], [0, 0, 0, 0], [1, 1, 1, 1]])
        self._corners_mm = layout.cell_to_plane @ corners
        self._step_mm = layout.cell_to_plane.diagonal()[:2]

    @property
    def shows_anatomy(self) -> bool:
        """Whether a B-mode panel has kept one pattern, which noise does not."""
        return len(self.fans) > 1 and self._registration.has_pattern

    def pose_motion(self, plane_to_world: Floats) -> tuple[Floats, float]:
        """Split a (4, 4) pose's motion into a slide within the plane and a departure from it.

        The slide is returned as the tissue's (down, across) offset in cells. The departure is the furthest
        that a corner of the picture has moved otherwise, as a share of `CONFIG.plane_tolerance_mm`.
        """
        moves = (self._world_to_plane @ plane_to_world @ self._corners_mm - self._corners_mm)[:3]
        slide = moves[:2].sum(axis=1) / 4
        moves[:2] -= slide[:, None]
        departure = math.sqrt((moves**2).sum(axis=0).max()) / CONFIG.plane_tolerance_mm
        too_far = slide @ slide > CONFIG.max_slide_mm**2
        return (-slide / self._step_mm).round(6)[::-1], math.inf if too_far else departure

    def register(self, newest: TimeBin) -> RegisteredBin | None:
        """Locate the next bin in the plane and add it to the history. Returns None if it shows another."""
        pose_offset, departure = self.pose_motion(newest.plane_to_world)
        if departure > 1:
            return None
        frame = newest.last_frame
        for fan, picture in zip(self.fans, frame.pictures, strict=True):
            fan.update(picture)
        tissue = [masked(cells, fan.cells) for cells, fan in zip(newest.cells, self.fans, strict=True)]
        alignment = self._registration.align(tissue[-1], pose_offset)
        self.zoomed = alignment.lost == "zoom"
        if alignment.lost or np.hypot(*alignment.drift * self.layout.step_mm) > CONFIG.max_slide_mm:
            return None
        if len(tissue) > 1:
            self._bmodes.append((tissue[1], alignment.offset))
        self.histogram.add(self.layout.sampled(frame.contrast), tissue[0][::2, ::2].copy())
        registered = RegisteredBin(
            number=newest.number,
            clock_s=newest.clock_s,
            last_s=frame.clock_s,
            last_time=frame.time,
            plane_to_world=newest.plane_to_world,
            levels=(newest.cells[0] * STEPS_PER_GREY + 0.5).astype(np.int16),
            blocks_db=newest.blocks_db,
            pose_offset=pose_offset,
            alignment=replace(alignment, departure=max(alignment.departure, departure)),
        )
        self.history.append(registered)
        while self.history[0].clock_s < newest.clock_s - CONFIG.history_s:
            self.history.popleft()
        return registered

    def wash_in(self, least_db: float) -> WashIn | None:
        """Return the wash-in of at least `least_db` that is under way in the history, if there is one."""
        history = self.history
        if not history or (history[-1].blocks_db - history[len(history) // 8].blocks_db).max() < least_db:
            return None  # Most bins end here, which saves the full test.
        times_s = np.array([each.clock_s for each in history])
        return find_wash_in(times_s, np.array([each.blocks_db for each in history]), least_db)

    def start_bolus(self) -> Floats | None:
        """Compare all later bins with the plane as it lies now.

        Returns the B-mode panel's mean luma as float32 (rows, columns), or None if there is no such panel.
        """
        newest, slide = self.history[-1], np.eye(4)
        slide[:2, 3] = newest.pose_offset[::-1] * self._step_mm
        self._world_to_plane = np.linalg.inv(newest.plane_to_world @ slide)
        self._registration.start_bolus()
        if not self._bmodes:
            return None
        cells, offsets = (np.array(each) for each in zip(*self._bmodes, strict=True))
        return known_mean(shifted(cells, offsets), 0).astype(np.float32)


def follow_plane(
    plane: ImagingPlane | None, newest: TimeBin, layout: PanelLayout, fans: list[FanMask]
) -> ImagingPlane:
    """Register a bin in `plane` and return that plane, or return a new one if the bin shows another."""
    if plane is None or plane.layout is not layout or not plane.register(newest):
        plane = ImagingPlane(layout, fans, newest)
        plane.register(newest)
    return plane
