"""The part of a site's settings that decides results."""

from abc import abstractmethod
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from sonograde.models.arrays import Floats
from sonograde.models.rf.geometry import Outline, Rectangle, Sector
from sonograde.streamer.events import Layout, Orientation
from sonograde.streamer.limits import MAX_FRAME_RATE_HZ, MAX_FRAME_SIDE, MAX_NAME_CHARS
from sonograde.streamer.transforms import is_rigid


def _growing(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] >= span[1]:
        raise ValueError("the first value must be less than the second")
    return span


def _rigid(numbers: tuple[float, ...]) -> tuple[float, ...]:
    if len(numbers) != 16 or not is_rigid(np.reshape(numbers, (4, 4))):
        raise ValueError(
            "must be a rigid transform in millimetres, as 16 numbers row by row; "
            "PLUS's ImageToProbe is in pixels and must be converted"
        )
    return numbers


Samples = Literal[Layout, "bmode"]
"""What a frame of the RF stream holds."""
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS)]
Side = Annotated[int, Field(ge=2, le=MAX_FRAME_SIDE)]
Millimetres = Annotated[float, Field(ge=0, le=500)]
Degrees = Annotated[float, Field(ge=-180, le=180)]
Depths = Annotated[tuple[Millimetres, Millimetres], AfterValidator(_growing)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class _Probe(Section):
    @property
    @abstractmethod
    def outline(self) -> Outline: ...

    def positions(self, lines: int, samples: int) -> tuple[Floats, Floats]:
        """x and y in mm of every sample, each (lines, samples)."""
        return self.outline.place(np.linspace(0, 1, lines)[:, None], np.linspace(0, 1, samples))


class Linear(_Probe):
    kind: Literal["linear"] = "linear"
    width_mm: Annotated[Millimetres, Field(gt=0)]
    depth_mm: Depths
    shape: tuple[Side, Side] | None = None

    @property
    def outline(self) -> Rectangle:
        return Rectangle((-self.width_mm / 2, self.width_mm / 2), self.depth_mm)


class Convex(_Probe):
    kind: Literal["convex"] = "convex"
    radius_mm: Depths
    angle_deg: Annotated[tuple[Degrees, Degrees], AfterValidator(_growing)]
    shape: tuple[Side, Side] | None = None

    @property
    def outline(self) -> Sector:
        return Sector(self.radius_mm, self.angle_deg)


Geometry = Annotated[Linear | Convex, Field(discriminator="kind")]


class StreamSettings(Section):
    device: Name
    model: Path | None = None
    pose: Name | None = None
    """The transform that tracks the probe. The stream's own `device` means the image's own matrix."""
    calibration: Annotated[tuple[float, ...], AfterValidator(_rigid)] | None = None

    @model_validator(mode="after")
    def _pose_is_calibrated(self) -> Self:
        if self.pose is not None and self.calibration is None:
            raise ValueError("`pose` needs `calibration`: 16 numbers from the image plane to the probe")
        if self.pose is None and self.calibration is not None:
            raise ValueError("`calibration` needs `pose`: the name of the transform that tracks the probe")
        return self


Spacing = Annotated[float, Field(ge=0.005, le=2)]
Pixel = Annotated[int, Field(ge=0, le=MAX_FRAME_SIDE)]
Box = tuple[Pixel, Pixel, Pixel, Pixel]
"""Left, top, right and bottom, in pixels of the whole frame."""


class PictureSettings(Section):
    """Where the pixels of a scanner's picture lie, and what their grey levels mean."""

    spacing_mm: Spacing | tuple[Spacing, Spacing] | None = None
    """One number, or (across, down)."""
    dynamic_range_db: Annotated[float, Field(ge=5, le=150)] | None = None
    crop: Box | None = None
    origin_px: tuple[float, float] | None = None
    flip: Literal["x", "y", "xy"] | None = None
    shape: tuple[Side, Side] | None = None
    """(rows, columns) for which the spacing holds; otherwise the first size seen."""


class RfSettings(PictureSettings, StreamSettings):
    device: Name = "RF"
    samples: Samples | None = None
    frame_rate_hz: Annotated[float, Field(ge=1, le=MAX_FRAME_RATE_HZ)] = 20
    geometry: Annotated[
        tuple[Geometry, ...],
        BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
    ] = ()
    orientation: Orientation | None = None
    needle_angle_deg: Degrees = 0

    @model_validator(mode="after")
    def _settings_suit_the_samples(self) -> Self:
        if self.samples == "bmode" and (self.geometry or self.orientation):
            raise ValueError(
                'with `samples = "bmode"`, `spacing_mm` and `flip` replace `geometry` and `orientation`'
            )
        for name in PictureSettings.model_fields:
            if self.samples != "bmode" and getattr(self, name) is not None:
                raise ValueError(
                    f'`{name}` is for pictures: add `samples = "bmode"`, or describe RF frames in `geometry`'
                )
        return self


class DceSettings(PictureSettings, StreamSettings):
    device: Name = "Contrast"
    bmode_crop: Box | None = None
    """The B-mode panel of a dual-panel frame. It has the size of `crop`."""
    frame_rate_hz: Annotated[float, Field(gt=0, le=MAX_FRAME_RATE_HZ)] | None = None
    """Only for files that hold no frame times."""


class Settings(Section):
    scanner: Name | None = None
    registration: Name | None = None
    rf: RfSettings | None = None
    dce: DceSettings | None = None

    @property
    def devices(self) -> set[str]:
        """The names of the frames and transforms that the site uses."""
        streams = [each for each in (self.rf, self.dce) if each]
        names = (self.registration, *(each.device for each in streams), *(each.pose for each in streams))
        return {name for name in names if name}

    @property
    def long_names(self) -> dict[str, str]:
        """By the 20 bytes of each that an OpenIGTLink header holds, unless those fit another name too."""
        cut = {name: name.encode()[:20].decode(errors="ignore") for name in self.devices}
        shorts = [*cut.values()]
        return {short: name for name, short in cut.items() if short != name and shorts.count(short) == 1}

    @model_validator(mode="after")
    def _streams_agree(self) -> Self:
        rf, dce = self.rf, self.dce
        if dce and dce.origin_px is None and (rf or dce.pose):
            raise ValueError(
                "[dce] needs `origin_px = [column, row]`, where the probe's axis meets its face, "
                "when there is an [rf] section or a `pose`"
            )
        if rf and rf.samples == "bmode" and rf.origin_px is None and (dce or rf.pose):
            raise ValueError(
                "[rf] needs `origin_px = [column, row]`, where the probe's axis meets its face, "
                "when there is a [dce] section or a `pose`"
            )
        if rf and dce and rf.device == dce.device:
            raise ValueError("[rf] and [dce] name the same `device`; give each its own")
        if rf and dce and (rf.pose is None) != (dce.pose is None):
            raise ValueError("[rf] and [dce] share their targets, so give both a `pose`, or neither")
        return self
