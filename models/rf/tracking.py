"""Follows the speckle from frame to frame, and says when it cannot.

There is one test of a hold: how much of the echo is left unexplained once the probe's motion is undone. It
is put to the frame before, which shows a needle or a sudden change of plane, and to a key frame from the
hold's start, which shows a slow one.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage

from sonograde.models.arrays import Array, Floats
from sonograde.models.rf.baseband import Demodulator, Echo
from sonograde.models.rf.config import CONFIG
from sonograde.models.rf.motion import CellGrid, CellMotion, StepEstimator
from sonograde.models.rf.registration import TERMS, Registration, SpeckleMatch

Interruption = Literal["speckle_lost", "jolt", "needle", "plane_left"]

_GAIN_BANDS = 4
"""The number of bands of depth in which the echo's level is recorded, since gain can change by depth."""


@dataclass(frozen=True, eq=False)
class TrackedFrame:
    """What following the speckle made of one frame."""

    record: Floats
    """What a window keeps of the frame. `split_records` gives the parts."""
    interruption: Interruption | None = None
    frames_kept: int = 0
    """After an interruption, how many frames before this one still show the same tissue."""


@dataclass(frozen=True, eq=False)
class _KeyFrame:
    number: int
    time_s: float
    speckle: Floats
    position_mm: Floats


class RecordParts(NamedTuple):
    """Views of the parts of one frame's record, or of many. All are float32.

    Displacement, brightening and position are sums of the steps so far. Such sums are smooth in time, so
    records can be interpolated, which frames under a moving probe cannot.
    """

    displacement_mm: Floats
    incoherence: Floats
    """(..., cells) each, as in `CellMotion`."""
    lattice_sums_mm: Floats
    lattice_incoherence: Floats
    """(..., 2, lattice) of displacement and brightening, and (..., lattice). Every window reads all of the
    lattice's cells, so they are also kept side by side."""
    position_mm: Floats
    """(..., 2, 7): the probe's motion, as in `SpeckleMatch`."""
    levels_db: Floats
    """(..., 4): the echo's level in bands of depth."""


def _part_shapes(grid: CellGrid) -> tuple[tuple[int, ...], ...]:
    cells, lattice = math.prod(grid.shape), len(grid.lattice)
    return (cells,), (cells,), (2, lattice), (lattice,), (2, TERMS), (_GAIN_BANDS,)


def record_size(grid: CellGrid) -> int:
    """Return how many float32 numbers a frame's record holds."""
    return sum(map(math.prod, _part_shapes(grid)))


def split_records(records: Floats, grid: CellGrid) -> RecordParts:
    """Return the parts of records that are (..., record_size or more)."""
    parts, stop = [], 0
    for shape in _part_shapes(grid):
        start, stop = stop, stop + math.prod(shape)
        parts.append(records[..., start:stop].reshape(records.shape[:-1] + shape))
    return RecordParts(*parts)


class SpeckleTracker:
    """Follows the speckle through the frames of one demodulator, which it takes in order."""

    def __init__(self, demodulator: Demodulator) -> None:
        self.grid, self._demodulate = CellGrid(demodulator), demodulator
        self._registration = Registration(demodulator)
        self._steps = StepEstimator(self.grid, self._registration)
        self._keys: deque[_KeyFrame] = deque(maxlen=CONFIG.features.key_frames)
        self._last: Echo | None = None
        self._number, self._time_s = 0, 0.0
        self._record = np.zeros(record_size(self.grid), np.float32)
        self._position_mm = np.zeros((2, TERMS))
        self._usual_correlation = 0.0
        self._usual_unexplained: Floats | None = None
        self.decorrelation = 0.0
        """The share of the usual correlation that the newest frame has lost with the oldest key frame."""

    @property
    def carrier(self) -> float:
        """The carrier of the newest frame, in cycles per mm."""
        return self._last.carrier if self._last else 0.0

    def forget(self) -> None:
        """Make the next frame start a hold."""
        self._last = None

    def follow(self, frame: Array, time_s: float) -> TrackedFrame:
        """Compare an arranged (lines, numbers) frame with the last one and with the key frames."""
        before, interval_s = self._last, time_s - self._time_s
        self._number, self._time_s = self._number + 1, time_s
        if before is None:
            return self._start(frame, None)
        self._last = echo = self._demodulate(frame, before.carrier)
        match = self._registration.match(before.speckle, echo.speckle)
        if match.correlation < max(
            CONFIG.hold.min_correlation, match.chance, CONFIG.hold.min_step_share * self._usual_correlation
        ):
            return self._start(frame, "speckle_lost")
        step = self._steps.measure(before, echo, match)
        if self._shows_needle(step):
            return self._start(frame, "needle")
        if abs(match.motion_mm[0, 0]) > CONFIG.hold.jolt_mm + CONFIG.hold.hand_speed_mm_s * interval_s:
            return self._start(frame, "jolt")

        self._update_averages(match, step)
        self._position_mm = self._position_mm + match.motion_mm
        oldest = self._keys[0]
        while self._keys and not self._resembles(self._keys[0], echo):
            self._keys.popleft()
        if not self._keys:
            return self._start(frame, "plane_left")
        self._update_record(echo, step)
        kept, key_lost = self._number - self._keys[0].number, self._keys[0] is not oldest
        if time_s - self._keys[-1].time_s >= CONFIG.features.key_interval_s:
            self._keys.append(_KeyFrame(self._number, time_s, echo.speckle, self._position_mm))
        return TrackedFrame(self._record, "plane_left" if key_lost else None, kept)

    def _start(self, frame: Array, interruption: Interruption | None) -> TrackedFrame:
        self._last = echo = self._demodulate(frame)
        self._keys.clear()
        self._keys.append(_KeyFrame(self._number, self._time_s, echo.speckle, self._position_mm))
        self._usual_correlation, self._usual_unexplained, self.decorrelation = 0.0, None, 0.0
        self._update_record(echo, None)
        return TrackedFrame(self._record, interruption)

    def _shows_needle(self, step: CellMotion) -> bool:
        if self._usual_unexplained is None:
            return False
        excess = step.unexplained / (self._usual_unexplained + CONFIG.hold.needle_floor)
        # A faster hand or a lost frame leaves more unexplained in much of the image, and that is no needle.
        ranked = np.sort(excess[excess > 0])
        widespread = ranked[int(len(ranked) * (1 - CONFIG.hold.max_needle_share)) :][:1].max(initial=1)
        changed = excess > CONFIG.hold.needle_factor * widespread
        least_blocks = CONFIG.hold.needle_mm2 / self._steps.block_mm2
        if np.count_nonzero(changed) < least_blocks:
            return False
        # At the edges of the image or of its fan, tissue that was out of view comes in.
        changed &= ndimage.binary_erosion(excess > 0, np.ones((3, 3)))
        regions, _ = ndimage.label(changed, np.ones((3, 3)))
        return bool(np.bincount(regions[changed]).max(initial=0) >= least_blocks)

    def _update_averages(self, match: SpeckleMatch, step: CellMotion) -> None:
        if self._usual_unexplained is None:
            self._usual_correlation, self._usual_unexplained = match.correlation, step.unexplained
        rate = max(CONFIG.hold.averaging_rate, 1 / (self._number - self._keys[0].number))
        self._usual_correlation += rate * (match.correlation - self._usual_correlation)
        self._usual_unexplained = self._usual_unexplained + rate * (
            step.unexplained - self._usual_unexplained
        )

    def _resembles(self, key: _KeyFrame, echo: Echo) -> bool:
        """Return whether an echo shows a key frame's tissue. A close match also corrects the position."""
        match = self._registration.match(key.speckle, echo.speckle, self._position_mm - key.position_mm)
        share = match.correlation / self._usual_correlation
        if (
            share < CONFIG.hold.min_key_share
            or match.correlation < match.chance
            or np.hypot(*match.motion_mm[:, 0]) > CONFIG.hold.max_travel_mm
        ):
            return False
        self.decorrelation = max(1 - share, 0)
        if share > CONFIG.features.trusted_key_share:
            self._position_mm = key.position_mm + match.motion_mm
        return True

    def _update_record(self, echo: Echo, step: CellMotion | None) -> None:
        self._record = self._record.copy()
        record, lattice = split_records(self._record, self.grid), self.grid.lattice
        if step:
            record.displacement_mm[:] += step.displacement_mm
            record.incoherence[:] = step.incoherence
            displacement_mm, brightening_mm = record.lattice_sums_mm
            displacement_mm += step.displacement_mm[lattice]
            brightening_mm += step.brightening_mm
            record.lattice_incoherence[:] = step.incoherence[lattice]
        record.position_mm[:] = self._position_mm
        amplitude = abs(echo.baseband[:: 1 + len(echo.baseband) // 16]).sum(axis=0)
        bands = amplitude[: len(amplitude) // _GAIN_BANDS * _GAIN_BANDS].reshape(_GAIN_BANDS, -1)
        record.levels_db[:] = 20 * np.log10(bands.sum(axis=1) + 1e-30)
