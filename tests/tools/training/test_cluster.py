import subprocess
import sys
from contextlib import ExitStack

import pytest
from distributed import Client

from sonograde.models.folder import read_folder
from sonograde.tools.harness.local_service import SONOGRADE, free_ports
from sonograde.tools.training import cluster
from support.commands import run
from support.service import wait_for

pytestmark = pytest.mark.seconds(20)

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture
def start(tmp_path):
    """Starts processes that end with the test."""
    with ExitStack() as stack:

        def started(*arguments):
            process = stack.enter_context(subprocess.Popen([*map(str, arguments)], cwd=tmp_path))
            stack.callback(process.kill)
            return process

        yield started


def test_a_cluster_gives_the_same_model_and_tables_although_a_worker_is_killed(
    start, contrast_cohort, tmp_path
):
    (port,) = free_ports(1)
    address, dask = f"tcp://127.0.0.1:{port}", (sys.executable, "-m", "dask")
    start(*dask, "scheduler", "--port", port, *LOOPBACK)
    worker = (
        *dask,
        "worker",
        address,
        "--nthreads",
        1,
        "--no-nanny",
        "--local-directory",
        tmp_path,
        *LOOPBACK,
    )
    victim, _ = (start(*worker, "--name", name) for name in ("victim", "survivor"))
    with Client(address, timeout=120, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        places = {each["name"]: place for place, each in client.scheduler_info()["workers"].items()}
        study = (contrast_cohort / "sheet.csv", "--site", contrast_cohort / "site.toml", "--cache", "cache")
        training = start(*SONOGRADE, "train", "dce", *study, "--out", "model", "--scheduler", address)
        wait_for(lambda: client.processing()[places["victim"]] or training.poll() is not None, 120)
        assert training.poll() is None
        victim.kill()
        assert training.wait() == 0
        assert list(client.nthreads()) == [places["survivor"]]
        measure = ("measure", "dce", *study[:3], "--out")
        assert start(*SONOGRADE, *measure, "there", "--scheduler", address).wait() == 0
    run(*measure, tmp_path / "here", "--jobs", 1)
    for table in ("rows.csv", "pixels.csv"):
        assert (tmp_path / "there" / table).read_bytes() == (tmp_path / "here" / table).read_bytes()
    assert read_folder(tmp_path / "model").manifest == read_folder(contrast_cohort / "model").manifest


def test_an_absent_scheduler_gives_a_message(contrast_cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_S", 0.2)
    study = (contrast_cohort / "sheet.csv", "--site", contrast_cohort / "site.toml", "--out", tmp_path)
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    assert "No Dask scheduler answers" in run("train", "dce", *study, "--scheduler", address, status=2).output
