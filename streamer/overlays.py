"""Finishes a stream's maps: cuts them to the gland, and adds the outlines and the suggestions.

All this is done with the maps, on their thread, so it costs a grade nothing and is skipped when they are.
"""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from sonograde.models.anatomy import inside_pixels, outlines
from sonograde.models.arrays import Bools
from sonograde.models.suggestions import SuspiciousRegion, suspicious_regions
from sonograde.streamer.anatomy import RegisteredAnatomy
from sonograde.streamer.findings import SAME_LESION_MM
from sonograde.streamer.maps import Mapped, Refresh, unknown_value
from sonograde.streamer.method import Method
from sonograde.streamer.results import Map, Needle, Outline, Outlines, PlacedTarget, Suggestion, Suggestions
from sonograde.streamer.stream import MapJob
from sonograde.streamer.transforms import apply

MAX_SUGGESTIONS = 8
"""The most regions that one map suggests."""
_MAX_LOOP_POINTS = 256
"""A longer loop is thinned. Around a large gland, these are still under a millimetre apart."""
_MAX_LOOPS = 16
"""The most loops of one surface, longest first. A speckled segmentation has many more."""
_GUIDE_REACH_MM = 100.0
"""The guide's line runs this far to either side of the core, which takes it across any picture."""


@dataclass(frozen=True, eq=False)
class MapContext:
    """What the case adds to a map."""

    anatomy: RegisteredAnatomy
    gland_revision: int
    targets: tuple[PlacedTarget, ...]


@dataclass(frozen=True, eq=False)
class _KeptMap:
    """A map as its stream made it, with its version and the context that it was last finished in."""

    made: Map
    version: int
    gland_revision: int
    context_key: Hashable


class MapFinisher:
    """Turns one stream's jobs into refreshes, during one case.

    A contrast map is made once and then stays. So maps are kept as they were made, and are finished again
    when the gland or the targets change.
    """

    def __init__(self, method: Method) -> None:
        self._method = method
        self._suggesting = {spec.name for spec in method.maps if spec.suggests_targets}
        self._handed_out: tuple[MapJob, Hashable] | None = None
        self._kept: dict[str, _KeptMap] = {}

    def refresh(self, job: MapJob, showing: Mapping[str, int], context: MapContext) -> Refresh | None:
        """Return the refresh that runs the job and finishes its maps, unless nothing is new."""
        key = self._key(context, showing)
        if self._handed_out and self._handed_out[0] is job and self._handed_out[1] == key:
            return None
        self._handed_out = job, key

        def run() -> list[Mapped]:
            return list(self._finish(job.run(), job.guide, showing, context, key))

        outdated = [kept.made for kept in self._still_shown(showing).values() if kept.context_key != key]
        final = job.final or any(made.final for made in outdated)
        return Refresh(stream=self._method.name, run=run, intact=job.intact, final=final, showing=showing)

    def _key(self, context: MapContext, showing: Mapping[str, int]) -> Hashable:
        """Return a value that changes when finished maps are outdated, and not with a target's jitter."""
        suggests = not self._suggesting.isdisjoint(showing)
        targets = [each for each in context.targets if suggests or each.source == "lesion"]
        return context.gland_revision, *((each.name, each.serial, not each.position_mm) for each in targets)

    def _still_shown(self, showing: Mapping[str, int]) -> dict[str, _KeptMap]:
        return {name: kept for name, kept in self._kept.items() if showing.get(name) == kept.version}

    def _finish(
        self,
        made: list[Map],
        guide: Needle | None,
        showing: Mapping[str, int],
        context: MapContext,
        key: Hashable,
    ) -> Iterator[Mapped]:
        """Yield the new maps and the outdated kept ones, each followed by its overlay if it has one."""
        kept, names = self._still_shown(showing), {each.name for each in made}
        again = [
            each.made
            for name, each in kept.items()
            if name not in names
            and each.context_key != key
            and (name in self._suggesting or each.gland_revision != context.gland_revision)
        ]
        kept = {name: replace(each, context_key=key) for name, each in kept.items()}
        masks: dict[Hashable, Bools] = {}
        for each in (*made, *again):
            if each.name == self._method.picture:
                yield each
                if lines := (*_anatomy_outlines(context.anatomy, each), *_guide_outline(guide)):
                    yield Outlines(source=each.name, time=each.time, outlines=lines)
                continue
            kept[each.name] = _KeptMap(each, showing.get(each.name, 0), context.gland_revision, key)
            cut = _cut_to_gland(each, context.anatomy, masks)
            yield cut
            is_settled = each.final or self._method.repeatable
            if each.name in self._suggesting and is_settled and (found := _suggestions(cut, context.targets)):
                yield found
        self._kept = kept


def _cut_to_gland(made: Map, anatomy: RegisteredAnatomy, masks: dict[Hashable, Bools]) -> Map:
    """Return the map with every pixel outside the gland unknown. Maps on one grid share a mask."""
    if anatomy.gland is None:
        return made
    grid = made.index_to_world.tobytes(), made.pixels.shape
    if grid not in masks:
        to_given = np.linalg.solve(anatomy.to_world, made.index_to_world)
        masks[grid] = inside_pixels(anatomy.gland, to_given, made.pixels.shape)
    return replace(made, pixels=np.where(masks[grid], made.pixels, unknown_value(made)))


def _anatomy_outlines(anatomy: RegisteredAnatomy, picture: Map) -> Iterator[Outline]:
    if not (anatomy.gland or anatomy.lesions):
        return
    plane = np.linalg.solve(anatomy.to_world, picture.index_to_world)
    for target, surface in [(None, anatomy.gland), *((each.name, each.surface) for each in anatomy.lesions)]:
        loops = outlines(surface, plane) if surface else []
        for loop in sorted(loops, key=len, reverse=True)[:_MAX_LOOPS]:
            points_mm = apply(anatomy.to_world, loop[:: math.ceil(len(loop) / _MAX_LOOP_POINTS)])
            yield Outline(kind="lesion" if target else "gland", target=target, points_mm=points_mm)


def _guide_outline(guide: Needle | None) -> Iterator[Outline]:
    if guide:
        along_mm = np.outer((-_GUIDE_REACH_MM, 0, _GUIDE_REACH_MM), guide.direction)
        yield Outline(kind="guide", points_mm=along_mm + guide.position_mm)


def _suggestions(malignancy: Map, targets: tuple[PlacedTarget, ...]) -> Suggestions | None:
    suggestions = tuple(
        Suggestion(
            position_mm=region.position_mm,
            area_mm2=region.size,
            score=region.score,
            source=malignancy.name,
            target=_target_near(region, targets),
        )
        for region in suspicious_regions(malignancy.pixels, malignancy.index_to_world, most=MAX_SUGGESTIONS)
    )
    if not suggestions:
        return None
    return Suggestions(
        source=malignancy.name,
        time=malignancy.time,
        suggestions=suggestions,
        model=malignancy.model,
        simulated=malignancy.simulated,
    )


def _target_near(region: SuspiciousRegion, targets: tuple[PlacedTarget, ...]) -> str | None:
    """Return, of the targets within SAME_LESION_MM of the region, the one nearest to its centre."""
    placed = {each.name: each.position_mm for each in targets if each.position_mm}
    targets_mm = np.reshape(list(placed.values()), (-1, 1, 3))
    apart_mm = np.linalg.norm(targets_mm - region.pixels_mm, axis=2).min(axis=1)
    near = [name for name, mm in zip(placed, apart_mm, strict=True) if mm <= SAME_LESION_MM]
    return min(near, key=lambda name: math.dist(placed[name], region.position_mm), default=None)
