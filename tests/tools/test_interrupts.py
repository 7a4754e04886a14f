"""Commands that are stopped, or run out of memory, in processes of their own."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from support.commands import site_file
from support.service import sonograde

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and a limit on memory")

# Stands in for a subcommand, so that the signal comes at a known point.
COMMAND = """
import ctypes, signal, sys, time
from pathlib import Path
from sonograde.adapters.export import staging
from sonograde.tools import cli
from sonograde.tools.commands import keys

def work(**_):
    with staging.staged(Path(sys.argv[-1])) as folder:
        (folder / "map").write_text("a patient's")
        %s
        while True:
            time.sleep(0.01)

keys.command.callback = work
cli.main()
"""
IN_A_CALLBACK = "ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()"


@pytest.mark.parametrize(
    ("number", "how"),
    [
        (signal.SIGTERM, "signal.raise_signal(signal.SIGTERM)"),
        (signal.SIGINT, IN_A_CALLBACK),
        (signal.SIGINT, f"{IN_A_CALLBACK}; raise RuntimeError('no compiled object yet')"),
    ],
    ids=["SIGTERM", "Ctrl-C in a callback, as in the compiler", "and the compiler then fails"],
)
def test_a_signal_stops_a_command_with_no_traceback_and_nothing_left(tmp_path, number, how):
    done = subprocess.run(
        [sys.executable, "-c", COMMAND % how, "keys", "--out", tmp_path],
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr) == (128 + number, "Interrupted.\n")
    assert list(tmp_path.iterdir()) == []


def under_3_gb():
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9, 3 * 10**9))


def test_frames_too_large_for_the_memory_get_a_message_that_says_so(tmp_path):
    frames = np.random.default_rng(0).integers(-2000, 2000, (2, 4096, 4096), np.int16)
    np.savez(tmp_path / "large.npz", frames=frames, times=[0, 0.05])
    site = site_file(tmp_path, '[rf]\ngeometry = { kind = "linear", width_mm = 38, depth_mm = [0, 55] }')
    done = sonograde("analyze", tmp_path / "large.npz", "--site", site, status=2, preexec_fn=under_3_gb)
    assert "not enough memory" in done.stderr
