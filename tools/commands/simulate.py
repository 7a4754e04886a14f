"""`sonograde simulate` writes labelled cohorts of simulated patients, or plays one to a service."""

from pathlib import Path
from typing import get_args

import click

from sonograde.adapters.sheets.pathology import read_cores
from sonograde.adapters.site import load_site
from sonograde.models.errors import InputError
from sonograde.streamer.limits import MAX_FRAME_RATE_HZ
from sonograde.streamer.settings import Samples
from sonograde.tools.commands.number import Number
from sonograde.tools.commands.options import PATH, jobs_option, out_option, seed_option
from sonograde.tools.simulator import dce_cohort, rf_cohort
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.training.workers import workers

_PATIENTS = click.IntRange(1, 10_000)
_RATE = Number(1, MAX_FRAME_RATE_HZ)


@click.group(context_settings={"show_default": True})
def command() -> None:
    """Write a labelled phantom cohort, with its sheet.csv and site.toml."""


@command.command()
@out_option
@click.option(
    "--patients", type=_PATIENTS, default=rf_cohort.DEFAULT_PATIENTS, help="The number of patients."
)
@seed_option
@click.option("--frame-rate", type=_RATE, default=20, help="Frames a second.")
@click.option(
    "--lines",
    type=click.IntRange(2, 1024),
    default=rf_cohort.DEFAULT_LINES,
    help="Lines in a frame. 96 fill the fan.",
)
@click.option(
    "--samples", type=click.IntRange(64, 8192), default=rf_cohort.DEFAULT_SAMPLES, help="Samples in a line."
)
@click.option("--layout", type=click.Choice(get_args(Samples)), default="real", help="What a frame holds.")
@click.option("--clamped", is_flag=True, help="Keep the probe still, where a hand would hold it.")
@click.option(
    "--least-cancer-mm",
    type=Number(0.5, 19),
    default=rf_cohort.LEAST_CANCER_MM,
    help="Smaller cancers are made this long.",
)
@click.option("--difficulty", type=Number(0, 4), default=1, help="How far the classes overlap.")
@jobs_option
def rf(
    out: Path,
    patients: int,
    seed: int,
    frame_rate: float,
    lines: int,
    samples: int,
    layout: Samples,
    clamped: bool,
    least_cancer_mm: float,
    difficulty: float,
    jobs: int | None,
) -> None:
    """Three biopsy cores a patient, each a held probe's RF."""
    _check_folder(out)
    with workers(jobs=jobs):
        rf_cohort.write_cohort(
            out,
            patients,
            seed,
            rate_hz=frame_rate,
            lines=lines,
            samples=samples,
            layout=layout,
            difficulty=difficulty,
            clamped=clamped,
            least_cancer_mm=least_cancer_mm,
        )
    _say_done(out, patients)


@command.command()
@out_option
@click.option(
    "--patients", type=_PATIENTS, default=dce_cohort.DEFAULT_PATIENTS, help="The number of patients."
)
@seed_option
@click.option("--planes", type=click.IntRange(1, 4), default=1, help="Planes for each patient.")
@click.option("--frame-rate", type=Number(1, 60), default=DceScanner.rate_hz, help="Frames a second.")
@click.option(
    "--columns", type=click.IntRange(96, 1024), default=DceScanner.columns, help="A frame's width in pixels."
)
@click.option(
    "--rows", type=click.IntRange(64, 768), default=DceScanner.rows, help="A frame's height in pixels."
)
@click.option("--dual-panel", is_flag=True, help="Add a B-mode panel, which gives the parameter `grey`.")
@click.option("--difficulty", type=Number(1, 4), default=1, help="How far the classes overlap.")
@jobs_option
def dce(
    out: Path,
    patients: int,
    seed: int,
    planes: int,
    frame_rate: float,
    columns: int,
    rows: int,
    dual_panel: bool,
    difficulty: float,
    jobs: int | None,
) -> None:
    """Two minutes of a contrast bolus a plane, each with its mask."""
    _check_folder(out)
    with workers(jobs=jobs):
        scanner = DceScanner(columns, rows, frame_rate, dual_panel=dual_panel)
        dce_cohort.write_cohort(out, patients, seed, scanner, planes, difficulty)
    _say_done(out, patients)


@command.command()
@click.argument("cohort", type=PATH)
@click.option("--to", "url", required=True, metavar="URL", help="igtl://HOST:PORT or zmq://HOST:PORT.")
@click.option("--speed", type=Number(0.001), default=1, help="Play this many times as fast.")
def clinic(cohort: Path, url: str, speed: float) -> None:
    """Play the folder of an RF cohort to a running service, with its cases, targets and core marks."""
    from sonograde.adapters.links.client import open_sender
    from sonograde.adapters.links.replay import paced
    from sonograde.tools.simulator.clinic import clinic_events

    cores, site = read_cores(cohort / "sheet.csv"), load_site(cohort / "site.toml")
    with open_sender(url) as sender:
        for event in paced(clinic_events(cores, site), speed):
            sender.send(event)
    click.echo(f"Played {len(cores)} cores.")


def _check_folder(out: Path) -> None:
    """Raise InputError if the cohort would overwrite anything but an earlier simulated cohort."""
    site = out / "site.toml"
    if site.is_file():
        at_risk = not load_site(site).simulated
    else:
        at_risk = (out / "sheet.csv").exists() or any(out.glob("P[0-9]*-[0-9]*"))
    if at_risk:
        raise InputError(f"{out} holds files that the cohort would replace. Name a new --out.")


def _say_done(out: Path, patients: int) -> None:
    click.echo(f"Simulated {patients} patients. Sheet: {out / 'sheet.csv'}  Site file: {out / 'site.toml'}")
