"""Brings a scanner's frame to one form: (lines, numbers), x and depth growing, I/Q interleaved."""

from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Array, read_only
from sonograde.models.rf.spectra_kernel import MIN_WIDTH
from sonograde.streamer.events import Frame, Layout, Orientation
from sonograde.streamer.settings import RfSettings


@dataclass(frozen=True)
class FrameLayout:
    shape: tuple[int, ...]
    dtype: np.dtype
    """These two are as the scanner sends them."""
    samples: Layout
    orientation: Orientation

    @classmethod
    def of(cls, frame: Frame, settings: RfSettings) -> "FrameLayout":
        return cls(
            frame.pixels.shape,
            frame.pixels.dtype,
            settings.samples or frame.samples or "real",
            settings.orientation or frame.orientation or "FM",
        )

    @property
    def parts(self) -> int:
        return 1 if self.samples == "real" else 2

    @property
    def lines(self) -> int:
        return self.shape[0] // 2 if self.samples == "iq_rows" else self.shape[0]

    @property
    def width(self) -> int:
        """Numbers in a line."""
        return self.shape[1] * 2 if self.samples == "iq_rows" else self.shape[1]

    @property
    def stored(self) -> np.dtype:
        """Two types serve all, since each costs a compilation of every kernel."""
        return np.dtype(np.int16 if np.can_cast(self.dtype, np.int16) else np.float32)

    def problem(self) -> str | None:
        size = " × ".join(map(str, self.shape))
        if len(self.shape) != 2 or self.dtype.kind not in "iuf":
            return f"Frames of {size} {self.dtype} are not RF. Check [rf] `device`."
        paired = self.shape[0 if self.samples == "iq_rows" else 1]
        if paired % self.parts:
            return f"Frames of {size} cannot hold I and Q as {self.samples}. Check [rf] `samples`."
        if self.lines < 2 or self.width < MIN_WIDTH:
            return f"Frames of {size} are too small to be RF, which is (lines, samples)."
        return None

    def arrange(self, pixels: Array) -> Array:
        """Read-only, and no copy if the frame is already in that form."""
        if self.samples == "iq_rows":
            samples = pixels.reshape(self.lines, 2, -1).transpose(0, 2, 1)
        else:
            samples = pixels.reshape(self.lines, -1, self.parts)
        depth, side = self.orientation
        samples = samples[:: -1 if side == "U" else 1, :: -1 if depth == "N" else 1]
        if samples.dtype != self.stored or not samples.flags.c_contiguous:
            arranged = np.empty(samples.shape, self.stored)
            for part in range(self.parts):  # numpy is slow on an innermost axis of two
                arranged[..., part] = samples[..., part]
            samples = arranged
        return read_only(samples.reshape(self.lines, self.width))
