"""The newest frames of a hold, at the site's rate, in memory that is allocated once."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonograde.models.arrays import Array, read_only
from sonograde.models.kernel import kernel
from sonograde.models.rf.spectra import Window
from sonograde.models.rf.spectra_kernel import WINDOW
from sonograde.streamer.limits import MAX_RING_BYTES

_SPARE_SLOTS, _LEAST_SPARE_SLOTS = 24, 4
_PAGE, _CACHE_LINE = 4096, 64


class Entry(NamedTuple):
    slot: int
    serial: int
    """Of the oldest scanner frame that went into it."""
    time: float


def slots_for(frame_bytes: int) -> int | None:
    """None if a window of such frames would not fit the limit."""
    slots = min(MAX_RING_BYTES // _slot_bytes(frame_bytes), WINDOW + _SPARE_SLOTS)
    return slots if slots >= WINDOW + _LEAST_SPARE_SLOTS else None


def _slot_bytes(frame_bytes: int) -> int:
    # Frames a power of two apart would all compete for the same few places in the cache.
    return -(-frame_bytes // _PAGE) * _PAGE + 17 * _CACHE_LINE


class Ring:
    """Slots are written in turn, so a window stays whole until the spare ones have been used up."""

    def __init__(self, lines: int, width: int, parts: int, dtype: np.dtype, slots: int) -> None:
        self._shape, self._parts = (lines, width), parts
        self._slots = np.empty((slots, _slot_bytes(lines * width * dtype.itemsize) // dtype.itemsize), dtype)
        self.entries: deque[Entry] = deque(maxlen=WINDOW)
        self.written = 0

    def add(self, frame: Array, serial: int, time: float) -> None:
        self._claim(serial, time)[:] = frame

    def add_blend(self, frames: Sequence[Array], weights: Sequence[float], serial: int, time: float) -> None:
        """Add a weighted sum of four frames."""
        out = self._claim(serial, time)
        a, b, c, d = frames
        _blend(a, b, c, d, np.array(weights, np.float32), out.dtype.kind == "i", out)

    def forget_before(self, serial: int) -> None:
        # A bridged frame draws on frames older than the one before it, so any entry may be the culprit.
        while any(entry.serial < serial for entry in self.entries):
            self.entries.popleft()

    def frame(self, entry: Entry) -> Array:
        return read_only(self._frame(entry.slot))

    def window(self) -> Window:
        """The last 100 frames written."""
        slots = np.arange(self.written - WINDOW, self.written, dtype=np.int64) % len(self._slots)
        return Window(self._slots.reshape(-1), slots * self._slots.shape[1], self._shape[1], self._parts)

    def still_holds(self, written: int) -> bool:
        """Whether the window taken when `written` had this value is untouched."""
        return self.written - written <= len(self._slots) - WINDOW

    def _claim(self, serial: int, time: float) -> Array:
        slot = self.written % len(self._slots)
        # Memory is slow at its first use, so the spare slots get theirs before any grade waits on it.
        self._slots[WINDOW + self.written :][:1] = 0
        self.written += 1
        self.entries.append(Entry(slot, serial, time))
        return self._frame(slot)

    def _frame(self, slot: int) -> Array:
        return self._slots[slot, : self._shape[0] * self._shape[1]].reshape(self._shape)


@kernel
def _blend(a: Array, b: Array, c: Array, d: Array, weights: Array, whole: bool, out: Array) -> None:
    wa, wb, wc, wd = weights[0], weights[1], weights[2], weights[3]
    for line in range(out.shape[0]):
        for at in range(out.shape[1]):
            value = wa * np.float32(a[line, at]) + wb * np.float32(b[line, at])
            value += wc * np.float32(c[line, at]) + wd * np.float32(d[line, at])
            if whole:
                value = np.rint(min(max(value, np.float32(-32768)), np.float32(32767)))
            out[line, at] = value
