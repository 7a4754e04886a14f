"""Extracts features from files in parallel, and caches them.

A worker gets a path and returns features, so frames never pile up in memory. A cache entry is used again
until the file, the site's settings, a method's config or FEATURE_VERSION, or the release changes. So after
editing how features are computed, raise that method's FEATURE_VERSION.
"""

import hashlib
import logging
import zipfile
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import numpy as np

from sonograde.adapters.export.staging import staged
from sonograde.adapters.files.formats import files_of
from sonograde.adapters.files.source import FileSource, open_source
from sonograde.adapters.site import Site
from sonograde.models.arrays import Array
from sonograde.models.dce import config as dce_config
from sonograde.models.errors import NO_MEMORY, InputError
from sonograde.models.folder import Kind, pack_arrays
from sonograde.models.rf import config as rf_config
from sonograde.streamer.limits import MAX_TARGETS
from sonograde.tools.training.workers import as_finished

log = logging.getLogger(__name__)

Features = dict[str, Array]
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_FEATURE_SETTINGS = {"scanner", "registration", "rf", "dce"}
"""The parts of a site file that can change a feature."""
_RELEASE = version("sonograde")
_ENTRY_VERSION = 3
"""Raise this when an entry gains an array or gives other reasons, so that older entries are not used."""


@dataclass(frozen=True)
class ExtractionJob:
    """One file to extract features from, with the site settings that describe it."""

    path: Path
    site: Site
    request: Hashable = None
    """What to take from the file. Its repr is part of the cache's key."""
    other_files: tuple[Path, ...] = ()
    """Further files that the features depend on, such as a mask."""

    def open(self, stream: Kind) -> FileSource:
        """Open the file as this stream. Raises InputError if it was recorded on another scanner."""
        source = open_source(self.path, self.site, stream)
        if source.recorded_on not in (None, self.site.scanner):
            raise InputError(
                f"{self.path} was recorded on the scanner {source.recorded_on!r}, and the site file names "
                f"{self.site.scanner!r}. A model is for one scanner, probe and preset."
            )
        return source


@dataclass(frozen=True)
class ExtractionFailure:
    """Why a job gave no features."""

    reason: str


def in_batches(rows: Sequence[Item]) -> list[Sequence[Item]]:
    """Divide a file's rows into batches whose added targets fit beside a recording's own."""
    size = MAX_TARGETS // 2
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def added_name(position_mm: tuple[float, float]) -> str:
    """Name the target that is added to a file at a row's position in the image."""
    return "x = {:g}, y = {:g} mm".format(*position_mm)


def extract(
    work: Callable[[ExtractionJob], Features],
    jobs: Sequence[ExtractionJob],
    cache: Path,
    on_threads: bool = False,
) -> list[Features | ExtractionFailure]:
    """Run `work` on each job that is not cached, and return each job's features or failure, in order.

    Features are stored as soon as they arrive, so an interrupted run resumes. Failures are never stored.
    `as_finished` explains `on_threads`.
    """
    entries = [cache_entry(cache, work, job) for job in jobs]
    found: dict[Path, Features | ExtractionFailure] = {
        entry: kept for entry in entries if (kept := _load(entry))
    }
    missing = {entry: job for entry, job in zip(entries, jobs, strict=True) if entry not in found}
    log.info("Features: %d from the cache, %d to extract.", len(found), len(missing))
    if missing:
        _make_folder(cache)
    pending = list(missing)
    outcomes = as_finished(partial(attempt, work), list(missing.values()), "Extracting features", on_threads)
    for position, outcome in outcomes:
        found[pending[position]] = outcome
        if not isinstance(outcome, ExtractionFailure):
            with staged(cache) as staging:
                (staging / pending[position].name).write_bytes(pack_arrays(outcome))
    return [found[entry] for entry in entries]


def attempt(work: Callable[[ExtractionJob], Outcome], job: ExtractionJob) -> Outcome | ExtractionFailure:
    """Run `work` on one job, and return why it failed in place of raising."""
    try:
        return work(job)
    except (InputError, OSError) as error:
        return ExtractionFailure(str(error))
    except MemoryError:
        return ExtractionFailure(f"{job.path} could not be analysed. {NO_MEMORY}")
    except Exception as error:  # a decoder may raise anything, and one bad file must not end the run
        return ExtractionFailure(f"{job.path} could not be read ({type(error).__name__}: {error}).")


def cache_entry(cache: Path, work: Callable[[ExtractionJob], Features], job: ExtractionJob) -> Path:
    """Return the file that holds a job's features, or will hold them, without reading any frames."""
    settings = job.site.model_dump_json(
        include=_FEATURE_SETTINGS, exclude={"rf": {"model"}, "dce": {"model"}}
    )
    files = [(str(file), _stamp(file)) for path in (job.path, *job.other_files) for file in files_of(path)]
    definitions = _feature_definitions()
    described = repr((definitions, work.__module__, work.__qualname__, files, settings, job.request))
    return cache / f"{hashlib.sha256(described.encode()).hexdigest()[:32]}.npz"


def _stamp(path: Path) -> tuple[int, int, int] | None:
    """Return a file's size, time and inode. Files from one zip archive may differ only in the inode."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino


def _feature_definitions() -> tuple[object, ...]:
    """Return what defines each method's features.

    Both methods count for every entry, because an RF window is flagged if the contrast method saw a bolus.
    The release counts too, because a file reader may change without a new feature version.
    """
    return (
        _RELEASE,
        _ENTRY_VERSION,
        (rf_config.FEATURE_VERSION, rf_config.CONFIG),
        (dce_config.FEATURE_VERSION, dce_config.CONFIG),
    )


def _make_folder(cache: Path) -> None:
    try:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the cache {cache}: {error.strerror}. Name another with --cache."
        ) from error


def _load(entry: Path) -> Features | None:
    try:
        with entry.open("rb") as file:
            return dict(np.load(file, allow_pickle=False))
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):
        return None
