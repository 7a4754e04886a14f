"""The result type of every benchmark, and a timer."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    """One measured value, with its target if it has one."""

    work: str
    value: float
    unit: str
    """The value's unit, such as `ms` or `times scipy`."""
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""
    """The raw times behind a ratio, and the distance from the physical limit."""

    @property
    def met(self) -> bool | None:
        """Whether the value meets its target, or None if it has none."""
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most


def cpu_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """Return the least CPU time of a call, summed over all threads, after one call to warm up."""
    work()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)
