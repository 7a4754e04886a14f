"""The kernels that draw one RF frame.

A line's echo is `b(r) exp(ikr)`: complex speckle on a carrier. Tissue displaced by u echoes
`b(r - u) exp(ik(r - u))`. The speckle is kept on finer lines than the scanner's, so that a sideways move
shows what lay between them, and it is read there by cubic interpolation.
"""

import math

import numpy as np

from sonograde.models.arrays import Array, Floats, Ints
from sonograde.models.kernels.compilation import inline, kernel

f32 = np.float32


@inline
def _cubic_weights(f: np.float32) -> tuple[np.float32, ...]:
    """Lagrange's weights of four samples, for the point that lies `f` beyond the second."""
    before, after, beyond = f + f32(1), f32(1) - f, f32(2) - f
    return (
        -f * after * beyond * f32(1 / 6),
        before * after * beyond * f32(0.5),
        before * f * beyond * f32(0.5),
        -before * f * after * f32(1 / 6),
    )


@kernel
def slice_speckle(source: Floats, starts: Ints, weights: Floats, amplitude: Floats, speckle: Floats) -> None:
    """Fill `speckle`, flat float32, with `amplitude` times a weighted sum of stretches of `source`.

    Each stretch stands for one sheet of scatterers, parallel to the image plane.
    """
    speckle[:] = 0
    for sheet in range(len(starts)):
        stretch, weight = source[starts[sheet] :], weights[sheet]
        for at in range(len(speckle)):
            speckle[at] += weight * stretch[at] * amplitude[at]


@kernel
def draw_echo(
    speckle: Floats, tissue: Floats, probe: Floats, beat: Floats, turns_per_sample: float, echo: Array
) -> None:
    """Fill `echo`, (lines, samples) complex64, with the echo less its carrier.

    `speckle` is (fine lines, fine samples, 2): its real and imaginary parts. `tissue` is (fine lines, fine
    samples, 2): how many samples the two waveforms in `beat` move each place. `probe` is (3, lines,
    samples): the fine line and sample that each sample would show without the pulse, and how many samples
    that place has moved.
    """
    fine_lines, fine_samples, _ = speckle.shape
    flat, radians = speckle.reshape(-1), f32(2 * math.pi * turns_per_sample)
    for line in range(echo.shape[0]):
        for sample in range(echo.shape[1]):
            across = min(max(probe[0, line, sample], f32(1)), f32(fine_lines - 3))
            along = min(max(probe[1, line, sample], f32(3)), f32(fine_samples - 5))
            row, column = np.uint32(across + f32(0.5)), np.uint32(along + f32(0.5))
            pulse = tissue[row, column, 0] * beat[0] + tissue[row, column, 1] * beat[1]
            along = min(max(along - pulse, f32(1)), f32(fine_samples - 3))
            row, column = np.uint32(across), np.uint32(along)
            sideways, downwards = _cubic_weights(across - f32(row)), _cubic_weights(along - f32(column))
            real = imaginary = f32(0)
            for i in range(4):
                first = ((row + i - 1) * fine_samples + column - 1) * 2
                for j in range(4):
                    real += sideways[i] * downwards[j] * flat[np.uint64(first + 2 * j)]
                    imaginary += sideways[i] * downwards[j] * flat[np.uint64(first + 2 * j + 1)]
            angle = -radians * (probe[2, line, sample] + pulse)
            cos, sin = math.cos(angle), math.sin(angle)
            echo[line, sample] = complex(real * cos - imaginary * sin, real * sin + imaginary * cos)
