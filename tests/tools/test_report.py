from dataclasses import replace

import pytest

from sonograde.adapters.recording.findings import read_record
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import read_models
from sonograde.streamer.events import Anatomy, CaseLabel, Mark, Target, Targets, Tick
from sonograde.streamer.events import Lesion as OutlinedLesion
from sonograde.streamer.results import Grade, as_fields
from sonograde.tools.reports.page import css_string
from sonograde.tools.reports.procedure import write_report
from sonograde.tools.reports.procedure_contents import ProcedureContents
from sonograde.tools.simulator.procedure import SimulatedTarget
from sonograde.tools.simulator.rf import Faults, Hold
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient
from support.anatomy import ball
from support.browser import A4_TEXT_PX
from support.commands import run
from support.models import telling
from support.recordings import SMALL, record

HOSTILE = "<img src=x onerror=alert(1)>"
RF_SITE = SMALL.site(None).model_copy(update={"dce": None})
TARGETS = Targets(arrival=0, targets=(Target("A", (0, 20, 0)),))


def hold(start, seconds=6):
    frames = Hold(RfPatient(1), SMALL.rf, seed=start, drift_mm=0.02).events(seconds, start)
    return [*frames, Tick(arrival=start + seconds + 1.5)]


def core(arrival, **others):
    return Mark(arrival=arrival, what="core", **{"target": "A"} | others)


def recorded(folder, events, models=None):
    return Recording(
        record(folder, RF_SITE, read_models(RF_SITE) if models is None else models, events, 5)[0]
    )


def test_the_page_shows_each_core_and_bolus_with_users_text_as_text_and_fetches_nothing(tmp_path, browser):
    procedure = replace(
        SMALL, spots=(SimulatedTarget(HOSTILE, 0, 12, "benign"), SimulatedTarget("W" * 100, 0, 27, "4+4"))
    )
    site = procedure.site(None)
    events = [Mark(arrival=0, what="case", label=f"case {HOSTILE}"), *procedure.events(0)]
    (path,) = record(tmp_path, site, read_models(site), events, map_every=10)
    run("report", path, "--out", tmp_path / "out" / "report.html")
    recording = Recording(path)
    at_cores = {each.target: each.pre_core for each in recording.results() if isinstance(each, Grade)}
    with browser.new_page() as page:
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((tmp_path / "out" / "report.html").as_uri())
        rows = page.locator(".summary tbody tr").all_inner_texts()
        for row, (name, grade) in zip(rows, at_cores.items(), strict=True):
            assert row.startswith(name)
            assert f"{grade.score:.2f}" in row
        # For each target: a picture and a spectrum, then a picture and a curve.
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert len(widths) == 8
        assert all(widths)
        text = page.inner_text("body")
        assert all(words in text for words in (f"case {HOSTILE}", "Simulated", *recording.models.values()))
        assert [url for url in fetched if not url.startswith("data:")] == [page.url]
        page.set_viewport_size({"width": 768, "height": 1024})
        assert page.evaluate("document.documentElement.scrollWidth") <= 768
        page.emulate_media(media="print")
        page.set_viewport_size({"width": A4_TEXT_PX, "height": 1024})
        assert page.evaluate("document.documentElement.scrollWidth") <= A4_TEXT_PX
        assert "@bottom-left { content: " + css_string("Case 2")[:-1] in page.content()


def test_each_core_gets_its_own_hold_or_none(tmp_path):
    events = [TARGETS, *hold(0), core(8, time=5.5), core(9), *hold(10), core(18), *hold(20)]
    review = ProcedureContents(recorded(tmp_path, events))
    first, second, third = review.findings.cores
    assert (first.hold.time, second.hold) == (5.5, None)
    assert (third.hold.time, third.hold.flags) == (15.95, ("after_core",))
    assert 14.9 < review.moment(third.hold).maps["rf.malignancy"].time <= 15.95
    assert 4.9 < review.moment(first.hold).maps["rf.malignancy"].time <= 5.5
    assert review.findings.targets[0].last.time == 25.95


def test_a_recording_with_no_record_of_its_own_gets_the_same_one_firings_included(tmp_path):
    frames = Hold(RfPatient(1), SMALL.rf, faults=Faults(needles=((6, 0),))).events(14)
    renamed = Targets(arrival=15, targets=(Target("apex", (0, 20, 0), "low"),))
    recording = recorded(tmp_path, [TARGETS, *frames, core(14), renamed])
    own = read_record(recording).findings
    recording.opening = replace(recording.opening, format_version=1)
    (expected,) = as_fields(own)["cores"]
    assert expected.pop("direction") == [0, 1, 0]  # recorded grades do not hold the needle's path
    assert as_fields(read_record(recording).findings)["cores"] == [expected]
    assert (own.cores[0].hold.time, own.cores[0].target.mri) == (5.95, "low")


def test_without_a_model_it_has_the_picture_and_spectrum_and_lists_what_went_wrong(tmp_path):
    whole = recorded(
        tmp_path, [TARGETS, *hold(0), core(8), core(9, target="nobody"), Tick(arrival=11)], models={}
    )
    (tmp_path / "cut.mcap").write_bytes(whole.path.read_bytes()[:-100])
    write_report(Recording(tmp_path / "cut.mcap"), tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert html.count("<img") == 2
    for words in (
        "No grade: no model",
        "recording is incomplete",
        "cut short",
        "no target is named &#39;nobody",
    ):
        assert words in html


@pytest.mark.parametrize("case", ["not a recording", "over itself", "over a sheet"])
def test_a_wrong_file_is_refused_and_left_alone(tmp_path, case):
    path, sheet = recorded(tmp_path, [TARGETS]).path, tmp_path / "cores.csv"
    sheet.write_text("patient")
    given, out = sheet if case == "not a recording" else path, path if case == "over itself" else sheet
    before = out.read_bytes()
    assert "recording" in run("report", given, "--out", out, status=2).stderr
    assert out.read_bytes() == before


def test_a_grade_that_the_model_has_not_proven_is_only_cancer(tmp_path):
    models = {"rf": telling(read_models(RF_SITE)["rf"], "cancer")}
    frames = Hold(RfPatient(3, (Lesion(0, 20, "4+4", 7),)), SMALL.rf, drift_mm=0.02).events(5.2)
    path = recorded(tmp_path, [TARGETS, *frames, core(6)], models).path
    run("report", path, "--out", tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ">Cancer" in html and "GS" not in html.split("<main")[-1].split("</table>")[0]
    assert "cancer, score" in run("analyze", path).stdout


@pytest.mark.parametrize("typed", ["P017", ""])
def test_a_typed_label_replaces_or_removes_that_of_the_cases_mark(tmp_path, typed):
    events = [
        Mark(arrival=0, what="case", label="mistaken"),
        TARGETS,
        CaseLabel(arrival=1, label=typed),
        core(2),
    ]
    path = recorded(tmp_path, events).path
    run("report", path, "--out", tmp_path / "report.html")
    run("inspect", path, "--sheet", tmp_path / "sheet.csv")
    for name in ("report.html", "sheet.csv"):
        text = (tmp_path / name).read_text(encoding="utf-8")
        assert "mistaken" not in text and ("P017" in text) == bool(typed)


@pytest.mark.parametrize(
    ("own", "after_next_plan", "kept"), [("A", True, "A"), ("A", False, None), (None, False, None)]
)
def test_what_came_between_two_patients_is_not_given_to_the_wrong_one(tmp_path, own, after_next_plan, kept):
    lesions = (OutlinedLesion("next", ball((0, 9, 0), 2, 1)),)
    late = [
        Anatomy(arrival=100, gland=ball((0, 20, 0), 30, 1), lesions=lesions),
        CaseLabel(arrival=101 if after_next_plan else 99, label="late"),
    ]
    events = [
        *([CaseLabel(arrival=0, label=own)] if own else []),
        *(TARGETS, Anatomy(arrival=0, gland=ball((0, 20, 0), 10, 1)), *hold(0, 1), core(3)),
        *sorted(late, key=lambda event: event.arrival),
        *(Tick(arrival=300), Tick(arrival=700), core(701, target="next")),
    ]
    paths = record(tmp_path, RF_SITE, read_models(RF_SITE), events)
    first, second = sorted(map(Recording, paths), key=lambda each: each.opening.case)
    for recording, expected in ((first, (kept, 10, [])), (second, (None, 30, ["next"]))):
        contents = ProcedureContents(recording)
        anatomy = contents.record.anatomy
        radius_mm = round(anatomy.gland.vertices_mm[:, 0].max())
        assert (contents.label, radius_mm, [each.name for each in anatomy.lesions]) == expected
        assert "Check passed" in run("analyze", recording.path, "--check").output


def test_a_plan_that_comes_before_the_case_mark_is_not_left_in_the_last_patients_record(tmp_path):
    def plan(arrival, radius_mm, *names):
        lesions = tuple(OutlinedLesion(name, ball((0, 20, 0), radius_mm / 5, 1)) for name in names)
        return Anatomy(arrival=arrival, gland=ball((0, 20, 0), radius_mm, 1), lesions=lesions)

    events = [
        *(CaseLabel(arrival=0, label="A"), TARGETS, plan(0, 10, "L1"), core(3)),
        plan(100, 30, "L1", "L2"),
        CaseLabel(arrival=101, label="B"),
        Mark(arrival=102, what="case"),
    ]
    (path,) = record(tmp_path, RF_SITE, read_models(RF_SITE), events)
    contents = ProcedureContents(Recording(path))
    anatomy = contents.record.anatomy
    surfaces = anatomy.gland, *(each.surface for each in anatomy.lesions)
    assert (contents.label, [round(each.vertices_mm[:, 0].max()) for each in surfaces]) == ("A", [10, 2])
    assert "Check passed" in run("analyze", path, "--check").output
