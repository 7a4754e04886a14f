"""Reads a recording's record of findings, with the time of day at which each core was marked."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from sonograde.adapters.recording.entries import Checkpoint, Entry, Gap, NextCase, Opening
from sonograde.adapters.recording.format_1 import derive_findings
from sonograde.adapters.recording.reader import Recording, Skimmed
from sonograde.streamer.events import CaseLabel, Event, Frame, Mark, Resume
from sonograde.streamer.results import Findings, Reading, Scene

_LONGEST_CASE_S = 1e8
"""Limits the time that a damaged arrival can add, so that it cannot overflow a date."""


class WallClock:
    """The time of day as a recording is read. The events' own clock may start again at a restart."""

    def __init__(self, opening: Opening) -> None:
        self._started = opening.started
        self._origin = opening.arrival
        self.elapsed_s = 0.0

    @property
    def now(self) -> datetime:
        return self._started + timedelta(seconds=self.elapsed_s)

    def follow(self, entry: Entry) -> None:
        """Move `now` on to the recording's next entry."""
        if isinstance(entry, Resume):
            self._origin += entry.arrival - entry.last_arrival - entry.down_s
        if isinstance(entry, Event):
            self.move_to(entry.arrival)

    def move_to(self, arrival: float) -> None:
        """Move `now` to an event's arrival."""
        self.elapsed_s = min(max(arrival - self._origin, 0), _LONGEST_CASE_S)


@dataclass(frozen=True)
class CaseRecord:
    """A case's findings as they last stood."""

    findings: Findings
    marked_at: dict[int, datetime]
    """When each core's mark came, by the core's id."""
    label: str | None
    """The case's label. An older recording has it only in its opening."""


def read_record(recording: Recording, with_holds: bool = True) -> CaseRecord:
    """Read the record as it last stood.

    Without `with_holds`, the frames of a format 1 recording are not read. That is far quicker, but its cores'
    holds must then not be used.
    """
    if recording.opening.format_version == 1:
        entries = format_1_entries(recording, with_holds)
    else:
        entries = _record_entries(recording)
    clock, findings = WallClock(recording.opening), Findings(case=recording.opening.case)
    marked_at: dict[int, datetime] = {}
    first_label = recording.opening.label
    for entry in entries:
        clock.follow(entry)
        if isinstance(entry, CaseLabel):
            first_label = None
        if isinstance(entry, Findings | Checkpoint):
            findings = entry if isinstance(entry, Findings) else entry.snapshot.findings
            marked_at = {core.id: clock.now for core in findings.cores} | marked_at
    return CaseRecord(findings, marked_at, findings.label or first_label)


def _record_entries(recording: Recording) -> Iterator[Entry]:
    """Yield the entries that `read_record` needs.

    A checkpoint repeats the record at many times its size, so only the first after a gap is decoded.
    """
    after_gap = False
    for entry in recording.skim(NextCase, Gap, Mark, CaseLabel, Resume, Findings, Checkpoint):
        if isinstance(entry, NextCase):
            return
        after_gap = after_gap or isinstance(entry, Gap)
        if not isinstance(entry, Skimmed):
            yield entry
        elif after_gap:
            with suppress(ValueError):  # then the next one is tried
                yield entry.decode()
                after_gap = False


def format_1_entries(recording: Recording, with_holds: bool = True) -> Iterator[Entry]:
    """Yield each core's mark in a format 1 recording with the record after it, and then the last record."""
    old = recording.within_case(Scene, Mark, *([Frame, Reading] if with_holds else []))
    return derive_findings(old, recording.site, recording.opening.case, with_holds)
