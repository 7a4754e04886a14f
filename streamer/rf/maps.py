"""The RF stream's maps: the B-mode of a frame, and the tissue classes of a window."""

import math
from functools import cached_property

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.rf.bmode import bmode, cell_count
from sonograde.models.rf.grading import class_codes, malignancy
from sonograde.models.rf.model import RfModel
from sonograde.streamer.results import Map
from sonograde.streamer.rf.evidence import Evidence
from sonograde.streamer.rf.geometry import Fan
from sonograde.streamer.transforms import grid_to_plane

BMODE = "rf.bmode"
TISSUE_MAPS = ("rf.malignancy", "rf.class", "rf.confidence")

_PIXEL_MM, _MOST_PIXELS = 0.15, 800


class Painter:
    def __init__(self, fan: Fan) -> None:
        self._fan, grid = fan, fan.grid
        self._pixel_mm = max(_PIXEL_MM, max(grid.columns, grid.rows) / _MOST_PIXELS)
        # A pixel is centred on the origin, so that the picture is symmetric about the probe's axis.
        self._x_mm, self._y_mm = (
            self._pixel_mm
            * np.arange(math.floor(low / self._pixel_mm), math.ceil((low + size) / self._pixel_mm) + 1)
            for low, size in zip(grid.corner_mm, (grid.columns, grid.rows), strict=True)
        )
        # A cell spans a pixel, and no less than the few samples of an RF cycle.
        most = max(fan.samples // 4, 1)
        self._cell_step = min(max(round(self._pixel_mm / fan.sample_mm), 1), most)
        self._cell_length = max(self._cell_step, 4 if fan.parts == 1 else 1)

    def picture(self, frame: Array, time: float, pose: Floats) -> Map:
        parts = self._fan.parts
        return Map(
            name=BMODE,
            time=time,
            pixels=bmode(frame, self._cell_step * parts, self._cell_length * parts, self._places),
            index_to_world=pose
            @ grid_to_plane((self._x_mm[0], self._y_mm[0]), (self._pixel_mm, self._pixel_mm)),
        )

    def prepare(self) -> None:
        """Cut the image into squares now, so that the first tissue map does not wait for it."""
        _ = self._fan.tiles

    def tissue(self, evidence: Evidence, model: RfModel, time: float, pose: Floats) -> list[Map]:
        grid, (rois, squares) = self._fan.grid, self._fan.tiles
        posteriors = rois.on_all_cores(
            lambda share: model.posteriors(evidence.usable(share, evidence.spectra(share)))
        )
        cancer = malignancy(posteriors)
        to_world = pose @ grid_to_plane((grid.corner_mm[0] + 0.5, grid.corner_mm[1] + 0.5), (1, 1))
        maps = []
        for name, values in zip(
            TISSUE_MAPS, (cancer, class_codes(posteriors), abs(2 * cancer - 1)), strict=True
        ):
            pixels = np.full(
                (grid.rows, grid.columns), 0 if values.dtype == np.uint8 else np.nan, values.dtype
            )
            pixels.reshape(-1)[squares] = values
            maps.append(
                Map(
                    name=name,
                    time=time,
                    pixels=pixels,
                    index_to_world=to_world,
                    model=model.identity,
                    simulated=model.simulated,
                )
            )
        return maps

    @cached_property
    def _places(self) -> Floats:
        fan = self._fan
        x_mm, y_mm = np.meshgrid(self._x_mm, self._y_mm)
        across, down, inside = fan.locate(x_mm, y_mm, slack_mm=self._pixel_mm / 100)
        cells = cell_count(
            fan.samples * fan.parts, self._cell_step * fan.parts, self._cell_length * fan.parts
        )
        cell = (down * (fan.samples - 1) - (self._cell_length - 1) / 2) / self._cell_step
        line = np.where(inside, across.clip(0, 1) * (fan.lines - 1), -1)
        return np.stack([line, cell.clip(0, cells - 1)], axis=-1).astype(np.float32)
