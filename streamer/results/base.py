"""What every result has, the scene that decides how long it stays true, and its plain form."""

import math
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, Literal

import numpy as np

Mri = Literal["low", "intermediate", "high"]
Point = tuple[float, float, float]
Status = Literal[
    "ok",
    "filling",
    "moving",
    "out_of_plane",
    "tracking_lost",
    "no_signal",
    "bad_signal",
    "unfamiliar",
    "no_model",
]

LOCAL = {"local": True}
"""Marks a field that `as_fields` leaves out."""
_PLAIN = frozenset({type(None), bool, int, str})

Key = tuple[str, str]
"""A result's type, and which one of that type it is."""


class Result:
    """Anything that the engine publishes."""

    type: ClassVar[str]
    """The result's name on the links and in recordings."""
    repeats_on_replay: ClassVar[bool] = True
    """The same events give the same result, so the replay check compares it. Load decides the others."""

    @property
    def key(self) -> Key:
        """A result replaces the earlier one with the same key."""
        return self.type, ""

    def outlasts(self, scene: "Scene") -> bool:
        """Whether the result is still true once this scene is published."""
        return True


@dataclass(frozen=True, kw_only=True)
class PlacedTarget:
    """One target of the case."""

    name: str
    """The name as last given."""
    position_mm: Point | None
    """The position in the world. It is absent while the registration is missing."""
    mri: Mri | None = None
    """The MRI level as last given."""
    cores: int = 0
    """The number of cores that have been taken where the target now is."""
    needle_angle_deg: float | None = None
    """The needle's angle at this target, if one was given in place of the site's."""
    id: int = 0
    """A number that stays the same through a move, a new name and a restart, and is never reused in the
    case."""
    source: Literal["list", "edit", "lesion", "guide"] = "list"
    """What added the target: a list, a `target_edit` or a lesion's surface. A list replaces only the targets
    that came in lists. `guide` stands in for the target of a core that was marked with none."""
    listed_mm: Point | None = None
    """Where its list put it, if a registration takes that to the world."""
    serial: int = field(default=0, metadata=LOCAL)
    """Changes whenever the target's readings must be forgotten. No two targets share one."""


@dataclass(frozen=True, kw_only=True)
class Scene(Result):
    """The case and its targets. A viewer drops what it holds for any other."""

    type: ClassVar[str] = "scene"

    case: int
    """The case's number, which counts from 1 in each run of the engine."""
    targets: tuple[PlacedTarget, ...]
    """Every target of the case."""
    started: float | None = None
    """The service's own clock when the case began. It tells apart two runs' cases of one number."""
    resumed: bool | None = None
    """True once the case has been taken up again after a restart."""
    label: str | None = None
    """The case's label, from its `case` mark or the last `case_label`."""
    gland: bool | None = None
    """True if the case has a gland."""

    @cached_property
    def target_names(self) -> frozenset[str]:
        """The names of the targets, which each reading is looked up in."""
        return frozenset(target.name for target in self.targets)


def as_plain(value: Any) -> Any:
    """Any part of a result as lists, dictionaries and scalars. Arrays are flattened, and NaN is None."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic):
        known = np.isfinite(value)
        plain = value if known.all() else np.where(known, value, np.array(None))
        return plain.ravel().tolist() if plain.ndim else plain.item()
    if isinstance(value, tuple | list):
        return [item if type(item) in _PLAIN else as_plain(item) for item in value]
    if is_dataclass(value):
        value = {name: getattr(value, name) for name in _shared_fields(value.__class__)}
    return {
        key: plain
        for key, item in value.items()
        if (plain := item if type(item) in _PLAIN else as_plain(item)) is not None
    }


@cache
def _shared_fields(kind: Any) -> tuple[str, ...]:
    shared = tuple(each.name for each in fields(kind) if "local" not in each.metadata)
    return ("type", *shared) if hasattr(kind, "type") else shared
