"""Reads a recording that another tool has rewritten, with the mcap library.

Such a file may be compressed with zstd or lz4, have chunks of any size or none, number its channels anew, and
be sorted by time. It must keep each message's topic, sequence number and data.

The library trusts the sizes that a file declares, and decompresses a chunk to whatever size it turns out to
have. So it is given the file through a limit on each record, and chunks are decompressed here.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from struct import error as struct_error
from typing import IO, BinaryIO, cast

import lz4.frame
import zstandard
from fastcrc import crc32
from mcap import records
from mcap.exceptions import EndOfFile, McapError
from mcap.opcode import Opcode
from mcap.stream_reader import StreamReader

from sonograde.adapters.recording.chunks import MAX_CHUNK_BYTES, JournalItem, RecordedMessage
from sonograde.adapters.recording.entries import (
    CHANNELS,
    PIXEL_CHANNEL_NUMBERS,
    PIXEL_CHANNELS,
    SPARE_CHANNEL,
)
from sonograde.adapters.recording.mcap_file import LIBRARY_NAME

_CHANNEL_OF_TOPIC = {
    topic: number for number, topic in (*CHANNELS.values(), *PIXEL_CHANNELS.values(), SPARE_CHANNEL)
}
_UNREADABLE = (McapError, ValueError, OverflowError, struct_error, zstandard.ZstdError, RuntimeError)
"""What the library and the two decompressors raise for bad bytes. lz4 raises RuntimeError."""
_MAX_HEAD_RECORDS = 200
"""Our writer's first chunk comes within this many records: it follows the header and the channels."""
_MAX_WAITING = 10_000
"""The most entries, and the most pixel messages, that are held while the two are being matched."""
_MAX_WAITING_BYTES = 32 << 20
"""Entries of one log time are passed on once they and their pixels hold this much."""


def is_rewritten(file: BinaryIO) -> bool:
    """Return whether the file starts as a sound MCAP file, in a layout other than our writer's."""
    with suppress(*_UNREADABLE):
        for record in islice(_file_records(file), _MAX_HEAD_RECORDS):
            if isinstance(record, records.Header) and not record.library.startswith(LIBRARY_NAME):
                return True
            if isinstance(record, records.Chunk):
                # A tool may keep our name in the header. Unlike us, it declares channels inside its chunks.
                return bool(record.compression) or record.data[:1] != bytes([Opcode.MESSAGE])
        return True
    return False


def read_journal(file: BinaryIO) -> Iterator[JournalItem]:
    """Yield every entry's message with access to its pixels, and None for each damaged chunk.

    An entry and its pixels share a sequence number and a log time. Sorting by time may put the messages of
    one time in any order, so entries wait here until the time changes, and are then sorted by number.
    """
    pixels = _WaitingPixels()
    waiting: list[RecordedMessage] = []
    waiting_bytes = 0

    def release() -> Iterator[JournalItem]:
        for entry in sorted(waiting, key=lambda each: each.sequence):
            yield entry, pixels.get, 0
            pixels.discard(entry.sequence)
        waiting.clear()

    for message in _messages(file):
        full = len(waiting) >= _MAX_WAITING or waiting_bytes > _MAX_WAITING_BYTES
        if not waiting or message is None or message.time_ns != waiting[0].time_ns or full:
            yield from release()
            waiting_bytes = 0
        if message is None:
            yield None
            continue
        waiting_bytes += len(message.data)
        if message.channel in PIXEL_CHANNEL_NUMBERS:
            pixels.add(message)
        else:
            waiting.append(message)
    yield from release()


class _WaitingPixels:
    """Pixels whose entry has not been read yet, by sequence number. At the limit, the oldest are dropped."""

    def __init__(self) -> None:
        self._data: dict[int, bytes | memoryview] = {}
        self._bytes = 0

    def add(self, message: RecordedMessage) -> None:
        self.discard(message.sequence)
        self._data[message.sequence] = message.data
        self._bytes += len(message.data)
        while len(self._data) > _MAX_WAITING or self._bytes > MAX_CHUNK_BYTES:
            self.discard(next(iter(self._data)))

    def get(self, entry: RecordedMessage) -> bytes | memoryview | None:
        return self._data.get(entry.sequence)

    def discard(self, sequence: int) -> None:
        self._bytes -= len(self._data.pop(sequence, b""))


def _messages(file: BinaryIO) -> Iterator[RecordedMessage | None]:
    """Yield the messages of our topics under our own channel numbers, and None for what is damaged."""
    channels: dict[int, int | None] = {}
    for record in _unchunked_records(file):
        if record is None:
            yield None
        elif isinstance(record, records.Channel):
            channels[record.id] = _CHANNEL_OF_TOPIC.get(record.topic)
        elif isinstance(record, records.Message) and (channel := channels.get(record.channel_id)):
            yield RecordedMessage(channel, record.sequence, record.log_time, record.data)


def _unchunked_records(file: BinaryIO) -> Iterator[records.McapRecord | None]:
    """Yield the records with each chunk replaced by its contents, or by None if it is damaged.

    Damage outside a chunk ends the reading, which the caller sees as a recording that is cut short.
    """
    with suppress(*_UNREADABLE):
        for record in _file_records(file):
            if not isinstance(record, records.Chunk):
                yield record
                continue
            try:
                contents = io.BytesIO(_decompress(record))
                with suppress(EndOfFile):
                    yield from _records(contents, skip_magic=True)
            except _UNREADABLE:
                yield None


def _decompress(chunk: records.Chunk) -> bytes:
    """Return a chunk's records as bytes, or raise ValueError as soon as they exceed its declared size."""
    size, data = chunk.uncompressed_size, chunk.data
    if size > MAX_CHUNK_BYTES:
        raise ValueError("the chunk is too large")
    if chunk.compression == "zstd":
        data = zstandard.ZstdDecompressor().stream_reader(data).read(size + 1)
    elif chunk.compression == "lz4":
        data = lz4.frame.LZ4FrameDecompressor().decompress(data, max_length=size + 1)
    elif chunk.compression:
        raise ValueError("the chunk's compression is unknown")
    if len(data) != size or chunk.uncompressed_crc not in (0, crc32.iso_hdlc(data)):  # 0 means no checksum
        raise ValueError("the chunk does not match its size or its checksum")
    return data


def _file_records(file: BinaryIO) -> Iterator[records.McapRecord]:
    file.seek(0)
    return _records(file, skip_magic=False)


def _records(stream: BinaryIO, skip_magic: bool) -> Iterator[records.McapRecord]:
    """Yield the records up to the end of the data section, one at a time, without opening chunks."""
    limited = _LimitedStream(stream)
    for record in StreamReader(cast(IO[bytes], limited), skip_magic=skip_magic, emit_chunks=True).records:
        if isinstance(record, records.DataEnd):
            return
        yield record
        limited.allowance = MAX_CHUNK_BYTES


class _LimitedStream:
    """A stream that refuses to read more than `allowance` bytes, before it makes room for them."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.allowance = MAX_CHUNK_BYTES

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.allowance:
            raise ValueError("a record declares an impossible size")
        self.allowance -= size
        data = self._stream.read(size)
        if len(data) < size:
            raise EndOfFile
        return data
