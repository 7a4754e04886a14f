"""`sonograde evaluate` scores a model on a pathology sheet, or cross-validates the training."""

from pathlib import Path
from typing import Any

import click

from sonograde.adapters.site import PHANTOM
from sonograde.models.errors import InputError
from sonograde.models.folder import PHANTOM_MODELS, ModelFolder
from sonograde.tools.commands.options import dce_options, open_study, rf_options, study_options
from sonograde.tools.training.outputs import write_evaluation
from sonograde.tools.training.trainer import Trainer, evaluate


def _model_paths(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> list[Path]:
    return [PHANTOM_MODELS / str(context.command.name) if name == PHANTOM else Path(name) for name in names]


_model_option = click.option(
    "--model",
    "models",
    multiple=True,
    callback=_model_paths,
    metavar="DIR",
    help=f"Score this model, and train none. Repeat it to compare models. {PHANTOM} is the built-in one.",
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
    models: list[Path],
    paper: bool,
    network: Path | None,
    include_flagged: bool,
    swaps: int,
    **study_settings: Any,
) -> None:
    """On a sheet of biopsy cores."""
    if models and (paper or network):
        option = "--paper" if paper else "--network"
        raise InputError(f"{option} says how to train, and --model is already trained. Give only one.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with open_study("rf", **study_settings) as study:
        from sonograde.tools.training.rf.trainer import RfTrainer, read_network

        own = read_network(network) if network else None
        _evaluate(RfTrainer(study, paper, include_flagged, swaps, own), "rf", models, out)


@command.command()
@study_options
@_model_option
@dce_options
def dce(out: Path, models: list[Path], choices: dict[str, Any], **study_settings: Any) -> None:
    """On a sheet of biopsy cores, or of contrast planes with their masks."""
    if models and choices:
        option = next(iter(choices)).replace("_", "-")
        raise InputError(f"--{option} says how to train, and --model is already trained. Give only one.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with open_study("dce", **study_settings) as study:
        from sonograde.tools.training.dce.trainer import DceTrainer

        _evaluate(DceTrainer(study, **choices), "dce", models, out)


@command.command()
@study_options
@_model_option
def risk(out: Path, models: list[Path], **study_settings: Any) -> None:
    """On a sheet of biopsy cores, from RF, contrast and MRI, alone and together."""
    if PHANTOM_MODELS / "risk" in models:
        raise InputError("There is no built-in risk model. `sonograde train risk` writes one.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with open_study("rf", **study_settings) as study:
        from sonograde.tools.training.risk.trainer import RiskTrainer

        _evaluate(RiskTrainer(study), "risk", models, out)


def _evaluate(trainer: Trainer[Any, Any, Any], kind: str, paths: list[Path], out: Path) -> None:
    """Write one evaluation to `out` or, of several models, their comparison with a folder for each."""
    folders: dict[str, ModelFolder] = {}
    for path in paths:
        folder = trainer.study.read_model(path, kind)
        if folder.identity in folders:
            raise InputError(f"--model names {folder.identity} more than once. Give each model only once.")
        trainer.load(folder)  # so that an unusable one is refused before any is scored
        folders[folder.identity] = folder
    if len(folders) > 1:
        from sonograde.tools.training.comparison import compare

        separate = {identity: evaluate(trainer, folder) for identity, folder in folders.items()}
        evaluation = compare(trainer.study, separate)
    else:
        separate, evaluation = {}, evaluate(trainer, *folders.values())
    write_evaluation(out, evaluation)
    for identity, own in separate.items():
        write_evaluation(out / identity, own)
    click.echo("\n".join([*evaluation.summary, f"The report is {out / 'report.html'}."]))
