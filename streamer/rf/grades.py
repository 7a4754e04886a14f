"""From a window to a grade for each target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.rf.grading import CORE_ROIS
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.spectra import BINS, Rois
from sonograde.streamer.results import Grade, PlacedTarget, Strip
from sonograde.streamer.rf.evidence import Evidence
from sonograde.streamer.rf.geometry import Fan
from sonograde.streamer.stream import PLANE_TOLERANCE_MM, Condition
from sonograde.streamer.transforms import to_plane

NO_MODEL = Condition("no_model", "The hold is steady. A grade needs a model, and the site has none.", 1.0)


@dataclass(frozen=True, eq=False)
class Aim:
    """Where a target lies in the image."""

    target: PlacedTarget
    angle_deg: float
    rois: Rois | None = None
    problem: Condition | None = None


class Sights:
    """Places targets in the image, and keeps the answer for as long as nothing moves."""

    def __init__(self) -> None:
        self._key: object = None
        self._aims: list[Aim] = []

    def aim(
        self, targets: Sequence[PlacedTarget], angles_deg: Sequence[float], fan: Fan, pose: Floats
    ) -> list[Aim]:
        key = (tuple(targets), fan, pose.tobytes())
        if key != self._key:
            places = to_plane(
                pose, np.array([target.position_mm for target in targets]).reshape(-1, 3)
            ).tolist()
            self._key = key
            self._aims = [_aim(*each, fan) for each in zip(targets, angles_deg, places, strict=True)]
        return self._aims


def _aim(target: PlacedTarget, angle_deg: float, place_mm: Sequence[float], fan: Fan) -> Aim:
    x_mm, y_mm, away_mm = place_mm
    if abs(away_mm) > PLANE_TOLERANCE_MM:
        reason = f"The target is {abs(away_mm):.1f} mm from the image plane. Turn the probe towards it."
    elif rois := fan.strip(x_mm, y_mm, angle_deg):
        return Aim(target, angle_deg, rois)
    else:
        reason = "The needle's path through the target leaves the image. Bring the target towards the middle."
    return Aim(target, angle_deg, problem=Condition("out_of_plane", reason))


def ungraded(name: str, angle_deg: float, time: float | None, condition: Condition) -> Grade:
    return Grade(
        target=name,
        time=time,
        status=condition.status,
        reason=condition.reason,
        progress=condition.progress,
        needle_angle_deg=angle_deg,
    )


def grade_targets(aims: Sequence[Aim], evidence: Evidence, model: RfModel | None, time: float) -> list[Grade]:
    """All strips go through the kernel and the model together."""
    strips = [aim.rois for aim in aims if aim.rois]
    if not strips:
        return [ungraded(aim.target.name, aim.angle_deg, time, aim.problem) for aim in aims if aim.problem]
    runs = np.concatenate([strip.runs for strip in strips])
    runs[:, 2] += np.repeat(np.arange(len(strips)) * CORE_ROIS, [len(strip.runs) for strip in strips])
    rois = Rois(runs, len(strips) * CORE_ROIS)
    measured, usable = evidence.measure(rois)
    filled = np.isfinite(measured[:, 0]).reshape(-1, CORE_ROIS, 1)
    sums = measured.reshape(-1, CORE_ROIS, BINS).sum(axis=1, where=filled)
    means = sums / np.where(filled.any(axis=1), filled.sum(axis=1), np.nan)
    posteriors = model.posteriors(usable) if model else None

    grades, number = [], 0
    for aim in aims:
        if aim.problem:
            grades.append(ungraded(aim.target.name, aim.angle_deg, time, aim.problem))
            continue
        own = slice(number * CORE_ROIS, (number + 1) * CORE_ROIS)
        strip = Strip(
            spectra=usable[own],
            start_time=evidence.start_time,
            drift_mm=evidence.drift_mm,
            bridged=evidence.bridged,
        )
        core = model.grade(posteriors[own]) if model and posteriors is not None else None
        ok = core is not None and core.grade is not None
        condition = Condition("ok") if ok else _doubt(strip, core.counts["unknown"]) if core else NO_MODEL
        grades.append(
            Grade(
                target=aim.target.name,
                time=time,
                status=condition.status,
                reason=condition.reason,
                progress=1.0,
                needle_angle_deg=aim.angle_deg,
                spectrum=means[number] if filled[number].any() else None,
                strip=strip,
                rois=core.rois if core else None,
                grade=core.grade if core else None,
                score=core.score if core and ok else None,
                aggressive_score=core.aggressive_score if core and ok else None,
                counts=core.counts if core and ok else None,
                model=model.identity if model else None,
                simulated=model.simulated if model else None,
            )
        )
        number += 1
    return grades


def _doubt(strip: Strip, unknown: int) -> Condition:
    """Why unknown ROIs have left the grade open."""
    unseen = int(np.isnan(strip.spectra[:, 0]).sum())
    if 2 * unseen > unknown:
        return Condition(
            "bad_signal",
            f"{unseen} of the {CORE_ROIS} squares on the needle's path are shadowed, clipped or between "
            "scan lines. Try another angle, or check the gain.",
        )
    return Condition(
        "unfamiliar",
        f"{unknown - unseen} of the {CORE_ROIS} squares on the needle's path are unlike anything that the "
        "model was trained on.",
    )
