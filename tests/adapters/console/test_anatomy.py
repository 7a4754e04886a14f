"""Files, outlines, guidance, suggestions and regions on the page."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.ndimage import binary_fill_holes

from sonograde.adapters.console import routes
from sonograde.streamer.results import (
    Guide,
    Outline,
    Outlines,
    RegionCurve,
    Suggestion,
    Suggestions,
)
from sonograde.streamer.transforms import apply
from support.anatomy import ball, stl
from support.browser import Hardware, card, centre_of, choose_file, on_screen, picture_of, press, said
from support.console import HOSTILE, graded, health, placed, scene
from support.room import rigid
from support.service import wait_for

OBLIQUE = rigid((20, -35, 50), (5, 80, -30))
BMODE = placed("rf.bmode", np.full((41, 41), 90, np.uint8), pose=OBLIQUE)
MALIGNANCY = placed("rf.malignancy", np.zeros((41, 41), np.float32), pose=OBLIQUE)
TABLE = b"name,x,y,z\nA,1,2,3\n"


def world(x_mm, y_mm, away_mm=0):
    return tuple(apply(OBLIQUE, (x_mm, y_mm, away_mm)).tolist())


def suggested(*places, **fields):
    found = (
        Suggestion(position_mm=world(*place), area_mm2=50, score=0.9, source="rf.malignancy", **fields)
        for place in places
    )
    return Suggestions(source="rf.malignancy", time=0, suggestions=tuple(found))


def test_a_file_that_states_no_axes_is_asked_about_and_no_answer_is_proposed(page, fed):
    choose_file(page, "Targets", "mri.csv", TABLE)
    expect(page.locator("#question-title")).to_have_text("Is mri.csv in LPS or RAS?")
    press(page, "y", "Escape")
    said(page, "Not loaded: mri.csv")
    assert fed.events == []

    choose_file(page, "Targets", "mri.csv", TABLE)
    page.get_by_role("button", name="LPS, as in").click()
    said(page, "✓ Loaded mri.csv")
    assert [(each.targets[0].position_mm, each.case) for each in fed.events] == [((-1, -2, 3), 1)]


def test_files_that_are_chosen_together_are_merged_or_refused_together(page, fed):
    def choose(*files):
        page.click("#load")
        with page.expect_file_chooser() as chooser:
            page.locator("#answers button", has_text="Targets").click()
        chooser.value.set_files(
            [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files]
        )
        page.wait_for_timeout(310)  # a quicker second click is taken for a bounce

    lesion = stl(ball((0, 9, 0), 2, 1))
    choose(("a.csv", TABLE), ("b.csv", TABLE.replace(b"A,1", b"B,9")), ("L.stl", lesion))
    page.get_by_role("button", name="LPS, as in").click()
    said(page, "✓ Loaded a.csv, b.csv, L.stl")
    listed, anatomy = fed.events
    assert [each.name for each in (*listed.targets, *anatomy.lesions)] == ["A", "B", "L"]
    choose(("L.stl", lesion), ("L.STL", lesion))
    said(page, "two lesions have the same name")
    assert fed.request("anatomy?name=a.csv&name=b.csv&size=1&axes=RAS", TABLE)[0] == 400
    assert len(fed.events) == 2


def test_a_damaged_or_oversized_file_is_refused_and_never_reaches_the_engine(page, fed, monkeypatch):
    choose_file(page, "Targets", "points.mrk.json", b'{"markups": [')
    said(page, "Not loaded: points.mrk.json. ")
    monkeypatch.setattr(routes, "MAX_ANATOMY_BYTES", len(TABLE) - 1)
    assert fed.request("anatomy?name=mri.csv&axes=RAS", TABLE)[0] == 413
    assert fed.request("anatomy?name=mri.csv&axes=up", b"")[0] == 400
    assert fed.events == []


def test_an_outline_is_drawn_in_its_place_and_only_over_its_own_picture(page, fed):
    def outline_centre():
        picture = picture_of(page)
        # It is filled, since a side is one or two pixels thick by where it falls between them.
        return centre_of(binary_fill_holes(picture[..., 1] - picture[..., 0] > 50))

    square = np.array([world(x, y) for x, y in [(8, 10), (16, 10), (16, 18), (8, 18)]])
    fed.publish(
        BMODE, Outlines(source="rf.bmode", time=0, outlines=(Outline(kind="gland", points_mm=square),))
    )
    drawn, box = wait_for(outline_centre), page.locator("#picture").bounding_box()
    assert {axis: drawn[axis] + box[axis] for axis in "xy"} == pytest.approx(
        on_screen(page, world(12, 14)), abs=2
    )
    fed.publish(replace(BMODE, time=1))
    wait_for(lambda: not outline_centre())


def test_the_guidance_differs_on_the_two_sides_of_the_plane_even_in_a_mirrored_picture(page, fed):
    report = health()
    tracked = {name: replace(stream, tracked=True) for name, stream in report.streams.items()}
    mirrored = placed("rf.bmode", BMODE.pixels, (-1, 1), (40, 0), OBLIQUE)
    fed.publish(replace(report, streams=tracked))
    for picture, away_mm, words, top in [
        (BMODE, 6, "▲ 6 mm", "25%"),
        (mirrored, -6, "▼ 6 mm", "75%"),
        (mirrored, 30, "▲ 30 mm", "0%"),
        (BMODE, 0, "In plane", "50%"),
    ]:
        fed.publish(scene(A=world(20, 20, away_mm)), picture)
        expect(page.locator("#guidance-offset:visible")).to_have_text(words)
        expect(page.locator(".offset")).to_have_text(words if away_mm else "")
        assert page.locator("#guidance-scale b").evaluate("(disc) => disc.style.top") == top
    fed.publish(replace(BMODE, blank=True))
    expect(page.locator("#guidance")).to_be_hidden()


def test_one_key_or_click_makes_one_target_of_a_suggestion(page, fed):
    fed.publish(BMODE, MALIGNANCY, suggested((10, 10), (30, 30)))
    expect(page.locator("#accept")).to_be_visible()
    hardware = Hardware(page)
    hardware.stamp("a")
    said(page, "✓ Added T1")
    hardware.click(on_screen(page, world(31, 30)))
    said(page, "✓ Added T2")
    assert [edit.position_mm for edit in fed.events] == [world(10, 10), world(30, 30)]

    page.evaluate("() => { const now = performance.now(); performance.now = () => now; }")
    fed.publish(scene(T1=world(10, 10)))
    expect(card(page, "T1")).to_be_visible()
    hardware.stamp("a")
    said(page, "the suggestion has just changed")
    for withdrawn in (suggested((30, 30), target="T1"), replace(MALIGNANCY, blank=True)):
        fed.publish(MALIGNANCY, suggested((30, 30)))
        expect(page.locator("#accept")).to_be_visible()
        fed.publish(withdrawn)
        expect(page.locator("#accept")).to_be_hidden()
    hardware.stamp("a")
    said(page, "no target is suggested")
    assert len(fed.events) == 2


def test_a_core_with_no_target_needs_a_guide_and_a_foot_on_two_pedals_marks_one(page, fed):
    hardware = Hardware(page)
    hardware.stamp("s")
    said(page, "no needle guide")
    fed.publish(scene(A=(0, 9, 0)), Guide(grade=graded("guide", "benign")))
    expect(page.locator("#guide-headline")).to_have_text("● Benign")
    page.evaluate("() => { const now = performance.now(); performance.now = () => now; }")
    for key in "scsi":
        hardware.stamp(key)
    said(page, "✓ Injection marked")
    assert sorted((mark.what, mark.target) for mark in fed.events) == [("bolus", None), ("core", None)]


def test_typed_text_is_no_shortcut_and_never_reaches_the_next_case(page, fed):
    fed.publish(scene(A=(0, 9, 0)))
    page.click("#rename")
    page.keyboard.type("scanny ci 11\n")
    said(page, "✓ Renamed A to scanny ci 11")
    expect(page.locator("#entry")).to_be_hidden()
    page.click("#case")
    page.keyboard.type("P017")
    fed.publish(replace(scene(case=2), label=HOSTILE))
    said(page, "the case has changed")
    expect(page.locator("#case")).to_have_text(f"Case 2: {HOSTILE}")
    assert [(edit.name, edit.new_name) for edit in fed.events] == [("A", "scanny ci 11")]


@pytest.mark.parametrize(
    ("answer", "kind"), [("This patient's", "CaseLabel"), ("The next patient's", "Mark")]
)
def test_a_second_label_is_not_saved_until_the_operator_says_whose_it_is(page, fed, answer, kind):
    fed.publish(replace(scene(), label="P017"))
    expect(page.locator("#case")).to_contain_text("P017")
    page.click("#case")
    page.keyboard.type("P018\ny")
    page.locator("#answers").get_by_text(answer).click()
    said(page, "✓")
    assert [(type(each).__name__, each.label, each.case) for each in fed.events] == [(kind, "P018", 1)]


def test_a_drawn_region_gives_its_mean_curve_fit_and_parameters(page, fed):
    times_s = np.arange(60.0)
    fit = {"fitted_db": np.sqrt(times_s), "fit_end_s": 31.5, "parameters": {"kappa": 0.75, "pt": 12.34}}
    fed.curve = RegionCurve(
        times_s=times_s, measured_db=np.sqrt(times_s), area_mm2=100, bolus_number=1, final=True, **fit
    )
    fed.publish(replace(BMODE, name="dce.picture"))
    press(page, "2")
    expect(page.locator("#picture-title")).to_have_text("Probability of malignancy")
    corners = [world(10, 10), world(20, 10), world(20, 20), world(10, 20)]
    first, *others = (on_screen(page, corner) for corner in corners)
    page.mouse.move(**first)
    page.mouse.down()
    for place in others:
        page.mouse.move(**place)
    page.mouse.up()
    expect(page.locator("#curve-title")).to_have_text("Mean curve of 100 mm², final")
    expect(page.locator("#region-parameters li")).to_have_text(["PT 12.3 s", "κ 0.75 1/s"])
    expect(page.locator("#curve")).to_contain_text("Fit ends at 31.5 s")
    np.testing.assert_allclose(fed.curve_requests[-1], corners, atol=0.2)
    assert fed.events == []
    assert fed.request("curve?outline=[[0,0,0],[1,1,0]]")[0] == 400
