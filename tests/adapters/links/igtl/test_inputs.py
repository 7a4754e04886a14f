import struct

import numpy as np
import pyigtl
import pytest

from sonograde.adapters.links.igtl.framing import Framer
from sonograde.adapters.links.igtl.inputs import events_from
from sonograde.streamer.events import CoreEdit, Drop, Mark, Target, TargetEdit
from support import igtl

PIXELS = np.arange(24).reshape(4, 6)
POSE = np.array([[0, -1, 0, 5], [1, 0, 0, 6], [0, 0, 1, 7], [0, 0, 0, 1.0]])
POSE_TEXT = " ".join(map(str, POSE.flat))


def events(raw):
    framer = Framer()
    for piece in filter(None, (raw[:58], raw[58:])):
        framer.space[:] = piece
        message = framer.filled(len(piece))
    return events_from(message, 0, "link")


def only(raw):
    (event,) = events(raw)
    return event


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("dtype", ["u1", "i1", "<i2", "<u2", "<i4", "<f4", "<f8"])
def test_an_image_keeps_its_type_and_is_fit_for_a_kernel(dtype, metadata):
    frame = only(igtl.image("RF", PIXELS.astype(dtype), 2.5, metadata=metadata))
    assert (frame.device, frame.time, frame.pixels.dtype) == ("RF", 2.5, np.dtype(dtype))
    assert (frame.pixels == PIXELS).all() and frame.pixels.flags.carray


def test_big_endian_pixels_are_made_native():
    content = bytearray(pyigtl.ImageMessage(PIXELS[None].astype("<i2"))._pack_content())
    content[4], content[72:] = 1, PIXELS.astype(">i2").tobytes()
    frame = only(igtl.message("IMAGE", "RF", bytes(content)))
    assert frame.pixels.dtype.isnative and (frame.pixels == PIXELS).all()


def test_pixels_are_not_copied():
    assert not only(igtl.image("RF", PIXELS.astype("i2"))).pixels.flags.owndata


def test_an_images_matrix_starts_at_its_first_pixel():
    matrix = POSE @ np.diag([0.2, 0.3, 1, 1])
    assert only(igtl.image("RF", PIXELS.astype("u1"), 0, matrix)).matrix == pytest.approx(matrix, abs=1e-5)


def test_colour_and_pyigtls_two_dimensional_arrays_are_planes():
    colour = np.arange(72, dtype="u1").reshape(4, 6, 3)
    assert (only(igtl.image("C", colour)).pixels == colour).all()
    assert (only(pyigtl.ImageMessage(PIXELS.astype("i2"), device_name="RF").pack()).pixels == PIXELS).all()


def test_two_components_are_i_and_q():
    frame = only(igtl.image("RF", PIXELS.astype("i2").reshape(4, 3, 2)))
    assert frame.samples == "iq_interleaved" and (frame.pixels == PIXELS).all()


def test_only_a_change_of_scale_changes_the_scanner_settings():
    def settings(**fields):
        metadata = {"DepthMm": "50", "FrameNumber": "1", "FocusDepth": "20", **fields}
        return only(igtl.image("RF", PIXELS.astype("u1"), metadata=metadata)).scanner_settings

    assert settings() == settings(FrameNumber="2", FocusDepth="30") != settings(DepthMm="60")


def image_with(offset, raw):
    content = bytearray(pyigtl.ImageMessage(PIXELS[None].astype("i2"))._pack_content())
    content[offset : offset + len(raw)] = raw
    return igtl.message("IMAGE", "RF", bytes(content))


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (image_with(3, b"\x09"), "malformed"),
        (image_with(2, b"\0"), "malformed"),
        (image_with(120, b"more"), "malformed"),
        (image_with(60, b"\0\1"), "unsupported"),
        (pyigtl.ImageMessage(np.zeros((3, 4, 5), "u1"), device_name="RF").pack(), "unsupported"),
        (igtl.image("RF", np.zeros((2, 20000), "u1")), "too_large"),
        (igtl.message("IMAGE", "RF", b""), "malformed"),
        (igtl.message("VIDEO", "RF", b"frame"), "unsupported"),
        (igtl.message("TRANSFORM", "RF", bytes(47)), "malformed"),
        (igtl.message("POSITION", "RF", bytes(13)), "malformed"),
        (igtl.message("TDATA", "RF", bytes(71)), "malformed"),
        (igtl.message("TDATA", "RF", bytes(7000)), "too_large"),
        (igtl.message("POINT", "RF", bytes(135)), "malformed"),
        (igtl.message("POINT", "RF", bytes(136 * 5000)), "too_large"),
        (igtl.tracked_frame(PIXELS.astype("u1"), 1, {}, "RF", xml="<a><b></a>"), "malformed"),
        (
            igtl.tracked_frame(PIXELS.astype("u1"), 1, {}, "RF", xml='<!DOCTYPE a [<!ENTITY b "c">]><a/>'),
            "malformed",
        ),
        (igtl.tracked_frame(PIXELS.astype("u1"), 1, {"A": "b" * (1 << 20)}, "RF"), "too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_message_is_a_drop_under_its_device(raw, reason):
    drop = only(raw)
    assert (type(drop), drop.device, drop.reason) == (Drop, "RF", reason)


def test_a_tracked_frame_gives_its_poses_and_then_its_frame():
    fields = {
        "ProbeToReferenceTransform": POSE_TEXT,
        "ProbeToReferenceTransformStatus": "OK",
        "StylusToReferenceTransform": POSE_TEXT,
        "StylusToReferenceTransformStatus": "OUT_OF_VIEW",
        "NeedleToReferenceTransform": "1 2 3",
        "DepthMm": "55",
    }
    *poses, frame = events(igtl.tracked_frame(PIXELS.astype("i2"), 3.5, fields, image_type=3, orientation=13))
    assert [(pose.device, pose.valid, pose.time) for pose in poses] == [
        ("ProbeToReference", True, 3.5),
        ("StylusToReference", False, 3.5),
        ("NeedleToReference", False, 3.5),
    ]
    assert (poses[0].matrix == POSE).all() and (frame.matrix == np.arange(16).reshape(4, 4)).all()
    assert (frame.device, frame.samples, frame.orientation) == ("TrackedFrame", "iq_interleaved", "NM")
    assert frame.scanner_settings == "DepthMm=55"
    assert (frame.pixels == PIXELS).all() and frame.pixels.flags.aligned


def test_metadata_gives_a_transform_its_long_name_and_status():
    name = "TransducerToPatientReference"
    pose = only(igtl.transform(name, POSE, metadata={"IGTL_DEVICE_NAME": name, "TransformStatus": "MISSING"}))
    assert (pose.device, pose.valid) == (name, False)


def test_metadata_gives_tracking_data_its_long_names_and_statuses():
    names = ["TransducerToPatientReference", "Stylus"]
    content = b"".join(struct.pack(">20s2x12f", name.encode(), *POSE[:3].T.flat) for name in names)
    metadata = {
        f"{names[0]}Index": "0",
        f"{names[0]}Status": "OK",
        "StylusIndex": "1",
        "StylusStatus": "INVALID",
    }
    poses = events(igtl.message("TDATA", "TDATA_2Elem", content, metadata=metadata))
    assert [(pose.device, pose.valid) for pose in poses] == [(names[0], True), ("Stylus", False)]


def test_a_position_may_leave_out_w_or_its_whole_quaternion():
    half = 0.5**0.5
    short = only(igtl.message("POSITION", "P", struct.pack(">6f", 5, 6, 7, 0, 0, half)))
    assert short.matrix == pytest.approx(POSE, abs=1e-6)
    bare = only(igtl.message("POSITION", "P", struct.pack(">3f", 5, 6, 7)))
    assert (bare.matrix[:3] == np.c_[np.eye(3), (5, 6, 7)]).all()
    assert np.isnan(only(igtl.message("POSITION", "P", bytes(28))).matrix).any()


def test_points_are_targets_with_mri_from_a_label_or_a_group():
    labels = ["left apex (MRI High)", "Läsion", "Läsion", "", "low", "T5 mri: low"]
    groups = ["Selected", "MRI intermediate", "", "", "Unselected", "high"]
    targets = only(igtl.points(labels, [(n, 2, 3) for n in range(6)], groups)).targets
    assert targets == (
        Target("left apex", (0, 2, 3), "high"),
        Target("Läsion", (1, 2, 3), "intermediate"),
        Target("Läsion #3", (2, 2, 3)),
        Target("#4", (3, 2, 3)),
        Target("low", (4, 2, 3)),
        Target("T5", (5, 2, 3), "low"),
    )


def test_an_empty_list_removes_every_target():
    assert only(igtl.points([], [])).targets == ()


@pytest.mark.parametrize(
    ("text", "event"),
    [
        ("case", Mark(arrival=0, what="case")),
        ("Case study 12\n", Mark(arrival=0, what="case", label="study 12")),
        (" BOLUS", Mark(arrival=0, what="bolus")),
        ("core left apex", Mark(arrival=0, what="core", target="left apex")),
        ("undo", CoreEdit(arrival=0, undo=True)),
        ("move left apex", CoreEdit(arrival=0, target="left apex")),
        ("MRI left apex High", TargetEdit(arrival=0, name="left apex", mri="high")),
        ("mri Läsion none", TargetEdit(arrival=0, name="Läsion", mri="none")),
        ('{"type": "mark", "what": "bolus", "time": 4}', Mark(arrival=0, what="bolus", time=4)),
    ],
)
def test_a_command_string_is_a_mark_or_an_edit(text, event):
    assert only(igtl.string("SonogradeCommand", text)) == event


@pytest.mark.parametrize(
    "text",
    [
        "cas",
        "move",
        "undo T1",
        "mri T1",
        "mri T1 5",
        "{",
        "{}",
        r'{"type": "\ud800"}',
        r'{"type": "mark", "what": "bolus", "label": "\ud800"}',
        '{"a":' * 5000,
    ],
)
def test_a_command_that_is_not_understood_is_a_drop(text):
    assert only(igtl.string("SonogradeCommand", text)).reason == "malformed"


def test_a_core_may_name_no_target_and_a_running_case_may_be_labelled():
    core, label = (only(igtl.string("SonogradeCommand", text)) for text in ("core", "label P 17"))
    assert (core.what, core.target, label.label) == ("core", None, "P 17")


def test_other_strings_and_echoes_of_our_own_devices_are_ignored():
    assert not events(igtl.string("Notes", "case"))
    assert not events(igtl.image("SonogradeRF", PIXELS.astype("u1")))
    for device in ("SonogradeTargets", "SonogradeTargets_1"):
        assert not events(igtl.points(["T1: benign (0/20)"], [(1, 2, 3)], device=device))
