import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonograde.adapters.links.igtl.labels import marker_for
from sonograde.adapters.links.igtl.state_string import StateString
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.streamer.results import (
    BolusStatus,
    DeviceHealth,
    Grade,
    Perfusion,
    PlacedTarget,
    Scene,
    StreamHealth,
    as_fields,
)
from support.igtl import Peer, results_in, visible_labels
from support.links import grade, health, igtl_rig, picture, scene

REASON = "The probe is moving. Hold it still on the target for five seconds."
FLAGS = ("after_contrast", "after_core")


def perfusion(target="T1", **changes):
    parameters = dict.fromkeys(PARAMETERS, 12.345678)
    fields = {"score": 0.8234567, "confidence": 0.7, "model": "phantom-dce-0123456789ab", "simulated": True}
    fields |= {
        "bolus": BolusStatus(state="interrupted", number=12, elapsed_s=123.456, marked=True),
        "intervals": dict.fromkeys(["mu", "kappa", "pt"], (0.0123456, 123.456)),
        "flags": ("plane_unverified",),
    }
    return Perfusion(
        target=target, time=1.8e9 + 0.123456, status="ok", parameters=parameters, **fields | changes
    )


def full_state(names):
    quality = {"motion_mm": 0.456789, "snr_db": 23.45678, "firing_time": 1.8e9 - 0.123456}
    risk = {"risk": 0.123456, "risk_sources": ("rf", "contrast", "mri"), "risk_model": "risk-0123456789ab"}
    earlier = [
        grade(name, 1.8e9 + 0.123456, flags=FLAGS, combined_grade="GS>=4+3", **quality, **risk)
        for name in names
    ]
    moving = [
        Grade(
            target=last.target,
            time=1.8e9,
            status="moving",
            reason=REASON,
            last=last,
            pre_core=last,
            **quality,
        )
        for last in earlier
    ]
    devices = {name: DeviceHealth(received=9, used=8, dropped={"late": 1}, rate_hz=20.0) for name in names}
    return [*moving, *map(perfusion, names), health(*names[:12], devices=devices)]


def test_the_state_string_has_the_same_fields_as_the_other_outputs_but_rounded_and_without_bulk():
    result = grade(time=1.8e9 + 0.123456, score=np.float32(0.61234567), aggressive_score=float("nan"))
    (written,) = json.loads(StateString().write([result]))["results"]
    expected = as_fields(result) | {"score": 0.6123}
    del expected["spectrum"], expected["rois"]
    assert written == expected


def test_fifty_ordinary_targets_keep_their_reasons_parameters_and_last_grades():
    text = StateString().write(full_state([f"left apex {n}" for n in range(50)]))
    results = json.loads(text)["results"]
    assert len(text) <= 65535 and len(results) == 101
    assert results[49]["reason"] == REASON and results[49]["last"]["counts"]["G4"] == 8
    assert results[99]["target"] == "left apex 49" and results[99]["parameters"]["mu"] == 12.35


def test_thirty_targets_lose_nothing_and_a_firings_time_keeps_its_digits():
    state = json.loads(StateString().write(full_state([f"left apex {n}" for n in range(30)])))
    moving, contrast = state["results"][0], state["results"][30]
    assert "shortened" not in state
    assert (moving["firing_time"], moving["last"]["snr_db"]) == (1.8e9 - 0.123456, 23.46)
    assert (contrast["bolus"]["number"], contrast["intervals"]["mu"]) == (12, [0.01235, 123.5])


@pytest.mark.parametrize("letter", ["x", "é", "前", "𝒜", "\x01", '"', "\ud800"], ids=ascii)
def test_fifty_of_the_longest_names_fit_and_stay_distinct(letter):
    text = StateString().write(full_state([f"{letter * 126}{n:02}" for n in range(50)]))
    results = json.loads(text)["results"]
    assert len(text) <= 65535 and len(results) == 101
    assert len({result["target"] for result in results[:100]}) == 50
    assert all(each["last"]["grade"] == "GS>=4+3" and each["last"]["simulated"] for each in results[:50])
    assert all(each["simulated"] for each in results[50:100])


def test_more_results_than_any_level_can_hold_still_fit_and_say_so():
    state = json.loads(text := StateString().write(full_state([f"{'x' * 120}{n}" for n in range(150)])))
    assert len(text) <= 65535 and state["shortened"] and len(state["results"]) > 150


@pytest.mark.parametrize(
    ("reading", "contrast", "label"),
    [
        (grade(), None, "T1: GS>=4+3 (12/20) [simulated]"),
        (grade(simulated=False, grade="cancer"), None, "T1: cancer (12/20)"),
        (Grade(target="T1", time=1, status="moving", last=grade()), None, "T1: moving"),
        (grade(simulated=False), perfusion(final=True), "T1: GS>=4+3 (12/20), contrast 0.82 [simulated]"),
        (None, perfusion(simulated=False), "T1: contrast 0.82 provisional"),
        (None, Perfusion(target="T1", time=1, status="filling"), "T1: filling"),
        (
            grade(simulated=False, flags=("after_core",), pre_core=grade(grade="GS<=3+4")),
            None,
            "T1: GS>=4+3 (12/20) after core, was GS<=3+4",
        ),
        (grade(simulated=False, combined_grade="benign"), None, "T1: GS>=4+3 (12/20), MRI override benign"),
    ],
)
def test_a_label_holds_the_grade_or_the_status(reading, contrast, label):
    assert marker_for("T1", (0, 0, 0), [*filter(None, (reading, contrast))]).label == label


@given(st.text(min_size=1, max_size=128))
def test_no_name_pushes_the_grade_or_its_warnings_out_of_the_label(name):
    label = marker_for(name, (0, 0, 0), [grade(flags=FLAGS, pre_core=grade()), perfusion()]).label
    assert len(label.encode()) <= 63 and label[0] == name[0]
    assert "GS>=4+3 (12/20) after contrast+core" in label and label.endswith("[simulated]")


def test_a_map_is_sent_as_bytes_in_its_place_and_a_blank_as_zeros():
    matrix = np.array([[0, 0.5, 0, 10], [0.6, 0, 0.8, -20], [0.8, 0, -0.6, 30], [0, 0, 0, 1]])
    pixels = np.array([[np.nan, 0, 0.5], [1, 0.25, np.nan]], np.float32)
    with igtl_rig() as rig, Peer.connect(rig.port) as viewer:
        rig.publish(picture("dce.malignancy", 7.25, pixels, index_to_world=matrix))
        shown = viewer.until("SonogradeDCE", lambda image: image.timestamp == 7.25)
        assert shown.image.dtype == np.uint8 and shown.image.tolist() == [[[0, 1, 128], [255, 65, 0]]]
        assert shown.ijk_to_world_matrix == pytest.approx(matrix, abs=1e-5)
        assert shown.world_coordinate_system == "ras"
        rig.publish(picture("dce.malignancy", 8, pixels * np.nan, blank=True))
        assert not viewer.until("SonogradeDCE", lambda image: image.timestamp == 8).image.any()


def test_points_follow_the_scene_down_to_an_empty_list():
    with igtl_rig() as rig, Peer.connect(rig.port) as viewer:
        unplaced = PlacedTarget(name="unplaced", position_mm=None)
        rig.publish(Scene(case=1, targets=(*scene("Läsion", "T2").targets, unplaced)), grade("T2"))
        listed = viewer.until("SonogradeTargets", visible_labels)
        assert listed.names == ["Läsion", "T2: GS>=4+3 (12/20) [simulated]"]
        assert listed.positions == [(0, 20, 0), (1, 20, 0)] and listed.groups == ["Unselected", "Selected"]
        rig.publish(scene())
        viewer.until("SonogradeTargets", lambda points: not visible_labels(points))
        assert results_in(viewer.latest["Sonograde"]) == []


def test_the_status_says_whether_all_is_well_and_that_a_model_is_simulated():
    with igtl_rig() as rig, Peer.connect(rig.port) as viewer:
        rig.publish(health(streams={"rf": StreamHealth(device="RF", status="ok", simulated=True)}))
        status = viewer.until("SonogradeStatus")
        assert status.code == 1 and "simulated" in status.text
        rig.publish(health("The disk is full."))
        assert viewer.until("SonogradeStatus", lambda status: status.code != 1).text == "The disk is full."
        rig.publish(health(notices=("Case 3 was resumed.",)))
        assert viewer.until("SonogradeStatus", lambda status: status.code == 1).text.endswith("resumed.")
