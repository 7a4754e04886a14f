"""Keeps burned-in names out of exported pictures.

The contrast stream blacks out what never changes. That misses a label typed during the scan, and any
text under a video's compression noise. So what is exported keeps only the picture's one solid body.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw

from sonograde.adapters.export.findings import PICTURES
from sonograde.models.arrays import Bools
from sonograde.streamer.results import Map

_CELL_MM = 1.0
_MOST_CELLS = 300
_LIT_SHARE = 0.2
_RADIUS_CELLS = 4
"""A body is at least twice this thick, and two lines of text are not."""


@lru_cache(maxsize=2)  # many maps are drawn over one picture
def within_fan(shown: Map) -> Map:
    """Any other map is returned as it is: only the contrast picture comes from the scanner's screen."""
    if shown.name != PICTURES["dce"]:
        return shown
    size = shown.pixels.shape[::-1]
    extent_mm = np.linalg.norm(shown.index_to_world[:3, :2], axis=0) * size
    cells = np.clip(extent_mm / _CELL_MM, 1, np.minimum(size, _MOST_CELLS)).astype(int).tolist()
    share = Image.fromarray((shown.pixels > 0).astype(np.float32)).resize(cells, Image.Resampling.BOX)
    cores = np.asarray(_around(np.asarray(share) > _LIT_SHARE, _RADIUS_CELLS).all(axis=-1))
    deepest = np.argmax(_around(cores, 2 * _RADIUS_CELLS).sum(axis=-1) * cores)
    body = _around(_joined(cores, int(deepest)) & cores, _RADIUS_CELLS + 1).any(axis=-1)
    outside = _joined(np.pad(body, 1), 0)[1:-1, 1:-1]
    mask = Image.fromarray(~outside).resize(size, Image.Resampling.NEAREST)
    return replace(shown, pixels=shown.pixels * np.asarray(mask))


def _around(cells: Bools, radius: int) -> Bools:
    """Each cell's disc of neighbours, along a last axis. scipy's ndimage is slow to import."""
    offsets = np.arange(-radius, radius + 1)
    disc = np.hypot(offsets, offsets[:, None]) <= radius + 0.5
    neighbours: Bools = sliding_window_view(np.pad(cells, radius), disc.shape)[..., disc]
    return neighbours


def _joined(cells: Bools, start: int) -> Bools:
    """The cells that connect to the one at this flat index through cells of its value."""
    image = Image.fromarray(cells.astype(np.uint8)).copy()
    ImageDraw.floodfill(image, divmod(start, image.width)[::-1], 2)
    joined: Bools = np.asarray(image) == 2
    return joined
