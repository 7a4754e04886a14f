"""The gland, lesions, suggestions, the needle guide, labels and names, through the engine."""

from dataclasses import replace

import numpy as np
import pytest

from sonograde.models.anatomy import Surface
from sonograde.models.folder import PHANTOM_MODELS, read_folder
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import (
    Anatomy,
    CaseLabel,
    CoreEdit,
    Lesion,
    Mark,
    Target,
    TargetEdit,
    Targets,
)
from sonograde.streamer.limits import MAX_TRIANGLES
from sonograde.streamer.offline import run_offline
from sonograde.streamer.results import Suggestions
from sonograde.streamer.settings import Settings
from sonograde.streamer.state import State
from sonograde.streamer.transforms import apply, to_plane
from support.anatomy import ball
from support.cines import world_mm
from support.faulty_cines import SPOTS, FaultyCine
from support.room import LESION, TRACKED, Room, rigid, settings

POSE, REGISTRATION = rigid((20, -35, 50), (30, -12, 7)), rigid((-15, 10, 100), (-20, 5, 40))


def in_mr(image_mm):
    return apply(np.linalg.inv(REGISTRATION) @ POSE, image_mm)


def tracked_room(**rf):
    room = Room(settings("MR", **TRACKED, **rf))
    room.pose(REGISTRATION, "MR", time=0)
    return room


def hold(room, frames=105, pose=POSE):
    room.scan(frames, before=lambda: room.pose(pose))
    draw(room)


def draw(room):
    return room.note(room.engine.make_maps())


def names(room):
    return [target.name for target in room.state.get("scene").targets]


def lines(room):
    return {
        each.target or each.kind: each.points_mm for each in room.state.get("outlines", "rf.bmode").outlines
    }


def test_outlines_and_the_cut_maps_follow_an_oblique_pose_and_a_registration():
    room = tracked_room()
    lesions = (
        Lesion("T", ball(in_mr((0, 20, 1.5)), 2.5, 4), "high"),
        Lesion("far", ball(in_mr((0, 9, -8)), 3)),
    )
    room.send(Anatomy, gland=ball(in_mr((0, 18, 6)), 10, 4), lesions=lesions)
    hold(room)
    assert lines(room).keys() == {"gland", "T"}
    for name, centre, radius in (("gland", (0, 18, 0), 8), ("T", LESION, 2)):
        assert np.linalg.norm(to_plane(POSE, lines(room)[name]) - centre, axis=1) == pytest.approx(
            radius, abs=0.05
        )
    assert (room.grade.plane_offset_mm, room.grade.combined_grade) == (pytest.approx(1.5), "GS>=4+3")
    assert room.state.get("grade", "far").plane_offset_mm == pytest.approx(-8)
    radii = np.linalg.norm(to_plane(POSE, world_mm(room.map())) - (0, 18, 0), axis=-1)
    assert 7 < radii[np.isfinite(room.map().pixels)].max() < 8
    assert not room.map("rf.class").pixels[radii > 8].any()

    room.send(Anatomy, remove_gland=True)
    room.send(TargetEdit, name="T", new_name="apex")
    draw(room)
    assert (lines(room).keys(), room.state.get("scene").gland) == ({"apex"}, None)
    assert radii[np.isfinite(room.map().pixels)].max() > 12
    room.send(TargetEdit, name="apex", remove=True)
    draw(room)
    assert lines(room) == {}


def test_a_suggestion_is_tied_to_a_target_and_withdrawn_with_its_map():
    room = tracked_room()
    hold(room)
    (found,) = room.state.get("suggestions", "rf.malignancy").suggestions
    assert to_plane(POSE, found.position_mm) == pytest.approx(LESION, abs=1)
    assert (found.source, found.target) == ("rf.malignancy", None)
    for name, image_mm, tied in (("far", (0, 40, 0), None), ("near", (0, 23, 3), "near")):
        room.send(TargetEdit, name=name, position_mm=tuple(apply(POSE, image_mm)))
        draw(room)
        assert room.state.get("suggestions", "rf.malignancy").suggestions[0].target == tied
    room.wait(2)
    withdrawn = room.state.get("suggestions", "rf.malignancy")
    assert (room.map().blank, withdrawn.blank, withdrawn.suggestions) == (True, True, ())


def test_only_a_final_contrast_map_suggests_and_a_later_gland_cuts_it():
    cine, state = FaultyCine(), State()
    engine = Engine(
        Settings(scanner="phantom", dce=cine.settings()), {"dce": read_folder(PHANTOM_MODELS / "dce")}
    )
    provisional = 0
    for result in run_offline(engine, cine.events(), map_interval_s=40):
        state.update([result])
        provisional += result.key == ("map", "dce.malignancy") and not result.final
        assert not isinstance(result, Suggestions) or state.get("map", "dce.malignancy").final
    spot = (*SPOTS["a"], 0)[:3]
    places = [each.position_mm for each in state.get("suggestions", "dce.malignancy").suggestions]
    assert provisional
    assert np.linalg.norm(np.subtract(places, spot), axis=1).min() < 2

    benign = (*SPOTS["d"], 0)[:3]
    state.update(engine.push(Anatomy(arrival=engine.newest_arrival("dce"), gland=ball(benign, 3))))
    state.update(engine.make_maps())
    mu = state.get("map", "dce.mu")
    assert 2 < np.linalg.norm(world_mm(mu) - benign, axis=-1)[np.isfinite(mu.pixels)].max() < 3
    assert state.get("suggestions", "dce.malignancy").suggestions == ()


def test_a_core_with_no_target_lies_on_the_guide_and_has_the_grade_of_a_target_there():
    room = tracked_room(needle_guide_mm=(0, 20), needle_angle_deg=3)
    room.target(in_mr((0, 20, 1)))
    hold(room)
    direction = POSE[:3, :2] @ (np.sin(np.radians(3)), np.cos(np.radians(3)))
    shallow, centre, _ = lines(room)["guide"]
    assert centre == pytest.approx(apply(POSE, LESION))
    assert centre - shallow == pytest.approx(100 * direction)
    room.send(Mark, what="core")
    (core,) = room.state.get("findings").cores
    assert (core.target.name, core.status, core.hold.grade, names(room)) == ("guide", "ok", "GS>=4+3", ["T"])
    assert core.hold.score == pytest.approx(room.grade.score)
    assert (*core.position_mm, *core.direction) == pytest.approx((*centre, *direction))
    hold(room, 1)
    assert room.state.get("guide").grade.flags == ("after_core",)

    room.send(CoreEdit, target="T")  # the core lay in the plane, 1 mm from its target
    (moved,) = room.state.get("findings").cores
    assert (moved.target.name, moved.position_mm) == ("T", pytest.approx(core.position_mm))
    hold(room, 105, POSE @ rigid((0, 0, 0), (0, 0, 10)))
    room.send(Mark, what="core")
    second = room.state.get("findings").cores[1]
    assert (second.hold.flags, second.position_mm) == ((), pytest.approx(apply(POSE, (0, 20, 10))))
    room.send(Mark, what="case")
    assert room.state.get("guide").grade.status == "no_signal"


def test_without_a_guide_a_core_needs_a_target():
    room = Room()
    room.send(Mark, what="core")
    assert "needle_guide_mm" in room.engine.refusal


def damaged_surfaces():
    good = ball(LESION, 3, 1)
    yield "not closed", replace(good, triangles=good.triangles[1:])
    yield "same way", replace(good, triangles=np.vstack([good.triangles[0, ::-1], good.triangles[1:]]))
    yield "not among", replace(good, triangles=good.triangles + 1)
    yield "usable number", replace(good, vertices_mm=good.vertices_mm * np.nan)
    yield "millimetres", replace(good, vertices_mm=good.vertices_mm / 1000)
    yield "wide", replace(good, vertices_mm=good.vertices_mm * 100)
    yield "limit", replace(good, triangles=np.tile(good.triangles, (MAX_TRIANGLES // 80 + 1, 1)))
    yield "no triangles", Surface(np.zeros((0, 3)), np.zeros((0, 3), int))


@pytest.mark.parametrize(("words", "surface"), list(damaged_surfaces()))
def test_a_damaged_surface_is_refused_and_nothing_changes(words, surface):
    room, other = Room(), Lesion("B", ball((0, 9, 0), 2, 1))
    room.target()
    room.send(Anatomy, lesions=(Lesion("A", ball(LESION, 3, 1)),))
    scene = room.state.get("scene")
    for fields in ({"gland": surface, "lesions": (other,)}, {"lesions": (other, Lesion("A", surface))}):
        room.send(Anatomy, **fields)
        assert words in room.engine.refusal
        assert room.state.get("scene") is scene
    assert [each.name for each in room.engine.anatomy().lesions] == ["A"]


def test_lesions_and_new_names_outlive_a_list_that_comes_again():
    room, listed = Room(), (Target("T", LESION), Target("U", (0, 9, 0)))
    room.send(Targets, targets=listed)
    for depth_mm in (30, 35):
        room.send(Anatomy, lesions=(Lesion("U", ball((0, depth_mm, 0), 2, 1)),))
    room.send(TargetEdit, name="T", new_name="apex")
    room.send(Targets, targets=listed)
    assert names(room) == ["apex", "U", "U (2)"]
    assert room.state.get("scene").targets[2].position_mm == pytest.approx((0, 35, 0))
    room.send(TargetEdit, name="U", new_name="apex", mri="low")
    assert "another target" in room.engine.refusal
    room.send(Targets, targets=(listed[0], Target("apex", (0, 5, 0))))
    assert names(room) == ["T", "apex", "U (2)"]


def test_anatomy_and_the_label_end_with_the_case_unless_they_came_for_the_next_patient():
    room = Room()
    room.send(Mark, what="case", label="first")
    room.send(Anatomy, gland=ball(LESION, 9, 1), lesions=(Lesion("old", ball(LESION, 2, 1)),))
    room.scan(15)
    assert (room.state.get("scene").label, room.state.get("findings").label) == ("first", "first")
    room.wait(100)
    room.send(Anatomy, lesions=(Lesion("next", ball(LESION, 3, 1)),))
    room.wait(600)
    scene = room.state.get("scene")
    assert (scene.case, scene.gland, scene.label, names(room)) == (3, None, None, ["next"])
    room.send(CaseLabel, label=" second ")
    assert room.state.get("findings").label == "second"
    room.send(Mark, what="case")
    assert (names(room), room.engine.anatomy().lesions, room.state.get("scene").label) == ([], (), None)


@pytest.mark.parametrize("before_the_time_out", [True, False])
@pytest.mark.parametrize(
    ("kind", "plan", "left"),
    [
        (Anatomy, {"lesions": (Lesion("L", ball((0, 9, 0), 2, 1)),)}, ["L"]),
        (Anatomy, {"gland": ball(LESION, 9, 1)}, []),
        (TargetEdit, {"name": "new", "position_mm": (0, 9, 0)}, ["new"]),
    ],
)
def test_left_over_targets_go_when_the_next_plan_comes(kind, plan, left, before_the_time_out):
    room = Room()
    room.target()
    room.send(TargetEdit, name="suggested", position_mm=(0, 30, 0))
    room.send(Mark, what="core", target="T")
    room.wait(100 if before_the_time_out else 700)
    assert names(room) == ["T", "suggested"]
    room.send(kind, **plan)
    room.wait(600)
    assert (room.engine.case, names(room)) == (2, left)


def test_a_list_that_came_for_the_next_patient_outlasts_that_patients_lesions():
    room = Room()
    room.send(TargetEdit, name="suggested", position_mm=(0, 30, 0))
    room.send(Mark, what="core", target="suggested")
    room.wait(100)
    room.target()
    room.wait(600)
    room.send(Anatomy, lesions=(Lesion("L", ball((0, 9, 0), 2, 1)),))
    assert names(room) == ["T", "L"]


def label(text, **fields):
    return CaseLabel, {"label": text, **fields}


NEXT_LIST = Targets, {"targets": (Target("next", (0, 9, 0)),)}


@pytest.mark.parametrize(
    ("own", "late", "next_label", "kept"),
    [
        (None, [label("A")], None, "A"),
        (None, [label("A")], "B", "A"),
        ("typo", [label("A", case=2)], None, "A"),
        (None, [label("A", case=2), NEXT_LIST], None, "A"),
        ("A", [label("B"), label("A")], None, "A"),
        ("A", [NEXT_LIST, label("B")], None, "A"),
        ("A", [label("B")], "B", "A"),
        ("A", [label("B")], None, None),
        ("typo", [label("A", case=2), label("B")], "B", "A"),
        (None, [label("B")], "B", None),
        (None, [label("B"), NEXT_LIST], None, None),
    ],
)
def test_a_finished_case_does_not_keep_a_label_that_may_be_the_next_patients(own, late, next_label, kept):
    room = Room()
    room.send(Mark, what="case", label=own)
    room.target()
    room.send(Mark, what="core", target="T")
    room.wait(100)
    for kind, fields in late:
        room.send(kind, **fields)
    last_given = room.state.get("findings").label
    room.send(Mark, what="case", label=next_label)
    *_, finished = (each for each in room.results if each.type == "findings" and each.case == 2)
    assert (finished.label, len(finished.cores)) == (kept, 1)
    assert room.state.get("scene").label == next_label
    assert bool(room.health().notices) == (kept != last_given)


@pytest.mark.parametrize(("fields", "kept"), [({"case": 1}, "A"), ({}, None)])
def test_a_late_label_outlasts_a_time_out_only_if_it_names_its_case(fields, kept):
    room = Room()
    room.target()
    room.send(Mark, what="core", target="T")
    room.wait(100)
    room.send(CaseLabel, label="A", **fields)
    room.wait(600)
    *_, finished = (each for each in room.results if each.type == "findings" and each.case == 1)
    assert (finished.label, room.state.get("scene").case, room.state.get("scene").label) == (kept, 2, None)
