"""The kernel that draws one RF frame.

A line's echo is `b(r) exp(ikr)`: complex speckle on a carrier. Tissue displaced by u echoes
`b(r - u) exp(ik(r - u))`. The whole samples of the bulk displacement are an offset into `b`, the rest is a
five-point Lagrange interpolation, and the sine is a polynomial, so the loop over samples vectorises.
"""

import numpy as np

from sonograde.models.arrays import Floats, Ints
from sonograde.models.kernel import inline, kernel

f32 = np.float32


@inline
def _sine(turns: np.float32) -> np.float32:
    """sin(2π turns), to 4e-6."""
    x = turns - np.floor(turns + f32(0.5))
    x = max(min(x, f32(0.5) - x), f32(-0.5) - x) * f32(2 * np.pi)
    x2 = x * x
    series = f32(1 / 120) + x2 * (f32(-1 / 5040) + x2 * f32(1 / 362880))
    return f32(x + x * x2 * (f32(-1 / 6) + x2 * series))


@inline
def _between(values: Floats, at: int, f: np.float32) -> np.float32:
    """The value `f` samples beyond `values[at + 2]`."""
    a, b, c, d, e = values[at], values[at + 1], values[at + 2], values[at + 3], values[at + 4]
    first = (d - b) * f32(2 / 3) - (e - a) * f32(1 / 12)
    second = (d + b) * f32(2 / 3) - (e + a) * f32(1 / 24) - c * f32(5 / 4)
    third = (e - a) * f32(1 / 12) - (d - b) * f32(1 / 6)
    fourth = (e + a) * f32(1 / 24) - (d + b) * f32(1 / 6) + c * f32(1 / 4)
    return f32(c + f * (first + f * (second + f * (third + f * fourth))))


@kernel
def draw_echo(
    speckle: Floats,
    tissue: Floats,
    beat: float,
    harmonics: float,
    bulk: float,
    turns_per_sample: float,
    carrier: Floats,
    gain: float,
    noise: Floats,
    noise_starts: Ints,
    noise_levels: Floats,
    out: Ints,
) -> None:
    """Fill `out`, (lines, samples) int16, with the real part of the echo. Displacements are in samples.

    `speckle` is (2, lines, 2 * period + 4), periodic in depth with a period of at least `samples`.
    `tissue` is (3, lines, samples): the displacement by the beat and by its harmonics, and the amplitude.
    `carrier` is each sample's phase in turns.
    """
    lines, samples = out.shape
    whole = round(bulk)
    start = (-whole - 2) % ((speckle.shape[2] - 4) // 2)
    rest, bulk_turns = f32(bulk - whole), f32(whole * turns_per_sample % 1)
    for line in range(lines):
        real, imaginary = speckle[0, line, start:], speckle[1, line, start:]
        by_beat, by_harmonics, amplitude = tissue[0, line], tissue[1, line], tissue[2, line]
        hiss, row = noise[noise_starts[line] :], out[line]
        for at in range(samples):
            shift = rest + by_beat[at] * f32(beat) + by_harmonics[at] * f32(harmonics)
            turns = carrier[at] - bulk_turns - shift * f32(turns_per_sample)
            echo = _between(real, at, -shift) * _sine(turns + f32(0.25))
            echo -= _between(imaginary, at, -shift) * _sine(turns)
            value = f32(gain) * amplitude[at] * echo + noise_levels[at] * hiss[at]
            row[at] = np.int32(np.floor(max(min(value, f32(32767)), f32(-32768)) + f32(0.5)))
