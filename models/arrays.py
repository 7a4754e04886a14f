"""Names for the array types that signatures use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]


def read_only(array: Array) -> Array:
    """A view that cannot be written to. numba would compile a kernel once for each kind."""
    view = array.view()
    view.flags.writeable = False
    return view
