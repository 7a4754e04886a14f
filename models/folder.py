"""Model folders: a manifest, and the data files whose checksums it lists. Never code, never a pickle."""

import hashlib
import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from sonograde.models.arrays import Array
from sonograde.models.errors import InputError

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
MAX_FILES, MAX_FILE_BYTES = 16, 16 << 20
PHANTOM_MODELS = Path(__file__).parent / "phantom"
"""Holds the built-in models, `rf` and `dce`, which are trained on the simulator."""

Kind = Literal["rf", "dce"]
"""The methods that scanners' files can feed, and that `sonograde train` makes models for."""
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]


class _Versioned(BaseModel):
    """The part of a manifest that every format version has, which is read first."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION


class Manifest(_Versioned):
    """The contents of a model folder's `manifest.json`."""

    kind: Annotated[str, StringConstraints(pattern=r"^[a-z]\w{0,31}$")]
    """The name of the method that the model is for."""
    scanner: str
    """The scanner that the model was trained on, which is the only one that it serves."""
    simulated: bool
    """The model was trained on simulated data."""
    settings: dict[str, Any]
    """How features are made and judged. Each kind of model validates its own."""
    provenance: dict[str, Any] = {}
    """Software version, seed, recipe and cohort size."""
    held_out: dict[str, Any] = {}
    """Accuracy on patients that the model was not fitted to."""
    checksums: Annotated[dict[FileName, str], Field(max_length=MAX_FILES)] = {}
    """The SHA-256 of each data file, by its name."""


@dataclass(frozen=True)
class ModelFolder:
    """A folder's verified contents, held in memory."""

    path: Path
    manifest: Manifest
    files: Mapping[str, bytes]

    @property
    def identity(self) -> str:
        """The name that results carry. It changes with anything that could change a result."""
        decisive = self.manifest.model_dump_json(include={"settings", "checksums", "scanner"})
        return f"{self.manifest.kind}-{_checksum(decisive.encode())[:12]}"

    def file(self, name: str) -> bytes:
        """Return the bytes of one data file, or raise InputError if the manifest does not list it."""
        if name not in self.files:
            raise InputError(f"{self.path}: the manifest does not list {name}. Train the model again.")
        return self.files[name]

    def arrays(self, name: str) -> dict[str, Array]:
        """Return the arrays in one npz file. Pickles and oversized contents raise InputError."""
        data = io.BytesIO(self.file(name))
        try:
            if sum(member.file_size for member in zipfile.ZipFile(data).infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to over {MAX_FILE_BYTES >> 20} MiB")
            data.seek(0)
            return dict(np.load(data, allow_pickle=False))
        except Exception as error:  # zipfile, zlib and numpy's header parser each raise their own
            raise InputError(f"{self.path / name} does not hold plain arrays: {error}") from error


def pack_arrays(arrays: Mapping[str, Array]) -> bytes:
    """Return the bytes of an npz file that holds these arrays."""
    data = io.BytesIO()
    np.savez(data, allow_pickle=False, **arrays)
    return data.getvalue()


def checksummed(manifest: Manifest, files: Mapping[str, bytes]) -> Manifest:
    """Return the manifest with the checksums of these files, which are part of a model's identity."""
    checksums = {name: _checksum(data) for name, data in sorted(files.items())}
    return manifest.model_copy(update={"checksums": checksums})


def write_folder(path: Path, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    """Write a model folder. The manifest goes last, so that an interrupted write fails its checksums."""
    path.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (path / name).write_bytes(data)
    text = checksummed(manifest, files).model_dump_json(indent=2)
    (path / MANIFEST).write_bytes(f"{text}\n".encode())


def read_folder(path: Path, kind: str | None = None) -> ModelFolder:
    """Read and verify a model folder. With `kind`, a model for any other method raises InputError."""
    if not (path / MANIFEST).is_file():
        raise InputError(f"{path} is not a model folder: it has no {MANIFEST}. `sonograde train` writes one.")
    text = _read(path, MANIFEST)
    try:
        if (version := _Versioned.model_validate_json(text).format_version) not in range(
            1, FORMAT_VERSION + 1
        ):
            raise InputError(
                f"{path} has format version {version}, and this Sonograde reads up to {FORMAT_VERSION}. "
                "Upgrade Sonograde."
            )
        manifest = Manifest.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        raise InputError(f"{path / MANIFEST} is damaged ({where}: {first['msg']}).") from error
    if kind not in (None, manifest.kind):
        raise InputError(f"{path} holds a model for [{manifest.kind}], not for [{kind}].")
    files = {name: _read(path, name) for name in manifest.checksums}
    for name, data in files.items():
        if _checksum(data) != manifest.checksums[name]:
            raise InputError(f"{path / name} fails its checksum. Copy the folder again, or train again.")
    return ModelFolder(path, manifest, files)


def _read(folder: Path, name: str) -> bytes:
    path = folder / name
    if path.is_symlink():
        raise InputError(f"{path} is a link. A model folder must hold its own files.")
    if not path.is_file():
        raise InputError(f"{path} is missing. Copy the whole model folder.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, the limit for a model's file.")
    return path.read_bytes()


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
