"""What the page's controls send, under a foot, a finger and a mouse."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from sonograde.streamer.limits import MAX_TARGETS
from sonograde.streamer.results import BolusStatus, PlacedTarget, Scene
from support.browser import Hardware, card, on_screen, press, said
from support.console import cored, graded, health, placed, scene
from support.room import rigid
from support.service import wait_for

TISSUE = np.full((41, 41), 90, np.uint8)
THREE = {"A": (-10, 20, 0), "B": (0, 20, 0), "C": (10, 20, 0)}
_UPDATES = itertools.count()


def picture(probe_mm=(0, 0, 0), name="rf.bmode", pixels=TISSUE, time=0):
    return replace(placed(name, pixels, first_mm=(-20, 0), pose=rigid((0, 0, 0), probe_mm)), time=time)


def marks(fed):
    return [(event.what, event.target) for event in fed.events]


def selected(page, name):
    expect(page.locator("#core-label")).to_have_text(f"Core at {name}")


def show(page, fed, *results):
    """Publish, and wait until the page has drawn it."""
    token = f"Update {next(_UPDATES)}."
    fed.publish(*results, health(problems=(token,)))
    expect(page.locator("#wellness")).to_contain_text(token)


def centre(page, selector):
    box = page.locator(selector).bounding_box()
    return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}


def test_a_held_key_acts_once_even_on_a_button(page, fed):
    show(page, fed, scene(**THREE))
    hardware = Hardware(page)
    page.focus("#next-target")
    for key in ["Enter", "c"]:
        hardware.key("keyDown", key, 1)
        for _ in range(4):
            hardware.key("keyDown", key, 1, autoRepeat=True)
        hardware.key("keyUp", key, 0.1)
    said(page, "✓ Core marked at B")
    assert marks(fed) == [("core", "B")]


def test_a_pedal_that_bounces_as_it_closes_or_opens_acts_once(page, fed):
    show(page, fed, scene(**THREE))
    hardware = Hardware(page)
    hardware.stamp("t")
    hardware.key("keyDown", "t", 0.03)
    hardware.key("keyUp", "t", 2)
    hardware.stamp("t", 0.03)
    hardware.stamp("c")
    said(page, "✓ Core marked at B")
    hardware.stamp("t", 0.3)
    selected(page, "C")
    assert marks(fed) == [("core", "B")]


def test_a_second_stamp_on_the_pedal_marks_no_second_core(page, fed):
    show(page, fed, scene(**THREE))
    page.evaluate("() => { const now = performance.now(); performance.now = () => now; }")
    hardware = Hardware(page)
    hardware.stamp("c")
    said(page, "✓ Core marked at A")
    hardware.stamp("c")
    hardware.stamp("i")
    said(page, "✓ Injection marked")
    assert marks(fed) == [("core", "A"), ("bolus", None)]


def test_a_double_click_acts_once(page, fed):
    show(page, fed, scene(**THREE), picture())
    hardware = Hardware(page)
    for place in [centre(page, "#next-target"), on_screen(page, (0, 8, 0))]:
        hardware.click(place)
        hardware.click(place, after_s=0.1)
    said(page, "✓ Added T1")
    selected(page, "B")
    assert [edit.name for edit in fed.events] == ["T1"]


def test_the_keys_work_in_a_cyrillic_layout(page, fed):
    show(page, fed, scene(**THREE))
    hardware = Hardware(page)
    hardware.stamp("\N{CYRILLIC SMALL LETTER IE}", code="KeyT")
    hardware.stamp("\N{CYRILLIC SMALL LETTER ES}", code="KeyC")
    said(page, "✓ Core marked at B")


@pytest.mark.parametrize("state", ["waiting", "running", "interrupted"])
def test_no_slip_of_the_foot_starts_the_next_case_or_ends_a_bolus(page, fed, state):
    fed.publish(scene(A=(0, 9, 0)), health(bolus=BolusStatus(state=state, number=1, elapsed_s=30.2)))
    expect(page.locator("#bolus-clock")).to_have_text("0:30")
    press(page, "y", "n", "n", "Enter", "y", "i", "Escape", "n", "c", "y")
    said(page, "✓ Core marked at A")
    press(page, "n", "y")
    said(page, "✓ New case started")
    assert marks(fed) == [("core", "A"), ("case", None)]


def test_a_question_about_one_case_is_not_answered_in_the_next(page, fed):
    press(page, "n")
    fed.publish(scene(case=2))
    said(page, "the case has changed")
    press(page, "y", "i")
    said(page, "✓ Injection marked")
    assert [(mark.what, mark.case) for mark in fed.events] == [("bolus", 2)]


def test_the_selected_target_gets_its_mri_level_and_is_removed(page, fed):
    fed.publish(scene(**THREE))
    card(page, "B").click()
    page.click("#mri [value=intermediate]")
    wait_for(lambda: fed.events)
    page.click("#remove")
    page.click("#agree")
    said(page, "✓ Removed B")
    edits = [(edit.name, edit.mri, edit.remove) for edit in fed.events]
    assert edits == [("B", "intermediate", False), ("B", None, True)]


def test_a_core_at_a_target_that_the_probe_has_left_is_asked_about_and_keeps_its_time(page, fed):
    show(page, fed, scene(**THREE, D=(-9, 20, 15), E=(1, 20, 15)), picture())
    selected(page, "A")
    show(page, fed, picture((0, 0, 15), time=40.5))
    hardware = Hardware(page)
    hardware.stamp("c")
    expect(page.locator("#question-detail")).to_have_text("A is 15 mm off the plane.")
    expect(page.locator("#answers button")).to_have_text([f"Core at {name}" for name in "EDABC"])
    hardware.stamp("1", code="Digit1")
    said(page, "The core was not marked")

    hardware.stamp("c")
    fed.publish(picture((0, 0, 15), time=45))
    hardware.stamp("t")
    hardware.stamp("c")
    said(page, "✓ Core marked at D")
    selected(page, "D")
    assert [(mark.target, mark.time) for mark in fed.events] == [("D", 40.5)]


def test_within_one_plane_a_core_is_asked_about_only_if_the_probe_has_gone_to_another_target(page, fed):
    show(page, fed, scene(**THREE), picture())
    show(page, fed, picture(probe_mm=(-10, 0, 0)))
    press(page, "c")
    said(page, "✓ Core marked at A")
    show(page, fed, picture(probe_mm=(9, 0, 0)))
    press(page, "c")
    expect(page.locator("#agree-label")).to_have_text("Core at C")
    press(page, "y")
    said(page, "✓ Core marked at C")
    assert marks(fed) == [("core", "A"), ("core", "C")]


def test_the_selection_outlives_the_fans_edge_lost_tracking_a_reload_and_a_new_name(page, fed):
    targets = scene(A=(0, 20, 0), B=(5, 20, 0), Far=(0, 20, 15))
    show(page, fed, targets, picture())
    press(page, "t")
    show(page, fed, scene(A=(0, 20, 0), B=(20, 39, 0), Far=(0, 20, 15)))
    show(page, fed, replace(picture(), blank=True))
    show(page, fed, picture())
    page.reload()
    selected(page, "B")
    first, second, third = targets.targets
    fed.publish(replace(targets, targets=(replace(second, name="Apex"), replace(first, name="B"), third)))
    said(page, "B is now named Apex")
    selected(page, "Apex")


def test_no_other_target_takes_the_place_of_one_that_is_removed(page, fed):
    show(page, fed, scene(**THREE))
    fed.publish(scene(B=THREE["B"], C=THREE["C"]))
    said(page, "A has been removed")
    press(page, "c")
    expect(page.locator("#question-detail")).to_have_text("No target is selected.")
    fed.publish(Scene(case=1, targets=(PlacedTarget(name="A", position_mm=(5, 5, 0), id=9),)))
    said(page, "A is selected. It is a new target")
    assert fed.events == []


def test_of_fifty_targets_the_one_that_the_probe_comes_to_is_selected_aloud(page, fed):
    show(page, fed, scene(**{f"S{n}": (0, 20, 6 * n) for n in range(MAX_TARGETS)}), picture())
    fed.publish(picture(probe_mm=(0, 0, 6 * 47)))
    said(page, "S47 is now selected")
    expect(card(page, "S47").locator(".headline")).to_be_in_viewport(ratio=1)
    press(page, "t")
    page.wait_for_timeout(1100)  # longer than the probe must dwell
    selected(page, "S48")
    expect(page.locator("#message")).to_be_empty()


def test_a_finger_that_slips_moves_nothing_and_a_cored_target_is_moved_only_if_agreed(page, fed):
    show(page, fed, *cored(PlacedTarget(name="A", position_mm=(0, 20, 0)), graded("A")), picture())
    hardware, place = Hardware(page), on_screen(page, (0, 20, 0))
    hardware.touch(place, slip_px=20)
    expect(page.locator("#question")).to_be_hidden()
    far = on_screen(page, (10, 20, 0))
    hardware.touch(place, slip_px=far["x"] - place["x"])
    expect(page.locator("#question-title")).to_have_text("Move A by 10.0 mm?")
    assert fed.events == []
    press(page, "y")
    said(page, "✓ Moved A")
    assert fed.events[0].position_mm == pytest.approx((10, 20, 0), abs=0.1)


def test_only_a_click_in_the_fan_adds_a_target(page, fed):
    rows, columns = np.indices(TISSUE.shape)
    fan = TISSUE * (abs(columns - 20) < rows) * (np.hypot(rows - 20, columns - 20) > 3)  # around a cyst
    show(page, fed, picture(pixels=fan.astype(np.uint8)))
    hardware = Hardware(page)
    hardware.click(on_screen(page, (-15, 5, 0)))
    hardware.touch(on_screen(page, (0, 20, 0)))
    said(page, "✓ Added T1")
    assert [edit.position_mm for edit in fed.events] == [pytest.approx((0, 20, 0), abs=0.2)]


def test_in_the_contrast_view_a_click_selects_a_target_and_a_spot_is_added_once(page, fed):
    show(page, fed, scene(**THREE), picture(name="dce.picture"))
    press(page, "2")
    expect(page.locator("#curve-title")).to_have_text("Curve at A")
    hardware = Hardware(page)
    hardware.click(on_screen(page, THREE["C"]))
    expect(page.locator("#curve-title")).to_have_text("Curve at C")
    expect(page.locator("#add-here")).to_be_hidden()
    hardware.click(on_screen(page, (0, 8, 0)))
    page.click("#add-here")
    said(page, "✓ Added T1")
    expect(page.locator("#add-here")).to_be_hidden()
