"""The RF stream's maps, placed in the world: the B-mode of a frame, and the tissue classes of a window."""

import numpy as np

from sonograde.models.arrays import Array, Floats
from sonograde.models.rf.assessment import tissue_maps
from sonograde.models.rf.bmode import ScanConverter
from sonograde.models.rf.layout import FrameLayout, PictureLayout
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.window import HoldWindow
from sonograde.streamer.results import Map
from sonograde.streamer.transforms import grid_to_plane

BMODE = "rf.bmode"
TISSUE_MAPS = ("rf.malignancy", "rf.class", "rf.confidence")


class MapMaker:
    """Makes the maps of frames that share one layout. A `pose` takes the image plane to the world."""

    def __init__(self, layout: FrameLayout) -> None:
        self._layout, self._converter = layout, ScanConverter(layout.grid)

    def picture(self, pixels: Array, arranged: Array, time: float, pose: Floats) -> Map:
        """Return the B-mode of a frame, which is given as it came and as its layout arranged it."""
        if isinstance(self._layout, PictureLayout):
            grid, grey = self._layout.grid, np.ascontiguousarray(self._layout.grey(pixels))
            first_mm = grid.rays[0, 0]
            to_plane = grid_to_plane((first_mm.real, first_mm.imag), (float(grid.line_mm(0)), grid.sample_mm))
        else:
            converter = self._converter
            grey = converter.convert(arranged)
            to_plane = grid_to_plane(converter.first_mm, (converter.pixel_mm, converter.pixel_mm))
        return Map(name=BMODE, time=time, pixels=grey, index_to_world=pose @ to_plane)

    def prepare(self) -> None:
        """Cut the image into squares now, so that the first tissue map does not wait for it."""
        _ = self._layout.grid.tiles.runs

    def tissue(self, window: HoldWindow, model: RfModel, time: float, pose: Floats) -> list[Map]:
        """Return the `TISSUE_MAPS` of a window, on squares of 1 mm."""
        left_mm, top_mm = self._layout.grid.squares.corner_mm
        to_world = pose @ grid_to_plane((left_mm + 0.5, top_mm + 0.5), (1, 1))
        return [
            Map(
                name=name,
                time=time,
                pixels=pixels,
                index_to_world=to_world,
                model=model.identity,
                simulated=model.simulated,
            )
            for name, pixels in zip(TISSUE_MAPS, tissue_maps(window, model), strict=True)
        ]
