"""Recognises a file's format, and reads the file with this package's module of that name.

Each such module has a function `read_clip(path) -> Clip`, and is imported only when it is needed. It words
an `InputError` to follow the file's name ("is cut short: ..."), which is added here.
"""

import importlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from sonograde.adapters.files.clip import Clip, Frames
from sonograde.models.errors import NO_MEMORY, InputError

RECORDING = "recording"

_BY_MAGIC = (
    (0, b"\x89MCAP", RECORDING),
    (128, b"DICM", "dicom"),
    (0, b"PK\x03\x04", "npz"),
    (0, b"NRRD000", "nrrd"),
    (0, b"ObjectType", "metaimage"),
    (0, b"MATLAB ", "matlab"),
)
_BY_SUFFIX = {
    RECORDING: (".mcap",),
    "dicom": (".dcm", ".dicom"),
    "npz": (".npz",),
    "nrrd": (".nrrd", ".nhdr"),
    "metaimage": (".mha", ".mhd"),
    "matlab": (".mat",),
    "nifti": (".nii", ".nii.gz"),
    "ultrasonix": (".rf",),
    "clarius": (".raw",),
    "video": (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg"),
}


def format_of(path: Path) -> str:
    """Name a file's format from its first bytes, or else its suffix. DICOM files often have no suffix."""
    if not path.is_file():
        raise InputError(
            f"{path} is a folder. Name one file." if path.is_dir() else f"There is no file {path}."
        )
    with _errors_naming(path), path.open("rb") as file:
        head = file.read(132)
    if not head:
        raise InputError(f"{path} is empty. Copy it again.")
    for offset, magic, name in _BY_MAGIC:
        if head.startswith(magic, offset):
            return name
    for name, suffixes in _BY_SUFFIX.items():
        if path.name.lower().endswith(suffixes):
            return name
    raise InputError(
        f"{path} is in no format that Sonograde reads: a recording (.mcap), a PLUS sequence (.mha, .mhd, "
        ".nrrd), DICOM, Ultrasonix .rf, Clarius .raw, .npz, NIfTI, MATLAB .mat or video."
    )


def read_clip(path: Path) -> Clip:
    """Read the header of any file but a recording."""
    name = format_of(path)
    with _errors_naming(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A library's warning may quote the header, and so name a patient.
        clip: Clip = importlib.import_module(f"sonograde.adapters.files.{name}").read_clip(path)

    def frames() -> Frames:
        with _errors_naming(path):
            yield from clip.frames()

    return replace(clip, frames=frames)


def files_of(path: Path) -> list[Path]:
    """The files that make up a scan: this one and, if it is a detached header, its data file."""
    if path.suffix.lower() in (".mhd", ".nhdr"):
        with suppress(InputError):
            return [path, read_clip(path).data_file or path]
    return [path]


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """Put the file's name before a reader's `InputError`, and turn any other failure into one."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path} {error}") from error
    except MemoryError as error:
        raise InputError(f"Cannot read {path}. {NO_MEMORY}") from error
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        # Parsing libraries raise all manner of errors on a damaged file, and their words may quote it.
        raise InputError(
            f"{path} is damaged or cut short, or is not what its name says ({type(error).__name__}). "
            "Copy or export it again."
        ) from error
