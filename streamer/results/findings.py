"""The published record of a case: its cores, and what was read at each of its targets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from sonograde.streamer.results.base import PlacedTarget, Point, Result, Scene, Status
from sonograde.streamer.results.readings import Grade, Perfusion, Reading


@dataclass(frozen=True, kw_only=True, eq=False)
class Core:
    """One marked core, and the readings that stand for it."""

    id: int
    """The number by which a `core_edit` names this core. It is never reused in the case."""
    number: int
    """The core's place among those of the case, from 1, leaving out any whose marks were undone."""
    target: PlacedTarget
    """The target with its name and place at the firing, its MRI level as last corrected, and the `cores`
    taken there before."""
    target_core: int
    """The core's place among those under its target's name, from 1, as in a sheet's `core` column."""
    label: str | None = None
    """The label of the core's mark."""
    time: float | None = None
    """The scanner's time of the firing if the RF showed it, and otherwise of the mark."""
    firing_seen: bool = False
    """True if the mark was paired with a firing that the RF showed."""
    position_mm: Point | None = None
    """The core's centre in the world: in the image plane, at the target. Without a `direction`, it is only
    the target's position."""
    direction: Point | None = None
    """The unit vector along which the needle travelled. It is absent unless an RF frame showed the target in
    its plane as the needle fired."""
    status: Status
    """The status of `hold` or, without one, what the target showed as the needle fired."""
    reason: str | None = None
    """Why the core has no grade."""
    hold: Grade | None = None
    """The last full, steady window before the needle. It has a grade only if `status` is `ok`."""
    perfusion: Perfusion | None = None
    """The reading of the last bolus before the core or, without one, the first after it. It has no
    `curve`."""
    others: Mapping[str, Reading] | None = None
    """What any further method showed at the target when the core was marked, by the reading's type."""


@dataclass(frozen=True, kw_only=True, eq=False)
class TargetFinding:
    """What was read at one target in one place. A target that moves over 1 mm begins another."""

    target: PlacedTarget
    """The target as it was in this place."""
    fate: Literal["moved", "removed"] | None = None
    """How the target left this place, once it has."""
    grade: Grade | None = None
    """Its latest grade without flags or, failing that, its latest grade. If it has had no grade, this is the
    reading that came nearest to one."""
    last: Grade | None = None
    """Its latest `ok` reading, if that is not `grade`."""
    perfusions: tuple[Perfusion, ...] = ()
    """One for each bolus that was measured here, without its `curve`, or else one that says why none was."""
    others: Mapping[str, Reading] | None = None
    """Any further method's latest `ok` reading or, without one, its latest, by the reading's type."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Findings(Result):
    """The record of a case. Whatever shows, lists or trains on a core takes it from here."""

    type: ClassVar[str] = "findings"

    case: int
    """The case's number, as in `scene`."""
    label: str | None = None
    """The case's label, as in `scene`."""
    cores: tuple[Core, ...] = ()
    """Every marked core, in the order marked."""
    targets: tuple[TargetFinding, ...] = ()
    """An entry for each place where a target was read."""

    def outlasts(self, scene: Scene) -> bool:
        return self.case == scene.case
