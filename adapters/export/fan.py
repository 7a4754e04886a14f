"""Keeps burned-in names out of exported pictures, with the fan mask of `models.dce.fan`."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from sonograde.models.dce.fan import exported_fan
from sonograde.streamer.dce.maps import PICTURE
from sonograde.streamer.results import Map


@lru_cache(maxsize=2)  # many maps are drawn over one picture
def within_fan(shown: Map) -> Map:
    """Black out the contrast picture beyond its fan. No other map comes from the scanner's screen."""
    if shown.name != PICTURE:
        return shown
    spacing_mm = np.linalg.norm(shown.index_to_world[:3, :2], axis=0)
    return replace(shown, pixels=shown.pixels * exported_fan(shown.pixels, spacing_mm))
