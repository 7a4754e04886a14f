"""The page against a real service, with a navigation system that sends it frames and lists."""

import itertools
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from sonograde.adapters.console.controls import TRANSIT_S
from sonograde.adapters.links.client import open_sender
from sonograde.streamer.events import Frame, Mark, Target, Targets
from sonograde.tools.harness.local_service import LocalService
from support.browser import Hardware, card, on_screen, press
from support.igtl import Peer, string
from support.links import streaming

SITE = """
recordings = false
[rf]
geometry = { kind = "linear", width_mm = 40, depth_mm = [0, 40] }
"""
LIST = (Target("Left", (-10, 20, 0)), Target("Right", (10, 20, 0)))


def frames():
    random = np.random.default_rng(0)
    speckle = random.normal(0, 1000, (64, 512))
    for number in itertools.count(1):
        pixels = (speckle + random.normal(0, 10, speckle.shape)).astype(np.int16)
        yield Frame(arrival=0, device="RF", time=number / 20, pixels=pixels)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with (
        LocalService(tmp_path_factory.mktemp("console"), SITE, console_port=0) as service,
        open_sender(service.frames_url("igtl")) as scanner,
        streaming(scanner.send, frames(), rate_hz=20),
    ):
        yield service


@pytest.fixture
def navigation(service):
    with open_sender(service.frames_url("igtl")) as sender:
        yield sender


@pytest.fixture
def page(tab, service, navigation):
    """A new case, with the list's targets."""
    tab.goto(service.console_url)
    case = tab.locator("#case:not(:empty)").inner_text()
    navigation.send(Mark(arrival=0, what="case"))
    navigation.send(Targets(arrival=0, targets=LIST))
    expect(tab.locator("#case")).not_to_have_text(case)
    expect(tab.locator(".name")).to_have_text(["Left", "Right"])
    return tab


def cored_targets(page):
    return page.locator("#core-table td:nth-child(2)")


def test_a_clicked_target_and_its_core_outlive_the_list_sent_again(page, navigation):
    Hardware(page).click(on_screen(page, (0, 30, 0)))
    expect(page.locator("#core-label")).to_have_text("Core at T1")
    press(page, "c")
    expect(card(page, "T1").locator(".cores")).to_have_text("1 core taken")
    navigation.send(Targets(arrival=0, targets=LIST))
    navigation.send(Mark(arrival=0, what="core", target="Right"))
    expect(card(page, "Right").locator(".cores")).to_have_text("1 core taken")
    assert card(page, "T1").locator(".cores").inner_text() == "1 core taken"
    assert page.inner_text("#core-label") == "Core at T1"


def test_a_cored_targets_name_is_not_given_again_even_by_a_reloaded_page(page):
    Hardware(page).click(on_screen(page, (0, 30, 0)))
    expect(page.locator("#core-label")).to_have_text("Core at T1")
    press(page, "c")
    expect(card(page, "T1").locator(".cores")).to_have_text("1 core taken")
    page.click("#remove")
    press(page, "y")
    expect(page.locator(".name")).to_have_text(["Left", "Right"])
    page.reload()
    Hardware(page).click(on_screen(page, (0, 10, 0)))
    expect(page.locator(".name")).to_have_text(["Left", "Right", "T2"])
    assert page.locator(".cores").all_text_contents() == ["", "", ""]


def test_a_core_is_moved_to_another_target_and_then_undone(page):
    press(page, "c", "4")
    expect(cored_targets(page)).to_contain_text(["Left"])
    page.get_by_role("button", name="Move…").click()
    press(page, "y")
    expect(cored_targets(page)).to_contain_text(["Right"])
    press(page, "u", "y")
    expect(page.locator("#core-table")).to_have_text("None")
    press(page, "1")
    expect(page.locator(".cores")).to_have_text(["", ""])


def test_the_page_shows_the_cores_that_slicer_marks_moves_and_undoes(page, service):
    with Peer.connect(service.igtl_port) as slicer:
        press(page, "4")
        for command, targets in [("core Left", ["Left"]), ("move Right", ["Right"]), ("undo", [])]:
            slicer.send(string("SonogradeCommand", command))
            expect(cored_targets(page)).to_have_text([f"{name}Its core 1" for name in targets])


def test_nothing_begun_in_one_case_reaches_the_next_that_another_tab_has_started(page, service):
    start, end = on_screen(page, LIST[0].position_mm), on_screen(page, (0, 30, 0))
    page.mouse.move(**start)
    page.mouse.down()
    page.mouse.move(**end, steps=2)
    held = []
    page.route("**/control*", lambda request: held.append(request), times=1)
    page.evaluate("import('./actions.js').then((actions) => actions.addTarget([0, 9, 0]))")

    with page.context.browser.new_page() as other:
        other.goto(service.console_url)
        other.click("#next-case")
        press(other, "y")
        expect(page.locator("#no-targets")).to_be_visible()
    on_screen(page, (0, 0, 0))
    page.mouse.move(end["x"] + 5, end["y"])
    page.mouse.up()
    held[0].continue_()
    expect(page.locator("#message")).to_contain_text("Not done: adding T1")
    Hardware(page).click(on_screen(page, (10, 10, 0)))
    expect(page.locator(".name")).to_have_text(["T1"])


@pytest.mark.skipif(sys.platform == "win32", reason="it suspends a process with a signal")
def test_a_suspended_service_marks_no_core_when_it_goes_on(page, service):
    service.usage().suspend()
    try:
        press(page, "c")
        expect(page.locator("#loss")).to_be_visible()
        press(page, "c")
        page.wait_for_timeout(1000 * TRANSIT_S / 2)
    finally:
        service.usage().resume()
    expect(page.locator("#message")).to_contain_text("Not done: core at Left")
    expect(page.locator("#loss")).to_be_hidden()
    press(page, "t", "c")
    expect(page.locator(".cores")).to_have_text(["", "1 core taken"])
