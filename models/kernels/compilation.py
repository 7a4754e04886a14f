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
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., object])

# Every fast-math licence but the two that assume away NaN and infinity: NaN means unknown here.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
_OPTIONS: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}
_IMPORT = re.compile(r"^from (sonograde\S*) import (\w*)", re.MULTILINE)


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """numba's cache, less the 0.15 s in which it imports all that only compiling needs, and scipy.linalg."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk."""
    # numba names the cached file by this. By itself it would miss a change in an imported piece or
    # constant, and go on running the old code after an upgrade.
    function.__qualname__ += f"_{_checksum(function.__module__)}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        compiled._cache = _KernelCache(function)  # as `enable_caching` does
    except RuntimeError:
        log.warning("Every start compiles the kernels. Set NUMBA_CACHE_DIR to a folder that can be written.")
    return cast(Function, compiled)


def piece(function: Function) -> Function:
    """A part of a kernel that is never left as a call. It compiles much faster than `inline`."""
    compiled = numba.njit(forceinline=True, **_OPTIONS)(function)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile into each kernel that calls it, so that the caller's loop can vectorise."""
    compiled = numba.njit(inline="always", **_OPTIONS)(function)
    return cast(Function, compiled)


@cache
def _checksum(module: str) -> str:
    """Of a module's source, and of all our modules that it imports."""
    source = Path(inspect.getfile(sys.modules[module])).read_text(encoding="utf-8")
    for origin, name in _IMPORT.findall(source):
        source += _checksum(f"{origin}.{name}" if f"{origin}.{name}" in sys.modules else origin)
    return hashlib.sha256(source.encode()).hexdigest()[:8]
