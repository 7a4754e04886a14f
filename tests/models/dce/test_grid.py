import numpy as np
import pytest
from scipy import ndimage

from sonograde.models.dce.grid import (
    block_means,
    blur,
    cell_means,
    count_changes,
    frame_difference,
    gaussian,
    luma,
    masked,
    shifted,
)

RANDOM = np.random.default_rng(0)
COLOURS = RANDOM.integers(0, 256, (50, 67, 3), np.uint8)
CELLS = RANDOM.normal(100, 20, (40, 47)).astype(np.float32)
HOLED = np.where(RANDOM.random(CELLS.shape) < 0.02, np.float32(np.nan), CELLS)


def test_luma_is_bt601():
    expected = COLOURS[3:40, 5:60] @ (0.299, 0.587, 0.114)
    np.testing.assert_allclose(luma(COLOURS, (5, 3, 60, 40)), expected, atol=1)


@pytest.mark.parametrize(("down", "across"), [(1, 1), (3, 3), (2, 7), (25, 30)])
def test_cells_are_means_of_whole_blocks(down, across):
    picture, (rows, columns) = COLOURS[..., 0].copy(), (50 // down, 67 // across)
    expected = picture[: rows * down, : columns * across].reshape(rows, down, columns, across).mean((1, 3))
    np.testing.assert_allclose(cell_means(picture, down, across), expected, rtol=1e-6)


def test_blur_weighs_only_the_known_cells():
    def smooth(values):
        return ndimage.correlate(values, np.outer(gaussian(1), gaussian(2.2)), mode="constant")

    expected = smooth(np.nan_to_num(HOLED)) / smooth(np.isfinite(HOLED) * 1.0) + 0 * HOLED
    np.testing.assert_allclose(blur(HOLED, gaussian(1), gaussian(2.2)), expected, rtol=1e-5)


@pytest.mark.parametrize("offset", [(0.0, 0.0), (2.0, -3.0), (-1.25, 0.6), (0.5, 80.0), (0.0, -80.0)])
def test_a_shift_interpolates_and_invents_nothing_beyond_the_edge(offset):
    expected = ndimage.shift(CELLS, np.negative(offset), order=1, cval=np.nan)
    np.testing.assert_allclose(shifted(CELLS, offset), expected, rtol=1e-5)


def test_each_grid_of_a_stack_has_its_own_shift_and_a_box_may_be_cut_out():
    boxes = shifted(np.array([CELLS, HOLED, CELLS]), [(3, 4), (10, 20), (np.nan, np.nan)], (5, 6))
    np.testing.assert_array_equal(boxes, [CELLS[3:8, 4:10], HOLED[10:15, 20:26], np.full((5, 6), np.nan)])


def test_blocks_are_means_of_whole_squares():
    expected = CELLS[:, :40].reshape(5, 8, 5, 8).mean((1, 3)).ravel()
    np.testing.assert_allclose(block_means(CELLS), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda: luma(COLOURS, (0, 0, 68, 50)),
        lambda: luma(COLOURS, (0, 0, 67, 51)),
        lambda: luma(COLOURS[..., :2], (0, 0, 9, 9)),
        lambda: masked(CELLS, np.ones((4, 4), bool)),
        lambda: shifted(np.array([CELLS, CELLS]), (0, 0)),
        lambda: frame_difference(CELLS, CELLS[:9]),
        lambda: count_changes(COLOURS[:9, :, 0], COLOURS[:9, :, 0], COLOURS[..., 0], 3, 5),
    ],
)
def test_no_kernel_is_run_on_arrays_that_do_not_agree(call):
    with pytest.raises(ValueError, match=r"shape|box"):
        call()
