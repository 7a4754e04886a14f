"""Runs independent tasks in parallel, on this machine's processors or on a Dask cluster."""

import logging
import multiprocessing
import signal
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import TypeVar

import joblib
from joblib.externals.loky import get_reusable_executor
from joblib.parallel import LokyBackend, get_active_backend
from threadpoolctl import threadpool_limits

from sonograde.models.errors import InputError
from sonograde.tools.progress import progress_bar

log = logging.getLogger(__name__)

_LOG_PERIOD_S = 5.0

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
    function: Callable[[Item], Outcome], items: Sequence[Item], label: str, on_threads: bool = False
) -> Iterator[tuple[int, Outcome]]:
    """Yield each item's position and outcome as soon as it is ready. `function` must be importable.

    With `on_threads`, this machine runs the tasks on threads in place of processes. That suits work which is
    mostly outside the GIL: it spares each worker two seconds of imports, and its copies of the libraries and
    of the data. A cluster runs the tasks as it does any others.
    """
    if not items:
        return
    calls = (partial(_run, function, *numbered) for numbered in enumerate(items))
    is_local = isinstance(get_active_backend()[0], LokyBackend)
    threads = joblib.effective_n_jobs(None) if on_threads and is_local else 1
    try:
        # Threads share BLAS's limit, so the first to finish would otherwise lift it for the others.
        with (
            threadpool_limits(1),
            _progress(label, len(items)) as advance,
            closing(_by_threads(calls, threads) if threads > 1 else _by_joblib(calls)) as outcomes,
        ):
            for finished in outcomes:
                advance()
                yield finished
    except BrokenProcessPool as error:
        raise InputError(
            "A worker process died, perhaps for lack of memory. Run again with fewer --jobs: "
            "`train` and `evaluate` go on from their cache."
        ) from error


def run_all(
    function: Callable[[Item], Outcome], items: Sequence[Item], label: str, on_threads: bool = False
) -> list[Outcome]:
    """Apply the function to each item, and return the outcomes in order. `label` names the progress bar."""
    outcomes = dict(as_finished(function, items, label, on_threads))
    return [outcomes[position] for position in range(len(items))]


def run_on_threads(function: Callable[[Item], Outcome], items: Sequence[Item], label: str) -> list[Outcome]:
    """Do as `run_all` does with `on_threads`. This is the `TaskRunner` that models are fitted with."""
    return run_all(function, items, label, on_threads=True)


def _by_joblib(calls: Iterable[Callable[[], Outcome]]) -> Generator[Outcome, None, None]:
    parallel = joblib.Parallel(return_as="generator_unordered", batch_size=1, max_nbytes=None)
    # The calls take no arguments, since joblib keeps a large one on one Dask worker, where it dies with it.
    yield from parallel(joblib.delayed(call)() for call in calls)


def _by_threads(calls: Iterable[Callable[[], Outcome]], count: int) -> Generator[Outcome, None, None]:
    if multiprocessing.active_children():  # An extraction has left its workers idle, and each holds 250 MB.
        get_reusable_executor(reuse=True).shutdown()
    pool = ThreadPoolExecutor(count, "task")
    try:
        for finished in as_completed([pool.submit(call) for call in calls]):
            yield finished.result()
    finally:
        # This waits for the running tasks. A thread that is in onnxruntime at the exit aborts the process.
        pool.shutdown(cancel_futures=True)


@contextmanager
def _progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a bar on a terminal, and elsewhere log a line every few seconds. Yields what counts one task."""
    done, logged_at = 0, time.monotonic()

    def log_now_and_then() -> None:
        nonlocal done, logged_at
        done += 1
        if time.monotonic() - logged_at >= _LOG_PERIOD_S:
            logged_at = time.monotonic()
            log.info("%s: %d of %d.", label, done, total)

    if sys.stderr.isatty():
        with progress_bar(label, total) as advance:
            yield advance
    else:
        yield log_now_and_then


def _run(function: Callable[[Item], Outcome], position: int, item: Item) -> tuple[int, Outcome]:
    # The workers use every processor already, and BLAS's rounding depends on its number of threads.
    with threadpool_limits(1):
        return position, function(item)
