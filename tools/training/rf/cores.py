"""Reads an RF sheet, and gives each of its biopsy cores its spectra or the reason why it has none."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np

from sonograde.adapters.sheets.pathology import NO_PATHOLOGY, CoreRow, read_cores
from sonograde.adapters.site import Site
from sonograde.models.arrays import Floats, Ints
from sonograde.models.errors import InputError
from sonograde.models.rf.baseband import SIGNAL_NAMES, Signal
from sonograde.models.rf.cohort import CORE_LENGTH_MM, Cohort
from sonograde.models.rf.grading import CORE_ROIS, GRADES, LEAST_KNOWN
from sonograde.models.rf.spectra_kernel import BINS, WINDOW
from sonograde.models.rf.window import Measure, Recipe
from sonograde.tools.training.extraction import (
    ExtractionFailure,
    ExtractionJob,
    Features,
    extract,
    in_batches,
)
from sonograde.tools.training.rf.windows import CoreLocation, Unusable, read_windows
from sonograde.tools.training.study import Study

log = logging.getLogger(__name__)

LEAST_PATIENTS, LEAST_PATIENTS_A_GRADE = 6, 2


@dataclass(frozen=True, eq=False)
class MeasuredCore:
    """A biopsy core for which a full, steady window of frames was found."""

    row: CoreRow
    job: ExtractionJob
    """A job that reads the core's file for this core alone."""
    name: str
    """The name of the core's target, as the file spells it."""
    time: float
    """The time of the window's last frame, in seconds."""
    flags: str
    """The window's flags, such as `after_contrast`, separated by spaces."""
    assumed_size: str
    """The frames' size, if the site's geometry was assumed to fit it. Empty if the site names that size."""
    spectra: Mapping[Recipe, Floats]
    """The (20, 50) spectra of the ROIs along the needle, by how they were made."""
    series: Floats
    """(20, 100): the same ROIs' own displacement over the window, in µm."""
    conditions: Mapping[Measure, float]
    frame_rate_hz: float
    signal: Signal

    @property
    def signal_description(self) -> str:
        return describe_signal(self.frame_rate_hz, self.signal)


@dataclass(frozen=True)
class CoreArchive:
    """The rows of a sheet, divided into those that were measured and those that could not be."""

    rows: Sequence[CoreRow]
    measured: Sequence[MeasuredCore]
    unusable: dict[CoreRow, Unusable]
    trainable: Sequence[MeasuredCore] = ()
    """Those of `measured` that a model may be trained on."""

    def at(self, positions: Ints) -> list[MeasuredCore]:
        """Return the measured cores at these positions."""
        return [self.measured[position] for position in positions]


def describe_signal(frame_rate_hz: float, signal: Signal) -> str:
    """Describe the signal type and frame rate, which all the cores of one model must share."""
    return f"{SIGNAL_NAMES[signal]} at {frame_rate_hz:.4g} frames a second"


def read_rows(study: Study) -> list[CoreRow]:
    if study.site.rf is None:
        raise InputError("The site file has no [rf] section. Add one, with the probe's `geometry`.")
    return read_cores(study.sheet, study.roots)


def require_enough(rows: Iterable[CoreRow], which: str) -> None:
    """Raise InputError if the rows that are not kept for testing are too few to train on.

    Thresholds come from held-out patients, so each grade must remain when one patient is held out. `which`
    describes the cores in the message.
    """
    pairs = {
        (row.patient, row.pathology.grade) for row in rows if row.split != "test" and row.pathology.known
    }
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


def trainable(cores: Sequence[MeasuredCore], include_flagged: bool) -> list[MeasuredCore]:
    """Leave out, with a warning, each core whose tissue was changed by contrast or an earlier needle."""
    flagged = [core for core in cores if core.flags and not include_flagged]
    for core in flagged:
        log.warning(
            "Row %d (%s) is left out of training: its window is flagged %s. --include-flagged keeps it.",
            *(core.row.line, core.row.file, core.flags),
        )
    return [core for core in cores if include_flagged or not core.flags]


def measure(study: Study, rows: Sequence[CoreRow]) -> CoreArchive:
    """Find each row's window and spectra. A file is read once, or not at all if its features are cached.

    A row whose pathology is not known is left out unread, with the status `NO_PATHOLOGY`.
    """
    known = [row for row in rows if row.pathology.known]
    batches = core_jobs(study, known)
    extracted = extract(read_windows, [job for job, _ in batches], study.cache)
    outcomes = {
        row: _outcome(row, job, features, at)
        for (job, batch), features in zip(batches, extracted, strict=True)
        for at, row in enumerate(batch)
    }
    outcomes |= _mismatched([each for row in known if isinstance(each := outcomes[row], MeasuredCore)])
    measured, unusable = [], {}
    for row in rows:
        if not row.pathology.known:
            unusable[row] = Unusable(NO_PATHOLOGY, row.pathology.why_unknown)
        elif isinstance(outcome := outcomes[row], MeasuredCore):
            measured.append(outcome)
        else:
            unusable[row] = outcome
            log.warning("Row %d (%s) is left out. %s", row.line, row.file, outcome.reason)
    if len(known) < len(rows):
        log.warning("%d of %d rows have no pathology to score against.", len(rows) - len(known), len(rows))
    if not measured:
        raise InputError(
            f"No core of {study.sheet} is usable. Row {rows[0].line}: {unusable[rows[0]].reason}"
        )
    return CoreArchive(rows, measured, unusable)


def core_jobs(study: Study, rows: Iterable[CoreRow]) -> list[tuple[ExtractionJob, Sequence[CoreRow]]]:
    """Gather the rows that one pass through a file can serve. Each job requests their `CoreLocation`s.

    A file's rows are sorted, so that reordering the sheet does not change the cache's keys.
    """
    groups: defaultdict[tuple[Path, Site], list[CoreRow]] = defaultdict(list)
    for row in rows:
        groups[row.path, _site_for(study, row)].append(row)
    return [
        (ExtractionJob(path, site, tuple(map(_place, batch))), batch)
        for (path, site), group in groups.items()
        for batch in in_batches(sorted(group, key=lambda row: repr(_place(row))))
    ]


def cancer_length_mm(row: CoreRow) -> float:
    """Return the sheet's `cancer_mm`, or else its `involvement` of a usual core's length, or else NaN."""
    if row.cancer_mm is not None:
        return row.cancer_mm
    return np.nan if row.involvement is None else row.involvement / 100 * CORE_LENGTH_MM


def as_cohort(cores: Sequence[MeasuredCore], recipe: Recipe) -> Cohort:
    """Gather the cores' spectra of one recipe, and their pathology, into arrays."""
    return Cohort(
        spectra=np.array([core.spectra[recipe] for core in cores], np.float32).reshape(-1, CORE_ROIS, BINS),
        isup=np.array([core.row.pathology.isup for core in cores], int),
        normal=np.array([core.row.pathology.finding == "benign" for core in cores], bool),
        cancer_mm=np.array([cancer_length_mm(core.row) for core in cores]),
        patients=np.array([core.row.patient for core in cores]),
        series=np.array([core.series for core in cores], np.float32).reshape(-1, CORE_ROIS, WINDOW),
    )


def _mismatched(cores: Sequence[MeasuredCore]) -> dict[CoreRow, Unusable]:
    """Find the cores whose signal or frame size differs from that of most others.

    The live service ties a geometry without a `shape` to the first frame size that it sees. Here each file
    has its own engine, so the sizes must be compared across files.
    """
    signals = Counter(core.signal_description for core in cores)
    sizes: defaultdict[tuple[Path | None, str], Counter[str]] = defaultdict(Counter)
    for core in cores:
        sizes[core.row.site, core.signal_description][core.assumed_size] += bool(core.assumed_size)
    [(usual_signal, _)] = signals.most_common(1) or [("", 0)]
    reasons = {}
    for core in cores:
        [(size, _)] = sizes[core.row.site, core.signal_description].most_common(1)
        if core.signal_description != usual_signal:
            reasons[core.row] = f"It is {core.signal_description}, and most cores are {usual_signal}."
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


def _place(row: CoreRow) -> CoreLocation:
    return CoreLocation(row.target, row.core, row.position_mm)


def _outcome(
    row: CoreRow, job: ExtractionJob, features: Features | ExtractionFailure, at: int
) -> MeasuredCore | Unusable:
    if isinstance(features, ExtractionFailure):
        return Unusable("unreadable", features.reason)
    own = {name: array[at] if array.ndim > 1 else array[at].item() for name, array in features.items()}
    status, reason = own.pop("status"), own.pop("reason")
    if status:
        return Unusable(status, reason)
    if (unknown := int(np.isnan(own["aligned"][:, 0]).sum())) > CORE_ROIS - LEAST_KNOWN:
        return Unusable("bad_signal", f"{unknown} of its {CORE_ROIS} ROIs are shadowed, clipped or empty.")
    spectra, conditions = ({name: own.pop(name) for name in get_args(names)} for names in (Recipe, Measure))
    return MeasuredCore(
        row, replace(job, request=(_place(row),)), spectra=spectra, conditions=conditions, **own
    )
