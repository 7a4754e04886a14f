"""Measures `train rf` and `evaluate rf` on simulated cores, and how fast a model is applied.

Each command runs as a user would run it, with every option at its default. Its CPU time and memory are those
of all its processes.

The large sheet lists the small one's holds ten times, as links with other names and patients. Their features
would be the same, so the cache is filled with copies of the small sheet's entries.
"""

import csv
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from sonograde.adapters.sheets.table import write_table
from sonograde.adapters.site import load_site
from sonograde.models.folder import PHANTOM_MODELS, read_folder
from sonograde.models.rf.model import RfModel
from sonograde.models.rf.spectra_kernel import BINS
from sonograde.tools.benchmarks.measure import Measurement, cpu_seconds
from sonograde.tools.benchmarks.processes import CommandCost, command_cost
from sonograde.tools.commands.options import CACHE
from sonograde.tools.harness.local_service import run_command
from sonograde.tools.simulator.rf_cohort import CORES_A_PATIENT
from sonograde.tools.training.extraction import cache_entry
from sonograde.tools.training.rf.cores import core_jobs, read_rows
from sonograde.tools.training.rf.windows import read_windows
from sonograde.tools.training.study import Study

_PATIENTS, _COPIES = 67, 10
_CORES = _PATIENTS * CORES_A_PATIENT
_MOST_CPU_S, _MOST_GB = 20, 1.5


def run(quick: bool) -> Iterator[Measurement]:
    model = RfModel(read_folder(PHANTOM_MODELS / "rf"))
    for count in (20, 4000):
        seconds = cpu_seconds(partial(model.posteriors, np.resize(model.examples, (count, BINS))), repeats=30)
        yield Measurement(f"RF posteriors, {count} ROIs", 1000 * seconds, "ms")
    with tempfile.TemporaryDirectory(prefix="sonograde-bench-") as name:
        run_command("simulate", "rf", "--patients", _PATIENTS, "--seed", 5, "--out", name)
        yield from _commands(Path(name), quick)


def _commands(folder: Path, quick: bool) -> Iterator[Measurement]:
    def cost(command: str, sheet: str = "sheet.csv", *options: object) -> CommandCost:
        words = (command, "rf", sheet, "--site", "site.toml", "--out", command, *options)
        return command_cost(*words, folder=folder)

    _write_sheet(folder, "few.csv", _sheet_rows(folder)[:24])
    cost("evaluate", "few.csv", "--cache", "few", "--swaps", 0)  # compiles the kernels
    extracting, training = cost("train"), cost("train")
    extraction_s = extracting.cpu_s - training.cpu_s
    yield Measurement(
        f"Filling the cache for {_CORES} cores",
        extraction_s,
        "s of CPU",
        detail=f"`train rf` with an empty cache, less the same with a full one: {_describe(extracting)}",
    )
    yield Measurement(f"`train rf`, {_CORES} cores, full cache", training.cpu_s, "s of CPU", at_most=60)
    small = cost("evaluate")
    yield _evaluation(_CORES, small, extraction_s, _MOST_CPU_S)
    if not quick:
        large, cores = cost("evaluate", _repeat_sheet(folder)), _COPIES * _CORES
        yield _evaluation(cores, large, _COPIES * extraction_s, _COPIES * _MOST_CPU_S)
        yield Measurement("The same, peak memory", large.peak_bytes / 1e9, "GB", at_most=_MOST_GB)
        yield Measurement("The same, longest wait for a line of progress", large.longest_silence_s, "s")


def _evaluation(cores: int, cost: CommandCost, extraction_s: float, most_s: float) -> Measurement:
    return Measurement(
        f"`evaluate rf`, {cores:,} cores, full cache",
        cost.cpu_s,
        "s of CPU",
        at_most=most_s,
        detail=f"{_describe(cost)}. An empty cache adds about {extraction_s:.0f} s, at the rate above",
    )


def _describe(cost: CommandCost) -> str:
    return f"{cost.cpu_s:.1f} s of CPU in {cost.peak_bytes / 1e6:.0f} MB"


def _cache_entries(folder: Path, sheet: str) -> list[Path]:
    """Return each row's entry in the cache. The simulator gives each row a file of its own."""
    study = Study(folder / sheet, load_site(folder / "site.toml"), folder / CACHE)
    return [cache_entry(study.cache, read_windows, job) for job, _ in core_jobs(study, read_rows(study))]


def _sheet_rows(folder: Path) -> list[dict[str, str]]:
    with (folder / "sheet.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _write_sheet(folder: Path, name: str, rows: list[dict[str, str]]) -> None:
    write_table(folder / name, list(rows[0]), rows)


def _repeat_sheet(folder: Path) -> str:
    """Write the large sheet, its files and their entries in the cache. Returns the sheet's name."""
    rows = []
    for copy, row in product(range(_COPIES), _sheet_rows(folder)):
        rows.append(row | {"patient": f"{copy}-{row['patient']}", "file": f"{copy}-{row['file']}"})
        (folder / rows[-1]["file"]).hardlink_to(folder / row["file"])
    _write_sheet(folder, "large.csv", rows)
    originals = _cache_entries(folder, "sheet.csv")
    for original, entry in zip(originals * _COPIES, _cache_entries(folder, "large.csv"), strict=True):
        shutil.copyfile(original, entry)
    return "large.csv"
