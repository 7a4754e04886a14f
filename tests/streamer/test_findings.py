"""The record's rules, on grades that are made by hand. `time` in a grade tells which window it is."""

import numpy as np
import pytest

from sonograde.streamer.events import CoreEdit, Mark, Target, TargetEdit
from sonograde.streamer.findings import FindingsRecord, uncored
from sonograde.streamer.results import BolusStatus, Grade, Needle, Perfusion
from sonograde.streamer.settings import RfSettings, Settings
from sonograde.streamer.targets import RefusedError, TargetList

RATE_HZ, WINDOW = 20, 100
A, B = Target("A", (0, 15, 0)), Target("B", (0, 30, 0))


class Biopsy:
    """An untracked probe, so that every target is read whenever one is. A is cancer, and B benign."""

    def __init__(self):
        self.targets, self.record = TargetList(None), FindingsRecord(Settings(rf=RfSettings()))
        self.frames = self.steady = 0
        self.scanner_ahead_s, self.firing_time, self.shown = 0, None, {}
        self.list(A, B)

    @property
    def now(self):
        return self.frames / RATE_HZ

    @property
    def cores(self):
        return self.record.findings(1).cores

    def list(self, *targets):
        self.targets.replace_all(targets)
        self.record.follow(self.targets.placed)

    def edit(self, name, **fields):
        self.targets.edit(TargetEdit(arrival=self.now, name=name, **fields))
        self.record.follow(self.targets.placed)

    def show(self, status, full=False):
        for target in self.record.targets:
            grade = Grade(
                target=target.name,
                time=self.now + self.scanner_ahead_s,
                status=status,
                spectrum=np.ones(50) if full else None,
                grade=("benign" if target.name == "B" else "GS<=3+4") if status == "ok" else None,
                firing_time=self.firing_time,
            )
            self.shown[target.name] = self.record.take_grade(grade, target, self.now, after_contrast=False)

    def hold(self, seconds, verdict="ok"):
        for _ in range(round(seconds * RATE_HZ)):
            self.frames, self.steady = self.frames + 1, self.steady + 1
            self.show(*((verdict, True) if self.steady >= WINDOW else ("filling",)))

    def move(self, seconds=0.5, status="moving"):
        for _ in range(round(seconds * RATE_HZ)):
            self.frames, self.steady = self.frames + 1, 0
            self.show(status)

    def fire(self):
        self.firing_time = (self.frames + 1) / RATE_HZ + self.scanner_ahead_s
        self.move(0.05)

    def freeze(self, seconds):
        self.show("no_signal")
        self.frames, self.steady = self.frames + round(seconds * RATE_HZ), 0

    def mark(self, target="A", **fields):
        self.record.mark(Mark(arrival=self.now, what="core", target=target, **fields))
        return self.cores[-1]

    def correct(self, **fields):
        self.record.edit(CoreEdit(arrival=self.now, **fields))

    def bolus(self, number, score):
        for target in self.record.targets:
            status = BolusStatus(state="complete", number=number)
            reading = Perfusion(
                target=target.name,
                time=self.now,
                status="ok",
                final=True,
                bolus=status,
                parameters={"mu": 9},
                score=score,
            )
            self.record.take_perfusion(reading, target)


@pytest.fixture
def biopsy():
    """Six seconds into a hold."""
    biopsy = Biopsy()
    biopsy.hold(6)
    return biopsy


@pytest.mark.parametrize("late_s", [0, 2, 8, 40])
def test_a_mark_after_the_firing_gets_the_hold_before_the_needle(biopsy, late_s):
    biopsy.fire()
    biopsy.hold(late_s)
    core = biopsy.mark()
    assert (core.hold.time, core.hold.flags, core.time, core.firing_seen) == (6, (), 6.05, True)
    biopsy.hold(6)
    assert (biopsy.shown["A"].pre_core.time, biopsy.shown["A"].flags) == (6, ("after_core",))
    assert (biopsy.shown["B"].pre_core, biopsy.shown["B"].flags) == (None, ())


def test_the_needles_withdrawal_is_no_second_firing(biopsy):
    biopsy.fire()
    biopsy.hold(2)
    biopsy.fire()
    assert biopsy.mark().hold.time == 6


def test_a_mark_just_ahead_of_its_firing_leaves_that_firing_to_no_other(biopsy):
    first = biopsy.mark()
    biopsy.hold(0.5)
    biopsy.fire()
    biopsy.hold(6)
    assert (first.hold.time, biopsy.mark("B").hold.time) == (6, 12.55)


@pytest.mark.parametrize("status", ["filling", "unfamiliar", "bad_signal", "out_of_plane"])
@pytest.mark.parametrize("firing_seen", [True, False])
def test_a_core_gets_no_grade_from_a_hold_that_did_not_last_until_it(biopsy, status, firing_seen):
    biopsy.move()
    if status == "unfamiliar":
        biopsy.hold(6, status)
    else:
        biopsy.move(1.5, status)
    if firing_seen:
        biopsy.fire()
        biopsy.hold(7)
    core = biopsy.mark("B")
    biopsy.hold(1)
    assert (core.status, core.hold and core.hold.grade, biopsy.shown["B"].pre_core) == (status, None, None)


@pytest.mark.parametrize("shown_after_s", [0, 0.4])
def test_a_jolt_while_aiming_is_not_taken_for_the_firing_of_a_prompt_mark(biopsy, shown_after_s):
    biopsy.move()
    biopsy.fire()
    biopsy.hold(6)
    biopsy.move(shown_after_s)
    biopsy.mark()
    biopsy.firing_time = 12.6
    biopsy.move(0.05)
    (core,) = biopsy.cores
    assert (core.hold.time, core.time) == (12.55, 12.6)


def test_a_firing_that_was_not_recognised_costs_a_prompt_mark_nothing(biopsy):
    biopsy.move(0.3)
    biopsy.hold(0.7)
    assert biopsy.mark().hold.time == 6


@pytest.mark.parametrize(("seconds", "status"), [(5, "ok"), (40, "no_signal")])
def test_a_frozen_hold_stands_for_a_while(biopsy, seconds, status):
    biopsy.freeze(seconds)
    assert biopsy.mark().status == status


@pytest.mark.parametrize("step_s", [0, -500, 3600])
def test_a_late_mark_with_its_true_time_gets_that_hold(biopsy, step_s):
    biopsy.move()
    biopsy.scanner_ahead_s += step_s
    biopsy.hold(21)
    assert biopsy.mark(time=6.0).hold.time == 6


def test_a_mark_from_further_back_than_is_kept_gets_no_later_hold(biopsy):
    biopsy.hold(200)
    assert biopsy.mark(time=6.0).hold is None


def test_a_time_from_another_clock_counts_as_now(biopsy):
    assert biopsy.mark(time=1.8e9).hold.time == 6


def test_two_cores_never_share_a_hold(biopsy):
    biopsy.mark("A")
    biopsy.hold(4)
    assert biopsy.mark("B").hold is None


def test_an_undone_mark_leaves_no_trace_and_frees_its_firing(biopsy):
    biopsy.fire()
    wrong = biopsy.mark("B")
    biopsy.correct(id=wrong.id, undo=True)
    biopsy.hold(7)
    assert (biopsy.cores, biopsy.shown["B"].flags, biopsy.shown["B"].pre_core) == ((), (), None)
    core = biopsy.mark("A")
    assert (core.number, core.hold.time) == (1, 6)
    with pytest.raises(RefusedError, match="undone already"):
        biopsy.correct(id=wrong.id, undo=True)


def test_a_moved_mark_gets_what_the_other_target_showed_at_the_firing(biopsy):
    biopsy.fire()
    first = biopsy.mark("A")
    biopsy.hold(200)
    assert biopsy.mark("A").hold.flags == ("after_core",)
    biopsy.correct(id=first.id, target="B")
    moved, second = biopsy.cores
    assert (moved.target.name, moved.hold.time, moved.hold.grade) == ("B", 6, "benign")
    assert (second.number, second.target_core, second.hold.flags) == (2, 1, ())


def test_a_target_keeps_its_cores_through_a_small_move_and_a_new_name(biopsy):
    biopsy.mark()
    biopsy.list(Target("A", (0, 17, 0)), B)
    biopsy.hold(6)
    assert (biopsy.shown["A"].pre_core.time, biopsy.mark().target_core) == (6, 2)
    biopsy.list(Target("apex", (0, 17, 0)), B)
    renamed = biopsy.record.targets[0]
    assert (renamed.id, renamed.cores) == (biopsy.cores[0].target.id, 2)
    assert [(each.target.position_mm[1], each.fate) for each in biopsy.record.findings(1).targets] == [
        (15, "moved"),
        (17, None),
        (30, None),
    ]


@pytest.mark.parametrize("removed_first", [True, False])
def test_a_name_that_goes_to_another_lesion_takes_no_core_along(biopsy, removed_first):
    biopsy.mark()
    if removed_first:
        biopsy.edit("A", remove=True)
    biopsy.edit("A", position_mm=(14, 15, 0))
    biopsy.hold(1)
    assert (biopsy.shown["A"].flags, biopsy.shown["A"].pre_core) == ((), None)
    assert biopsy.cores[0].target.position_mm == A.position_mm


def test_a_corrected_mri_level_corrects_the_cores_whole_row(biopsy):
    biopsy.edit("B", mri="high")
    biopsy.hold(1)
    assert biopsy.mark("B").hold.combined_grade == "GS>=4+3"
    biopsy.edit("B", mri="low")
    (core,) = biopsy.cores
    assert (core.target.mri, core.hold.combined_grade) == ("low", "benign")


def test_every_bolus_is_kept_and_a_core_gets_the_last_before_it_or_else_the_first_after(biopsy):
    biopsy.mark()
    biopsy.bolus(1, 0.1)
    biopsy.bolus(2, 0.2)
    biopsy.mark()
    biopsy.bolus(3, 0.3)
    assert [core.perfusion.score for core in biopsy.cores] == [0.1, 0.2]
    assert [each.score for each in biopsy.record.findings(1).targets[0].perfusions] == [0.1, 0.2, 0.3]


def test_an_uncored_targets_grade_outlasts_the_lifted_probe_and_its_own_move(biopsy):
    biopsy.mark()
    biopsy.move(2, "bad_signal")
    biopsy.edit("B", position_mm=(0, 40, 0))
    biopsy.edit("B", position_mm=(0, 45, 0))
    old, new = uncored(biopsy.record.findings(1))
    assert (old.target.position_mm[1], old.grade.time, new.target.position_mm[1], new.grade) == (
        30,
        6,
        45,
        None,
    )


def test_an_untracked_guide_core_takes_no_targets_contrast_reading():
    biopsy = Biopsy()
    biopsy.record = FindingsRecord(Settings(rf=RfSettings(needle_guide_mm=A.position_mm[:2])))
    biopsy.list(A, B)
    needle = Needle(position_mm=A.position_mm, direction=(0, 1, 0))
    grade = Grade(target="guide", time=0, status="ok", spectrum=np.ones(50), grade="benign", needle=needle)
    biopsy.record.take_guide(grade, biopsy.now, after_contrast=False)
    assert biopsy.mark(None).target.position_mm == A.position_mm
    biopsy.mark("A")
    biopsy.bolus(1, 0.9)
    assert [core.perfusion and core.perfusion.score for core in biopsy.cores] == [None, 0.9]
