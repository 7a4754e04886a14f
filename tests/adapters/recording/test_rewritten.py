"""Recordings that another tool has rewritten. The mcap library's own reader and writer are that tool."""

import io
import random
import tracemalloc
from datetime import datetime

import lz4.frame
import pytest
import zstandard
from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer

from sonograde.adapters.recording.batches import RecordBatch
from sonograde.adapters.recording.case_file import CaseFile
from sonograde.adapters.recording.codec import encode
from sonograde.adapters.recording.entries import Opening
from sonograde.adapters.recording.mcap_file import LIBRARY
from sonograde.adapters.recording.reader import Recording
from sonograde.models.errors import InputError
from sonograde.streamer.events import Frame, Mark, Tick
from support.recordings import numbered_frame

OPENING = Opening(software="test", started=datetime(2030, 1, 1), arrival=0, case=1, site={}, models={})
LAYOUTS = {
    "zstd": {"compression": CompressionType.ZSTD},
    "lz4": {"compression": CompressionType.LZ4},
    "uncompressed": {"compression": CompressionType.NONE},
    "small chunks": {"compression": CompressionType.NONE, "chunk_size": 100},
    "no checksums": {"enable_crcs": False, "chunk_size": 3000},
    "no chunks": {"use_chunking": False},
}


def write_original(folder, writes=6, shape=(8, 16)):
    """Each write holds a mark, then three frames that each share their time with a tick."""
    file = CaseFile(folder, OPENING)
    for write in range(writes):
        frames = [numbered_frame(3 * write + number, shape) for number in range(3)]
        moments = [(Mark(arrival=frames[0].arrival, what="bolus"),)]
        moments += [(frame, Tick(arrival=frame.arrival)) for frame in frames]
        file.write([RecordBatch(OPENING, round(1e9 * (1 + each[0].arrival)), each) for each in moments])
    file.close([])
    return file.path


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_original(tmp_path_factory.mktemp("original"))


def rewrite(original, path, order="file", library="another tool", keep=lambda topic: True, **layout):
    """Copy the messages to channels with new numbers."""
    with original.open("rb") as source, path.open("wb") as file:
        messages = list(make_reader(source).iter_messages(log_time_order=order != "file"))
        if order == "time, then topic":  # which puts a frame's entry before its pixels
            messages.sort(key=lambda each: (each[2].log_time, each[1].topic))
        writer, channels = Writer(file, **layout), {}
        writer.start(library=library)
        for _, channel, message in messages:
            if channel.topic not in channels:
                channels[channel.topic] = writer.register_channel(channel.topic, channel.message_encoding, 0)
            if keep(channel.topic):
                number, time = channels[channel.topic], message.log_time
                writer.add_message(number, time, message.data, time, message.sequence)
        writer.finish()
    return path


def contents(recording):
    return [
        (encode(entry), entry.pixels.tobytes() if isinstance(entry, Frame) else None)
        for entry in recording.entries()
    ]


@pytest.mark.parametrize("library", ["another tool", LIBRARY])
@pytest.mark.parametrize("order", ["file", "time", "time, then topic"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_rewritten_recording_opens_whole(original, tmp_path, layout, order, library):
    recording = Recording(rewrite(original, tmp_path / "new.mcap", order, library, **LAYOUTS[layout]))
    assert contents(recording) == contents(Recording(original))
    assert (recording.losses, recording.frame_count) == ([], 18)


def test_frames_whose_pixels_were_filtered_out_are_reported(original, tmp_path):
    recording = Recording(rewrite(original, tmp_path / "new.mcap", keep=lambda topic: "pixels" not in topic))
    assert {type(event) for event in recording.events()} == {Mark, Tick}
    assert sum(loss.count for loss in recording.losses) == 18


@pytest.mark.parametrize("layout", ["zstd", "lz4"])
def test_damage_to_a_rewritten_recording_is_reported_and_gives_no_wrong_frame(original, tmp_path, layout):
    data = rewrite(original, tmp_path / "new.mcap", chunk_size=1000, **LAYOUTS[layout]).read_bytes()
    whole, chance, harmed = contents(Recording(original)), random.Random(0), 0
    for at in chance.sample(range(len(data)), 100):
        flipped = data[:at] + bytes([data[at] ^ chance.randrange(1, 256)]) + data[at + 1 :]
        for damaged in (flipped, data[:at]):
            (tmp_path / "damaged.mcap").write_bytes(damaged)
            try:
                recording = Recording(tmp_path / "damaged.mcap")
            except InputError:
                continue
            read = contents(recording)
            assert all(entry in whole for entry in read if entry[1])
            assert read == whole or recording.losses
            harmed += read != whole
    assert harmed > 50


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def serialised(compression, data, size):
    builder = RecordBuilder()
    records.Chunk(compression, data, 0, 0, 0, size).write(builder)
    return builder.end()


@pytest.mark.parametrize(
    "forged",
    [
        lambda: serialised("zstd", zstandard.compress(bytes(40 << 20)), 100),
        lambda: serialised("lz4", lz4.frame.compress(bytes(40 << 20)), 100),
        lambda: serialised("zstd", zstandard.compress(b"x"), 1 << 40),
        lambda: serialised("", b"", 0)[:-8] + (1 << 31).to_bytes(8, "little"),
        lambda: serialised("brotli", b"x", 1),
    ],
    ids=["zstd expands", "lz4 expands", "declares a terabyte", "longer than its record", "unknown"],
)
def test_a_chunk_that_lies_about_its_size_is_a_loss_and_allocates_nothing_large(original, tmp_path, forged):
    data = rewrite(original, tmp_path / "new.mcap", chunk_size=1000).read_bytes()
    at = make_reader(io.BytesIO(data)).get_summary().chunk_indexes[3].chunk_start_offset
    (tmp_path / "forged.mcap").write_bytes(data[:at] + forged() + data[at:])
    recording = Recording(tmp_path / "forged.mcap")
    assert peak_bytes(lambda: list(recording.events())) < 5 << 20
    assert recording.losses


@pytest.mark.parametrize("layout", ["zstd", "no chunks"])
def test_a_rewritten_recording_is_read_as_a_stream(tmp_path, layout):
    original = write_original(tmp_path, writes=60, shape=(128, 512))
    recording = Recording(rewrite(original, tmp_path / "new.mcap", **LAYOUTS[layout]))
    next(recording.entries(Frame))
    counts = []
    peak = peak_bytes(lambda: counts.append(sum(1 for _ in recording.entries(Frame))))
    assert counts == [180]
    assert peak < original.stat().st_size / 4
