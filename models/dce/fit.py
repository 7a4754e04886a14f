"""Least-squares fit of the local density random walk (LDRW) model, in dB.

With τ = t - t0 > 0 the model is C = α sqrt(κ / 2πτ) exp(-κ (τ - μ)² / 2τ), and 10 log10(1 + C) is fitted.
α, μ, κ and t0 trade against each other along a long curved valley, so the search runs on what the data
fix well: the peak's log height h, its time, a sharpness w and a skew s. With d = t - peak and u = 1 + s d,

    ln C = h - ½ ln u + ½ (1 - 1/u) - w d² / 2u,   t0 = peak - 1/s,   κ = w / s,   μ² = 1/s² + 1/w.

Levenberg-Marquardt runs first on the curve averaged into 32 points, which is cheap and smooths away
false minima, and then needs about two passes over every point. A pass is a few short float32 loops with
polynomial exp and log, which vectorise. They share one work array, at constant offsets.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint64 as u64
from numpy.typing import ArrayLike

from sonograde.models.arrays import Floats, Ints
from sonograde.models.errors import InputError
from sonograde.models.kernels.compilation import inline, kernel
from sonograde.models.kernels.parallel import share_out, unhurried_shares

NEPERS_PER_DB = math.log(10) / 10
_MIN_POINTS = 5
"""A fit needs one point more than the model has parameters."""
_COARSE = 32
"""The first descent runs on a curve that is averaged into this many points."""
_LANES = 32
"""Curves are padded to a multiple of this, so that no loop has a scalar tail."""
_TILE = 256
"""A pass handles this many points at a time, so that its work array stays in the first-level cache."""
_LEVEL, _SLOPE, _BY_TIME, _BY_SHARPNESS, _BY_SKEW = (row * (_TILE + 16) for row in range(5))
_MIN_SKEW = 0.005
"""Per span of the curve. At 0 the model is a Gaussian, and μ and κ are infinite."""
_MAX_STEPS = 60

Shape = tuple[float, float, float, float]
"""h, the peak's time, ln w and s; or a step in them."""


@dataclass(frozen=True, eq=False)
class LdrwFit:
    """The fitted parameters. Each is (N,) float64, and NaN where a curve is flat or has under five points."""

    alpha: Floats
    """The area under the curve, in seconds times the baseline's intensity."""
    mu: Floats
    """The mean transit time, in s."""
    kappa: Floats
    """The skewness, in 1/s."""
    t0: Floats
    """The theoretical injection time, in s."""
    r2: Floats
    """The share of the curve's variance in dB that the fit explains."""


def fit_ldrw(times: ArrayLike, curves: ArrayLike) -> LdrwFit:
    """Fit the LDRW model to curves (N, T), in dB above baseline, at times (T,) in seconds.

    The model is that of Kuenen et al., IEEE Transactions on Medical Imaging 30 (2011). No starting values are
    needed. Times may be uneven or unordered, and NaN points are left out.

    >>> times = np.arange(0.2, 60, 0.2)
    >>> bubbles = 500 * np.sqrt(0.5 / (2 * np.pi * times)) * np.exp(-0.5 * (times - 20) ** 2 / (2 * times))
    >>> fit = fit_ldrw(times, [10 * np.log10(1 + bubbles)])
    >>> round(float(fit.mu[0]), 1), round(float(fit.kappa[0]), 2)
    (20.0, 0.5)
    """
    seconds = np.asarray(times, dtype=float)
    levels = np.atleast_2d(np.asarray(curves))
    if seconds.ndim != 1 or levels.ndim != 2 or levels.shape[1] != len(seconds):
        raise InputError(
            f"fit_ldrw needs times (T,) and curves (N, T), not {seconds.shape} and {levels.shape}."
        )
    if not np.isfinite(seconds).all():
        raise InputError("fit_ldrw needs finite times. Leave out the frames that have none.")
    if (np.diff(seconds) < 0).any():
        order = np.argsort(seconds)
        seconds, levels = seconds[order], levels[:, order]
    return fit_until(seconds, levels, np.full(len(levels), len(seconds)))


def fit_until(times: Floats, curves: Floats, counts: Ints) -> LdrwFit:
    """Fit as `fit_ldrw` does, but only each curve's first `counts` (N,) points. The times must not fall."""
    _check_shapes(times, curves, counts)
    origin = times[0] if len(times) else 0.0
    seconds, levels = (times - origin).astype(np.float32), np.require(curves, np.float32, ["C", "W"])

    def fit(share: slice) -> Floats:
        found = np.full((5, share.stop - share.start), np.nan)
        _fit_all(seconds, levels[share], counts[share].astype(np.int64), found)
        return found

    found = np.hstack(share_out(fit, unhurried_shares(len(curves), least=256)))
    found[3] += origin
    return LdrwFit(*found)


def peak_form(fit: LdrwFit) -> Floats:
    """Return each fit as (N, 4): the peak's log height h, its time, ln w and s, as defined above."""
    rise = 2 * fit.kappa * fit.mu**2 / (np.sqrt(1 + 4 * (fit.kappa * fit.mu) ** 2) + 1)
    below_mu = fit.kappa * (rise - fit.mu) ** 2 / (2 * rise)
    height = np.log(fit.alpha * np.sqrt(fit.kappa / (2 * np.pi * rise))) - below_mu
    return np.column_stack([height, fit.t0 + rise, np.log(fit.kappa / rise), 1 / rise])


def fit_covariance(times: Floats, curves: Floats, counts: Ints, fit: LdrwFit) -> Floats:
    """Return the (N, 4, 4) covariance of ln PI, the peak's time, ln μ and ln κ, for `fit_until`'s fits.

    It is NaN where there is no fit. Neighbouring residuals are correlated where speckle lasts or the model
    misses. So the noise is also measured on the curve's 32 averaged points, and the larger figure is used.
    """
    _check_shapes(times, curves, counts)
    shapes = peak_form(fit) - (0, times[0], 0, 0)
    normals = np.full((len(curves), 4, 4), np.nan)
    seconds, levels = (times - times[0]).astype(np.float32), np.require(curves, np.float32, ["C", "W"])
    _information(seconds, levels, counts.astype(np.int64), shapes, normals)
    known = np.isfinite(normals).all(axis=(1, 2))
    sharpness, skew, by_shape = (
        np.exp(shapes[known, 2]),
        shapes[known, 3],
        np.tile(np.eye(4), (known.sum(), 1, 1)),
    )
    mu2 = 1 / skew**2 + 1 / sharpness
    by_shape[:, 2, 2:] = np.column_stack([-0.5 / (sharpness * mu2), -1 / (skew**3 * mu2)])
    by_shape[:, 3, 2:] = np.column_stack([np.ones(len(skew)), -1 / skew])
    # float32 sums can leave a matrix just short of regular.
    regular = normals[known] * (1 + 1e-5 * np.eye(4)) + 1e-6 * np.eye(4)
    normals[known] = by_shape @ np.linalg.inv(regular) @ by_shape.transpose(0, 2, 1)
    return normals


def _check_shapes(times: Floats, curves: Floats, counts: Ints) -> None:
    if curves.shape != (len(counts), len(times)) or counts.max(initial=0) > len(times):
        raise ValueError(f"Curves of {curves.shape} do not suit {len(counts)} counts and {len(times)} times.")


@kernel
def _information(times: Floats, curves: Floats, counts: Ints, shapes: Floats, normals: Floats) -> None:
    """Fill `normals` with each fit's JᵀJ over its noise variance."""
    t, y = np.empty(len(times) + _LANES, np.float32), np.empty(len(times) + _LANES, np.float32)
    coarse_t, coarse_y = np.empty(_COARSE, np.float32), np.empty(_COARSE, np.float32)
    work, sums = np.empty(5 * (_TILE + 16), np.float32), np.empty(15)
    for curve in range(len(curves)):
        shape = (shapes[curve, 0], shapes[curve, 1], shapes[curve, 2], shapes[curve, 3])
        if math.isnan(shape[0]):
            continue
        count, _ = _load(times, curves[curve], counts[curve], t, y)
        blocks = _coarsen(t, y, count, coarse_t, coarse_y)
        _measure(coarse_t, coarse_y, blocks, shape, work, sums)
        variance = sums[14] / (blocks - 4) * count / blocks
        _measure(t, y, count, shape, work, sums)
        variance, at = max(variance, sums[14] / (count - 4), 1e-8), 0
        for row in range(4):
            for column in range(row, 4):
                normals[curve, row, column] = normals[curve, column, row] = sums[at] / variance
                at += 1


@kernel
def _fit_all(times: Floats, curves: Floats, counts: Ints, found: Floats) -> None:
    t, y = np.empty(len(times) + _LANES, np.float32), np.empty(len(times) + _LANES, np.float32)
    coarse_t, coarse_y = np.empty(_COARSE, np.float32), np.empty(_COARSE, np.float32)
    work = np.empty(5 * (_TILE + 16), np.float32)
    sums = np.empty((2, 15))
    for curve in range(len(curves)):
        count, spread = _load(times, curves[curve], counts[curve], t, y)
        if count < _MIN_POINTS or not spread > 1e-10 * count or t[count - 1] <= t[0]:
            continue
        span = float(t[count - 1] - t[0])
        blocks = _coarsen(t, y, count, coarse_t, coarse_y)
        shape = _start(coarse_t, coarse_y, blocks, span)
        if math.isnan(shape[0]):
            continue
        shape, cost = _descend(coarse_t, coarse_y, blocks, span, shape, 0.05, work, sums)
        shape, cost = _descend(t, y, count, span, shape, 3e-4, work, sums)
        height, peak, sharpness, skew = shape[0], shape[1], math.exp(shape[2]), shape[3]
        kappa, rise = sharpness / skew, 1 / skew
        mu = math.sqrt(rise * rise + 1 / sharpness)
        below_mu = kappa * (rise - mu) ** 2 / (2 * rise)
        found[0, curve] = math.exp(height + below_mu) * math.sqrt(2 * math.pi * rise / kappa)
        found[1, curve] = mu
        found[2, curve] = kappa
        found[3, curve] = peak - rise
        found[4, curve] = 1 - cost / spread


@kernel
def _load(times: Floats, curve: Floats, given: int, t: Floats, y: Floats) -> tuple[int, float]:
    """Copy the finite points, as ln(1 + C). Returns their count and their squares about the mean."""
    total = f32(0)
    for i in range(given):
        t[i] = times[i]
        y[i] = curve[i] * f32(NEPERS_PER_DB)
        total += y[i]
    count = given
    if not math.isfinite(total):
        count, total = 0, f32(0)
        for i in range(given):
            if math.isfinite(y[i]):
                t[count], y[count] = t[i], y[i]
                total += y[count]
                count += 1
    mean, spread = total / f32(count), f32(0)
    for i in range(count):
        spread += (y[i] - mean) * (y[i] - mean)
    _pad(t, y, count)
    return count, float(spread)


@inline
def _pad(t: Floats, y: Floats, count: int) -> None:
    """Append points long before t0, where the model and the data are both 0."""
    for i in range(count, (count + _LANES - 1) // _LANES * _LANES):
        t[u64(i)], y[u64(i)] = -1e12, 0


@kernel
def _coarsen(t: Floats, y: Floats, count: int, coarse_t: Floats, coarse_y: Floats) -> int:
    blocks = min(count, _COARSE)
    first = 0
    for block in range(blocks):
        last = (block + 1) * count // _COARSE if count > _COARSE else block + 1
        sum_t = sum_y = f32(0)
        for i in range(u64(first), u64(last)):
            sum_t += t[i]
            sum_y += y[i]
        coarse_t[block], coarse_y[block] = sum_t / f32(last - first), sum_y / f32(last - first)
        first = last
    _pad(coarse_t, coarse_y, blocks)
    return blocks


@kernel
def _start(t: Floats, y: Floats, count: int, span: float) -> Shape:
    """Return a starting curve of middling skew, through the peak and the half-way point of the wash-in."""
    top, best = 0, -np.inf
    for i in range(count):
        around = y[max(i - 1, 0)] + y[i] + y[i] + y[min(i + 1, count - 1)]
        if around > best:
            top, best = i, around
    level = max(best / 4, 0.5 * y[top])
    if not 1e-4 < level < 80:
        return np.nan, np.nan, np.nan, np.nan
    half_way = t[0] - span / 4
    for i in range(top - 1, -1, -1):
        if y[i] < level / 2 <= y[i + 1]:
            half_way = t[i] + (t[i + 1] - t[i]) * (level / 2 - y[i]) / (y[i + 1] - y[i])
            break
    lead = max(t[top] - half_way, span / (2 * count))
    root = math.exp(level / 2)
    drop = math.log(root + 1)
    return math.log(root * root - 1), float(t[top]), math.log(0.7 * drop / (lead * lead)), 0.6 / lead


@kernel
def _descend(
    t: Floats, y: Floats, count: int, span: float, shape: Shape, enough: float, work: Floats, sums: Floats
) -> tuple[Shape, float]:
    """Levenberg-Marquardt. A step that promises under `enough` of the cost is the last, and is trusted."""
    held = 0
    _measure(t, y, count, shape, work, sums[held])
    damping, least_skew = 1e-6, _MIN_SKEW / span
    for _ in range(_MAX_STEPS):
        cost = sums[held, 14]
        step, gain = _solve(sums[held], damping, False)
        # A step to the bound can end a rounding error above it, and would leave no room for the next.
        if shape[3] <= 1.001 * least_skew and step[3] < 0:
            step, gain = _solve(sums[held], damping, True)
        reach = max(
            abs(step[0]) / 2, abs(step[1]) * 2 / span, abs(step[2]) / 2, step[3] / (3 * shape[3]), 1.0
        )
        reach = max(reach, -step[3] / (shape[3] - least_skew) if shape[3] > least_skew else 1.0)
        trial = (
            shape[0] + step[0] / reach,
            shape[1] + step[1] / reach,
            max(shape[2] + step[2] / reach, -25.0),
            max(shape[3] + step[3] / reach, least_skew * (1 - 1e-9)),
        )
        if gain <= enough * cost + 1e-12 * count and damping < 0.01:
            small = reach == 1 and abs(step[2]) < 0.1 and abs(step[3]) < 0.1 * shape[3]
            if small:
                return trial, max(cost - gain, 0.0)
            if gain <= 0.03 * enough * cost + 1e-12 * count:
                break
        _measure(t, y, count, trial, work, sums[1 - held])
        fall = cost - sums[1 - held, 14]
        if fall > 0:
            shape, held = trial, 1 - held
            damping *= 0.1 if fall * reach > 0.3 * gain else 2.0
            if fall < 0.01 * enough * cost and reach == 1:
                break
        else:
            damping = max(damping * 8, 0.02)
            if damping > 1e4:
                break
    return shape, sums[held, 14]


@kernel
def _solve(sums: Floats, damping: float, hold_skew: bool) -> tuple[Shape, float]:
    """Solve the damped normal equations by LDLᵀ. Returns the step, and the fall in cost that it predicts."""
    grow = 1 + damping
    p0 = 1 / (sums[0] * grow + 1e-20)
    l1, l2, l3 = sums[1] * p0, sums[2] * p0, sums[3] * p0
    p1 = 1 / max(sums[4] * grow - l1 * sums[1], 1e-7 * sums[4] + 1e-30)
    a2, a3 = sums[5] - l1 * sums[2], sums[6] - l1 * sums[3]
    m2, m3 = a2 * p1, a3 * p1
    p2 = 1 / max(sums[7] * grow - l2 * sums[2] - m2 * a2, 1e-7 * sums[7] + 1e-30)
    b3 = sums[8] - l2 * sums[3] - m2 * a3
    n3 = b3 * p2
    p3 = (
        0.0
        if hold_skew
        else 1 / max(sums[9] * grow - l3 * sums[3] - m3 * a3 - n3 * b3, 1e-7 * sums[9] + 1e-30)
    )
    z0 = sums[10]
    z1 = sums[11] - l1 * z0
    z2 = sums[12] - l2 * z0 - m2 * z1
    z3 = sums[13] - l3 * z0 - m3 * z1 - n3 * z2
    x3 = z3 * p3
    x2 = z2 * p2 - n3 * x3
    x1 = z1 * p1 - m2 * x2 - m3 * x3
    x0 = z0 * p0 - l1 * x1 - l2 * x2 - l3 * x3
    return (x0, x1, x2, x3), z0 * z0 * p0 + z1 * z1 * p1 + z2 * z2 * p2 + z3 * z3 * p3


@kernel
def _measure(t: Floats, y: Floats, count: int, shape: Shape, work: Floats, sums: Floats) -> None:
    """Fill `sums` with the upper triangle of JᵀJ, then Jᵀr, then the cost."""
    height, peak, sharpness, skew = f32(shape[0]), f32(shape[1]), _exp(f32(shape[2])), f32(shape[3])
    one, half = f32(1), f32(0.5)
    for i in range(15):
        sums[i] = 0
    padded = (count + _LANES - 1) // _LANES * _LANES
    for first in range(0, padded, _TILE):
        size, offset = u64(min(_TILE, padded - first)), u64(first)
        for i in range(size):
            u = one + skew * (t[offset + i] - peak)
            d = t[offset + i] - peak if u > f32(1e-4) else f32(0)
            inverse = one / (u if u > f32(1e-4) else f32(1e-4))
            pull = sharpness * d * inverse
            q = half * pull * d
            by_u = (q - half + half * inverse) * inverse
            work[u64(_LEVEL) + i] = height + half - half * inverse - q
            work[u64(_SLOPE) + i] = inverse
            work[u64(_BY_TIME) + i] = pull - skew * by_u
            work[u64(_BY_SHARPNESS) + i] = -q
            work[u64(_BY_SKEW) + i] = d * by_u
        for i in range(size):
            work[u64(_LEVEL) + i] = _exp(work[u64(_LEVEL) + i]) * np.sqrt(work[u64(_SLOPE) + i])
        cost = f32(0)
        for i in range(size):
            c = work[u64(_LEVEL) + i]
            residual = y[offset + i] - _log(one + c)
            work[u64(_SLOPE) + i] = c / (one + c)
            work[u64(_LEVEL) + i] = residual
            cost += residual * residual
        sums[14] += cost
        _accumulate(work, size, sums)


@inline
def _accumulate(work: Floats, size: u64, sums: Floats) -> None:
    hh = ht = hw = hs = tt = tw = ts = ww = ws = ss = hr = tr = wr = sr = f32(0)
    for i in range(size):
        h, r = work[u64(_SLOPE) + i], work[u64(_LEVEL) + i]
        t, w, s = h * work[u64(_BY_TIME) + i], h * work[u64(_BY_SHARPNESS) + i], h * work[u64(_BY_SKEW) + i]
        hh, ht, hw, hs, hr = hh + h * h, ht + h * t, hw + h * w, hs + h * s, hr + h * r
        tt, tw, ts, tr = tt + t * t, tw + t * w, ts + t * s, tr + t * r
        ww, ws, wr, ss, sr = ww + w * w, ws + w * s, wr + w * r, ss + s * s, sr + s * r
    for i, value in enumerate((hh, ht, hw, hs, tt, tw, ts, ww, ws, ss, hr, tr, wr, sr)):
        sums[i] += value


@inline
def _exp(x: f32) -> f32:
    """Return exp(x) to 3e-7. The floor keeps every later product clear of denormal numbers, which are
    slow."""
    x = x if x > f32(-30) else f32(-30)
    x = x if x < f32(80) else f32(80)
    whole = np.rint(x * f32(1.44269504))
    r = x - whole * f32(0.69314718)
    tail = f32(0.16666505) + r * (f32(0.04191751) + r * f32(0.00836915))
    series = f32(1.0000001) + r * (f32(1) + r * (f32(0.49998869) + r * tail))
    return f32(series * i32((i32(whole) + i32(127)) << i32(23)).view(f32))


@inline
def _log(x: f32) -> f32:
    """Return ln(x) for x ≥ 1 to 2e-7, from the exponent's bits and an odd series in (m - 1) / (m + 1)."""
    bits = f32(x).view(i32)
    whole = i32(i32(bits - i32(0x3F3504F3)) >> i32(23))
    rest = i32(bits - i32(whole << i32(23))).view(f32)
    z = (rest - f32(1)) / (rest + f32(1))
    return f32(whole) * f32(0.69314718) + z * (f32(2) + z * z * (f32(0.66655622) + z * z * f32(0.41202)))
