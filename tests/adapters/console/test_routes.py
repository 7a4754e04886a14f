import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from sonograde.adapters.console import controls, listener
from sonograde.adapters.links.address import parse_address
from sonograde.models.errors import InputError
from sonograde.streamer.events import Mark, Target, TargetEdit
from sonograde.streamer.results import Curve, DeviceHealth, LinkHealth, RecordingHealth
from support.console import HandFed, health, pull, scene


def test_controls_become_ordinary_events(fed):
    fed.publish(scene(A=(0, 9, 0)))
    assert fed.request("control", {"type": "target_edit", "name": "B", "position_mm": [1, 2, 3]})[0] == 204
    assert fed.request("control", {"type": "mark", "what": "core", "target": "A"})[0] == 204
    edit, mark = fed.events
    assert edit == TargetEdit(arrival=edit.arrival, name="B", position_mm=(1, 2, 3))
    assert mark == Mark(arrival=mark.arrival, what="core", target="A")


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"case", 400, "JSON"),
        (b"\xff", 400, "JSON"),
        (b"[" * 8000, 400, "JSON"),
        (b"[]", 400, "JSON"),
        ({"type": "mark", "what": "lunch"}, 400, "what"),
        (b" " * 9000, 413, "at most"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_control_is_refused_with_its_cause(fed, body, status, cause):
    answer = fed.request("control", body)
    assert answer[0] == status
    assert cause in answer[1]
    assert fed.events == []


def test_the_engines_refusal_is_the_answer(fed):
    fed.refusal = "no target is named 'gone'"
    answer = fed.request("control", {"type": "mark", "what": "core", "target": "gone"})
    assert answer[:2] == (400, "It was refused: no target is named 'gone'.")


def test_a_control_that_is_late_or_that_the_engine_does_not_reach_is_never_carried_out(fed, monkeypatch):
    mark, long_ago = {"type": "mark", "what": "bolus"}, time.perf_counter() - controls.TRANSIT_S - 1
    assert [fed.request(f"control?given_at={when}", mark)[0] for when in (long_ago, "nan")] == [409, 400]
    monkeypatch.setattr(controls, "LIFETIME_S", 0.05)
    fed.busy = True
    assert fed.request("control", mark)[0] == 503
    assert fed.events == [] and [answer.cancelled() for answer in fed.answers] == [True]


def test_a_list_that_cannot_be_read_is_refused_and_the_engine_hears_what_it_moved(fed):
    listed = [{"name": "A", "position_mm": [8, 9, 0]}, {"name": "B"}]
    status, answer = fed.request("control", {"type": "targets", "targets": listed})[:2]
    assert (status, "position_mm" in answer) == (400, True)
    (event,) = fed.events
    assert event.targets[0] == Target("A", (8, 9, 0))


def test_a_curve_is_looked_up_at_a_world_position(fed):
    assert fed.request("curve?x=1&y=2&z=3")[1] == "null"
    fed.curve = Curve(times_s=np.array([0.0, 1.0]), measured_db=np.array([np.nan, 3.0]), fit_end_s=1.0)
    curve = json.loads(fed.request("curve?x=1&y=2.5&z=-3")[1])
    assert curve == {"times_s": [0, 1], "measured_db": [None, 3], "fit_end_s": 1}
    assert [fed.request(f"curve?{query}")[0] for query in ("x=1&y=2", "x=nan&y=0&z=0")] == [400, 400]
    assert fed.curve_requests == [(1, 2, 3), (1, 2.5, -3)]


def test_a_reload_blocks_nothing_else_and_reports_its_outcome(fed):
    begun, release = threading.Event(), threading.Event()

    def slow_reload():
        begun.set()
        release.wait(60)
        raise InputError("The checksum is wrong.")

    assert fed.request("reload", b"")[:2] == (200, "Reloaded.")
    fed.reload = slow_reload
    with ThreadPoolExecutor() as pool, fed.viewer() as viewer:
        first = pool.submit(fed.request, "reload", b"")
        assert begun.wait(30)
        assert pull(viewer)
        assert fed.request("reload", b"")[0] == 409
        release.set()
        assert first.result()[:2] == (400, "The checksum is wrong.")


def test_looking_at_the_reload_address_reloads_nothing(fed):
    fed.reload = lambda: fed.events.append("reloaded")
    assert fed.request("reload")[0] in (404, 405)
    assert fed.events == []


def test_healthz_names_problems_without_failing(fed):
    assert json.loads(fed.request("healthz")[1]) == {"status": "ok", "problems": []}
    fed.publish(health(problems=("The disk is full.",)))
    status, text, _ = fed.request("healthz")
    assert (status, json.loads(text)) == (200, {"status": "degraded", "problems": ["The disk is full."]})


def test_prometheus_reads_the_metrics_whatever_a_device_is_called(fed):
    name = 'RF"} 9\nfake{'
    report = health(
        devices={name: DeviceHealth(received=10, used=7, dropped={"bad_crc": 3}, rate_hz=20)},
        links={"plus": LinkHealth(state="frozen", peers=1)},
        latency={"grade_median_ms": 2.5},
        recording=RecordingHealth(state="shedding", free_bytes=5, shed=4),
    )
    fed.publish(report)
    families = text_string_to_metric_families(fed.request("metrics")[1])
    samples = {
        (sample.name.removeprefix("sonograde_"), *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }
    assert samples["received_total", name] == 10
    assert samples["dropped_total", name, "bad_crc"] == 3
    assert samples["link_state", "frozen", "plus"] == 1
    assert samples["latency_seconds", "grade", "median"] == 0.0025
    assert samples["recording_shed_total",] == 4


@pytest.mark.parametrize("path", ["server.py", "../server.py", "%2e%2e/server.py", "page/main.js"])
def test_only_the_pages_own_files_are_served(fed, path):
    assert fed.request(path)[0] == 404


def test_a_port_in_use_is_named_and_a_closed_console_frees_it(fed):
    address = str(parse_address(fed.url))
    with pytest.raises(InputError, match=address):
        HandFed(listen=address)
    fed.request("healthz")
    fed.console.close()
    with HandFed(listen=address) as again:
        assert again.request("healthz")[0] == 200


def is_hung_up(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionResetError:
        return True


@pytest.mark.parametrize(
    "half", [b"", b"GET / HT", b"POST /control HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"]
)
def test_half_a_request_is_given_up_and_a_viewer_is_not(fed, monkeypatch, caplog, half):
    monkeypatch.setattr(listener, "REQUEST_DEADLINE_S", 0.5)
    with fed.viewer() as viewer, socket.create_connection(parse_address(fed.url), 30) as stalled:
        stalled.sendall(half)
        assert is_hung_up(stalled)
        assert pull(viewer)
    assert not caplog.records


def test_connections_beyond_the_limit_are_dropped_and_a_viewer_goes_on(fed, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 4)
    monkeypatch.setattr(listener, "REQUEST_DEADLINE_S", 600)
    with fed.viewer() as viewer, ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(parse_address(fed.url), 30)) for _ in range(4)]
        assert is_hung_up(idle[-1])
        assert pull(viewer)
