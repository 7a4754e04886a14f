"""Collects the bins of one bolus into a cine, and decides when they are enough.

Bins are only ever appended, so a cine that was handed out stays valid while later bins arrive.
"""

import math
import mmap
from dataclasses import dataclass, replace

import numpy as np

from sonograde.models.dce.analysis import LEFT_PLANE, ZOOMED, BolusAnalysis, RejectedBolus
from sonograde.models.dce.arrival import BolusTiming, find_timing
from sonograde.models.dce.cine import Cine
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.frames import TimeBin
from sonograde.models.dce.grey_scale import LumaHistogram
from sonograde.models.dce.imaging_plane import ImagingPlane, RegisteredBin
from sonograde.models.dce.registration import BinAlignment, in_plane

NO_BASELINE = "The contrast came before a baseline was seen. Hold the plane from before the injection."


@dataclass(frozen=True, eq=False)
class TimedCine:
    """A cine with its timing, which is all that `analyse` and `preview` need."""

    cine: Cine
    timing: BolusTiming


class BolusCollector:
    """Holds a plane's history and its later bins, from when a wash-in is detected at `arrival_s`.

    The bolus's window counts from `start_s`, which is the injection if that is known.
    """

    def __init__(self, plane: ImagingPlane, arrival_s: float, start_s: float) -> None:
        self.plane, self._start_s = plane, start_s
        self.end_s = max(start_s + CONFIG.window_s, arrival_s + CONFIG.min_after_arrival_s)
        """When the bolus's window ends. It moves later if the arrival turns out to have been later."""
        self.has_enough = False
        """Whether later bins could change no parameter, and so are no longer stored."""
        self._bmode = plane.start_bolus()
        self._first, self.newest = plane.history[0], plane.history[-1]
        # The wash-in may have been a false one, with the real contrast coming at the very end of its window.
        self._latest_end_s = self.end_s + CONFIG.min_after_arrival_s
        slots = math.ceil((self._latest_end_s - self._first.clock_s) / CONFIG.bin_s) + 2
        # numpy would ask for huge pages, and the first touch of each holds a frame up for milliseconds.
        pages = mmap.mmap(-1, 2 * slots * math.prod(plane.layout.shape), access=mmap.ACCESS_COPY)
        self._levels = np.frombuffer(pages, np.int16).reshape(slots, *plane.layout.shape)
        self._blocks_db = np.zeros((slots, len(self._first.blocks_db)), np.float32)
        self._times_s = self._first.clock_s + CONFIG.bin_s * np.arange(slots)
        self._poses, self._pose_offsets = np.zeros((slots, 4, 4)), np.zeros((slots, 2))
        self._departures = np.full(slots, np.nan)
        """Each bin's departure from the plane: NaN if it has no frames, and 1 if it showed another plane."""
        self._alignments: dict[int, BinAlignment] = {}
        self._count = 0
        self._cached: TimedCine | None = None
        self._peak_s = math.inf
        self.cell_to_world = self.newest.plane_to_world @ plane.layout.cell_to_plane
        """(4, 4) from a cell's (column, row, 0, 1) in the maps to the world, in mm."""
        self._map_drift = self.newest.alignment.drift
        for each in plane.history:
            self._store(replace(each, alignment=replace(each.alignment, departure=0.0)))

    @property
    def first_pass_is_over(self) -> bool:
        """Whether the plane has been seen for as long after its peak as any fit lasts."""
        return self.has_enough or self.newest.last_s >= self._peak_s + CONFIG.after_peak_s

    @property
    def has_slid(self) -> bool:
        """Whether the tissue no longer lies on the picture where the maps do."""
        down, across = (self.newest.alignment.drift - self._map_drift).tolist()
        down_mm, across_mm = self.plane.layout.step_mm
        return math.hypot(down * down_mm, across * across_mm) > CONFIG.plane_tolerance_mm

    def progress(self, clock_s: float) -> float:
        """Return the share of the window, from 0 to 1, that has passed at this time."""
        return min(max((clock_s - self._start_s) / (self.end_s - self._start_s), 0.0), 1.0)

    def add(self, newest: TimeBin) -> bool:
        """Register the next bin, and store it if more are needed. Returns whether it showed the plane."""
        registered, slot = self.plane.register(newest), newest.number - self._first.number
        collecting = not self.has_enough and self._count <= slot < len(self._levels)
        if registered:
            self.newest = registered
            if collecting:
                self._store(registered)
        elif collecting:
            self._departures[slot] = 1.0
            if slot == self._count:  # The bins that led up to this loss now drop out of the cine.
                self._cached = None
        return registered is not None

    def stop_if_enough(self) -> bool:
        """Stop collecting once nearly every cell's windows have closed. Returns whether this call did so."""
        if self.has_enough or self.newest.last_s < self.timed_cine().timing.closes_s:
            return False
        self.has_enough = True
        return True

    def timed_cine(self) -> TimedCine:
        """Return the cine so far, as one object until it changes. Updates `end_s` and the maps' place."""
        if self._cached:
            return self._cached
        present, layout = in_plane(self._departures)[: self._count], self.plane.layout
        slots = np.flatnonzero(present)
        count = slots[-1] + 1
        cine = Cine(
            times_s=self._times_s[:count].copy(),
            present=present[:count],
            levels=self._levels[:count],
            alignments=tuple(self._alignments[slot] for slot in slots.tolist()),
            pose_offsets=self._pose_offsets[slots],
            fan=self.plane.fans[0].cells,
            bmode=self._bmode,
            grey_scale=self.plane.histogram.grey_scale(),
            step_mm=layout.step_mm,
            db_per_grey=layout.db_per_grey,
        )
        timing = find_timing(self._times_s[slots], self._blocks_db[slots])
        self.end_s = min(max(self.end_s, timing.arrival_s + CONFIG.min_after_arrival_s), self._latest_end_s)
        self._peak_s = timing.peak_s if math.isfinite(timing.closes_s) else math.inf
        placing = slots[timing.placing(self._times_s[slots])]
        self.cell_to_world = self._poses[placing].mean(axis=0) @ layout.cell_to_plane
        self._map_drift = np.mean([self._alignments[slot].drift for slot in placing.tolist()], axis=0)
        self._cached = TimedCine(cine, timing)
        return self._cached

    def with_cause(self, outcome: BolusAnalysis | RejectedBolus) -> BolusAnalysis | RejectedBolus:
        """Return the outcome, with a lost plane or a zoom as its reason if that cut the bolus short."""
        left = (self._departures[self._count :] == 1).any()
        if isinstance(outcome, RejectedBolus) and left and not self.first_pass_is_over:
            return ZOOMED if self.plane.zoomed else LEFT_PLANE
        return outcome

    def release(self) -> None:
        """Free the cine's memory once it has been analysed. Later bins are registered and not stored."""
        self._cached, self._levels = None, np.empty((0, 0, 0), np.int16)
        self.plane.histogram = LumaHistogram()

    def _store(self, newest: RegisteredBin) -> None:
        slot = newest.number - self._first.number
        self._levels[slot], self._blocks_db[slot] = newest.levels, newest.blocks_db
        self._times_s[slot], self._poses[slot] = newest.clock_s, newest.plane_to_world
        self._pose_offsets[slot], self._alignments[slot] = newest.pose_offset, newest.alignment
        self._departures[slot] = min(newest.alignment.departure, 0.99)
        self._count, self._cached = slot + 1, None


def next_refresh_s(due_s: float, now_s: float) -> float:
    """Return when a bolus is next examined, after it was due at `due_s` and was examined at `now_s`."""
    return max(due_s, now_s - CONFIG.refresh_s / 2) + CONFIG.refresh_s
