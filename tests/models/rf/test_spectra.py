import numpy as np
import pytest

from sonograde.models.rf import roi_spectra
from sonograde.models.rf.runs import SampleRuns
from sonograde.models.rf.spectra import Drift, Window, window_spectra
from support.rf_live import WAVENUMBER, Phantom, pulse


def obvious(frames, rois):
    magnitudes = abs(np.fft.fft(frames.astype(complex), axis=0)) / 100
    both_signs = (magnitudes[1:51] + magnitudes[:49:-1]) / 2
    means = [
        both_signs[:, rois == roi].mean(axis=1) if roi in rois else np.full(50, np.nan)
        for roi in range(rois.max() + 1)
    ]
    return np.array(means)


def noise(shape, dtype, seed=0):
    values = np.random.default_rng(seed).uniform(-30000, 30000, (100, *shape, 2))
    return (values @ [1, 1j] if np.dtype(dtype).kind == "c" else values[..., 0]).astype(dtype)


@pytest.mark.parametrize("dtype", ["i2", ">i2", "i4", "f4", "c8"])
@pytest.mark.parametrize(
    ("shape", "run"), [((1, 1), 1), ((3, 5), 1), ((7, 333), 1), ((5, 1031), 37), ((2, 2048), 1500)]
)
def test_spectra_equal_numpys_at_any_type_and_size(dtype, shape, run):
    frames, size = noise(shape, dtype), shape[0] * shape[1]
    rois = np.random.default_rng(1).integers(-1, 9, size).repeat(run)[:size].reshape(shape)
    rois[-1, -1] = 8
    np.testing.assert_allclose(roi_spectra(frames, rois), obvious(frames, rois), rtol=1e-5)


def test_a_weak_pulse_on_a_strong_echo_keeps_its_precision():
    frames = np.array(Phantom(noise=3).frames(100, lambda t: pulse(t, 0.001)))
    rois = np.arange(24 * 576).reshape(24, 576) // 48
    np.testing.assert_allclose(roi_spectra(frames, rois), obvious(frames, rois), rtol=1e-4)


def test_strided_frames_and_small_integer_labels_are_taken():
    frames, rois = noise((6, 80), "i2")[:, ::-1, ::2], np.arange(240, dtype=np.uint8).reshape(40, 6).T // 50
    np.testing.assert_allclose(roi_spectra(frames, rois), obvious(frames, rois), rtol=1e-5)


def test_nan_reaches_only_its_own_roi():
    frames, rois = noise((2, 40), "f4"), np.arange(80).reshape(2, 40) // 3 - 1
    frames[17, 0, [1, 10]] = np.nan
    assert np.flatnonzero(np.isnan(roi_spectra(frames, rois)).any(axis=1)).tolist() == [2]


def test_no_rois_give_no_rows():
    assert roi_spectra(noise((2, 40), "i2"), np.full((2, 40), -1)).shape == (0, 50)


@pytest.mark.parametrize(
    ("frames", "rois"),
    [
        ((99, 2, 40), np.zeros((2, 40), int)),
        ((100, 2, 40), np.zeros((2, 41), int)),
        ((100, 2, 40), np.zeros((2, 40))),
    ],
)
def test_input_of_the_wrong_form_is_refused(frames, rois):
    with pytest.raises(ValueError, match="roi_spectra needs"):
        roi_spectra(np.zeros(frames, np.int16), rois)


def test_more_threads_give_the_same_spectra(monkeypatch):
    frames, rois = noise((8, 500), "i2"), np.arange(4000).reshape(8, 500) // 41 % 13
    monkeypatch.setattr("sonograde.models.rf.runs.CORES", 5)
    monkeypatch.setattr("sonograde.models.rf.runs._NUMBERS_A_THREAD", 100)
    np.testing.assert_allclose(roi_spectra(frames, rois), obvious(frames, rois), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
@pytest.mark.parametrize("layout", ["real", "iq_interleaved"])
@pytest.mark.parametrize("drift_mm", [0.1, -0.17])
def test_undoing_a_known_drift_gives_back_the_still_spectrum(layout, dtype, drift_mm):
    phantom = Phantom(lines=4, layout=layout, noise=0)
    parts, sample_mm, step_mm = 1 if layout == "real" else 2, 14 / 575, drift_mm / 100
    width = 576 * parts

    def measure(axial_mm, rates):
        frames = np.array(phantom.frames(100, axial_mm), dtype)
        window = Window(frames.ravel(), np.arange(100) * frames[0].size, width, parts)
        rois = SampleRuns(np.array([(line * width, (line + 1) * width, 0) for line in range(4)]), 1)
        return window_spectra(
            window, rois, Drift(np.tile(rates, (4, 1)), WAVENUMBER * sample_mm * (parts == 1))
        )[0]

    def drifting(t):
        return pulse(t) + step_mm * (20 * t - 49.5)

    still = measure(pulse, (0.0, 0.0))
    assert abs(measure(drifting, (0.0, 0.0)) - still).max() > still.max()
    assert (
        abs(measure(drifting, (step_mm / sample_mm, -WAVENUMBER * step_mm)) - still).max()
        < 0.02 * still.max()
    )
