"""How two RF frames differ: axial displacement, decorrelation and gain.

A frame is (lines, numbers), with I/Q interleaved. Evenly spread lines are cut into blocks of a few
millimetres, and each block is correlated with its twin at lags of -1, 0 and 1 sample. Both outer lags use
the same pairs of samples, so equal frames give a displacement of exactly 0 and nothing false accumulates.

Real RF with a carrier of ω radians a sample, displaced by d, correlates as ρ cos ω(lag - d). I/Q
correlates as ρ exp(iφ) r^((lag - d)²), which gives d without knowing the scanner's frequency.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np

from sonograde.models.arrays import Array, Floats, Ints
from sonograde.models.kernel import kernel
from sonograde.models.rf.lanes import LANES, SIGNS, load, partners, spread, total

_MOST_LINES, _MOST_DEPTHS, _MOST_SECTORS, _MOST_BANDS = 128, 16, 8, 4
_LEAST_BLOCK = 96
"""In samples."""
_LEAST_GROUP = 48
"""Blocks in a sector or a band. With fewer, noise would pass for motion."""
_ECHO_COHERENCE = 0.5
_TINY = 1e-300


class Blocks(NamedTuple):
    """Which parts of a frame are compared."""

    parts: int
    first_line: int
    line_step: int
    lines: int
    depths: int
    length: int
    """Numbers in a block."""
    sectors: int
    """Groups of lines, each with its own displacement."""
    bands: int
    """Groups of depths, each with its own gain."""


class Change(NamedTuple):
    """From one frame to the next."""

    shift: Floats
    """(sectors,) samples away from the probe."""
    turn: Floats
    """(sectors,) radians of I/Q phase; 0 for real RF."""
    gain_db: Floats
    """(bands,)"""
    likeness: Array
    """(2 × blocks,) uint8, 255 at best: how each block followed its sector, then kept its brightness."""
    power: Floats
    """(lines, depths) of the newer frame, for each number."""
    carrier: float
    """The echoes' centre frequency, in radians a sample."""
    difference: float
    """The root of the summed squared difference."""
    coherence: float
    """The blocks' mean correlation, displacement aside."""
    bright_coherence: float
    """The same, weighted by power."""
    echo_share: float
    """Of the blocks beyond the near field, those that correlate at all."""


def plan_blocks(lines: int, width: int, parts: int) -> Blocks:
    step = -(-lines // _MOST_LINES)
    count = lines // step
    depths = min(max(width // parts // _LEAST_BLOCK, 1), _MOST_DEPTHS)
    length = (width - 2) // depths // LANES * LANES
    groups = max(count * depths // _LEAST_GROUP, 1)
    first = (lines - 1 - (count - 1) * step) // 2
    return Blocks(
        parts,
        first,
        step,
        count,
        depths,
        length,
        min(groups, _MOST_SECTORS),
        min(groups, depths, _MOST_BANDS),
    )


@kernel
def _correlate(
    old: Array, new: Array, at_old: int, at_new: int, blocks: Blocks, offset: float
) -> tuple[float, float, complex, complex, complex]:
    """One block's two energies, and its correlations at lags 0, 1 and -1."""
    parts, zero = blocks.parts, spread(offset)
    old_old = new_new = level = ahead = behind = level_im = ahead_im = behind_im = spread(0)
    for at in range(0, blocks.length, LANES):
        a, next_a = load(old, at_old + at) - zero, load(old, at_old + at + parts) - zero
        b, next_b = load(new, at_new + at) - zero, load(new, at_new + at + parts) - zero
        old_old, new_new = old_old + a * a, new_new + b * b
        level, ahead, behind = level + a * b, ahead + a * next_b, behind + next_a * b
        if parts == 2:
            level_im, behind_im = level_im + a * partners(b), behind_im + next_a * partners(b)
            ahead_im = ahead_im + a * partners(next_b)
    signs = load(SIGNS, 0)
    return (
        np.float64(total(old_old)),
        np.float64(total(new_new)),
        np.complex128(complex(total(level), total(level_im * signs))),
        np.complex128(complex(total(ahead), total(ahead_im * signs))),
        np.complex128(complex(total(behind), total(behind_im * signs))),
    )


@kernel
def _offset(frame: Array, blocks: Blocks) -> float:
    """What an ADC adds to every sample of real RF. It is no echo."""
    summed, step, length = 0.0, max(blocks.lines // 16, 1), blocks.depths * blocks.length
    for line in range(0, blocks.lines, step):
        start, sums = (blocks.first_line + line * blocks.line_step) * frame.shape[1], spread(0)
        for at in range(start, start + length, LANES):
            sums = sums + load(frame, at)
        summed += total(sums)
    return summed / (length * -(-blocks.lines // step)) if blocks.parts == 1 else 0.0


@kernel
def _band(old: Array, new: Array, blocks: Blocks, offset: float) -> tuple[float, float]:
    """Real RF's carrier ω, and the factor that stands for sin ω in a band of its width.

    A Gaussian band correlates as g^(lag²) cos(ω lag), so lags 1 and 2 give both g and ω. Leaving g out
    would understate every displacement by up to a tenth.
    """
    first, second, weights, zero = 0.0, 0.0, _TINY, spread(offset)
    for line in range(0, blocks.lines, max(blocks.lines // 32, 1)):
        for depth in range(blocks.depths):
            start = (blocks.first_line + line * blocks.line_step) * old.shape[1] + depth * blocks.length
            energy = level = one = two = own_one = own_two = spread(0)
            for at in range(start, start + blocks.length, LANES):
                a0, a1, a2 = load(old, at) - zero, load(old, at + 1) - zero, load(old, at + 2) - zero
                b0, b1, b2 = load(new, at) - zero, load(new, at + 1) - zero, load(new, at + 2) - zero
                energy, level = energy + a1 * a1 + b1 * b1, level + a1 * b1
                one, two = one + a0 * b1 + a1 * b0, two + a0 * b2 + a2 * b0
                own_one, own_two = own_one + a0 * a1 + b0 * b1, own_two + a0 * a2 + b0 * b2
            # Across frames noise drops out. Their own correlations help when they are in quadrature.
            power = total(energy) + _TINY
            alike = 2 * total(level) / power
            first += (alike * total(one) + 0.01 * total(own_one)) / power
            second += (alike * total(two) + 0.01 * total(own_two)) / power
            weights += alike**2 + 0.01
    first, second = first / weights, second / weights
    g = math.sqrt(min(max(first**2 + math.sqrt(max(first**4 - second, 0.0)), 0.5), 1.0))
    carrier = math.acos(min(max(first / g, -0.97), 0.99))
    return carrier, max(g * (math.sin(carrier) - 2 * math.log(g) * math.cos(carrier) / carrier), 0.1)


@kernel
def _phasor(level: complex, ahead: complex, behind: complex, parts: int, sine: float) -> complex:
    """The correlation as amplitude and phase."""
    return level if parts == 2 else complex(level.real, (ahead.real - behind.real) / (2 * sine))


@kernel
def _size(value: complex) -> float:
    return math.sqrt(value.real**2 + value.imag**2)


@kernel
def _iq_shift(level: complex, ahead: complex, behind: complex) -> float:
    middle, after, before = _size(level) + _TINY, _size(ahead), _size(behind)
    neighbours = min(max((after + before) / (2 * middle), 0.3), 0.995)
    return (after - before) / (-4 * middle * neighbours * math.log(neighbours))


@kernel
def compare(old: Array, new: Array, blocks: Blocks) -> Change:
    lines, depths, parts, sectors = blocks.lines, blocks.depths, blocks.parts, blocks.sectors
    width, count, offset = old.shape[1], lines * depths, _offset(new, blocks)
    energies, lags = np.empty((count, 2)), np.empty((count, 3), np.complex128)
    turning, energy, squared = 0j, _TINY, 0.0
    for line in range(lines):
        for depth in range(depths):
            start = (blocks.first_line + line * blocks.line_step) * width + depth * blocks.length
            before, after, level, ahead, behind = _correlate(old, new, start, start, blocks, offset)
            block, scale = line * depths + depth, 1 / math.sqrt(before * after + _TINY)
            energy += after
            squared += before + after - 2 * level.real
            level, ahead, behind = level * scale, ahead * scale, behind * scale
            energies[block, 0], energies[block, 1] = before, after
            lags[block, 0], lags[block, 1], lags[block, 2] = level, ahead, behind
            turning += ahead * behind.conjugate()
    carrier, sine = _band(old, new, blocks, offset) if parts == 1 else (cmath.phase(turning) / 2, 1.0)

    pooled, gains = np.zeros((sectors + 1, 3), np.complex128), np.zeros((blocks.bands, 2))
    coherence, bright, echoes = 0.0, 0.0, 0
    for line in range(lines):
        sector = line * sectors // lines
        for depth in range(depths):
            block, band = line * depths + depth, depth * blocks.bands // depths
            before, after = energies[block, 0], energies[block, 1]
            alike = min(_size(_phasor(lags[block, 0], lags[block, 1], lags[block, 2], parts, sine)), 1.0)
            weight = alike**4
            for lag in range(3):
                pooled[sector, lag] += weight * lags[block, lag]
            gains[band, 0] += before
            gains[band, 1] += after
            coherence += alike / count
            bright += alike * after / energy
            echoes += alike > _ECHO_COHERENCE and depth >= depths // 4

    shift, turn, heading = np.zeros(sectors), np.zeros(sectors), np.empty(sectors, np.complex128)
    for sector in range(sectors):
        for lag in range(3):
            pooled[sectors, lag] += 0.005 * pooled[sector, lag]  # a sector without echo follows the rest
    for sector in range(sectors):
        level, ahead = pooled[sector, 0] + pooled[sectors, 0], pooled[sector, 1] + pooled[sectors, 1]
        behind = pooled[sector, 2] + pooled[sectors, 2]
        phasor = _phasor(level, ahead, behind, parts, sine)
        heading[sector] = phasor.conjugate() * (1 / (_size(phasor) + _TINY))
        if parts == 1:
            shift[sector] = cmath.phase(phasor) / carrier
        else:
            shift[sector], turn[sector] = _iq_shift(level, ahead, behind), cmath.phase(phasor)

    gain_db, ratios = np.empty(blocks.bands), np.empty(blocks.bands)
    for band in range(blocks.bands):
        ratios[band] = (gains[band, 1] + 1e-4 * energy) / (gains[band, 0] + 1e-4 * energy)  # even if empty
        gain_db[band] = 10 * math.log10(ratios[band])

    likeness, power = np.empty(2 * count, np.uint8), np.empty((lines, depths))
    for line in range(lines):
        sector = line * sectors // lines
        for depth in range(depths):
            block = line * depths + depth
            phasor = _phasor(lags[block, 0], lags[block, 1], lags[block, 2], parts, sine)
            likeness[block] = int(255 * min(max((phasor * heading[sector]).real, 0.0), 1.0))
            power[line, depth] = energies[block, 1] / blocks.length
            before, after = energies[block, 0] * ratios[depth * blocks.bands // depths], energies[block, 1]
            dim = 0.02 * energy / count  # changes far under the mean do not count
            likeness[count + block] = int(
                255 * math.sqrt((min(before, after) + dim) / (max(before, after) + dim))
            )
    echo_share = echoes / (lines * (depths - depths // 4))
    difference = math.sqrt(max(squared, 0.0))
    return Change(shift, turn, gain_db, likeness, power, carrier, difference, coherence, bright, echo_share)


@kernel
def resemblance(
    old: Array, new: Array, blocks: Blocks, shift: Floats, carrier: float, likeness: Ints
) -> float:
    """The correlation of frames that lie seconds and `shift` (sectors,) samples apart.

    It is relative to `likeness`, that of neighbouring frames, so noise alone leaves it near 1.
    """
    width, sine, offset = old.shape[1], math.sin(abs(carrier)), _offset(new, blocks)
    found, expected = _TINY, _TINY
    step = max(blocks.lines // 16, 1)
    for line in range(step // 2, blocks.lines, step):
        moved = round(shift[line * blocks.sectors // blocks.lines]) * blocks.parts
        room = width - blocks.length - blocks.parts
        for depth in range(blocks.depths):
            usual = likeness[line * blocks.depths + depth] / 255
            start = min(max(depth * blocks.length, -moved), room - moved, room)
            if usual > _ECHO_COHERENCE and start >= max(-moved, 0):
                start += (blocks.first_line + line * blocks.line_step) * width
                before, after, level, ahead, behind = _correlate(
                    old, new, start, start + moved, blocks, offset
                )
                best = max(
                    _size(_phasor(level, ahead, behind, blocks.parts, sine)), _size(ahead), _size(behind)
                )
                found += min(best / math.sqrt(before * after + _TINY), 1.0)
                expected += usual
    return found / expected
