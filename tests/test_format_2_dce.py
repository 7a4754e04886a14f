"""A contrast model of format version 2, which every later release must serve. It is never made again.

It came from:

    sonograde simulate dce --out cohort --patients 10 --columns 96 --rows 64 --frame-rate 2
    sonograde train dce cohort/sheet.csv --site cohort/site.toml --out dce --components 2
"""

from pathlib import Path

from sonograde.models.dce.model import DceModel
from sonograde.models.folder import read_folder
from support.cines import analysed, targets
from support.faulty_cines import SPOTS, FaultyCine

FOLDER = Path(__file__).parent / "fixtures" / "format-2" / "dce"
IDENTITY = "dce-ce5c201fd14a"


def test_the_folder_opens_with_its_identity_and_settings():
    folder = read_folder(FOLDER)
    model = DceModel(folder)
    assert (folder.manifest.format_version, model.identity) == (2, IDENTITY)
    assert (model.parameters, model.min_confidence) == (("r", "mu", "kappa", "pt"), 0.5)
    assert (model.scanner, model.simulated, model.beats_chance) == ("phantom", True, True)
    assert len(model.classifier.benign.weights) == 2


def test_the_model_tells_a_painted_lesion_from_benign_tissue():
    cine, spots = FaultyCine(), targets(lesion=SPOTS["a"], benign=SPOTS["d"])
    viewer = analysed(cine.settings(), [spots, *cine.events()], read_folder(FOLDER))
    lesion, benign = viewer.reading("lesion"), viewer.reading("benign")
    assert lesion.score > 0.5 > benign.score
    assert lesion.model == viewer.maps["malignancy"].model == IDENTITY
