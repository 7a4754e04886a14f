"""Which tissue a biopsy's cores sampled: their sextants, and the suspicious regions that they missed.

Points are in mm, on the patient's axes: x to the right, y anterior and z superior.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Floats

CORE_MM = 10.0
"""The length of the strip that is graded, which stands for the core. The needle's throw is not known."""
REACH_MM = 1.5
"""A core samples what lies this near its axis: the needle's radius and half the thickness of a plane."""
_SAME_REGION_MM = 2.0
"""Regions of different maps are one if they come this near, which is about a tracker's accuracy."""


def sextant(point_mm: Floats, gland_mm: Floats) -> str:
    """Name the sextant of a (3,) point, such as `left apex`, given the gland's (vertices, 3).

    The box around the gland is halved from side to side, and cut in thirds from apex to base. A point too far
    from that box for its core to reach the gland is `outside`.

    >>> sextant(np.array([-8.0, 0, 12]), np.array([[-20.0, -15, -18], [20, 15, 18]]))
    'left base'
    """
    low, high = gland_mm.min(axis=0), gland_mm.max(axis=0)
    if np.linalg.norm(point_mm - point_mm.clip(low, high)) > CORE_MM / 2:
        return "outside"
    across, _, along = (point_mm - low) / (high - low)
    level = "apex" if along < 1 / 3 else "mid" if along < 2 / 3 else "base"
    return f"{'right' if across >= 0.5 else 'left'} {level}"


@dataclass(frozen=True, eq=False)
class MappedRegion:
    """A suspicious region as one map shows it."""

    points_mm: Floats
    """(pixels, 3): the centres of its pixels."""
    centre_mm: Floats
    area_mm2: float
    score: float
    """Its mean probability of malignancy."""
    source: str
    """What showed it."""


def unsampled(regions: Sequence[MappedRegion], cores_mm: Floats) -> list[list[MappedRegion]]:
    """Join the regions that meet, and return the groups that no core passed through.

    `cores_mm` is (cores, 2, 3): the ends of each core. Groups, and the regions in each, are ranked by area
    times score.
    """
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    if not regions:
        return []
    ranked = sorted(regions, key=lambda each: -each.area_mm2 * each.score)
    trees = [KDTree(each.points_mm) for each in ranked]
    meet = [[one.count_neighbors(other, _SAME_REGION_MM) > 0 for other in trees] for one in trees]
    _, labels = connected_components(np.array(meet), directed=False)
    along_cores = np.linspace(cores_mm[:, 0], cores_mm[:, 1], 41).reshape(-1, 3)
    sampled = {
        label
        for label, tree in zip(labels, trees, strict=True)
        if tree.query(along_cores)[0].min(initial=np.inf) <= REACH_MM
    }
    groups: dict[int, list[MappedRegion]] = {}
    for label, region in zip(labels, ranked, strict=True):
        if label not in sampled:
            groups.setdefault(label, []).append(region)
    return list(groups.values())
