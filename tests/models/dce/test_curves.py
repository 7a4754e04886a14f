import numpy as np
import pytest
from scipy import ndimage

from sonograde.models.dce.curves import aligned_halves, find_ends
from support.cines import ldrw

TIMES = np.arange(400) * 0.2


def in_db(mu, kappa, second_after_s=None):
    second = 0.4 * ldrw(TIMES, 1000, mu, kappa, 3 + second_after_s) if second_after_s else 0
    return (10 * np.log10(1 + ldrw(TIMES, 1000, mu, kappa, 3) + second)).astype(np.float32)


def smoothed(curve):
    return ndimage.gaussian_filter1d(curve, 5, radius=12)


@pytest.mark.parametrize("after_peak_s", [20, 9])
def test_a_fit_ends_at_a_6_db_fall_or_at_the_planes_delay(after_peak_s):
    random = np.random.default_rng(0)
    curves = np.array([in_db(*pair) for pair in random.uniform((12, 0.1), (35, 1.5), (50, 2))])
    curves += random.normal(0, 0.5, curves.shape).astype(np.float32)
    ends = find_ends(curves, after_peak_s, complete=True)
    for curve, count in zip(curves, ends.counts, strict=True):
        smooth = smoothed(curve)
        peak = smooth.argmax()
        assert count - 1 == peak + min(5 * after_peak_s, np.argmax(smooth[peak:] <= smooth[peak] - 6))
    assert ends.closed.all()


def test_a_closed_end_never_moves_as_more_bins_come():
    curve = in_db(14, 0.9, 14)[None] + np.random.default_rng(0).normal(0, 1, 400).astype(np.float32)
    each = [find_ends(curve[:, :bins].copy(), 20, False) for bins in range(1, 400)]
    assert len({ends.counts[0] for ends in each if ends.closed[0]}) == 1


def test_a_curve_that_is_mostly_gap_or_only_a_step_is_not_fitted():
    curves = np.array([in_db(24, 0.45), in_db(24, 0.45), 20 * (TIMES > 9)], np.float32)
    curves[0, 100:115] = curves[1, 80:160] = np.nan
    assert (find_ends(curves, 20, True).counts > 0).tolist() == [True, False, False]


def test_the_halves_sample_a_curve_once_a_second_and_share_no_bin():
    curves = np.array([TIMES, np.arange(400) % 2, TIMES], np.float32)
    halves = aligned_halves(curves, np.array([10.3, 10.3, 300]))
    np.testing.assert_allclose(halves[:, 0], [2.06 + np.arange(35)] * 2, atol=1e-4)
    np.testing.assert_allclose(halves[:, 1], [[0] * 35, [1] * 35])
    assert np.isnan(halves[:, 2, 20:]).all()


def test_a_window_that_is_much_of_it_gap_stays_incomplete():
    curves = np.array([TIMES, TIMES], np.float32)
    curves[0, 90:140] = curves[1, 90:180] = np.nan
    assert np.isnan(aligned_halves(curves, np.full(2, 10.0))[0, :, -1]).tolist() == [False, True]
