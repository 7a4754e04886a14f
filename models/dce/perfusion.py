"""Derives the moments and the classic perfusion parameters from a fitted LDRW curve."""

import math

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.dce.fit import LdrwFit, peak_per_area, rise_time
from sonograde.models.kernels.compilation import kernel

_CROSSINGS = ((0.05, -1), (0.5, -1), (0.95, -1), (0.5, 1))
"""The shares of the peak whose times are needed, each on the way up (-1) or down (1)."""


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
    alpha, mu, kappa = fit.alpha, fit.mu, fit.kappa
    rise = rise_time(mu, kappa)
    crossings = np.empty((len(_CROSSINGS), len(rise)))
    _find_crossings(kappa * rise, crossings)
    appears, half_full, nearly_full, half_empty = rise * crossings
    return {
        "alpha": alpha,
        "mu": mu,
        "kappa": kappa,
        "lambda": mu * kappa,
        "var": mu / kappa + 2 / kappa**2,
        "pi": alpha * peak_per_area(mu, kappa),
        "at": fit.t0 + appears,
        "pt": fit.t0 + rise,
        "wit": nearly_full - appears,
        "fwhm": half_empty - half_full,
    }


@kernel
def _find_crossings(sharpnesses: Floats, found: Floats) -> None:
    """Fill in u = τ / τ_peak at each of `_CROSSINGS`, for curves of (N,) sharpness b = κ τ_peak.

    ln C lies ½ (ln u - 1 + 1/u) + b (u - 1)² / 2u below its peak. That is convex in ln u, so Newton's method
    cannot fail. It starts with the first term taken as (u - 1)² / 4u.
    """
    for row in range(len(_CROSSINGS)):
        share, side = _CROSSINGS[row]
        drop = -math.log(share)
        for i in range(len(sharpnesses)):
            b = sharpnesses[i]
            cosh = 1 + drop / (b + 0.5)
            u = cosh + side * math.sqrt(cosh * cosh - 1)
            v = math.log(u)
            for _ in range(6):
                step = (v - 1 + 1 / u + b * (u - 2 + 1 / u) - 2 * drop) / (1 - 1 / u + b * (u - 1 / u))
                found[row, i] = u * (1 - step)
                if not abs(step) > 1e-3:
                    break
                v -= step
                u = math.exp(v)
