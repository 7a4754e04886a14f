"""Measures how long the commands take from start to end, as a user waits for them."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

from sonograde.tools.benchmarks import rig
from sonograde.tools.benchmarks.measure import Measurement
from sonograde.tools.harness.local_service import run_command
from sonograde.tools.simulator.procedure import Procedure


def run(quick: bool) -> Iterator[Measurement]:
    yield Measurement(
        "`--help`", min(_seconds(partial(run_command, "--help")) for _ in range(3)), "s", at_most=0.3
    )
    ready_s = min(_seconds_until_ready() for _ in range(2))
    yield Measurement("`serve` ready, with both models, both links and the console", ready_s, "s", at_most=3)
    with tempfile.TemporaryDirectory(prefix="sonograde-bench-") as name:
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=name):
            yield Measurement("The same, with no compiled kernels", _seconds_until_ready(), "s", at_most=15)
        folder = Path(name)
        run_command("demo", "--headless", "--speed", 10, "--record", folder)
        (recording,) = folder.glob("*.mcap")
        for words in (
            ("inspect",),
            ("analyze",),
            ("analyze", "--check"),
            ("report", "--out", folder / "report.html"),
        ):
            work = f"`{' '.join(map(str, words[:2]))}` of the demo's recording"
            yield Measurement(work, _seconds(partial(run_command, *words, recording)), "s")
        for kind in ("rf", "dce"):
            for patients in (10,) if quick else (10, 40):
                yield from _cohort(folder / f"{kind}-{patients}", kind, patients)


def _cohort(folder: Path, kind: str, patients: int) -> Iterator[Measurement]:
    study = (kind, folder / "sheet.csv", "--site", folder / "site.toml", "--out")
    for words in (
        ("simulate", kind, "--patients", patients, "--out", folder),
        ("train", *study, folder / "model"),
        ("evaluate", *study, folder / "evaluation"),
    ):
        yield Measurement(
            f"`{words[0]} {kind}`, {patients} patients", _seconds(partial(run_command, *words)), "s"
        )


def _seconds(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _seconds_until_ready() -> float:
    site, start = Procedure().site(Path("recordings")), time.perf_counter()
    with rig.serving(site, console=True):
        return time.perf_counter() - start
