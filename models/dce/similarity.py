"""Each pixel's mean correlation with the pixels in a ring around it.

Once curves are centred and scaled to unit length, a correlation is a dot product, and the mean over a
ring is one dot product with the ring's mean curve. Each row of a ring is one or two runs of pixels, so
that mean is a few differences of running sums along the rows, whatever the ring's size.

Speckle lowers the correlation of distant pixels and raises that of close ones, by amounts that grow with
its size and so with depth. Given two measurements of each curve that share no speckle, only products of
one with the other are used, and speckle of any size drops out of every sum. One level of it is then put
back for the whole plane.
"""

from functools import cache

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from sonograde.models.arrays import Bools, Floats, Ints
from sonograde.models.dce.config import CONFIG
from sonograde.models.kernels.compilation import kernel
from sonograde.models.kernels.parallel import share_out, unhurried_shares
from sonograde.models.kernels.simd import LANES, load, prefetch, spread, store

_SAMPLES, _FREQUENCIES = round(CONFIG.correlation_s), int(CONFIG.coherence_hz * CONFIG.correlation_s)
_WAVES = (
    np.fft.rfft(np.eye(_SAMPLES))[:, 1 : _FREQUENCIES + 1].astype(np.complex64, order="C").view(np.float32)
)
"""A product with this is several times quicker than an FFT of so few samples."""
_SPECTRUM_GAIN = _SAMPLES * (1 - np.pi / 4)
"""The variance of the magnitude spectrum of unit white noise, which is Rayleigh distributed."""


def window_similarities(
    halves: Floats, step_mm: tuple[float, float], speckle: float
) -> tuple[Floats, Floats]:
    """Return the correlation r and the spectral coherence ρ of Wildeboer et al. (2017), each (rows, columns).

    `halves` is two float32 measurements (2, rows, columns, samples) of each pixel's curve, in dB and once a
    second. `speckle` is the variance in dB² that is put back into every curve.
    """
    spectra = np.abs((halves.reshape(-1, _SAMPLES) @ _WAVES).view(np.complex64)).reshape(
        *halves.shape[:3], -1
    )
    return (
        ring_similarity(halves[0], step_mm, halves[1], speckle),
        ring_similarity(spectra[0], step_mm, spectra[1], _SPECTRUM_GAIN * speckle),
    )


def ring_mask(step_mm: tuple[float, float]) -> Bools:
    """Return the ring around the middle of an array, for pixels that are `step_mm` (down, across) apart."""
    down, across = (
        np.arange(-(reach := int(CONFIG.ring_outer_mm / step + 1e-6)), reach + 1) * step for step in step_mm
    )
    distance = np.hypot(down[:, None], across)
    ring: Bools = (distance >= CONFIG.ring_inner_mm - 1e-6) & (distance <= CONFIG.ring_outer_mm + 1e-6)
    return ring


def ring_similarity(
    curves: Floats, step_mm: tuple[float, float], twins: Floats | None = None, speckle: float = 0.0
) -> Floats:
    """Return each curve's mean correlation with those in its ring, as float32 (rows, columns).

    `curves` is (rows, columns, T), and `twins` is a second measurement of them, if there is one. `speckle` is
    a variance that is added to every curve's. The result is NaN where the curve is flat or holds a NaN, or
    where under a quarter of its ring is known. The measure is that of Kuenen et al., IEEE Transactions on
    Ultrasonics, Ferroelectrics, and Frequency Control 60 (2013).

    >>> curves = np.tile(np.sin(np.arange(35.0)), (11, 11, 1))
    >>> curves[5, 5] *= -1
    >>> round(float(ring_similarity(curves, (0.5, 0.5))[5, 5]), 3)
    -1.0
    """
    first = np.ascontiguousarray(curves, np.float32)
    second = first if twins is None else np.ascontiguousarray(twins, np.float32)
    if first.ndim != 3 or second.shape != first.shape:
        raise ValueError(f"Curves of {first.shape} cannot have twins of {second.shape}.")
    runs = _runs(step_mm)
    least = max(CONFIG.min_ring_share * (runs[:, 2] - runs[:, 1]).sum(), 1.0)
    reach, margin = int(abs(runs[:, 0]).max()), int(abs(runs[:, 1:]).max())
    ring = runs, reach, margin, least

    def band(rows: slice) -> Floats:
        around = slice(max(rows.start - reach, 0), rows.stop + reach)
        found = np.full(first[around].shape[:2], np.nan, np.float32)
        edges = np.zeros(((len(runs) + 3) // 4 * 4, 2), np.uint64)
        _ring_similarity(first[around], second[around], twins is not None, speckle, ring, edges, found)
        return found[rows.start - around.start : rows.stop - around.start]

    return np.vstack(share_out(band, unhurried_shares(len(first), least=8 * reach + 1)))


@cache
def _runs(step_mm: tuple[float, float]) -> Ints:
    """Return the ring's (runs, 3) row, first column and column after the last, counted from its centre."""
    ring = ring_mask(step_mm)
    rows, edges = np.nonzero(np.diff(ring, axis=1, prepend=False, append=False))
    centre = np.array(ring.shape) // 2
    return np.column_stack([rows[::2] - centre[0], edges[::2] - centre[1], edges[1::2] - centre[1]])


@kernel
def _ring_similarity(
    first: Floats,
    second: Floats,
    paired: bool,
    speckle: float,
    ring: tuple[Ints, int, int, float],
    edges: Ints,
    similarity: Floats,
) -> None:
    """A pixel's vector is its curve, its twin, and a 1 that counts it. Only the rows in reach are held.

    `ring` is its runs, how far they reach down and across, and how many of its pixels must be known. `edges`
    gets the places of each run's two running sums, and has room for a multiple of four runs.
    """
    (rows, columns, length), (runs, reach, margin, least) = first.shape, ring
    used = 2 * length if paired else length
    width, held = (used + LANES) // LANES * LANES, 2 * reach + 1
    row_size, sums_size = columns * width, (columns + 2 * margin + 1) * width
    vectors, sums = np.zeros((reach + 1) * row_size, np.float32), np.zeros(held * sums_size, np.float32)
    rings = np.zeros(row_size, np.float32)
    for row in range(-reach, rows):
        newest, inside = (row + reach) % (reach + 1) * row_size, row + reach < rows
        if inside:
            _normalise(first[row + reach], second[row + reach], paired, speckle, width, vectors[newest:])
        # These are running sums along the row, held level beyond its ends.
        before = (row + reach) % held * sums_size + margin * width
        for k in range(0, (columns + margin) * width, LANES):
            added = load(vectors, newest + k) if inside and k < row_size else spread(0)
            store(sums, before + width + k, load(sums, before + k) + added)
        if row < 0:
            continue
        for run in range(len(runs)):
            for side in range(2):
                line = (row + runs[run, 0]) % held
                edges[run, side] = line * sums_size + (margin + runs[run, 1 + side]) * width
        _sum_rings(sums, edges, rings)
        own, other = u64(row % (reach + 1) * row_size), u64(used - length)
        for column in range(columns):
            prefetch(first, ((row + reach + 1) * columns + column) * length, 64)
            start = u64(column * width)
            count, total = rings[start + u64(used)], f32(0)
            if vectors[own + start + u64(used)] and count >= least:
                for i in range(u64(length)):
                    total += vectors[own + start + i] * rings[start + other + i]
                for i in range(other):
                    total += vectors[own + start + other + i] * rings[start + i]
                similarity[row, column] = min(max(total * f32(length) / (f32(used) * count), f32(-1)), f32(1))


@kernel
def _sum_rings(sums: Floats, edges: Ints, ring: Floats) -> None:
    """Add up the rings, taking four runs in each pass, which is as many as there are registers for."""
    for run in range(0, len(edges), 4):
        a, b, c, d = edges[run, 0], edges[run, 1], edges[run + 1, 0], edges[run + 1, 1]
        e, f, g, h = edges[run + 2, 0], edges[run + 2, 1], edges[run + 3, 0], edges[run + 3, 1]
        for k in range(u64(len(ring))):
            through = sums[b + k] + sums[d + k] + sums[f + k] + sums[h + k]
            through -= sums[a + k] + sums[c + k] + sums[e + k] + sums[g + k]
            ring[k] = ring[k] + through if run else through


@kernel
def _normalise(
    curves: Floats, twins: Floats, paired: bool, speckle: float, width: int, vectors: Floats
) -> None:
    """Sums are taken about the first sample, so that one pass gives the means and the covariance."""
    length = curves.shape[1]
    share, added = f32(1 / length), f32(speckle * length)
    for pixel in range(len(curves)):
        first, twin_first = curves[pixel, 0], twins[pixel, 0]
        total = twin_total = products = f32(0)
        for i in range(length):
            level, twin = curves[pixel, i] - first, twins[pixel, i] - twin_first
            total, twin_total, products = total + level, twin_total + twin, products + level * twin
        mean, twin_mean = first + total * share, twin_first + twin_total * share
        shared = products - total * twin_total * share
        start, twin_length = u64(pixel * width), u64(length * paired)
        if not shared > f32(1e-10) * f32(length) * abs(mean * twin_mean):
            for k in range(u64(width)):
                vectors[start + k] = 0
            continue
        scale = f32(1) / np.sqrt(shared + added)
        for k in range(u64(length)):
            vectors[start + k] = (curves[pixel, k] - mean) * scale
        for k in range(twin_length):
            vectors[start + twin_length + k] = (twins[pixel, k] - twin_mean) * scale
        vectors[start + twin_length + u64(length)] = 1
