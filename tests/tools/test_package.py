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
