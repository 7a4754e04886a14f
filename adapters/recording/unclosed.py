"""Finds the recording of a service that was killed, and reads from its end what the case needs to go on."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from pydantic_core import from_json

from sonograde.adapters.recording import chunks
from sonograde.adapters.recording.chunks import RecordedMessage
from sonograde.adapters.recording.codec import decode
from sonograde.adapters.recording.entries import (
    CHANNELS,
    PIXEL_CHANNEL_NUMBERS,
    Checkpoint,
    Closing,
    NextCase,
    Opening,
)
from sonograde.adapters.recording.mcap_file import has_ended, lock
from sonograde.adapters.recording.reader import Recording
from sonograde.models.anatomy import Surface
from sonograde.models.errors import InputError
from sonograde.streamer.anatomy import surfaces_of
from sonograde.streamer.events import Anatomy, End
from sonograde.streamer.method import Method

log = logging.getLogger(__name__)

MAX_AGE_S = 600.0
"""An older recording is not resumed, since another patient may be on the table by then."""
_CLOCK_SLACK_S = 60.0
"""A recording that is dated further ahead than this has an age that cannot be known."""
_FIRST_TAIL_BYTES = 16 << 20
_EVENTS = {number for number, topic in CHANNELS.values() if topic.startswith("/events/")}
_ENDINGS = {CHANNELS[kind][0] for kind in (End, NextCase, Closing)}


@dataclass(frozen=True, kw_only=True)
class Unclosed:
    """A recording whose service was killed, with all that is needed to continue it."""

    path: Path
    file: BinaryIO
    """The file is open and locked, so that no other service resumes it as well."""
    opening: Opening
    checkpoint: Checkpoint
    size: int
    """The file's size in bytes up to the end of the last completed write."""
    sequence: int
    time_ns: int
    """The sequence number and the log time are those of the last entry."""
    last_arrival: float
    surfaces: tuple[Surface, ...] = ()
    """The gland and the lesions that the checkpoint names. They are recorded only when they come."""


def find_unclosed(
    folder: Path, is_ours: Callable[[Opening], bool], methods: tuple[Method, ...]
) -> Unclosed | None:
    """Return this room's newest recording, if its case had not ended, it is recent, and it is not in use.

    An older one never counts, since a later recording shows that the room has moved on.
    """
    changed = sorted(((_changed_at(path), path) for path in folder.glob("*.mcap")), reverse=True)
    for changed_at, path in changed:
        if time.time() - changed_at >= MAX_AGE_S:
            break
        try:
            with ExitStack() as stack:
                if not path.stat().st_size:  # a later case had begun, or another service is beginning one
                    return None
                file = stack.enter_context(path.open("rb" if has_ended(path) else "r+b", buffering=0))
                if not lock(file):
                    continue
                recording = Recording(path, methods)
                opening = recording.opening
                if not is_ours(opening):
                    continue
                resumable = not (has_ended(path) or recording.is_rewritten)
                unclosed = _read_tail(path, file, opening, methods) if resumable else None
                if unclosed and -_CLOCK_SLACK_S < time.time() - unclosed.time_ns / 1e9 < MAX_AGE_S:
                    surfaces = surfaces_of(unclosed.checkpoint.snapshot, recording.entries(Anatomy))
                    stack.pop_all()
                    return replace(unclosed, surfaces=surfaces)
        except (InputError, OSError, ValueError) as error:
            log.warning("If %s holds a case that was under way, it cannot be resumed: %s", path.name, error)
        break
    return None


def _changed_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def _read_tail(path: Path, file: BinaryIO, opening: Opening, methods: tuple[Method, ...]) -> Unclosed | None:
    """Find the last checkpoint and event by reading ever more of the file's end.

    A checkpoint is written every few seconds, so the time this takes does not grow with the file.
    """
    length, tail_bytes = file.seek(0, os.SEEK_END), _FIRST_TAIL_BYTES
    while True:
        last: dict[str, RecordedMessage] = {}
        size = 0
        for chunk in chunks.find(file, max(length - tail_bytes, 0)):
            if chunk.channel in PIXEL_CHANNEL_NUMBERS or (messages := chunk.read(file)) is None:
                continue
            size = chunk.start + chunk.size
            for message in messages:
                if message.channel in _ENDINGS:
                    return None
                if message.channel == CHANNELS[Checkpoint][0]:
                    last["checkpoint"] = message
                elif message.channel in _EVENTS:
                    last["event"] = message
                if "any" not in last or message.sequence > last["any"].sequence:  # spares are out of order
                    last["any"] = message
        if {"checkpoint", "event"} <= last.keys():
            checkpoint = decode(bytes(last["checkpoint"].data), lambda: None, methods)
            assert isinstance(checkpoint, Checkpoint)
            return Unclosed(
                path=path,
                file=file,
                opening=opening,
                checkpoint=checkpoint,
                size=chunks.after_indexes(file, size),
                sequence=last["any"].sequence,
                time_ns=last["any"].time_ns,
                last_arrival=float(from_json(bytes(last["event"].data))["arrival"]),
            )
        if tail_bytes >= length or opening.format_version == 1:  # which has no checkpoints
            return None
        tail_bytes *= 4
