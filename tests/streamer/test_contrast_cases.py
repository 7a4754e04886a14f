"""A bolus within its case: time-outs, wild timestamps, frame sizes and restarts."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from sonograde.streamer.events import End, Frame, Mark, Resume, TargetEdit
from sonograde.streamer.results import as_fields
from sonograde.streamer.settings import Settings
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from support.room import LESION, Room

SCANNER = DceScanner(96, 64, 5)
SITE = Settings(dce=SCANNER.settings(shape=None))


@cache
def frames():
    return list(Bolus(DcePatient(1), SCANNER).events(135, start=100))


def after(events):
    room = Room(SITE)
    room.target()
    for event in events:
        room.push(event)
    room.now = events[-1].arrival
    room.draw()
    return room


def reading(room, name="T"):
    return room.state.get("perfusion", name)


@cache
def undisturbed():
    whole = reading(after(frames()))
    assert whole.final and whole.parameters
    return whole


def stream_noise(room, minutes):
    """The frames from before the contrast, over and over, at one a second."""
    for count in range(60 * minutes):
        room.now += 1
        room.send(Frame, device="Contrast", time=room.now, pixels=frames()[count % 20].pixels)


def test_noise_keeps_no_case_open():
    room = after(frames())
    stream_noise(room, 11)
    assert room.engine.shows_no_tissue("dce")
    assert (room.engine.case, reading(room).parameters) == (2, None)
    room.send(TargetEdit, name="next patient", position_mm=LESION)
    assert (reading(room, "next patient").parameters, reading(room)) == (None, None)
    assert room.map("dce.mu").blank


def test_a_finished_bolus_is_read_for_new_targets_for_ten_minutes():
    room = after(frames())
    for name, is_read in (("soon", True), ("late", False)):
        room.wait(330)
        room.send(Mark, what="core", target="T")
        room.send(TargetEdit, name=name, position_mm=LESION)
        assert bool(reading(room, name).parameters) == is_read
    assert (room.engine.case, reading(room).parameters) == (1, undisturbed().parameters)


@cache
def without_frame(at):
    return reading(after(frames()[:at] + frames()[at + 1 :]))


@pytest.mark.parametrize("time", [10_000, 160, 3])
def test_one_wild_timestamp_costs_only_its_frame(time):
    at = 30 * 5
    room = after([*frames()[:at], replace(frames()[at], time=time), *frames()[at + 1 :]])
    assert reading(room).parameters == without_frame(at).parameters
    assert reading(room).parameters["mu"] == pytest.approx(undisturbed().parameters["mu"], rel=0.05)
    assert room.send(End)[-1].devices["Contrast"].dropped["bad_time"] == 1


@pytest.mark.parametrize("shape", [(768, 1024, 3), (48, 40, 3)])
def test_a_stray_first_frame_of_another_size_changes_nothing(shape):
    """It comes one refresh early, so that the bolus is analysed at the same moments as without it."""
    pixels = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    room = after([Frame(arrival=99.5, device="Contrast", time=99.5, pixels=pixels), *frames()])
    assert reading(room).parameters == undisturbed().parameters


def test_a_finished_bolus_survives_a_restart_and_the_next_one_is_the_second():
    old = after(frames())
    new = Room(SITE)
    new.send(Resume, snapshot=old.engine.snapshot(), last_arrival=old.now, down_s=20)
    assert as_fields(reading(new)) == as_fields(replace(undisturbed(), curve=None))
    assert "resumed case 1" in new.health().notices[0]
    for frame in frames():
        new.push(frame)
    (found,) = new.state.get("findings").targets
    assert [(each.bolus.number, each.final) for each in found.perfusions] == [(1, True), (2, True)]
