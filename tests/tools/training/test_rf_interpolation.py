"""A window that was bridged or resampled gets the grade of one that was not."""

import numpy as np
import pytest

from sonograde.models.rf.cohort import Cohort
from sonograde.models.rf.grading import GRADES
from sonograde.models.rf.recipes import fit_classifier
from sonograde.models.rf.thresholds import choose_thresholds, hold_out
from support.rf_live import WAVENUMBER, Phantom, as_events, pulse, run

PHANTOM = Phantom(lines=12, width_mm=3, samples=512, depth_mm=12)
ECHO = np.fft.ifft2(PHANTOM._scatter) * np.exp(1j * WAVENUMBER * np.linspace(0, 12, 512))
PULSE_MM = {0: 0.004, 1: 0.002, 4: 0.001}


def spectra(mm, start_s, rate_hz=20, lost=()):
    """Of float32 frames without noise, whose pulse falls on a bin: only rounding lies between peaks."""
    turns = WAVENUMBER * pulse(start_s + np.arange(round(5.2 * rate_hz)) / rate_hz, mm)
    frames = [(ECHO * np.exp(-1j * turn)).real.astype(np.float32) for turn in turns]
    grades = run(PHANTOM.settings(), as_events(frames, rate_hz, lost), at=[(0, 6)], remove_drift=True)
    return grades[-1].strip.spectra


def cohort(patients, seed, **stream):
    random, isup = np.random.default_rng(seed), np.tile(list(PULSE_MM), patients)
    holds = [(PULSE_MM[each] * random.lognormal(0, 0.08), random.random()) for each in isup]
    own = np.array([spectra(*hold, **stream) for hold in holds])
    bridged = own if stream else np.array([spectra(*hold, lost=(30, 90)) for hold in holds])
    return Cohort(own, bridged, isup, isup == 0, np.arange(patients).repeat(3))


@pytest.fixture(scope="module")
def model():
    classifier = fit_classifier(cohort(3, seed=0), paper=False, seed=0).classifier
    return classifier, choose_thresholds([hold_out(classifier, cohort(1, seed=1))], paper=False)


@pytest.mark.parametrize("stream", [{"lost": (47,)}, {"lost": (55, 56)}, {"rate_hz": 21}, {"rate_hz": 30}])
def test_a_model_of_noiseless_frames_is_not_misled_by_interpolation(model, stream):
    classifier, thresholds = model
    assert [core.grade for core in hold_out(classifier, cohort(1, 2, **stream)).graded(thresholds)] == [
        *GRADES
    ]
    assert thresholds.max_distance < 1, "bridged windows have opened the model to shapes that it never learnt"
