"""What bends a curve while its fit stays good: white, a second pass, the gain knob and burst bubbles."""

import numpy as np
import pytest

from support.cines import BENIGN, RANGE_DB, Cine, analysed, ldrw, peak_time, targets

GREY_PER_DB = 255 / RANGE_DB
PEAK_S = peak_time(**BENIGN)


def first_pass(time):
    return ldrw(time, 1000, **BENIGN)


def even(concentration=first_pass, gain_db=lambda time: 0, baseline=40, noise=12, rate_hz=5, white=255):
    """One curve in every pixel, under new speckle in each frame."""
    cine, random = Cine(shape=(40, 40), rate_hz=rate_hz, texture=0, noise=0), np.random.default_rng(0)

    def paint(time, _):
        grey = baseline + GREY_PER_DB * (10 * np.log10(1 + concentration(time)) + gain_db(time))
        return np.rint(random.normal(grey, noise, cine.shape)).clip(0, white).astype(np.uint8)

    return analysed(cine.settings(), [targets(a=(10, 10)), *cine.frames(65, edit=paint)])


def median(viewer, name):
    return np.nanmedian(viewer.maps[name].pixels)


def assert_unbiased(viewer, within=0.06):
    assert np.isfinite(viewer.maps["kappa"].pixels).mean() > 0.9
    for name in ("mu", "kappa"):
        assert median(viewer, name) == pytest.approx(BENIGN[name], rel=within)


@pytest.mark.parametrize(("noise", "white"), [(19, 255), (32, 255), (19, 235), (25, 190)])
def test_speckle_clipped_at_white_does_not_flatten_the_peak(noise, white):
    assert_unbiased(even(baseline=white - 115, noise=noise, white=white))  # the peak is 2 levels under white


@pytest.mark.parametrize("baseline", [0, -15])
def test_a_baseline_under_black_does_not_lower_the_curve(baseline):
    viewer = even(baseline=baseline, noise=19)
    assert_unbiased(viewer, 0.03)
    assert median(viewer, "pi") == pytest.approx(first_pass(PEAK_S), rel=0.1)


@pytest.mark.parametrize("white", [255, 235])
def test_a_peak_far_beyond_white_is_unknown(white):
    viewer = even(baseline=white - 70, noise=19, white=white)
    assert "kappa" not in viewer.maps
    assert "saturated" in viewer.reading("a").reason


@pytest.mark.parametrize(("share", "delay_s"), [(0.3, 20), (0.5, 20), (0.3, 25), (0.6, 12)])
def test_a_second_pass_that_leaves_no_trough_is_taken_out(share, delay_s):
    assert_unbiased(even(lambda time: first_pass(time) + share * first_pass(time - delay_s)))


def test_a_single_pass_is_fitted_until_it_has_fallen_by_6_db():
    times = np.arange(PEAK_S, 60, 0.01)
    fallen_s = times[np.argmax(1 + first_pass(times) < (1 + first_pass(PEAK_S)) / 10**0.6)]
    assert median(even(noise=25), "int") == pytest.approx(fallen_s - PEAK_S, abs=0.7)


@pytest.mark.parametrize("wash_in_s", [4, 8])
def test_a_slow_wash_out_from_a_clipped_baseline_gets_its_maps(wash_in_s):
    def slow(time):
        since_s = max(time - 8, 0)
        return 80 * (1 - np.exp(-((since_s / wash_in_s) ** 3))) * np.exp(-since_s / 28)

    viewer, times = even(slow, baseline=5, noise=19), np.arange(0, 60, 0.1)
    assert np.isfinite([viewer.maps[name].pixels for name in ("kappa", "r")]).mean() > 0.9
    assert median(viewer, "r2") > 0.9
    peak_s = times[np.argmax([slow(time) for time in times])]
    assert median(viewer, "pt") + viewer.maps["pt"].arrival_time == pytest.approx(peak_s, abs=2)


@pytest.mark.parametrize(("at_s", "db"), [(4, 3), (10, 1), (17, -3), (27, 2), (36, -1)])
def test_a_small_change_of_gain_is_taken_back_out(at_s, db):
    viewer = even(gain_db=lambda time: db * (time >= at_s))
    assert_unbiased(viewer)
    assert median(viewer, "pt") + viewer.maps["pt"].arrival_time == pytest.approx(PEAK_S, abs=0.2)


def test_bubbles_that_burst_and_refill_are_no_change_of_gain():
    viewer = even(gain_db=lambda time: -3 * np.exp(45 - time) * (time >= 45))
    curve = viewer.reading("a").curve
    late = curve.times_s + viewer.maps["pt"].arrival_time > 50
    expected_db = 10 * np.log10(1 + first_pass(curve.times_s[late] + viewer.maps["pt"].arrival_time))
    assert abs(np.mean(curve.measured_db[late] - expected_db)) < 0.5


@pytest.mark.parametrize(("at_s", "db", "refill_s"), [(18, 3.5, 1.5), (27, 3.5, 2), (34, 2, 2)])
def test_a_burst_is_undone(at_s, db, refill_s):
    def burst(time):
        return first_pass(time) * (
            1 - (time >= at_s) * (1 - 10 ** (-db / 10)) * np.exp((at_s - time) / refill_s)
        )

    assert_unbiased(even(burst, noise=6), 0.03)


def test_a_burst_that_takes_much_of_the_first_pass_to_refill_is_undone():
    viewer = even(gain_db=lambda time: -3.5 * np.exp((20 - time) / 5) * (time >= 20), noise=6)
    assert_unbiased(viewer)


def test_a_knob_turned_click_by_click_is_followed_on_a_quick_scanner():
    assert_unbiased(even(gain_db=lambda time: np.clip((time - 30.05) // 0.3, 0, 3), rate_hz=25))
