"""The 3-D record, from results that are written by hand and share no code with the simulator."""

import json
import tracemalloc
from dataclasses import replace

import nrrd
import numpy as np
import pytest
import trimesh

from sonograde.adapters.export import folder
from sonograde.adapters.export.findings import RunFindings
from sonograde.models.anatomy import Surface
from sonograde.models.errors import InputError
from sonograde.streamer.events import Anatomy, Pose
from sonograde.streamer.maps import blanked
from sonograde.streamer.results import Core, Findings, Grade, Map, PlacedTarget, Scene
from sonograde.streamer.transforms import apply
from support.commands import rows_of
from support.room import TRACKED, rigid, settings

REGISTRATION = rigid((170, 25, -60), (40, -90, 15))
"""Turns the patient nearly upside down, so that the world's axes would give the wrong sextants."""
BOX = trimesh.creation.box((48, 36, 42))
GLAND = Surface(np.array(BOX.vertices), np.array(BOX.faces))


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr(folder, "overlay_png", lambda *_, **__: b"")


class Case:
    """Gives a run the results of holds in axial planes of the patient."""

    def __init__(self, tracked=True, gland=GLAND):
        self.run, self.cores, self.time = RunFindings(), [], 0.0
        self.run.begin(settings("MR", **TRACKED) if tracked else settings())
        self.run.record.follow(Anatomy(arrival=0, gland=gland))
        self.register(REGISTRATION)
        self.run.take(Scene(case=1, targets=()))

    def register(self, matrix):
        self.registration = matrix
        self.run.record.follow(Pose(arrival=0, device="MR", time=0, matrix=matrix))

    def hold(self, z_mm, spot_mm=None, core=None, name="T", picture_px=4, **fields):
        """A map of 41 mm a side whose first row is unknown. `spot_mm` and `core` are (x, y) in it."""
        self.time += 10
        y, x = np.mgrid[-20:21, -20:21]
        pixels = np.full(x.shape, 0.1, np.float32)
        if spot_mm:
            pixels[np.hypot(x - spot_mm[0], y - spot_mm[1]) <= 4] = 0.9
        pixels[0] = np.nan
        to_world = self.registration @ rigid((0, 0, 0), (-20, -20, z_mm))
        last = Map(
            **{"name": "rf.malignancy", "time": self.time, "index_to_world": to_world} | fields, pixels=pixels
        )
        picture = replace(last, name="rf.bmode", pixels=np.ones((picture_px, picture_px), np.uint8))
        grade = Grade(
            target=name, time=self.time - 1, status="ok", spectrum=np.ones(50), grade="benign", score=0.1
        )
        earlier = replace(last, time=self.time - 1, pixels=np.ones_like(pixels))
        for result in (grade, earlier, last, picture, blanked(last, None)):
            self.run.take(result)
        if core:
            centre, number = tuple(apply(self.registration, (*core, z_mm)).tolist()), len(self.cores) + 1
            self.cores.append(
                Core(
                    id=number,
                    number=number,
                    target=PlacedTarget(name=name, position_mm=centre, id=number),
                    target_core=1 + sum(each.target.name == name for each in self.cores),
                    status="ok",
                    hold=grade,
                    position_mm=centre,
                    direction=tuple(self.registration[:3, 1].tolist()),
                )
            )
            self.run.take(Findings(case=1, cores=tuple(self.cores)))
        return self


def cores_in(out):
    return rows_of(out / "cores.csv")


def volume_in(path):
    """The known voxels' places in the patient, and their values."""
    values, header = nrrd.read(str(path))
    known = np.isfinite(values)
    world = np.argwhere(known) @ header["space directions"] + header["space origin"]
    return apply(np.linalg.inv(REGISTRATION), world), values[known]


def test_the_volume_has_each_holds_last_map_in_its_slab_and_is_unknown_elsewhere(tmp_path):
    folder.export(Case().hold(-10, spot_mm=(8, 5)).hold(12).hold(12, spot_mm=(-6, 0)).run, tmp_path)
    places, values = volume_in(tmp_path / "rf.volume.nrrd")
    assert np.minimum(abs(places[:, 2] + 10), abs(places[:, 2] - 12)).max() < 1.001
    assert places[:, 1].min() > -19.501
    assert len(values) * 0.5**3 == pytest.approx(2 * 41 * 40 * 2, rel=0.01)
    assert set(values.astype(float).round(3)) == {0.1, 0.5, 0.9}  # two holds in one plane are averaged
    np.testing.assert_allclose(places[values > 0.8].mean(axis=0), (8, 5, -10), atol=0.1)


def test_sextants_follow_the_patients_axes_and_the_registration_of_each_cores_moment(tmp_path):
    case = Case().hold(-15, core=(10, 0)).hold(0, core=(-10, 0))
    case.register(REGISTRATION @ rigid((0, 0, 0), (30, 0, 20)))
    case.run.record.follow(Pose(arrival=0, device="MR", time=0, matrix=np.eye(4), valid=False))
    notes = folder.export(case.hold(15, core=(-10, 0)).hold(40, core=(0, 0)).run, tmp_path)
    assert [row["sextant"] for row in cores_in(tmp_path)] == [
        "right apex",
        "left mid",
        "left base",
        "outside",
    ]
    assert any("registration changed by up to 36 mm" in note for note in notes)


def test_a_region_is_unsampled_unless_a_core_passed_through_it_in_some_plane():
    case = (
        Case().hold(-10, spot_mm=(8, 5), core=(8, -2)).hold(-9, spot_mm=(8, 5))
    )  # the core's tip reaches it
    case.hold(5, spot_mm=(-8, 0), core=(0, 0)).hold(6, spot_mm=(-8, 0))  # the core passes beside it
    case.hold(15, spot_mm=(8, 0)).hold(19, core=(8, 0))  # the core is in another plane
    missed = [(len(group), *group[0].centre_mm.round()) for group in case.run.record.unsampled_regions()]
    assert sorted(missed) == [(1, 8, 0, 15), (2, -8, 0, 5)]


def test_every_hold_has_a_folder_of_its_own_whatever_the_targets_are_called(tmp_path):
    case, out = Case(), tmp_path / "out"
    for name in ("../up", "A", "a", "A", "NUL", "bolus-1"):
        case.hold(0, core=(0, 0), name=name)
    case.hold(3)
    for final in (False, True, True):
        case.hold(0, name="x")
        shown = replace(case.run.maps["rf.malignancy"], name="dce.malignancy", bolus_number=1, final=final)
        case.run.take(shown)
        case.run.take(blanked(shown, None))
    folder.export(case.run, out)
    names = [row["hold"] for row in cores_in(out)]
    assert names == ["___up", "A", "a_2", "A-2", "NUL_", "bolus-1"]
    others = {"hold-7", "hold-8", "hold-9", "hold-10", "bolus-1_2"}
    assert {each.name for each in (out / "holds").iterdir()} == {*names, *others}
    times = [nrrd.read_header(str(out / "holds" / name / "rf.bmode.nrrd"))["time"] for name in names]
    assert list(map(float, times)) == [10, 20, 30, 40, 50, 60]


def test_without_tracking_or_a_gland_it_says_what_is_missing_and_clears_the_earlier_run(tmp_path):
    notes = folder.export(Case(gland=None).hold(0, core=(0, 0), name="first").hold(5).run, tmp_path)
    assert "No gland" in notes[0] and (tmp_path / "rf.volume.nrrd").exists()
    assert cores_in(tmp_path)[0]["sextant"] == ""
    (tmp_path / "holds" / "first" / "notes.txt").write_text("the user's own")

    (note,) = folder.export(Case(tracked=False).hold(0, core=(0, 0)).run, tmp_path)
    assert "not tracked" in note and not (tmp_path / "rf.volume.nrrd").exists()
    assert cores_in(tmp_path)[0]["sextant"] == ""
    (point,) = json.loads((tmp_path / "cores.mrk.json").read_text())["markups"][0]["controlPoints"]
    assert "image plane" in point["description"]
    assert sorted(each.name for each in (tmp_path / "holds").iterdir()) == ["T", "first"]
    assert [each.name for each in (tmp_path / "holds" / "first").iterdir()] == ["notes.txt"]


def test_a_users_own_point_list_is_not_replaced(tmp_path):
    folder.export(Case().hold(0, core=(0, 0)).run, tmp_path)
    folder.check_folder(tmp_path)
    (tmp_path / "cores.mrk.json").write_text('{"markups": []}')
    with pytest.raises(InputError, match="would be replaced"):
        folder.check_folder(tmp_path)


def test_planes_that_lie_metres_apart_get_no_volume(tmp_path):
    notes = folder.export(Case().hold(0).hold(5000).run, tmp_path)
    assert "too far apart" in notes[-1] and not (tmp_path / "rf.volume.nrrd").exists()


def test_two_cases_never_share_a_volume(tmp_path):
    case = Case().hold(-10)
    case.run.take(Scene(case=2, targets=()))
    notes = folder.export(case.hold(10).run, tmp_path)
    assert volume_in(tmp_path / "rf.volume.nrrd")[0][:, 2].min() > 8 and "case 2 alone" in notes[-1]
    assert case.run.record.anatomy.gland is None
    assert len(list((tmp_path / "holds").iterdir())) == 2


def test_memory_does_not_grow_with_the_holds_pixels():
    case = Case()
    tracemalloc.start()
    for _ in range(100):
        case.hold(0, picture_px=700)  # 49 MB in all
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 3e6 and len(list(case.run.record.malignancy_maps())) == 100


@pytest.mark.parametrize("blanked_between", [False, True])
@pytest.mark.parametrize("new_gland", [False, True])
def test_a_bolus_that_is_sent_again_keeps_its_registration_and_its_cut(new_gland, blanked_between):
    case, pixels = Case(), np.array([[np.nan, 0.5]], np.float32)
    first = Map(
        name="dce.malignancy", time=9, index_to_world=np.eye(4), pixels=pixels, final=True, bolus_number=1
    )
    case.run.take(first)
    if blanked_between:
        case.run.take(blanked(first, None))
    case.register(REGISTRATION @ rigid((0, 0, 0), (30, 0, 20)))
    if new_gland:
        case.run.record.follow(Anatomy(arrival=0, gland=replace(GLAND, vertices_mm=GLAND.vertices_mm * 2)))
    again = replace(first, pixels=np.full_like(pixels, 0.5))
    case.run.take(again)
    ((hold, kept),) = case.run.record.malignancy_maps()
    np.testing.assert_array_equal(hold.registration, REGISTRATION)
    np.testing.assert_array_equal(kept.pixels, (again if new_gland else first).pixels)
