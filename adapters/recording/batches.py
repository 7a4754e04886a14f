"""What the engine's thread hands to the writer, and what is left of it when there is no room."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeGuard

from sonograde.adapters.recording.entries import Cause, Entry, Gap, Opening, is_vital
from sonograde.streamer.events import Event, Frame, Pose, Targets
from sonograde.streamer.results import Map

_ENTRY_BYTES = 4096
"""About what an entry keeps alive besides pixels: a grade holds its strip's spectra."""
_MAX_KEPT = 10_000
"""The most vital batches that are kept in memory while the disk takes nothing."""


@dataclass(frozen=True, slots=True)
class RecordBatch:
    """Entries of one moment, such as an event and its results."""

    case: Opening
    time_ns: int
    entries: tuple[Entry, ...]

    @property
    def size(self) -> int:
        return size_of(self.entries)

    @property
    def vital(self) -> bool:
        """Whether the rest of the case would make no sense without this batch."""
        return any(is_vital(entry, self.case) for entry in self.entries)

    @property
    def events(self) -> int:
        return sum(isinstance(entry, Event) for entry in self.entries)

    def without_pixels(self, cause: Cause) -> "RecordBatch":
        """Return the batch with a gap in place of each frame, and without maps. Other results stay."""
        entries = (
            Gap(cause=cause, device=entry.device) if isinstance(entry, Frame) else entry
            for entry in self.entries
            if not isinstance(entry, Map) or entry.blank
        )
        return replace(self, entries=tuple(entries))


def size_of(entries: tuple[Entry, ...]) -> int:
    """Estimate the bytes of memory that these entries keep alive."""
    return sum(entry.pixels.nbytes for entry in entries if has_pixels(entry)) + _ENTRY_BYTES * len(entries)


def has_pixels(entry: Entry) -> TypeGuard[Frame | Map]:
    return isinstance(entry, Frame) or (isinstance(entry, Map) and not entry.blank)


def keep_vital(kept: list[RecordBatch], batches: Iterable[RecordBatch], cause: Cause) -> int:
    """Add the vital batches to `kept`, and one gap for each run of the others. Returns the events lost."""
    lost = 0
    for batch in batches:
        if batch.vital and len(kept) < _MAX_KEPT:
            place = _superseded_by(batch, kept)
            if place is None:
                kept.append(batch.without_pixels(cause))
                lost += batch.events - kept[-1].events
                continue
            # What the earlier one led to still stands, but for the kinds of entry that have come again.
            again = set(map(type, batch.entries))
            standing = (entry for entry in kept[place].entries if type(entry) not in again)
            batch = replace(batch, entries=(batch.entries[0], *standing, *batch.entries[1:]))
            kept[place] = replace(batch, time_ns=kept[place].time_ns)
        lost += batch.events
        _widen_gap(kept, batch, cause)
    return lost


def _superseded_by(batch: RecordBatch, kept: list[RecordBatch]) -> int | None:
    """Return the index of a kept batch that this one makes needless.

    Some senders repeat their targets or registration many times a second. Between marks, one will do.
    """
    kind = type(batch.entries[0])
    if kind in (Targets, Pose) and batch.events == 1:
        for place in reversed(range(len(kept))):
            earlier = kept[place]
            if earlier.case is not batch.case or earlier.events > 1:
                break
            if isinstance(earlier.entries[0], kind):
                return place
            if not isinstance(earlier.entries[0], Gap | Targets | Pose):
                break
    return None


def _widen_gap(kept: list[RecordBatch], batch: RecordBatch, cause: Cause) -> None:
    """Count a dropped batch in the gap at the end of `kept`, or begin a gap there."""
    missing = batch.events + sum(entry.count for entry in batch.entries if isinstance(entry, Gap))
    match kept[-1:]:
        case [RecordBatch(case=case, time_ns=since_ns, entries=(Gap() as gap,))] if case is batch.case:
            wider = Gap(cause=gap.cause, count=gap.count + missing, seconds=(batch.time_ns - since_ns) / 1e9)
            kept[-1] = RecordBatch(case, since_ns, (wider,))
        case _ if len(kept) <= _MAX_KEPT:
            kept.append(replace(batch, entries=(Gap(cause=cause, count=missing),)))
