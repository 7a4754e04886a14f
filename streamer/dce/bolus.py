"""One bolus in one plane: collects its bins, and has them analysed once they are enough.

Bins are only ever appended, so a snapshot stays true however late its maps are made. The analysis takes
some tenths of a second, and so runs on a thread of its own, beside the RF grades. It is begun and taken up at
moments that depend on the events alone, so a recording replays exactly.
"""

import math
import mmap
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.dce.analysis import LEFT_PLANE, ZOOMED, Analysis, Unexplained, analyse
from sonograde.models.dce.arrival import Timing, find_timing
from sonograde.models.dce.cine import Cine
from sonograde.models.dce.grey_scale import ScreenCounts
from sonograde.models.dce.parameters import AFTER_PEAK_S, BIN_S, WINDOW_S
from sonograde.models.dce.registration import Sighting, in_plane
from sonograde.models.kernels.parallel import give_way
from sonograde.streamer.dce.view import SeenBin, View
from sonograde.streamer.stream import PLANE_TOLERANCE_MM

_LEAST_AFTER_ARRIVAL_S = 90.0
"""However late the contrast comes, it is followed for this long."""
_ANALYSIS_S = 2.0
"""Of the stream's time, between beginning the analysis and waiting for it."""


@dataclass(frozen=True, eq=False)
class Passing:
    """A cine that has not been analysed, and gives provisional parameters."""

    cine: Cine
    timing: Timing


@dataclass(frozen=True, kw_only=True, eq=False)
class Snapshot:
    number: int
    evidence: Passing | Analysis | Unexplained
    shape: tuple[int, ...]
    cell_to_world: Floats
    time: float
    clock_to_time_s: float
    """The scanner's clock less the stream's."""
    progress: float
    final: bool
    passed: bool
    """The first pass is over."""


class Bolus:
    def __init__(self, number: int, view: View, arrival_s: float, start_s: float) -> None:
        self.number, self.view, self.arrival_s, self._start_s = number, view, arrival_s, start_s
        self.end_s = max(start_s + WINDOW_S, arrival_s + _LEAST_AFTER_ARRIVAL_S)
        self.snapshot: Snapshot | None = None
        self._bmode = view.hold()
        self._first, self.newest = view.history[0], view.history[-1]
        # Room for a contrast that comes at the very end of a false start's two minutes.
        self._latest_s = self.end_s + _LEAST_AFTER_ARRIVAL_S
        slots = math.ceil((self._latest_s - self._first.clock_s) / BIN_S) + 2
        # numpy would ask for huge pages, and the first touch of each holds a frame up for milliseconds.
        pages = mmap.mmap(-1, 2 * slots * math.prod(view.layout.shape), access=mmap.ACCESS_COPY)
        self._levels = np.frombuffer(pages, np.int16).reshape(slots, *view.layout.shape)
        self._blocks_db = np.zeros((slots, len(self._first.blocks_db)), np.float32)
        self._times_s = self._first.clock_s + BIN_S * np.arange(slots)
        self._poses, self._by_pose = np.zeros((slots, 4, 4)), np.zeros((slots, 2))
        self._departures = np.full(slots, np.nan)
        """NaN for a bin that has no frames, and 1 for one that showed another plane."""
        self._sightings: dict[int, Sighting] = {}
        self._count = 0
        self._passing: Passing | None = None
        self._analysing: tuple[Passing, Future[Analysis | Unexplained]] | None = None
        self._due_s = math.inf
        """When the analysis is taken up. Finite once the cine has all the bins that it needs."""
        self._outcome: Analysis | Unexplained | None = None
        self._peak_s = math.inf
        self._cell_to_world, self._drift = (
            self.newest.plane_to_world @ view.layout.cell_to_plane,
            self.newest.sighting.drift,
        )
        for each in view.history:
            self._store(replace(each, sighting=replace(each.sighting, departure=0.0)))

    @property
    def has_enough(self) -> bool:
        """Later bins could change no parameter."""
        return math.isfinite(self._due_s)

    @property
    def first_pass_is_over(self) -> bool:
        return self.has_enough or self.newest.last_s >= self._peak_s + AFTER_PEAK_S

    @property
    def slid(self) -> bool:
        """The tissue no longer lies on the picture where the maps do."""
        moved_mm = (self.newest.sighting.drift - self._drift) * self.view.layout.step_mm
        return math.hypot(*moved_mm) > PLANE_TOLERANCE_MM

    def progress(self, clock_s: float) -> float:
        return min(max((clock_s - self._start_s) / (self.end_s - self._start_s), 0.0), 1.0)

    def add(self, newest: SeenBin) -> None:
        self.newest = newest
        if self._is_collecting(newest.number):
            self._store(newest)

    def miss(self, number: int) -> None:
        """The bin of this number showed another plane."""
        if self._is_collecting(number):
            self._departures[number - self._first.number] = 1.0
            self._passing = None if self._count == number - self._first.number else self._passing

    def refresh(self) -> None:
        """Take a provisional snapshot, and begin or take up the analysis if its time has come."""
        now_s = self.newest.last_s
        if not self.has_enough and now_s >= self._current().timing.closes_s:
            self.begin_analysis()
            self._due_s = now_s + _ANALYSIS_S
        if now_s >= self._due_s:
            self._take_up_analysis()
        if self.snapshot is None or self.snapshot.time != self.newest.last_time:
            self._take_snapshot(final=False)

    def begin_analysis(self) -> None:
        """Of the bins so far. If more come before it is needed, it is done again."""
        if self._outcome is None and (self._analysing is None or self._analysing[0] is not self._current()):
            passing, thread = self._current(), ThreadPoolExecutor(1, "contrast", give_way)
            self._analysing = passing, thread.submit(analyse, passing.cine, passing.timing)
            thread.shutdown(wait=False)

    def finish(self) -> None:
        self._take_up_analysis()
        left = (self._departures[self._count :] == 1).any()
        if isinstance(self._outcome, Unexplained) and left and not self.first_pass_is_over:
            self._outcome = ZOOMED if self.view.zoomed else LEFT_PLANE
        self._take_snapshot(final=True)

    def _is_collecting(self, number: int) -> bool:
        collecting = self._outcome is None and not self.has_enough
        return collecting and self._count <= number - self._first.number < len(self._levels)

    def _store(self, newest: SeenBin) -> None:
        slot = newest.number - self._first.number
        self._levels[slot], self._blocks_db[slot], self._times_s[slot] = (
            newest.levels,
            newest.blocks_db,
            newest.clock_s,
        )
        self._poses[slot], self._by_pose[slot] = newest.plane_to_world, newest.by_pose
        self._departures[slot], self._sightings[slot] = min(newest.sighting.departure, 0.99), newest.sighting
        self._count, self._passing = slot + 1, None

    def _current(self) -> Passing:
        """The cine so far. It also settles the bolus's end and the place of its maps."""
        if self._passing:
            return self._passing
        present, layout = in_plane(self._departures)[: self._count], self.view.layout
        slots = np.flatnonzero(present)
        count = slots[-1] + 1
        cine = Cine(
            times_s=self._times_s[:count].copy(),
            present=present[:count],
            levels=self._levels[:count],
            sightings=tuple(self._sightings[slot] for slot in slots.tolist()),
            by_pose=self._by_pose[slots],
            fan=self.view.fans[0].cells,
            bmode=self._bmode,
            grey_scale=self.view.counts.grey_scale(),
            step_mm=layout.step_mm,
            db_per_grey=layout.db_per_grey,
        )
        timing = find_timing(self._times_s[slots], self._blocks_db[slots])
        self.end_s = min(max(self.end_s, timing.arrival_s + _LEAST_AFTER_ARRIVAL_S), self._latest_s)
        self._peak_s = timing.peak_s if math.isfinite(timing.closes_s) else math.inf
        placing = slots[timing.placing(self._times_s[slots])]
        self._cell_to_world = self._poses[placing].mean(axis=0) @ layout.cell_to_plane
        self._drift = np.mean([self._sightings[slot].drift for slot in placing.tolist()], axis=0)
        self._passing = Passing(cine, timing)
        return self._passing

    def _take_up_analysis(self) -> None:
        self.begin_analysis()
        if self._analysing:
            self._outcome = self._analysing[1].result()
            self._analysing = self._passing = None
            self._levels = np.empty((0, 0, 0), np.int16)  # which frees the cine's memory
            self.view.counts = ScreenCounts()

    def _take_snapshot(self, final: bool) -> None:
        evidence = self._outcome or self._current()
        self.snapshot = Snapshot(
            number=self.number,
            evidence=evidence,
            shape=self.view.layout.shape,
            cell_to_world=self._cell_to_world,
            time=self.newest.last_time,
            clock_to_time_s=self.newest.last_time - self.newest.last_s,
            progress=1.0 if final else self.progress(self.newest.last_s),
            final=final,
            passed=self.first_pass_is_over,
        )
