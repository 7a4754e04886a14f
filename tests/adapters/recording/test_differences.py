import numpy as np
import pytest

from sonograde.adapters.recording.differences import differences
from sonograde.streamer.results import Grade, Map


def map_with(pixel):
    pixels = np.array([[pixel, 0.5], [np.nan, 1]], np.float32)
    return Map(name="rf.confidence", time=1.0, pixels=pixels, index_to_world=np.eye(4))


@pytest.mark.parametrize(("pixel", "differs"), [(0.5002, False), (0.501, True), (np.nan, True)])
def test_a_map_may_differ_by_another_processor_s_rounding_and_no_more(pixel, differs):
    found = differences(map_with(0.5), map_with(pixel))
    assert [each.words for each in found] == ["at 1.00 s: 1 of 4 differ"] * differs


@pytest.mark.parametrize(("score", "differs"), [(0.50005, False), (0.5002, True)])
def test_a_score_must_agree_more_closely(score, differs):
    recorded, replayed = (Grade(target="T1", time=1.0, status="ok", score=each) for each in (0.5, score))
    assert [each.field for each in differences(recorded, replayed)] == ["score"] * differs
