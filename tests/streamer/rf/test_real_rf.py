"""Recordings that we did not make."""

import numpy as np
import pytest
from scipy import ndimage

from sonograde.streamer.settings import Linear, RfSettings
from support.hand import REAL_FRAMES, MovedFrame, frames_of
from support.rf_live import as_events, follow, pulse, run, start, steady

BK, ULTRASONIX, MOUSE = (settings for _, settings in REAL_FRAMES.values())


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
    assert run(BK, as_events(frames), at=[(0, 22)], training=True)[-1].spectrum.argmax() == 5


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("x_mm", "peak"), [(2, 289), (-2, 23)])
def test_the_vibrating_patch_gives_its_known_peaks(data, training, x_mm, peak):
    settings = RfSettings(geometry=Linear(width_mm=5.75, depth_mm=(9.5, 20.478)))
    events = as_events(np.load(data / "rf/vibrating_patch.npz")["frames"])
    spectrum = run(settings, events, at=[(x_mm, 15)], training=training)[-1].spectrum
    assert spectrum[5] == pytest.approx(peak, rel=0.01)
    assert np.median(spectrum) == pytest.approx(2.7, rel=0.05)


@pytest.mark.parametrize(("name", "place"), [("bk", (5, 22)), ("ultrasonix", (3, 18)), ("mouse", (0, 13))])
def test_real_frames_under_a_hand_give_a_window_at_once_that_shows_the_pulse(data, name, place):
    file, settings = REAL_FRAMES[name]
    frame = frames_of(data / file)[0][:: 2 if name == "bk" else 1]
    grades = run(settings, as_events(MovedFrame(frame, settings).hold(1, 1.0, place)), at=[place])
    assert steady(grades) == [(99, 99)]
    assert grades[-1].spectrum.argmax() == 5
    assert 0.8 < grades[-1].motion_mm < 1.3


def test_real_frames_of_another_plane_restart_the_hold(data):
    frames = frames_of(data / REAL_FRAMES["mouse"][0])
    random = np.random.default_rng(0)
    noisy = [frames[3 * (n >= 105)] + random.integers(-20, 20, frames[0].shape, np.int32) for n in range(106)]
    grades = run(MOUSE, as_events(noisy), at=[(0, 10)])
    assert (steady(grades), grades[-1].status) == ([(99, 104)], "moving")


def test_real_pictures_given_as_rf_are_refused_with_the_setting_to_add(data):
    (picture,) = frames_of(data / "plus/BkCurvilinearScanConvertedData.igs.mha")
    for pixels in (picture, picture.astype(np.float32), np.dstack([picture] * 3)):
        (grade,) = run(MOUSE, as_events([pixels]))
        assert grade.status == "bad_signal"
        assert 'samples = "bmode"' in grade.reason
