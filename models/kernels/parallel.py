"""Shares a kernel's work between the processor's cores. `NUMBA_NUM_THREADS` lowers their number."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import TypeVar

import numba

CORES: int = min(numba.config.NUMBA_NUM_THREADS, 8)

_NICENESS = 5
"""A third of the usual share. With much less, a thread could wait long for a core while it holds the GIL."""
_this_thread = threading.local()

Share = TypeVar("Share")
Done = TypeVar("Done")


def share_out(work: Callable[[Share], Done], shares: Sequence[Share]) -> list[Done]:
    """`work` must spend its time outside the GIL. The caller's thread takes the first share."""
    own, *others = shares
    handed = [(share, _helpers(hasattr(_this_thread, "gives_way")).submit(work, share)) for share in others]
    done = [work(own)]
    # A share that no thread has begun is done here: the cores are busy.
    return done + [work(share) if begun.cancel() else begun.result() for share, begun in handed]


def equal_shares(count: int, least: int, spare_cores: int = 0) -> list[slice]:
    """Cut `count` items into equal parts of `least` or more, one for each core that is not to be spared."""
    parts = max(min(CORES - spare_cores, count // least), 1)
    return [slice(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]


def unhurried_shares(count: int, least: int) -> list[slice]:
    """Cut `count` items into equal parts that leave one core to the grades."""
    return equal_shares(count, least, spare_cores=1)


def give_way() -> None:
    """From now on this thread, and those that take its shares, yield their cores to more urgent work."""
    _this_thread.gives_way = True
    if sys.platform == "linux":  # where each thread has a niceness of its own
        with suppress(PermissionError):  # a sandbox may forbid it
            os.setpriority(os.PRIO_PROCESS, 0, os.getpriority(os.PRIO_PROCESS, os.getpid()) + _NICENESS)


@cache
def _helpers(giving_way: bool) -> ThreadPoolExecutor:
    count = (2 if giving_way else 1) * (CORES - 1)  # both streams' maps can be in the making at once
    pool = ThreadPoolExecutor(count, "kernel", give_way if giving_way else None)
    all_there = threading.Barrier(count)
    for _ in range(count):  # started now, and not one by one at busy moments
        pool.submit(all_there.wait)
    return pool


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_helpers.cache_clear)  # a child has none of the pools' threads
