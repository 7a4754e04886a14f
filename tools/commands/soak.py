"""`sonograde soak` runs the service through a simulated clinic day with faults, and checks it afterwards."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from sonograde.adapters.site import site_text
from sonograde.models.rf.grading import BENIGN, CANCER
from sonograde.tools.commands.number import Number
from sonograde.tools.harness.soak.ageing import latency_beside_fresh_service
from sonograde.tools.harness.soak.day import CASE_S, PROCEDURE, CaseReport, ClinicDay, GradeCounter
from sonograde.tools.harness.soak.night import NIGHT_S
from sonograde.tools.harness.soak.skipping_clock import SkippingService
from sonograde.tools.harness.viewer import Viewer

_COLUMNS = "case  frames  grades  median ms  p99 ms  busy MB  after MB  threads  handles  recording"
_OUR_FAULTS = {"late", "overload", "internal_error"}
_KILLS = 3
_MOST_NOISE_S = 60
_LEAST_RIGHT = 0.8
"""The share of grades that must be right. The built-in model misgrades some simulated patients."""


@click.command()
@click.option(
    "--minutes",
    type=Number(0),
    default=8,
    show_default=True,
    help="How long to play cases, before the night and a last case.",
)
@click.option("--speed", type=Number(1, 100), default=6, show_default=True, help="Times real time.")
@click.option(
    "--hold",
    type=Number(6, 100),
    default=PROCEDURE.hold_s,
    show_default=True,
    help="Seconds of scanning before each of a case's twelve cores.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="Chooses the faults.")
def command(minutes: float, speed: float, hold: float, seed: int) -> None:
    """Play simulated cases with random faults to the real service, and check that it does not degrade.

    The service is killed during the first case, and left running all night before the last. Each case's
    recording is checked and then deleted. Exits with 1 if any verdict fails.
    """
    with tempfile.TemporaryDirectory(prefix="sonograde-soak-") as folder:
        recordings, grade_counter = Path(folder) / "recordings", GradeCounter()
        with (
            SkippingService(Path(folder), site_text(PROCEDURE.site(recordings)), console_port=0) as service,
            Viewer(service.results_url("zmq"), grade_counter) as viewer,
        ):
            day, began = ClinicDay(service, viewer, grade_counter, recordings, seed, hold), time.monotonic()
            click.echo(_COLUMNS)
            while not day.night:
                late = time.monotonic() - began >= 60 * minutes
                case = day.play_case(speed, kills=0 if day.cases else _KILLS, then_night=late)
                click.echo(_row(len(day.cases), case))
            case = day.play_case(speed)
            click.echo(_row(len(day.cases), case))
            procedure = replace(PROCEDURE, hold_s=hold)
            latencies_ms = latency_beside_fresh_service(service, viewer, procedure, Path(folder) / "fresh")
            crashed = [line for line in service.log if "Traceback" in line]
    hours, taken = len(day.cases) * CASE_S / 3600, (time.monotonic() - began) / 60
    click.echo(f"\n{len(day.cases)} cases, which fill {hours:g} hours of clinic, in {taken:.1f} minutes.")
    click.echo(f"Faults: {_listed(day.faults)}.")
    for line in _disagreements(day.cases):
        click.echo(line)
    verdicts = [
        *_frame_counts(viewer),
        *_continuity(day),
        _agreement(day.cases),
        _latency(*latencies_ms),
        *_growth(day.cases[1:]),  # the process that ended the first case had not seen all of it
        ("No exception was logged", not crashed),
    ]
    for words, good in verdicts:
        click.echo(f"{'ok  ' if good else 'FAIL'} {words}.")
    if not all(good for _, good in verdicts):
        raise SystemExit(1)


def _row(number: int, case: CaseReport) -> str:
    recording = "checks" if case.recording_checks else "FAILS"
    return (
        f"{number:4}{case.frames:8}{case.grades.total():8}{case.grade_median_ms:11.2f}{case.grade_p99_ms:8.2f}"
        f"{case.busy_mb:9.1f}{case.after_mb:10.1f}{case.threads:9}{case.handles:9}  {recording}"
    )


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items())) or "none"


def _frame_counts(viewer: Viewer) -> Iterator[tuple[str, bool]]:
    """Check that each device's frames were all received, and none dropped through the service's fault."""
    for device, sent in viewer.sent.items():
        account = viewer.account(device)
        words = (
            f"{device}: {sent} frames sent, {account['used']} used; dropped: {_listed(account['dropped'])}"
        )
        yield words, sent == account["received"] and not account["dropped"].keys() & _OUR_FAULTS


def _continuity(day: ClinicDay) -> Iterator[tuple[str, bool]]:
    """Check that cases survived the kills and clock steps, and that the night ended the last one."""
    cases, night, cores = day.cases, day.night, len(PROCEDURE.spots) * PROCEDURE.cores_a_target
    assert night
    yield (
        "Every case was graded, and its recording checks",
        all(c.grades and c.recording_checks for c in cases),
    )
    yield (
        f"Every case kept its {cores} cores and one recording, through kills and clock steps",
        all((c.cores, c.recordings) == (cores, 1) for c in cases),
    )
    yield f"The case went on after {sum(day.resumed)} of {len(day.resumed)} kills", all(day.resumed)
    yield (
        f"After {NIGHT_S / 3600:g} hours of noise, nothing of the last patient was shown",
        night.forgot_patient,
    )
    yield (
        f"Of {night.sent_s:.0f} s of noise and air, {night.recorded_s:.0f} s were recorded",
        night.recorded_s <= _MOST_NOISE_S,
    )


def _disagreements(cases: list[CaseReport]) -> Iterator[str]:
    """Say in which cases each truth was given another grade, and for what share of its grades."""
    for truth, grade in sorted({pair for case in cases for pair in case.grades if pair[0] != pair[1]}):
        shares = [
            f"{number} ({count / sum(n for pair, n in case.grades.items() if pair[0] == truth):.1%})"
            for number, case in enumerate(cases, 1)
            if (count := case.grades[truth, grade])
        ]
        total = sum(case.grades[truth, grade] for case in cases)
        yield f"{truth} was graded as {grade} {total} times, in case {', '.join(shares)}."


def _agreement(cases: list[CaseReport]) -> tuple[str, bool]:
    """Check the share of right grades. A bare `cancer` on a cancerous target is neither right nor wrong."""
    counts = sum((case.grades for case in cases), Counter[tuple[str, str]]())
    decided = sum(count for (truth, grade), count in counts.items() if grade != CANCER or truth == BENIGN)
    right = sum(count for (truth, grade), count in counts.items() if grade == truth) / max(decided, 1)
    return f"{right:.1%} of the grades agree with the simulated truth", right >= _LEAST_RIGHT


def _latency(aged_ms: float, fresh_ms: float) -> tuple[str, bool]:
    words = f"Median latency after the day was {aged_ms:.2f} ms, beside {fresh_ms:.2f} for a fresh service"
    return words, aged_ms <= 1.25 * fresh_ms


def _growth(cases: list[CaseReport]) -> Iterator[tuple[str, bool]]:
    """Check that memory, threads and handles did not grow from case to case."""
    first, last = cases[0], cases[-1]
    change = max(case.after_mb for case in cases) / first.after_mb - 1
    yield f"Memory after a case was at most {change:.1%} over its level after the second", change <= 0.05
    yield f"Threads went from {first.threads} to {last.threads}", last.threads <= first.threads
    yield f"Handles went from {first.handles} to {last.handles}", last.handles <= first.handles
