import subprocess
import sys
import tomllib
from pathlib import Path

from sonograde.tools.cli import COMMANDS, cli

ROOT = Path(__file__).parents[2]


def test_every_package_is_listed_for_the_wheel():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = (
        path for folder in setup["package-dir"].values() for path in (ROOT / folder).rglob("__init__.py")
    )
    assert {".".join(("sonograde", *path.parent.relative_to(ROOT).parts)) for path in found} == {
        *setup["packages"]
    }


def test_every_listed_command_exists_and_has_help():
    assert all(cli.get_command(None, name).help for name in COMMANDS)


def test_the_service_is_imported_without_scikit_learn_or_matplotlib():
    program = (
        "import sys, sonograde.tools.commands.serve, sonograde.tools.service, "
        "sonograde.adapters.console.server, sonograde.models.rf.model, sonograde.models.dce.model; "
        "print(*{'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", program], text=True).split() == []
