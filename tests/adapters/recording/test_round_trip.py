import json
import math
import os
from dataclasses import fields, replace
from datetime import UTC, datetime
from typing import get_args

import numpy as np
import pytest
from mcap.reader import NonSeekingReader, make_reader

from sonograde.adapters.recording import recorder as recorder_module
from sonograde.adapters.recording.entries import CHANNELS, Entry, MapsMade, MapsTaken
from sonograde.adapters.recording.reader import Recording
from sonograde.models.folder import Manifest, read_folder, write_folder
from sonograde.streamer import events as e
from sonograde.streamer import results as r
from sonograde.streamer.maps import Refresh
from support.recordings import numbered_frame

TARGETS = e.Targets(arrival=0, targets=(e.Target("Ápex <1>", (1.0, 20.0, 0.0), "high", 12.5),))
OK = r.Grade(
    target="A",
    time=3.0,
    status="ok",
    grade="benign",
    score=0.25,
    spectrum=np.linspace(1, 2, 50, dtype=np.float32),
    counts={"benign": 20},
    rois=(1,) * 20,
    flags=(),
)


def model(path, weights=b"\0\1\2"):
    manifest = Manifest(kind="rf", scanner="room", simulated=True, settings={"b": 1, "a": 0.1})
    write_folder(path, manifest, {"weights.bin": weights})
    return read_folder(path)


def a_map(time=1.0, **others):
    pixels = np.array([[0.5, np.nan, 0.25]], np.float32)
    return r.Map(name="rf.malignancy", time=time, pixels=pixels, index_to_world=np.eye(4), **others)


def a_refresh(final=False, showing=("rf.malignancy",)):
    return Refresh(stream="rf", run=list, intact=bool, final=final, showing=dict.fromkeys(showing, 1))


def only(folder):
    (path,) = folder.glob("*.mcap")
    return path


def test_every_kind_of_entry_has_a_channel_of_its_own():
    assert set(CHANNELS) == {*get_args(Entry), *r.RESULT_TYPES}
    assert len(set(dict(CHANNELS.values()))) == len(CHANNELS)


def test_events_come_back_exactly_and_in_order(start, folder):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    sent = [
        TARGETS,
        numbered_frame(1),
        replace(numbered_frame(2), samples="iq_rows", orientation="NU", matrix=np.eye(4) / 3, link="plus"),
        replace(numbered_frame(3), pixels=pixels[::-1, ::2], time=math.nan, scanner_settings="depth 50"),
        replace(numbered_frame(4), pixels=np.array([[np.nan, np.inf]], np.float32)),
        replace(numbered_frame(5), pixels=np.empty((0, 7), np.int16)),
        e.Pose(arrival=1, device="Probe", time=0, matrix=np.full((4, 4), np.nan), valid=False),
        e.Targets(arrival=1, targets=(e.Target("lost", (math.nan, math.inf, 0.1 + 0.2)),)),
        e.TargetEdit(arrival=2, name="A", mri="none"),
        e.Mark(arrival=3, what="core", target="A", time=1.7e9 + 1e-6, label="1"),
        e.Drop(arrival=4, device="RF", reason="bad_crc", detail="x", count=3),
        e.LinkChange(arrival=4, link="plus", state="frozen", peers=1),
        e.SizeSeen(arrival=4, device="RF", shape=(32, 64), scanner_settings=""),
        e.Tick(arrival=5),
    ]
    recorder = start()
    for event in sent:
        recorder.took(event, [])
    recorder.close(30)
    recording = Recording(only(folder))
    for old, new in zip(sent, recording.events(), strict=True):
        assert type(old) is type(new)
        for field in fields(old):
            before, after = getattr(old, field.name), getattr(new, field.name)
            np.testing.assert_equal(
                *((repr(before), repr(after)) if field.name == "targets" else (before, after))
            )
        if isinstance(old, e.Frame):
            assert new.pixels.dtype == old.pixels.dtype
    assert recording.losses == []
    assert recording.frame_count == 5


def test_results_come_back_with_every_published_field(start, folder):
    curve = r.Curve(times_s=np.arange(3.0), measured_db=np.array([0, np.nan, 2]), fit_end_s=2.0)
    said = [
        r.Scene(case=1, targets=(r.PlacedTarget(name="A", position_mm=(1, 2, 3), cores=2),)),
        r.Scene(case=1, targets=(r.PlacedTarget(name="unregistered", position_mm=None),)),
        OK,
        r.Grade(target="A", time=None, status="no_signal", reason="Why.", last=OK, pre_core=OK),
        r.Perfusion(target="A", time=9.0, status="ok", final=True, parameters={"mu": 20.0}, curve=curve),
        a_map(final=True, arrival_time=2.0),
        replace(a_map(blank=True), pixels=np.full((1, 3), np.nan, np.float32)),
        r.Health(
            time=None,
            devices={"matrix": r.DeviceHealth(received=2, used=1, dropped={"late": 1}, rate_hz=2.0)},
            links={"zmq": r.LinkHealth(state="listening", peers=0)},
            streams={"rf": r.StreamHealth(device="RF", status="filling")},
            problems=("Something.",),
            recording=r.RecordingHealth(state="recording"),
        ),
    ]
    recorder = start()
    recorder.took(numbered_frame(0), said)
    recorder.close(30)
    for old, new in zip(said, Recording(only(folder)).results(), strict=True):
        assert r.as_fields(new) == r.as_fields(old)
        if isinstance(old, r.Map):
            np.testing.assert_array_equal(new.pixels, old.pixels, strict=True)


def test_standard_readers_open_it_by_its_index_and_as_a_stream(start, folder):
    recorder = start()
    recorder.took(TARGETS, [])
    for number in range(30):
        recorder.took(numbered_frame(number), [OK])
    recorder.close(30)
    with only(folder).open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        indexed = [(channel.topic, message) for _, channel, message in reader.iter_messages()]
        assert reader.get_summary().statistics.message_count == len(indexed)
        grades = [json.loads(message.data) for *_, message in reader.iter_messages("/results/grade")]
        file.seek(0)
        assert len(list(NonSeekingReader(file, validate_crcs=True).iter_messages())) == len(indexed)
    assert grades == [r.as_fields(OK)] * 30
    pixels = [message.data for topic, message in indexed if topic == "/pixels/frame"]
    assert pixels == [numbered_frame(number).pixels.tobytes() for number in range(30)]


def test_the_file_carries_its_models_and_no_path_link_or_key(start, folder, tmp_path):
    first, second = model(tmp_path / "private-1"), model(tmp_path / "private-2", b"new")
    zmq = {"frames": "tcp://127.0.0.1:45678"}
    recorder = start({"rf": first}, scanner="room", rf={"model": first.path, "frame_rate_hz": 30}, zmq=zmq)
    recorder.took(numbered_frame(0), [])
    recorder.took(e.ModelChange(arrival=1, stream="rf", folder=second), [])
    recorder.close(30)
    data = only(folder).read_bytes()
    assert [text for text in (b"private", b"45678", tmp_path.name.encode()) if text in data] == []
    recording = Recording(only(folder))
    assert (recording.site.scanner, recording.site.rf.frame_rate_hz) == ("room", 30)
    assert recording.models == {"rf": first.identity}
    assert recording.folders["rf"].files == first.files
    assert list(recording.events())[1].folder.identity == second.identity != first.identity


@pytest.mark.skipif(os.name == "nt", reason="Windows has no mode bits")
def test_only_the_owner_can_read_it(start, folder):
    recorder = start()
    recorder.took(TARGETS, [])
    recorder.close(30)
    assert (folder.stat().st_mode & 0o777, only(folder).stat().st_mode & 0o777) == (0o700, 0o600)


def test_a_recording_begun_in_the_same_second_overwrites_nothing(start, folder, monkeypatch):
    class Stopped(datetime):
        @classmethod
        def now(cls):
            return datetime(2030, 1, 1, tzinfo=UTC)

    monkeypatch.setattr(recorder_module, "datetime", Stopped)
    for number in range(3):
        recorder = start()
        recorder.took(numbered_frame(number), [])
        recorder.close(30)
    assert [next(Recording(path).events()).index for path in sorted(folder.iterdir())] == [0, 1, 2]


def test_each_case_has_its_own_file_with_what_it_began_with(start, folder, tmp_path):
    first, second = model(tmp_path / "1"), model(tmp_path / "2", b"new")
    recorder = start({"rf": first})
    recorder.took(numbered_frame(0), [OK])
    recorder.took(e.ModelChange(arrival=1, stream="rf", folder=second), [])
    mark = e.Mark(arrival=2, what="case", label="P-17")
    withdrawn = r.Grade(target="Smith apex", time=1, status="no_signal")
    recorder.took(mark, [withdrawn, a_map(blank=True), r.Scene(case=2, targets=())], [TARGETS])
    recorder.took(numbered_frame(60), [])
    recorder.close(30)
    old, new = map(Recording, sorted(folder.iterdir()))
    assert [type(event) for event in old.events()] == [e.Frame, e.ModelChange]
    assert [type(result) for result in old.results()] == [r.Grade]
    assert b"P-17" not in old.path.read_bytes()
    assert b"Smith" not in new.path.read_bytes()
    assert [type(event) for event in new.events()] == [e.Targets, e.Frame]
    assert (new.opening.case, new.opening.label, new.models) == (2, "P-17", {"rf": second.identity})
    assert old.losses == new.losses == []


def test_a_case_in_which_nothing_happens_leaves_no_file(start, folder):
    recorder = start()
    recorder.took(e.Tick(arrival=0), [r.Scene(case=1, targets=())])
    recorder.took(e.LinkChange(arrival=1, link="plus", state="down"), [])
    recorder.took(e.Mark(arrival=2, what="case"), [r.Scene(case=2, targets=())], [])
    recorder.took(e.Tick(arrival=700), [r.Scene(case=3, targets=())], [TARGETS])
    recorder.took(e.End(arrival=701), [])
    recorder.close(30)
    assert list(folder.iterdir()) == []


def test_idle_hours_add_only_their_last_tick_and_link_states(start, folder):
    recorder = start()
    for tenth in range(20_000):
        recorder.took(e.Tick(arrival=tenth / 10), [])
        recorder.took(e.LinkChange(arrival=tenth / 10, link="plus", state="down", detail=str(tenth)), [])
    recorder.took(replace(TARGETS, arrival=2000), [])
    for tenth in range(20_001, 40_000):
        recorder.took(e.Tick(arrival=tenth / 10), [])
    recorder.took(e.Mark(arrival=4000, what="bolus"), [])
    recorder.close(30)
    arrivals = [event.arrival for event in Recording(only(folder)).events()]
    assert arrivals == [1999.9, 1999.9, *(tenth / 10 for tenth in range(20_000, 20_051)), 3999.9, 4000]


def test_maps_are_thinned_but_a_first_grade_and_a_final_refresh_keep_theirs(start, folder):
    recorder = start()
    for number in range(25):
        recorder.took(numbered_frame(number), [OK] if number >= 13 else [])
        refresh = a_refresh(final=number == 15)
        recorder.mapping(refresh)
        recorder.took(e.Tick(arrival=number / 20), [])
        recorder.mapped(refresh, [a_map(time=number)])
    recorder.close(30)
    entries = list(Recording(only(folder)).entries(MapsTaken, MapsMade, r.Map, e.Tick))
    assert [entry.time for entry in entries if isinstance(entry, r.Map)] == [0, 10, 13, 15, 23]
    assert [type(entry) for entry in entries[:4]] == [MapsTaken, e.Tick, MapsMade, r.Map]


def test_a_map_that_only_some_refreshes_make_is_recorded_too(start, folder):
    recorder = start()
    for number in range(20):
        recorder.took(numbered_frame(number), [])
        refresh = a_refresh(showing=("rf.malignancy", "seldom"))
        recorder.mapping(refresh)
        seldom = [replace(a_map(time=number), name="seldom")] if number % 5 == 3 else []
        recorder.mapped(refresh, [a_map(time=number), *seldom])
    recorder.close(30)
    maps = list(Recording(only(folder)).entries(r.Map))
    assert [each.time for each in maps if each.name == "seldom"] == [3, 13]
    assert len(maps) == 6


def test_an_event_that_cannot_be_encoded_costs_only_itself(start, folder):
    recorder = start()
    recorder.took(e.Mark(arrival=0, what="bolus", label="\ud800"), [])
    recorder.took(numbered_frame(1), [])
    recorder.close(30)
    recording = Recording(only(folder))
    assert [type(event) for event in recording.events()] == [e.Frame]
    assert [loss.cause for loss in recording.losses] == ["unwritable"]
