"""Ultrasonix, Clarius and video files."""

import struct

import av
import numpy as np
import pytest

from sonograde.adapters.files.source import open_source
from sonograde.models.errors import InputError
from support.scanner_files import (
    echoes,
    lzop,
    read_frames,
    site,
    write_clarius,
    write_tar,
    write_ultrasonix,
    write_video,
)

RAMP = (np.arange(12)[:, None, None] * 15 + np.add.outer(np.arange(32), np.arange(48))).astype(np.uint8)
DCE = site(dce={"spacing_mm": 0.2})


@pytest.mark.parametrize("tagged", [False, True])
def test_ultrasonix_frames_are_found_with_or_without_their_tags(tmp_path, tagged):
    path = write_ultrasonix(tmp_path / "a.rf", echoes(), rate_hz=25, tagged=tagged)
    read, times = read_frames(path)
    assert np.array_equal(read, echoes()) and np.allclose(times, np.arange(5) / 25)
    assert open_source(path).site.rf.samples == "real"


def test_an_ultrasonix_type_that_contradicts_its_bits_is_refused(tmp_path):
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


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.wmv", "mpeg4"),
        ("a.wmv", "libx264"),
        ("a.avi", "mpeg4"),
        ("a.mpg", "mpeg2video"),
        ("a.mkv", "libx264"),
    ],
)
def test_no_frame_is_lost_to_the_reordering_of_b_frames(tmp_path, name, codec):
    quality = {"crf": "8", "b_strategy": "0"} if codec == "libx264" else {"qmax": "2"}
    read, times = read_frames(write_video(tmp_path / name, RAMP, codec, bf="2", **quality), DCE)
    assert np.abs(read - RAMP.astype(int)).mean(axis=(1, 2)).max() < 2
    assert np.allclose(np.diff(times), 0.04)


def test_ultrasonix_b_mode_is_stored_row_by_row(tmp_path):
    header = struct.pack("<19i", 4, 12, 48, 32, 8, *[0] * 11, 25, 0, 0)
    (tmp_path / "a.b8").write_bytes(header + RAMP.tobytes())
    read, times = read_frames(tmp_path / "a.b8", DCE)
    assert np.array_equal(read, RAMP) and np.allclose(times, np.arange(12) / 25)


def clarius_description(elements, probe=""):
    lines = "".join(f"  - {{rx element: {each}, tx element: 1.5, angle: 0 °}}\n" for each in elements)
    scan = "tgc: { 0mm, 1dB }{ 9mm, 2dB }\nsampling rate: 7.7 MHz\ndelay samples: 10\n"
    return f"{probe}{scan}lines:\n{lines}".encode()


@pytest.fixture
def clarius(tmp_path):
    """Frames that can be compressed, and the bytes of their `.raw` file."""
    frames = echoes(5, (8, 64)) // 1000
    return frames, write_clarius(tmp_path / "plain.raw", frames, np.arange(5) / 20).read_bytes()


def test_a_clarius_package_gives_its_rf_and_its_geometry(tmp_path, clarius):
    frames, raw = clarius
    description = clarius_description(range(0, 16, 2), "probe:\n  pitch: 300\n  radius: 0\n")
    members = {"a_env.raw.lzo": b"", "a_iq.raw.lzo": b"", "a_rf.raw.lzo": lzop(raw), "a_rf.yml": description}
    for name, data in members.items():
        (tmp_path / name).write_bytes(data)
    for path in (tmp_path / "a_rf.raw.lzo", write_tar(tmp_path / "a.tar", members)):
        assert np.array_equal(read_frames(path)[0], frames)
        (geometry,) = open_source(path).site.rf.geometry
        assert (geometry.width_mm, *geometry.depth_mm) == pytest.approx((4.2, 1, 7.3))
    deeper = {"geometry": {"kind": "linear", "width_mm": 4.2, "depth_mm": [1, 14]}}
    with pytest.raises(InputError, match=r"6.3 mm.* 13.*`trust"):
        open_source(path, site(rf=deeper))
    for trust, far_mm in (("site", 14), ("file", 7.3)):
        assert open_source(path, site(rf=deeper | {"trust": trust})).site.rf.geometry[0].depth_mm[1] == far_mm


def test_clarius_doppler_iq_is_refused(tmp_path):
    raw = write_clarius(tmp_path / "a.raw", echoes(5, (16, 64)), np.arange(5) / 20, 4).read_bytes()
    members = {"a_iq.raw": raw, "a_iq.yml": clarius_description([3] * 8 + [4] * 8)}
    with pytest.raises(InputError, match="Doppler"):
        open_source(write_tar(tmp_path / "a.tar", members))


def test_of_two_clarius_scans_the_site_names_one(tmp_path, clarius):
    path = write_tar(tmp_path / "a.tar", {"first_rf.raw": b"", "second_rf.raw": clarius[1]})
    with pytest.raises(InputError, match="`variable`"):
        open_source(path)
    assert np.array_equal(read_frames(path, site(rf={"variable": "second"}))[0], clarius[0])


def test_a_flipped_byte_in_an_lzo_file_is_found(tmp_path, clarius):
    data = bytearray(lzop(clarius[1]))
    data[-9] ^= 1
    (tmp_path / "a.lzo").write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        open_source(tmp_path / "a.lzo")
