"""One hold and one bolus, by every way in: the live service, `analyze`, `measure` and the Python API."""

import tomllib
from types import SimpleNamespace

import nrrd
import numpy as np
import pytest
import tomli_w
from matplotlib.figure import Figure
from PIL import Image

import sonograde
from sonograde.adapters.sheets.table import write_table
from sonograde.tools.harness.local_service import LocalService
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient
from support.cines import Cine
from support.commands import last, rows_of, run, run_json

PROBE, CINE = RfScanner.sector(16), Cine(rate_hz=2.5)
PLACE = (0.0, 15.0)
"""It lies in the RF's lesion and, with this `origin_px`, in the cine's."""
SITE = {
    "scanner": "phantom",
    "rf": PROBE.settings().model_dump(mode="json", exclude_none=True) | {"model": "phantom:"},
    "dce": {"spacing_mm": 0.5, "dynamic_range_db": 40, "origin_px": [36, -10], "model": "phantom:"},
}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """A folder with the site file and both scans, and each scan's frames and times."""
    folder = tmp_path_factory.mktemp("api")
    hold = Hold(RfPatient(3, (Lesion(*PLACE, "4+4", radius_mm=7),)), PROBE).events(5.3, start=10)
    arrays = {}
    for kind, frames in (("rf", list(hold)), ("dce", CINE.frames(124, at=30))):
        arrays[kind] = np.array([each.pixels for each in frames]), np.array([each.time for each in frames])
        np.savez(folder / kind, frames=arrays[kind][0], times=arrays[kind][1])
    (folder / "files.toml").write_text(tomli_w.dumps(SITE))
    return SimpleNamespace(folder=folder, site=folder / "files.toml", **arrays)


@pytest.fixture(scope="module")
def live(scans):
    """What a client got from the real service, and the recording that the service made."""
    with (
        LocalService(scans.folder, "reserve_gb = 0\n" + tomli_w.dumps(SITE)) as service,
        sonograde.connect(service.frames_url("zmq"), service.results_url("zmq")) as client,
    ):
        client.send_targets({"T": PLACE})
        hold = list(client.play(*scans.rf, speed=3))
        client.mark("core", "T")
        bolus = list(client.play(*scans.dce, device="Contrast", speed=40))
        bolus += client.results(1.5)
    (recording,) = (scans.folder / "recordings").glob("*.mcap")
    return SimpleNamespace(
        grade=[each for each in hold if isinstance(each, sonograde.Grade) and each.status == "ok"][-1],
        perfusion=[each for each in bolus if isinstance(each, sonograde.Perfusion) and each.final][-1],
        maps={each.name: each for each in bolus if isinstance(each, sonograde.PlacedMap) and each.final},
        recording=recording,
    )


@pytest.fixture(scope="module")
def bolus(scans):
    mask = np.hypot(CINE.x - 18, CINE.y - 10) < 2
    return sonograde.analyze(scans.dce[0], SITE, scans.dce[1], {"T": PLACE}, region=mask, stream="dce")


def measure(scans, out, kind, rows, *options, status=0):
    """Returns the rows of both tables or, if the command is to fail, its message."""
    sheet = scans.folder / f"{out.name}.csv"
    write_table(sheet, list({name: None for row in rows for name in row}), rows)
    done = run(
        "measure", kind, sheet, "--site", scans.site, "--out", out, "--jobs", 1, *options, status=status
    )
    details = "rois.csv" if kind == "rf" else "pixels.csv"
    return done.stderr if status else (rows_of(out / "rows.csv"), rows_of(out / details))


def core_rows(live, kind):
    clip = {"patient": "A", "file": f"{kind}.npz", "x_mm": PLACE[0], "y_mm": PLACE[1]}
    return [clip, {"patient": "B", "file": str(live.recording), "target": "t"}]


def test_a_hold_has_the_same_numbers_by_every_way_in(scans, live, tmp_path):
    printed = run_json("analyze", scans.folder / "rf.npz", "--site", scans.site, "--target", "T=0,15")
    rows, rois = measure(scans, tmp_path, "rf", core_rows(live, "rf"))
    from_array = sonograde.analyze(scans.rf[0], SITE, scans.rf[1], {"T": PLACE})
    others = (
        sonograde.analyze(scans.folder / "rf.npz", scans.site, targets={"T": PLACE}).grades["T"],
        sonograde.analyze(live.recording).cores[0].hold,
        sonograde.open_recording(live.recording).cores[0].hold,
        from_array.grades["T"],
    )
    assert (live.grade.grade, live.grade.time) == ("GS>=4+3", scans.rf[1][-1])
    for found in [last(printed, "grade", status="ok"), *rows, *from_array.table(), *map(vars, others)]:
        assert found["grade"] == live.grade.grade
        for name in ("time", "score", "aggressive_score", "motion_mm", "snr_db"):
            assert float(found[name]) == getattr(live.grade, name), name
    spectrum = np.array([rows[0][f"spectrum_{number}"] for number in range(1, 51)], np.float32)
    np.testing.assert_array_equal(spectrum, live.grade.spectrum)

    own = [row for row in rois if row["patient"] == "A"]
    assert (len(rois), [row["roi"] for row in own]) == (40, [str(number) for number in range(1, 21)])
    assert (
        tuple(["unknown", "benign", "other", "G3", "G4"].index(row["class"]) for row in own)
        == live.grade.rois
    )
    spectra = [[float(row[f"bin_{number}"]) for number in range(1, 51)] for row in own]
    probabilities = sonograde.load_model("phantom:rf").classify_rois(spectra)
    assert np.nanmean(probabilities[:, 2:].sum(axis=1)) == pytest.approx(live.grade.score, abs=1e-6)


def test_a_bolus_has_the_same_numbers_by_every_way_in(scans, live, bolus, tmp_path):
    command = ("analyze", scans.folder / "dce.npz", "--site", scans.site, "--target", "T=0,15")
    printed = last(run_json(*command), "perfusion", final=True)
    whole_plane = {"patient": "A", "file": "dce.npz"}
    (*rows, plane), pixels = measure(scans, tmp_path, "dce", [*core_rows(live, "dce"), whole_plane])
    expected = live.perfusion
    assert expected.parameters["mu"] == pytest.approx(14, rel=0.1)
    assert printed["parameters"] == bolus.perfusions["T"].parameters == expected.parameters
    np.testing.assert_array_equal(bolus.perfusions["T"].curve.measured_db, expected.curve.measured_db)
    assert printed["confidence"] == bolus.perfusions["T"].confidence == expected.confidence
    for row in rows:
        assert {name: float(row[name]) for name in expected.parameters} == expected.parameters
        assert (row["status"], float(row["confidence"])) == (expected.status, expected.confidence)

    own = [row for row in pixels if row["row"] == plane["row"]]
    index = tuple(np.array([row[name] for row in own], int) for name in ("map_row", "map_column"))
    assert len(own) == int(plane["pixels"]) == CINE.x.size
    assert len(live.maps) == 17
    for name, each in live.maps.items():
        np.testing.assert_array_equal(bolus.maps[name].values, each.values)
        np.testing.assert_array_equal(bolus.maps[name].index_to_world, each.index_to_world)
        column = np.array([row[name.removeprefix("dce.")] or "nan" for row in own], np.float32)
        np.testing.assert_array_equal(column, each.values[index])
    places = [(float(row["x_mm"]), float(row["y_mm"]), 0) for row in own]
    np.testing.assert_allclose(places, bolus.maps["dce.mu"].positions_mm()[index])


def test_measure_keeps_the_sheets_order_and_text_and_says_why_a_row_has_nothing(scans, tmp_path):
    (scans.folder / "junk.npz").write_bytes(b"junk")
    core = {"patient": "=A", "file": "rf.npz", "x_mm": 0, "y_mm": 15, "Jar": "007", "score": "+high"}
    sheet = [core, core | {"file": "junk.npz"}, core | {"x_mm": 40}, core | {"y_mm": 30, "Jar": "1e3"}]
    rows, rois = measure(scans, tmp_path, "rf", sheet)
    assert [row["status"] for row in rows] == ["ok", "unreadable", "out_of_plane", "ok"]
    assert [bool(row["reason"]) for row in rows] == [False, True, True, False]
    assert [(row["row"], row["Jar"]) for row in rois] == [("2", "007")] * 20 + [("5", "1e3")] * 20
    assert {(row["patient"], row["sheet_score"]) for row in rows} == {("'=A", "'+high")}
    assert {(row["patient"], row["score"]) for row in rois} == {("'=A", "'+high")}

    assert "No row" in measure(scans, tmp_path, "rf", sheet[1:2], status=2)
    (tmp_path / "rows.csv").write_text("my own table")
    assert "would be replaced" in measure(scans, tmp_path, "rf", sheet, status=2)


def test_measure_gives_the_pixels_under_a_mask_their_labels(scans, bolus, tmp_path):
    mask = np.zeros(CINE.shape, np.uint8)
    mask[18:22, 34:38], mask[30:32, 10:14] = 2, 1
    Image.fromarray(mask).save(scans.folder / "mask.png")
    (row,), pixels = measure(
        scans, tmp_path, "dce", [{"patient": "A", "file": "dce.npz", "mask": "mask.png"}]
    )
    assert [each["label"] for each in pixels] == ["malignant"] * 16 + ["benign"] * 8
    assert float(row["mu"]) == pytest.approx(np.median(bolus.maps["dce.mu"].values[mask > 0]))


def test_a_recording_gives_its_cores_holds_frames_and_maps(scans, live):
    case = sonograde.open_recording(live.recording)
    (hold,) = case.holds
    assert (hold.target, hold.core.number, hold.grade.score) == ("T", 1, live.grade.score)
    for found, sent in zip(hold.frames(), scans.rf, strict=True):
        np.testing.assert_array_equal(found, sent[-100:])
    np.testing.assert_array_equal([each.pixels for each in case.frames("rf")], scans.rf[0])
    np.testing.assert_array_equal(list(case.maps("dce.mu"))[-1].values, live.maps["dce.mu"].values)
    (row,) = case.table()
    assert (row["target"], row["score"], row["dce_mu"]) == (
        "T",
        hold.grade.score,
        live.perfusion.parameters["mu"],
    )


def test_an_analysis_gives_its_regions_and_saves_what_its_tables_hold(bolus, tmp_path):
    assert bolus.regions[1].parameters["mu"] == pytest.approx(14, rel=0.1)
    bolus.save(tmp_path)
    np.testing.assert_array_equal(nrrd.read(str(tmp_path / "dce.mu.nrrd"))[0][..., 0].T, bolus.maps["dce.mu"])
    for name, column in (("targets", "dce_mu"), ("curves", "fitted_db"), ("regions", "kappa")):
        written, given = rows_of(tmp_path / f"{name}.csv"), bolus.table(name)
        assert [list(row) for row in written] == [list(row) for row in given]
        assert [float(row[column]) for row in written] == [row[column] for row in given]


@pytest.mark.parametrize("flip", [(1, 1), (-1, -1)])
def test_a_map_is_plotted_where_its_pixels_lie(flip):
    matrix = np.diag([0.5 * flip[0], 2.0 * flip[1], 1, 1])
    matrix[:2, 3] = 3, 10
    values = np.arange(12, dtype=np.float32).reshape(3, 4)
    shown = sonograde.PlacedMap(name="dce.mu", time=0, pixels=values, index_to_world=matrix)
    (image,) = (axes := shown.plot(Figure().add_subplot())).images
    for place, value in zip(shown.positions_mm().reshape(-1, 3), values.ravel(), strict=True):
        x, y = axes.transData.transform(place[:2])
        assert image.get_cursor_data(SimpleNamespace(x=x, y=y)) == value
    assert image.colorbar.ax.get_ylabel() == "s"


def test_targets_may_come_from_a_file(scans, live, tmp_path):
    (tmp_path / "targets.csv").write_text("name,x,y,z\nT,0,-15,0\n")
    found = sonograde.analyze([scans.folder / "rf.npz"], SITE, targets=tmp_path / "targets.csv", axes="LPS")
    assert found.grades["T"].score == live.grade.score


def test_a_model_replaces_the_sites_and_scores_parameters_itself(scans, bolus):
    site, model = tomllib.loads(scans.site.read_text()), sonograde.load_model("phantom:dce")
    del site["rf"]["model"]
    statuses = [
        sonograde.analyze(scans.rf[0], site, scans.rf[1], {"T": PLACE}, model=each).grades["T"].status
        for each in (None, "phantom:rf")
    ]
    assert statuses == ["no_model", "ok"]
    parameters = {name.removeprefix("dce."): each for name, each in bolus.maps.items()}
    np.testing.assert_array_equal(model.classify_pixels(parameters)[1], bolus.maps["dce.confidence"].values)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"times": None}, "frame_rate_hz"),
        ({"times": [0.0, 0.4]}, "one number for each frame"),
        ({"source": np.zeros((5, 5))}, r"must be \(frames, rows, columns\)"),
        ({"source": [np.zeros((5, 5)), np.zeros((4, 5))]}, "one shape"),
        ({"source": "cine.npz"}, "`times` is for an array"),
        ({"site": {"dce": {"spacing": 1}}}, "not a setting"),
        ({"targets": {"T": (1, np.nan)}}, "in millimetres"),
        ({"targets": {"T": 5}}, "in millimetres"),
        ({"targets": [(1, 5)]}, "must be a dictionary"),
        ({"region": np.full(CINE.shape, 0.5)}, "whole numbers"),
        ({"model": "phantom:rf"}, "no such stream"),
        ({"stream": "mri"}, '"rf" or "dce"'),
    ],
)
def test_a_mistake_is_an_input_error_that_names_its_cause(scans, changes, cause):
    arguments = {"source": scans.dce[0][:5], "site": SITE, "times": scans.dce[1][:5]}
    with pytest.raises(sonograde.InputError, match=cause):
        sonograde.analyze(**arguments | changes)
