"""Brings a scanner's frame to one form: (lines, numbers), with x and depth growing and I/Q interleaved."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from PIL import Image

from sonograde.models.arrays import Array, read_only
from sonograde.models.rf.baseband import Signal
from sonograde.models.rf.geometry import Outline, Rectangle, SampleGrid
from sonograde.models.rf.spectra_kernel import MIN_WIDTH

SampleOrder = Literal["real", "iq_interleaved", "iq_rows"]

ADD_BMODE = 'If the scanner sends B-mode, add `samples = "bmode"` to [rf]; otherwise check [rf] `device`.'
_LEAST_PICTURE_MM = 5
"""A picture with a shorter side holds too little speckle to be registered."""


@dataclass(frozen=True)
class RfLayout:
    """How to read frames of RF or I/Q, whose `shape` and `dtype` are those that the scanner sends.

    `orientation` is PLUS's code: samples run away from the probe (F) or towards it (N), and lines run
    towards its marked side (M) or away from it (U).

    >>> layout = RfLayout((8, 64), np.dtype(np.int16), Rectangle((-2, 2), (0, 10)), samples="iq_rows")
    >>> layout.arrange(np.zeros((8, 64), np.int16)).shape
    (4, 128)
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    outline: Outline
    samples: SampleOrder = "real"
    orientation: Literal["FM", "NM", "FU", "NU"] = "FM"

    @property
    def signal(self) -> Signal:
        return signal_of(self.samples)

    @property
    def stored(self) -> np.dtype:
        """The type of arranged frames. There are only two, since each costs a compilation of every kernel."""
        return np.dtype(np.int16 if np.can_cast(self.dtype, np.int16) else np.float32)

    @cached_property
    def grid(self) -> SampleGrid:
        """Where the samples of an arranged frame lie."""
        (rows, columns), outline = self.shape, self.outline
        if self.samples == "real":
            return SampleGrid(outline, rows, columns)
        return SampleGrid(
            outline, *((rows // 2, columns) if self.samples == "iq_rows" else (rows, columns // 2)), 2
        )

    def problem(self) -> str | None:
        """Return why such frames cannot be RF, in words for the user, or None."""
        size = " × ".join(map(str, self.shape))
        if len(self.shape) != 2 or self.dtype.kind not in "iuf":
            return f"Frames of {size} {self.dtype} are not RF. {ADD_BMODE}"
        if self.shape[0 if self.samples == "iq_rows" else 1] % self.grid.parts:
            return f"Frames of {size} cannot hold I and Q as {self.samples}. Check [rf] `samples`."
        if self.grid.lines < 2 or self.grid.samples < MIN_WIDTH:
            return f"Frames of {size} are too small to be RF, which is (lines, samples)."
        return None

    def arrange(self, pixels: Array) -> Array:
        """Return a frame as read-only (lines, numbers). It is not copied if it already has that form."""
        lines, parts = self.grid.lines, self.grid.parts
        if self.samples == "iq_rows":
            samples = pixels.reshape(lines, 2, -1).transpose(0, 2, 1)
        else:
            samples = pixels.reshape(lines, -1, parts)
        depth, side = self.orientation
        samples = samples[:: -1 if side == "U" else 1, :: -1 if depth == "N" else 1]
        if samples.dtype != self.stored or not samples.flags.c_contiguous:
            arranged = np.empty(samples.shape, self.stored)
            for part in range(parts):  # numpy is slow on an innermost axis of two
                arranged[..., part] = samples[..., part]
            samples = arranged
        return read_only(samples.reshape(lines, -1))


@dataclass(frozen=True)
class PictureLayout:
    """How to read B-mode pictures, whose columns are taken as lines and whose grey levels as echo
    amplitudes. The fields after `dtype` are the site file's settings of the same names."""

    shape: tuple[int, ...]
    dtype: np.dtype
    spacing_mm: float | tuple[float, float]
    dynamic_range_db: float
    crop: tuple[int, int, int, int] | None = None
    origin_px: tuple[float, float] | None = None
    flip: Literal["x", "y", "xy"] | None = None

    signal: Signal = "bmode"
    stored = np.dtype(np.float32)

    @cached_property
    def grid(self) -> SampleGrid:
        """Where the pixels of the crop lie."""
        left, top, right, bottom = self._box
        ends_px = np.array([[left, top], [right - 1, bottom - 1]]) - np.array(self.origin_px or (0, 0))
        x_mm, depth_mm = np.sort(ends_px * self._directions * np.array(self.spacing_mm), axis=0).T.tolist()
        return SampleGrid(Rectangle(tuple(x_mm), tuple(depth_mm)), right - left, bottom - top)

    def problem(self) -> str | None:
        """Return why such frames cannot be used, in words for the user, or None."""
        (rows, columns), (left, top, right, bottom) = self.shape[:2], self._box
        if self.dtype.kind not in "iuf" or self.shape[2:] not in ((), (1,), (3,), (4,)):
            return f"Frames of {self.shape} {self.dtype} are not pictures. Check [rf] `device`."
        if right > columns or bottom > rows:
            return f"[rf] `crop` reaches outside the frame, which is {columns} wide and {rows} high."
        sizes_px = np.array([right - left, bottom - top])
        if sizes_px.min() < MIN_WIDTH or (sizes_px * np.array(self.spacing_mm)).min() < _LEAST_PICTURE_MM:
            return "The picture is too small to follow its speckle. Check `spacing_mm` and `crop` in [rf]."
        return None

    def grey(self, pixels: Array) -> Array:
        """Return the crop as (rows, columns) uint8, with x and depth growing."""
        left, top, right, bottom = self._box
        across, down = self._directions
        picture = pixels[top:bottom, left:right][::down, ::across]
        if picture.dtype != np.uint8:
            picture = np.rint(picture.clip(0, 255)).astype(np.uint8)
        if picture.ndim == 2 or picture.shape[2] == 1:
            return picture.reshape(picture.shape[:2])
        return np.asarray(Image.fromarray(picture).convert("L"))

    def arrange(self, pixels: Array) -> Array:
        """Return the crop's linear amplitudes as read-only (columns, rows) float32. Black is 0."""
        return read_only(self._amplitudes.take(np.ascontiguousarray(self.grey(pixels).T)))

    @cached_property
    def _amplitudes(self) -> Array:
        return (10 ** (np.linspace(0, self.dynamic_range_db, 256) / 20) - 1).astype(np.float32)

    @property
    def _box(self) -> tuple[int, int, int, int]:
        return self.crop or (0, 0, self.shape[1], self.shape[0])

    @property
    def _directions(self) -> tuple[int, int]:
        flip = self.flip or ""
        return -1 if "x" in flip else 1, -1 if "y" in flip else 1


FrameLayout = RfLayout | PictureLayout


def signal_of(samples: Literal[SampleOrder, "bmode"]) -> Signal:
    """Return the kind of signal that frames hold, whatever the order of their I and Q."""
    return samples if samples == "real" or samples == "bmode" else "iq"
