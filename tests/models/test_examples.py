"""Runs the examples in the docstrings of models/.

pytest's own --doctest-modules would import each file a second time as `models.*`, and numba would cache its
kernels under that name. So the modules are imported here under the name that they are installed with.
"""

import doctest
import importlib
from pathlib import Path

import pytest

import sonograde.models

ROOT = Path(sonograde.models.__file__).parent
MODULES = [
    ".".join(("sonograde.models", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__")
    for path in sorted(ROOT.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def test_examples_are_found():
    assert "sonograde.models.metrics" in MODULES


@pytest.mark.parametrize("name", MODULES)
def test_examples_print_what_they_show(name):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(importlib.import_module(name), verbose=False, optionflags=flags)
    assert attempted and not failed
