"""What every benchmark reports, and how it times."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    value: float
    unit: str
    """Such as `times scipy` or `ms`."""
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""
    """The raw times behind a ratio, and the distance from the physical limit."""

    @property
    def met(self) -> bool | None:
        """None where there is no target."""
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most


def cpu_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The least CPU time of a call, over all threads, after one call to warm up."""
    work()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)
