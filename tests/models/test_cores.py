import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sonograde.models.dce import fit_ldrw
from sonograde.models.dce.similarity import ring_similarity
from sonograde.models.kernels import parallel
from sonograde.tools.benchmarks.dce import noisy_curves

TIMES = np.linspace(0, 80, 100)
KERNELS = {
    "fit": lambda: fit_ldrw(TIMES, noisy_curves(800, TIMES)[1]).kappa,
    "similarity": lambda: ring_similarity(np.random.default_rng(0).normal(size=(130, 20, 16)), (0.5, 0.5)),
}


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_more_cores_change_no_result(kernel, monkeypatch):
    monkeypatch.setattr(parallel, "CORES", 1)
    alone = kernel()
    monkeypatch.setattr(parallel, "CORES", 4)
    assert len(parallel.unhurried_shares(130, least=41)) == 3
    assert np.isfinite(alone).any()
    np.testing.assert_allclose(kernel(), alone, rtol=1e-6, atol=1e-6)


@pytest.mark.skipif(sys.platform != "linux" or parallel.CORES < 2, reason="needs Linux and two cores")
def test_a_thread_that_gives_way_lowers_its_own_shares_and_no_others():
    both = threading.Barrier(2, timeout=30)

    def niceness(_):
        both.wait()
        return os.getpriority(os.PRIO_PROCESS, 0)

    usual = os.getpriority(os.PRIO_PROCESS, 0)
    with ThreadPoolExecutor(1, initializer=parallel.give_way) as maps:
        assert maps.submit(parallel.share_out, niceness, [0, 1]).result() == [min(usual + 5, 19)] * 2
    assert parallel.share_out(niceness, [0, 1]) == [usual] * 2


@pytest.mark.skipif(sys.platform != "linux" or parallel.CORES < 2, reason="needs fork and two cores")
def test_a_forked_child_has_threads_of_its_own():
    program = """
import os, threading
from sonograde.models.kernels.parallel import share_out
both = threading.Barrier(2, timeout=30)
share_out(lambda _: both.wait(), [0, 1])
if os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
share_out(lambda _: both.wait(), [0, 1])
"""
    assert subprocess.run([sys.executable, "-W", "ignore", "-c", program]).returncode == 0
