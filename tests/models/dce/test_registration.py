import numpy as np
import pytest
from scipy import ndimage

from sonograde.models.dce.registration import PlaneRegistration, in_plane, match, pattern_of

RANDOM = np.random.default_rng(0)
TISSUE = ndimage.gaussian_filter(RANDOM.normal(100, 60, (80, 90)), 1.5).astype(np.float32)
STILL = np.zeros(2)


def moved(offset, noise=0):
    cells = ndimage.shift(TISSUE, offset, mode="reflect") + RANDOM.normal(0, noise, TISSUE.shape)
    return cells.astype(np.float32)


def template(cells):
    return np.nan_to_num(pattern_of(cells))[None]


def test_a_pattern_is_a_small_mean_less_a_wide_one():
    small = TISSUE.reshape(40, 2, 45, 2).mean(axis=(1, 3))
    expected = small - ndimage.uniform_filter(small, 9)
    np.testing.assert_allclose(pattern_of(TISSUE)[4:-4, 4:41], expected[4:-4, 4:41], atol=1e-3)


@pytest.mark.parametrize("noise", [10, 40])
def test_a_matchs_variance_bounds_its_error(noise):
    offsets = RANDOM.uniform(-3, 3, (30, 2))
    found = [match(pattern_of(moved(offset, noise)), template(TISSUE), STILL, 9) for offset in offsets]
    errors = np.array([each.offset for each in found]) - offsets
    assert (errors**2).mean() < np.mean([each.variance for each in found]) < 0.5


def test_noise_and_a_straight_front_match_nothing():
    def front(at):
        return np.tile(50 * np.tanh((np.arange(90, dtype=np.float32) - at) / 3), (80, 1))

    noise = RANDOM.normal(100, 20, TISSUE.shape).astype(np.float32)
    assert match(pattern_of(noise), template(TISSUE), STILL, 4).variance == np.inf
    assert match(pattern_of(front(42)), template(front(40)), STILL, 4).variance == np.inf


def test_the_tracker_follows_a_drift_and_tells_a_zoom_from_another_plane():
    def after_a_drift(cells):
        tracker = PlaneRegistration(is_bmode=False)
        for step in range(12):
            offset = np.array([0.4, -0.3]) * step
            np.testing.assert_allclose(tracker.align(moved(offset, 3), STILL).offset, offset, atol=0.3)
        tracker.start_bolus()
        return tracker.align(cells, STILL).lost

    last = moved((4.4, -3.3), 3)
    zoomed = ndimage.affine_transform(last, np.ones(2) / 1.2, np.array([40, 45]) * (1 - 1 / 1.2))
    assert [after_a_drift(each) for each in (last, zoomed, last[::-1].copy())] == [None, "zoom", "plane"]


def test_the_bins_that_lead_to_a_loss_are_left_out_and_a_wobble_is_kept():
    departures = np.array([0, 0.5, 0, 0.1, 0.3, np.nan, 0.8, 1, 0.4, 0.1])
    assert np.flatnonzero(in_plane(departures)).tolist() == [0, 1, 2, 3, 9]
