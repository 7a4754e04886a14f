"""Where the needle's path through each target lies in the image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.rf.geometry import Rois, SampleGrid
from sonograde.streamer.results import PlacedTarget
from sonograde.streamer.stream import PLANE_TOLERANCE_MM, Condition
from sonograde.streamer.transforms import to_plane

_OUTSIDE = Condition(
    "out_of_plane", "The needle's path through the target leaves the image. Bring it towards the middle."
)


@dataclass(frozen=True, eq=False)
class NeedleRois:
    problems: list[Condition | None]
    """For each target, why it has no strip."""
    rois: Rois
    """The other targets' strips, in order."""
    places_mm: Floats
    """(strips, 2): those targets in the image plane."""


def needle_rois(
    targets: Sequence[PlacedTarget], angles_deg: Sequence[float], grid: SampleGrid, pose: Floats
) -> NeedleRois:
    places = to_plane(pose, np.array([target.position_mm for target in targets]))
    angles = np.array(angles_deg, float)
    every = grid.strips(places[:, :2], angles)
    fitting = [bool(inside.all()) for inside in every.places[2].reshape(len(targets), -1)]
    problems = [
        _problem(abs(away_mm), fits) for away_mm, fits in zip(places[:, 2].tolist(), fitting, strict=True)
    ]
    seen = [problem is None for problem in problems]
    return NeedleRois(
        problems, every if all(seen) else grid.strips(places[seen, :2], angles[seen]), places[seen, :2]
    )


def _problem(away_mm: float, fits: bool) -> Condition | None:
    if away_mm > PLANE_TOLERANCE_MM:
        reason = f"The target is {away_mm:.1f} mm from the image plane. Turn the probe towards it."
        return Condition("out_of_plane", reason)
    return None if fits else _OUTSIDE
