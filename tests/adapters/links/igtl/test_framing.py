import hashlib
import json
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonograde.adapters.links.igtl.content import read_status, read_string
from sonograde.adapters.links.igtl.framing import Framer, FramingLost, IgtlMessage, pack
from sonograde.adapters.links.igtl.inputs import events_from
from sonograde.adapters.links.wire import RefusedMessage
from sonograde.streamer.limits import MAX_MESSAGE_BYTES, MAX_METADATA_BYTES
from support import igtl


def cut_up(raw, steps=(1 << 30,)):
    """The messages and refusals in a stream that arrives in pieces of these sizes."""
    framer, found, at, turn = Framer(), [], 0, 0
    while at < len(raw):
        count = min(steps[turn % len(steps)], len(framer.space), len(raw) - at)
        framer.space[:count] = raw[at : at + count]
        at, turn = at + count, turn + 1
        try:
            found += filter(None, [framer.filled(count)])
        except RefusedMessage as refusal:
            found.append(refusal)
            if isinstance(refusal, FramingLost):
                break
    return found


def as_matrix(columns):
    return np.vstack([np.reshape(columns, (4, 3)).T, (0, 0, 0, 1)])


@pytest.mark.parametrize("step", [1, 1 << 30], ids=["byte by byte", "whole"])
def test_the_reference_librarys_messages_are_decoded_or_skipped(data, step):
    expected = json.loads((data / "openigtlink/expected.json").read_text())
    messages = cut_up(b"".join((data / "openigtlink" / name).read_bytes() for name in expected), [step])
    assert len(messages) == len(expected) == 23
    for message, facts in zip(messages, expected.values(), strict=True):
        assert (message.type, message.device) == (facts["type"], facts["device"])
        assert (message.version, message.metadata) == (facts["header_version"], facts.get("metadata", {}))
        assert message.time == facts["ts_seconds"] + facts["ts_fraction"] / 2**32
        check_content(message, events_from(message, 0, "link"), facts["content"])


def check_content(message, events, content):
    match message.type:
        case "IMAGE":
            assert hashlib.sha256(events[0].pixels).hexdigest() == content["pixel_sha256"]
            placed = as_matrix(content["t_s_n_centre"])
            assert events[0].matrix[:, :3] == pytest.approx(placed[:, :3])
            assert events[0].matrix @ (24.5, 24.5, 0, 1) == pytest.approx(placed[:, 3])
        case "TRANSFORM":
            assert events[0].matrix == pytest.approx(as_matrix(content["floats_column_major"]))
        case "POSITION":
            from scipy.spatial.transform import Rotation

            assert events[0].matrix[:3, 3] == pytest.approx(content["xyz_qxyzw"][:3])
            rotation = Rotation.from_quat(content["xyz_qxyzw"][3:]).as_matrix()
            assert events[0].matrix[:3, :3] == pytest.approx(rotation)
        case "TDATA":
            for pose, tool in zip(events, content, strict=True):
                assert pose.device == tool["name"]
                assert pose.matrix == pytest.approx(as_matrix(tool["floats_column_major"]))
        case "POINT":
            listed = [(target.name, list(target.position_mm)) for target in events[0].targets]
            assert listed == [(point["name"], point["xyz"]) for point in content]
        case "STRING":
            assert not events and read_string(message.content) == content["text"]
        case "STATUS":
            assert not events and read_status(message.content) == (content["code"], content["text"])
        case _:
            assert not events


words = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=30)
messages = st.tuples(
    st.sampled_from(["IMAGE", "TRACKEDFRAME", "X"]),
    words,
    st.integers(0, 2**40).map(lambda ticks: ticks / 1024),
    st.binary(max_size=200),
    st.dictionaries(words, words, max_size=3),
)
steps = st.lists(st.integers(1, 300), min_size=1, max_size=10)


@given(st.lists(messages, max_size=5), steps)
def test_what_is_packed_comes_back_however_it_is_cut(sent, steps):
    raw = b"".join(pack(kind, name, time, [body], 2, metadata) for kind, name, time, body, metadata in sent)
    for got, (kind, name, time, body, metadata) in zip(cut_up(raw, steps), sent, strict=True):
        assert (got.type, got.device, got.time, bytes(got.content)) == (kind, name, time, body)
        assert metadata.items() <= got.metadata.items()


@given(st.binary(min_size=1, max_size=200), st.integers(0, 1 << 20), steps)
def test_a_flipped_bit_costs_only_its_own_message(body, where, steps):
    damaged = bytearray(igtl.message("IMAGE", "RF", b"\1" + body))
    damaged[58 + where // 8 % len(body)] ^= 1 << where % 8
    refusal, message = cut_up(bytes(damaged) + igtl.status(), steps)
    assert (refusal.reason, refusal.device, message.type) == ("bad_crc", "RF", "STATUS")


@given(
    st.sampled_from(["IMAGE", "TRACKEDFRAME", "TRANSFORM", "POSITION", "TDATA", "POINT", "STRING"]),
    st.integers(0, 3),
    st.binary(max_size=300)
    | st.sampled_from([12, 28, 48, 70, 136]).flatmap(lambda n: st.binary(min_size=n, max_size=n)),
)
def test_any_body_is_read_or_refused_and_the_next_message_still_is(kind, version, body):
    first, second = cut_up(
        igtl.header(kind, "SonogradeCommand", len(body), 0, version) + body + igtl.status()
    )
    if isinstance(first, IgtlMessage):
        events_from(first, 0, "link")
    assert second.type == "STATUS"


def test_a_crc_of_zero_is_not_checked():
    (message,) = cut_up(igtl.message("X", "RF", b"abc", crc=0))
    assert bytes(message.content) == b"abc"


@pytest.mark.parametrize("size", [MAX_MESSAGE_BYTES + 1, 1 << 32, (1 << 64) - 1])
def test_a_huge_declared_size_is_refused_before_room_is_made(size):
    raw = igtl.header("IMAGE", "RF", size)
    tracemalloc.start()
    (refusal,) = cut_up(raw)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert isinstance(refusal, FramingLost) and refusal.reason == "too_large"
    assert peak < MAX_MESSAGE_BYTES / 4


@pytest.mark.parametrize("raw", [bytes(58), b"\xff" * 58, b"GET / HTTP/1.1\r\nHost: localhost\r\n".ljust(58)])
def test_another_protocol_ends_the_stream(raw):
    assert isinstance(cut_up(raw)[0], FramingLost)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (struct.pack(">HHII", 12, 2, MAX_METADATA_BYTES, 0) + bytes(8), "too_large"),
        (struct.pack(">HHII", 12, 2, 100, 0) + bytes(8), "malformed"),
        (struct.pack(">HHIIH", 12, 2, 0, 0, 9), "malformed"),
        (struct.pack(">HHIIHHHI", 12, 10, 1, 0, 1, 5, 3, 5) + b"k", "malformed"),
    ],
)
def test_metadata_that_does_not_fit_is_refused(body, reason):
    (refusal,) = cut_up(igtl.header("IMAGE", "RF", len(body), version=2) + body)
    assert (type(refusal), refusal.reason) == (RefusedMessage, reason)


def test_version_1_cuts_a_long_name_between_characters():
    (message,) = cut_up(pack("X", "a" + "é" * 15, 0, []))
    assert message.device == "a" + "é" * 9
