"""What restarts a hold, and what must not."""

from dataclasses import replace

import numpy as np
import pytest

from sonograde.streamer.events import Pose, Tick
from support.rf_live import Phantom, as_events, follow, pulse, run, start, steady

PHANTOM = Phantom()
ELSEWHERE = PHANTOM.elsewhere
START, COUNT = 110, 235


def lively(t):
    """The largest pulse, with harmonics, on the largest drift."""
    return pulse(t, 0.02, 1.5) + pulse(t + 0.1, 0.006, 3) + pulse(t + 0.3, 0.003, 4.5) + 0.02 * t


def needle(pixels):
    pixels[10:13, 200:] = ELSEWHERE.frame()[10:13, 200:]
    return pixels


def ringing():
    depth = np.arange(576)
    return (20000 * np.exp(-depth / 60) * np.cos(1.3 * depth) + ELSEWHERE.frame(gain=0)).astype(np.int16)


def between(number, last):
    return min(max(number - START + 1, 0), last - START + 1)


DEEP = np.arange(576) > 300
# A frame from its number and its pulse; the last disturbed frame; the status to show.
DISTURBANCES = {
    "jump of 26 µm": (lambda n, d: PHANTOM.frame(d + 0.026 * (n >= START)), START - 1, "moving"),
    "jump of one wavelength": (lambda n, d: PHANTOM.frame(d + 0.1185 * (n >= START)), START - 1, "moving"),
    "jump there and back": (lambda n, d: PHANTOM.frame(d + 0.03 * (n == START)), START, "moving"),
    "push of 0.4 mm": (lambda n, d: PHANTOM.frame(d + 0.02 * between(n, 129)), 128, "moving"),
    "step sideways": (lambda n, d: PHANTOM.frame(d, 0.25 * (n >= START)), START - 1, "moving"),
    "sweep": (lambda n, d: PHANTOM.frame(d, 0.2 * between(n, 124)), 123, "moving"),
    "another plane": (lambda n, d: (ELSEWHERE if n >= START else PHANTOM).frame(d), START - 1, "moving"),
    "needle": (
        lambda n, d: needle(PHANTOM.frame(d)) if START <= n < 120 else PHANTOM.frame(d),
        119,
        "moving",
    ),
    "gain step of 1 dB": (
        lambda n, d: PHANTOM.frame(d, gain=1.122 if n >= START else 1),
        START - 1,
        "filling",
    ),
    "gain up by 2 dB and back": (
        lambda n, d: PHANTOM.frame(d, gain=1.26 if START <= n < START + 3 else 1),
        START + 2,
        "filling",
    ),
    "depth gain": (lambda n, d: PHANTOM.frame(d, gain=1 + 0.2 * DEEP * (n >= START)), START - 1, "filling"),
    "black frame": (lambda n, d: PHANTOM.frame(d) * (n != START), START, "bad_signal"),
    "probe in the air": (lambda n, d: PHANTOM.frame(d, gain=not START <= n < 125), 124, "bad_signal"),
    "ringing lens": (lambda n, d: ringing() if START <= n < 125 else PHANTOM.frame(d), 124, "bad_signal"),
    "saturation": (lambda n, d: PHANTOM.frame(d, gain=30 if START <= n < 125 else 1), 124, "bad_signal"),
}


@pytest.mark.parametrize("name", DISTURBANCES)
def test_no_window_holds_a_disturbance_and_one_window_later_the_hold_is_back(name):
    make, last, status = DISTURBANCES[name]
    grades = run(PHANTOM.settings(), as_events([make(n, pulse(n / 20)) for n in range(COUNT)]))
    (first, lost), (back, end) = steady(grades)
    assert (first, lost, end) == (99, START - 1, COUNT - 1)
    assert last + 100 <= back <= last + 101
    assert grades[START].status == status
    assert grades[START].reason


@pytest.mark.parametrize("layout", ["real", "iq_interleaved"])
@pytest.mark.parametrize("at", [1, 12, 60, 99, 115])
def test_a_26_micron_jump_shows_under_the_liveliest_pulse_wherever_it_falls(layout, at):
    phantom = Phantom(layout=layout)
    frames = phantom.frames(at + 101, lambda t: lively(t) + 0.026 * (round(t * 20) >= at))
    assert steady(run(phantom.settings(), as_events(frames))) == [(99, at - 1)] * (at > 99) + [
        (at + 99, at + 100)
    ]


@pytest.mark.parametrize("layout", ["real", "iq_interleaved", "iq_rows"])
@pytest.mark.parametrize("noise", [0, 20, 500])
def test_a_hand_held_probe_is_steady_from_its_hundredth_frame(layout, noise):
    phantom = Phantom(layout=layout, noise=noise)
    grades = run(phantom.settings(), as_events(phantom.frames(130, lively)))
    assert steady(grades) == [(99, 129)]
    assert {grade.status for grade in grades[:99]} == {"filling"}
    assert (np.diff([grade.progress for grade in grades[:100]]) >= 0).all()
    assert [grades[number].progress for number in (49, 98, 99)] == [0.5, 0.99, 1]
    assert grades[-1].strip.drift_mm == pytest.approx(0.1, abs=0.008)


@pytest.mark.parametrize("layout", ["real", "iq_interleaved"])
def test_removing_drift_restores_the_still_spectrum_and_leaves_the_pulse_alone(layout):
    phantom = Phantom(layout=layout)

    def spectrum(drift_mm_s, remove_drift):
        frames = phantom.frames(100, lambda t: pulse(t, 0.01, 1.13) + drift_mm_s * (t - 2.475))
        return run(phantom.settings(), as_events(frames), remove_drift=remove_drift)[-1].spectrum

    still = spectrum(0, False)
    assert abs(spectrum(0.02, False) - still).max() > still.max()
    assert abs(spectrum(0, True) - still).max() < 0.03 * still.max()
    assert abs(spectrum(0.02, True) - still).max() < 0.05 * still.max()


def test_drift_that_differs_across_the_image_is_removed_on_each_side():
    phantom, side = Phantom(lines=96, width_mm=24), np.sign(np.arange(96) - 47.5)[:, None]
    events = as_events(phantom.frames(100, lambda t: pulse(t) + 0.02 * t * side))
    for x_mm in (-8, 8):
        assert run(phantom.settings(), events, at=[(x_mm, 7)], remove_drift=True)[-1].spectrum.argmax() == 5


@pytest.mark.parametrize(
    "make",
    [
        lambda t: PHANTOM.frame(pulse(t) + 0.05 * t),
        lambda t: PHANTOM.frame(pulse(t) - 0.2 * t),
        lambda t: PHANTOM.frame(pulse(t), lateral_mm=0.2 * t),
        lambda t: PHANTOM.frame(pulse(t), gain=10 ** (t / 20)),
    ],
    ids=["slow push", "fast pull", "slide", "gain ramp"],
)
def test_motion_too_slow_to_see_between_frames_never_fills_a_window(make):
    assert steady(run(PHANTOM.settings(), as_events([make(number / 20) for number in range(160)]))) == []


def test_a_frozen_scanner_gives_no_signal_and_keeps_its_picture():
    frames = PHANTOM.frames(230)
    frames[110:130] = [frames[109]] * 20
    engine, events = start(PHANTOM.settings()), as_events(frames)
    grades = follow(engine, events[:130])
    assert {grade.status for grade in grades[112:]} == {"no_signal"}
    assert [(each.name, each.time) for each in engine.drain()] == [("rf.bmode", events[109].time)]
    assert steady(follow(engine, events[130:])) == [(99, 99)]


def test_a_repeated_frame_is_bridged_like_a_lost_one():
    frames = PHANTOM.frames(100)
    clean = run(PHANTOM.settings(), as_events(frames))[-1]
    frames[50] = frames[49]
    grade = run(PHANTOM.settings(), as_events(frames))[-1]
    assert grade.strip.bridged == 1
    np.testing.assert_allclose(grade.spectrum, clean.spectrum, rtol=0.1)


def test_equal_frames_at_the_turn_of_a_noiseless_pulse_are_no_repeat():
    frames = Phantom(noise=0).frames(100)
    assert np.array_equal(frames[12], frames[13])
    assert run(PHANTOM.settings(), as_events(frames))[-1].strip.bridged == 0


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_frame_that_is_not_finite_restarts_the_hold(value):
    frames = [frame.astype(np.float32) for frame in PHANTOM.frames(206)]
    frames[105][3, 7] = value
    grades = run(PHANTOM.settings(), as_events(frames))
    assert grades[105].status == "bad_signal"
    assert steady(grades) == [(99, 104), (205, 205)]


def test_silence_ends_the_hold():
    engine, events = start(PHANTOM.settings()), as_events(PHANTOM.frames(200))
    assert follow(engine, [*events[:100], Tick(arrival=8)])[-1].status == "no_signal"
    assert steady(follow(engine, [replace(each, arrival=each.arrival + 3) for each in events[100:]])) == [
        (99, 99)
    ]


@pytest.mark.parametrize(("shift_mm", "runs"), [(0, [(99, 214)]), (3, [(99, 109), (209, 214)])])
def test_a_trackers_noise_is_no_motion_and_its_word_that_the_probe_moved_is(shift_mm, runs):
    engine = start(Phantom().settings(pose="Probe", calibration=tuple(np.eye(4).ravel())))
    random, grades = np.random.default_rng(0), []
    for number, frame in enumerate(as_events(PHANTOM.frames(215))):
        matrix = np.eye(4)
        matrix[:3, 3] = random.normal((shift_mm * ((number >= 110) - 0.5), 0, 0), 0.2)
        pose = Pose(arrival=frame.arrival, device="Probe", time=frame.time, matrix=matrix)
        grades.append(follow(engine, [pose, frame])[-1])
    assert steady(grades) == runs
