"""The kernels that measure motion, each beside a few lines of numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonograde.models.rf.displacement import _least_squares, _lower_quartile
from sonograde.models.rf.motion import _cell_sums, _lag_and_incoherence


@given(st.integers(1, 3), st.integers(8, 70), st.integers(2, 19))
def test_a_cell_sums_its_own_samples_and_no_others(lines, samples, cell_samples):
    cell_samples = min(cell_samples, samples // 2)
    before, after = np.random.default_rng(samples).normal(size=(2, lines, 2 * samples)).astype(np.float32)
    old, new = before.view(np.complex64), after.view(np.complex64)
    products = np.stack([(old.conj() * new).real, (old.conj() * new).imag, abs(old) ** 2, abs(new) ** 2])
    cells = products[..., : samples // cell_samples * cell_samples].reshape(4, lines, -1, cell_samples)
    assert _cell_sums(before, after, cell_samples) == pytest.approx(cells.sum(axis=3), abs=1e-4)


@pytest.mark.parametrize("energy", [1e-12, 1, 1e24])
def test_the_lag_is_the_correlation_s_phase_all_round_the_circle(energy):
    lags, coherence = np.linspace(-np.pi, np.pi, 4001)[1:-1], np.linspace(0.01, 1, 3999)
    ones = np.ones_like(lags)
    sums = energy * np.array([2 * coherence * np.cos(lags), -2 * coherence * np.sin(lags), ones, 4 * ones])
    lag, incoherence = _lag_and_incoherence(sums.astype(np.float32))
    assert lag == pytest.approx(lags, abs=1e-6)
    assert incoherence == pytest.approx(1 - coherence, abs=1e-6)


def test_a_black_cell_has_no_lag_and_no_coherence():
    lag, incoherence = _lag_and_incoherence(np.zeros((4, 37), np.float32))
    assert (lag == 0).all() and (incoherence == 1).all()


@pytest.mark.parametrize("places", [1, 7, 270])
def test_the_weighted_fit_is_a_ridge_regression_that_leaves_the_first_term_free(places):
    random = np.random.default_rng(places)
    terms = np.vstack([np.ones(places), random.normal(size=(5, places))]).astype(np.float32)
    weights = random.uniform(0.1, 50, places).astype(np.float32)
    weighted = terms * weights / weights.sum()
    expected = np.linalg.solve(weighted @ terms.T + np.diag([0, *[0.05] * 5]), weighted)
    assert _least_squares(terms, weights, 0.05) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shape", [(33, 1), (33, 101), (4, 9)])
def test_the_lower_quartile_is_that_of_a_sort(shape):
    values = np.random.default_rng(0).integers(0, 20, shape).astype(np.float32)
    assert np.array_equal(_lower_quartile(values), np.sort(values, axis=0)[len(values) // 4])
