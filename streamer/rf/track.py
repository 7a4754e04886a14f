"""What the tissue has done during a hold, frame by frame, and whether that was holding still."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sonograde.models.arrays import Array
from sonograde.models.rf import steadiness
from sonograde.models.rf.motion import Blocks, Change, resemblance
from sonograde.models.rf.spectra import Drift
from sonograde.streamer.stream import Condition

MAX_DRIFT_MM = 0.2
"""More than this restarts any hold. A model may accept less."""
BEAT_S = 1.25
"""Holds a whole heartbeat, down to 48 a minute."""

_RADIANS_A_MM = 4 * np.pi * 10 / 1.54
"""I/Q phase at 10 MHz. Prostate probes work below that, so phase is not taken for more motion than it is."""
_JUMP_MM, _SPEED_MM_S, _LARGEST_STEP_MM, _LARGEST_PULSE_MM = 0.01, 0.06, 0.045, 0.08
_GAIN_STEP_DB, _GAIN_SPEED_DB_S, _LARGEST_GAIN_STEP_DB, _GAIN_RANGE_DB = 0.45, 0.5, 3.0, 1.5
_SPARE_ROWS = 32

MOVED = Condition("moving", "The probe moved. Hold it still.")
_NEEDLE = Condition("moving", "Something moved in the image, such as the needle. Hold still.")
_GAIN = Condition("filling", "The gain changed, so the hold starts again. Hold still.")


class Disturbance(NamedTuple):
    serial: int
    """Of the first frame after it."""
    condition: Condition


class Track:
    """Row i describes the step to frame `first_serial + 1 + i`."""

    def __init__(self, blocks: Blocks, lines: int, sample_mm: float) -> None:
        self._blocks, self._sample_mm = blocks, sample_mm
        self._first_serial = 0
        self._rows = [
            _Rows(blocks.parts * blocks.sectors),
            _Rows(blocks.bands),
            _Rows(2 * blocks.lines * blocks.depths, dtype=np.uint8),
            _Rows(),
            _Rows(),
        ]
        """Motion (each sector's shift and then, for I/Q, its phase), gain, likeness, coherence, carrier."""
        self._spans = np.empty(0)
        self._trust = np.repeat([1.0] if blocks.parts == 1 else [0.5, 1.0], blocks.sectors)
        """From one frame to the next, I/Q's shift is much noisier than its phase."""
        tracked = blocks.first_line + blocks.line_step * np.arange(blocks.lines)
        sector = np.arange(blocks.lines) * blocks.sectors // blocks.lines
        centres = np.bincount(sector, tracked) / np.bincount(sector)
        self._to_lines = np.array(
            [np.interp(np.arange(lines), centres, row) for row in np.eye(blocks.sectors)]
        ).T

    def __len__(self) -> int:
        return len(self._spans)

    def add(self, serial: int, change: Change, first_serial: int, gaps: Mapping[int, int]) -> None:
        """Add the step to frame `serial`, and forget those up to frame `first_serial`."""
        rows = min(serial - first_serial, len(self) + 1)
        motion = change.shift * self._sample_mm
        if self._blocks.parts == 2:
            motion = np.append(motion, change.turn / _RADIANS_A_MM)
        measures: list[Array | float] = [
            motion,
            change.gain_db,
            change.likeness,
            change.coherence,
            change.carrier,
        ]
        self._motion_mm, self._gain_db, self._likeness, self._coherence, self._carriers = (
            history.add(measure, rows) for history, measure in zip(self._rows, measures, strict=True)
        )
        self._first_serial, self._spans = serial - rows, np.ones(rows)
        for after, lost in gaps.items():
            if after > self._first_serial:
                self._spans[after - self._first_serial - 1] += lost

    def disturbance(self, beat: int, period_s: float) -> Disturbance | None:
        """The latest event that the hold must not include. `beat` is in frames."""
        if not len(self):
            return None
        motion, gain, spans = self._motion_mm, self._gain_db, self._spans
        moved = max(
            steadiness.find_step(
                motion * self._trust, spans, beat, period_s, _JUMP_MM, _SPEED_MM_S, _LARGEST_STEP_MM
            ),
            steadiness.find_decorrelation(self._coherence, spans, beat),
            steadiness.find_unforeseen(motion, spans, self._blocks.sectors, _JUMP_MM),
        )
        gained = steadiness.find_step(
            gain, spans, beat, period_s, _GAIN_STEP_DB, _GAIN_SPEED_DB_S, _LARGEST_GAIN_STEP_DB
        )
        local = steadiness.find_local_change(self._likeness, spans, beat)
        row = max(moved, gained, local)
        if row < 0:
            # These come last: a sudden change widens them too, and costs only the frames before it.
            if self.excursion_mm(beat) > MAX_DRIFT_MM:
                return Disturbance(self._first_serial + len(self), MOVED)
            if steadiness.excursion(gain, beat, np.inf) > _GAIN_RANGE_DB:
                return Disturbance(self._first_serial + len(self), _GAIN)
            return None
        return Disturbance(
            self._first_serial + 1 + row, MOVED if row == moved else _NEEDLE if row == local else _GAIN
        )

    def excursion_mm(self, beat: int) -> float:
        """How far the tissue has ranged, pulse aside."""
        return steadiness.excursion(self._motion_mm, beat, _LARGEST_PULSE_MM)

    def drift(self, beat: int, periods_a_frame: float) -> tuple[Drift, float]:
        """The steady motion of each line for each ring frame, and how far the tissue has gone, in mm."""
        sectors, carrier = self._blocks.sectors, self._carrier()
        slopes = steadiness.trend(self._motion_mm, self._spans).reshape(-1, sectors)
        rates = np.zeros((sectors, 2))
        rates[:, 0] = slopes[0] / self._sample_mm
        if self._blocks.parts == 2:
            # Shifting I/Q whose band is off centre already turns it by this much.
            rates[:, 1] = slopes[1] * _RADIANS_A_MM + carrier * rates[:, 0]
        speeds = sorted(abs(slopes).max(axis=0).tolist())
        distance_mm = max(speeds[3 * sectors // 4] * float(self._spans.sum()), self.excursion_mm(beat))
        return Drift(self._to_lines @ (rates * periods_a_frame), abs(carrier)), distance_mm

    def resemblance(self, old: Array, old_serial: int, newest: Array) -> float:
        """Near 1 if the newest frame shows the same speckle as an older one, axial motion aside."""
        since = self._motion_mm[max(old_serial - self._first_serial, 0) :, : self._blocks.sectors]
        shift = since.sum(axis=0) / self._sample_mm
        return resemblance(old, newest, self._blocks, shift, self._carrier(), self._likeness[-1])

    def _carrier(self) -> float:
        return float(self._carriers.sum()) / len(self)


class _Rows:
    """A history that grows at its end, and is seldom copied."""

    def __init__(self, *shape: int, dtype: type = float) -> None:
        self._room: Array = np.empty((0, *shape), dtype)
        self._stop = 0

    def add(self, row: Array | float, rows: int) -> Array:
        """Returns the last `rows`, this one included."""
        if self._stop == len(self._room):
            kept = self._room[self._stop - max(rows - 1, 0) :]
            self._room = np.empty((len(kept) + _SPARE_ROWS, *kept.shape[1:]), kept.dtype)
            self._room[: len(kept)], self._stop = kept, len(kept)
        self._room[self._stop] = row
        self._stop += 1
        return self._room[self._stop - rows : self._stop]
