"""The page against the whole product: the demo's scanner, its sockets, the service and the models."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from sonograde.tools.harness.local_service import SONOGRADE
from support.browser import card, malignant, on_screen, picture_of
from support.service import wait_for

# The demo does not wait for us, so the page notes what each card shows as it goes by.
NOTE_CARDS = """() => {
    window.seen = {};
    new MutationObserver(() => document.querySelectorAll(".card").forEach((card) => {
        const headline = card.querySelector(".headline").textContent;
        (seen[card.title] ??= new Set()).add(`${headline} ${card.querySelector(".ring").ariaValueNow}`);
    })).observe(document.body, {subtree: true, childList: true});
}"""
PATIENCE_S = 150


@pytest.fixture
def demo():
    command = [*SONOGRADE, "demo", "--speed", "4", "--no-browser"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (found := re.search(r"http\S+/", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            process.url = found[0]
            yield process
        finally:
            process.terminate()


def shown_by(page, name):
    return page.evaluate("(name) => [...seen[name] ?? []]", name)


def clicked_target_was_graded(page):
    """If this case's holds are over, the next case gives another chance."""
    if page.locator(".card").count() == 3 and page.inner_text("#picture-title") == "B-mode":
        box = page.locator("#picture").bounding_box()
        page.click("#picture", position={"x": 0.5 * box["width"], "y": 0.35 * box["height"]})
    return any(shown.startswith(("Benign", "Cancer", "GS")) for shown in shown_by(page, "T4"))


@pytest.mark.timeout(600)
def test_a_procedure_from_the_first_hold_to_the_stopped_service(tab, demo):
    tab.goto(demo.url)
    tab.evaluate(NOTE_CARDS)
    expect(tab.locator("#simulated")).to_be_visible()

    wait_for(lambda: clicked_target_was_graded(tab), PATIENCE_S)
    wait_for(lambda: "GS ≥ 4+3 100" in shown_by(tab, "T3"), PATIENCE_S)
    assert len([shown for shown in shown_by(tab, "T3") if shown.startswith("Hold still")]) > 1

    tab.keyboard.press("2")
    expect(tab.locator("#map-state:visible")).to_have_text("Provisional", timeout=1000 * PATIENCE_S)
    tab.mouse.click(**on_screen(tab, (-8, 26, 0)))
    expect(tab.locator("#curve-title")).to_have_text("Curve at the cross")
    expect(tab.locator("#curve")).to_contain_text("Fit ends at", timeout=1000 * PATIENCE_S)
    wait_for(lambda: malignant(picture_of(tab)).any())

    tab.keyboard.press("1")
    expect(card(tab, "T3").locator(".pre-core")).to_contain_text("GS ≥ 4+3")
    case = tab.inner_text("#case")
    tab.keyboard.press("n")
    tab.keyboard.press("y")
    expect(tab.locator("#no-targets")).to_be_visible()
    assert tab.inner_text("#case") != case
    assert "GS" not in tab.inner_text("body")
    assert not malignant(picture_of(tab)).any()

    demo.terminate()
    expect(tab.locator("#loss")).to_be_visible()
    assert not picture_of(tab).any()
