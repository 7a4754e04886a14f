"""Follows docs/tutorial.md, with its own commands and on free ports."""

import re
from pathlib import Path

import pytest

from sonograde.adapters.links import replay
from sonograde.adapters.links.client import open_receiver
from sonograde.adapters.sheets.table import write_table
from sonograde.streamer.events import Mark
from sonograde.tools.harness.local_service import LocalService
from support.commands import rows_of, run
from support.service import wait_for

pytestmark = pytest.mark.seconds(20)

DOCS = Path(__file__).resolve().parents[3] / "docs"


def fill_in(sheet, pathology):
    """Keeps the last rows, which are that cohort's. A split spares the evaluation four of its folds."""
    truths = rows_of(pathology)
    rows = rows_of(sheet)[-len(truths) :]
    assert [row["target"] for row in rows] == [Path(truth["file"]).stem for truth in truths]
    filled = [row | {"gleason": truth["gleason"]} for row, truth in zip(rows, truths, strict=True)]
    for from_end, row in enumerate(reversed(filled)):
        row["split"] = "test" if from_end < 6 else "train"
    write_table(Path(sheet), list(filled[0]), filled)


def test_from_a_simulated_clinic_to_a_served_model_whose_scores_are_those_of_the_evaluation(
    tmp_path, monkeypatch
):
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    steps = iter(
        re.findall(r"^ +sonograde (.*)$", page.split("## Train a model")[1].split("\n## ")[0], re.MULTILINE)
    )
    monkeypatch.chdir(tmp_path)

    def do(command, *more):
        words = next(steps).split()
        assert words[0] == command
        return run(*words, *more).output

    def serve_and_play(site):
        """Each target's last grade before its core."""
        assert next(steps) == "serve --site site.toml"
        grades, cored = {}, set()

        def hear(viewer):
            fields = received.fields if (received := viewer.receive(1)) else {}
            if "score" in fields and fields["target"] not in cored:
                grades[fields["target"]] = fields
            cored.update(target["name"] for target in fields.get("targets", ()) if target.get("cores"))

        def at_the_services_pace(events, speed):
            """Any fixed speed would lose frames on a loaded machine."""
            for event in events:
                yield event
                while isinstance(event, Mark) and event.target and event.target not in cored:
                    hear(viewer)

        monkeypatch.setattr(replay, "paced", at_the_services_pace)
        with (
            LocalService(tmp_path, "reserve_gb = 0\n" + site) as service,
            open_receiver(service.results_url("zmq")) as viewer,
        ):
            wait_for(lambda: viewer.receive(1))
            do("simulate", "--to", service.frames_url("zmq"))
        return grades

    do("simulate", "--patients", 9, "--jobs", 1)
    site = Path("phantom/site.toml").read_text()
    assert serve_and_play(site) == {}
    do("inspect")
    fill_in("cores.csv", "phantom/sheet.csv")
    do("train", "--jobs", 1)
    do("evaluate", "--jobs", 1)
    statuses = [row["status"] or float(row["score"]) >= 0 for row in rows_of("evaluation/scores.csv")]
    assert statuses[-6:] == [True] * 6
    assert True not in statuses[:-6]
    report = Path("evaluation/report.html").read_text(encoding="utf-8")
    assert "Simulated." in report and "Example maps" in report
    assert "patients" in do("inspect")

    do("simulate", "--jobs", 1)
    live = serve_and_play(site + 'model = "rf-model"\n')
    do("inspect")
    fill_in("later.csv", "later/sheet.csv")
    do("evaluate", "--jobs", 1)
    audit = {row["target"]: float(row["score"]) for row in rows_of("audit/scores.csv")}
    assert len(audit) == 3 and next(steps, None) is None
    assert audit == pytest.approx({name: live[name]["score"] for name in audit}, abs=1e-6)
