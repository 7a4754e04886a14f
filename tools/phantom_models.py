"""Rebuilds the built-in models from the simulator: `python -m sonograde.tools.phantom_models [rf|dce]`."""

import subprocess
import tempfile
from pathlib import Path
from typing import get_args

import click

from sonograde.models.folder import PHANTOM_MODELS, Kind, read_folder, write_folder
from sonograde.tools.harness.local_service import SONOGRADE
from sonograde.tools.simulator import dce_cohort, rf_cohort

_SEED = 0
_PATIENTS = {"rf": rf_cohort.BUILT_IN_PATIENTS, "dce": dce_cohort.BUILT_IN_PATIENTS}


@click.command()
@click.argument("kinds", nargs=-1, type=click.Choice(get_args(Kind)))
def main(kinds: tuple[Kind, ...]) -> None:
    """Rebuild the built-in models, both unless one is named, by `simulate` and `train`."""
    for kind in kinds or get_args(Kind):
        with tempfile.TemporaryDirectory() as scratch:
            cohort, out = Path(scratch, "cohort"), Path(scratch, "model")
            _run("simulate", kind, "--out", cohort, "--patients", _PATIENTS[kind])
            _run("train", kind, cohort / "sheet.csv", "--site", cohort / "site.toml", "--out", out)
            model = read_folder(out)
        write_folder(PHANTOM_MODELS / kind, model.manifest, model.files)
        click.echo(f"The built-in model is now {model.identity}.")


def _run(*arguments: object) -> None:
    if status := subprocess.run([*SONOGRADE, *map(str, arguments), "--seed", str(_SEED)]).returncode:
        raise SystemExit(status)


if __name__ == "__main__":
    main()
