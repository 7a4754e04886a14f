"""Pictures and parameter maps, and the outlines and suggestions that are drawn over them."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from sonograde.models.arrays import Array, Floats
from sonograde.streamer.results.base import LOCAL, Key, Point, Result


@dataclass(frozen=True, kw_only=True, eq=False)
class Map(Result):
    """One picture or parameter map, placed in the world."""

    type: ClassVar[str] = "map"
    repeats_on_replay: ClassVar[bool] = False  # the check makes again those that were recorded

    name: str
    """The stream and the quantity, such as `rf.malignancy`."""
    time: float
    """The scanner's time, in seconds, of the newest frame used."""
    pixels: Array = field(metadata=LOCAL)
    """(rows, columns), C order. float32 with NaN for unknown, or uint8 with 0 for unknown."""
    index_to_world: Floats
    """The 4 × 4 matrix that takes (column, row, 0, 1) to the world. It is sent as 16 numbers, row by row."""
    final: bool = False
    """True if the bolus is over, so that the map will not change again."""
    arrival_time: float | None = None
    """The scanner's time of the contrast's arrival, from which the times in a contrast map count."""
    bolus_number: int | None = None
    """The number of the bolus that a contrast parameter map was measured from."""
    covariance: Floats | None = field(default=None, metadata=LOCAL)
    """For training, on `dce.kappa`: each pixel's (4, 4), as `models.dce.uncertainty` describes it."""
    model: str | None = None
    """The identity of the model that made this map, if one did."""
    simulated: bool | None = None
    """True if that model was trained on the simulator."""
    blank: bool | None = None
    """True on the all-unknown map that replaces one that has stopped being true."""

    @property
    def key(self) -> Key:
        return self.type, self.name

    @property
    def method(self) -> str:
        """The name of the method that made the map."""
        return self.name.partition(".")[0]


@dataclass(frozen=True, kw_only=True, eq=False)
class Overlay(Result):
    """What is drawn over one map. It is made with that map, and is emptied when that map is blanked."""

    repeats_on_replay: ClassVar[bool] = False  # the check makes again those that were recorded

    source: str
    """The name of the map that it goes with."""
    time: float
    """That map's time."""
    blank: bool | None = None
    """True on the empty result that replaces one that has stopped being true."""

    @property
    def key(self) -> Key:
        return self.type, self.source

    @property
    def method(self) -> str:
        """The name of the method that made the map."""
        return self.source.partition(".")[0]


@dataclass(frozen=True, kw_only=True, eq=False)
class Outline:
    """One line in the image plane."""

    kind: Literal["gland", "lesion", "guide"]
    """What the line shows. A gland's or a lesion's is a closed loop, whose last point joins its first. The
    needle guide's has three points: its shallow end, the centre of a core, and its deep end."""
    target: str | None = None
    """The name of a lesion's target."""
    points_mm: Floats
    """The points in the world, sent as x, y, z, x, y, z and so on."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Outlines(Overlay):
    """Where the gland and the lesions cut a picture's plane, and the needle guide's line."""

    type: ClassVar[str] = "outlines"

    outlines: tuple[Outline, ...] = ()
    """The lines. One surface may give several, or none."""


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    """One connected suspicious region of a malignancy map."""

    position_mm: Point
    """The region's centre in the world."""
    area_mm2: float
    """The region's area."""
    score: float
    """The region's mean probability of malignancy."""
    source: str
    """The name of the map."""
    target: str | None = None
    """The name of the target that lies in the region or near it, if one does."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Suggestions(Overlay):
    """The suspicious regions of a steady RF map or of a final contrast map."""

    type: ClassVar[str] = "suggestions"

    suggestions: tuple[Suggestion, ...] = ()
    """The regions, with the greatest area times score first."""
    model: str | None = None
    """The identity of the model that made the map."""
    simulated: bool | None = None
    """True if that model was trained on the simulator."""
