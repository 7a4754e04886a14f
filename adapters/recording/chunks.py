"""The MCAP chunks of our own recordings: packed without a copy, and found again without trusting the file.

Our writer gives each batch a chunk of frames' pixels, one of maps' pixels, and a journal chunk of entries.
The mcap library writes the rest of the file (mcap_file.py) and reads any other layout (rewritten.py). Chunks
in our layout are handled here, for reasons measured with mcap 1.6 on 1 MiB frames, with checksums:

- Its writer copies each message several times under the GIL. It took 1.25 ms of CPU a MiB, and this 0.22 ms.
- Its reader took 0.70 ms a MiB, and this 0.06 ms.
- Its readers stop at the first damaged record. Here each chunk is found by its own header, so a damaged or
  unclosed file loses only the chunks that were hit.
"""

import os
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO, NamedTuple

from fastcrc import crc32
from mcap.opcode import Opcode

from sonograde.adapters.recording.entries import CHANNELS, PIXEL_CHANNEL_NUMBERS, PIXEL_CHANNELS
from sonograde.streamer.limits import MAX_MESSAGE_BYTES

MAGIC = b"\x89MCAP0\r\n"
MAX_CHUNK_BYTES = 2 * MAX_MESSAGE_BYTES
"""A chunk that declares more is treated as damaged, so that no file can use up the memory."""

# Opcode, length, first time, last time, size, CRC, length of the compression's name (0), size again.
_CHUNK = struct.Struct("<BQQQQIIQ")
# Opcode, length, channel, sequence, log time, publish time.
_MESSAGE = struct.Struct("<BQHIQQ")
_RECORD_HEAD = 9
# The header of an uncompressed chunk that has a checksum, and the start of a message index.
_CHUNK_PATTERN = re.compile(rb"\x06.{4}\0{4}.{16}(?!\0{4})(.{4})\0{4}.{4}\0{4}\1\0{4}", re.DOTALL)
_INDEX_PATTERN = re.compile(rb"\x07.{3}\0{5}.\0", re.DOTALL)
_SEARCH_BYTES = 1 << 16
_PIXELS_OF = {CHANNELS[kind][0]: number for kind, (number, _) in PIXEL_CHANNELS.items()}
"""The channel that holds the pixels, for each channel of entries that have any."""
_MAX_PIXEL_MESSAGES = 10_000
"""The most frames or maps that are read from one chunk. The writer puts in about 2,000 at most."""


class RecordedMessage(NamedTuple):
    """One MCAP message. An entry and its pixels share a sequence number."""

    channel: int
    sequence: int
    time_ns: int
    data: bytes | memoryview


PixelSource = Callable[[RecordedMessage], bytes | memoryview | None]
"""Returns the pixels of an entry's message, or None if they are lost."""
JournalItem = tuple[RecordedMessage, PixelSource, int] | None
"""An entry's message, the source of its pixels, which is valid until the next item is taken, and an offset in
the file from which the journal can be read again to reach it.

None stands for a damaged chunk.
"""


class PackedChunk(NamedTuple):
    parts: list[bytes | memoryview]
    """The chunk record, to be written in this order."""
    size: int
    """The size of its messages in bytes."""
    offsets: dict[int, list[tuple[int, int]]]
    """By channel: each message's time, and its offset from the first message."""


def pack(messages: Sequence[RecordedMessage]) -> PackedChunk:
    """Lay messages out as one chunk. Data that is given as a memoryview is not copied."""
    parts: list[bytes | memoryview] = []
    pending: list[bytes] = []
    offsets: dict[int, list[tuple[int, int]]] = {}
    size = 0
    for channel, sequence, time_ns, data in messages:
        offsets.setdefault(channel, []).append((time_ns, size))
        length = _MESSAGE.size + len(data)
        pending.append(
            _MESSAGE.pack(Opcode.MESSAGE, length - _RECORD_HEAD, channel, sequence, time_ns, time_ns)
        )
        if isinstance(data, bytes):
            pending.append(data)
        else:
            parts += b"".join(pending), data
            pending = []
        size += length
    parts.append(b"".join(pending))
    crc = 0
    for part in parts:
        crc = crc32.iso_hdlc(part, crc)  # zlib's CRC, four times as fast, and without the GIL
    first, last = messages[0].time_ns, messages[-1].time_ns
    head = _CHUNK.pack(Opcode.CHUNK, _CHUNK.size - _RECORD_HEAD + size, first, last, size, crc, 0, size)
    return PackedChunk([head, *parts], size, offsets)


@dataclass(frozen=True)
class ChunkLocation:
    """Where a chunk's messages lie in the file, as its header says."""

    start: int
    size: int
    crc: int
    channel: int
    """The channel of the first message, which tells a chunk of pixels from a journal chunk."""

    def read(self, file: BinaryIO) -> Iterator[RecordedMessage] | None:
        """Return the chunk's messages, or None if the chunk is damaged."""
        file.seek(self.start)
        data = memoryview(file.read(self.size))
        return _messages(data) if len(data) == self.size and crc32.iso_hdlc(data) == self.crc else None


def _messages(data: memoryview) -> Iterator[RecordedMessage]:
    at = 0
    while at + _MESSAGE.size <= len(data):
        opcode, length, channel, sequence, time_ns, _ = _MESSAGE.unpack_from(data, at)
        end = at + _RECORD_HEAD + length
        if opcode == Opcode.MESSAGE:
            yield RecordedMessage(channel, sequence, time_ns, data[at + _MESSAGE.size : end])
        at = end


def after_indexes(file: BinaryIO, at: int) -> int:
    """Return the offset after the complete message indexes of the chunk that ends at `at`."""
    length = file.seek(0, os.SEEK_END)
    while True:
        file.seek(at)
        head = file.read(_MESSAGE.size)
        end = at + _RECORD_HEAD + int.from_bytes(head[1:_RECORD_HEAD], "little")
        if not _INDEX_PATTERN.match(head) or end > length:
            return at
        at = end


def find(file: BinaryIO, at: int = 0) -> Iterator[ChunkLocation]:
    """Yield every whole chunk from the offset `at` on, which need not be the start of a record."""
    suspect_until = 0
    head_bytes = _CHUNK.size + _MESSAGE.size
    while True:
        file.seek(at)
        window = file.read(_SEARCH_BYTES)
        found = _CHUNK_PATTERN.search(window)
        if found is None or found.start() + head_bytes > len(window):
            if len(window) < _SEARCH_BYTES:
                return
            at += _SEARCH_BYTES - head_bytes
            continue
        _, length, _, _, size, crc, _, _ = _CHUNK.unpack_from(window, found.start())
        channel = _MESSAGE.unpack_from(window, found.end())[2]
        start = at + found.end()
        at += found.start() + 1
        if length == size + _CHUNK.size - _RECORD_HEAD and size <= MAX_CHUNK_BYTES:
            file.seek(start + size - 1)
            after = file.read(_MESSAGE.size)
            if _INDEX_PATTERN.match(after, 1):
                at = start + size
            elif after and start >= suspect_until:
                # No index follows, so bytes may be missing and the search goes on inside this chunk.
                # Suspect chunks may not overlap, or a crafted file could be read many times over.
                suspect_until = start + size
            else:
                continue
            yield ChunkLocation(start, size, crc, channel)


def read_journal(file: BinaryIO, at: int = 0) -> Iterator[JournalItem]:
    """Yield every entry's message from the offset `at` on, and None for each damaged journal chunk.

    A chunk of pixels is read only if one of its frames or maps is asked for.
    """
    unread: dict[int, ChunkLocation] = {}
    pixels: dict[int, dict[int, bytes | memoryview]] = {}

    def pixels_of(message: RecordedMessage) -> bytes | memoryview | None:
        channel = _PIXELS_OF.get(message.channel, 0)
        if chunk := unread.pop(channel, None):
            messages = islice(chunk.read(file) or (), _MAX_PIXEL_MESSAGES)
            pixels[channel] = {each.sequence: each.data for each in messages}
        return pixels.get(channel, {}).get(message.sequence)

    for chunk in find(file, at):
        if chunk.channel in PIXEL_CHANNEL_NUMBERS:
            unread[chunk.channel] = chunk
            continue
        messages = chunk.read(file)
        if messages is None:
            yield None
        for message in messages or ():
            yield message, pixels_of, at
        at = chunk.start + chunk.size
        unread.clear()
        pixels.clear()
