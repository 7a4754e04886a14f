"""Frames of every form in, grades and maps out."""

from dataclasses import replace

import numpy as np
import pytest

from sonograde.models.errors import InputError
from sonograde.models.folder import PHANTOM_MODELS, read_folder
from sonograde.models.rf import roi_spectra
from sonograde.streamer.events import End, ModelChange
from sonograde.streamer.results import Grade, Health, Map
from sonograde.streamer.settings import Linear, RfSettings
from sonograde.tools.simulator.rf import Faults, Hold, RfScanner
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient
from support.models import FORMAT_1
from support.rf_live import Phantom, as_events, follow, pulse, run, start, steady

PHANTOM = Phantom()
RIGHT_HALF = (np.arange(24) >= 12)[:, None]
SCANNER = RfScanner.sector(48)
PATIENT = RfPatient(3, lesions=(Lesion(-6, 22, "4+4", radius_mm=6),))
LESION, CLEAR = (-6, 22), (6, 22)


@pytest.fixture(scope="module")
def model():
    return read_folder(PHANTOM_MODELS / "rf")


@pytest.fixture(scope="module")
def half_pulsing():
    return PHANTOM.frames(100, lambda t: pulse(t) * RIGHT_HALF * 1.0)


def maps_of(engine):
    return {each.name: each for each in engine.drain()}


def value_at(picture, x_mm, y_mm):
    column, row, _, _ = np.linalg.solve(picture.index_to_world, (x_mm, y_mm, 0, 1))
    return picture.pixels[round(row), round(column)]


def test_without_a_model_a_full_window_gives_its_roi_spectra(half_pulsing):
    grade = run(PHANTOM.settings(), as_events(half_pulsing), at=[(1.1, 7.1)])[-1]
    x, y = PHANTOM.settings().geometry[0].positions(24, 576)
    inside = (abs(x - 1.1) < 1) & (abs(y - 7.1) < 5)
    expected = roi_spectra(
        half_pulsing, np.where(inside, np.floor(y - 2.1) * 2 + np.floor(x - 0.1), -1).astype(int)
    )
    assert (grade.status, grade.grade, grade.progress, grade.strip.start_time) == ("no_model", None, 1, 1)
    np.testing.assert_allclose(grade.strip.spectra["plain"], expected, rtol=1e-5)
    np.testing.assert_allclose(grade.spectrum, expected.mean(axis=0), rtol=1e-5)


@pytest.mark.parametrize("layout", ["real", "iq_interleaved", "iq_rows"])
@pytest.mark.parametrize("orientation", ["NM", "FU", "NU"])
def test_every_orientation_gives_the_same_result(layout, orientation):
    phantom = Phantom(layout=layout, samples=400)
    frames = phantom.frames(100, lambda t: pulse(t) * RIGHT_HALF)
    shape = {"real": (24, 1, 400, 1), "iq_interleaved": (24, 1, 400, 2), "iq_rows": (24, 2, 400, 1)}[layout]
    axes = [axis for axis, letter in ((0, "U"), (2, "N")) if letter in orientation]
    turned = [np.flip(frame.reshape(shape), axes).reshape(frame.shape) for frame in frames]
    upright = run(phantom.settings(), as_events(frames), at=[(1.5, 6)])[-1]
    stated = as_events(turned, orientation=orientation, samples=layout)
    assert upright.spectrum.argmax() == 5
    assert np.array_equal(
        run(phantom.settings(samples=None), stated, at=[(1.5, 6)])[-1].spectrum, upright.spectrum
    )


def test_the_site_file_overrules_what_frames_state(half_pulsing):
    mislabelled = as_events(half_pulsing, orientation="FU", samples="iq_rows")
    assert run(PHANTOM.settings(orientation="FM"), mislabelled, at=[(1.5, 7)])[-1].spectrum[5] > 100


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("i4", 5000, 0), ("f4", 1e-7, 0), ("f8", 1, 0), ("u2", 1, 32768), ("i2", 1, 2048)],
)
def test_sample_type_scale_and_offset_do_not_matter(dtype, scale, offset):
    frames = PHANTOM.frames(100, lambda t: pulse(t) * RIGHT_HALF + 0.02 * t)
    usual = run(PHANTOM.settings(), as_events(frames), training=True)[-1]
    others = [(frame.astype(float) * scale + offset).astype(dtype) for frame in frames]
    grade = run(PHANTOM.settings(), as_events(others), training=True)[-1]
    for recipe, unit in (("drift_removed", scale), ("aligned", 1)):
        found, expected = grade.strip.spectra[recipe] / unit, usual.strip.spectra[recipe]
        np.testing.assert_allclose(found, expected, rtol=0.02, atol=1e-3, equal_nan=False)


@pytest.mark.parametrize(
    ("pixels", "layout", "words"),
    [
        (np.zeros((24, 576, 3), np.uint8), "real", "not RF"),
        (np.ones((24, 575), np.int16), "iq_interleaved", "`samples`"),
        (np.ones((23, 576), np.int16), "iq_rows", "`samples`"),
        (np.ones((1, 576), np.int16), "real", "too small"),
        (np.broadcast_to(np.int16(1), (4096, 8000)), "real", "GiB"),
    ],
)
def test_a_frame_that_cannot_be_rf_is_dropped_with_the_reason(pixels, layout, words):
    engine = start(PHANTOM.settings(samples=layout))
    (grade,) = follow(engine, as_events([pixels]))
    health = [each for each in engine.push(End(arrival=1)) if isinstance(each, Health)][-1].devices["RF"]
    assert (grade.status, health.used, sum(health.dropped.values())) == ("bad_signal", 0, 1)
    assert words in grade.reason


def test_each_depth_setting_has_its_own_geometry_and_hold():
    deep = Phantom(samples=800, depth_mm=20)
    geometry = [
        Linear(width_mm=6, depth_mm=(0, each.depth_mm), shape=(24, each.samples)) for each in (PHANTOM, deep)
    ]
    frames = [*PHANTOM.frames(105), *Phantom(samples=700).frames(5), *deep.frames(100)]
    engine = start(RfSettings(geometry=geometry))
    grades = follow(engine, as_events(frames))
    assert steady(grades) == [(99, 104), (209, 209)]
    assert {grade.status for grade in grades[105:110]} == {"bad_signal"}
    assert value_at(maps_of(engine)["rf.bmode"], 0, 19) > 0


@pytest.mark.parametrize(
    ("place", "words"), [((0, 7, 2.1), "2.1 mm from"), ((0, 3), "leaves"), ((2.7, 7), "leaves")]
)
def test_a_target_off_the_plane_or_the_image_is_out_of_plane_and_disturbs_no_other(
    half_pulsing, place, words
):
    engine = start(PHANTOM.settings(), at=[(-1.5, 7, 1.9), place, (1.5, 7)])
    *events, last = as_events(half_pulsing)
    follow(engine, events)
    still, outside, pulsing = (each for each in engine.push(last) if isinstance(each, Grade))
    assert (outside.status, outside.spectrum) == ("out_of_plane", None)
    assert words in outside.reason
    assert pulsing.spectrum[5] > 20 * still.spectrum[5]


def test_the_strip_follows_the_needles_angle():
    phantom = Phantom(lines=48, width_mm=12)
    events = as_events(phantom.frames(100, lambda t: pulse(t) * (np.arange(48) >= 24)[:, None]))
    peaks = run(phantom.settings(needle_angle_deg=40), events)[-1].strip.spectra["plain"][:, 5]
    assert peaks[-6:].min() > 10 * peaks[:6].max()


@pytest.mark.parametrize(("noise", "gain"), [(20, 0), (0, 0.02), (20, 40)], ids=["noise", "faint", "clipped"])
def test_shadowed_and_clipped_rois_are_unknown(noise, gain):
    phantom, gains = Phantom(noise=noise), np.ones((24, 576))
    gains[12:16, 288:] = gain
    frames = [phantom.frame(pulse(number / 20), gain=gains) for number in range(100)]
    unknown = np.isnan(run(phantom.settings(), as_events(frames))[-1].strip.spectra["aligned"]).any(axis=1)
    assert np.flatnonzero(unknown).tolist() == [11, 13, 15, 17, 19]


def test_a_model_grades_each_target_and_maps_the_lesion_in_its_place(model):
    engine = start(SCANNER.settings(), at=[LESION, CLEAR], model=model)
    *events, last = Hold(PATIENT, SCANNER).events(5)
    follow(engine, events)
    assert set(maps_of(engine)) == {"rf.bmode"}
    lesion, clear = (each for each in engine.push(last) if isinstance(each, Grade))
    assert (lesion.status, lesion.grade, clear.grade) == ("ok", "GS>=4+3", "benign")
    assert (lesion.model, lesion.simulated, sum(lesion.counts.values())) == (model.identity, True, 20)

    maps = maps_of(engine)
    cancer, classes, confidence = (maps[f"rf.{name}"] for name in ("malignancy", "class", "confidence"))
    rows, columns = np.nonzero(cancer.pixels > 0.5)
    assert (cancer.index_to_world @ (np.median(columns), np.median(rows), 0, 1))[:2] == pytest.approx(
        LESION, abs=1
    )
    assert (cancer.pixels.dtype, classes.pixels.dtype, cancer.simulated) == (np.float32, np.uint8, True)
    assert np.isnan(value_at(cancer, 15, 2))
    assert np.array_equal(np.isnan(cancer.pixels), classes.pixels == 0)
    assert np.array_equal(np.isnan(cancer.pixels), np.isnan(confidence.pixels))
    on_the_strip = [value_at(classes, -6 + x, 22 + y) for y in np.arange(-4.5, 5) for x in (-0.5, 0.5)]
    assert tuple(on_the_strip) == lesion.rois


@pytest.mark.parametrize("rate_hz", [30, 47])
def test_one_scene_gets_one_grade_at_any_rate(model, rate_hz):
    events = list(Hold(PATIENT, replace(SCANNER, rate_hz=rate_hz)).events(5))
    for place, truth in ((LESION, "GS>=4+3"), (CLEAR, "benign")):
        assert run(SCANNER.settings(), events, at=[place], model=model)[-1].grade == truth


def test_a_shadowed_target_has_no_grade_and_the_shadow_no_class(model):
    engine = start(SCANNER.settings(), at=[CLEAR], model=model)
    grade = follow(engine, Hold(replace(PATIENT, shadows=((6, 15, 4),)), SCANNER).events(5))[-1]
    assert (grade.status, grade.grade, grade.score) == ("bad_signal", None, None)
    assert "shadowed" in grade.reason
    assert np.isnan(value_at(maps_of(engine)["rf.malignancy"], 6.5, 22.5))


def test_a_vibration_that_the_model_never_saw_is_unfamiliar(model):
    phantom, band = Phantom(lines=64, width_mm=16), abs(np.linspace(-8, 8, 64)[:, None] - 2) < 1.5
    frames = phantom.frames(100, lambda t: pulse(t, 0.01) + pulse(t, 0.005, 7) * band)
    grade = run(phantom.settings(), as_events(frames), at=[(2, 7)], model=model)[-1]
    assert (grade.status, grade.grade, grade.spectrum.argmax()) == ("unfamiliar", None, 34)


def limited(model, **limits):
    settings = model.manifest.settings
    manifest = model.manifest.model_copy(
        update={"settings": settings | {"limits": settings["limits"] | limits}}
    )
    return replace(model, manifest=manifest)


@pytest.mark.parametrize(
    ("limits", "noise", "status", "words"),
    [({"motion_mm": (None, 0.1)}, 1, "moving", "Rest your hand"), ({}, 8, "bad_signal", "over the noise")],
)
def test_there_is_no_grade_and_no_map_beyond_what_the_model_was_trained_on(
    model, limits, noise, status, words
):
    engine = start(SCANNER.settings(), at=[CLEAR], model=limited(model, **limits))
    grade = follow(engine, Hold(PATIENT, replace(SCANNER, noise=noise)).events(5))[-1]
    assert (grade.status, grade.grade, grade.score) == (status, None, None)
    assert words in grade.reason
    assert grade.motion_mm > 0.1 and grade.snr_db > 0
    assert np.isnan(value_at(maps_of(engine)["rf.malignancy"], *CLEAR))


@pytest.mark.parametrize("lesion", [Lesion(0, 25, "4+4"), Lesion(20, 22, "4+3", 12)], ids=["middle", "edge"])
def test_a_hand_paints_no_cancer_on_the_sides_of_a_wide_fan_and_hides_none_there(model, lesion):
    scanner = RfScanner()
    engine = start(scanner.settings(), at=[], model=model)
    for event in Hold(RfPatient(8, (lesion,)), scanner, 8, motion_mm=1).events(5.5):
        engine.push(event)
    cancer = maps_of(engine)["rf.malignancy"]
    rows, columns = np.nonzero(np.isfinite(cancer.pixels))
    x_mm, y_mm, *_ = cancer.index_to_world @ [columns, rows, 0 * rows, 0 * rows + 1]
    outside_mm = np.hypot(x_mm - lesion.x_mm, y_mm - lesion.y_mm) - lesion.radius_mm
    called = cancer.pixels[rows, columns] > 0.5
    assert called[outside_mm > 1].mean() < 0.04
    assert called[outside_mm < -1].mean() > 0.9


def test_a_cancer_that_fills_most_of_the_image_is_not_benign(model):
    scanner, patient = RfScanner.sector(16), RfPatient(0, (Lesion(0, 27, "4+4", 14),))
    grade = run(scanner.settings(), Hold(patient, scanner).events(5), at=[(0, 27)], model=model)[-1]
    assert (grade.status, grade.grade) == ("unfamiliar", None)
    assert "more of the gland" in grade.reason


def test_a_frozen_picture_with_a_grabbers_noise_is_not_benign(model):
    grade = run(PHANTOM.settings(), as_events(PHANTOM.frames(100, lambda t: 0)), model=model)[-1]
    assert (grade.status, grade.grade) == ("unfamiliar", None)
    assert "picture is live" in grade.reason


@pytest.mark.parametrize(
    ("motion", "grade"),
    [
        (lambda t: 0.02 * t, "benign"),
        (lambda t: pulse(t, 0.02, 0.3), None),
        (lambda t: 0.026 * (t > 4.7), None),
        (lambda t: 0.05 * t, None),
    ],
    ids=["steady drift", "breathing", "jump", "fast drift"],
)
def test_a_model_of_format_1_grades_only_under_the_motion_that_it_was_trained_for(motion, grade):
    def beat(t):
        phase = 2 * np.pi * 1.13 * t
        return 0.0125 * (np.sin(phase) + 0.22 * np.sin(2 * phase + 1) + 0.11 * np.sin(3 * phase + 2))

    frames = Phantom(noise=70).frames(100, lambda t: beat(t) + motion(t))
    found = run(PHANTOM.settings(), as_events(frames), model=read_folder(FORMAT_1 / "rf"))[-1]
    assert (found.status, found.grade) == ("ok" if grade else "moving", grade)


def test_a_grade_pools_its_hold_and_starts_afresh_after_it(model):
    scanner = RfScanner.sector(24)
    cancer, clear = (Hold(RfPatient(3, lesions), scanner) for lesions in ((Lesion(0, 20, "4+4", 4),), ()))
    times = np.arange(240) / 20
    frames = [(cancer if time < 7 else clear).frame(time) for time in times]
    engine = start(scanner.settings(), at=[(0, 20)], model=model)
    scores = [grade.score for grade in follow(engine, as_events(frames[:140]))[99:]]
    assert abs(np.diff(scores[20:])).max() < 0.02
    later = follow(engine, as_events([frames[140] * 0, *frames[140:]], times=8 + np.arange(101) / 20))
    assert later[-1].grade == "benign"


def test_motion_blanks_the_tissue_maps_and_voids_those_in_the_making(model):
    engine = start(SCANNER.settings(), model=model)
    events = list(Hold(PATIENT, SCANNER, faults=Faults(jumps=((5.04, 0.5),))).events(5.1))
    follow(engine, events[:100])
    engine.drain()
    follow(engine, events[100:101])
    refresh = engine.refresh("rf")
    blanked = {each.name for each in engine.push(events[101]) if isinstance(each, Map) and each.blank}
    assert blanked == {"rf.malignancy", "rf.class", "rf.confidence"}
    assert [each.name for each in engine.accept(refresh, refresh.run())] == ["rf.bmode"]


@pytest.mark.parametrize(("meanwhile", "kept"), [(24, True), (25, False)])
def test_a_map_is_of_its_own_moment_or_is_discarded(model, meanwhile, kept):
    engine = start(SCANNER.settings(), model=model)
    events = list(Hold(PATIENT, SCANNER).events(5 + meanwhile / 20))
    follow(engine, events[:100])
    refresh = engine.refresh("rf")
    at_once = [each for each in refresh.run() if isinstance(each, Map)]
    follow(engine, events[100:])
    later = [each for each in engine.accept(refresh, refresh.run()) if isinstance(each, Map)]
    assert len(later) == 4 * kept
    assert all(
        np.array_equal(a.pixels, b.pixels, equal_nan=True) for a, b in zip(at_once, later, strict=False)
    )


def test_a_reloaded_model_takes_over_the_running_hold(model):
    engine = start(SCANNER.settings(), at=[CLEAR], model=model)
    assert follow(engine, Hold(PATIENT, SCANNER).events(5))[-1].status == "ok"
    for folder, status in ((limited(model, motion_mm=(None, 0.02)), "moving"), (model, "ok")):
        assert follow(engine, [ModelChange(arrival=5, stream="rf", folder=folder)])[-1].status == status


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"geometry": ()}, "Add `geometry`"),
        ({"geometry": [SCANNER.geometry] * 2}, "its own `shape"),
        ({"frame_rate_hz": 30}, "trained at 20 frames a second"),
        ({"samples": "iq_rows"}, "trained on real RF"),
    ],
)
def test_settings_that_cannot_work_name_the_fix(model, changes, words):
    with pytest.raises(InputError, match=words):
        start(SCANNER.settings(**changes), model=model)


def test_frames_that_state_samples_the_model_was_not_trained_on_are_refused(model):
    (grade,) = run(
        PHANTOM.settings(samples=None), as_events(PHANTOM.frames(1), samples="iq_rows"), model=model
    )
    assert grade.status == "bad_signal"
    assert "trained on real RF" in grade.reason
