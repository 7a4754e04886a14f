"""The case's gland and lesions. They are kept as they were given, and placed by the targets' registration.

A lesion belongs to its target, which `TargetList` keeps: it has that target's name, and goes when it does.
Surfaces are too large for every snapshot, so targets and snapshots name them by a checksum.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sonograde.models.anatomy import Surface, centroid_mm, is_closed, volume_mm3
from sonograde.models.arrays import Floats
from sonograde.streamer.events import (
    Anatomy,
    CaseSnapshot,
    Command,
    Lesion,
    Resume,
    Target,
    TargetEdit,
)
from sonograde.streamer.limits import MAX_TARGETS, MAX_TRIANGLES
from sonograde.streamer.targets import FURTHEST_MM, RefusedError, TargetList
from sonograde.streamer.transforms import apply

_WIDEST_MM = 300.0
"""No prostate is this wide, so a wider surface is another organ or has another unit."""
_LEAST_VOLUME_MM3 = 0.01
"""A surface that encloses less is flat, or is in metres."""
_SHIFTED_MM = 0.5
"""A registration that moves the gland further than this has the maps cut to it again. That is about half of
a map's pixel, and more than a tracker's jitter."""


@dataclass(frozen=True, eq=False)
class WorldAnatomy:
    """The gland and the lesions after the registration. There are none while that is missing."""

    gland: Surface | None = None
    lesions: tuple[Lesion, ...] = ()


@dataclass(frozen=True, eq=False)
class RegisteredAnatomy:
    """The surfaces as they were given, and the (4, 4) transform that takes them to the world."""

    gland: Surface | None
    lesions: tuple[Lesion, ...]
    to_world: Floats

    def in_world(self) -> WorldAnatomy:
        return WorldAnatomy(
            self.gland and self.gland.transformed(self.to_world),
            tuple(replace(each, surface=each.surface.transformed(self.to_world)) for each in self.lesions),
        )


_NO_ANATOMY = RegisteredAnatomy(None, (), np.eye(4))


class CaseAnatomy:
    """Keeps one case's surfaces, and gives each lesion its target."""

    def __init__(self, targets: TargetList) -> None:
        self._targets = targets
        self._surfaces: dict[int, Surface] = {}
        self._arrivals: dict[int, float] = {}
        """When each surface came, by its checksum. Those from before a restart have no entry."""
        self._followed: tuple[int, Floats] | None = None
        self._anchors_mm: Floats = np.zeros(3)
        """Some of the gland's vertices in the world, when `gland_revision` last changed."""
        self.gland: int | None = None
        """The gland's checksum."""
        self.gland_revision = 0
        """Counts the times that the gland has changed, or has shifted by more than _SHIFTED_MM."""

    def apply(self, event: Anatomy) -> None:
        """Take new surfaces, or raise RefusedError and change nothing."""
        _check_anatomy(event)
        new = {checksum(lesion.surface): lesion.surface for lesion in event.lesions}
        names = {lesion.name for lesion in event.lesions}
        staying = [state.lesion for state in self._targets.lesions if state.given.name not in names]
        _check_lesion_total([*new.values(), *(self._surfaces[key] for key in staying if key is not None)])
        if event.surfaces:
            self._targets.add_lesions([(_target_at(each), checksum(each.surface)) for each in event.lesions])
        if event.gland:
            self.gland = checksum(event.gland)
            new[self.gland] = event.gland
        elif event.remove_gland:
            self.gland = None
        used = {self.gland, *(state.lesion for state in self._targets.lesions)}
        self._surfaces = {key: each for key, each in (self._surfaces | new).items() if key in used}
        arrivals = self._arrivals | dict.fromkeys(new, event.arrival)
        self._arrivals = {key: arrival for key, arrival in arrivals.items() if key in used}

    def follow_registration(self) -> None:
        """Bring `gland_revision` up to date. Call this after every event, so that it depends on no map."""
        to_world, before = self._targets.to_world, self._followed
        if self.gland is None or to_world is None:
            self.gland_revision += before is not None
            self._followed = None
            return
        if before and before[0] == self.gland and before[1] is to_world:
            return
        vertices = self._surfaces[self.gland].vertices_mm
        anchors_mm = apply(to_world, vertices[:: max(len(vertices) // 16, 1)])
        same_gland = before is not None and before[0] == self.gland
        if not same_gland or np.linalg.norm(anchors_mm - self._anchors_mm, axis=1).max() > _SHIFTED_MM:
            self._anchors_mm = anchors_mm
            self.gland_revision += 1
        self._followed = self.gland, to_world

    def registered(self) -> RegisteredAnatomy:
        """Return the surfaces with their transform, and each lesion under its target's present name."""
        to_world = self._targets.to_world
        return _NO_ANATOMY if to_world is None or not self._surfaces else self.placed_by(to_world)

    def placed_by(self, to_world: Floats) -> RegisteredAnatomy:
        """Return the surfaces with another transform, such as a registration that has since gone stale."""
        return RegisteredAnatomy(self._gland_surface, self._lesions(), to_world)

    def for_next_case(self, arrival: float, last_activity: float) -> Anatomy | None:
        """Return the surfaces that came after the last activity. Earlier ones were the last patient's."""
        recent = {key: self._surfaces[key] for key, came in self._arrivals.items() if came > last_activity}
        gland = None if self.gland is None else recent.get(self.gland)
        lesions = tuple(each for each in self._lesions() if each.surface in recent.values())
        return Anatomy(arrival=arrival, gland=gland, lesions=lesions) if gland or lesions else None

    def as_given(self, arrival: float) -> Anatomy:
        """Return an event that gives the present gland, and each lesion under the name that it came with."""
        names = [state.given.name for state in self._targets.lesions]
        lesions = tuple(replace(each, name=name) for each, name in zip(self._lesions(), names, strict=True))
        return Anatomy(arrival=arrival, gland=self._gland_surface, lesions=lesions)

    def back_to(self, earlier: Anatomy, arrival: float) -> list[Command]:
        """Return the commands that undo the surfaces which have come since `as_given` returned `earlier`."""
        before = {lesion.name: lesion for lesion in earlier.lesions}
        commands: list[Command] = []
        replaced = []
        for state in self._targets.lesions:
            if (lesion := before.get(state.given.name)) is None:
                commands.append(TargetEdit(arrival=arrival, name=state.name, remove=True))
            elif checksum(lesion.surface) != state.lesion:
                replaced.append(lesion)
        if replaced or self.gland != (earlier.gland and checksum(earlier.gland)):
            commands.append(
                replace(earlier, arrival=arrival, lesions=tuple(replaced), remove_gland=not earlier.gland)
            )
        return commands

    def restore(self, resume: Resume) -> None:
        """Take up a snapshot's surfaces, after its targets. One that was lost leaves no outline."""
        self._surfaces = {checksum(surface): surface for surface in resume.surfaces}
        self.gland = resume.snapshot.gland if resume.snapshot.gland in self._surfaces else None
        self._targets.forget_lesions_but(self._surfaces)

    @property
    def _gland_surface(self) -> Surface | None:
        return None if self.gland is None else self._surfaces[self.gland]

    def _lesions(self) -> tuple[Lesion, ...]:
        levels = {target.id: target.mri for target in self._targets.placed}
        return tuple(
            Lesion(state.name, self._surfaces[state.lesion], levels[state.id])
            for state in self._targets.lesions
            if state.lesion is not None
        )


def _check_anatomy(event: Anatomy) -> None:
    """Raise RefusedError unless every surface can be used."""
    if len(event.lesions) > MAX_TARGETS:
        raise RefusedError(f"{len(event.lesions)} lesions are over the limit of {MAX_TARGETS} targets")
    if len({lesion.name for lesion in event.lesions}) < len(event.lesions):
        raise RefusedError("two lesions have the same name")
    _check_lesion_total(lesion.surface for lesion in event.lesions)
    if event.gland and (problem := _problem(event.gland)):
        raise RefusedError(f"the gland's surface {problem}")
    for lesion in event.lesions:
        if problem := _problem(lesion.surface):
            raise RefusedError(f"the surface of lesion {lesion.name!r} {problem}")


def checksum(surface: Surface) -> int:
    """Return a number that tells a surface from the case's others, whatever its arrays' types."""
    vertices = np.ascontiguousarray(surface.vertices_mm, "<f8")
    return zlib.crc32(np.ascontiguousarray(surface.triangles, "<i8").data, zlib.crc32(vertices.data))


def surfaces_of(snapshot: CaseSnapshot, events: Iterable[object]) -> tuple[Surface, ...]:
    """Return the surfaces that a snapshot names. The events are read only until all have been found."""
    missing = {snapshot.gland, *(state.lesion for state in snapshot.targets)} - {None}
    found = []
    for event in events if missing else ():
        if isinstance(event, Anatomy):
            for surface in event.surfaces:
                if (key := checksum(surface)) in missing:
                    missing.remove(key)
                    found.append(surface)
        if not missing:
            break
    return tuple(found)


def _target_at(lesion: Lesion) -> Target:
    x, y, z = centroid_mm(lesion.surface).tolist()
    return Target(lesion.name, (x, y, z), lesion.mri)


def _check_lesion_total(surfaces: Iterable[Surface]) -> None:
    if (total := sum(len(surface.triangles) for surface in surfaces)) > MAX_TRIANGLES:
        raise RefusedError(f"the lesions have {total:,} triangles, over the limit of {MAX_TRIANGLES:,}")


def _problem(surface: Surface) -> str | None:
    """Finish the sentence "the surface ..." with why it cannot be used, if it cannot."""
    vertices, triangles = surface.vertices_mm, surface.triangles
    if max(len(vertices), len(triangles)) > MAX_TRIANGLES:
        return f"has over {MAX_TRIANGLES:,} triangles or vertices, which is the limit"
    if not (vertices.shape[1:] == triangles.shape[1:] == (3,) and len(triangles)):
        return "has no triangles"
    if triangles.min() < 0 or triangles.max() >= len(vertices):
        return "has a triangle whose corner is not among its vertices"
    if not (np.abs(vertices) < FURTHEST_MM).all():
        return "has a coordinate that is not a usable number"
    if not is_closed(surface):
        return "is not closed, or its triangles do not all face the same way"
    if (width_mm := np.ptp(vertices, axis=0).max()) > _WIDEST_MM:
        return f"is {width_mm:.0f} mm wide, and the limit is {_WIDEST_MM:.0f} mm"
    if volume_mm3(surface) < _LEAST_VOLUME_MM3:
        return "encloses nothing, or is not in millimetres"
    return None
