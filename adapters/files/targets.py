"""Adds the targets and the anatomy that the user gives to the events of a file."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError
from sonograde.streamer.events import (
    Anatomy,
    CaseNumber,
    Event,
    Frame,
    Mark,
    Point,
    Pose,
    Resume,
    Target,
    TargetEdit,
    Targets,
)
from sonograde.streamer.limits import MAX_NAME_CHARS, MAX_TARGETS
from sonograde.streamer.settings import Settings
from sonograde.streamer.tracking import PoseTracker
from sonograde.streamer.transforms import apply

_MIN_MOVE_MM = 0.25
"""A target that follows the probe is moved once it is this far off, which is about a tracker's jitter."""
_MAX_COORDINATE_MM = 1e4


def parse_targets(texts: tuple[str, ...]) -> dict[str, tuple[float, ...]]:
    """Parse `NAME=X,Y` and `NAME=X,Y,Z` to coordinates in mm, by name."""
    places: dict[str, tuple[float, ...]] = {}
    for text in texts:
        name, _, numbers = text.rpartition("=")
        try:
            place = tuple(map(float, numbers.split(",")))
        except ValueError:
            place = ()
        if not _is_usable(name, place):
            raise InputError(f"--target {text!r} must be NAME=X,Y in millimetres, such as left=-4.5,20.")
        if name in places:
            raise InputError(f"Two targets are named {name!r}. Give each its own name.")
        places[name] = place
    return checked_places(places)


def checked_places(given: Mapping[str, Iterable[float]]) -> dict[str, tuple[float, ...]]:
    """Check targets that are given as two or three coordinates in mm, by name."""
    places = {}
    for name, numbers in given.items():
        try:
            places[name] = tuple(map(float, numbers))
        except (TypeError, ValueError):
            places[name] = ()
        if not (isinstance(name, str) and _is_usable(name, places[name])):
            raise InputError(
                f"The target {name!r} needs a short name, and (x, y) or (x, y, z) in millimetres."
            )
    if len(places) > MAX_TARGETS:
        raise InputError(f"{len(places)} targets are over the limit of {MAX_TARGETS}.")
    return places


def _is_usable(name: str, place: tuple[float, ...]) -> bool:
    in_range = all(abs(mm) < _MAX_COORDINATE_MM for mm in place)
    return 0 < len(name) <= MAX_NAME_CHARS and len(place) in (2, 3) and in_range


def with_targets(
    events: Iterable[Event], site: Settings, targets: Mapping[str, tuple[float, ...]]
) -> Iterator[Event]:
    """Add targets to any that the events already hold.

    Two coordinates are x and y in the image, so the target follows a tracked probe. Three are a fixed place
    in the world.
    """
    streams = site.streams.values()
    trackers = {each.device: PoseTracker(each) for each in streams}
    placed: dict[str, Point] = {}
    last_plane = None
    for event in events:
        if isinstance(event, Pose):
            for stream in streams:
                if stream.pose == event.device:
                    trackers[stream.device].add(event)
        elif isinstance(event, Targets) or (isinstance(event, Mark) and event.what == "case"):
            placed.clear()
        elif isinstance(event, Frame) and event.device in trackers:
            plane = trackers[event.device].place(event).plane_to_world
            if plane is not last_plane or not placed:
                last_plane = plane
                for name, position in _in_world(targets, plane):
                    if name not in placed or math.dist(placed[name], position) > _MIN_MOVE_MM:
                        placed[name] = position
                        yield TargetEdit(arrival=event.arrival, name=name, position_mm=position)
        yield event


def with_anatomy(events: Iterable[Event], given: Sequence[Targets | Anatomy]) -> Iterator[Event]:
    """Add what was read from files of targets and surfaces, at the start of each case and after a restart.

    A recording keeps its own targets beside these, but its gland and any target of the same name give way.
    """
    points = tuple(target for each in given if isinstance(each, Targets) for target in each.targets)
    surfaces = [each for each in given if isinstance(each, Anatomy)]
    names = {each.name for each in points} | {lesion.name for each in surfaces for lesion in each.lesions}
    has_gland = any(each.gland for each in surfaces)
    listed: tuple[Target, ...] = ()
    due = True
    for event in events:
        if isinstance(event, Mark) and event.what == "case":
            listed, due = (), True
        elif isinstance(event, CaseNumber | Resume):
            due = True
        elif due:
            due = False
            if points:
                yield Targets(arrival=event.arrival, targets=(*listed, *points))
            yield from (replace(each, arrival=event.arrival) for each in surfaces)
        if isinstance(event, Targets):
            listed = tuple(target for target in event.targets if target.name not in names)
            event = replace(event, targets=(*listed, *points))
        elif isinstance(event, Anatomy):
            event = replace(event, lesions=tuple(each for each in event.lesions if each.name not in names))
            event = replace(event, gland=None, remove_gland=False) if has_gland else event
        yield event


def _in_world(targets: Mapping[str, tuple[float, ...]], plane: Floats | None) -> Iterator[tuple[str, Point]]:
    """Each target's world position. One in the image is left out while the plane's pose is unknown."""
    for name, given in targets.items():
        if len(given) == 3:
            yield name, given
        elif plane is not None:
            yield name, tuple(apply(plane, (*given, 0)).tolist())
