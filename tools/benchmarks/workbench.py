"""Measures how `measure` grows with its sheet, and what the Python API adds to `analyze`."""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from sonograde.adapters.sheets.table import write_table
from sonograde.tools.api.analysis import analyze
from sonograde.tools.benchmarks.measure import Measurement
from sonograde.tools.benchmarks.processes import CommandCost, command_cost
from sonograde.tools.commands import analyze as analyze_command
from sonograde.tools.simulator import dce_cohort, rf_cohort
from sonograde.tools.simulator.dce_scanner import DceScanner


def run(quick: bool) -> Iterator[Measurement]:
    program = "import time; start = time.perf_counter(); import sonograde; print(time.perf_counter() - start)"
    import_s = float(subprocess.check_output([sys.executable, "-P", "-c", program]))
    yield Measurement("`import sonograde`", import_s, "s", at_most=0.3)
    with tempfile.TemporaryDirectory(prefix="sonograde-bench-") as name:
        folder = Path(name)
        rf_cohort.write_cohort(folder / "rf", patients=1, seed=0)
        dce_cohort.write_cohort(folder / "dce", 1, 0, DceScanner(columns=160, rows=120, rate_hz=2))
        for kind, rows in (("rf", 20 if quick else 40), ("dce", 3 if quick else 10)):
            yield _api_cost(folder / kind, kind, repeats=5 if quick else 15)
            yield from _growth(folder / kind, kind, rows)


def _api_cost(folder: Path, kind: str, repeats: int) -> Measurement:
    """Run both in this process and by turns, so that start-up and the machine's load hide no difference."""
    scan, site = folder / "P001-1.npz", folder / "site.toml"

    def command() -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
            analyze_command.command.main([str(scan), "--site", str(site), "--target", "T=0,20"])

    function = partial(analyze, scan, site, targets={"T": (0, 20)})
    pairs = [(_cpu_s(command), _cpu_s(function)) for _ in range(repeats + 1)]
    command_s, function_s = map(min, zip(*pairs, strict=True))
    return Measurement(
        f"The API adds to `analyze`, {kind}",
        100 * (function_s / command_s - 1),
        "%",
        at_most=5,
        detail=f"{1e3 * function_s:.0f} ms of CPU against {1e3 * command_s:.0f} ms, without start-up",
    )


def _growth(folder: Path, kind: str, rows: int) -> Iterator[Measurement]:
    """The command's start-up is measured on a sheet of one row, and is taken off both times."""
    one, some, many = (_measure(folder, kind, count + 1) for count in (0, rows, 10 * rows))
    yield Measurement(
        f"`measure {kind}` on ten times the sheet",
        (many.cpu_s - one.cpu_s) / (some.cpu_s - one.cpu_s),
        "times as long",
        at_most=12,
        detail=f"{one.cpu_s:.1f}, {some.cpu_s:.1f} and {many.cpu_s:.1f} s of CPU "
        f"for 1, {rows + 1} and {10 * rows + 1} files",
    )
    yield Measurement(
        f"`measure {kind}` on ten times the sheet, peak memory",
        many.peak_bytes / some.peak_bytes,
        "times as much",
        at_most=1.1,
        detail=f"{some.peak_bytes / 1e6:.0f} and {many.peak_bytes / 1e6:.0f} MB",
    )


def _measure(folder: Path, kind: str, count: int) -> CommandCost:
    """Run `measure` in one process on `count` files."""
    files = [folder / f"{number}.npz" for number in range(count)]
    for file in files:
        if not file.exists():  # each row has a file of its own, or one pass would serve them all
            file.hardlink_to(folder / "P001-1.npz")
    place = {"x_mm": 0, "y_mm": 20} if kind == "rf" else {}
    rows = [{"patient": file.stem, "file": file.name, **place} for file in files]
    write_table(folder / "many.csv", list(rows[0]), rows)
    arguments = ("measure", kind, "many.csv", "--site", "site.toml", "--model", "phantom:", "--out", "tables")
    return command_cost(*arguments, "--jobs", 1, folder=folder)


def _cpu_s(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start
