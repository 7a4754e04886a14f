"""Time as it really comes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from support.rf_live import Phantom, as_events, pulse, run, steady

PHANTOM = Phantom(lines=12, width_mm=3)
SETTINGS = PHANTOM.settings()


@cache
def frames(count, rate_hz=20):
    return PHANTOM.frames(count, lambda t: pulse(t, 0.01), rate_hz)


@cache
def usual_spectrum(count):
    """After this many frames that all came on time."""
    return run(SETTINGS, as_events(frames(count)))[-1].spectrum


@pytest.mark.parametrize("rate_hz", [20.5, 25, 30, 47, 100])
@pytest.mark.parametrize("jitter", [0, 0.1])
def test_a_faster_stream_gives_the_same_spectrum_after_five_seconds(rate_hz, jitter):
    count = round(5.5 * rate_hz) + 30 * (jitter > 0)
    times = 1 + (np.arange(count) + np.random.default_rng(0).normal(0, jitter, count)) / rate_hz
    grades = run(SETTINGS, as_events(frames(count, rate_hz), times=times))
    usual = usual_spectrum(100)
    ((first, last),) = steady(grades)
    assert last == count - 1
    assert jitter or 4.95 <= first / rate_hz < 5.01
    assert grades[-1].spectrum[5] == pytest.approx(usual[5], rel=0.03)
    # A plain cubic would lower the floor by 10 to 30%, and a model takes that for another tissue.
    for bins in (slice(25, 37), slice(37, 49)):
        assert grades[-1].spectrum[bins].mean() == pytest.approx(usual[bins].mean(), rel=0.08)


@pytest.mark.parametrize("rate_hz", [19.6, 20.4])
def test_frames_within_two_percent_of_the_rate_are_used_as_they_come(rate_hz):
    grade = run(SETTINGS, as_events(frames(100), rate_hz))[-1]
    assert np.array_equal(grade.spectrum, usual_spectrum(100))


@pytest.mark.parametrize("rate_hz", [2, 120, 1000])
def test_a_site_at_an_extreme_rate_still_measures_its_windows(rate_hz):
    settings = SETTINGS.model_copy(update={"frame_rate_hz": rate_hz})
    grade = run(settings, as_events(frames(100), rate_hz))[-1]
    assert grade.status == "no_model" and np.isfinite(grade.strip.spectra["aligned"]).all()


@pytest.mark.parametrize("rate_hz", [5, 15, 19.4])
def test_a_slower_stream_is_refused_with_its_rate(rate_hz):
    grades = run(SETTINGS, as_events(frames(130), rate_hz))
    assert {grade.status for grade in grades[8:]} == {"bad_signal"}
    assert f"{rate_hz:.1f} a second" in grades[-1].reason


@pytest.mark.parametrize(("before", "after"), [(20, 30), (30, 20), (10, 20), (47, 23.5), (20, 21.5)])
def test_a_change_of_rate_is_followed(before, after):
    times = np.append(np.arange(6 * before) / before, 6 + np.arange(12 * after) / after)
    grades = run(SETTINGS, as_events([PHANTOM.frame(pulse(t)) for t in times], times=times + 1))
    assert grades[-1].spectrum.argmax() == 5
    assert {grade.spectrum.argmax() for grade in grades if grade.strip} == {5}
    assert steady(grades)[-1][0] < (6 * before + 6 * after if abs(after - before) > 5 else len(times))


@pytest.mark.parametrize("lost", [{1}, {5, 6}, {50}, {50, 51}, {30, 32}, {20, 90}])
@pytest.mark.parametrize("jitter_s", [0, 0.005])
def test_up_to_two_lost_frames_are_bridged_without_raising_the_floor(lost, jitter_s):
    times = 1 + np.arange(100) / 20 + np.random.default_rng(1).normal(0, jitter_s, 100)
    grade = run(SETTINGS, as_events(frames(100), times=times, lost=lost))[-1]
    assert grade.strip.bridged == len(lost)
    np.testing.assert_allclose(grade.spectrum, usual_spectrum(100), rtol=0.15)


@pytest.mark.parametrize("lost", [{110, 111, 112}, {60, 80, 112}, set(range(100, 113))])
def test_a_third_lost_frame_restarts_the_hold_at_once(lost):
    events = as_events(frames(215), lost=lost)
    grades = run(SETTINGS, events)
    resumed = 113 - len(lost)
    assert [last for _, last in steady(grades)] == [resumed - 1, len(events) - 1]
    assert steady(grades)[1][0] == resumed + 99
    assert "lost" in grades[resumed].reason


def test_lost_frames_stop_counting_once_they_leave_the_window():
    grades = run(SETTINGS, as_events(frames(260), lost={10, 70, 130, 190, 250}))
    assert steady(grades) == [(97, 254)]


@pytest.mark.parametrize("seed", range(5))
def test_jittering_timestamps_change_nothing(seed):
    times = 1 + np.arange(100) / 20 + np.random.default_rng(seed).uniform(-0.018, 0.018, 100)
    grade = run(SETTINGS, as_events(frames(100), times=times))[-1]
    assert np.array_equal(grade.spectrum, usual_spectrum(100))


def bursts(size):
    return lambda number: (number // size + 1) * size / 20 + number % size * 1e-4


def stall(number):
    return max(number / 20, 3 + number * 1e-5) if number >= 52 else number / 20


@pytest.mark.parametrize("arrival", [lambda number: number / 20, bursts(2), bursts(4), bursts(5), stall])
def test_frames_without_timestamps_may_arrive_in_bursts(arrival):
    grades = run(SETTINGS, as_events(frames(140), times=[arrival(number) for number in range(140)], time=0))
    assert steady(grades) == [(99, 139)]
    assert np.array_equal(grades[-1].spectrum, usual_spectrum(140))


def test_a_loss_shows_in_arrival_times_alone():
    assert run(SETTINGS, as_events(frames(100), lost={50}, time=0))[-1].strip.bridged == 1


def test_the_senders_counter_shows_a_loss_that_bursts_would_hide():
    events = as_events(frames(100), times=[bursts(4)(number) for number in range(100)], time=0)
    events = [replace(each, index=number) for number, each in enumerate(events) if number != 50]
    assert run(SETTINGS, events)[-1].strip.bridged == 1


def test_frames_without_timestamps_that_come_all_at_once_are_refused():
    grade = run(SETTINGS, as_events(frames(140), rate_hz=5000, time=0))[-1]
    assert grade.status == "bad_signal"
    assert "timestamps" in grade.reason


def test_a_clock_that_steps_back_restarts_the_hold():
    events = [
        replace(each, time=each.time + 500 * (n < 110)) for n, each in enumerate(as_events(frames(215)))
    ]
    assert steady(run(SETTINGS, events)) == [(99, 109), (209, 214)]
