"""Recognises a file's format, and reads the file with this package's module of that name.

Each such module has a function `read_clip(path, settings) -> Clip`, and is imported only when it is needed.
It words an `InputError` to follow the file's name ("is cut short: ..."), which is added here.
"""

import importlib
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from sonograde.adapters.files.clip import Clip, Frames, natural_order
from sonograde.models.errors import NO_MEMORY, InputError
from sonograde.streamer.settings import ReadingSettings

RECORDING = "recording"
NO_SETTINGS = ReadingSettings()

_BY_MAGIC = (
    (0, b"\x89MCAP", RECORDING),
    (128, b"DICM", "dicom"),
    (0, b"PK\x03\x04", "npz"),
    (0, b"\x93NUMPY", "npz"),
    (0, b"NRRD000", "nrrd"),
    (0, b"ObjectType", "metaimage"),
    (0, b"MATLAB ", "matlab"),
    (0, b"\x89HDF", "hdf5"),
    (0, b"\x89LZO", "clarius"),
)
_BY_SUFFIX = {
    RECORDING: (".mcap",),
    "dicom": (".dcm", ".dicom"),
    "npz": (".npz", ".npy"),
    "nrrd": (".nrrd", ".nhdr"),
    "metaimage": (".mha", ".mhd"),
    "matlab": (".mat",),
    "hdf5": (".h5", ".hdf5"),
    "nifti": (".nii", ".nii.gz"),
    "ultrasonix": (".rf", ".b8"),
    "clarius": (".raw", ".lzo", ".tar", ".tar.gz", ".tgz"),
    "tiff": (".tif", ".tiff"),
    "pictures": (".gif", ".png", ".bmp", ".jpg", ".jpeg"),
    "video": (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".mpg", ".mpeg"),
}
_BARE_DICOM = re.compile(rb"[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|.\0\0\0)|\0\x08\0[\0-\x20][A-Z]{2}", re.DOTALL)
"""A DICOM file without its preamble begins with one of the first elements of group 2 or 8."""
_MAX_FOLDER_FILES = 100_000


def format_of(path: Path) -> str:
    """Name a file's format, or refuse the file."""
    if not path.is_file():
        raise InputError(
            f"{path} is a folder. Name one file." if path.is_dir() else f"There is no file {path}."
        )
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Copy it again.")
    if name := _recognise(path):
        return name
    raise InputError(
        f"{path} is in no format that Sonograde reads: a recording (.mcap), a PLUS or Slicer sequence (.mha, "
        ".mhd, .nrrd), DICOM, Ultrasonix .rf or .b8, Clarius .raw, .lzo or .tar, .npz, .npy, NIfTI, MATLAB "
        ".mat, HDF5, TIFF, GIF or video."
    )


def _recognise(path: Path) -> str | None:
    """Tell a file's format from its first bytes, or else its suffix. DICOM files often have no suffix."""
    with _errors_naming(path), path.open("rb") as file:
        head = file.read(132)
    for offset, magic, name in _BY_MAGIC:
        if head.startswith(magic, offset):
            return name
    for name, suffixes in _BY_SUFFIX.items():
        if path.name.lower().endswith(suffixes):
            return name
    return "dicom" if _BARE_DICOM.match(head) else None


def read_clip(path: Path, settings: ReadingSettings = NO_SETTINGS) -> Clip:
    """Read the header of any file but a recording."""
    name = format_of(path)
    with _errors_naming(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A library's warning may quote the header, and so name a patient.
        clip: Clip = importlib.import_module(f"sonograde.adapters.files.{name}").read_clip(path, settings)

    def frames() -> Frames:
        with _errors_naming(path):
            yield from clip.frames()

    return replace(clip, frames=frames)


def is_folder(path: Path) -> bool:
    """Whether a path stands for the files in a folder, as a DICOMDIR does too."""
    return path.is_dir() or (path.name.upper() == "DICOMDIR" and path.is_file())


def scan_files(path: Path) -> list[Path]:
    """This file or, for a folder, its scanner's files in the order of their names.

    DICOM exports nest their files, and lie among thumbnails and viewers. So if there is DICOM at any depth,
    only that is taken. Other formats are taken only from the folder itself.
    """
    if not is_folder(path):
        return [path]
    folder = path if path.is_dir() else path.parent
    found = list(islice(folder.rglob("*"), _MAX_FOLDER_FILES + 1))
    if len(found) > _MAX_FOLDER_FILES:
        raise InputError(f"{folder} holds over {_MAX_FOLDER_FILES:,} files. Name the scan's own folder.")
    kinds = {
        each: _recognise(each)
        for each in sorted(found, key=lambda each: natural_order(str(each)))
        if each.is_file() and not each.name.startswith(".") and not is_folder(each)
    }
    files = [each for each, kind in kinds.items() if kind == "dicom"]
    if not files:
        files = [each for each, kind in kinds.items() if kind and each.parent == folder]
        data_files = {data for each in files for data in files_of(each)[1:]}
        files = [each for each in files if each not in data_files]
    if not files:
        raise InputError(f"{folder} holds no file in a format that Sonograde reads.")
    if other := next((each for each in files if kinds[each] != kinds[files[0]]), None):
        raise InputError(
            f"{folder} holds files of several formats, such as {files[0].name} and {other.name}. "
            "Name the scan's own files."
        )
    return files


def files_of(path: Path) -> list[Path]:
    """The files that a path's frames are read from, with any detached header's data file."""
    with suppress(InputError):
        if is_folder(path):
            return [each for part in scan_files(path) for each in files_of(part)]
        if path.suffix.lower() in (".mhd", ".nhdr"):
            return [path, data] if (data := read_clip(path).data_file) and data != path else [path]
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
