"""Pictures as scanners really send them."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sonograde.models.errors import InputError
from sonograde.streamer.events import End
from sonograde.streamer.settings import DceSettings
from sonograde.streamer.transforms import apply
from support.cines import (
    Cine,
    Viewer,
    analysed,
    assert_true_to,
    frame,
    ldrw,
    posed,
    targets,
    value_at,
    world_mm,
)

CINE = Cine()
FAST = Cine(rate_hz=20, shape=(44, 48))


def edited(edit, cine=CINE, **settings):
    return analysed(cine.settings(**settings), cine.frames(60, edit=edit))


@pytest.fixture(scope="module")
def plain():
    return edited(lambda time, pixels: pixels).maps


def rim_error(maps):
    """Of μ, all round the lesion about 1.2 mm inside its edge, where motion mixes in benign tissue."""
    rim = np.abs(np.linalg.norm(world_mm(maps["mu"]) - (18, 10, 0), axis=-1) - 3.3) < 0.3
    return np.abs(maps["mu"].pixels[rim] / 14 - 1).mean()


def lesion_centre(maps):
    return world_mm(maps["mu"])[maps["mu"].pixels < 18].mean(axis=0)


@pytest.mark.parametrize(
    "convert",
    [
        lambda grey: grey.astype(np.float64),
        lambda grey: np.asfortranarray(grey.astype(np.int16)),
        lambda grey: grey[..., None],
        lambda grey: np.dstack([grey] * 3),
        lambda grey: np.dstack([grey] * 3 + [255 + 0 * grey]).astype(np.float32),
    ],
)
def test_every_form_of_grey_gives_the_same_maps(plain, convert):
    maps = edited(lambda time, pixels: convert(pixels)).maps
    np.testing.assert_array_equal(maps["kappa"].pixels, plain["kappa"].pixels)


def test_a_sepia_tint_that_keeps_the_luma_changes_nothing():
    def sepia(time, grey):
        tint = (np.sin(grey * np.pi / 255)[..., None] * (30, -7.5, -40)).round()
        return np.clip(grey[..., None] + tint, 0, 255).astype(np.uint8)

    assert_true_to(edited(sepia).maps)


@pytest.mark.parametrize("rate_hz", [1, 2.5, 13])
@pytest.mark.parametrize("noise", [0, 6])
def test_any_frame_rate_serves_with_or_without_noise(rate_hz, noise):
    viewer = edited(lambda time, pixels: pixels, Cine(rate_hz=rate_hz, noise=noise, texture=0))
    assert_true_to(viewer.maps)
    assert viewer.dropped == {}


@pytest.mark.parametrize("flip", [None, "x", "y", "xy"])
def test_a_lesion_lies_at_its_world_position_whatever_the_layout(flip):
    cine = Cine(shape=(90, 160), spacing_mm=(0.17, 0.26), texture=0, noise=0, rate_hz=2)
    pose = np.eye(4)
    pose[:3] = np.c_[Rotation.from_euler("xyz", (25, -40, 70), degrees=True).as_matrix(), (30, -50, 12)]
    settings = cine.tracked(crop=(11, 7, 171, 97), origin_px=(80, 3), flip=flip)
    frames = cine.frames(60, edit=lambda time, pixels: np.pad(pixels, ((7, 2), (11, 5))))
    x, y = 18 + (11 - 80) * 0.17, 10 + (7 - 3) * 0.26
    truth = apply(pose, (-x if "x" in (flip or "") else x, -y if "y" in (flip or "") else y, 0))
    viewer = analysed(settings, [targets(lesion=truth), *posed(frames, pose)])
    assert np.linalg.norm(lesion_centre(viewer.maps) - truth) < 0.1
    assert viewer.reading("lesion").parameters["mu"] == pytest.approx(14, rel=0.02)
    corner = apply(viewer.maps["picture"].index_to_world, (18 / 0.17, 10 / 0.26, 0))
    np.testing.assert_allclose(corner, truth, atol=1e-6)


def test_text_calcifications_and_all_outside_the_fan_are_unknown_and_spoil_no_neighbour(plain):
    random = np.random.default_rng(0)

    def clutter(time, pixels):
        pixels[:, :6] = 0
        pixels[40:43, 30:50] = 240
        pixels[6:10, 14:18] = random.integers(200, 240, (4, 4))
        pixels[20:30, 1:4] = 230 * (time > 13)
        return pixels

    maps = edited(clutter).maps
    for name in ("mu", "pi", "r"):
        pixels = maps[name].pixels
        assert np.isnan([*pixels[:, :6].flat, *pixels[40:43, 30:50].flat, *pixels[6:10, 14:18].flat]).all()
    for edge in np.s_[:, 6], np.s_[38, 30:50], np.s_[11, 14:18]:
        assert np.median(maps["pi"].pixels[edge] / plain["pi"].pixels[edge]) == pytest.approx(1, abs=0.07)
    assert not maps["picture"].pixels[40:43, 30:50].any()


@pytest.mark.parametrize("start", [3, 12, 18, 35])
@pytest.mark.parametrize(("level", "counted_as"), [(250, "flash"), (0, "dark")])
def test_flashes_and_blackouts_are_left_out(start, level, counted_as):
    viewer = edited(lambda time, grey: 0 * grey + level if start <= time < start + 0.5 else grey, FAST)
    assert_true_to(viewer.maps)
    assert set(viewer.dropped) <= {counted_as, "repeated"}
    assert sum(viewer.dropped.values()) == 10


def test_a_large_step_in_gain_in_the_first_pass_is_undone():
    viewer = edited(lambda time, grey: grey + np.uint8(45 * (time >= 24)), FAST)
    assert_true_to(viewer.maps)


@pytest.mark.parametrize("start", [16, 24, 33])
def test_frames_from_another_plane_are_left_out(start):
    viewer = edited(lambda time, grey: grey[::-1, ::-1] if start <= time < start + 2 else grey)
    assert viewer.dropped == {"out_of_plane": 10}
    assert_true_to(viewer.maps)


def test_a_picture_that_darkens_for_three_seconds_spoils_no_curve():
    def darken(time, grey):
        return (grey - np.interp(time, (24, 27), (38, 24))).clip(0) if 24 <= time < 27 else grey

    viewer = edited(darken, FAST)
    assert set(viewer.dropped) == {"dark"}
    assert_true_to(viewer.maps)


def test_repeated_frames_are_counted_and_change_nothing(plain):
    viewer = edited(lambda time, grey: CINE.grey(int(time * 5 + 0.01) / 5), Cine(rate_hz=15))
    assert viewer.dropped == {"repeated": 598}  # the first two come before the picture is known to be noisy
    np.testing.assert_array_equal(viewer.maps["kappa"].pixels, plain["kappa"].pixels)


@pytest.mark.parametrize("grabber_noise", [0, 1])
def test_a_frozen_picture_says_so_and_is_bridged(grabber_noise):
    random = np.random.default_rng(0)

    def grabbed(time, grey):
        return random.normal(CINE.grey(22) if 22 <= time < 25 else grey, grabber_noise)

    frames = CINE.frames(60, edit=grabbed)
    viewer = Viewer(CINE.settings()).feed(targets(a=(18, 10)), *frames[:120])
    assert viewer.reading("a").status == "no_signal"
    assert "frozen" in viewer.reading("a").reason
    assert "mu" not in viewer.maps
    assert_true_to(viewer.feed(*frames[120:]).end().maps)


def test_frames_with_nan_are_counted_and_bridged():
    viewer = edited(lambda time, grey: np.where(CINE.x > 9, np.nan, grey) if time % 4 == 1 else grey)
    assert viewer.dropped == {"not_finite": 15}
    assert_true_to(viewer.maps)


@pytest.mark.parametrize(
    ("settings", "pixels", "named"),
    [
        ({"crop": (0, 0, 60, 40)}, np.zeros((48, 56), np.uint8), "crop"),
        ({}, np.full((48, 56), 40000, np.uint16), "0 to 255"),
        ({}, np.zeros((48, 56), np.complex64), "complex64"),
        ({"spacing_mm": 0.005}, np.zeros((48, 56), np.uint8), "spacing_mm"),
    ],
)
def test_frames_that_cannot_be_read_say_why(settings, pixels, named):
    reading = Viewer(CINE.settings(**settings)).feed(targets(a=(1, 1)), frame(1, pixels)).reading("a")
    assert reading.status == "bad_signal"
    assert named in reading.reason


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"spacing_mm": None}, "spacing_mm"),
        ({"dynamic_range_db": None}, "dynamic_range_db"),
        ({"crop": (9, 0, 9, 5)}, "crop"),
        ({"crop": (0, 0, 9, 9), "bmode_crop": (9, 0, 19, 9)}, "bmode_crop"),
    ],
)
def test_a_missing_or_wrong_setting_is_named(settings, named):
    with pytest.raises(InputError, match=named):
        Viewer(CINE.settings(**settings))


def test_a_zoom_blanks_the_maps():
    viewer = Viewer(CINE.settings()).feed(
        targets(a=(18, 10)), *CINE.frames(30), frame(30, CINE.grey(30)[:40])
    )
    assert viewer.reading("a").status == "bad_signal"
    assert not viewer.maps


def test_breathing_is_undone_and_the_map_lies_in_the_middle_of_the_swing():
    maps = edited(lambda time, pixels: pixels, Cine(breathing_mm=2)).maps
    assert np.linalg.norm(lesion_centre(maps) - (18, 10, 0)) < 0.4
    assert rim_error(maps) < 0.07
    assert_true_to(maps)


def test_breathing_is_undone_while_the_only_pattern_appears_and_inverts():
    cine = Cine(shape=(64, 64), lesion_mm=(16, 16), noise=5, texture=0, breathing_mm=2)
    maps = analysed(cine.settings(), cine.frames(60)).maps
    assert np.linalg.norm(lesion_centre(maps) - (16, 16, 0)) < 0.3
    rim = np.abs(np.linalg.norm(world_mm(maps["mu"]) - (16, 16, 0), axis=-1) - 3.3) < 0.3
    assert np.abs(maps["mu"].pixels[rim] / 14 - 1).mean() < 0.07


def test_breathing_on_a_smooth_quiet_picture_does_not_creep_after_the_front_of_contrast():
    def truth(x, y):
        random, fields = np.random.default_rng(0), []
        for _ in range(3):
            waves, phases = random.normal(size=(2, 12)) / 6, random.uniform(0, 6.3, 12)
            fields.append(np.cos(np.dstack([x, y]) @ waves + phases).sum(axis=-1) / 6**0.5)
        lesion = 1 / (1 + np.exp(2 * (np.hypot(x - 22, y - 16) - 5)))
        mu, kappa = (24 - 10 * lesion) * np.exp(0.12 * fields[0]), 0.45 * (1 + lesion) * np.exp(fields[1] / 4)
        return {"mu": mu, "kappa": kappa, "t0": 6 - lesion + 0.6 * fields[2]}

    cine = Cine(shape=(64, 80), noise=3, texture=0, breathing_mm=2)
    cine.truth = truth(cine.x, cine.y)
    kappa = analysed(cine.settings(), cine.frames(62)).maps["kappa"]
    expected = truth(*np.moveaxis(world_mm(kappa)[..., :2], -1, 0))["kappa"]
    assert np.median(np.abs(kappa.pixels / expected - 1)[6:-6, 6:-6]) < 0.03


def test_a_pattern_that_fades_away_is_not_another_plane():
    cine = Cine(shape=(64, 64), noise=0, texture=0)
    cine.truth = {"mu": 24 + np.sin(cine.x / 2) * np.sin(cine.y / 2), "kappa": 0.45, "t0": 5.0}
    viewer = analysed(cine.settings(), cine.frames(60))
    assert not viewer.dropped
    assert np.isfinite(viewer.maps["mu"].pixels).all()


def test_a_weak_flash_on_a_slow_scanner_is_left_out_once_the_contrast_is_in():
    viewer = edited(lambda time, grey: grey + np.int16(40 * (29.9 < time < 30.5)))
    assert viewer.dropped == {"flash": 3}
    assert_true_to(viewer.maps)


def test_speckle_that_touches_white_is_kept_and_a_saturated_peak_is_left_out():
    def curve(cine, gain):
        events = cine.frames(60, edit=lambda time, grey: np.minimum(grey + np.int16(gain), 255))
        return analysed(cine.settings(), events).engine.curve_at((6, 16, 0))

    speckled, smooth = Cine(noise=30, texture=0), Cine(noise=0, texture=0)
    assert np.diff(curve(speckled, 80).times_s).max() < 0.3
    assert np.diff(curve(smooth, 105).times_s).max() > 3


def test_a_b_mode_panel_gives_the_motion_and_the_grey_level():
    cine, bmode = Cine(breathing_mm=2, texture=0), Cine(breathing_mm=2, noise=2, seed=5)
    bmode.truth["t0"] += 1000
    viewer = edited(
        lambda time, grey: np.hstack([bmode.grey(time) + 60, grey]),
        cine,
        crop=(56, 0, 112, 48),
        bmode_crop=(0, 0, 56, 48),
        origin_px=(56, 0),
    )
    assert rim_error(viewer.maps) < 0.07
    assert np.nanmean(viewer.maps["grey"].pixels) == pytest.approx(100, abs=1.5)
    assert viewer.maps["picture"].pixels.mean() == pytest.approx(100, abs=1.5)


def test_a_tracked_slide_is_undone_where_the_picture_has_no_pattern():
    before, after = Cine(texture=0), Cine(texture=0, lesion_mm=(15, 10))
    slid = np.eye(4)
    slid[0, 3] = 3
    events = posed(before.frames(6), np.eye(4)) + posed(after.frames(60, 6), slid)
    assert np.linalg.norm(lesion_centre(analysed(before.tracked(), events).maps) - (18, 10, 0)) < 0.3


def sliding(at_s, back_s=np.inf):
    """The probe slides by 5 mm in 2 s, so that the lesion goes from x = 18 to 23 mm."""
    wide = Cine(shape=(48, 66), lesion_mm=(23, 10), texture=16)

    def edit(time, grey):
        cells = round(np.clip(5 * (time - at_s), 0, 10) - np.clip(5 * (time - back_s), 0, 10))
        return grey[:, 10 - cells : 66 - cells]

    return wide.frames(70, edit=edit)


def test_after_a_slide_before_the_contrast_the_cells_are_those_of_the_bolus_s_own_frames():
    maps = analysed(CINE.settings(), sliding(0.6)).maps
    assert np.linalg.norm(lesion_centre(maps) - (23, 10, 0)) < 0.4
    assert np.abs(maps["mu"].index_to_world[:2, 3]).max() <= 1, "training lays its masks on the cells"


def test_untracked_maps_are_blanked_while_the_picture_has_slid_from_under_them():
    frames = sliding(40, back_s=50)
    viewer = Viewer(CINE.settings()).feed(targets(a=(18, 10)), *frames[:200])
    assert "mu" in viewer.maps
    assert "mu" not in viewer.feed(*frames[200:220]).maps
    assert (viewer.reading("a").status, viewer.reading("a").parameters) == ("out_of_plane", None)
    assert_true_to(viewer.feed(*frames[220:]).maps)


def test_a_bolus_that_ends_after_a_slide_still_gives_its_final_maps():
    maps = analysed(CINE.settings(), sliding(55)).maps
    assert maps["mu"].final
    assert_true_to(maps)


def test_a_target_placed_on_a_slid_picture_is_not_read_when_the_bolus_ends():
    frames = sliding(55)
    viewer = Viewer(CINE.settings()).feed(*frames[:-5], targets(lesion=(23, 10)), *frames[-5:])
    viewer.feed(End(arrival=frames[-1].arrival))
    assert (viewer.reading("lesion").status, viewer.reading("lesion").parameters) == ("out_of_plane", None)


def test_a_front_of_contrast_is_not_taken_for_motion():
    cine = Cine(shape=(80, 96), noise=0, texture=0)
    cine.truth = {"mu": 14 + cine.y / 2, "kappa": 0.15 + cine.x / 40, "t0": 5 + cine.x / 6}
    maps = analysed(cine.settings(), cine.frames(70)).maps
    np.testing.assert_array_equal(maps["mu"].index_to_world, np.diag([0.5, 0.5, 1, 1]))
    assert np.percentile(np.abs(maps["mu"].pixels / cine.truth["mu"] - 1), 95) < 0.03


def test_tissue_that_barely_enhances_is_unknown():
    def fade(time, grey):
        grey[30:] = CINE.baseline[30:] + 2550 / 40 * np.log10(1 + ldrw(time, 10, 24, 0.45, 5))
        return grey

    viewer = analysed(CINE.settings(), [targets(a=(10, 20)), *CINE.frames(60, edit=fade)])
    assert np.isnan(viewer.maps["mu"].pixels[34:]).all()
    assert "Too little contrast" in viewer.reading("a").reason


@pytest.mark.parametrize("noise", [0, 19])
@pytest.mark.parametrize(
    "names", [("panel", "lesion", "lesion_box"), ("panel",), ("lesion",), ("lesion_box",)]
)
def test_real_thyroid_curves_are_fitted_and_end_before_the_recirculation(data, names, noise):
    table = np.genfromtxt(data / "contrast" / "thyroid_bolus_10hz.csv", delimiter=",", names=True)
    grey = np.stack([table[name] for name in names], axis=1)[:, None].repeat(40, 1).repeat(40, 2)
    grey = np.pad(grey + np.random.default_rng(0).normal(0, noise, grey.shape), ((0, 0), (8, 8), (0, 0)))
    frames = map(frame, table["time_s"].tolist(), np.clip(grey.round(), 0, 255).astype(np.uint8))
    maps = analysed(DceSettings(spacing_mm=0.25, dynamic_range_db=40), frames).maps
    for x_mm in 5 + 10 * np.arange(len(names)):
        r2, pt, interval = (value_at(maps[name], (x_mm, 7), 3) for name in ("r2", "pt", "int"))
        assert r2 >= 0.9
        assert 12 < maps["pt"].arrival_time + pt + interval <= 18


def test_text_beside_the_fan_is_never_shown_whenever_and_however_it_changes():
    random = np.random.default_rng(0)
    name = 235 * (random.random((8, 30)) < 0.4)

    def lettered(time, grey):
        screen = np.pad(grey, ((24, 0), (0, 30)))
        screen[15:23, 5:35] = name * (time > 2)
        screen[1:8, 5:60] = 235 * (random.random((7, 55)) < 0.4)  # a clock, or a line that scrolls
        screen[30:60, 60:] = 120 * (3 < time < 4)  # a dialogue box
        return screen

    viewer = Viewer(CINE.settings()).feed(*CINE.frames(6, edit=lettered), every_map=True)
    pictures = np.array([each.pixels for each in viewer.results if each.type == "map"])
    assert not pictures[:, :24].any()
    assert not pictures[:, :, 56:].any()
    np.testing.assert_array_equal(pictures[-1, 24:, :56], CINE.grey(5.8))
