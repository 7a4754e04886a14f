"""The case's targets: which is which, and where each is in the world."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.streamer.events import (
    CaseSnapshot,
    Event,
    Point,
    Pose,
    Target,
    TargetEdit,
    Targets,
    TargetState,
)
from sonograde.streamer.limits import MAX_NAME_CHARS, MAX_TARGETS
from sonograde.streamer.results import PlacedTarget
from sonograde.streamer.transforms import apply, is_affine

MOVED_MM = 1.0
"""A target that has moved further than this since its readings began loses them."""
_JITTER_MM = 0.05
"""A smaller movement is ignored, so that a streamed registration does not publish a scene each time."""
FURTHEST_MM = 1e5
"""A coordinate beyond this is refused as not a real position."""
_STREAMED_AFTER = 30
"""A registration that comes this many times in a row is being streamed, and goes stale when it stops. One
that is sent once, as Slicer does, holds for the case."""
_STREAM_GAP_S = 1.0
"""A streamed registration has stopped when it has not come for this long."""
_UNREGISTERED = np.eye(4)


class RefusedError(ValueError):
    """An event that cannot be applied. Nothing has changed."""


@dataclass(frozen=True)
class _Placement:
    """A target's position in the world, and the serial number that its readings are kept under."""

    serial: int
    position: Point | None


class TargetList:
    """Merges the lists that a navigation system sends with single edits, and applies the registration."""

    def __init__(self, registration: str | None) -> None:
        self._registration_name = registration
        self._registration: Pose | None = None
        self._repeats = 0
        self._stale = self._valid = False
        self._states: list[TargetState] = []
        self._placements: dict[int, _Placement] = {}
        self._serials = itertools.count(1)
        self._last_id = 0
        self._arrivals: dict[int, float] = {}
        """When a list or an edit last gave each target, by its id. None is known from before a restart."""
        self.revision = 0
        """Counts the changes that a snapshot must hold. A streamed registration counts once a second."""
        self.placed: tuple[PlacedTarget, ...] = ()
        """The targets, as the same object until one changes. The record of findings adds their cores."""

    @property
    def problem(self) -> str | None:
        """Why listed targets have no place in the world."""
        name, pose = self._registration_name, self._registration
        if name is None:
            return None
        if pose is None:
            return f"The registration {name} has not come. Send it from the navigation system."
        if self._stale:
            return f"The registration {name} has stopped coming. Check it, and send it again."
        if not self._valid:
            return f"The registration {name} is not valid. Register again."
        return None

    @property
    def to_world(self) -> Floats | None:
        """The (4, 4) transform of listed positions, or None while there is a `problem`."""
        if self._registration_name is None:
            return _UNREGISTERED
        return self._registration.matrix if self._registration and not self.problem else None

    @property
    def lesions(self) -> list[TargetState]:
        """The targets that lie at the centres of lesions."""
        return [state for state in self._states if state.lesion is not None]

    def apply(self, event: Targets | TargetEdit) -> None:
        """Apply a list or an edit, or raise RefusedError."""
        if isinstance(event, Targets):
            self.replace_all(event.targets, event.left_over)
            given = [state for state in self._states if state.listed]
        else:
            self.edit(event)
            name = event.position_mm and (event.new_name or event.name)
            given = [state for state in self._states if state.name == name and not state.listed]
        arrivals = self._arrivals | {state.id: event.arrival for state in given}
        self._arrivals = {state.id: arrivals[state.id] for state in self._states if state.id in arrivals}

    def replace_all(self, targets: tuple[Target, ...], left_over: bool = False) -> None:
        """Take a new list. Targets that edits or lesions added stay, unless the list now holds them too."""
        if len(targets) > MAX_TARGETS:
            raise RefusedError(f"{len(targets)} targets are over the limit of {MAX_TARGETS}")
        for name, count in Counter(target.name for target in targets).items():
            if count > 1:
                raise RefusedError(f"two targets are named {name!r}")
        for target in targets:
            _check(target)
        known = self._recognise(targets)
        recognised = {state.id for state in known.values()}
        added = [
            state for state in self._states if not (state.listed or state.inherited or state.id in recognised)
        ]
        if len(targets) + len(added) > MAX_TARGETS:
            raise RefusedError(
                f"its {len(targets)} targets, with {len(added)} that were added one by one, "
                f"are over the limit of {MAX_TARGETS}"
            )
        states = [replace(self._listed(each, known.get(each.name)), left_over=left_over) for each in targets]
        if len(set(_names(states))) < len(states):  # the list now uses a name that an edit gave
            states = [replace(state, renamed=None) for state in states]
        for state in added:
            if state.name in _names(states):
                state = _renamed(state, _unused_name(state.name, _names([*states, *added])))
            states.append(state)
        self._change(states)

    def add_lesions(self, lesions: Sequence[tuple[Target, int]]) -> None:
        """Add a target for each lesion and its checksum. It replaces an earlier lesion of the same name.

        The last patient's left-over targets go, even if there is no lesion.
        """
        states = [state for state in self._states if not state.left_over]
        earlier = {state.given.name: state for state in self.lesions}
        if len(states) + sum(target.name not in earlier for target, _ in lesions) > MAX_TARGETS:
            raise RefusedError(f"its lesions would bring the targets over the limit of {MAX_TARGETS}")
        for target, _ in lesions:
            _check(target)
        for target, checksum in lesions:
            if old := earlier.get(target.name):
                keeps_mri = not _apart(old.given, target) and target.mri in (None, old.given.mri)
                states[states.index(old)] = replace(
                    old, given=target, lesion=checksum, edited_mm=None, mri=old.mri if keeps_mri else None
                )
                continue
            renamed = _unused_name(target.name, _names(states)) if target.name in _names(states) else None
            states.append(
                TargetState(id=self._new_id(), given=target, listed=False, lesion=checksum, renamed=renamed)
            )
        self._change(states)

    def forget_lesions_but(self, checksums: Collection[int]) -> None:
        """Remove the targets of all other lesions."""
        self._change([each for each in self._states if each.lesion is None or each.lesion in checksums])

    def remove_moved(self, refused: tuple[Target, ...]) -> None:
        """Remove the targets that a refused list would have moved, since their old places are now wrong."""
        self._change(
            [
                state
                for state in self._states
                if not state.listed
                or not any(each.name == state.given.name and _apart(state.given, each) for each in refused)
            ]
        )

    def edit(self, edit: TargetEdit) -> None:
        """Add, move, rename or remove one target, or set its MRI level."""
        states = {state.name: state for state in self._states}
        if edit.new_name not in (None, edit.name) and not edit.remove:
            _check(Target(edit.new_name or "", (0, 0, 0)))
            if edit.new_name in states:
                raise RefusedError(f"another target is named {edit.new_name!r}")
        if edit.position_mm is not None and not edit.remove:
            target = Target(edit.name, edit.position_mm)
            _check(target)
            if edit.name not in states:
                if not edit.left_over:
                    states = {name: state for name, state in states.items() if not state.left_over}
                if len(states) >= MAX_TARGETS:
                    raise RefusedError(f"there are already {MAX_TARGETS} targets, which is the limit")
                states[edit.name] = TargetState(id=self._new_id(), given=target, listed=False)
            states[edit.name] = replace(
                states[edit.name],
                edited_mm=edit.position_mm,
                inherited=edit.inherited,
                left_over=edit.left_over,
            )
        if edit.name not in states:
            raise RefusedError(f"no target is named {edit.name!r}")
        if edit.remove:
            del states[edit.name]
        elif edit.mri is not None:
            states[edit.name] = replace(states[edit.name], mri=edit.mri, mri_arrival=edit.arrival)
        if edit.new_name and not edit.remove:
            states[edit.name] = _renamed(states[edit.name], edit.new_name)
        self._change(list(states.values()))

    def register(self, pose: Pose) -> None:
        """Take a new registration, and place the listed targets by it."""
        before = self._registration
        follows = before is not None and pose.time != 0 and pose.arrival - before.arrival < _STREAM_GAP_S
        self._repeats = self._repeats + 1 if follows else 0
        if self._repeats <= _STREAMED_AFTER or (before and int(before.arrival) != int(pose.arrival)):
            self.revision += 1
        self._registration, self._stale, self._valid = pose, False, pose.valid and is_affine(pose.matrix)
        self._place()

    def expire(self, arrival: float) -> None:
        """Take away the listed targets' places if a streamed registration has stopped by this time."""
        pose = self._registration
        if pose and self._repeats >= _STREAMED_AFTER and arrival - pose.arrival > _STREAM_GAP_S:
            self._repeats, self._stale = 0, True
            self._place()

    def for_next_case(self, arrival: float, last_activity: float) -> list[Event]:
        """Return the events that give the next case these targets.

        A registration or an MRI level from before the last activity was the last patient's, and is left out.
        So are the lesions' targets, which go with their surfaces. Targets from before it are carried as left
        over, unless others have come since.
        """
        states = [state for state in self._states if state.lesion is None]
        recent = [state for state in states if self._arrivals.get(state.id, -math.inf) > last_activity]
        states, left_over = recent or states, not recent
        events: list[Event] = []
        if self._registration and not self._stale and self._registration.arrival >= last_activity:
            events.append(replace(self._registration, arrival=arrival))
        if listed := tuple(replace(each.given, name=each.name) for each in states if each.listed):
            events.append(Targets(arrival=arrival, targets=listed, left_over=left_over))
        for state in states:
            # A level that was corrected for the last patient must not come back from the list either.
            mri = state.mri if state.mri_arrival >= last_activity else state.mri and "none"
            if state.edited_mm or mri:
                edit = TargetEdit(arrival=arrival, name=state.name, position_mm=state.edited_mm, mri=mri)
                events.append(replace(edit, inherited=True, left_over=left_over))
        return events

    def save(self, snapshot: CaseSnapshot) -> CaseSnapshot:
        """Return the snapshot with the targets and the registration filled in."""
        return replace(
            snapshot,
            targets=tuple(self._states),
            last_target_id=self._last_id,
            registration=self._registration,
            registration_is_streamed=self._stale or self._repeats >= _STREAMED_AFTER,
        )

    def restore(self, snapshot: CaseSnapshot, shift_s: float) -> None:
        """Take up a snapshot. Adding `shift_s` takes its arrival times to the present clock."""
        if pose := snapshot.registration:
            self._registration = replace(pose, arrival=pose.arrival + shift_s)
            self._valid = pose.valid and is_affine(pose.matrix)
        self._stale, self._last_id = snapshot.registration_is_streamed, snapshot.last_target_id
        self._change([replace(state, mri_arrival=state.mri_arrival + shift_s) for state in snapshot.targets])

    def _recognise(self, targets: tuple[Target, ...]) -> dict[str, TargetState]:
        """Return, for each name in a new list, the known target that it is.

        The place decides before the name, since a viewer numbers its points anew when one is deleted.
        """
        known: dict[str, TargetState] = {}
        free = [state for state in self._states if state.lesion is None]
        for same_name, same_place in ((True, True), (False, True), (True, False)):
            for target in targets:
                matches = (
                    state
                    for state in free
                    if target.name not in known
                    and (state.given.name == target.name) == same_name
                    and (state.listed or (same_name and same_place))
                    and self._is_at(state, target) == same_place
                )
                if state := next(matches, None):
                    known[target.name] = state
                    free.remove(state)
        return known

    def _is_at(self, state: TargetState, target: Target) -> bool:
        """Whether a known target lies within MOVED_MM of a listed one."""
        if state.listed:
            return not _apart(state.given, target)
        position = self._in_world(target.position_mm)
        return bool(position and state.edited_mm and math.dist(position, state.edited_mm) <= MOVED_MM)

    def _listed(self, target: Target, known: TargetState | None) -> TargetState:
        """Merge a listed target with what is known of it. An edit stands until the list changes it."""
        if known is None:
            return TargetState(id=self._new_id(), given=target, listed=True)
        unmoved = (
            known.listed
            and not known.inherited
            and math.dist(known.given.position_mm, target.position_mm) <= _JITTER_MM
        )
        # A list that moves a name may have given it to another lesion.
        keeps_mri = self._is_at(known, target) and target.mri in (None, known.given.mri)
        return replace(
            known,
            given=target,
            listed=True,
            inherited=False,
            edited_mm=known.edited_mm if unmoved else None,
            mri=known.mri if keeps_mri else None,
            renamed=known.renamed if target.name == known.given.name and self._is_at(known, target) else None,
        )

    def _new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def _change(self, states: list[TargetState]) -> None:
        """Make these the targets, and place them."""
        self.revision += states != self._states
        self._states = states
        self._place()

    def _in_world(self, listed_mm: Point) -> Point | None:
        if self._registration_name is None:
            return listed_mm
        if (to_world := self.to_world) is None:
            return None
        x, y, z = apply(to_world, listed_mm).tolist()
        return x, y, z

    def _place(self) -> None:
        """Place every target in the world. One that has moved over MOVED_MM gets a new serial number."""
        before, self._placements = self._placements, {}
        for number, state in enumerate(self._states):
            position = state.edited_mm or self._in_world(state.given.position_mm)
            old = before.get(state.id) or _Placement(next(self._serials), None)
            if position and (state.anchor_mm is None or math.dist(position, state.anchor_mm) > MOVED_MM):
                self._states[number] = replace(state, anchor_mm=position)
                self._placements[state.id] = _Placement(next(self._serials), position)
            elif position and old.position and math.dist(position, old.position) <= _JITTER_MM:
                self._placements[state.id] = old
            else:
                self._placements[state.id] = _Placement(old.serial, position)
        placed = tuple(map(self._as_placed, self._states))
        if placed != self.placed:
            self.placed = placed

    def _as_placed(self, state: TargetState) -> PlacedTarget:
        placement = self._placements[state.id]
        registered = self._registration_name is not None and state.edited_mm is None
        return PlacedTarget(
            id=state.id,
            name=state.name,
            source="list" if state.listed else "edit" if state.lesion is None else "lesion",
            position_mm=placement.position,
            listed_mm=state.given.position_mm if registered else None,
            mri=None if state.mri == "none" else state.mri or state.given.mri,
            needle_angle_deg=state.given.needle_angle_deg,
            serial=placement.serial,
        )


def _apart(one: Target, other: Target) -> bool:
    return not math.dist(one.position_mm, other.position_mm) <= MOVED_MM


def _names(states: Iterable[TargetState]) -> list[str]:
    return [state.name for state in states]


def _renamed(state: TargetState, name: str) -> TargetState:
    """Rename a target. A listed one and a lesion are still known by their old names when they come again."""
    if state.listed or state.lesion is not None:
        return replace(state, renamed=name)
    return replace(state, given=replace(state.given, name=name))


def _unused_name(name: str, taken: Collection[str]) -> str:
    names = (f"{name[: MAX_NAME_CHARS - 6]} ({number})" for number in itertools.count(2))
    return next(each for each in names if each not in taken)


def _check(target: Target) -> None:
    if not 0 < len(target.name) <= MAX_NAME_CHARS:
        raise RefusedError(f"a target's name must have 1 to {MAX_NAME_CHARS} characters")
    if not all(abs(value) < FURTHEST_MM for value in (*target.position_mm, target.needle_angle_deg or 0)):
        raise RefusedError(f"target {target.name!r} has a position or angle that is not a usable number")
