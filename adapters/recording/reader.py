"""Reads a recording, whole or not, one chunk at a time."""

import logging
import os
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, get_args

from sonograde.adapters.recording import chunks
from sonograde.adapters.recording.chunks import MAGIC, Message, Place
from sonograde.adapters.recording.codec import NoPixels, decode, without_paths
from sonograde.adapters.recording.entries import (
    CHANNELS,
    PIXEL_CHANNELS,
    SPARE_CHANNEL,
    Closing,
    Entry,
    Gap,
    NextCase,
    Opening,
)
from sonograde.adapters.recording.losses import Loss, add_loss
from sonograde.adapters.site import parse_site
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind, ModelFolder
from sonograde.streamer.events import End, Event, Frame
from sonograde.streamer.results import Map, Result

log = logging.getLogger(__name__)

_PIXELS_OF = {CHANNELS[kind][0]: number for kind, (number, _) in PIXEL_CHANNELS.items()}
_MOST_IN_A_CHUNK = 10_000
"""Frames or maps. The writer puts in about 2,000 at most."""


def is_recording(path: Path) -> bool:
    """By its first bytes or, since those may be damaged, by its name."""
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC or path.suffix.lower() == ".mcap"


class Recording:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.losses: list[Loss] = []
        """What the latest pass found missing. Damage to pixels shows only in a pass that reads them."""
        opening = next((entry for entry in self.entries(Opening) if isinstance(entry, Opening)), None)
        if opening is None:
            raise InputError(
                f"{path} is not a recording that Sonograde wrote, or both copies of its opening are lost. "
                "If another tool compressed or filtered it, use the original."
            )
        self.opening = opening
        self.site = without_paths(parse_site(opening.site, f"The settings recorded in {path}"))
        self.folders: dict[Kind, ModelFolder] = dict(opening.models)
        """The models that the case began with. They are inside the file."""
        self.models = {stream: folder.identity for stream, folder in self.folders.items()}

    @cached_property
    def frame_count(self) -> int:
        with self.path.open("rb") as file:
            journal = (place for place in chunks.find(file) if place.channel not in _PIXELS_OF.values())
            frames = CHANNELS[Frame][0]
            return sum(message.channel == frames for place in journal for message in place.read(file) or ())

    def events(self) -> Iterator[Event]:
        """What a new engine must be fed to relive the case, short of an `End`. Losses are logged."""
        for entry in self._within_case(get_args(Event)):
            if isinstance(entry, Event) and not isinstance(entry, End):
                yield entry
        for loss in self.losses:
            log.warning("%s: %s", self.path.name, loss)

    def results(self) -> Iterator[Result]:
        """What the service said during the case."""
        return (entry for entry in self._within_case(get_args(Result)) if isinstance(entry, Result))

    def entries(self, *kinds: type) -> Iterator[Entry]:
        """The entries of these kinds, or of all, in order. Pixels are read only for the kinds asked for."""
        self.losses = []
        with self.path.open("rb") as file:
            for entry in _Pass(file, kinds or tuple(CHANNELS), self.losses).entries():
                if not kinds or isinstance(entry, kinds):
                    yield entry

    def _within_case(self, kinds: tuple[Any, ...]) -> Iterator[Entry]:
        over = False
        for entry in self.entries(NextCase, *kinds):
            over = over or isinstance(entry, NextCase)
            if not over:
                yield entry


class _Pass:
    """One walk through the file. It yields a `Gap` wherever events are missing, for whatever cause."""

    def __init__(self, file: BinaryIO, kinds: tuple[type, ...], losses: list[Loss]) -> None:
        self._file = file
        self._wanted = {CHANNELS[kind][0] for kind in (*kinds, Gap, Closing)} | {SPARE_CHANNEL[0]}
        self._losses = losses
        self._places: dict[int, Place] = {}
        self._pixels: dict[int, dict[int, bytes | memoryview]] = {}
        self._sequence = 0
        self._first_ns: int | None = None
        self._now_s = 0.0

    def entries(self) -> Iterator[Entry]:
        closed = False
        for place in chunks.find(self._file):
            if place.channel in _PIXELS_OF.values():
                self._places[place.channel] = place
                continue
            messages = place.read(self._file)
            if messages is None:
                self._lose(Gap(cause="damaged", count=0))  # the next entry's number tells how many
            for message in messages or ():
                for entry in self._read(message):
                    closed = closed or isinstance(entry, Closing)
                    yield entry
            self._places, self._pixels = {}, {}
        self._file.seek(max(0, self._file.seek(0, os.SEEK_END) - len(MAGIC)))
        if self._file.read() != MAGIC or not closed:
            self._lose(Gap(cause="cut", count=0))

    def _read(self, message: Message) -> Iterator[Entry]:
        missing = message.sequence - self._sequence - 1
        if missing < 0:
            return  # a spare copy that is not needed
        self._sequence = message.sequence
        if self._first_ns is None:
            self._first_ns = message.time_ns
        now_s = (message.time_ns - self._first_ns) / 1e9
        if missing:
            yield self._lose(Gap(cause="damaged", count=missing, seconds=now_s - self._now_s))
        self._now_s = now_s
        if message.channel not in self._wanted:
            return
        try:
            entry = decode(bytes(message.data), partial(self._pixels_of, message))
        except NoPixels as lost:
            gap = self._lose(Gap(cause="damaged", device=lost.device))
            if message.channel != CHANNELS[Map][0]:  # nothing depends on a map
                yield gap
        except ValueError:
            yield self._lose(Gap(cause="damaged"))
        else:
            yield self._lose(entry) if isinstance(entry, Gap) else entry

    def _pixels_of(self, message: Message) -> bytes | memoryview | None:
        channel = _PIXELS_OF.get(message.channel, 0)
        if place := self._places.pop(channel, None):
            messages = islice(place.read(self._file) or (), _MOST_IN_A_CHUNK)
            self._pixels[channel] = {each.sequence: each.data for each in messages}
        return self._pixels.get(channel, {}).get(message.sequence)

    def _lose(self, gap: Gap) -> Gap:
        if gap.cause != "no_tissue":  # nothing of the patient is missing there
            add_loss(self._losses, Loss(gap.cause, self._now_s, self._now_s + gap.seconds, gap.count))
        return gap
