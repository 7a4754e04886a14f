"""The conditions under which a model gives a grade: those that it was trained under, with a margin."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sonograde.models.arrays import Bools, Floats
from sonograde.models.rf.window import Measure, Recipe

Limits = Mapping[Measure, tuple[float | None, float | None]]
"""The least and the greatest value of each measure, or None where any will do."""


@dataclass(frozen=True)
class Refusal:
    """Why a window gets no grade."""

    status: Literal["moving", "bad_signal", "unfamiliar", "filling", "out_of_plane"]
    reason: str


_REFUSALS: Mapping[Measure, Refusal] = {
    "motion_mm": Refusal(
        "moving",
        "The tissue moved {value:.2f} mm, and the model was trained on up to {limit:.2f}. Rest your hand.",
    ),
    "wobble_um": Refusal("moving", "The tissue moved less steadily than any that the model was trained on."),
    "jump_um": Refusal("moving", "The tissue jumped further than any that the model was trained on."),
    "decorrelation": Refusal(
        "moving", "The probe slid further from its plane than the model was trained on."
    ),
    "gain_change_db": Refusal(
        "moving", "The gain changed by {value:.1f} dB in the window. Leave it, and hold still."
    ),
    "snr_db": Refusal(
        "bad_signal",
        "The echo is {value:.0f} dB over the noise, and the model was trained on no {beyond} than "
        "{limit:.0f}. Check the gel, the power and the preset.",
    ),
    "pulse_um": Refusal(
        "unfamiliar",
        "The tissue pulses by {value:.1f} µm, less than in any hold that the model was trained on. "
        "Check that the picture is live, and ease the pressure.",
    ),
    "excess_pulse_um": Refusal(
        "unfamiliar",
        "Most of the image pulses less than the rest, so there is too little usual tissue to compare "
        "the target with. Bring more of the gland into view.",
    ),
}


def refusal(limits: Limits, conditions: Mapping[Measure, float]) -> Refusal | None:
    """Return the refusal for the first of a window's conditions that lies outside its limits, or None."""
    for measure, words in _REFUSALS.items():
        (low, high), value = _range(limits, measure), conditions[measure]
        if not low <= value <= high:
            limit, beyond = (low, "less") if value < low else (high, "more")
            return Refusal(words.status, words.reason.format(value=value, limit=limit, beyond=beyond))
    return None


def within(limits: Limits, conditions: Mapping[Measure, Floats | float]) -> Bools:
    """Return whether each of N ROIs was seen within all the limits. A condition is (N,), or one for all."""
    inside = np.array(True)
    for measure, values in conditions.items():
        low, high = _range(limits, measure)
        inside = inside & (low <= values) & (values <= high)
    return inside


def fit_limits(windows: Sequence[Mapping[Measure, float]], recipe: Recipe) -> Limits:
    """Return limits that span the training windows' conditions, with margins that let a like hold pass.

    Less motion or noise cannot harm `aligned` spectra, and neither can the manner of the motion. Spectra
    of unaligned samples depend on all of it.
    """

    def extreme(measure: Measure, pick: Literal["min", "max"], factor: float, slack: float) -> float:
        values = [window[measure] for window in windows]
        return round((min(values) if pick == "min" else max(values)) * factor + slack, 3)

    limits: dict[Measure, tuple[float | None, float | None]] = {
        "motion_mm": (None, extreme("motion_mm", "max", 1.3, 0.02)),
        "snr_db": (extreme("snr_db", "min", 1, -3), None),
        "pulse_um": (extreme("pulse_um", "min", 0.5, 0), None),
    }
    if recipe == "aligned":
        # A percentile, since the few training windows that have this very fault must not widen the limit.
        excess_um = 1.3 * float(np.quantile([window["excess_pulse_um"] for window in windows], 0.9))
        return limits | {"excess_pulse_um": (None, round(excess_um, 3))}
    return limits | {
        "snr_db": (limits["snr_db"][0], extreme("snr_db", "max", 1, 3)),
        "wobble_um": (None, extreme("wobble_um", "max", 1.3, 0.5)),
        "jump_um": (None, extreme("jump_um", "max", 1.3, 2)),
        "decorrelation": (None, extreme("decorrelation", "max", 1.3, 0.02)),
        "gain_change_db": (None, extreme("gain_change_db", "max", 1.3, 0.2)),
    }


def _range(limits: Limits, measure: Measure) -> tuple[float, float]:
    low, high = limits.get(measure, (None, None))
    return -math.inf if low is None else low, math.inf if high is None else high
