"""Commands run in the test's own process, which spares each a start-up."""

import csv
import json
from pathlib import Path

from click.testing import CliRunner

from sonograde.tools.cli import cli


def run(*arguments, status=0):
    done = CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == status, done.output[-3000:]
    return done


def run_json(*arguments, **options):
    """Every line of standard output must be JSON."""
    return [json.loads(line) for line in run(*arguments, "--json", **options).stdout.splitlines()]


def last(results, kind, **fields):
    return [each for each in results if each["type"] == kind and fields.items() <= each.items()][-1]


def rows_of(path):
    """The rows of a CSV file, as the standard library reads them."""
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def site_file(folder, text):
    (folder / "site.toml").write_text(text, encoding="utf-8")
    return folder / "site.toml"
