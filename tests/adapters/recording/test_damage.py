import json
import random
import tracemalloc
from datetime import datetime

import numpy as np
import pytest
from mcap.exceptions import EndOfFile
from mcap.reader import NonSeekingReader
from mcap.writer import Writer

from sonograde.adapters.recording.batches import RecordBatch
from sonograde.adapters.recording.case_file import CaseFile
from sonograde.adapters.recording.chunks import RecordedMessage
from sonograde.adapters.recording.codec import encode
from sonograde.adapters.recording.entries import CHANNELS, Opening
from sonograde.adapters.recording.mcap_file import create
from sonograde.adapters.recording.reader import Recording
from sonograde.models.errors import InputError
from sonograde.streamer.events import Frame, Mark, Tick
from support.recordings import numbered_frame

BATCHES, FRAMES = 10, 4
OPENING = Opening(software="test", started=datetime(2030, 1, 1), arrival=0, case=1, site={}, models={})


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A file's bytes, and its size after each batch of a mark and four frames."""
    file = CaseFile(tmp_path_factory.mktemp("whole"), OPENING)
    sizes = []
    for batch in range(BATCHES):
        frames = [numbered_frame(FRAMES * batch + number, (8, 16)) for number in range(FRAMES)]
        mark = Mark(arrival=frames[0].arrival, what="bolus", label=str(batch))
        file.write(
            [RecordBatch(OPENING, round(1e9 * (1 + each.arrival)), (each,)) for each in (mark, *frames)]
        )
        sizes.append(file.size)
    file.close([])
    return file.path.read_bytes(), sizes


def read(path, data):
    """The numbers of the frames and marks that open, and the losses."""
    path.write_bytes(data)
    recording = Recording(path)
    events = list(recording.events())
    frames = [event for event in events if isinstance(event, Frame)]
    for frame in frames:
        np.testing.assert_array_equal(frame.pixels, numbered_frame(frame.index, (8, 16)).pixels)
    marks = [int(event.label) for event in events if isinstance(event, Mark)]
    return [frame.index for frame in frames], marks, recording.losses


def test_a_file_cut_anywhere_opens_up_to_the_cut_and_says_so(whole, tmp_path):
    data, sizes = whole
    for cut in [*sizes, len(data) - 1, *random.Random(0).sample(range(sizes[0], len(data)), 80)]:
        frames, marks, losses = read(tmp_path / "cut.mcap", data[:cut])
        written = sum(size <= cut for size in sizes)
        assert len(marks) in (written, written + 1)
        assert frames == list(range(FRAMES * len(marks)))
        assert [loss.cause for loss in losses] == ["cut"]


def test_a_flipped_byte_costs_at_most_its_chunk_never_a_mark_and_is_reported(whole, tmp_path):
    data, sizes = whole
    chance = random.Random(1)
    harmed = 0
    for place in [0, *chance.sample(range(sizes[0]), 50), *chance.sample(range(len(data) - 8), 150)]:
        flipped = bytearray(data)
        flipped[place] ^= chance.randrange(1, 256)
        frames, marks, losses = read(tmp_path / "flipped.mcap", flipped)
        lost = set(range(BATCHES * FRAMES)) - set(frames)
        assert {number // FRAMES for number in lost} <= {sum(size <= place for size in sizes)}
        assert marks == list(range(BATCHES))
        assert frames == sorted(set(frames))
        if lost:
            harmed += 1
            assert [loss.cause for loss in losses] == ["damaged"]
            assert losses[0].count >= len(lost)
    assert harmed > 75


@pytest.mark.parametrize("filler", [b"", b"\0" * 700, b"\6" * 200_000], ids=["removed", "zeroed", "added"])
def test_bytes_removed_zeroed_or_added_in_the_middle_cost_only_their_chunks(whole, tmp_path, filler):
    data, sizes = whole
    for place in range(sizes[2], sizes[3], 97):
        frames, _, losses = read(tmp_path / "holed.mcap", data[:place] + filler + data[place + 700 :])
        lost = set(range(BATCHES * FRAMES)) - set(frames)
        assert lost
        assert {number // FRAMES for number in lost} <= {3, 4}
        assert {loss.cause for loss in losses} == {"damaged"}


def test_losses_are_logged_for_whoever_reads_the_events(whole, tmp_path, caplog):
    read(tmp_path / "cut.mcap", whole[0][: whole[1][4]])
    assert "cut.mcap: The recording is cut short at 0.9 s" in caplog.text


def test_a_standard_reader_reads_a_killed_recording_as_a_stream(whole, tmp_path):
    (tmp_path / "cut.mcap").write_bytes(whole[0][: whole[1][4]])
    seen = []
    with (tmp_path / "cut.mcap").open("rb") as file, pytest.raises(EndOfFile):
        for message in NonSeekingReader(file).iter_messages("/events/frame", log_time_order=False):
            seen.append(message)
    assert len(seen) == 5 * FRAMES


def forge(folder, *messages, **opening):
    """A well-formed file that holds whatever it is given, and then a tick."""
    first = json.loads(encode(OPENING)) | opening
    entries = [(Opening, first), *messages, (Tick, {"type": "tick", "arrival": 1})]
    file = create(folder, "forged")
    chunk = [
        RecordedMessage(CHANNELS[kind][0], number, 1, json.dumps(fields).encode())
        for number, (kind, fields) in enumerate(entries, 1)
    ]
    file.append([[RecordedMessage(60, 2, 1, b"\0" * 16)], chunk])
    file.close()
    return file.path


FRAME = {"type": "frame", "arrival": 0, "device": "RF", "time": 0, "shape": [2, 4], "dtype": "<i2"}
BLANK = {"type": "map", "name": "a", "time": 0, "blank": True, "dtype": "<f4", "index_to_world": [0] * 16}


@pytest.mark.parametrize(
    "fields",
    [
        FRAME | {"shape": [16384, 16384, 16384]},
        FRAME | {"shape": [-1, 4]},
        FRAME | {"shape": [4, 4]},
        FRAME | {"dtype": "|O8"},
        FRAME | {"dtype": ""},
        FRAME | {"dtype": "<i3"},
        FRAME | {"arrival": "NaN"},
        FRAME | {"matrix": [1, 2]},
        FRAME | {"device": ["RF"]},
        FRAME | {"link": "x" * (2 << 20)},
        FRAME | {"type": "program"},
        BLANK | {"shape": [16384, 16384]},
        [FRAME],
    ],
)
def test_a_message_that_makes_no_sense_is_a_loss_and_allocates_nothing_large(tmp_path, fields):
    tracemalloc.start()
    recording = Recording(forge(tmp_path, (Frame, fields)))
    entries = list(recording.entries())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [type(entry).__name__ for entry in entries] == ["Opening", "Gap", "Tick"]
    assert recording.losses[0].cause == "damaged"
    assert peak < 20 << 20


def test_the_forged_frame_is_sound_until_it_is_changed(tmp_path):
    assert next(Recording(forge(tmp_path, (Frame, FRAME))).events()).pixels.shape == (2, 4)


def test_a_recording_cannot_name_a_file_to_be_read_or_a_link_to_be_opened(tmp_path):
    site = {"rf": {"model": str(tmp_path)}, "igtl": [{"connect": "127.0.0.1:1"}], "recordings": str(tmp_path)}
    opened = Recording(forge(tmp_path, site=site)).site
    assert (opened.rf.model, opened.igtl) == (None, ())
    assert opened.recordings != tmp_path


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        Recording(forge(tmp_path, format_version=99, site=None))


def test_files_of_other_programs_are_refused_with_the_cause(tmp_path):
    with (tmp_path / "robot.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start()
        writer.add_message(writer.register_channel("/odometry", "json", 0), 1, b"{}", 1)
        writer.finish()
    (tmp_path / "empty.mcap").touch()
    for name in ("robot.mcap", "empty.mcap"):
        with pytest.raises(InputError, match="not a recording that Sonograde wrote"):
            Recording(tmp_path / name)


def test_reading_holds_one_chunk_at_a_time(tmp_path):
    file = CaseFile(tmp_path, OPENING)
    for number in range(200):
        file.write([RecordBatch(OPENING, 1 + number, (numbered_frame(number, (128, 512)),))])
    file.close([])
    recording = Recording(file.path)
    next(recording.events())
    tracemalloc.start()
    assert sum(1 for _ in recording.events()) == 200
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < file.size / 20
