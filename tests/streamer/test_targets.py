"""Which target is which, as lists and edits come."""

import numpy as np
import pytest

from sonograde.streamer.events import Mark, Target, TargetEdit, Targets
from sonograde.streamer.results import Findings, Scene
from support.room import LESION, Room, rigid, settings


@pytest.fixture
def room():
    room = Room()
    room.target()
    return room


def targets(room):
    return {each.name: each for each in room.state.get("scene").targets}


def test_a_list_replaces_only_its_own_targets(room):
    room.send(TargetEdit, name="clicked", position_mm=(0, 30, 0))
    room.scan(100)
    room.send(Mark, what="core", target="clicked")
    room.send(Targets, targets=())
    assert [(each.name, each.source, each.cores) for each in targets(room).values()] == [
        ("clicked", "edit", 1)
    ]
    assert room.state.get("grade", "clicked").pre_core


def test_an_unchanged_list_undoes_no_edit_and_a_changed_one_does(room):
    room.target(mri="high")
    room.send(TargetEdit, name="T", position_mm=(0, 24, 0), mri="low")
    room.target(mri="high")
    assert (targets(room)["T"].position_mm, targets(room)["T"].mri) == ((0, 24, 0), "low")
    room.target((0, 28, 0), mri="high")
    assert (targets(room)["T"].position_mm, targets(room)["T"].mri) == ((0, 28, 0), "high")


def test_a_list_that_takes_a_clicked_targets_name_does_not_take_its_identity(room):
    room.send(TargetEdit, name="U", position_mm=(0, 30, 0))
    clicked = targets(room)["U"].id
    room.send(Targets, targets=(Target("U", (0, 12, 0)),))
    assert (targets(room)["U (2)"].id, targets(room)["U"].position_mm) == (clicked, (0, 12, 0))


def test_points_that_a_viewer_numbers_anew_keep_their_own_cores_and_grades(room):
    room.send(Targets, targets=(Target("U", (0, 30, 0)), Target("T", LESION)))
    room.scan(100)
    room.send(Mark, what="core", target="T")
    room.wait(2)
    room.send(Targets, targets=(Target("U", LESION),))
    grade = room.state.get("grade", "U")
    assert (targets(room)["U"].cores, grade.last.target, grade.pre_core.target) == (1, "U", "T")


def test_the_next_list_replaces_what_was_clicked_in_a_case_that_timed_out(room):
    room.send(TargetEdit, name="clicked", position_mm=(0, 30, 0))
    room.scan(20)
    room.wait(700)
    room.target()
    assert list(targets(room)) == ["T"]


def test_a_core_keeps_its_place_and_its_target_through_changes_of_the_registration():
    room = Room(settings(registration="MR"))
    room.target()
    room.scan(100, before=lambda: room.pose(np.eye(4), "MR"))
    room.send(Mark, what="core", target="T")
    room.wait(2)
    assert (targets(room)["T"].position_mm, targets(room)["T"].cores) == (None, 1)
    shifted = np.eye(4)
    shifted[1, 3] = 9
    room.pose(shifted, "MR")
    assert (targets(room)["T"].position_mm, targets(room)["T"].cores) == ((0, 29, 0), 1)
    assert room.state.get("findings").cores[0].target.position_mm == LESION


def test_a_registration_that_wanders_does_not_publish_the_record_with_every_pose():
    room = Room(settings(registration="MR"))
    room.target()
    room.scan(200, before=lambda: room.pose(rigid((0, 0, 0), (0, 0.1 * (room.sent % 2), 0)), "MR"))
    assert sum(isinstance(each, Scene) for each in room.results) > 190
    assert sum(isinstance(each, Findings) for each in room.results) < 10


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (TargetEdit, {"name": "old", "position_mm": LESION}),
        (Targets, {"targets": (Target("T", (0, 30, 0)),)}),
        (Mark, {"what": "core", "target": "T"}),
        (Mark, {"what": "case"}),
    ],
)
def test_a_command_that_was_meant_for_the_last_case_changes_nothing(room, kind, fields):
    room.send(Mark, what="case", case=1)
    room.target()
    before = room.state.get("scene")
    room.send(kind, case=1, **fields)
    assert room.state.get("scene") is before
    assert "meant for case 1" in room.engine.refusal
