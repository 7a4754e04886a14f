"""ROIs as runs of neighbouring numbers, which is how kernels read them and how threads share them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from sonograde.models.arrays import Floats, Ints, read_only
from sonograde.models.kernels.compilation import kernel
from sonograde.models.kernels.parallel import CORES, share_out
from sonograde.models.rf.spectra_kernel import MIN_WIDTH

_NUMBERS_A_THREAD = 1 << 13
"""A thread gets at least this many of a frame's numbers, or handing over would cost more than it saves."""


@dataclass(frozen=True, eq=False)
class SampleRuns:
    """Which numbers of a frame belong to which ROI. An I/Q sample is two numbers."""

    runs: Ints
    """(N, 3) int64: start, stop and ROI of each unbroken stretch of a line, as flat indices."""
    count: int
    _insides: dict[int, "SampleRuns"] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def labelled(cls, labels: Ints, parts: int) -> "SampleRuns":
        """Find the runs in (lines, samples) labels, which hold each sample's ROI, or -1 for none."""
        runs = np.empty((labels.size, 3), np.int64)
        runs = runs[: _find_runs(read_only(labels.astype(np.int64, copy=False).ravel()), parts, runs)]
        return cls(runs, int(runs[:, 2].max(initial=-1)) + 1)

    @cached_property
    def sizes(self) -> Floats:
        """(count,) how many numbers each ROI holds."""
        return _sizes(self.runs, self.count)

    def on_all_cores(self, work: Callable[["SampleRuns"], Floats]) -> Floats:
        """Run `work` on shares of the ROIs in parallel, and return its rows in the ROIs' order. It must
        give a row for each ROI of its share, and spend its time outside the GIL."""
        shares, places = self._shares
        return np.concatenate(share_out(work, shares)).take(places, axis=0)

    def inside(self, width: int, margin: int) -> "SampleRuns":
        """Return the runs without the `margin` numbers at each end of a line of `width` numbers."""
        if margin not in self._insides:
            runs = _clipped(self.runs, width, margin) if width - 2 * margin >= MIN_WIDTH else self.runs[:0]
            self._insides[margin] = SampleRuns(runs, self.count)
        return self._insides[margin]

    @cached_property
    def _shares(self) -> tuple[list["SampleRuns"], Ints]:
        """Equal shares, cut between lines so that reads stay long, and each ROI's place among them."""
        count = max(min(CORES, int(self.sizes.sum()) // _NUMBERS_A_THREAD), 1)
        places, firsts = _partition(self.runs, self.sizes, count)
        shares = [
            SampleRuns(_runs_among(self.runs, places, first, stop), stop - first)
            for first, stop in pairwise(firsts.tolist())
        ]
        return shares, places


@kernel
def _find_runs(labels: Ints, parts: int, runs: Ints) -> int:
    count = start = 0
    for stop in range(1, len(labels) + 1):
        if stop == len(labels) or labels[stop] != labels[stop - 1]:
            runs[count, 0], runs[count, 1], runs[count, 2] = start * parts, stop * parts, labels[start]
            count, start = count + int(labels[start] >= 0), stop
    return count


@kernel
def _sizes(runs: Ints, count: int) -> Floats:
    sizes = np.zeros(count)
    for run in range(len(runs)):
        sizes[runs[run, 2]] += runs[run, 1] - runs[run, 0]
    return sizes


@kernel
def _clipped(runs: Ints, width: int, margin: int) -> Ints:
    kept, count = np.empty_like(runs), 0
    for run in range(len(runs)):
        line = runs[run, 0] // width * width
        start, stop = max(runs[run, 0], line + margin), min(runs[run, 1], line + width - margin)
        kept[count, 0], kept[count, 1], kept[count, 2] = start, stop, runs[run, 2]
        count += start < stop
    return kept[:count]


@kernel
def _partition(runs: Ints, sizes: Floats, shares: int) -> tuple[Ints, Ints]:
    """Each ROI's place in the order of first appearance, and the places where equal shares begin and end."""
    places, firsts = np.full(len(sizes), -1), np.zeros(shares + 1, np.int64)
    place, assigned, whole = 0, 0.0, sizes.sum() + 1
    for index in range(len(runs) + len(sizes)):  # the ROIs without a run come last
        roi = runs[index, 2] if index < len(runs) else index - len(runs)
        if places[roi] < 0:
            places[roi], place = place, place + 1
            for later in range(int(assigned / whole * shares) + 1, shares + 1):
                firsts[later] = place
            assigned += sizes[roi]
    return places, firsts


@kernel
def _runs_among(runs: Ints, places: Ints, first: int, stop: int) -> Ints:
    """Return the runs of the ROIs from place `first` to `stop`, with those ROIs numbered from 0."""
    own, count = np.empty_like(runs), 0
    for run in range(len(runs)):
        place = places[runs[run, 2]]
        own[count, 0], own[count, 1], own[count, 2] = runs[run, 0], runs[run, 1], place - first
        count += first <= place < stop
    return own[:count]
