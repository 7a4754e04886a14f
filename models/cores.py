"""Shares a kernel's work between the processor's cores. `NUMBA_NUM_THREADS` lowers their number."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from threading import Barrier
from typing import TypeVar

import numba

CORES: int = min(numba.config.NUMBA_NUM_THREADS, 8)

Share = TypeVar("Share")
Done = TypeVar("Done")


def share_out(work: Callable[[Share], Done], shares: Sequence[Share]) -> list[Done]:
    """`work` must spend its time outside the GIL. The caller's thread takes the first share."""
    own, *others = shares
    handed = [(share, _helpers().submit(work, share)) for share in others]
    done = [work(own)]
    # A share that no thread has begun is done here: the cores are busy, or a fork has left no threads.
    return done + [work(share) if begun.cancel() else begun.result() for share, begun in handed]


def unhurried_shares(count: int, least: int) -> list[slice]:
    """Equal parts of `count` items, of `least` or more each, that leave one core to the grades."""
    parts = max(min(CORES - 1, count // least), 1)
    return [slice(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]


@cache
def _helpers() -> ThreadPoolExecutor:
    """Enough threads for a map and the targets at once."""
    count = 2 * (CORES - 1)
    pool, all_there = ThreadPoolExecutor(count, "kernel"), Barrier(count)
    for _ in range(count):  # started now, and not one by one at busy moments
        pool.submit(all_there.wait)
    return pool
