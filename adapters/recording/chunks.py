"""MCAP chunks, packed without copying their messages, and found again without trusting the file.

The mcap package's writer copies a message four times under the GIL, and its readers stop at the first
damaged chunk. So chunks are handled here, and its record classes write all the rest of the file.
"""

import os
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from fastcrc import crc32
from mcap.opcode import Opcode

from sonograde.streamer.limits import MAX_MESSAGE_BYTES

MAGIC = b"\x89MCAP0\r\n"
MAX_CHUNK_BYTES = 2 * MAX_MESSAGE_BYTES

# Opcode, length, first time, last time, size, CRC, length of the compression's name (0), size again.
_CHUNK = struct.Struct("<BQQQQIIQ")
# Opcode, length, channel, sequence, log time, publish time.
_MESSAGE = struct.Struct("<BQHIQQ")
_RECORD_HEAD = 9
_LIKE_A_CHUNK = re.compile(rb"\x06.{4}\0{4}.{16}(?!\0{4})(.{4})\0{4}.{4}\0{4}\1\0{4}", re.DOTALL)
_LIKE_AN_INDEX = re.compile(rb"\x07.{3}\0{5}.\0", re.DOTALL)
_SEARCH_BYTES = 1 << 16


class Message(NamedTuple):
    channel: int
    sequence: int
    time_ns: int
    data: bytes | memoryview


class Packed(NamedTuple):
    parts: list[bytes | memoryview]
    """The chunk record, to be written in this order."""
    size: int
    """Of its messages."""
    offsets: dict[int, list[tuple[int, int]]]
    """By channel: each message's time, and its place among the messages."""


def pack(messages: Sequence[Message]) -> Packed:
    parts: list[bytes | memoryview] = []
    small: list[bytes] = []
    offsets: dict[int, list[tuple[int, int]]] = {}
    size = 0
    for channel, sequence, time_ns, data in messages:
        offsets.setdefault(channel, []).append((time_ns, size))
        length = _MESSAGE.size + len(data)
        small.append(
            _MESSAGE.pack(Opcode.MESSAGE, length - _RECORD_HEAD, channel, sequence, time_ns, time_ns)
        )
        if isinstance(data, bytes):
            small.append(data)
        else:
            parts += b"".join(small), data
            small = []
        size += length
    parts.append(b"".join(small))
    crc = 0
    for part in parts:
        crc = crc32.iso_hdlc(part, crc)  # zlib's CRC, four times as fast, and without the GIL
    first, last = messages[0].time_ns, messages[-1].time_ns
    head = _CHUNK.pack(Opcode.CHUNK, _CHUNK.size - _RECORD_HEAD + size, first, last, size, crc, 0, size)
    return Packed([head, *parts], size, offsets)


@dataclass(frozen=True)
class Place:
    """Where a chunk's messages lie, as its header says."""

    start: int
    size: int
    crc: int
    channel: int
    """Of the first message."""

    def read(self, file: BinaryIO) -> Iterator[Message] | None:
        """None if the chunk is damaged."""
        file.seek(self.start)
        data = memoryview(file.read(self.size))
        return _messages(data) if len(data) == self.size and crc32.iso_hdlc(data) == self.crc else None


def _messages(data: memoryview) -> Iterator[Message]:
    at = 0
    while at + _MESSAGE.size <= len(data):
        opcode, length, channel, sequence, time_ns, _ = _MESSAGE.unpack_from(data, at)
        end = at + _RECORD_HEAD + length
        if opcode == Opcode.MESSAGE:
            yield Message(channel, sequence, time_ns, data[at + _MESSAGE.size : end])
        at = end


def after_indexes(file: BinaryIO, at: int) -> int:
    """Where the whole message indexes end that follow the chunk which ends at `at`."""
    length = file.seek(0, os.SEEK_END)
    while True:
        file.seek(at)
        head = file.read(_MESSAGE.size)
        end = at + _RECORD_HEAD + int.from_bytes(head[1:_RECORD_HEAD], "little")
        if not _LIKE_AN_INDEX.match(head) or end > length:
            return at
        at = end


def find(file: BinaryIO, at: int = 0) -> Iterator[Place]:
    """Every whole chunk from `at` on. Each is found by its own header, so damage cannot hide the next."""
    doubted_until = 0
    reach = _CHUNK.size + _MESSAGE.size
    while True:
        file.seek(at)
        window = file.read(_SEARCH_BYTES)
        found = _LIKE_A_CHUNK.search(window)
        if found is None or found.start() + reach > len(window):
            if len(window) < _SEARCH_BYTES:
                return
            at += _SEARCH_BYTES - reach
            continue
        _, length, _, _, size, crc, _, _ = _CHUNK.unpack_from(window, found.start())
        channel = _MESSAGE.unpack_from(window, found.end())[2]
        start = at + found.end()
        at += found.start() + 1
        if length == size + _CHUNK.size - _RECORD_HEAD and size <= MAX_CHUNK_BYTES:
            file.seek(start + size - 1)
            after = file.read(_MESSAGE.size)
            if _LIKE_AN_INDEX.match(after, 1):
                at = start + size
            elif after and start >= doubted_until:
                # Bytes may be missing, so the search goes on inside it. No byte is read for two such chunks.
                doubted_until = start + size
            else:
                continue
            yield Place(start, size, crc, channel)
