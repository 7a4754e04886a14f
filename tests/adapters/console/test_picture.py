"""What the page draws, judged by the canvas's own pixels."""

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.spatial.transform import Rotation

from sonograde.streamer.results import Curve
from sonograde.streamer.transforms import apply
from support.browser import centre_of, malignant, picture_of
from support.console import graded, health, placed, scene
from support.service import wait_for

OBLIQUE = np.eye(4)
OBLIQUE[:3] = np.column_stack(
    [Rotation.from_euler("xyz", [30, -50, 110], degrees=True).as_matrix(), [40, -7, 90]]
)
SPOT_MM = (8, 12)
SPOT = tuple(apply(OBLIQUE, (*SPOT_MM, 0)))
SPOT_GREY = 100


def with_spot(name, value, elsewhere, step_mm, first_mm, shape, dtype=np.float32, pose=OBLIQUE, **fields):
    """A map of a 4 mm square around the spot."""
    x, y = (
        first + step * np.arange(n) for first, step, n in zip(first_mm, step_mm, shape[::-1], strict=True)
    )
    inside = (abs(x - SPOT_MM[0]) < 2) & (abs(y - SPOT_MM[1]) < 2)[:, None]
    return placed(name, np.where(inside, value, elsewhere).astype(dtype), step_mm, first_mm, pose, **fields)


def bmode(name="rf.bmode", pose=OBLIQUE):
    return with_spot(name, SPOT_GREY, 20, (0.25, 0.5), (-19.875, 0.25), (80, 160), np.uint8, pose)


def overlay(name, value=1.0, **fields):
    """On a grid of its own, which runs backwards both ways."""
    return with_spot(name, value, np.nan, (-1, -1), (15.5, 30.5), (28, 25), **fields)


def find_spot(page):
    """Its centre and its side, in pixels."""

    def spot():
        mask = (picture_of(page) == SPOT_GREY).all(axis=2)
        rows, columns = (mask.sum(axis=axis) > 15 for axis in (1, 0))
        return rows.any() and columns.any() and (centre_of(np.outer(rows, columns)), columns.sum())

    return wait_for(spot)


@pytest.mark.parametrize("flipped", [False, True])
def test_overlay_strip_and_click_all_agree_under_an_oblique_pose(page, fed, flipped):
    if flipped:
        page.click("#flip")
    fed.publish(bmode())
    spot, side = find_spot(page)
    assert (spot["y"] > picture_of(page).shape[0] / 2) == flipped

    page.click("#picture", position=spot)
    (edit,) = wait_for(lambda: fed.events)
    assert edit.position_mm == pytest.approx(SPOT, abs=0.2)

    blot = overlay("rf.malignancy")
    fed.publish(blot)
    assert wait_for(lambda: centre_of(malignant(picture_of(page)))) == pytest.approx(spot, abs=1.5)

    # Only the deepest ROI on the +x side is G3: 4.5 mm along a needle at 30 degrees, and 0.5 mm across it.
    grade = graded("A", rois=(1,) * 19 + (3,), needle_angle_deg=30.0)
    fed.publish(scene(A=SPOT), grade, placed(blot.name, blot.pixels * np.nan, blank=True))
    yellow = wait_for(lambda: centre_of((picture_of(page) == (0xF5, 0xDC, 0x4A)).all(axis=2)))
    offset_mm = [(yellow[axis] - spot[axis]) * 4 / side for axis in "xy"]
    assert offset_mm == pytest.approx([2.68, -3.65 if flipped else 3.65], abs=0.35)


@pytest.mark.parametrize(("shift_mm", "tilt_deg"), [(3, 0), (0, 15)])
def test_a_map_from_another_plane_is_never_drawn_over_this_one(page, fed, shift_mm, tilt_deg):
    fed.publish(bmode("dce.picture"), overlay("dce.malignancy", final=True))
    page.keyboard.press("2")
    wait_for(lambda: malignant(picture_of(page)).any())
    expect(page.locator("#map-state")).to_have_text("Final")

    turn = np.eye(4)
    turn[:3, :3], turn[2, 3] = Rotation.from_euler("x", tilt_deg, degrees=True).as_matrix(), shift_mm
    fed.publish(overlay("dce.malignancy", pose=OBLIQUE @ turn))
    expect(page.locator("#picture-note")).to_contain_text("another plane")
    assert not malignant(picture_of(page)).any()

    page.click("#layers [value=map]")
    expect(page.locator("#picture-note")).to_contain_text("not a live picture")
    expect(page.locator("#map-state")).to_have_text("Provisional")
    assert malignant(picture_of(page)).any()


@pytest.mark.parametrize("tracked", [False, True])
def test_a_finished_contrast_map_lies_over_the_rf_picture_only_if_its_place_is_known(page, fed, tracked):
    pose = OBLIQUE if tracked else np.eye(4)
    fed.publish(bmode(pose=pose), overlay("dce.malignancy", pose=pose, final=True))
    page.click("#overlays [value=dce]")
    if not tracked:
        expect(page.locator("#picture-note")).to_contain_text("may have moved")
        assert not malignant(picture_of(page)).any()
        fed.publish(bmode("dce.picture", pose))
    wait_for(lambda: malignant(picture_of(page)).any())


def test_opacity_follows_confidence_and_unknown_differs_from_benign(page, fed):
    fed.publish(placed("rf.bmode", np.zeros((1, 4), np.uint8), 10))
    malignancy, confidence = np.float32([[1, 1, 0, np.nan]]), np.float32([[1, 0.3, 1, np.nan]])
    fed.publish(placed("rf.malignancy", malignancy, 10), placed("rf.confidence", confidence, 10))
    wait_for(lambda: malignant(picture_of(page)).any())
    picture = picture_of(page)
    sure, unsure, benign, unknown = picture[len(picture) // 2, (np.arange(1, 8, 2) * picture.shape[1]) // 8]
    assert sure[0] > 2 * unsure[0] > 0
    assert benign[2] > benign[0] + 30
    assert not unknown.any()


def test_the_slider_hides_pixels_of_low_confidence(page, fed):
    fed.publish(bmode("dce.picture"), overlay("dce.malignancy"), overlay("dce.confidence", 0.8))
    page.keyboard.press("2")
    for threshold, shown in [("0.7", True), ("0.9", False)]:
        page.fill("#threshold", threshold)
        expect(page.locator("#threshold-value")).to_have_text(f"{threshold}0")
        wait_for(lambda shown=shown: malignant(picture_of(page)).any() == shown)


def test_the_slider_leaves_values_whose_confidence_is_still_to_come(page, fed):
    fed.publish(bmode("dce.picture"), overlay("dce.malignancy"), overlay("dce.confidence", np.nan))
    page.keyboard.press("2")
    page.fill("#threshold", "0.5")
    expect(page.locator("#picture-note")).to_contain_text("no confidence yet")
    assert malignant(picture_of(page)).any()
    fed.publish(overlay("dce.confidence", np.nan, final=True))
    expect(page.locator("#picture-note")).to_have_text("The slider hides 100% of the map.")
    assert not malignant(picture_of(page)).any()


def test_an_empty_map_says_why_and_has_no_legend(page, fed):
    fed.publish(bmode("dce.picture"), overlay("dce.grey", np.nan, final=True))
    page.keyboard.press("2")
    page.click("#parameters [value=grey]")
    expect(page.locator("#picture-note")).to_contain_text("needs a B-mode panel")
    expect(page.locator("#colour-key")).to_be_hidden()


def test_without_a_model_a_parameter_is_shown_with_its_unit_and_a_click_shows_its_curve(page, fed):
    times_s = np.arange(60.0)
    fed.curve = Curve(
        times_s=times_s, measured_db=np.sqrt(times_s), fitted_db=np.sqrt(times_s), fit_end_s=31.5
    )
    fed.publish(health(["dce"], model=None), bmode("dce.picture"))
    page.keyboard.press("2")
    expect(page.locator("#picture-title")).to_have_text("Peak time (s)")
    expect(page.locator("#threshold")).to_be_disabled()
    spot, _ = find_spot(page)

    kappa = overlay("dce.kappa", 0.75)
    fed.publish(kappa)
    page.click("#parameters [value=kappa]")
    page.click("#picture", position=spot)
    expect(page.locator("#curve-value")).to_have_text("Dispersion parameter: 0.75 1/s")
    expect(page.locator("#curve")).to_contain_text("Fit ends at 31.5 s")
    assert page.get_attribute("#curve .measured", "d").count("L") == 59
    assert page.get_attribute("#curve .fitted", "d").count("L") == 31
    assert fed.curve_requests[-1] == pytest.approx(SPOT, abs=0.2)
    assert fed.events == []

    fed.curve = None
    fed.publish(placed(kappa.name, kappa.pixels * np.nan, blank=True))
    expect(page.locator("#curve")).to_have_text("No curve here")


def test_a_target_is_dragged_but_a_click_on_it_neither_moves_nor_doubles_it(page, fed):
    fed.publish(bmode())
    spot, side = find_spot(page)
    fed.publish(scene(A=(0, 0, 0), B=SPOT))
    expect(page.locator(".card")).to_have_count(2)
    page.click("#picture", position=spot)
    expect(page.locator("#core-label")).to_have_text("Core at B")

    page.mouse.down()
    box = page.locator("#picture").bounding_box()
    page.mouse.move(box["x"] + spot["x"] - 2 * side, box["y"] + spot["y"], steps=3)
    page.mouse.up()
    (move,) = wait_for(lambda: fed.events)
    assert move.name == "B"
    assert move.position_mm == pytest.approx(apply(OBLIQUE, (0, 12, 0)), abs=0.7)
