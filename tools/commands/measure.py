"""`sonograde measure` runs a sheet's files through the engine, and writes tables. It needs no pathology."""

from collections import Counter
from pathlib import Path

import click

from sonograde.adapters.sheets.cells import Root
from sonograde.adapters.site import PHANTOM
from sonograde.models.errors import InputError
from sonograde.models.folder import PHANTOM_MODELS, Kind, read_folder
from sonograde.tools.commands.options import CACHE, load_site_with, sheet_options, worker_options
from sonograde.tools.measure.tables import ROWS, check_folder, write_measurements
from sonograde.tools.training.study import Study
from sonograde.tools.training.workers import workers

_MEASURED = ("ok", "no_model", "unfamiliar")
"""The statuses of a row that has its measurements, whether or not it has a score."""


@click.command()
@click.argument("kind", type=click.Choice(["rf", "dce"]))
@sheet_options
@click.option(
    "--model",
    metavar="DIR",
    help=f"Score with this model, and not the site's. {PHANTOM} is the built-in one.",
)
@worker_options
def command(
    kind: Kind,
    sheet: Path,
    site: Path,
    out: Path,
    roots: tuple[Root, ...],
    model: str | None,
    jobs: int | None,
    scheduler: str | None,
) -> None:
    """Measure every row of a sheet, which needs no pathology.

    Writes rows.csv, with a row for each of the sheet's, and rois.csv or pixels.csv.
    """
    from sonograde.tools.measure import dce, rf

    settings = load_site_with(kind, site)
    model_path = PHANTOM_MODELS / kind if model == PHANTOM else model or settings.streams[kind].model
    folder = read_folder(Path(model_path), kind) if model_path else None
    settings = settings.model_copy(update={"scanner": settings.scanner or "unnamed"})
    measurer, read_tasks = (rf.MEASURER, rf.tasks) if kind == "rf" else (dce.MEASURER, dce.tasks)
    check_folder(out, measurer)
    tasks = read_tasks(Study(sheet, settings, sheet.parent / CACHE, roots=roots))
    with workers(scheduler, jobs):
        summaries = write_measurements(out, measurer, tasks, folder)
    statuses = Counter(summary["status"] for summary in summaries.values())
    if not any(statuses[status] for status in _MEASURED):
        line = min(summaries)
        raise InputError(f"No row of {sheet} could be measured. Row {line}: {summaries[line]['reason']}")
    click.echo(
        f"Wrote {out / ROWS} and {out / measurer.detail_file}. Of {statuses.total()} rows: "
        + ", ".join(f"{count} {status}" for status, count in statuses.most_common())
        + "."
    )
    if folder and folder.manifest.simulated:
        click.echo("The model is simulated: its scores are no clinical evidence.")
