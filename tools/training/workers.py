"""Independent pieces of work, on this machine's cores or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import joblib
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

from sonograde.models.errors import InputError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_CONNECT_S = 10
_WAIT_FOR_WORKERS_S = 60


@contextmanager
def workers(scheduler: str | None = None, jobs: int | None = None) -> Iterator[None]:
    """Choose where the work inside this block runs. Outside one, it runs in this process."""
    if scheduler is None:
        with joblib.parallel_config(n_jobs=jobs or -1):
            yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install 'sonograde[cluster]'.") from error
    try:
        client = Client(scheduler, timeout=_CONNECT_S)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). Start one, or leave out --scheduler."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS_S)
        except TimeoutError as error:
            raise InputError(f"The scheduler has no workers. Run `dask worker {scheduler}`.") from error
        with joblib.parallel_config(backend="dask", n_jobs=-1):
            yield


def as_finished(
    function: Callable[[Item], Outcome], items: Sequence[Item], label: str
) -> Iterator[tuple[int, Outcome]]:
    """Each item's position and outcome, as soon as it is ready. Workers must be able to import `function`."""
    if not items:
        return
    parallel = joblib.Parallel(
        n_jobs=1 if len(items) == 1 else None, return_as="generator_unordered", batch_size=1, max_nbytes=None
    )
    # Bound into the call, since joblib keeps a large argument on one Dask worker, where it dies with it.
    calls = (joblib.delayed(partial(_run, function, *numbered))() for numbered in enumerate(items))
    console = Console(stderr=True)
    try:
        yield from track(
            parallel(calls),
            label,
            len(items),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
    except BrokenProcessPool as error:
        raise InputError(
            "A worker process died, perhaps for lack of memory. Run again with fewer --jobs: "
            "the features so far are in the cache."
        ) from error


def run_all(function: Callable[[Item], Outcome], items: Sequence[Item], label: str) -> list[Outcome]:
    """The outcomes in the items' order."""
    outcomes = dict(as_finished(function, items, label))
    return [outcomes[position] for position in range(len(items))]


def _run(function: Callable[[Item], Outcome], position: int, item: Item) -> tuple[int, Outcome]:
    # The workers fill the cores already, and BLAS's rounding depends on its number of threads.
    with threadpool_limits(1):
        return position, function(item)
