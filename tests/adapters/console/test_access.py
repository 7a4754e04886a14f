import socket
import ssl
import threading
from contextlib import ExitStack
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus

from sonograde.adapters.console import listener
from sonograde.adapters.links import keys
from sonograde.adapters.links.address import parse_address
from sonograde.adapters.site import parse_site
from sonograde.models.errors import InputError
from support.console import HandFed, pull

NEXT_CASE = {"type": "mark", "what": "case"}


@pytest.fixture
def files(tmp_path):
    keys.write_keys(tmp_path / "keys", ["room-2.test", "127.0.0.1"])
    names = {"token": keys.TOKEN, "certificate": keys.CERTIFICATE, "private_key": keys.PRIVATE_KEY}
    return {setting: tmp_path / "keys" / name for setting, name in names.items()}


@pytest.fixture
def protected(files):
    with HandFed(**files) as fed:
        fed.tls = ssl.create_default_context(cafile=files["certificate"])
        fed.token = files["token"].read_text().strip()
        yield fed


@pytest.mark.parametrize("host", ["other.test", "127.0.0.1.other.test:80", "localhost.other.test", "[", ""])
def test_a_foreign_host_header_is_refused(fed, host):
    for path, body in [("", None), ("metrics", None), ("control", NEXT_CASE)]:
        assert fed.request(path, body, Host=host, Origin=f"http://{host}")[0] == 403
    assert fed.events == []


@pytest.mark.parametrize("host", ["localhost:9000", "127.0.0.1", "[::1]:9000", "[::1]"])
def test_a_tunnel_may_use_any_loopback_name_and_port(fed, host):
    assert fed.request("control", NEXT_CASE, Host=host, Origin=f"http://{host}")[0] == 204


@pytest.mark.parametrize("origin", ["http://other.test", "http://127.0.0.1:1", "null"])
def test_a_foreign_origin_is_refused_and_logged_once(fed, origin, caplog):
    fed.reload = lambda: fed.events.append("reloaded")
    assert fed.request("control", NEXT_CASE, Origin=origin)[0] == 403
    assert fed.request("reload", b"", Origin=origin)[0] == 403
    with pytest.raises(InvalidStatus, match="403"), fed.viewer(origin=origin):
        pass
    assert fed.events == []
    assert len(caplog.records) == 1
    assert 'refusals_total{reason="foreign_origin"} 3.0' in fed.request("metrics")[1]


def test_a_page_from_another_origin_can_neither_read_nor_control(fed, tab, tmp_path):
    (tmp_path / "index.html").write_text(f'<a href="{fed.url}">Console</a>')

    def handler(*request):
        return SimpleHTTPRequestHandler(*request, directory=tmp_path)

    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, args=(0.05,), daemon=True).start()
        tab.goto(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    outcome = tab.evaluate(
        """async (url) => {
            const body = '{"type": "mark", "what": "case"}';
            await fetch(url + "control", {method: "POST", mode: "no-cors", body}).catch(() => {});
            await fetch(url + "curve?x=0&y=0&z=0", {mode: "no-cors"}).catch(() => {});
            const socket = new WebSocket(url.replace("http", "ws") + "stream");
            return new Promise((done) => {
                socket.onopen = () => done("open");
                socket.onclose = () => done("refused");
            });
        }""",
        fed.url,
    )
    assert (outcome, fed.events, fed.curve_requests) == ("refused", [], [])
    assert 'refusals_total{reason="foreign_origin"} 3.0' in fed.request("metrics")[1]
    tab.click("a")
    expect(tab.locator("#case")).to_have_text("Case 1")


def test_the_page_may_load_only_its_own_files_and_may_not_be_framed(fed):
    policy = fed.request("")[2]["content-security-policy"]
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy.split("; "))


def test_listening_beyond_loopback_needs_all_three_files(monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("a port was opened"))
    with pytest.raises(InputError, match="sonograde keys"):
        HandFed(listen="0.0.0.0:8080")
    with pytest.raises(InputError, match="go together"):
        parse_site({"console": {"token": "console.token"}}, "site.toml")


@pytest.mark.parametrize("setting", ["token", "certificate", "private_key"])
def test_an_unusable_key_file_is_named(files, setting):
    files[setting].write_text("secret\n")
    with pytest.raises(InputError, match=files[setting].name):
        HandFed(**files)
    files[setting].unlink()
    with pytest.raises(InputError, match=files[setting].name):
        HandFed(**files)


def test_a_protected_console_answers_only_to_its_token(protected):
    for wrong in [{}, {"Authorization": "Bearer é" + protected.token[1:]}, {"Cookie": "__Host-sonograde=é"}]:
        for path in ["", "main.js", "healthz", "metrics", "curve?x=0&y=0&z=0", "sign-in"]:
            assert protected.request(path, **wrong)[0] == 401
        assert protected.request("control", NEXT_CASE, **wrong)[0] == 401
        assert protected.request("reload", b"", **wrong)[0] == 401
    with pytest.raises(InvalidStatus), protected.viewer():
        pass
    assert protected.events == []

    right = {"Authorization": f"Bearer {protected.token}"}
    assert protected.request("control", NEXT_CASE, **right)[0] == 204
    assert protected.request("healthz", Host="room-2.test:8443", **right)[0] == 200
    assert protected.request("healthz", Host="room-3.test:8443", **right)[0] == 403
    with protected.viewer(additional_headers=right) as viewer:
        assert pull(viewer)


def test_a_browser_signs_in_with_the_token(protected, tab):
    tab.goto(protected.url)
    tab.fill("#token", "a guess")
    tab.keyboard.press("Enter")
    expect(tab.locator("#refusal")).to_have_text("That is not the token.")
    tab.fill("#token", protected.token)
    tab.keyboard.press("Enter")
    expect(tab.locator("#case")).to_have_text("Case 1")
    assert (tab.url, tab.evaluate("document.cookie")) == (protected.url, "")
    tab.click("#sign-out")
    expect(tab.locator("#token")).to_be_visible()


def test_an_open_page_asks_for_the_token_once_it_has_been_replaced(protected, files, tab):
    tab.goto(protected.url)
    tab.fill("#token", protected.token)
    tab.keyboard.press("Enter")
    expect(tab.locator("#case")).to_have_text("Case 1")
    protected.console.close()
    files["token"].write_text("another-token-" * 3)
    with HandFed(listen=str(parse_address(protected.url)), **files):
        expect(tab.locator("#token")).to_be_visible()


def test_peers_that_never_begin_tls_cannot_use_up_the_handles(protected, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 3)
    with ExitStack() as stack:
        for _ in range(4):
            last = stack.enter_context(socket.create_connection(parse_address(protected.url), 30))
        assert last.recv(1) == b""
