"""Files of targets and anatomy, through `send` and `analyze`, the links and a recording."""

import shutil
import struct

import numpy as np
import pytest

from sonograde.adapters.links.client import open_receiver
from sonograde.adapters.links.igtl.framing import IgtlMessage
from sonograde.adapters.links.igtl.inputs import events_from
from sonograde.adapters.links.zeromq.messages import event_from, parts_for_event
from sonograde.adapters.recording.check import check_recording
from sonograde.adapters.recording.findings import read_record
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.recording.recorder import Recorder
from sonograde.adapters.site import Site
from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Anatomy, CaseLabel, Frame, Lesion, Mark, Target, TargetEdit, Targets
from sonograde.streamer.results import Guide, Outlines, Scene, Suggestion, Suggestions
from support.anatomy import ball, stl
from support.commands import last, rows_of, run, run_json
from support.links import first, igtl_rig, zmq_rig
from support.recordings import record
from support.room import LESION, SCANNER, hold_pixels, models
from support.service import wait_for

GLAND = ball((0, 18, 0), 10)
SITE = Site(scanner="phantom", rf=SCANNER.settings(needle_guide_mm=(0, 20)))
ANATOMY = Anatomy(arrival=0, gland=GLAND, lesions=(Lesion("L", ball(LESION, 3), "high"),))


@pytest.fixture
def files(tmp_path):
    (tmp_path / "outline.stl").write_bytes(stl(GLAND))
    (tmp_path / "läsion MRI low.stl").write_bytes(stl(ball((1, 12, 0), 2), "LPS"))
    (tmp_path / "list.csv").write_text("name,x,y,z\nT,0,-30,0")
    return tmp_path


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    frames = [
        Frame(arrival=1 + n / 20, device="RF", time=1 + n / 20, pixels=pixels)
        for n, pixels in enumerate(hold_pixels()[:115])
    ]
    events = [ANATOMY, *frames, Mark(arrival=6.75, what="core"), CaseLabel(arrival=6.8, label="=P17")]
    (path,) = record(tmp_path_factory.mktemp("case"), SITE, models(), events, map_every=10)
    return path


@pytest.mark.parametrize("rig", [igtl_rig, zmq_rig])
def test_send_gives_a_link_targets_lesions_and_the_gland_or_nothing(rig, files):
    with rig() as link:
        to, given = ("--to", link.frames_url), (files / "läsion MRI low.stl", files / "list.csv")
        assert "--axes" in run("send", *given, *to, status=2).stderr
        assert "1 target and 1 lesion" in run("send", *given, "--axes", "lps", *to).stderr
        link.wait(Anatomy)
        run("send", files / "outline.stl", "--gland", *to)
        ((lesion,), ()), (none, gland) = zip(
            *((e.lesions, e.gland) for e in link.wait(Anatomy, 2)), strict=True
        )
        assert [each.targets for each in link.of(Targets)] == [(Target("T", (0, 30, 0)),)]
    assert (lesion.name, lesion.mri, none) == ("läsion", "low", None)
    assert lesion.surface.vertices_mm.mean(axis=0) == pytest.approx((-1, -12, 0), abs=1e-4)
    assert gland.vertices_mm[gland.triangles] == pytest.approx(GLAND.vertices_mm[GLAND.triangles], abs=1e-4)


def test_a_surface_that_is_cut_short_on_a_link_is_dropped_and_the_room_is_told():
    header, raw = parts_for_event(ANATOMY)
    polydata = memoryview(struct.pack(">10I", 4, 0, 0, 0, 0, 4, 64, 0, 0, 0))
    drops = [
        event_from([memoryview(header), memoryview(raw)[:-12]], 0, ""),
        *events_from(IgtlMessage("POLYDATA", "SonogradeGland", 0, polydata), 0, ""),
    ]
    assert [(each.reason, each.control) for each in drops] == [("malformed", "targets")] * 2
    assert not events_from(IgtlMessage("POLYDATA", "NeedleModel", 0, polydata), 0, "")


@pytest.mark.parametrize("rig", [igtl_rig, zmq_rig])
def test_suggestions_go_out_on_a_link(rig):
    found = Suggestion(position_mm=(1, 20, 3), area_mm2=40.0, score=0.9, source="rf.malignancy", target="T1")
    with rig() as link:
        link.publish(Suggestions(source="rf.malignancy", time=1, suggestions=(found,), simulated=True))
        with open_receiver(link.results_url) as receiver:
            assert first(receiver, "suggestions").fields["suggestions"][0]["position_mm"] == [1, 20, 3]
            if rig is igtl_rig:
                (point,) = first(receiver, "suggested_points").fields["points"]
                assert (point["label"], point["position_mm"]) == (
                    "RF 1: 0.90, 40 mm2 [simulated] at T1",
                    (1, 20, 3),
                )
                link.publish(Suggestions(source="rf.malignancy", time=2, blank=True))
                assert first(receiver, "suggested_points", lambda fields: not fields["points"])


def test_a_recording_replays_its_outlines_and_suggestions_and_would_notice_others(recording):
    opened = Recording(recording)
    assert {type(each) for each in opened.results()} >= {Guide, Outlines, Suggestions}
    outcome = check_recording(opened)
    assert (outcome.different, outcome.unverifiable, outcome.losses) == (0, 0, [])
    moved = SITE.model_copy(update={"rf": SCANNER.settings(needle_guide_mm=(0, 25))})
    differing = {what for what, _ in check_recording(opened, moved).fields}
    assert differing >= {"outlines 'rf.bmode'", "suggestions 'rf.malignancy'"}


def test_the_label_and_the_guides_core_reach_the_sheet(recording, tmp_path):
    run("inspect", recording, "--sheet", tmp_path / "sheet.csv")
    (row,) = rows_of(tmp_path / "sheet.csv")
    assert (row["target"], row["core"], row["case_label"]) == ("guide", "1", "'=P17")


def test_analyze_adds_the_files_to_a_recordings_own_and_their_gland_wins(recording, files):
    (files / "small.stl").write_bytes(stl(ball((0, 10, 0), 3)))
    results = run_json(
        "analyze", recording, "--targets", files / "list.csv", "--axes", "LPS", "--gland", files / "small.stl"
    )
    assert {each["name"] for each in last(results, "scene")["targets"]} == {"T", "L"}
    assert last(results, "grade", target="T")["status"] == "ok"
    gland, *_ = last(results, "outlines")["outlines"]
    assert np.reshape(gland["points_mm"], (-1, 3))[:, 1].max() == pytest.approx(13, abs=0.05)
    assert "suggestions" not in {each["type"] for each in results}  # the lesion lies outside this gland


def test_anatomy_survives_two_restarts_and_is_not_in_every_checkpoint(tmp_path):
    def serve(number, *events):
        """Run a service, and leave its recording for the next one as a kill would."""
        folder = tmp_path / str(number)
        site = SITE.model_copy(update={"recordings": folder, "reserve_gb": 0})
        engine = Engine(site, {})
        recorder = Recorder(site, {}, engine)
        for event in [*recorder.resuming(), *events, CaseLabel(arrival=0, label=f"run {number}")]:
            recorder.took(event, engine.push(event))
        path = folder / wait_for(lambda: recorder.health().written_bytes and recorder.health().file)
        wait_for(lambda: read_record(Recording(path)).findings.label == f"run {number}")
        shutil.copytree(folder, tmp_path / str(number + 1))
        recorder.close(30)
        return engine, path

    large = ball((0, 18, 0), 10, 6)
    _, path = serve(0, Anatomy(arrival=0, gland=large, lesions=ANATOMY.lesions))
    assert path.read_bytes().count(b"vertices_mm") == 4  # two surfaces, and their spare copies
    serve(1, TargetEdit(arrival=0, name="L", new_name="apex"))
    engine, path = serve(2)
    assert np.array_equal(engine.anatomy().gland.vertices_mm, large.vertices_mm)
    assert [each.name for each in engine.anatomy().lesions] == ["apex"]
    assert next(each.label for each in Recording(path).entries(Scene) if each.resumed) == "run 0"
