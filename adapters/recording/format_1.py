"""Derives the record of findings for a recording of format version 1, which has none.

Such a recording holds the grades, the contrast readings and the marks. They are given to the same record
that the engine keeps, so that one rule serves old and new recordings alike. What the old results lack is
worked out here: the targets' ids, the boluses' numbers and the times of the firings.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from sonograde.adapters.recording.entries import Entry
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Frame, Mark, Point, Target, TargetEdit
from sonograde.streamer.findings import FindingsRecord
from sonograde.streamer.results import BolusStatus, Grade, Perfusion, PlacedTarget, Scene
from sonograde.streamer.settings import Settings
from sonograde.streamer.targets import RefusedError, TargetList

_FAR_AWAY = (0.0, 0.0, 1e4)
"""A position that lies in no image plane."""


def derive_findings(entries: Iterable[Entry], site: Settings, case: int, with_holds: bool) -> Iterator[Entry]:
    """Yield each core's mark and the record after it, and then the record at the end."""
    record, arrival = FindingsRecord(site), 0.0
    scenes, boluses = _TargetIds(), _BolusNumbers()
    firings = _FiringDetector(site) if with_holds and site.rf else None
    targets: dict[str, PlacedTarget] = {}
    for entry in entries:
        match entry:
            case Frame():
                arrival = entry.arrival
                if firings:
                    firings.take(entry)
            case Scene():
                record.follow(scenes.identify(entry))
            case Mark(what="core"):
                with suppress(RefusedError):
                    record.mark(entry)
                yield from (entry, record.findings(case))
            case Grade() if entry.target in targets:
                grade = replace(
                    entry, firing_time=firings.time if firings else None, last=None, pre_core=None
                )
                after_contrast = "after_contrast" in (entry.flags or ())
                record.take_grade(grade, targets[entry.target], arrival, after_contrast)
            case Perfusion() if entry.target in targets:
                record.take_perfusion(boluses.number(entry), targets[entry.target])
        if isinstance(entry, Scene | Mark):
            targets = {target.name: target for target in record.targets}
    yield record.findings(case)


class _TargetIds:
    """Gives an old scene's targets their ids, by taking each scene for a list."""

    def __init__(self) -> None:
        self._targets = TargetList(registration=None)
        self._positions: dict[str, Point] = {}

    def identify(self, scene: Scene) -> tuple[PlacedTarget, ...]:
        self._positions |= {each.name: each.position_mm for each in scene.targets if each.position_mm}
        with suppress(RefusedError):
            self._targets.replace_all(
                tuple(
                    Target(
                        each.name, self._positions.get(each.name, _FAR_AWAY), each.mri, each.needle_angle_deg
                    )
                    for each in scene.targets
                )
            )
        unplaced = {each.name for each in scene.targets if each.position_mm is None}
        return tuple(
            replace(each, position_mm=None) if each.name in unplaced else each
            for each in self._targets.placed
        )


class _BolusNumbers:
    """Numbers old contrast readings. A new bolus shows in the progress of its readings falling back."""

    _SETBACK = 0.1
    """Targets are read in turns, so their progress differs a little within one bolus."""

    def __init__(self) -> None:
        self._number, self._progress = 1, 0.0
        self._finals: dict[float | None, int] = {}

    def number(self, reading: Perfusion) -> Perfusion:
        if reading.parameters and not reading.final:
            self._number += reading.progress < self._progress - self._SETBACK
            self._progress = reading.progress
        number = self._finals.setdefault(reading.time, self._number) if reading.final else self._number
        return replace(
            reading, bolus=BolusStatus(state="complete" if reading.final else "running", number=number)
        )


class _FiringDetector:
    """Finds the firings that old grades do not report, by showing the frames to today's RF stream."""

    def __init__(self, site: Settings) -> None:
        assert site.rf
        untracked = site.rf.model_copy(update={"pose": None, "calibration": None})
        self._engine = Engine(Settings(rf=untracked), {}, contain_faults=True)
        self._has_target = False
        self.time: float | None = None

    def take(self, frame: Frame) -> None:
        if not self._has_target:  # a target out of the plane still gets `firing_time`, at no cost
            self._engine.push(TargetEdit(arrival=frame.arrival, name="firings", position_mm=_FAR_AWAY))
            self._has_target = True
        for result in self._engine.push(frame):
            if isinstance(result, Grade) and result.firing_time is not None:
                self.time = result.firing_time
