import subprocess
import time

import numpy as np
import pytest

from sonograde.adapters.links import replay
from sonograde.streamer.events import Drop, Frame, Mark, Pose, TargetEdit, Tick
from sonograde.tools.harness.local_service import SONOGRADE, free_ports
from support.commands import run
from support.igtl import Peer
from support.links import igtl_rig, zmq_rig
from support.service import sonograde, wait_for

FRAMES = np.random.default_rng(0).integers(-999, 999, (40, 128, 1024), np.int16)
TIMES = 5 + np.arange(40) / 16


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("replay") / "clip.npz"
    np.savez(path, frames=FRAMES, times=TIMES)
    return path


@pytest.mark.parametrize("open_rig", [igtl_rig, zmq_rig])
def test_every_frame_arrives_with_its_own_time_after_the_targets(clip, open_rig):
    with open_rig() as rig:
        sonograde("replay", clip, "--to", rig.frames_url, "--speed", "1000", "--target", "left=-4.5,20")
        frames = rig.wait(Frame, 40)
    assert [frame.time for frame in frames] == TIMES.tolist() and not rig.of(Drop)
    assert np.array_equal([frame.pixels for frame in frames], FRAMES) and frames[0].device == "RF"
    (edit,) = rig.of(TargetEdit)
    assert (edit.name, edit.position_mm) == ("left", (-4.5, 20, 0)) and edit.arrival <= frames[0].arrival


def plus_server(path, port):
    url = f"igtl://127.0.0.1:{port}"
    command = [*SONOGRADE, "replay", path, "--to", url, "--listen", "--speed", "1000", "--as", "dce"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def test_listening_it_stands_in_for_plus_and_gives_a_greeter_the_metadata(data):
    (port,) = free_ports(1)
    with (
        igtl_rig(port) as rig,
        plus_server(data / "plus/NwirePhantomFreehandCropped.igs.mha", port) as player,
    ):
        assert player.wait(120) == 0
        assert len(rig.wait(Frame, 20)) == 20
    assert [pose.time for pose in rig.of(Pose) if not pose.valid] == [frame.time for frame in rig.of(Frame)]
    assert len(rig.of(Pose)) == 80


def test_listening_it_speaks_version_1_to_a_client_that_says_nothing(data):
    (port,) = free_ports(1)
    with plus_server(data / "plus/NwirePhantomFreehandCropped.igs.mha", port) as player:
        wait_for(lambda: "Waiting for a client" in player.stderr.readline())
        with Peer.connect(port) as client:
            messages = client.read_to_end()
    assert {message.header_version for message in messages} == {1}
    kinds = [message.message_type for message in messages]
    assert (kinds.count("IMAGE"), kinds.count("TRANSFORM")) == (20, 60)


def test_events_are_due_by_one_clock_from_the_first_frame(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.append(now.pop() + seconds))
    frames = [Frame(arrival=at, device="RF", time=at, pixels=FRAMES[0]) for at in (500, 501, 502, 508)]
    sent = []
    for event in replay.paced([Mark(arrival=1, what="case"), *frames, Tick(arrival=900)], speed=2):
        sent.append(now[0])
        now[0] += 1 if event is frames[1] else 0  # a slow send
    assert sent == [100, 100, 100.5, 101.5, 104]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--to", "igtl://127.0.0.1:1", "--speed", "0"], "--speed must be"),
        (["--to", "zmq://127.0.0.1:1", "--listen"], "Only an igtl:// address can listen"),
    ],
)
def test_wrong_options_are_explained(clip, options, words):
    assert words in run("replay", clip, *options, status=2).stderr


def test_a_recording_begins_a_case_and_a_tracker_on_another_clock_is_paired_by_arrival():
    frame = Frame(arrival=50, device="RF", time=1000, pixels=FRAMES[0], link="scanner")
    poses = [
        Pose(arrival=50, device="Probe", time=at, matrix=np.eye(4), link="tracker") for at in (995, 1000.1)
    ]
    mark, *rest = replay.as_new_case([frame, *poses])
    assert (mark.what, [event.time for event in rest]) == ("case", [1000, 0, 1000.1])
