"""What the page says."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from sonograde.adapters.links.address import parse_address
from sonograde.models.errors import InputError
from sonograde.streamer.results import (
    BolusStatus,
    DeviceHealth,
    Grade,
    LinkHealth,
    Perfusion,
    PlacedTarget,
    Scene,
)
from sonograde.streamer.rf.states import TRANSITIONS
from support.browser import picture_of
from support.console import HOSTILE, HandFed, cored, graded, health, placed, scene

BMODE = placed("rf.bmode", np.full((40, 40), 90, np.uint8))
FLAGS = ("after_contrast", "after_core")


def test_a_card_goes_from_hold_to_grade_to_a_past_grade(page, fed):
    target = PlacedTarget(name="A", position_mm=(20, 20, 0), mri="high")
    contrast = Perfusion(target="A", time=1, status="ok", score=0.91, final=True)
    filling = Grade(target="A", time=1, status="filling", reason=TRANSITIONS["calm"].reason, progress=0.4)
    fed.publish(Scene(case=1, targets=(target,)), filling)
    expect(page.locator(".headline")).to_have_text("Hold still")
    expect(page.locator(".reason")).to_have_text("Keep the probe steady until the ring closes.")
    expect(page.locator(".ring")).to_have_text("40%")

    before = graded("A", "GS<=3+4", combined_grade="GS>=4+3", risk=0.996)
    fed.publish(before, contrast)
    expect(page.locator(".headline")).to_have_text("GS ≤ 3+4")
    expect(page.locator(".findings b")).to_have_text(["12/20", "Suspicious", "High"])
    expect(page.locator(".findings .mri small")).to_have_text("Override: GS ≥ 4+3")
    expect(page.locator(".risk")).to_have_text("Risk of ISUP ≥ 2 >99%")
    expect(page.locator(".strip .roi")).to_have_count(20)

    after = graded("A", "benign", time=20.0, flags=FLAGS)
    fed.publish(*cored(target, before), after)
    expect(page.locator(".tags .badge")).to_have_text(["After contrast", "After core"])
    expect(page.locator(".pre-core")).to_have_text("Past, before core1: ◆ GS ≤ 3+4")

    fed.publish(Grade(target="A", time=85, status="moving", reason="Hold it.", last=after))
    expect(page.locator(".headline")).to_have_text("Probe moving")
    expect(page.locator(".reason")).to_have_text("Hold it.")
    expect(page.locator(".last")).to_have_text("Past, 1:05 ago● BenignAfter contrast, After core")
    expect(page.locator(".strip .roi")).to_have_count(0)
    expect(page.locator(".risk")).to_be_hidden()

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
    fed.publish(*cored(PlacedTarget(name=HOSTILE, position_mm=(20, 20, 0)), waiting), waiting, report, BMODE)
    for place in [".name", ".reason", "#selection-name", "#core-label", "#wellness"]:
        expect(page.locator(place)).to_contain_text(HOSTILE)
    page.click("#remove")
    expect(page.locator("#question-title")).to_contain_text(HOSTILE)
    for key, places in {
        "c": ["#message"],
        "2": ["#curve-title"],
        "3": ["#problems", "#streams", "#devices", "#links"],
        "4": ["#core-table"],
    }.items():
        page.keyboard.press(key)
        for place in places:
            expect(page.locator(place)).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 1  # the logo


@pytest.mark.parametrize("size", [(1920, 1080), (1280, 720)])
def test_long_names_can_be_told_apart_and_cards_out_of_view_are_counted(page, fed, size):
    page.set_viewport_size(dict(zip(["width", "height"], size, strict=True)))
    places = itertools.product(["Right", "Left"], ["lateral", "medial", "midline"], ["apex", "mid", "base"])
    names = ["{} peripheral zone posterior {} {}".format(*place) for place in places]
    crowded = {name: (17 + number % 6, 19 + number // 6, 0) for number, name in enumerate(names)}
    fed.publish(scene(**crowded), *(graded(name) for name in names), BMODE)
    expect(page.locator(".name")).to_have_text(names)
    assert page.locator(".name").evaluate_all(
        "(all) => all.every((each) => each.scrollWidth <= each.clientWidth)"
    )
    expect(page.locator("#core-label")).to_contain_text("Core at #1 Right")

    labels_at_each_place = """async () => {
        const { markers } = (await import("./stage.js")).onScreen;
        const { width, height } = document.getElementById("picture");
        const found = new Set();
        for (let i = 0; i < width * height; i += 7) {
            const place = { x: i % width, y: Math.floor(i / width) };
            found.add(markers.filter((each) => each.labelCovers(place)).map((each) => each.label).join());
        }
        return [...found].map((label) => label.replace("■ ", ""));
    }"""
    assert set(page.evaluate(labels_at_each_place)) == {"", *(f"#{n}" for n in range(1, len(names) + 1))}

    bottom = page.locator("#cards").evaluate("(list) => list.getBoundingClientRect().bottom")
    boxes = [headline.bounding_box() for headline in page.locator(".headline").all()]
    unseen = sum(box["y"] + box["height"] > bottom + 1 for box in boxes)
    expect(page.locator("#out-of-view")).to_have_text(f"▼ {unseen} more below")


def test_cancer_of_unknown_grade_has_its_own_word_and_shape(page, fed):
    fed.publish(scene(A=(20, 20, 0)), graded("A", "cancer", motion_mm=0.42, snr_db=23.6), BMODE)
    expect(page.locator(".headline")).to_have_text("Cancer")
    expect(page.locator(".ring .roi")).to_have_attribute("data-class", "5")
    expect(page.locator(".strip [data-class='5']")).to_have_count(16)
    expect(page.locator(".quality")).to_have_text("Motion 0.4 mm · SNR 24 dB")
    fed.publish(Grade(target="A", time=12, status="moving", last=graded("A", "cancer")))
    expect(page.locator(".last b")).to_have_text("▲ Cancer")


def test_a_core_shows_what_the_record_holds_and_no_other_grade(page, fed):
    target = PlacedTarget(name="A", position_mm=(20, 20, 0), mri="high", id=7)
    unsteady = Grade(target="A", time=1, status="filling", reason="The hold was too short.")
    fed.publish(*cored(target, unsteady, graded("A", "benign", flags=FLAGS)), graded("A"))
    expect(page.locator(".pre-core b")).to_have_text("1: No grade 2: ● Benign")
    expect(page.locator(".pre-core small")).to_have_text("After contrast")
    page.keyboard.press("4")
    expect(page.locator("#core-table td:nth-child(3)")).to_have_text(
        [
            "No gradeThe hold was too short.",
            "● Benign0/20 ROIs cancerous. Cancer score 0.00After contrast, After core",
        ]
    )
    fed.publish(scene(case=2))
    expect(page.locator("#core-table")).to_have_text("None")


def test_a_resumed_case_says_so(page, fed):
    expect(page.locator("#resumed")).to_be_hidden()
    fed.publish(replace(scene(), resumed=True), health(notices=("It had 2 cores.",)))
    expect(page.locator("#resumed")).to_be_visible()
    page.keyboard.press("3")
    expect(page.locator("#problems li")).to_have_text(["✓ All well", "It had 2 cores."])


def test_the_bolus_is_told_as_it_is_and_an_earlier_ones_findings_are_named(page, fed):
    first = BolusStatus(state="complete", number=1, elapsed_s=131, marked=True, ended=True)
    reading = Perfusion(target="A", time=1, status="ok", score=0.91, final=True, bolus=first)
    shown = placed("dce.malignancy", np.ones((40, 40), np.float32), final=True, bolus_number=1)
    fed.publish(scene(A=(20, 20, 0)), reading, shown)
    page.keyboard.press("2")
    for changes, clock, state, stage in [
        ({}, "2:11", "Bolus complete", "Final"),
        ({"state": "interrupted", "elapsed_s": 31.4}, "0:31", "Interrupted at 0:31", "Interrupted"),
        ({"state": "waiting", "number": 2, "elapsed_s": 50}, "0:50", "Awaiting contrast", "Earlier bolus 1"),
        (
            {"state": "never_arrived", "number": 2, "elapsed_s": 90},
            "1:30",
            "No contrast arrived",
            "Earlier bolus 1",
        ),
    ]:
        fed.publish(health(bolus=replace(first, **changes)))
        expect(page.locator("#bolus-state")).to_have_text(state)
        assert (page.inner_text("#bolus-time"), page.inner_text("#map-state")) == (clock, stage)
        assert page.inner_text("#curve-finding") == f"Suspicious. Score 0.91, {stage.lower()}"


def test_a_targets_reading_and_its_pixels_value_are_each_labelled(page, fed):
    fit = {"parameters": {"pt": 12.3}, "intervals": {"pt": (11.0, 14.5)}, "flags": ("plane_unverified",)}
    reading = Perfusion(target="A", time=1, status="ok", score=0.17, final=True, **fit)
    fed.publish(scene(A=(20, 20, 0)), reading, placed("dce.pt", np.full((40, 40), 9, np.float32)))
    page.keyboard.press("2")
    page.click("#parameters [value=pt]")
    expect(page.locator("#curve-readings :is(dt, dd)")).to_have_text(
        [
            "Target, as a whole",
            "Not suspicious. Score 0.17, final. Plane unverified",
            "Peak time: 12.3 s (90%: 11 to 14.5)",
            "This pixel alone",
            "Peak time: 9 s",
        ]
    )


def test_a_failed_reload_is_shown_whole_under_its_button(page, fed):
    cause = "The model folder does not match its checksum. " * 8

    def fail():
        raise InputError(cause)

    fed.reload = fail
    page.keyboard.press("3")
    page.click("#reload")
    expect(page.locator("#reload-outcome")).to_have_text(f"⚠ Not reloaded. {cause}")
    expect(page.locator("#reload-outcome")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("size", [(1920, 1080), (1024, 768), (768, 1024)])
def test_the_fullest_card_and_every_control_fit_the_screen(page, fed, size):
    page.set_viewport_size(dict(zip(["width", "height"], size, strict=True)))
    name = "Left posterior peripheral zone, apex, second pass"
    grade = graded(name, simulated=True, flags=FLAGS, motion_mm=0.5, snr_db=20)
    record = cored(PlacedTarget(name=name, position_mm=(20, 20, 0)), graded(name, flags=FLAGS[:1]), grade)
    fed.publish(*record, grade, BMODE, health(simulated=True, problems=(name * 3,)))
    expect(page.locator(".headline")).to_have_text("GS ≥ 4+3")
    for part in page.locator(".headline, .tags, .pre-core, header button:visible, footer button, #mri").all():
        expect(part).to_be_in_viewport(ratio=0.99)
    assert page.locator(".headline").evaluate(
        "(line) => line.offsetHeight < 1.5 * parseFloat(getComputedStyle(line).fontSize)"
    )
    sizes = "(all) => all.map((each) => parseFloat(getComputedStyle(each).fontSize))"
    assert min(page.locator("body *").evaluate_all(sizes)) >= 12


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
