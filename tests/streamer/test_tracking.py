import numpy as np
import pytest

from sonograde.streamer.transforms import apply
from support.room import LESION, TRACKED, Room, rigid, settings

OBLIQUE = rigid((20, -35, 50), (100, -40, 12))
ELSEWHERE = rigid((0, 0, 0), (0, 0, 30)) @ OBLIQUE


@pytest.fixture
def room():
    room = Room(settings(**TRACKED))
    room.target(apply(OBLIQUE, LESION))
    return room


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_frame_pairs_with_its_pose_in_either_order(room, order):
    assert room.scan(100, **{order: lambda: room.pose(OBLIQUE)}).grade == "GS>=4+3"
    room.scan(1, **{order: lambda: room.pose(ELSEWHERE)})
    room.draw()
    assert room.grade.status == "out_of_plane"
    assert np.allclose(room.map("rf.bmode").index_to_world[:3, 2], ELSEWHERE[:3, 2])
    assert np.linalg.solve(ELSEWHERE, room.map("rf.bmode").index_to_world[:, 3])[2] == pytest.approx(
        0, abs=1e-6
    )


def test_the_calibration_comes_between_the_plane_and_the_probe():
    calibration = rigid((90, 0, 10), (3, 4, 5))
    room = Room(settings(pose="Probe", calibration=tuple(calibration.ravel())))
    room.target(apply(OBLIQUE @ calibration, LESION))
    assert room.scan(100, before=lambda: room.pose(OBLIQUE)).grade == "GS>=4+3"


@pytest.mark.parametrize(("off_mm", "status"), [(1.9, "ok"), (2.1, "out_of_plane"), (-2.1, "out_of_plane")])
def test_a_target_must_lie_within_two_millimetres_of_the_plane(room, off_mm, status):
    room.target(apply(OBLIQUE, (0, 20, off_mm)))
    assert room.scan(100, before=lambda: room.pose(OBLIQUE)).status == status


@pytest.mark.parametrize(
    "bad",
    [
        pytest.param(lambda room: None, id="missing"),
        pytest.param(lambda room: room.pose(np.eye(4), valid=False), id="invalid"),
        pytest.param(lambda room: room.pose(np.full((4, 4), np.nan)), id="NaN"),
        pytest.param(lambda room: room.pose(np.diag([2.0, 2, 2, 1]) @ OBLIQUE), id="not rigid"),
        pytest.param(lambda room: room.pose(OBLIQUE, time=1055.0), id="hung"),
    ],
)
def test_a_bad_pose_is_tracking_lost_and_the_hold_recovers(room, bad):
    room.scan(100, before=lambda: room.pose(OBLIQUE))
    room.draw()
    lost = room.scan(10, before=lambda: bad(room))
    assert (lost.status, lost.grade, lost.last.grade) == ("tracking_lost", None, "GS>=4+3")
    assert np.isnan(room.map().pixels).all()
    assert room.scan(101, before=lambda: room.pose(OBLIQUE)).status == "ok"


@pytest.mark.parametrize("ahead_s", [-700.0, 3.0, None])
def test_a_tracker_on_another_link_may_have_another_clock_or_none(room, ahead_s):
    def pose():
        room.pose(OBLIQUE, link="tracker", time=0.0 if ahead_s is None else room.now + 1000 + ahead_s)

    assert room.scan(100, before=pose).status == "ok"
    assert room.scan(10).status == "tracking_lost"


@pytest.mark.parametrize(("link", "status"), [("tracker", "out_of_plane"), ("", "tracking_lost")])
def test_a_tracker_whose_clock_is_ahead_never_shows_the_probe_where_it_was(room, link, status):
    def pose(matrix):
        return lambda: room.pose(matrix, link=link, time=room.now + 1003)

    assert room.scan(170, before=pose(OBLIQUE)).status == "ok"
    assert room.scan(1, before=pose(ELSEWHERE)).status == status


def test_poses_that_lag_on_the_frames_own_link_are_stale(room):
    assert room.scan(110, before=lambda: room.pose(OBLIQUE, time=room.now + 999)).status == "tracking_lost"


def test_poses_from_before_a_clock_step_are_not_paired_with_frames_after_it(room):
    room.scan(100, after=lambda: room.pose(OBLIQUE))
    room.scanner_ahead_s -= 2
    assert room.scan(1, after=lambda: room.pose(ELSEWHERE)).status == "out_of_plane"


def test_an_images_own_matrix_is_a_pose_whatever_its_spacing():
    room = Room(settings(**TRACKED | {"pose": "RF"}))
    room.target(apply(OBLIQUE, LESION))
    assert room.scan(100, matrix=OBLIQUE @ np.diag([0.1, 0.3, 1, 1])).grade == "GS>=4+3"
    assert room.scan(1).status == "tracking_lost"


def test_a_long_name_is_known_by_the_twenty_bytes_that_openigtlink_keeps():
    room = Room(settings(**TRACKED | {"pose": "TransducerToReferenceFrame"}))
    room.target()
    assert room.scan(100, before=lambda: room.pose(np.eye(4), "TransducerToReferenc")).status == "ok"


class TestRegistration:
    MR_TO_WORLD = rigid((5, 10, -15), (7, 8, 9))

    @pytest.fixture
    def room(self):
        room = Room(settings(registration="MR"))
        room.target(apply(np.linalg.inv(self.MR_TO_WORLD), LESION))
        return room

    def test_targets_have_no_place_without_it(self, room):
        grade = room.scan(100)
        assert grade.status == "tracking_lost"
        assert "MR" in grade.reason
        room.pose(self.MR_TO_WORLD, "MR", time=0.0)
        assert room.scan(60).grade == "GS>=4+3"
        assert np.allclose(room.state.get("scene").targets[0].position_mm, LESION)

    def test_one_that_moves_a_target_clears_its_readings(self, room):
        room.pose(self.MR_TO_WORLD, "MR")
        room.scan(100)
        room.wait(2)
        room.pose(rigid((0, 0, 0), (0, 0.8, 0)) @ self.MR_TO_WORLD, "MR")
        assert room.grade.last.grade == "GS>=4+3"
        room.pose(rigid((0, 0, 0), (0, 1.6, 0)) @ self.MR_TO_WORLD, "MR")
        assert room.grade.last is None

    def test_an_invalid_one_withdraws_the_grade_at_once(self, room):
        room.pose(self.MR_TO_WORLD, "MR")
        room.scan(100)
        room.pose(np.eye(4), "MR", valid=False)
        assert room.grade.status == "tracking_lost"

    def test_a_streamed_one_goes_stale_when_it_stops(self, room):
        assert room.scan(100, before=lambda: room.pose(self.MR_TO_WORLD, "MR")).status == "ok"
        assert room.scan(25).status == "tracking_lost"
