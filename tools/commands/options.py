"""The options that `simulate`, `measure`, `train` and `evaluate` share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from sonograde.adapters.sheets.cells import Root, parse_root
from sonograde.adapters.site import Site, load_site
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.models.errors import InputError
from sonograde.models.folder import Kind
from sonograde.tools.commands.number import Number
from sonograde.tools.training.study import Study
from sonograde.tools.training.workers import workers

Command = TypeVar("Command", bound=Callable[..., Any])

CACHE = ".sonograde-cache"

PATH = click.Path(path_type=Path)
out_option = click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="The folder to write.",
)
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**31 - 1), default=0, help="The same seed gives the same output."
)
jobs_option = click.option("--jobs", type=click.IntRange(1), help="CPU cores to use.  [default: every core]")


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _choose(context: click.Context, option: click.Parameter, value: object) -> None:
    """Collect a contrast option that the user gave into the command's `choices` argument."""
    choices = context.params.setdefault("choices", {})
    if value is not None:
        choices[option.name] = value
    if "parameters" in choices and "search" in choices:
        raise InputError("--search chooses the parameters. Give either it or --parameters.")


def _parameters(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(text.casefold().replace(",", " ").split()))
    if not names or not set(names) <= set(PARAMETERS):
        raise InputError(f"--parameters {text!r} must list some of {', '.join(PARAMETERS)}.")
    return names


sheet_options = _together(
    click.argument("sheet", type=PATH),
    click.option("--site", required=True, type=PATH, metavar="FILE", help="The site file."),
    out_option,
    click.option(
        "--root",
        "roots",
        multiple=True,
        type=parse_root,
        metavar="OLD=NEW",
        help="The folder that the sheet calls OLD is now at NEW.",
    ),
)
worker_options = _together(
    jobs_option, click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
)
study_options = _together(
    sheet_options,
    seed_option,
    click.option(
        "--cache", type=PATH, metavar="DIR", help=f"Where to keep features.  [default: {CACHE} beside SHEET]"
    ),
    worker_options,
)
rf_options = _together(
    click.option("--paper", is_flag=True, help="Use the paper's exact recipe."),
    click.option(
        "--network",
        type=PATH,
        metavar="FILE",
        help="Use this trained ONNX network, on `spectra` or `series`, in place of the deep belief network.",
    ),
    click.option("--include-flagged", is_flag=True, help="Train on windows after contrast or a core too."),
)
_recipe_option = partial(click.option, callback=_choose, expose_value=False)
dce_options = _together(
    _recipe_option(
        "--parameters",
        type=_parameters,
        metavar="A,B",
        help="The parameters to classify on.  [default: r,mu,kappa,pt]",
    ),
    _recipe_option(
        "--search",
        type=click.Choice(["accuracy", "npv"]),
        help="Use the best set of one to four parameters, by this measure.",
    ),
    _recipe_option(
        "--components", type=click.IntRange(1, 8), help="Gaussians in each class's mixture.  [default: 1]"
    ),
    _recipe_option(
        "--min-confidence",
        type=Number(0, 1, max_open=True),
        help="The map leaves out pixels under this.  [default: 0.5]",
    ),
)
"""The contrast training options. Those that the user gives reach the command as the dictionary `choices`."""


def load_site_with(kind: Kind, path: Path) -> Site:
    """Read a site file that must have this method's section."""
    site = load_site(path)
    if kind not in site.streams:
        raise InputError(f"{path} has no [{kind}] section. Add one that describes the scanner's frames.")
    return site


@contextmanager
def open_study(
    kind: Kind,
    sheet: Path,
    site: Path,
    roots: tuple[Root, ...],
    seed: int,
    cache: Path | None,
    jobs: int | None,
    scheduler: str | None,
) -> Iterator[Study]:
    """Load the site and yield the study, inside a context in which tasks run in parallel."""
    study = Study(sheet, load_site_with(kind, site), cache or sheet.parent / CACHE, seed, roots)
    with workers(scheduler, jobs):
        yield study
