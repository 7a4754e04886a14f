from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonograde.models.errors import InputError
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Drop, End, Frame, LinkChange, Mark, ModelChange
from sonograde.streamer.limits import MAX_DEVICES
from sonograde.streamer.results import Grade
from sonograde.streamer.rf.stream import RfStream
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from support.room import TRACKED, Room, hold_pixels, models, settings


@pytest.fixture
def room():
    room = Room()
    room.target()
    return room


def test_frames_without_timestamps_are_timed_by_their_arrival(room):
    assert room.scan(100, time=0.0).status == "ok"
    assert room.grade.time == pytest.approx(99 / 20)


def test_a_clock_that_steps_back_restarts_the_hold(room):
    room.scan(100)
    room.scanner_ahead_s -= 500
    assert room.scan(99).status != "ok"
    assert room.scan(1).status == "ok"
    assert room.grade.time == pytest.approx(room.now + 500)


def test_frames_that_repeat_a_timestamp_are_no_signal(room):
    time = room.scan(100).time
    assert room.scan(25, time=time).status == "no_signal"
    assert room.health().devices["RF"].dropped == {"repeated": 25}


def test_frames_lost_on_the_way_are_counted_once(room):
    room.scan(1, index=7)
    room.send(Drop, device="RF", reason="bad_crc")
    room.scan(1, index=11)
    account = room.health().devices["RF"]
    assert (account.received, account.used, account.dropped) == (5, 2, {"bad_crc": 1, "lost": 2})


def test_a_silent_device_is_reported_with_the_names_that_did_arrive(room):
    room.scan(3, device="Image_Reference")
    (problem,) = room.health().problems
    assert "'RF'" in problem
    assert "'Image_Reference'" in problem


def test_a_frozen_scanner_is_no_failure_and_a_dead_link_is(room):
    room.send(LinkChange, link="plus", state="frozen")
    assert room.health().problems == ()
    room.send(LinkChange, link="plus", state="down")
    assert "The link plus is down." in room.health().problems


def test_a_flood_of_names_is_counted_in_bounded_space(room):
    for number in range(500):
        room.scan(1, device=f"device {number}")
    room.scan(1)
    devices = room.health().devices
    assert (len(devices), devices["RF"].used) == (MAX_DEVICES + 2, 1)
    assert sum(each.received for each in devices.values()) == 501


@pytest.mark.parametrize("scanner", ["room-2", None])
def test_a_model_serves_only_its_own_scanner(scanner):
    with pytest.raises(InputError, match="trained on scanner 'phantom'"):
        Engine(settings().model_copy(update={"scanner": scanner}), models())


def test_a_new_model_takes_over_without_losing_the_hold(room):
    old = room.scan(100).model
    folder = models()["rf"]
    checksums = folder.manifest.checksums | {"notes.txt": "0"}
    new = replace(folder, manifest=folder.manifest.model_copy(update={"checksums": checksums}))
    room.send(ModelChange, stream="rf", folder=new)
    assert (room.scan(1).status, room.grade.model) == ("ok", new.identity)
    assert old != new.identity


@pytest.mark.parametrize("method", ["take", "readings"])
def test_an_exception_in_one_pipeline_shows_and_leaves_the_other_running(monkeypatch, method):
    scanner = DceScanner()
    room = Room(settings(dce=scanner.settings()), contain_faults=True)
    room.target()
    contrast = Bolus(DcePatient(1), scanner).frames(60)

    def contrast_frame():
        time, pixels = next(contrast)
        room.send(Frame, device="Contrast", time=1 + time, pixels=pixels)

    room.scan(100)
    room.draw()
    with monkeypatch.context() as patch:
        patch.setattr(RfStream, method, lambda *_: 1 / 0)
        assert room.scan(5, before=contrast_frame).status == "bad_signal"
    health = room.health()
    assert room.map().blank
    assert "The rf pipeline failed: division by zero" in health.problems
    assert health.devices["Contrast"].used == 5
    assert room.scan(100).status == "ok"


DISTURBANCES = {
    "case": lambda room: (room.send(Mark, what="case"), room.target()),
    "silence": lambda room: room.wait(1.5),
    "idle": lambda room: room.wait(601),
    "step back": lambda room: setattr(room, "scanner_ahead_s", room.scanner_ahead_s - 3.01),
    "zoom": lambda room: room.scan(1, pixels=hold_pixels()[0][:8], before=lambda: room.pose(np.eye(4))),
}
HARMLESS = {
    "stranger": lambda room: room.send(Frame, device="Other", time=1, pixels=hold_pixels()[0]),
    "no time": lambda room: room.send(Frame, device="RF", time=np.nan, pixels=hold_pixels()[0]),
    "bolus": lambda room: room.send(Mark, what="bolus"),
    "core": lambda room: room.send(Mark, what="core", target="T"),
    "draw": Room.draw,
}


@given(
    st.lists(st.sampled_from([*DISTURBANCES, *HARMLESS]) | st.sampled_from([1, 2, 45, 60, 99]), max_size=12)
)
def test_for_any_events_the_counts_add_up_and_only_a_whole_window_is_ok(steps):
    room = Room(settings(**TRACKED))
    room.target()
    unbroken, untimed = 0, 0
    for step in [1, *steps]:
        room.results.clear()
        if step in DISTURBANCES:
            DISTURBANCES[step](room)
            unbroken = 0
        elif step in HARMLESS:
            HARMLESS[step](room)
            untimed += step == "no time"
        else:
            for count in range(unbroken + 1, unbroken + step + 1):
                grade = room.scan(1, before=lambda: room.pose(np.eye(4)))
                assert grade.status != "ok" or count >= 100
            unbroken += step
        assert all(
            each.grade is None for each in room.results if isinstance(each, Grade) and each.status != "ok"
        )
    devices = room.send(End)[-1].devices
    assert devices["RF"].received == room.sent + untimed
    assert all(each.received == each.used + sum(each.dropped.values()) for each in devices.values())
