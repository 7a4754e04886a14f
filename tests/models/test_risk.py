"""The risk model on drawn scores, which share no code with the simulator."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score

from sonograde.models import metrics
from sonograde.models.risk import RiskInputs, fit_risk, regression_for, risks
from sonograde.models.validation import SampleSet, cross_validate, patient_splits
from sonograde.tools.training.risk.metrics import risk_metrics


def drawn(seed, separations, patients=200, missing=0.0):
    """Three cores a patient. Each source errs on its own, and partly alike in all of a patient's cores."""
    random, owners = np.random.default_rng(seed), np.arange(patients).repeat(3)
    truth = random.random(len(owners)) < expit(random.normal(-0.9, 0.8, patients))[owners]
    errors = 0.5 * random.normal(size=(3, patients))[:, owners] + 0.87 * random.normal(size=(3, len(owners)))
    rf, contrast, mri = np.outer(separations, truth) + errors
    aggressive = expit(rf - 2) * random.uniform(0.2, 1, len(rf))
    levels = np.array(["low", "intermediate", "high"])[np.digitize(mri, (0, 1))]
    sources = zip(zip(expit(rf - 2), aggressive, strict=True), expit(3 * contrast - 1), levels, strict=True)
    cores = [RiskInputs(*(None if random.random() < missing else each for each in core)) for core in sources]
    return cores, truth, owners


def evaluated(cores, truth, patients):
    folds = cross_validate(
        patient_splits(SampleSet(patients, truth), 5),
        lambda sets: [fit_risk([cores[at] for at in own], truth[own], patients[own]) for own in sets],
        lambda model, test: risks(model, [cores[at] for at in test]),
    )
    return risk_metrics(cores, truth, patients, folds, seed=0)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_sources_that_err_independently_beat_the_best_of_them_and_are_calibrated(missing):
    figures = evaluated(*drawn(0, (1.2, 1.0, 1.1), missing=missing))
    assert figures["auc"].value > max(each["auc"].value for each in figures["sources"].values())
    assert all(each["gain"].low > 0 for each in figures["sources"].values())
    assert figures["calibration"].error < 0.05


@pytest.mark.parametrize("source", range(3))
def test_two_sources_of_noise_do_not_spoil_the_third(source):
    figures = evaluated(*drawn(0, 1.2 * np.eye(3)[source]))
    assert figures["auc"].value > [*figures["sources"].values()][source]["auc"].value - 0.02


def test_a_source_that_training_never_lacked_may_be_missing_later():
    model = fit_risk(*drawn(1, (1.2, 1.0, 1.1)))
    cores, truth, _ = drawn(2, (1.2, 1.0, 1.1), patients=1000)
    before_the_bolus = [RiskInputs(each.rf, None, each.mri) for each in cores]
    assert regression_for(model, before_the_bolus[0]).uses == ("rf", "mri")
    assert metrics.calibration(truth, risks(model, before_the_bolus)).error < 0.05
    assert np.isnan(risks(model, [RiskInputs()])).all()


def test_calibration_skipping_and_differences_agree_with_plain_loops():
    random, patients = np.random.default_rng(0), np.arange(100).repeat(3)
    score = random.random(300)
    truth, coarse = random.random(300) < score**2, score.round(1)
    observed, predicted = calibration_curve(truth, score, n_bins=10, strategy="quantile")
    assert metrics.calibration(truth, score).error == pytest.approx(abs(observed - predicted).mean())

    threshold = max(each for each in coarse if (coarse[truth] >= each).mean() >= 0.95)
    assert metrics.sensitive_threshold(truth, coarse, 0.95) == threshold
    skipped = metrics.skipped_estimate(truth, coarse, patients, 0.95)
    assert skipped.low < skipped.value == pytest.approx((coarse < threshold).mean())

    noisy = score + random.normal(0, 0.15, 300)
    paired, alone = (
        metrics.auc_difference(truth, score, noisy, patients),
        metrics.auc_estimate(truth, score, patients),
    )
    assert paired.value == pytest.approx(roc_auc_score(truth, score) - roc_auc_score(truth, noisy))
    assert paired.low < paired.value < paired.high < paired.low + 0.7 * (alone.high - alone.low)
    folds, sides = patients % 2, [patients % 2 == fold for fold in (0, 1)]
    aucs = [roc_auc_score(truth[own], coarse[own]) for own in sides]
    within = np.average(aucs, weights=[truth[own].sum() * (~truth[own]).sum() for own in sides])
    assert metrics.auc_estimate(truth, coarse + folds, patients, folds=folds).value == pytest.approx(within)
    assert metrics.auc_difference(truth, score, score, patients) == metrics.Estimate(0, 0, 0)
