import numpy as np
import pytest

from sonograde.models.rf.pooling import PooledSpectra

HERE = (0.0, 20.0)


def windows(count):
    random = np.random.default_rng(0)
    return random.uniform(1, 2, (count, 20, 50)).astype(np.float32), random.normal(size=(count, 20, 100))


def pool_of(spectra, series):
    pooled = PooledSpectra(HERE)
    for one_window in zip(spectra, [HERE] * len(spectra), series, strict=True):
        pooled.add(*one_window)
    return pooled


@pytest.mark.parametrize(("count", "renewed_at"), [(1, 1), (50, 1), (51, 51), (120, 101)])
def test_what_is_graded_is_the_mean_power_up_to_the_last_renewal(count, renewed_at):
    spectra, series = windows(count)
    pooled = pool_of(spectra, series)
    assert pooled.spectra == pytest.approx(np.sqrt(np.square(spectra[:renewed_at]).mean(axis=0)), rel=1e-5)
    assert pooled.series == pytest.approx(series[renewed_at - 1], rel=1e-5)


def test_an_roi_is_unknown_as_soon_as_it_has_no_echo_and_then_starts_again():
    spectra, series = windows(12)
    spectra[9, 3] = np.nan
    assert np.isnan(pool_of(spectra[:10], series[:10]).spectra).any(axis=1).nonzero()[0].tolist() == [3]
    pooled = pool_of(spectra, series)
    assert pooled.spectra[2:4] == pytest.approx(np.array([spectra[0, 2], spectra[10, 3]]), rel=1e-5)
    assert pooled.series[2:4] == pytest.approx(np.array([series[0, 2], series[10, 3]]), rel=1e-5)


def test_a_strip_that_creeps_away_leaves_the_tissue_that_was_pooled():
    pooled, (spectra, _) = PooledSpectra(HERE), windows(1)
    for x_mm in np.linspace(0, 2, 21).tolist():
        pooled.add(spectra[0], (x_mm, 20.0))
    assert pooled.is_near((2.4, 20.0)) and not pooled.is_near((2.6, 20.0))
