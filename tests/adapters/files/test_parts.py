"""A scan in several files."""

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.fileset import FileSet

from sonograde.adapters.files.source import open_source
from sonograde.models.errors import InputError
from support.commands import last, run_json
from support.scanner_files import pictures, read_frames, region, site, write_dicom

FRAMES = pictures(12, (32, 40)) // 4
AT_4_HZ = site(dce={"spacing_mm": 0.2, "frame_rate_hz": 4})


def clip(path, frames, second, **attributes):
    return write_dicom(path, frames, FrameTime=250, AcquisitionDateTime=f"200001011000{second}", **attributes)


def still(path, number, **attributes):
    series = {
        "StudyInstanceUID": "1.2",
        "SeriesInstanceUID": "1.2.3",
        "SOPInstanceUID": f"1.2.3.{number + 1}",
    }
    header = series | {"InstanceNumber": number + 1, "FrameTime": None} | attributes
    return write_dicom(path, FRAMES[number : number + 1], **header)


def test_clips_are_joined_by_their_start_times_and_keep_the_gap(tmp_path):
    late, early = clip(tmp_path / "a.dcm", FRAMES[4:], "03"), clip(tmp_path / "b.dcm", FRAMES[:4], "00")
    for paths in ([late, early], tmp_path):
        read, times = read_frames(paths)
        assert np.array_equal(read, FRAMES)
        assert np.allclose(times, [*np.arange(4) / 4, *(3 + np.arange(8) / 4)])
    (tmp_path / "site.toml").write_text("[dce]\ndynamic_range_db = 40")
    results = run_json("analyze", late, early, "--site", tmp_path / "site.toml")
    assert last(results, "health")["devices"]["Contrast"]["received"] == 12


@pytest.mark.parametrize("shared_clock", [True, False])
def test_parts_without_a_clock_in_common_are_joined_with_a_warning(tmp_path, caplog, shared_clock):
    np.savez(tmp_path / "part2.npz", frames=FRAMES[:4], times=np.arange(4) / 4)
    np.savez(tmp_path / "part10.npz", frames=FRAMES[4:], times=shared_clock + np.arange(8) / 4)
    read, times = read_frames(tmp_path, AT_4_HZ)
    assert np.array_equal(read, FRAMES) and np.allclose(times, np.arange(12) / 4)
    assert ("without a gap" in caplog.text) != shared_clock


@pytest.mark.parametrize(
    ("second", "attributes", "cause"),
    [
        ("00.5", {}, "before .* ends"),
        ("03", {"SequenceOfUltrasoundRegions": [region((0, 0, 40, 32), 0.04)]}, "zooms"),
        ("03", {"StudyInstanceUID": "1.9"}, "examinations"),
        ("03+0100", {}, "359. s after"),
    ],
)
def test_clips_that_are_not_of_one_scan_are_refused(tmp_path, second, attributes, cause):
    clip(tmp_path / "a.dcm", FRAMES, "00")
    clip(tmp_path / "b.dcm", FRAMES, second, **attributes)
    with pytest.raises(InputError, match=cause):
        open_source(tmp_path)


def test_an_export_of_single_frames_is_one_scan_by_its_folder_or_its_dicomdir(tmp_path):
    export = FileSet()
    study = {"StudyDate": "20000101", "StudyTime": "10", "StudyID": "1", "SeriesNumber": 1}
    for number in reversed(range(12)):
        path = still(tmp_path / "a.dcm", number, ContentTime=f"1000{number / 4:06.3f}", **study)
        export.add(pydicom.dcmread(path))
    export.write(tmp_path / "export")
    Image.fromarray(FRAMES[0]).save(tmp_path / "export" / "thumbnail.jpg")
    for path in (tmp_path / "export", tmp_path / "export" / "DICOMDIR"):
        read, times = read_frames(path)
        assert np.array_equal(read, FRAMES) and np.allclose(times, np.arange(12) / 4)
        assert run_json("inspect", path)[0]["frames"] == 12


def test_single_frames_with_coarse_times_need_a_rate_and_may_not_lack_one(tmp_path):
    for number in range(12):
        still(tmp_path / f"{7 * number % 12}.dcm", number, ContentTime=f"1000{number // 4:02d}")
    with pytest.raises(InputError, match="`frame_rate_hz`"):
        open_source(tmp_path)
    assert np.array_equal(read_frames(tmp_path, AT_4_HZ)[0], FRAMES)
    (tmp_path / "7.dcm").unlink()
    with pytest.raises(InputError, match="is missing"):
        open_source(tmp_path, AT_4_HZ)


def test_a_folder_of_pictures_is_read_in_the_order_of_their_numbers(tmp_path):
    for number, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(tmp_path / f"frame{number}.png")
    assert np.array_equal(read_frames(tmp_path, AT_4_HZ)[0], FRAMES)
    np.save(tmp_path / "other.npy", FRAMES)
    with pytest.raises(InputError, match="several formats"):
        open_source(tmp_path, AT_4_HZ)
