"""A second pass that hides in the tail of the first, and leaves no trough for the rule to find.

The first pass alone gives the same κ wherever its fit ends. So if a sample of the plane's curves gives one κ
for some seconds after the peak, and a lower one when fitted to the rule's end, something has been added
between the two. A κ that falls from the peak on is a slow wash-out, as real prostates show, and stays.
"""

from collections.abc import Generator

import numpy as np

from sonograde.models.arrays import Floats
from sonograde.models.dce import parameters as fixed
from sonograde.models.dce.curves import Truncation, find_ends
from sonograde.models.dce.fit import fit_until

_DELAYS_S = (3.0, 4.0, 6.0, 8.0, 11.0, 15.0)
_ALREADY_SHORT_S = 10.0
_STEADY, _ALLOWED = (0.09, 0.15), 0.08
"""Falls in ln κ from the shortest two fits: to the third (steady, and not), and to the chosen end."""
_PHASED_IN = 2.5
"""The end moves gradually with the evidence, so that two copies of one cine cannot get different rules."""
_FEWEST_CURVES, _STANDARD_ERRORS = 12, 4.0


def first_pass_s(times_s: Floats, curves: Floats, truncation: Truncation) -> Generator[None, None, float]:
    """How long after their peaks these curves' fits may go on. It yields between its fits."""
    usual_s = truncation.after_peak_s
    if usual_s <= _ALREADY_SHORT_S:
        return usual_s
    ends = find_ends(curves, truncation, complete=True)
    yield
    whole = fit_until(times_s, curves, ends.counts * ends.closed)
    counts, ratios = ends.counts * (whole.r2 >= fixed.MIN_R2), []
    delays_s = [each for each in _DELAYS_S if each < usual_s]
    for delay_s in delays_s:
        yield
        short = fit_until(times_s, curves, np.minimum(counts, ends.peak + round(delay_s / fixed.BIN_S) + 1))
        ratios.append(np.log(short.kappa / whole.kappa))
    yield
    known = np.array(ratios)[:, np.isfinite(ratios).all(axis=0)]
    if known.shape[1] < _FEWEST_CURVES:
        return usual_s
    falls = np.median(known, axis=1)
    early = falls[:2].mean()
    # Of a median, from the median absolute deviation.
    standard_error = 1.86 * np.median(abs(known[1] - falls[1])) / np.sqrt(known.shape[1])
    clear = early - max(fixed.OVERLAP_FALL, _STANDARD_ERRORS * standard_error)
    regained = min(early - _ALLOWED, _PHASED_IN * clear) * np.interp(early - falls[2], _STEADY, (1, 0))
    if regained <= 0:
        return usual_s
    lost = np.maximum.accumulate(early - np.append(falls[1:], 0))
    return float(np.interp(early - regained, lost, [*delays_s[1:], usual_s]))
