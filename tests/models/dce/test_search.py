import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from sonograde.models.dce.classifier import VARIANCE_FLOOR, Classification, scale_of
from sonograde.models.dce.exclusion import exclusion_curves, over_patients
from sonograde.models.dce.folds import Recipe, call_by_threshold, fit, run_fold
from sonograde.models.dce.parameters import PARAMETERS
from sonograde.models.dce.pixels import MEASURES
from sonograde.models.dce.search import candidates, rank_sets
from sonograde.models.errors import InputError
from support.dce_pixels import gaussian_pixels


def test_all_1470_sets_are_scored_as_a_loop_over_scikit_learn_scores_them():
    pixels = gaussian_pixels(patients=4)
    pixels.values[:] += 0.6 * np.roll(pixels.values, 1, axis=0) * (1 + pixels.malignant * 0.2)
    ranking = rank_sets(pixels, PARAMETERS)
    assert len(ranking.sets) == 1470
    for which in range(0, 1470, 97):
        values = pixels.of(ranking.sets[which]).astype(float)
        points, own = (values / scale_of(values)[:, None]).T, pixels.patient == which % 4
        benign, malignant = (
            GaussianMixture(reg_covar=VARIANCE_FLOOR).fit(points[~own & rows]).score_samples(points[own])
            for rows in (~pixels.malignant, pixels.malignant)
        )
        expected = pixels.where(own).counts(malignant > benign, 4)[which % 4]
        np.testing.assert_allclose(ranking.counts[which, which % 4], expected, atol=1)


@pytest.mark.parametrize("criterion", ["accuracy", "npv"])
@pytest.mark.parametrize("patients", [6, 45])
def test_the_search_finds_the_parameters_that_matter(criterion, patients):
    pixels = gaussian_pixels(patients, shifts={"var": 1.5, "wit": -1.5, "rho": 1.5})
    assert {"var", "wit", "rho"} <= set(fit(pixels, Recipe(search=criterion)).parameters)


def test_nesting_removes_the_winners_luck():
    winners, nested = [], []
    for seed in range(3):
        pixels = gaussian_pixels(patients=6, each=40, shifts={}, seed=seed)
        winners.append(rank_sets(pixels, PARAMETERS).mean("accuracy").max())
        for own in pixels.patient == np.arange(6)[:, None]:
            fold = run_fold(pixels.where(~own), pixels.where(own), Recipe())
            nested.append(over_patients(fold.searched["accuracy"][1])["accuracy"].mean)
    assert np.mean(winners) > 0.58
    assert np.mean(nested) == pytest.approx(0.5, abs=0.05)


def test_a_parameter_that_is_mostly_unknown_is_not_searched():
    pixels = gaussian_pixels()
    pixels.values[MEASURES.index("grey")] = np.nan
    pixels.values[MEASURES.index("fwhm"), ::4] = np.nan
    pixels.values[MEASURES.index("mu"), ::21] = np.nan
    assert set(PARAMETERS) - set(candidates(pixels)) == {"grey", "fwhm"}
    with pytest.raises(InputError, match="0 benign and 0 malignant pixels have all of grey"):
        fit(pixels, Recipe(parameters=("grey",)))


def test_a_patient_with_one_class_is_scored_and_does_not_stop_the_search():
    pixels = gaussian_pixels(patients=3)
    counts = rank_sets(pixels.where((pixels.patient < 2) | ~pixels.malignant), ("mu",)).counts[0]
    assert counts.sum(axis=2).tolist() == [[100, 100], [100, 100], [100, 0]]


@pytest.mark.parametrize("shift", [-3, 3])
def test_a_single_parameters_threshold_falls_between_the_classes_either_way(shift):
    testing = gaussian_pixels(patients=1, each=3)
    testing.values[MEASURES.index("mu")] = 10 + 0.3 * shift, 10 + 0.7 * shift, np.nan
    called = call_by_threshold(gaussian_pixels(shifts={"mu": shift}), testing, "mu")
    np.testing.assert_array_equal(called, [0, 1, np.nan])


def test_exclusion_counts_failed_fits_and_takes_each_planes_own_earliest_pixels():
    pixels = gaussian_pixels(patients=2, each=100)
    rank = np.arange(200) % 100
    pixels.values[MEASURES.index("pt")] = rank + 1000 * pixels.patient
    wrong = rank < 20
    malignancy = np.where(
        rank >= 90, np.nan, np.where(pixels.malignant != wrong, 1, -1) * np.where(wrong, 0.1, 0.4) + 0.5
    )
    curves = exclusion_curves(pixels, Classification(malignancy, -1.0 * wrong), pixels.patient)

    def at(name, step):
        return curves[name][step].kept.mean, curves[name][step].rates["accuracy"].mean

    assert all(at(name, 0) == pytest.approx((0.9, 7 / 9)) for name in curves)
    assert at("pt", 4) == at("confidence", 10) == at("probability", 6) == pytest.approx((0.7, 1))
    assert at("r2", 10)[0] == pytest.approx(0.45)
