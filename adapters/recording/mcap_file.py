"""Writes an MCAP file that grows by whole chunks, each handed straight to the operating system.

The mcap library's record classes serialise everything but the chunks. Its `Writer` is not used: it took
1.25 ms of CPU for each MiB of frames where this takes 0.22 ms (see chunks.py), and it can neither undo a
write that a full disk cut short nor continue a file that a killed service left.
"""

import os
import stat
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from fastcrc import crc32
from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode

from sonograde.adapters.recording.chunks import MAGIC, RecordedMessage, pack
from sonograde.adapters.recording.entries import CHANNELS, FORMAT_VERSION, PIXEL_CHANNELS, SPARE_CHANNEL

LIBRARY_NAME = "sonograde recording"
LIBRARY = f"{LIBRARY_NAME} {FORMAT_VERSION}"
_LOCKED_BYTE = 1 << 43
"""Windows keeps readers from a locked range, so it lies beyond the end of any recording."""


class McapFile:
    """An open MCAP file that only ever ends with a whole chunk."""

    def __init__(self, path: Path, file: BinaryIO, size: int = 0) -> None:
        """Start an empty file or, given a `size`, continue from that offset in an unclosed one."""
        self.path, self._file, self.size = path, file, size
        self._indexed = not size
        """A continued file gets no chunk index, since finding its earlier chunks would take too long."""
        if size:
            file.truncate(size)
        self._index = bytearray()
        self._counts: Counter[int] = Counter()
        self._chunks = self._first_ns = self._last_ns = 0

    def append(self, chunks: Sequence[Sequence[RecordedMessage]]) -> None:
        """Write all of these chunks or, raising OSError, none."""
        parts: list[bytes | memoryview] = []
        if not self.size:
            parts.append(MAGIC + _serialise([records.Header(profile="", library=LIBRARY), *_channels()]))
        at = self.size + sum(map(len, parts))
        index = []
        for messages in chunks:
            packed = pack(messages)
            parts += packed.parts
            start = at
            end = at = start + sum(map(len, packed.parts))
            message_indexes, index_offsets = [], {}
            for channel, offsets in packed.offsets.items():
                message_indexes.append(_serialise([records.MessageIndex(channel, offsets)]))
                index_offsets[channel] = at
                at += len(message_indexes[-1])
            parts.append(b"".join(message_indexes))
            index.append(
                records.ChunkIndex(
                    chunk_start_offset=start,
                    chunk_length=end - start,
                    compression="",
                    compressed_size=packed.size,
                    uncompressed_size=packed.size,
                    message_start_time=messages[0].time_ns,
                    message_end_time=messages[-1].time_ns,
                    message_index_offsets=index_offsets,
                    message_index_length=at - end,
                )
            )
        self._write(parts)
        self._index += _serialise(index)
        self._counts.update(message.channel for messages in chunks for message in messages)
        self._chunks += len(chunks)
        self._first_ns = self._first_ns or min(each.message_start_time for each in index)
        self._last_ns = max(each.message_end_time for each in index)

    def close(self) -> None:
        """Add the index that other tools seek by. A file that never took a chunk is removed."""
        with self._file:
            if self.size:
                self._write([self._summary()])
        if not self.size:
            self.path.unlink()

    def mark_ended(self) -> None:
        """Make the file read-only, so that its case is not resumed though the disk took no `Closing`."""
        with suppress(OSError):
            self.path.chmod(stat.S_IRUSR)

    def _summary(self) -> bytes:
        channels = _channels()
        statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(channels),
            channel_message_counts=self._counts,
            chunk_count=self._chunks,
            message_count=self._counts.total(),
            message_start_time=self._first_ns,
            message_end_time=self._last_ns,
            metadata_count=0,
            schema_count=0,
        )
        groups = {Opcode.CHANNEL: _serialise(channels)}
        if self._indexed:
            groups |= {Opcode.STATISTICS: _serialise([statistics]), Opcode.CHUNK_INDEX: bytes(self._index)}
        data_end = _serialise([records.DataEnd(data_section_crc=0)])  # 0 is "none": each chunk has its own
        start = at = self.size + len(data_end)
        tail: list[records.McapRecord] = []
        for opcode, group in groups.items():
            tail.append(records.SummaryOffset(group_opcode=opcode, group_start=at, group_length=len(group)))
            at += len(group)
        tail.append(records.Footer(summary_start=start, summary_offset_start=at, summary_crc=0))
        summary = b"".join([*groups.values(), _serialise(tail)[:-4]])
        return data_end + summary + crc32.iso_hdlc(summary).to_bytes(4, "little") + MAGIC

    def _write(self, parts: Sequence[bytes | memoryview]) -> None:
        try:
            self._file.seek(self.size)
            for part in parts:
                rest = memoryview(part)
                while rest:
                    rest = rest[self._file.write(rest) :]
        except OSError:
            self._file.truncate(self.size)
            raise
        self.size += sum(map(len, parts))


def create(folder: Path, stem: str) -> McapFile:
    """Create a file that only its owner can read. It is locked for as long as it is open."""
    path, copies = folder / f"{stem}.mcap", count(2)
    while True:
        try:
            file = open(path, "xb", buffering=0, opener=_owner_only)  # noqa: SIM115
        except FileExistsError:
            path = folder / f"{stem}_{next(copies)}.mcap"
        else:
            lock(file)  # where the file system has no locks, no service can resume it either
            return McapFile(path, file)


def lock(file: BinaryIO) -> bool:
    """Lock the file, or return False if it is locked. Closing it, or the end of the process, unlocks it."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(_LOCKED_BYTE)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def has_ended(path: Path) -> bool:
    """Return whether `McapFile.mark_ended` has marked this file."""
    return not path.stat().st_mode & stat.S_IWUSR


def _owner_only(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)


def _channels() -> list[records.McapRecord]:
    encodings = {"json": [*CHANNELS.values(), SPARE_CHANNEL], "raw": list(PIXEL_CHANNELS.values())}
    return [
        records.Channel(id=number, topic=topic, message_encoding=encoding, metadata={}, schema_id=0)
        for encoding, channels in encodings.items()
        for number, topic in channels
    ]


def _serialise(mcap_records: Iterable[records.McapRecord]) -> bytes:
    builder = RecordBuilder()
    for record in mcap_records:
        record.write(builder)
    data: bytes = builder.end()  # type: ignore[no-untyped-call]
    return data
