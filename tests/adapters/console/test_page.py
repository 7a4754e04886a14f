"""What the page says, and what its controls send."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from sonograde.adapters.address import parse_address
from sonograde.streamer.limits import MAX_TARGETS
from sonograde.streamer.results import DeviceHealth, Grade, LinkHealth, Perfusion, PlacedTarget, Scene
from support.browser import card, picture_of
from support.console import HOSTILE, HandFed, graded, health, placed, scene
from support.service import wait_for

BMODE = placed("rf.bmode", np.full((40, 40), 90, np.uint8))
FLAGS = ("after_contrast", "after_core")


def marks(fed):
    return [(event.what, event.target) for event in fed.events]


def test_a_card_goes_from_hold_to_grade_to_a_past_grade(page, fed):
    target = PlacedTarget(name="A", position_mm=(20, 20, 0), mri="high")
    contrast = Perfusion(target="A", time=1, status="ok", score=0.91, final=True)
    fed.publish(Scene(case=1, targets=(target,)), Grade(target="A", time=1, status="filling", progress=0.4))
    expect(page.locator(".headline")).to_have_text("Hold still")
    expect(page.locator(".ring")).to_have_text("40%")

    before = graded("A", "GS<=3+4", combined_grade="GS>=4+3")
    fed.publish(before, contrast)
    expect(page.locator(".headline")).to_have_text("GS ≤ 3+4")
    expect(page.locator(".findings b")).to_have_text(["12/20", "Suspicious", "High"])
    expect(page.locator(".findings .mri small")).to_have_text("With RF: GS ≥ 4+3")
    expect(page.locator(".strip .roi")).to_have_count(20)

    after = graded("A", "benign", time=20.0, flags=FLAGS, pre_core=before)
    fed.publish(after)
    expect(page.locator(".tags .badge")).to_have_text(["After contrast", "After core"])
    expect(page.locator(".pre-core")).to_have_text("Past, before core◆ GS ≤ 3+4")

    fed.publish(Grade(target="A", time=85, status="moving", reason="Hold it.", last=after, pre_core=before))
    expect(page.locator(".headline")).to_have_text("Probe moving")
    expect(page.locator(".reason")).to_have_text("Hold it.")
    expect(page.locator(".last")).to_have_text("Past, 1:05 ago● BenignAfter contrast, After core")
    expect(page.locator(".strip .roi")).to_have_count(0)

    fed.publish(Grade(target="A", time=85, status="no_signal", last=after))  # its clock has stopped
    expect(page.locator(".last span")).to_have_text("Past, last grade")


def test_the_banner_always_says_research_use_and_says_when_a_model_is_simulated(page, fed):
    expect(page.get_by_text("Research use only")).to_be_visible()
    expect(page.locator("#simulated")).to_be_hidden()
    fed.publish(health(simulated=True))
    expect(page.locator("#simulated")).to_be_visible()


def test_a_site_with_one_stream_and_no_model_shows_what_it_measures(page, fed):
    steady = Grade(target="A", time=5, status="no_model", progress=1, spectrum=np.arange(1.0, 51))
    fed.publish(health(["rf"], model=None), scene(A=(20, 20, 0)), steady, BMODE)
    expect(page.locator(".headline")).to_have_text("No model")
    expect(page.locator("#spectrum .measured")).to_be_visible()
    expect(page.locator("#mark-bolus")).to_be_disabled()

    reading = Perfusion(target="A", time=5, status="no_model", parameters={"pt": 12.34}, final=True)
    fed.publish(health(["dce"], model=None), reading, replace(BMODE, name="dce.picture"))
    expect(page.locator(".findings .dce b")).to_have_text("Peak at 12.3 s")
    expect(page.locator("#picture-title")).to_have_text("Contrast picture")


def test_markup_in_a_name_stays_text_everywhere(page, fed):
    report = health(
        model=HOSTILE,
        problems=(HOSTILE,),
        devices={HOSTILE: DeviceHealth(received=1, used=0, dropped={"malformed": 1}, rate_hz=1)},
        links={HOSTILE: LinkHealth(state="down", peers=0, detail=HOSTILE)},
    )
    waiting = Grade(target=HOSTILE, time=1, status="moving", reason=HOSTILE)
    fed.publish(scene(**{HOSTILE: (20, 20, 0)}), waiting, report, BMODE)
    for place in [".name", ".reason", "#selection-name", "#core-label", "#wellness"]:
        expect(page.locator(place)).to_contain_text(HOSTILE)
    page.click("#remove")
    expect(page.locator("#question-title")).to_contain_text(HOSTILE)
    for key, places in {
        "c": ["#message"],
        "2": ["#curve-title"],
        "3": ["#problems", "#streams", "#devices", "#links"],
    }.items():
        page.keyboard.press(key)
        for place in places:
            expect(page.locator(place)).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 1  # the logo


def test_a_pedal_marks_once_however_it_bounces_or_is_held(page, fed):
    fed.publish(scene(A=(0, 9, 0), B=(9, 9, 0)))
    expect(page.locator("#core-label")).to_have_text("Core at A")
    page.keyboard.press("t")
    page.evaluate(
        """() => {
            const press = (key, repeat) => dispatchEvent(new KeyboardEvent("keydown", {key, repeat}));
            press("i", true), press("c", false), press("C", false);
        }"""
    )
    expect(page.locator("#message")).to_have_text("✓ Core marked at B")
    page.keyboard.press("i")
    expect(page.locator("#message")).to_have_text("✓ Injection marked")
    assert marks(fed) == [("core", "B"), ("bolus", None)]


def test_no_slip_of_the_foot_starts_the_next_case_or_spoils_a_bolus(page, fed):
    fed.publish(scene(A=(0, 9, 0)), health(progress=0.25))
    expect(page.locator("#bolus-clock")).to_have_text("0:30")
    for key in ["y", "n", "n", "Enter", "y", "i", "Escape", "n", "c", "y"]:
        page.keyboard.press(key)
    expect(page.locator("#message")).to_have_text("✓ Core marked at A")
    page.keyboard.press("n")
    page.keyboard.press("y")
    expect(page.locator("#message")).to_have_text("✓ New case started")
    assert marks(fed) == [("core", "A"), ("case", None)]


def test_a_question_about_one_case_is_not_answered_in_the_next(page, fed):
    page.keyboard.press("n")
    fed.publish(scene(case=2))
    expect(page.locator("#case")).to_have_text("Case 2")
    page.keyboard.press("y")
    expect(page.locator("#message")).to_contain_text("the case has changed")
    assert fed.events == []


def test_the_selected_target_gets_its_mri_level_and_is_removed(page, fed):
    fed.publish(scene(A=(0, 9, 0), B=(9, 9, 0)))
    card(page, "B").click()
    page.click("#mri [value=intermediate]")
    wait_for(lambda: fed.events)
    page.click("#remove")
    page.click("#agree")
    expect(page.locator("#message")).to_have_text("✓ Removed B")
    assert [(edit.name, edit.mri, edit.remove) for edit in fed.events] == [
        ("B", "intermediate", False),
        ("B", None, True),
    ]


def test_of_fifty_targets_the_one_that_comes_into_the_plane_is_brought_into_view(page, fed):
    names = [f"S{number}" for number in range(MAX_TARGETS)]
    away = [Grade(target=name, time=1, status="out_of_plane") for name in names]
    fed.publish(scene(**dict.fromkeys(names, (20, 20, 5))), *away, BMODE)
    expect(page.locator(".headline")).to_have_text(["Out of plane"] * MAX_TARGETS)
    fed.publish(graded("S47"))
    expect(card(page, "S47").locator(".headline")).to_be_in_viewport(ratio=1)
    expect(page.locator("#core-label")).to_have_text("Core at S47")
    page.click("#picture", position={"x": 300, "y": 60})
    expect(page.locator("#message")).to_contain_text("already 50 targets")


@pytest.mark.parametrize("size", [(1920, 1080), (1024, 768), (768, 1024)])
def test_the_fullest_card_and_every_control_fit_the_screen(page, fed, size):
    page.set_viewport_size(dict(zip(["width", "height"], size, strict=True)))
    name = "Left posterior peripheral zone, apex, second pass"
    grade = graded(name, simulated=True, flags=FLAGS, pre_core=graded(name, flags=FLAGS[:1]))
    fed.publish(scene(**{name: (20, 20, 0)}), grade, BMODE, health(simulated=True, problems=(name * 3,)))
    expect(page.locator(".headline")).to_have_text("GS ≥ 4+3")
    for part in page.locator(".headline, .tags, .pre-core, header button, footer button, #mri").all():
        expect(part).to_be_in_viewport(ratio=0.99)
    assert page.locator(".headline").evaluate(
        "(line) => line.offsetHeight < 1.5 * parseFloat(getComputedStyle(line).fontSize)"
    )


def test_a_new_case_clears_the_screen_even_of_results_that_nothing_has_replaced(page, fed):
    fed.publish(scene(A=(20, 20, 0)), graded("A"), BMODE)
    expect(page.locator(".headline")).to_have_text("GS ≥ 4+3")
    fed.publish(scene(case=2, A=(20, 20, 0)))
    expect(page.locator("#case")).to_have_text("Case 2")
    assert page.inner_text(".headline") == "–"
    assert not picture_of(page).any()


def test_a_silent_stall_greys_the_page_until_the_service_answers_again(page, fed):
    fed.publish(scene(A=(20, 20, 0)), graded("A"), BMODE)
    expect(page.locator(".headline")).to_have_text("GS ≥ 4+3")
    fed.stalled = True
    expect(page.locator("#loss")).to_contain_text("not answering")
    assert "GS" not in page.inner_text("body")
    assert not picture_of(page).any()
    page.keyboard.press("c")
    expect(page.locator("#message")).to_contain_text("Not done")

    fed.stalled = False
    expect(page.locator(".headline")).to_have_text("GS ≥ 4+3")
    assert picture_of(page).any()
    assert fed.events == []


def test_the_page_reconnects_to_a_restarted_service_and_keeps_nothing_of_the_old(page, fed):
    fed.publish(scene(A=(20, 20, 0)), graded("A"))
    expect(page.locator(".headline")).to_have_text("GS ≥ 4+3")
    fed.console.close()
    expect(page.locator("#loss")).to_be_visible()
    with HandFed(listen=str(parse_address(fed.url))) as again:
        again.publish(scene(A=(20, 20, 0)))
        expect(page.locator("#loss")).to_be_hidden()
        assert page.inner_text(".headline") == "–"
