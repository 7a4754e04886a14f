import json
import socket
from contextlib import ExitStack

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed

from sonograde.adapters.console import feed
from sonograde.streamer.limits import MAX_CLIENTS
from sonograde.streamer.results import Grade
from support.console import graded, placed, pull, scene
from support.service import wait_for


def picture(level, side=3):
    return placed("rf.bmode", np.full((side, side), level, np.uint8))


def of_type(kind, results):
    return [result for result in results if result["type"] == kind]


def test_a_new_viewer_gets_the_scene_first_and_only_the_maps_that_it_asks_for(fed):
    malignancy = np.array([[0.25, np.nan]], np.float32)
    fed.publish(picture(7), placed("rf.malignancy", malignancy), placed("dce.mu", malignancy))
    fed.publish(scene(A=(1, 2, 0)), graded("A"))
    with fed.viewer() as viewer:
        results = pull(viewer, maps=["rf.bmode", "rf.malignancy"])
    assert results[0]["targets"][0]["position_mm"] == [1, 2, 0]
    assert of_type("grade", results)[0]["grade"] == "GS>=4+3"
    bmode, overlay = of_type("map", results)
    np.testing.assert_array_equal(bmode["pixels"], picture(7).pixels)
    np.testing.assert_array_equal(overlay["pixels"], malignancy)


def test_a_slow_viewer_gets_the_newest_picture_and_no_backlog(fed):
    with fed.viewer() as viewer:
        pull(viewer, maps=["rf.bmode"])
        for level in range(100):
            fed.publish(picture(level))
        (newest,) = of_type("map", pull(viewer, maps=["rf.bmode"]))
        assert newest["pixels"][0, 0] == 99
        assert [result["type"] for result in pull(viewer, maps=["rf.bmode"])] == ["health"]


def test_a_map_that_was_given_up_is_sent_again_when_asked_for(fed):
    fed.publish(picture(1))
    with fed.viewer() as viewer:
        counts = [len(of_type("map", pull(viewer, maps=maps))) for maps in (["rf.bmode"], [], ["rf.bmode"])]
    assert counts == [1, 0, 1]


def test_only_the_chosen_target_comes_with_its_spectrum(fed):
    waiting = Grade(target="B", time=12, status="moving", last=graded("B", "benign"))
    fed.publish(scene(A=(0, 0, 0), B=(0, 9, 0)), graded("A"), waiting)
    with fed.viewer() as viewer:
        first = pull(viewer)
        (again,) = of_type("grade", pull(viewer, spectrum="A"))
    assert "spectrum" not in json.dumps(first)
    assert of_type("grade", first)[1]["last"]["grade"] == "benign"
    assert len(again["spectrum"]) == 50


def test_a_viewer_that_never_reads_holds_up_neither_others_nor_closing(fed):
    with fed.viewer(max_queue=1, close_timeout=0) as deaf, fed.viewer() as healthy:
        for level in range(30):
            deaf.send('{"maps": ["rf.bmode"]}')
            fed.publish(picture(level, side=2000))
            (newest,) = of_type("map", pull(healthy, maps=["rf.bmode"]))
            assert newest["pixels"][0, 0] == level
        fed.console.close()
        with pytest.raises(ConnectionClosed):
            pull(healthy)


def test_a_stalled_service_shows_nothing_takes_no_control_and_recovers(fed):
    fed.stalled = True
    wait_for(lambda: fed.request("healthz")[0] == 503)
    assert fed.request("control", {"type": "mark", "what": "bolus"})[0] == 503
    assert "sonograde_running 0.0" in fed.request("metrics")[1]
    with fed.viewer() as viewer:
        with pytest.raises(TimeoutError):
            pull(viewer, timeout_s=0.2)
        fed.stalled = False
        assert b"scene" in viewer.recv(30)
    assert fed.request("healthz")[0] == 200
    assert fed.events == []


@pytest.mark.parametrize(
    ("message", "code"),
    [("maps", 1008), (b"{}", 1008), ('{"maps": 3}', 1008), (" " * 10_000, 1009)],
    ids=["text", "binary", "wrong field", "too large"],
)
def test_a_message_that_is_no_pull_ends_only_that_viewer(fed, message, code):
    with fed.viewer() as faulty, fed.viewer() as healthy:
        faulty.send(message)
        with pytest.raises(ConnectionClosed) as closed:
            faulty.recv(30)
        assert closed.value.rcvd.code == code
        assert pull(healthy)


def test_one_viewer_too_many_is_told_so_and_gets_in_when_another_leaves(fed):
    with ExitStack() as stack:
        viewers = [stack.enter_context(fed.viewer()) for _ in range(MAX_CLIENTS)]
        with fed.viewer() as extra, pytest.raises(ConnectionClosed, match=f"{MAX_CLIENTS} viewers"):
            extra.recv(30)
        assert all(pull(viewer) for viewer in viewers)
        viewers[0].close()
        wait_for(lambda: f"sonograde_console_viewers {MAX_CLIENTS - 1}.0" in fed.request("metrics")[1])
        assert pull(stack.enter_context(fed.viewer()))


def test_viewers_that_die_at_any_moment_leave_nothing_behind(fed, caplog):
    fed.publish(picture(1, side=1000))
    for number in range(20):
        with fed.viewer() as viewer:
            for turn in range(number):
                viewer.send(json.dumps({"maps": ["rf.bmode"][: turn % 2]}))
            viewer.socket.shutdown(socket.SHUT_RDWR)
    wait_for(lambda: "sonograde_console_viewers 0.0" in fed.request("metrics")[1])
    assert not [record for record in caplog.records if record.name != "websockets.client"]


def test_publishing_after_closing_is_harmless(fed):
    with fed.viewer() as viewer:
        pull(viewer)
        viewer.send("{}")
        fed.console.close()
        fed.publish(picture(1))
        with pytest.raises(ConnectionClosed):
            list(iter(lambda: viewer.recv(30), None))


def test_while_pictures_flow_a_grade_waits_for_its_picture(fed, monkeypatch):
    monkeypatch.setattr(feed, "_NEXT_MAP_S", 60)
    fed.publish(scene(A=(0, 0, 0)), picture(1))
    with fed.viewer() as viewer, fed.viewer() as mapless:
        pull(viewer, maps=["rf.bmode"])
        pull(mapless)
        fed.publish(graded("A"))
        assert of_type("grade", pull(mapless))
        with pytest.raises(TimeoutError):
            pull(viewer, timeout_s=0.05, maps=["rf.bmode"])
        fed.publish(picture(2))
        assert {"grade", "map"} <= {result["type"] for result in pull(viewer, maps=["rf.bmode"])}
