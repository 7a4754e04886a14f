import pytest

from support.commands import run


@pytest.fixture(scope="session")
def contrast_cohort(tmp_path_factory):
    """Five small planes and the model `model`, whose training has filled the cache."""
    folder = tmp_path_factory.mktemp("contrast")
    small = ("--columns", 96, "--rows", 64, "--frame-rate", 2, "--difficulty", 1.3)
    run("simulate", "dce", "--out", folder, "--patients", 5, "--jobs", 1, *small)
    run(
        "train",
        "dce",
        folder / "sheet.csv",
        "--site",
        folder / "site.toml",
        "--out",
        folder / "model",
        "--jobs",
        1,
    )
    return folder
