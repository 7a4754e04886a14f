import importlib
import sys

import numba
import pytest

import sonograde.models

KERNEL = """
from sonograde.models.kernels.compilation import kernel
from sonograde.models.trial_middle import GAIN

@kernel
def amplify(value):
    return GAIN * value
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Imports a kernel afresh, as a new process would. Its constant comes from two files away."""
    monkeypatch.setattr(sonograde.models, "__path__", [*sonograde.models.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def install(gain):
        files = {
            "trial_gain": f"GAIN = {gain}",
            "trial_middle": "from sonograde.models import trial_gain\nGAIN = trial_gain.GAIN",
            "trial_kernel": KERNEL,
        }
        for name, source in files.items():
            (tmp_path / f"{name}.py").write_text(source)
            sys.modules.pop(f"sonograde.models.{name}", None)
            vars(sonograde.models).pop(name, None)
        importlib.invalidate_caches()
        importlib.import_module("sonograde.models.kernels.compilation")._checksum.cache_clear()
        return importlib.import_module("sonograde.models.trial_kernel").amplify

    return install


def test_a_kernel_is_cached_until_something_that_it_imports_changes(install):
    assert install(gain=2)(10) == 20
    again = install(gain=2)
    assert again(10) == 20 and again.stats.cache_hits.total() == 1
    assert install(gain=3)(10) == 30


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache folder as Linux does")
def test_a_kernel_runs_with_nowhere_to_keep_it(install, tmp_path, monkeypatch, caplog):
    (tmp_path / "__pycache__").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "__pycache__"))
    assert install(gain=2)(10) == 20
    assert "NUMBA_CACHE_DIR" in caplog.text
