"""What a command is given is used or refused, and one bad file among many is only reported."""

import pytest

from sonograde.adapters.site import Site
from sonograde.streamer.events import Mark, Target, Targets
from support.browser import A4_TEXT_PX
from support.commands import run, run_json
from support.recordings import record
from support.room import SCANNER

CORED = [Targets(arrival=0, targets=(Target("T", (0, 20, 0)),)), Mark(arrival=1, what="core", target="T")]


def test_recordings_that_cannot_be_read_are_named_and_the_others_listed(tmp_path, caplog):
    (path,) = record(tmp_path, Site(rf=SCANNER.settings()), {}, CORED)
    for size in (3, 700):
        (tmp_path / f"cut-{size}.mcap").write_bytes(path.read_bytes()[:size])
    (facts,) = run_json("inspect", tmp_path, "--sheet", tmp_path / "sheet.csv")
    assert facts["cores"] == 1
    assert "cut-3.mcap" in caplog.text and "cut-700.mcap" in caplog.text


def test_a_report_is_not_written_under_another_formats_name(tmp_path):
    (path,) = record(tmp_path, Site(rf=SCANNER.settings()), {}, CORED)
    assert "PDF" in run("report", path, "--out", tmp_path / "r.pdf", status=2).stderr
    assert list(tmp_path.iterdir()) == [path]


@pytest.fixture(scope="module", params=["rf", "dce"])
def moved_archive(request, tmp_path_factory):
    """One patient, with names of 100 characters, in a sheet that was written on another machine."""
    kind, folder = request.param, tmp_path_factory.mktemp("moved")
    archive, sheet = folder / "archive", folder / "cohort.csv"
    sizes = ("--lines", 16) if kind == "rf" else ("--columns", 96, "--rows", 64, "--frame-rate", 2)
    run("simulate", kind, "--out", archive, "--patients", 1, "--jobs", 1, *sizes)
    text = (archive / "sheet.csv").read_text(encoding="utf-8")
    for file in list(archive.glob("P001*")):
        renamed = file.rename(file.with_name(file.name.rjust(100, "W")))
        text = text.replace(f",{file.name}", f",D:\\study\\{renamed.name}")
    sheet.write_text(text.replace("P001,", "W" * 100 + ","), encoding="utf-8")
    options = ("--site", archive / "site.toml", "--out", folder / "out", "--model", "phantom:", "--jobs", 1)
    return ("evaluate", kind, sheet, *options), archive


@pytest.fixture(scope="module")
def evaluated(moved_archive):
    command, archive = moved_archive
    run(*command, "--root", f"D:\\study={archive}")
    return archive.parent / "out"


def test_a_moved_archive_is_refused_without_its_root(moved_archive):
    assert "--root" in run(*moved_archive[0], status=2).stderr


def test_an_evaluation_names_its_source_warns_of_one_patient_and_is_its_owners_alone(evaluated):
    assert [path.stat().st_mode & 0o077 for path in evaluated.iterdir()] == [0, 0, 0]
    report = (evaluated / "report.html").read_text(encoding="utf-8")
    assert "Sheet: cohort.csv. Scanner: phantom. Date: 2" in report
    assert "too few" in report.lower()


def test_an_evaluation_with_long_names_fits_a4(evaluated, browser):
    with browser.new_page(viewport={"width": A4_TEXT_PX, "height": 900}) as page:
        page.goto((evaluated / "report.html").as_uri())
        page.emulate_media(media="print")
        assert "W" * 100 in page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") == A4_TEXT_PX
