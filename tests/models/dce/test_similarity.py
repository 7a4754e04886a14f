import numpy as np
import pytest
from scipy import ndimage

from sonograde.models.dce.similarity import ring_mask, ring_similarity
from sonograde.tools.benchmarks.dce import similarity_by_ring_sum
from support.cines import Cine, analysed


def similarity_by_shifting(curves, step_mm):
    """The definition: one product of whole arrays for each pixel of the ring."""
    centred = curves - curves.mean(axis=2, keepdims=True)
    unit = centred / np.linalg.norm(centred, axis=2, keepdims=True)
    ring, (rows, columns, _) = ring_mask(step_mm), curves.shape
    padded = np.pad(unit, [(side // 2, side // 2) for side in (*ring.shape, 0)], constant_values=np.nan)
    total, count = np.zeros((2, rows, columns))
    for row, column in np.argwhere(ring):
        alike = np.einsum("ijk,ijk->ij", unit, padded[row : row + rows, column : column + columns])
        total += np.nan_to_num(alike)
        count += ~np.isnan(alike)
    return np.where(count >= ring.sum() / 4, total, np.nan) / np.maximum(count, 1)


@pytest.mark.parametrize(
    ("shape", "step_mm"),
    [
        ((30, 41, 64), (0.45, 0.45)),
        ((25, 9, 35), (0.36, 0.66)),
        ((4, 50, 7), (0.5, 0.5)),
        ((3, 3, 8), (2.0, 2.0)),
    ],
)
def test_it_equals_numpy_by_shifting(shape, step_mm):
    random = np.random.default_rng(0)
    curves = (random.normal(size=shape) + random.normal(size=shape[2]) + 20).astype(np.float32)
    curves[random.random(shape[:2]) < 0.2, 3] = np.nan
    expected = similarity_by_shifting(curves, step_mm)
    assert np.isfinite(expected).any()
    np.testing.assert_allclose(ring_similarity(curves, step_mm), expected, atol=1e-5)


def test_the_benchmarks_baseline_computes_the_same():
    curves = np.random.default_rng(0).standard_normal((25, 19, 35), np.float32)
    expected = similarity_by_shifting(curves, (0.36, 0.66))
    np.testing.assert_allclose(similarity_by_ring_sum(curves, (0.36, 0.66)), expected, atol=1e-5)


def test_the_ring_runs_from_1_to_2_5_mm():
    assert ring_mask((0.5, 0.5))[5].astype(int).tolist() == [1, 1, 1, 1, 0, 0, 0, 1, 1, 1, 1]


def test_flat_curves_are_unknown():
    assert np.isnan(ring_similarity(np.full((12, 12, 9), 3.3, np.float32), (0.5, 0.5))).all()


def test_speckle_that_grows_with_depth_does_not_tilt_the_maps():
    cine = Cine(shape=(96, 64), spacing_mm=(0.25, 0.25), lesion_mm=(-50, -50), noise=0, texture=0)
    random = np.random.default_rng(0)

    def speckled(time, grey):
        white = random.normal(size=(48, 64))
        bands = [ndimage.gaussian_filter(white, size, mode="wrap") for size in (0.5, 2.5)]
        return grey + 19 * np.vstack([band / band.std() for band in bands])

    maps = analysed(cine.settings(), cine.frames(60, edit=speckled)).maps
    for name in ("r", "rho"):
        shallow, deep = np.median(maps[name].pixels[:18]), np.median(maps[name].pixels[30:])
        assert abs(shallow - deep) < 0.01
