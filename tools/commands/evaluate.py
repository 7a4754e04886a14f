"""`sonograde evaluate` scores a model on a pathology sheet, or cross-validates the training."""

from pathlib import Path
from typing import Any

import click

from sonograde.adapters.site import PHANTOM
from sonograde.models.errors import InputError
from sonograde.models.folder import PHANTOM_MODELS, Kind, ModelFolder, read_folder
from sonograde.tools.commands.options import dce_options, open_study, rf_options, study_options
from sonograde.tools.training.outputs import Evaluation, write_evaluation
from sonograde.tools.training.study import Study
from sonograde.tools.training.trainer import evaluate


def _one_model(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> Path | None:
    if len(names) > 1:
        raise InputError(
            "--model was given more than once. Run `evaluate` for each model, with its own --out."
        )
    if not names:
        return None
    return PHANTOM_MODELS / str(context.command.name) if names[0] == PHANTOM else Path(names[0])


_model_option = click.option(
    "--model",
    multiple=True,
    callback=_one_model,
    metavar="DIR",
    help=f"Score this model, and train none. {PHANTOM} is the built-in one.",
)


@click.group(context_settings={"show_default": True})
def command() -> None:
    """Score a model or, without one, cross-validate by patient.

    Writes scores.csv, metrics.json and report.html.
    """


@command.command()
@study_options
@_model_option
@rf_options
@click.option("--swaps", type=click.IntRange(0), default=32, help="Retrainings with one core swapped.")
def rf(
    out: Path,
    model: Path | None,
    paper: bool,
    network: Path | None,
    include_flagged: bool,
    swaps: int,
    **study_settings: Any,
) -> None:
    """On a sheet of biopsy cores."""
    if model and (paper or network):
        option = "--paper" if paper else "--network"
        raise InputError(f"{option} says how to train, and --model is already trained. Give only one.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with open_study("rf", **study_settings) as study:
        from sonograde.tools.training.rf.trainer import RfTrainer, read_network

        folder = _read_model(model, "rf", study)
        own = read_network(network) if network else None
        evaluation = evaluate(RfTrainer(study, paper, include_flagged, swaps, own), folder)
    _finish(out, evaluation)


@command.command()
@study_options
@_model_option
@dce_options
def dce(out: Path, model: Path | None, choices: dict[str, Any], **study_settings: Any) -> None:
    """On a sheet of contrast planes with their masks."""
    if model and choices:
        option = next(iter(choices)).replace("_", "-")
        raise InputError(f"--{option} says how to train, and --model is already trained. Give only one.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with open_study("dce", **study_settings) as study:
        from sonograde.tools.training.dce.trainer import DceTrainer

        evaluation = evaluate(DceTrainer(study, **choices), _read_model(model, "dce", study))
    _finish(out, evaluation)


def _read_model(path: Path | None, kind: Kind, study: Study) -> ModelFolder | None:
    if path is None:
        return None
    folder = read_folder(path, kind)
    if folder.manifest.scanner != study.site.scanner:
        raise InputError(
            f"{path} was trained on the scanner {folder.manifest.scanner!r}, and the site file names "
            f"{study.site.scanner!r}. A model serves only its own scanner."
        )
    return folder


def _finish(out: Path, evaluation: Evaluation) -> None:
    write_evaluation(out, evaluation)
    click.echo("\n".join([*evaluation.summary, f"The report is {out / 'report.html'}."]))
