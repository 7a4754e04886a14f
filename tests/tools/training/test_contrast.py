import json
import re
from dataclasses import replace

import nrrd
import numpy as np
import pytest
from PIL import Image

from sonograde.adapters.sheets.table import write_table
from sonograde.adapters.site import Site
from sonograde.models.dce.pixels import MEASURES
from sonograde.models.errors import InputError
from sonograde.models.folder import read_folder
from sonograde.streamer.events import Mark, Pose, Target, Targets
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_cohort import plan_patient, site_file, write_cohort
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.training.dce import features
from sonograde.tools.training.extraction import ExtractionJob
from support.commands import rows_of, run
from support.recordings import record

pytestmark = pytest.mark.seconds(20)

SMALL = DceScanner(96, 64, rate_hz=2)


@pytest.fixture
def rows(contrast_cohort):
    """The cohort's sheet, with paths that hold from anywhere."""
    rows = rows_of(contrast_cohort / "sheet.csv")
    return [row | {name: contrast_cohort / row[name] for name in ("file", "mask")} for row in rows]


@pytest.fixture
def study(contrast_cohort, tmp_path):
    """Runs `train` or `evaluate` on some rows, into the test's folder of that name."""

    def run_on(command, rows, *options, status=0):
        write_table(tmp_path / "sheet.csv", list({name: 0 for row in rows for name in row}), rows)
        common = ("--site", contrast_cohort / "site.toml", "--cache", contrast_cohort / ".sonograde-cache")
        arguments = (command, "dce", tmp_path / "sheet.csv", "--out", tmp_path / command, "--jobs", 1)
        return run(*arguments, *common, *options, status=status).output

    return run_on


def test_evaluation_reads_no_frame_again_and_reports_every_part(
    study, rows, contrast_cohort, tmp_path, monkeypatch
):
    monkeypatch.delattr(ExtractionJob, "open")
    rows[0]["patient"], rows[1]["patient"] = "<script>alert(1)</script>", "=1+1"
    study("evaluate", rows)

    metrics = json.loads((tmp_path / "evaluate/metrics.json").read_text())
    scores = rows_of(tmp_path / "evaluate/scores.csv")
    assert metrics["accuracy"]["mean"] == pytest.approx(np.mean([float(row["accuracy"]) for row in scores]))
    assert metrics["accuracy"] == read_folder(contrast_cohort / "model").manifest.held_out["accuracy"]
    assert metrics["accuracy"]["mean"] > 0.8 and metrics["simulated"]
    assert metrics["confident"]["accuracy"]["mean"] > metrics["accuracy"]["mean"]
    assert {name: each["regions"] for name, each in metrics["regions"].items() if name != "benign"} == {
        "3+3": 2, "3+4": 1, "4+3": 1, "4+4": 1,
    }  # fmt: skip
    assert (metrics["search"]["sets_scored"], metrics["search"]["unknown"]) == (1092, ["grey"])
    assert sum(metrics["search"]["nested"]["npv"]["chosen"].values()) == 5
    assert len(metrics["single"]) == 13 and metrics["single"]["pt"]["threshold"]["accuracy"]["mean"] > 0.7
    assert list(metrics["exclusion"]) == ["confidence", "r2", "probability", "pt"]

    report = (tmp_path / "evaluate/report.html").read_text(encoding="utf-8")
    assert "<script" not in report and "&lt;script&gt;" in report and "Simulated." in report
    assert re.findall(r'(?:src|href)="(\w+):', report) == ["data"] * 5
    assert scores[1]["patient"] == "'=1+1"


def test_the_chosen_set_and_threshold_reach_the_map_that_the_engine_makes(study, rows, tmp_path):
    study("train", rows, "--search", "npv", "--min-confidence", 0.9)
    study("evaluate", rows[:1], "--model", tmp_path / "train")
    assert read_folder(tmp_path / "train").manifest.settings["parameters"] != ["r", "mu", "kappa", "pt"]
    (tmp_path / "site.toml").write_text(site_file(SMALL) + 'model = "train"\n')
    run("analyze", rows[0]["file"], "--site", tmp_path / "site.toml", "--out", tmp_path / "maps")

    malignancy, confidence = (
        nrrd.read(str(tmp_path / f"maps/dce.{name}.nrrd"), index_order="C")[0].squeeze()
        for name in ("malignancy", "confidence")
    )
    assert (confidence[np.isfinite(malignancy)] >= 0.9).all()
    assert np.isfinite(malignancy[confidence >= 0.9]).mean() > 0.9  # the rest are not settled
    assert (confidence < 0.9).any()
    mask = np.asarray(Image.open(rows[0]["mask"]))  # at 0.8 mm, a map's pixels are the frame's
    shown = np.isfinite(malignancy) & (mask > 0)
    confident = json.loads((tmp_path / "evaluate/metrics.json").read_text())["confident"]
    assert confident["kept"]["mean"] == pytest.approx(shown.sum() / (mask > 0).sum())
    assert confident["accuracy"]["mean"] == pytest.approx(
        np.mean((malignancy > 0.5)[shown] == (mask == 2)[shown])
    )


def test_test_patients_have_no_part_in_the_model(study, rows, tmp_path):
    study("train", rows[:3], "--search", "accuracy")
    alone = read_folder(tmp_path / "train").identity
    study(
        "train",
        [row | {"split": "train" if at < 3 else "test"} for at, row in enumerate(rows)],
        "--search",
        "accuracy",
    )
    model = read_folder(tmp_path / "train")
    assert model.identity == alone
    assert (model.manifest.provenance["patients"], model.manifest.held_out["accuracy"]["count"]) == (3, 2)


def test_rows_of_no_use_are_listed_and_the_rest_are_scored(study, rows, contrast_cohort, tmp_path):
    (tmp_path / "cut.npz").write_bytes(rows[0]["file"].read_bytes()[:5000])
    Image.new("L", (50, 40), 1).save(tmp_path / "small.png")
    Image.fromarray(np.uint8(~SMALL.fan) * (np.arange(96) < 3)).save(tmp_path / "outside.png")
    np.savez(
        tmp_path / "dark.npz",
        frames=[Bolus(plan_patient(0, 0), SMALL).frame(t / 2) for t in range(12)],
        times=np.arange(12) / 2,
    )
    causes = {
        "cut.npz": {"file": "cut.npz"},
        "50 wide and 40 high": {"mask": "small.png"},
        "inside the fan": {"mask": "outside.png"},
        "no bolus": {"file": "dark.npz"},
        "holds only 1": {"bolus": 2},
    }
    said = study(
        "evaluate",
        [rows[0] | change for change in causes.values()] + rows[1:2],
        "--model",
        contrast_cohort / "model",
    )
    *bad, good = rows_of(tmp_path / "evaluate/scores.csv")
    assert "5 of 6 rows were left out" in said and not good["status"] and float(good["auc"]) > 0.8
    assert "flatter" in said
    for cause, row in zip(causes, bad, strict=True):
        assert (row["status"], row["accuracy"]) == ("unusable", "") and cause in row["reason"]


def test_too_few_patients_or_a_missing_class_gives_a_message_and_no_model(study, rows, tmp_path):
    assert "Too few patients: 2" in study("train", rows[:2], status=2)
    Image.fromarray(np.asarray(Image.open(rows[0]["mask"])) % 2).save(tmp_path / "benign.png")
    benign = [row | {"mask": "benign.png"} for row in rows[:3]]
    assert "malignant (2) pixels in 0 of the patients" in study("train", benign, status=2)
    assert not (tmp_path / "train").exists()


def test_a_model_that_finds_no_cancer_can_be_evaluated_but_not_served(study, rows, contrast_cohort, tmp_path):
    assert read_folder(contrast_cohort / "model").manifest.settings["beats_chance"]
    for at in (1, 3):
        mask = np.asarray(Image.open(rows[at]["mask"]))
        Image.fromarray(np.uint8([0, 2, 1])[mask]).save(tmp_path / f"swapped{at}.png")
        rows[at]["mask"] = f"swapped{at}.png"
    assert "not served" in study("train", rows)
    assert "not served" in study("evaluate", rows[:1], "--model", tmp_path / "train")
    assert "not served" in (tmp_path / "evaluate/report.html").read_text(encoding="utf-8")
    (tmp_path / "site.toml").write_text(site_file(SMALL) + 'model = "train"\n')
    refused = run("analyze", rows[0]["file"], "--site", tmp_path / "site.toml", status=2)
    assert "no better than chance" in refused.output


def test_a_given_model_that_is_wrong_or_scores_few_patients_is_warned_of(
    study, rows, contrast_cohort, tmp_path
):
    for at, row in enumerate(rows):
        Image.fromarray(np.uint8([0, 2, 1])[np.asarray(Image.open(row["mask"]))]).save(tmp_path / f"{at}.png")
    swapped = [row | {"mask": f"{at}.png"} for at, row in enumerate(rows)]
    said = study("evaluate", swapped, "--model", contrast_cohort / "model")
    report = (tmp_path / "evaluate/report.html").read_text(encoding="utf-8")
    for warning in "On this sheet, the model did not find cancer", "Too few patients":
        assert warning in " ".join(said.split()) and warning in report
    assert "Sheet: sheet.csv. Scanner: phantom." in report and "Mean transit time" in report


def test_each_figure_counts_only_the_patients_whose_pixels_got_a_class(
    study, rows, contrast_cohort, tmp_path
):
    for at in 1, 2, 3:
        clip = np.load(rows[at]["file"])
        np.savez(tmp_path / f"hurried{at}.npz", frames=clip["frames"], times=0.3 * clip["times"])
    strange = [rows[at] | {"file": f"hurried{at}.npz"} for at in (1, 2, 3)]
    said = " ".join(study("evaluate", [rows[0], *strange], "--model", contrast_cohort / "model").split())
    assert "Scored 1 planes of 1 patients" in said and "In 3 of 4 rows no pixel got a class" in said
    assert re.search(r"sensitivity \d+% \(n = 1\)", said)
    assert "± –" not in (tmp_path / "evaluate/report.html").read_text(encoding="utf-8")


def test_a_clip_that_ends_in_black_frames_is_scored(study, rows, contrast_cohort, tmp_path):
    clip = dict(np.load(rows[0]["file"]))
    np.savez(
        tmp_path / "black.npz",
        frames=clip["frames"] * (clip["times"] < 66)[:, None, None],
        times=clip["times"],
    )
    study("evaluate", [rows[0] | {"file": "black.npz"}], "--model", contrast_cohort / "model")
    (score,) = rows_of(tmp_path / "evaluate/scores.csv")
    assert float(score["auc"]) > 0.8


def test_a_model_is_trained_from_biopsy_cores_with_no_mask(study, rows, tmp_path):
    cores = []
    for person, row in enumerate(rows):
        (lesion,) = plan_patient(0, person).lesions
        others = [(x, 18) for x in (-12, 0, 12) if np.hypot(x - lesion.x_mm, 18 - lesion.y_mm) > 9]
        places = [(lesion.x_mm, lesion.y_mm, lesion.gleason), *((x, y, "benign") for x, y in others)]
        cores += [
            {"patient": row["patient"], "file": row["file"], "x_mm": x, "y_mm": y, "gleason": gleason}
            for x, y, gleason in places
        ]
    cores.append(cores[0] | {"x_mm": 36, "y_mm": -3})
    assert f"Trained on {len(cores) - 1} cores in 5 planes of 5 patients" in " ".join(
        study("train", cores).split()
    )
    study("evaluate", [*cores, cores[0] | {"x_mm": 1, "y_mm": 19, "gleason": "pending"}])
    *scores, outside, pending = rows_of(tmp_path / "evaluate/scores.csv")
    assert (pending["status"], pending["gleason"], pending["x_mm"]) == ("no_pathology", "pending", "1")
    assert "lies in the fan" in outside["reason"]
    right = [
        (float(score["score"]) > 0.5) == (core["gleason"] != "benign")
        for score, core in zip(scores, cores, strict=False)
        if score["score"]
    ]
    assert len(right) > 10 and np.mean(right) > 0.75
    assert "trained on some of these planes" in " ".join(
        study("evaluate", rows[:1], "--model", tmp_path / "train").split()
    )
    assert "needs a `mask`, or a `target`" in study("train", [cores[0] | {"x_mm": "", "y_mm": ""}], status=2)


def test_two_models_give_paired_differences_and_each_its_own_evaluation(
    study, rows, contrast_cohort, tmp_path
):
    own = ("--model", contrast_cohort / "model")
    assert "comparison flatters it" in " ".join(study("evaluate", rows, *own, "--model", "phantom:").split())
    metrics = json.loads((tmp_path / "evaluate/metrics.json").read_text())
    first, other = (
        np.mean([float(row["accuracy"]) for row in rows_of(tmp_path / "evaluate" / name / "scores.csv")])
        for name in metrics["models"]
    )
    difference = metrics["differences"][metrics["models"][1]]["accuracy"]["difference"]
    assert difference["low"] < difference["value"] == pytest.approx(other - first, abs=1e-4)
    assert "more than once" in study("evaluate", rows, *own, *own, status=2)


def test_another_scanner_is_refused(study, rows, contrast_cohort, tmp_path):
    (tmp_path / "other.toml").write_text(site_file(SMALL).replace('"phantom"', '"room-2"'))
    assert "row 2" in study("train", [rows[0] | {"site": "other.toml"}, *rows[1:]], status=2)
    options = ("--site", tmp_path / "other.toml", "--model", contrast_cohort / "model")
    assert "trained on scanner 'phantom'" in study("evaluate", rows, *options, status=2)


def test_a_rows_own_site_and_range_place_its_mask_on_another_screen(study, rows, contrast_cohort, tmp_path):
    screen = DceScanner(192, 128, 2, dynamic_range_db=55, dual_panel=True, probe_at_bottom=True, tint=True)
    write_cohort(tmp_path / "other", 1, 7, screen)
    (tmp_path / "other/site.toml").write_text(site_file(replace(screen, dynamic_range_db=20)))
    row = {
        "patient": "X",
        "file": "other/P001-1.npz",
        "mask": "other/P001-1-mask.png",
        "site": "other/site.toml",
    }
    said = study("evaluate", [row | {"dynamic_range_db": 55}], "--model", contrast_cohort / "model")
    assert "flatter" not in said
    (score,) = rows_of(tmp_path / "evaluate/scores.csv")
    assert float(score["auc"]) > 0.95 and float(score["classified"]) > 0.5


def test_each_bolus_of_a_tracked_recording_gives_its_own_features(tmp_path):
    identity = np.eye(4).ravel().tolist()
    site = Site(scanner="phantom", dce=SMALL.settings(pose="Probe", calibration=identity))
    boluses = [Bolus(plan_patient(0, 3, plane), SMALL) for plane in range(2)]

    def events():
        yield Targets(arrival=0, targets=(Target("T1", (12, -4, 0)), Target("T2", (10, -14, 12))))
        for number, bolus in enumerate(boluses):
            pose = np.array([[0, -1, 0, 30], [1, 0, 0, -9], [0, 0, 1, 12 * number], [0, 0, 0, 1.0]])
            for frame in bolus.events(126, start=1 + 126 * number):
                yield Pose(arrival=frame.arrival, device="Probe", time=frame.time, matrix=pose)
                yield frame
                if frame.time == 6 + 126 * number:
                    yield Mark(arrival=frame.arrival, what="bolus")
        yield Mark(arrival=frame.arrival, what="core", target="T2")

    (recording,) = record(tmp_path, site, {}, events(), map_every=1000)
    Image.fromarray(boluses[1].mask()).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match="holds 2 boluses"):
        features.plane_features(ExtractionJob(recording, site, None, (tmp_path / "mask.png",)))
    second = features.plane_features(ExtractionJob(recording, site, 2, (tmp_path / "mask.png",)))
    measured, true = (
        second["values"][MEASURES.index("pt")],
        boluses[1].truth(*SMALL.positions).pt[boluses[1].mask() > 0],
    )
    assert np.corrcoef(measured[np.isfinite(measured)], true[np.isfinite(measured)])[0, 1] > 0.85

    places = [
        ("t1", None, None, None),
        ("T2", None, 1, None),
        ("T1", None, None, 2),
        ("T3", None, None, None),
    ]
    found = features.core_features(
        ExtractionJob(recording, site, tuple(features.ContrastCoreLocation(*each) for each in places))
    )
    assert (found["0.bolus"], found["1.bolus"]) == (1, 2)
    x_mm, y_mm = (each[found["1.chosen"]].mean() for each in SMALL.positions)
    assert (x_mm, y_mm) == pytest.approx((-5, 20), abs=0.3)
    assert "12.0 mm from the plane" in str(found["2.problem"]) and "no target T3" in str(found["3.problem"])
