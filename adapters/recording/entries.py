"""What a recording holds: the engine's events and results, and the recorder's own notes defined here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, get_args

from sonograde.models.folder import ModelFolder
from sonograde.streamer import events, results

FORMAT_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class Opening:
    """A recording's first entry. It holds all that a replay needs besides the events."""

    format_version: int = FORMAT_VERSION
    software: str
    machine: str | None = None
    """A checksum of the host's name."""
    started: datetime
    arrival: float
    """What the events' clock read at `started`."""
    case: int
    label: str | None = None
    """The label of the mark that began the case."""
    carried: int = 0
    """How many of the first events only restate what the last case left behind."""
    site: Mapping[str, Any]
    models: Mapping[str, ModelFolder] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class MapsTaken:
    """A refresh was taken from the engine here. Its maps come later, if they were still true."""

    refresh: int
    stream: str


@dataclass(frozen=True, kw_only=True)
class MapsMade:
    """The maps that follow are that refresh's."""

    refresh: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Checkpoint:
    """What a service needs to go on from here, if this one is killed. It follows its event's results."""

    snapshot: events.CaseSnapshot
    models: Mapping[str, str]
    """The identities of the models in use, by the name of their method."""


Cause = Literal["slow_disk", "full_disk", "disk_error", "unwritable", "damaged", "cut", "no_tissue"]


@dataclass(frozen=True, kw_only=True)
class Gap:
    """Something is missing here."""

    cause: Cause
    count: int = 1
    """Events that were not recorded or, in a damaged file, entries of any kind."""
    seconds: float = 0.0
    device: str | None = None
    """Set when only this device's frames are missing."""


@dataclass(frozen=True)
class NextCase:
    """The next case began here. Nothing of it is written, since it is another patient's."""


@dataclass(frozen=True)
class Closing:
    """A recording's last entry, unless the service was killed."""


Entry = events.Event | results.Result | Opening | MapsTaken | MapsMade | Checkpoint | Gap | NextCase | Closing

# A channel's number is part of the format, so that no chunk needs another to be understood.
CHANNELS: dict[type, tuple[int, str]] = {
    Opening: (1, "/recording/opening"),
    MapsTaken: (2, "/recording/maps_taken"),
    MapsMade: (3, "/recording/maps_made"),
    Gap: (4, "/recording/gap"),
    NextCase: (5, "/recording/next_case"),
    Closing: (6, "/recording/closing"),
    Checkpoint: (8, "/recording/checkpoint"),
    events.Frame: (20, "/events/frame"),
    events.Pose: (21, "/events/pose"),
    events.Targets: (22, "/events/targets"),
    events.TargetEdit: (23, "/events/target_edit"),
    events.Mark: (24, "/events/mark"),
    events.Drop: (25, "/events/drop"),
    events.LinkChange: (26, "/events/link_change"),
    events.ModelChange: (27, "/events/model_change"),
    events.Tick: (28, "/events/tick"),
    events.End: (29, "/events/end"),
    events.SizeSeen: (30, "/events/size_seen"),
    events.CoreEdit: (31, "/events/core_edit"),
    events.CaseNumber: (32, "/events/case_number"),
    events.Resume: (33, "/events/resume"),
    events.Anatomy: (34, "/events/anatomy"),
    events.CaseLabel: (35, "/events/case_label"),
    results.Grade: (40, "/results/grade"),
    results.Perfusion: (41, "/results/perfusion"),
    results.Map: (42, "/results/map"),
    results.Scene: (43, "/results/scene"),
    results.Health: (44, "/results/health"),
    results.Findings: (45, "/results/findings"),
    results.Result: (46, "/results/other"),  # any other result, told apart by its `type`
    results.Guide: (47, "/results/guide"),
    results.Outlines: (48, "/results/outlines"),
    results.Suggestions: (49, "/results/suggestions"),
}
PIXEL_CHANNELS: dict[type, tuple[int, str]] = {
    events.Frame: (60, "/pixels/frame"),
    results.Map: (61, "/pixels/map"),
}
PIXEL_CHANNEL_NUMBERS = frozenset(number for number, _ in PIXEL_CHANNELS.values())
SPARE_CHANNEL = (7, "/recording/spare")

_VITAL = (
    Opening,
    NextCase,
    Closing,
    *get_args(events.Command),
    events.ModelChange,
    events.SizeSeen,
    events.CaseNumber,
    events.Resume,
    results.Scene,
)


def channel_of(kind: type) -> int:
    """Return the number of the channel that entries of this class are written to."""
    return CHANNELS.get(kind, CHANNELS[results.Result])[0]


def channels_of(kinds: tuple[type, ...]) -> set[int]:
    """Return the numbers of the channels that may hold entries of these classes or of their subclasses."""
    subclasses = (each for each in CHANNELS if issubclass(each, kinds))
    return set(map(channel_of, (*kinds, *subclasses)))


def is_vital(entry: Entry, case: Opening) -> bool:
    """Whether the rest of a case makes no sense without an entry, which is shed last and written twice."""
    if isinstance(entry, events.Pose):
        return entry.device == case.site.get("registration")
    return isinstance(entry, _VITAL) or (isinstance(entry, events.Drop) and bool(entry.targets))
