"""Reads a contrast sheet into labelled pixels. A row is a plane with its mask, or one biopsy core."""

import hashlib
import logging
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sonograde.adapters.sheets.pathology import PlaneRow, read_planes
from sonograde.adapters.site import Site
from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.dce.folds import MAX_TRAINING_PIXELS
from sonograde.models.dce.pixels import Pixels
from sonograde.models.errors import InputError
from sonograde.tools.training.dce.features import ContrastCoreLocation, core_features, of_core, plane_features
from sonograde.tools.training.extraction import ExtractionFailure, ExtractionJob, Features, extract
from sonograde.tools.training.study import Study

log = logging.getLogger(__name__)

LEAST_PATIENTS = 3
LEAST_PATIENTS_A_CLASS = 2


@dataclass(frozen=True, eq=False)
class PlaneCohort:
    """The rows of a sheet, and the N labelled pixels of those that are usable."""

    rows: list[PlaneRow]
    features: dict[int, Features]
    """The features of each usable row, by its position in `rows`."""
    left_out: dict[int, str]
    """The reason why each other row is unusable, by its position in `rows`."""
    patients: list[str]
    """The patients who have a usable row, in the order of their numbers in `pixels`."""
    pixels: Pixels
    plane: Ints
    """(N,): each pixel's position in `rows`, in rising order."""
    region: Ints
    """(N,): the number of each pixel's connected region within its plane."""
    covariance: Floats
    """(N, 4, 4): the covariance of each pixel's fitted curve parameters."""

    @cached_property
    def fixed_split(self) -> bool:
        return any(row.split == "test" for row in self.rows)

    @cached_property
    def trainable(self) -> Bools:
        """(N,): the pixels that the sheet does not keep for testing."""
        return np.array([row.split != "test" for row in self.rows])[self.plane]

    @cached_property
    def scored(self) -> Bools:
        """(N,): the pixels that an evaluation scores, which are all unless the sheet has a split."""
        return ~self.trainable if self.fixed_split else self.trainable

    @cached_property
    def sample_rows(self) -> Ints:
        """The position in `rows` of each sample, which is a row that has pixels."""
        return np.unique(self.plane)

    @cached_property
    def sample_patients(self) -> Ints:
        """The number of each sample's patient."""
        return self.pixels.patient[np.searchsorted(self.plane, self.sample_rows)]

    @cached_property
    def training_pixels(self) -> Pixels:
        """An even selection of the trainable pixels, from which every fold takes those of its patients."""
        return self.pixels.where(self.trainable).thinned(MAX_TRAINING_PIXELS)

    def pixels_of(self, samples: Ints) -> Pixels:
        """Return all the labelled pixels of these samples."""
        starts, ends = (
            np.searchsorted(self.plane, self.sample_rows[samples], side) for side in ("left", "right")
        )
        return self.pixels.where(
            np.concatenate([np.arange(*span) for span in zip(starts, ends, strict=True)])
        )

    def without_test_rows(self) -> Self:
        """Return the cohort without the pixels of its `test` rows, and with no split."""
        kept, rows = self.trainable, [replace(row, split=None) for row in self.rows]
        return replace(
            self,
            rows=rows,
            pixels=self.pixels.where(kept),
            plane=self.plane[kept],
            region=self.region[kept],
            covariance=self.covariance[kept],
        )

    def sizes(self, chosen: Bools) -> dict[str, int]:
        """Count the patients, planes, cores and pixels among the chosen pixels."""
        malignant = int(np.count_nonzero(self.pixels.malignant & chosen))
        return {
            "patients": len(np.unique(self.pixels.patient[chosen])),
            "planes": len({self.rows[at].scan for at in np.unique(self.plane[chosen])}),
            "cores": sum(self.rows[at].mask is None for at in np.unique(self.plane[chosen])),
            "benign_pixels": int(np.count_nonzero(chosen)) - malignant,
            "malignant_pixels": malignant,
        }

    def fingerprints(self, chosen: Bools) -> set[str]:
        """Return a checksum of the maps of each plane that has a chosen pixel.

        A model stores them to recognise its training planes. They reveal nothing about a patient.
        """
        planes = (self.features[position]["maps"] for position in np.unique(self.plane[chosen]))
        return {hashlib.sha256(maps.tobytes()).hexdigest()[:16] for maps in planes}

    def check_trainable(self) -> None:
        """Raise InputError if there are too few patients to train on, in all or in one class."""
        side = " in the `train` split" if self.fixed_split else ""
        pixels = self.pixels.where(self.trainable)
        if (count := len(np.unique(pixels.patient))) < LEAST_PATIENTS:
            raise InputError(
                f"Too few patients: {count} with a usable plane{side}, and training needs {LEAST_PATIENTS}. "
                "Add patients to the sheet."
            )
        for name, own in (("benign (1)", ~pixels.malignant), ("malignant (2)", pixels.malignant)):
            if (count := len(np.unique(pixels.patient[own]))) < LEAST_PATIENTS_A_CLASS:
                raise InputError(
                    f"The labels show {name} pixels in {count} of the patients{side}, and "
                    f"training needs each class in {LEAST_PATIENTS_A_CLASS}. Add rows of that class."
                )


def read_cohort(study: Study, rows: list[PlaneRow] | None = None) -> PlaneCohort:
    """Extract the features of these rows, or of the sheet's. An unusable row is left out with a warning."""
    rows = rows or read_planes(study.sheet, study.roots)
    features, left_out = {}, {}
    for position, outcome in sorted(
        [*_mask_rows(study, rows), *_core_rows(study, rows)], key=lambda each: each[0]
    ):
        if isinstance(outcome, ExtractionFailure):
            left_out[position] = outcome.reason
            log.warning("Row %d is left out: %s", rows[position].line, outcome.reason)
        else:
            features[position] = outcome
    if not features:
        raise InputError(f"No row of {study.sheet} is usable. Row {rows[0].line}: {left_out[0]}")

    patients = list(dict.fromkeys(rows[position].patient for position in features))
    plane = np.repeat(list(features), [len(each["region"]) for each in features.values()])
    numbers = {name: number for number, name in enumerate(patients)}
    patient = np.array([numbers.get(row.patient, -1) for row in rows])[plane]
    values, malignant, region = (
        np.concatenate([each[name] for each in features.values()], axis=-1)
        for name in ("values", "malignant", "region")
    )
    covariance = np.concatenate([each["covariance"] for each in features.values()])
    pixels = Pixels(values, malignant, patient)
    return PlaneCohort(rows, features, left_out, patients, pixels, plane, region, covariance)


def _mask_rows(study: Study, rows: list[PlaneRow]) -> Iterable[tuple[int, Features | ExtractionFailure]]:
    jobs = {
        at: ExtractionJob(row.path, site_for(study, row), row.bolus, (row.mask,))
        for at, row in enumerate(rows)
        if row.mask
    }
    return zip(jobs, extract(plane_features, list(jobs.values()), study.cache) if jobs else [], strict=True)


def _core_rows(study: Study, rows: list[PlaneRow]) -> Iterator[tuple[int, Features | ExtractionFailure]]:
    """Yield the position and features of each row that is a core. A file is read once for all its cores."""
    files: dict[Hashable, list[int]] = {}
    for at, row in enumerate(rows):
        if row.mask is None and row.pathology and not row.pathology.known:
            yield at, ExtractionFailure(row.pathology.why_unknown)
        elif row.mask is None:
            files.setdefault((row.path, row.site, row.dynamic_range_db, row.spacing_mm), []).append(at)
    jobs = []
    for positions in files.values():
        own = [rows[at] for at in positions]
        places = tuple(ContrastCoreLocation(row.target, row.position_mm, row.core, row.bolus) for row in own)
        jobs.append(ExtractionJob(own[0].path, site_for(study, own[0]), places))
    for positions, outcome in zip(
        files.values(), extract(core_features, jobs, study.cache) if jobs else [], strict=True
    ):
        for number, at in enumerate(positions):
            pathology = rows[at].pathology
            assert pathology
            yield (
                at,
                outcome
                if isinstance(outcome, ExtractionFailure)
                else of_core(outcome, number, pathology.cancer),
            )


def site_for(study: Study, row: PlaneRow) -> Site:
    """Return the site for a row, with the row's own spacing and dynamic range."""
    site = study.site_for(row)
    if site.dce is None:
        raise InputError(f"{study.sheet}, row {row.line}: {row.site} has no [dce] section. Add one.")
    own = {"dynamic_range_db": row.dynamic_range_db, "spacing_mm": row.spacing_mm}
    section = site.dce.model_copy(update={name: value for name, value in own.items() if value is not None})
    return site.model_copy(update={"dce": section})
