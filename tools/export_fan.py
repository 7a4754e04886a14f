"""Keeps burned-in names out of exported pictures.

The contrast stream blacks out what never changes. That misses a label typed during the scan, and any
text under a video's compression noise. So what is exported keeps only the picture's one solid body.
"""

from dataclasses import replace

import numpy as np
from PIL import Image

from sonograde.streamer.results import Map
from sonograde.tools.export_findings import PICTURES

_CELL_MM = 1.0
_LIT_SHARE = 0.2
_RADIUS_CELLS = 4
"""A body is at least twice this thick, and two lines of text are not."""


def within_fan(shown: Map) -> Map:
    """Any other map is returned as it is: only the contrast picture comes from the scanner's screen."""
    if shown.name != PICTURES["dce"]:
        return shown
    from scipy import ndimage

    size = shown.pixels.shape[::-1]
    extent_mm = np.linalg.norm(shown.index_to_world[:3, :2], axis=0) * size
    cells = np.clip(extent_mm / _CELL_MM, 1, size).astype(int).tolist()
    lit = (
        np.asarray(Image.fromarray(np.float32(shown.pixels > 0)).resize(cells, Image.Resampling.BOX))
        > _LIT_SHARE
    )
    offsets = np.arange(-_RADIUS_CELLS, _RADIUS_CELLS + 1)
    disc = np.hypot(offsets, offsets[:, None]) <= _RADIUS_CELLS + 0.5
    cores, count = ndimage.label(ndimage.binary_erosion(lit, disc))
    if not count:
        return replace(shown, pixels=np.zeros_like(shown.pixels))
    largest = cores == 1 + np.bincount(cores.ravel())[1:].argmax()
    body = ndimage.binary_fill_holes(ndimage.binary_dilation(largest, disc))
    mask = Image.fromarray(ndimage.binary_dilation(body)).resize(size, Image.Resampling.NEAREST)
    return replace(shown, pixels=shown.pixels * np.asarray(mask))
