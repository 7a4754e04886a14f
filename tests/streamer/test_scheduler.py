import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from sonograde.streamer import inbox, scheduler
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Drop, Frame, Mark, Target, Targets, Tick
from sonograde.streamer.results import Grade, Map
from sonograde.streamer.rf.maps import MapMaker
from support.room import LESION, hold_pixels, models, settings
from support.service import wait_for


class Screen:
    def __init__(self):
        self.results = []

    def publish(self, results):
        self.results += results

    def grades(self):
        return {each.time for each in self.results if isinstance(each, Grade) and each.status == "ok"}


@pytest.fixture
def live():
    engine = Engine(settings(), models(), contain_faults=True)
    engine.warm()
    live = scheduler.Scheduler(engine)
    live.outputs.append(Screen())
    live.start()
    live.submit(Targets(arrival=time.perf_counter(), targets=(Target("T", LESION),)))
    yield live
    live.stop(10)


def send(live, numbers, waited_s=0.0):
    for n in numbers:
        arrival = time.perf_counter() - waited_s
        live.submit(Frame(arrival=arrival, device="RF", time=1 + n / 20, pixels=hold_pixels()[n]))


def test_a_stuck_map_delays_no_grade_and_the_next_is_of_the_newest_frame(live, monkeypatch):
    free, picture = threading.Event(), MapMaker.picture
    monkeypatch.setattr(MapMaker, "picture", lambda *arguments: free.wait() and picture(*arguments))
    monkeypatch.setattr("sonograde.streamer.input.SILENCE_S", 600)
    send(live, range(150))
    wait_for(lambda: len(live.outputs[0].grades()) == 51)
    assert live.state.get("map", "rf.malignancy") is None
    free.set()
    wait_for(lambda: getattr(live.state.get("map", "rf.malignancy"), "time", None) == 1 + 149 / 20)


def test_a_map_that_fails_shows_in_health_and_grades_go_on(live, monkeypatch):
    monkeypatch.setattr(MapMaker, "picture", lambda *_: 1 / 0)
    send(live, range(100))
    wait_for(lambda: "maps failed" in "".join(getattr(live.state.get("health"), "problems", ())))
    assert live.outputs[0].grades()


def test_frames_that_have_waited_too_long_are_dropped_and_counted(live):
    send(live, range(100), waited_s=scheduler.LATE_S + 1)
    wait_for(lambda: (health := live.state.get("health")) and health.devices["RF"].dropped == {"late": 100})
    assert not live.outputs[0].grades()


def test_a_sped_up_replay_is_graded_although_its_frames_have_waited(live, monkeypatch):
    monkeypatch.setattr(scheduler, "LATE_S", 600)
    monkeypatch.setattr("sonograde.streamer.input.SILENCE_S", 600)
    send(live, range(110), waited_s=2)
    wait_for(lambda: len(live.outputs[0].grades()) == 11)


def test_a_service_a_second_behind_withdraws_its_grade_and_catches_up_without_losing_the_hold(monkeypatch):
    engine, now = Engine(settings(), models()), 1000.0
    monkeypatch.setattr(scheduler, "time", SimpleNamespace(perf_counter=lambda: now, sleep=time.sleep))
    engine.push(Targets(arrival=now - 8, targets=(Target("T", LESION),)))
    frames = [
        Frame(arrival=now - (149 - n) * 0.045, device="RF", time=1 + n / 20, pixels=hold_pixels()[n])
        for n in range(150)
    ]
    before = [result for frame in frames[:110] for result in engine.push(frame)]
    assert [each.status for each in before if isinstance(each, Grade)][-1] == "ok"
    assert "rf.malignancy" in [each.name for each in engine.drain()]
    behind = scheduler.Scheduler(engine)
    behind.outputs.append(screen := Screen())
    for frame in frames[110:]:
        behind.submit(frame)
    behind.start()
    wait_for(lambda: frames[-1].time in screen.grades())
    behind.stop(10)
    assert screen.grades() == {frame.time for frame in frames[-3:]}
    grade = next(each for each in screen.results if isinstance(each, Grade))
    assert (grade.time, grade.status, grade.last.time) == (frames[110].time, "no_signal", frames[109].time)
    assert next(each for each in screen.results if getattr(each, "name", "") == "rf.malignancy").blank


def test_a_service_that_is_behind_says_so():
    behind = scheduler.Scheduler(Engine(settings(), models()))
    behind.outputs.append(screen := Screen())
    for waited_s in (2.5, 1):
        behind.submit(Tick(arrival=time.perf_counter() - waited_s))
    behind.start()
    wait_for(lambda: any("are late" in "".join(getattr(each, "problems", ())) for each in screen.results))
    wait_for(lambda: "are late" not in "".join(behind.state.get("health").problems))
    behind.stop(10)


def test_stopping_replaces_every_result(live, monkeypatch):
    monkeypatch.setattr("sonograde.streamer.input.SILENCE_S", 600)
    send(live, range(100))
    wait_for(lambda: live.state.get("map", "rf.malignancy"))
    live.stop(10)
    assert live.state.get("grade", "T").status == "no_signal"
    assert all(each.blank for each in live.state.snapshot() if isinstance(each, Map))
    assert live.state.get("health").problems == ("The service has stopped.",)


def test_a_full_inbox_counts_the_frames_it_refuses_and_still_takes_marks():
    queue, pixels = inbox.Inbox(), np.empty((1024, 1024), np.uint8)
    for number in range(300):
        queue.put(Frame(arrival=number, device="RF", time=number, pixels=pixels))
    queue.put(Mark(arrival=300, what="case"))
    *frames, drop, mark = iter(lambda: queue.get(0), None)
    assert (len(frames), mark.what) == (inbox.MAX_BYTES >> 20, "case")
    assert isinstance(drop, Drop)
    assert (drop.device, drop.reason, drop.count) == ("RF", "overload", 300 - len(frames))


def test_a_command_is_answered_in_its_turn_and_never_carried_out_late_or_once_cancelled(live):
    def core(target, lifetime_s=600):
        now = time.perf_counter()
        return live.command(Mark(arrival=now, what="core", target=target), now + lifetime_s)

    free = threading.Event()
    live.outputs.append(SimpleNamespace(publish=lambda results: free.wait(60)))
    live.submit(Targets(arrival=time.perf_counter(), targets=(Target("U", LESION),)))
    late, cancelled, unknown, taken = core("U", lifetime_s=0), core("U"), core("T"), core("U")
    assert cancelled.cancel()
    free.set()
    assert taken.result(60) is None
    assert "in time" in late.result() and "no target is named 'T'" in unknown.result()
    assert [target.cores for target in live.state.get("scene").targets] == [1]
