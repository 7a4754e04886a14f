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
_TRIANGLE = np.triu_indices(4)
"""The rows and columns of the entries of JᵀJ that are summed."""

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
    return _fit(times, curves, counts, information=np.empty((0, len(_TRIANGLE[0]))))


def fit_with_covariance(times: Floats, curves: Floats, counts: Ints) -> tuple[LdrwFit, Floats]:
    """Fit as `fit_until` does, and add the (N, 4, 4) covariance of ln PI, the peak's time, ln μ and ln κ.

    It is NaN where there is no fit. Neighbouring residuals are correlated where speckle lasts or the model
    misses. So the noise is also measured on the curve's 32 averaged points, and the larger figure is used.
    """
    information = np.full((len(curves), len(_TRIANGLE[0])), np.nan)
    fit = _fit(times, curves, counts, information)
    known = np.isfinite(information).all(axis=1)
    normals = np.empty((known.sum(), 4, 4))
    normals[:, *_TRIANGLE] = normals[:, *_TRIANGLE[::-1]] = information[known]
    mu, rise = fit.mu[known], rise_time(fit.mu[known], fit.kappa[known])
    by_shape = np.tile(np.eye(4), (len(normals), 1, 1))
    by_shape[:, 2, 2:] = np.column_stack([-0.5 * rise / (fit.kappa[known] * mu**2), -(rise**3) / mu**2])
    by_shape[:, 3, 2:] = np.column_stack([np.ones(len(rise)), -rise])
    # float32 sums can leave a matrix just short of regular.
    regular = normals * (1 + 1e-5 * np.eye(4)) + 1e-6 * np.eye(4)
    covariance = np.full((len(curves), 4, 4), np.nan)
    covariance[known] = by_shape @ np.linalg.inv(regular) @ by_shape.transpose(0, 2, 1)
    return fit, covariance


def rise_time(mu: Floats, kappa: Floats) -> Floats:
    """Return the time from t0 to the curve's peak, in s."""
    rise: Floats = 2 * kappa * mu**2 / (np.sqrt(1 + 4 * (kappa * mu) ** 2) + 1)
    return rise


def peak_per_area(mu: Floats, kappa: Floats) -> Floats:
    """Return the height of the curve's peak over α, in 1/s."""
    rise = rise_time(mu, kappa)
    height: Floats = np.sqrt(kappa / (2 * np.pi * rise)) * np.exp(-kappa * (rise - mu) ** 2 / (2 * rise))
    return height


def peak_form(fit: LdrwFit) -> Floats:
    """Return each fit as (N, 4): the peak's log height h, its time, ln w and s, as defined above."""
    rise, height = rise_time(fit.mu, fit.kappa), fit.alpha * peak_per_area(fit.mu, fit.kappa)
    return np.column_stack([np.log(height), fit.t0 + rise, np.log(fit.kappa / rise), 1 / rise])


def _fit(times: Floats, curves: Floats, counts: Ints, information: Floats) -> LdrwFit:
    """Fit the curves. Unless `information` is empty, its rows get `_TRIANGLE` of JᵀJ / noise variance."""
    if curves.shape != (len(counts), len(times)) or counts.max(initial=0) > len(times):
        raise ValueError(f"Curves of {curves.shape} do not suit {len(counts)} counts and {len(times)} times.")
    origin = times[0] if len(times) else 0.0
    seconds, levels = (times - origin).astype(np.float32), np.require(curves, np.float32, ["C", "W"])
    found = np.full((len(curves), 5), np.nan)

    def fit(share: slice) -> None:
        given = counts[share].astype(np.int64)
        _fit_all(seconds, levels[share], given, np.empty((2, 15)), found[share], information[share])

    share_out(fit, unhurried_shares(len(curves), least=256))
    alpha, mu, kappa, t0, r2 = np.ascontiguousarray(found.T)
    return LdrwFit(alpha, mu, kappa, t0 + origin, r2)


@kernel
def _fit_all(
    times: Floats, curves: Floats, counts: Ints, sums: Floats, found: Floats, information: Floats
) -> None:
    t, y = np.empty(len(times) + _LANES, np.float32), np.empty(len(times) + _LANES, np.float32)
    coarse_t, coarse_y = np.empty(_COARSE, np.float32), np.empty(_COARSE, np.float32)
    work = np.empty(5 * (_TILE + 16), np.float32)
    for curve in range(len(curves)):
        count, spread = _load(times, curves[curve], counts[curve], t, y)
        if count < _MIN_POINTS or not spread > 1e-10 * count or t[count - 1] <= t[0]:
            continue
        span = float(t[count - 1] - t[0])
        blocks = _coarsen(t, y, count, coarse_t, coarse_y)
        shape = _start(coarse_t, coarse_y, blocks, span)
        if math.isnan(shape[0]):
            continue
        for fine in (False, True):
            points = (t, y, count) if fine else (coarse_t, coarse_y, blocks)
            shape, cost = _descend(points, span, shape, 3e-4 if fine else 0.05, work, sums)
        height, peak, sharpness, skew = shape[0], shape[1], math.exp(shape[2]), shape[3]
        kappa, rise = sharpness / skew, 1 / skew
        mu = math.sqrt(rise * rise + 1 / sharpness)
        below_mu = kappa * (rise - mu) * (rise - mu) / (2 * rise)
        found[curve, 0] = math.exp(height + below_mu) * math.sqrt(2 * math.pi * rise / kappa)
        found[curve, 1] = mu
        found[curve, 2] = kappa
        found[curve, 3] = peak - rise
        found[curve, 4] = 1 - cost / spread
        if len(information):
            _measure(coarse_t, coarse_y, blocks, shape, work, sums[0])
            _measure(t, y, count, shape, work, sums[1])
            variance = max(sums[0, 14] / (blocks - 4) * count / blocks, sums[1, 14] / (count - 4))
            for i in range(information.shape[1]):
                information[curve, i] = sums[1, i] / max(variance, 1e-8)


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


@inline
def _descend(
    points: tuple[Floats, Floats, int], span: float, shape: Shape, enough: float, work: Floats, sums: Floats
) -> tuple[Shape, float]:
    """Levenberg-Marquardt. A step that promises under `enough` of the cost is the last, and is trusted."""
    (t, y, count), held = points, 0
    _measure(t, y, count, shape, work, sums[held])
    damping, least_skew = 1e-6, _MIN_SKEW / span
    for _ in range(_MAX_STEPS):
        cost = sums[held, 14]
        step, gain = _solve(sums[held], damping, 1.0)
        # A step to the bound can end a rounding error above it, and would leave no room for the next.
        if shape[3] <= 1.001 * least_skew and step[3] < 0:
            step, gain = _solve(sums[held], damping, 0.0)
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
def _solve(sums: Floats, damping: float, skew_freedom: float) -> tuple[Shape, float]:
    """Solve the damped normal equations by LDLᵀ. Returns the step, and the fall in cost that it predicts.

    `skew_freedom` is 1, or 0 to hold the skew. A flag would have this compiled once for each of its values.
    """
    grow = 1 + damping
    p0 = 1 / (sums[0] * grow + 1e-20)
    l1, l2, l3 = sums[1] * p0, sums[2] * p0, sums[3] * p0
    p1 = 1 / max(sums[4] * grow - l1 * sums[1], 1e-7 * sums[4] + 1e-30)
    a2, a3 = sums[5] - l1 * sums[2], sums[6] - l1 * sums[3]
    m2, m3 = a2 * p1, a3 * p1
    p2 = 1 / max(sums[7] * grow - l2 * sums[2] - m2 * a2, 1e-7 * sums[7] + 1e-30)
    b3 = sums[8] - l2 * sums[3] - m2 * a3
    n3 = b3 * p2
    p3 = skew_freedom / max(sums[9] * grow - l3 * sums[3] - m3 * a3 - n3 * b3, 1e-7 * sums[9] + 1e-30)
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
