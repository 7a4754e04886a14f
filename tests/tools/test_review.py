"""`sonograde review`: what it serves of a recording, and its controls in Chromium."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import closing
from datetime import datetime
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import numpy as np
import psutil
import pytest
from mcap.reader import make_reader
from mcap.writer import Writer
from playwright.sync_api import expect

from sonograde.adapters.recording.batches import RecordBatch
from sonograde.adapters.recording.case_file import CaseFile
from sonograde.adapters.recording.entries import Gap, NextCase, Opening
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import read_models
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Event, Tick
from sonograde.streamer.results import (
    Grade,
    Guide,
    Map,
    Outlines,
    PlacedTarget,
    Result,
    Scene,
    Suggestion,
    Suggestions,
    as_fields,
)
from sonograde.streamer.state import State
from sonograde.tools.harness.local_service import SONOGRADE
from sonograde.tools.review.index import ResultIndex
from sonograde.tools.review.pictures import Pictures
from sonograde.tools.review.server import Review
from sonograde.tools.simulator.fusion import FusionProcedure
from support.browser import card, on_screen, picture_of, press
from support.commands import run
from support.recordings import SMALL, record

pytestmark = pytest.mark.seconds(10)

FIXTURES = Path(__file__).parents[1] / "fixtures"
MAPS = ("rf.bmode", "rf.malignancy", "dce.picture", "dce.malignancy")
SITE = SMALL.site(None)


@pytest.fixture(scope="module")
def events():
    return list(SMALL.events(0))


@pytest.fixture(scope="module")
def path(tmp_path_factory, events):
    return record(tmp_path_factory.mktemp("case"), SITE, read_models(SITE), events, map_every=20)[0]


@pytest.fixture(scope="module")
def review(path):
    with closing(Review(Recording(path))) as review:
        yield review


def ask(url, address, method="GET", headers=None, **query):
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(method, f"/{address}?{urlencode(query)}", headers=headers or {})
        answer = connection.getresponse()
        return answer.status, answer.read()


def comparable(results):
    return {
        each.key: (as_fields(each), each.pixels.tobytes() if isinstance(each, Map) else None)
        for each in results
        if not isinstance(each, Map) or (each.name in MAPS and not each.blank)
    }


def published_by(path, times_s):
    """What a viewer held at each time, by playing the whole recording in order."""
    state, waiting = State(), sorted(times_s)
    for entry in Recording(path).entries():
        while waiting and isinstance(entry, Event) and entry.arrival > waiting[0]:
            yield waiting.pop(0), comparable(state.snapshot())
        if isinstance(entry, Result):
            state.update([entry])


def rewritten(path, copy):
    """Compress the recording with the mcap library, and sort it by time."""
    with path.open("rb") as source, copy.open("wb") as file:
        writer, channels = Writer(file), {}
        writer.start(library="another tool")
        for _, channel, message in make_reader(source).iter_messages():
            if channel.topic not in channels:
                channels[channel.topic] = writer.register_channel(channel.topic, channel.message_encoding, 0)
            time = message.log_time
            writer.add_message(channels[channel.topic], time, message.data, time, message.sequence)
        writer.finish()
    return copy


@pytest.mark.parametrize("copy", ["original", "rewritten", "cut short"])
def test_a_moment_holds_what_had_been_published_by_then_and_nothing_later(path, tmp_path, copy):
    opened = rewritten(path, tmp_path / "copy.mcap") if copy == "rewritten" else path
    if copy == "cut short":
        opened = tmp_path / "cut.mcap"
        opened.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with closing(ResultIndex(Recording(opened))) as index:
        assert ["cut short" in loss for loss in index.losses] == [True] * (copy == "cut short")
        expected = list(published_by(path, np.arange(0.01, index.timeline.duration_s - 0.1, 0.73)))
        assert any(("map", "rf.malignancy") in held for _, held in expected)
        for time_s, held in reversed(expected):
            assert comparable(index.results_at(time_s, MAPS)) == held, time_s


def test_the_timeline_leads_to_each_hold_core_and_bolus(path):
    with closing(ResultIndex(Recording(path))) as index:
        episodes = index.timeline.episodes
        assert [(each.kind, each.number) for each in episodes] == [
            *[("hold", 1), ("core", 1), ("hold", 2), ("core", 2)],
            ("bolus", 1),
        ]
        for each in episodes:
            shown = {result.key: result for result in index.results_at(each.end_s, MAPS)}
            if each.kind == "hold":
                assert shown["grade", f"T{each.number}"].status == "ok"
            elif each.kind == "core":
                assert shown["findings", ""].cores[-1].target.name == f"T{each.number}" == each.targets[0]
            else:
                assert shown["map", "dce.malignancy"].final
                assert each.start_s == pytest.approx(SMALL.holds_end_s + 5)


def test_holds_on_the_needle_guide_are_told_apart_however_fast_they_came(tmp_path):
    opening = Opening(software="test", started=datetime(2030, 1, 1), arrival=0, case=1, site={}, models={})
    entries = []
    for time in range(6):  # a window that fills in a second, as at 100 frames a second
        fields = {"status": "ok", "spectrum": np.ones(50)} if time % 2 else {"status": "filling"}
        entries += Tick(arrival=time / 10), Guide(grade=Grade(target="guide", time=time / 2, **fields))
    file = CaseFile(tmp_path, opening)
    file.write([RecordBatch(opening, 1, tuple(entries))])
    file.close([])
    with closing(ResultIndex(Recording(file.path))) as index:
        assert [each.end_s for each in index.timeline.episodes] == [0.1, 0.3, 0.5]


def test_playing_shows_each_rf_frame_as_the_room_saw_it(tmp_path):
    procedure = FusionProcedure(spots=SMALL.spots[:1], rf=SMALL.rf, aiming_s=6, hold_s=0, bolus_s=0)
    site, events = procedure.site(None), list(procedure.events(0))
    (path,) = record(tmp_path, site, {}, events)
    engine, state, seen = Engine(site, {}), State(), {}
    for event in events:
        state.update(engine.push(event))
        state.update(engine.make_maps())
        seen[event.arrival] = comparable(
            each for each in state.snapshot() if isinstance(each, Map | Outlines)
        )
    times_s = [each for each in seen if 4 < each < 5.8]  # the probe turns, and a checkpoint is passed
    with closing(ResultIndex(Recording(path))) as index, closing(Pictures(index)) as pictures:
        assert index.replay_start(times_s[0]) is not index.replay_start(times_s[-1] - 0.5)
        for time_s in (*times_s, times_s[3]):
            at_s = time_s + 0.001
            played = comparable(pictures.renew(index.results_at(at_s, MAPS), at_s).result())
            for key in (("map", "rf.bmode"), ("outlines", "rf.bmode")):
                assert played[key] == seen[time_s][key], time_s


def test_a_curve_is_the_one_that_the_service_had_then(review, events):
    engine, times_s, curves = Engine(SITE, {}), [SMALL.holds_end_s + 35, events[-1].arrival - 1], []
    for time_s in times_s:  # the recording has a contrast map every 2 s or more, and the curve is that map's
        _, update = ask(review.url, "moment", at=time_s, pull=json.dumps({"maps": ["dce.pt"]}))
        results = json.loads(update[4 : 4 + int.from_bytes(update[:4], "little")])["results"]
        assert any(each["type"] == "map" for each in results)
        made_s = review._index.bolus_shown_at(time_s)[1]
        assert time_s - 8 < made_s <= time_s
        for event in (each for each in events if (curves[-1][0] if curves else -1) < each.arrival <= made_s):
            engine.push(event)
        curves.append((made_s, engine.curve_at((0.5, 22, 0))))
    outline = [(-1, 20, 0), (2, 20, 0), (2, 24, 0), (-1, 24, 0)]
    region = json.loads(ask(review.url, "curve", at=times_s[-1], outline=json.dumps(outline))[1])
    assert region["measured_db"] == pytest.approx(engine.region_reader()(outline).measured_db)
    assert len(curves[0][1].times_s) < len(curves[1][1].times_s)
    for time_s, (_, curve) in reversed(list(zip(times_s, curves, strict=True))):
        served = json.loads(ask(review.url, "curve", at=time_s, x=0.5, y=22, z=0)[1])
        assert served["measured_db"] == pytest.approx(curve.measured_db)
    assert ask(review.url, "curve", at=SMALL.holds_end_s, x=0.5, y=22, z=0) == (200, b"null")


@pytest.mark.parametrize(
    ("gap", "left"),
    [
        (Gap(cause="slow_disk", device="RF"), {"scene", "grade", "dce.malignancy"}),
        (Gap(cause="full_disk", seconds=5), {"scene"}),
    ],
)
def test_results_that_may_have_changed_in_a_gap_are_not_shown(tmp_path, gap, left):
    opening = Opening(software="test", started=datetime(2030, 1, 1), arrival=0, case=1, site={}, models={})
    placed = {"time": 0, "pixels": np.ones((2, 2), np.float32), "index_to_world": np.eye(4)}
    entries = (
        Tick(arrival=1),
        Scene(case=1, targets=(PlacedTarget(name="T1", position_mm=(0, 1, 0)),)),
        Grade(target="T1", time=0, status="ok", grade="benign"),
        Map(name="rf.malignancy", **placed),
        Map(name="dce.malignancy", final=True, **placed),
        *(gap, Tick(arrival=6), NextCase(), Tick(arrival=9), Scene(case=2, targets=())),
    )
    file = CaseFile(tmp_path, opening)
    file.write([RecordBatch(opening, 1, entries)])
    file.close([])
    with closing(ResultIndex(Recording(file.path))) as index:
        shown = [
            {each.key[1] if each.type == "map" else each.type for each in index.results_at(t, MAPS)}
            for t in (1, 3)
        ]
        assert shown == [{"scene", "grade", "rf.malignancy", "dce.malignancy"}, left]
        assert [each.kind for each in index.timeline.episodes] == ["gap"]
        assert (index.timeline.duration_s, index.results_at(10, MAPS)[0].case) == (6, 1)


def test_a_suggestion_ends_with_its_map_even_if_its_blank_was_not_recorded(tmp_path):
    opening = Opening(software="test", started=datetime(2030, 1, 1), arrival=0, case=1, site={}, models={})
    shown = Map(name="rf.malignancy", time=0, pixels=np.ones((2, 2), np.float32), index_to_world=np.eye(4))
    found = Suggestion(position_mm=(0, 1, 0), area_mm2=50, score=0.9, source=shown.name)
    overlay = Suggestions(source=shown.name, time=0, suggestions=(found,))
    entries = (Tick(arrival=1), shown, overlay, Tick(arrival=2), shown, overlay, Tick(arrival=3), shown)
    file = CaseFile(tmp_path, opening)
    file.write([RecordBatch(opening, 1, entries)])
    file.close([])
    with closing(ResultIndex(Recording(file.path))) as index:
        suggested = [overlay.key in {each.key for each in index.results_at(t, MAPS)} for t in (1, 2, 3)]
    assert suggested == [True, True, False]


def test_a_recording_of_format_1_has_its_episodes_and_its_cores_from_their_marks_on():
    with closing(ResultIndex(Recording(FIXTURES / "format-1" / "case.mcap"))) as index:
        assert [each.kind for each in index.timeline.episodes] == ["hold", "core", "bolus"]
        before, after = ({each.key: each for each in index.results_at(t, MAPS)} for t in (4.99, 5))
    assert before["grade", "T1"].status == "ok"
    assert ("map", "rf.bmode") in before
    assert ("findings", "") not in before
    assert after["findings", ""].cores[0].hold.grade == before["grade", "T1"].grade


def test_no_grade_outlasts_a_restart():
    with closing(ResultIndex(Recording(FIXTURES / "format-2" / "case.mcap"))) as index:
        before, down = (
            {each.type for each in index.results_at(t, MAPS)} for t in (6, 6.05)
        )  # it was down for 0.11 s
    assert "grade" in before
    assert down == {"scene", "findings"}


def test_it_takes_no_command_and_answers_only_its_own_page(review):
    for address in ("control", "reload", "anatomy"):
        assert ask(review.url, address, "POST")[0] == 405
    assert ask(review.url, "timeline", headers={"Origin": "http://elsewhere.example"})[0] == 403
    assert ask(review.url, "timeline", headers={"Host": "elsewhere.example"})[0] == 403
    assert ask(review.url, "moment", at="nan", pull="{}")[0] == 400
    assert ask(review.url, "moment", at=1, pull="[")[0] == 400
    assert ask(review.url, "curve", at=1)[0] == 400


def test_the_command_opens_one_loopback_port_and_writes_nothing(tmp_path):
    copy = Path(shutil.copy(FIXTURES / "format-2" / "case.mcap", tmp_path))
    command = [*SONOGRADE, "review", copy, "--no-browser"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            url = next(filter(None, (re.search(r"http://\S+", line) for line in process.stderr)))[0]
            sockets = [tuple(each.laddr) for each in psutil.Process(process.pid).net_connections()]
            assert sockets == [("127.0.0.1", urlsplit(url).port)]
            assert ask(url, "timeline")[0] == 200
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()
    assert list(tmp_path.iterdir()) == [copy]
    assert copy.read_bytes() == (FIXTURES / "format-2" / "case.mcap").read_bytes()


def test_bad_input_gets_one_message(path, tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    assert "is not a recording" in run("review", tmp_path / "notes.txt", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in run("review", path, "--port", taken.getsockname()[1], status=2).stderr


def test_the_controls_in_chromium(review, browser):
    with browser.new_page() as page:
        faults, posted = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda request: request.method != "GET" and posted.append(request.url))
        page.goto(review.url)
        time, cores = page.locator("#review-time"), page.locator("#core-table td:first-child")
        expect(page.locator("#banner")).to_contain_text(re.compile("Recording of .*, not live"))
        expect(time).to_contain_text("0:00.0 of")

        press(page, "ArrowRight", "Shift+ArrowRight")
        expect(time).to_contain_text("0:05.5 of")
        page.click("#step-back")
        expect(time).to_contain_text("0:05.0 of")

        page.locator(".lane .hold").nth(1).click()
        expect(card(page, "T2").locator(".headline")).to_contain_text("GS")
        assert picture_of(page).std() > 10
        press(page, "c", "n", "u", "i")
        expect(page.locator("#message")).to_contain_text("This is a recording")
        expect(page.locator("#mark-core")).to_be_hidden()
        expect(page.locator("#question")).to_be_hidden()

        page.locator(".lane .bolus").click()
        expect(page.locator("#map-state")).to_have_text("Final")
        page.mouse.click(**on_screen(page, (6, 20, 0)))
        expect(page.locator("#curve-title")).to_have_text("Curve at the cross")
        expect(page.locator("#curve")).to_contain_text("Fit ends")

        # Going back leaves nothing of the later moment.
        page.locator("#scrub").fill("2")
        expect(time).to_contain_text("0:02.0 of")
        expect(page.locator("#map-state")).to_be_hidden()
        expect(page.locator("#curve")).not_to_contain_text("Fit ends")
        press(page, "4")
        expect(cores).to_have_text(["None"])
        page.select_option("#jump", index=2)
        expect(cores).to_have_text(["1"])
        press(page, "PageDown", "PageDown")
        expect(card(page, "T2")).to_have_attribute("aria-current", "true")
        expect(card(page, "T2").locator(".cores")).to_have_text("1 core taken")

        press(page, "Home", "Space")
        expect(time).to_contain_text(re.compile(r"^0:0[1-9]"))
        press(page, "Space")
        expect(page.locator("#play")).to_contain_text("Play")
        paused = page.input_value("#scrub")
        page.wait_for_timeout(300)
        assert page.input_value("#scrub") == paused
        press(page, "End", "ArrowLeft")
        page.click("#play")
        expect(time).to_have_text(re.compile(r"^(\S+) of \1$"))
        expect(page.locator("#play")).to_contain_text("Play")
        assert (faults, posted) == ([], [])
