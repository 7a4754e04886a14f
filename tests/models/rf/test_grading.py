import numpy as np
import pytest

from sonograde.models.rf.grading import PAPER_RULE, class_codes, combine_with_mri, grade_core, malignancy


def rule(**changes):
    return PAPER_RULE.model_copy(update=changes)


def core(g3=0, g4=0, other=0, unknown=0):
    rows = np.vstack([0.1 + 0.6 * np.eye(4), np.full(4, np.nan)]).astype(np.float32)
    return np.repeat(rows, [20 - g3 - g4 - other - unknown, other, g3, g4, unknown], axis=0)


@pytest.mark.parametrize(
    ("rois", "least_count", "grade"),
    [
        ({"other": 20}, 1, "benign"),
        ({"g3": 1}, 1, "GS<=3+4"),
        ({"g3": 1, "g4": 1}, 3, "benign"),
        ({"g3": 2, "g4": 1}, 3, "GS<=3+4"),
        ({"g3": 2, "g4": 2}, 3, "GS>=4+3"),
        ({"g3": 1, "unknown": 1}, 3, "benign"),
        ({"g3": 1, "unknown": 2}, 3, None),
        ({"g4": 16, "unknown": 4}, 3, "GS>=4+3"),
        ({"g4": 15, "unknown": 5}, 3, None),
        ({"unknown": 20}, 3, None),
    ],
)
def test_the_grade_follows_the_counts_and_unknown_is_never_benign(rois, least_count, grade):
    assert grade_core(core(**rois), rule(least_count=least_count)).grade == grade


@pytest.mark.parametrize(
    ("g3", "g4", "tells", "grade"),
    [
        (12, 4, "grades", "GS<=3+4"),
        (3, 1, "grades", "cancer"),
        (8, 6, "grades", "cancer"),
        (6, 10, "grades", "GS>=4+3"),
        (0, 20, "cancer", "cancer"),
        (0, 0, "cancer", "benign"),
    ],
)
def test_a_gleason_grade_needs_a_model_that_tells_them_apart_and_enough_rois_on_one_side(
    g3, g4, tells, grade
):
    thresholds = rule(high_grade_share=0.4, grade_margin=0.5, tells=tells)
    assert grade_core(core(g3, g4), thresholds).grade == grade


def test_scores_are_means_over_the_known_rois():
    posteriors = core(g3=4, g4=2, other=1, unknown=3)
    result = grade_core(posteriors, rule(least_count=3))
    assert result.score == pytest.approx(np.nanmean(malignancy(posteriors))) == (6 * 0.8 + 11 * 0.2) / 17
    assert result.aggressive_score == pytest.approx((2 * 0.7 + 15 * 0.1) / 17)
    assert result.counts == {"benign": 10, "other": 1, "G3": 4, "G4": 2, "unknown": 3}
    assert (
        list(result.rois) == class_codes(posteriors).tolist() == [1] * 10 + [2] + [3] * 4 + [4] * 2 + [0] * 3
    )


def test_mri_decides_unless_it_is_intermediate():
    combined = [combine_with_mri("GS<=3+4", level) for level in ("low", "intermediate", "high")]
    assert combined == ["benign", "GS<=3+4", "GS>=4+3"]
