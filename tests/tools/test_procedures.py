"""Random procedures, with late marks, moves, new names, undo, restarts and several patients.

For every core, the live record, the report, the tables and `evaluate` must agree with each other, and with
what the script knows that it did.
"""

import csv
import html
import os
import random
import re
from dataclasses import dataclass, replace
from functools import cache

import pytest

from sonograde.adapters.recording.check import check_recording
from sonograde.adapters.recording.codec import decode, encode
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import read_models, site_text
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import CoreEdit, Frame, Mark, Resume, Target, TargetEdit, Targets, Tick
from sonograde.streamer.results import Findings, Grade, Scene, as_fields
from sonograde.streamer.state import State
from sonograde.tools.simulator.rf import Faults, Hold
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient
from support.commands import rows_of, run
from support.recordings import SMALL, record

pytestmark = pytest.mark.seconds(20)

SITE = SMALL.site(None).model_copy(update={"dce": None})
RATE_HZ = 20
FIRED_S = 5.5
SEEDS = int(os.environ.get("PROCEDURES", "2"))
"""Set it higher after a change to the rules."""
WORDS = {"benign": "Benign", "cancer": "Cancer", "GS<=3+4": "GS ≤ 3+4", "GS>=4+3": "GS ≥ 4+3"}


@cache
def clip(tissue):
    """A hold, a firing, and long enough after it for another hold to fill."""
    patient = RfPatient(1 + tissue, (Lesion(0, 27, "4+4"),))
    hold = Hold(patient, SMALL.rf, seed=tissue, faults=Faults(needles=((FIRED_S, 0),)))
    return [pixels for _, pixels in hold.frames(13)]


@dataclass
class Taken:
    """What the script knows of a core."""

    id: int
    target: str
    position_mm: tuple
    fired: float
    has_hold: bool
    run: int
    """How many restarts came before it."""


class Script:
    """Plays to a live engine, which a restart replaces with a new one."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.engine, self.state = Engine(SITE, read_models(SITE)), State()
        self.events, self.records, self.taken = [], {}, {1: []}
        self.now = self.time = self.case_began = 100.0
        self.case = 1
        self.clips = self.names = self.marks = self.restarts = 0
        self.begin()
        steps = [self.core] * 4 + [self.hasty_core, self.undo, self.move_mark, self.nudge, self.rename]
        steps += [self.correct_mri, self.restart, self.next_case]
        self.core()
        for step in self.random.sample(steps, 9):
            step()

    def send(self, kind, **fields):
        self.push(kind(arrival=self.now, **fields))
        assert self.engine.refusal is None

    def push(self, event):
        self.events.append(event)
        results = self.engine.push(event)
        self.state.update(results)
        self.records |= {each.case: each for each in results if isinstance(each, Findings)}
        for result in self.state.snapshot() if not isinstance(event, Frame) else results:
            if isinstance(result, Grade | Findings | Scene):
                text = str(as_fields(result))
                assert {int(case) for case in re.findall(r"'P(\d+)-", text)} <= {self.case}
                assert all(float(time) >= self.case_began for time in re.findall(r"time': ([\d.]+)", text))

    def new_name(self):
        self.names += 1
        return f"P{self.case}-{self.names}"

    def begin(self):
        self.targets = [Target(self.new_name(), (0, y_mm, 0)) for y_mm in (12, 27)]
        self.send(Targets, targets=tuple(self.targets))

    def scan(self, start_s, end_s):
        for pixels in clip(self.clips % 2)[round(start_s * RATE_HZ) : round(end_s * RATE_HZ)]:
            self.now, self.time = self.now + 1 / RATE_HZ, round(self.time + 1 / RATE_HZ, 2)
            self.send(Frame, device="RF", time=self.time, pixels=pixels)

    def core(self, held_s=FIRED_S):
        self.clips += 1
        self.scan(FIRED_S - held_s, FIRED_S)
        fired, late_s = round(self.time + 1 / RATE_HZ, 2), self.random.choice([0, 0.2, 2, 7.5])
        self.scan(FIRED_S, FIRED_S + late_s)
        target, time = self.random.choice(self.targets), self.random.choice([None, fired])
        self.send(Mark, what="core", target=target.name, time=time, case=self.case)
        self.scan(FIRED_S + late_s, FIRED_S + 2)
        self.marks += 1
        taken = Taken(self.marks, target.name, target.position_mm, fired, held_s >= 5, self.restarts)
        self.taken[self.case].append(taken)
        self.places = {each.name: each.position_mm for each in self.targets}

    def hasty_core(self):
        self.core(held_s=3)

    def undo(self):
        if cores := self.taken[self.case]:
            self.send(CoreEdit, id=cores.pop(self.random.randrange(len(cores))).id, undo=True)

    def move_mark(self):
        """Only the newest core's, and to a target that is as it was then."""
        cores = self.taken[self.case]
        if cores and cores[-1].id == self.marks:
            core = cores[-1]
            for name, position_mm in ((each.name, each.position_mm) for each in self.targets):
                if self.places.get(name) == position_mm and abs(position_mm[1] - core.position_mm[1]) > 9:
                    self.send(CoreEdit, id=core.id, target=name)
                    core.target, core.position_mm = name, position_mm
                    core.has_hold &= core.run == self.restarts
                    break

    def change_target(self, change):
        at = self.random.randrange(2)
        self.targets[at] = change(self.targets[at])
        self.send(Targets, targets=tuple(self.targets))

    def nudge(self):
        self.change_target(lambda target: replace(target, position_mm=(0, target.position_mm[1] + 2, 0)))

    def rename(self):
        self.change_target(lambda target: replace(target, name=self.new_name()))

    def correct_mri(self):
        level = self.random.choice(["low", "high"])
        self.send(TargetEdit, name=self.random.choice(self.targets).name, mri=level)

    def restart(self):
        """The machine too, so that the arrival clock starts again."""
        resume = Resume(arrival=7.0, snapshot=self.engine.snapshot(), last_arrival=self.now, down_s=30)
        self.engine, self.state = Engine(SITE, read_models(SITE)), State()
        self.now, self.time, self.restarts = 7.0, self.time + 30, self.restarts + 1
        self.push(decode(encode(resume), lambda: None))

    def next_case(self):
        self.now, self.time = self.now + 2, self.time + 2
        self.send(Tick)
        self.case, self.case_began, self.marks = self.case + 1, self.time, 0
        self.taken[self.case] = []
        self.send(Mark, what="case")
        self.begin()
        self.core()


def number(cell):
    return pytest.approx(float(cell), abs=1e-4) if cell else None


def check_record(cores, taken):
    assert [(core.id, core.target.name, core.target.position_mm) for core in cores] == [
        (each.id, each.target, each.position_mm) for each in taken
    ]
    for count, (core, known) in enumerate(zip(cores, taken, strict=True)):
        assert (core.hold is not None) == known.has_hold
        if core.hold:
            assert known.fired - 0.3 < core.hold.time < known.fired
            cored_before = any(abs(each.position_mm[1] - known.position_mm[1]) < 5 for each in taken[:count])
            assert core.hold.flags == ("after_core",) * cored_before


def check_report(cores, recording, folder):
    run("report", recording, "--out", folder / "report.html")
    table = (
        (folder / "report.html").read_text(encoding="utf-8").partition("<tbody>")[2].partition("</tbody>")[0]
    )
    rows = [" ".join(html.unescape(re.sub("<[^>]*>", " ", row)).split()) for row in table.split("<tr>")[1:]]
    for core, row in zip(cores, [row for row in rows if " none " not in row], strict=True):
        assert row.startswith(
            f"{core.target.name} {core.target.mri or '–'} {core.target_core} {core.number} "
        )
        if core.status == "ok":
            combined = WORDS.get(core.hold.combined_grade, "–")
            assert f" {WORDS[core.hold.grade]} " in row and row.endswith(f"{core.hold.score:.2f} {combined}")
        else:
            assert "No grade" in row


def check_tables(case, cores, recording, folder):
    run("analyze", recording, "--out", folder)
    rows = [row for row in rows_of(folder / "targets.csv") if row["core"]]
    assert rows == (rows_of(folder / "cores.csv") if cores else [])
    for core, row in zip(cores, rows, strict=True):
        hold = core.hold or Grade(target="", time=None, status=core.status)
        assert (row["case"], row["target"], row["core"]) == (
            str(case),
            core.target.name,
            str(core.target_core),
        )
        assert (row["status"], row["grade"], row["mri"]) == (
            core.status,
            hold.grade or "",
            core.target.mri or "",
        )
        assert (hold.time, hold.score) == (number(row["time"]), number(row["score"]))


def check_evaluation(cores, recordings, folder):
    run("inspect", recordings, "--sheet", folder / "blank.csv")
    rows = rows_of(folder / "blank.csv")
    with (folder / "sheet.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(
            row | {"gleason": "4+4" if count % 2 else "benign"} for count, row in enumerate(rows)
        )
    (folder / "site.toml").write_text(site_text(SITE), encoding="utf-8")
    options = ("--site", folder / "site.toml", "--model", SITE.rf.model, "--cache", folder / "cache")
    run("evaluate", "rf", folder / "sheet.csv", *options, "--out", folder / "evaluation")
    for core, row in zip(cores, rows_of(folder / "evaluation" / "scores.csv"), strict=True):
        hold = core.hold or Grade(target="", time=None, status=core.status)
        assert (row["target"], row["grade"], hold.score) == (
            core.target.name,
            hold.grade or "",
            number(row["score"]),
        )
        if hold.grade:
            assert (row["flags"], row["combined_grade"]) == (" ".join(hold.flags), hold.combined_grade or "")
            assert hold.time == number(row["time"])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_reader_agrees_on_every_core(seed, tmp_path):
    script = Script(seed)
    paths = record(tmp_path / "recordings", SITE, read_models(SITE), script.events, map_every=200)
    for (case, findings), path in zip(script.records.items(), paths, strict=True):
        check_record(findings.cores, script.taken[case])
        check_report(findings.cores, path, tmp_path)
        check_tables(case, findings.cores, path, tmp_path / "tables")
    outcome = check_recording(Recording(paths[-1]))
    assert outcome.passed, outcome.summary()
    cores = [core for findings in script.records.values() for core in findings.cores]
    check_evaluation(cores, tmp_path / "recordings", tmp_path)
