"""Opens the console in headless Chromium, without a GPU, and counts the pictures that it draws."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from playwright.sync_api import Page

_COUNT_PICTURES = """async () => {
    const { store } = await import("./store.js");
    const context = document.getElementById("picture").getContext("2d");
    const drawImage = context.drawImage.bind(context);
    window.drawnTimes = new Set();
    context.drawImage = (...given) => {
        drawImage(...given);
        drawnTimes.add(store.maps.get("rf.bmode")?.time);
    };
}"""


def has_chromium() -> bool:
    """Return whether Chromium is installed, and playwright, which comes only with the `dev` extra."""
    return bool(shutil.which("chromium") and find_spec("playwright"))


@contextmanager
def console_page(url: str) -> Iterator["Page"]:
    """Yield the page in a window of 1920 × 1080, once it has connected."""
    from playwright.sync_api import sync_playwright

    flags = ["--disable-gpu", "--disable-background-networking"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags) as browser,
    ):
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        page.goto(url)
        page.wait_for_selector("body:not(.lost)")
        yield page


def count_pictures(page: "Page") -> Callable[[], int]:
    """Return a function that says how many different B-mode frames the page has drawn from now on."""
    page.evaluate(_COUNT_PICTURES)
    return lambda: int(page.evaluate("drawnTimes.size"))
