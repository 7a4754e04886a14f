"""What the query of a request can say: which curve is wanted, and what an uploaded file is."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Annotated, Literal

from pydantic import BaseModel, Field, Json, NonNegativeInt, ValidationError
from starlette.exceptions import HTTPException

from sonograde.adapters.anatomy.files import merged, read_anatomy
from sonograde.adapters.links.control import Count
from sonograde.models.errors import InputError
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
    """What the request's query says of the files in its body, which follow one another."""

    name: Annotated[list[Annotated[str, Field(min_length=1, max_length=255)]], Field(min_length=1)]
    """Each file's name, whose ending gives its format."""
    size: list[NonNegativeInt]
    """Each file's length in bytes. A single file needs none."""
    gland: bool = False
    axes: Literal["LPS", "RAS"] | None = None
    """The axes of the files that do not state them."""
    case: Count | None = None

    def read(self, data: bytes) -> list[Command]:
        """Return the commands that load the files together. This can take seconds."""
        sizes = self.size or [len(data)]
        if len(sizes) != len(self.name) or sum(sizes) != len(data):
            raise InputError("Give each `name` a `size` in bytes. The sizes must add up to the body's.")
        read = [
            read_anatomy(name, data[start:end], axes=self.axes, gland=self.gland)
            for name, (start, end) in zip(self.name, pairwise(accumulate(sizes, initial=0)), strict=True)
        ]
        return [replace(event, case=self.case) for event in merged(read)]
