"""Where a trained model goes. No good model is ever lost, and no other folder is written into."""

import logging
from pathlib import Path

from pydantic import ValidationError

from sonograde.adapters.export.staging import staged
from sonograde.models.errors import InputError
from sonograde.models.folder import FORMAT_VERSION, MANIFEST, Kind, Manifest, read_folder, write_folder
from sonograde.tools.training.outcome import Trained

log = logging.getLogger(__name__)


def check_destination(out: Path, kind: Kind) -> None:
    """Before any long work: `out` must be new, empty, or an earlier model of this kind."""
    out = out.resolve()
    if out.exists() and not out.is_dir():
        raise InputError(f"--out names a folder, and {out} is a file.")
    if out.is_dir() and any(not entry.name.startswith(".") for entry in out.iterdir()):
        try:
            earlier = Manifest.model_validate_json((out / MANIFEST).read_bytes())
        except (OSError, ValidationError) as error:
            raise InputError(f"{out} holds files, and is not a model folder. Name a new --out.") from error
        if earlier.kind != kind:
            raise InputError(f"{out} holds a model for [{earlier.kind}]. Name a new --out.")
        if earlier.format_version > FORMAT_VERSION:
            raise InputError(f"{out} holds another version of Sonograde's model. Name a new --out.")
    out.parent.mkdir(parents=True, exist_ok=True)


def install(out: Path, trained: Trained) -> str:
    """Put the model in `out` once it has been written whole and read back. Returns its identity."""
    check_destination(out, trained.manifest.kind)
    out = out.resolve()
    with staged(out) as staging:
        write_folder(staging, trained.manifest, trained.files)
        identity = read_folder(staging).identity
        _keep_earlier(out, identity)
    return identity


def _keep_earlier(out: Path, identity: str) -> None:
    try:
        earlier = read_folder(out)
    except InputError:
        return  # there is none, or it is damaged
    if earlier.identity != identity:
        kept = out.with_name(f"{out.name}.{earlier.identity}")
        with staged(kept) as staging:
            write_folder(staging, earlier.manifest, earlier.files)
        log.info("The earlier model is kept in %s.", kept)
