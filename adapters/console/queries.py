"""What the query of a request can say: which curve is wanted, and what an uploaded file is."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, Field, Json, ValidationError
from starlette.exceptions import HTTPException

from sonograde.adapters.anatomy.files import read_anatomy
from sonograde.adapters.links.control import Count
from sonograde.streamer.events import Command, Point
from sonograde.streamer.settings import Section

MAX_REGION_CORNERS = 100
"""This many follow a drawn outline closely, and keep the address short."""

_Coordinate = Annotated[float, Field(ge=-1e5, le=1e5)]
_Corner = tuple[_Coordinate, _Coordinate, _Coordinate]


class CurveAtPoint(BaseModel):
    """Asks for the contrast curve at a world position."""

    x: _Coordinate
    y: _Coordinate
    z: _Coordinate

    @property
    def position_mm(self) -> Point:
        return self.x, self.y, self.z


class CurveOfRegion(BaseModel):
    """Asks for the mean contrast curve inside an outline, whose corners are in the world."""

    outline: Json[Annotated[list[_Corner], Field(min_length=3, max_length=MAX_REGION_CORNERS)]]


def curve_query(query: Mapping[str, str]) -> CurveAtPoint | CurveOfRegion:
    try:
        return (CurveOfRegion if "outline" in query else CurveAtPoint).model_validate(dict(query))
    except ValidationError as error:
        raise HTTPException(
            400,
            "Give a world position in millimetres, as in /curve?x=2&y=15&z=0, or an `outline` as a JSON list "
            f"of 3 to {MAX_REGION_CORNERS} positions, each [x, y, z].",
        ) from error


class Upload(Section):
    """What the request's query says of the file in its body."""

    name: Annotated[str, Field(min_length=1, max_length=255)]
    """The file's name, whose ending gives its format."""
    gland: bool = False
    axes: Literal["LPS", "RAS"] | None = None
    """The file's axes, if it does not state them."""
    case: Count | None = None

    def read(self, data: bytes) -> Command:
        """Return the command that loads the file. This can take seconds."""
        return read_anatomy(self.name, data, axes=self.axes, gland=self.gland, case=self.case)
