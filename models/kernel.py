"""How every tuned kernel is compiled.

Kernels release the GIL and never use `parallel=True`: concurrent parallel calls can abort the process.
numba's cache does not notice a change in another file, so a kernel calls only functions of its own file.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])

# Every fast-math licence but the two that assume away NaN and infinity: NaN means unknown here.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk."""
    compiled = numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    return cast(Function, compiled)


def piece(function: Function) -> Function:
    """A part of a kernel that is never left as a call. It compiles much faster than `inline`."""
    compiled = numba.njit(forceinline=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile into each kernel that calls it, so that the caller's loop can vectorise."""
    compiled = numba.njit(inline="always", fastmath=_FAST_MATH, error_model="numpy")(function)
    return cast(Function, compiled)
