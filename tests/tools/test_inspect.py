"""Recordings are inspected in test_analyze.py, and links beside the survey."""

import numpy as np
import pytest

from sonograde.adapters.site import Site
from sonograde.models.folder import Manifest, write_folder
from sonograde.streamer.events import Mark
from support.commands import run, run_json
from support.recordings import record
from support.room import SCANNER
from support.scanner_files import pictures, write_dicom


def test_a_cine_shows_its_size_scale_and_timing(tmp_path):
    (facts,) = run_json("inspect", write_dicom(tmp_path / "a.dcm", pictures()))
    expected = {
        "format": "DICOM",
        "frames": 5,
        "shape": [12, 16],
        "frame_rate_hz": 25,
        "spacing_mm": [0.2, 0.2],
    }
    assert expected.items() <= facts.items()
    assert "spacing_mm: [0.2, 0.2]" in run("inspect", tmp_path / "a.dcm").stdout


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("dicom/OBXXXX1A_rle_2frame.dcm", "`frame_rate_hz`"),
        ("dicom/gdcm-US-ALOKA-16.dcm", "`crop`"),
        ("plus/UltrasonixLinearRfData.igs.mha", '`samples = "real"`'),
        ("rf/vibrating_patch.npz", "`geometry`"),
    ],
)
def test_it_says_what_the_site_file_must_add(data, name, setting):
    assert setting in run("inspect", data / name).stdout


def test_a_tracked_sequence_shows_how_often_each_pose_was_valid(data):
    (facts,) = run_json("inspect", data / "plus/NwirePhantomFreehandCropped.igs.mha")
    assert facts["frames_with_pose"]["ProbeToTracker"] == 20 > facts["frames_with_pose"]["StylusToTracker"]


def test_a_model_shows_its_cohort_and_held_out_figures(tmp_path):
    figures = {"provenance": {"patients": 41}, "held_out": {"auc": {"value": 0.83, "low": 0.7}}}
    write_folder(
        tmp_path,
        Manifest(kind="rf", scanner="room\x1b", simulated=False, settings={}, **figures),
        {"a": b"1"},
    )
    (facts,) = run_json("inspect", tmp_path)
    assert figures.items() <= facts.items()
    text = run("inspect", tmp_path).stdout
    assert "patients 41" in text and "auc: value 0.83, low 0.7" in text and "room\\x1b" in text
    (tmp_path / "a").write_bytes(b"2")
    assert "checksum" in run("inspect", tmp_path, status=2).stderr


def test_a_recording_without_core_marks_leaves_no_sheet(tmp_path):
    [path] = record(tmp_path, Site(rf=SCANNER.settings()), {}, [Mark(arrival=1, what="bolus")], 10_000)
    assert "No core was marked" in run("inspect", path, "--sheet", tmp_path / "s.csv", status=2).stderr
    assert not (tmp_path / "s.csv").exists()


def test_a_sheet_needs_a_recording(tmp_path):
    np.savez(tmp_path / "a.npz", frames=pictures())
    assert (
        "needs a recording"
        in run("inspect", tmp_path / "a.npz", "--sheet", tmp_path / "s.csv", status=2).stderr
    )
