"""Reads a recording as a stream of entries, and reports whatever is missing from it.

The messages come from chunks.py if the file is as Sonograde wrote it, whole or damaged, and from rewritten.py
if another tool has compressed it or laid it out anew. Neither loads the whole file.
"""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast, get_args

from pydantic_core import from_json

from sonograde.adapters.recording import chunks, rewritten
from sonograde.adapters.recording.chunks import MAGIC, JournalItem, PixelSource, RecordedMessage
from sonograde.adapters.recording.codec import NoPixels, decode, without_paths
from sonograde.adapters.recording.entries import (
    CHANNELS,
    SPARE_CHANNEL,
    Checkpoint,
    Closing,
    Entry,
    Gap,
    NextCase,
    Opening,
    channels_of,
)
from sonograde.adapters.recording.losses import Loss, add_loss
from sonograde.adapters.site import parse_site
from sonograde.models.errors import InputError
from sonograde.models.folder import ModelFolder
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.events import End, Event, Frame, Pose
from sonograde.streamer.limits import MAX_METADATA_BYTES
from sonograde.streamer.method import Method
from sonograde.streamer.results import Grade, Guide, Map, Result

log = logging.getLogger(__name__)

_SKIMMED = {CHANNELS[kind][0]: kind for kind in (Frame, Pose, Grade, Guide, Checkpoint)}
"""The kinds of entry that can come with every frame, by channel."""

Bookmark = tuple[int, int]
"""An entry's place: an offset in the file that lies before it, and its sequence number."""
_FIRST: Bookmark = 0, 1


class Skimmed(NamedTuple):
    """A frequent entry whose JSON has at most been parsed, which costs far less than decoding it."""

    kind: type
    fields: dict[str, Any]
    """Only a grade's `target`, a guide's `grade`, and an event's `arrival` and `device` have been checked.
    A checkpoint's are left out."""
    data: bytes
    bookmark: Bookmark
    decode: Callable[[], Entry]
    """Decodes it, with any pixels, until the next entry is taken. It may raise ValueError or NoPixels."""


def is_recording(path: Path) -> bool:
    """Return whether a file is a recording, by its first bytes or, as those may be damaged, by its name."""
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC or path.suffix.lower() == ".mcap"


class Recording:
    """One case's recording. Each method that yields entries makes a new pass through the file."""

    def __init__(self, path: Path, methods: tuple[Method, ...] = METHODS) -> None:
        self.path, self.methods = path, methods
        self.losses: list[Loss] = []
        """The losses that the latest pass found. Damage to pixels may show only in a pass that reads them."""
        with path.open("rb") as file:
            self.is_rewritten = rewritten.is_rewritten(file)
        opening = self._find_opening()
        if opening is None and self.is_rewritten:  # damage to the start of our own file can look the same
            self.is_rewritten = False
            opening = self._find_opening()
        if opening is None:
            raise InputError(
                f"{path} is not a recording that Sonograde wrote, or both copies of its opening are lost. "
                "If another tool filtered it or dropped its sequence numbers, use the original."
            )
        self.opening = opening
        self.site = without_paths(parse_site(opening.site, f"The settings recorded in {path}", methods))
        self.folders: dict[str, ModelFolder] = dict(opening.models)
        """The models that the case began with. They are inside the file."""
        self.models = {stream: folder.identity for stream, folder in self.folders.items()}

    @cached_property
    def frame_count(self) -> int:
        with self.path.open("rb") as file:
            return sum(item[0].channel == CHANNELS[Frame][0] for item in self._journal(file) if item)

    def events(self) -> Iterator[Event]:
        """Yield the events that replay the case in a new engine, without an `End`. Losses are logged."""
        for entry in self.within_case(*get_args(Event)):
            if isinstance(entry, Event) and not isinstance(entry, End):
                yield entry
        for loss in self.losses:
            log.warning("%s: %s", self.path.name, loss)

    def results(self) -> Iterator[Result]:
        """Yield the results that the service published during the case."""
        return (entry for entry in self.within_case(Result) if isinstance(entry, Result))

    def entries(self, *kinds: type) -> Iterator[Entry]:
        """Yield the entries of these kinds, or of all, in order. Only their pixels are decoded."""
        return cast(Iterator[Entry], self._read(kinds, skim=False))

    def within_case(self, *kinds: type) -> Iterator[Entry]:
        """Yield the entries of these kinds up to the case's end. The rest is read only for its losses."""
        over = False
        for entry in self.entries(NextCase, *kinds):
            over = over or isinstance(entry, NextCase)
            if not over:
                yield entry

    def skim(self, *kinds: type, start: Bookmark = _FIRST) -> Iterator[Entry | Skimmed]:
        """Yield the entries from `start` on as `entries` does, but leave the frequent ones undecoded."""
        return self._read(kinds, skim=True, start=start)

    def _read(
        self, kinds: tuple[type, ...], skim: bool, start: Bookmark = _FIRST
    ) -> Iterator[Entry | Skimmed]:
        self.losses, (offset, sequence) = [], start
        with self.path.open("rb") as file:
            decoder = _EntryDecoder(kinds or tuple(CHANNELS), self.losses, self.methods, skim)
            for entry in decoder.entries(self._journal(file, offset), sequence):
                if not kinds or isinstance(entry, (Skimmed, *kinds)):
                    yield entry
            file.seek(max(0, file.seek(0, os.SEEK_END) - len(MAGIC)))
            decoder.finish(has_footer=file.read() == MAGIC)

    def _journal(self, file: BinaryIO, offset: int = 0) -> Iterator[JournalItem]:
        return rewritten.read_journal(file) if self.is_rewritten else chunks.read_journal(file, offset)

    def _find_opening(self) -> Opening | None:
        return next((entry for entry in self.entries(Opening) if isinstance(entry, Opening)), None)


class _EntryDecoder:
    """Decodes the messages of one pass through a file. It yields a `Gap` wherever events are missing."""

    def __init__(
        self, kinds: tuple[type, ...], losses: list[Loss], methods: tuple[Method, ...], skim: bool
    ) -> None:
        self._methods, self._skim = methods, skim
        self._wanted = channels_of((*kinds, Gap, Closing)) | {SPARE_CHANNEL[0]}
        self._losses = losses
        self._sequence = 0
        self._first_ns: int | None = None
        self._now_s = 0.0
        self._closed = False

    def entries(self, journal: Iterable[JournalItem], first_sequence: int) -> Iterator[Entry | Skimmed]:
        self._sequence = first_sequence - 1
        for item in journal:
            if item is None:
                self._note_loss(Gap(cause="damaged", count=0))  # the next entry's number tells how many
                continue
            yield from self._read(*item)

    def finish(self, has_footer: bool) -> None:
        """Note a loss if the file does not end as a closed recording does."""
        if not (has_footer and self._closed):
            self._note_loss(Gap(cause="cut", count=0))

    def _read(
        self, message: RecordedMessage, pixels_of: PixelSource, offset: int
    ) -> Iterator[Entry | Skimmed]:
        missing = message.sequence - self._sequence - 1
        if missing < 0:
            return  # a spare copy that is not needed
        self._sequence = message.sequence
        if self._first_ns is None:
            self._first_ns = message.time_ns
        now_s = (message.time_ns - self._first_ns) / 1e9
        if missing:
            yield self._note_loss(Gap(cause="damaged", count=missing, seconds=now_s - self._now_s))
        self._now_s = now_s
        if message.channel not in self._wanted:
            return
        data = bytes(message.data)
        decoded = partial(decode, data, partial(pixels_of, message), self._methods)
        kind = _SKIMMED.get(message.channel) if self._skim else None
        bookmark = offset, message.sequence
        try:
            entry = Skimmed(kind, _skimmed_fields(kind, data), data, bookmark, decoded) if kind else decoded()
        except NoPixels as lost:
            gap = self._note_loss(Gap(cause="damaged", device=lost.device))
            if message.channel != CHANNELS[Map][0]:  # nothing depends on a map
                yield gap
        except ValueError:
            yield self._note_loss(Gap(cause="damaged"))
        else:
            self._closed = self._closed or isinstance(entry, Closing)
            yield self._note_loss(entry) if isinstance(entry, Gap) else entry

    def _note_loss(self, gap: Gap) -> Gap:
        if gap.cause != "no_tissue":  # nothing of the patient is missing there
            add_loss(self._losses, Loss(gap.cause, self._now_s, self._now_s + gap.seconds, gap.count))
        return gap


def _skimmed_fields(kind: type, data: bytes) -> dict[str, Any]:
    """Parse an entry's JSON. Raises ValueError unless it has the fields that `Skimmed` promises."""
    if kind is Checkpoint:
        return {}
    fields: dict[str, Any] = from_json(data) if len(data) <= MAX_METADATA_BYTES else {}
    match fields:
        case {"type": "grade", "target": str()} if kind is Grade:
            return fields
        case {"type": "guide", "grade": dict()} if kind is Guide:
            return fields
        case {"arrival": int() | float() as arrival, "device": str()} if kind in (Frame, Pose):
            if abs(arrival) < sys.float_info.max:
                return fields
    raise ValueError("the message is not an entry")
