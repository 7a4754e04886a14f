"""`sonograde bench` runs the suites in tools/benchmarks and prints their measurements."""

import dataclasses
import importlib
import json
import os
import platform

import click

from sonograde.tools.benchmarks.measure import Measurement

# Each is a module of tools/benchmarks with `run(quick) -> Iterator[Measurement]`.
_USUAL = ("rf", "dce", "live")
_SUITES = (
    *_USUAL,
    "both_streams",
    "scaling",
    "commands",
    "files",
    "recordings",
    "review",
    "anatomy",
    "rf_training",
    "dce_training",
    "workbench",
)


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice([*_SUITES, "all"]), metavar="[SUITE]...")
@click.option("--quick", is_flag=True, help="Shorter runs, whose figures are rougher.")
@click.option("--json", "as_json", is_flag=True, help="Print one figure a line.")
def command(suites: tuple[str, ...], quick: bool, as_json: bool) -> None:
    """Time the product beside its baselines. Keep the machine quiet meanwhile.

    Without a SUITE it runs rf, dce and live, in a few minutes. The others are both_streams, scaling,
    commands, files, recordings, review, anatomy, rf_training, dce_training and workbench; `all` runs each.
    """
    click.echo(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}", err=True)
    for suite in _SUITES if "all" in suites else suites or _USUAL:
        click.echo(f"\n{suite}", err=True)
        for figure in importlib.import_module(f"sonograde.tools.benchmarks.{suite}").run(quick):
            click.echo(_as_json(suite, figure) if as_json else _as_text(figure))


def _as_json(suite: str, figure: Measurement) -> str:
    fields = {"type": "figure", "suite": suite, **dataclasses.asdict(figure), "met": figure.met}
    return json.dumps({key: value for key, value in fields.items() if value is not None and value == value})


def _as_text(figure: Measurement) -> str:
    line = f"  {figure.work}: {figure.value:.{3 if abs(figure.value) < 1000 else 7}g} {figure.unit}".rstrip()
    if figure.met is not None:
        target = f"at most {figure.at_most:g}" if figure.at_least is None else f"at least {figure.at_least:g}"
        line += f"  [target {target}: {'met' if figure.met else 'MISSED'}]"
    return f"{line}\n      {figure.detail}" if figure.detail else line
