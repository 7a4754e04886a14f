import nibabel
import nrrd
import numpy as np
import pytest
from PIL import Image

from sonograde.adapters.sheets.mask import read_mask
from sonograde.models.errors import InputError

LABELS = np.zeros((6, 9), np.uint8)
LABELS[1:3, 1:4], LABELS[4, 5:8] = 1, 2


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "LA", "I;16"])
def test_any_kind_of_png_gives_its_labels(tmp_path, mode):
    picture = Image.fromarray(LABELS).convert(mode)
    if mode == "P":
        picture.putpalette([0, 0, 0, 0, 255, 0, 255, 0, 0])
    picture.save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), LABELS)


@pytest.mark.parametrize("volume", [LABELS, LABELS[None].astype(np.int16), np.array([0 * LABELS, LABELS])])
def test_a_nrrd_gives_its_labels_from_whichever_frame_has_them(tmp_path, volume):
    nrrd.write(str(tmp_path / "mask.seg.nrrd"), volume, index_order="C")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.seg.nrrd"), LABELS)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (LABELS * 127, "value 254"),
        (LABELS * 0, "no pixel"),
        (np.dstack([LABELS, LABELS, 0 * LABELS]), "colour"),
    ],
)
def test_other_values_are_not_guessed_at(tmp_path, pixels, cause):
    Image.fromarray(pixels).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=cause):
        read_mask(tmp_path / "mask.png")


def test_greys_that_were_saved_as_a_palette_keep_their_values(tmp_path):
    picture = Image.fromarray(LABELS).convert("P")
    picture.putpalette([0, 0, 0, 2, 2, 2, 1, 1, 1])
    picture.save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), np.array([0, 2, 1])[LABELS])


def test_what_was_erased_is_unlabelled(tmp_path):
    Image.fromarray(np.dstack([LABELS, np.uint8(255) * (LABELS != 2)])).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), LABELS == 1)


@pytest.mark.parametrize(
    "names",
    [("Benign", "Tumour"), ("non-cancer", "PCa left"), ("Cancer-free", "Cancer"), ("Segment_1", "malignant")],
)
def test_segments_whose_names_and_values_disagree_are_refused(tmp_path, names):
    def write(values):
        header = {f"Segment{at}_Name": name for at, name in enumerate(names)}
        header |= {f"Segment{at}_LabelValue": value for at, value in enumerate(values)}
        nrrd.write(str(tmp_path / "mask.seg.nrrd"), LABELS[None], header, index_order="C")
        return tmp_path / "mask.seg.nrrd"

    np.testing.assert_array_equal(read_mask(write("12")), LABELS)
    with pytest.raises(InputError, match="benign segment first"):
        read_mask(write("21"))


@pytest.mark.parametrize("volume", [LABELS.T, np.dstack([0 * LABELS.T, LABELS.T]).astype(np.float32)])
def test_a_nifti_gives_its_labels(tmp_path, volume):
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / "mask.nii.gz")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.nii.gz"), LABELS)
