"""What follows from a fitted LDRW curve: its moments, and the classic perfusion parameters."""

import math

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.dce.fit import LdrwFit
from sonograde.models.kernel import kernel


def concentration(fit: LdrwFit, times: Floats) -> Floats:
    """C (N, T) of each fitted curve, at times (T,) or (N, T)."""
    alpha, mu, kappa = fit.alpha[:, None], fit.mu[:, None], fit.kappa[:, None]
    tau = np.maximum(times - fit.t0[:, None], 1e-9)
    level: Floats = alpha * np.sqrt(kappa / (2 * np.pi * tau)) * np.exp(-kappa * (tau - mu) ** 2 / (2 * tau))
    return level


def fitted_db(fit: LdrwFit, times: Floats) -> Floats:
    return 10 * np.log10(1 + concentration(fit, times))


def curve_parameters(fit: LdrwFit) -> dict[str, Floats]:
    """Each (N,). Levels are of linear intensity above the baseline, in units of it."""
    mu, kappa = fit.mu, fit.kappa
    rise = 2 * kappa * mu**2 / (np.sqrt(1 + 4 * (kappa * mu) ** 2) + 1)
    appears, half_up, nearly_full, half_down = rise * _crossings(kappa * rise)
    return {
        "alpha": fit.alpha,
        "mu": mu,
        "kappa": kappa,
        "lambda": mu * kappa,
        "var": mu / kappa + 2 / kappa**2,
        "pi": concentration(fit, (fit.t0 + rise)[:, None])[:, 0],
        "at": fit.t0 + appears,
        "pt": fit.t0 + rise,
        "wit": nearly_full - appears,
        "fwhm": half_down - half_up,
    }


@kernel
def _crossings(sharpness: Floats) -> Floats:
    """(4, N): u = τ / τ_peak at 5%, 50% and 95% of the peak on the way up, and at 50% on the way down.

    With sharpness b = κ τ_peak, ln C lies ½ (ln u - 1 + 1/u) + b (u - 1)² / 2u below its peak. That is
    convex in ln u, so Newton's method cannot fail. It starts with the first term taken as (u - 1)² / 4u.
    """
    found = np.empty((4, len(sharpness)))
    for i, b in enumerate(sharpness):
        for row, (share, side) in enumerate(((0.05, -1.0), (0.5, -1.0), (0.95, -1.0), (0.5, 1.0))):
            drop = -math.log(share)
            v = side * math.acosh(1 + drop / (b + 0.5))
            for _ in range(6):
                u = math.exp(v)
                step = (v - 1 + 1 / u + b * (u - 2 + 1 / u) - 2 * drop) / (1 - 1 / u + b * (u - 1 / u))
                v -= step
                if not abs(step) > 1e-3:
                    break
            found[row, i] = math.exp(v)
    return found
