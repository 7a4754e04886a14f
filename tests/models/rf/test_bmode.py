import numpy as np
import pytest

from sonograde.models.rf.bmode import bmode, cell_count


@pytest.mark.parametrize(("width", "step", "length"), [(100, 10, 10), (61, 3, 4), (64, 8, 8)])
def test_grey_is_the_fourth_root_of_amplitude_to_the_end_of_the_line(width, step, length):
    frame = np.random.default_rng(0).normal(0, 1000, (2, width)).astype(np.int16)
    echo = frame - frame[:, : width // 8 * 8].mean(axis=1, keepdims=True)
    cells = np.lib.stride_tricks.sliding_window_view(echo, length, axis=1)[:, ::step]
    grey = (cells**2).sum(axis=2) ** 0.125
    places = np.moveaxis(np.indices((2, cell_count(width, step, length))), 0, -1).astype(np.float32, "C")
    assert bmode(frame, step, length, places) == pytest.approx(1 + 254 * grey / grey.max(), abs=0.51)
