"""Running the product as a user does."""

import os
import subprocess
import time

import pytest

from sonograde.tools.harness.local_service import SONOGRADE


def sonograde(*arguments, status=0, **options):
    """Run a command to its end, and check its exit status and that it showed no traceback."""
    command = [*SONOGRADE, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-4000:]
    assert "Traceback" not in done.stderr, done.stderr
    return done


def missing(reason):
    """Skip a test that needs something from outside the project. In CI, fail it."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def wait_for(condition, timeout_s=60):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value
