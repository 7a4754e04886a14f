"""Real files from other people's scanners and writers."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom.data import get_testdata_file
from pydicom.pixels import apply_color_lut, pixel_array

from sonograde.adapters.files.contents import describe_clip
from sonograde.adapters.files.source import open_source
from sonograde.models.errors import InputError
from sonograde.streamer.events import Pose
from support.scanner_files import read_frames, site

SEGMENTATION = "plus/SegmentationTest_BKMedical_RandomStepperMotionData2_Trimmed_Anonymized.igs.mha"
COMPLETE = site(
    rf={"samples": "real", "frame_rate_hz": 20},
    dce={"spacing_mm": 0.2, "frame_rate_hz": 10, "origin_px": [0, 0], "trust": "file"},
)
# Each file's frames, and what it lacks when there is no site.
SCANS = {
    "plus/BkCurvilinearRfData.igs.mhd": ((1, 358, 3480), None),
    "plus/BkCurvilinearScanConvertedData.igs.mha": ((1, 400, 600), "`spacing_mm`"),
    "plus/UltrasonixLinearRfData.igs.mha": ((1, 256, 2080), 'labelled iq_rows.*`samples = "real"`'),
    "plus/UltrasonixLinearScanConvertedData.igs.mha": ((1, 400, 260), "`spacing_mm`"),
    "plus/NwirePhantomFreehandCropped.igs.mha": ((20, 150, 200), "`spacing_mm`"),
    SEGMENTATION: ((6, 480, 640), "`spacing_mm`"),
    "rf/MouseLiverRF.mha": ((4, 128, 1536), "`frame_rate_hz`"),
    "rf/vibrating_patch.npz": ((100, 24, 431), None),
    "dicom/OBXXXX1A_rle_2frame.dcm": ((2, 600, 800, 3), "no frame timing.*`frame_rate_hz`"),
    "dicom/gdcm-US-ALOKA-16.dcm": (
        (1, 480, 640, 3),
        r"\[32, 24, 336, 416\] and \[336, 24, 640, 416\].*`crop`",
    ),
    "dicom/color-pl.dcm": ((1, 120, 256, 3), "`spacing_mm`"),
}


@pytest.mark.parametrize("name", SCANS)
def test_each_public_scan_is_read_and_names_what_it_lacks(data, name):
    shape, lacks = SCANS[name]
    assert read_frames(data / name, COMPLETE, calibrated=False)[0].shape == shape
    if lacks:
        with pytest.raises(InputError, match=lacks):
            open_source(data / name)
    else:
        assert open_source(data / name).site.rf


def test_every_other_public_file_is_refused_as_what_it_is(data):
    others = [
        path for path in data.rglob("*") if path.is_file() and path.relative_to(data).as_posix() not in SCANS
    ]
    assert others
    for path in others:
        cause = "only the data of" if path.suffix == ".raw" else "in no format"
        with pytest.raises(InputError, match="Doppler" if path.name == "carotid_iq.raw" else cause):
            open_source(path)


def test_the_mouse_liver_frames_correlate_as_under_a_moving_probe(data):
    frames = read_frames(data / "rf/MouseLiverRF.mha", COMPLETE)[0].reshape(4, -1)
    assert np.mean(np.diag(np.corrcoef(frames), 1)) == pytest.approx(0.4, abs=0.1)


def test_an_invalid_transform_keeps_its_status(data):
    source = open_source(data / "plus/NwirePhantomFreehandCropped.igs.mha", COMPLETE)
    first = {
        pose.device: pose for pose in source.events() if isinstance(pose, Pose) and pose.time == 345.627957
    }
    assert [name for name, pose in first.items() if not pose.valid] == ["StylusToTracker"]
    assert len(first) == 4 and first["ProbeToTracker"].matrix[2, 3] == -1949.07


def example(name):
    return Path(get_testdata_file(f"examples_{name}.dcm", download=False))


@pytest.mark.parametrize(
    "name",
    [*(name for name in SCANS if name.startswith("dicom")), "ybr_color", "palette", "jpeg2k", "rgb_color"],
)
def test_dicom_pixels_agree_with_pydicoms(data, name):
    path = data / name if name in SCANS else example(name)
    header = pydicom.dcmread(path)
    expected = pixel_array(header, raw=header.PhotometricInterpretation == "YBR_FULL_422")
    if header.PhotometricInterpretation == "PALETTE COLOR":
        expected = apply_color_lut(expected, header) >> 8
    elif header.PhotometricInterpretation == "YBR_FULL_422":
        expected = expected[..., 0]
    assert np.array_equal(read_frames(path, COMPLETE, calibrated=False)[0].squeeze(), expected)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("ybr_color", "exceeds its 320 × 240"),
        ("palette", "exceeds its 800 × 350"),
        ("jpeg2k", "`spacing_mm`"),
        ("overlay", "not ultrasound"),
    ],
)
def test_pydicoms_examples_are_refused_with_their_real_cause(name, cause):
    with pytest.raises(InputError, match=cause):
        open_source(example(name))


def test_the_ecg_strip_of_a_real_cine_is_cropped_away(data):
    dce = open_source(data / "dicom/OBXXXX1A_rle_2frame.dcm", site(dce={"frame_rate_hz": 10})).site.dce
    assert dce.crop == (120, 60, 800, 519) and dce.spacing_mm == pytest.approx(0.2623, abs=1e-4)


def test_the_crop_that_inspect_shows_is_accepted(data):
    path = data / "dicom" / "OBXXXX1A_rle_2frame.dcm"  # its region ends one past the picture
    (panel,) = describe_clip(path)["panels"]
    assert open_source(path, site(dce={"crop": panel["crop"], "frame_rate_hz": 10})).site.dce.crop[2] == 800
