import pytest

from support.browser import chromium
from support.console import HandFed


@pytest.fixture
def fed():
    with HandFed() as fed:
        yield fed


@pytest.fixture(scope="module")
def _shared_tab():
    """Opening one costs more than most tests do."""
    with chromium() as browser:
        yield browser.new_page(ignore_https_errors=True)


@pytest.fixture
def tab(_shared_tab):
    """A script error, an alert or a breach of the content security policy fails the test."""
    tab, faults = _shared_tab, []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda alert: faults.append(alert.message) or alert.dismiss(),
        "console": lambda line: "Content Security Policy" in line.text and faults.append(line.text),
    }
    tab.set_viewport_size({"width": 1280, "height": 720})
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


@pytest.fixture
def page(tab, fed):
    tab.goto(fed.url)
    tab.wait_for_selector("body:not(.lost)")
    return tab
