"""Real Chromium, for the tests of pages."""

import base64
import io
import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("there is no chromium on PATH")
    expect.set_options(timeout=30_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_FLAGS) as browser,
    ):
        yield browser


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
