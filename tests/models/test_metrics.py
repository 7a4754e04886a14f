import math
from dataclasses import astuple

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as reference

from sonograde.models import metrics


@pytest.fixture(params=[1, 12], ids=["ties", "no ties"])
def scored(request):
    random = np.random.default_rng(0)
    truth = random.random(300) < 0.3
    return truth, (truth + random.standard_normal(300)).round(request.param)


def test_estimates_and_their_intervals_equal_a_loop_over_the_drawn_rows():
    random = np.random.default_rng(0)
    truth, patients = np.arange(60) % 2 == 0, np.arange(60) // 3
    score = np.round(truth + random.normal(0, 1, 60))  # with many ties
    draws = np.random.default_rng(0).multinomial(20, np.full(20, 1 / 20), 1000)[:, patients]
    for found, rate in (
        (metrics.auc_estimate(truth, score, patients), lambda rows: metrics.auc(truth[rows], score[rows])),
        (
            metrics.rate_estimate("ppv", truth, score > 0, patients),
            lambda rows: truth[rows][score[rows] > 0].mean(),
        ),
    ):
        values = [rate(np.arange(60).repeat(times)) for times in draws]
        assert astuple(found) == pytest.approx((rate(np.arange(60)), *np.percentile(values, [2.5, 97.5])))


def test_the_roc_curve_and_its_area_are_scikit_learns(scored):
    assert metrics.auc(*scored) == pytest.approx(reference.roc_auc_score(*scored), abs=1e-12)
    np.testing.assert_allclose(
        metrics.roc_curve(*scored), reference.roc_curve(*scored, drop_intermediate=False)
    )


def test_rates_are_scikit_learns(scored):
    truth, called = scored[0], scored[1] > 0.4
    assert metrics.rates(truth, called) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(truth, called),
            "sensitivity": reference.recall_score(truth, called),
            "specificity": reference.recall_score(truth, called, pos_label=False),
            "ppv": reference.precision_score(truth, called),
            "npv": reference.precision_score(truth, called, pos_label=False),
        }
    )


def test_the_confusion_matrix_is_scikit_learns():
    labels = ["benign", "low", "high"]
    truth, called = np.random.default_rng(0).choice(labels, (2, 50))
    expected = reference.confusion_matrix(truth, called, labels=labels)
    np.testing.assert_array_equal(metrics.confusion(truth, called, labels), expected)


def test_a_figure_that_the_data_cannot_give_is_nan():
    assert math.isnan(metrics.auc([True, True], [0.1, 0.9]))
    assert math.isnan(metrics.auc([], []))
    assert math.isnan(metrics.auc_estimate([], [], []).value)
    assert math.isnan(metrics.rates([False], [False])["sensitivity"])
    assert metrics.spread([0.5, math.nan, 0.7]).count == 2


def test_more_cores_of_the_same_patients_do_not_narrow_an_interval(scored):
    truth, score = (each[:40] for each in scored)
    once = metrics.auc_estimate(truth, score, np.arange(40))
    copied = metrics.auc_estimate(np.tile(truth, 9), np.tile(score, 9), np.tile(np.arange(40), 9))
    independent = metrics.auc_estimate(np.tile(truth, 9), np.tile(score, 9), np.arange(360))
    assert once.low < once.value < once.high
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high))
    assert independent.high - independent.low < 0.5 * (once.high - once.low)


def test_a_perfect_figure_of_a_few_patients_is_not_certain():
    truth, patients = np.arange(30) < 12, np.arange(30) // 3
    found = (
        metrics.rate_estimate("sensitivity", truth, truth, patients),
        metrics.rate_estimate("specificity", truth, truth | True, patients),
        metrics.auc_estimate(truth, truth, patients),
    )
    for estimate, (right, trials) in zip(found, ((4, 4), (0, 6), (4, 4)), strict=True):
        assert (estimate.low, estimate.high) == pytest.approx(tuple(binomtest(right, trials).proportion_ci()))
