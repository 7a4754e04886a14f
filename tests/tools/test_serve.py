import re
import shutil
import signal
import socket
import ssl
import sys
import time
from contextlib import closing
from http.client import HTTPSConnection

import pytest
import zmq

from sonograde.adapters.links.client import open_receiver, open_sender
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import Site, site_text
from sonograde.models.errors import InputError
from sonograde.models.folder import PHANTOM_MODELS, read_folder, write_folder
from sonograde.streamer.events import End, Frame, Target, Targets
from sonograde.tools.harness.local_service import LocalService
from sonograde.tools.harness.viewer import Viewer
from sonograde.tools.service import Service
from support import igtl
from support.commands import run, site_file
from support.room import LESION, SCANNER, hold_pixels
from support.service import sonograde, wait_for

pytestmark = pytest.mark.seconds(20)


def site(model=PHANTOM_MODELS / "rf", **others):
    return site_text(Site(**{"scanner": "phantom", "rf": SCANNER.settings(model=model)} | others))


def hold_until(sender, condition, first=0):
    """Returns the number of the next frame."""
    sender.send(Targets(arrival=0, targets=(Target("T", LESION),)))
    for number in range(first, len(hold_pixels())):
        sender.send(Frame(arrival=0, device="RF", time=1 + number / 20, pixels=hold_pixels()[number]))
        time.sleep(0.001 if number < 99 else 0.1)
        if condition():
            return number + 1
    pytest.fail("the condition never came true")


def grade_in(viewer):
    return viewer.latest.get(("grade", "T"), {})


def problems_in(viewer):
    return " ".join(viewer.latest.get(("health", ""), {}).get("problems", []))


needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot signal another process")


@pytest.mark.parametrize(
    ("link", "stop"),
    [
        pytest.param("zmq", lambda process: process.send_signal(signal.SIGTERM), marks=needs_signals),
        pytest.param("igtl", lambda process: process.send_signal(signal.SIGINT), marks=needs_signals),
        ("igtl", lambda process: process.stdin.close()),
    ],
    ids=["SIGTERM", "SIGINT", "end of input"],
)
def test_stopping_blanks_the_outputs_and_closes_the_recording_within_2_s(tmp_path, link, stop):
    shown = {}

    def keep_map(received):
        if received.fields.get("name") == "rf.malignancy":
            shown["known"] = (received.pixels > 0).any()

    with (
        LocalService(tmp_path, site()) as service,
        Viewer(service.results_url(link), keep_map) as viewer,
        open_sender(service.frames_url(link)) as sender,
        socket.create_connection(("127.0.0.1", service.igtl_port)) as stalled,
    ):
        stalled.sendall(igtl.string("Bad", "", crc=1) * 3 + b"\0\1IMAGE")  # and it never reads
        hold_until(sender, lambda: shown.get("known"))
        stop(service.process)
        assert service.process.wait(2) == 0
        wait_for(lambda: grade_in(viewer)["status"] == "no_signal" and not shown["known"])
    (path,) = (tmp_path / "recordings").iterdir()
    recording = Recording(path)
    assert list(recording.entries(End))
    assert not recording.losses
    first, count = (line for line in service.log if "bad_crc" in line)
    assert first.endswith("checksum") and count.endswith("checksum (2 more times)")


@needs_signals
def test_a_reload_takes_a_good_model_and_keeps_the_old_one_over_a_bad(tmp_path):
    model = shutil.copytree(PHANTOM_MODELS / "rf", tmp_path / "model")
    old = read_folder(model)
    with (
        LocalService(tmp_path, site(model)) as service,
        Viewer(service.results_url("zmq")) as viewer,
        open_sender(service.frames_url("zmq")) as sender,
    ):
        number = hold_until(sender, lambda: grade_in(viewer).get("model"))
        (model / next(iter(old.files))).write_bytes(b"damaged")
        service.process.send_signal(signal.SIGHUP)
        number = hold_until(sender, lambda: "Keeping the old models" in "".join(service.log), number)
        assert grade_in(viewer)["model"] == old.identity
        wait_for(lambda: "The reload failed" in problems_in(viewer))
        named = service.site_file.read_text()
        service.site_file.write_text(named.replace("model =", "# model ="))
        service.process.send_signal(signal.SIGHUP)
        number = hold_until(sender, lambda: "Restart to run without one" in "".join(service.log), number)
        service.site_file.write_text(named)
        write_folder(model, old.manifest, {**old.files, "notes.txt": b"retrained"})
        new = read_folder(model)
        service.process.send_signal(signal.SIGHUP)
        hold_until(sender, lambda: grade_in(viewer).get("model") == new.identity, number)
        wait_for(lambda: "reload" not in problems_in(viewer))
        service.site_file.write_text(named.replace('"RF"', '"RF2"'))
        service.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "(`rf.device`): restart needed" in problems_in(viewer))
    (path,) = (tmp_path / "recordings").iterdir()
    run("analyze", path, "--check")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[zmq]", "nothing to serve"),
        ("[rf]\n[zmq]", "`geometry`"),
        ("[dce]\nspacing_mm = 0.2\n[zmq]", "`dynamic_range_db"),
        (site(), "no frame could arrive"),
        (site(scanner="room-2") + "[zmq]", "trained on scanner 'phantom'"),
        (site("nowhere") + "[zmq]", "not a model folder"),
    ],
    ids=range(6),
)
def test_a_wrong_site_is_named(tmp_path, text, words):
    with pytest.raises(InputError, match=re.escape(words)):
        Service(site_file(tmp_path, text))


@pytest.mark.parametrize("link", ['[[igtl]]\nlisten = "%s"', '[zmq]\nresults = "%s"'], ids=["igtl", "zmq"])
def test_a_port_in_use_gives_one_message(tmp_path, link):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        path = site_file(tmp_path, site(recordings=False) + link % address)
        (line,) = sonograde("serve", "--site", path, status=2).stderr.splitlines()
    assert address in line


def test_a_protected_service_grades_for_those_with_its_keys_and_tells_no_one_else(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    service, keys = LocalService(tmp_path, site(recordings=False), console_port=0), tmp_path / "keys"
    text = service.site_file.read_text().replace("[[igtl]]\n", '[[igtl]]\nallow = ["127.0.0.2"]\n')
    for section in run("keys", "--out", keys).stdout.strip().split("\n\n"):
        text = text.replace(section.split()[0], section)
    service.site_file.write_text(text)

    def console_status(token):
        trust = ssl.create_default_context(cafile=keys / "console.crt")
        with closing(
            HTTPSConnection("127.0.0.1", service.console_port, timeout=60, context=trust)
        ) as console:
            console.request("GET", "/healthz", headers={"Authorization": f"Bearer {token}"})
            return console.getresponse().status

    with (
        service,
        Viewer(open_receiver(service.results_url("zmq"), keys=keys).thing) as viewer,
        open_sender(service.frames_url("zmq"), keys=keys) as sender,
        igtl.Peer.connect(service.igtl_port, "127.0.0.2") as allowed,
        igtl.Peer.connect(service.igtl_port, "127.0.0.3") as stranger,
        zmq.Context() as context,
        context.socket(zmq.SUB) as keyless,
    ):
        keyless.linger, keyless.subscribe = 0, b""
        keyless.connect(f"tcp://127.0.0.1:{service.results_port}")
        hold_until(sender, lambda: grade_in(viewer).get("status") == "ok")
        allowed.until_result("grade", lambda grade: grade["status"] == "ok" or "last" in grade)
        assert stranger.read() is None and not keyless.poll(0)
        assert [console_status(token) for token in ((keys / "console.token").read_text().strip(), "x")] == [
            200,
            401,
        ]
        for link in ("igtl", "zmq"):
            wait_for(lambda link=link: "not_allowed" in viewer.account(service.results_url(link))["dropped"])
    assert not list(tmp_path.rglob(".onnxruntime"))  # where its telemetry keeps an identifier and a queue


@pytest.mark.parametrize("command", ["demo", "soak"])
def test_a_speed_must_be_a_number(command):
    assert "not a number" in run(command, "--speed", "nan", status=2).stderr


BLOCKED_DISK = """
import threading
from sonograde.adapters.recording.case_file import CaseFile
from sonograde.tools import logs
from sonograde.tools.cli import main

CaseFile.write = lambda *_: threading.Event().wait()
emit = logs._StderrHandler.emit
logs._StderrHandler.emit = lambda self, entry: (
    emit(self, entry), "Ready." in entry.getMessage() and threading.Event().wait()
)
main()
"""


@needs_signals
def test_a_blocked_recording_and_log_hold_up_neither_grades_nor_stopping(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "sonograde.tools.harness.local_service.SONOGRADE", (sys.executable, "-c", BLOCKED_DISK)
    )
    with (
        LocalService(tmp_path, site()) as service,
        Viewer(service.results_url("zmq")) as viewer,
        open_sender(service.frames_url("zmq")) as sender,
    ):
        hold_until(sender, lambda: grade_in(viewer).get("status") == "ok")
        wait_for(lambda: "falling behind" in str(viewer.latest.get(("health", ""))))
        service.process.terminate()
        assert service.process.wait(2) == 0
