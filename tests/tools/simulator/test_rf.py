from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import hilbert

from sonograde.models.errors import InputError
from sonograde.tools.simulator.rf import CARRIER_PERIOD_MM, Faults, Hold, RfScanner
from sonograde.tools.simulator.rf_cohort import plan_cohort, write_cohort
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient

SCANNER = RfScanner.sector(16, noise=0)
PATIENT = RfPatient(1, (Lesion(0, 20, "4+4"),), heart_rate_hz=1.2)


def correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_the_phase_of_the_echo_shows_the_drift_and_each_tissues_pulse():
    frames = np.array([pixels[8] for _, pixels in Hold(PATIENT, SCANNER, drift_mm=0.1).frames(5)])
    echo, tissue = hilbert(frames), PATIENT.tissue(*SCANNER.geometry.positions(16, 1024))
    for depths in (slice(200, 230), slice(500, 530)):
        turns = np.angle((echo[1:, depths] * echo[:-1, depths].conj()).sum(axis=1)) / (2 * np.pi)
        moved_mm = -np.cumsum(np.append(0, turns)) * CARRIER_PERIOD_MM
        steady_mm = 0.1 * np.arange(100) / 100
        assert np.polyfit(steady_mm, moved_mm, 1)[0] == pytest.approx(1, abs=0.1)
        pulse_mm = 2 * abs(np.fft.rfft(moved_mm - steady_mm)[6]) / 100
        assert pulse_mm == pytest.approx(tissue.pulse_mm[8, depths].mean(), rel=0.15)


def test_the_probe_is_hand_held_by_default_and_its_motion_shows_in_the_frames():
    holds = [Hold(PATIENT, SCANNER, seed) for seed in range(100)]
    ranges = np.array([np.ptp(hold.motion.at(np.arange(100) / 20), axis=0) for hold in holds])
    assert np.median(ranges, axis=0) == pytest.approx(0.65 * np.array([1, 2 / 3, 1 / 2]), rel=0.2)
    envelopes = [abs(hilbert(holds[0].frame(time)))[:, 800:] for time in (0, 0.6)]
    lags = np.arange(-30, 31)
    lag = lags[np.argmax([correlation(np.roll(envelopes[0], each, axis=1), envelopes[1]) for each in lags])]
    assert lag * 40 / 1023 == pytest.approx(holds[0].motion.at(0.6)[0], abs=0.05)
    assert abs(lag) >= 2


def test_noise_varies_by_twelve_decibels_and_most_cancers_are_small():
    cores = plan_cohort(200, seed=0)
    assert np.ptp([20 * np.log10(core.patient.noise) for core in cores]) == pytest.approx(12, abs=0.3)
    lengths = np.array([core.row["cancer_mm"] for core in cores if core.row["cancer_mm"]])
    assert np.mean(lengths < 4) == pytest.approx(0.58, abs=0.06)


def test_one_scene_is_sampled_at_any_rate():
    slow, fast = (
        [pixels for _, pixels in Hold(PATIENT, replace(SCANNER, rate_hz=hz)).frames(1)] for hz in (20, 30)
    )
    np.testing.assert_allclose(slow[::2], fast[::3], atol=1)


def test_iq_is_the_same_echo_without_its_carrier():
    real, pairs, rows = (
        Hold(PATIENT, replace(SCANNER, layout=layout)).frame(1.3)
        for layout in ("real", "iq_interleaved", "iq_rows")
    )
    iq = pairs[:, ::2] + 1j * pairs[:, 1::2]
    np.testing.assert_array_equal(iq, rows[::2] + 1j * rows[1::2])
    np.testing.assert_allclose(
        (iq * np.exp(2j * np.pi * SCANNER.depths_mm / CARRIER_PERIOD_MM)).real, real, atol=2
    )


def test_each_fault_shows_from_its_time_on():
    def at(time, **faults):
        return Hold(PATIENT, SCANNER, faults=Faults(**faults)).frame(time)

    everything = {"moves": ((1, 2),), "needles": ((1, 0),), "jumps": ((1, 0.05),), "gain_steps": ((1, 6),)}
    np.testing.assert_array_equal(at(0.9, **everything), at(0.9))
    for name in ("moves", "needles", "jumps"):
        assert correlation(at(1.15, **{name: everything[name]}), at(1.15)) < 0.6
    assert at(1, gain_steps=((1, 6),)).std() / at(1).std() == pytest.approx(2, rel=0.01)
    np.testing.assert_array_equal(at(1.5, freezes=((1, 2),)), at(1))
    assert not at(1.5, lifts=((1, 2),)).any()
    times = np.array(
        [time for time, _ in Hold(PATIENT, SCANNER, faults=Faults(lost=(7,), jitter_s=0.002)).frames(3)]
    )
    assert np.std(times - np.delete(np.arange(60), 7) / 20) == pytest.approx(0.002, rel=0.3)


def test_each_planned_core_holds_what_its_pathology_says_and_often_benign_tissue_too():
    shares = []
    for core in plan_cohort(40, seed=0):
        x_mm, y_mm = core.target_mm
        classes = core.patient.classes(np.full(100, x_mm), y_mm + np.linspace(-5, 5, 100))
        g3, g4 = np.mean(classes == 2), np.mean(classes == 3)
        expected = {"3+3": g4 == 0 < g3, "3+4": 0 < g4 < g3, "4+3": 0 < g3 < g4, "4+4": g3 == 0 < g4}
        assert expected.get(core.row["gleason"], g3 + g4 == 0)
        shares += [g3 + g4] if g3 + g4 else []
    assert min(shares) < 0.6 < max(shares)


@pytest.mark.parametrize(("size", "cause"), [({"samples": 256}, "6.5 MHz"), ({"lines": 4}, "needle strip")])
def test_frames_too_coarse_for_the_method_are_refused(tmp_path, size, cause):
    with pytest.raises(InputError, match=cause):
        write_cohort(tmp_path, 1, 0, **size)
