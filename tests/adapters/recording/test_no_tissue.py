from dataclasses import replace

import numpy as np
import pytest

from sonograde.adapters.recording.check import check_recording
from sonograde.adapters.recording.entries import Gap
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import read_models
from sonograde.streamer.events import Frame, Mark, Pose, Target, Targets
from sonograde.streamer.results import Findings, Perfusion
from support.recordings import SMALL, record

SITE = SMALL.site(None)
TARGETS = Targets(arrival=0, targets=tuple(Target(s.name, (s.x_mm, s.y_mm, 0)) for s in SMALL.spots))


def air(start, seconds, device="RF"):
    random = np.random.default_rng(0)
    for time in start + np.arange(0, seconds, 1 / 20):
        pixels = random.normal(0, 8, (SMALL.rf.lines, SMALL.rf.samples)).astype(np.int16)
        yield Frame(arrival=float(time), device=device, time=float(time), pixels=pixels)


def recorded(folder, events, site=SITE):
    return [Recording(path) for path in record(folder, site, read_models(site), events, map_every=200)]


def seconds_of(recordings, before=np.inf):
    return sum(frame.time < before for each in recordings for frame in each.entries(Frame)) / 20


def test_air_is_left_out_and_the_holds_after_it_replay(folder):
    def events():
        for number, frame in enumerate(air(0, 100)):
            yield frame
            if number % 5 == 0:  # a navigation system that repeats itself
                yield replace(TARGETS, arrival=frame.arrival)
                yield Pose(arrival=frame.arrival, device="MRToUS", time=frame.time, matrix=np.eye(4))
        for event in SMALL.events(100):
            if event.arrival < 100 + SMALL.holds_end_s:
                yield event
                yield Pose(arrival=event.arrival, device="MRToUS", time=event.arrival, matrix=np.eye(4))

    (recording,) = recorded(folder, events(), SITE.model_copy(update={"registration": "MRToUS"}))
    assert 30 < seconds_of([recording], before=100) < 40
    assert seconds_of([recording]) - seconds_of([recording], before=100) == pytest.approx(SMALL.holds_end_s)
    assert [gap.cause for gap in recording.entries(Gap)] == ["no_tissue"] and not recording.losses
    assert [core.status for core in list(recording.entries(Findings))[-1].cores] == ["ok", "ok"]
    outcome = check_recording(recording)
    assert outcome.passed and outcome.same > 2 * outcome.unverifiable


def test_marks_and_targets_are_recorded_in_air_and_a_fast_sender_gets_no_more_room(folder):
    case, core = Mark(arrival=0, what="case"), Mark(arrival=0, what="core", target="T1")
    events = [*air(0, 50), case, *air(50, 20), TARGETS, *air(70, 20), core, *air(90, 20)]
    first, second = recorded(folder, [replace(each, arrival=n / 1e4) for n, each in enumerate(events)])
    assert seconds_of([first]) < 32 and seconds_of([second]) < 8
    assert [type(each) for each in second.entries(Targets, Mark)] == [Targets, Mark]
    assert check_recording(first).passed and check_recording(second).passed


def test_frames_that_the_site_does_not_name_are_all_kept(folder):
    assert seconds_of(recorded(folder, air(0, 40, "Misnamed"))) == 40


def test_a_bolus_that_nobody_marked_keeps_its_baseline_after_a_long_wait(folder):
    frames = [each for each in SMALL.events(0) if isinstance(each, Frame) and each.device != "RF"]
    random, start = np.random.default_rng(0), frames[0].time
    dark = [
        replace(
            frames[0],
            arrival=time,
            time=time,
            pixels=random.integers(0, 12, frames[0].pixels.shape, np.uint8),
        )
        for time in (start - np.arange(90, 0, -0.2)).tolist()
    ]
    events = [replace(each, arrival=each.arrival + 100, time=each.time + 100) for each in (*dark, *frames)]
    (recording,) = recorded(folder, [TARGETS, *events])
    kept = [frame.time for frame in recording.entries(Frame)]
    assert len(kept) < len(events) - 100
    assert kept[-len(frames) :] == [frame.time + 100 for frame in frames]
    assert any(each.final and each.status == "ok" for each in recording.entries(Perfusion))
    assert check_recording(recording).passed
