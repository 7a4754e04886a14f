"""Everything that can happen to the engine. Results depend on these and on nothing else.

`arrival` is when the adapter had the whole message, in seconds of `time.perf_counter()`; for a file it
is the file's own time. `time` is the sender's clock, and 0 if it has none. `link` names the connection.
A command that gives a `case` is refused in any other, so that it cannot reach the next patient.
"""

from dataclasses import dataclass, field
from typing import Literal

from sonograde.models.anatomy import Surface
from sonograde.models.arrays import Array, Floats
from sonograde.models.folder import ModelFolder
from sonograde.streamer.results import Findings
from sonograde.streamer.results import Mri as Mri
from sonograde.streamer.results import Point as Point

Layout = Literal["real", "iq_interleaved", "iq_rows"]
Orientation = Literal["FM", "NM", "FU", "NU"]

FILE_LINK = "file"
"""The `link` of the frames and poses that a scanner's file gives."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Frame:
    """One image from the scanner."""

    arrival: float
    device: str
    time: float
    pixels: Array
    """RF as (lines, samples); a picture as (rows, columns) or (rows, columns, colours). Native byte
    order, and never written to again: the recorder reads it later."""
    link: str = ""
    index: int | None = None
    """The sender's frame counter, which reveals frames lost on the way."""
    samples: Layout | None = None
    """The layout that the data states. The site file's overrides it."""
    orientation: Orientation | None = None
    """The orientation that the data states. The site file's overrides it."""
    picture_orientation: str | None = None
    """A picture's letters, such as MF, where the data states those. They do not say how RF lies."""
    matrix: Floats | None = None
    """(4, 4) from (column, row, 0, 1) to the world, where the image carries its own. A change of its scale
    means a zoom."""
    spacing_mm: tuple[float, float] | None = None
    """The size of a pixel, across and down, where a link states one. A picture's must be the site's."""
    scanner_settings: str = ""
    """Any depth or spacing that the scanner reports, as text. A change means a zoom."""
    late: bool = False
    """The service is catching up, so a grade of this frame would be stale."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Pose:
    """A named transform: the probe's pose, a registration, or one that the site does not use."""

    arrival: float
    device: str
    time: float
    matrix: Floats
    valid: bool = True
    link: str = ""


@dataclass(frozen=True)
class Target:
    """A place to be biopsied, as a list gives it."""

    name: str
    position_mm: Point
    mri: Mri | None = None
    needle_angle_deg: float | None = None
    """Overrides the site's angle."""


@dataclass(frozen=True, kw_only=True)
class Targets:
    """Replaces the last list. The site's registration, if it names one, is applied to these positions."""

    arrival: float
    targets: tuple[Target, ...]
    left_over: bool = False
    """See `TargetEdit`."""
    case: int | None = None


@dataclass(frozen=True, kw_only=True)
class TargetEdit:
    """A change to one target. A position is in the world, and adds the target if it is new."""

    arrival: float
    name: str
    position_mm: Point | None = None
    mri: Mri | Literal["none"] | None = None
    new_name: str | None = None
    remove: bool = False
    inherited: bool = False
    """The target comes from a case that timed out, so the next list replaces it too."""
    left_over: bool = False
    """It was there when that case's patient was last seen, so a new surface or target removes it as well."""
    case: int | None = None


@dataclass(frozen=True, eq=False)
class Lesion:
    """An outlined lesion, which gives a target at its centre."""

    name: str
    surface: Surface
    mri: Mri | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Anatomy:
    """Adds to the case's anatomy. A gland replaces the last one, and a lesion the one of the same name.

    The site's registration, if it names one, is applied to these surfaces.
    """

    arrival: float
    gland: Surface | None = None
    lesions: tuple[Lesion, ...] = ()
    remove_gland: bool = False
    case: int | None = None

    @property
    def surfaces(self) -> list[Surface]:
        """The gland, if there is one, and then the lesions."""
        return [*filter(None, [self.gland]), *(lesion.surface for lesion in self.lesions)]


@dataclass(frozen=True, kw_only=True)
class CaseLabel:
    """Labels the running case. An empty label removes the last one."""

    arrival: float
    label: str
    case: int | None = None


@dataclass(frozen=True, kw_only=True)
class Mark:
    """The operator says that a new case has begun, that contrast was injected, or that a core was taken.

    A core with no target lies on the site's needle guide.
    """

    arrival: float
    what: Literal["case", "bolus", "core"]
    target: str | None = None
    time: float | None = None
    label: str | None = None
    case: int | None = None


@dataclass(frozen=True, kw_only=True)
class CoreEdit:
    """Corrects a core's mark: either undoes it, or moves it to another target."""

    arrival: float
    id: int | None = None
    """The core's id. Without one, the core that was marked last is meant."""
    undo: bool = False
    target: str | None = None
    case: int | None = None


@dataclass(frozen=True, kw_only=True)
class Drop:
    """Messages that never reached the engine. They count as both received and dropped."""

    arrival: float
    device: str
    """The device's name, or the link's where the message was too broken to tell."""
    reason: str
    """One snake_case word from a fixed set, such as `bad_crc`, `malformed` or `too_large`."""
    detail: str = ""
    count: int = 1
    control: Literal["targets", "mark"] | None = None
    """Set if the message was a list of targets or a mark, whose loss the room must be told of."""
    targets: tuple[Target, ...] | None = None
    """The targets of a refused list that could be read."""


@dataclass(frozen=True, kw_only=True)
class LinkChange:
    """A link has opened, gained or lost a peer, or gone down."""

    arrival: float
    link: str
    state: Literal["listening", "connected", "frozen", "down"]
    """`frozen`: the peer sends keep-alives but no frames."""
    peers: int = 0
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class ModelChange:
    """A model that has passed its checks takes over a stream or, if `stream` is `risk`, the risk."""

    arrival: float
    stream: str
    folder: ModelFolder = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class SizeSeen:
    """A frame size that a geometry was tied to in an earlier case, and the scanner's settings then."""

    arrival: float
    device: str
    shape: tuple[int, int]
    scanner_settings: str
    matrix_spacing: tuple[float, float] | None = None
    """The scale of the frames' own matrix, which may be a dummy."""


@dataclass(frozen=True, kw_only=True)
class CaseNumber:
    """Opens the recording of any case but a run's first, so that a replay numbers it as the service did."""

    arrival: float
    case: int


@dataclass(frozen=True, kw_only=True)
class TargetState:
    """All that the engine knows of one target."""

    id: int
    given: Target
    """The target as its list gave it or, if an edit added it, as that did."""
    listed: bool
    edited_mm: Point | None = None
    """Where an edit put it. That is in the world, so the registration does not apply."""
    mri: Mri | Literal["none"] | None = None
    """The MRI level that an edit set. It outlives a list that says nothing new of the target."""
    mri_arrival: float = 0.0
    anchor_mm: Point | None = None
    """Where it was in the world when its readings began."""
    inherited: bool = False
    left_over: bool = False
    """See `TargetEdit` for both."""
    renamed: str | None = None
    """The name that an edit gave a listed target or a lesion. It outlives a list that repeats the old one."""
    lesion: int | None = None
    """The checksum of the surface at whose centre the target lies."""

    @property
    def name(self) -> str:
        return self.renamed or self.given.name


@dataclass(frozen=True, kw_only=True, eq=False)
class CaseSnapshot:
    """All that a case needs in order to go on after a restart. Its times are arrivals."""

    findings: Findings
    started: float
    targets: tuple[TargetState, ...] = ()
    registration: Pose | None = None
    registration_is_streamed: bool = False
    sizes: tuple[SizeSeen, ...] = ()
    last_target_id: int = 0
    last_core_id: int = 0
    last_activity: float | None = None
    last_contrast: float | None = None
    gland: int | None = None
    """The checksum of the gland's surface."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Resume:
    """The service has been started again. The case goes on from the snapshot, and from nothing else."""

    arrival: float
    snapshot: CaseSnapshot
    last_arrival: float
    """When the last event before the restart arrived, on the clock of the snapshot's times."""
    down_s: float
    """How long ago that was."""
    surfaces: tuple[Surface, ...] = ()
    """The surfaces that the snapshot names by their checksums."""


@dataclass(frozen=True, kw_only=True)
class Tick:
    """Time has passed, so that time-outs need no clock."""

    arrival: float


@dataclass(frozen=True, kw_only=True)
class End:
    """No more input: a file has ended, or the service is stopping."""

    arrival: float


Command = Targets | TargetEdit | Anatomy | CaseLabel | Mark | CoreEdit
Event = Frame | Pose | Command | Drop | LinkChange | ModelChange | SizeSeen | CaseNumber | Resume | Tick | End
