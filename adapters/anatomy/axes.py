"""Which way a file's axes point. The world is RAS, and DICOM and most of 3D Slicer's files are LPS."""

from typing import Literal

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError

Axes = Literal["LPS", "RAS"]

_SIGNS = {"RAS": (1, 1, 1), "LPS": (-1, -1, 1), "LAS": (-1, 1, 1)}


class UnstatedAxesError(InputError):
    """The file says neither LPS nor RAS, so the user must. A wrong guess would swap left and right."""


def to_ras(name: str, stated: str | None, given: Axes | None) -> Floats:
    """Return the (4, 4) transform to RAS from the axes that a file states or, if none, that the user gave."""
    if not (axes := stated or given):
        raise UnstatedAxesError(
            f"{name} does not say whether its coordinates are LPS or RAS. Choose one, which on the command "
            "line is `--axes LPS` or `--axes RAS`."
        )
    if axes.upper() not in _SIGNS:
        raise InputError(f"{name} has the coordinate system “{axes:.40}”. Save it as LPS or RAS.")
    return np.diag([*_SIGNS[axes.upper()], 1.0])
