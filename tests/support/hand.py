"""A hand, and real frames moved by it. Nothing here is shared with the simulator."""

import numpy as np
from scipy import ndimage, signal

from sonograde.adapters.files.source import open_source
from sonograde.adapters.site import Site
from sonograde.streamer.settings import Convex, Linear, RfSettings

REAL_FRAMES = {
    "bk": (
        "plus/BkCurvilinearRfData.igs.mhd",
        RfSettings(samples="iq_interleaved", geometry=Convex(radius_mm=(10, 60), angle_deg=(-70, 70))),
    ),
    "ultrasonix": (
        "plus/UltrasonixLinearRfData.igs.mha",
        RfSettings(samples="real", orientation="NM", geometry=Linear(width_mm=38, depth_mm=(0, 55))),
    ),
    "mouse": (
        "rf/MouseLiverRF.mha",
        RfSettings(samples="real", geometry=Linear(width_mm=12, depth_mm=(0, 20))),
    ),
}


def frames_of(path):
    events = open_source(path, Site(rf=RfSettings(frame_rate_hz=20)), "rf", calibrated=False).events()
    return [event.pixels for event in events if hasattr(event, "pixels")]


def hand_path(seed, axial_mm, count=100, rate_hz=20):
    """(count, 3): axial, sideways and across the plane. The first five seconds range by 1, 2/3 and 1/2 of
    `axial_mm`: breathing, a speed that takes a random walk, and tremor."""
    random, times = np.random.default_rng(seed), np.arange(count)[:, None] / rate_hz
    speeds = signal.lfilter(
        [1], [1, -np.exp(-1 / (0.6 * rate_hz))], random.normal(size=(count + 50, 3)), axis=0
    )
    drift = speeds[50:].cumsum(axis=0)
    breath = np.sin(2 * np.pi * random.uniform(0.2, 0.33) * times + random.uniform(0, 7, 3))
    first = slice(round(5 * rate_hz))
    path = drift / np.ptp(drift[first], axis=0) + random.uniform(0.3, 0.8) * breath
    path *= axial_mm * np.array([1, 2 / 3, 1 / 2]) / np.ptp(path[first], axis=0)
    path += 0.003 * np.sin(2 * np.pi * 9.1 * times + random.uniform(0, 7, 3))
    return path - path[0]


class MovedFrame:
    """One real frame, shifted in Cartesian space and compressed towards the probe's face."""

    def __init__(self, frame, settings, iq_mhz=9):
        self.is_iq, self.flipped = settings.samples != "real", settings.orientation == "NM"
        self.dtype, self.iq_mhz = frame.dtype, iq_mhz
        numbers = frame.astype(np.float32)[:, :: -1 if self.flipped else 1]
        echo = numbers.view(np.complex64) if self.is_iq else numbers
        self.x, self.y = (each.astype(np.float32) for each in settings.geometry[0].positions(*echo.shape))
        self.fine = signal.resample(signal.resample(echo, 4 * len(echo)), 8 * echo.shape[1], axis=1)
        self.line, self.sample = np.indices(echo.shape, np.float32)
        along = np.diff(self.x + 1j * self.y, axis=1)[:, :1]
        self.sample_mm, self.direction = abs(along[0, 0]), along / abs(along)
        self.line_mm = abs(np.diff(self.x + 1j * self.y, axis=0)[0]).clip(0.01)
        self.noise = echo.real.std()

    def at(self, axial_mm, sideways_mm, pulse_mm, noise, random):
        """`pulse_mm` may be (lines, samples), and `noise` is a share of the echo."""
        down_mm = axial_mm * (0.5 + 0.5 * np.sqrt(self.sample[0] / len(self.sample[0])))
        along_mm = down_mm * self.direction.imag + sideways_mm * self.direction.real + pulse_mm
        across_mm = sideways_mm * self.direction.imag - down_mm * self.direction.real
        places = [4 * (self.line - across_mm / self.line_mm), 8 * (self.sample - along_mm / self.sample_mm)]
        echo = ndimage.map_coordinates(self.fine, places, order=1, mode="mirror")
        if self.is_iq:
            echo = (
                (echo * np.exp(-4j * np.pi * self.iq_mhz / 1.54 * along_mm))
                .astype(np.complex64)
                .view(np.float32)
            )
        noisy = np.rint(echo + noise * self.noise * random.standard_normal(echo.shape, np.float32))
        limits = np.iinfo(self.dtype)
        return noisy.clip(limits.min, limits.max).astype(self.dtype)[:, :: -1 if self.flipped else 1].copy()

    def hold(self, seed, axial_mm, pulsing_at, noise=0.05, count=100):
        """The tissue within 6 mm of `pulsing_at` pulses by 8 µm at 1.2 Hz."""
        random, patch = (
            np.random.default_rng(seed),
            np.hypot(self.x - pulsing_at[0], self.y - pulsing_at[1]) < 6,
        )
        return [
            self.at(axial, sideways, 0.008 * np.sin(2 * np.pi * 1.2 * number / 20) * patch, noise, random)
            for number, (axial, sideways, _) in enumerate(hand_path(seed, axial_mm, count))
        ]
