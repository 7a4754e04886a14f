"""The kernels that draw one RF frame.

A line's echo is `b(r) exp(ikr)`: complex speckle on a carrier. Tissue displaced by u echoes
`b(r - u) exp(ik(r - u))`. The speckle is kept on finer lines than the scanner's, so that a sideways move
shows what lay between them, and it is read there by cubic interpolation. The four complex samples that this
needs of each line are one vector of eight numbers.
"""

import numpy as np

from sonograde.models.arrays import Floats, Ints
from sonograde.models.kernels.compilation import kernel, piece
from sonograde.models.kernels.simd import load, plus, spread, total

f32 = np.float32

SHEETS = 5
"""The number of sheets of scatterers that are in the beam at once."""

_LAGRANGE = np.linalg.inv(np.vander([-1, 0, 1, 2])).repeat(2, axis=1).astype(f32).ravel()
"""The weights of four complex samples are cubics. These are their coefficients, a vector a power."""
_PARTS = np.array([1, 0] * 4 + [0, 1] * 4, f32)
"""A vector that picks the real parts, and one that picks the imaginary parts."""


@piece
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
    """Fill `speckle`, flat float32, with `amplitude` times a weighted sum of `SHEETS` stretches of `source`.

    Each stretch stands for one sheet of scatterers, parallel to the image plane.
    """
    for at in range(len(speckle)):
        summed = f32(0)
        for sheet in range(SHEETS):
            summed += weights[sheet] * source[np.uint64(starts[sheet] + at)]
        speckle[at] = summed * amplitude[at]


@kernel
def read_speckle(speckle: Floats, tissue: Floats, beat: Floats, places: Floats, seen: Floats) -> None:
    """Fill `seen`, (3, lines, samples), with the speckle's real and imaginary parts, and the pulse's motion.

    `speckle` is (fine lines, fine samples, 2): its real and imaginary parts. `tissue` is (fine lines, fine
    samples, 2): how many samples the two waveforms in `beat` move each place. `places` is (2, lines,
    samples): the fine line and sample that each sample would show without the pulse.
    """
    fine_lines, fine_samples, _ = speckle.shape
    for line in range(seen.shape[1]):
        for sample in range(seen.shape[2]):
            across = min(max(places[0, line, sample], f32(1)), f32(fine_lines - 3))
            along = min(max(places[1, line, sample], f32(3)), f32(fine_samples - 5))
            row, column = np.uint32(across + f32(0.5)), np.uint32(along + f32(0.5))
            pulse = tissue[row, column, 0] * beat[0] + tissue[row, column, 1] * beat[1]
            along = min(max(along - pulse, f32(1)), f32(fine_samples - 3))
            row, column = np.uint32(across), np.uint32(along)
            sideways, beyond = _cubic_weights(across - np.floor(across)), spread(along - np.floor(along))
            values = downwards = spread(f32(0))
            for i in range(4):
                first = ((row + i - 1) * fine_samples + column - 1) * 2
                values = plus(values, spread(sideways[i]), load(speckle, first))
                downwards = plus(load(_LAGRANGE, 8 * i), downwards, beyond)
            seen[0, line, sample] = total(values * downwards * load(_PARTS, 0))
            seen[1, line, sample] = total(values * downwards * load(_PARTS, 8))
            seen[2, line, sample] = pulse
