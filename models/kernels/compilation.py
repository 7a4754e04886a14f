"""How every tuned kernel is compiled.

Kernels release the GIL and never use `parallel=True`: concurrent parallel calls can abort the process.
"""

import hashlib
import inspect
import logging
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

import numba

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., object])

# Every fast-math licence but the two that assume away NaN and infinity: NaN means unknown here.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
_IMPORT = re.compile(r"^from (sonograde\S*) import (\w*)", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk."""
    # numba names the cached file by this. By itself it would miss a change in an imported piece or
    # constant, and go on running the old code after an upgrade.
    function.__qualname__ += f"_{_checksum(function.__module__)}"
    compiled = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    try:
        compiled.enable_caching()
    except RuntimeError:
        log.warning("Every start compiles the kernels. Set NUMBA_CACHE_DIR to a folder that can be written.")
    return cast(Function, compiled)


def piece(function: Function) -> Function:
    """A part of a kernel that is never left as a call. It compiles much faster than `inline`."""
    compiled = numba.njit(forceinline=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile into each kernel that calls it, so that the caller's loop can vectorise."""
    compiled = numba.njit(inline="always", fastmath=_FAST_MATH, error_model="numpy")(function)
    return cast(Function, compiled)


@cache
def _checksum(module: str) -> str:
    """Of a module's source, and of all our modules that it imports."""
    source = Path(inspect.getfile(sys.modules[module])).read_text(encoding="utf-8")
    for origin, name in _IMPORT.findall(source):
        source += _checksum(f"{origin}.{name}" if f"{origin}.{name}" in sys.modules else origin)
    return hashlib.sha256(source.encode()).hexdigest()[:8]
