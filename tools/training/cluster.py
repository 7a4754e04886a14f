"""Runs joblib's tasks on a Dask cluster. Dask is optional, so this is imported only for --scheduler."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.metadata import version

import joblib
from distributed import Client, KilledWorker
from joblib._dask import DaskDistributedBackend

from sonograde.models.errors import InputError

_CONNECT_S = 10
_WAIT_FOR_WORKERS_S = 60


class _ClusterBackend(DaskDistributedBackend):  # type: ignore[misc]
    def effective_n_jobs(self, n_jobs: int) -> int:
        """Report at least two workers. With one, joblib would run locally and ignore workers that join."""
        return max(int(super().effective_n_jobs(n_jobs)), 2)


@contextmanager
def on_cluster(scheduler: str) -> Iterator[None]:
    """Send joblib's tasks to the Dask scheduler at this address, for the length of a `with` block."""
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
        _check_versions(client)
        try:
            with joblib.parallel_config(backend=_ClusterBackend(client=client), n_jobs=-1):
                yield
        except (KilledWorker, CancelledError) as error:
            raise InputError(
                "The cluster gave up: its scheduler stopped, or one task killed several workers. See their "
                "logs, and run again: `train` and `evaluate` go on from their cache."
            ) from error


def _check_versions(client: Client) -> None:
    """Refuse workers that run another release of Sonograde, since its features could differ from ours."""
    own = version("sonograde")
    for worker, theirs in client.run(version, "sonograde", on_error="return").items():
        if theirs != own:
            raise InputError(f"The worker {worker} does not have Sonograde {own}. Install it there.")
