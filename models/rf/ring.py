"""The newest frames of a hold, at the site's rate, in memory that is allocated once."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonograde.models.arrays import Array, Ints, read_only
from sonograde.models.kernels.compilation import kernel
from sonograde.models.rf.spectra_kernel import WINDOW

_SPARE_SLOTS, _LEAST_SPARE_SLOTS = 24, 4
"""Frames go on arriving in the spare slots while a map is made from the window."""
_PAGE, _CACHE_LINE = 4096, 64


class RingEntry(NamedTuple):
    """Where one of the ring's frames came from."""

    serial: int
    """The serial of the oldest scanner frame that went into it."""
    time: float


def slots_for(frame_bytes: int, most_bytes: int) -> int | None:
    """Return how many slots a ring of such frames gets, or None if a window would not fit in `most_bytes`."""
    slots = min(most_bytes // _slot_bytes(frame_bytes), WINDOW + _SPARE_SLOTS)
    return slots if slots >= WINDOW + _LEAST_SPARE_SLOTS else None


def _slot_bytes(frame_bytes: int) -> int:
    # Frames a power of two apart would all compete for the same few places in the cache.
    return -(-frame_bytes // _PAGE) * _PAGE + 17 * _CACHE_LINE


class Ring:
    """Slots are written in turn, so a window stays whole until the spare ones have been used up.

    A frame may come in several forms, such as its record and its samples. Each has a buffer of its own.
    """

    def __init__(self, forms: Sequence[tuple[int, np.dtype]], slots: int) -> None:
        """`forms` holds the number of values in each form, and their type."""
        self.buffers = [
            np.empty((slots, _slot_bytes(size * dtype.itemsize) // dtype.itemsize), dtype)
            for size, dtype in forms
        ]
        """Each is (slots, a little more than the form's size)."""
        self._sizes, self._slots = [size for size, _ in forms], slots
        self.entries: deque[RingEntry] = deque(maxlen=WINDOW)
        self.written = 0

    def add(self, forms: Sequence[Array], serial: int, time: float) -> None:
        """Copy a frame's forms into the next slot."""
        for out, form in zip(self._claim(serial, time), forms, strict=True):
            out[:] = form.reshape(-1)

    def add_blend(
        self, frames: Sequence[Sequence[Array]], weights: Sequence[float], serial: int, time: float
    ) -> None:
        """Add a weighted sum of four frames. The weights sum to 1."""
        for out, *forms in zip(self._claim(serial, time), *frames, strict=True):
            a, b, c, d = (read_only(form.reshape(len(out))) for form in forms)
            _blend(a, b, c, d, np.array(weights, np.float32), out.dtype.kind == "i", out)

    def forget_before(self, serial: int) -> None:
        """Drop every entry that draws on a scanner frame before `serial`, and all that are older."""
        # A bridged frame draws on frames older than the one before it, so any entry may be the culprit.
        while any(entry.serial < serial for entry in self.entries):
            self.entries.popleft()

    def window_slots(self) -> Ints:
        """Return the (100,) slots of the last 100 frames written, oldest first."""
        return np.arange(self.written - WINDOW, self.written, dtype=np.int64) % self._slots

    def still_holds(self, written: int) -> bool:
        """Return whether the window that was taken when `written` had this value is untouched."""
        return self.written - written <= self._slots - WINDOW

    def _claim(self, serial: int, time: float) -> list[Array]:
        slot = self.written % self._slots
        for buffer in self.buffers:
            # Memory is slow at its first use, so the spare slots get theirs before any grade waits on it.
            buffer[WINDOW + self.written :][:1] = 0
        self.written += 1
        self.entries.append(RingEntry(serial, time))
        return [buffer[slot, :size] for buffer, size in zip(self.buffers, self._sizes, strict=True)]


@kernel
def _blend(a: Array, b: Array, c: Array, d: Array, weights: Array, whole: bool, out: Array) -> None:
    wa, wc, wd = weights[0], weights[2], weights[3]
    for at in range(len(out)):
        # Differences keep the precision of a large running sum.
        base = np.float32(b[at])
        change = wa * (np.float32(a[at]) - base) + wc * (np.float32(c[at]) - base)
        value = base + (change + wd * (np.float32(d[at]) - base))
        if whole:
            value = np.rint(min(max(value, np.float32(-32768)), np.float32(32767)))
        out[at] = value
