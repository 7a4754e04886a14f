"""What a grade needs from the rest of the case: its flags, the MRI level, and the target's past grades."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from sonograde.models.rf.grading import combine_with_mri
from sonograde.streamer.results import Grade, PlacedTarget

_KEPT = 200  # enough to look back from a core mark that comes some seconds late


class GradeHistory:
    """Keyed by serial, so that a target that has moved starts afresh."""

    def __init__(self) -> None:
        self._recent: dict[int, deque[Grade]] = {}
        self._pre_core: dict[int, Grade | None] = {}

    def complete(self, grade: Grade, target: PlacedTarget, after_contrast: bool) -> Grade:
        recent = self._recent.setdefault(target.serial, deque(maxlen=_KEPT))
        pre_core = self._pre_core.get(target.serial)
        flags = ("after_contrast",) * after_contrast + ("after_core",) * (target.cores > 0)
        if grade.status != "ok" or grade.grade is None:
            if grade.strip and flags:
                grade = replace(grade, strip=replace(grade.strip, flags=flags))
            return replace(grade, last=recent[-1], pre_core=pre_core) if recent else grade
        combined = combine_with_mri(grade.grade, target.mri) if target.mri else None
        recent.append(replace(grade, flags=flags, combined_grade=combined, strip=None))
        return replace(grade, flags=flags, combined_grade=combined, pre_core=pre_core)

    def core_taken(self, serial: int, time: float | None) -> None:
        earlier = (
            grade
            for grade in reversed(self._recent.get(serial, ()))
            if not (time and grade.time and grade.time > time) and "after_core" not in (grade.flags or ())
        )
        self._pre_core.setdefault(serial, next(earlier, None))

    def keep_only(self, targets: Iterable[PlacedTarget]) -> None:
        serials = {target.serial for target in targets}
        self._recent = {serial: kept for serial, kept in self._recent.items() if serial in serials}
        self._pre_core = {serial: kept for serial, kept in self._pre_core.items() if serial in serials}
