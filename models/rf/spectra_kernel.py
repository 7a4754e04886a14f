"""The 100-point transform over time of every sample, with magnitudes summed by ROI.

Each lane holds one sample's series, so the transform needs no shuffles. A chunk of one line is read from
all 100 frames, four at a time, and stays in cache from then on.

100 = 4 × 25 with no common factor, so frames 4n + 25m (mod 100) split without twiddles. The 4-point
step over m leaves a real series for bins 0 mod 4, one for bins 2 mod 4, and a complex one for the odd
bins. The real two share one complex 25-point transform, and the third takes another; each is 5 × 5.

I and Q lie in neighbouring lanes and are transformed as real series, to A and B. Then one formula gives
|A + iB|, the positive frequency, in the I lane, and |B + iA|, the negative one, in the Q lane.

Drift is undone while reading: each frame is shifted along the line by a short filter, and I/Q is turned.
"""

import math

import numpy as np

from sonograde.models.arrays import Array, Floats, Ints
from sonograde.models.kernel import inline, kernel
from sonograde.models.rf.lanes import (
    LANES,
    SIGNS,
    Lanes,
    between,
    filtered,
    load,
    partners,
    prefetch,
    root,
    spread,
    store,
    total,
)

WINDOW = 100
BINS = 50
MIN_WIDTH = 2 * LANES
TAPS = 6
TAP_ONE = 1 << 13
"""Taps are int16, and this stands for 1."""

_CHUNK = 512
_ROW = _CHUNK + 2 * LANES
_SERIES = WINDOW * LANES + 2 * LANES
"""The step between series in the work space: an odd number of cache lines, to use all of the cache."""
_PAIR = 2 * LANES
_HALF = 25 * _PAIR

_COS_1, _COS_2 = math.cos(0.4 * math.pi), math.cos(0.8 * math.pi)
_SIN_1, _SIN_2 = math.sin(0.4 * math.pi), math.sin(0.8 * math.pi)
_TWIDDLE_COS = np.cos(2 * np.pi * np.arange(17) / 25).astype(np.float32)
_TWIDDLE_SIN = np.sin(2 * np.pi * np.arange(17) / 25).astype(np.float32)


def _bin(mod_4: int, mod_25: int) -> int:
    index = (25 * mod_4 + 76 * mod_25) % WINDOW
    return min(index, WINDOW - index)


# The 25-point transform leaves output j in place 5 (j mod 5) + j div 5.
_PLACE = np.array([5 * (j % 5) + j // 5 for j in range(25)])
_BIN_OF = np.array(
    [_bin(1, j) for j in _PLACE] + [_bin(mod_4, j) for j in range(1, 13) for mod_4 in (0, 2)] + [BINS]
)
"""The bin of each magnitude, in the order that they come out."""

Complex = tuple[Lanes, Lanes]


@inline
def _aligned(size: int) -> Floats:
    spare = np.empty(size + 16, np.float32)
    first = (-np.intp(spare.ctypes.data) % 64) // 4
    return spare[first : first + size]


@kernel
def _five_point(x0: Complex, x1: Complex, x2: Complex, x3: Complex, x4: Complex) -> tuple[Complex, ...]:
    cos_1, cos_2, sin_1, ratio = spread(_COS_1), spread(_COS_2), spread(_SIN_1), spread(_SIN_2 / _SIN_1)
    outer_re, outer_im, inner_re, inner_im = x1[0] + x4[0], x1[1] + x4[1], x2[0] + x3[0], x2[1] + x3[1]
    wide_re, wide_im, narrow_re, narrow_im = x1[0] - x4[0], x1[1] - x4[1], x2[0] - x3[0], x2[1] - x3[1]
    a_re, a_im = x0[0] + cos_1 * outer_re + cos_2 * inner_re, x0[1] + cos_1 * outer_im + cos_2 * inner_im
    b_re, b_im = x0[0] + cos_2 * outer_re + cos_1 * inner_re, x0[1] + cos_2 * outer_im + cos_1 * inner_im
    c_re, c_im = wide_re + ratio * narrow_re, wide_im + ratio * narrow_im
    d_re, d_im = ratio * wide_re - narrow_re, ratio * wide_im - narrow_im
    return (
        (x0[0] + outer_re + inner_re, x0[1] + outer_im + inner_im),
        (a_re + sin_1 * c_im, a_im - sin_1 * c_re),
        (b_re + sin_1 * d_im, b_im - sin_1 * d_re),
        (b_re - sin_1 * d_im, b_im + sin_1 * d_re),
        (a_re - sin_1 * c_im, a_im + sin_1 * c_re),
    )


@kernel
def _get(work: Floats, at: int) -> Complex:
    return load(work, at), load(work, at + LANES)


@kernel
def _put(work: Floats, at: int, value: Complex) -> None:
    store(work, at, value[0])
    store(work, at + LANES, value[1])


@kernel
def _twiddled(value: Complex, power: int) -> Complex:
    cos, sin = spread(_TWIDDLE_COS[power]), spread(_TWIDDLE_SIN[power])
    return value[0] * cos + value[1] * sin, value[1] * cos - value[0] * sin


@kernel
def _magnitude(re: Lanes, im: Lanes, iq: bool) -> Lanes:
    if iq:
        re, im = re - partners(im), im + partners(re)
    return root(re * re + im * im)


@inline
def _five_from(work: Floats, at: int, step: int) -> tuple[Complex, ...]:
    return _five_point(
        _get(work, at),
        _get(work, at + step),
        _get(work, at + 2 * step),
        _get(work, at + 3 * step),
        _get(work, at + 4 * step),
    )


@kernel
def _magnitudes(work: Floats, series: int, iq: bool, middle: Floats, out: Floats) -> None:
    """Finish one series' transform. `out` gets 50 magnitudes in the order of _BIN_OF."""
    for half in range(0, 2 * _HALF, _HALF):
        for column in range(5):
            at = half + column * _PAIR
            y = _five_from(work, series + at, 5 * _PAIR)
            _put(middle, at, y[0])
            _put(middle, at + 5 * _PAIR, _twiddled(y[1], column))
            _put(middle, at + 10 * _PAIR, _twiddled(y[2], 2 * column))
            _put(middle, at + 15 * _PAIR, _twiddled(y[3], 3 * column))
            _put(middle, at + 20 * _PAIR, _twiddled(y[4], 4 * column))
    for row in range(5):
        # Square roots are slow but have a unit of their own, so the other transform runs meanwhile.
        at = 5 * row * _PAIR
        y = _five_from(middle, _HALF + at, _PAIR)
        for column in range(5):
            store(out, (5 * row + column) * LANES, _magnitude(y[column][0], y[column][1], iq))
        y = _five_from(middle, at, _PAIR)
        for column in range(5):
            _put(middle, at + column * _PAIR, y[column])
    for j in range(1, 13):
        up, down = _get(middle, _PLACE[j] * _PAIR), _get(middle, _PLACE[25 - j] * _PAIR)
        store(out, (23 + 2 * j) * LANES, _magnitude(up[0] + down[0], up[1] - down[1], iq))
        store(out, (24 + 2 * j) * LANES, _magnitude(up[1] + down[1], down[0] - up[0], iq))
    last = load(middle, LANES)
    store(out, (BINS - 1) * LANES, _magnitude(last + last, spread(0), iq))


@kernel
def _four_point(source: Array, rows: tuple[int, int, int, int], count: int, work: Floats, n: int) -> None:
    """The first step, for `count` series. The two that share a transform are halved, ready for parting."""
    half = spread(0.5)
    for series in range(count):
        x0, x1 = load(source, rows[0] + series * LANES), load(source, rows[1] + series * LANES)
        x2, x3 = load(source, rows[2] + series * LANES), load(source, rows[3] + series * LANES)
        even, odd = (x0 + x2) * half, x1 + x3
        at = series * _SERIES + n * _PAIR
        _put(work, at, (even + odd * half, even - odd * half))
        _put(work, at + _HALF, (x0 - x2, x3 - x1))


@kernel
def _shift_int16(
    samples: Array, first: int, count: int, taps: tuple[int, ...], rows: Floats, to: int
) -> None:
    """Filter `count` vectors, an even number, of real RF."""
    for at in range(0, count * LANES, _PAIR):
        _put(rows, to + at, filtered(samples, first + at, taps))


@kernel
def _shift(
    samples: Array, first: int, count: int, parts: int, taps: tuple[int, ...], rows: Floats, to: int
) -> None:
    t0, t1, t2 = spread(taps[0]), spread(taps[1]), spread(taps[2])
    t3, t4, t5 = spread(taps[3]), spread(taps[4]), spread(taps[5])
    for at in range(first, first + count * LANES, LANES):
        near = t0 * load(samples, at) + t1 * load(samples, at + parts) + t2 * load(samples, at + 2 * parts)
        far = t3 * load(samples, at + 3 * parts) + t4 * load(samples, at + 4 * parts)
        store(rows, to + at - first, near + (far + t5 * load(samples, at + 5 * parts)))


@kernel
def _turn_row(rows: Floats, first: int, count: int, angle: float) -> None:
    cos, sin = spread(math.cos(angle)), spread(math.sin(angle)) * load(SIGNS, 0)
    for at in range(first, first + count * LANES, LANES):
        value = load(rows, at)
        store(rows, at, value * cos + partners(value) * sin)


@kernel
def _chunk(runs: Ints, run: int, position: int, width: int, margin: int) -> tuple[int, int, int, int]:
    """The stretch of a line to take next, from `position` in `run`.

    Returns where to start reading, how many vectors (an even number), where its runs end, and the last run.
    """
    line_end = (position // width + 1) * width - margin
    limit = min(position + min(_CHUNK, (width - 2 * margin) // _PAIR * _PAIR), line_end)
    while run + 1 < len(runs) and runs[run, 1] <= runs[run + 1, 0] < min(limit, runs[run, 1] + 32):
        run += 1
    end = min(runs[run, 1], limit)
    count = (end - position + _PAIR - 1) // _PAIR * 2
    return min(position, line_end - count * LANES), count, end, run


@kernel
def sum_magnitudes(
    samples: Array,
    frames: Ints,
    width: int,
    margin: int,
    parts: int,
    runs: Ints,
    drift: Floats,
    taps: Ints,
    sums: Floats,
) -> None:
    """Add each run's magnitudes to its ROI's row of `sums` (ROIs, 50) float32.

    `samples` is flat, and `frames` (100,) holds where each frame starts in it. A line has `width` numbers
    and a sample has `parts`. `runs` (N, 3) holds start, stop and ROI, each within one line and `margin`
    clear of its ends, which leaves at least MIN_WIDTH. `drift` (lines, 2) holds samples and radians a frame,
    or has no rows; with it, the sums are TAP_ONE times over. `taps` (steps + 1, TAPS) shifts by
    0 to 1 sample.
    """
    work, middle = _aligned(_CHUNK // LANES * _SERIES), _aligned(WINDOW * LANES)
    magnitudes, running, rows = _aligned(BINS * LANES), _aligned(BINS * LANES), _aligned(4 * _ROW)
    for at in range(0, BINS * LANES, LANES):
        store(running, at, spread(0))
    run, position = int(np.int64(0)), runs[0, 0]  # a literal 0 would compile `_chunk` twice
    coming = _chunk(runs, run, position, width, margin)
    while run < len(runs):
        first, count, end, last = coming
        line = position // width
        for n in range(25):
            if len(drift) == 0:
                a, b = frames[4 * n] + first, frames[(4 * n + 25) % WINDOW] + first
                c, d = frames[(4 * n + 50) % WINDOW] + first, frames[(4 * n + 75) % WINDOW] + first
                _four_point(samples, (a, b, c, d), count, work, n)
                continue
            for m in range(4):
                frame = (4 * n + 25 * m) % WINDOW
                elapsed = frame - (WINDOW - 1) / 2
                shift = drift[line, 0] * elapsed
                whole = math.floor(shift)
                start = frames[frame] + first + (whole + 1 - TAPS // 2) * parts
                k = np.uint32((shift - whole) * (len(taps) - 1) + 0.5)
                weights = (taps[k, 0], taps[k, 1], taps[k, 2], taps[k, 3], taps[k, 4], taps[k, 5])
                if samples.itemsize == 2 and parts == 1:
                    _shift_int16(samples, start, count, weights, rows, m * _ROW)
                else:
                    _shift(samples, start, count, parts, weights, rows, m * _ROW)
                if parts == 2:
                    _turn_row(rows, m * _ROW, count, drift[line, 1] * elapsed)
            _four_point(rows, (0, _ROW, 2 * _ROW, 3 * _ROW), count, work, n)

        # Memory delivers the next chunk while this one is transformed.
        if end < runs[last, 1]:
            coming = _chunk(runs, last, end, width, margin)
        elif last + 1 < len(runs):
            coming = _chunk(runs, last + 1, runs[last + 1, 0], width, margin)
        share = WINDOW // count + 1
        for series in range(count):
            for frame in range(series * share, min((series + 1) * share, WINDOW)):
                for at in range(-LANES, (coming[1] + 4) * LANES, 64 // samples.itemsize):
                    prefetch(samples, frames[frame] + coming[0] + at)
            _magnitudes(work, series * _SERIES, parts == 2, middle, magnitudes)
            start = first + series * LANES
            while run <= last and position < min(start + LANES, end):
                stop = min(runs[run, 1], start + LANES, end)
                if stop < min(runs[run, 1], end):
                    for at in range(0, BINS * LANES, LANES):
                        part = between(load(magnitudes, at), position - start, stop - start)
                        store(running, at, load(running, at) + part)
                    position = stop
                    continue
                roi = runs[run, 2]
                for column in range(BINS):
                    part = between(load(magnitudes, column * LANES), position - start, stop - start)
                    sums[roi, _BIN_OF[column] - 1] += total(load(running, column * LANES) + part)
                    store(running, column * LANES, spread(0))
                position = stop
                if stop == runs[run, 1]:
                    run += 1
                    position = runs[min(run, len(runs) - 1), 0]
