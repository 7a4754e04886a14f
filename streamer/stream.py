"""What the engine asks of a method's stream.

The engine routes and counts frames, repairs their timestamps, pairs them with poses, and keeps the targets
and the case. A stream judges its own frames and turns them into readings and maps. Each case gets a new
stream, so that nothing of one patient can reach the next.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sonograde.models.arrays import Bools, Floats
from sonograde.streamer.events import Frame
from sonograde.streamer.results import (
    BolusStatus,
    Curve,
    Map,
    Needle,
    PlacedTarget,
    Point,
    Reading,
    RegionCurve,
    Status,
)
from sonograde.streamer.settings import Geometry

PLANE_TOLERANCE_MM = 2.0
"""A target further than this from the image plane is out of it."""

Region = Sequence[Point] | Bools
"""The corners of an outline in the world, or a (rows, columns) mask on the pixels of the parameter maps."""
RegionReader = Callable[[Region], RegionCurve | None]
"""Measures regions in one moment of a bolus. It may be called later and on any thread."""


@dataclass(frozen=True, kw_only=True, eq=False)
class PlacedFrame:
    """A frame with its time and its place in the world worked out."""

    frame: Frame
    time: float
    """The time that results carry: the scanner's or, where it sends none, seconds since its first frame."""
    clock_s: float
    """The time to measure intervals by. It always grows, also when the scanner's clock steps back."""
    stamped: bool
    """False when the times come from arrival, and so jitter more."""
    stepped: bool
    """The scanner's clock has just stepped back, so the interval since the last frame is an estimate."""
    plane_to_world: Floats | None
    """(4, 4) rigid, from (x, y, 0, 1) in mm. The identity when untracked; None when tracking is lost."""
    tracking_problem: str | None = None
    """Why there is no `plane_to_world`, in words for the operator."""
    geometry: Geometry | None = None
    """For RF: the site's geometry for this frame's size."""


@dataclass(frozen=True)
class Condition:
    """How a stream is doing, whatever the targets."""

    status: Status
    reason: str | None = None
    progress: float = 0.0
    no_tissue: bool = False
    """The frames are known to hold nothing new of a patient: air, noise, or a frozen picture."""


@dataclass(frozen=True, kw_only=True, eq=False)
class MapJob:
    """The work of making one moment's maps. It may be run later on another thread, or never."""

    run: Callable[[], list[Map]]
    """Makes the maps. It spends its time outside the GIL, and changes nothing that a result depends on."""
    intact: Callable[[], bool]
    """Asked on the engine's thread after `run`: false if newer frames have overwritten its input."""
    final: bool = False
    """These maps will not be refreshed, so the job must not be skipped."""
    guide: Needle | None = None
    """Where the needle guide lies in the job's picture, if the site has one."""


class Stream(Protocol):
    """One method's state during one case. Only the engine's thread calls it.

    A stream subclasses this, and implements the first six members. The others have defaults.
    """

    @property
    def condition(self) -> Condition:
        """The stream's status, which `health` shows."""
        ...

    def take(self, placed: PlacedFrame, /) -> str | None:
        """Use a frame, or return the snake_case reason why it was dropped."""
        ...

    def interrupt(self, condition: Condition, /) -> None:
        """Note that usable frames have stopped. This is the stream's condition until it next takes one."""
        ...

    def readings(self, targets: Sequence[PlacedTarget], /) -> Sequence[Reading]:
        """Return one current reading for each target, in order. Every target has a position.

        The engine asks after each frame and each change. It publishes a reading unless that is the very
        object that was returned last time. What a stream keeps for a target, it keeps by `serial`.
        The RF stream may also be given the needle guide, whose position is in the image plane.
        """
        ...

    def showing(self) -> Mapping[str, int]:
        """Name the maps that may be shown now, each with a number that changes when the last one is outdated.

        When a name leaves or its number changes, the engine blanks that map and discards any in the making.
        """
        ...

    def job(self) -> MapJob | None:
        """Return the job for the newest maps. It is the very same object until there is something newer."""
        ...

    def end(self) -> None:
        """Make final whatever can be, since no more frames will come."""
        return

    def pass_time(self, arrival: float, /) -> None:
        """Take the arrival time of the case's newest event, for timers that run on without frames."""
        return

    def change_model(self, model: Any, /) -> bool:
        """Go on with another model, or return False to be replaced by a new stream that has it."""
        return False

    @property
    def shows_tissue(self) -> bool:
        """Whether a frame that the stream could use proves that a patient is there, so the case goes on."""
        return True

    def shows_no_tissue(self, examined: bool, since_contrast_s: float, /) -> bool:
        """Whether the newest frame is known to be empty, so that a recording may leave it out.

        `examined` says that the frame had the right form, size and pose for the stream to look at it.
        `since_contrast_s` is the time since the case last had bubbles or a bolus mark.
        """
        return self.condition.no_tissue

    def curve_at(self, world_mm: Point, /) -> Curve | None:
        """Return the time-intensity curve at a place, for a viewer that clicks there."""
        return None

    def region_reader(self) -> RegionReader | None:
        """Return the function that gives a region's mean curve, if there are curves to show."""
        return None

    # The rest concerns only streams that follow injections of contrast.

    @property
    def bolus(self) -> BolusStatus | None:
        """How far the newest bolus has come."""
        return None

    @property
    def bubbles(self) -> bool:
        """Whether the newest frame lies within a bolus's passage. The case then flags RF grades."""
        return False

    def mark_bolus(self, time: float | None, /) -> None:
        """Note that the operator has marked an injection, at this time on the scanner's clock or now."""
        return

    def forget_bolus(self) -> None:
        """Drop a finished bolus that is so old that its patient may have left."""
        return

    def number_boluses_from(self, first: int, /) -> None:
        """Give the next bolus this number, in a case that has had boluses before this stream."""
        return
