"""Judges each frame, alone and beside the one before, for what makes any hold pointless."""

from typing import NamedTuple

import numpy as np

from sonograde.models.arrays import Array
from sonograde.models.rf import echo
from sonograde.models.rf.motion import Blocks, Change, compare
from sonograde.streamer.rf.pacer import MOST_BRIDGED
from sonograde.streamer.rf.track import MOVED
from sonograde.streamer.stream import Condition

_LARGEST_VALUE = 1e12
"""Beyond this, squares overflow float32."""
_SATURATED_SHARE = 0.1
_LEAST_CLIPPED_RANGE = 100
"""Whole numbers over a narrower range pile up at its ends without any clipping."""
_LEAST_COHERENCE, _LEAST_ECHO_SHARE = 0.7, 0.1
_UNCOUPLED_DB = -15

NOT_FINITE = Condition("bad_signal", "Frames hold NaN, infinite or absurdly large values. Check the sender.")
FROZEN = Condition("no_signal", "The scanner keeps sending the same frame. Unfreeze it.", no_tissue=True)
_UNCOUPLED = Condition(
    "bad_signal", "There is no echo from tissue. Bring the probe into contact, with gel.", no_tissue=True
)
_SATURATED = Condition("bad_signal", "The echoes are clipped. Lower the scanner's gain.")


class Verdict(NamedTuple):
    change: Change | None
    """From the frame before, if there is one to compare with."""
    problem: Condition | None


def rails_of(pixels: Array) -> tuple[float, float] | None:
    """A frame's least and greatest value, where clipped samples would pile up. None if it is not finite."""
    low, high = float(pixels.min()), float(pixels.max())
    if not -_LARGEST_VALUE < low <= high < _LARGEST_VALUE:
        return None
    if pixels.dtype.kind != "f" and 0 < high - low < _LEAST_CLIPPED_RANGE:
        return -np.inf, np.inf
    return float(np.float32(low)), float(np.float32(high))  # as the ring would hold them


class SignalCheck:
    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._last: Array | None = None
        self._differences = (0.0, 0.0)
        self._repeats = 0
        self._tissue_power = 0.0

    @property
    def frozen(self) -> bool:
        return self._repeats > MOST_BRIDGED

    def forget(self) -> None:
        self._last, self._repeats = None, 0

    def is_repeat(self, frame: Array) -> bool:
        """Whether the scanner has sent its last frame again.

        Without noise, two frames on either side of the pulse's turning point can be equal too. The
        differences between the frames before them then run down as 2, 1, 0.
        """
        last, middle = self._last, len(frame) // 2
        same = last is not None and (frame[middle] == last[middle]).all() and np.array_equal(frame, last)
        earlier, later = self._differences
        self._repeats = self._repeats + 1 if same and not 0.4 * earlier < later < 0.7 * earlier else 0
        return self._repeats > 0

    def judge(self, frame: Array, rails: tuple[float, float]) -> Verdict:
        last, self._last = self._last, frame
        clipped_share, ringing = echo.survey(frame, *rails)
        if rails[0] == rails[1] or ringing:
            self._last = None
            return Verdict(None, _UNCOUPLED)
        if clipped_share > _SATURATED_SHARE:
            self._last = None
            return Verdict(None, _SATURATED)
        if last is None:
            return Verdict(None, None)
        change = compare(last, frame, self._blocks)
        self._differences = (self._differences[1], change.difference)
        power = float(change.power[:, self._blocks.depths // 4 :].mean())
        if change.bright_coherence >= _LEAST_COHERENCE and change.echo_share >= _LEAST_ECHO_SHARE:
            self._tissue_power = power
            return Verdict(change, None)
        faded = power < self._tissue_power * 10 ** (_UNCOUPLED_DB / 10)
        near_field_only = change.bright_coherence >= _LEAST_COHERENCE
        uncoupled = faded or near_field_only or echo.is_white(frame, self._blocks.parts)
        return Verdict(change, _UNCOUPLED if uncoupled else MOVED)
