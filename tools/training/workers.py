"""Runs independent tasks in parallel, on this machine's processors or on a Dask cluster."""

import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeVar

import joblib
from threadpoolctl import threadpool_limits

from sonograde.models.errors import InputError
from sonograde.tools.progress import progress_bar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def workers(scheduler: str | None = None, jobs: int | None = None) -> AbstractContextManager[object]:
    """Return a context in which tasks run in parallel. Outside it, they run one after another."""
    if scheduler is None:
        # Ctrl-C reaches every worker too, and each would print its traceback. This process ends them.
        local: AbstractContextManager[object] = joblib.parallel_config(
            "loky", n_jobs=jobs or -1, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
        )
        return local
    try:
        from sonograde.tools.training.cluster import on_cluster
    except ImportError as error:
        raise InputError('--scheduler needs Dask. In the checkout: pip install ".[cluster]"') from error
    return on_cluster(scheduler)


def as_finished(
    function: Callable[[Item], Outcome], items: Sequence[Item], label: str
) -> Iterator[tuple[int, Outcome]]:
    """Yield each item's position and outcome as soon as it is ready. `function` must be importable."""
    if not items:
        return
    parallel = joblib.Parallel(return_as="generator_unordered", batch_size=1, max_nbytes=None)
    # Bound into the call, since joblib keeps a large argument on one Dask worker, where it dies with it.
    calls = (joblib.delayed(partial(_run, function, *numbered))() for numbered in enumerate(items))
    try:
        with progress_bar(label, len(items)) as advance:
            for finished in parallel(calls):
                advance()
                yield finished
    except BrokenProcessPool as error:
        raise InputError(
            "A worker process died, perhaps for lack of memory. Run again with fewer --jobs: "
            "`train` and `evaluate` go on from their cache."
        ) from error


def run_all(function: Callable[[Item], Outcome], items: Sequence[Item], label: str) -> list[Outcome]:
    """Apply the function to each item, and return the outcomes in order. `label` names the progress bar."""
    outcomes = dict(as_finished(function, items, label))
    return [outcomes[position] for position in range(len(items))]


def _run(function: Callable[[Item], Outcome], position: int, item: Item) -> tuple[int, Outcome]:
    # The workers use every processor already, and BLAS's rounding depends on its number of threads.
    with threadpool_limits(1):
        return position, function(item)
