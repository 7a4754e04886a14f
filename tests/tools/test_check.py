from dataclasses import replace

import numpy as np
import pytest

from sonograde.adapters.recording.batches import RecordBatch
from sonograde.adapters.recording.case_file import CaseFile
from sonograde.adapters.recording.check import check_recording
from sonograde.adapters.recording.entries import Closing, Gap, Opening
from sonograde.adapters.recording.reader import Recording
from sonograde.adapters.site import read_models
from sonograde.streamer.events import Frame, Mark, ModelChange, Target, Targets, Tick
from sonograde.streamer.results import Grade, Map, Perfusion
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_patient import RfPatient
from support.recordings import SMALL, record, retrained

SITE = SMALL.site(None)
RF_SITE = SITE.model_copy(update={"dce": None})
TARGETS = Targets(arrival=0, targets=(Target("A", (0, 20, 0)),))


def hold(seconds, start=0.0, scanner=SMALL.rf):
    return list(Hold(RfPatient(1), scanner, drift_mm=0.02).events(seconds, start))


def with_model(folder):
    return RF_SITE.model_copy(update={"rf": RF_SITE.rf.model_copy(update={"model": folder.path})})


def rewritten(recording, folder, change):
    """A copy with each entry replaced by what `change` makes of it."""
    entries = (each for each in recording.entries() if not isinstance(each, Opening | Closing))
    file = CaseFile(folder, recording.opening)
    file.close([RecordBatch(recording.opening, 1, (change(entry),)) for entry in entries])
    return Recording(file.path)


def once(matches, change):
    """Changes the first entry that matches."""
    chances = iter([True])
    return lambda entry: change(entry) if matches(entry) and next(chances, False) else entry


@pytest.fixture(scope="module")
def procedure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("procedure")
    return Recording(*record(folder, SITE, read_models(SITE), SMALL.events(0), map_every=25))


@pytest.fixture(scope="module")
def long_hold(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hold")
    return Recording(*record(folder, RF_SITE, read_models(RF_SITE), [TARGETS, *hold(15)], map_every=10))


def is_ok(entry):
    return isinstance(entry, Grade) and entry.status == "ok"


def test_a_whole_procedure_agrees_with_itself(procedure):
    outcome = check_recording(procedure)
    recorded = [
        each for each in procedure.results() if each.type != "health" and not getattr(each, "blank", 0)
    ]
    assert outcome.passed, outcome.summary()
    assert (outcome.same, outcome.unverifiable) == (len(recorded), 0)
    assert any(map(is_ok, recorded))
    assert any(isinstance(each, Perfusion) and each.final for each in recorded)
    assert any(isinstance(each, Map) and each.final for each in recorded)


@pytest.mark.parametrize(("error", "passes"), [(5e-5, True), (2e-4, False)])
def test_a_score_may_differ_by_rounding_and_no_more(long_hold, tmp_path, error, passes):
    change = once(is_ok, lambda grade: replace(grade, score=grade.score + error))
    outcome = check_recording(rewritten(long_hold, tmp_path, change))
    assert (outcome.passed, outcome.different) == (passes, not passes)
    assert ("grade 'A', score" in outcome.summary()) != passes


@pytest.mark.parametrize("value", [2.0, np.nan])
def test_one_wrong_pixel_fails(long_hold, tmp_path, value):
    def spoil(shown):
        pixels = shown.pixels.copy()
        pixels.flat[np.nanargmax(pixels)] = value
        return replace(shown, pixels=pixels)

    change = once(lambda entry: isinstance(entry, Map) and entry.name == "rf.malignancy", spoil)
    outcome = check_recording(rewritten(long_hold, tmp_path, change))
    assert list(outcome.fields) == [("map 'rf.malignancy'", "pixels")]


def test_a_result_that_only_the_service_gave_fails(long_hold, tmp_path):
    change = once(is_ok, lambda grade: replace(grade, target="B"))
    assert "only recorded" in check_recording(rewritten(long_hold, tmp_path, change)).summary()


def test_a_reload_is_followed_and_a_model_that_the_case_never_used_fails(tmp_path):
    models, new = read_models(RF_SITE), retrained(tmp_path / "new")
    frames = hold(7)
    events = [TARGETS, *frames[:120], ModelChange(arrival=6, stream="rf", folder=new), *frames[120:]]
    reloaded = Recording(*record(tmp_path / "reloaded", RF_SITE, models, events, map_every=10))
    assert {grade.model for grade in reloaded.results() if is_ok(grade)} == {
        models["rf"].identity,
        new.identity,
    }
    for site in (None, RF_SITE, with_model(new)):
        assert check_recording(reloaded, site).passed
    plain = Recording(*record(tmp_path / "plain", RF_SITE, models, [TARGETS, *frames], map_every=10))
    assert {"score", "model", "pixels"} <= {
        name for _, name in check_recording(plain, with_model(new)).fields
    }


def shed(start_s, end_s):
    return lambda entry: (
        Gap(cause="slow_disk", device="RF")
        if isinstance(entry, Frame) and start_s <= entry.time < end_s
        else entry
    )


def test_windows_that_touch_a_gap_are_unverifiable_and_later_ones_are_checked(long_hold, tmp_path):
    whole = check_recording(long_hold)
    outcome = check_recording(rewritten(long_hold, tmp_path, shed(5.5, 6)))
    assert outcome.passed, outcome.summary()
    assert 110 <= outcome.unverifiable <= 200
    assert outcome.same + outcome.unverifiable == whole.same
    assert "unverifiable" in outcome.summary()
    assert "the disk was too slow" in outcome.summary()


def test_a_gap_excuses_neither_another_model_nor_a_later_hold(tmp_path):
    events = [TARGETS, *hold(6), Tick(arrival=8), *hold(7, start=10)]
    recording = Recording(*record(tmp_path / "whole", RF_SITE, read_models(RF_SITE), events, map_every=10))
    holed = rewritten(recording, tmp_path, shed(5.5, 5.52))
    assert check_recording(holed).passed
    assert not check_recording(holed, with_model(retrained(tmp_path / "new"))).passed
    change = once(lambda entry: is_ok(entry) and entry.time > 16.5, lambda grade: replace(grade, score=2.0))
    assert check_recording(rewritten(holed, tmp_path, change)).different == 1


def test_a_gap_in_a_resampled_hold_is_no_difference(tmp_path):
    events = [TARGETS, *hold(14, scanner=RfScanner.sector(12, rate_hz=47))]
    recording = Recording(*record(tmp_path / "whole", RF_SITE, read_models(RF_SITE), events, map_every=25))
    outcome = check_recording(rewritten(recording, tmp_path, shed(2.1, 2.3)))
    assert outcome.passed, outcome.summary()
    assert outcome.unverifiable > 300


def test_damage_anywhere_is_no_difference(procedure, tmp_path):
    data = bytearray(procedure.path.read_bytes())
    for share in (0.2, 0.5, 0.97):
        data[int(share * len(data))] ^= 0xFF
    (tmp_path / "damaged.mcap").write_bytes(data)
    outcome = check_recording(Recording(tmp_path / "damaged.mcap"))
    assert outcome.passed, outcome.summary()
    assert outcome.unverifiable
    assert "damaged" in outcome.summary()


def test_every_case_of_a_day_replays_alone(tmp_path):
    events = [TARGETS, *hold(5.5), Mark(arrival=6, what="case"), replace(TARGETS, arrival=7), *hold(5.5, 8)]
    events += [Tick(arrival=15), Tick(arrival=700), *hold(5.5, 710)]  # ten idle minutes keep the targets
    events += [replace(frame, arrival=frame.arrival - 1280) for frame in hold(5.5, 2000)]  # a clock step
    paths = record(tmp_path, RF_SITE, read_models(RF_SITE), events, map_every=10)
    assert [Recording(path).opening.case for path in paths] == [1, 2, 3]
    for recording in map(Recording, paths):
        outcome = check_recording(recording)
        assert outcome.passed, outcome.summary()
        assert outcome.same > 100
        assert any(map(is_ok, recording.results()))
