"""Judges each frame for what makes any hold pointless: a freeze, clipping, no contact, or no RF at all."""

import numpy as np

from sonograde.models.arrays import Array
from sonograde.models.rf import echo
from sonograde.models.rf.baseband import Signal
from sonograde.streamer.rf.layout import ADD_BMODE
from sonograde.streamer.rf.resampler import MOST_BRIDGED
from sonograde.streamer.stream import Condition

_LARGEST_VALUE = 1e12
"""Beyond this, squares overflow float32."""
_GREY_LEVELS = (-8, 263)
"""0 to 255, and what a resampled picture overshoots that by."""
_SATURATED_SHARE = 0.1
_LEAST_CLIPPED_RANGE = 100
"""Whole numbers over a narrower range pile up at its ends without any clipping."""
_UNCOUPLED_DB = -15
"""Under the last echo that could be followed."""
_LONGEST_SWEEP_S = 3.0
"""A moving probe shows some speckle twice within this time. Noise never does."""

_NOT_FINITE = "not_finite", "Frames hold NaN, infinite or absurdly large values. Check the sender."
_NOT_GREY = "out_of_range", "Frames hold values outside 0 to 255. Send grey levels, or check [rf] `samples`."
_PICTURE = "malformed", f"Frames hold pictures, and not RF. {ADD_BMODE}"
FROZEN = Condition("no_signal", "The scanner keeps sending the same frame. Unfreeze it.", no_tissue=True)
UNCOUPLED = Condition(
    "bad_signal", "There is no echo from tissue. Bring the probe into contact, with gel.", no_tissue=True
)
_SATURATED = Condition("bad_signal", "The echoes are clipped. Lower the scanner's gain.")


def unusable_values(pixels: Array, signal: Signal) -> tuple[str, str] | None:
    """A drop reason and its explanation, if a frame as the scanner sent it cannot hold this signal."""
    if pixels.dtype.kind == "f" and not -_LARGEST_VALUE < pixels.min() <= pixels.max() < _LARGEST_VALUE:
        return _NOT_FINITE
    if signal == "bmode":
        return (
            None
            if _GREY_LEVELS[0] <= int(pixels.min()) <= int(pixels.max()) <= _GREY_LEVELS[1]
            else _NOT_GREY
        )
    return _PICTURE if pixels[:: 1 + len(pixels) // 16].min() >= 0 and echo.is_picture(pixels) else None


class SignalCheck:
    """Takes arranged frames of one layout, in order."""

    def __init__(self, signal: Signal, whole_numbers: bool) -> None:
        self._signal, self._whole_numbers = signal, whole_numbers
        self._last: Array | None = None
        self._differences = (0.0, 0.0)
        self._repeats = 0
        self._power = self._tissue_power = 0.0
        self._followed_s: float | None = None

    @property
    def frozen(self) -> bool:
        return self._repeats > MOST_BRIDGED

    def forget(self) -> None:
        self._last, self._repeats, self._followed_s = None, 0, None

    def is_repeat(self, frame: Array) -> bool:
        """Whether the scanner has sent its last frame again.

        Without noise, two frames on either side of the pulse's turning point can be equal too. The
        differences between the frames before them then run down as 2, 1, 0.
        """
        last, self._last, some = self._last, frame, slice(None, None, 1 + len(frame) // 8)
        if last is None:
            return False
        difference = float(np.linalg.norm(np.subtract(frame[some], last[some], dtype=np.float32)))
        earlier, later = self._differences
        repeated = (
            not difference and np.array_equal(frame, last) and not 0.4 * earlier < later < 0.7 * earlier
        )
        self._repeats = self._repeats + 1 if repeated else 0
        self._differences = self._differences if repeated else (later, difference)
        return repeated

    def judge(self, frame: Array) -> echo.EchoLevels | Condition:
        """The frame's levels, or why it shows no tissue to follow."""
        low, high = float(frame.min()), float(frame.max())
        limits = (-np.inf, high) if self._signal == "bmode" else (low, high)
        if self._whole_numbers and self._signal != "bmode" and high - low < _LEAST_CLIPPED_RANGE:
            limits = (-np.inf, np.inf)
        clipped_share, ringing, self._power = echo.survey(frame, *limits)
        if low == high or (ringing and self._signal != "bmode"):
            self._last = None
            return UNCOUPLED
        if clipped_share > _SATURATED_SHARE:
            self._last = None
            return _SATURATED
        return echo.EchoLevels(frame, limits, has_offset=self._signal == "real")

    def followed(self, clock_s: float) -> None:
        """The speckle of the frame that was judged last could be followed."""
        self._tissue_power, self._followed_s = self._power, clock_s

    def is_noise(self, frame: Array, clock_s: float) -> bool:
        """Whether the frame that was judged last, whose speckle could not be followed, has no echo at all."""
        self._followed_s = clock_s if self._followed_s is None else self._followed_s
        return (
            self._power < self._tissue_power * 10 ** (_UNCOUPLED_DB / 10)
            or clock_s - self._followed_s > _LONGEST_SWEEP_S
            or echo.is_white(frame, 2 if self._signal == "iq" else 1)
        )
