"""A sheet's cores with their features, or with the reason why they have none."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np

from sonograde.adapters.sheets.pathology import CoreRow, read_cores
from sonograde.adapters.site import Site
from sonograde.models.arrays import Floats
from sonograde.models.errors import InputError
from sonograde.models.rf.baseband import SIGNAL_NAMES, Signal
from sonograde.models.rf.cohort import Cohort
from sonograde.models.rf.grading import CORE_ROIS, GRADES, LEAST_KNOWN
from sonograde.models.rf.labels import CORE_LENGTH_MM
from sonograde.models.rf.spectra_kernel import BINS
from sonograde.models.rf.window import Measure, Recipe
from sonograde.streamer.limits import MAX_TARGETS
from sonograde.tools.training.extraction import Failure, Features, Job, extract
from sonograde.tools.training.rf.windows import Place, Unusable, read_windows
from sonograde.tools.training.study import Study

log = logging.getLogger(__name__)

LEAST_PATIENTS, LEAST_PATIENTS_A_GRADE = 6, 2


@dataclass(frozen=True, eq=False)
class Measured:
    """A core that has a window."""

    row: CoreRow
    job: Job
    """Reads its file for this core alone."""
    name: str
    time: float
    flags: str
    assumed_size: str
    """Of its frames, unless a geometry names that size."""
    spectra: Mapping[Recipe, Floats]
    """Of its strip, each (20, 50)."""
    conditions: Mapping[Measure, float]
    frame_rate_hz: float
    signal: Signal

    @property
    def form(self) -> str:
        return describe_form(self.frame_rate_hz, self.signal)


@dataclass(frozen=True)
class Archive:
    rows: Sequence[CoreRow]
    measured: Sequence[Measured]
    unusable: dict[CoreRow, Unusable]


def describe_form(frame_rate_hz: float, signal: Signal) -> str:
    """What all the cores of one model must share."""
    return f"{SIGNAL_NAMES[signal]} at {frame_rate_hz:.4g} frames a second"


def read_rows(study: Study) -> list[CoreRow]:
    if study.site.rf is None:
        raise InputError("The site file has no [rf] section. Add one, with the probe's `geometry`.")
    return read_cores(study.sheet, study.roots)


def require_enough(rows: Iterable[CoreRow], which: str) -> None:
    """Of the rows that are not kept for testing. Thresholds come from held-out patients, so each grade must
    outlast a hold-out. `which` describes the cores."""
    pairs = {(row.patient, row.pathology.grade) for row in rows if row.split != "test"}
    if (patients := len({patient for patient, _ in pairs})) < LEAST_PATIENTS:
        raise InputError(
            f"Too few patients: {patients} with {which} to train on, and a model needs at least "
            f"{LEAST_PATIENTS}. Add patients to the sheet."
        )
    counts = Counter(grade for _, grade in pairs)
    if short := [
        f"{counts[grade]} with {grade}" for grade in GRADES if counts[grade] < LEAST_PATIENTS_A_GRADE
    ]:
        raise InputError(
            f"A class is missing or too rare. Training needs {which} of each of {', '.join(GRADES)} from at "
            f"least {LEAST_PATIENTS_A_GRADE} patients, and has {' and '.join(short)}. Add such cores."
        )


def trainable(cores: Sequence[Measured], include_flagged: bool) -> list[Measured]:
    """Bubbles or an earlier needle have changed the tissue in a flagged window."""
    flagged = [core for core in cores if core.flags and not include_flagged]
    for core in flagged:
        log.warning(
            "Row %d (%s) is left out of training: its window is flagged %s. --include-flagged keeps it.",
            *(core.row.line, core.row.file, core.flags),
        )
    return [core for core in cores if core not in flagged]


def measure(study: Study, rows: Sequence[CoreRow]) -> Archive:
    """Each file is read once, or not at all if its features are cached."""
    groups: defaultdict[tuple[Path, Site], list[CoreRow]] = defaultdict(list)
    for row in rows:
        groups[row.path, _site_for(study, row)].append(row)
    batches = [
        (Job(path, site, tuple(map(_place, batch))), batch)
        for (path, site), group in groups.items()
        for batch in _batches(group)
    ]
    extracted = extract(read_windows, [job for job, _ in batches], study.cache)
    outcomes = {
        row: _outcome(row, job, features, at)
        for (job, batch), features in zip(batches, extracted, strict=True)
        for at, row in enumerate(batch)
    }
    outcomes |= _odd_ones([each for row in rows if isinstance(each := outcomes[row], Measured)])
    measured, unusable = [], {}
    for row in rows:
        if isinstance(outcome := outcomes[row], Measured):
            measured.append(outcome)
        else:
            unusable[row] = outcome
            log.warning("Row %d (%s) is left out. %s", row.line, row.file, outcome.reason)
    if not measured:
        raise InputError(
            f"No core of {study.sheet} is usable. Row {rows[0].line}: {unusable[rows[0]].reason}"
        )
    return Archive(rows, measured, unusable)


def cancer_length_mm(row: CoreRow) -> float:
    """By the sheet's `cancer_mm`, or else its `involvement` in a core of the usual length, or else NaN."""
    if row.cancer_mm is not None:
        return row.cancer_mm
    return np.nan if row.involvement is None else row.involvement / 100 * CORE_LENGTH_MM


def as_cohort(cores: Sequence[Measured], recipe: Recipe) -> Cohort:
    return Cohort(
        spectra=np.array([core.spectra[recipe] for core in cores], np.float32).reshape(-1, CORE_ROIS, BINS),
        isup=np.array([core.row.pathology.isup for core in cores], int),
        normal=np.array([core.row.pathology.finding == "benign" for core in cores], bool),
        cancer_mm=np.array([cancer_length_mm(core.row) for core in cores]),
        patients=np.array([core.row.patient for core in cores]),
    )


def _odd_ones(cores: Sequence[Measured]) -> dict[CoreRow, Unusable]:
    """Live, a geometry without a `shape` holds for the first size seen. Here each file would be the first."""
    forms = Counter(core.form for core in cores)
    sizes: defaultdict[tuple[Path | None, str], Counter[str]] = defaultdict(Counter)
    for core in cores:
        sizes[core.row.site, core.form][core.assumed_size] += bool(core.assumed_size)
    reasons = {}
    for core in cores:
        [(form, _)], [(size, _)] = forms.most_common(1), sizes[core.row.site, core.form].most_common(1)
        if core.form != form:
            reasons[core.row] = f"It is {core.form}, and most cores are {form}."
        elif core.assumed_size not in ("", size):
            reasons[core.row] = (
                f"Its frames are {core.assumed_size}, and most are {size}, so its depth may be another. "
                "List a `geometry` with a `shape` for each size, or give this row its own `site`."
            )
    return {row: Unusable("bad_signal", reason) for row, reason in reasons.items()}


def _site_for(study: Study, row: CoreRow) -> Site:
    site = study.site_for(row)
    if row.needle_angle_deg is None or site.rf is None:
        return site
    return site.model_copy(
        update={"rf": site.rf.model_copy(update={"needle_angle_deg": row.needle_angle_deg})}
    )


def _batches(rows: Sequence[CoreRow]) -> list[list[CoreRow]]:
    """Few enough to add to a recording's own targets, and sorted, so that the cache outlasts a reordering."""
    ordered, size = sorted(rows, key=lambda row: repr(_place(row))), MAX_TARGETS // 2
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]


def _place(row: CoreRow) -> Place:
    return Place(row.target, row.core, row.position_mm)


def _outcome(row: CoreRow, job: Job, features: Features | Failure, at: int) -> Measured | Unusable:
    if isinstance(features, Failure):
        return Unusable("unreadable", features.reason)
    own = {name: array[at] if array.ndim > 1 else array[at].item() for name, array in features.items()}
    status, reason = own.pop("status"), own.pop("reason")
    if status:
        return Unusable(status, reason)
    if (unknown := int(np.isnan(own["aligned"][:, 0]).sum())) > CORE_ROIS - LEAST_KNOWN:
        return Unusable("bad_signal", f"{unknown} of its {CORE_ROIS} ROIs are shadowed, clipped or empty.")
    spectra, conditions = ({name: own.pop(name) for name in get_args(names)} for names in (Recipe, Measure))
    return Measured(row, replace(job, request=(_place(row),)), spectra=spectra, conditions=conditions, **own)
