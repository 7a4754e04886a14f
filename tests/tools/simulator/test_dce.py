from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from sonograde.tools.simulator.dce import Bolus, DceFaults
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.rf_patient import Lesion

PATIENT = DcePatient(1, (Lesion(10, 15, "4+4"),))
QUIET = DceScanner(noise_grey=0, lettering=False)


def centre_mm(settings, chosen):
    """As a user would place it, from the site's settings alone."""
    row, column = ndimage.center_of_mass(chosen)
    place = (np.array([column, row]) - settings.origin_px) * settings.spacing_mm
    return place * (1, -1 if settings.flip else 1)


def test_the_pixels_follow_the_true_parameters():
    bolus = Bolus(PATIENT, QUIET, recirculation=0)
    times, frames = map(np.array, zip(*bolus.frames(70), strict=True))
    for row, column in ((50, 121), (60, 80)):
        truth = bolus.truth(*(mm[row, column] for mm in QUIET.positions))
        tau = np.maximum(times - truth.t0, 1e-6)
        curve = (
            truth.alpha
            * np.sqrt(truth.kappa / (2 * np.pi * tau))
            * np.exp(-truth.kappa * (tau - truth.mu) ** 2 / (2 * tau))
        )
        measured_db = (frames[:, row, column].astype(float) - frames[0, row, column]) * 38 / 255
        np.testing.assert_allclose(measured_db, 10 * np.log10(1 + curve), atol=0.3)
        assert (times[curve.argmax()], curve.max()) == pytest.approx((truth.pt, truth.pi), abs=0.2)


def test_lesions_are_earlier_and_more_uniform_and_still_overlap_the_rest():
    bolus = Bolus(PATIENT, QUIET)
    truth, labels = bolus.truth(*QUIET.positions), bolus.mask()
    assert truth.pt[labels == 2].mean() < truth.pt[labels == 1].mean() - 3
    assert truth.pt[labels == 2].std() < truth.pt[labels == 1].std()
    assert truth.kappa[labels == 2].min() < truth.kappa[labels == 1].max()


@pytest.mark.parametrize(("second_pass_s", "visible"), [(16, True), (10, False)])
def test_the_second_pass_shows_or_hides_in_a_slow_wash_out(second_pass_s, visible):
    bolus = Bolus(PATIENT, replace(QUIET, rate_hz=1), second_pass_s=second_pass_s)
    benign = bolus.mask() == 1
    fast = benign & (bolus.truth(*QUIET.positions).kappa > 0.4)
    curve = np.array([frame[fast].mean() for _, frame in bolus.frames(90)])
    after_peak = curve[curve.argmax() :]
    assert ((after_peak - np.minimum.accumulate(after_peak)).max() > 1) == visible
    assert 25 < after_peak[0] - after_peak[40] < 55


def test_speckle_has_the_real_clips_strength_and_grows_with_depth():
    scanner = DceScanner(640, 480, lettering=False)
    noise = Bolus(PATIENT, scanner).frame(35).astype(float) - Bolus(
        PATIENT, replace(scanner, noise_grey=0)
    ).frame(35)
    shallow, deep = noise[60:110, 250:390], noise[280:350, 250:390]
    near, far = (np.corrcoef(part[:, 2:].ravel(), part[:, :-2].ravel())[0, 1] for part in (shallow, deep))
    assert (shallow.std(), deep.std()) == pytest.approx((19, 19), rel=0.15)
    assert 0.3 < near < far - 0.15
    assert not noise[~scanner.fan].any()


@pytest.mark.parametrize(
    "screen", [{}, {"dual_panel": True, "probe_at_bottom": True, "columns": 301, "rows": 150}]
)
def test_the_site_settings_put_the_mask_and_the_breathing_tissue_where_they_are(screen):
    scanner = replace(QUIET, **screen)
    bolus = Bolus(PATIENT, scanner, faults=DceFaults(breathing_mm=2))
    assert centre_mm(scanner.settings(), bolus.mask() == 2) == pytest.approx((10, 15), abs=0.1)
    for time in (0, 1):
        calcification = (bolus.frame(time) > 107) & scanner.arrange(scanner.fan)
        assert centre_mm(scanner.settings(), calcification) == pytest.approx(
            (-11 + 1.2 * time, 29 + 1.6 * time), abs=0.2
        )


def test_a_tint_keeps_the_luma():
    grey, sepia = (Bolus(PATIENT, DceScanner(tint=tint)).frame(30) for tint in (False, True))
    assert np.abs(sepia @ (0.299, 0.587, 0.114) - grey).max() < 1
    assert sepia[..., 0].mean() > 1.5 * sepia[..., 2].mean()


def test_faults_happen_when_they_are_asked_for_and_only_then():
    faults = DceFaults(flashes=((30, 30.4),), out_of_plane=((31, 31.4),), lost=((32, 32.6),))
    plain, faulty = (
        dict(Bolus(PATIENT, DceScanner(96, 64), faults=each).frames(34)) for each in (None, faults)
    )
    assert sorted(plain.keys() - faulty.keys()) == [32, 32.2, 32.4]
    assert [time for time, frame in faulty.items() if (frame != plain[time]).any()] == [30, 30.2, 31, 31.2]
    assert faulty[30].mean() > 1.5 * plain[30].mean()


def test_a_screen_capture_repeats_frames():
    frames = [frame.tobytes() for _, frame in Bolus(PATIENT, DceScanner(rate_hz=30, refresh_hz=10)).frames(1)]
    assert (len(frames), len(set(frames))) == (30, 10)
