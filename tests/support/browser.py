"""Looking at a page in real Chromium, and working it as the operator does."""

import base64
import io
import re
import time

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from support.service import wait_for

A4_TEXT_PX = 680
"""The width of an A4 page within a report's margins."""


def picture_of(page):
    """The console's canvas as (rows, columns, RGB) ints."""
    encoded = page.evaluate("document.getElementById('picture').toDataURL()").partition(",")[2]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"), dtype=int)


def centre_of(mask):
    """As a position for a click, or None for an empty mask."""
    rows, columns = np.nonzero(mask)
    return {"x": columns.mean() + 0.5, "y": rows.mean() + 0.5} if rows.size else None


def malignant(picture):
    return picture[..., 0] - picture[..., 2] > 100


def card(page, name):
    return page.locator(".card", has=page.get_by_role("heading", name=name, exact=True))


def said(page, words):
    expect(page.locator("#message")).to_contain_text(words)


def press(page, *keys):
    """Press keys as a person does, with time between two presses of the same one."""
    for number, key in enumerate(keys):
        if number == 0 or key in keys[:number]:
            page.wait_for_timeout(130)
        page.keyboard.press(key)


class Hardware:
    """Input as the browser's own drivers give it, with its true timing, whatever the machine's load."""

    def __init__(self, page):
        self._page, self._session = page, page.context.new_cdp_session(page)
        self._now = time.time()

    def key(self, kind, key, after_s=0.0, code=None, **fields):
        """`kind` is `keyDown` or `keyUp`."""
        self._now += after_s
        named = {"Enter": {"code": "Enter", "text": "\r", "windowsVirtualKeyCode": 13}}
        fields |= named.get(key, {"code": code or f"Key{key.upper()}"})
        self._session.send(
            "Input.dispatchKeyEvent", {"type": kind, "key": key, "timestamp": self._now} | fields
        )

    def stamp(self, key, after_s=1.0, **fields):
        self.key("keyDown", key, after_s, **fields)
        self.key("keyUp", key, 0.01, **fields)

    def click(self, place, after_s=1.0):
        self._now += after_s
        for kind in ("mousePressed", "mouseReleased"):
            event = {"type": kind, "button": "left", "clickCount": 1, "timestamp": self._now}
            self._session.send("Input.dispatchMouseEvent", event | place)

    def touch(self, place, slip_px=0):
        """One finger goes down, slides to the right and lifts."""
        for kind, share in [("touchStart", 0), ("touchMove", 0.5), ("touchMove", 1), ("touchEnd", None)]:
            points = [] if share is None else [{"x": place["x"] + share * slip_px, "y": place["y"]}]
            self._session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def on_screen(page, world_mm):
    """Where the page has drawn a world point, in the window, once it has a picture."""
    locate = """async (point) => {
        const { onScreen } = await import("./stage.js");
        const { left, top } = document.getElementById("picture").getBoundingClientRect();
        const place = onScreen?.view.toScreen(point);
        return place && { x: left + place.x, y: top + place.y };
    }"""
    return wait_for(lambda: page.evaluate(locate, [float(value) for value in world_mm]))


def choose_file(page, kind, name, data):
    """Load a file as the operator does. `kind` is the start of an answer to *Load…*."""
    page.click("#load")
    with page.expect_file_chooser() as chooser:
        page.locator("#answers button", has_text=re.compile(f"^{kind}")).click()
    chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": data})
    page.wait_for_timeout(310)  # a quicker second click in one place is taken for a bounce
