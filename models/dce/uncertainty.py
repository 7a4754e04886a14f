"""Turns a fit's covariance into intervals of its parameters, and tests whether its class is certain.

A covariance is (..., 4, 4), of ln PI, PT, ln μ and ln κ: the peak intensity, the peak time, the mean transit
time and the skewness. Those four fix the fitted curve, and with it every parameter but the similarities and
the B-mode level. `parameters.MEANINGS` explains the short names. A place is a cell of a map, or a target.
"""

from collections.abc import Mapping

import numpy as np

from sonograde.models.arrays import Bools, Floats
from sonograde.models.dce.classifier import PixelClassifier
from sonograde.models.dce.fit import LdrwFit, peak_per_area, rise_time
from sonograde.models.dce.perfusion import curve_parameters

_DEVIATIONS_90 = 1.645
"""A normal variable lies within this many standard deviations of its mean nine times in ten."""


def intervals(values: Mapping[str, float], covariance: Floats) -> dict[str, tuple[float, float]]:
    """Return the 90% intervals of one place's `mu`, `kappa` and `pt`, as (low, high).

    One is left out if `values` lacks the parameter, or if it is too wide to mean anything.
    """
    # These are half-widths: in seconds for `pt`, and of the logarithm for `mu` and `kappa`.
    _, pt, mu, kappa = (_DEVIATIONS_90 * np.sqrt(covariance.diagonal().astype(float))).tolist()
    found = {
        name: (values[name] / float(np.exp(half_width)), values[name] * float(np.exp(half_width)))
        for name, half_width in (("mu", mu), ("kappa", kappa))
        if name in values and half_width < 10
    }
    return found | ({"pt": (values["pt"] - pt, values["pt"] + pt)} if "pt" in values and pt < 1e3 else {})


def is_settled(
    classifier: PixelClassifier, names: tuple[str, ...], parameters: Mapping[str, Floats], covariance: Floats
) -> Bools:
    """Return whether each place keeps its class throughout the 90% interval of its log odds.

    `names` are the classifier's parameters. `parameters` holds them, `pi`, `pt`, `mu` and `kappa`, all of one
    shape, which is also the result's. The interval comes from central differences of one standard deviation.
    """
    needed = np.isfinite([parameters[name] for name in (*names, "pi", "mu", "kappa")])
    settled = np.array(needed.all(axis=0) & np.isfinite(covariance).all(axis=(-2, -1)))
    values = {name: parameters[name][settled] for name in (*names, "pi", "pt", "mu", "kappa")}
    log_odds = classifier.log_odds(np.array([values[name] for name in names], dtype=float))
    sides = _sigma_points(values, covariance[settled], names)
    low, high = np.array([[classifier.log_odds(point) for point in side] for side in sides])
    settled[settled.copy()] = abs(log_odds) > _DEVIATIONS_90 * np.sqrt((((high - low) / 2) ** 2).sum(axis=0))
    return settled


def _sigma_points(values: Mapping[str, Floats], covariance: Floats, names: tuple[str, ...]) -> Floats:
    """Return the (2, 4, names, N) parameters of N places, one standard deviation to either side along each
    of four independent directions of their finite (N, 4, 4) covariances."""
    centre = np.array(
        [np.log(values["pi"]), np.nan_to_num(values["pt"]), np.log(values["mu"]), np.log(values["kappa"])]
    )
    # The diagonal is raised a little, since rounding to float32 may have left the matrix singular.
    regular = covariance.astype(float) * (1 + 1e-5 * np.eye(4))
    directions = np.linalg.cholesky(regular).transpose(2, 1, 0).clip(-20, 20)
    at_centre, points = _parameters(centre), np.empty((2, 4, len(names), centre.shape[1]))
    for side, sign in enumerate((-1, 1)):
        for number, direction in enumerate(directions):
            moved = _parameters(centre + sign * direction)
            for row, name in enumerate(names):
                points[side, number, row] = values[name] + (
                    moved[name] - at_centre[name] if name in moved else 0
                )
    return points


def _parameters(numbers: Floats) -> dict[str, Floats]:
    """Return the (N,) parameters of the curves whose ln PI, PT, ln μ and ln κ are the (4, N) `numbers`."""
    peak, mu, kappa = np.exp(numbers[[0, 2, 3]].astype(float))
    t0 = numbers[1] - rise_time(mu, kappa)
    found = curve_parameters(LdrwFit(peak / peak_per_area(mu, kappa), mu, kappa, t0, np.ones_like(mu)))
    # `int` is the fit's end less the peak time. Only its differences are used, so the fixed end is left out.
    return found | {"int": -found["pt"]}
