import json
from dataclasses import replace
from itertools import count

import numpy as np
import onnx
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sonograde.adapters.sheets.table import write_table
from sonograde.adapters.site import load_site
from sonograde.models.errors import InputError
from sonograde.models.folder import PHANTOM_MODELS, ModelFolder, read_folder, write_folder
from sonograde.models.pathology import parse_pathology
from sonograde.models.rf.grading import GRADES
from sonograde.models.validation import patient_splits
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Frame, Target, Targets
from sonograde.streamer.results import Grade
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_cohort import write_cohort
from sonograde.tools.simulator.rf_patient import RfPatient
from sonograde.tools.training import extraction, trainer
from sonograde.tools.training.comparison import compare
from sonograde.tools.training.outputs import write_evaluation
from sonograde.tools.training.rf.cores import as_cohort, measure, read_rows, trainable
from sonograde.tools.training.rf.trainer import RfTrainer, read_network
from sonograde.tools.training.risk.sources import rf_scores
from sonograde.tools.training.study import Study
from support.commands import rows_of, run
from support.graphs import lstm_weights, scikit_pipeline, torch_lstm
from support.models import telling

pytestmark = pytest.mark.seconds(20)

ODD_NAME = "=<img src=x>"


def train(study):
    return trainer.train(RfTrainer(study))


def evaluate(study, model, **options):
    return trainer.evaluate(RfTrainer(study, **options), model)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    write_cohort(folder, patients=11, seed=1, least_cancer_mm=6)
    return folder


@pytest.fixture(scope="module")
def rows(cohort):
    sheet = rows_of(cohort / "sheet.csv")
    return [row | {"split": "train" if row["patient"] <= "P007" else "test"} for row in sheet]


@pytest.fixture(scope="module")
def study(cohort):
    numbers = count()

    def of(rows):
        sheet = cohort / f"{next(numbers)}.csv"
        write_table(sheet, list(rows[0]), rows)
        return Study(sheet, load_site(cohort / "site.toml"), cohort / "cache")

    return of


@pytest.fixture(scope="module")
def model(study, rows, tmp_path_factory):
    folder, trained = tmp_path_factory.mktemp("model"), train(study(rows))
    write_folder(folder, trained.manifest, trained.files)
    return read_folder(folder)


@pytest.fixture(scope="module")
def evaluation(study, rows, cohort):
    (cohort / "junk.npz").write_bytes(b"junk")
    for name, seconds, drift_mm in (("short", 3, 0), ("aside", 1, 0), ("drifting", 5.2, 2.3)):
        times, frames = zip(
            *Hold(RfPatient(1), RfScanner.sector(32), drift_mm=drift_mm).frames(seconds), strict=True
        )
        np.savez(cohort / name, frames=frames, times=times)
    changes = [{"file": f"{name}.npz"} for name in ("junk", "short", "drifting")] + [
        {"file": "aside.npz", "x_mm": 30}
    ]
    bad = [rows[-1] | {"patient": ODD_NAME} | change for change in changes]
    return evaluate(study(rows + bad), None, swaps=2)


def live_grade(cohort, row, model):
    engine, clip = Engine(load_site(cohort / "site.toml"), {"rf": model}), np.load(cohort / row["file"])
    engine.push(Targets(arrival=0, targets=(Target("T", (float(row["x_mm"]), float(row["y_mm"]), 0)),)))
    frames = zip(clip["times"].tolist(), clip["frames"], strict=True)
    events = (Frame(arrival=time, device="RF", time=time, pixels=pixels) for time, pixels in frames)
    return [each for event in events for each in engine.push(event) if isinstance(each, Grade)][-1]


def test_grades_that_are_chance_say_so_live_and_in_the_report(study, rows, cohort):
    def of(*findings):
        return [row | {"split": ""} for row in rows[:21] if row["gleason"] in findings]

    def of_two_patients(*findings):
        return list({row["patient"]: row for row in of(*findings)}.values())[:2]

    cancers = of_two_patients("3+3", "3+4") + of_two_patients("4+3", "4+4")
    trained = train(study(of("benign", "atrophy", "PIN") + cancers))
    assert "only `cancer`" in " ".join(trained.summary)
    model, row = ModelFolder(cohort, trained.manifest, trained.files), of("4+3", "4+4")[0]
    live, found = live_grade(cohort, row, model), evaluate(study([row]), model)
    assert (live.grade, live.reason) == ("cancer", None)
    assert (found.scores[0]["grade"], found.scores[0]["score"]) == (live.grade, pytest.approx(live.score))
    assert "did not tell high from low grade" in found.report


def test_a_model_that_finds_no_cancer_can_be_evaluated_but_not_served(study, rows, cohort, model):
    with pytest.raises(InputError, match="no better than chance"):
        live_grade(cohort, rows[0], telling(model, "nothing"))
    found = evaluate(study([rows[0] | {"split": ""}]), telling(model, "nothing"))
    assert "score" in found.scores[0] and "not served" in " ".join(found.summary)


def test_a_core_without_pathology_is_in_no_figure_and_the_sheets_columns_are_carried(study, rows, model):
    own = [row | {"split": "", "Jar": "007"} for row in rows[:4]]
    own[1:] = [row | {"gleason": text} for row, text in zip(own[1:], ("", "ASAP", "IDC-P"), strict=True)]
    found = evaluate(study(own), model)
    assert [row.get("status") for row in found.scores] == [None, *["no_pathology"] * 3]
    assert [found.metrics[name] for name in ("cores", "without_pathology", "graded_share")] == [1, 3, 1]
    assert "Jar" in found.columns and {row["Jar"] for row in found.scores} == {"007"}


def test_the_manifest_keeps_the_cohort_and_its_held_out_figures_and_names_no_patient(model):
    manifest = model.manifest
    assert (manifest.provenance["patients"], manifest.provenance["cores"]) == (7, 21)
    assert manifest.simulated
    assert manifest.held_out["auc_cancer"] > 0.8
    assert 1 < manifest.settings["limits"]["motion_mm"][1] < 2.3
    assert "P00" not in manifest.model_dump_json()


def test_a_score_in_the_table_is_the_live_score_of_the_model_that_train_makes(
    evaluation, rows, cohort, model
):
    for row, scored in list(zip(rows, evaluation.scores, strict=False))[21:27]:
        live = live_grade(cohort, row, model)
        assert scored.get("grade") == live.grade
        assert scored.get("score") == pytest.approx(live.score, abs=1e-6)


def test_metrics_agree_with_scikit_learn(evaluation, tmp_path):
    write_evaluation(tmp_path, evaluation)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    scored = [row for row in evaluation.scores if "score" in row]
    assert metrics["cores"] == len(scored) >= 10
    truth = np.array([parse_pathology(row["gleason"]).grade for row in scored])
    scores, cancer = np.array([(row["score"], row["aggressive_score"]) for row in scored]), truth != "benign"
    assert metrics["auc"]["cancer"]["value"] == pytest.approx(roc_auc_score(cancer, scores[:, 0]))
    high = roc_auc_score(truth[cancer] == GRADES[2], scores[cancer, 1])
    assert metrics["auc"]["high_against_low"]["value"] == pytest.approx(high)
    counts = confusion_matrix(truth, [row["grade"] for row in scored], labels=GRADES)
    assert metrics["confusion"]["counts"] == counts.tolist()
    assert sum(metrics["confusion"]["called_cancer"]) == len(scored) - counts.sum()
    significant = [parse_pathology(row["gleason"]).isup >= 2 for row in scored]
    assert metrics["auc"]["isup_2"]["value"] == pytest.approx(roc_auc_score(significant, scores[:, 1]))
    assert metrics["graded_share"] == len(scored) / (len(evaluation.scores) - 21)
    for groups in (metrics["by_motion_mm"], metrics["by_snr_db"]):
        assert sum(group["cores"] for group in groups.values()) == len(scored)
        assert sum(group["refused"] for group in groups.values()) >= 1
    assert metrics["by_cancer_mm"]["4 mm or more"]["cancerous"] == cancer.sum()
    combined = np.array([row["combined_grade"] for row in scored]) != "benign"
    assert metrics["mri"]["combined"]["sensitivity"]["value"] == pytest.approx(combined[cancer].mean())
    assert sum(group["cores"] for group in metrics["by_zone"].values()) == len(scored)
    assert set(metrics["baselines"]) == {"unaligned", "paper", "logistic"}
    assert metrics["swaps"]["swapped_cancer"]["count"] == 2


def test_rows_without_a_score_say_why_and_the_sheets_text_stays_text(evaluation):
    assert {row["status"] for row in evaluation.scores[:21]} == {"training"}
    assert [row["status"] for row in evaluation.scores[-4:]] == [
        "unreadable",
        "filling",
        "moving",
        "out_of_plane",
    ]
    assert "leaves the image" in evaluation.report
    assert ODD_NAME not in evaluation.report
    assert "=&lt;img src=x&gt;" in evaluation.report
    assert evaluation.report.count("data:image/png") >= 5


def test_folds_never_share_a_patient_and_read_no_frames_again(study, rows, evaluation, monkeypatch):
    monkeypatch.setattr(extraction, "open_source", None)
    own = study([row | {"split": ""} for row in rows])
    archive = measure(own, read_rows(own))
    cores = list(archive.measured)
    cores[0] = replace(cores[0], flags="after_core")
    assert trainable(cores, include_flagged=True) == cores
    archive = replace(archive, measured=cores, trainable=trainable(cores, include_flagged=False))
    splits = patient_splits(RfTrainer(own).samples(archive), fold_count=5)
    tested = [core.row.line for split in splits for core in archive.at(split.test)]
    assert sorted(tested) == list(range(2, 2 + len(rows)))
    for split in splits:
        training, test = archive.at(split.training), archive.at(split.test)
        assert cores[0] not in training
        assert not {core.row.patient for core in training} & {core.row.patient for core in test}


@pytest.mark.parametrize(("first", "seen"), [(0, True), (21, False)])
def test_scoring_a_model_on_its_own_training_cores_is_pointed_out(study, rows, model, first, seen):
    found = evaluate(study([row | {"split": ""} for row in rows[first : first + 3]]), model)
    assert found.metrics["seen_in_training"] == seen == ("flatter" in found.report)
    assert "too few to tell" in found.report and "WARNING" in " ".join(found.summary)


def test_a_model_for_another_frame_rate_is_refused(study, rows):
    folder = read_folder(PHANTOM_MODELS / "rf")
    settings = folder.manifest.settings
    faster = settings | {"features": settings["features"] | {"frame_rate_hz": 30}}
    with pytest.raises(InputError, match="30 frames a second"):
        evaluate(
            study(rows[-1:]),
            replace(folder, manifest=folder.manifest.model_copy(update={"settings": faster})),
        )


def test_frames_of_another_size_are_not_measured_with_the_usual_geometry(study, rows, cohort):
    clip = np.load(cohort / rows[0]["file"])
    np.savez(cohort / "shallow.npz", frames=clip["frames"][..., :900], times=clip["times"])
    (cohort / "shallow.toml").write_text((cohort / "site.toml").read_text().replace("50.0,", "45.2,"))
    for site, left_out in (("", ["Its frames are 32 × 900"]), ("shallow.toml", [])):
        own = study([rows[0] | {"file": "shallow.npz", "site": site}, *rows[1:3]])
        assert [each.reason[:23] for each in measure(own, read_rows(own)).unusable.values()] == left_out


def test_too_few_patients_or_a_missing_class_gives_a_message(study, rows):
    with pytest.raises(InputError, match="Too few patients: 3"):
        train(study([row | {"split": ""} for row in rows[:9]]))
    with pytest.raises(InputError, match=r"0 with GS>=4\+3"):
        evaluate(study([row for row in rows if not row["gleason"].startswith("4")]), None)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_researchers_own_network_is_trained_around_and_served(study, rows, cohort, tmp_path):
    own = study(rows)
    cores = as_cohort(measure(own, read_rows(own)[:21]).measured, "aligned")
    spectra, owners = cores.known_rois()
    pipeline = make_pipeline(StandardScaler(), MLPClassifier((8,), alpha=1, max_iter=150, random_state=0))
    onnx.save(scikit_pipeline(pipeline.fit(spectra, cores.grades[owners])), tmp_path / "own.onnx")
    options = ("--site", cohort / "site.toml", "--cache", own.cache, "--jobs", 1, "--out", tmp_path / "model")
    said = run("train", "rf", own.sheet, *options, "--network", tmp_path / "own.onnx").output
    assert "21 cores of 7 patients" in said and "only if it never saw" in said
    model = read_folder(tmp_path / "model")
    assert model.file("network.onnx") == (tmp_path / "own.onnx").read_bytes()
    found = evaluate(study([row | {"split": ""} for row in rows[21:]][:6]), model)
    assert found.metrics["auc"]["cancer"].value > 0.7 and "only if it never saw" in found.report
    assert found.scores[0]["score"] == pytest.approx(live_grade(cohort, rows[21], model).score, abs=1e-6)
    assert (
        "cannot be used" in run("train", "rf", own.sheet, *options, "--network", own.sheet, status=2).output
    )

    # The model has seen the training patients, so the risk is given other scores of them than its own.
    serving = replace(
        own, site=own.site.model_copy(update={"rf": own.site.rf.model_copy(update={"model": model.path})})
    )
    for_risk = rf_scores(serving, read_rows(own))
    assert for_risk.out_of_fold and for_risk.model.identity == model.identity and len(for_risk.scores) > 24
    line = min(for_risk.scores)
    assert for_risk.scores[line][0] != pytest.approx(live_grade(cohort, rows[line - 2], model).score)
    assert not rf_scores(serving, read_rows(own)[21:]).out_of_fold


def test_models_are_compared_on_the_cores_that_both_scored(study, rows, model):
    own, phantom = study([row | {"split": ""} for row in rows[21:27]]), read_folder(PHANTOM_MODELS / "rf")
    first, other = evaluate(own, model), evaluate(own, phantom)
    both = compare(own, {"first": first, "other": other})
    pairs = [
        pair for pair in zip(first.scores, other.scores, strict=True) if all("score" in row for row in pair)
    ]
    cancer = [parse_pathology(row["gleason"]).cancer for row, _ in pairs]
    aucs = [roc_auc_score(cancer, [row["score"] for row in side]) for side in zip(*pairs, strict=True)]
    paired = both.metrics["differences"]["other"]
    assert paired["auc_cancer"].difference.value == pytest.approx(aucs[1] - aucs[0])
    assert paired["sensitivity"].rows + paired["specificity"].rows == paired["auc_cancer"].rows == len(pairs)
    assert [row["model"] for row in both.scores] == ["first"] * 6 + ["other"] * 6


def test_an_lstm_gets_the_same_series_in_training_and_live(study, rows, cohort, tmp_path):
    onnx.save(torch_lstm(lstm_weights(4)), tmp_path / "lstm.onnx")
    own = RfTrainer(study(rows), network=read_network(tmp_path / "lstm.onnx"))
    archive = own.extract("cross-validate")
    core = archive.measured[21]
    known = np.isfinite(core.series[:, 0])
    spectra = abs(np.fft.rfft(core.series[known]))[:, 1:] / 100
    np.testing.assert_allclose(spectra, core.spectra["aligned"][known], atol=1e-4)

    [fold] = trainer.held_out_folds(own, archive)
    model = telling(fold.model, "grades")  # its weights are random
    scores = [getattr(each, "score", None) for each in fold.scores]
    assert scores[0] == pytest.approx(live_grade(cohort, rows[21], model).score, abs=1e-5)
    assert len(set(scores)) > 6
