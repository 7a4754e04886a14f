import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonograde.adapters.links.zeromq.messages import event_from
from sonograde.streamer.events import Drop, Event, Mark, Target, TargetEdit, Targets

PIXELS = np.arange(24).reshape(4, 6)
FRAME = {"type": "frame", "device": "RF", "time": 2, "shape": [4, 6], "dtype": "<i2"}
POSE = {"type": "pose", "device": "Probe", "time": 2.5, "matrix": list(range(16))}
RAW = PIXELS.astype("<i2").tobytes()


def read(header, *rest):
    parts = [header if isinstance(header, bytes) else msgpack.packb(header), *rest]
    return event_from([memoryview(bytearray(part)) for part in parts], 0, "link")


@pytest.mark.parametrize("dtype", ["|u1", "<i2", ">i2", "int16", "<f4", ">f8", "<i8"])
def test_a_frame_comes_out_in_native_order(dtype):
    frame = read(FRAME | {"dtype": dtype, "index": 7, "vendor": "x"}, PIXELS.astype(dtype).tobytes())
    assert (frame.device, frame.time, frame.index, frame.link) == ("RF", 2, 7, "link")
    assert frame.pixels.dtype == np.dtype(dtype).newbyteorder("=") and (frame.pixels == PIXELS).all()


def test_complex_samples_are_interleaved_i_and_q():
    frame = read(FRAME | {"dtype": "<c8", "shape": [4, 3]}, PIXELS.astype("<f4").tobytes())
    assert frame.samples == "iq_interleaved" and (frame.pixels == PIXELS).all()


@pytest.mark.parametrize(
    ("sent", "taken"), [([1, 4, 6], (4, 6)), ([4, 6, 1], (4, 6)), ([4, 2, 3], (4, 2, 3))]
)
def test_a_third_axis_is_colour_or_spare(sent, taken):
    assert read(FRAME | {"shape": sent}, RAW).pixels.shape == taken


def test_a_pose_is_row_by_row_and_may_be_invalid_or_nan():
    pose = read(POSE)
    assert pose.valid and pose.matrix[0].tolist() == [0, 1, 2, 3]
    assert not read(POSE | {"valid": False}).valid
    assert np.isnan(read(POSE | {"matrix": [float("nan")] * 16}).matrix).all()


@pytest.mark.parametrize(
    ("header", "event"),
    [
        (
            {"type": "targets", "targets": [{"name": 1, "position_mm": [1, 2, 3], "needle_angle_deg": 9}]},
            Targets(arrival=0, targets=(Target("1", (1, 2, 3), None, 9),)),
        ),
        ({"type": "target_edit", "name": "T", "mri": "none"}, TargetEdit(arrival=0, name="T", mri="none")),
        ({"type": "target_edit", "name": "T", "remove": True}, TargetEdit(arrival=0, name="T", remove=True)),
        (
            {"type": "mark", "what": "core", "target": "T", "time": 3, "label": None},
            Mark(arrival=0, what="core", target="T", time=3),
        ),
    ],
)
def test_targets_edits_and_marks(header, event):
    assert read(header) == event


@pytest.mark.parametrize(
    ("parts", "device", "reason"),
    [
        ([b""], "link", "malformed"),
        ([b"\xc1"], "link", "malformed"),
        ([b"\xdd\xff\xff\xff\xff"], "link", "malformed"),
        ([b"\x91" * 5000], "link", "malformed"),
        ([bytes((1 << 20) + 1)], "link", "too_large"),
        ([[1, 2]], "link", "malformed"),
        ([{"type": ["frame"]}], "link", "malformed"),
        ([{"type": "mark", "what": "lunch"}], "link", "malformed"),
        ([{"type": "targets", "targets": [{"name": "T", "position_mm": [1, 2]}]}], "link", "malformed"),
        ([FRAME], "RF", "malformed"),
        ([FRAME, RAW, RAW], "RF", "malformed"),
        ([FRAME, RAW[:-1]], "RF", "malformed"),
        ([FRAME | {"time": float("nan")}, RAW], "RF", "malformed"),
        ([FRAME | {"dtype": "O"}, RAW * 4], "RF", "malformed"),
        ([FRAME | {"shape": [-4, -6]}, RAW], "RF", "malformed"),
        ([FRAME | {"shape": [2, 2, 6]}, RAW], "RF", "unsupported"),
        ([FRAME | {"shape": [1 << 40, 1 << 40]}, RAW], "RF", "too_large"),
        ([FRAME | {"device": "R" * 500}, RAW], "R" * 128, "too_large"),
        ([POSE | {"matrix": [1] * 12}], "Probe", "malformed"),
    ],
    ids=lambda value: value[:10] if isinstance(value, str) else "",
)
def test_a_malformed_message_is_a_drop_with_its_cause(parts, device, reason):
    drop = read(*parts)
    assert (type(drop), drop.device, drop.reason) == (Drop, device, reason) and drop.detail


values = st.recursive(
    st.none() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    st.lists,
    max_leaves=5,
)


@given(st.sampled_from([FRAME, POSE]), st.sampled_from([*FRAME, "matrix", "index", "valid"]), values)
def test_any_value_in_any_field_gives_an_event(header, field, value):
    assert isinstance(read(header | {field: value}, *[RAW][: header is FRAME]), Event)
