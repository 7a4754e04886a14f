import gc
import os
import shutil
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright
from threadpoolctl import threadpool_limits

from sonograde.adapters.site import read_models
from sonograde.streamer.engine import Engine
from support.recordings import SMALL
from support.service import missing

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that no process is left to run one alone at the end."""
    items.sort(key=lambda item: -next((mark.args[0] for mark in item.iter_markers("seconds")), 0))


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    if session.config.pluginmanager.has_plugin("dsession"):
        # The workers are still collecting. In a new checkout, each would then compile the same kernels.
        site = SMALL.site(None)
        Engine(site, read_models(site)).warm()
    gc.freeze()  # or every full collection walks over all that the tests imported


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """The soak and the demo fail if their service falls behind, so the other tests give way to them.

    A process cannot take its priority back, but theirs is the longest file and so the first of its worker.
    """
    if hasattr(item.config, "workerinput") and item.path.name != "test_soak_and_demo.py":
        _lower_priority()


@cache
def _lower_priority():
    if hasattr(os, "nice"):
        os.nice(5)


@pytest.fixture(scope="session", autouse=True)
def _one_blas_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of public test files, which lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        missing("the public test files are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def browser():
    """Real Chromium. Each `new_page` has cookies and storage of its own."""
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        missing("there is no chromium on PATH")
    expect.set_options(timeout=30_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS) as browser,
    ):
        yield browser
