"""Features from files, cached. Workers get paths and return features, so frames never gather in memory."""

import hashlib
import importlib
import logging
import zipfile
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from sonograde.adapters.export.staging import staged
from sonograde.adapters.files.formats import files_of
from sonograde.adapters.files.source import FileSource, open_source
from sonograde.adapters.site import Site
from sonograde.models.arrays import Array
from sonograde.models.errors import NO_MEMORY, InputError
from sonograde.models.folder import Kind, pack_arrays
from sonograde.tools.training.workers import as_finished

log = logging.getLogger(__name__)

Features = dict[str, Array]

_FEATURE_CODE = ("models", "streamer", "adapters", "tools")
_DECISIVE_SETTINGS = {"scanner", "registration", "rf", "dce"}


@dataclass(frozen=True)
class Job:
    path: Path
    site: Site
    request: Hashable = None
    """What to take from the file. Its repr is part of the cache's key."""
    other_files: tuple[Path, ...] = ()
    """Read beside `path`, as a mask is."""

    def open(self, stream: Kind) -> FileSource:
        source = open_source(self.path, self.site, stream)
        if source.recorded_on not in (None, self.site.scanner):
            raise InputError(
                f"{self.path} was recorded on the scanner {source.recorded_on!r}, and the site file names "
                f"{self.site.scanner!r}. A model is for one scanner, probe and preset."
            )
        return source


@dataclass(frozen=True)
class Failure:
    reason: str


def extract(work: Callable[[Job], Features], jobs: Sequence[Job], cache: Path) -> list[Features | Failure]:
    """Each job's features, or why it has none. Features are stored as they come; failures never are."""
    entries = [cache / f"{_key(work, job)}.npz" for job in jobs]
    found: dict[Path, Features | Failure] = {entry: kept for entry in entries if (kept := _load(entry))}
    missing = {entry: job for entry, job in zip(entries, jobs, strict=True) if entry not in found}
    log.info("Features: %d from the cache, %d to extract.", len(found), len(missing))
    if missing:
        _make_folder(cache)
    pending = list(missing)
    for position, outcome in as_finished(
        partial(_attempt, work), list(missing.values()), "Extracting features"
    ):
        found[pending[position]] = outcome
        if not isinstance(outcome, Failure):
            with staged(cache) as staging:
                (staging / pending[position].name).write_bytes(pack_arrays(outcome))
    return [found[entry] for entry in entries]


def _attempt(work: Callable[[Job], Features], job: Job) -> Features | Failure:
    try:
        return work(job)
    except (InputError, OSError) as error:
        return Failure(str(error))
    except MemoryError:
        return Failure(f"{job.path} could not be analysed. {NO_MEMORY}")
    except Exception as error:  # whatever one file does to a decoder, the archive's other files count
        return Failure(f"{job.path} could not be read ({type(error).__name__}: {error}).")


def _key(work: Callable[[Job], Features], job: Job) -> str:
    """Changes with the files, the settings, the request and the code. Reads no frames."""
    settings = job.site.model_dump_json(
        include=_DECISIVE_SETTINGS, exclude={"rf": {"model"}, "dce": {"model"}}
    )
    files = [(str(file), _stamp(file)) for path in (job.path, *job.other_files) for file in files_of(path)]
    described = repr((_code_checksum(), work.__module__, work.__qualname__, files, settings, job.request))
    return hashlib.sha256(described.encode()).hexdigest()[:32]


def _stamp(path: Path) -> tuple[int, int, int] | None:
    """Holds out of one zip file share their size and time, so only the inode shows that two were swapped."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino


@cache
def _code_checksum() -> str:
    """So that features made by another version of the engine are never mixed with this one's."""
    checksum = hashlib.sha256()
    for package in _FEATURE_CODE:
        folder = Path(importlib.import_module(f"sonograde.{package}").__path__[0])
        for source in sorted(folder.rglob("*.py")):
            checksum.update(source.read_bytes())
    return checksum.hexdigest()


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
