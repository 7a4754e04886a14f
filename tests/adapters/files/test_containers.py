"""Ultrasonix, Clarius and video files."""

import av
import numpy as np
import pytest

from sonograde.adapters.files.source import open_source
from sonograde.models.errors import InputError
from support.scanner_files import echoes, read_frames, site, write_clarius, write_ultrasonix, write_video

RAMP = (np.arange(12)[:, None, None] * 15 + np.add.outer(np.arange(32), np.arange(48))).astype(np.uint8)
DCE = site(dce={"spacing_mm": 0.2})


@pytest.mark.parametrize("tagged", [False, True])
def test_ultrasonix_frames_are_found_with_or_without_their_tags(tmp_path, tagged):
    path = write_ultrasonix(tmp_path / "a.rf", echoes(), rate_hz=25, tagged=tagged)
    read, times = read_frames(path)
    assert np.array_equal(read, echoes()) and np.allclose(times, np.arange(5) / 25)
    assert open_source(path).site.rf.samples == "real"


def test_ultrasonix_pictures_are_not_taken_for_rf(tmp_path):
    with pytest.raises(InputError, match="type 4"):
        open_source(write_ultrasonix(tmp_path / "a.rf", echoes(), kind=4))


@pytest.mark.parametrize(("sample_bytes", "layout"), [(2, "real"), (4, "iq_interleaved")])
def test_clarius_layout_comes_from_the_header_and_not_the_name(tmp_path, sample_bytes, layout):
    stamps = [270.0, 270.05, 270.11, 270.15, 270.2]
    path = write_clarius(tmp_path / "scan_rf.raw", echoes(), stamps, sample_bytes)
    read, times = read_frames(path)
    assert np.array_equal(read, echoes()) and np.allclose(times, stamps, rtol=0)
    assert open_source(path, site(rf={"samples": "real"})).site.rf.samples == layout


def test_a_size_that_contradicts_the_header_is_refused(tmp_path):
    for path in (
        write_ultrasonix(tmp_path / "a.rf", echoes()),
        write_clarius(tmp_path / "a.raw", echoes(), range(5)),
    ):
        path.write_bytes(path.read_bytes()[:-100])
        with pytest.raises(InputError, match="cut short"):
            open_source(path)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"crf": "8"}),
        ("a.avi", {"crf": "8"}),
        ("a.mkv", {"codec": "ffv1", "pixels": "gray"}),
        ("a.avi", {"codec": "mjpeg", "pixels": "yuvj420p", "qmax": "2"}),
    ],
)
def test_video_gives_full_range_grey_in_order_and_its_times(tmp_path, name, options):
    read, times = read_frames(write_video(tmp_path / name, RAMP, **options), DCE)
    assert np.abs(read - RAMP.astype(int)).mean(axis=(1, 2)).max() < 1.5
    assert np.allclose(np.diff(times), 0.04)


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_frames_after_a_damaged_video_frame_keep_their_times(tmp_path, name):
    path = write_video(tmp_path / name, RAMP, "mjpeg", "yuvj420p", qmax="2")
    with av.open(str(path)) as container:
        fifth = bytes(list(container.demux())[4])
    path.write_bytes(path.read_bytes().replace(fifth, bytes(len(fifth))))
    read, times = read_frames(path, DCE)
    kept = np.delete(np.arange(12), 4)
    assert np.allclose(times, kept * 0.04) and np.abs(read - RAMP[kept].astype(int)).mean() < 1.5


def test_a_playlist_cannot_pass_for_a_video_and_open_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.mp4", RAMP)
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="not what its name says"):
        open_source(tmp_path / "a.mp4", DCE)
