"""An RF phantom that shares no code with the simulator, and the engine around it."""

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from scipy import fft

from sonograde.streamer.engine import Engine
from sonograde.streamer.events import Frame, Target, Targets
from sonograde.streamer.results import Grade
from sonograde.streamer.settings import Linear, RfSettings, Settings

WAVENUMBER = 4 * np.pi * 6.5 / 1.54


def pulse(t, mm=0.005, hz=1.2):
    return mm * np.sin(2 * np.pi * hz * t)


def _phasor(radians):
    """exp(i radians) as complex64. numpy's cosine and sine are many times as fast as its complex `exp`."""
    radians = np.float32(radians)
    return np.cos(radians) + 1j * np.sin(radians)


@dataclass(frozen=True)
class Phantom:
    """Speckle under a linear probe, displaced exactly, by the Fourier shift theorem."""

    lines: int = 24
    samples: int = 576
    width_mm: float = 6
    depth_mm: float = 14
    layout: str = "real"
    noise: float = 20
    seed: int = 0

    def __post_init__(self):
        random = np.random.default_rng(self.seed)
        along = 2 * np.pi * np.fft.fftfreq(self.samples, self.depth_mm / (self.samples - 1))
        across = 2 * np.pi * np.fft.fftfreq(self.lines, self.width_mm / (self.lines - 1))[:, None]
        band = np.exp(-0.5 * (along * 0.08) ** 2 - 0.5 * (across * 0.25) ** 2)
        scatter = band * (random.standard_normal((*band.shape, 2)) @ [1, 1j])
        scatter *= 2000 * np.sqrt(2) / np.fft.ifft2(scatter).std()
        carrier = np.exp(1j * WAVENUMBER * np.linspace(0, self.depth_mm, self.samples))
        self.__dict__.update(_random=random, _along=along, _across=across)
        self.__dict__.update(_scatter=scatter.astype(np.complex64), _carrier=carrier.astype(np.complex64))

    @property
    def elsewhere(self):
        return replace(self, seed=self.seed + 1000)

    def settings(self, **others):
        geometry = Linear(width_mm=self.width_mm, depth_mm=(0, self.depth_mm))
        return RfSettings(**{"samples": self.layout, "geometry": geometry, **others})

    def frame(self, axial_mm=0.0, lateral_mm=0.0, gain=1.0):
        """`axial_mm` may be (lines, 1), and `gain` (lines, samples)."""
        lines = fft.ifft(self._scatter * _phasor(-self._across * lateral_mm), axis=0)
        echo = np.float32(gain) * fft.ifft(lines * _phasor(-(self._along + WAVENUMBER) * axial_mm))
        if self.layout == "real":
            echo = (echo * self._carrier).real
        elif self.layout == "iq_rows":
            echo = np.stack([echo.real, echo.imag], axis=1).reshape(-1, self.samples)
        else:
            echo = echo.view(np.float32)
        noisy = echo + self.noise * self._random.standard_normal(echo.shape)
        return np.rint(noisy).clip(-32768, 32767).astype(np.int16)

    def frames(self, count, axial_mm=pulse, rate_hz=20):
        return [self.frame(axial_mm(number / rate_hz)) for number in range(count)]


def as_events(frames, rate_hz=20, lost=(), times=None, **fields):
    times = np.arange(len(frames)) / rate_hz + 1 if times is None else times
    return [
        Frame(**{"arrival": time, "device": "RF", "time": time, "pixels": pixels, **fields})
        for number, (time, pixels) in enumerate(zip(map(float, times), frames, strict=True))
        if number not in lost
    ]


def start(rf, at=((0, 7),), model=None, training=False):
    """An engine with targets named 0, 1 and so on."""
    scanner = model.manifest.scanner if model else None
    engine = Engine(Settings(rf=rf, scanner=scanner), {"rf": model} if model else {}, training=training)
    targets = tuple(Target(str(number), (*place, 0)[:3]) for number, place in enumerate(at))
    engine.push(Targets(arrival=0, targets=targets))
    return engine


def follow(engine, events, target="0"):
    """The target's current grade after each event."""
    grades, grade = [], None
    for event in events:
        new = [each for each in engine.push(event) if isinstance(each, Grade) and each.target == target]
        grades.append(grade := new[-1] if new else grade)
    return grades


def run(rf, events, **options):
    return follow(start(rf, **options), events)


def steady(grades):
    """The first and last place of each unbroken run of grades that rest on a full, steady window."""
    runs = groupby(enumerate(grades), lambda each: each[1].strip is not None)
    return [(places[0], places[-1]) for full, run in runs if full for places in [[place for place, _ in run]]]
