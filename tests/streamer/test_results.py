import json
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sonograde.adapters.console.update import Pull, encode_update
from sonograde.adapters.links.igtl.state_string import StateString
from sonograde.adapters.links.zeromq.messages import parts_for_result, read_result
from sonograde.models.arrays import Floats
from sonograde.streamer.results import Findings, Grade, Perfusion, PlacedTarget, Result, Scene
from sonograde.streamer.state import State


@dataclass(frozen=True, kw_only=True, eq=False)
class Contour(Result):
    """A result that no adapter has heard of, and that is no reading."""

    type: ClassVar[str] = "contour"

    name: str
    case: int
    points_mm: Floats

    @property
    def key(self):
        return self.type, self.name

    def outlasts(self, scene):
        return self.case == scene.case


def contour(name):
    return Contour(name=name, case=1, points_mm=np.array([1.0, 2.0]))


def test_the_state_keeps_each_result_by_its_key_until_a_scene_ends_it():
    state, newest = State(), contour("gland")
    readings = [kind(target=name, time=1, status="filling") for kind in (Grade, Perfusion) for name in "AB"]
    state.update([*readings, Findings(case=1), contour("gland"), contour("lesion"), newest])
    state.update([Scene(case=1, targets=(PlacedTarget(name="A", position_mm=None),))])
    assert state.get("contour", "gland") is newest
    assert [each.key for each in state.snapshot()] == [
        *[("scene", ""), ("grade", "A"), ("perfusion", "A"), ("findings", "")],
        *[("contour", "gland"), ("contour", "lesion")],
    ]
    state.update([Scene(case=2, targets=())])
    assert [each.type for each in state.snapshot()] == ["scene"]


def test_a_new_result_type_goes_out_on_both_links_and_to_the_console():
    result, brief = contour("gland"), {"type": "contour", "name": "gland", "case": 1}
    whole = brief | {"points_mm": [1, 2]}
    assert read_result(parts_for_result(result), 0).fields == whole
    assert json.loads(encode_update([result], Pull())[4:])["results"] == [whole]
    assert json.loads(StateString().write([result]))["results"] == [brief]
