"""The page against the whole product: the demo's scanner, its sockets, the service and the models."""

import re
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from sonograde.tools.harness.local_service import SONOGRADE
from sonograde.tools.simulator.fusion import plane_to_world
from support.browser import card, malignant, on_screen, picture_of
from support.service import wait_for

pytestmark = pytest.mark.seconds(45)

# The demo does not wait for us, so the page notes what each card shows as it goes by.
NOTE_CARDS = """() => {
    window.seen = {};
    new MutationObserver(() => document.querySelectorAll(".card").forEach((card) => {
        const headline = card.querySelector(".headline").textContent;
        (seen[card.title] ??= new Set()).add(`${headline} ${card.querySelector(".ring").ariaValueNow}`);
    })).observe(document.body, {subtree: true, childList: true});
}"""
PATIENCE_S = 150


def read_until(process, pattern):
    said = ""
    while not (found := re.search(pattern, said)):
        line = process.stderr.readline()
        assert line, said
        said += line
    return found[1]


@pytest.fixture
def demo():
    command = [*SONOGRADE, "demo", "--speed", "5", "--no-browser"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def shown_by(page, name):
    return page.evaluate("(name) => [...seen[name] ?? []]", name)


@pytest.mark.timeout(600)
def test_the_demo_from_the_first_hold_to_its_report_and_its_review(tab, demo):
    tab.goto(read_until(demo, r"(http\S+/)"))
    tab.evaluate(NOTE_CARDS)
    expect(tab.locator("#simulated")).to_be_visible()

    wait_for(lambda: "GS ≥ 4+3 100" in shown_by(tab, "T3"), PATIENCE_S)
    assert "Out of plane 0" in shown_by(tab, "T2")
    assert len([shown for shown in shown_by(tab, "T3") if shown.startswith("Hold still")]) > 1

    tab.keyboard.press("2")
    expect(tab.locator("#map-state:visible")).to_have_text("Provisional", timeout=1000 * PATIENCE_S)
    tab.mouse.click(**on_screen(tab, (plane_to_world(0) @ (-14, 26, 0, 1))[:3]))
    expect(tab.locator("#curve-title")).to_have_text("Curve at the cross")
    expect(tab.locator("#curve")).to_contain_text("Fit ends at", timeout=1000 * PATIENCE_S)
    wait_for(lambda: malignant(picture_of(tab)).any())
    read_until(demo, "(Press Enter)")
    tab.click("#accept")

    tab.keyboard.press("1")
    expect(card(tab, "T4").locator(".dce b")).to_have_text("Suspicious")
    expect(card(tab, "T3").locator(".pre-core")).to_contain_text("GS ≥ 4+3")
    tab.keyboard.press("n")
    tab.keyboard.press("y")
    expect(tab.locator("#no-targets")).to_be_visible()
    assert tab.inner_text("#case") == "Case 2"
    assert "GS" not in tab.inner_text("body")
    assert not malignant(picture_of(tab)).any()

    print(file=demo.stdin, flush=True)
    expect(tab.locator("#loss")).to_be_visible()
    assert not picture_of(tab).any()
    assert "T3" in Path(read_until(demo, r"Wrote (.+)")).read_text(encoding="utf-8")
    tab.goto(read_until(demo, r"(http\S+/)"))
    expect(tab.locator(".lane .core")).to_have_count(3)
