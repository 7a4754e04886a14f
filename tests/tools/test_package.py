import subprocess
import sys
import tomllib
from pathlib import Path

import sonograde
from sonograde.tools.cli import COMMANDS, cli

ROOT = Path(__file__).parents[2]


def test_every_package_is_listed_for_the_wheel():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = {ROOT / folder: name for name, folder in setup["package-dir"].items()}
    found = {path.parent for folder in folders for path in folder.rglob("__init__.py")}
    names = {folders.get(path) or ".".join(("sonograde", *path.relative_to(ROOT).parts)) for path in found}
    assert names == {*setup["packages"]}


def test_importing_the_package_loads_nothing_else_and_each_of_its_names_exists():
    program = (
        "import sys, sonograde; "
        "print(*(name for name in sys.modules if name.startswith(('sonograde.', 'numpy'))))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", program], text=True).split() == []
    assert [getattr(sonograde, name).__name__ for name in sonograde.__all__] == sonograde.__all__


def test_every_listed_command_exists_and_has_help():
    assert all(cli.get_command(None, name).help for name in COMMANDS)


def test_the_service_is_imported_without_scikit_learn_or_matplotlib():
    program = (
        "import sys, sonograde.tools.commands.serve, sonograde.tools.service, "
        "sonograde.adapters.console.server, sonograde.models.rf.model, sonograde.models.dce.model; "
        "print(*{'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", program], text=True).split() == []
