import pytest

from support.console import HandFed


@pytest.fixture
def fed():
    with HandFed() as fed:
        yield fed


@pytest.fixture(scope="session")
def _window(browser):
    """Opening one costs more than most tests do."""
    return browser.new_page(ignore_https_errors=True)


@pytest.fixture(scope="module")
def _shared_tab(_window):
    yield _window
    _window.goto("about:blank")  # or the last page would go on calling a port that another test may take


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
