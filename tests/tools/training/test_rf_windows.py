"""Which window of a recording a core gets."""

from dataclasses import replace

import numpy as np
import pytest

from sonograde.adapters.site import Site
from sonograde.models.errors import InputError
from sonograde.streamer.events import Drop, Mark, Target, TargetEdit, Targets
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.rf import Faults, Hold, RfScanner
from sonograde.tools.simulator.rf_patient import RfPatient
from sonograde.tools.training.extraction import ExtractionJob
from sonograde.tools.training.rf.windows import CoreLocation, read_windows
from support.recordings import record
from support.room import TRACKED

SCANNER = RfScanner.sector(16)
START = 100


def core(at, target="A", time=None):
    return Mark(arrival=START + at + 0.01, what="core", target=target, time=time and START + time)


@pytest.fixture
def windows(tmp_path):
    def read(seconds, others, places=(("A", None),), device="RF", late=False, **faults):
        targets = Targets(arrival=0, targets=(Target("A", (0, 15, 0)), Target("B", (0, 28, 0))))
        site = Site(scanner="phantom", rf=SCANNER.settings(device=device))
        hold = Hold(RfPatient(1), SCANNER, drift_mm=0.02, faults=Faults(**faults))
        frames = (replace(frame, late=late) for frame in hold.events(seconds, START, device[:20]))
        events = sorted([replace(targets, arrival=START), *frames, *others], key=lambda event: event.arrival)
        [path] = record(tmp_path, site, {}, events, map_every=10_000)
        found = read_windows(ExtractionJob(path, site, tuple(CoreLocation(*place, None) for place in places)))
        return found | {"time": found["time"] - START}

    return read


@pytest.mark.parametrize(
    ("mark", "faults", "end_s"),
    [
        pytest.param(core(5.5), {"needles": ((6, 0),)}, 5.5, id="marked before the firing"),
        pytest.param(core(7.5), {"needles": ((6, 0),)}, 5.95, id="marked after it"),
        pytest.param(core(12.5), {"needles": ((6, 0),)}, 5.95, id="marked once a new hold has filled"),
        pytest.param(core(12.5), {"moves": ((6, 6.4),)}, 12.5, id="a move is no firing"),
        pytest.param(core(9, time=5.6), {}, 5.6, id="the mark states an earlier time"),
    ],
)
def test_the_window_is_the_last_before_both_the_mark_and_the_firing(windows, mark, faults, end_s):
    found = windows(mark.arrival - START + 0.7, [mark], **faults)
    assert found["time"] == pytest.approx([end_s])
    assert found["flags"].tolist() == [""]
    assert np.isfinite([found["aligned"], found["plain"], found["drift_removed"]]).all()
    assert not np.allclose(found["plain"], found["drift_removed"])


def test_a_later_core_needs_its_own_hold_and_is_flagged_and_other_rows_get_their_reason(windows):
    places = [("a", 1), ("A", 2), ("A", 3), ("A", 4), ("B", None), ("C", None)]
    found = windows(13, [core(5.2), core(10.6), core(12.5)], places, needles=())
    assert found["status"].tolist() == ["", "", "no_window", "no_core", "no_core", "no_target"]
    assert found["time"][:2] == pytest.approx([5.2, 10.6])
    assert found["flags"][:2].tolist() == ["", "after_core"]
    assert "A, B" in found["reason"][5]


def test_a_window_from_before_the_target_was_moved_is_not_its_own(windows):
    moved = TargetEdit(arrival=START + 6, name="A", position_mm=(0, 22, 0))
    assert windows(7, [moved, core(6.5)], moves=((5.5, 7),))["status"].tolist() == ["no_window"]


@pytest.mark.parametrize("room", [{"device": "RadioFrequency_Reference"}, {"late": True}])
def test_a_device_name_that_was_cut_short_or_a_loaded_service_changes_nothing(windows, room):
    assert windows(6, [core(5.2)], **room)["time"] == pytest.approx([5.2])


def test_a_window_after_a_bolus_is_flagged(windows):
    assert windows(6, [Mark(arrival=START + 1, what="bolus"), core(5.5)])["flags"].tolist() == [
        "after_contrast"
    ]


def test_an_unmarked_bolus_is_flagged_although_the_training_site_has_no_contrast(tmp_path):
    screen, site = DceScanner(96, 64, 2), Site(scanner="phantom", rf=SCANNER.settings())
    events = [
        Targets(arrival=START - 30, targets=(Target("A", (0, 15, 0)),)),
        *Bolus(DcePatient(1), screen).events(30, START - 30),
        *Hold(RfPatient(1), SCANNER, drift_mm=0.02).events(5.2, START),
        core(5.2),
    ]
    [path] = record(tmp_path, site.model_copy(update={"dce": screen.settings()}), {}, events, 10_000)
    assert read_windows(ExtractionJob(path, site, (CoreLocation("A", 1, None),)))["flags"].tolist() == [
        "after_contrast"
    ]


def test_the_contrast_that_a_training_site_lacks_follows_its_name_for_the_probe(tmp_path):
    tracked = Site(rf=SCANNER.settings(**TRACKED), dce=DceScanner().settings(**TRACKED))
    [path] = record(tmp_path, tracked, {}, Hold(RfPatient(1), SCANNER).events(0.2, START), 10_000)
    fitted = ExtractionJob(path, Site(rf=SCANNER.settings(**TRACKED | {"pose": "Other"})), ()).open("rf").site
    assert (fitted.rf.pose, fitted.dce.pose) == ("Other", "Other")


def test_a_hold_from_before_another_targets_core_is_not_used(windows):
    found = windows(8, [core(5.2), core(7.8, "B")], [("A", 1), ("B", 1)], moves=((5.5, 6),))
    assert found["status"].tolist() == ["", "no_window"]


def test_a_recording_of_another_scanner_is_not_used_and_another_geometry_is_pointed_out(tmp_path, caplog):
    [path] = record(tmp_path, Site(scanner="old preset", rf=SCANNER.settings()), {}, [core(0)])
    with pytest.raises(InputError, match="recorded on the scanner 'old preset'"):
        read_windows(ExtractionJob(path, Site(scanner="new preset", rf=RfScanner().settings()), ()))
    assert "another `geometry`" in caplog.text


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize(("first_lost", "status"), [(30, "filling"), (120, "no_window")])
def test_a_core_whose_frames_were_lost_is_not_blamed_on_the_probe(tmp_path, counted, first_lost, status):
    """The probe slides to the target before frame 10, and is then held still."""
    site, events = Site(scanner="phantom", rf=SCANNER.settings()), []
    hold = Hold(RfPatient(1), SCANNER, drift_mm=0.02, faults=Faults(moves=((0.2, 0.5),)))
    for number, frame in enumerate(hold.events(10, START)):
        if number < first_lost or number % 25 >= 15:
            events.append(frame)
        elif counted:
            events.append(Drop(arrival=frame.arrival, device="RF", reason="overload"))
    targets = Targets(arrival=START, targets=(Target("A", (0, 15, 0)),))
    [path] = record(tmp_path, site, {}, [targets, *events, core(10)], map_every=10_000)
    found = read_windows(ExtractionJob(path, site, (CoreLocation("A", 1, None),)))
    [reason] = found["reason"]
    assert "frames were lost" in reason and "probe" not in reason and "Hold" not in reason, reason
    assert found["status"].tolist() == [status]


def test_a_probe_that_moved_is_still_blamed_although_frames_were_lost_long_before(windows):
    found = windows(8, [core(7.9)], lost=(10, 11, 12, 13), moves=((4, 4.5),))
    assert found["status"].tolist() == ["moving"]
