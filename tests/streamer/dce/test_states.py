"""A bolus's state, number and timer, as a viewer gets them."""

from itertools import groupby

import numpy as np

from sonograde.streamer.events import Mark, Tick
from sonograde.streamer.results import BolusStatus, Health
from support.cines import Cine, Viewer, assert_true_to, frame, targets

CINE = Cine()
SPOT = targets(a=(18, 10))


def mark(time):
    return Mark(arrival=time, what="bolus")


def baseline(begin, end):
    return [frame(time, CINE.grey(time / 1000)) for time in (np.arange(5 * begin, 5 * end) / 5).tolist()]


def ticks(begin, end):
    return [Tick(arrival=time) for time in np.arange(begin, end, 0.5).tolist()]


def statuses(viewer):
    return [each.streams["dce"].bolus for each in viewer.results if isinstance(each, Health)]


def history(viewer):
    return [key for key, _ in groupby((each.number, each.state, each.ended) for each in statuses(viewer))]


def test_the_timer_counts_from_a_mark_before_any_frame_through_a_late_arrival_to_the_end():
    viewer = Viewer(CINE.settings()).feed(Tick(arrival=0), mark(0), *ticks(0.5, 10), *baseline(10, 40))
    viewer.feed(*CINE.frames(105, at=40))
    assert history(viewer) == [(1, "waiting", False), (1, "running", False), (1, "complete", True)]
    elapsed_s = [each.elapsed_s for each in statuses(viewer)]
    np.testing.assert_allclose(elapsed_s[:135], np.arange(1, 136), atol=1)
    assert elapsed_s == sorted(elapsed_s) and elapsed_s[-1] == elapsed_s[-2]
    assert all(each.marked for each in statuses(viewer))


def test_without_a_mark_the_timer_counts_from_the_arrival():
    viewer = Viewer(CINE.settings()).feed(*CINE.frames(31))
    assert statuses(viewer)[0] == BolusStatus(state="waiting", number=0)
    newest = statuses(viewer)[-1]
    assert (newest.state, newest.number, newest.marked) == ("running", 1, False)
    assert 19 <= newest.elapsed_s <= 22


def test_a_second_injection_whose_contrast_never_arrives_says_so():
    viewer = Viewer(CINE.settings()).feed(SPOT, mark(0), *CINE.frames(121), mark(121), *CINE.frames(215, 121))
    assert history(viewer)[2:] == [(1, "complete", True), (2, "waiting", False), (2, "never_arrived", True)]
    health = [each for each in viewer.results if isinstance(each, Health)][-1].streams["dce"]
    assert health.status == "bad_signal" and "No contrast arrived" in health.reason
    assert viewer.maps["mu"].bolus_number == viewer.reading("a").bolus.number == 1
    assert viewer.reading("a").bolus.state == "complete"


def test_a_short_freeze_interrupts_the_bolus_until_frames_return():
    viewer = Viewer(CINE.settings()).feed(mark(0), *CINE.frames(31), *ticks(31, 34), *CINE.frames(70, 34))
    assert history(viewer)[1:] == [(1, "running", False), (1, "interrupted", False), (1, "running", False)]
    assert_true_to(viewer.end().maps)


def test_a_long_freeze_ends_it_with_its_timer_stopped_and_no_empty_map():
    viewer = Viewer(CINE.settings()).feed(SPOT, mark(0), *CINE.frames(20), *ticks(20, 32))
    assert statuses(viewer)[-1] == BolusStatus(
        state="interrupted", number=1, elapsed_s=19.5, marked=True, ended=True
    )
    viewer.feed(*CINE.frames(40, 32))
    assert statuses(viewer)[-1].state == "interrupted" and set(viewer.maps) == {"picture"}
    assert (viewer.reading("a").status, viewer.reading("a").final) == ("bad_signal", True)


def test_a_mark_that_ends_a_bolus_leaves_its_readings_with_its_own_state():
    viewer = Viewer(CINE.settings()).feed(SPOT, *CINE.frames(52), mark(52), *CINE.frames(54, 52))
    reading = viewer.reading("a")
    assert (reading.final, reading.bolus.number, reading.bolus.state) == (True, 1, "complete")
    assert (statuses(viewer)[-1].number, statuses(viewer)[-1].state) == (2, "waiting")


def test_a_clip_that_ends_in_black_frames_has_final_maps():
    for black_from_s in 52, 65:
        frames = CINE.frames(80, edit=lambda time, grey, since=black_from_s: grey * (time < since))
        viewer = Viewer(CINE.settings()).feed(SPOT, *frames).end()
        assert viewer.reading("a").final and viewer.reading("a").bolus.state == "complete"
        assert viewer.maps["mu"].final
        assert_true_to(viewer.maps)
