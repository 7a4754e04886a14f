"""Names for the array types that signatures use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]


def read_only(array: Array) -> Array:
    """Return a view of the array that cannot be written to.

    numba compiles a kernel once for writable arrays and again for read-only ones. Passing every input through
    this function spares the second compilation.
    """
    view = array.view()
    view.flags.writeable = False
    return view
