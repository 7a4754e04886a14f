import gzip
from contextlib import nullcontext

import numpy as np
import pytest

from sonograde.adapters.files.source import open_source
from sonograde.models.errors import InputError
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Drop, Frame, Pose
from sonograde.streamer.offline import run_offline
from sonograde.streamer.results import Health
from support.scanner_files import (
    echoes,
    frame_fields,
    pictures,
    read_frames,
    site,
    write_metaimage,
    write_nrrd,
    write_slicer_sequence,
)

TIMES = 100 + np.arange(5) / 20
TRACKED = site(
    rf={"pose": "ProbeToReference", "calibration": np.eye(4).ravel().tolist()}, registration="MRToReference"
)


def shifted(x, y=0):
    return np.array([[0.0, -1, 0, x], [1, 0, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize("frames", [echoes(), echoes().astype(">i2"), pictures(5, (8, 9, 3))])
@pytest.mark.parametrize(
    ("write", "name", "options"),
    [
        (write_metaimage, "a.mha", {}),
        (write_metaimage, "a.mha", {"compressed": True}),
        (write_metaimage, "a.mhd", {"compressed": True}),
        (write_nrrd, "a.nrrd", {"encoding": "raw"}),
        (write_nrrd, "a.nrrd", {"encoding": "gzip"}),
        (write_nrrd, "a.nhdr", {"encoding": "gzip"}),
    ],
)
def test_every_container_gives_the_frames_and_their_times(tmp_path, write, name, options, frames):
    read, times = read_frames(write(tmp_path / name, frames, TIMES, **options), calibrated=False)
    assert np.array_equal(read, frames) and np.array_equal(times, TIMES)


def test_nrrd_as_plus_writes_it_has_its_own_field_names_and_appended_gzip_streams(tmp_path):
    fields = frame_fields(TIMES, Status=["OK", "INVALID", "OK", "OK", "OK"])
    header = (
        "NRRD0004\ntype: int16\ndimension: 3\nkinds: domain domain list\nsizes: 64 6 5     \nencoding: gz\n"
        "endian: little\nspace directions: (1,0) (0,1) none\n"
        "ultrasound image orientation:=NM\nultrasound image type:=RF_REAL\n"
        + "".join(f"{key}:={value}\n" for key, value in fields.items())
    )
    (tmp_path / "a.nrrd").write_bytes(
        f"{header}\n".encode() + b"".join(gzip.compress(each.tobytes()) for each in echoes())
    )
    rf = open_source(tmp_path / "a.nrrd").site.rf
    assert (rf.samples, rf.orientation) == ("real", "NM")
    assert np.array_equal(read_frames(tmp_path / "a.nrrd")[0], echoes()[[0, 2, 3, 4]])


def test_a_frame_that_is_invalid_or_has_no_fields_is_dropped_alone(tmp_path):
    fields = frame_fields([1, None, 1.1, 1.15, "x"], ImageStatus=["OK", None, "INVALID", "OK", "OK"])
    events = list(open_source(write_metaimage(tmp_path / "a.mha", echoes(), **fields)).events())
    assert [getattr(event, "reason", "") for event in events] == [
        "",
        "no_timestamp",
        "invalid_image",
        "",
        "no_timestamp",
    ]
    assert [event.arrival for event in events] == [1, 1, 1.1, 1.15, 1.15]
    assert np.array_equal(events[3].pixels, echoes()[3])
    assert isinstance(events[1], Drop) and events[1].device == "RF"


def test_the_sites_pose_is_computed_from_what_the_tracker_measured(tmp_path):
    probe, reference = [shifted(number) for number in range(5)], [shifted(3, 4)] * 5
    fields = frame_fields(
        TIMES,
        ProbeToTrackerTransform=probe,
        ReferenceToTrackerTransform=[*reference[:4], None],
        ReferenceToTrackerTransformStatus=["OK", "INVALID", "OK", "OK", None],
    )
    source = open_source(write_metaimage(tmp_path / "a.mha", echoes(), **fields), TRACKED)
    poses = [
        event for event in source.events() if isinstance(event, Pose) and event.device == "ProbeToReference"
    ]
    assert source.site.rf.pose == "ProbeToReference"
    assert [pose.valid for pose in poses] == [True, False, True, True, False]
    assert np.allclose(poses[2].matrix, np.linalg.inv(reference[2]) @ probe[2]) and poses[2].time == TIMES[2]


def test_a_file_without_poses_is_analysed_in_the_image_plane_of_a_tracked_site(tmp_path, caplog):
    fitted = open_source(write_metaimage(tmp_path / "a.mha", echoes(), TIMES), TRACKED).site
    assert (fitted.rf.pose, fitted.rf.calibration, fitted.registration) == (None, None, None)
    assert "holds no ProbeToReference" in caplog.text


def test_the_sites_labels_win_over_the_files(tmp_path):
    labels = {"UltrasoundImageOrientation": "NM", "UltrasoundImageType": "RF_IQ_LINE"}
    path = write_metaimage(tmp_path / "a.mha", echoes(), TIMES, **labels)
    stated, own = (
        open_source(path).site.rf,
        open_source(path, site(rf={"samples": "real", "orientation": "FU"})).site.rf,
    )
    assert (stated.samples, stated.orientation) == ("iq_interleaved", "NM")
    assert (own.samples, own.orientation) == ("real", "FU")
    frame = next(event for event in open_source(path, calibrated=False).events() if isinstance(event, Frame))
    assert (frame.samples, frame.orientation) == ("iq_interleaved", "NM")


@pytest.mark.parametrize("shape", [(64, 6), (6, 64)])
def test_rf_with_a_pictures_letters_needs_the_sites_orientation(tmp_path, shape):
    path = write_metaimage(tmp_path / "a.mha", echoes(shape=shape), TIMES, UltrasoundImageOrientation="MF")
    with pytest.raises(InputError, match=r"orientation MF.*`orientation`"):
        open_source(path)
    assert open_source(path, site(rf={"orientation": "NU"})).site.rf.orientation == "NU"
    replayed = next(each for each in open_source(path, calibrated=False).events() if isinstance(each, Frame))
    assert (replayed.orientation, replayed.picture_orientation) == (None, "MF")


def test_a_picture_stored_upside_down_is_flipped_and_keeps_its_spacing(tmp_path):
    fields = {"UltrasoundImageOrientation": "MNA", "ElementSpacing": "0.2 0.3 1"}
    dce = open_source(write_metaimage(tmp_path / "a.mha", pictures(), TIMES, **fields)).site.dce
    assert (dce.flip, dce.spacing_mm) == ("y", (0.2, 0.3))


@pytest.mark.parametrize(
    "name",
    ["../other.raw", "{folder}/other.raw", "..\\other.raw", "C:other.raw", "site.toml", "link.raw", "LIST"],
)
def test_a_header_cannot_name_an_unrelated_file(tmp_path, name):
    folder = tmp_path / "scan"
    folder.mkdir()
    for other in (tmp_path / "other.raw", folder / "site.toml"):
        other.write_bytes(echoes().tobytes())
    (folder / "link.raw").symlink_to(tmp_path / "other.raw")
    name = name.format(folder=tmp_path)
    write_metaimage(folder / "a.mhd", echoes(), TIMES, ElementDataFile=name)
    (folder / "a.nhdr").write_text(
        f"NRRD0004\ntype: short\nsizes: 64 6 5\nencoding: raw\ndata file: {name}\n"
    )
    for header in ("a.mhd", "a.nhdr"):
        with pytest.raises(InputError, match="outside its own folder"):
            open_source(folder / header)


@pytest.mark.parametrize("compressed", [False, True])
def test_a_flipped_byte_in_a_sequence_is_found_only_if_it_has_a_checksum(tmp_path, compressed):
    path = write_metaimage(tmp_path / "a.mha", echoes(), TIMES, compressed)
    data = bytearray(path.read_bytes())
    data[-900] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"damaged|cut short|more data") if compressed else nullcontext():
        assert np.count_nonzero(read_frames(path)[0] != echoes()) == 1


@pytest.mark.parametrize("compressed", [False, True])
def test_a_sequence_that_is_cut_short_is_refused(tmp_path, compressed):
    path = write_metaimage(tmp_path / "a.mha", echoes(), TIMES, compressed)
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(InputError, match="cut short"):
        read_frames(path)


def test_a_nrrd_header_may_repeat_a_key_and_put_spaces_in_its_vectors(tmp_path):
    header = (
        "NRRD0004\ntype: unsigned char\ndimension: 3\nsizes: 16 12 1\nencoding: raw\n"
        'space directions: (0.03, 0.04, 0) (0, 0, 0.02) none\nspace units: "cm" "cm" "cm"\n'
        "Seq_Frame0000_Timestamp:=1\nSeq_Frame0000_Timestamp:=2\n\n"
    )
    (tmp_path / "a.nrrd").write_bytes(header.encode() + pictures(1).tobytes())
    assert open_source(tmp_path / "a.nrrd").site.dce.spacing_mm == (0.5, 0.2)
    assert read_frames(tmp_path / "a.nrrd")[1].tolist() == [2]


@pytest.mark.parametrize("frames_last", [True, False])
@pytest.mark.parametrize("count", [3, 900])
def test_a_slicer_sequence_gives_its_uneven_times_in_either_layout(tmp_path, frames_last, count):
    frames, stamps = pictures(count), np.cumsum(np.resize([0.125, 0.375], count))
    path = write_slicer_sequence(tmp_path / "a.seq.nrrd", frames, stamps, frames_last)
    read, times = read_frames(path)
    assert np.array_equal(read, frames) and np.array_equal(times, stamps)
    assert open_source(path).site.dce.spacing_mm == 0.5
    with pytest.raises(InputError, match=r"frame numbers.*`frame_rate_hz`"):
        open_source(write_slicer_sequence(path, frames, range(count), frames_last))


@pytest.mark.parametrize(
    ("field", "before", "after"),
    [
        ("DepthMm", 40, 80),
        ("ImageToTransducerTransform", np.diag([0.5, 0.5, 1, 1]), np.diag([0.25, 0.25, 1, 1])),
        ("ImageToProbeTransform", np.diag([0.5, 0.5, 1, 1]), np.diag([0.25, 0.25, 1, 1])),
    ],
)
def test_frames_after_a_zoom_in_a_sequences_fields_are_not_used(tmp_path, field, before, after):
    fields = frame_fields(
        np.arange(12) / 4, **{field: [*[before] * 6, None, before, after, None, after, after]}
    )
    path = write_metaimage(tmp_path / "a.mha", pictures(12, (32, 40)) // 4, **fields)
    source = open_source(path, site(dce={"spacing_mm": 0.5, "dynamic_range_db": 40}))
    results = run_offline(Engine(source.site, {}), source.events(), maps=[])
    health = [each for each in results if isinstance(each, Health)][-1]
    assert health.devices["Contrast"].dropped == {"geometry": 4}
