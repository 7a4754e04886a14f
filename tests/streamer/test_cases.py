import gc
import tracemalloc

import msgpack
import numpy as np
import pytest

from sonograde.adapters.links.zeromq.messages import event_from
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Frame, Mark, Target, TargetEdit, Targets
from sonograde.streamer.limits import MAX_TARGETS
from sonograde.streamer.results import Grade, Map, as_fields
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from support.room import LESION, Room, hold_pixels, models, settings


@pytest.fixture
def room():
    """With a grade and a map on show."""
    room = Room()
    room.target()
    assert room.scan(100).grade == "GS>=4+3"
    room.draw()
    assert np.isfinite(room.map().pixels).any()
    return room


def test_every_frame_gives_each_target_one_grade(room):
    assert len([each for each in room.results if isinstance(each, Grade) and each.time]) == 100


def test_a_stream_that_stops_has_its_grade_and_maps_replaced(room):
    room.wait(0.9)
    assert room.grade.status == "ok"
    room.wait(0.2)
    assert (room.grade.status, room.grade.grade, room.grade.last.grade) == ("no_signal", None, "GS>=4+3")
    assert np.isnan(room.map().pixels).all()
    assert not room.map("rf.bmode").pixels.any()


def test_a_map_that_turned_false_while_it_was_made_is_never_published(room):
    room.scan(1)
    refresh = room.engine.refresh("rf")
    maps = refresh.run()
    room.wait(2)
    room.scan(1)
    assert maps
    assert room.engine.accept(refresh, maps) == []


def test_a_map_whose_frames_were_overwritten_is_discarded_and_counted(room):
    room.scan(1)
    refresh = room.engine.refresh("rf")
    room.scan(100)
    assert room.engine.accept(refresh, refresh.run()) == []
    assert room.health().streams["rf"].maps_discarded == 1


def test_a_case_mark_leaves_nothing_of_the_last_patient(room):
    room.send(Mark, what="core", target="T")
    room.send(Mark, what="bolus")
    results = room.send(Mark, what="case")
    assert [(each.status, each.last) for each in results if isinstance(each, Grade)] == [("no_signal", None)]
    assert all(each.blank for each in room.state.snapshot() if isinstance(each, Map))
    assert (room.state.get("scene").case, room.state.get("scene").targets, room.grade) == (2, (), None)
    room.target()
    assert (room.scan(99).status, room.grade.last) == ("filling", None)
    assert (room.scan(1).flags, room.grade.pre_core) == ((), None)


def test_ten_idle_minutes_start_a_case_that_keeps_only_the_targets(room):
    room.wait(590)
    assert room.grade.last
    room.wait(11)
    assert (room.engine.case, room.grade.last) == (2, None)
    room.wait(5000)
    assert room.engine.case == 2
    assert room.scan(100).status == "ok"


@pytest.mark.parametrize("step_s", [3600, -3600])
def test_a_step_of_the_scanners_clock_restarts_the_hold_and_not_the_case(room, step_s):
    room.send(Mark, what="core", target="T")
    room.send(Mark, what="bolus")
    room.scanner_ahead_s += step_s
    assert room.scan(99).status == "filling"
    assert room.scan(1).flags == ("after_contrast", "after_core")
    assert (room.engine.case, room.health().devices["RF"].dropped) == (1, {})


def test_frames_from_a_probe_in_the_air_do_not_keep_a_case_open(room):
    noise = np.random.default_rng(0).normal(0, 50, (7, *hold_pixels()[0].shape)).astype(np.int16)
    for number in range(3):
        room.wait(210)
        for pixels in np.tile(noise, (5, 1, 1)):
            room.scan(1, pixels=pixels)
        assert room.engine.case == (2 if number == 2 else 1)


def test_a_new_engine_given_the_carry_over_says_the_same(room):
    room.send(TargetEdit, name="T", mri="low")
    room.send(TargetEdit, name="U", position_mm=(0, 30, 0))
    room.wait(700)
    twin = Engine(settings(), models())
    for event in room.engine.carry_over():
        twin.push(event)
    for number, pixels in enumerate(hold_pixels()[:101]):
        frame = Frame(arrival=room.now + number / 20, device="RF", time=1 + number / 20, pixels=pixels)
        ours, theirs = (
            [as_fields(r) for r in e.push(frame) if isinstance(r, Grade)] for e in (room.engine, twin)
        )
        assert ours == theirs
    assert [each.get("combined_grade") for each in ours] == ["benign", None]


def test_a_zoom_is_bad_signal_even_in_the_next_case(room):
    zoomed = [np.ascontiguousarray(pixels[:, :900]) for pixels in hold_pixels()[:2]]
    assert room.scan(1, pixels=zoomed[0]).status == "bad_signal"
    assert room.map().blank
    room.send(Mark, what="case")
    room.target()
    assert "16 × 900" in room.scan(1, pixels=zoomed[1]).reason
    assert room.scan(100).status == "ok"


@pytest.mark.parametrize("stray", [np.zeros((48, 64, 3)), np.zeros((48, 64)), np.eye(48, 64)])
def test_a_stray_first_frame_does_not_claim_the_geometry(stray):
    room = Room()
    room.target()
    room.scan(1, pixels=stray.astype(np.uint8))
    assert room.scan(100).status == "ok"


RF_STEP_MM = 40 / 1023


@pytest.mark.parametrize(
    ("spacing_mm", "site", "refused"),
    [
        ((1.25 * RF_STEP_MM, 0.3), {}, True),
        ((RF_STEP_MM / 2, 0.1), {}, True),
        ((2 * RF_STEP_MM, 0.3), {}, True),
        ((1.25 * RF_STEP_MM, 0.3), {"trust": "site"}, False),
        ((1.04 * RF_STEP_MM, 5.0), {}, False),
        ((RF_STEP_MM, 0.3), {"samples": "iq_interleaved"}, False),
        ((2 * RF_STEP_MM, 0.3), {"samples": "iq_interleaved"}, False),
        ((0.07, 0.075), {}, False),  # the pixels of the B-mode
        ((0.1, 0.3), {}, False),  # a dummy
        ((RF_STEP_MM / 1000, 0.0003), {}, False),  # metres
    ],
)
def test_rf_is_refused_only_if_its_own_sample_spacing_contradicts_the_geometry(spacing_mm, site, refused):
    room = Room()
    room.engine = Engine(settings(**site), {})
    room.target()
    grade = room.scan(1, spacing_mm=spacing_mm)
    assert (grade.status == "bad_signal" and "40 mm lines" in grade.reason) == refused
    assert room.health().devices["RF"].dropped == ({"geometry": 1} if refused else {})


def test_a_zoom_that_keeps_the_size_shows_in_the_scanners_settings(room):
    assert room.scan(1, scanner_settings="depth 40").status == "ok"
    assert room.scan(110, scanner_settings="depth 60").status == "bad_signal"
    assert room.scan(100, scanner_settings="depth 40").status == "ok"


def test_a_target_that_creeps_past_a_millimetre_loses_its_readings(room):
    room.wait(2)
    room.target((0, 20.6, 0))
    assert room.grade.last
    room.target((0, 21.2, 0))
    assert room.grade.last is None


def test_a_removed_target_is_withdrawn(room):
    results = room.send(TargetEdit, name="T", remove=True)
    assert [(each.target, each.status) for each in results if isinstance(each, Grade)] == [("T", "no_signal")]
    assert room.grade is None


def test_grades_after_a_core_are_flagged_and_keep_the_one_before_in_view(room):
    before = room.grade
    room.scan(5)
    room.send(Mark, what="core", target="T", time=before.time)
    grade = room.scan(1)
    assert (grade.flags, grade.pre_core.time, grade.pre_core.flags) == (("after_core",), before.time, ())
    room.send(Mark, what="core", target="T")
    assert room.scan(1).pre_core.time == before.time


def test_grades_are_flagged_for_ten_minutes_after_contrast(room):
    room.send(Mark, what="bolus")
    room.wait(580)
    assert room.scan(100).flags == ("after_contrast",)
    room.wait(15)
    assert room.scan(100).flags == ()


@pytest.mark.parametrize(("mri", "combined"), [("low", "benign"), ("intermediate", "GS>=4+3"), (None, None)])
def test_mri_is_combined_beside_the_ultrasound_grade(room, mri, combined):
    room.target(mri=mri)
    assert (room.grade.grade, room.grade.combined_grade) == ("GS>=4+3", combined)


def test_an_mri_level_outlives_a_list_that_names_none(room):
    room.send(TargetEdit, name="T", mri="low")
    room.target()
    assert room.grade.combined_grade == "benign"
    room.send(TargetEdit, name="T", mri="none")
    assert room.grade.combined_grade is None


def test_an_mri_level_does_not_follow_its_name_to_another_lesion(room):
    room.send(TargetEdit, name="T", mri="low")
    room.target((0, 22, 0))
    assert room.state.get("scene").targets[0].mri is None


@pytest.mark.parametrize("sent_while_scanning", [True, False])
def test_the_next_patient_inherits_no_mri_level_or_registration_of_the_last(sent_while_scanning):
    room = Room(settings(registration="MR"))
    room.target()
    room.scan(20)
    room.wait(0.01)
    room.pose(np.eye(4), "MR")
    room.send(TargetEdit, name="T", mri="low")
    room.scan(sent_while_scanning)
    room.wait(700)
    (target,) = room.state.get("scene").targets
    assert (target.mri, target.position_mm) == ((None, None) if sent_while_scanning else ("low", LESION))


@pytest.mark.parametrize(("name", "y_mm", "cores"), [("T", 25, 1), ("apex", 20.5, 1), ("apex", 25, 0)])
def test_a_core_is_remembered_by_name_and_by_place(room, name, y_mm, cores):
    room.send(Mark, what="core", target="T")
    room.send(Targets, targets=())
    room.send(Targets, targets=(Target(name, (0, y_mm, 0)),))
    assert room.state.get("scene").targets[0].cores == cores


def test_a_refusal_is_not_shown_to_the_next_case(room):
    room.send(Mark, what="core", target="Smith apex")
    assert "Smith" in "".join(room.health().problems)
    room.send(Mark, what="case")
    assert "Smith" not in "".join(room.health().problems)


@pytest.mark.parametrize(
    ("targets", "words"),
    [
        ([Target("U", (np.nan, 0, 0))], "usable number"),
        ([Target("U", LESION)] * 2, "two targets"),
        ([Target(f"U{n}", LESION) for n in range(MAX_TARGETS + 1)], "limit"),
        ([Target("U" * 200, LESION)], "characters"),
    ],
)
def test_a_bad_list_is_refused_in_words_and_the_old_one_stands(room, targets, words):
    room.send(Targets, targets=tuple(targets))
    assert room.scan(1).status == "ok"
    assert any(words in problem for problem in room.health().problems)


def test_a_refused_list_takes_away_the_target_that_it_meant_to_move(room):
    room.send(Targets, targets=(Target("T", (0, 30, 0)), Target("U", (np.inf, 0, 0))))
    assert room.grade is None


@pytest.mark.parametrize(("position", "stays"), [(LESION, True), ((0, 30, 0), False)])
def test_a_list_that_the_link_cannot_read_is_refused_in_the_same_way(room, position, stays):
    listed = [{"name": "T", "position_mm": position}, {"name": "U", "position_mm": [None, 0, 0]}]
    room.push(event_from([msgpack.packb({"type": "targets", "targets": listed})], room.now, "link"))
    assert (room.grade is not None) == stays
    assert any("position_mm" in problem for problem in room.health().problems)


def test_a_case_mark_with_a_bad_time_still_ends_the_case(room):
    room.push(event_from([msgpack.packb({"type": "mark", "what": "case", "time": "noon"})], room.now, "link"))
    assert (room.engine.case, room.grade) == (2, None)


def test_an_untracked_contrast_map_is_blanked_when_the_rf_sees_the_probe_move():
    scanner = DceScanner()
    room = Room(settings(dce=scanner.settings()))
    room.target()
    for frame in Bolus(DcePatient(1), scanner).events(85, start=room.now):
        room.push(frame)
    room.now += 90
    room.scan(20)
    room.draw()
    assert np.isfinite(room.map("dce.mu").pixels).any()
    room.scan(1, pixels=hold_pixels()[0][::-1].copy())
    assert room.map("dce.mu").blank
    assert room.state.get("perfusion", "T").parameters
    room.send(TargetEdit, name="In the new plane", position_mm=LESION)
    added = room.state.get("perfusion", "In the new plane")
    assert (added.status, added.parameters) == ("out_of_plane", None)


def test_a_finished_case_frees_its_rings_without_the_garbage_collector():
    scanner = DceScanner()
    room = Room(settings(dce=scanner.settings()))
    room.target()
    gc.disable()
    tracemalloc.start()
    try:
        room.scan(100)
        for frame in Bolus(DcePatient(1), scanner).events(30, start=room.now):
            room.push(frame)
        room.draw()
        room.send(Mark, what="case")
        rings = [tracemalloc.Filter(True, name) for name in ("*rf?ring.py", "*dce?bolus.py")]
        held = sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(rings).traces)
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < 100_000
