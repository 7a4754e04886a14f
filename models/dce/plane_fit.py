"""Fits a sample of a plane's curves together, to find the terms that they share (see `shared_terms`).

One curve cannot tell a second pass, or a change of gain, from its own shape. Many can, because they share
those terms while their own shapes differ. Each curve has six parameters of its own: the four of `fit.py`'s
first pass, an offset for the error in its baseline, and its share of the second pass. Levenberg-Marquardt
eliminates them curve by curve (the Schur complement), so a step costs little more than fitting the curves
apart.

Terms are chosen stepwise. Each round tries the most promising term of each kind, keeps the best if it lowers
χ² by more than its penalty, and drops any that no longer does. The candidates that came close widen the
covariance. The method is our own.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.dce.config import CONFIG
from sonograde.models.dce.fit import NEPERS_PER_DB, LdrwFit, peak_form
from sonograde.models.dce.shared_terms import (
    Burst,
    GainChange,
    SecondPass,
    SharedTerms,
    Term,
    convolution_matrix,
)

_PENALTIES = {
    SecondPass: CONFIG.second_pass_chi2,
    GainChange: CONFIG.disturbance_chi2,
    Burst: CONFIG.disturbance_chi2,
}
"""The fall in χ² that each kind of term must bring."""
_MOST_STEPS = 25
"""A descent ends after this many steps."""
_CONVERGED_CHI2 = 1.0
"""A descent also ends with a step that changes χ² by less than this."""
_SECOND_PASS_STARTS = (SecondPass(0.4, 11, 1.5, 0), SecondPass(0.3, 18, 3, 1), SecondPass(0.2, 24, 4, 3, 14))
"""An early, a middling and a late second pass, from each of which a descent starts."""
_GAIN_DURATIONS_S, _REFILLS_S = (0.2, 1.5, 3, 5, 8, 12), (1, 2.5, 5)
"""The durations of the gain changes, and the refill times of the bursts, that the score test tries."""
_OWN = 6
"""How many parameters each curve has of its own."""
_OWN_STEP_LIMITS = np.array([1.0, 3.0, 1.0, 1.0, 3.0, 1.0])
"""The largest step in each of them, within which the model is nearly linear."""
_LOG_SKEW_RANGE = (np.log(0.002), np.log(3.0))
"""The skew's bounds, which are rise times of 500 s and a third of a second."""
_DIFFERENCE_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class PlaneFit:
    """The terms that a plane's curves share, and how well they explain those curves."""

    shared: SharedTerms
    covariance: Floats
    """(4, 4): what the uncertainty of the shared terms adds to a pixel's ln PI, PT, ln μ and ln κ."""
    misfit_db: float
    """The median curve's root mean square residual, beyond its noise."""
    first_pass_s: float
    """How long after its peak the median curve is still mostly its first pass. Infinite if always."""


@dataclass(frozen=True, eq=False)
class _CurveSample:
    times_s: Floats
    levels_db: Floats
    known: Floats
    """These two are (N, T). A missing point has a level of 0, and a 0 in `known`."""
    since_peak_s: Floats
    """(N, T) from the peak of each curve as a whole."""

    @property
    def step_s(self) -> float:
        return float(self.times_s[-1] - self.times_s[0]) / (len(self.times_s) - 1)


@dataclass(frozen=True, eq=False)
class _Candidate:
    """One set of shared terms, with each curve's own parameters and the resulting residuals."""

    own: Floats
    """(N, 6): ln height, the peak's time, ln sharpness, ln skew, the offset in dB, and ln of the second
    pass's share."""
    shared: SharedTerms
    first: Floats
    total: Floats
    residuals: Floats
    weights: Floats
    """These four are (N, T): the first pass, both passes, the data less the model, and 1 / variance."""
    chi2: float
    """Twice the negative log likelihood, with a noise variance for each curve."""

    def dispersion(self) -> float:
        """Return the variance of the curves' mean residual, over that which independent noise gives."""
        weight = self.weights.sum(axis=0)
        pulls = (self.weights * self.residuals).sum(axis=0)[weight > 0] ** 2 / weight[weight > 0]
        return max(float(pulls.mean()), 1.0)

    def score(self, dispersion: float) -> float:
        return self.chi2 / dispersion + sum(_PENALTIES[type(term)] for term in self.shared.terms)


def fit_plane(times_s: Floats, curves_db: Floats, start: LdrwFit) -> PlaneFit:
    """Fit curves (N, T), in dB above baseline and NaN where missing, at nearly even times (T,).

    `start` is each curve's own rough fit, and must be finite.
    """
    first_guess, known = _own_numbers(start), np.isfinite(curves_db).astype(float)
    sample = _CurveSample(
        times_s, np.nan_to_num(curves_db).astype(float), known, times_s - first_guess[:, 1:2]
    )
    best = _descend(sample, first_guess, SharedTerms())
    tried = [best]
    for _ in range(CONFIG.max_shared_terms):
        trials = [_descend(sample, best.own, _adding(best, term)) for term in _promising_terms(sample, best)]
        if best.shared.second_pass is None:
            trials += [_descend(sample, first_guess, _adding(best, term)) for term in _SECOND_PASS_STARTS]
        dispersion = min(trial.dispersion() for trial in trials)
        better = min(trials, key=lambda trial: trial.score(dispersion))
        tried += trials
        if better.score(dispersion) >= best.score(dispersion):
            break
        terms = better.shared.terms
        fewer = (SharedTerms(terms[:at] + terms[at + 1 :]) for at in range(len(terms) - 1))
        tried += [_descend(sample, better.own, shared) for shared in fewer]
        best = min(tried, key=lambda each: each.score(dispersion))
    covariance = _covariance_within(sample, best) + _covariance_between(best, tried)
    return PlaneFit(best.shared, covariance, _misfit_db(sample, best), _first_pass_s(sample, best))


def _adding(candidate: _Candidate, term: Term) -> SharedTerms:
    return SharedTerms((*candidate.shared.terms, term))


def _own_numbers(fit: LdrwFit) -> Floats:
    shapes = peak_form(fit)
    return np.column_stack(
        [shapes[:, :3], np.log(shapes[:, 3]).clip(*_LOG_SKEW_RANGE), np.zeros((len(shapes), 2))]
    )


def _reported(own: Floats) -> Floats:
    """Return the (N, 4) ln PI, PT, ln μ and ln κ."""
    log_mu = 0.5 * np.log(np.exp(-2 * own[:, 3]) + np.exp(-own[:, 2]))
    return np.column_stack([own[:, 0], own[:, 1], log_mu, own[:, 2] - own[:, 3]])


def _shape(times_s: Floats, own: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return d, 1/u and w d / u of `fit.py`'s formula, each (N, T), and the skew (N, 1)."""
    skew = np.exp(own[:, 3:4])
    since_s = np.maximum(times_s - own[:, 1:2], (1e-3 - 1) / skew)
    inverse = 1 / (1 + skew * since_s)
    return since_s, inverse, np.exp(own[:, 2:3]) * since_s * inverse, skew


def _both_passes(sample: _CurveSample, own: Floats, first: Floats, second_pass: SecondPass | None) -> Floats:
    """Add the second pass to first passes, or to their derivatives, of shape (..., N, T)."""
    if second_pass is None:
        return first
    returning = convolution_matrix(second_pass.weights(len(sample.times_s), sample.step_s))
    returned = (first.reshape(-1, len(returning)) @ returning).reshape(first.shape)
    both: Floats = first + np.exp(own[:, 5:]) * second_pass.begun(sample.since_peak_s) * returned
    return both


def _evaluate(sample: _CurveSample, own: Floats, shared: SharedTerms) -> _Candidate:
    since_s, inverse, pull, _ = _shape(sample.times_s, own)
    exponent = own[:, :1] + 0.5 * (1 - inverse - pull * since_s)
    first = np.exp(np.clip(exponent, -30, 30)) * np.sqrt(inverse)
    total = _both_passes(sample, own, first, shared.second_pass)
    contrast_db = np.log(1 + shared.survival(sample.times_s) * total) / NEPERS_PER_DB
    residuals = (sample.levels_db - contrast_db - shared.gain_db(sample.times_s) - own[:, 4:5]) * sample.known
    counts = sample.known.sum(axis=1)
    variances = np.einsum("nt,nt->n", residuals, residuals) / counts + CONFIG.min_noise_db**2
    weights = sample.known / variances[:, None]
    chi2 = counts @ np.log(variances) + own[:, 5] @ own[:, 5] / CONFIG.second_pass_log_sd**2
    return _Candidate(own, shared, first, total, residuals, weights, float(chi2))


def _jacobian(sample: _CurveSample, now: _Candidate) -> Floats:
    """Return the model's (N, 6 + shared numbers, T) derivatives, with each curve's own numbers first."""
    times_s, shared = sample.times_s, now.shared
    since_s, inverse, pull, skew = _shape(times_s, now.own)
    by_sharpness = -0.5 * pull * since_s
    by_u = (0.5 * inverse - 0.5 - by_sharpness) * inverse * skew
    by_first = np.stack([np.ones_like(pull), pull - by_u, by_sharpness, since_s * by_u]) * now.first
    by_own = _both_passes(sample, now.own, by_first, shared.second_pass).transpose(1, 0, 2)
    survival = shared.survival(times_s)
    db_per_unit = survival / (1 + survival * now.total) / NEPERS_PER_DB
    jacobian = np.ones((len(now.own), _OWN + len(shared.numbers()), len(times_s)))
    np.multiply(by_own, db_per_unit[:, None], out=jacobian[:, :4])
    jacobian[:, 5] = db_per_unit * (now.total - now.first)
    shared_fields = ((term, name) for term in shared.terms for name in vars(term))
    for row, (term, name) in enumerate(shared_fields, _OWN):
        stepped = replace(term, **{name: getattr(term, name) + _DIFFERENCE_STEP})
        if isinstance(term, GainChange) and isinstance(stepped, GainChange):
            change = stepped.level_db(times_s) - term.level_db(times_s)
        elif isinstance(term, Burst) and isinstance(stepped, Burst):
            change = db_per_unit * now.total * (stepped.survival(times_s) / term.survival(times_s) - 1)
        elif isinstance(stepped, SecondPass):
            change = db_per_unit * (_both_passes(sample, now.own, now.first, stepped) - now.total)
        jacobian[:, row] = change / _DIFFERENCE_STEP
    return jacobian


def _normal_equations(jacobian: Floats, now: _Candidate) -> tuple[Floats, Floats]:
    """Return each curve's JᵀWJ (N, P, P) and JᵀWr (N, P)."""
    weighted = jacobian * now.weights[:, None]
    normal, gradient = weighted @ jacobian.transpose(0, 2, 1), (weighted @ now.residuals[:, :, None])[:, :, 0]
    normal[:, 5, 5] += 1 / CONFIG.second_pass_log_sd**2
    gradient[:, 5] -= now.own[:, 5] / CONFIG.second_pass_log_sd**2
    return normal, gradient


def _eliminate_own(normal: Floats, damping: float) -> tuple[Floats, Floats, Floats]:
    """Eliminate each curve's own parameters from the normal equations, given S shared parameters.

    Returns the inverse of each curve's own block (N, 6, 6), that inverse times the block that couples it to
    the shared parameters (N, 6, S), and the Schur complement (S, S).
    """
    # One unit in any number is a large change, so the added 1 is a weak prior. It keeps the blocks regular.
    inverse = np.linalg.inv(normal[:, :_OWN, :_OWN] * (1 + damping * np.eye(_OWN)) + np.eye(_OWN))
    coupling = inverse @ normal[:, :_OWN, _OWN:]
    reduced = (normal[:, _OWN:, _OWN:] - normal[:, _OWN:, :_OWN] @ coupling).sum(axis=0)
    return inverse, coupling, reduced + np.diag(damping * reduced.diagonal() + 1)


def _descend(sample: _CurveSample, own: Floats, shared: SharedTerms) -> _Candidate:
    """Run Levenberg-Marquardt from these numbers, and keep the shared ones within their bounds."""
    now, damping, (low, high) = _evaluate(sample, own, shared), 1e-4, shared.bounds()
    normal, gradient = _normal_equations(_jacobian(sample, now), now)
    for _ in range(_MOST_STEPS):
        inverse, coupling, reduced = _eliminate_own(normal, damping)
        pull = (gradient[:, _OWN:] - (gradient[:, None, :_OWN] @ coupling)[:, 0]).sum(axis=0)
        numbers = now.shared.numbers()
        free = ~((numbers <= low) & (pull < 0) | (numbers >= high) & (pull > 0))
        step = np.zeros(len(numbers))
        step[free] = np.linalg.solve(reduced[free][:, free], pull[free])
        step = np.clip(numbers + step, low, high) - numbers
        own_step = (inverse @ gradient[:, :_OWN, None])[:, :, 0] - coupling @ step
        own = now.own + own_step / np.maximum(abs(own_step / _OWN_STEP_LIMITS).max(axis=1), 1)[:, None]
        own[:, 3] = own[:, 3].clip(*_LOG_SKEW_RANGE)
        trial = _evaluate(sample, own, shared.with_numbers(numbers + step))
        if abs(now.chi2 - trial.chi2) < _CONVERGED_CHI2 * now.dispersion():
            return trial if trial.chi2 < now.chi2 else now
        if trial.chi2 < now.chi2:
            now, damping = trial, damping / 5
            normal, gradient = _normal_equations(_jacobian(sample, now), now)
        else:
            damping = max(10 * damping, 1e-2)
    return now


def _promising_terms(sample: _CurveSample, now: _Candidate) -> list[Term]:
    """Return the gain changes and the burst that would lower χ² most in a linear model (a score test).

    A burst is scored as if it were a dip in gain, which it is wherever contrast outshines the baseline.
    """
    times_s = sample.times_s
    jacobian = _jacobian(sample, now)
    inverse, coupling, reduced = _eliminate_own(_normal_equations(jacobian, now)[0], 0)
    by_own = jacobian[:, :_OWN] * now.weights[:, None]
    by_shared = (jacobian[:, _OWN:] * now.weights[:, None] - coupling.transpose(0, 2, 1) @ by_own).sum(axis=0)
    absorbed = by_own.reshape(-1, len(times_s)).T @ (inverse @ by_own).reshape(-1, len(times_s))
    information = (
        np.diag(now.weights.sum(axis=0)) - absorbed - by_shared.T @ np.linalg.solve(reduced, by_shared)
    )
    pull = (now.weights * now.residuals).sum(axis=0)
    moments_s = (times_s[1:] + times_s[:-1]) / 2
    since_s = times_s - moments_s[:, None]

    def best(shapes: Floats, sign: int) -> tuple[float, int]:
        """Return the size in dB and the index of the best of (K, T) shapes whose size has this sign."""
        fitted, norms = shapes @ pull, np.einsum("kt,kt->k", shapes @ information, shapes) + 1
        at = int(np.argmax(fitted**2 / norms * (sign * fitted >= 0)))
        return float(fitted[at] / norms[at]), at

    terms: list[Term] = []
    ramps = np.vstack([GainChange(1, 0, each).level_db(since_s) for each in _GAIN_DURATIONS_S])
    for sign in (-1, 1):
        db, at = best(ramps, sign)
        duration_s, middle_s = list(product(_GAIN_DURATIONS_S, moments_s.tolist()))[at]
        terms.append(GainChange(float(np.clip(db, -12, 12)), middle_s, max(duration_s, sample.step_s)))
    db, at = best(np.vstack([1 - Burst(1, 0, each).survival(since_s) for each in _REFILLS_S]), -1)
    refill_s, start_s = list(product(_REFILLS_S, moments_s.tolist()))[at]
    return [*terms, Burst(float(np.clip(1 - 10 ** (db / 10), 0, 0.9)), start_s, refill_s)]


def _covariance_within(sample: _CurveSample, best: _Candidate) -> Floats:
    """Return the covariance that the chosen terms' uncertain values add to the median curve."""
    _, coupling, reduced = _eliminate_own(_normal_equations(_jacobian(sample, best), best)[0], 0)
    deviations = coupling @ np.linalg.cholesky(best.dispersion() * np.linalg.inv(reduced))
    covariance = np.zeros((4, 4))
    for deviation in deviations.transpose(2, 0, 1):
        moved = (
            np.median(_reported(best.own + _DIFFERENCE_STEP * deviation) - _reported(best.own), axis=0)
            / _DIFFERENCE_STEP
        )
        covariance += np.outer(moved, moved)
    return covariance


def _covariance_between(best: _Candidate, tried: list[_Candidate]) -> Floats:
    """Return the covariance that comes from not knowing which terms there are."""
    dispersion = best.dispersion()
    behind = np.array([each.score(dispersion) - best.score(dispersion) for each in tried])
    weights = np.exp(-np.maximum(behind, 0) / CONFIG.rival_chi2)
    moved = np.array([np.median(_reported(each.own) - _reported(best.own), axis=0) for each in tried])
    covariance: Floats = (moved.T * weights) @ moved / weights.sum()
    return covariance


def _misfit_db(sample: _CurveSample, best: _Candidate) -> float:
    """Return the median curve's misfit. Speckle does not last for two points, so it drops out of their
    product."""
    products = (best.residuals[:, 2:] * best.residuals[:, :-2]).sum(axis=1)
    pairs = (sample.known[:, 2:] * sample.known[:, :-2]).sum(axis=1)
    # Frames over 0.4 s apart may leave no such pair.
    return float(np.sqrt(max(np.median(products / np.maximum(pairs, 1)), 0)))


def _first_pass_s(sample: _CurveSample, best: _Candidate) -> float:
    """Return how long after its peak the median curve's first pass ends. That is where the second pass
    outweighs it, or at a trough, since a later rise may be a second pass whichever term explains it."""
    since_peak_s = sample.times_s - best.own[:, 1:2]
    level_db = 10 * np.log10(1 + best.total) + best.shared.gain_db(sample.times_s)
    level_db = np.where(since_peak_s >= 0, level_db, -np.inf)
    highest_later = np.maximum.accumulate(level_db[:, ::-1], axis=1)[:, ::-1]
    turns = (np.roll(level_db, -1, axis=1) > level_db) & (highest_later > level_db + CONFIG.recirculation_db)
    over = (turns | (best.total > 2 * best.first)) & (since_peak_s >= CONFIG.shortest_fall_s)
    return float(np.median(np.where(over, since_peak_s, np.inf).min(axis=1)))
