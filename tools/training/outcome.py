"""What training and evaluation give, and how it is written."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sonograde.adapters.export.staging import staged
from sonograde.adapters.sheets.table import write_table
from sonograde.models.folder import Manifest
from sonograde.streamer.results import as_plain


@dataclass(frozen=True)
class Trained:
    manifest: Manifest
    files: Mapping[str, bytes]
    summary: Sequence[str] = ()
    """Lines for the terminal."""


@dataclass(frozen=True)
class Evaluation:
    scores: Sequence[Mapping[str, object]]
    """One for each row of the sheet, in its order."""
    metrics: Mapping[str, Any]
    """May hold dataclasses and numpy's numbers. A NaN is left out, and an array is flattened."""
    report: str
    summary: Sequence[str]


def write_evaluation(folder: Path, columns: Sequence[str], evaluation: Evaluation) -> None:
    metrics = json.dumps(as_plain(evaluation.metrics), indent=2, allow_nan=False)
    with staged(folder, private=True) as staging:
        write_table(staging / "scores.csv", columns, evaluation.scores)
        (staging / "metrics.json").write_text(f"{metrics}\n", encoding="utf-8")
        (staging / "report.html").write_text(evaluation.report, encoding="utf-8")
