"""The part of a site's settings that decides results."""

from abc import abstractmethod
from itertools import combinations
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
    """A table of the site file. It cannot be changed, and refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class _Probe(Section):
    """Where the samples of an RF frame lie in the image plane."""

    @property
    @abstractmethod
    def outline(self) -> Outline: ...

    @property
    @abstractmethod
    def line_length_mm(self) -> float:
        """The distance from a line's first sample to its last."""

    def positions(self, lines: int, samples: int) -> tuple[Floats, Floats]:
        """Return x and y in mm of every sample, each of shape (lines, samples)."""
        return self.outline.place(np.linspace(0, 1, lines)[:, None], np.linspace(0, 1, samples))


class Linear(_Probe):
    """The geometry of a linear probe's RF frames."""

    kind: Literal["linear"] = "linear"
    """The kind of probe."""
    width_mm: Annotated[Millimetres, Field(gt=0)]
    """The distance from the first line to the last."""
    depth_mm: Depths
    """The depths of the first and the last sample, `[near, far]`."""
    shape: tuple[Side, Side] | None = None
    """The frame size, `[lines, samples]` as the scanner sends it, for which this geometry holds. The default
    is the first size seen since start-up."""

    @property
    def outline(self) -> Rectangle:
        return Rectangle((-self.width_mm / 2, self.width_mm / 2), self.depth_mm)

    @property
    def line_length_mm(self) -> float:
        return self.depth_mm[1] - self.depth_mm[0]


class Convex(_Probe):
    """The geometry of a convex probe's RF frames."""

    kind: Literal["convex"] = "convex"
    """The kind of probe."""
    radius_mm: Depths
    """The distances of the first and the last sample from the centre of curvature, `[near, far]`."""
    angle_deg: Annotated[tuple[Degrees, Degrees], AfterValidator(_growing)]
    """The angles of the first and the last line from the probe's axis, `[first, last]`."""
    shape: tuple[Side, Side] | None = None
    """The frame size, `[lines, samples]` as the scanner sends it, for which this geometry holds. The default
    is the first size seen since start-up."""

    @property
    def outline(self) -> Sector:
        return Sector(self.radius_mm, self.angle_deg)

    @property
    def line_length_mm(self) -> float:
        return self.radius_mm[1] - self.radius_mm[0]


Geometry = Annotated[Linear | Convex, Field(discriminator="kind")]
FrameSizes = dict[tuple[int, int] | None, Geometry | None]
"""The frame sizes that a site's scale holds for, each with any geometry. None means the first size seen."""


class StreamSettings(Section):
    """The keys that every stream has."""

    device: Name
    """The name under which the frames arrive: their OpenIGTLink device name, or their ZeroMQ `device`."""
    model: Path | None = None
    """A folder from `sonograde train`, or `"phantom:"` for the built-in model of `scanner = "phantom"`.
    Without a model there are still pictures, holds, spectra and contrast parameter maps."""
    pose: Name | None = None
    """The name of the transform that tracks the probe. The stream's own `device` means each image's own
    matrix, with unit axes and its origin at the first pixel. Give every stream a `pose`, or none."""
    calibration: Annotated[tuple[float, ...], AfterValidator(_rigid)] | None = None
    """The rigid transform from the image plane, in mm, to the probe, as 16 numbers row by row. It is required
    with `pose`."""

    def frame_sizes(self) -> FrameSizes:
        """Return the sizes of the frames that these settings describe. Others are refused as a zoom."""
        return {None: None}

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
    """The size of a pixel, as one number or as `[across, down]`."""
    dynamic_range_db: Annotated[float, Field(ge=5, le=150)] | None = None
    """The range that grey levels 0 to 255 span. For video levels of 16 to 235, give 255/219 times the
    scanner's figure."""
    crop: Box | None = None
    """The panel to use, as `[left, top, right, bottom]` in pixels. The default is the whole frame."""
    origin_px: tuple[float, float] | None = None
    """The `[column, row]` of the whole frame where the probe's axis meets its face. It is required with a
    `pose` or a second stream, and is otherwise `[0, 0]`."""
    flip: Literal["x", "y", "xy"] | None = None
    """The axes to mirror. Use `"y"` when the scanner shows the probe at the bottom."""
    shape: tuple[Side, Side] | None = None
    """The frame size, `[rows, columns]`, for which the spacing holds. The default is the first size seen."""


Axis = Literal["frames", "rows", "columns", "colours", "lines", "samples", "iq"]
Levels = Annotated[tuple[float, float], AfterValidator(_growing)]


class ReadingSettings(Section):
    """How to read a file that leaves a doubt. Each refusal names the key that it needs."""

    trust: Literal["file", "site"] | None = None
    """Which is right when a file and the site file disagree on the frame rate, the spacing or the depth.
    Without it, such a file is refused. On a live link, `"site"` overrules the spacing that the link states,
    and `"file"` accepts its contrast frames at any rate."""
    variable: Name | None = None
    """The array that holds the frames, in a file that has several, such as `"data.cine"` or `"IQData{1}"`."""
    axes: tuple[Axis, ...] | None = None
    """What each axis of a file's array counts, in the order in which its shape is printed. Leave out axes of
    length 1. `"iq"` is an axis of length 2 that holds I and Q."""
    values: Literal["grey", "power", "amplitude", "db"] | Levels | None = None
    """What the numbers in a file's pictures are: grey levels from 0 to 255, linear power, linear amplitude,
    decibels, or grey levels from `[black, white]`, such as `[0, 1]`."""
    colour_model: Literal["rgb", "bgr", "ybr", "index"] | None = None
    """What a file's colours are, whatever it says. `"index"` takes a palette's index as the grey level."""


class RfSettings(ReadingSettings, PictureSettings, StreamSettings):
    """The stream that is graded from holds. Its frames are (lines, samples) of RF or I/Q, or B-mode
    pictures."""

    device: Name = "RF"
    samples: Samples | None = None
    """What a frame holds. `"iq_interleaved"` has I, Q, I, Q along each line, and `"iq_rows"` a row of I and
    then a row of Q. The default is what the data states, or else `"real"`."""
    frame_rate_hz: Annotated[float, Field(ge=1, le=MAX_FRAME_RATE_HZ)] = 20
    """The rate of the window's 100 frames. A faster stream is resampled to it, and a slower one is
    refused."""
    geometry: Annotated[
        tuple[Geometry, ...],
        BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
    ] = ()
    """Where the samples lie, as one geometry or a list with one for each depth setting. It is required for RF
    and I/Q."""
    orientation: Orientation | None = None
    """The frame's orientation in PLUS's letters. `N` in place of `F` reverses depth, and `U` in place of `M`
    mirrors the lines. The default is what the data states, or else `"FM"`."""
    needle_angle_deg: Degrees = 0
    """The needle's angle from the depth axis towards +x, for targets that state none."""
    needle_guide_mm: tuple[Annotated[float, Field(ge=-500, le=500)], Millimetres] | None = None
    """The `[x, y]` in the image at which the centre of a core through the needle guide lies. The guide's line
    runs through it at `needle_angle_deg`. With it, a core may be marked with no target."""

    def frame_sizes(self) -> FrameSizes:
        return {each.shape: each for each in self.geometry} if self.geometry else {self.shape: None}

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


class DceSettings(ReadingSettings, PictureSettings, StreamSettings):
    """The stream of contrast pictures."""

    device: Name = "Contrast"
    bmode_crop: Box | None = None
    """The B-mode panel of a dual-panel frame, in the form and size of `crop`."""
    frame_rate_hz: Annotated[float, Field(gt=0, le=MAX_FRAME_RATE_HZ)] | None = None
    """The rate at which a file's frames were taken. It is required for a file without frame times, and a file
    with them must agree. So must a live link."""

    def frame_sizes(self) -> FrameSizes:
        return {self.shape: None}


class Settings(Section):
    """The settings of a room that decide its results."""

    scanner: Name | None = None
    """A name for the scanner, probe and preset. A model carries the name that it was trained under, and the
    service refuses to start with any other."""
    registration: Name | None = None
    """The name of the transform that takes incoming targets to the world."""
    rf: RfSettings | None = None
    """The RF or B-mode stream."""
    dce: DceSettings | None = None
    """The contrast stream."""

    @property
    def streams(self) -> dict[str, StreamSettings]:
        """The methods' sections that the site has, by the method's name."""
        return {name: section for name, section in self if isinstance(section, StreamSettings)}

    @property
    def devices(self) -> set[str]:
        """The names of the frames and transforms that the site uses."""
        streams = self.streams.values()
        names = (self.registration, *(each.device for each in streams), *(each.pose for each in streams))
        return {name for name in names if name}

    @property
    def long_names(self) -> dict[str, str]:
        """The names that an OpenIGTLink header cuts short, by their first 20 bytes, if those are unique."""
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
        for (first, one), (second, other) in combinations(self.streams.items(), 2):
            both = f"[{first}] and [{second}]"
            if one.device == other.device:
                raise ValueError(f"{both} name the same `device`; give each its own")
            if (one.pose is None) != (other.pose is None):
                raise ValueError(f"{both} share their targets, so give both a `pose`, or neither")
        return self
