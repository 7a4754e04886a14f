"""`sonograde train` trains a model from a pathology sheet and writes its folder."""

from pathlib import Path
from typing import Any

import click

from sonograde.tools.commands.options import dce_options, open_study, rf_options, study_options
from sonograde.tools.training.outputs import TrainedModel, check_destination, install
from sonograde.tools.training.trainer import train


@click.group(context_settings={"show_default": True})
def command() -> None:
    """Train a model from a pathology sheet. An earlier model in --out is kept beside it."""


@command.command()
@study_options
@rf_options
def rf(out: Path, paper: bool, network: Path | None, include_flagged: bool, **study_settings: Any) -> None:
    """From a sheet of biopsy cores."""
    check_destination(out, "rf")
    with open_study("rf", **study_settings) as study:
        from sonograde.tools.training.rf.trainer import RfTrainer, read_network

        own = read_network(network) if network else None
        _finish(out, train(RfTrainer(study, paper, include_flagged, network=own)))


@command.command()
@study_options
@dce_options
def dce(out: Path, choices: dict[str, Any], **study_settings: Any) -> None:
    """From a sheet of biopsy cores, or of contrast planes with their masks."""
    check_destination(out, "dce")
    with open_study("dce", **study_settings) as study:
        from sonograde.tools.training.dce.trainer import DceTrainer

        _finish(out, train(DceTrainer(study, **choices)))


@command.command()
@study_options
def risk(out: Path, **study_settings: Any) -> None:
    """From a sheet of biopsy cores, for the site file's RF and contrast models and the MRI level."""
    check_destination(out, "risk")
    with open_study("rf", **study_settings) as study:
        from sonograde.tools.training.risk.trainer import RiskTrainer

        _finish(out, train(RiskTrainer(study)))


def _finish(out: Path, trained: TrainedModel) -> None:
    identity = install(out, trained)
    click.echo("\n".join([*trained.summary, f"Wrote the model {identity} to {out}."]))
