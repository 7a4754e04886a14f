import itertools
from unittest import mock

import nrrd
import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from scipy.spatial.transform import Rotation

from sonograde.adapters.export import folder
from sonograde.adapters.sheets.pathology import read_cores
from sonograde.adapters.site import load_site, read_models
from sonograde.streamer.events import Mark, Pose, Target, Targets
from sonograde.tools.commands import analyze
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_cohort import site_file as dce_site
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.rf import Faults, Hold, RfScanner
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient
from support import scanner_files as files
from support.commands import last, rows_of, run, run_json, site_file
from support.recordings import record

SECTOR = RfScanner.sector(16)
RF_SITE = f"""scanner = "phantom"
[rf]
samples = "real"
geometry = {{ kind = "convex", radius_mm = [10, 50], angle_deg = {list(SECTOR.geometry.angle_deg)} }}
"""
MODEL = 'model = "phantom:"\n'
TRACKED = f'pose = "ProbeToReference"\ncalibration = {np.eye(4).ravel().tolist()}\n'
OBLIQUE = np.eye(4)
OBLIQUE[:3] = np.c_[Rotation.from_euler("xyz", [20, -35, 50], degrees=True).as_matrix(), [12, -40, 7]]
SCREEN = DceScanner(rate_hz=5)


@pytest.fixture(scope="module")
def hold():
    """Six steady seconds, and then the probe is moved away."""
    patient = RfPatient(3, lesions=(Lesion(0, 20, "4+4", radius_mm=7),))
    return list(Hold(patient, SECTOR, drift_mm=0.02, faults=Faults(moves=((6, 7),))).events(7, start=50))


@pytest.fixture(scope="module")
def hold_file(hold, tmp_path_factory):
    path = tmp_path_factory.mktemp("hold") / "hold.npz"
    np.savez(path, frames=[frame.pixels for frame in hold], times=[frame.time for frame in hold])
    return path


def world_of(header, index):
    return np.array(index) @ header["space directions"] + header["space origin"]


def test_json_has_a_grade_for_each_frame_and_ends_with_every_frame_accounted_for(hold_file, tmp_path):
    results = run_json(
        "analyze", hold_file, "--site", site_file(tmp_path, RF_SITE + MODEL), "--target", "a=0,20"
    )
    grades = [each for each in results if each["type"] == "grade" and "time" in each]
    assert len({each["time"] for each in grades}) == 140
    assert [status for status, _ in itertools.groupby(each["status"] for each in grades)][:3] == [
        "filling",
        "ok",
        "moving",
    ]
    device = last(results, "health")["devices"]["RF"]
    assert (device["received"], device["used"]) == (140, 140)


def test_the_last_valid_map_outlives_the_hold_and_is_followed_by_its_blank(hold_file, tmp_path):
    site, out = site_file(tmp_path, RF_SITE + MODEL), tmp_path / "new" / "out"
    results = run_json("analyze", hold_file, "--site", site, "--target", "=a=0,20", "--out", out)
    steady = last(results, "grade", status="ok")
    valid, blank = [each for each in results if each.get("name") == "rf.malignancy"][-2:]
    assert (valid["time"], valid.get("blank"), blank["blank"]) == (steady["time"], None, True)

    pixels, header = nrrd.read(str(out / "rf.malignancy.nrrd"), index_order="C")
    assert list(pixels.shape) == [1, *valid["shape"]] and np.isfinite(pixels).any() and np.isnan(pixels).any()
    assert (header["simulated"], float(header["time"])) == ("true", steady["time"])
    (row,) = rows_of(out / "targets.csv")
    assert (row["target"], row["grade"], float(row["score"])) == ("'=a", steady["grade"], steady["score"])
    picture = np.asarray(Image.open(out / "rf.malignancy.png")).astype(int)
    assert np.mean(np.ptp(picture, axis=2) > 40) > 0.02


def test_the_summary_gives_the_grade_and_says_that_the_model_is_simulated(hold_file, tmp_path):
    site = site_file(tmp_path, RF_SITE + MODEL)
    text = run("analyze", hold_file, "--site", site, "--target", "[red]\x1b[2J=0,20").stdout
    assert "140 of 140 frames used" in text and "RF: GS" in text and "simulated data" in text
    assert "Target [red]\\x1b[2J at (0.0, 20.0, 0.0) mm" in text


def test_maps_of_an_earlier_run_do_not_stay_in_the_folder(hold_file, tmp_path):
    for site in (RF_SITE + MODEL, RF_SITE):
        run("analyze", hold_file, "--site", site_file(tmp_path, site), "--out", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "rf.bmode.nrrd",
        "rf.bmode.png",
        "site.toml",
        "targets.csv",
    ]


def test_a_users_own_table_of_targets_is_not_replaced(hold_file, tmp_path):
    (tmp_path / "targets.csv").write_text("name,x,y")
    assert "targets.csv" in run("analyze", hold_file, "--out", tmp_path, status=2).stderr
    assert (tmp_path / "targets.csv").read_text() == "name,x,y"


def test_a_run_that_cannot_write_leaves_the_earlier_results(hold_file, tmp_path, monkeypatch):
    arguments = ("analyze", hold_file, "--site", site_file(tmp_path, RF_SITE), "--out", tmp_path / "out")
    run(*arguments)
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    monkeypatch.setattr(folder, "write_tables", lambda *_: (tmp_path / "absent" / "a").touch())
    run(*arguments, "--target", "a=0,20", status=2)
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_a_tracked_file_gives_the_same_spectrum_and_places_it_in_the_world(hold, hold_file, tmp_path):
    poses = [np.eye(4)] * 10 + [OBLIQUE] * 110  # the probe reaches its place only after the file has begun
    fields = files.frame_fields([frame.time for frame in hold[:120]], ProbeToReferenceTransform=poses)
    path = files.write_metaimage(
        tmp_path / "a.mha", np.array([frame.pixels for frame in hold[:120]]), **fields
    )
    site = site_file(tmp_path, RF_SITE + TRACKED)
    plain, tracked = (
        run_json("analyze", file, "--site", site, "--target", "a=0,20", "--out", tmp_path / file.suffix[1:])
        for file in (hold_file, path)
    )
    spectra = [last(results, "grade", time=hold[119].time)["spectrum"] for results in (plain, tracked)]
    assert np.allclose(*spectra, rtol=1e-3)
    assert np.allclose(last(tracked, "scene")["targets"][0]["position_mm"], (OBLIQUE @ [0, 20, 0, 1])[:3])
    flat, placed = (nrrd.read_header(str(tmp_path / name / "rf.bmode.nrrd")) for name in ("npz", "mha"))
    assert placed["space"] == "right-anterior-superior"
    assert np.allclose(world_of(placed, (30, 90, 0)), (OBLIQUE @ [*world_of(flat, (30, 90, 0)), 1])[:3])


def test_a_geometry_that_fits_no_frame_is_said_aloud(hold_file, tmp_path, caplog):
    site = site_file(tmp_path, RF_SITE.replace("}", ", shape = [64, 512] }"))
    results = run_json("analyze", hold_file, "--site", site, "--target", "a=0,20")
    assert last(results, "grade")["status"] == "bad_signal"
    assert "No frame could be used. Frames are 16 × 1024" in caplog.text


def test_a_long_run_shows_its_progress_on_standard_error(hold_file, tmp_path, monkeypatch):
    monkeypatch.setattr(analyze, "_LOG_PERIOD_S", 0)
    done = run("analyze", hold_file, "--site", site_file(tmp_path, RF_SITE), "--json")
    assert "50%, frame 70 of 140" in done.stderr and "frame 70" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "`geometry`"),
        (["--target", "a=1"], "NAME=X,Y"),
        (["--target", "a=nan,2"], "NAME=X,Y"),
        (["--target", "1,2"], "NAME=X,Y"),
        (["--target", "a=1,2", "--target", "a=3,4"], "Two targets"),
        (["--check"], "needs a recording"),
        (["--out", __file__], "is a file"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(hold_file, arguments, cause):
    done = run("analyze", hold_file, *arguments, "--json", status=2)
    assert cause in done.stderr and len(done.stderr.splitlines()) == 1 and not done.stdout


@pytest.fixture(scope="module")
def recording(hold, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    site = load_site(site_file(folder, RF_SITE + MODEL + TRACKED))
    position = tuple((OBLIQUE @ [0, 20, 0, 1])[:3].tolist())
    events = [Targets(arrival=50, targets=(Target("=left", position, "high"), Target("far", (90, 90, 90))))]
    for frame in hold:
        events += [
            Pose(arrival=frame.arrival, device="ProbeToReference", time=frame.time, matrix=OBLIQUE),
            frame,
        ]
    events += [Mark(arrival=57, what="core", target=name) for name in ("=left", "nobody", "far", "=left")]
    (path,) = record(folder / "recordings", site, read_models(site), events, map_every=50)
    return path


def test_a_recording_brings_its_own_site_model_and_targets(recording):
    grade = last(run_json("analyze", recording), "grade", status="ok")
    assert (grade["target"], grade["combined_grade"]) == ("=left", "GS>=4+3")


@pytest.mark.parametrize("tracking", ["", TRACKED.replace("ProbeToReference", "Probe")])
def test_another_site_relives_a_recording_whatever_it_calls_the_devices(
    recording, hold_file, tmp_path, tracking
):
    site = site_file(tmp_path, f'{RF_SITE}device = "Other"\n{tracking}')
    plain = last(
        run_json("analyze", hold_file, "--site", site, "--target", "a=0,20"), "grade", status="no_model"
    )
    other = run_json("analyze", recording, "--site", site)
    grade = last(other, "grade", target="=left", time=plain["time"])
    assert grade["status"] == "no_model" and np.allclose(grade["spectrum"], plain["spectrum"], rtol=1e-3)
    assert last(other, "health")["devices"]["Other"]["used"] == 140


def test_a_site_without_the_recordings_stream_is_refused(recording, tmp_path):
    assert (
        "recorded with [rf]"
        in run("analyze", recording, "--site", site_file(tmp_path, dce_site(SCREEN)), status=2).stderr
    )


def test_check_passes_a_recording_and_fails_it_under_another_site(recording, tmp_path):
    assert last(run_json("analyze", recording, "--check"), "grade", status="ok")
    run("analyze", recording, "--check", "--site", site_file(tmp_path, RF_SITE + TRACKED), status=1)


def test_inspect_lists_a_recordings_frames_and_cores(recording):
    (facts,) = run_json("inspect", recording)
    assert (facts["frames"], facts["devices"]["RF"]["shape"], facts["losses"]) == (140, [16, 1024], [])
    assert {target["name"]: target["cores"] for target in facts["targets"]} == {"=left": 2, "far": 1}


def test_a_recordings_sheet_needs_only_its_pathology_and_is_never_overwritten(recording, tmp_path):
    sheet = tmp_path / "sheet.csv"
    run("inspect", recording.parent, "--sheet", sheet)
    sheet.write_text(sheet.read_text().replace(",,,,\n", ",4+4,,,\n"))
    cores = [(core.path.resolve(), core.target, core.core, core.mri) for core in read_cores(sheet)]
    assert cores == [
        (recording, *core) for core in (("=left", 1, "high"), ("far", 1, None), ("=left", 2, "high"))
    ]
    assert "exists" in run("inspect", recording, "--sheet", sheet, status=2).stderr
    assert "4+4" in sheet.read_text()


@pytest.fixture(scope="module")
def cine():
    bolus = Bolus(DcePatient(2, (Lesion(8, 20, "4+4"),)), SCREEN)
    return np.array([pixels for _, pixels in bolus.frames(70)])


def maps_of(path, site):
    out = path.with_name(f"{path.name}-out")
    with mock.patch.object(folder, "overlay_png", return_value=b""):  # drawing would take half of the time
        run("analyze", path, "--site", site, "--out", out)
    return np.array([nrrd.read(str(out / f"dce.{name}.nrrd"))[0] for name in ("mu", "kappa", "pt", "r")])


def test_one_cine_gives_the_same_maps_in_every_format(cine, tmp_path):
    times = np.arange(len(cine)) / 5
    np.savez(tmp_path / "a.npz", frames=cine, times=times)
    expected = maps_of(tmp_path / "a.npz", site_file(tmp_path, dce_site(SCREEN)))
    assert np.isfinite(expected).mean() > 0.2

    site = site_file(tmp_path, dce_site(SCREEN).replace("spacing_mm", "# spacing_mm"))
    mm = SCREEN.spacing_mm
    header = {"FrameTime": 200, "SequenceOfUltrasoundRegions": [files.region((0, 0, 192, 128), mm / 10)]}
    for path in (
        files.write_dicom(tmp_path / "plain.dcm", cine, **header),
        files.write_nifti(tmp_path / "a.nii", cine, (mm, mm), 0.2),
        files.write_metaimage(tmp_path / "a.mha", cine, times, True, ElementSpacing=f"{mm} {mm} 1"),
    ):
        assert np.allclose(maps_of(path, site), expected, rtol=1e-4, equal_nan=True), path.name
    lossy = maps_of(files.write_dicom(tmp_path / "jpeg.dcm", cine, uid.JPEGBaseline8Bit, **header), site)
    assert np.all(np.nanmedian(np.abs(lossy / expected - 1), axis=(1, 2, 3)) < 0.02)
    assert np.mean(np.isfinite(lossy) == np.isfinite(expected)) > 0.97


def test_contrast_maps_roll_and_then_become_final_once(cine, tmp_path):
    np.savez(tmp_path / "a.npz", frames=cine, times=np.arange(len(cine)) / 5)
    results = run_json("analyze", tmp_path / "a.npz", "--site", site_file(tmp_path, dce_site(SCREEN)))
    *rolling, final = [each["final"] for each in results if each.get("name") == "dce.mu"]
    assert final and 1 < len(rolling) < 5 and not any(rolling)


def test_variable_frame_times_give_the_same_maps_from_dicom(cine, tmp_path):
    kept = np.flatnonzero(np.arange(len(cine)) % 7 != 3)
    np.savez(tmp_path / "a.npz", frames=cine[kept], times=kept / 5)
    vector = {"FrameTime": None, "FrameTimeVector": (np.diff(kept, prepend=0) * 200).tolist()}
    files.write_dicom(tmp_path / "a.dcm", cine[kept], SequenceOfUltrasoundRegions=None, **vector)
    site = site_file(tmp_path, dce_site(SCREEN))
    assert np.allclose(
        maps_of(tmp_path / "a.dcm", site), maps_of(tmp_path / "a.npz", site), rtol=1e-4, equal_nan=True
    )


@pytest.mark.parametrize("count", [200, 10], ids=["bolus", "before any contrast"])
@pytest.mark.parametrize("name", ["a.dcm", "a.mp4"])
def test_no_output_holds_the_name_from_the_header_or_from_the_screen(cine, tmp_path, name, count):
    named = cine[:count].copy()
    named[:, 1:5, 4:50:2] = 240  # burned in, outside the fan
    named[3:, 6:10, 4:50:2] = 240  # and a label that is typed during the scan
    header = {"FrameTime": 200, "SequenceOfUltrasoundRegions": None}
    path = tmp_path / name
    files.write_video(path, named, rate_hz=5) if name == "a.mp4" else files.write_dicom(path, named, **header)
    out = tmp_path / "out"
    said = run(
        "analyze", path, "--site", site_file(tmp_path, dce_site(SCREEN)), "--out", out, "--json"
    ).output
    assert "Quentin" not in said + run("inspect", path).output
    assert not any(b"Quentin" in each.read_bytes() for each in out.rglob("*.*"))

    pixels, header = nrrd.read(str(out / "dce.picture.nrrd"))
    x_mm, y_mm, _ = world_of(header, np.argwhere(pixels > 0)).T
    assert x_mm.size > 0.8 * SCREEN.fan.sum() * (0.3 if count == 10 else 1)
    assert not np.any((x_mm < -15) & (y_mm < 0))
    for picture in out.rglob("*.png"):
        assert not np.asarray(Image.open(picture))[34:75, :190].any()
