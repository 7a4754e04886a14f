"""The RF stream's maps: the B-mode of a frame, and the tissue classes of a window."""

import math
from functools import cached_property

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.rf.bmode import bmode, cell_count
from sonograde.models.rf.geometry import SampleGrid
from sonograde.models.rf.grading import class_codes, malignancy
from sonograde.models.rf.limits import within
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.window import HoldWindow
from sonograde.streamer.results import Map
from sonograde.streamer.rf.layout import FrameLayout, PictureLayout
from sonograde.streamer.transforms import grid_to_plane

BMODE = "rf.bmode"
TISSUE_MAPS = ("rf.malignancy", "rf.class", "rf.confidence")

_PIXEL_MM, _MOST_PIXELS = 0.15, 800


class MapMaker:
    """For frames of one layout."""

    def __init__(self, layout: FrameLayout) -> None:
        self._layout, self._converter = layout, _ScanConverter(layout.grid)

    def picture(self, pixels: Array, arranged: Array, time: float, pose: Floats) -> Map:
        """Of a frame, which is given as it came and as arranged."""
        if isinstance(self._layout, PictureLayout):
            grid, grey = self._layout.grid, np.ascontiguousarray(self._layout.grey(pixels))
            first_mm = grid.rays[0, 0]
            to_plane = grid_to_plane((first_mm.real, first_mm.imag), (float(grid.line_mm(0)), grid.sample_mm))
        else:
            grey, to_plane = self._converter.convert(arranged), self._converter.to_plane
        return Map(name=BMODE, time=time, pixels=grey, index_to_world=pose @ to_plane)

    def prepare(self) -> None:
        """Cut the image into squares now, so that the first tissue map does not wait for it."""
        _ = self._layout.grid.tiles.runs

    def tissue(self, window: HoldWindow, model: RfModel, time: float, pose: Floats) -> list[Map]:
        squares, rois, recipe = self._layout.grid.squares, self._layout.grid.tiles, model.features.recipe
        measured = window.measure(rois)
        spectra = measured.known(
            measured.aligned if recipe == "aligned" else window.sample_spectra(rois, recipe)
        )
        spectra[~within(model.limits, measured.conditions)] = np.nan
        posteriors = model.posteriors(spectra)
        cancer = malignancy(posteriors)
        to_world = pose @ grid_to_plane((squares.corner_mm[0] + 0.5, squares.corner_mm[1] + 0.5), (1, 1))
        maps = []
        for name, values in zip(
            TISSUE_MAPS, (cancer, class_codes(posteriors), abs(2 * cancer - 1)), strict=True
        ):
            pixels = np.full(
                (squares.rows, squares.columns), 0 if values.dtype == np.uint8 else np.nan, values.dtype
            )
            pixels.reshape(-1)[rois.chosen] = values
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


class _ScanConverter:
    """Draws the B-mode of RF or I/Q frames."""

    def __init__(self, grid: SampleGrid) -> None:
        self._grid, squares = grid, grid.squares
        self._pixel_mm = max(_PIXEL_MM, max(squares.columns, squares.rows) / _MOST_PIXELS)
        # A pixel is centred on the origin, so that the picture is symmetric about the probe's axis.
        self._x_mm, self._y_mm = (
            self._pixel_mm
            * np.arange(math.floor(low / self._pixel_mm), math.ceil((low + size) / self._pixel_mm) + 1)
            for low, size in zip(squares.corner_mm, (squares.columns, squares.rows), strict=True)
        )
        self.to_plane = grid_to_plane((self._x_mm[0], self._y_mm[0]), (self._pixel_mm, self._pixel_mm))
        # A cell spans a pixel, and no less than the few samples of an RF cycle.
        most = max(grid.samples // 4, 1)
        self._cell_step = min(max(round(self._pixel_mm / grid.sample_mm), 1), most)
        self._cell_length = max(self._cell_step, 4 if grid.parts == 1 else 1)

    def convert(self, frame: Array) -> Array:
        parts = self._grid.parts
        return bmode(frame, self._cell_step * parts, self._cell_length * parts, self._places)

    @cached_property
    def _places(self) -> Floats:
        grid = self._grid
        x_mm, y_mm = np.meshgrid(self._x_mm, self._y_mm)
        across, down, inside = grid.locate(x_mm, y_mm, slack_mm=self._pixel_mm / 100)
        cells = cell_count(
            grid.samples * grid.parts, self._cell_step * grid.parts, self._cell_length * grid.parts
        )
        cell = (down * (grid.samples - 1) - (self._cell_length - 1) / 2) / self._cell_step
        line = np.where(inside, across.clip(0, 1) * (grid.lines - 1), -1)
        return np.stack([line, cell.clip(0, cells - 1)], axis=-1).astype(np.float32)
