"""`analyze --region`, on a painted cine that shares no code with the simulator."""

import numpy as np
import pytest
from PIL import Image

from support.cines import BENIGN, LESION, Cine
from support.commands import rows_of, run, run_json, site_file

CINE = Cine()
SITE = "[dce]\nspacing_mm = 0.5\ndynamic_range_db = 40\ncrop = [8, 0, 64, 48]\n"


@pytest.fixture(scope="module")
def analyze(tmp_path_factory):
    """Takes a mask, and gives the arguments that analyse a cine whose panel begins at column 8."""
    folder, frames = tmp_path_factory.mktemp("region"), CINE.frames(62)
    pixels = np.pad([each.pixels for each in frames], [(0, 0), (0, 0), (8, 0)])
    np.savez(folder / "cine.npz", frames=pixels, times=[each.time for each in frames])

    def arguments(mask):
        Image.fromarray(mask).save(folder / "mask.png")
        return (
            "analyze",
            folder / "cine.npz",
            "--site",
            site_file(folder, SITE),
            "--region",
            folder / "mask.png",
        )

    return arguments


def test_each_value_of_the_mask_gets_its_curve_and_its_true_parameters(analyze, tmp_path, caplog):
    mask = np.zeros((48, 64), np.uint8)
    mask[17:23, 41:47], mask[29:35, 17:23], mask[:4, :4] = 255, 1, 7
    printed = [each for each in run_json(*analyze(mask), "--out", tmp_path) if each["type"] == "region"]
    fits, points = rows_of(tmp_path / "regions.csv"), rows_of(tmp_path / "curves.csv")
    assert [(row["region"], float(row["area_mm2"])) for row in fits] == [("1", 9), ("255", 9)]
    for row, fields, truth in zip(fits, printed, (BENIGN, LESION), strict=True):
        assert float(row["mu"]) == fields["parameters"]["mu"] == pytest.approx(truth["mu"], rel=0.1)
        own = [each for each in points if each["region"] == row["region"]]
        assert [float(each["measured_db"]) for each in own] == fields["measured_db"]
        assert [float(each["fitted_db"]) for each in own] == fields["fitted_db"]
    assert "Region 7 has no curve" in caplog.text


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (np.ones((48, 80), np.uint8), "Draw it on a whole frame"),
        (np.ones((48, 56), np.uint8), "must have the frame's size"),
        (np.zeros((48, 64), np.uint8), "holds 0 regions"),
        (np.arange(48 * 64).reshape(48, 64).astype(np.uint8), "holds 255 regions"),
    ],
)
def test_a_mask_that_cannot_be_meant_is_refused(analyze, mask, cause):
    assert cause in run(*analyze(mask), status=2).stderr
