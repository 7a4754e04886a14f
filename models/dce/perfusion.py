"""Derives the moments and the classic perfusion parameters from a fitted LDRW curve."""

import math

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.dce.fit import LdrwFit
from sonograde.models.kernels.compilation import kernel

_NAMES = ("alpha", "mu", "kappa", "lambda", "var", "pi", "at", "pt", "wit", "fwhm")


def fitted_db(fit: LdrwFit, times: Floats) -> Floats:
    """Return the (N, T) fitted curves in dB above baseline, at times (T,) or (N, T) in seconds."""
    alpha, mu, kappa, t0 = np.array([fit.alpha, fit.mu, fit.kappa, fit.t0], times.dtype)[..., None]
    tau = np.maximum(times - t0, 1e-9)
    exponent = np.maximum(-kappa * (tau - mu) ** 2 / (2 * tau), -60)  # denormal numbers are slow
    level: Floats = 10 * np.log10(1 + alpha * np.sqrt(kappa / (2 * np.pi * tau)) * np.exp(exponent))
    return level


def curve_parameters(fit: LdrwFit) -> dict[str, Floats]:
    """Return the ten parameters that follow from each fit (Wildeboer et al., 2017, table 2), each as (N,).

    `parameters.UNITS` has their units. Levels are linear intensity above the baseline, in units of the
    baseline.

    >>> alpha, mu, kappa, t0, r2 = np.array([[500.0], [20.0], [0.5], [0.0], [1.0]])
    >>> found = curve_parameters(LdrwFit(alpha, mu, kappa, t0, r2))
    >>> float(found["lambda"][0]), round(float(found["pt"][0]), 1)
    (10.0, 19.0)
    """
    return dict(zip(_NAMES, _parameters(fit.alpha, fit.mu, fit.kappa, fit.t0), strict=True))


@kernel
def _parameters(alphas: Floats, mus: Floats, kappas: Floats, starts: Floats) -> Floats:
    found = np.full((len(_NAMES), len(mus)), np.nan)
    for i in range(len(mus)):
        alpha, mu, kappa, t0 = alphas[i], mus[i], kappas[i], starts[i]
        if math.isnan(mu):
            continue
        rise = 2 * kappa * mu**2 / (math.sqrt(1 + 4 * (kappa * mu) ** 2) + 1)
        peak = (
            alpha * math.sqrt(kappa / (2 * math.pi * rise)) * math.exp(-kappa * (rise - mu) ** 2 / (2 * rise))
        )
        b = kappa * rise
        appears, nearly_full = rise * _crossing(b, 0.05, -1), rise * _crossing(b, 0.95, -1)
        width = rise * (_crossing(b, 0.5, 1) - _crossing(b, 0.5, -1))
        moments = (alpha, mu, kappa, mu * kappa, mu / kappa + 2 / kappa**2)
        for row, value in enumerate((*moments, peak, t0 + appears, t0 + rise, nearly_full - appears, width)):
            found[row, i] = value
    return found


@kernel
def _crossing(b: float, share: float, side: int) -> float:
    """u = τ / τ_peak at a share of the peak, on the way up (side -1) or down (1).

    With sharpness b = κ τ_peak, ln C lies ½ (ln u - 1 + 1/u) + b (u - 1)² / 2u below its peak. That is
    convex in ln u, so Newton's method cannot fail. It starts with the first term taken as (u - 1)² / 4u.
    """
    drop = -math.log(share)
    cosh = 1 + drop / (b + 0.5)
    v = side * math.log(cosh + math.sqrt(cosh * cosh - 1))
    for _ in range(6):
        u = math.exp(v)
        step = (v - 1 + 1 / u + b * (u - 2 + 1 / u) - 2 * drop) / (1 - 1 / u + b * (u - 1 / u))
        v -= step
        if not abs(step) > 1e-3:
            break
    return u * (1 - step)
