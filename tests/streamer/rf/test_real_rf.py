"""Recordings that we did not make."""

import numpy as np
import pytest
from scipy import ndimage

from sonograde.adapters.files.source import open_source
from sonograde.adapters.site import Site
from sonograde.streamer.settings import Convex, Linear, RfSettings
from support.rf_live import as_events, follow, pulse, run, start

BK = RfSettings(samples="iq_interleaved", geometry=Convex(radius_mm=(10, 60), angle_deg=(-70, 70)))
ULTRASONIX = RfSettings(samples="real", orientation="NM", geometry=Linear(width_mm=38, depth_mm=(0, 55)))


def frames_of(path):
    events = open_source(path, Site(rf=RfSettings(frame_rate_hz=20)), "rf", calibrated=False).events()
    return [event.pixels for event in events if hasattr(event, "pixels")]


@pytest.mark.parametrize(
    ("settings", "name", "suffix", "pixel_mm", "origin"),
    [(BK, "BkCurvilinear", "mhd", 0.15, (300, 53)), (ULTRASONIX, "UltrasonixLinear", "mha", 0.2, (120, 12))],
)
def test_one_frame_gives_a_bmode_like_pluss(data, settings, name, suffix, pixel_mm, origin):
    engine = start(settings)
    follow(engine, as_events(frames_of(data / f"plus/{name}RfData.igs.{suffix}")))
    (ours,), (theirs,) = engine.drain(), frames_of(data / f"plus/{name}ScanConvertedData.igs.mha")
    rows, columns = np.nonzero(theirs)
    world = [(columns - origin[0]) * pixel_mm, (rows - origin[1]) * pixel_mm, 0 * rows, 0 * rows + 1]
    column, row, _, _ = np.linalg.solve(ours.index_to_world, world)
    resampled = ndimage.map_coordinates(ours.pixels.astype(float), [row, column], order=1)
    assert np.corrcoef(resampled, theirs[rows, columns])[0, 1] > 0.93


@pytest.mark.parametrize(("mm", "noise"), [(0.001, 0), (0.001, 30), (0.02, 0), (0.02, 300)])
def test_the_bk_frame_with_a_known_pulse_peaks_in_bin_six(data, mm, noise):
    (frame,) = frames_of(data / "plus/BkCurvilinearRfData.igs.mhd")
    transform = np.fft.fft(frame[::8].astype(np.float32).view(np.complex64))
    radians_a_mm = 2 * np.pi * np.fft.fftfreq(1740, 50 / 1739) + 4 * np.pi * 9 / 1.54
    random, frames = np.random.default_rng(0), []
    for number in range(100):
        moved = np.fft.ifft(transform * np.exp(-1j * radians_a_mm * pulse(number / 20, mm))).view(float)
        frames.append(
            (moved + noise * random.standard_normal(moved.shape)).round().clip(-32768, 32767).astype("i2")
        )
    assert run(BK, as_events(frames), at=[(0, 22)], remove_drift=True)[-1].spectrum.argmax() == 5


@pytest.mark.parametrize("remove_drift", [False, True])
@pytest.mark.parametrize(("x_mm", "peak"), [(2, 289), (-2, 23)])
def test_the_vibrating_patch_gives_its_known_peaks(data, remove_drift, x_mm, peak):
    settings = RfSettings(geometry=Linear(width_mm=5.75, depth_mm=(9.5, 20.478)))
    events = as_events(np.load(data / "rf/vibrating_patch.npz")["frames"])
    spectrum = run(settings, events, at=[(x_mm, 15)], remove_drift=remove_drift)[-1].spectrum
    assert spectrum[5] == pytest.approx(peak, rel=0.01)
    assert np.median(spectrum) == pytest.approx(2.7, rel=0.05)


def test_real_frames_from_a_moving_probe_are_moving(data):
    settings = RfSettings(geometry=Linear(width_mm=12, depth_mm=(0, 20)))
    grades = run(settings, as_events(frames_of(data / "rf/MouseLiverRF.mha") * 5))
    assert {grade.status for grade in grades[1:]} == {"moving"}
