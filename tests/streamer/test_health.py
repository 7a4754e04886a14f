import numpy as np
import pytest

from sonograde.streamer.events import Drop
from sonograde.tools.simulator.dce_scanner import DceScanner
from support.room import TRACKED, Room, hold_pixels, settings


def problems_while_scanning(room, **fields):
    room.scan(45, **fields)
    return room.state.get("health").problems


@pytest.fixture
def room():
    """With both streams, of which only the RF is sent."""
    room = Room(settings(dce=DceScanner().settings()))
    room.target()
    assert problems_while_scanning(room) == ()
    return room


def test_frames_of_the_wrong_size_are_one_problem(room):
    (problem,) = problems_while_scanning(room, pixels=hold_pixels()[0][:8])
    assert "RF stream gives no results. Frames are 8 ×" in problem


@pytest.mark.parametrize(
    ("site", "words"), [(TRACKED, "No pose has come from Probe"), ({"registration": "MR"}, "MR has not come")]
)
def test_a_transform_that_never_comes_is_a_problem(site, words):
    room = Room(settings(**site))
    room.target()
    (problem,) = problems_while_scanning(room)
    assert words in problem


def test_a_wrong_name_is_a_problem_while_the_other_stream_flows(room):
    room.scan(1, device="CEUS")
    assert problems_while_scanning(room) == (
        "No frames are coming from 'Contrast'. These names did arrive: 'CEUS'.",
    )


def test_transforms_and_pictures_that_the_site_does_not_use_are_no_problem():
    room = Room()
    room.scan(1, device="BMode")
    assert problems_while_scanning(room, before=lambda: room.pose(np.eye(4), "Stylus")) == ()


def test_streams_that_stop_are_not_told_of_each_others_names(room):
    room.scan(1, device="Contrast", pixels=np.zeros((480, 640), np.uint8))
    room.wait(2)
    health = room.health()
    (problem,) = health.problems
    assert problem.startswith("Frames have stopped")
    assert {stream.reason for stream in health.streams.values()} == {problem}


def test_a_stream_that_goes_on_under_another_name_is_told_so(room):
    problem = problems_while_scanning(room, device="RF_2")[0]
    assert problem.startswith("Frames have stopped") and "'RF_2'" in problem


def test_a_drop_is_a_problem_for_a_few_seconds(room):
    room.send(Drop, device="RF", reason="bad_crc")
    assert problems_while_scanning(room) == ("Messages from 'RF' are being dropped as bad crc.",)
    room.scan(100)
    assert problems_while_scanning(room) == ()
