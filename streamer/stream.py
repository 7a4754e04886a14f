"""What the engine asks of the RF stream and of the contrast stream.

The engine routes frames, keeps the books, mends clocks, pairs poses and tracks targets and cases. A
stream judges its own frames and turns them into readings and maps. A new case gets a new stream.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from sonograde.models.arrays import Floats
from sonograde.streamer.events import Frame
from sonograde.streamer.results import Grade, Map, Perfusion, PlacedTarget, Status
from sonograde.streamer.settings import Geometry

PLANE_TOLERANCE_MM = 2.0
"""A target further than this from the image plane is out of it."""


@dataclass(frozen=True, kw_only=True, eq=False)
class PlacedFrame:
    """A frame with its time and place worked out."""

    frame: Frame
    time: float
    """For results: the scanner's time or, where it sends none, seconds since its first frame."""
    clock_s: float
    """For intervals: always grows, also when the scanner's clock steps back."""
    stamped: bool
    """False when the times come from arrival, and so jitter more."""
    stepped: bool
    """The scanner's clock has just stepped back, so the interval since the last frame is an estimate."""
    plane_to_world: Floats | None
    """(4, 4) rigid, from (x, y, 0, 1) in mm. The identity when untracked; None when tracking is lost."""
    tracking_problem: str | None = None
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
    """Maps of one moment. It is cheap to make, and may be run later on another thread, or never."""

    run: Callable[[], list[Map]]
    """Spends its time outside the GIL, and changes nothing that a result depends on."""
    intact: Callable[[], bool]
    """Asked on the engine's thread after `run`: false if newer frames have overwritten its input."""
    final: bool = False
    """These maps will not be refreshed, so the job must not be skipped."""


class Stream(Protocol):
    """Only the engine's thread calls these."""

    @property
    def condition(self) -> Condition: ...

    def take(self, shot: PlacedFrame) -> str | None:
        """Use a frame, or return the snake_case reason why it was dropped."""

    def interrupt(self, condition: Condition) -> None:
        """Frames have stopped. This is the stream's condition until it next takes one."""

    def end(self) -> None:
        """No more frames will come: make final whatever can be."""

    def readings(self, targets: Sequence[PlacedTarget]) -> Sequence[Grade | Perfusion]:
        """One current reading for each target, in order. Every target has a position.

        Asked after each frame and each change. A reading is published unless it is the very object that
        was returned last time. What a stream keeps for a target, it keeps by `serial`.
        """

    def showing(self) -> Mapping[str, int]:
        """The maps that may be shown now, each with a number that changes when the old one turns false.

        When a name leaves or its number changes, the engine blanks that map and discards any in the making.
        """

    def job(self) -> MapJob | None:
        """The newest maps, or None. The very same object is returned until there is something newer."""
