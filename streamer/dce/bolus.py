"""One live bolus: when its cine is analysed, and the snapshots from which readings and maps are made.

The analysis takes some tenths of a second, so it runs on a thread of its own, beside the RF grades. It is
started, and its result is collected, at moments that depend on the events alone. A recording therefore
replays exactly.
"""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from sonograde.models.arrays import Floats
from sonograde.models.dce.analysis import BolusAnalysis, RejectedBolus, analyse
from sonograde.models.dce.bolus import BolusCollector, TimedCine
from sonograde.models.dce.targets import Measurement
from sonograde.models.kernels.parallel import give_way

_ANALYSIS_S = 2.0
"""The analysis is given this much of the stream's time before the engine waits for its result."""


@dataclass(frozen=True, kw_only=True, eq=False)
class BolusSnapshot:
    """A bolus at one moment. It stays valid however late its maps are computed."""

    number: int
    measurement: Measurement
    shape: tuple[int, ...]
    """The rows and columns of its maps."""
    cell_to_world: Floats
    time: float
    """The time of its newest frame, on the scanner's clock."""
    clock_to_time_s: float
    """The scanner's clock less the stream's."""
    progress: float
    final: bool
    first_pass_is_over: bool


class LiveBolus:
    """The bolus of this number in the case, whose bins go to `collector`."""

    def __init__(self, number: int, collector: BolusCollector) -> None:
        self.number, self.collector = number, collector
        self.snapshot: BolusSnapshot | None = None
        self._running: tuple[TimedCine, Future[BolusAnalysis | RejectedBolus]] | None = None
        self._result_due_s = math.inf
        self._outcome: BolusAnalysis | RejectedBolus | None = None

    def refresh(self) -> None:
        """Take a provisional snapshot, after starting or collecting the analysis if its time has come."""
        newest = self.collector.newest
        if self.collector.stop_if_enough():
            self.start_analysis()
            self._result_due_s = newest.last_s + _ANALYSIS_S
        if newest.last_s >= self._result_due_s:
            self._await_analysis()
        if self.snapshot is None or self.snapshot.time != newest.last_time:
            self._take_snapshot(final=False)

    def start_analysis(self) -> None:
        """Start analysing the bins so far. If more arrive before the result is needed, it is done again."""
        if self._outcome is not None:
            return
        timed = self.collector.timed_cine()
        if self._running is None or self._running[0] is not timed:
            thread = ThreadPoolExecutor(1, "contrast", give_way)
            self._running = timed, thread.submit(analyse, timed.cine, timed.timing)
            thread.shutdown(wait=False)

    def finish(self) -> None:
        """Wait for the analysis, and take the final snapshot."""
        self._outcome = self.collector.with_cause(self._await_analysis())
        self._take_snapshot(final=True)

    def _await_analysis(self) -> BolusAnalysis | RejectedBolus:
        if self._outcome is None:
            self.start_analysis()
            assert self._running
            self._outcome, self._running = self._running[1].result(), None
            self.collector.release()
        return self._outcome

    def _take_snapshot(self, final: bool) -> None:
        collector, newest = self.collector, self.collector.newest
        measurement = self._outcome or collector.timed_cine()  # which updates the fields that are read below
        self.snapshot = BolusSnapshot(
            number=self.number,
            measurement=measurement,
            shape=collector.plane.layout.shape,
            cell_to_world=collector.cell_to_world,
            time=newest.last_time,
            clock_to_time_s=newest.last_time - newest.last_s,
            progress=1.0 if final else collector.progress(newest.last_s),
            final=final,
            first_pass_is_over=collector.first_pass_is_over,
        )
