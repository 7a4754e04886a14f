"""Frames averaged into bins of 0.2 s, by their real times."""

import math
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.dce.grid import block_means
from sonograde.models.dce.parameters import BIN_S
from sonograde.streamer.stream import PlacedFrame


@dataclass(frozen=True, kw_only=True, eq=False)
class Bin:
    number: int
    last_s: float
    last_time: float
    """The newest frame's, on the stream's clock and on the scanner's."""
    clock_s: float
    """The mean of its frames', and likewise the next two."""
    plane_to_world: Floats
    cells: list[Floats]
    """Grey levels of each panel, on the screen's grid."""
    contrast: Array
    pictures: list[Array]
    """The newest frame's contrast panel in its own colours, and its panels as luma."""
    blocks_db: Floats
    """The contrast panel in squares of about 4 mm, flattened."""


class Binner:
    def __init__(self, db_per_grey: float) -> None:
        self._db_per_grey = db_per_grey
        self._origin_s: float | None = None
        self._number, self._time = 0, 0.0
        self._frames: list[tuple[float, Floats]] = []
        self._sums: list[Floats] = []
        self._pictures: list[Array] = []
        self._contrast: Array = np.empty(0)

    def is_full(self, clock_s: float) -> bool:
        """A frame at this time belongs to a later bin."""
        return self._number_at(clock_s) != self._number

    def add(
        self,
        shot: PlacedFrame,
        plane_to_world: Floats,
        contrast: Array,
        pictures: list[Array],
        cells: list[Floats],
    ) -> None:
        if self._frames:
            for total, newest in zip(self._sums, cells, strict=True):
                total += newest
        else:
            self._sums = [each.copy() for each in cells]
        self._number, self._time, self._pictures = self._number_at(shot.clock_s), shot.time, pictures
        self._contrast = contrast
        self._frames.append((shot.clock_s, plane_to_world))

    def close(self) -> Bin | None:
        frames, self._frames = self._frames, []
        if not frames:
            return None
        cells = [total * np.float32(1 / len(frames)) for total in self._sums]
        return Bin(
            number=self._number,
            last_s=frames[-1][0],
            last_time=self._time,
            clock_s=sum(clock_s for clock_s, _ in frames) / len(frames),
            plane_to_world=sum((pose for _, pose in frames[1:]), frames[0][1]) / len(frames),
            cells=cells,
            pictures=self._pictures,
            contrast=self._contrast,
            blocks_db=block_means(cells[0]) * self._db_per_grey,
        )

    def _number_at(self, clock_s: float) -> int:
        if self._origin_s is None:
            self._origin_s = clock_s - 0.01 * BIN_S  # so that rounding cannot move a frame on a bin's edge
        return math.floor((clock_s - self._origin_s) / BIN_S)
