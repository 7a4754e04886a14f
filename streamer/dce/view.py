"""One plane through the tissue: whether a bin still shows it, where its tissue lies, and its last seconds."""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.arrival import WashIn, find_wash_in
from sonograde.models.dce.cine import STEPS_PER_GREY
from sonograde.models.dce.grey_scale import ScreenCounts
from sonograde.models.dce.grid import only, shifted
from sonograde.models.dce.registration import PlaneRegistration, Sighting
from sonograde.streamer.dce.bins import Bin
from sonograde.streamer.dce.fan import Fan
from sonograde.streamer.dce.panel import Layout
from sonograde.streamer.stream import PLANE_TOLERANCE_MM
from sonograde.streamer.transforms import grid_to_plane

HISTORY_S = 20.05
"""Held before a wash-in is noticed, so that its baseline is kept."""
_FURTHEST_MM = 10.0
"""A slide within the plane is undone up to this."""
_BMODE_BINS = 15
"""So many of the last bins before a bolus give its B-mode level."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SeenBin:
    """A bin that showed the plane."""

    number: int
    clock_s: float
    last_s: float
    last_time: float
    plane_to_world: Floats
    levels: Array
    blocks_db: Floats
    """These two are of the contrast panel, as a `Cine` holds them."""
    by_pose: Floats
    sighting: Sighting


class View:
    def __init__(self, layout: Layout, fans: list[Fan], first: Bin) -> None:
        self.layout, self.fans = layout, fans
        self.history: deque[SeenBin] = deque()
        self.counts = ScreenCounts()
        self.zoomed = False
        """The newest bin showed the plane at another scale."""
        self._tracker = PlaneRegistration(steady=len(fans) > 1)
        self._bmodes: deque[tuple[Floats, Floats]] = deque(maxlen=_BMODE_BINS)
        self._world_to_plane = np.linalg.inv(first.plane_to_world)
        rows, columns = layout.shape
        corners = np.array([[0, columns, 0, columns], [0, 0, rows, rows], [0, 0, 0, 0], [1, 1, 1, 1]])
        self._corners_mm = layout.cell_to_plane @ corners
        self._step_mm = layout.cell_to_plane.diagonal()[:2]

    @property
    def shows_anatomy(self) -> bool:
        """A B-mode panel has kept one pattern, which noise does not."""
        return len(self.fans) > 1 and self._tracker.has_pattern

    def movement(self, plane_to_world: Floats) -> tuple[Floats, float]:
        """The offset in cells that a pose explains, and its departure from the plane, which is lost at 1."""
        moves = (self._world_to_plane @ plane_to_world @ self._corners_mm - self._corners_mm)[:3]
        slide = moves[:2].sum(axis=1) / 4
        moves[:2] -= slide[:, None]
        departure = math.sqrt((moves**2).sum(axis=0).max()) / PLANE_TOLERANCE_MM
        too_far = slide @ slide > _FURTHEST_MM**2
        return np.round(-slide / self._step_mm, 6)[::-1], math.inf if too_far else departure

    def take(self, newest: Bin) -> SeenBin | None:
        """None if the bin shows another plane."""
        by_pose, departure = self.movement(newest.plane_to_world)
        if departure > 1:
            return None
        for fan, picture in zip(self.fans, newest.pictures, strict=True):
            fan.update(picture)
        tissue = [only(cells, fan.cells) for cells, fan in zip(newest.cells, self.fans, strict=True)]
        sighting = self._tracker.follow(tissue[-1], by_pose)
        self.zoomed = sighting.lost == "zoom"
        if sighting.lost or np.hypot(*sighting.drift * self.layout.step_mm) > _FURTHEST_MM:
            return None
        if len(tissue) > 1:
            self._bmodes.append((tissue[1], sighting.offset))
        self.counts.add(self.layout.sampled(newest.contrast), tissue[0][::2, ::2].copy())
        seen = SeenBin(
            number=newest.number,
            clock_s=newest.clock_s,
            last_s=newest.last_s,
            last_time=newest.last_time,
            plane_to_world=newest.plane_to_world,
            levels=(newest.cells[0] * STEPS_PER_GREY + 0.5).astype(np.int16),
            blocks_db=newest.blocks_db,
            by_pose=by_pose,
            sighting=replace(sighting, departure=max(sighting.departure, departure)),
        )
        self.history.append(seen)
        while self.history[0].clock_s < newest.clock_s - HISTORY_S:
            self.history.popleft()
        return seen

    def wash_in(self, least_db: float) -> WashIn | None:
        history = self.history
        if not history or (history[-1].blocks_db - history[len(history) // 8].blocks_db).max() < least_db:
            return None  # which saves a closer look at most bins
        times_s, blocks_db = (
            np.array([each.clock_s for each in history]),
            np.array([each.blocks_db for each in history]),
        )
        return find_wash_in(times_s, blocks_db, least_db)

    def hold(self) -> Floats | None:
        """A bolus has begun, and the plane is judged against how it lies now. Returns its B-mode, if any."""
        newest = self.history[-1]
        down_mm, across_mm = newest.by_pose * self._step_mm[::-1]
        self._world_to_plane = np.linalg.inv(
            newest.plane_to_world @ grid_to_plane((across_mm, down_mm), (1, 1))
        )
        self._tracker.hold()
        if not self._bmodes:
            return None
        aligned = np.array([shifted(cells, *offset) for cells, offset in self._bmodes])
        counts = np.isfinite(aligned).sum(axis=0)
        return only((np.nansum(aligned, axis=0) / np.maximum(counts, 1)).astype(np.float32), counts > 0)
