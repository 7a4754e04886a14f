"""Plays the files of an RF cohort as a clinic day, which a service can record as it would real patients."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from sonograde.adapters.files.source import open_source
from sonograde.adapters.sheets.pathology import CoreRow
from sonograde.adapters.site import Site
from sonograde.models.errors import InputError
from sonograde.streamer.events import Event, Frame, Mark, Target, Targets

_START_S, _PAUSE_S = 1000.0, 0.5


def clinic_events(cores: Sequence[CoreRow], site: Site) -> Iterator[Event]:
    """Yield a case for each patient, with a target, a hold and a core mark for each of the patient's
    files."""
    now = _START_S
    for number, (_, rows) in enumerate(groupby(cores, lambda core: core.patient)):
        holds = {core.path: _target(core) for core in rows}
        if number:
            yield Mark(arrival=now, what="case")
        yield Targets(arrival=now, targets=tuple(holds.values()))
        for path, target in holds.items():
            for frame in _frames(path, site, now):
                now = frame.time
                yield frame
            yield Mark(arrival=now, what="core", target=target.name, time=now + _PAUSE_S / 2)
            now += _PAUSE_S


def _target(core: CoreRow) -> Target:
    if core.position_mm is None:
        raise InputError(
            f"Row {core.line} has no `x_mm` and `y_mm`. Play a recording with `sonograde replay`."
        )
    return Target(core.path.stem, (*core.position_mm, 0), core.mri)


def _frames(path: Path, site: Site, start: float) -> Iterator[Frame]:
    for event in open_source(path, site, "rf").events():
        if isinstance(event, Frame):
            yield replace(event, arrival=start + event.time, time=start + event.time)
