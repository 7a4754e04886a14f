"""What restarts a hold, and what must not."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from sonograde.streamer.events import Pose, Tick
from support.hand import hand_path
from support.rf_live import Phantom, as_events, follow, pulse, run, start, steady

PHANTOM = Phantom()
ELSEWHERE = PHANTOM.elsewhere
START, COUNT = 110, 235


STIFF = (np.arange(24) >= 14)[:, None]


def pulse_um(grade):
    """The amplitude at 1.2 Hz of the strip's own motion."""
    return 2 * np.sqrt(np.square(grade.strip.spectra["aligned"][:, 4:7]).sum(axis=1)).mean()


def needle(pixels):
    pixels[10:13, 200:] = ELSEWHERE.frame()[10:13, 200:]
    return pixels


def ringing():
    depth = np.arange(576)
    return (20000 * np.exp(-depth / 60) * np.cos(1.3 * depth) + ELSEWHERE.frame(gain=0)).astype(np.int16)


def between(number, last):
    return min(max(number - START + 1, 0), last - START + 1)


DEEP = np.arange(576) > 300
# A frame from its number and its pulse; the last disturbed frame; the status and the words to show.
DISTURBANCES = {
    "jolt": (lambda n, d: PHANTOM.frame(d + 0.4 * (n >= START)), START - 1, "moving", "jumped"),
    "leap sideways": (lambda n, d: PHANTOM.frame(d, 1.5 * (n >= START)), START - 1, "moving", "other tissue"),
    "another plane": (
        lambda n, d: (ELSEWHERE if n >= START else PHANTOM).frame(d),
        START - 1,
        "moving",
        "other tissue",
    ),
    "needle": (
        lambda n, d: needle(PHANTOM.frame(d)) if START <= n < 120 else PHANTOM.frame(d),
        119,
        "moving",
        "needle",
    ),
    "black frame": (lambda n, d: PHANTOM.frame(d) * (n != START), START, "bad_signal", "no echo"),
    "probe in the air": (
        lambda n, d: PHANTOM.frame(d, gain=not START <= n < 125),
        124,
        "bad_signal",
        "no echo",
    ),
    "ringing lens": (
        lambda n, d: ringing() if START <= n < 125 else PHANTOM.frame(d),
        124,
        "bad_signal",
        "no echo",
    ),
    "saturation": (
        lambda n, d: PHANTOM.frame(d, gain=30 if START <= n < 125 else 1),
        124,
        "bad_signal",
        "clipped",
    ),
}


@pytest.mark.parametrize("name", DISTURBANCES)
def test_no_window_holds_a_disturbance_and_one_window_later_the_hold_is_back(name):
    make, last, status, words = DISTURBANCES[name]
    grades = run(PHANTOM.settings(), as_events([make(n, pulse(n / 20)) for n in range(COUNT)]))
    (first, lost), (back, end) = steady(grades)
    assert (first, lost, end) == (99, START - 1, COUNT - 1)
    assert last + 100 <= back <= last + 101
    assert grades[START].status == status
    assert words in grades[START].reason
    assert (grades[-1].firing_time is not None) == (name in ("jolt", "needle"))
    assert grades[START + 9].firing_time == (1 + START / 20 if name in ("jolt", "needle") else None)


FOLLOWED = {
    "jump of 26 µm": lambda n, d: PHANTOM.frame(d + 0.026 * (n >= START)),
    "jump of one wavelength": lambda n, d: PHANTOM.frame(d + 0.1185 * (n >= START)),
    "jump there and back": lambda n, d: PHANTOM.frame(d + 0.03 * (n == START)),
    "push of 0.4 mm": lambda n, d: PHANTOM.frame(d + 0.02 * between(n, 129)),
    "step sideways": lambda n, d: PHANTOM.frame(d, 0.2 * (n >= START)),
    "slide": lambda n, d: PHANTOM.frame(d, 0.005 * n),
    "gain step of 6 dB": lambda n, d: PHANTOM.frame(d, gain=2 if n >= START else 1),
    "depth gain": lambda n, d: PHANTOM.frame(d, gain=1 + 0.5 * DEEP * (n >= START)),
}


@cache
def beside_stiff_tissue(make=lambda n, d: PHANTOM.frame(d)):
    frames = [make(n, pulse(n / 20) * ~STIFF) for n in range(160)]
    return run(PHANTOM.settings(), as_events(frames), at=[(1.5, 7)])


@pytest.mark.parametrize("name", FOLLOWED)
def test_what_can_be_undone_keeps_the_hold_and_leaves_the_spectra_as_they_were(name):
    still, disturbed = beside_stiff_tissue(), beside_stiff_tissue(FOLLOWED[name])
    assert steady(disturbed) == [(99, 159)]
    assert pulse_um(disturbed[-1]) == pytest.approx(pulse_um(still[-1]), rel=0.15)


@pytest.mark.parametrize("layout", ["real", "iq_interleaved", "iq_rows"])
@pytest.mark.parametrize(("noise", "snr_db"), [(0, None), (250, 22), (1000, 10)])
def test_under_a_hand_there_is_a_window_from_the_hundredth_frame_with_the_tissues_own_pulse(
    layout, noise, snr_db
):
    phantom, path = Phantom(layout=layout, noise=noise, lines=48, width_mm=12), hand_path(noise, 1.0)
    path[:, 1] -= path[-1, 1]
    # The pulsing lines stay on their tissue, which ends up between 1 and 4 mm.
    x_mm = np.linspace(-6, 6, 48)[:, None]
    frames = [
        phantom.frame(axial + pulse(n / 20) * (abs(x_mm - sideways - 2.5) < 1.5), sideways)
        for n, (axial, sideways, _) in enumerate(path)
    ]
    grades = run(phantom.settings(), as_events(frames), at=[(2.5, 7)])
    assert steady(grades) == [(99, 99)]
    assert {grade.status for grade in grades[:99]} == {"filling"}
    assert (np.diff([grade.progress for grade in grades]) >= 0).all()
    assert [grades[number].progress for number in (49, 98, 99)] == [0.5, 0.99, 1]
    assert pulse_um(grades[-1]) == pytest.approx(5, rel=0.15)
    assert grades[-1].spectrum.argmax() == 5
    assert grades[-1].motion_mm == pytest.approx(np.hypot(1, 2 / 3), rel=0.1)
    if snr_db:  # the band-pass filter leaves out most of the white noise, and twice as much of real RF's
        assert grades[-1].snr_db == pytest.approx(snr_db + 3 * (layout != "real"), abs=3)


def test_a_strip_follows_its_tissue_back_through_the_window():
    """A pulsing band, 2 mm wide, slides by 2 mm and ends on the target."""
    phantom, x_mm = Phantom(lines=48, width_mm=12), np.linspace(-6, 6, 48)[:, None]
    slides = np.linspace(-2, 0, 100)
    frames = [
        phantom.frame(pulse(n / 20) * (abs(x_mm - slide) < 1.2), slide) for n, slide in enumerate(slides)
    ]
    on_the_band, where_it_began = (
        run(phantom.settings(), as_events(frames), at=[(x, 7)])[-1] for x in (0, -2.8)
    )
    assert pulse_um(on_the_band) == pytest.approx(5, rel=0.15)
    assert pulse_um(where_it_began) < 0.7


@pytest.mark.parametrize("layout", ["real", "iq_interleaved"])
def test_removing_drift_restores_the_still_spectrum_and_leaves_the_pulse_alone(layout):
    phantom = Phantom(layout=layout)

    def spectra(drift_mm_s):
        frames = phantom.frames(100, lambda t: pulse(t, 0.01, 1.13) + drift_mm_s * (t - 2.475))
        strip = run(phantom.settings(), as_events(frames), training=True)[-1].strip
        return [strip.spectra[recipe].mean(axis=0) for recipe in ("plain", "drift_removed")]

    (still, still_removed), (drifting, removed) = spectra(0), spectra(0.02)
    assert abs(drifting - still).max() > still.max()
    assert abs(still_removed - still).max() < 0.03 * still.max()
    assert abs(removed - still).max() < 0.05 * still.max()


@pytest.mark.parametrize(
    "make",
    [
        lambda t: PHANTOM.frame(pulse(t), lateral_mm=0.8 * t),
        lambda t: (
            np.cos(t / 2) * PHANTOM.frame(pulse(t)) + np.sin(t / 2) * ELSEWHERE.frame(pulse(t))
        ).astype("i2"),
    ],
    ids=["in the plane", "out of the plane"],
)
def test_a_slide_to_other_tissue_that_is_too_slow_to_see_between_frames_never_fills_a_window(make):
    grades = run(PHANTOM.settings(), as_events([make(number / 20) for number in range(160)]))
    assert steady(grades) == []
    assert any("sliding" in grade.reason for grade in grades)


def test_noise_in_the_band_of_an_echo_is_no_tissue_either():
    frames = [Phantom(seed=number).frame() for number in range(70)]
    grades = run(PHANTOM.settings(), as_events(frames))
    assert (grades[10].status, grades[-1].status) == ("moving", "bad_signal")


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
