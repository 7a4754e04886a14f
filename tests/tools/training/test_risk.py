"""From a sheet to a served risk."""

import json
from dataclasses import replace

import numpy as np
import pytest

from sonograde.adapters.recording.check import check_recording
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.sheets.table import write_table
from sonograde.adapters.site import load_site, read_models, site_text
from sonograde.models.errors import InputError
from sonograde.models.folder import read_folder, write_folder
from sonograde.models.risk import RiskInputs, RiskModel, risks
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import ModelChange, TargetEdit
from sonograde.streamer.results import Findings, Grade
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.rf import Hold
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient
from sonograde.tools.training.rf.cores import read_rows
from sonograde.tools.training.risk.sources import contrast_scores
from sonograde.tools.training.study import Study
from support.commands import rows_of, run
from support.recordings import SMALL, record, retrained
from support.room import Room

pytestmark = pytest.mark.seconds(15)

PROCEDURE = replace(SMALL, dce=DceScanner(96, 64, 2), bolus_s=125)


def command(folder, name, *more, sheet="sheet.csv", out="risk", **options):
    given = (folder / sheet, "--site", folder / "site.toml", "--out", folder / out, "--jobs", 1)
    return " ".join(run(name, "risk", *given, *more, **options).output.split())


def changed(model, **settings):
    manifest = model.manifest.model_copy(update={"settings": model.manifest.settings | settings})
    return replace(model, manifest=manifest)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Six patients' clips, with a benign and a cancerous core in each, and the risk model of those."""
    folder, rows = tmp_path_factory.mktemp("risk"), []
    for person in range(6):
        lesions = (Lesion(0, 27, "4+4", 5),)
        times, frames = zip(*Hold(RfPatient(10 + person, lesions), PROCEDURE.rf).frames(5.2), strict=True)
        np.savez(folder / f"rf{person}.npz", frames=frames, times=times)
        bolus, times = Bolus(DcePatient(10 + person, lesions), PROCEDURE.dce), np.arange(250) / 2
        np.savez(folder / f"dce{person}.npz", frames=[*map(bolus.frame, times.tolist())], times=times)
        own = {"patient": person, "file": f"rf{person}.npz", "contrast_file": f"dce{person}.npz", "x_mm": 0}
        rows += [
            own | {"y_mm": 12, "gleason": "benign", "mri": (2, 3, 2, 2, 3, "")[person]},
            own | {"y_mm": 27, "gleason": "4+4", "mri": (5, 4, 3, 5, 4, 4)[person]},
        ]
    write_table(folder / "sheet.csv", list(rows[0]), rows)
    (folder / "site.toml").write_text(site_text(PROCEDURE.site(None)) + '[risk]\nmodel = "risk"\n')
    assert "12 cores of 6 patients" in command(folder, "train")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return read_folder(folder / "risk")


def test_the_evaluation_has_each_source_alone_and_together(folder):
    said = command(folder, "evaluate", out="evaluation")
    assert "too few to trust" in said and "no clinical evidence" in said
    metrics = json.loads((folder / "evaluation/metrics.json").read_text())
    assert list(metrics["sources"]) == ["rf", "contrast", "mri"] and metrics["sources"]["mri"]["cores"] == 11
    assert metrics["beats_chance"] and metrics["auc"]["value"] > 0.9 and metrics["skipped"]["value"] > 0.3
    assert [bool(row["risk"]) for row in rows_of(folder / "evaluation/scores.csv")] == [True] * 12
    assert "Contrast alone" in (folder / "evaluation/report.html").read_text(encoding="utf-8")


def test_only_the_test_patients_of_a_split_are_scored_and_pending_pathology_is_not(folder):
    rows = [
        row | {"split": "test" if row["patient"] == "5" else "train"} for row in rows_of(folder / "sheet.csv")
    ]
    rows[-1]["gleason"] = "pending"
    write_table(folder / "split.csv", list(rows[0]), rows)
    assert "1 cores of 1 patients by the sheet's own split" in command(
        folder, "evaluate", sheet="split.csv", out="split"
    )
    assert [row["status"] for row in rows_of(folder / "split/scores.csv")] == [
        *["training"] * 10,
        "",
        "no_pathology",
    ]


def test_a_cores_risk_takes_in_a_later_bolus_replays_exactly_and_is_that_of_evaluate(folder, model):
    # Each regression uses all that it is given, whatever these few patients showed.
    weights = {"rf": [0.3, 0.2], "contrast": [0.4], "mri": [-1, 1]}
    regressions = [
        {
            "given": given,
            "uses": given,
            "weights": [w for each in given for w in weights[each]],
            "intercept": 0,
        }
        for given in (["rf", "contrast"], ["rf"])
    ]
    write_folder(folder / "other", changed(model, regressions=regressions).manifest, {})
    site, other = load_site(folder / "site.toml"), read_folder(folder / "other")
    events = list(PROCEDURE.events(0))
    events.insert(20, ModelChange(arrival=events[19].arrival, stream="risk", folder=other))
    (path,) = record(folder / "recordings", site, read_models(site), events, map_every=1000)
    recording = Recording(path)
    assert recording.models["risk"] == model.identity and check_recording(recording).passed

    holds = [
        each.cores[-1].hold for each in recording.entries(Findings) if len(getattr(each, "cores", ())) == 2
    ]
    live = [each for each in recording.entries(Grade) if isinstance(each, Grade)]
    assert all((each.risk is not None) == (each.status == "ok") for each in live)
    assert (holds[0].risk_sources, holds[-1].risk_sources) == (("rf",), ("rf", "contrast"))
    assert holds[-1].risk > holds[0].risk and holds[-1].risk_model == other.identity

    rows = [
        {"patient": "A", "file": path, "target": each.name, "gleason": each.gleason} for each in SMALL.spots
    ]
    write_table(folder / "recorded.csv", list(rows[0]), rows)
    both = ("--model", folder / "other", "--model", folder / "risk")
    assert f"{model.identity} less {other.identity}" in command(
        folder, "evaluate", *both, sheet="recorded.csv", out="both"
    )
    assert float(rows_of(folder / "both" / other.identity / "scores.csv")[1]["risk"]) == pytest.approx(
        holds[-1].risk, abs=1e-4
    )
    run("report", path, "--out", folder / "report.html")
    assert f"{holds[-1].risk:.0%}" in (folder / "report.html").read_text(encoding="utf-8")


def test_the_risk_follows_the_mri_level_and_ends_with_its_rf_model(model, tmp_path):
    regressions = [{"given": ["rf", "mri"], "uses": ["mri"], "weights": [-2, 1], "intercept": 0}]
    own, room = changed(model, regressions=regressions), Room()
    room.send(ModelChange, stream="risk", folder=own)
    room.target(mri="high")
    grade = room.scan(110)
    inputs = RiskInputs((grade.score, grade.aggressive_score), mri="high")
    assert (
        grade.risk
        == risks(RiskModel(own).settings.regressions, [inputs])[0]
        == pytest.approx(0.731, abs=1e-3)
    )
    room.send(TargetEdit, name="T", mri="low")
    assert room.grade.risk == pytest.approx(0.119, abs=1e-3)
    room.send(ModelChange, stream="rf", folder=retrained(tmp_path))
    assert room.scan(2).status == "ok" and room.grade.risk is None


def test_a_risk_model_is_served_only_if_it_beat_chance_and_only_beside_its_own_models(
    folder, model, tmp_path
):
    site = load_site(folder / "site.toml")
    retrained(tmp_path)
    with pytest.raises(InputError, match="train risk` again"):
        read_models(site.model_copy(update={"rf": site.rf.model_copy(update={"model": tmp_path})}))
    rows = rows_of(folder / "sheet.csv")
    for row, gleason in zip(rows, ["benign", "4+4", "4+4", "benign"] * 3, strict=True):
        row["gleason"] = gleason
    write_table(folder / "shuffled.csv", list(rows[0]), rows)
    assert "not served" in command(folder, "train", sheet="shuffled.csv", out="chance")
    with pytest.raises(InputError, match="no better than chance"):
        Engine(site, read_models(site) | {"risk": read_folder(folder / "chance")})
    write_table(folder / "few.csv", list(rows[0]), rows[:6])
    assert "Too few patients" in command(folder, "train", sheet="few.csv", out="few", status=2)


def test_contrast_that_is_trained_on_the_sheet_is_scored_out_of_fold(folder):
    site = load_site(folder / "site.toml")
    site = site.model_copy(update={"dce": site.dce.model_copy(update={"model": None})})
    study = Study(folder / "sheet.csv", site, folder / ".sonograde-cache")
    rows = read_rows(study)
    found = contrast_scores(study, rows)
    assert found.out_of_fold and len(found.scores) >= 4
    assert (
        np.mean(
            [
                (found.scores[row.line] > 0.5) == row.pathology.cancer
                for row in rows
                if row.line in found.scores
            ]
        )
        > 0.7
    )
