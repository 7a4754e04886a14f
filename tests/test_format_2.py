"""Files of format version 2, which every later release must open. They are never made again.

`fixtures/make_format_2.py` made the recording. The RF model was trained on 120 simulated patients, and the
contrast model came from:

    sonograde simulate dce --out cohort --patients 10 --columns 96 --rows 64 --frame-rate 2
    sonograde train dce cohort/sheet.csv --site cohort/site.toml --out dce --components 2
"""

from pathlib import Path

from sonograde.adapters.recording.entries import Gap
from sonograde.adapters.recording.findings import read_record
from sonograde.adapters.recording.reader import Recording
from sonograde.models.dce.model import DceModel
from sonograde.models.folder import read_folder
from sonograde.streamer.engine import Engine
from sonograde.streamer.offline import run_offline
from sonograde.streamer.results import Findings
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient
from support.cines import analysed, targets
from support.faulty_cines import SPOTS, FaultyCine
from support.rf_live import run

FOLDER = Path(__file__).parent / "fixtures" / "format-2"


def summary(findings):
    return findings.case, [(core.target.name, core.target.mri, core.hold.grade) for core in findings.cores]


def test_the_recording_opens_whole():
    recording = Recording(FOLDER / "case.mcap")
    kinds = {type(entry).__name__ for entry in recording.entries()}
    assert (recording.opening.format_version, recording.losses) == (2, [])
    assert kinds >= {"CaseNumber", "Checkpoint", "CoreEdit", "Findings", "Resume", "Closing"}
    assert [gap.cause for gap in recording.entries(Gap)] == ["no_tissue"]
    assert summary(read_record(recording).findings) == (2, [("T1", "low", "benign")])


def test_a_replay_goes_on_from_the_restart_with_the_same_core():
    recording = Recording(FOLDER / "case.mcap")
    results = run_offline(Engine(recording.site, recording.folders), recording.events())
    *_, last = (each for each in results if isinstance(each, Findings))
    assert summary(last) == (2, [("T1", "low", "benign")])


def test_the_rf_model_grades_a_hand_held_probe():
    model, scanner = read_folder(FOLDER / "rf"), RfScanner.sector(32)
    hold = Hold(RfPatient(1, (Lesion(0, 28, "4+4"),)), scanner)
    grades = [run(scanner.settings(), hold.events(5), at=[(0, y)], model=model)[-1] for y in (28, 12)]
    assert (model.manifest.format_version, grades[0].model) == (2, "rf-01bf98558a03")
    assert [each.grade for each in grades] == ["GS>=4+3", "benign"]


def test_the_contrast_model_opens_with_its_identity_and_settings():
    folder = read_folder(FOLDER / "dce")
    model = DceModel(folder)
    assert (folder.manifest.format_version, model.identity) == (2, "dce-ce5c201fd14a")
    assert (model.parameters, model.min_confidence) == (("r", "mu", "kappa", "pt"), 0.5)
    assert (model.scanner, model.simulated, model.beats_chance) == ("phantom", True, True)
    assert len(model.classifier.benign.weights) == 2


def test_the_contrast_model_tells_a_painted_lesion_from_benign_tissue():
    cine, spots = FaultyCine(), targets(lesion=SPOTS["a"], benign=SPOTS["d"])
    viewer = analysed(cine.settings(), [spots, *cine.events()], read_folder(FOLDER / "dce"))
    lesion, benign = viewer.reading("lesion"), viewer.reading("benign")
    assert lesion.score > 0.5 > benign.score
    assert lesion.model == viewer.maps["malignancy"].model == "dce-ce5c201fd14a"
