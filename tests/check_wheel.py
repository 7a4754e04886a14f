"""`make test-wheel`: from a wheel installed outside the checkout, the example runs and mypy sees types.

The new environment borrows this one's dependencies. A folder that a .pth file names has its own .pth files
ignored, so the editable install of the checkout stays out of it.
"""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MISTAKES = """\
import sonograde

analysis = sonograde.analyze("scan.npz", site={})
reveal_type(analysis.maps["dce.mu"].values)
reveal_type(analysis.grades["left"].score)
sonograde.analyze("scan.npz", stream="mri")
sonograde.analyse("scan.npz")
"""
EXPECTED = (
    '4: note: Revealed type is "numpy.ndarray',
    "float | None",
    "6: error",
    "7: error",
    "Found 2 errors",
)


def run(*command, check=True, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, encoding="utf-8", **options)
    if check and done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def build(folder):
    """From a copy, since setuptools would leave a `build` folder whose stale files enter the next wheel."""
    source, setup = (
        folder / "source",
        tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"],
    )
    for name in {Path(each).parts[0] for each in setup["package-dir"].values()}:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, source)
    shutil.rmtree(source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def install(wheel, folder):
    """Returns the new environment's Python."""
    builder = venv.EnvBuilder(symlinks=sys.platform != "win32")
    builder.create(folder)
    python = builder.ensure_directories(folder).env_exe
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-compile", wheel)
    packages = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    Path(packages, "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return python


def check(folder):
    python = install(build(folder), folder / "environment")
    where = "import sonograde; print(sonograde.__file__); print(sonograde.analyze.__code__.co_filename)"
    for path in run(python, "-c", where, cwd=folder).splitlines():
        assert Path(path).resolve().is_relative_to(folder.resolve()), f"{path} is not the wheel's"

    shutil.copy(ROOT / "docs/examples/workbench.py", folder)
    printed = run(python, "workbench.py", "out", cwd=folder)
    assert "lesion: ok, GS>=4+3" in printed and (folder / "out/workbench.png").is_file(), printed

    (folder / "mistakes.py").write_text(MISTAKES)
    found = run(python, "-m", "mypy", "--strict", "workbench.py", "mistakes.py", cwd=folder, check=False)
    assert all(each in found for each in EXPECTED), found
    print(f"{printed}The wheel's example runs, and mypy sees the API's types.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="sonograde-wheel-") as name:
        check(Path(name))
