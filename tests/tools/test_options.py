"""What a command is given is used or refused, and one bad file among many is only reported."""

import pytest

from sonograde.adapters.site import Site
from sonograde.streamer.events import Mark, Target, Targets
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


@pytest.mark.parametrize("kind", ["rf", "dce"])
def test_two_models_are_refused(tmp_path, kind):
    given = ("sheet.csv", "--site", "site.toml", "--out", tmp_path, "--model", "A", "--model", "B")
    assert "more than once" in run("evaluate", kind, *given, status=2).stderr


@pytest.mark.parametrize(
    ("kind", "sizes"), [("rf", ("--lines", 16)), ("dce", ("--columns", 96, "--rows", 64, "--frame-rate", 2))]
)
def test_the_built_in_model_scores_a_moved_archive_for_its_owners_eyes_only(tmp_path, kind, sizes):
    archive, sheet, out = tmp_path / "archive", tmp_path / "cohort.csv", tmp_path / "out"
    run("simulate", kind, "--out", archive, "--patients", 1, "--jobs", 1, *sizes)
    text = (archive / "sheet.csv").read_text(encoding="utf-8")
    for file in {each.relative_to(archive).as_posix() for each in archive.rglob("*.*")}:
        text = text.replace(f",{file}", f",D:\\study\\{file}")
    sheet.write_text(text, encoding="utf-8")
    given = (sheet, "--site", archive / "site.toml", "--out", out, "--model", "phantom:", "--jobs", 1)
    assert "--root" in run("evaluate", kind, *given, status=2).stderr
    run("evaluate", kind, *given, "--root", f"D:\\study={archive}")
    assert [path.stat().st_mode & 0o077 for path in out.iterdir()] == [0, 0, 0]
    assert "Sheet: cohort.csv. Scanner: phantom. Date: 2" in (out / "report.html").read_text(encoding="utf-8")
