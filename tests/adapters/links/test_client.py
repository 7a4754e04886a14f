from dataclasses import replace

import numpy as np
import pytest

from sonograde.adapters.links.client import open_receiver, open_sender
from sonograde.models.errors import InputError
from sonograde.streamer.events import Frame, LinkChange, Mark, Pose, Target, TargetEdit, Targets, Tick
from sonograde.tools.harness.local_service import free_ports
from support.links import grade, igtl_rig, picture, scene, zmq_rig
from support.service import wait_for

MATRIX = np.array([[0, -1, 0, 5], [1, 0, 0, 6], [0, 0, 1, 7], [0, 0, 0, 1.0]])
both_links = pytest.mark.parametrize("open_rig", [igtl_rig, zmq_rig])


def through(open_rig, *events):
    with open_rig() as rig:
        with open_sender(rig.frames_url) as sender:
            for event in (*events, Tick(arrival=0), Mark(arrival=0, what="case", label="end")):
                sender.send(event)
        wait_for(lambda: any(mark.label == "end" for mark in rig.of(Mark)))
    return [event for event in rig.events if not isinstance(event, LinkChange)][:-1]


@both_links
def test_targets_edits_and_marks_come_out_as_they_went_in(open_rig):
    events = [
        Targets(arrival=0, targets=(Target("Läsion", (1, 2, 3), "high"), Target("T2", (4, 5, 6)))),
        Targets(arrival=0, targets=(Target("long " * 20, (1, 2, 3)),)),
        Targets(arrival=0, targets=(Target("T1 MRI low", (1, 2, 3)),)),
        Targets(arrival=0, targets=(Target("T1", (1, 2, 3), None, 15),)),
        Targets(arrival=0, targets=()),
        TargetEdit(arrival=0, name="T2", position_mm=(1, 1, 1), mri="low"),
        Mark(arrival=0, what="core", target="T2", time=4.5),
    ]
    assert [replace(event, arrival=0) for event in through(open_rig, *events)] == events


@both_links
def test_frames_and_poses_keep_what_they_state(open_rig):
    pixels = np.arange(48, dtype=np.int16).reshape(4, 12)[:, ::2]
    name, time = "TransducerToPatientReference", 1.8e9 + 0.1
    pose, frame = through(
        open_rig,
        Pose(arrival=0, device=name, time=time, matrix=MATRIX, valid=False),
        Frame(
            arrival=0,
            device="RF",
            time=time,
            pixels=pixels,
            samples="iq_rows",
            orientation="NM",
            matrix=MATRIX,
        ),
    )
    assert (pose.device, pose.valid, pose.time, frame.time) == (name, False, time, time)
    assert (frame.samples, frame.orientation) == ("iq_rows", "NM")
    assert (frame.pixels == pixels).all() and (frame.matrix == MATRIX).all() and (pose.matrix == MATRIX).all()


@both_links
def test_rf_keeps_a_pictures_letters_so_that_the_service_can_refuse_it(open_rig):
    sent = Frame(arrival=0, device="RF", time=1, pixels=np.zeros((4, 6), np.int16), picture_orientation="MF")
    (frame,) = through(open_rig, sent)
    assert (frame.orientation, frame.picture_orientation) == (None, "MF")


@both_links
def test_leaving_straight_after_a_burst_loses_no_frame(open_rig):
    pixels = np.zeros((512, 1024), np.uint8)
    frames = [Frame(arrival=0, device="RF", time=time, pixels=pixels) for time in range(1, 61)]
    assert [frame.time for frame in through(open_rig, *frames)] == list(range(1, 61))


@both_links
def test_a_receiver_gives_results_and_pixels(open_rig):
    with open_rig() as rig:
        rig.publish(scene("T1"), grade(), picture(index_to_world=MATRIX))
        with open_receiver(rig.results_url) as receiver:
            seen = {}
            for result in receiver.results(60):
                seen[result.fields.get("name") or result.fields["type"]] = result
                if "rf.bmode" in seen and "grade" in seen:
                    break
    assert seen["grade"].fields["grade"] == "GS>=4+3" and (seen["rf.bmode"].pixels == 7).all()
    assert seen["rf.bmode"].fields["index_to_world"] == MATRIX.ravel().tolist()


@pytest.mark.parametrize(
    "url", ["127.0.0.1:1", "http://127.0.0.1:1", "igtl://127.0.0.1", "zmq://127.0.0.1:x"]
)
def test_a_wrong_url_is_explained(url):
    with pytest.raises(InputError, match="igtl://HOST:PORT or zmq://HOST:PORT"):
        open_sender(url)


@pytest.mark.parametrize("scheme", ["igtl", "zmq"])
def test_a_port_that_nobody_holds_is_named(monkeypatch, scheme):
    monkeypatch.setattr(
        f"sonograde.adapters.links.{'zeromq' if scheme == 'zmq' else scheme}.client.CLIENT_TIMEOUT_S", 0.1
    )
    url = f"{scheme}://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(InputError, match=f"Nothing answers at {url}"):
        open_sender(url)


def test_the_simulated_plus_server_listens_only_on_loopback(monkeypatch):
    monkeypatch.setattr("sonograde.adapters.links.igtl.plus_server.listen", pytest.fail)
    with pytest.raises(InputError, match="tunnel"):
        open_sender("igtl://0.0.0.0:18944", listen=True)
