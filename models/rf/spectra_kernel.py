"""The 100-point transform over time of every sample, with magnitudes summed by ROI.

Each lane holds one sample's series, so the transform needs no shuffles. A chunk of one line is read from
all 100 frames, four at a time, and stays in cache from then on.

100 = 4 × 25 with no common factor, so frames 4n + 25m (mod 100) split without twiddles. The 4-point
step over m leaves three series over n: a complex one for the odd bins, and a real one each for bins 0 and
2 mod 4. With n = 5r + c, 5-point steps down each column c and then along each row finish them. A real
series needs only three of its five rows, and c runs from -2 to 2, so that twiddles come in conjugate pairs.

I and Q lie in neighbouring lanes and are transformed as real series, to A and B. Then one formula gives
|A + iB|, the positive frequency, in the I lane, and |B + iA|, the negative one, in the Q lane.

Drift is undone while reading: each frame is shifted along the line by a short filter, and I/Q is turned.
"""

import math

import numpy as np

from sonograde.models.arrays import Array, Floats, Ints
from sonograde.models.kernels.compilation import kernel, piece
from sonograde.models.kernels.simd import (
    FILTERED_PLACES,
    LANES,
    PLACES,
    SIGNS,
    TAPS,
    Lanes,
    between,
    filtered,
    load,
    partners,
    plus,
    prefetch,
    root,
    spread,
    store,
    totals,
)

WINDOW = 100
BINS = 50
MIN_WIDTH = 2 * LANES
TAP_ONE = 1 << 13
"""Taps are int16, and this stands for 1."""

_CHUNK, _FETCH = 256, 96
"""Numbers of a frame that are read at a time, and prefetched at a time."""
_PAIR, _QUAD, _COLUMN = 2 * LANES, 4 * LANES, 20 * LANES
_SERIES = WINDOW * LANES + 2 * LANES
"""The step between series in the work space: an odd number of cache lines, to use all of the cache."""
_SUMS = 7 * LANES
"""The bins, in whole vectors."""

_COS_1, _COS_2 = math.cos(0.4 * math.pi), math.cos(0.8 * math.pi)
_SIN_1, _SIN_2 = math.sin(0.4 * math.pi), math.sin(0.8 * math.pi)
_CENTRED = (0, 1, 2, -2, -1)
_FRAME_ORDER = np.array(
    [(20 * r + 4 * c + 25 * m) % WINDOW for r in range(5) for c in _CENTRED for m in range(4)]
)
_ROWS = [(1, k) for k in _CENTRED] + [(0, 1), (0, 2), (2, 1), (2, 2)]
"""The bins of each complex row, mod 4 and mod 5. Two real rows hold the multiples of 10."""
_ROW_COUNT = len(_ROWS)
_TURNS = np.exp(2j * np.pi / 25 * np.outer([k for _, k in _ROWS], (1, 2)))
_TWIDDLES = _TURNS.astype(np.complex64).view(np.float32).repeat(LANES)


def _bin(mod_4: int, mod_25: int) -> int:
    index = (25 * mod_4 + 76 * mod_25) % WINDOW
    return min(index, WINDOW - index)


_PLACE_OF = np.argsort(
    [_bin(0, 5), _bin(0, 10), _bin(2, 0), _bin(2, 5), _bin(2, 10)]
    + [_bin(mod_4, k + 5 * j) for mod_4, k in _ROWS for j in range(5)]
)
"""Where each bin from 1 to 50 comes among a series' magnitudes."""

_AS_SENT, _SHIFTED, _SHIFTED_AS_INT16 = range(3)

Complex = tuple[Lanes, Lanes]
Shifts = tuple[Ints, Floats]
"""Each frame's taps: as int16, and as float32 followed by the cosine and sine of its turn."""


@piece
def _zeros(size: int) -> Floats:
    """Starting on a cache line."""
    spare = np.zeros(size + 16, np.float32)
    first = (-np.intp(spare.ctypes.data) % 64) // 4
    return spare[first : first + size]


@piece
def _get(work: Array, at: int) -> Complex:
    return load(work, at), load(work, at + LANES)


@piece
def _put(work: Floats, at: int, value: Complex) -> None:
    store(work, at, value[0])
    store(work, at + LANES, value[1])


@piece
def _five_sums(x0: Lanes, x1: Lanes, x2: Lanes, x3: Lanes, x4: Lanes) -> tuple[Lanes, ...]:
    """A real 5-point transform: output 0, the real parts of 1 and 2, and their imaginary over -_SIN_1."""
    cos, ratio = spread((_COS_1 - _COS_2) / 2), spread(_SIN_2 / _SIN_1)
    outer, inner, wide, narrow = x1 + x4, x2 + x3, x1 - x4, x2 - x3
    both, gap = outer + inner, outer - inner
    middle = plus(x0, spread(-0.25), both)
    return (
        x0 + both,
        plus(middle, cos, gap),
        plus(middle, cos, -gap),
        wide + ratio * narrow,
        ratio * wide - narrow,
    )


@piece
def _five_point(x0: Complex, x1: Complex, x2: Complex, x3: Complex, x4: Complex) -> tuple[Complex, ...]:
    y_re, a_re, b_re, c_re, d_re = _five_sums(x0[0], x1[0], x2[0], x3[0], x4[0])
    y_im, a_im, b_im, c_im, d_im = _five_sums(x0[1], x1[1], x2[1], x3[1], x4[1])
    sin = spread(_SIN_1)
    return (
        (y_re, y_im),
        (plus(a_re, sin, c_im), plus(a_im, sin, -c_re)),
        (plus(b_re, sin, d_im), plus(b_im, sin, -d_re)),
        (plus(b_re, sin, -d_im), plus(b_im, sin, d_re)),
        (plus(a_re, sin, -c_im), plus(a_im, sin, c_re)),
    )


@piece
def _real_five_point(work: Floats, at: int, step: int) -> tuple[Lanes, Complex, Complex]:
    x0, x1, x2 = load(work, at), load(work, at + step), load(work, at + 2 * step)
    y, a, b, c, d = _five_sums(x0, x1, x2, load(work, at + 3 * step), load(work, at + 4 * step))
    return y, (a, spread(-_SIN_1) * c), (b, spread(-_SIN_1) * d)


@piece
def _five_from(work: Floats, at: int, step: int) -> tuple[Complex, ...]:
    x0, x1, x2 = _get(work, at), _get(work, at + step), _get(work, at + 2 * step)
    return x0, x1, x2, _get(work, at + 3 * step), _get(work, at + 4 * step)


@piece
def _twiddled(ahead: Complex, behind: Complex, twiddle: Complex) -> tuple[Complex, Complex]:
    cos, sin = twiddle
    return (
        (ahead[0] * cos + ahead[1] * sin, ahead[1] * cos - ahead[0] * sin),
        (behind[0] * cos - behind[1] * sin, behind[1] * cos + behind[0] * sin),
    )


@piece
def _magnitude(value: Complex, iq: bool) -> Lanes:
    re, im = value
    if iq:
        re, im = re - partners(im), im + partners(re)
    return root(re * re + im * im)


@piece
def _four_point(work: Floats, at: int, x0: Lanes, x1: Lanes, x2: Lanes, x3: Lanes) -> None:
    """Adders are the scarcer units here, so the differences are made by multiplying."""
    even, odd, twice = x0 + x2, x1 + x3, spread(-2)
    _put(work, at, (plus(even, twice, x2), plus(odd, twice, x1)))
    _put(work, at + _PAIR, (even + odd, even - odd))


@piece
def _columns(work: Floats, series: int, middle: Floats) -> None:
    for column in range(5):
        at, to = series + column * _QUAD, column * _COLUMN
        y = _five_point(*_five_from(work, at, 5 * _QUAD))
        for row in range(5):
            _put(middle, to + row * _PAIR, y[row])
        for real in range(2):
            y0, y1, y2 = _real_five_point(work, at + _PAIR + real * LANES, 5 * _QUAD)
            _put(middle, to + (5 + 2 * real) * _PAIR, y1)
            _put(middle, to + (6 + 2 * real) * _PAIR, y2)
            store(middle, to + _ROW_COUNT * _PAIR + real * LANES, y0)


@piece
def _real_rows(middle: Floats, iq: bool, out: Floats, to: int) -> None:
    _, y1, y2 = _real_five_point(middle, _ROW_COUNT * _PAIR, _COLUMN)
    z0, z1, z2 = _real_five_point(middle, _ROW_COUNT * _PAIR + LANES, _COLUMN)
    y = y1, y2, (z0, spread(0)), z1, z2
    for j in range(5):
        store(out, to + j * LANES, _magnitude(y[j], iq))


@piece
def _row(middle: Floats, row: int, iq: bool, out: Floats, to: int) -> None:
    x0, x1, x2, x3, x4 = _five_from(middle, row * _PAIR, _COLUMN)
    if row:  # the first row's twiddles are 1
        x1, x4 = _twiddled(x1, x4, _get(_TWIDDLES, row * _QUAD))
        x2, x3 = _twiddled(x2, x3, _get(_TWIDDLES, row * _QUAD + _PAIR))
    y = _five_point(x0, x1, x2, x3, x4)
    for j in range(5):
        store(out, to + (5 + 5 * row + j) * LANES, _magnitude(y[j], iq))


@piece
def _plan_shifts(frames: Ints, rates: Floats, parts: int, taps: Ints, starts: Ints, shifts: Shifts) -> None:
    """Set where each frame's filter starts, and its taps, for a line with these `rates`."""
    exact, weights = shifts
    for place in range(WINDOW):
        frame = np.uint64(_FRAME_ORDER[place])
        elapsed = frame - (WINDOW - 1) / 2
        shift, angle = rates[0] * elapsed, rates[1] * elapsed
        whole = math.floor(shift)
        starts[place] = frames[frame] + (whole + 1 - TAPS // 2) * parts
        step = np.uint32((shift - whole) * (len(taps) - 1) + 0.5)
        for tap in range(TAPS):
            exact[place, tap] = weights[place, tap] = taps[step, tap]
        if parts == 2:
            weights[place, TAPS], weights[place, TAPS + 1] = math.cos(angle), math.sin(angle)


@piece
def _shifted(samples: Array, at: int, parts: int, weights: Floats, place: int) -> Lanes:
    value = spread(weights[place, 0]) * load(samples, at)
    for tap in range(1, TAPS):
        value = value + spread(weights[place, tap]) * load(samples, at + tap * parts)
    if parts == 1:
        return value
    sin = spread(weights[place, TAPS + 1]) * load(SIGNS, 0)
    return value * spread(weights[place, TAPS]) + partners(value) * sin


@piece
def _read(
    samples: Array, starts: Ints, first: int, count: int, way: int, parts: int, shifts: Shifts, work: Floats
) -> None:
    """Take `count` series through the 4-point step, and meanwhile bring the next four frames closer."""
    exact, weights = shifts
    for place in range(0, WINDOW, 4):
        a, b = starts[place] + first, starts[place + 1] + first
        c, d = starts[place + 2] + first, starts[place + 3] + first
        following = min(place + 4, WINDOW - 4)
        if way == _AS_SENT:
            for series in range(count):
                at, to = series * LANES, series * _SERIES + place * LANES
                prefetch(samples, starts[np.uint64(following + series % 4)] + first + at, 1)
                x0, x1 = load(samples, a + at), load(samples, b + at)
                _four_point(work, to, x0, x1, load(samples, c + at), load(samples, d + at))
        elif way == _SHIFTED_AS_INT16:
            for series in range(0, count, 2):
                at, to = series * LANES, series * _SERIES + place * LANES
                prefetch(samples, starts[np.uint64(following + series % 4)] + first + at, 1)
                prefetch(samples, starts[np.uint64(following + series % 4 + 1)] + first + at, 1)
                x0 = filtered(samples, a + at, exact, place * TAPS)
                x2 = filtered(samples, c + at, exact, (place + 2) * TAPS)
                x1 = filtered(samples, b + at, exact, (place + 1) * TAPS)
                x3 = filtered(samples, d + at, exact, (place + 3) * TAPS)
                _four_point(work, to, x0[0], x1[0], x2[0], x3[0])
                _four_point(work, to + _SERIES, x0[1], x1[1], x2[1], x3[1])
        else:
            for series in range(count):
                at, to = series * LANES, series * _SERIES + place * LANES
                x0 = _shifted(samples, a + at, parts, weights, place)
                x1 = _shifted(samples, b + at, parts, weights, place + 1)
                x2 = _shifted(samples, c + at, parts, weights, place + 2)
                x3 = _shifted(samples, d + at, parts, weights, place + 3)
                _four_point(work, to, x0, x1, x2, x3)


@piece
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


@piece
def _plan_fetches(frames: Ints, count: int, fetches: Ints) -> None:
    """The places to prefetch, in turn, for a chunk of `count` vectors at the frames' start."""
    spans = ((count + 4) * LANES + _FETCH - 1) // _FETCH
    for place in range(WINDOW):
        for span in range(spans):
            fetches[np.uint64(place * spans + span)] = frames[_FRAME_ORDER[place]] + span * _FETCH - LANES


@piece
def _add_between(magnitudes: Floats, places: Complex, start: int, stop: int, running: Floats) -> None:
    """`magnitudes` holds those of two series."""
    for at in range(0, BINS * LANES, LANES):
        one = between(load(magnitudes, at), places[0], start, stop)
        two = between(load(magnitudes, BINS * LANES + at), places[1], start, stop)
        store(running, at, load(running, at) + (one + two))


@piece
def _means(summed: Floats, sizes: Floats, scale: int) -> Floats:
    means = np.empty((len(sizes), BINS), np.float32)
    for roi in range(len(sizes)):
        share = np.float32(1 / (scale * sizes[roi]))  # 0 times infinity is NaN
        for column in range(BINS):
            means[roi, column] = summed[np.uint64(roi * _SUMS + _PLACE_OF[column])] * share
    return means


@kernel
def mean_magnitudes(
    samples: Array,
    frames: Ints,
    width: int,
    margin: int,
    parts: int,
    runs: Ints,
    drift: Floats,
    taps: Ints,
    sizes: Floats,
) -> Floats:
    """(ROIs, 50) float32, for ROIs that hold `sizes` numbers. One that holds none is NaN.

    `samples` is flat, and `frames` (100,) holds where each frame starts in it. A line has `width` numbers
    and a sample has `parts`. `runs` (N, 3) holds start, stop and ROI, each within one line and `margin`
    clear of its ends, which leaves at least MIN_WIDTH. `drift` (lines, 2) holds samples and radians a frame,
    or has no rows. `taps` (steps + 1, TAPS) shifts by 0 to 1 sample.
    """
    work, middle = _zeros(_CHUNK // LANES * _SERIES), _zeros(WINDOW * LANES)
    magnitudes, running, summed = _zeros(2 * BINS * LANES), _zeros(_SUMS * LANES), _zeros(_SUMS * len(sizes))
    starts, fetches = np.empty(WINDOW, np.int64), np.zeros(WINDOW * (_CHUNK // _FETCH + 2), np.int64)
    for place in range(WINDOW):
        starts[place] = frames[_FRAME_ORDER[place]]
    shifts = np.empty((WINDOW, TAPS), np.int16), np.empty((WINDOW, TAPS + 2), np.float32)
    real_int16 = samples.itemsize == 2 and parts == 1
    way = _AS_SENT if len(drift) == 0 else _SHIFTED_AS_INT16 if real_int16 else _SHIFTED
    places = _get(FILTERED_PLACES, 0) if way == _SHIFTED_AS_INT16 else _get(PLACES, 0)
    run, position = int(np.int64(0)), runs[0, 0]  # a literal 0 would compile `_chunk` twice
    line = planned = -1
    coming = _chunk(runs, run, position, width, margin)
    while run < len(runs):
        first, count, end, last = coming
        if way != _AS_SENT and line != position // width:
            line = position // width
            _plan_shifts(frames, drift[line], parts, taps, starts, shifts)
        _read(samples, starts, first, count, way, parts, shifts, work)

        # Memory delivers the next chunk while this one is transformed.
        if end < runs[last, 1]:
            coming = _chunk(runs, last, end, width, margin)
        elif last + 1 < len(runs):
            coming = _chunk(runs, last + 1, runs[last + 1, 0], width, margin)
        if planned != coming[1]:
            planned = coming[1]
            _plan_fetches(frames, planned, fetches)
        for series in range(count):
            to = series % 2 * BINS * LANES
            _columns(work, series * _SERIES, middle)
            _real_rows(middle, parts == 2, magnitudes, to)
            for row in range(_ROW_COUNT):
                prefetch(samples, coming[0] + fetches[np.uint64(series * _ROW_COUNT + row)], _FETCH)
                _row(middle, row, parts == 2, magnitudes, to)
            start = first + (series - 1) * LANES
            while series % 2 and run <= last and position < min(start + _PAIR, end):
                stop = min(runs[run, 1], start + _PAIR, end)
                _add_between(magnitudes, places, position - start, stop - start, running)
                position = stop
                if stop == runs[run, 1]:
                    row = runs[run, 2] * _SUMS
                    for at in range(0, _SUMS, LANES):
                        store(summed, row + at, load(summed, row + at) + totals(running, at * LANES))
                    for at in range(0, BINS * LANES, LANES):
                        store(running, at, spread(0))
                    run += 1
                    position = runs[min(run, len(runs) - 1), 0]
    return _means(summed, sizes, WINDOW if way == _AS_SENT else WINDOW * TAP_ONE)
