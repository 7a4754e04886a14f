"""Files of format version 1, which every release must open. They are never made again."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sonograde.adapters.recording.reader import Recording
from sonograde.models.dce.model import DceModel
from sonograde.models.folder import read_folder
from sonograde.models.rf.model import RfModel
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Frame, Mark
from sonograde.streamer.offline import run_offline
from sonograde.streamer.results import Grade
from sonograde.tools.reports.procedure_contents import ProcedureContents

FOLDER = Path(__file__).parent / "fixtures" / "format-1"


def graded(results):
    return next(result for result in results if isinstance(result, Grade) and result.status == "ok")


def test_the_recording_opens_whole():
    recording = Recording(FOLDER / "case.mcap")
    entries = list(recording.entries())
    assert recording.losses == []
    assert (recording.opening.format_version, recording.site.scanner) == (1, "phantom")
    assert {type(entry).__name__ for entry in entries} == {
        *("Opening", "MapsTaken", "MapsMade", "Closing"),
        *(
            "Frame",
            "Pose",
            "Targets",
            "TargetEdit",
            "Mark",
            "Drop",
            "LinkChange",
            "ModelChange",
            "Tick",
            "End",
        ),
        *("Grade", "Perfusion", "Map", "Scene", "Health"),
    }
    frames = Counter((each.device, each.pixels.shape) for each in entries if isinstance(each, Frame))
    assert frames == {("RF", (3, 200)): 100, ("Contrast", (32, 48)): 3}
    assert Mark(arrival=5, what="core", target="T1", label="first") in entries
    (core,) = ProcedureContents(recording).findings.cores
    assert (core.target.name, core.label, core.hold.grade) == ("T1", "first", "benign")


def test_the_recording_replays_with_the_model_inside_it():
    recording = Recording(FOLDER / "case.mcap")
    then = graded(recording.results())
    now = graded(run_offline(Engine(recording.site, recording.folders), recording.events()))
    assert (now.time, now.grade, now.model) == (then.time, then.grade, then.model)


def test_the_model_folders_load_and_answer():
    recording = Recording(FOLDER / "case.mcap")
    rf, dce = RfModel(read_folder(FOLDER / "rf")), DceModel(read_folder(FOLDER / "dce"))
    assert rf.identity == graded(recording.results()).model
    examples = read_folder(FOLDER / "rf").arrays("examples.npz")
    posteriors = rf.posteriors(examples["spectra"])
    known = np.isfinite(posteriors).all(axis=1)
    assert known.any()
    np.testing.assert_allclose(posteriors[known], examples["posteriors"][known], atol=2e-3)
    assert (dce.scanner, dce.simulated) == ("phantom", True)


@pytest.mark.parametrize(
    ("held_out", "patients", "tells"),
    [
        ({}, 120, "grades"),
        ({"auc_high_against_low": 0.52}, 120, "cancer"),
        ({"auc_cancer": 0.55}, 120, "nothing"),
        ({"auc_cancer": None}, 120, "nothing"),
        ({}, 4, "nothing"),
    ],
)
def test_an_rf_model_with_no_verdict_is_judged_by_its_held_out_figures(held_out, patients, tells):
    folder = read_folder(FOLDER / "rf")
    manifest = folder.manifest
    changes = {
        "held_out": manifest.held_out | held_out,
        "provenance": manifest.provenance | {"patients": patients},
    }
    assert RfModel(replace(folder, manifest=manifest.model_copy(update=changes))).thresholds.tells == tells
