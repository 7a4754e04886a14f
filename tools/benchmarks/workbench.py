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

import psutil

from sonograde.adapters.sheets.table import write_table
from sonograde.tools.api.analysis import analyze
from sonograde.tools.benchmarks.measure import Measurement
from sonograde.tools.commands import analyze as analyze_command
from sonograde.tools.harness.local_service import SONOGRADE
from sonograde.tools.simulator import dce_cohort, rf_cohort
from sonograde.tools.simulator.dce_scanner import DceScanner

_POLL_S = 0.02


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
        (many[0] - one[0]) / (some[0] - one[0]),
        "times as long",
        at_most=12,
        detail=f"{one[0]:.1f}, {some[0]:.1f} and {many[0]:.1f} s of CPU "
        f"for 1, {rows + 1} and {10 * rows + 1} files",
    )
    yield Measurement(
        f"`measure {kind}` on ten times the sheet, peak memory",
        many[1] / some[1],
        "times as much",
        at_most=1.1,
        detail=f"{some[1] / 1e6:.0f} and {many[1] / 1e6:.0f} MB",
    )


def _measure(folder: Path, kind: str, count: int) -> tuple[float, int]:
    """Run `measure` in one process on `count` files. Returns its CPU seconds and its peak bytes."""
    files = [folder / f"{number}.npz" for number in range(count)]
    for file in files:
        if not file.exists():  # each row has a file of its own, or one pass would serve them all
            file.hardlink_to(folder / "P001-1.npz")
    place = {"x_mm": 0, "y_mm": 20} if kind == "rf" else {}
    rows = [{"patient": file.stem, "file": file.name, **place} for file in files]
    write_table(folder / "many.csv", list(rows[0]), rows)
    arguments = ("measure", kind, "many.csv", "--site", "site.toml", "--model", "phantom:", "--out", "tables")
    process = psutil.Popen(
        [*SONOGRADE, *arguments, "--jobs", "1"],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    cpu_s, peak = 0.0, 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            cpu_s, peak = sum(process.cpu_times()[:2]), max(peak, process.memory_info().rss)
        time.sleep(_POLL_S)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return cpu_s, peak


def _cpu_s(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start
