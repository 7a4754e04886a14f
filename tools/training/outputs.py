"""What `train` and `evaluate` produce, and how it is written.

Training never loses an earlier model, and never writes into a folder that holds anything else.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sonograde.adapters.export.staging import staged
from sonograde.adapters.sheets.pathology import KEY_COLUMNS, CoreRow, PlaneRow
from sonograde.adapters.sheets.table import write_table
from sonograde.models.arrays import Array, Bools, Floats
from sonograde.models.errors import InputError
from sonograde.models.folder import FORMAT_VERSION, MANIFEST, Manifest, read_folder, write_folder
from sonograde.streamer.results import as_plain

log = logging.getLogger(__name__)

KEPT_FOR_TRAINING = {"status": "training", "reason": "The sheet's `split` keeps it for training."}
"""The cells, in scores.csv, of a row that a fixed split does not test."""


@dataclass(frozen=True)
class TrainedModel:
    """The contents of a new model folder."""

    manifest: Manifest
    files: Mapping[str, bytes]
    summary: Sequence[str] = ()
    """The lines that `train` prints."""


@dataclass(frozen=True, eq=False)
class Endpoint:
    """A figure by which models are compared. Each array has an entry for each row of the sheet."""

    title: str
    patients: Array
    values: Floats
    """NaN for a row that does not count."""
    truth: Bools | None = None
    """With this, the figure is the AUC of the values. Without it, it is their mean."""


@dataclass(frozen=True)
class Evaluation:
    """The contents of scores.csv, metrics.json and report.html, and the lines that `evaluate` prints."""

    columns: Sequence[str]
    scores: Sequence[Mapping[str, object]]
    """The rows of scores.csv: one for each row of the sheet, in its order."""
    metrics: Mapping[str, Any]
    """The figures, which may hold dataclasses and numpy's numbers. metrics.json omits a NaN."""
    report: str
    summary: Sequence[str]
    endpoints: Mapping[str, Endpoint] = field(default_factory=dict)
    """What `comparison.py` sets against another model's evaluation on the same sheet."""


def key_cells(row: CoreRow | PlaneRow) -> dict[str, object]:
    """Return the cells by which an output table names a row of the sheet."""
    return dict(zip(KEY_COLUMNS, (row.patient_as_written, row.file, row.target, row.core), strict=True))


def describe_folds(count: int) -> str:
    """Name the validation that had this many folds. Only a fixed split has a single one."""
    return "the sheet's own split" if count == 1 else f"{count}-fold cross-validation by patient"


def write_evaluation(folder: Path, evaluation: Evaluation) -> None:
    metrics = json.dumps(as_plain(evaluation.metrics), indent=2, allow_nan=False)
    with staged(folder, private=True) as staging:
        write_table(staging / "scores.csv", evaluation.columns, evaluation.scores)
        (staging / "metrics.json").write_text(f"{metrics}\n", encoding="utf-8")
        (staging / "report.html").write_text(evaluation.report, encoding="utf-8")


def check_destination(out: Path, kind: str) -> None:
    """Raise InputError unless `out` is new, empty, or an earlier model of this kind."""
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


def install(out: Path, trained: TrainedModel) -> str:
    """Write the model, read it back, and only then move it into `out`. Returns its identity."""
    check_destination(out, trained.manifest.kind)
    out = out.resolve()
    with staged(out) as staging:
        write_folder(staging, trained.manifest, trained.files)
        identity = read_folder(staging).identity
        _keep_earlier(out, identity)
    return identity


def _keep_earlier(out: Path, identity: str) -> None:
    """Copy the model that `out` holds to a folder beside it, unless it is the same model."""
    try:
        earlier = read_folder(out)
    except InputError:
        return  # there is none, or it is damaged
    if earlier.identity != identity:
        kept = out.with_name(f"{out.name}.{earlier.identity}")
        with staged(kept) as staging:
            write_folder(staging, earlier.manifest, earlier.files)
        log.info("The earlier model is kept in %s.", kept)
