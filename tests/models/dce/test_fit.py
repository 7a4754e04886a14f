import numpy as np
import pytest

from sonograde.models.dce import fit_ldrw
from sonograde.models.dce.fit import LdrwFit
from sonograde.models.dce.perfusion import curve_parameters
from sonograde.models.errors import InputError
from sonograde.tools.benchmarks.dce import noisy_curves, scipy_fit
from support.cines import ldrw

TIMES = np.linspace(0, 80, 400)


def columns(fit):
    return np.column_stack([fit.alpha, fit.mu, fit.kappa, fit.t0])


def squares(parameters, times, curves):
    return ((10 * np.log10(1 + ldrw(times, *parameters.T[..., None])) - curves) ** 2).sum(axis=1)


def test_clean_curves_give_their_parameters_back():
    truth, curves = noisy_curves(200, TIMES, 0)
    fit = fit_ldrw(TIMES, curves)
    np.testing.assert_allclose(columns(fit), truth, rtol=1e-3)
    assert fit.r2.min() > 0.999999


@pytest.mark.parametrize(
    ("times", "noise_db"),
    [
        (TIMES, 1),
        (TIMES, 5.6),
        (np.linspace(0, 45, 137), 1),
        (np.linspace(0, 120, 3001), 3),
        (np.linspace(0, 60, 25), 0.3),
        (np.sort(np.random.default_rng(1).uniform(0, 1, 300) ** 1.5 * 70), 1),
    ],
)
def test_the_error_is_no_larger_than_scipys_from_the_true_start(times, noise_db):
    truth, curves = noisy_curves(40, times, noise_db)
    fit = fit_ldrw(times, curves)
    ours = squares(columns(fit), times, curves)
    theirs = np.array([scipy_fit(times, *pair) for pair in zip(curves, truth, strict=True)])
    assert (ours <= 1.002 * squares(theirs, times, curves)).all()
    np.testing.assert_allclose(fit.r2, 1 - ours / (curves.var(axis=1) * len(times)), atol=1e-3)


def test_times_may_be_late_unordered_or_in_a_list_and_curves_may_have_holes():
    truth, curves = noisy_curves(10, TIMES, 0)
    curves[:, 100:130] = np.nan
    order = np.random.default_rng(0).permutation(400)
    fit = fit_ldrw((TIMES + 1.7e9)[order].tolist(), curves[:, order].astype(float))
    np.testing.assert_allclose(columns(fit) - (0, 0, 0, 1.7e9), truth, rtol=2e-3)


def test_curves_without_a_bolus_give_nan_or_a_poor_fit_and_spoil_no_other():
    truth, good = noisy_curves(1, TIMES, 0)
    empty = np.array([0, 7, -3, np.nan, np.inf])[:, None] + 0 * TIMES
    noise = np.random.default_rng(0).normal(size=(50, 400))
    fit = fit_ldrw(TIMES, np.vstack([empty, noise, good]))
    assert np.isnan(columns(fit)[:5]).all()
    assert not (fit.r2[:-1] > 0.1).any()
    np.testing.assert_allclose(columns(fit)[-1:], truth, rtol=1e-3)


@pytest.mark.parametrize("shape", [(0, 400), (3, 4), (3, 0)])
def test_too_little_to_fit_gives_nan_of_the_right_shape(shape):
    fit = fit_ldrw(TIMES[: shape[1]], np.random.default_rng(0).uniform(1, 9, shape))
    assert fit.mu.shape == shape[:1]
    assert np.isnan(fit.mu).all()


@pytest.mark.parametrize("times", [TIMES[1:], TIMES + np.nan])
def test_times_that_do_not_suit_the_curves_are_refused(times):
    with pytest.raises(InputError, match="times"):
        fit_ldrw(times, np.ones((2, 400)))


@pytest.mark.parametrize("truth", [(500, 12, 0.1, 3), (2000, 35, 1.5, -2), (90, 20, 0.02, 0)])
def test_perfusion_parameters_are_those_read_off_the_curve(truth):
    found = curve_parameters(LdrwFit(*np.array([*truth, 1.0])[:, None]))
    times = np.arange(-5, 3000, 0.002)
    curve = ldrw(times, *truth)
    at, half, full = (times[curve >= share * curve.max()] for share in (0.05, 0.5, 0.95))
    mean = np.average(times, weights=curve)
    expected = {
        "pi": curve.max(),
        "pt": times[curve.argmax()],
        "at": at[0],
        "wit": full[0] - at[0],
        "fwhm": np.ptp(half),
        "alpha": curve.sum() * 0.002,
        "var": np.average((times - mean) ** 2, weights=curve),
        "lambda": truth[1] * truth[2],
    }
    assert {name: found[name][0] for name in expected} == pytest.approx(expected, rel=1e-3, abs=0.005)
