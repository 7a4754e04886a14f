"""The manual's reference pages are current, its links lead somewhere, and its Python runs."""

import re
from pathlib import Path

import numpy as np
import pytest

from sonograde.tools import reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def links_of(page):
    """Each link within the project, as the file that it names and its anchor, which may be empty."""
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page))
    return [((page.parent / path).resolve() if path else page.resolve(), anchor) for path, anchor in found]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def generated():
    return reference.pages()


def test_the_reference_pages_are_those_that_the_code_gives(generated):
    stale = [name for name, text in generated.items() if text != text_of(ROOT / "docs" / "reference" / name)]
    assert stale == [], "run `make docs`"


@pytest.mark.parametrize("name", ["site-file.md", "results.md"])
def test_every_site_key_and_result_field_has_a_docstring(generated, name):
    rows = [line for line in generated[name].splitlines() if line.startswith("| `")]
    assert len(rows) > 40
    assert [row for row in rows if row.endswith("|  |")] == []


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        (page.name, target.name, anchor)
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {target for target, _ in links_of(PAGES[0])}


def test_the_python_page_runs():
    random, times = np.random.default_rng(0), np.arange(60.0)
    names = {
        "frames": random.normal(size=(100, 4, 64)).astype(np.float32),
        "rois": np.arange(4 * 64).reshape(4, 64) // 128,
        "times": times,
        "curves": 20 * np.exp(-(((times[None] - 25) / 10) ** 2)),
    }
    for code in re.findall(r"```python\n(.*?)```", text_of(ROOT / "docs/reference/python.md"), re.DOTALL):
        exec(code, names)
    assert names["spectra"].shape == (2, 50)
    assert names["fit"].r2[0] > 0.9
    assert names["truth"].mu.shape == names["mask"].shape == (480, 640)
