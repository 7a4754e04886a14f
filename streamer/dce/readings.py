"""Keeps each target's perfusion reading, and decides when it is measured again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sonograde.models.dce.model import DceModel
from sonograde.models.dce.regions import inside_outline, mean_curve
from sonograde.models.dce.targets import TargetCells, read_target, target_cells, target_curve
from sonograde.streamer.dce.bolus import BolusSnapshot
from sonograde.streamer.events import Point
from sonograde.streamer.results import BolusStatus, Curve, Perfusion, PlacedTarget, RegionCurve
from sonograde.streamer.stream import PLANE_TOLERANCE_MM, Condition, Region
from sonograde.streamer.transforms import to_plane

_OUT_OF_PLANE = "The target is not in the plane of the contrast picture."
_UNREAD = Condition("filling", "The bolus is over, and this target is yet to be read.", 1.0)


@dataclass(frozen=True)
class ReadingInput:
    """What the targets may be read from in this frame."""

    snapshot: BolusSnapshot | None
    model: DceModel | None
    in_view: bool
    """Whether the bolus's plane is where the maps say. If not, only the targets that were in this bolus may
    read it, and only once it is final."""
    most_readings: int
    """At most this many targets are measured now, oldest reading first. The others keep their reading."""


@dataclass
class _TargetState:
    reading: Perfusion
    bolus: int | None = None
    source: tuple[BolusSnapshot, DceModel | None] | None = None
    """What the reading was measured from."""
    finished: Perfusion | None = None
    """The target's latest final reading."""


class PerfusionReadings:
    """The readings of one case's targets."""

    def __init__(self, tracked: bool, verified: bool) -> None:
        """`verified` says that a pose or a B-mode panel would show the probe leaving its plane."""
        self._tracked, self._flags = tracked, None if verified else ("plane_unverified",)
        self._targets: dict[int, _TargetState] = {}
        self._statuses: dict[int, BolusStatus] = {}
        """The last known status of each bolus, by its number."""

    def update(
        self,
        targets: Sequence[PlacedTarget],
        source: ReadingInput,
        condition: Condition,
        status: BolusStatus,
        time: float | None,
    ) -> list[Perfusion]:
        """Return each target's reading. One with nothing to read keeps its last final reading, or else gets
        the stream's condition."""
        if condition.status in ("ok", "no_model"):
            condition = _UNREAD
        self._statuses[status.number] = status

        def unmeasured(target: PlacedTarget) -> Perfusion:
            return Perfusion(
                target=target.name,
                time=time,
                status=condition.status,
                reason=condition.reason,
                progress=condition.progress,
                bolus=status,
                flags=self._flags,
            )

        self._targets = {
            each.serial: self._targets.get(each.serial) or _TargetState(unmeasured(each)) for each in targets
        }
        snapshot, due = source.snapshot, []
        current = condition.status, condition.reason, condition.progress, status
        for target in targets:
            kept = self._targets[target.serial]
            if snapshot and (source.in_view or (snapshot.final and kept.bolus == snapshot.number)):
                if kept.source != (snapshot, source.model):
                    due.append(target)
                continue
            kept.source, old = None, kept.reading
            if kept.finished:
                kept.reading = kept.finished
            elif old.parameters or (old.status, old.reason, old.progress, old.bolus) != current:
                kept.reading = unmeasured(target)
        if snapshot:
            for target in sorted(due, key=self._measured_at)[: source.most_readings]:
                self._renew(target, snapshot, source.model)
        return [self._targets[target.serial].reading for target in targets]

    def _measured_at(self, target: PlacedTarget) -> float:
        source = self._targets[target.serial].source
        return source[0].time if source else -math.inf

    def _renew(self, target: PlacedTarget, snapshot: BolusSnapshot, model: DceModel | None) -> None:
        kept = self._targets[target.serial]
        same = kept.source and (kept.source[0].measurement, kept.source[1]) == (snapshot.measurement, model)
        reading = (
            kept.reading if same and kept.reading is not kept.finished else _read(target, snapshot, model)
        )
        status = self._statuses.get(snapshot.number)
        if status and snapshot.final and not status.ended:  # the next mark ended it, between two readings
            status = replace(
                status, state="complete" if snapshot.first_pass_is_over else "interrupted", ended=True
            )
        kept.reading = replace(
            reading,
            time=snapshot.time,
            progress=snapshot.progress,
            final=snapshot.final,
            bolus=status,
            flags=self._flags,
            curve=curve_at(snapshot, target.position_mm) if snapshot.final else None,
        )
        kept.bolus, kept.source = snapshot.number, (snapshot, model)
        failed = snapshot.final and reading.parameters is None and self._tracked
        if kept.finished and (failed or reading.status == "out_of_plane"):
            kept.reading = kept.finished
        elif snapshot.final and reading.status != "out_of_plane":
            kept.finished = kept.reading


def curve_at(snapshot: BolusSnapshot, world_mm: Point | None) -> Curve | None:
    """Return the time-intensity curve at a place in the world, or None if the bolus has none there."""
    cells = _cells_at(snapshot, world_mm)
    curve = target_curve(snapshot.measurement, cells) if cells else None
    return Curve(**vars(curve)) if curve else None


def region_curve(snapshot: BolusSnapshot, region: Region) -> RegionCurve | None:
    """Return a region's mean curve, or None if the region is out of the bolus's plane or has no tissue."""
    if not isinstance(region, np.ndarray):
        corners = to_plane(snapshot.cell_to_world, np.reshape(region, (-1, 3)))
        if not (abs(corners[:, 2]) <= PLANE_TOLERANCE_MM).all():
            return None
        region = inside_outline(corners[:, :2], snapshot.shape)
    if (mean := mean_curve(snapshot.measurement, region)) is None:
        return None
    return RegionCurve(
        times_s=mean.times_s,
        measured_db=mean.measured_db,
        fitted_db=mean.fitted_db,
        fit_end_s=mean.fit_end_s,
        parameters=mean.parameters,
        area_mm2=mean.cells * float(np.linalg.norm(snapshot.cell_to_world[:3, :2], axis=0).prod()),
        bolus_number=snapshot.number,
        final=snapshot.final,
    )


def _cells_at(snapshot: BolusSnapshot, world_mm: Point | None) -> TargetCells | None:
    if world_mm is None:
        return None
    column, row, distance_mm = to_plane(snapshot.cell_to_world, world_mm)
    across_mm, down_mm = np.linalg.norm(snapshot.cell_to_world[:3, :2], axis=0).round(3)
    in_plane = abs(distance_mm) <= PLANE_TOLERANCE_MM
    return target_cells(row, column, snapshot.shape, (down_mm, across_mm)) if in_plane else None


def _read(target: PlacedTarget, snapshot: BolusSnapshot, model: DceModel | None) -> Perfusion:
    cells = _cells_at(snapshot, target.position_mm)
    if cells is None:
        return Perfusion(target=target.name, time=snapshot.time, status="out_of_plane", reason=_OUT_OF_PLANE)
    values = read_target(snapshot.measurement, cells, model)
    reading = Perfusion(target=target.name, time=snapshot.time, **vars(values))
    if model and values.parameters and values.status != "filling":
        return replace(reading, model=model.identity, simulated=model.simulated)
    return reading
