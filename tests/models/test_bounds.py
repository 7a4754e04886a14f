"""Shows that `make test-bounds` can fail."""

import os

import numpy as np
import pytest

from sonograde.models.kernels.compilation import kernel, piece


@piece
def _item(values, index):
    return values[index]


@kernel
def past_the_end(values):
    return _item(values, len(values))


@pytest.mark.skipif("NUMBA_BOUNDSCHECK" not in os.environ, reason="only under `make test-bounds`")
def test_bounds_checks_are_on_in_a_kernel_and_its_pieces():
    with pytest.raises(IndexError):
        past_the_end(np.zeros(4)[:3])
